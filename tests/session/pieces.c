/* Cutting a batch into pieces: where it is proven, and where it must not be. */
#include "session/pieces.h"
#include "support/answers.h"

static go_graph *lower(go_arena *arena, const go_onnx_model *model)
{
    const go_type *types = go_feed_types(arena, model, NULL, NULL, NULL);
    return go_lower(go_graph_new(arena), model, types, model->graph.inputs.count)->graph;
}

static const char *const independent[] = {
    "(float[6,3,5,5] x) => (y, t) { W = float[4,3,3,3] t = Conv(x, W) p = GlobalAveragePool(t) "
    "y = Flatten(p) }",
    /* The batch is joined with the heads, behind the sequence. */
    "(float[6,4,8] x, float[4,4] mask) => (y) { S = int64[3] {4,12,4} T = int64[3] {4,6,8} "
    "a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, S) q = Transpose<perm=[1,0,2]>(b) "
    "k = Transpose<perm=[1,2,0]>(b) s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) "
    "o = MatMul(p, q) c = Transpose<perm=[1,0,2]>(o) d = Reshape(c, T) y = "
    "Transpose<perm=[1,0,2]>(d) }",
    "(float[6,2,4] x) => (y) { K = float[4] S = int64[3] {6,1,4} k = Expand(K, S) y = "
    "Concat<axis=1>(k, x) }",
    "(int64[6,3] ids) => (y) { E = float[6,5] W = float[5,6] e = Gather(E, ids) y = MatMul(e, W) }",
    /* The size of the whole batch is a number in the graph. */
    "(float[6,2] x) => (y) { n = Size(x) f = Cast<to=1>(n) y = Div(x, f) }",
};

GO_TEST_EACH(independent_rows_give_the_same_answer_in_pieces, GO_COUNT(independent))
{
    const go_onnx_model *model = go_test_model(arena, "%s", independent[i]);
    const go_target *target = go_test_target(arena);
    go_graph *whole = lower(arena, model), *piece = go_piece_of_graph(arena, whole, 3);
    ck_assert_ptr_nonnull(piece);
    go_plan *plan =
        go_search_plan(arena, go_search_run(arena, piece, target, &(go_search_options){ 0 }));
    go_plan_repeat(arena, plan, whole, 3);

    const int n_feeds = model->graph.inputs.count;
    const go_tensor *feeds = go_test_feeds(arena, model, NULL);
    go_session *session = go_session_new(arena, go_engine_of_plan(arena, plan, target), NULL);
    const go_tensor *got = go_session_run(session, feeds, n_feeds, NULL);
    const go_tensor *want = go_reference_run(arena, model, feeds, n_feeds, NULL);
    for (int j = 0; j < model->graph.outputs.count; j++)
        go_test_assert_close(&got[j], &want[j]);
}

static const char *const entangled[] = {
    "y = Softmax<axis=0>(x)",
    "t = Transpose(x) y = Add(x, t)",
    "t = Transpose(x) y = MatMul(x, t)",
    "W = float[6,6] y = MatMul(W, x)",
    "K = float[6,1] y = Add(x, K)",
    "y = Transpose(x)",
    "I = int64[6] {1,0,2,3,5,4} y = Gather(x, I)",
    "P = int64[4] {1,0,-1,0} y = Pad(x, P)",
    "S = int64[2] {2,18} T = int64[2] {6,6} a = Reshape(x, S) b = Softmax(a) y = Reshape(b, T)",
    "r = RandomNormal<shape=[6]>() y = Add(x, r)",
    "A = int64 {0} y = CumSum(x, A)",
};

GO_TEST_EACH(rows_that_meet_are_not_cut, GO_COUNT(entangled))
{
    const go_onnx_model *model = go_test_model(arena, "(float[6,6] x) => (y) { %s }", entangled[i]);
    ck_assert_ptr_null(go_piece_of_graph(arena, lower(arena, model), 3));
}

GO_TEST(a_large_batch_is_cut_only_where_that_is_cheaper)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(float[n,4,128,128] x) => (y) { A = float[32,4,1,1] B = float[4,32,1,1] a = Conv(x, A) "
        "b = Softmax(a) c = Softmax<axis=2>(b) d = Add(a, c) y = Conv(d, B) }");
    const go_type type = { GO_F32, 4, { 64, 4, 128, 128 } };
    const go_named_at name = { GO_PIECES_NAME, GO_NONE };
    const go_engine_options without = { .search = { .disabled = &name, .n_disabled = 1 } };
    const go_planned cut = go_plan_model(arena, model, &type, 1, go_test_target(arena), NULL);
    const go_planned uncut = go_plan_model(arena, model, &type, 1, go_test_target(arena), &without);
    ck_assert(cut.pieces > 1 && uncut.pieces == 1);
    ck_assert_double_lt(cut.plan->predicted_ns, uncut.plan->predicted_ns);
    ck_assert_uint_lt(cut.plan->arena_bytes, uncut.plan->arena_bytes);
}
