/* Sessions: the plan cache, callers' buffers, defaults, threads and errors. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/simd/isa.h"
#include "support/answers.h"

#define NET "(float[n,8] x) => (y) { W = float[8,5] t = MatMul(x, W) y = Relu(t) }"

static go_session *session_of(go_arena *arena, const go_onnx_model *model, int most_plans)
{
    const go_engine_options options = { .most_plans = most_plans };
    return go_session_new(arena, go_engine_new(arena, model, go_test_target(arena), &options),
                          NULL);
}

static go_tensor *rows(go_arena *arena, int count)
{
    return go_generate_feeds(arena, &(go_type){ GO_F32, 2, { count, 8 } }, 1);
}

GO_TEST(one_session_takes_changing_shapes)
{
    const go_onnx_model *model = go_test_model(arena, NET);
    go_session *session = session_of(arena, model, 2);
    static const int counts[] = { 3, 1, 0, 17, 3, 1 };
    for (int run = 0; run < GO_COUNT(counts); run++) {
        const go_tensor *x = rows(arena, counts[run]);
        go_test_assert_close(go_session_run(session, x, 1, NULL),
                             go_reference_run(arena, model, x, 1, NULL));
    }
}

typedef struct counts {
    int allocations, live;
    size_t live_bytes;
} counts;

static void *count_allocation(void *user, size_t size_bytes)
{
    ((counts *)user)->allocations++;
    ((counts *)user)->live++;
    void *memory = malloc(size_bytes);
    ((counts *)user)->live_bytes += malloc_usable_size(memory);
    return memory;
}

static void count_release(void *user, void *memory)
{
    ((counts *)user)->live--;
    ((counts *)user)->live_bytes -= malloc_usable_size(memory);
    free(memory);
}

static void with_counts(void (*body)(go_arena *arena, const counts *made))
{
    counts made = { 0 };
    const go_host host = { &made, count_allocation, count_release };
    go_frame frame;
    GO_TRY (&frame, &host)
        body(go_arena_new(), &made);
    ck_assert_msg(go_leave(&frame) == GRAPHOPT_OK, "%s", go_last_error());
    ck_assert_int_eq(made.live, 0);
}

static void run_again(go_arena *arena, const counts *made)
{
    go_session *session = session_of(arena, go_test_model(arena, NET), 0);
    const go_tensor *x[] = { rows(arena, 9), rows(arena, 2) };
    for (int run = 0, before = 0; run < 6; run++) {
        go_session_run(session, x[run % 2], 1, NULL);
        if (run >= 2)
            ck_assert_int_eq(made->allocations, before);
        before = made->allocations;
    }
}

GO_TEST(a_repeated_run_allocates_nothing)
{
    with_counts(run_again);
}

/* Doubles, a sort and a running sum have no kernels of their own. */
static void run_general_kernels(go_arena *arena, const counts *made)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float[n,8] x) => (y, z) { W = double[8,500] K = int64[1] {3} A = int64 {0} "
               "d = Cast<to=11>(x) t = MatMul(d, W) s = CumSum(t, A) y, z = TopK(s, K) }");
    go_session *session = session_of(arena, model, 0);
    const go_tensor *x[] = { rows(arena, 2), rows(arena, 300) }, *want[2];
    for (int k = 0; k < 2; k++)
        want[k] = go_reference_run(arena, model, x[k], 1, NULL);
    for (int run = 0; run < 6; run++) {
        const int before = made->allocations;
        const go_tensor *got = go_session_run(session, x[run % 2], 1, NULL);
        if (run >= 2)
            ck_assert_int_eq(made->allocations, before);
        go_test_assert_close(got, want[run % 2]);
    }
    const go_plan *plan = go_session_prepare(session, x[0], 1).plan;
    int n_general = 0;
    for (int step = 0; step < plan->steps.count; step++)
        n_general += plan->steps.at[step].kernel.algorithm->general;
    ck_assert_int_ge(n_general, 3);
}

GO_TEST(general_kernels_allocate_nothing_in_a_repeated_run)
{
    with_counts(run_general_kernels);
}

