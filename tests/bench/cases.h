/* The kernels that `make bench` times: layers of the kinds and sizes that common models have. */
#ifndef GO_TESTS_BENCH_CASES_H
#define GO_TESTS_BENCH_CASES_H

#include "backends/cpu/gemm/micro/micro.h"
#include "backends/cpu/runtime/body.h"

typedef struct go_bench_case {
    const char *name;
    void (*build)(go_body *body, const int64_t *size);
    int64_t size[7];
} go_bench_case;

extern const go_bench_case go_bench_cases[]; /* Ends with a NULL name. */

/* A product that stays in L2, for one micro-kernel: of one group, or of groups of `group` channels.
 */
void go_bench_micro_body(go_body *body, const go_micro *micro, int64_t group);

#endif
