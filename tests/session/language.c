/* The operators of language models: gates, experts, recurrences and n-grams. */
#include <math.h>

#include "export/export.h"
#include "onnx/import/lower.h"
#include "support/answers.h"

#define EXPERTS                                                                                    \
    "W = float[3,2,2] {1,2,3,4, 5,6,7,8, nan,nan,nan,nan} B = float[3,2] {0,0,10,20,0,0} "
#define POOL                                                                                       \
    "min_gram_length=1, max_gram_length=3, max_skip_count=1, ngram_counts=[0,2,4], "               \
    "pool_int64s=[7,-3, 7,7, 7,5,7], ngram_indexes=[0,1,2,4], weights=[1.0,2.0,3.0,4.0,4.0]"

static const go_test_case cases[] = {
    { "opset 29 (float[2] x) => (a, b, c) { a = Log1p(x) b = Expm1(x) c = Elu(x) }",
      { "float[2] {1e-20,-3e-20}" },
      { "float[2] {1e-20,-3e-20}", "float[2] {1e-20,-3e-20}", "float[2] {1e-20,-3e-20}" } },
    { "opset 29 (float[2] x, float[2] v) => (a, b) { a = GeGLU(x, v) b = SwiGLU<alpha=2.0>(x, v) }",
      { "float[2] {-1,2}", "float[2] {10,-1}" },
      { "float[2] {-1.5865525,-1.9544997}", "float[2] {-1.1920292,-1.9640276}" } },
    { "opset 29 (float[2,5] x) => (y) { y = LogCumSumExp<axis=-1>(x) }",
      { "float[2,5] {-inf,-inf,-200,-200,200, 1,inf,inf,nan,0}" },
      { "float[2,5] {-inf,-inf,-200,-199.30685,200, 1,inf,inf,nan,nan}" } },
    /* A group that no token selects is not read, whether there are many selections or few. */
    { "opset 29 (float[2,2] x, int32[2,2] g) => (y) { " EXPERTS "y = GroupedMatMul(x, W, g, B) }",
      { "float[2,2] {1,0,1,1}", "int32[2,2] {1,0,1,1}" },
      { "float[2,2,2] {15,26,1,2,22,34,22,34}" } },
    { "opset 29 (float[1,2] x, int64[1,1] g) => (y, z) { " EXPERTS
      "y = GroupedMatMul(x, W, g) z = GroupedMatMul<transB=1>(x, W, g, B) }",
      { "float[1,2] {1,2}", "int64[1,1] {1}" },
      { "float[1,1,2] {19,22}", "float[1,1,2] {27,43}" } },
    /* The second call takes up where the first left off. */
    { "opset 29 (float[1,1,3] x, float[1,1,1] next) => (a, b, t) { W = float[1,1,3] {100,10,1} "
      "a, s = CausalConvWithState<dilation=2>(x, W) "
      "b, t = CausalConvWithState<dilation=2>(next, W, , s) }",
      { "float[1,1,3] {1,2,3}", "float[1,1,1] {4}" },
      { "float[1,1,3] {1,2,13}", "float[1,1,1] {24}", "float[1,1,4] {1,2,3,4}" } },
    /* A token counts once however many skips there are, and no n-gram runs into the next row. */
    { "opset 29 (int64[2,5] x) => (a, b, c) { a = TfIdfVectorizer<mode=\"TF\", " POOL ">(x) "
      "b = TfIdfVectorizer<mode=\"IDF\", " POOL ">(x) "
      "c = TfIdfVectorizer<mode=\"TFIDF\", " POOL ">(x) }",
      { "int64[2,5] {7,5,7,7,7, 7,-3,5,99,7}" },
      { "float[2,5] {4,0,4,0,1, 2,1,0,0,1}", "float[2,5] {1,0,3,0,4, 1,2,0,0,4}",
        "float[2,5] {4,0,12,0,4, 2,2,0,0,4}" } },
    { "opset 29 (int32[1] x) => (y) { y = TfIdfVectorizer<mode=\"TF\", " POOL ">(x) }",
      { "int32[1] {-3}" },
      { "float[5] {0,1,0,0,0}" } },
    { "opset 27 (float[1,2,1] x, float[1,2,1] g) => (y, s) { "
      "y, s = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule=\"gated\">(x, x, x, , g) "
      "}",
      { "float[1,2,1] {2,3}", "float[1,2,1] {0,-inf}" },
      { "float[1,2,1] {8,27}", "float[1,1,1,1] {9}" } },
};