/* The same plan meets weights that the guard trusts, whole ones, and the first again. */
GO_TEST(weights_that_are_inputs_are_packed_and_judged_in_each_run)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(float[1,32,40,40] x, float[32,32,3,3] w) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }");
    go_session *session = session_of(arena, model, 0);
    const go_type types[] = { { GO_F32, 4, { 1, 32, 40, 40 } }, { GO_F32, 4, { 32, 32, 3, 3 } } };
    go_tensor *feeds = go_generate_feeds(arena, types, 2);
    for (int run = 0; run < 3; run++) {
        for (int k = 0; k < 2; k++) {
            go_tensor_randomise(&feeds[k], (uint64_t)(2 * run + k));
            for (int64_t j = 0; run == 1 && j < go_type_count(&types[k]); j++)
                go_tensor_set_real(&feeds[k], j, round(9 * go_tensor_real(&feeds[k], j)));
        }
        const go_tensor *got = go_session_run(session, feeds, 2, NULL);
        const double error = go_tensor_error(got, go_reference_run(arena, model, feeds, 2, NULL));
        ck_assert_double_le(error, run == 1 ? 0 : 1e-5);
    }
    const go_plan *plan = go_session_prepare(session, feeds, 2).plan;
    bool found = false;
    for (int step = 0; step < plan->steps.count; step++)
        found |= strstr(go_kernel_algorithm(&plan->steps.at[step].kernel).str, "winograd") != NULL;
    ck_assert(found);
}

static void run_many_shapes(go_arena *arena, const counts *made)
{
    go_session *session = session_of(arena, go_test_model(arena, NET), 2);
    go_tensor *x = rows(arena, 60);
    int early = 0;
    for (int run = 0; run < 50; run++, x->type.dim[0]--) {
        go_session_run(session, x, 1, NULL);
        early =
            run == 12 ? made->live : early; /* By then a range has all the plans that it keeps. */
    }
    ck_assert_int_lt(made->live, early + 20);
}

GO_TEST(the_cache_of_plans_is_bounded)
{
    with_counts(run_many_shapes);
}

static void run_many_lengths(go_arena *arena, const counts *made)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float[n] x) => (y) { s = Shape(x) Z = int64 {0} K = int64 {1} n = Squeeze(s) "
               "r = Range(Z, n, K) c = Cast<to=1>(r) y = Add(x, c) }");
    go_session *session = session_of(arena, model, 2);
    go_tensor x = go_test_tensor(arena, "float[270000] {1}");
    const size_t before = made->live_bytes;
    for (int run = 0; run < 64; run++, x.type.dim[0]--) {
        const go_tensor *y = go_session_run(session, &x, 1, NULL);
        ck_assert_int_eq(go_tensor_int(y, x.type.dim[0] - 1), x.type.dim[0]);
        ck_assert_uint_lt(made->live_bytes - before, 32 << 20); /* All the tables take 69 MB. */
    }
}

GO_TEST(constants_that_depend_on_shapes_do_not_pile_up)
{
    with_counts(run_many_lengths);
}

static void run_with_one_weight(go_arena *arena, const counts *made)
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[n,40] x) => (y) { W = float[40,40000] y = MatMul(x, W) }");
    go_session *session = session_of(arena, model, 0);
    go_tensor *x = go_generate_feeds(arena, &(go_type){ GO_F32, 2, { 20, 40 } }, 1);
    go_session_run(session, x, 1, NULL);
    const size_t before = made->live_bytes;
    for (x->type.dim[0]--; x->type.dim[0] > 0; x->type.dim[0]--)
        go_session_run(session, x, 1, NULL);
    ck_assert_uint_lt(made->live_bytes - before, sizeof(float[40][40000]));
}

GO_TEST_EACH(plans_for_several_shapes_share_their_packed_weights, GO_N_ISAS)
{
    if (!go_isa_available(i))
        go_test_skip("this processor lacks the instruction set");
    setenv("GRAPHOPT_ISA", go_isas[i].name, 1);
    with_counts(run_with_one_weight);
}

static const go_plan *plan_after_runs(go_session *session, const go_tensor *x, int count)
{
    while (count--)
        go_session_run(session, x, 1, NULL);
    return go_session_prepare(session, x, 1).plan;
}

GO_TEST(a_size_with_no_range_gets_a_fresh_engine_s_plan_if_it_keeps_coming)
{
    const go_onnx_model *model = go_test_model(arena, NET);
    go_session *session = session_of(arena, model, 0);
    plan_after_runs(session, rows(arena, 20), 1);
    const go_tensor *one = rows(arena, 1);
    const go_plan *frugal = plan_after_runs(session, one, 1);
    ck_assert_ptr_eq(plan_after_runs(session, one, 40), frugal);
    const go_plan *settled = plan_after_runs(session, one, 40);
    ck_assert_ptr_ne(settled, frugal);
    ck_assert_ptr_eq(plan_after_runs(session, one, 200), settled);
    ck_assert_double_eq(settled->predicted_ns,
                        plan_after_runs(session_of(arena, model, 0), one, 1)->predicted_ns);
}

static const char *algorithm_for(go_arena *arena, go_session *session, const go_onnx_model *model,
                                 int n_rows)
{
    const go_tensor *x = go_generate_feeds(arena, &(go_type){ GO_F32, 2, { n_rows, 384 } }, 1);
    go_test_assert_close(go_session_run(session, x, 1, NULL),
                         go_reference_run(arena, model, x, 1, NULL));
    const go_plan *plan = go_session_prepare(session, x, 1).plan;
    ck_assert_int_eq(plan->steps.count, 1);
    return plan->steps.at[0].kernel.algorithm[0].name;
}

