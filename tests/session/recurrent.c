/* Recurrent layers and loops, whose plans do not depend on their length. */
#include "session/check.h"
#include "support/answers.h"

#define WEIGHTS(directions, width, biases)                                                         \
    "W = float[" #directions "," #width ",4] R = float[" #directions "," #width ",3] "             \
    "B = float[" #directions "," #biases "] "

#define QUANTISED                                                                                  \
    "W = int8[2,4,12] R = int8[2,3,12] S = float[2,12] Z = int8[2,12] {1} B = float[2,24] "        \
    "y, h = com.microsoft.DynamicQuantizeLSTM<direction=\"bidirectional\">"                        \
    "(x, W, R, B, n, , , , S, Z, S, Z)"

static const char *const layers[] = {
    WEIGHTS(1, 3, 6) "y, h = RNN<direction=\"reverse\">(x, W, R, B, n)",
    WEIGHTS(2, 3, 6) "y, h = RNN<direction=\"bidirectional\", activations=[\"Elu\", \"Softsign\"], "
                     "clip=0.8, layout=1>(x, W, R)",
    WEIGHTS(2, 9, 18) "y, h = GRU<direction=\"bidirectional\", activations=[\"HardSigmoid\", "
                      "\"ScaledTanh\", \"Sigmoid\", \"LeakyRelu\"]>(x, W, R, B, n)",
    WEIGHTS(1, 9, 18) "H = float[1,2,3] y, h = GRU<linear_before_reset=1>(x, W, R, B, , H)",
    WEIGHTS(2, 12, 24) "H = float[2,2,3] C = float[2,2,3] P = float[2,9] "
                       "y, l, h = LSTM<direction=\"bidirectional\">(x, W, R, B, n, H, C, P)",
    WEIGHTS(1, 12, 24) "y, h = LSTM<input_forget=1, layout=1>(x, W, R, B)",
    QUANTISED,
};

#define SCAN(constants, nodes)                                                                     \
    "H = float[2,4] W = float[4,4] R = float[4,4] B = float[4] " constants                         \
    " h, y = Scan<num_scan_inputs=1, body = (s, e) => (u, v) { " nodes " }>(H, x)"

#define LOOP(constants, condition, nodes)                                                          \
    "H = float[2,4] W = float[4,4] R = float[4,4] B = float[4] Z = int64 {0} C = bool {1} "        \
    "d = Shape(x) m = Gather(d, Z) " constants " h, y = Loop<body = (int64 k, bool c, s) => "      \
    "(g, u, v) { " nodes " }>(m, " condition ", H)"

#define CELL "p = Gemm<transB=1>(e, W, B) q = MatMul(s, R) a = Add(p, q) u = Tanh(a) v = Neg(u)"

/* The first two have a product to hoist, and one to keep. */
static const char *const loops[] = {
    SCAN("", CELL),
    LOOP("", "C", "g = Identity(c) e = Gather(x, k) " CELL),
    /* Views, reductions, and operands of lower rank. */
    SCAN("A = int64[1] {1} E = int64[1] {2} ",
         "f = Transpose(e) r = Slice(f, A, E) l = ReduceMax<keepdims=0>(r) o = Softmax<axis=0>(e) "
         "v = Mul(o, l) a = Add(s, v) u = Tanh(a)"),
    /* Products with a column, of two things that vary, and a convolution. */
    SCAN("K = float[2,2,1] S = int64[3] {1,2,4} ",
         "r = ReduceMin<keepdims=0, axes=[0]>(e) p = MatMul(W, r) f = Transpose(e) "
         "v = MatMul(f, e) b = Reshape(e, S) o = Conv(b, K) z = Squeeze(o) a = Sum(s, p, z) "
         "u = Tanh(a)"),
    /* A lookup, and work that is the same in each turn. */
    SCAN("", "l = Less(e, B) j = Cast<to=7>(l) v = Gather(W, j) f = Cast<to=1>(n) "
             "r = ReduceMax(f) b = Sigmoid(r) a = Mul(s, b) u = Add(a, b)"),
    /* A state that grows, and is read for its shape. */
    SCAN("", "u = Concat<axis=0>(s, e) z = Size(s) f = Cast<to=1>(z) v = Mul(e, f)"),
    /* It stops before the turn that would divide by zero. */
    LOOP("T = int64 {2} O = int64 {1} I = int64[2] {1,1} ", "C",
         "g = Less(k, O) e = Gather(x, k) j = Sub(T, k) v = Div(I, j) u = Add(s, e)"),
    /* A walk along another axis, over only its start. */
    LOOP("L = float[4,64,2] ", "",
         "g = Identity(c) f = Gather<axis=1>(L, k) e = Transpose(f) " CELL),
    "H = float[2,4] h, y = Scan<num_scan_inputs=1, body = (s, e) => (u, v) "
    "{ a = Add(s, e) u = Tanh(a) v = Neg(u) }>(H, x)",
    "H = float[2,4] Z = int64 {0} d = Shape(x) m = Gather(d, Z) "
    "h, y = Loop<body = (int64 k, bool c, s) => (g, u, v) "
    "{ g = Identity(c) e = Gather(x, k) a = Add(s, e) u = Tanh(a) v = Neg(u) }>(m, , H)",
};

static const go_onnx_model *model_of(go_arena *arena, const char *nodes)
{
    return go_test_model(arena, "(float[t,2,4] x, int32[2] n) => (y, h) { %s }", nodes);
}

