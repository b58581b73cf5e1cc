/* One search for a range of sizes. */
#include <math.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/number.h"
#include "support/answers.h"

static go_session *session_of(go_arena *arena, const go_onnx_model *model,
                              const go_engine_options *options)
{
    return go_session_new(arena, go_engine_new(arena, model, go_test_target(arena), options), NULL);
}

/* Counts the different searches behind a session's runs. */
static int note_search(go_arena *arena, go_table *seen, const go_session *session)
{
    const uint64_t id = go_session_search_id(session);
    *go_table_at(arena, seen, &id, sizeof id) = 1;
    return (int)seen->count;
}

/* Each makes `$y` from `$x` and perhaps the earlier `$e`. All are [any, any, 8], and the other
 * names with a `$` are the step's own. */
static const char *const steps[] = {
    "$y = Tanh($x)",
    "$s = Sigmoid($x) $y = Mul($x, $s)",
    "$W = float[8,8] $B = float[8] $m = MatMul($x, $W) $a = Add($m, $B) $y = Tanh($a)",
    "$y = Transpose<perm=[1,0,2]>($x)",
    "$y = Softmax<axis=1>($x)",
    "$G = float[8] $y = LayerNormalization<epsilon=0.25>($x, $G)",
    "$m = ReduceMean<axes=[1]>($x) $y = Sub($x, $m)",
    "$y = ReduceMax<axes=[0]>($x)",
    "$y = Add($x, $e)",
    "$y = Concat<axis=1>($e, $x)",
    "$a = Neg($x) $b = Relu($x) $c = Concat<axis=0>($a, $b) $y = Concat<axis=0>($x, $c)",
    "$y = Concat<axis=1>(past, $x)",
    "$A = int64[1] {1} $B = int64[1] {6} $y = Slice($x, $A, $B, $A)",
    "$A = int64[1] {-3} $B = int64[1] {9999} $C = int64[1] {1} $y = Slice($x, $A, $B, $C)",
    "$A = int64[1] {-1} $B = int64[1] {-9999} $C = int64[1] {1} $D = int64[1] {-2} "
    "$y = Slice($x, $A, $B, $C, $D)",
    /* The halves of an axis, which are equal only where it is even. */
    "$n = Shape<start=1, end=2>($x) $T = int64[1] {2} $Z = int64[1] {0} $A = int64[1] {1} "
    "$h = Div($n, $T) $k = Sub($n, $h) $a = Slice($x, $Z, $h, $A) $b = Slice($x, $k, $n, $A) "
    "$y = Sub($a, $b)",
    /* Two slices that are the same only at one size. */
    "$A = int64[1] {3} $B = int64[1] {5} $C = int64[1] {-2} $E = int64[1] {9999} "
    "$K = int64[1] {1} $a = Slice($x, $A, $B, $K) $b = Slice($x, $C, $E, $K) $y = Mul($a, $b)",
    "$I = int64[1] {2} $y = Gather<axis=1>($x, $I)",
    "$P = int64[6] {0, 2, 0, 1, 1, 0} $y = Pad($x, $P)",
    "$S = int64[3] {1, -1, 8} $y = Reshape($x, $S)",
    "$S = int64[3] {2, -1, 8} $y = Reshape($x, $S)",
    "$t = Transpose<perm=[1,0,2]>($x) $s = Shape($x) $r = Reshape($t, $s) $y = Add($r, $x)",
    "$R = int64[3] {1, 2, 1} $y = Tile($x, $R)",
    "$s = Shape($e) $y = Expand($x, $s)",
    "$n = Size($x) $f = Cast<to=1>($n) $r = Sqrt($f) $y = Div($x, $r)",
    "$K = int64 {1} $y = CumSum($x, $K)",
    "$W = float[8,8,3] $t = Transpose<perm=[0,2,1]>($x) $c = Conv<pads=[1,1], strides=[2]>($t, $W) "
    "$r = Tanh($c) $y = Transpose<perm=[0,2,1]>($r)",
    "$W = float[8,8,3,3] $Z = int64[1] {0} $t = Transpose<perm=[2,0,1]>($x) "
    "$u = Unsqueeze($t, $Z) $c = Conv<pads=[1,1,1,1]>($u, $W) $r = Sigmoid($c) "
    "$p = MaxPool<kernel_shape=[2,2], strides=[1,2], auto_pad=\"SAME_UPPER\">($r) "
    "$q = Squeeze($p, $Z) $y = Transpose<perm=[1,2,0]>($q)",
    "$S = float[3] {1, 2, 1} $y = Resize<mode=\"nearest\">($x, , $S)",
    "$S = float[3] {1, 1.5, 1} $y = Resize<mode=\"linear\">($x, , $S)",
    "$S = float[3] {1, 0.7, 1} $y = Resize<nearest_mode=\"floor\">($x, , $S)",
    "$s = Shape($e) $y = Resize<mode=\"cubic\", "
    "coordinate_transformation_mode=\"align_corners\">($x, , , $s)",
    /* Sizes in floats. n / 41 * 41 need not be n. */
    "$s = Shape<start=1, end=2>($x) $f = Cast<to=1>($s) $T = float {3} $d = Div($f, $T) "
    "$c = Ceil($d) $k = Cast<to=7>($c) $Z = int64[1] {0} $A = int64[1] {1} $y = Slice($x, $Z, $k, "
    "$A)",
    "$s = Shape<start=1, end=2>($x) $f = Cast<to=1>($s) $T = float {41} $d = Div($f, $T) "
    "$c = Mul($d, $T) $k = Cast<to=7>($c) $Z = int64[1] {0} $A = int64[1] {1} $y = Slice($x, $Z, "
    "$k, $A)",
    /* Attention with heads, and a causal mask that is made from the length. */
    "$H = int64[4] {0, 0, 2, 4} $J = int64[3] {0, 0, 8} $W = float[8,8] $m = MatMul($x, $W) "
    "$h = Reshape($m, $H) $q = Transpose<perm=[0,2,1,3]>($h) $k = Transpose<perm=[0,2,3,1]>($h) "
    "$s = MatMul($q, $k) $d = Shape<start=2>($s) $f = ConstantOfShape<value=float[1] {-9}>($d) "
    "$K = int64 {1} $u = Trilu($f, $K) $t = Tanh($s) $a = Add($t, $u) $p = Softmax($a) "
    "$o = MatMul($p, $q) $b = Transpose<perm=[0,2,1,3]>($o) $y = Reshape($b, $J)",
    /* Weights and activations in bytes. */
    "$Q = int8[8,8] {3} $S = float[8] $Z = int8[8] {1} $w = DequantizeLinear($Q, $S, $Z) "
    "$m = MatMul($x, $w) $y = Tanh($m)",
    "$S = float {0.125} $Z = uint8 {128} $P = int8[8,8] $s = Abs($x) $K = float {1.5} "
    "$c = Greater($s, $K) $d = Where($c, $K, $S) $q = QuantizeLinear($d, $S, $Z) "
    "$i = MatMulInteger($q, $P, $Z) $f = Cast<to=1>($i) $t = Mul($f, $S) $y = Sin($t)",
    /* Sizes that depend on data. */
    "$y = Compress<axis=1>($x, keep)",
    "$Z = int64 {0} $K = int64 {1} $r = Range($Z, count, $K) $f = Cast<to=1>($r) "
    "$A = int64[2] {0, 2} $u = Unsqueeze($f, $A) $s = Sin($u) $m = ReduceMean<axes=[1]>($x) "
    "$y = Add($m, $s)",
    "$n = Shape<start=1, end=2>($x) $T = int64[1] {5} $c = Less($n, $T) "
    "$y = If<then_branch = () => ($p) { $p = Neg($x) }, else_branch = () => ($q) { $q = Abs($x) }>"
    "($c)",
};

