/* Cutting a product's sum: into parts for threads, and each part into calls of the micro-kernel. */
#ifndef GO_CPU_GEMM_SUM_H
#define GO_CPU_GEMM_SUM_H

#include "backends/cpu/gemm/product.h"
#include "backends/cpu/runtime/partition.h"

/* What one call of the micro-kernel does of the sum: `taps` runs, or some of one. */
typedef struct go_sum_call {
    int64_t tap, taps, skipped, depth;
    int64_t b_at, b_bytes; /* In each column of a panel. */
} go_sum_call;

typedef struct go_sum {
    GO_VEC(go_sum_call) calls;
    int *first_call; /* Of each part, and then the end. */
} go_sum;

/* How threads may split the sum. A micro-kernel that takes it whole, as every one with a guard
 * does, allows no split. */
go_cpu_axis_rule go_sum_rule(const go_product *product);

/* With `kc` steps in a call at most, and no more parts than the rule has units. */
go_sum go_sum_of(go_arena *arena, const go_product *product, int64_t kc, int64_t n_parts);

/* out = clamp(the sum of the parts, in order). `out` may be exactly where the first part is. */
typedef struct go_sum_parts {
    go_rows first;
    int64_t count, part_floats; /* From one to the next. */
    int64_t n_rows, n_columns;
    float low, high;
} go_sum_parts;

typedef void go_sum_joiner(const go_sum_parts *parts, go_rows out);
GO_ISA_DECLARE(go_sum_joiner, go_sum_join);

#endif
