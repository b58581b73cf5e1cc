/* What the library owes the process that it lives in. */
#include <dirent.h>
#include <fenv.h>
#include <float.h>
#include <stdio.h>
#include <unistd.h>

#include "support/api.h"
#include "support/folder.h"
#include "support/model_text.h"

/* Loads, plans, saves, loads the plan and runs it, and frees each handle as soon as it may. */
static graphopt_status whole_life(const graphopt_host *host, go_bytes onnx, const char *path,
                                  const go_tensor *x)
{
    graphopt_model *model;
    graphopt_plan *plan = NULL, *loaded = NULL;
    graphopt_engine *engine = NULL;
    graphopt_session *session = NULL;
    const graphopt_tensor feed = go_test_public(NULL, x);
    graphopt_status status = graphopt_model_parse(host, onnx.at, onnx.size, GRAPHOPT_COPY, &model);
    status = status ? status : graphopt_plan_new(model, GO_OPTIONS("threads=2"), &plan);
    for (int from_file = 0; from_file < 2; from_file++) {
        if (from_file) {
            status = status ? status : graphopt_plan_save(plan, path);
            status =
                status ? status : graphopt_plan_load(host, path, GO_OPTIONS("threads=2"), &loaded);
            status = status ? status : graphopt_engine_of_plan(loaded, &engine);
            graphopt_plan_free(plan);
            graphopt_plan_free(loaded);
        } else {
            status = status ? status : graphopt_engine_new(model, GO_OPTIONS("threads=2"), &engine);
            graphopt_model_free(model);
        }
        status = status ? status : graphopt_session_new(engine, &session);
        graphopt_engine_free(engine);
        status = status ? status : graphopt_session_run(session, &feed, 1, NULL, 0);
        graphopt_session_free(session);
        engine = NULL;
        session = NULL;
    }
    return status;
}

static go_bytes small_model(go_arena *arena)
{
    return go_onnx_serialize(
        arena,
        go_test_model(
            arena,
            "(float[1,2,4,4] x) => (y) { W = float[3,2,3,3]  c = Conv(x, W)  y = Softmax(c) }"));
}

GO_TEST(any_allocation_may_fail_and_nothing_is_left)
{
    enum { MOST_TRIALS = 150 };
    const go_bytes onnx = small_model(arena);
    const go_tensor x = go_test_tensor(arena, "float[1,2,4,4]");
    const char *path = go_format(arena, "%s/plan", go_test_folder(arena));
    go_test_heap heap = { 0 };
    const graphopt_host host = go_test_host(&heap);
    GO_ASSERT_OK(whole_life(&host, onnx, path, &x));
    ck_assert_int_eq(heap.live, 0);
    const long calls = heap.calls;
    ck_assert_int_gt(calls, 10);
    for (heap.refuse = 1; heap.refuse <= calls; heap.refuse += 1 + calls / MOST_TRIALS) {
        heap.calls = 0;
        GO_ASSERT_STATUS(whole_life(&host, onnx, path, &x), GRAPHOPT_ERR_NOMEM, "memory");
        ck_assert_int_eq(heap.live, 0);
    }
}

static int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    ck_assert_ptr_nonnull(listing);
    int count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

/* The lines of a file that hold `words`. */
static int count_lines(const char *path, const char *words)
{
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, file);)
        count += strstr(line, words) != NULL;
    fclose(file);
    return count;
}

/* Waits, since the kernel lists a thread for a moment after it has been joined. */
static void assert_threads(int count)
{
    for (int tries = 0; tries < 5000 && count_entries("/proc/self/task") != count; tries++)
        usleep(1000);
    ck_assert_int_eq(count_entries("/proc/self/task"), count);
}

GO_TEST(two_hundred_lives_leave_no_memory_file_mapping_or_thread)
{
    const go_bytes onnx = small_model(arena);
    const go_tensor x = go_test_tensor(arena, "float[1,2,4,4]");
    const char *folder = go_test_folder(arena), *path = go_format(arena, "%s/plan", folder);
    go_test_heap heap = { 0 };
    const graphopt_host host = go_test_host(&heap);
    const int files = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    for (int life = 0; life < 200; life++)
        GO_ASSERT_OK(whole_life(&host, onnx, path, &x));
    ck_assert_int_eq(heap.live, 0);
    ck_assert_int_eq(count_entries("/proc/self/fd"), files);
    ck_assert_int_eq(count_lines("/proc/self/maps", folder), 0);
    assert_threads(threads);
}

GO_TEST_EACH(a_repeated_run_allocates_nothing, GO_TEST_NETWORKS)
{
    go_test_heap *heap = GO_NEW(arena, go_test_heap, 1);
    const graphopt_host host = go_test_host(heap);
    graphopt_session *session = go_test_api_session(arena, go_test_network(arena, &host, i));
    const go_tensor x = go_test_network_input(arena, i, 1);
    const graphopt_tensor feed = go_test_public(NULL, &x);
    go_test_api_run(arena, session, &x);
    const long calls = heap->calls;
    GO_ASSERT_OK(graphopt_session_prepare(session, &feed, 1));
    go_test_api_run(arena, session, &x);
    ck_assert_int_eq(heap->calls, calls);
}

