/* Chooses algorithms again for a plan whose bodies and memory are already settled. */
#include <string.h>

#include "base/number.h"
#include "plan/file.h"

/* Memory past the plan's own, for what a target cannot do as it was saved: two places that the
 * stages of a split chain take turns to hand on through, and one for a copy of each operand. */
enum { FIRST_COPY_SPARE = 2, N_SPARES = FIRST_COPY_SPARE + GO_MAX_OPERANDS };

typedef struct binder {
    go_arena *arena;
    go_plan *plan;
    go_request request;
    int spare[N_SPARES]; /* A buffer, or 0 before it is needed. */
} binder;

typedef struct choice {
    const go_kernel *hint;
    bool overwrites; /* The result lies exactly on an operand. */
    int likeness;    /* Of `best` to the hint; 0 while there is none. */
    go_kernel best;
} choice;

static int likeness(const go_kernel *offered, const go_kernel *hint)
{
    bool same_names = true, rounds = false;
    bool same_numbers = !memcmp(offered->schedule, hint->schedule, sizeof hint->schedule);
    for (int i = 0; i < offered->n_stages; i++) {
        const go_algorithm *a = &offered->algorithm[i], *b = &hint->algorithm[i];
        const bool same_name = b->name && !strcmp(a->name, b->name);
        same_names &= same_name;
        same_numbers &= !memcmp(a->param, b->param, sizeof a->param);
        rounds |= a->changes_rounding && !same_name;
    }
    /* The plan may have been made with --exact, so nothing new may change its rounding. */
    return rounds ? 0 : !same_names ? 1 : !same_numbers ? 2 : 3;
}

static void consider(const go_request *request, const go_kernel *offered)
{
    choice *choosing = request->user;
    const int like = likeness(offered, choosing->hint);
    if (choosing->overwrites && !offered->algorithm[offered->n_stages - 1].may_overwrite)
        return;
    if (like > choosing->likeness || (like && like == choosing->likeness &&
                                      offered->price.cost_ns < choosing->best.price.cost_ns)) {
        choosing->likeness = like;
        choosing->best = *offered;
    }
}

static bool choose(binder *bind, go_kernel *kernel, bool overwrites)
{
    go_kernel body = { .n_stages = kernel->n_stages };
    memcpy(body.stage, kernel->stage, sizeof body.stage);
    choice choosing = { .hint = kernel, .overwrites = overwrites };
    bind->request.user = &choosing;
    bind->request.target->backend->offer(&bind->request, &body);
    bind->request.user = NULL;
    if (choosing.likeness) {
        *kernel = choosing.best;
        memcpy(kernel->stage, body.stage, sizeof body.stage);
    }
    return choosing.likeness;
}

static void require_fusable(const go_target *target, const go_stage *stage)
{
    int n_primitives = stage->anchor != GO_OP_NONE;
    const char *refused = NULL;
    for (const go_instr *at = stage->instr; at < stage->instr + stage->n_instrs; at++) {
        if (at->op == GO_OP_ANCHOR || go_ops[at->op].kind == GO_LEAF)
            continue;
        n_primitives++;
        const go_dtype from = stage->instr[at->arg[go_ops[at->op].n_inputs - 1]].dtype;
        if (!target->backend->fuses(target, at->op, from, at->dtype))
            refused = go_ops[at->op].name;
    }
    if (refused && n_primitives > 1)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "it fuses '%s', which the %s cannot; plan for that device", refused,
                target->backend->name);
}

/* Where an operand lies, in bytes from the start of the arena or of its output. */
typedef struct extent {
    int64_t least, end;
} extent;

/* With a period, only the strides that are not its multiples count. */
static extent extent_of(const go_plan *plan, const go_operand *operand, int64_t period)
{
    const int64_t item = (int64_t)go_dtype_bytes(operand->type.dtype);
    go_access inner = operand->access;
    for (int i = 0; period && i < inner.first[inner.rank]; i++)
        if (inner.factor[i].stride * item % period == 0)
            inner.factor[i].stride = 0;
    const go_reach reach = go_access_reach(&inner);
    const int64_t base = (int64_t)plan->buffers.at[operand->buffer].offset_bytes;
    return (extent){ base + reach.least * item, base + (reach.most + 1) * item };
}

