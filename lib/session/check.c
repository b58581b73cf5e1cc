#include "session/check.h"

#include <math.h>
#include <string.h>

#include "graph/evaluate.h"
#include "rewrite/egraph/rule.h"
#include "session/level.h"

/* Room for Winograd's rounding, and none for a wrong fusion. */
static const double usual_tolerance = 2e-4;
static const double roundings_allowed = 8;

typedef struct inspection {
    go_arena *arena;
    const go_backend *backend;
    bool sets_tolerance;
    go_verdict verdict;
    go_tensor *want; /* The model's outputs, where one part's reference values have given them. */
} inspection;

/* The reference's values for one piece of the batch: those of its steps, and then its outputs. */
static go_tensor *expect(go_arena *arena, const go_compiled *compiled, int piece,
                         const void *const *inputs)
{
    const go_graph *graph = compiled->part.graph;
    const go_plan *plan = compiled->plan;
    go_tensor *in = GO_NEW(arena, go_tensor, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const go_type *type = go_type_of(graph, graph->inputs.at[i]);
        const size_t step_bytes = go_same_type(type, &plan->inputs.at[i]) ? 0 : go_type_bytes(type);
        in[i] = (go_tensor){ *type, (char *)inputs[i] + (size_t)piece * step_bytes };
    }
    go_ints wanted = { 0 };
    for (int i = 0; i < plan->steps.count / compiled->pieces; i++)
        GO_PUSH(arena, &wanted, plan->steps.at[i].value);
    for (int i = 0; i < graph->outputs.count; i++)
        GO_PUSH(arena, &wanted, graph->outputs.at[i]);
    go_tensor *values = GO_NEW(arena, go_tensor, wanted.count);
    go_evaluate(arena, graph, in, wanted.at, wanted.count, values);
    return values;
}

static double step_error(const inspection *in, const go_plan *plan, const go_step *step,
                         go_runner *runner, void *const *outputs, const go_tensor *want)
{
    go_arena *scratch = go_arena_new();
    const go_buffer *buffer = &plan->buffers.at[step->whole.buffer];
    void *base = buffer->kind == GO_BUFFER_OUTPUT ? outputs[buffer->index]
                                                  : go_alloc_data(scratch, buffer->size_bytes);
    if (buffer->kind != GO_BUFFER_OUTPUT)
        in->backend->read_arena(runner, buffer->offset_bytes, buffer->size_bytes, base);
    const go_tensor got = go_tensor_new(scratch, &step->whole.type);
    go_access_read(&step->whole.access, go_dtype_bytes(got.type.dtype), base, got.data);
    go_tensor wide = got;
    if (got.type.dtype != want->type.dtype) {
        wide = go_tensor_new(scratch, &want->type);
        go_ops[GO_OP_CAST].reference(GO_OP_CAST, GO_ATTRS(want->type.dtype), &got, 1, &wide);
    }
    const double error = go_tensor_error(&wide, want);
    go_arena_free(scratch);
    return error;
}

static void note(inspection *in, const go_plan *plan, const go_step *step, double error)
{
    go_verdict *verdict = &in->verdict;
    verdict->n_compared++;
    verdict->worst_kernel_error = fmax(verdict->worst_kernel_error, error);
    if (error > verdict->tolerance && !verdict->bad_step) {
        verdict->plan = plan;
        verdict->bad_step = step;
        verdict->bad_error = error;
    }
}

static void keep_outputs(inspection *in, const go_tensor *outputs, int count)
{
    in->want = GO_COPY(in->arena, outputs, count);
    for (int i = 0; i < count; i++)
        in->want[i].data = go_copy(in->arena, outputs[i].data, go_type_bytes(&outputs[i].type));
}