static int below(uint64_t *seed, int limit)
{
    return (int)(go_random(seed) % (uint64_t)limit);
}

static void add_step(go_text *text, const char *spelling, int step, int earlier)
{
    go_text_add(text, "\n");
    for (const char *at = spelling; *at; at++)
        if (*at != '$')
            go_text_add_bytes(text, at, 1);
        else if (*++at == 'x' || *at == 'e')
            go_text_add(text, "y%d", *at == 'x' ? step - 1 : earlier);
        else
            go_text_add(text, "%c%d", *at, step);
}

static const char *random_model(go_arena *arena, uint64_t *seed)
{
    go_text text = { .arena = arena };
    const int count = 2 + below(seed, 6);
    go_text_add(&text,
                "(float[n,m,8] y0, float[n,p,8] past, bool[k] keep, int64 count) => (y%d, y%d) {",
                count, 1 + below(seed, count - 1));
    for (int step = 1; step <= count; step++) {
        const int earlier = below(seed, step);
        add_step(&text, steps[below(seed, GO_COUNT(steps))], step, earlier);
    }
    go_text_add(&text, " }");
    return go_text_string(&text);
}

static go_tensor *random_feeds(go_arena *arena, uint64_t *seed)
{
    static const int sizes[] = { 0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 12, 13, 16, 21, 33 };
    go_dim size[4];
    for (int i = 0; i < GO_COUNT(size); i++)
        size[i] = sizes[below(seed, GO_COUNT(sizes))];
    const go_type types[] = { { GO_F32, 3, { size[0], size[1], 8 } },
                              { GO_F32, 3, { size[0], size[2], 8 } },
                              { GO_BOOL, 1, { size[1] } },
                              { GO_I64 } };
    go_tensor *feeds = go_generate_feeds(arena, types, GO_COUNT(types));
    go_tensor_randomise(&feeds[2], go_random(seed));
    go_tensor_set_int(&feeds[3], 0, size[3]);
    return feeds;
}