GO_TEST_EACH(language_operators_give_their_defined_answers, GO_COUNT(cases))
{
    go_test_answers(arena, &cases[i]);
}

GO_TEST(an_empty_text_has_no_ngrams)
{
    const go_test_case empty = { "(int32[0] x) => (y) { y = TfIdfVectorizer<mode=\"TF\", " POOL
                                 ">(x) }",
                                 .want = { "float[5] {0}" } };
    go_test_answers(arena, &empty);
}

GO_TEST_EACH(language_operators_are_written_as_they_are, GO_COUNT(cases))
{
    const go_onnx_model *model = go_test_model(arena, "%s", cases[i].model);
    const go_onnx_model *written = go_export(arena, model, &(go_export_options){ 29 });
    ck_assert_str_eq(go_test_op_types(arena, &written->graph),
                     go_test_op_types(arena, &model->graph));
    const go_tensor *got =
        go_reference_run(arena, written, go_test_feeds(arena, model, cases[i].feeds),
                         model->graph.inputs.count, NULL);
    for (int k = 0; k < model->graph.outputs.count; k++) {
        const go_tensor want = go_test_tensor(arena, cases[i].want[k]);
        go_test_assert_close(&got[k], &want);
    }
}

enum { BATCH = 2, KEYS = 4, VALUES = 3 };

static const struct attention {
    int length, q_heads, k_heads, v_heads;
    int n_decays, n_rates; /* For a head, and for a token; 0 if the rule has none. */
    bool every_state;
} attentions[] = {
    { 1, 4, 2, 0, 1, 2 },       { 64, 1, 1, 0, 0, 1 },    { 65, 2, 2, 0, 0, 0 },
    { 200, 2, 1, 0, 0, 1 },     { 150, 4, 2, 0, 1, 0 },   { 333, 2, 2, 4, 1, 4 },
    { 100, 4, 2, 0, KEYS, 1 },  { 47, 1, 1, 2, KEYS, 0 }, { 11, 4, 2, 0, KEYS, 2, true },
    { 6, 1, 1, 0, 0, 0, true },
};

static int state_heads(const struct attention *a)
{
    return a->v_heads ? a->v_heads : a->k_heads;
}

static const go_onnx_model *attention_model(go_arena *arena, const struct attention *a)
{
    const char *rules[] = { "linear", "gated", "delta", "gated_delta" };
    const char *rows = go_format(arena, "float[%d,%d", BATCH, a->length);
    const char *outputs = a->every_state ? "y, last, all" : "y, last";
    const int heads = state_heads(a);
    return go_test_model(
        arena,
        "opset 29 (%s,%d] q, %s,%d] k, %s,%d] v, float[%d,%d,%d,%d] s, %s,%d] g, %s,%d] b) => (%s) "
        "{"
        " %s = LinearAttention<q_num_heads=%d, kv_num_heads=%d, v_num_heads=%d, update_rule=\"%s\">"
        "(q, k, v, s, %s%s) }",
        rows, a->q_heads * KEYS, rows, a->k_heads * KEYS, rows, heads * VALUES, BATCH, heads, KEYS,
        VALUES, rows, heads * a->n_decays, rows, a->n_rates, outputs, outputs, a->q_heads,
        a->k_heads, a->v_heads, rules[!!a->n_decays + 2 * !!a->n_rates], a->n_decays ? "g" : "",
        a->n_rates ? ", b" : "");
}

