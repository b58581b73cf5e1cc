/* Models and plans through the public API. */
#include <jansson.h>

#include "config.h"
#include "support/api.h"
#include "support/folder.h"
#include "support/model_text.h"

static const char *const affine = "(float[n,3] x) => (float[n,4] y) {"
                                  "  W = float[3,4]  B = float[4]"
                                  "  t = MatMul(x, W)  u = Add(t, B)  y = Relu(u) }";

/* y = x + w, with the nodes in the wrong order and y's type left out. */
static graphopt_model *build_sum(float *weights, graphopt_ownership ownership)
{
    graphopt_model *model;
    GO_ASSERT_OK(graphopt_model_new(NULL, 17, &model));
    const graphopt_tensor x = { "x", GRAPHOPT_FLOAT32, 2, (int64_t[]){ -1, 2 } };
    const graphopt_tensor w = { "w", GRAPHOPT_FLOAT32, 1, (int64_t[]){ 2 }, weights };
    GO_ASSERT_OK(graphopt_model_declare(model, GRAPHOPT_INPUT, &x, (const char *[]){ "n", NULL }));
    GO_ASSERT_OK(graphopt_model_declare(model, GRAPHOPT_OUTPUT, &(graphopt_tensor){ "y" }, NULL));
    GO_ASSERT_OK(graphopt_model_add_weight(model, &w, ownership));
    const graphopt_node last = {
        "Identity", NULL, (const char *[]){ "t" }, 1, (const char *[]){ "y" }, 1
    };
    const graphopt_node first = {
        "Add", NULL, (const char *[]){ "x", "w" }, 2, (const char *[]){ "t" }, 1
    };
    GO_ASSERT_OK(graphopt_model_add_node(model, &last));
    GO_ASSERT_OK(graphopt_model_add_node(model, &first));
    return model;
}

GO_TEST_EACH(a_built_model_copies_or_borrows_its_weights, 2)
{
    float weights[] = { 1, 2 };
    graphopt_model *model = build_sum(weights, i ? GRAPHOPT_BORROW : GRAPHOPT_COPY);
    weights[1] = 5;
    const go_tensor x = go_test_tensor(arena, "float[1,2] {10, 20}");
    const go_tensor y = go_test_api_run(arena, go_test_api_session(arena, model), &x);
    ck_assert_float_eq(((float *)y.data)[0], 11);
    ck_assert_float_eq(((float *)y.data)[1], i ? 25 : 22);
    graphopt_model_free(model);
}

GO_TEST(an_output_with_only_a_name_gets_its_type_and_symbols)
{
    graphopt_model *model = build_sum((float[]){ 1, 2 }, GRAPHOPT_COPY);
    const go_onnx_model *written = go_onnx_parse(arena, go_test_serialized(arena, model), NULL);
    ck_assert_str_eq(written->graph.outputs.at[0].dim[0].name, "n");
    const graphopt_tensor *y = graphopt_model_output(model, 0);
    ck_assert(y->dtype == GRAPHOPT_FLOAT32 && y->rank == 2 && y->shape[0] == -1 &&
              y->shape[1] == 2);
    ck_assert_ptr_null(graphopt_model_output(model, 1));
    ck_assert_str_eq(graphopt_model_input(model, 0)->name, "x");
    GO_ASSERT_STATUS(
        graphopt_model_declare(model, GRAPHOPT_OUTPUT, &(graphopt_tensor){ "t" }, NULL),
        GRAPHOPT_ERR_USAGE, "finished");
    graphopt_model_free(model);
}

GO_TEST(a_refused_node_leaves_no_trace_and_a_broken_model_can_be_mended)
{
    graphopt_model *model = build_sum((float[]){ 1, 2 }, GRAPHOPT_COPY);
    const graphopt_attribute two_for_one = { "alpha", GRAPHOPT_FLOAT, 2, (float[]){ 1, 2 } };
    graphopt_node node = {
        "Elu", NULL, (const char *[]){ "y" }, 1, (const char *[]){ "z" }, 1, &two_for_one, 1
    };
    GO_ASSERT_STATUS(graphopt_model_add_node(model, &node), GRAPHOPT_ERR_USAGE, "'alpha'");
    GO_ASSERT_OK(graphopt_model_declare(model, GRAPHOPT_OUTPUT, &(graphopt_tensor){ "z" }, NULL));
    GO_ASSERT_STATUS(graphopt_model_check(model), GRAPHOPT_ERR_INVALID, "'z'");
    node.n_attributes = 0;
    GO_ASSERT_OK(graphopt_model_add_node(model, &node));
    GO_ASSERT_OK(graphopt_model_check(model));
    graphopt_model_free(model);
}

