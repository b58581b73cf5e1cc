/* TopK of floats. A heap holds the best so far, and one comparison turns most of the rest away. */
#include <math.h>
#include <string.h>

#include "backends/cpu/program/lower.h"
#include "backends/cpu/program/strided.h"
#include "backends/cpu/runtime/partition.h"
#include "backends/cpu/simd/float_mode.h"

typedef struct top_k {
    const go_stage *stage;
    int64_t n_rows, size, k;
    float sign; /* Times an element, it is lower for a better one. */
    go_access in, out;
    go_cpu_grid grid;
} top_k;

static bool plan(const go_kernel *kernel, top_k *self)
{
    const go_stage *stage = kernel->stage[0];
    if (kernel->n_stages > 1 || stage->anchor != GO_OP_TOP_K || stage->n_instrs > 1 ||
        stage->operand->type.dtype != GO_F32 || !go_type_count(&stage->domain))
        return false;
    const uint32_t axis = 1U << stage->attrs.at[0];
    *self = (top_k){ stage,
                     go_cpu_extent(&stage->domain, ~axis),
                     go_cpu_extent(&stage->operand->type, axis),
                     stage->attrs.at[1],
                     stage->attrs.at[2] ? -1 : 1,
                     go_cpu_matrix(&stage->operand->access, axis),
                     go_cpu_matrix(&stage->out.access, axis) };
    return self->size <= UINT32_MAX;
}

/* The lower rank is the better. The index is in its low half. */
static uint64_t rank_of(const top_k *self, float x, int64_t index)
{
    const uint32_t sign = UINT32_C(1) << 31;
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    const uint32_t rising = isnan(x) ? UINT32_MAX : bits > sign ? ~bits : bits | sign;
    return (uint64_t)(self->sign < 0 ? ~rising : rising) << 32 | (uint64_t)index;
}

/* Puts `rank` at or under place `at`, in a heap that has the worst on top. */
static void sink(uint64_t *heap, int64_t count, int64_t at, uint64_t rank)
{
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < rank)
            break;
        heap[at] = heap[child];
    }
    heap[at] = rank;
}

static float element(const top_k *self, const float *row, int64_t index)
{
    return row[go_cpu_run_at(&self->in, 1, index).offset];
}

static void select_best(const top_k *self, const float *row, uint64_t *heap)
{
    const float sign = self->sign;
    for (int64_t i = self->k - 1; i >= 0; i--)
        sink(heap, self->k, i, rank_of(self, element(self, row, i), i));
    float bar = sign * element(self, row, (uint32_t)heap[0]);
    for (int64_t done = self->k, n; done < self->size; done += n) {
        const go_cpu_run run = go_cpu_run_at(&self->in, 1, done);
        n = go_min(run.length, self->size - done);
        for (int64_t i = 0; i < n; i++) {
            const float x = row[run.offset + i * run.stride];
            if (__builtin_expect(sign * x >= bar, 1) || rank_of(self, x, done + i) > heap[0])
                continue;
            sink(heap, self->k, 0, rank_of(self, x, done + i));
            bar = sign * element(self, row, (uint32_t)heap[0]);
        }
    }
}

static void run_task(const void *argument, const go_cpu_cell *cell, const go_cpu_worker *worker)
{
    const top_k *self = argument;
    const float *in = go_cpu_floats(worker, self->stage->operand);
    int64_t *out = (int64_t *)worker->base[self->stage->out.buffer] + self->out.offset;
    uint64_t *heap = worker->scratch;
    const go_float_mode mode = go_float_mode_get();
    go_float_mode_set(GO_FLOAT_EXACT); /* Subnormal numbers have their order too. */
    for (int64_t row = cell->range[GO_ROWS].first; row < cell->range[GO_ROWS].end; row++) {
        select_best(self, in + go_cpu_run_at(&self->in, 0, row).offset, heap);
        int64_t *to = out + go_cpu_run_at(&self->out, 0, row).offset;
        for (int64_t i = self->k - 1; i >= 0; i--) {
            to[go_cpu_run_at(&self->out, 1, i).offset] = (uint32_t)heap[0];
            sink(heap, i, 0, heap[i]);
        }
    }
    go_float_mode_set(mode);
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const top_k *self = prepared;
    go_cpu_run_grid(caller, &self->grid, NULL, run_task, self);
}

static go_cpu_space space_of(const top_k *self)
{
    return (go_cpu_space){ .axis[GO_ROWS] = { self->n_rows, 1 } };
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    top_k self;
    if (!plan(body, &self))
        return;
    /* In a random order, so many elements enter the heap or leave it. */
    const double size = (double)self.size, k = (double)self.k, moves = k * (2 + log(size / k));
    go_cpu_work work = { 0 };
    work.count[GO_TERM_SCALAR] = (double)self.n_rows * (size / 2 + 4 * moves * (1 + log2(k)));
    go_kernel kernel = *body;
    kernel.scratch_bytes = (size_t)(self.k * query->machine->threads) * sizeof(uint64_t);
    const go_cpu_space space = space_of(&self);
    go_cpu_offer_space(query, &kernel, (go_algorithm){ "heap-select" }, &space, &work);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    top_k *self = GO_NEW(setup->arena, top_k, 1);
    GO_REQUIRE(plan(kernel, self), "the plan's algorithm does not fit its kernel");
    const go_cpu_space space = space_of(self);
    self->grid = go_cpu_grid_of(kernel, space.axis, setup->threads);
    go_cpu_use_plain(setup, self->stage->operand);
    setup->thread_bytes =
        (size_t)go_max((int64_t)setup->thread_bytes, self->k * (int64_t)sizeof(uint64_t));
    return self;
}

const go_cpu_family go_cpu_top_k_family = { offer, prepare, run };
