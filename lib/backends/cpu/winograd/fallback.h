/* The direct algorithm, for the outputs of a Winograd convolution that the guard does not pass. */
#ifndef GO_CPU_WINOGRAD_FALLBACK_H
#define GO_CPU_WINOGRAD_FALLBACK_H

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/winograd/guard.h"

/* Its guard has the channels' sizes for `guard_pixels` pixels. It takes what it needs of each
 * thread's scratch from `*scratch_bytes` on. */
const go_contraction *go_fallback_new(go_cpu_setup *setup, const go_stage *stage,
                                      const go_product *product, int64_t guard_pixels,
                                      size_t *scratch_bytes);

/* Adds the price of packing and surveying its weights. */
void go_count_fallback(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                       const go_product *product);

/* Rows that wait to be made, so that neighbours share a pass over the weights. */
typedef struct go_fallback {
    const go_contraction *direct;
    const go_cpu_worker *worker;
    go_block block;
} go_fallback;

/* For share `chunk` of the columns, of `chunks`. */
go_fallback go_fallback_start(const go_contraction *direct, int64_t chunk, int64_t chunks,
                              const go_cpu_worker *worker);

/* All rows between a start and a flush lie in one batch. They are stored with their whole
 * epilogue, which may overwrite its operands, so nothing else may store them. */
void go_fallback_add(go_fallback *fallback, int64_t row, int64_t n_rows);
void go_fallback_flush(go_fallback *fallback);

/* The caller's thread ends each launch with this, which may fail. */
void go_fallback_check(const go_contraction *direct, const go_cpu_worker *caller);

/* How many of `most` flags, at least one, are as the first is. */
static inline int64_t go_count_alike(const bool *flag, int64_t most)
{
    int64_t count = 1;
    while (count < most && flag[count] == flag[0])
        count++;
    return count;
}

#endif