GO_TEST(wrong_arguments_are_statuses)
{
    graphopt_model *model = (graphopt_model *)arena;
    graphopt_plan *plan;
    GO_ASSERT_STATUS(graphopt_model_load(NULL, "/no/such.onnx", &model), GRAPHOPT_ERR_INVALID,
                     "such.onnx");
    ck_assert_ptr_null(model);
    GO_ASSERT_STATUS(graphopt_model_parse(NULL, "\xff\xff", 2, GRAPHOPT_BORROW, &model),
                     GRAPHOPT_ERR_INVALID, "");
    GO_ASSERT_STATUS(graphopt_model_load(NULL, NULL, &model), GRAPHOPT_ERR_USAGE, "'path'");
    GO_ASSERT_STATUS(graphopt_model_new(NULL, 17, NULL), GRAPHOPT_ERR_USAGE, "'out'");
    GO_ASSERT_STATUS(graphopt_plan_new(NULL, NULL, &plan), GRAPHOPT_ERR_USAGE, "'model'");
    GO_ASSERT_STATUS(graphopt_session_run(NULL, NULL, 0, NULL, 0), GRAPHOPT_ERR_USAGE, "'session'");
    GO_ASSERT_STATUS(
        graphopt_model_save(go_test_api_model(arena, affine), "/no/such/folder/m.onnx"),
        GRAPHOPT_ERR_WRITE, "m.onnx");
    ck_assert_str_eq(graphopt_version(), PACKAGE_VERSION);
}

static const struct {
    const char *option, *words;
} wrong_options[] = {
    { "thredz=2", "no option 'thredz'" },
    { "threads", "KEY=VALUE" },
    { "threads=0", "from 1 to" },
    { "threads=99999999999999999999", "from 1 to" },
    { "exact=yes", "0 or 1" },
    { "shape=x=2x", "NAME=1x3" },
    { "shape=x=-2x3", "NAME=1x3" },
    { "dim=n=1x2", "SYMBOL=8" },
    { "dim=m=2", "'m'" },
    { "disable=no-such-rule", "no-such-rule" },
    { "disable=epilogue@nowhere", "no node 'nowhere'" },
    { "device=abacus", "'abacus'" },
};

GO_TEST_EACH(a_wrong_option_is_refused_by_name, GO_COUNT(wrong_options))
{
    graphopt_plan *plan;
    GO_ASSERT_STATUS(graphopt_plan_new(go_test_api_model(arena, affine),
                                       GO_OPTIONS(wrong_options[i].option), &plan),
                     GRAPHOPT_ERR_USAGE, wrong_options[i].words);
}

GO_TEST(a_host_struct_may_be_older_or_newer_than_the_library)
{
    struct {
        graphopt_host host;
        void *from_the_future;
    } given = { { .struct_size = sizeof given } };
    graphopt_model *model;
    GO_ASSERT_OK(graphopt_model_new(&given.host, 17, &model));
    graphopt_model_free(model);
    given.from_the_future = arena;
    GO_ASSERT_STATUS(graphopt_model_new(&given.host, 17, &model), GRAPHOPT_ERR_USAGE,
                     "does not know");
    memset(&given, 0xff, sizeof given);
    given.host.struct_size = offsetof(graphopt_host, allocate);
    GO_ASSERT_OK(graphopt_model_new(&given.host, 17, &model));
    graphopt_model_free(model);
    given.host.struct_size = 0;
    GO_ASSERT_STATUS(graphopt_model_new(&given.host, 17, &model), GRAPHOPT_ERR_USAGE,
                     "struct_size");
}

GO_TEST(checking_names_what_cannot_run)
{
    GO_ASSERT_OK(graphopt_model_check(go_test_api_model(arena, affine)));
    GO_ASSERT_STATUS(graphopt_model_check(go_test_api_model(
                         arena, "(float[2] x) => (float[2] y) { y = mine.Odd(x) }")),
                     GRAPHOPT_ERR_UNSUPPORTED, "Odd");
}

