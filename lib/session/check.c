#include "session/check.h"

#include <string.h>

#include "rewrite/egraph/rule.h"
#include "session/judge.h"
#include "session/level.h"

/* Room for Winograd's rounding, and none for a wrong fusion. */
static const double usual_tolerance = 2e-4;

typedef struct inspection {
    go_arena *arena;
    go_judgement kernels;
    const go_tensor *assembled; /* The outputs, from the reference's value of each kernel. */
    const go_tensor *want;      /* The reference's own, where one part has given them. */
} inspection;

static void inspect(void *user, const go_compiled *compiled, go_runner *runner,
                    const void *const *inputs, void *const *outputs)
{
    inspection *in = user;
    const go_tensor *want =
        go_judge_kernels(in->arena, &in->kernels, compiled, runner, inputs, outputs);
    if (!compiled->origin.part && !compiled->part.rest && compiled->pieces == 1)
        in->want = want;
}

typedef struct trial {
    const go_onnx_model *model;
    const go_tensor *feeds, *want;
    int n_feeds;
    const go_target *target;
    const go_engine_options *options;
    double tolerance;
    bool by_kernel;
} trial;

static const go_tensor *run(go_arena *arena, const trial *t, go_engine *engine)
{
    return go_session_run(go_session_new(arena, engine, NULL), t->feeds, t->n_feeds, NULL);
}

/* A negative tolerance is the usual one. */
static inspection run_inspected(go_arena *arena, const trial *t, go_engine *engine)
{
    inspection in = { arena,
                      { t->target->backend, t->tolerance < 0 ? usual_tolerance : t->tolerance,
                        t->tolerance < 0 } };
    go_session *session = go_session_new(arena, engine, NULL);
    session->inspector = inspect;
    session->inspector_user = &in;
    const go_tensor *assembled = go_session_run(session, t->feeds, t->n_feeds, NULL);
    in.assembled = assembled;
    in.want = in.want   ? in.want
              : t->want ? t->want
                        : run(arena, t, go_engine_inspecting(arena, t->model, NULL, t->options));
    return in;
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

/* The second test is of what no kernel answers for, such as how a batch is cut. */
static bool kernels_agree(trial t, const inspection *in)
{
    t.want = in->want;
    return !in->kernels.bad_step && compare(&t, in->assembled, NULL);
}

static bool agrees_by_kernel(const void *user, go_engine *engine, const go_tensor *feeds)
{
    go_arena *arena = go_arena_new();
    trial t = *(const trial *)user;
    t.feeds = feeds;
    const inspection in = run_inspected(arena, &t, engine);
    const bool agrees = kernels_agree(t, &in);
    go_arena_free(arena);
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
    go_engine *engine = go_engine_inspecting(arena, t->model, t->target, &options);
    return t->by_kernel ? agrees_by_kernel(t, engine, t->feeds)
                        : compare(t, run(arena, t, engine), NULL);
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
    const inspection in = run_inspected(arena, &t, engine);
    const go_judgement *kernels = &in.kernels;
    t.want = in.want;
    t.tolerance = kernels->tolerance;
    t.by_kernel = kernels->quantises;
    double *errors = GO_NEW(arena, double, t.model->graph.outputs.count);
    const bool outputs_agree = compare(&t, run(arena, &t, engine), errors);
    go_verdict verdict = { .agrees = t.by_kernel ? kernels_agree(t, &in) : outputs_agree,
                           .by_kernel = t.by_kernel,
                           .tolerance = t.tolerance,
                           .n_outputs = t.model->graph.outputs.count,
                           .output_error = errors,
                           .n_kernels = kernels->n_kernels,
                           .n_compared = kernels->n_compared,
                           .worst_kernel_error = kernels->worst_error };
    if (verdict.agrees)
        return verdict;
    verdict.plan = kernels->plan;
    verdict.bad_step = kernels->bad_step;
    verdict.bad_error = kernels->bad_error;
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
    trial settled = t;
    settled.tolerance = verdict.tolerance;
    const go_hostile_test test = { verdict.tolerance, verdict.by_kernel ? agrees_by_kernel : NULL,
                                   &settled };
    const go_hostile_result hostile =
        go_try_hostile(arena, engine, kept, feeds, made_up, n_feeds, test);
    t.feeds = hostile.feeds;
    if (hostile.feeds)
        verdict = check_feeds(arena, t, engine);
    verdict.hostile = hostile;
    return verdict;
}
