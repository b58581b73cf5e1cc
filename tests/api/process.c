/* What happens to a process that lives long: files change, it forks, and its user loses patience.
 */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/api.h"
#include "support/folder.h"
#include "support/model_text.h"

#define LAYERS                                                                                     \
    "(float[n,64] x) => (y) { W = float[64,64] V = float[64,64]"                                   \
    " m = MatMul(x, W) t = Tanh(m) y = MatMul(t, V) }"
/* Its table is large enough to be read where it lies. */
#define TABLE "(uint8[n] x) => (y) { T = uint8[512,4096] {7} i = Cast<to=7>(x) y = Gather(T, i) }"
#define HAS_CHANGED "has changed since it was loaded"

static void free_model(void *model)
{
    graphopt_model_free(model);
}

static const char *saved(go_arena *arena, const char *text)
{
    const char *path = go_format(arena, "%s/model.onnx", go_test_folder(arena));
    go_onnx_save(go_test_model(arena, "%s", text), path);
    return path;
}

static graphopt_model *loaded(go_arena *arena, const graphopt_host *host, const char *path)
{
    graphopt_model *model;
    GO_ASSERT_OK(graphopt_model_load(host, path, &model));
    go_arena_defer(arena, free_model, model);
    return model;
}

/* Cuts a file short, or changes its middle and keeps its size. */
static void spoil(const char *path, bool cut)
{
    const int fd = open(path, O_WRONLY | (cut ? O_TRUNC : 0));
    ck_assert_int_eq(pwrite(fd, "new!", 4, lseek(fd, 0, SEEK_END) / 2), 4);
    close(fd);
}

static graphopt_status run(graphopt_session *session, const go_tensor *x)
{
    const graphopt_tensor feed = go_test_public(NULL, x);
    return graphopt_session_run(session, &feed, 1, NULL, 0);
}

static void assert_gives(go_arena *arena, graphopt_session *session, const go_tensor *x,
                         const go_tensor *want)
{
    const go_tensor got = go_test_api_run(arena, session, x);
    ck_assert_double_le(go_tensor_error(&got, want), 1e-4);
}

GO_TEST_EACH(a_file_that_is_written_again_gives_old_answers_or_its_name, 4)
{
    const bool external = i / 2;
    const char *path = saved(arena, LAYERS);
    if (external)
        go_onnx_save_within(go_test_model(arena, LAYERS), path, 0);
    graphopt_model *model = loaded(arena, NULL, path), *rewritten;
    graphopt_plan *plan = go_test_api_plan(arena, model, GO_OPTIONS("threads=1")), *other_plan;
    graphopt_session *session = go_test_api_session(arena, model);
    const go_tensor x = go_test_tensor(arena, "float[2,64]");
    const go_tensor other = go_test_tensor(arena, "float[99,64]");
    const go_tensor want = go_test_api_run(arena, session, &x);

    spoil(external ? go_format(arena, "%s.data", path) : path, i % 2);
    const char *words = external ? "model.onnx.data' " HAS_CHANGED : "model.onnx' " HAS_CHANGED;
    const char *folder = go_test_folder(arena), *copy = go_format(arena, "%s/copy", folder);
    graphopt_engine *engine;
    graphopt_bytes *bytes;
    GO_ASSERT_STATUS(run(session, &other), GRAPHOPT_ERR_INVALID, words);
    assert_gives(arena, session, &x, &want);
    GO_ASSERT_STATUS(graphopt_engine_of_plan(plan, &engine), GRAPHOPT_ERR_INVALID, words);
    GO_ASSERT_STATUS(graphopt_plan_new(model, GO_OPTIONS("threads=1"), &other_plan),
                     GRAPHOPT_ERR_INVALID, words);
    GO_ASSERT_STATUS(graphopt_model_rewrite(model, NULL, &rewritten), GRAPHOPT_ERR_INVALID, words);
    GO_ASSERT_STATUS(graphopt_model_serialize(model, &bytes), GRAPHOPT_ERR_INVALID, words);
    GO_ASSERT_STATUS(graphopt_model_save(model, copy), GRAPHOPT_ERR_INVALID, words);
    GO_ASSERT_STATUS(graphopt_plan_save(plan, copy), GRAPHOPT_ERR_INVALID, words);
    ck_assert_str_eq(go_test_listing(arena, folder), "");
}

static void close_descriptor(void *fd)
{
    close(*(int *)fd);
}

GO_TEST_EACH(a_file_that_is_replaced_is_no_change, 2)
{
    for (int k = 0; k < 200 * i; k++) /* With so many open, files are watched by name. */
        go_arena_defer(arena, close_descriptor, go_copy(arena, &(int){ dup(2) }, sizeof(int)));
    const char *path = saved(arena, LAYERS);
    graphopt_model *model = loaded(arena, NULL, path);
    const go_tensor x = go_test_tensor(arena, "float[2,64]");
    const go_tensor want = go_test_api_reference(arena, model, &x);
    go_onnx_save(go_test_model(arena, "(float[1] x) => (x) {}"), path);
    assert_gives(arena, go_test_api_session(arena, model), &x, &want);

    model = loaded(arena, NULL, path);
    spoil(path, false);
    GO_ASSERT_STATUS(graphopt_model_check(model), GRAPHOPT_ERR_INVALID, HAS_CHANGED);
}

