/* Versions of ONNX, and attributes: nothing that a model says is passed over in silence. */
#include "export/export.h"
#include "onnx/import/part.h"
#include "support/answers.h"

static void run(go_arena *arena, const go_onnx_model *model)
{
    go_reference_run(arena, model, go_test_feeds(arena, model, NULL), model->graph.inputs.count,
                     NULL);
}

static void lower(go_arena *arena, const go_onnx_model *model)
{
    go_lower(go_graph_new(arena), model, go_feed_types(arena, model, NULL, NULL, NULL),
             model->graph.inputs.count);
}

GO_TEST_EACH(a_newer_opset_is_refused, 2)
{
    go_onnx_model *model = go_test_model(
        arena, "opset %d (float[2] x) => (y) { y = mine.F(x) } mine.F (a) => (b) { b = Neg(a) }",
        GO_NEWEST_OPSET);
    run(arena, model);
    const go_onnx_opsets *opsets = i ? &model->functions.at[0].opsets : &model->opsets;
    for (int j = 0; j < opsets->count; j++)
        opsets->at[j].version += !*opsets->at[j].domain;
    const char *words = go_format(arena, "uses opset %d", GO_NEWEST_OPSET + 1);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, words, run(arena, model));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, words, lower(arena, model));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, words,
                    go_export(arena, model, &(go_export_options){ 0 }));
}

static const struct {
    const char *model, *words;
} strays[] = {
    { "(float[2] x) => (y) { y = Relu<alpha=0.1>(x) }",
      "node 'Relu_y' (Relu): it has no attribute 'alpha' in opset 17" },
    { "(float[2] x) => (y) { y = Elu<alph=0.1>(x) }", "'alph'" },
    /* Its importer reads it for another operator. */
    { "(float[1,2,2] x) => (y) { y = MaxPool<kernel_shape=[1], group=2>(x) }", "'group'" },
    { "opset 18 (float[2] x) => (y) { y = ReduceMean<axes=[0]>(x) }", "'axes' in opset 18" },
    { "opset 27 (float[1,1,2,2] x) => (y) { y = SpaceToDepth<blocksize=2, mode=\"CRD\">(x) }",
      "'mode' in opset 27" },
    { "(float[2] x) => (y) { y = mine.F(x) } mine.F (a) => (b) { b = Neg<fast=1>(a) }", "'fast'" },
    { "(float[2] x) => (y) { C = bool {1} y = If<then_branch = () => (p) { p = Neg<fast=1>(x) },"
      " else_branch = () => (q) { q = Abs(x) }>(C) }",
      "'fast'" },
};

GO_TEST_EACH(an_attribute_that_the_operator_lacks_is_invalid, GO_COUNT(strays))
{
    const go_onnx_model *model = go_test_model(arena, "%s", strays[i].model);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, strays[i].words, lower(arena, model));
    /* A host that claims nodes may know no types. */
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, strays[i].words,
                    go_require_supported(model, &(go_part_options){ 0 }));
}

static const struct {
    const char *model, *words;
} refused[] = {
    { "() => (y) { y = Constant<value_float=1.0, value_int=2>() }",
      "Constant with the attribute 'value_int'" },
    { "opset 6 (float[2] x) => (y) { y = Dropout<is_test=0>(x) }", "is_test=0" },
    { "opset 5 (float[2] x) => (y) { y = Cast<to=\"INT32\">(x) }", "an opset before 6" },
    { "opset 19 (float[1,1,4] x) => (y) { y = AveragePool<kernel_shape=[2], dilations=[2],"
      " strides=[2], ceil_mode=1, count_include_pad=1>(x) }",
      "runtimes disagree" },
};

GO_TEST_EACH(what_no_importer_follows_is_unsupported, GO_COUNT(refused))
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, refused[i].words,
                    run(arena, go_test_model(arena, "%s", refused[i].model)));
}

#define ONE_TWO                                                                                    \
    { "float[1,1,2] {1,2}" },                                                                      \
    {                                                                                              \
        "float[1,1,2] {1,2}"                                                                       \
    }

static const go_test_case harmless[] = {
    { "(float[1,1,2] x) => (y) { y = Relu<__note=\"a tool's own\">(x) }", ONE_TWO },
    { "opset 5 (float[1,1,2] x) => (y) { y = Relu<consumed_inputs=[0]>(x) }", ONE_TWO },
    { "opset 6 (float[1,1,2] x) => (y) { y = Dropout<is_test=1, ratio=0.3>(x) }", ONE_TWO },
    { "(float[1,1,2] x) => (y) { y = Dropout<seed=3>(x) }", ONE_TWO },
    { "(float[1,1,2] x) => (y) { I = float[1] {1} O = float[1] {0}"
      " y = BatchNormalization<epsilon=0.0, momentum=0.99, training_mode=0>(x, I, O, O, I) }",
      ONE_TWO },
    { "(float[1,1,2] x) => (y) { y = MaxPool<kernel_shape=[1], storage_order=1>(x) }", ONE_TWO },
    { "opset 19 (float[1,1,2] x) => (y) { y = AveragePool<kernel_shape=[1], dilations=[2],"
      " ceil_mode=1, count_include_pad=1>(x) }",
      ONE_TWO },
    { "opset 24 (float[1,1,2] x) => (y) { y = Cast<to=1, saturate=0, round_mode=\"down\">(x) }",
      ONE_TWO },
    { "opset 19 (float[1,1,2] x) => (y) { S = float[3] {1} y = Resize<extrapolation_value=5.0,"
      " keep_aspect_ratio_policy=\"not_larger\", cubic_coeff_a=-0.5>(x, , S) }",
      ONE_TWO },
    { "opset 23 (float[1,1,1,2] x) => (y) { y = Attention<q_num_heads=1, kv_num_heads=1>(x, x, x) "
      "}",
      { "float[1,1,1,2] {1,2}" },
      { "float[1,1,1,2] {1,2}" } },
    { "(float[0,1,1] x) => (y) { W = float[1,4,1] y = LSTM<clip=1.0, input_forget=1>(x, W, W) }",
      { NULL },
      { "float[0,1,1,1]" } },
};

