/* One matmul or convolution as a kernel. */
#ifndef GO_CPU_GEMM_DIRECT_H
#define GO_CPU_GEMM_DIRECT_H

#include "backends/cpu/runtime/family.h"

extern const go_cpu_family go_cpu_direct_family;

#endif
