/* ONNX Runtime's own operators, on answers that can be worked out by hand. The Python tests hold
 * them to ONNX Runtime itself. */
#include "export/export.h"
#include "onnx/import/part.h"
#include "support/answers.h"

#define MS " com.microsoft."
#define EYE " I = float[2,2] {1,0,0,1} "
#define STEPS " H = float {0.5} O = float {1} Z = uint8 {0} U = uint8 {1} "
#define ONE_HEAD "GroupQueryAttention<num_heads=1, kv_num_heads=1"

static const go_test_case cases[] = {
    { "(float[2] x) => (a, b, c, d) { B = float[2] {1,-1} a =" MS "Gelu(x) b =" MS "BiasGelu(x, B)"
      " c =" MS "FastGelu(x, B) d =" MS "QuickGelu(x) }",
      { "float[2] {0,1}" },
      { "float[2] {0,0.8413447}", "float[2] {0.8413447,0}", "float[2] {0.841192,0}",
        "float[2] {0,0.8457958}" } },
    { "(float[1,1,3] x) => (y) { W = float[1,1,1] {2} B = float[1] {1} y =" MS
      "FusedConv<activation=\"Clip\", activation_params=[0.0,6.0]>(x, W, B, x) }",
      { "float[1,1,3] {-1,1,2}" },
      { "float[1,1,3] {0,4,6}" } },
    { "(float[1,2] x) => (a, b) { W = float[2,2] {1,2,-3,-4} b =" MS "FusedMatMul<transB=1,"
      " alpha=2.0>(x, W) a =" MS
      "FusedGemm<activation=\"LeakyRelu\", activation_alpha=0.5>(x, W) }",
      { "float[1,2] {1,1}" },
      { "float[1,2] {-1,-1}", "float[1,2] {6,-14}" } },
    /* The fourth input is beta in one and a bias in the other. */
    { "(float[1,2] x) => (a, b, c) { G = float[2] {2} B = float[2] {-1,-3} a =" MS
      "SkipLayerNormalization(x, x, G, B) b, m, v, c =" MS
      "SkipSimplifiedLayerNormalization(x, x, G, B) }",
      { "float[1,2] {0,2}" },
      { "float[1,2] {-3,-1}", "float[1,2] {-2,2}", "float[1,2] {-1,1}" } },
    { "(float[2] x) => (y, r) { G = float[2] {1,2}"
      " y, r = SimplifiedLayerNormalization<epsilon=7.0>(x, G) }",
      { "float[2] {3,-3}" },
      { "float[2] {0.75,-1.5}", "float[1] {0.25}" } },
    { "(int32[1,2] x) => (y, n, s) { W = float[2,2] {0,4,9,0} G = float[2] {1}" EYE "y, n, s =" MS
      "EmbedLayerNormalization(x, , W, I, , G, G, x) }",
      { "int32[1,2] {1,0}" },
      { "float[1,2,2] {2,0,0,2}", "int32[1] {1}", "float[1,2,2] {10,0,0,5}" } },
    /* With queries of 0, attention is the mean of the values that it may see. */
    { "(float[1,3,1] x) => (a, b) { W = float[1,3] {0,1,2} M = int32[1] {2} a =" MS
      "Attention<num_heads=1>(x, W, , M) b =" MS "Attention<num_heads=1, unidirectional=1>(x, W) }",
      { "float[1,3,1] {1,2,6}" },
      { "float[1,3,1] {3}", "float[1,3,1] {2,3,6}" } },
    { "(uint8[1,2,1] x) => (y) { W = int8[1,3] {0,1,4} B = float[3] {0,0,1}" STEPS "y =" MS
      "QAttention<num_heads=1>(x, W, B, H, O, , U) }",
      { "uint8[1,2,1] {2,4}" },
      { "float[1,2,1] {5}" } },
    { "(float[1,1,1] x) => (y, k) { Q = float[1,1,1] {0} P = float[1,1,2,1] {1,9}"
      " M = int32[1,3] {1,0,1} y, k =" MS "MultiHeadAttention<num_heads=1>(Q, x, x, , M, , P, P) }",
      { "float[1,1,1] {3}" },
      { "float[1,1,1] {2}", "float[1,1,3,1] {1,9,3}" } },
    { "(float[1,2,2] x) => (y) { P = int64[1] {1} C = float[3,1] {1,0,-1} S = float[3,1] {0,1,0}"
      " y =" MS "RotaryEmbedding(x, P, C, S) }",
      { "float[1,2,2] {1,2,3,4}" },
      { "float[1,2,2] {-2,1,-3,-4}" } },
    /* What lies in a cache's spare room is never read. A window includes the token itself. */
    { "(float[2,1,1] x, int32[2] last, int32 total) => (y, k, w) { Q = float[2,1,1] {0}"
      " P = float[2,1,4,1] {1,3,nan,nan,5,nan,nan,nan}"
      " y, k =" MS ONE_HEAD ">(Q, x, x, P, P, last, total)"
      " w =" MS ONE_HEAD ", local_window_size=2>(Q, x, x, P, P, last, total) }",
      { "float[2,1,1] {8,7}", "int32[2] {2,1}", "int32 {3}" },
      { "float[2,1,1] {4,6}", "float[2,1,4,1] {1,3,8,0,5,7,0,0}", "float[2,1,1] {5.5,6}" } },
    /* The low half of a byte comes first, and the zero point is 8. */
    { "(float[1,2] x) => (a, b) { B = uint8[1,1,8] {169,0,0,0,0,0,0,0} S = float[1] {-2}"
      " a =" MS "MatMulNBits<K=2, N=1, block_size=16>(x, B, S)"
      " b =" MS "MatMulNBits<K=2, N=1, block_size=16, accuracy_level=4>(x, B, S) }",
      { "float[1,2] {127,2.5}" },
      { "float[1,1] {-264}", "float[1,1] {-262}" } },
    { "(int64[3] x) => (y) { D = uint8[2,1] {169,7} S = float[2,1] {2,3} y =" MS
      "GatherBlockQuantized<block_size=16>(D, x, S) }",
      { "int64[3] {-1,0,2}" },
      { "float[3,2] {-3,-24,2,4,0,0}" } },
    { "(float[1,2] x, uint8[1,2] q) => (a, b) { W = int8[2,1] {2,-1} B = float[1] {1}" STEPS
      "a =" MS "DynamicQuantizeMatMul(x, W, H, , B) b =" MS "MatMulIntegerToFloat(q, W, H, H, U) }",
      { "float[1,2] {10.4,255}", "uint8[1,2] {9,5}" },
      { "float[1,1] {-116.5}", "float[1,1] {3}" } },
    /* alpha multiplies C too. */
    { "(uint8[1,1] x) => (a, b) { C = int32[1] {4}" STEPS "a =" MS
      "QGemm<alpha=2.0>(x, H, U, x, O, Z, C) b =" MS "QGemm(x, H, U, x, O, Z, C, H, U) }",
      { "uint8[1,1] {3}" },
      { "float[1,1] {10}", "uint8[1,1] {11}" } },
    { "(float[1,1,1] x) => (h) { W = int8[1,1,4] {2} S = float[1] {0.5} Z = int8[1] {0} y, h =" MS
      "DynamicQuantizeLSTM<activations=[\"Relu\",\"Relu\",\"Relu\"]>(x, W, W, , , , , , S, Z, S, "
      "Z) }",
      { "float[1,1,1] {2}" },
      { "float[1,1,1] {8}" } },
    /* These add the zero point before they round. */
    { "(uint8[1,1,2] x) => (a, b, c) {" STEPS "a =" MS "QLinearAdd(x, H, Z, Z, H, Z, O, U)"
      " b =" MS "QLinearMul(x, H, Z, U, O, Z, O, U)"
      " c =" MS "QLinearAveragePool<kernel_shape=[1]>(x, H, Z, O, U) }",
      { "uint8[1,1,2] {1,3}" },
      { "uint8[1,1,2] {2,2}", "uint8[1,1,2] {2,2}", "uint8[1,1,2] {2,2}" } },
    { "(uint8[1,1,2] x) => (a, b, c, d, e) { T = float {0.01} V = uint8 {3}" STEPS "a =" MS
      "QLinearLeakyRelu<alpha=0.5>(x, O, V, O, U) b =" MS "QLinearSigmoid(x, O, U, T, Z) c =" MS
      "QLinearSoftmax<opset=13>(x, O, , T, Z) d =" MS "QLinearGlobalAveragePool(x, O, Z, H, U)"
      " e =" MS "QLinearReduceMean<axes=[2], keepdims=0>(x, O, Z, H, U) }",
      { "uint8[1,1,2] {1,3}" },
      { "uint8[1,1,2] {0,1}", "uint8[1,1,2] {50,88}", "uint8[1,1,2] {12,88}", "uint8[1,1,1] {5}",
        "uint8[1,1] {5}" } },
    { "(uint8[2] x) => (a, b, c, d) { C = bool[2] {1,0} K = int16 {-300}" STEPS "a =" MS
      "QLinearConcat<axis=0>(H, Z, x, H, Z, x, O, U) b =" MS
      "QLinearWhere(C, x, H, Z, x, O, U, H, Z) c =" MS "DequantizeLinear(x, H, U) d =" MS
      "QuantizeLinear(c, H, K) }",
      { "uint8[2] {2,200}" },
      { "uint8[4] {2,200,2,255}", "uint8[2] {2,255}", "float[2] {0.5,99.5}",
        "int16[2] {-299,-101}" } },
    { "(uint8[1,1,2] x) => (y) { W = uint8[1,2,1] {1,10}" STEPS "y =" MS
      "QLinearConv<channels_last=1>(x, O, Z, W, O, Z, O, U) }",
      { "uint8[1,1,2] {2,3}" },
      { "uint8[1,1,1] {33}" } },
    /* A model's own function of such a name keeps its meaning. */
    { "(float[1] x) => (y) { y =" MS "Gelu(x) }" MS "Gelu (a) => (b) { b = Neg(a) }",
      { "float[1] {1}" },
      { "float[1] {-1}" } },
};

