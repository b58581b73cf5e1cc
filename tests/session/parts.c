/* Models whose shapes and branches depend on values. */
#include "support/answers.h"

#define BRANCH                                                                                     \
    "(float[2] x, bool c) => (y) { t = Identity(x) K = float {10} "                                \
    "u = If<then_branch = () => (p) { p = Mul(t, K) }, "                                           \
    "else_branch = () => (q) { q = Concat<axis=0>(t, t) }>(c) y = Add(u, K) }"

/* Adds x to the state while it is below a limit, and stacks the states. */
#define LOOP(count)                                                                                \
    "(float[1] x, float[1] limit) => (y, all) { N = int64 {" count "} C = bool {1} "               \
    "y, all = Loop<body = (i, c, s) => (go, next, float[1] seen) { next = Add(s, x) "              \
    "seen = Identity(s) go = Less(next, limit) }>(N, C, x) }"

#define COUNTED(count)                                                                             \
    "(int64 x) => (y) { N = int64 {" count "} "                                                    \
    "y = Loop<body = (i, c, s) => (go, next) { go = Identity(c) next = Add(s, i) }>(N, , x) }"

/* Whether the turns' draws differ. */
#define DRAWS(count)                                                                               \
    "(float x) => (y) { N = int64 {" count "} "                                                    \
    "r = Loop<body = (i, c) => (c, d) { d = RandomUniformLike<seed=1.0>(x) }>(N, ) "               \
    "a = ReduceMin(r) b = ReduceMax(r) y = Less(a, b) }"