/* False proves that they share no byte: they lie apart, or interleave as parts of a concat do. */
static bool may_overlap(const go_plan *plan, const go_operand *operand, const go_operand *out)
{
    if (operand->buffer == GO_HANDED_ON || go_type_count(&operand->type) == 0)
        return false;
    const go_buffer *a = &plan->buffers.at[operand->buffer], *b = &plan->buffers.at[out->buffer];
    if (a->kind != b->kind || (a->kind == GO_BUFFER_OUTPUT && a->index != b->index))
        return false;
    extent read = extent_of(plan, operand, 0), written = extent_of(plan, out, 0);
    if (read.end <= written.least || written.end <= read.least)
        return false;
    for (int i = 0; i < out->access.first[out->access.rank]; i++) {
        const int64_t period =
            out->access.factor[i].stride * (int64_t)go_dtype_bytes(out->type.dtype);
        if (period <= 0)
            continue;
        read = extent_of(plan, operand, period);
        written = extent_of(plan, out, period);
        const int64_t distance = ((written.least - read.least) % period + period) % period;
        if (distance >= read.end - read.least && distance + written.end - written.least <= period)
            return false;
    }
    return true;
}

static bool lies_exactly_on(const go_plan *plan, const go_operand *operand, const go_operand *out)
{
    go_access moved = operand->access;
    moved.offset = out->access.offset;
    return go_dtype_bytes(operand->type.dtype) == go_dtype_bytes(out->type.dtype) &&
           go_access_equal(&moved, &out->access) &&
           extent_of(plan, operand, 0).least == extent_of(plan, out, 0).least;
}

/* Chooses for a kernel as it stands, if any algorithm can run it. */
static bool choose_whole(binder *bind, go_kernel *kernel)
{
    const go_stage *last = kernel->stage[kernel->n_stages - 1];
    bool overwrites = false;
    for (int s = 0; s < kernel->n_stages; s++)
        for (int i = 0; i < kernel->stage[s]->n_operands; i++) {
            const go_operand *operand = &kernel->stage[s]->operand[i];
            if (!may_overlap(bind->plan, operand, &last->out))
                continue;
            if (kernel->stage[s] != last || i < last->n_anchor_operands ||
                !lies_exactly_on(bind->plan, operand, &last->out))
                return false;
            overwrites = true;
        }
    return choose(bind, kernel, overwrites);
}

static int spare_buffer(binder *bind, int which, size_t size_bytes)
{
    go_plan *plan = bind->plan;
    if (!bind->spare[which]) {
        bind->spare[which] = plan->buffers.count;
        GO_PUSH(bind->arena, &plan->buffers, (go_buffer){ .kind = GO_BUFFER_ARENA });
    }
    go_buffer *buffer = &plan->buffers.at[bind->spare[which]];
    if (buffer->size_bytes < size_bytes)
        buffer->size_bytes = size_bytes;
    return bind->spare[which];
}

static void add_step(binder *bind, const go_step *like, const go_kernel *kernel)
{
    go_step step = *like;
    step.kernel = *kernel;
    GO_PUSH(bind->arena, &bind->plan->steps, step);
    bind->plan->predicted_ns += kernel->price.cost_ns;
    if (bind->plan->scratch_bytes < kernel->scratch_bytes)
        bind->plan->scratch_bytes = kernel->scratch_bytes;
}

static void add_stage(binder *bind, const go_step *like, const go_stage *stage, go_algorithm hint)
{
    go_kernel kernel = { .n_stages = 1, .stage = { stage }, .algorithm = { hint } };
    if (!choose(bind, &kernel, false))
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "the %s cannot run one of its %s kernels; plan for that device",
                bind->request.target->backend->name, go_stage_kind(stage));
    add_step(bind, like, &kernel);
}

/* Copies all that an operand reaches to a spare buffer, and makes it read from there. */
static void move_aside(binder *bind, const go_step *like, go_operand *operand, int spare)
{
    const go_reach reach = go_access_reach(&operand->access);
    const go_type flat = { operand->type.dtype,
                           reach.most > reach.least,
                           { reach.most - reach.least + 1 } };
    const go_operand to = { .buffer = spare_buffer(bind, spare, go_type_bytes(&flat)),
                            .type = flat,
                            .access = go_access_dense(&flat, GO_ROW_MAJOR) };
    go_operand from = to;
    from.buffer = operand->buffer;
    from.access.offset = reach.least;
    const go_instr load = { .op = GO_OP_INPUT, .dtype = flat.dtype };
    const go_stage copy = { .domain = flat,
                            .n_operands = 1,
                            .n_instrs = 1,
                            .operand = GO_COPY(bind->arena, &from, 1),
                            .instr = GO_COPY(bind->arena, &load, 1),
                            .out = to };
    add_stage(bind, like, GO_COPY(bind->arena, &copy, 1), (go_algorithm){ 0 });
    operand->buffer = to.buffer;
    operand->access.offset -= reach.least;
}