GO_TEST_EACH(each_gives_its_answer, GO_COUNT(cases))
{
    go_test_answers(arena, &cases[i]);
}

static const go_tensor *run(go_arena *arena, const go_onnx_model *model, const char *const *feeds)
{
    return go_reference_run(arena, model, go_test_feeds(arena, model, feeds),
                            model->graph.inputs.count, NULL);
}

static const go_onnx_model *exported(go_arena *arena, const go_onnx_model *model)
{
    return go_export(arena, model, &(go_export_options){ .opset = GO_NEWEST_OPSET });
}

/* All but the last case, whose function may be written out. */
GO_TEST_EACH(writing_a_model_keeps_them, GO_COUNT(cases) - 1)
{
    const go_onnx_model *model = go_test_model(arena, "%s", cases[i].model);
    const go_onnx_model *out = exported(arena, model);
    ck_assert_str_eq(go_test_op_types(arena, &out->graph), go_test_op_types(arena, &model->graph));
    const go_tensor *got = run(arena, out, cases[i].feeds),
                    *want = run(arena, model, cases[i].feeds);
    for (int j = 0; j < model->graph.outputs.count; j++)
        go_test_assert_close(&got[j], &want[j]);
}

static const struct {
    const char *node, *words;
} unbuilt[] = {
    { "Gelu<fast=1>(x)", "com.microsoft.Gelu with the attribute 'fast'" },
    { "Gelu(x, x)", "com.microsoft.Gelu with 2 inputs" },
    { "MultiHeadAttention<num_heads=1>(x, x, x, , , , , , , x)", "the input 'cache_indirection'" },
    { "GroupQueryAttention<k_quant_type=\"PER_TENSOR\">(x)", "'k_quant_type' other than NONE" },
    { "RotaryEmbedding<scale=2.0>(x)", "'scale' other than 1" },
    { "MatMulNBits<weight_prepacked=1>(x)", "'weight_prepacked' other than 0" },
};

