/* The families of kernels that are built on the matmul micro-kernel. */
#ifndef GO_CPU_CONTRACT_FAMILIES_H
#define GO_CPU_CONTRACT_FAMILIES_H

#include "backends/cpu/family.h"

extern const go_cpu_family go_cpu_direct_family;
extern const go_cpu_family go_cpu_winograd_family;
extern const go_cpu_family go_cpu_line_family;
extern const go_cpu_family go_cpu_chain_family;
extern const go_cpu_family go_cpu_transposed_family;

#endif
