/* Many threads on one model, plan or engine. CI also runs this under ThreadSanitizer. */
#include <pthread.h>

#include "support/api.h"
#include "support/model_text.h"

enum { THREADS = 8, BATCHES = 3 };

static const char *const block = "(float[n,2,6,6] x) => (y) {"
                                 "  W = float[4,2,3,3]  V = float[64,5]"
                                 "  c = Conv(x, W)  r = Relu(c)  f = Flatten(r)  m = MatMul(f, V)"
                                 "  y = Softmax(m) }";

typedef struct shared {
    graphopt_model *model;
    graphopt_engine *engine; /* Or NULL, for each thread to make its own. */
    int runs, batches;
    go_tensor x[BATCHES], want[BATCHES];
    atomic_int turn, equal;
} shared;

static void *work(void *argument)
{
    shared *all = argument;
    graphopt_engine *own = NULL;
    graphopt_session *session = NULL;
    if (all->engine ||
        graphopt_engine_new(all->model, GO_OPTIONS("threads=2"), &own) == GRAPHOPT_OK)
        graphopt_session_new(own ? own : all->engine, &session);
    int equal = 0;
    for (int run = 0, first = all->turn++; session && run < all->runs; run++) {
        const int which = (first + run) % all->batches;
        const graphopt_tensor feed = go_test_public(NULL, &all->x[which]);
        if (graphopt_session_run(session, &feed, 1, NULL, 0) != GRAPHOPT_OK)
            break;
        const graphopt_tensor *got = graphopt_session_output(session, 0);
        equal += !memcmp(got->data, all->want[which].data, graphopt_tensor_bytes(got));
    }
    all->equal += equal;
    graphopt_session_free(session);
    graphopt_engine_free(own);
    return NULL;
}

static void assert_same_bits(go_arena *arena, shared *all, const char *model, const char *sizes)
{
    graphopt_session *alone = go_test_api_session(arena, go_test_api_model(arena, model));
    for (int b = 0; b < all->batches; b++) {
        all->x[b] = go_test_tensor(arena, go_format(arena, "float[%d,%s]", b + 1, sizes));
        all->want[b] = go_test_api_run(arena, alone, &all->x[b]);
    }
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, work, all), 0);
    for (int t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
    ck_assert_int_eq(all->equal, THREADS * all->runs);
    graphopt_engine_free(all->engine);
}

GO_TEST(eight_threads_run_one_plan_a_thousand_times_each)
{
    shared all = { .runs = 1000, .batches = 1 };
    graphopt_plan *plan =
        go_test_api_plan(arena, go_test_api_model(arena, block), GO_OPTIONS("threads=2"));
    GO_ASSERT_OK(graphopt_engine_of_plan(plan, &all.engine));
    assert_same_bits(arena, &all, block, "2,6,6");
}

GO_TEST(threads_share_an_engine_that_plans_and_forgets_as_they_run)
{
    shared all = { .runs = 6, .batches = BATCHES };
    GO_ASSERT_OK(graphopt_engine_new(go_test_api_model(arena, block),
                                     GO_OPTIONS("threads=2", "plans=2"), &all.engine));
    assert_same_bits(arena, &all, block, "2,6,6");
}

GO_TEST(threads_share_a_model_and_each_session_has_threads_of_its_own)
{
    const char *const wide =
        "(float[n,96,128] x) => (y) { W = float[128,128]  t = MatMul(x, W)  y = Softmax(t) }";
    shared all = { .model = go_test_api_model(arena, wide), .runs = 2, .batches = 1 };
    assert_same_bits(arena, &all, wide, "96,128");
}