/* One row has a search of its own, and three are in the range of 24. The last case disables
 * something, so that its range must keep to the algorithms of its search. */
GO_TEST_EACH(few_rows_get_their_own_algorithm_for_weights_that_are_packed_already, 3)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(float[n,384] x) => (y) { H = float16[384,256] w = Cast<to=1>(H) y = MatMul(x, w) }");
    const go_target *target = go_test_target(arena);
    double *term_ns = go_cpu_state_of(target)->machine.term_ns;
    term_ns[GO_TERM_PAIRED] = term_ns[GO_TERM_STARVED] = term_ns[GO_TERM_FMA] / 4;
    term_ns[GO_TERM_DECODE] = 8 * term_ns[GO_TERM_FMA];
    const go_engine_options options = { .search = { .disabled = &(go_named_at){ "winograd" },
                                                    .n_disabled = i == 2 } };
    go_session *session =
        go_session_new(arena, go_engine_new(arena, model, target, &options), NULL);
    algorithm_for(arena, session, model, 23);
    ck_assert_str_eq(algorithm_for(arena, session, model, 24), "paired-decoded");
    ck_assert_str_eq(algorithm_for(arena, session, model, i ? 3 : 1),
                     i == 2 ? "paired-decoded" : "decoded");
}

static void count_declines(void *count, const char *message)
{
    *(int *)count += strstr(message, "sums much of them plainly") != NULL;
}

GO_TEST(a_range_says_only_once_that_the_guard_declines)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(float[1,96,32,n] x) => (y) { W = float[96,96,3,3] y = Conv<pads=[1,1,1,1]>(x, W) }");
    go_tensor x = go_test_tensor(arena, "float[1,96,32,40] {inf}");
    int *count = GO_NEW(arena, int, 1);
    go_frame frame;
    GO_TRY (&frame, (&(go_host){ .log = count_declines, .user = count })) {
        go_session *session = session_of(go_arena_new(), model, 0);
        for (; x.type.dim[3] > 34; x.type.dim[3]--)
            go_session_run(session, &x, 1, NULL);
    }
    ck_assert_int_eq(go_leave(&frame), GRAPHOPT_OK);
    ck_assert_int_eq(*count, 2); /* The first shape has a plan of its own. */
}

static void *into_buffer(void *user, int output, const go_type *type)
{
    ck_assert_int_eq(go_type_count(type), 2);
    return output == 1 ? user : NULL;
}

GO_TEST(an_output_goes_where_the_caller_says)
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[2] x) => (a, b) { a = Neg(x) b = Abs(a) }");
    const go_tensor x = go_test_tensor(arena, "float[2] {-1,2}");
    float buffer[2] = { 0 };
    const go_tensor *out = go_session_run(session_of(arena, model, 0), &x, 1,
                                          &(go_run_options){ buffer, into_buffer });
    ck_assert(out[1].data == buffer && buffer[0] == 1 && buffer[1] == 2);
    ck_assert(go_tensor_real(&out[0], 1) == -2);
}

GO_TEST(an_output_may_be_fed_to_the_next_run)
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[n] x) => (y) { t = Neg(x) y = Concat<axis=0>(t, x) }");
    go_session *session = session_of(arena, model, 0);
    go_tensor x = go_test_tensor(arena, "float[1] {1}");
    for (int run = 0; run < 3; run++)
        x = *go_session_run(session, &x, 1, NULL);
    const go_tensor want = go_test_tensor(arena, "float[8] {-1,1,1,-1,1,-1,-1,1}");
    go_test_assert_close(&x, &want);
}

GO_TEST(a_default_is_used_until_it_is_overridden)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float x, float w) => (y) { w = float {3} t = Mul(w, w) y = Add(x, t) }");
    go_session *session = session_of(arena, model, 0);
    const go_tensor feeds[] = { go_test_tensor(arena, "float {1}"),
                                go_test_tensor(arena, "float {5}") };
    for (int run = 0; run < 4; run++)
        ck_assert_double_eq(go_tensor_real(go_session_run(session, feeds, 1 + run % 2, NULL), 0),
                            run % 2 ? 26 : 10);
}

GO_TEST(a_wrong_feed_is_named_and_the_session_goes_on)
{
    const go_onnx_model *model = go_test_model(arena, NET);
    go_session *session = session_of(arena, model, 0);
    const go_tensor wrong = go_test_tensor(arena, "int32[2,8]"), *x = rows(arena, 2);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "'x' is int32[2,8], but the model takes float32[n,8]",
                    go_session_run(session, &wrong, 1, NULL));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_USAGE, "'x' is missing", go_session_run(session, NULL, 0, NULL));
    go_test_assert_close(go_session_run(session, x, 1, NULL),
                         go_reference_run(arena, model, x, 1, NULL));
}

