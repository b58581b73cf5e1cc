/* The thread pool: every task runs once, whoever is there to run it. */
#include "backends/cpu/runtime/threads.h"

#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"

enum { MOST_TASKS = 40, JOBS = 300 };

static void count_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)worker;
    atomic_fetch_add((atomic_int *)argument + index, 1);
}

static bool runs_each_task_once(go_cpu_pool *pool, int n_tasks)
{
    atomic_int counts[MOST_TASKS] = { 0 };
    go_cpu_parallel(go_cpu_pool_worker(pool, 0), n_tasks, count_task, counts);
    for (int k = 0; k < MOST_TASKS; k++)
        if (atomic_load(&counts[k]) != (k < n_tasks))
            return false;
    return true;
}

GO_TEST_EACH(each_task_runs_once_on_threads_that_spin_or_sleep, 5)
{
    go_cpu_pool *pool = go_cpu_pool_new(arena, i + 1, NULL);
    for (int job = 0; job < JOBS; job++) {
        ck_assert(runs_each_task_once(pool, job % MOST_TASKS));
        if (job % 100 == 0)
            usleep(3000);
    }
}

static void run_backwards(void *user, int count, void (*work)(void *argument, int index),
                          void *argument)
{
    ++*(int *)user;
    while (count--)
        work(argument, count);
}

GO_TEST(lent_threads_may_run_one_after_another)
{
    int calls = 0;
    go_cpu_pool *pool = go_cpu_pool_new(arena, 4, &(go_lent_threads){ &calls, run_backwards });
    ck_assert(runs_each_task_once(pool, 3) && runs_each_task_once(pool, MOST_TASKS));
    ck_assert_int_eq(calls, 2);
}

GO_TEST(a_forked_child_does_the_work_alone)
{
    go_cpu_pool *pool = go_cpu_pool_new(arena, 3, NULL);
    const pid_t child = fork();
    if (!child)
        _exit(!runs_each_task_once(pool, MOST_TASKS));
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

static bool refuse(void *user, const char *task, double fraction)
{
    (void)user, (void)task, (void)fraction;
    return false;
}

static void slow_task(const void *count, int64_t index, const go_cpu_worker *worker)
{
    (void)index, (void)worker;
    atomic_fetch_add((atomic_int *)count, 1);
    usleep(1000);
}

GO_TEST_EACH(a_cancelled_job_leaves_its_other_tasks, 2)
{
    enum { TASKS = 20000 };
    static atomic_int count;
    go_cpu_pool *pool = go_cpu_pool_new(arena, 1 + 2 * i, NULL);
    const go_host host = { .progress = refuse, .progress_gap_ns = 1, .polled = true };
    go_frame frame;
    count = 0;
    GO_TRY (&frame, &host)
        go_cpu_parallel(go_cpu_pool_worker(pool, 0), TASKS, slow_task, &count);
    ck_assert_int_eq(go_leave(&frame), GRAPHOPT_ERR_CANCELLED);
    ck_assert_int_lt(count, TASKS);
    ck_assert(runs_each_task_once(pool, MOST_TASKS));
}
