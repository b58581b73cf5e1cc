/* State: a session that keeps outputs must answer as one that is handed them back. */
#include "base/number.h"
#include "session/settings.h"
#include "support/answers.h"
#include "support/api.h"

enum { BATCH = 2, WIDTH = 8, KEPT = 1 };

/* Each takes `x` [batch, new, 8], the place `at` of its first row, an index `pick` into `o` that it
 * uses last of all, a `mask` as long as all the rows so far, and then its state. */
static const struct {
    const char *text;
    const char *first; /* What each state starts as. */
    bool in_place, is_padded;
} spellings[] = {
    { "float[b,2,p,4] k) => (y, k1) { h = Reshape(x, H)  n = Transpose<perm=[0,2,1,3]>(h) "
      "k1 = Concat<axis=2>(k, n)  t = Transpose<perm=[0,1,3,2]>(k1)  s = MatMul(n, t) "
      "w = Softmax(s)  o = MatMul(w, k1)",
      "float[2,2,0,4]", true },
    { "float[?,?,8] k) => (y, k1) { k1 = Concat<axis=1>(k, x)  o = ReduceMax<axes=[1]>(k1)",
      "float[2,0,8]", true },
    { "float16[b,p,8] k) => (y, k1) { n = Cast<to=10>(x)  k1 = Concat<axis=1>(k, n) "
      "m = ReduceMax<axes=[1]>(k1)  o = Cast<to=1>(m)",
      "float16[2,0,8]", true },
    { "float[b,2,p,d] k, float[b,2,p,d] v) => (y, k1, v1) { u = Tanh(x) "
      "o, k1, v1 = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, u, , k, v)",
      "float[2,2,0,4]", true },
#define GROUPED(past, present, size)                                                               \
    "float[b,1," past "," size "] k, float[b,1," past "," size "] v) "                             \
    "=> (y, float[b,1," present "," size "] k1, float[b,1," present "," size "] v1) { "            \
    "C = float[64,2]  S = float[64,2]  a, c = Split<axis=2, num_outputs=2>(x) "                    \
    "n = Shape<start=1, end=2>(x)  e = Add(at, n)  l = Sub(e, ONE)  last = Cast<to=6>(l) "         \
    "m = Shape(mask)  total = Cast<to=6>(m)  o, k1, v1 = com.microsoft.GroupQueryAttention"        \
    "<num_heads=2, kv_num_heads=1, do_rotary=1>(x, a, c, k, v, last, total, C, S)"
    { GROUPED("p", "t", "d"), "float[2,1,0,4]", true },
    { GROUPED("p", "t", "d"), "float[2,1,0,4]", false, true },
    { GROUPED("48", "48", "4"), "float[2,1,48,4] {0}", true, true },
    { "float[b,48,8] k) => (y, k1) { k1 = TensorScatter<axis=1>(k, x, at) "
      "o = ReduceSum(k1, ONE)",
      "float[2,48,8] {0}", true, true },
    { "float[48,b,8] k) => (y, k1) { m = Shape(mask)  n = Shape<start=1, end=2>(x)  f = Sub(m, n) "
      "a = Squeeze(f)  e = Squeeze(m)  D = int64 {1}  r = Range(a, e, D)  u = Unsqueeze(r, ONE) "
      "t = Transpose<perm=[1,0,2]>(x)  k1 = ScatterND(k, u, t)  o = ReduceMax<axes=[0], "
      "keepdims=0>(k1)",
      "float[48,2,8] {0}", true },
/* A later part reads what came of the new value, or else the old one. */
#define IN_PARTS(read)                                                                             \
    "float[b,48,8] k) => (y, k1) { k1 = TensorScatter<axis=1>(k, x, at) "                          \
    "r = ReduceSum(k1, ONE)  z = Sub(at, at)  K = int64[2] {1, 8}  d = Add(z, K) "                 \
    "u = Expand(" read ", d)  o = Add(u, r)"
    { IN_PARTS("r"), "float[2,48,8] {0}", true },
    { IN_PARTS("k"), "float[2,48,8] {0}" },
    /* The old value is still wanted once the new one is there. */
    { "float[b,48,8] k) => (y, k1) { k1 = TensorScatter<axis=1>(k, x, at)  o = Sub(k1, k)",
      "float[2,48,8] {0}" },
    /* A window that slides, and a recurrence. */
    { "float[b,p,8] k) => (y, k1) { c = Concat<axis=1>(k, x)  A = int64[1] {-7} "
      "E = int64[1] {9999}  k1 = Slice(c, A, E, ONE)  o = ReduceSum(c, ONE)",
      "float[2,0,8]" },
    { "float[?,1,8] k) => (y, k1) { m = ReduceMax<axes=[1]>(x)  a = Add(k, m)  k1 = Tanh(a) "
      "o = Mul(k1, k)",
      "float[2,1,8] {0}" },
};