static const go_test_case cases[] = {
    { BRANCH, { "float[2] {1,2}", "bool {1}" }, { "float[2] {20,30}" } },
    { BRANCH, { "float[2] {1,2}", "bool {0}" }, { "float[4] {11,12,11,12}" } },
    { "(float[4] x, int64[2] s) => (y) { t = Neg(s) u = Neg(x) y = Reshape(u, t) }",
      { "float[4] {1,2,3,4}", "int64[2] {-4,1}" },
      { "float[4,1] {-1,-2,-3,-4}" } },
    { LOOP("9"), { "float[1] {2}", "float[1] {7}" }, { "float[1] {8}", "float[3,1] {2,4,6}" } },
    { LOOP("2"), { "float[1] {2}", "float[1] {7}" }, { "float[1] {6}", "float[2,1] {2,4}" } },
    { LOOP("0"), { "float[1] {2}", "float[1] {7}" }, { "float[1] {2}", "float[0,1]" } },
    /* With no turn, a stack still has the shape of the parts that it would have held. */
    { "(int64 n, float[2] x) => (y) { s = Loop<body = (i, c) => (c, float[k] o) { o = Neg(x) }>(n, "
      ") "
      "A = int64[1] {0} u = Unsqueeze(x, A) y = Concat<axis=0>(s, u) }",
      { "int64 {0}", "float[2] {1,2}" },
      { "float[1,2] {1,2}" } },
    { "(int32[3] x) => (s) { N = int64 {0} s = Loop<body = (i, c) => (c, o) { o = Neg(x) }>(N, ) }",
      { NULL },
      { "int32[0,3]" } },
    { "(float[0,2] x) => (s) { s = Scan<num_scan_inputs=1, body = (a) => (b) "
      "{ b = Concat<axis=0>(a, a) }>(x) }",
      { NULL },
      { "float[0,4]" } },
    /* Where only a turn could tell, the declaration does, and nothing of the body is run. */
    { "(int64 n, float[2] x) => (s) { s = Loop<body = (i, c) => (c, int64[1,k] o) "
      "{ o = NonZero(x) }>(n, ) }",
      { "int64 {0}" },
      { "int64[0,1,0]" } },
    { COUNTED("5"), { "int64 {1}" }, { "int64 {11}" } },
    { COUNTED("100"), { "int64 {1}" }, { "int64 {4951}" } },
    { DRAWS("2"), { NULL }, { "bool[1] {1}" } },
    { DRAWS("100"), { NULL }, { "bool[1] {1}" } },
    /* A state that grows, so that each turn has its own plan. */
    { "(int64 n, float[1] x) => (y) { y = Loop<body = (i, c, s) => (c, next) { t = Neg(s) "
      "next = Concat<axis=0>(t, x) }>(n, , x) }",
      { "int64 {3}", "float[1] {5}" },
      { "float[4] {-5,5,-5,5}" } },
    /* A loop in a loop, whose count is the outer turn. */
    { "(int64 n, float x) => (y) { K = float {1} y = Loop<body = (i, c, s) => (c, next) { "
      "next = Loop<body = (j, d, t) => (d, more) { more = Add(t, K) }>(i, , s) }>(n, , x) }",
      { "int64 {5}", "float {0}" },
      { "float {10}" } },
    /* A sequence built in a loop. */
    { "(int64 n) => (y) { e = SequenceEmpty() s = Loop<body = (i, c, old) => (c, new) { "
      "new = SequenceInsert(old, i) }>(n, , e) y = ConcatFromSequence<axis=0, new_axis=1>(s) }",
      { "int64 {3}" },
      { "int64[3] {0,1,2}" } },
    { "(float[1] s, float[1,3] x) => (y, all) { y, all = Scan<num_scan_inputs=1, "
      "scan_input_axes=[1], "
      "scan_input_directions=[1], scan_output_axes=[1], body = (a, b) => (c, c) { c = Add(a, b) "
      "}>(s, x) }",
      { "float[1] {0}", "float[1,3] {1,2,4}" },
      { "float[1] {7}", "float[1,3] {4,6,7}" } },
    { "(float s, float[40] x) => (y) { y = Scan<num_scan_inputs=1, "
      "body = (a, b) => (c) { c = Add(a, b) }>(s, x) }",
      { "float {2}", "float[40] {1}" },
      { "float {42}" } },
    /* What is hoisted from a loop is not done for turns that it does not take. */
    { "(int64[40] x, bool c) => (y) { N = int64 {40} Z = int64 {0} y = Loop<body = (i, d, s) => "
      "(d, next) { e = Gather(x, i) q = Div(e, e) next = Add(s, q) }>(N, c, Z) }",
      { "int64[40] {0}", "bool {0}" },
      { "int64 {0}" } },
    { "(int64[40] x) => (y) { N = int64 {40} Z = int64 {0} C = bool {1} F = bool {0} "
      "y = Loop<body = (i, d, s) => (go, next) { go = Identity(F) e = Gather(x, i) "
      "next = Add(s, e) }>(N, C, Z) }",
      { "int64[40] {3}" },
      { "int64 {3}" } },
    /* Two questions in one node, the second of which depends on the first. */
    { "(float[4] x) => (y) { y = mine.F(x) } mine.F (a) => (c) { b = NonZero(a) c = NonZero(b) }",
      { "float[4] {1,0,1,1}" },
      { "int64[2,2] {0,0,1,2}" } },
    { "(float[2] x) => (a, b) { a = mine.F<slope=0.5>(x) b = mine.F(x) } "
      "mine.F<slope=2.0> (p) => (q) { q = LeakyRelu<alpha=@slope>(p) }",
      { "float[2] {-2,1}" },
      { "float[2] {-1,1}", "float[2] {-4,1}" } },
};

GO_TEST_EACH(models_in_parts_give_their_defined_answers, GO_COUNT(cases))
{
    go_test_answers(arena, &cases[i]);
}

GO_TEST(one_session_follows_changing_values)
{
    const go_onnx_model *model = go_test_model(arena, BRANCH);
    const go_engine_options options = { .most_plans = 1 };
    go_session *session =
        go_session_new(arena, go_engine_new(arena, model, go_test_target(arena), &options), NULL);
    for (int run = 0; run < 5; run++) {
        const go_tensor want = go_test_tensor(arena, cases[run % 2].want[0]);
        const go_tensor *feeds = go_test_feeds(arena, model, cases[run % 2].feeds);
        go_test_assert_close(go_session_run(session, feeds, 2, NULL), &want);
    }
}

