/* A transposed convolution as ordinary ones. The outputs that share a remainder by the stride, a
 * "phase", are reached by the same few taps, so each phase is a convolution with a stride of 1, by
 * those taps in reverse, into a slice of the result. */
#include <math.h>
#include <string.h>

#include "backends/cpu/gemm/direct.h"
#include "backends/cpu/gemm/epilogue.h"

enum { MOST_PHASES = 1024 };

typedef struct phase {
    go_kernel kernel;
    go_stage stage;
    go_window window;
    go_operand operand[GO_MAX_OPERANDS];
} phase;

static bool slice(go_operand *operand, go_slice part)
{
    operand->type.dim[part.axis] = part.count;
    return go_access_view(&operand->access, GO_OP_SLICE, GO_ATTRS_OF(&part));
}

/* From [c, m / groups, kernel...] to [m, c / groups, kernel...]. */
static bool swap_channels(go_operand *w, int64_t groups)
{
    const int rank = w->type.rank;
    int64_t split[GO_MAX_SPATIAL + 3] = { groups, w->type.dim[0] / groups };
    memcpy(split + 2, w->type.dim + 1, (size_t)(rank - 1) * sizeof *split);
    w->type.dim[0] = groups * split[2];
    w->type.dim[1] = split[1];
    return go_access_view(&w->access, GO_OP_RESHAPE, (go_attrs){ split, rank + 1 }) &&
           go_access_view(&w->access, GO_OP_TRANSPOSE,
                          (go_attrs){ (const int64_t[]){ 0, 2, 1, 3, 4, 5 }, rank + 1 }) &&
           go_access_view(&w->access, GO_OP_RESHAPE, (go_attrs){ w->type.dim, rank });
}

/* The weights, and their zero points and scales, which have their shape. */
static bool is_of_weights(const go_stage *stage, int k)
{
    return k == 1 || (k > 1 && (k == stage->operand[1].zero || k == stage->operand[1].scale));
}

/* Keeps the outputs `remainder`, `remainder` + stride, ... of spatial axis `i`. */
static bool narrow_axis(phase *p, int i, int64_t remainder)
{
    go_window *window = &p->window;
    const int64_t stride = window->stride[i], dilation = window->dilation[i], axis = 2 + i;
    const int64_t reach = remainder + window->pad_before[i],
                  spacing = stride / go_gcd(stride, dilation);
    int64_t tap = window->kernel[i] - 1;
    while (tap >= 0 && (reach - tap * dilation) % stride)
        tap--;
    if (tap < 0)
        return false;
    const int64_t count = go_ceil_div(p->stage.domain.dim[axis] - remainder, stride);
    window->kernel[i] = tap / spacing + 1;
    window->stride[i] = 1;
    window->dilation[i] = dilation * spacing / stride;
    window->pad_before[i] = (tap * dilation - reach) / stride;
    window->pad_after[i] = count + (window->kernel[i] - 1) * window->dilation[i] -
                           window->pad_before[i] - p->operand[0].type.dim[axis];
    p->stage.domain.dim[axis] = count;

    const go_slice outputs = { axis, remainder, stride, count };
    const go_slice taps = { axis, tap, -spacing, window->kernel[i] };
    for (int k = 0; k < p->stage.n_operands; k++)
        if (k >= p->stage.n_anchor_operands
                ? !slice(&p->operand[k], outputs)
                : is_of_weights(&p->stage, k) && !slice(&p->operand[k], taps))
            return false;
    return slice(&p->stage.out, outputs);
}

static int64_t phases_along(const go_stage *stage, int i)
{
    return go_min(((const go_window *)stage->attrs.at)->stride[i], stage->domain.dim[2 + i]);
}

/* 0 for a stage that is not ours. */
static int64_t count_phases(const go_stage *stage)
{
    int64_t count = stage->anchor == GO_OP_CONV_TRANSPOSE && go_type_count(&stage->domain) &&
                    go_type_count(&stage->operand[1].type);
    for (int i = 0; count && i < stage->domain.rank - 2; i++)
        count *= phases_along(stage, i);
    return count <= MOST_PHASES ? count : 0;
}

