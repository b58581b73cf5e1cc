/* A host as a backend, with the example runtime. */
#include "../../tools/examples/runtime.h"
#include "support/api.h"
#include "support/model_text.h"

/* Plans for the runtime, and checks that the runtime gets the right answer from the plan. */
static graphopt_plan *plan_and_run(go_arena *arena, graphopt_model *model, const go_tensor *x,
                                   const graphopt_backend *backend)
{
    graphopt_plan *plan;
    GO_ASSERT_OK(graphopt_plan_for_backend(model, NULL, backend, &plan));
    const go_tensor want = go_test_api_reference(arena, model, x);
    const go_tensor got = go_tensor_new(arena, &want.type);
    ck_assert(runtime_run(plan, (float *[]){ x->data }, (float *[]){ got.data }));
    ck_assert_double_le(go_tensor_error(&got, &want), 1e-4);
    return plan;
}

static int count_kernels(const graphopt_plan *plan, const char *kind, const char *layout)
{
    const graphopt_plan_info *info = graphopt_plan_describe(plan);
    int count = 0;
    for (int i = 0; i < info->n_kernels; i++)
        count += !strcmp(info->kernels[i]->kind, kind) && strstr(info->kernels[i]->layout, layout);
    return count;
}

GO_TEST_EACH(the_runtime_runs_a_plan_whose_cost_is_its_own, GO_TEST_NETWORKS)
{
    const graphopt_backend backend = runtime_backend(&runtime_usual_costs);
    const go_tensor x = go_test_network_input(arena, i, 1);
    graphopt_plan *plan = plan_and_run(arena, go_test_network(arena, NULL, i), &x, &backend);
    const graphopt_plan_info *info = graphopt_plan_describe(plan);
    double total_ms = 0;
    for (int k = 0; k < info->n_kernels; k++)
        total_ms += backend.cost_ms(backend.user, info->kernels[k]);
    ck_assert_double_eq_tol(info->predicted_ms, total_ms, 1e-6 * total_ms);
    ck_assert_double_lt(info->predicted_ms, info->baseline_ms);
    ck_assert_str_eq(info->device, "host");
    graphopt_bytes *summary;
    GO_ASSERT_OK(graphopt_plan_report(plan, GRAPHOPT_SUMMARY, &summary));
    graphopt_bytes_free(summary);
    graphopt_engine *engine;
    GO_ASSERT_STATUS(graphopt_engine_of_plan(plan, &engine), GRAPHOPT_ERR_UNSUPPORTED,
                     "host's own");
    graphopt_plan_free(plan);
}

static const char *const two_convs =
    "(float[1,8,6,6] x) => (y) { A = float[8,8,3,3]  B = float[8,8,3,3]"
    "  a = Conv(x, A)  r = Relu(a)  b = Conv(r, B)  y = Tanh(b) }";

GO_TEST_EACH(changing_one_cost_changes_the_layout, 2)
{
    runtime_costs costs = runtime_usual_costs;
    costs.channels_last_multiply = costs.channels_first_multiply * (i ? 0.5 : 2);
    const graphopt_backend backend = runtime_backend(&costs);
    const go_tensor x = go_test_tensor(arena, "float[1,8,6,6]");
    graphopt_plan *plan = plan_and_run(arena, go_test_api_model(arena, two_convs), &x, &backend);
    ck_assert_int_eq(count_kernels(plan, "conv", ""), 2);
    ck_assert_int_eq(count_kernels(plan, "conv", "channels-last") > 0, i);
    ck_assert_int_eq(count_kernels(plan, "reorder", "channels-last"), i);
    ck_assert_int_eq(count_kernels(plan, "map", ""), 0);
    graphopt_plan_free(plan);
}

static double no_epilogues(void *user, const graphopt_kernel *kernel)
{
    const graphopt_stage *stage = kernel->stages[0];
    return stage->anchor && stage->n_instructions > 1 ? -1
                                                      : runtime_backend(user).cost_ms(user, kernel);
}

static bool all_but_tanh(void *user, const char *op, graphopt_dtype from, graphopt_dtype to)
{
    return strcmp(op, "tanh") && runtime_backend(user).fuses(user, op, from, to);
}

GO_TEST_EACH(what_the_host_refuses_to_fuse_is_kept_apart, 2)
{
    graphopt_backend backend = runtime_backend(&runtime_usual_costs);
    if (i)
        backend.cost_ms = no_epilogues;
    else
        backend.fuses = all_but_tanh;
    const go_tensor x = go_test_tensor(arena, "float[1,8,6,6]");
    graphopt_plan *plan = plan_and_run(arena, go_test_api_model(arena, two_convs), &x, &backend);
    ck_assert_int_eq(count_kernels(plan, "map", ""), 1 + i);
    graphopt_plan_free(plan);
}

GO_TEST(a_model_that_the_host_cannot_run_is_refused)
{
    const graphopt_backend backend = runtime_backend(&runtime_usual_costs);
    graphopt_plan *plan;
    GO_ASSERT_STATUS(
        graphopt_plan_for_backend(go_test_api_model(arena, "(float[2] x) => (y) { y = Sin(x) }"),
                                  NULL, &backend, &plan),
        GRAPHOPT_ERR_UNSUPPORTED, "");
}