GO_TEST_EACH(what_is_not_built_is_refused_by_name_and_written_back, GO_COUNT(unbuilt))
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[1,2,2] x) => (y) { y =" MS "%s }", unbuilt[i].node);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, unbuilt[i].words,
                    go_require_supported(model, &(go_part_options){ 0 }));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, unbuilt[i].words, run(arena, model, NULL));
    ck_assert_int_eq(exported(arena, model)->graph.nodes.count, 1);
}

GO_TEST(another_version_of_the_domain_is_refused)
{
    go_onnx_model *model = go_test_model(arena, "(float[2] x) => (y) { y =" MS "Gelu(x) }");
    go_onnx_set_opset(model, "com.microsoft", 2);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "Gelu of version 2", run(arena, model, NULL));
}

static const struct {
    const char *body, *words;
} invalid[] = {
    { "L = int32[1] {3} T = int32 {3} P = float[1,1,1,2] y =" MS ONE_HEAD ">(x, x, x, P, P, L, T)",
      "out of range" },
    { "L = int32[1] {-1} T = int32 {2} y =" MS ONE_HEAD ">(x, x, x, , , L, T)", "out of range" },
    { "L = int32[1] {4} T = int32 {5} y =" MS ONE_HEAD ">(x, x, x, , , L, T)", "does not fit" },
    { "B = uint8[1,1,4] S = float[1] y =" MS "MatMulNBits<K=2, N=1, block_size=16>(x, B, S)",
      "must have 1 rows of 8" },
    { "W = float[1,3,1] y =" MS "FusedConv(x, W)", "(com.microsoft.FusedConv): in its Conv" },
    { "W = float[2,4] y =" MS "Attention<num_heads=1>(x, W)", "the weights have 4 columns" },
    { "N = int32[1,1] {-1} G = float[2]" EYE "y =" MS "EmbedLayerNormalization(N, , I, I, , G, G)",
      "out of range" },
};