/* One kernel for each stage, none of which writes over what it reads. */
static void add_in_parts(binder *bind, const go_step *step)
{
    int handed = GO_HANDED_ON;
    for (int s = 0; s < step->kernel.n_stages; s++) {
        go_stage *stage = GO_COPY(bind->arena, step->kernel.stage[s], 1);
        go_operand *operands = GO_COPY(bind->arena, stage->operand, stage->n_operands);
        stage->operand = operands;
        for (int i = 0; i < stage->n_operands; i++) {
            if (operands[i].buffer == GO_HANDED_ON)
                operands[i].buffer = handed;
            else if (stage->out.buffer != GO_HANDED_ON &&
                     may_overlap(bind->plan, &operands[i], &stage->out))
                move_aside(bind, step, &operands[i], FIRST_COPY_SPARE + i);
        }
        if (stage->out.buffer == GO_HANDED_ON) {
            const size_t count = (size_t)go_access_footprint(&stage->out.access);
            handed = spare_buffer(bind, s % 2, count * go_dtype_bytes(stage->out.type.dtype));
            stage->out.buffer = handed;
        }
        add_stage(bind, step, stage, step->kernel.algorithm[s]);
    }
}

/* A backend is asked about a chain only if it runs each of its stages alone. */
static bool runs_each_stage(binder *bind, const go_kernel *chain)
{
    for (int s = 0; chain->n_stages > 1 && s < chain->n_stages; s++) {
        go_stage alone = *chain->stage[s];
        go_operand operands[GO_MAX_OPERANDS];
        for (int i = 0; i < alone.n_operands; i++) {
            operands[i] = alone.operand[i];
            if (operands[i].buffer == GO_HANDED_ON)
                operands[i].buffer = bind->plan->buffers.count;
        }
        alone.operand = operands;
        alone.out.buffer = bind->plan->buffers.count + 1;
        if (!choose(bind, &(go_kernel){ .n_stages = 1, .stage = { &alone } }, false))
            return false;
    }
    return true;
}

/* Edges keep their ends; the parts of a split kernel are joined in a line. */
static void add_edges(binder *bind, const go_plan *saved, const int *first_part)
{
    go_plan *plan = bind->plan;
    for (int i = 0; i < saved->edges.count; i++) {
        go_edge edge = saved->edges.at[i];
        edge.from = edge.from < 0 ? edge.from : first_part[edge.from + 1] - 1;
        edge.to = edge.to < 0 ? edge.to : first_part[edge.to];
        GO_PUSH(bind->arena, &plan->edges, edge);
    }
    for (int i = 0; i < saved->steps.count; i++)
        for (int part = first_part[i]; part + 1 < first_part[i + 1]; part++)
            GO_PUSH(bind->arena, &plan->edges,
                    (go_edge){ part, part + 1, plan->steps.at[part].kernel.stage[0]->out.type });
}

go_plan *go_plan_bind(go_arena *arena, const go_plan *saved, const go_target *target)
{
    go_plan *plan = GO_NEW(arena, go_plan, 1);
    *plan = (go_plan){ .inputs = saved->inputs,
                       .outputs = saved->outputs,
                       .constants = saved->constants,
                       .arena_bytes = saved->arena_bytes,
                       .weight_bytes = saved->weight_bytes,
                       .gap = saved->gap };
    binder bind = { arena,
                    plan,
                    { .target = target, .weight_bytes = plan->weight_bytes, .accept = consider } };
    for (int i = 0; i < saved->buffers.count; i++) {
        const go_buffer *buffer = &saved->buffers.at[i];
        GO_PUSH(arena, &plan->buffers, *buffer);
        if (buffer->kind != GO_BUFFER_CONSTANT &&
            buffer->size_bytes > bind.request.activation_bytes)
            bind.request.activation_bytes = buffer->size_bytes;
    }

    int *first_part = GO_NEW(arena, int, saved->steps.count + 1);
    for (int i = 0; i < saved->steps.count; i++) {
        const go_step *step = &saved->steps.at[i];
        go_kernel kernel = step->kernel;
        for (int s = 0; s < kernel.n_stages; s++)
            require_fusable(target, kernel.stage[s]);
        if (runs_each_stage(&bind, &kernel) && choose_whole(&bind, &kernel))
            add_step(&bind, step, &kernel);
        else
            add_in_parts(&bind, step);
        first_part[i + 1] = plan->steps.count;
    }
    add_edges(&bind, saved, first_part);
    for (int i = saved->buffers.count; i < plan->buffers.count; i++) {
        plan->buffers.at[i].offset_bytes = plan->arena_bytes;
        plan->arena_bytes +=
            (size_t)go_round_up((int64_t)plan->buffers.at[i].size_bytes, GO_CACHE_LINE_BYTES);
    }
    if (plan->steps.count > saved->steps.count)
        go_log("this machine runs the saved plan's %d kernels as %d; planning again may be faster",
               saved->steps.count, plan->steps.count);
    /* The baseline was priced for the machine that saved it, so only its ratio carries over. */
    if (saved->predicted_ns >= 1)
        plan->baseline_ns = saved->baseline_ns * plan->predicted_ns / saved->predicted_ns;
    return plan;
}
