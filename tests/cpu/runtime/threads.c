/* The thread pool: every task runs once, whoever is there to run it. */
#include "backends/cpu/runtime/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"

enum { MOST_TASKS = 40, MOST_THREADS = 64, JOBS = 300 };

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

typedef struct roll {
    atomic_int begun[MOST_THREADS], ran[MOST_THREADS], before_beginning;
} roll;

static void note_beginning(const void *argument, const go_cpu_worker *worker)
{
    atomic_fetch_add(&((roll *)argument)->begun[worker->thread], 1);
}

static void note_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)index;
    roll *r = (roll *)argument;
    atomic_fetch_add(&r->before_beginning, !atomic_load(&r->begun[worker->thread]));
    atomic_fetch_add(&r->ran[worker->thread], 1);
    sched_yield();
}

GO_TEST_EACH(only_the_team_takes_part_and_each_of_it_begins_once, 2)
{
    const int threads = i ? MOST_THREADS : 5;
    go_cpu_pool *pool = go_cpu_pool_new(arena, threads, NULL);
    for (int job = 0; job < JOBS / (1 + 4 * i); job++) {
        const int team = 1 + job * 7 % threads, n_tasks = job % 3 ? team + job % 11 : 3 * team;
        roll r = { 0 };
        go_cpu_run_job(go_cpu_pool_worker(pool, 0),
                       &(go_cpu_job){ n_tasks, team, note_beginning, note_task, &r });
        int ran = 0;
        for (int thread = 0; thread < MOST_THREADS; thread++) {
            ran += r.ran[thread];
            if (r.begun[thread] != (r.ran[thread] > 0) || (thread >= team && r.ran[thread]))
                ck_abort_msg("thread %d of a team of %d began %d times", thread, team,
                             r.begun[thread]);
        }
        ck_assert(ran == n_tasks && !r.before_beginning);
    }
}

static void wait_for_all(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)index, (void)worker;
    pthread_barrier_wait((pthread_barrier_t *)argument);
}

/* No kernel's tasks wait so. These end only if every thread of the team turns up. */
GO_TEST(sleepers_are_woken_for_their_team)
{
    go_cpu_pool *pool = go_cpu_pool_new(arena, 6, NULL);
    for (int team = 2; team <= 6; team += 2) {
        pthread_barrier_t all;
        ck_assert_int_eq(pthread_barrier_init(&all, NULL, (unsigned)team), 0);
        usleep(30000);
        go_cpu_run_job(go_cpu_pool_worker(pool, 0),
                       &(go_cpu_job){ team, team, NULL, wait_for_all, &all });
        ck_assert_int_eq(pthread_barrier_destroy(&all), 0);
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

static void count_the_team(void *user, int count, void (*work)(void *argument, int index),
                           void *argument)
{
    *(int *)user = count;
    for (int k = 0; k < count; k++)
        work(argument, k);
}

GO_TEST(a_host_is_asked_for_no_more_threads_than_the_team)
{
    int asked = 0;
    go_cpu_pool *pool =
        go_cpu_pool_new(arena, MOST_THREADS, &(go_lent_threads){ &asked, count_the_team });
    roll r = { 0 };
    go_cpu_run_job(go_cpu_pool_worker(pool, 0),
                   &(go_cpu_job){ MOST_TASKS, 12, note_beginning, note_task, &r });
    ck_assert_int_eq(asked, 12);
    ck_assert_int_eq(r.ran[0], MOST_TASKS);
}

/* In a large team, it is the caller who finds the tasks of threads that never come. */
GO_TEST_EACH(a_forked_child_does_the_work_alone, 2)
{
    go_cpu_pool *pool = go_cpu_pool_new(arena, i ? 24 : 3, NULL);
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
