/* From a range to its plan for some sizes. */
#include <string.h>

#include "base/number.h"
#include "graph/symbolic.h"
#include "plan/file.h"
#include "plan/memory.h"
#include "rewrite/range.h"
#include "rewrite/template.h"

/* What a template gives at the sizes in hand. */
typedef struct instance {
    bool looked_at, changes;
    go_kernel body;
    go_type results[GO_MAX_STAGES];
    const go_kernel *hint; /* The last step's, and the kernel that was chosen for it. */
    go_kernel chosen;
} instance;

typedef struct binder {
    go_arena *arena, *scratch;
    const go_plan *example;
    const go_range *range;
    const int64_t *values;
    bool remakes_all; /* Even what has the example's sizes. */
    go_plan *plan;
    go_request request;
    instance *instances;
} binder;

static bool changes(const binder *b, const go_dim *dims, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (go_size_in(b->values, dims[i]) != go_size_in(b->range->sizes->example.at, dims[i]))
            return true;
    return false;
}

static instance *instance_of(binder *b, int template)
{
    instance *made = &b->instances[template];
    if (made->looked_at)
        return made;
    const go_numbers *open = &b->range->templates.at[template];
    made->looked_at = true;
    made->changes = b->remakes_all || changes(b, open->at, open->count);
    if (!made->changes)
        return made;
    int64_t *words = GO_NEW(b->scratch, int64_t, open->count);
    for (int i = 0; i < open->count; i++)
        words[i] = go_size_in(b->values, open->at[i]);
    made->body = go_template_read(b->arena, (go_attrs){ words, open->count }, b->range->op,
                                  b->request.target, made->results);
    return made;
}

static bool same_algorithms(const go_kernel *a, const go_kernel *b)
{
    for (int i = 0; i < a->n_stages; i++)
        if (strcmp(a->algorithm[i].name, b->algorithm[i].name) != 0)
            return false;
    return true;
}

static bool same_choice(const go_kernel *a, const go_kernel *b)
{
    bool same = a->n_stages == b->n_stages && same_algorithms(a, b);
    for (int i = 0; i < a->n_stages && same; i++)
        same = !memcmp(a->algorithm[i].param, b->algorithm[i].param, sizeof a->algorithm[i].param);
    return same;
}

static void choose(binder *b, instance *made, const go_kernel *hint)
{
    if (made->hint && same_choice(made->hint, hint))
        return;
    GO_REQUIRE(made->body.n_stages == hint->n_stages &&
                   go_is_joint(&made->body) == go_is_joint(hint),
               "a kernel's template is not its own");
    made->hint = hint;
    made->chosen = *hint;
    memcpy(made->chosen.stage, made->body.stage, sizeof made->body.stage);
    GO_REQUIRE(go_kernel_resize(&b->request, &made->chosen, !b->range->same_algorithms) &&
                   made->chosen.algorithm[0].general <= hint->algorithm[0].general &&
                   (!b->range->same_algorithms || same_algorithms(&made->chosen, hint)),
               "'%s' cannot run its %s at these sizes", go_kernel_algorithm(hint).str,
               go_kernel_kind(hint).str);
}

static void renumber(const binder *b, go_operand *operand, const go_ints *buffers)
{
    if (operand->buffer == GO_HANDED_ON && !operand->constant)
        return;
    GO_REQUIRE(operand->buffer >= 0 && operand->buffer < buffers->count,
               "a kernel's template has a buffer that its step lacks");
    operand->buffer = buffers->at[operand->buffer];
    const bool is_weight = b->plan->buffers.at[operand->buffer].kind == GO_BUFFER_CONSTANT &&
                           !b->range->buffers[operand->buffer].elements;
    GO_REQUIRE(operand->constant == is_weight, "a kernel's template mistakes a buffer's kind");
}

static void bind_step(binder *b, int number)
{
    const go_ranged_step *ranged = &b->range->steps[number];
    instance *made = ranged->template == GO_NONE ? NULL : instance_of(b, ranged->template);
    if (!made || !made->changes)
        return;
    choose(b, made, &b->example->steps.at[number].kernel);
    go_step *step = &b->plan->steps.at[number];
    step->kernel = made->chosen;
    step->type = made->results[go_first_stored(&made->body)];
    go_result *further = GO_COPY(b->arena, step->further, go_step_results(step) - 1);
    for (int i = 1; i < go_step_results(step); i++)
        further[i - 1].type = made->results[i];
    step->further = further;
    step->whole.buffer = -1;
    for (int s = 0; s < made->body.n_stages; s++) {
        go_stage *stage = GO_COPY(b->arena, made->body.stage[s], 1);
        go_operand *operands = GO_COPY(b->arena, stage->operand, stage->n_operands);
        for (int i = 0; i < stage->n_operands; i++)
            renumber(b, &operands[i], &ranged->buffers);
        renumber(b, &stage->out, &ranged->buffers);
        stage->operand = operands;
        step->kernel.stage[s] = stage;
    }
}