static int count_awake_threads(go_arena *arena)
{
    DIR *tasks = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(tasks);
    int awake = 0;
    for (const struct dirent *task; (task = readdir(tasks));)
        if (*task->d_name != '.')
            awake += count_lines(go_format(arena, "/proc/self/task/%s/status", task->d_name),
                                 "State:\tR");
    closedir(tasks);
    return awake;
}

/* Enough work that it is worth sharing among threads. */
static graphopt_session *wide_session(go_arena *arena, const graphopt_host *host, go_tensor *x)
{
    const go_bytes onnx = go_onnx_serialize(
        arena, go_test_model(arena, "(float[256,256] x) => (y) { t = MatMul(x, x)  y = Relu(t) }"));
    graphopt_model *model;
    GO_ASSERT_OK(graphopt_model_parse(host, onnx.at, onnx.size, GRAPHOPT_BORROW, &model));
    graphopt_session *session = go_test_api_session(arena, model);
    graphopt_model_free(model);
    *x = go_test_tensor(arena, "float[256,256]");
    return session;
}

GO_TEST(idle_threads_go_to_sleep)
{
    const int before = count_entries("/proc/self/task");
    go_tensor x;
    go_test_api_run(arena, wide_session(arena, NULL, &x), &x);
    ck_assert_int_gt(count_entries("/proc/self/task"), before);
    for (int tries = 0; tries < 5000 && count_awake_threads(arena) > 1; tries++)
        usleep(1000);
    ck_assert_int_eq(count_awake_threads(arena), 1);
}

static void one_after_another(void *calls, int count, void (*work)(void *, int), void *argument)
{
    ++*(int *)calls;
    while (count--)
        work(argument, count);
}

GO_TEST(a_host_lends_its_threads_and_the_session_starts_none)
{
    const int before = count_entries("/proc/self/task");
    int calls = 0;
    go_tensor x;
    const graphopt_host host = { sizeof host, &calls, .parallel = one_after_another };
    const go_tensor got = go_test_api_run(arena, wide_session(arena, &host, &x), &x);
    ck_assert_int_gt(calls, 0);
    assert_threads(before);
    const go_tensor want = go_test_api_run(arena, wide_session(arena, NULL, &x), &x);
    ck_assert_double_eq(go_tensor_error(&got, &want), 0);
}

static bool count_down(void *left, const char *task, double fraction)
{
    ck_assert(*task && fraction >= 0 && fraction <= 1);
    return !strcmp(task, "working") || (*(int *)left)-- != 0; /* That one comes by the clock. */
}

GO_TEST(the_host_may_cancel_and_then_try_again)
{
    int left = -1;
    const graphopt_host host = { sizeof host, &left, .progress = count_down };
    graphopt_model *model = go_test_network(arena, &host, GO_TEST_ENCODER);
    const go_tensor x = go_test_network_input(arena, GO_TEST_ENCODER, 1);
    const go_tensor want = go_test_api_run(arena, go_test_api_session(arena, model), &x);
    const int reports = -1 - left;
    ck_assert_int_gt(reports, 1);
    for (int third = 0; third <= 3; third++) {
        graphopt_session *session = go_test_api_session(arena, model);
        const graphopt_tensor feed = go_test_public(NULL, &x);
        left = (reports - 1) * third / 3;
        GO_ASSERT_STATUS(graphopt_session_run(session, &feed, 1, NULL, 0), GRAPHOPT_ERR_CANCELLED,
                         "cancelled");
        const go_tensor got = go_test_api_run(arena, session, &x);
        ck_assert_double_eq(go_tensor_error(&got, &want), 0);
    }
}

static void note_assumption(void *noted, const char *message)
{
    *(bool *)noted |= strstr(message, "batch=1") != NULL;
}

GO_TEST(an_assumed_size_is_logged)
{
    bool noted = false;
    const graphopt_host host = { sizeof host, &noted, .log = note_assumption };
    go_test_api_plan(arena, go_test_network(arena, &host, GO_TEST_ENCODER), GO_OPTIONS("search=0"));
    ck_assert(noted);
}

GO_TEST(the_callers_floating_point_mode_is_neither_used_nor_changed)
{
    graphopt_model *model = go_test_network(arena, NULL, GO_TEST_ENCODER);
    const go_tensor x = go_test_network_input(arena, GO_TEST_ENCODER, 1);
    const go_tensor want = go_test_api_run(arena, go_test_api_session(arena, model), &x);
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    const go_tensor got = go_test_api_run(arena, go_test_api_session(arena, model), &x);
    ck_assert_int_eq(fetestexcept(FE_ALL_EXCEPT), 0);
    ck_assert_int_eq(fegetround(), FE_UPWARD);
    volatile float smallest = FLT_MIN;
    ck_assert(smallest / 4 * 4 == FLT_MIN); /* Denormal numbers are not flushed. */
    fesetround(FE_TONEAREST);
    ck_assert_double_eq(go_tensor_error(&got, &want), 0);
}