enum { X, AT, PICK, MASK, N_FEEDS, MOST_STATES = 2 };

static const go_onnx_model *model_of(go_arena *arena, int i)
{
    const bool scatters = strstr(spellings[i].text, "TensorScatter");
    const bool attends = strstr(spellings[i].text, "Attention");
    return go_test_model(arena,
                         "opset %d (float[b,s,8] x, int64[b] at, int64[1] pick, bool[t] mask, %s "
                         "H = int64[4] {0, 0, 2, 4}  ONE = int64[1] {1}  y = Gather(o, pick) }",
                         scatters || attends ? 24 : 17, spellings[i].text);
}

static go_engine_options *options_of(go_arena *arena, const go_onnx_model *model)
{
    const char *const texts[] = { "state=k=k1", "state=v=v1" };
    return &go_settings_parse(arena, texts, model->graph.outputs.count - KEPT, model)->engine;
}

typedef struct conversation {
    go_arena *arena;
    const go_onnx_model *model;
    go_session *session;
    int n_states;
    int64_t length, padding;
    go_tensor feeds[N_FEEDS + MOST_STATES];
    int64_t stored; /* The most elements that a step of the last run put in a state. */
} conversation;

static void note_stores(void *user, const go_plan *plan, const double *step_ns)
{
    (void)step_ns;
    conversation *c = user;
    for (int i = 0; i < plan->steps.count; i++) {
        const go_kernel *kernel = &plan->steps.at[i].kernel;
        const go_stage *last = kernel->stage[kernel->n_stages - 1];
        if (plan->buffers.at[last->out.buffer].kind == GO_BUFFER_OUTPUT &&
            last->anchor != GO_OP_SCATTER_ELEMENTS && last->anchor != GO_OP_SCATTER_ND)
            c->stored = go_max(c->stored, go_access_footprint(&last->out.access));
    }
}

static void begin(conversation *c, int i)
{
    c->length = c->padding = 0;
    for (int k = 0; k < c->n_states; k++)
        c->feeds[N_FEEDS + k] = go_test_tensor(c->arena, spellings[i].first);
    go_session_reset(c->session);
}

static void offer(conversation *c, int count, int pick)
{
    go_arena *arena = c->arena;
    c->feeds[X] = go_tensor_new(arena, &(go_type){ GO_F32, 3, { BATCH, count, WIDTH } });
    go_tensor_randomise(&c->feeds[X], (uint64_t)(c->length + pick));
    c->feeds[AT] = go_test_tensor(arena, go_format(arena, "int64[2] {%d, %d}", (int)c->length,
                                                   (int)(c->length - c->padding)));
    c->feeds[PICK] = go_test_tensor(arena, go_format(arena, "int64[1] {%d}", pick));
    c->feeds[MASK] =
        go_test_tensor(arena, go_format(arena, "bool[%d] {1}", (int)c->length + count));
}

