/* Half types are computed in float32, and rounded before they are tested. */
#include "session/widen.h"
#include "support/answers.h"

static const go_test_case tested[] = {
    { "opset 20 (float16[2] x) => (y) { t = Mul(x, x) y = IsInf(t) }",
      { "float16[2] {300,200}" },
      { "bool[2] {1,0}" } },
    /* 2048 + 1 is 2048, and 2048 + 3 is 2052. */
    { "(float16[2] x) => (a, b, c, d) { K = float16 {2048} t = Add(x, K) a = Equal(t, K)"
      " b = Less(K, t) c = Greater(t, K) d = GreaterOrEqual(K, t) }",
      { "float16[2] {1,3}" },
      { "bool[2] {1,0}", "bool[2] {0,1}", "bool[2] {0,1}", "bool[2] {1,0}" } },
    { "(bfloat16[2] x) => (a, b) { K = bfloat16 {256} L = int32 {0} t = Add(x, K) a = Cast<to=7>(t)"
      " b = CastLike(t, L) }",
      { "bfloat16[2] {1,3}" },
      { "int64[2] {256,260}", "int32[2] {256,260}" } },
    { "(float16[2] x) => (a, b) { t = Mul(x, x) a = Cast<to=9>(t) b = NonZero(t) }",
      { "float16[2] {1e-5,1}" },
      { "bool[2] {0,1}", "int64[1,1] {1}" } },
    { "(float16[2] x) => (y) { K = float16 {2048} t = Add(x, K) y = Unique(t) }",
      { "float16[2] {0,1}" },
      { "float16[1] {2048}" } },
    /* 1023 + 0.875 is 1024, 1024 + 0.125 is too, and the square of 1e-5 is 0. */
    { "(float16[3] x, float16[3] k) => (a, b, c) { t = Add(x, k) a = Floor(t) b = Ceil(t) s = "
      "Mul(x, x) c = Sign(s) }",
      { "float16[3] {0.875,0.125,1e-5}", "float16[3] {1023,1024,8}" },
      { "float16[3] {1024,1024,8}", "float16[3] {1024,1024,8}", "float16[3] {1,1,0}" } },
    /* A wider type and a view hide nothing. */
    { "(float16[1,2] x) => (y) { W = float16[2,1] {40000} m = MatMul(x, W) f = Cast<to=1>(m)"
      " v = Squeeze(f) y = IsInf(v) }",
      { "float16[1,2] {1,1}" },
      { "bool {1}" } },
    { "opset 20 (float[1] x) => (y) { h = Cast<to=10, graphopt_rounds=0>(x) y = IsInf(h) }",
      { "float[1] {1e5}" },
      { "bool[1] {1}" } },
    /* What else reads the value has all its digits. */
    { "(float16[1] x) => (a, b) { K = float16 {2048} t = Add(x, K) a = Equal(t, K) b = Sub(t, K) }",
      { "float16[1] {1}" },
      { "bool[1] {1}", "float16[1] {1}" } },
};

GO_TEST_EACH(a_test_sees_the_value_in_its_declared_type, GO_COUNT(tested))
{
    go_test_answers(arena, &tested[i]);
}

static const struct {
    const char *body;
    int roundings;
} graphs[] = {
    { "t = Exp(x) y = Less(t, x)", 1 },
    { "t = Exp(x) a = IsInf(t) b = Less(x, t) y = And(a, b)", 1 },
    { "t = Exp(x) y = IsNaN(t)", 0 },
    /* These are halves already. */
    { "K = float16 {1} y = Less(x, K)", 0 },
    { "t = Transpose(x) a = Abs(t) c = Concat<axis=0>(a, x) y = Cast<to=7>(c)", 0 },
    /* An activation's own comparison is no test. */
    { "t = Exp(x) a = LeakyRelu(t) b = PRelu(a, x) y = Cast<to=1>(b)", 0 },
};

GO_TEST_EACH(nothing_else_is_rounded, GO_COUNT(graphs))
{
    const go_onnx_model *model =
        go_test_model(arena, "opset 20 (float16[2,2] x) => (y) { %s }", graphs[i].body);
    const go_type *types = go_feed_types(arena, model, NULL, NULL, NULL);
    const go_graph *wide =
        go_widen(arena, go_lower(go_graph_new(arena), model, types, 1)->graph, true);
    int roundings = 0;
    for (go_id id = 0; id < wide->nodes.count; id++)
        roundings +=
            go_node_of(wide, id)->op == GO_OP_CAST && go_type_of(wide, id)->dtype == GO_F16;
    ck_assert_int_eq(roundings, graphs[i].roundings);
}
