/* Loops that do nothing but load one part of the processor. Their results mean nothing, and are
 * returned so that the work is done. */
#ifndef GO_CPU_CALIBRATE_STRESS_H
#define GO_CPU_CALIBRATE_STRESS_H

#include <stdint.h>

#include "backends/cpu/simd/isa.h"

#define GO_STRESS_CHAINS 12
#define GO_STRESS_PATTERN_FLOATS 1024

typedef float go_stress_arithmetic(int64_t rounds, float factor);

typedef struct go_cpu_stress {
    /* GO_STRESS_CHAINS vectors a round; the same, each with an addition beside it; and that with
     * loads too, which needs more of a core's dispatch than a busy sibling thread leaves. */
    go_stress_arithmetic *multiply_add, *add_and_multiply_add, *load_add_and_multiply_add;
    /* `count` is a multiple of 64. */
    float (*read)(const float *at, int64_t count);
    void (*fill)(float *at, int64_t count, const float *pattern);
} go_cpu_stress;

GO_ISA_DECLARE(extern const go_cpu_stress, go_cpu_stress);

#endif