/* One token's update of one column of one head's state, as ONNX defines it. */
static void update(const struct attention *a, const go_tensor *in, int row, int head, int column,
                   double *state)
{
    const int heads = state_heads(a), key = (row * a->k_heads + head / (heads / a->k_heads)) * KEYS;
    double written = go_tensor_real(&in[2], (row * heads + head) * VALUES + column);
    for (int d = 0; a->n_decays && d < KEYS; d++)
        state[d] *=
            exp(go_tensor_real(&in[4], (row * heads + head) * a->n_decays + d % a->n_decays));
    for (int d = 0; a->n_rates && d < KEYS; d++)
        written -= state[d] * go_tensor_real(&in[1], key + d);
    if (a->n_rates)
        written *= go_tensor_real(&in[5], row * a->n_rates + head % a->n_rates);
    for (int d = 0; d < KEYS; d++)
        state[d] += written * go_tensor_real(&in[1], key + d);
}

static void recur(const struct attention *a, const go_tensor *in, int lane, int column,
                  go_tensor *out)
{
    const int heads = state_heads(a), head = lane % heads, group = a->q_heads / a->k_heads;
    double state[KEYS];
    for (int d = 0; d < KEYS; d++)
        state[d] = go_tensor_real(&in[3], (lane * KEYS + d) * VALUES + column);
    for (int t = 0; t < a->length; t++) {
        const int row = lane / heads * a->length + t;
        update(a, in, row, head, column, state);
        for (int g = 0; g < group; g++) {
            const int query = row * a->q_heads + head / (heads / a->k_heads) * group + g;
            double sum = 0;
            for (int d = 0; d < KEYS; d++)
                sum += state[d] * go_tensor_real(&in[0], query * KEYS + d);
            go_tensor_set_real(&out[0], ((row * heads + head) * group + g) * VALUES + column,
                               sum / sqrt(KEYS));
        }
        for (int d = 0; d < KEYS; d++) {
            go_tensor_set_real(&out[1], (lane * KEYS + d) * VALUES + column, state[d]);
            if (a->every_state)
                go_tensor_set_real(&out[2], ((row * heads + head) * KEYS + d) * VALUES + column,
                                   state[d]);
        }
    }
}

/* Keys are short enough for the recurrence to be stable. Decays are slow, but for a few resets. */
static go_tensor *attention_feeds(go_arena *arena, const go_onnx_model *model)
{
    go_tensor *in = go_test_feeds(arena, model, NULL);
    for (int64_t k = 0; k < go_type_count(&in[1].type); k++)
        go_tensor_set_real(&in[1], k, tanh(go_tensor_real(&in[1], k)) / 2);
    for (int64_t k = 0; k < go_type_count(&in[4].type); k++)
        go_tensor_set_real(&in[4], k, k % 211 == 99 ? -1e9 : -fabs(go_tensor_real(&in[4], k)) / 30);
    for (int64_t k = 0; k < go_type_count(&in[5].type); k++)
        go_tensor_set_real(&in[5], k, fabs(tanh(go_tensor_real(&in[5], k))) / 4);
    return in;
}

static void assert_recurs(go_arena *arena, const struct attention *a, const go_onnx_model *model,
                          const go_tensor *in)
{
    go_engine *engine = go_engine_new(arena, model, go_test_target(arena), NULL);
    const go_tensor *got = go_session_run(go_session_new(arena, engine, NULL), in, 6, NULL);
    go_tensor *want = go_reference_run(arena, model, in, 6, NULL); /* For the types alone. */
    for (int k = 0; k < BATCH * state_heads(a) * VALUES; k++)
        recur(a, in, k / VALUES, k % VALUES, want);
    for (int k = 0; k < model->graph.outputs.count; k++)
        go_test_assert_close(&got[k], &want[k]);
}