static void note_last_plan(void *user, const go_plan *plan, const double *step_ns)
{
    (void)step_ns;
    *(const go_plan **)user = plan;
}

GO_TEST(one_plan_serves_a_slice_and_a_range_that_move)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(int64[1] at) => (y) { X = int64[6] {0,10,20,30,40,50} K = int64[1] {2} D = int64 {1} "
        "end = Add(at, K) s = Slice(X, at, end) a = Squeeze(at) b = Squeeze(end) "
        "r = Range(a, b, D) y = Add(s, r) }");
    go_session *session =
        go_session_new(arena, go_engine_new(arena, model, go_test_target(arena), NULL), NULL);
    const go_plan *plans[5];
    for (int at = 0; at < GO_COUNT(plans); at++) {
        const go_tensor x = go_test_tensor(arena, go_format(arena, "int64[1] {%d}", at));
        const go_tensor want =
            go_test_tensor(arena, go_format(arena, "int64[2] {%d,%d}", 11 * at, 11 * at + 11));
        const go_run_options options = { (void *)&plans[at], .timed = note_last_plan };
        go_test_assert_close(go_session_run(session, &x, 1, &options), &want);
        ck_assert_ptr_eq(plans[at], plans[0]);
    }
}

static void count_weights(void *user, const go_plan *plan, const double *step_ns)
{
    (void)step_ns;
    *(size_t *)user += plan->weight_bytes;
    for (int i = 0; i < plan->inputs.count; i++)
        ck_assert_int_lt(go_type_count(&plan->inputs.at[i]), 64 * 64);
}

GO_TEST(a_weight_stays_constant_in_later_parts)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float[3,64] x, bool[3] c) => (y) { W = float[64,64] V = Transpose(W) "
               "t = Compress<axis=0>(x, c) y = MatMul(t, V) }");
    const go_tensor *feeds =
        go_test_feeds(arena, model, (const char *[]){ "float[3,64]", "bool[3] {1}" });
    size_t weight_bytes = 0;
    go_engine *engine = go_engine_new(arena, model, go_test_target(arena), NULL);
    go_session_run(go_session_new(arena, engine, NULL), feeds, 2,
                   &(go_run_options){ &weight_bytes, .timed = count_weights });
    ck_assert_uint_ge(weight_bytes, sizeof(float) * 64 * 64);
}

/* Repeats its input as many times as its attribute says. */
static void repeat(const go_host_op *op, const go_onnx_node *node, go_arena *arena,
                   const go_tensor *in, int n_in, go_tensor *out, int n_out)
{
    ck_assert(n_in == 1 && n_out == 1);
    const int64_t count = in->type.dim[0], times = go_onnx_find_attr(node, "times")->ints[0];
    *out = go_tensor_new(arena, &(go_type){ GO_F32, 1, { count * times } });
    for (int64_t i = 0; i < count * times; i++)
        go_tensor_set_real(out, i, go_tensor_real(in, i % count));
    ++*(int *)op->user;
}

GO_TEST(a_host_supplies_an_unknown_operator)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float[2] x) => (y) { t = Neg(x) u = mine.Repeat<times=2>(t) y = Relu(u) }");
    int calls = 0;
    const go_host_op op = { "mine", "Repeat", repeat, &calls };
    const go_engine_options options = { .host_ops = &op, .n_host_ops = 1 };
    go_engine *engine = go_engine_new(arena, model, go_test_target(arena), &options);
    const go_tensor x = go_test_tensor(arena, "float[2] {-3,4}");
    const go_tensor want = go_test_tensor(arena, "float[4] {3,0,3,0}");
    go_test_assert_close(go_session_run(go_session_new(arena, engine, NULL), &x, 1, NULL), &want);
    ck_assert_int_eq(calls, 1);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "mine.Repeat",
                    go_engine_new(arena, model, NULL, NULL));
}