static go_tensor *feeds_of(go_arena *arena, int length)
{
    const go_type types[] = { { GO_F32, 3, { length, 2, 4 } }, { GO_I32, 1, { 2 } } };
    go_tensor *feeds = go_generate_feeds(arena, types, GO_COUNT(types));
    go_tensor_set_int(&feeds[1], 0, length);
    go_tensor_set_int(&feeds[1], 1, length / 2);
    return feeds;
}

static go_session *session_of(go_arena *arena, const go_onnx_model *model, const go_target *target)
{
    return go_session_new(arena, go_engine_new(arena, model, target, NULL), NULL);
}

static void assert_right(go_arena *arena, go_session *session, const go_onnx_model *model,
                         int length)
{
    const go_tensor *feeds = feeds_of(arena, length);
    const go_tensor *got = go_session_run(session, feeds, 2, NULL);
    const go_tensor *want = go_reference_run(arena, model, feeds, 2, NULL);
    go_test_assert_close(&got[0], &want[0]);
    go_test_assert_close(&got[1], &want[1]);
}

static int count_recurrences(const go_plan *plan)
{
    int count = 0;
    for (const go_step *step = plan->steps.at; step < plan->steps.at + plan->steps.count; step++)
        if (step->kernel.stage[0]->anchor == GO_OP_RECUR) {
            ck_assert_str_eq(step->kernel.algorithm[0].name, "rolled");
            count++;
        }
    return count;
}

GO_TEST_EACH(a_plan_does_not_grow_with_the_length, GO_COUNT(layers))
{
    const go_onnx_model *model = model_of(arena, layers[i]);
    for (int length = 2; length <= 20000; length *= 100) {
        go_session *session = session_of(arena, model, go_test_target(arena));
        const go_plan *plan = go_session_prepare(session, feeds_of(arena, length), 2).plan;
        ck_assert_int_eq(count_recurrences(plan), 1);
        ck_assert_int_le(plan->steps.count, 20);
    }
}

GO_TEST_EACH(new_lengths_need_no_search, GO_COUNT(layers) + GO_COUNT(loops))
{
    const int loop = i - GO_COUNT(layers);
    const go_onnx_model *model = model_of(arena, loop < 0 ? layers[i] : loops[loop]);
    go_session *session = session_of(arena, model, go_test_target(arena));
    assert_right(arena, session, model, 9);
    assert_right(arena, session, model, 10);
    const uint64_t search = go_session_search_id(session);
    for (int length = 3; length < 60; length += 5) {
        assert_right(arena, session, model, length);
        ck_assert_uint_eq(go_session_search_id(session), search);
    }
    assert_right(arena, session, model, 1);
    assert_right(arena, session, model, 0);
}

static void count_products(void *user, const go_plan *plan, const double *step_ns)
{
    (void)step_ns;
    for (const go_step *step = plan->steps.at; step < plan->steps.at + plan->steps.count; step++)
        for (int i = 0; i < step->kernel.n_stages; i++)
            *(int *)user += step->kernel.stage[i]->anchor == GO_OP_MATMUL;
}

GO_TEST_EACH(one_product_serves_the_inputs_of_all_turns, 2)
{
    go_session *session = session_of(arena, model_of(arena, loops[i]), go_test_target(arena));
    int count = 0;
    go_session_run(session, feeds_of(arena, 50), 2,
                   &(go_run_options){ &count, .timed = count_products });
    ck_assert_int_eq(count, 50 + 1);
}

GO_TEST(weights_may_be_inputs_of_open_sizes)
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[t,b,i] x, float[d,g,i] w, float[d,g,h] r) => (y) "
                             "{ y = GRU<direction=\"bidirectional\">(x, w, r) }");
    go_session *session = session_of(arena, model, go_test_target(arena));
    uint64_t search = 0;
    for (int length = 10; length < 13; length++) {
        const go_type types[] = { { GO_F32, 3, { length, 5, 4 } },
                                  { GO_F32, 3, { 2, 9, 4 } },
                                  { GO_F32, 3, { 2, 9, 3 } } };
        const go_tensor *feeds = go_generate_feeds(arena, types, GO_COUNT(types));
        search = length > 10 ? go_session_search_id(session) : search;
        go_test_assert_close(go_session_run(session, feeds, 3, NULL),
                             go_reference_run(arena, model, feeds, 3, NULL));
    }
    ck_assert_uint_eq(go_session_search_id(session), search);
}

GO_TEST_EACH(a_backend_with_no_kernel_for_it_is_shown_the_steps, GO_COUNT(layers))
{
    go_target *target = GO_COPY(arena, go_test_target(arena), 1);
    go_backend *backend = GO_COPY(arena, target->backend, 1);
    backend->recurs = false;
    backend->compile_like = NULL;
    target->backend = backend;
    const go_onnx_model *model = model_of(arena, layers[i]);
    go_session *session = session_of(arena, model, target);
    ck_assert_int_eq(count_recurrences(go_session_prepare(session, feeds_of(arena, 4), 2).plan), 0);
    assert_right(arena, session, model, 4);
    assert_right(arena, session, model, 0);
}

/* Among so many roundings, some go the other way than the reference's. */
GO_TEST(a_check_allows_for_a_state_that_is_rounded)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float[t,2,4] x, int32[2] n) => (y) { W = int8[1,4,256] R = int8[1,64,256] "
               "S = float[1,256] Z = int8[1] {0} K = float[1] {0.0625} T = Mul(S, K) "
               "y = com.microsoft.DynamicQuantizeLSTM(x, W, R, , , , , , S, Z, T, Z) }");
    const go_verdict verdict =
        go_check(arena, model, feeds_of(arena, 600), NULL, 2, go_test_target(arena), NULL, 1e-5);
    ck_assert_msg(verdict.agrees, "a kernel is off by %g", verdict.bad_error);
}