static bool make_phase(const go_kernel *kernel, int64_t number, phase *p)
{
    const go_stage *whole = kernel->stage[0];
    p->kernel = *kernel;
    p->kernel.stage[0] = &p->stage;
    p->window = *(const go_window *)whole->attrs.at;
    p->stage = *whole;
    p->stage.anchor = GO_OP_CONV;
    p->stage.attrs = GO_ATTRS_OF(&p->window);
    p->stage.operand =
        memcpy(p->operand, whole->operand, (size_t)whole->n_operands * sizeof *p->operand);
    for (int i = 0; i < p->window.rank; number /= phases_along(whole, i++))
        if (!narrow_axis(p, i, number % phases_along(whole, i)))
            return false;
    for (int k = 0; k < p->stage.n_anchor_operands; k++)
        if (is_of_weights(whole, k) && !swap_channels(&p->operand[k], p->window.groups))
            return false;
    return true;
}

/* Takes the cheapest offer for one phase. */
typedef struct listener {
    go_cpu_query query;
    go_kernel kernel;
    go_cpu_work work;
} listener;

static void take(const go_cpu_query *query, const go_kernel *kernel, const go_cpu_work *work)
{
    listener *l = (listener *)query;
    if (kernel->price.cost_ns < l->kernel.price.cost_ns) {
        l->kernel = *kernel;
        l->work = *work;
    }
}

static void add_work(go_cpu_work *sum, const go_cpu_work *work)
{
    for (int i = 0; i < GO_N_TERMS; i++)
        sum->count[i] += work->count[i];
    for (int i = 0; i < GO_N_LEVELS; i++)
        sum->reread_bytes[i] += work->reread_bytes[i];
    sum->weight_bytes += work->weight_bytes;
    sum->read_bytes += work->read_bytes;
    sum->written_bytes += work->written_bytes;
    sum->exchanged_bytes += work->exchanged_bytes;
    sum->n_barriers += work->n_barriers;
    sum->packing_ns += work->packing_ns;
    sum->flops += work->flops;
}

/* All phases share the parameters of the one with the most arithmetic. */
static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const int64_t n_phases = body->n_stages == 1 ? count_phases(body->stage[0]) : 0;
    go_kernel kernel = *body;
    go_cpu_work work = { .n_barriers = (int)n_phases - 1 };
    double most_flops = -1;
    for (int64_t number = 0; number < n_phases; number++) {
        phase p;
        int n_offered = 0;
        listener l = { *query, .kernel.price.cost_ns = INFINITY };
        l.query.take = take;
        l.query.n_offered = &n_offered;
        if (make_phase(body, number, &p))
            go_cpu_direct_family.offer(&l.query, &p.kernel);
        if (!n_offered)
            return;
        add_work(&work, &l.work);
        if (l.work.flops > most_flops) {
            most_flops = l.work.flops;
            kernel.algorithm[0] = l.kernel.algorithm[0];
            kernel.algorithm[0].name = "phases";
            kernel.scratch_bytes = l.kernel.scratch_bytes;
            memcpy(kernel.schedule, l.kernel.schedule, sizeof kernel.schedule);
            work.n_tasks = l.work.n_tasks;
            work.team = l.work.team;
            work.largest_task = l.work.largest_task;
            work.weight_users = l.work.weight_users;
        }
    }
    if (n_phases)
        go_cpu_accept(query, &kernel, &work);
}

typedef struct prepared {
    int64_t n_phases;
    const void **phase;
} prepared;

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    prepared *t = GO_NEW(setup->arena, prepared, 1);
    t->n_phases = count_phases(kernel->stage[0]);
    GO_REQUIRE(t->n_phases, "the plan's algorithm does not fit its kernel");
    t->phase = GO_NEW(setup->arena, const void *, t->n_phases);
    for (int64_t number = 0; number < t->n_phases; number++) {
        phase *p = GO_NEW(setup->arena, phase, 1);
        GO_REQUIRE(make_phase(kernel, number, p), "the plan's algorithm does not fit its kernel");
        t->phase[number] = go_cpu_direct_family.prepare(setup, &p->kernel);
    }
    return t;
}

static void run(const void *argument, const go_cpu_worker *caller)
{
    const prepared *t = argument;
    for (int64_t number = 0; number < t->n_phases; number++)
        go_cpu_direct_family.run(t->phase[number], caller);
}

const go_cpu_family go_cpu_transposed_family = { offer, prepare, run, NULL, .decodes = true };