GO_TEST_EACH(a_rewritten_model_is_saved_and_gives_the_same_answers, GO_TEST_NETWORKS)
{
    graphopt_model *model = go_test_network(arena, NULL, i), *rewritten, *loaded;
    const char *path = go_format(arena, "%s/m.onnx", go_test_folder(arena));
    GO_ASSERT_OK(graphopt_model_rewrite(model, NULL, &rewritten));
    GO_ASSERT_OK(graphopt_model_save(rewritten, path));
    GO_ASSERT_OK(graphopt_model_load(NULL, path, &loaded));
    ck_assert_int_eq(graphopt_model_input(loaded, 0)->shape[0], -1);
    ck_assert_ptr_null(
        strstr(go_test_op_types(arena, &go_onnx_load(arena, path)->graph), "BatchNorm"));
    const go_tensor x = go_test_network_input(arena, i, 2);
    const go_tensor got = go_test_api_reference(arena, loaded, &x),
                    want = go_test_api_reference(arena, model, &x);
    ck_assert_double_le(go_tensor_error(&got, &want), 1e-5);
    graphopt_model_free(rewritten);
    graphopt_model_free(loaded);
}

GO_TEST(a_plan_shows_its_kernels_programs_and_constants)
{
    graphopt_plan *plan =
        go_test_api_plan(arena, go_test_api_model(arena, affine), GO_OPTIONS("dim=n=5"));
    const graphopt_plan_info *info = graphopt_plan_describe(plan);
    ck_assert_str_eq(info->device, "cpu");
    ck_assert(info->inputs[0].shape[0] == 5 && info->outputs[0].shape[1] == 4);
    ck_assert_str_eq(info->outputs[0].name, "y");
    ck_assert_int_eq(info->n_kernels, 1);
    ck_assert_int_eq(info->kernels[0]->n_nodes, 3);
    ck_assert_str_eq(info->kernels[0]->nodes[2], "Relu_y");
    ck_assert(info->predicted_ms > 0 && info->predicted_ms < info->baseline_ms);

    const graphopt_stage *stage = info->kernels[0]->stages[0];
    ck_assert_str_eq(stage->anchor, "matmul");
    ck_assert_str_eq(stage->instructions[0]->op, "anchor");
    ck_assert_str_eq(stage->instructions[stage->n_instructions - 1]->op, "relu");
    ck_assert_int_eq(info->buffers[stage->out->buffer]->kind, GRAPHOPT_OUTPUT_BUFFER);
    const int weight = stage->operands[1]->buffer;
    float values[12];
    ck_assert_uint_eq(info->buffers[weight]->size_bytes, sizeof values);
    GO_ASSERT_OK(graphopt_plan_read_constant(plan, weight, values));
    ck_assert_mem_eq(values, go_test_model(arena, "%s", affine)->graph.initializers.at[0].data,
                     sizeof values);
    GO_ASSERT_STATUS(graphopt_plan_read_constant(plan, stage->out->buffer, values),
                     GRAPHOPT_ERR_USAGE, "not a constant");
}

GO_TEST_EACH(every_report_is_text_about_the_plan, 4)
{
    graphopt_plan *plan =
        go_test_api_plan(arena, go_test_api_model(arena, affine), GO_OPTIONS("dim=n=5"));
    graphopt_bytes *text;
#ifndef HAVE_GRAPHVIZ
    if (i >= GRAPHOPT_INPUT_DOT) {
        GO_ASSERT_STATUS(graphopt_plan_report(plan, i, &text), GRAPHOPT_ERR_UNSUPPORTED, "");
        return;
    }
#endif
    GO_ASSERT_OK(graphopt_plan_report(plan, i, &text));
    ck_assert_uint_eq(strlen(text->data), text->size);
    ck_assert_ptr_nonnull(strcasestr(text->data, "matmul"));
    ck_assert_int_eq(!strncmp(text->data, "digraph", 7), i >= GRAPHOPT_INPUT_DOT);
    json_t *json = json_loads(text->data, 0, NULL);
    ck_assert_uint_eq(json_array_size(json_object_get(json, "kernels")), i == GRAPHOPT_JSON);
    json_decref(json);
    graphopt_bytes_free(text);
}

GO_TEST(a_plan_around_an_unknown_operator_is_shown_but_neither_run_nor_saved)
{
    graphopt_model *model =
        go_test_api_model(arena, "(float[2] x) => (float[2] y) { t = Relu(x)  y = mine.Odd(t) }");
    graphopt_plan *plan = go_test_api_plan(arena, model, GO_OPTIONS("threads=1"));
    ck_assert_int_eq(graphopt_plan_describe(plan)->n_kernels, 2);
    graphopt_engine *engine;
    const char *folder = go_test_folder(arena);
    GO_ASSERT_STATUS(graphopt_engine_of_plan(plan, &engine), GRAPHOPT_ERR_UNSUPPORTED,
                     "unknown operator");
    GO_ASSERT_STATUS(graphopt_plan_save(plan, go_format(arena, "%s/p", folder)),
                     GRAPHOPT_ERR_UNSUPPORTED, "unknown operator");
    ck_assert_str_eq(go_test_listing(arena, folder), "");
}