/* NULL if the model cannot take these sizes. */
static const go_tensor *try_run(go_session *session, const go_tensor *feeds)
{
    const go_tensor *volatile outputs = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        outputs = go_session_run(session, feeds, 4, NULL);
    const graphopt_status status = go_leave(&frame);
    ck_assert_msg(status == GRAPHOPT_OK || status == GRAPHOPT_ERR_INVALID, "%s", go_last_error());
    return outputs;
}

static bool agree(const go_tensor *got, const go_tensor *want)
{
    if (!got || !want)
        return got == want;
    bool same = true;
    for (int k = 0; k < 2 && same; k++) {
        same = go_same_type(&got[k].type, &want[k].type);
        for (int64_t j = 0; same && j < go_type_count(&want[k].type); j++) {
            const double a = go_tensor_real(&got[k], j), b = go_tensor_real(&want[k], j);
            same = a == b || fabs(a - b) <= 2e-4 * fmax(fabs(b), 1) || (isnan(a) && isnan(b));
        }
    }
    return same;
}

GO_TEST_EACH(one_session_at_many_shapes_agrees_with_fresh_ones, 8)
{
    enum { MODELS = 16, SHAPES = 24 };
    const go_target *target = go_target_open(arena, &(go_target_options){ .threads = 1 + i % 2 });
    int n_reused = 0;
    for (uint64_t model_seed = MODELS * (uint64_t)i, left = MODELS; left--; model_seed++) {
        uint64_t seed = model_seed;
        go_arena *own = go_arena_new();
        const char *text = random_model(own, &seed);
        const go_onnx_model *model = go_test_model(own, "%s", text);
        go_session *kept = go_session_new(own, go_engine_new(own, model, target, NULL), NULL);
        go_table seen = { 0 };
        for (int shape = 0; shape < SHAPES; shape++) {
            go_arena *brief = go_arena_new();
            const go_tensor *feeds = random_feeds(brief, &seed), *got = try_run(kept, feeds);
            go_engine *fresh = go_engine_new(brief, model, target, NULL);
            ck_assert_msg(agree(got, try_run(go_session_new(brief, fresh, NULL), feeds)),
                          "seed %d, %s and %s (%s): %s", (int)model_seed,
                          go_type_text(NULL, &feeds[0].type).str,
                          go_type_text(NULL, &feeds[1].type).str, go_last_error(), text);
            const int before = (int)seen.count;
            n_reused += got && note_search(own, &seen, kept) == before;
            go_arena_free(brief);
        }
        go_arena_free(own);
    }
    ck_assert_int_ge(n_reused, MODELS * SHAPES / 5);
}