static double coarsest_epsilon(const go_plan *plan)
{
    double epsilon = 0;
    for (const go_step *step = plan->steps.at; step < plan->steps.at + plan->steps.count; step++) {
        const go_stage *last = step->kernel.stage[step->kernel.n_stages - 1];
        epsilon = fmax(epsilon, step->kernel.algorithm[step->kernel.n_stages - 1].epsilon);
        if (go_stage_is_encoded(last))
            epsilon = fmax(epsilon, go_half_epsilon(last->out.type.dtype));
    }
    return epsilon;
}

/* Runs a part one kernel at a time, and compares what each leaves in memory. */
static void inspect(void *user, const go_compiled *compiled, go_runner *runner,
                    const void *const *inputs, void *const *outputs)
{
    inspection *in = user;
    const go_plan *plan = compiled->plan;
    const int n_steps = plan->steps.count / compiled->pieces;
    if (in->sets_tolerance)
        in->verdict.tolerance =
            fmax(in->verdict.tolerance, roundings_allowed * coarsest_epsilon(plan));
    for (int piece = 0; piece < compiled->pieces; piece++) {
        go_arena *scratch = go_arena_new();
        const go_tensor *want = expect(scratch, compiled, piece, inputs);
        for (int i = 0, at = piece * n_steps; i < n_steps; i++, at++) {
            const go_step *step = &plan->steps.at[at];
            in->backend->run(runner, compiled->executable, inputs, outputs, at, at + 1, NULL);
            in->verdict.n_kernels++;
            if (step->whole.buffer >= 0)
                note(in, plan, step, step_error(in, plan, step, runner, outputs, &want[i]));
        }
        if (!compiled->origin.part && !compiled->part.rest && compiled->pieces == 1)
            keep_outputs(in, want + n_steps, plan->outputs.count);
        go_arena_free(scratch);
    }
}

typedef struct trial {
    const go_onnx_model *model;
    const go_tensor *feeds, *want;
    int n_feeds;
    const go_target *target;
    const go_engine_options *options;
    double tolerance;
} trial;

static go_session *open_session(go_arena *arena, const trial *t, const go_target *target,
                                const go_engine_options *options)
{
    return go_session_new(arena, go_engine_inspecting(arena, t->model, target, options), NULL);
}

static bool compare(const trial *t, const go_tensor *got, double *errors)
{
    bool agrees = true;
    for (int i = 0; i < t->model->graph.outputs.count; i++) {
        const double error = go_tensor_error(&got[i], &t->want[i]);
        agrees &= error <= t->tolerance;
        if (errors)
            errors[i] = error;
    }
    return agrees;
}

static bool run_without(const trial *t, const char *const *names, int count)
{
    go_arena *arena = go_arena_new();
    go_engine_options options = *t->options;
    GO_VEC(go_named_at) disabled = { 0 };
    for (int i = 0; i < options.search.n_disabled; i++)
        GO_PUSH(arena, &disabled, options.search.disabled[i]);
    for (int i = 0; i < count; i++)
        GO_PUSH(arena, &disabled, (go_named_at){ names[i], GO_NONE });
    options.search.disabled = disabled.at;
    options.search.n_disabled = disabled.count;
    options.tune = false;
    go_session *session = open_session(arena, t, t->target, &options);
    return compare(t, go_session_run(session, t->feeds, t->n_feeds, NULL), NULL);
}

/* False too where no plan is left without them. */
static bool agrees_without(const trial *t, const char *const *names, int count)
{
    volatile bool agrees = false;
    go_frame frame;
    GO_TRY (&frame, NULL)
        agrees = run_without(t, names, count);
    const graphopt_status status = go_leave(&frame);
    if (status == GRAPHOPT_ERR_NOMEM || status == GRAPHOPT_ERR_CANCELLED)
        go_fail(status, "%s", go_last_error());
    return agrees;
}

/* A false rule may need a true one before it can match, and disabling either then mends the plan.
 * Bisection finds the first name that does, so the likeliest come first. */