/* Returns where the first state lies. */
static const void *say(conversation *c, int count)
{
    offer(c, count, 1);
    c->stored = 0;
    const go_run_options options = { c, .timed = note_stores };
    const go_tensor *got = go_session_run(c->session, c->feeds, N_FEEDS, &options);
    const go_tensor *want =
        go_reference_run(c->arena, c->model, c->feeds, N_FEEDS + c->n_states, NULL);
    go_test_assert_close(got, want);
    for (int k = 0; k < c->n_states; k++)
        c->feeds[N_FEEDS + k] = want[KEPT + k];
    c->length += count;
    return got[KEPT].data;
}

static conversation conversation_of(go_arena *arena, int i, bool plain)
{
    const go_onnx_model *model = model_of(arena, i);
    go_engine_options *options = options_of(arena, model);
    options->search.plain = plain;
    go_engine *engine = go_engine_new(arena, model, go_test_target(arena), options);
    conversation c = { arena, model, go_session_new(arena, engine, NULL), options->n_states };
    begin(&c, i);
    return c;
}

GO_TEST_EACH(a_conversation_answers_as_if_its_state_were_handed_back, 2 * GO_COUNT(spellings))
{
    const int which = i / 2;
    conversation c = conversation_of(arena, which, i % 2);
    for (int round = 0; round < 2; round++) {
        say(&c, 9 - round);
        c.padding = spellings[which].is_padded ? 2 : 0;
        const void *home = say(&c, 1);
        for (int turn = 0; turn < 6; turn++) {
            const int count = turn == 3 ? 3 : 1;
            const void *now = say(&c, count);
            if (!spellings[which].in_place || i % 2)
                continue;
            ck_assert_ptr_eq(now, home);
            ck_assert_int_le(c.stored, BATCH * count * WIDTH);
        }
        begin(&c, which);
    }
}

/* The failure comes after the state's new value has been made, and that was meant for other rows
 * than the next run writes. */
GO_TEST_EACH(a_failed_run_leaves_the_state_as_it_was, GO_COUNT(spellings))
{
    conversation c = conversation_of(arena, i, false);
    for (int turn = 0; turn < 3; turn++) {
        offer(&c, 5, 99);
        GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "Gather_y",
                        go_session_run(c.session, c.feeds, N_FEEDS, NULL));
        say(&c, 2);
    }
}

GO_TEST(a_scatter_that_fails_half_way_is_taken_back)
{
    conversation c = conversation_of(arena, 7, false);
    say(&c, 4);
    offer(&c, 4, 0);
    c.feeds[AT] = go_test_tensor(arena, "int64[2] {1, 46}");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "TensorScatter_k1",
                    go_session_run(c.session, c.feeds, N_FEEDS, NULL));
    say(&c, 1);
}

static const char *const sums = "(float[p,1024] k, float[s,1024] x) => (k1, y) { "
                                "k1 = Concat<axis=0>(k, x)  y = ReduceSum<keepdims=0>(k1) }";

static float add_ones(go_arena *arena, graphopt_session *session, int rows)
{
    const go_tensor x = go_test_tensor(arena, go_format(arena, "float[%d,1024] {1}", rows));
    const go_tensor y = go_test_api_run(arena, session, &x);
    ck_assert_ptr_null(graphopt_session_output(session, 1));
    return *(float *)y.data / 1024;
}