static void free_plan(void *plan)
{
    graphopt_plan_free(plan);
}

GO_TEST_EACH(a_run_that_reads_a_changed_file_names_it, 4)
{
    const char *path = saved(arena, TABLE);
    graphopt_model *model = loaded(arena, NULL, path);
    graphopt_session *session = go_test_api_session(arena, model);
    if (i / 2) {
        graphopt_plan *plan = go_test_api_plan(arena, model, GO_OPTIONS("dim=n=2"));
        path = go_format(arena, "%s.plan", path);
        GO_ASSERT_OK(graphopt_plan_save(plan, path));
        GO_ASSERT_OK(graphopt_plan_load(NULL, path, GO_OPTIONS("threads=1"), &plan));
        go_arena_defer(arena, free_plan, plan);
        session = go_test_plan_session(arena, plan);
    }
    const go_tensor x = go_test_tensor(arena, "uint8[2] {3, 255}");
    GO_ASSERT_OK(run(session, &x));
    spoil(path, i % 2);
    GO_ASSERT_STATUS(run(session, &x), GRAPHOPT_ERR_INVALID,
                     i / 2 ? "plan' " HAS_CHANGED : "onnx' " HAS_CHANGED);
}

/* The guard keeps a huge input from Winograd's algorithm, and only then are the plain weights read.
 * If that has happened before the file changes, they are not read again. */
GO_TEST_EACH(weights_that_only_hostile_values_need_are_read_when_those_come, 2)
{
    const char *path = saved(arena, "(float[1,256,12,12] x) => (y) { W = float[232,256,3,3]"
                                    " y = Conv<pads=[1,1,1,1]>(x, W) }");
    graphopt_model *model = loaded(arena, NULL, path);
    graphopt_session *session = go_test_api_session(arena, model);
    graphopt_session *exact = go_test_plan_session(
        arena, go_test_api_plan(arena, model, GO_OPTIONS("threads=1", "exact=1")));
    const go_tensor x = go_test_tensor(arena, "float[1,256,12,12]");
    const go_tensor hostile = go_test_tensor(arena, "float[1,256,12,12]");
    ((float *)hostile.data)[0] = ((float *)hostile.data)[12 * 12 - 1] = 1e9F;
    const go_tensor want = go_test_api_run(arena, exact, &x);
    const go_tensor want_hostile = go_test_api_run(arena, exact, &hostile);

    assert_gives(arena, session, &x, &want);
    if (i)
        assert_gives(arena, session, &hostile, &want_hostile);
    spoil(path, true);
    if (i) {
        const go_tensor got = go_test_api_run(arena, session, &hostile);
        for (int at = 2; at < 232 * 12 * 12; at += 12 * 12) /* Beside the huge input's reach. */
            ck_assert_float_eq_tol(((float *)got.data)[at], ((float *)want_hostile.data)[at], 1e-2);
    } else {
        GO_ASSERT_STATUS(run(session, &hostile), GRAPHOPT_ERR_INVALID, "model.onnx' " HAS_CHANGED);
    }
    assert_gives(arena, session, &x, &want);
}

static bool cut_when_packing(void *path, const char *task, double fraction)
{
    if (!strcmp(task, "packing weights") && fraction == 0)
        spoil(path, true);
    return true;
}

GO_TEST(a_file_may_be_cut_short_while_it_is_read)
{
    const char *path = saved(arena, LAYERS);
    const graphopt_host host = { sizeof host, (void *)path, .progress = cut_when_packing };
    const go_tensor x = go_test_tensor(arena, "float[2,64]");
    GO_ASSERT_STATUS(run(go_test_api_session(arena, loaded(arena, &host, path)), &x),
                     GRAPHOPT_ERR_INVALID, "model.onnx' " HAS_CHANGED);
}

static int status_of(pid_t child)
{
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}

static void exit_with_9(int number)
{
    _exit(number == SIGBUS ? 9 : 1);
}

GO_TEST_EACH(a_fault_in_the_hosts_own_file_is_the_hosts, 2)
{
    const char *path = saved(arena, LAYERS), *own = saved(arena, LAYERS);
    void (*const handler)(int) = i ? exit_with_9 : SIG_DFL;
    signal(SIGBUS, handler);
    go_arena *holder = go_arena_new();
    loaded(holder, NULL, path);
    const pid_t child = fork();
    if (!child) {
        const volatile char *at = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, open(own, O_RDONLY), 0);
        _exit(truncate(own, 0) ? 1 : *at);
    }
    const int status = status_of(child);
    ck_assert(i ? WEXITSTATUS(status) == 9 : WTERMSIG(status) == SIGBUS);
    go_arena_free(holder);
    ck_assert(signal(SIGBUS, SIG_DFL) == handler);
}

