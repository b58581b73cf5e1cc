/* Chooses algorithms, and lays out memory, for a plan whose bodies are already settled. */
#include <string.h>

#include "base/number.h"
#include "plan/file.h"
#include "plan/memory.h"

typedef struct binder {
    go_arena *arena;
    go_plan *plan;
    go_request request;
} binder;

typedef struct choice {
    const go_kernel *hint;
    bool by_form; /* Algorithms that share packed weights count as one. */
    int likeness; /* Of `best` to the hint; 0 while there is none. */
    go_kernel best;
} choice;

static int likeness(const go_kernel *offered, const go_kernel *hint, bool by_form)
{
    bool same_names = true, rounds = false;
    bool same_numbers = !memcmp(offered->schedule, hint->schedule, sizeof hint->schedule);
    for (int i = 0; i < offered->n_stages; i++) {
        const go_algorithm *a = &offered->algorithm[i], *b = &hint->algorithm[i];
        const bool same_name = b->name && !strcmp(a->name, b->name);
        same_names &= same_name || (by_form && a->form && a->form == b->form);
        same_numbers &= !memcmp(a->param, b->param, sizeof a->param);
        rounds |= a->changes_rounding && !same_name;
    }
    /* The plan may have been made with --exact, so nothing new may change its rounding. */
    return rounds ? 0 : !same_names ? 1 : !same_numbers ? 2 : 3;
}

static void consider(const go_request *request, const go_kernel *offered)
{
    choice *choosing = request->user;
    /* Numbers that were chosen for other sizes are worth nothing. */
    const int like =
        (int)go_min(likeness(offered, choosing->hint, choosing->by_form), request->like ? 2 : 3);
    if (like > choosing->likeness || (like && like == choosing->likeness &&
                                      offered->price.cost_ns < choosing->best.price.cost_ns)) {
        choosing->likeness = like;
        choosing->best = *offered;
    }
}

static bool choose(go_request request, go_kernel *kernel, bool by_form)
{
    go_kernel body = { .n_stages = kernel->n_stages };
    memcpy(body.stage, kernel->stage, sizeof body.stage);
    choice choosing = { .hint = kernel, .by_form = by_form };
    request.accept = consider;
    request.user = &choosing;
    request.target->backend->offer(&request, &body);
    if (choosing.likeness) {
        *kernel = choosing.best;
        memcpy(kernel->stage, body.stage, sizeof body.stage);
    }
    return choosing.likeness;
}

bool go_kernel_resize(const go_request *request, go_kernel *kernel, bool by_form)
{
    go_request resized = *request;
    resized.like = kernel;
    return choose(resized, kernel, by_form);
}

static void require_fusable(const go_target *target, const go_stage *stage)
{
    for (int i = 0; i < stage->n_anchor_operands && !target->backend->decodes; i++)
        if (go_stage_decodes(stage) && (i > 1 || go_dtype_is_byte(stage->operand[i].type.dtype)))
            go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                    "it multiplies quantised operands, which the %s cannot; plan for that device",
                    target->backend->name);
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

/* Stage `s` of a kernel on its own. What is handed to it lies in buffer `first + s - 1`, and what
 * it hands on goes to the next. */
static go_kernel part_of(binder *bind, const go_kernel *kernel, int s, int first)
{
    go_stage *stage = GO_COPY(bind->arena, kernel->stage[s], 1);
    go_operand *operands = GO_COPY(bind->arena, stage->operand, stage->n_operands);
    stage->operand = operands;
    for (int i = 0; i < stage->n_operands; i++)
        if (operands[i].buffer == GO_HANDED_ON)
            operands[i].buffer = first + s - 1;
    if (stage->out.buffer == GO_HANDED_ON)
        stage->out.buffer = first + s;

    const go_target *target = bind->request.target;
    go_kernel part = { .n_stages = 1, .stage = { stage }, .algorithm = { kernel->algorithm[s] } };
    if (kernel->n_stages == 1)
        memcpy(part.schedule, kernel->schedule, sizeof part.schedule);
    require_fusable(target, stage);
    if (!choose(bind->request, &part, false))
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "the %s cannot run one of its %s kernels; plan for that device",
                target->backend->name, go_stage_kind(stage));
    return part;
}

static void add_step(binder *bind, go_step step, const go_kernel *kernel)
{
    step.kernel = *kernel;
    GO_PUSH(bind->arena, &bind->plan->steps, step);
    bind->plan->predicted_ns += kernel->price.cost_ns;
}

/* A backend is asked about several stages only once it has accepted each alone. */
static void bind_step(binder *bind, const go_step *step)
{
    go_kernel whole = step->kernel, parts[GO_MAX_STAGES];
    for (int s = 0; s < whole.n_stages; s++)
        parts[s] = part_of(bind, &whole, s, bind->plan->buffers.count);
    const go_target *target = bind->request.target;
    const bool joint = go_is_joint(&whole);
    if (whole.n_stages > 1 &&
        (!joint || (target->backend->joins && target->backend->joins(target, &whole))) &&
        choose(bind->request, &whole, false)) {
        add_step(bind, *step, &whole);
        return;
    }
    for (int s = 0; s < whole.n_stages; s++) {
        const go_operand *out = &whole.stage[s]->out;
        const size_t size_bytes =
            (size_t)go_access_footprint(&out->access) * go_dtype_bytes(out->type.dtype);
        if (out->buffer == GO_HANDED_ON)
            GO_PUSH(bind->arena, &bind->plan->buffers,
                    (go_buffer){ .kind = GO_BUFFER_ARENA, .size_bytes = size_bytes });
        go_step part = *step;
        part.type = joint && s ? step->further[s - 1].type : step->type;
        add_step(bind, part, &parts[s]);
    }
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
                       .weight_bytes = saved->weight_bytes,
                       .gap = saved->gap,
                       .range = saved->range };
    binder bind = { arena, plan, { .target = target, .weight_bytes = plan->weight_bytes } };
    for (int i = 0; i < saved->buffers.count; i++) {
        const go_buffer *buffer = &saved->buffers.at[i];
        GO_PUSH(arena, &plan->buffers, *buffer);
        if (buffer->kind != GO_BUFFER_CONSTANT &&
            buffer->size_bytes > bind.request.activation_bytes)
            bind.request.activation_bytes = buffer->size_bytes;
    }

    int *first_part = GO_NEW(arena, int, saved->steps.count + 1);
    for (int i = 0; i < saved->steps.count; i++) {
        bind_step(&bind, &saved->steps.at[i]);
        first_part[i + 1] = plan->steps.count;
    }
    add_edges(&bind, saved, first_part);
    go_plan_lay_out(plan, target->ample_bytes);
    if (plan->steps.count > saved->steps.count && plan->range)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "its range has a kernel of several stages that the %s cannot run here; plan for "
                "this machine",
                target->backend->name);
    if (plan->steps.count > saved->steps.count)
        go_log("this machine runs the saved plan's %d kernels as %d; planning again may be faster",
               saved->steps.count, plan->steps.count);
    /* The baseline was priced for the machine that saved it, so only its ratio carries over. */
    if (saved->predicted_ns >= 1)
        plan->baseline_ns = saved->baseline_ns * plan->predicted_ns / saved->predicted_ns;
    return plan;
}
