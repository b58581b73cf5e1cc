#include "backends/cpu/gemm/sum.h"

enum { LEAST_PART_STEPS = 64 }; /* Fewer would not repay storing their sums. */

/* Parts are made of units, which are whole runs, or pieces of a long one. */
static int64_t units_of_a_run(const go_product *p)
{
    return go_max(p->depth / go_round_up(LEAST_PART_STEPS, p->micro->kr), 1);
}

go_cpu_axis_rule go_sum_rule(const go_product *p)
{
    if (p->micro->whole_sum)
        return (go_cpu_axis_rule){ 0 };
    return (go_cpu_axis_rule){ p->taps * units_of_a_run(p), 1,
                               go_ceil_div(LEAST_PART_STEPS, p->depth) };
}

typedef struct cutter {
    go_arena *arena;
    const go_product *product;
    int64_t most; /* Steps in a call. */
    go_sum sum;
} cutter;

static void add_call(cutter *c, go_sum_call call)
{
    const go_micro *micro = c->product->micro;
    call.b_at = go_micro_sum_bytes(micro, call.tap, c->product->depth) +
                go_micro_sum_bytes(micro, 1, call.skipped);
    call.b_bytes = micro->whole_sum ? go_micro_column_bytes(micro, &c->product->shape)
                                    : go_micro_sum_bytes(micro, call.taps, call.depth);
    GO_PUSH(c->arena, &c->sum.calls, call);
}

/* Units `first` up to `end` of one run. */
static void add_run(cutter *c, int64_t tap, int64_t first, int64_t end)
{
    const go_product *p = c->product;
    const int64_t kr = p->micro->kr, all = go_ceil_div(p->depth, kr), units = units_of_a_run(p);
    const int64_t start = go_cut(all, units, first), count = go_cut(all, units, end) - start;
    const int64_t n_calls = go_ceil_div(count, go_ceil_div(c->most, kr));
    for (int64_t i = 0; i < n_calls; i++) {
        const int64_t k = (start + go_cut(count, n_calls, i)) * kr;
        const int64_t stop = go_min((start + go_cut(count, n_calls, i + 1)) * kr, p->depth);
        add_call(c, (go_sum_call){ tap, 1, k, stop - k });
    }
}

static void add_taps(cutter *c, int64_t first, int64_t count)
{
    const go_product *p = c->product;
    if (p->depth > c->most) {
        for (int64_t tap = first; tap < first + count; tap++)
            add_run(c, tap, 0, units_of_a_run(p));
        return;
    }
    const int64_t n_calls = go_ceil_div(count, c->most / p->depth);
    for (int64_t i = 0; i < n_calls; i++) {
        const int64_t tap = go_cut(count, n_calls, i), end = go_cut(count, n_calls, i + 1);
        add_call(c, (go_sum_call){ first + tap, end - tap, 0, p->depth });
    }
}

static void add_part(cutter *c, int64_t first, int64_t end)
{
    const int64_t units = units_of_a_run(c->product);
    while (first < end) {
        const int64_t tap = first / units, whole = first % units ? 0 : (end - first) / units;
        if (whole)
            add_taps(c, tap, whole);
        else
            add_run(c, tap, first % units, go_min(end - tap * units, units));
        first = (tap + go_max(whole, 1)) * units;
    }
}

go_sum go_sum_of(go_arena *arena, const go_product *p, int64_t kc, int64_t n_parts)
{
    const int64_t units = p->taps * units_of_a_run(p), kr = p->micro->kr;
    cutter c = { arena, p, p->micro->whole_sum ? p->b.k : kc / kr * kr,
                 .sum.first_call = GO_NEW(arena, int, n_parts + 1) };
    for (int64_t i = 0; i < n_parts; i++) {
        add_part(&c, go_cut(units, n_parts, i), go_cut(units, n_parts, i + 1));
        c.sum.first_call[i + 1] = c.sum.calls.count;
    }
    return c.sum;
}