GO_TEST_EACH(an_attribute_that_cannot_change_the_result_is_accepted, GO_COUNT(harmless))
{
    go_test_answers(arena, &harmless[i]);
}

static const go_test_case revised[] = {
    { "opset 29 (float[2] v, float[1,2,1] t) => (a, b) { B = float[2,2] {1,2,3,4} C = float[2] "
      "{10,20}"
      " a = Gemm<transA=1>(v, B, C) b = Gemm<transA=1, transB=1>(t, B) }",
      { "float[2] {1,2}", "float[1,2,1] {1,2}" },
      { "float[2] {17,30}", "float[1,1,2] {5,11}" } },
    { "opset 29 () => (a, b) { N = int64 {2} a = HammingWindow(N)"
      " b = HammingWindow<alpha=2.0, beta=0.5>(N) }",
      { NULL },
      { "float[2] {0.08,1}", "float[2] {1.5,2.5}" } },
    { "opset 28 () => (y) { N = int64 {2} y = HammingWindow(N) }",
      { NULL },
      { "float[2] {0.08695652,1}" } },
    { "opset 29 (float[2] x) => (y) { y = MeanVarianceNormalization<axes=[], epsilon=1.0>(x) }",
      { "float[2] {1,3}" },
      { "float[2] {-0.5,0.5}" } },
    { "opset 28 (float[1,2,2,2] x) => (y) { y = SpaceToDepth<blocksize=2, mode=\"CRD\">(x) }",
      { "float[1,2,2,2] {1,2,3,4,5,6,7,8}" },
      { "float[1,8,1,1] {1,2,3,4,5,6,7,8}" } },
    { "opset 29 (float[2] x) => (y) { I = int32[2,1] {0,0} U = float[2] {3e38,3e38}"
      " y = ScatterND<reduction=\"mean\">(x, I, U) }",
      { "float[2] {0,1e38}" },
      { "float[2] {2e38,1e38}" } },
    { "opset 29 (int64[3] x) => (y) { I = int64[3] {0,1,1}"
      " U = int64[3] {-2,9223372036854775807,9223372036854775803}"
      " y = ScatterElements<reduction=\"mean\">(x, I, U) }",
      { "int64[3] {-1,9223372036854775806,-7}" },
      { "int64[3] {-2,9223372036854775805,-7}" } },
    { "opset 28 (float[2] x) => (y) { K = float[2] {2,-2} I = float {1} m = Mod(x, K) y = Div(I, "
      "m) }",
      { "float[2] {-4,4}" },
      { "float[2] {inf,-inf}" } },
    { "(float[1,3] x) => (y) { P = int64[4] {1,-4,0,2} K = float {9} y = Pad(x, P, K) }",
      { NULL },
      { "float[2,1] {9,9}" } },
    { "opset 19 (float[4] x) => (y) { S = float[1] {0.6} y = Resize<mode=\"linear\","
      " coordinate_transformation_mode=\"align_corners\">(x, , S) }",
      { "float[4] {1,2,3,4}" },
      { "float[2] {1,4}" } },
    { "(float[1,2,1] x) => (y) { I = int64[1,2,1] {1,3} S = int64[3] {1,2,3}"
      " y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, I, S) }",
      { "float[1,2,1] {5,6}" },
      { "float[1,2,3] {0,5,0,6,0,0}" } },
    /* The squares overflow float32. */
    { "opset 23 (float[2] x) => (y) { S = float[2] {1} y = RMSNormalization<stash_type=11>(x, S) }",
      { "float[2] {1e30,-1e30}" },
      { "float[2] {1,-1}" } },
    { "(float[1,1,1] x) => (y) { W = float[1,1,1] {1} y = "
      "RNN<activations=[\"ThresholdedRelu\"]>(x, W, W) }",
      { "float[1,1,1] {1}" },
      { "float[1,1,1,1] {1}" } },
};

GO_TEST_EACH(operators_follow_the_newest_specification, GO_COUNT(revised))
{
    go_test_answers(arena, &revised[i]);
}

GO_TEST(raising_the_opset_keeps_what_an_operator_meant)
{
    const go_export_options newest = { .opset = GO_NEWEST_OPSET };
    const go_onnx_model *window = go_test_model(arena, "(int64 n) => (y) { y = HammingWindow(n) }");
    const go_tensor size = go_test_tensor(arena, "int64 {4}");
    go_test_assert_close(go_reference_run(arena, go_export(arena, window, &newest), &size, 1, NULL),
                         go_reference_run(arena, window, &size, 1, NULL));
    const go_onnx_model *sum = go_test_model(arena, "(int32[2] x) => (y) { y = ReduceLogSum(x) }");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "no longer takes integers",
                    go_export(arena, sum, &newest));
}