GO_TEST_EACH(sessions_keep_their_own_state_as_it_outgrows_its_memory, 2)
{
    go_test_heap heap = { 0 };
    const graphopt_host host = go_test_host(&heap);
    const go_bytes file = go_onnx_serialize(arena, go_test_model(arena, "%s", sums));
    graphopt_model *model;
    graphopt_engine *engine;
    graphopt_session *first, *second;
    GO_ASSERT_OK(graphopt_model_parse(i ? &host : NULL, file.at, file.size, GRAPHOPT_COPY, &model));
    GO_ASSERT_OK(graphopt_engine_new(model, GO_OPTIONS("state=k=k1"), &engine));
    GO_ASSERT_OK(graphopt_session_new(engine, &first));
    GO_ASSERT_OK(graphopt_session_new(engine, &second));
    for (int turn = 1; turn <= 8; turn++) {
        ck_assert_float_eq(add_ones(arena, first, 12), 12 * turn);
        ck_assert_float_eq(add_ones(arena, second, 5), 5 * turn);
    }
    graphopt_session_reset(first);
    ck_assert_float_eq(add_ones(arena, first, 12), 12);
    ck_assert_float_eq(add_ones(arena, second, 5), 45);
    graphopt_session_free(first);
    graphopt_session_free(second);
    graphopt_engine_free(engine);
    graphopt_model_free(model);
    ck_assert_int_eq(heap.live, 0);
}

/* Ever later allocations are refused, of a run that outgrows the state's memory. */
GO_TEST(a_run_that_lacks_memory_leaves_the_state_as_it_was)
{
    go_test_heap heap = { 0 };
    const graphopt_host host = go_test_host(&heap);
    const go_bytes file = go_onnx_serialize(arena, go_test_model(arena, "%s", sums));
    const go_tensor x = go_test_tensor(arena, "float[40,1024] {1}");
    const graphopt_tensor feed = go_test_public(NULL, &x);
    graphopt_model *model;
    graphopt_engine *engine;
    graphopt_session *session;
    GO_ASSERT_OK(graphopt_model_parse(&host, file.at, file.size, GRAPHOPT_COPY, &model));
    GO_ASSERT_OK(graphopt_engine_new(model, GO_OPTIONS("state=k=k1"), &engine));
    GO_ASSERT_OK(graphopt_session_new(engine, &session));
    add_ones(arena, session, 12);
    int n_refused = 0;
    for (graphopt_status status = GRAPHOPT_ERR_NOMEM; status != GRAPHOPT_OK; n_refused++) {
        ck_assert_int_eq(status, GRAPHOPT_ERR_NOMEM);
        heap.refuse = heap.calls + 1 + n_refused;
        status = graphopt_session_run(session, &feed, 1, NULL, 0);
    }
    heap.refuse = 0;
    ck_assert_int_gt(n_refused, 7);
    ck_assert_float_eq(add_ones(arena, session, 12), 64);
    graphopt_session_free(session);
    graphopt_engine_free(engine);
    graphopt_model_free(model);
    ck_assert_int_eq(heap.live, 0);
}

static const struct {
    const char *model, *option, *words;
} mistakes[] = {
    { "(float[2] k) => (y) { y = Neg(k) }", "state=k", "INPUT=OUTPUT" },
    { "(float[2] k) => (y) { y = Neg(k) }", "state=k=z", "no output 'z'" },
    { "(float[2] k) => (y) { y = Neg(k) }", "state=j=y", "no input 'j'" },
    { "(float[*] k) => (y) { y = Neg(k) }", "state=k=y", "with its rank" },
    { "(float[2] k) => (bool[2] y) { y = IsNaN(k) }", "state=k=y", "another type" },
    { "(float[n] k) => (y) { y = Neg(k) }", "state=k=y", "size of axis 0 of state 'k'" },
};

GO_TEST_EACH(state_that_cannot_be_kept_is_refused, GO_COUNT(mistakes))
{
    graphopt_engine *engine;
    GO_ASSERT_STATUS(graphopt_engine_new(go_test_api_model(arena, mistakes[i].model),
                                         GO_OPTIONS(mistakes[i].option), &engine),
                     GRAPHOPT_ERR_USAGE, mistakes[i].words);
}

GO_TEST(a_plan_keeps_no_state)
{
    graphopt_plan *plan;
    GO_ASSERT_STATUS(
        graphopt_plan_new(go_test_api_model(arena, sums), GO_OPTIONS("state=k=k1"), &plan),
        GRAPHOPT_ERR_USAGE, "for an engine");
}