/* Input 0 is float[1, n, 16], input 1 a cache of n - 1 of those, and input 2 is n. */
static const char *const growing[] = {
    "W = float[16,16] t = MatMul(x, W) y = Softmax<axis=1>(t)",
    "A = int64[1] {-1} B = int64[1] {99999} K = int64[1] {1} q = Slice(x, A, B, K) "
    "c = Concat<axis=1>(past, q) k = Transpose<perm=[0,2,1]>(c) s = MatMul(q, k) p = Softmax(s) "
    "y = MatMul(p, c)",
    "Z = float {0} K = float {1} d = Size(x) l = Cast<to=1>(d) f = Range(Z, l, K) "
    "s = ReduceMean(x) y = Mul(f, s)",
    "Z = int64 {0} K = int64 {1} m = Add(n, n) r = Range(Z, m, K) f = Cast<to=1>(r) "
    "s = ReduceMean(x) y = Mul(f, s)",
    "Z = float {0} g = Greater(x, Z) y = NonZero(g)",
    "S = float[3] {1, 0.6, 2} y = Resize<mode=\"linear\">(x, , S)",
    "s = Shape(x) y = Resize<mode=\"cubic\">(past, , , s)",
    "a = ArgMax<axis=1>(x) b = ArgMin<axis=1, select_last_index=1>(past) s = Squeeze(x) "
    "c = Add(a, b) d = Cast<to=1>(c) y = Add(s, d)",
    "Z = int64[1] {0} G = float[1,3,5,2] u = Unsqueeze(x, Z) "
    "y = GridSample<padding_mode=\"reflection\">(u, G)",
    /* The padding that keeps a size at a stride of 2, and its half. */
    "s = Shape<start=1, end=2>(x) f = Cast<to=1>(s) A = float {2} Z = float {0} T = float {7} "
    "h = Div(f, A) c = Ceil(h) m = Mul(c, A) d = Sub(m, f) e = Add(d, T) g = Clip(e, Z) "
    "l = Div(g, A) O = float[1] {0} j = Concat<axis=0>(O, l, O, O, g, O) p = Cast<to=7>(j) "
    "y = Pad(x, p)",
    /* ceil((n - 2) / 3 + 1), and then floor(n * 0.75). */
    "s = Shape<start=1, end=2>(x) f = Cast<to=1>(s) A = float {2} B = float {3} C = float {1} "
    "a = Sub(f, A) b = Div(a, B) c = Add(b, C) d = Ceil(c) k = Cast<to=7>(d) Q = float {0.75} "
    "q = Mul(f, Q) e = Cast<to=7>(q) X = int64[1] {1} y = Slice(x, k, e, X)",
    "s = Shape<start=1, end=2>(x) l = Cast<to=6>(s) K = int32[1] {1} k = Sub(l, K) "
    "A = int64[1] {-1} B = int64[1] {99999} X = int64[1] {1} q = Slice(x, A, B, X) "
    "c = Unsqueeze(past, X) y, a, b = com.microsoft.GroupQueryAttention"
    "<num_heads=1, kv_num_heads=1>(q, q, q, c, c, k, l)",
};

