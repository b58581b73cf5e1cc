/* What becomes of a contraction's sums: the head of the epilogue while they are in registers, and
 * the rest of it as a program. */
#ifndef GO_CPU_GEMM_FINISH_H
#define GO_CPU_GEMM_FINISH_H

#include "backends/cpu/gemm/micro/micro.h"
#include "backends/cpu/program/program.h"

typedef struct go_finish {
    const go_stage *stage;
    go_cpu_head head;
    const go_cpu_program *program; /* NULL where the head is complete. */
    int64_t out_stride;            /* Between rows of `out`; 0 unless it is a plain matrix. */
} go_finish;

go_finish go_finish_new(go_cpu_setup *setup, const go_stage *stage, uint32_t column_axes);

/* The head's operands and the result in one run, from row 0 and column 0. */
typedef struct go_finish_places {
    go_rows bias, residual, out;
} go_finish_places;

/* `out` is absent where it is handed on, or is not a plain matrix. */
go_finish_places go_finish_places_of(const go_finish *finish, const go_cpu_worker *worker);

/* Aims the spans of `ahead` at whole rows of the residual and the result. */
void go_finish_aim(const go_finish_places *places, int64_t row, int64_t n_rows, go_ahead *ahead);

/* Whether a result that is stored only after its own operands are read may take their place. */
bool go_finish_may_overwrite(const go_stage *stage);

/* Takes room for `count` items in a thread's scratch, of which `used_bytes` are taken, and returns
 * where. */
static inline size_t go_scratch_take(size_t *used_bytes, int64_t count, size_t item_bytes)
{
    const size_t at = *used_bytes;
    *used_bytes += (size_t)go_round_up(count * (int64_t)item_bytes, GO_CACHE_LINE_BYTES);
    return at;
}

static inline void *go_scratch_at(const go_cpu_worker *worker, size_t offset_bytes)
{
    return (char *)worker->scratch + offset_bytes;
}

/* As go_cpu_parallel(), but a thread calls `begin` before its first task. So what it keeps in its
 * scratch for later tasks is never taken for something that another launch left there. */
void go_parallel_keeping(const go_cpu_worker *caller, int64_t n_tasks, go_cpu_task *begin,
                         go_cpu_task *task, const void *argument, int threads);

/* A parameter from a plan, which may have been made for another machine. */
static inline int64_t go_within(int64_t value, int64_t least, int64_t most)
{
    return go_max(least, go_min(value, most));
}

#endif