/* Each fails where `k` is 0, and not where it is 1. */
static const struct {
    const char *body, *words;
} faults[] = {
    { "K = int64 {3} i = Sub(K, k) y = Gather(t, i)", "'Gather_y': gather: " },
    { "K = int64 {-4} i = Add(K, k) y = GatherElements(t, i)", "index -4 is out of range" },
    { "K = int64[1,1] {3} i = Sub(K, k) U = float[1] y = ScatterND(t, i, U)", "'ScatterND_y'" },
    { "K = int64 {7} y = Div(K, k)", "node 'Div_y': div: integer division by zero" },
    { "K = int64 {7} y = Mod(K, k)", "node 'Mod_y': mod: integer division by zero" },
    { "K = int64 {4} s = Sub(K, k) y = Reshape(t, s)", "node 'Reshape_y'" },
};

GO_TEST_EACH(a_fault_in_the_data_names_its_node_and_the_session_goes_on, GO_COUNT(faults))
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[3] x, int64[1] k) => (y) { t = Exp(x) %s }", faults[i].body);
    go_session *session = session_of(arena, model, 0);
    go_tensor *feeds = go_test_feeds(arena, model, NULL);
    go_tensor_set_int(&feeds[1], 0, 0);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, faults[i].words, go_session_run(session, feeds, 2, NULL));
    go_tensor_set_int(&feeds[1], 0, 1);
    go_test_assert_close(go_session_run(session, feeds, 2, NULL),
                         go_reference_run(arena, model, feeds, 2, NULL));
}

GO_TEST(a_ready_plan_runs_without_its_model)
{
    const go_onnx_model *model = go_test_model(arena, NET);
    const go_target *target = go_test_target(arena);
    const go_tensor *x = rows(arena, 4);
    const go_planned planned = go_plan_model(arena, model, &x->type, 1, target, NULL);
    ck_assert(planned.runnable);
    go_session *session =
        go_session_new(arena, go_engine_of_plan(arena, planned.plan, target), NULL);
    ck_assert_ptr_eq(go_session_prepare(session, x, 1).plan, planned.plan);
    go_test_assert_close(go_session_run(session, x, 1, NULL),
                         go_reference_run(arena, model, x, 1, NULL));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "the plan takes float32[4,8]",
                    go_session_run(session, rows(arena, 5), 1, NULL));
}

enum { N_THREADS = 4, N_SHAPES = 3 };

typedef struct shared {
    go_engine *engine;
    const go_tensor *x[N_SHAPES], *want[N_SHAPES];
} shared;

static void *run_on_thread(void *argument)
{
    const shared *work = argument;
    go_frame frame;
    GO_TRY (&frame, NULL) {
        go_session *session = go_session_new(go_arena_new(), work->engine, NULL);
        for (int run = 0; run < 30; run++) {
            const go_tensor *y = go_session_run(session, work->x[run % N_SHAPES], 1, NULL);
            GO_REQUIRE(go_tensor_error(y, work->want[run % N_SHAPES]) < 1e-5, "wrong");
        }
    }
    return go_leave(&frame) == GRAPHOPT_OK ? argument : NULL;
}

GO_TEST(threads_share_an_engine_that_evicts)
{
    const go_onnx_model *model = go_test_model(arena, NET);
    const go_target *target = go_target_open(arena, &(go_target_options){ .threads = 1 });
    shared work = { go_engine_new(arena, model, target, &(go_engine_options){ .most_plans = 1 }) };
    for (int j = 0; j < N_SHAPES; j++) {
        work.x[j] = rows(arena, j + 1);
        work.want[j] = go_reference_run(arena, model, work.x[j], 1, NULL);
    }
    pthread_t threads[N_THREADS];
    for (int j = 0; j < N_THREADS; j++)
        ck_assert_int_eq(pthread_create(&threads[j], NULL, run_on_thread, &work), 0);
    for (int j = 0; j < N_THREADS; j++) {
        void *result;
        pthread_join(threads[j], &result);
        ck_assert_ptr_nonnull(result);
    }
}

GO_TEST(a_device_that_is_not_known_is_refused)
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_USAGE, "no device 'cuda:x'",
                    go_target_open(arena, &(go_target_options){ "cuda:x" }));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_USAGE, "neither a file nor one of",
                    go_target_open(arena, &(go_target_options){ .profile = "abacus" }));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_USAGE, "not a profile for the device 'cuda'",
                    go_target_open(arena, &(go_target_options){ "cuda", "avx2" }));
}