GO_TEST_EACH(chunks_of_linear_attention_equal_its_recurrence, GO_COUNT(attentions))
{
    const go_onnx_model *model = attention_model(arena, &attentions[i]);
    assert_recurs(arena, &attentions[i], model, attention_feeds(arena, model));
}

/* Padding may hold anything. Each of the key, the value, the decay and beta is spoilt in turn. */
GO_TEST_EACH(a_nan_reaches_no_earlier_token, 4 * 2)
{
    const struct attention a = { 70, 2, 2, 0, i % 2 ? KEYS : 1, 2 };
    const go_onnx_model *model = attention_model(arena, &a);
    go_tensor *in = attention_feeds(arena, model), *spoilt = &in[(int[]){ 1, 2, 4, 5 }[i / 2]];
    go_tensor_set_real(spoilt, 40 * spoilt->type.dim[2] + 1, NAN);
    assert_recurs(arena, &a, model, in);
}

static int count_primitives(go_arena *arena, int length)
{
    const go_onnx_model *model =
        attention_model(arena, &(struct attention){ length, 2, 2, 0, 1, 2 });
    go_graph *graph = go_graph_new(arena);
    ck_assert(go_lower(graph, model, go_feed_types(arena, model, NULL, NULL, NULL), 6)->fate[0] ==
              GO_LOWERED);
    return graph->nodes.count;
}

GO_TEST(linear_attention_grows_with_the_logarithm_of_its_length)
{
    ck_assert_int_lt(count_primitives(arena, 1 << 18), 3 * count_primitives(arena, 1 << 9));
}

#define ATTENTION "y, s = LinearAttention<q_num_heads=2, "

static const struct {
    const char *body, *words;
} invalid[] = {
    { "V = float[1,1,4] y = SwiGLU(x, V)", "differ in shape" },
    { "y = GeGLU<approximate=\"fast\">(x, x)", "'approximate' cannot be 'fast'" },
    { "y = LogCumSumExp<axis=3>(x)", "axis 3 is out of range" },
    { EXPERTS "G = int64[2,1] {0,3} y = GroupedMatMul(m, W, G)", "index 3 is out of range" },
    { EXPERTS "G = int64[2,1] {0,-1} y = GroupedMatMul(m, W, G)", "out of range" },
    { EXPERTS "G = int64[1,1] {0} y = GroupedMatMul(m, W, G)", "a row for each token" },
    { "W = float[3,1,2] y, s = CausalConvWithState(x, W)", "must be [channels, 1, taps]" },
    { "W = float[2,1,2] y, s = CausalConvWithState(x, W, , x)", "must hold 1 samples" },
    { ATTENTION "kv_num_heads=2>(x, x, x)", "'gated_delta' needs a decay" },
    { ATTENTION "kv_num_heads=2, update_rule=\"linear\">(x, x, x, , , x)", "takes no beta" },
    { ATTENTION "kv_num_heads=2, update_rule=\"delta\">(x, x, x, , , x)", "one for each head" },
    { ATTENTION "kv_num_heads=3, update_rule=\"linear\">(x, x, x)", "is not a multiple" },
    { ATTENTION "kv_num_heads=1, update_rule=\"linear\">(x, x, x)", "differ in width" },
    { "t = Cast<to=7>(m) y = TfIdfVectorizer<mode=\"TF\", ngram_counts=[0,0], pool_int64s=[1,2,3], "
      "ngram_indexes=[0]>(t)",
      "does not divide the pool" },
};

GO_TEST_EACH(an_invalid_language_operator_is_an_error, GO_COUNT(invalid))
{
    const go_onnx_model *model = go_test_model(
        arena, "opset 29 (float[1,2,4] x, float[2,2] m) => (y) { %s }", invalid[i].body);
    const go_tensor *feeds = go_test_feeds(arena, model, NULL);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, invalid[i].words,
                    go_reference_run(arena, model, feeds, 2, NULL));
}
