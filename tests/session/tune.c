/* Tuning. No outcome here depends on how long anything really takes. */
#include "session/timings.h"
#include "support/answers.h"
#include "support/folder.h"

#define NET "(float[8,16] x) => (y) { W = float[16,16] t = MatMul(x, W) y = Relu(t) }"

static const go_backend *real;
static int n_runs;

static void run_counted(go_runner *runner, const go_executable *executable,
                        const void *const *inputs, void *const *outputs, int first, int end,
                        double *step_ns)
{
    n_runs++;
    real->run(runner, executable, inputs, outputs, first, end, step_ns);
}

static const go_plan *plan_with(go_arena *arena, const go_target *target, go_engine_options options)
{
    const go_type type = { GO_F32, 2, { 8, 16 } };
    return go_plan_model(arena, go_test_model(arena, NET), &type, 1, target, &options).plan;
}

GO_TEST(a_tuned_plan_is_right)
{
    const go_onnx_model *model = go_test_model(arena, NET);
    const go_tensor *x = go_test_feeds(arena, model, NULL);
    go_engine *engine =
        go_engine_new(arena, model, go_test_target(arena), &(go_engine_options){ .tune = true });
    go_test_assert_close(go_session_run(go_session_new(arena, engine, NULL), x, 1, NULL),
                         go_reference_run(arena, model, x, 1, NULL));
}

GO_TEST(cached_timings_give_the_same_plan_without_running)
{
    go_target target = *go_test_target(arena);
    go_backend backend = *(real = target.backend);
    backend.run = run_counted;
    target.backend = &backend;
    const go_engine_options options = { .tune = true, .cache_folder = go_test_folder(arena) };
    const go_plan *plan = NULL;
    /* One call tries only so many rivals. */
    for (int call = 0; call == 0 || n_runs > 0; call++) {
        ck_assert_int_lt(call, 10);
        n_runs = 0;
        plan = plan_with(arena, &target, options);
        ck_assert(call > 0 || n_runs > 0);
    }
    ck_assert(go_plan_fingerprint(plan_with(arena, &target, options)) == go_plan_fingerprint(plan));
    ck_assert_int_eq(n_runs, 0);
}

GO_TEST(a_plan_that_measures_slow_is_given_up)
{
    const go_target *target = go_test_target(arena);
    const go_engine_options options = { .tune = true, .cache_folder = go_test_folder(arena) };
    const go_plan *first = plan_with(arena, target, (go_engine_options){ 0 });
    go_timings *timings = go_timings_open(arena, target, options.cache_folder);
    /* Each kernel is as predicted, and yet the whole is slower than the plain plan. */
    const go_plan *plain = plan_with(arena, target, (go_engine_options){ .search.plain = true });
    for (int j = 0; j < first->steps.count; j++)
        go_timings_set(timings, go_kernel_fingerprint(&first->steps.at[j].kernel),
                       first->steps.at[j].kernel.price.cost_ns);
    go_timings_set(timings, go_plan_fingerprint(first), 1e12);
    go_timings_set(timings, go_plan_fingerprint(plain), 1);
    go_timings_save(timings);
    ck_assert(go_plan_fingerprint(plan_with(arena, target, options)) != go_plan_fingerprint(first));
}

GO_TEST(a_model_that_fails_on_generated_inputs_is_left_untuned)
{
    const go_onnx_model *model = go_test_model(arena, "(int32[64] x) => (y) { y = Div(x, x) }");
    const go_type type = { GO_I32, 1, { 64 } };
    const go_engine_options options = { .tune = true };
    ck_assert_ptr_nonnull(
        go_plan_model(arena, model, &type, 1, go_test_target(arena), &options).plan);
}