static void bind_buffers(binder *b)
{
    go_plan *plan = b->plan;
    for (int i = 0; i < plan->inputs.count; i++)
        plan->inputs.at[i] = go_type_in(b->values, &b->range->inputs[i]);
    for (int i = 0; i < plan->outputs.count; i++)
        plan->outputs.at[i] = go_type_in(b->values, &b->range->outputs[i]);
    for (int i = 0; i < plan->buffers.count; i++) {
        go_buffer *buffer = &plan->buffers.at[i];
        const go_ranged_buffer *ranged = &b->range->buffers[i];
        const go_type *list = ranged->elements ? go_type_of(plan->constants, buffer->index) : NULL;
        if (list && changes(b, ranged->elements, go_type_count(list)))
            buffer->index = go_sizes_const(plan->constants, list, ranged->elements, b->values);
        if (buffer->kind == GO_BUFFER_CONSTANT)
            continue;
        int64_t bytes = go_size_in(b->values, ranged->size_bytes);
        if (buffer->kind != GO_BUFFER_ARENA)
            bytes = (int64_t)go_type_bytes(&(buffer->kind == GO_BUFFER_INPUT
                                                 ? plan->inputs.at
                                                 : plan->outputs.at)[buffer->index]);
        GO_REQUIRE(bytes >= 0, "a buffer has a negative size");
        buffer->size_bytes = (size_t)bytes;
        b->request.activation_bytes = (size_t)go_max((int64_t)b->request.activation_bytes, bytes);
    }
}

#define OWN_COPY(arena, vec)                                                                       \
    ((vec)->at = GO_COPY(arena, (vec)->at, (vec)->count), (vec)->capacity = (vec)->count)

/* Its constants are the example's nodes, and then its own. */
static go_plan *plan_like(go_arena *arena, const go_plan *example)
{
    go_plan *plan = GO_COPY(arena, example, 1);
    plan->range = NULL;
    OWN_COPY(arena, &plan->inputs);
    OWN_COPY(arena, &plan->outputs);
    OWN_COPY(arena, &plan->steps);
    OWN_COPY(arena, &plan->buffers);
    OWN_COPY(arena, &plan->edges);
    plan->constants = go_graph_new(arena);
    plan->constants->nodes = example->constants->nodes;
    plan->constants->nodes.capacity = plan->constants->nodes.count; /* A new node moves the list. */
    return plan;
}

/* An edge does not say which result of a step it carries, but it has that one's type in the
 * example. */
static go_type type_along(const binder *b, const go_edge *edge)
{
    const go_step *example = &b->example->steps.at[edge->from],
                  *step = &b->plan->steps.at[edge->from];
    for (int i = 1; i < go_step_results(step); i++)
        if (go_same_type(&edge->type, &example->further[i - 1].type))
            return step->further[i - 1].type;
    return step->type;
}

static go_plan *bind_plan(binder b, const go_target *target)
{
    b.scratch = go_arena_new();
    b.range = b.example->range;
    go_plan *plan = b.plan = plan_like(b.arena, b.example);
    b.request = (go_request){ target, .weight_bytes = plan->weight_bytes };
    b.instances = GO_NEW(b.scratch, instance, b.range->templates.count);
    bind_buffers(&b);
    plan->predicted_ns = 0;
    for (int i = 0; i < plan->steps.count; i++) {
        bind_step(&b, i);
        plan->predicted_ns += plan->steps.at[i].kernel.price.cost_ns;
    }
    for (go_edge *edge = plan->edges.at; edge < plan->edges.at + plan->edges.count; edge++)
        edge->type = edge->from < 0 ? plan->inputs.at[-1 - edge->from] : type_along(&b, edge);
    if (b.example->predicted_ns >= 1)
        plan->baseline_ns *= plan->predicted_ns / b.example->predicted_ns;
    if (b.range->from_file || b.remakes_all)
        go_plan_verify(plan);
    go_plan_lay_out_like(plan, b.example);
    go_arena_free(b.scratch);
    return plan;
}

go_plan *go_range_bind(go_arena *arena, const go_plan *plan, const int64_t *values,
                       const go_target *target)
{
    return bind_plan((binder){ arena, .example = plan, .values = values }, target);
}

void go_range_check(const go_plan *plan, const go_target *target)
{
    go_arena *arena = go_arena_new();
    bind_plan((binder){ arena, .example = plan, .values = plan->range->sizes->example.at, true },
              target);
    go_arena_free(arena);
}