static go_tensor *growing_feeds(go_arena *arena, int length)
{
    const go_type types[] = { { GO_F32, 3, { 1, length, 16 } },
                              { GO_F32, 3, { 1, length - 1, 16 } },
                              { GO_I64 } };
    go_tensor *feeds = go_generate_feeds(arena, types, GO_COUNT(types));
    go_tensor_set_int(&feeds[2], 0, length);
    return feeds;
}

static const go_onnx_model *growing_model(go_arena *arena, int which)
{
    return go_test_model(arena, "(float[1,m,16] x, float[1,p,16] past, int64 n) => (y) { %s }",
                         growing[which]);
}

GO_TEST_EACH(a_hundred_lengths_take_two_searches, GO_COUNT(growing))
{
    const go_onnx_model *model = growing_model(arena, i);
    go_session *session = session_of(arena, model, NULL);
    const bool in_parts = strstr(growing[i], "NonZero") || strstr(growing[i], "Add(n, n)");
    go_table seen = { 0 };
    for (int length = 20; length < 120; length++) {
        const go_tensor *feeds = growing_feeds(arena, length);
        go_test_assert_close(go_session_run(session, feeds, 3, NULL),
                             go_reference_run(arena, model, feeds, 3, NULL));
        ck_assert_int_eq(note_search(arena, &seen, session), length == 20 || in_parts ? 1 : 2);
    }
}

/* A layer makes y<n + 1> from y<n>, with weights of its own. */
static const struct {
    const char *layer;
    go_type input;
} repeated[] = {
    { "$W = float[24,24] $B = float[24] $m = MatMul($x, $W) $a = Add($m, $B) $t = Tanh($a) "
      "$s = Add($t, $x) $G = float[24] $y = LayerNormalization($s, $G)",
      { GO_F32, 3, { 2, -1, 24 } } },
    /* The first layer's two operands are one buffer, and the others' are two. */
    { "$k = Transpose<perm=[0,2,1]>($e) $s = MatMul($x, $k) $m = MatMul($s, $x) "
      "$f = Mul($m, small) $y = Tanh($f)",
      { GO_F32, 3, { 2, -1, 24 } } },
    { "$Q = int8[32,32] $S = float[32] $w = DequantizeLinear($Q, $S) $m = MatMul($x, $w) "
      "$f = Mul($m, small) $y = Tanh($f)",
      { GO_F32, 3, { 1, -1, 32 } } },
    { "$W = float[24,24] $q = MatMul($x, $W) $k = Transpose<perm=[0,2,1]>($x) $s = MatMul($q, $k) "
      "$f = Mul($s, small) $p = Softmax($f) $o = MatMul($p, $x) $y = Sub($x, $o)",
      { GO_F32, 3, { 2, -1, 24 } } },
    { "$W = float[32,1,3,3] $V = float[32,32,3,3] $d = Conv<pads=[1,1,1,1], group=32>($x, $W) "
      "$c = Conv<pads=[1,1,1,1]>($d, $V) $f = Mul($c, small) $y = Tanh($f)",
      { GO_F32, 4, { 1, 32, -1, 12 } } },
};

GO_TEST_EACH(equal_layers_keep_their_own_weights_and_buffers, GO_COUNT(repeated))
{
    enum { LAYERS = 4 };
    go_text text = { .arena = arena };
    go_text_add(&text, "(float[%s] y0) => (y%d, y1) { small = float {0.015625}",
                repeated[i].input.rank == 3 ? "a,b,c" : "a,b,c,d", LAYERS);
    for (int layer = 1; layer <= LAYERS; layer++)
        add_step(&text, repeated[i].layer, layer, 0);
    const go_onnx_model *model = go_test_model(arena, "%s }", go_text_string(&text));
    go_session *session =
        session_of(arena, model, &(go_engine_options){ .first_search = GO_FIRST_RANGE });
    go_table seen = { 0 };
    for (int length = 13; length < 40; length += 9) {
        go_type type = repeated[i].input;
        type.dim[type.rank - 2] = length;
        const go_tensor *feeds = go_generate_feeds(arena, &type, 1);
        const go_tensor *got = go_session_run(session, feeds, 1, NULL);
        ck_assert(agree(got, go_reference_run(arena, model, feeds, 1, NULL)));
        ck_assert_int_eq(note_search(arena, &seen, session), 1);
    }
}

