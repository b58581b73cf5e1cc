#ifndef GO_CPU_WINOGRAD_FAMILIES_H
#define GO_CPU_WINOGRAD_FAMILIES_H

#include "backends/cpu/runtime/family.h"

extern const go_cpu_family go_cpu_winograd_family;
extern const go_cpu_family go_cpu_winograd_1d_family;
extern const go_cpu_family go_cpu_integer_winograd_family;

#endif