static go_onnx_names suspects(go_arena *arena, const trial *t, const go_step *bad_step)
{
    go_onnx_names names = { 0 };
    const go_search_options *search = &t->options->search;
    for (int i = 0; i < search->n_rules; i++)
        GO_PUSH(arena, &names, search->rules[i].name);
    for (int i = 0; bad_step && i < bad_step->n_rules; i++)
        for (int j = 0; j < go_rule_count(); j++)
            if (!strcmp(bad_step->rules[i], go_rule_at(j)->name))
                GO_PUSH(arena, &names, bad_step->rules[i]);
    for (int i = 0; i < go_rule_count(); i++)
        GO_PUSH(arena, &names, go_rule_at(i)->name);
    for (int i = 0; go_fusion_step_name(i); i++)
        GO_PUSH(arena, &names, go_fusion_step_name(i));
    GO_PUSH(arena, &names, GO_PIECES_NAME);
    return names;
}

static const char *bisect(const trial *t, go_onnx_names names)
{
    int too_few = 0, enough = names.count;
    if (!agrees_without(t, names.at, enough))
        return NULL;
    while (enough - too_few > 1) {
        const int middle = (too_few + enough) / 2;
        *(agrees_without(t, names.at, middle) ? &enough : &too_few) = middle;
    }
    return names.at[enough - 1];
}

static const char *find_guilty(go_arena *arena, const trial *t, const go_step *bad_step)
{
    const char *guilty = bisect(t, suspects(arena, t, bad_step));
    for (int i = 0; !guilty && bad_step && i < bad_step->kernel.n_stages; i++)
        if (agrees_without(t, &bad_step->kernel.algorithm[i].name, 1))
            guilty = bad_step->kernel.algorithm[i].name;
    return guilty;
}

static go_verdict check_feeds(go_arena *arena, trial t, go_engine *engine)
{
    const go_onnx_model *model = t.model;
    const double tolerance = t.tolerance;
    inspection in = { arena,
                      t.target->backend,
                      tolerance < 0,
                      { .tolerance = tolerance < 0 ? usual_tolerance : tolerance } };
    go_session *session = go_session_new(arena, engine, NULL);
    session->inspector = inspect;
    session->inspector_user = &in;
    const go_tensor *got = go_session_run(session, t.feeds, t.n_feeds, NULL);
    t.want = in.want ? in.want
                     : go_session_run(open_session(arena, &t, NULL, t.options), t.feeds, t.n_feeds,
                                      NULL);

    go_verdict verdict = in.verdict;
    t.tolerance = verdict.tolerance;
    double *errors = GO_NEW(arena, double, model->graph.outputs.count);
    verdict.n_outputs = model->graph.outputs.count;
    verdict.output_error = errors;
    verdict.agrees = compare(&t, got, errors);
    if (verdict.agrees)
        verdict.bad_step = NULL;
    else
        verdict.guilty = find_guilty(arena, &t, verdict.bad_step);
    return verdict;
}

go_verdict go_check(go_arena *arena, const go_onnx_model *model, const go_tensor *feeds,
                    const bool *made_up, int n_feeds, const go_target *target,
                    const go_engine_options *options, double tolerance)
{
    go_engine_options *kept = GO_NEW(arena, go_engine_options, 1);
    if (options)
        *kept = *options;
    kept->most_plans = INT32_MAX; /* The verdict may point to any of them. */
    trial t = { model, feeds, NULL, n_feeds, target, kept, tolerance };
    go_engine *engine = go_engine_inspecting(arena, model, target, kept);
    go_verdict verdict = check_feeds(arena, t, engine);
    if (!verdict.agrees || !made_up)
        return verdict;
    const go_hostile_result hostile =
        go_try_hostile(arena, engine, kept, feeds, made_up, n_feeds, verdict.tolerance);
    t.feeds = hostile.feeds;
    if (hostile.feeds)
        verdict = check_feeds(arena, t, engine);
    verdict.hostile = hostile;
    return verdict;
}