GO_TEST(ranges_can_be_disabled)
{
    const go_named_at name = { GO_RANGES_NAME, GO_NONE };
    go_session *session = session_of(arena, growing_model(arena, 0),
                                     &(go_engine_options){ { .disabled = &name, 1 } });
    go_table seen = { 0 };
    for (int count = 1; count <= 4; count++) {
        go_session_run(session, growing_feeds(arena, 20 + count), 3, NULL);
        ck_assert_int_eq(note_search(arena, &seen, session), count);
    }
}

GO_TEST(sizes_that_settle_get_the_plan_of_a_fresh_session)
{
    const go_onnx_model *model = growing_model(arena, 1);
    go_session *session = session_of(arena, model, NULL), *fresh = session_of(arena, model, NULL);
    go_table seen = { 0 };
    const go_tensor *feeds = growing_feeds(arena, 90);
    for (int run = 0; run < 300; run++) {
        go_session_run(session, run < 2 ? growing_feeds(arena, 20 + run) : feeds, 3, NULL);
        note_search(arena, &seen, session);
    }
    ck_assert_int_eq(seen.count, 3);
    const go_plan *got = go_session_prepare(session, feeds, 3).plan;
    const go_plan *want = go_session_prepare(fresh, feeds, 3).plan;
    ck_assert_int_eq(got->steps.count, want->steps.count);
    for (int step = 0; step < want->steps.count; step++)
        ck_assert(go_kernel_fingerprint(&got->steps.at[step].kernel) ==
                  go_kernel_fingerprint(&want->steps.at[step].kernel));
}

typedef struct stalled {
    go_engine *engine;
    const go_tensor *feeds;
    sem_t searching, may_go_on;
    bool has_stalled;
} stalled;

static bool stall(void *user, const char *task, double fraction)
{
    stalled *thread = user;
    (void)fraction;
    if (!strcmp(task, "extracting") && !thread->has_stalled) {
        thread->has_stalled = true;
        sem_post(&thread->searching);
        sem_wait(&thread->may_go_on);
    }
    return true;
}

static void *run_stalled(void *argument)
{
    stalled *thread = argument;
    const go_host host = { thread, .progress = stall };
    go_frame frame;
    GO_TRY (&frame, &host)
        go_session_run(go_session_new(go_arena_new(), thread->engine, NULL), thread->feeds, 3,
                       NULL);
    return go_leave(&frame) == GRAPHOPT_OK ? argument : NULL;
}

/* Were it held up, this would never end. */
GO_TEST(a_search_holds_up_no_other_thread)
{
    const go_onnx_model *model = growing_model(arena, 0);
    stalled other = { go_engine_new(arena, model, go_test_target(arena), NULL),
                      growing_feeds(arena, 900) };
    sem_init(&other.searching, 0, 0);
    sem_init(&other.may_go_on, 0, 0);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, run_stalled, &other), 0);
    sem_wait(&other.searching);
    go_session *session = go_session_new(arena, other.engine, NULL);
    for (int length = 20; length < 24; length++) {
        const go_tensor *feeds = growing_feeds(arena, length);
        go_test_assert_close(go_session_run(session, feeds, 3, NULL),
                             go_reference_run(arena, model, feeds, 3, NULL));
    }
    sem_post(&other.may_go_on);
    void *result;
    pthread_join(thread, &result);
    ck_assert_ptr_nonnull(result);
}