GO_TEST_EACH(what_does_not_fit_is_an_error, GO_COUNT(invalid))
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[1,2,2] x) => (y) { %s }", invalid[i].body);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, invalid[i].words, run(arena, model, NULL));
}

static const char *kernels_of(go_arena *arena, const char *body)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "opset 23 (float[1,128,256] q, float[1,128,256] k, float[1,128,256] v) => (y) {"
        " G = float[256] B = float[256] L = int32[1] {127} T = int32 {128} %s }",
        body);
    const go_type *types = go_feed_types(arena, model, NULL, NULL, NULL);
    go_graph *graph = go_lower(go_graph_new(arena), model, types, 3)->graph;
    const go_plan *plan = go_search_plan(
        arena, go_search_run(arena, graph, go_test_target(arena), &(go_search_options){ 0 }));
    go_text text = { .arena = arena };
    for (int i = 0; i < plan->steps.count; i++)
        go_text_add(&text, "%s%s", i ? " " : "", go_kernel_kind(&plan->steps.at[i].kernel).str);
    return go_text_string(&text);
}

static const struct {
    const char *fused, *standard;
} twins[] = {
    { "y =" MS "MultiHeadAttention<num_heads=4>(q, k, v)",
      "y = Attention<q_num_heads=4, kv_num_heads=4>(q, k, v)" },
    { "y =" MS "GroupQueryAttention<num_heads=4, kv_num_heads=4>(q, k, v, , , L, T)",
      "y = Attention<q_num_heads=4, kv_num_heads=4, is_causal=1>(q, k, v)" },
    { "y =" MS "SkipLayerNormalization(q, k, G, B, B)", "y = LayerNormalization(q, G)" },
    { "y =" MS "SkipSimplifiedLayerNormalization(q, k, G, B)", "y = RMSNormalization(q, G)" },
};

GO_TEST_EACH(they_get_the_one_kernel_of_the_standard_operator, GO_COUNT(twins))
{
    const char *kernels = kernels_of(arena, twins[i].fused);
    ck_assert_str_eq(kernels, kernels_of(arena, twins[i].standard));
    ck_assert_ptr_null(strchr(kernels, ' '));
}