/* A thread whose first run stops at one task, until it is told to go on. */
typedef struct warming {
    const char *_Atomic task;
    sem_t reached, resumed;
    graphopt_session *session;
    go_tensor x;
    graphopt_status status;
    bool impatient;
} warming;

static bool pause_at_task(void *user, const char *task, double fraction)
{
    static _Thread_local bool is_warming;
    warming *w = user;
    (void)fraction;
    if (w->task && !strcmp(task, w->task)) {
        is_warming = true;
        w->task = NULL;
        sem_post(&w->reached);
        sem_wait(&w->resumed);
    }
    return is_warming || !w->impatient;
}

static void *warm_up(void *user)
{
    warming *w = user;
    w->status = run(w->session, &w->x);
    return NULL;
}

static void free_session(void *session)
{
    graphopt_session_free(session);
}

/* Returns a second session of the engine that the thread has stopped in. */
static graphopt_session *start_warming(go_arena *arena, warming *w, pthread_t *thread)
{
    const graphopt_host host = { sizeof host, w, .progress = pause_at_task };
    graphopt_engine *engine;
    graphopt_session *second;
    GO_ASSERT_OK(graphopt_engine_new(loaded(arena, &host, saved(arena, LAYERS)),
                                     GO_OPTIONS("threads=1"), &engine));
    GO_ASSERT_OK(graphopt_session_new(engine, &w->session));
    GO_ASSERT_OK(graphopt_session_new(engine, &second));
    graphopt_engine_free(engine);
    go_arena_defer(arena, free_session, w->session);
    go_arena_defer(arena, free_session, second);
    w->x = go_test_tensor(arena, "float[2,64]");
    sem_init(&w->reached, 0, 0);
    sem_init(&w->resumed, 0, 0);
    ck_assert_int_eq(pthread_create(thread, NULL, warm_up, w), 0);
    sem_wait(&w->reached);
    return second;
}

static void finish_warming(warming *w, pthread_t thread)
{
    sem_post(&w->resumed);
    pthread_join(thread, NULL);
    ck_assert_int_eq(w->status, GRAPHOPT_OK);
}

GO_TEST_EACH(a_child_runs_though_a_thread_was_planning_or_packing, 2)
{
    warming w = { i ? "packing weights" : "extracting" };
    pthread_t thread;
    graphopt_session *session = start_warming(arena, &w, &thread);
    const go_tensor want = go_test_api_reference(arena, go_test_api_model(arena, LAYERS), &w.x);
    const pid_t child = fork();
    if (!child) {
        signal(SIGALRM, SIG_DFL);
        alarm(30);
        if (run(session, &w.x) != GRAPHOPT_OK)
            _exit(1);
        const go_tensor got = { want.type, graphopt_session_output(session, 0)->data };
        _exit(go_tensor_error(&got, &want) <= 1e-4 ? 0 : 2);
    }
    ck_assert_int_eq(status_of(child), 0);
    finish_warming(&w, thread);
    assert_gives(arena, session, &w.x, &want);
}

GO_TEST(the_wait_for_another_threads_plan_can_be_cancelled)
{
    warming w = { "extracting" };
    pthread_t thread;
    graphopt_session *session = start_warming(arena, &w, &thread);
    w.impatient = true;
    GO_ASSERT_STATUS(run(session, &w.x), GRAPHOPT_ERR_CANCELLED, "cancelled");
    finish_warming(&w, thread);
}

static bool unless_armed(void *armed, const char *task, double fraction)
{
    (void)task, (void)fraction;
    return !*(bool *)armed;
}

static void slowly(void *armed, int count, void (*work)(void *, int), void *argument)
{
    if (*(bool *)armed)
        usleep(50000);
    while (count--)
        work(argument, count);
}

GO_TEST_EACH(a_run_is_cancelled_once_the_interval_has_passed, 2)
{
    bool armed = false;
    const graphopt_host host = { sizeof host, &armed, .progress = unless_armed, .parallel = slowly,
                                 .progress_interval_ms = i ? 1e9 : 1 };
    const char *path =
        saved(arena, "(float[512,256] x) => (y) { W = float[256,256] m = MatMul(x, W)"
                     " t = Transpose(m) y = MatMul(t, x) }");
    graphopt_engine *engine;
    graphopt_session *session;
    GO_ASSERT_OK(graphopt_engine_new(loaded(arena, &host, path),
                                     GO_OPTIONS("threads=2", "search=0"), &engine));
    GO_ASSERT_OK(graphopt_session_new(engine, &session));
    graphopt_engine_free(engine);
    go_arena_defer(arena, free_session, session);
    const go_tensor x = go_test_tensor(arena, "float[512,256]");
    const go_tensor want = go_test_api_run(arena, session, &x);
    armed = true;
    ck_assert_int_eq(run(session, &x), i ? GRAPHOPT_OK : GRAPHOPT_ERR_CANCELLED);
    armed = false;
    assert_gives(arena, session, &x, &want);
}
