/* Each thread has a range of a job's tasks, in one atomic word. It takes from the front of its own,
 * and then from the back of the others'. A job ends when its tasks do, not when every thread has
 * reported, so a thread that is asleep or has lost its core holds nobody up.
 *
 * A thread reads the job only after it has claimed a task. The job cannot end, and so cannot be
 * replaced, until that thread has counted the task as done. */
#include "backends/cpu/runtime/threads.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "backends/cpu/simd/float_mode.h"
#include "base/clock.h"
#include "base/thread.h"

enum {
    SPINS_PER_YIELD = 256,
    SPIN_NS = 500000 /* Outlasts the gaps within a run; waking a sleeper takes a tenth of it. */
};

typedef struct member {
    _Alignas(2 * GO_CACHE_LINE_BYTES) _Atomic uint64_t range; /* next << 32 | end */
    _Alignas(GO_CACHE_LINE_BYTES) go_cpu_worker worker;
    pthread_t thread;
} member;

typedef struct job {
    go_cpu_task *task;
    const void *argument;
    int64_t first; /* Added to the numbers in the ranges. */
    go_float_mode mode;
    const go_frame *frame; /* The caller's. Only the thread that is in it asks the host. */
} job;

struct go_cpu_pool {
    job job;
    atomic_bool cancelled; /* The job's remaining tasks are counted as done, and not run. */
    _Atomic int64_t unfinished;
    _Alignas(GO_CACHE_LINE_BYTES) member *members;
    int threads, started;
    go_lent_threads lent;
    pid_t process; /* A forked child has none of the threads, and does their work itself. */
    atomic_bool closing;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
};

static bool has_tasks(uint64_t range)
{
    return range >> 32 < (uint32_t)range;
}

/* A task's number, or -1. */
static int64_t claim(member *from, bool front)
{
    uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
    while (has_tasks(range)) {
        const uint64_t rest = front ? range + ((uint64_t)1 << 32) : range - 1;
        if (atomic_compare_exchange_weak(&from->range, &range, rest))
            return front ? (int64_t)(range >> 32) : (uint32_t)rest;
    }
    return -1;
}

static void work(void *argument, int thread)
{
    go_cpu_pool *pool = argument;
    const go_float_mode own_mode = go_float_mode_get();
    const go_frame *own_frame = go_current_frame();
    int64_t done = 0;
    for (int i = 0; i < pool->threads; i++) {
        member *from = &pool->members[(thread + i) % pool->threads];
        for (int64_t index; (index = claim(from, i == 0)) >= 0; done++) {
            if (!done)
                go_float_mode_set(pool->job.mode);
            else if (own_frame == pool->job.frame && go_is_cancelled())
                atomic_store_explicit(&pool->cancelled, true, memory_order_relaxed);
            if (!atomic_load_explicit(&pool->cancelled, memory_order_relaxed))
                pool->job.task(pool->job.argument, pool->job.first + index,
                               &pool->members[thread].worker);
        }
    }
    if (done) {
        go_float_mode_set(own_mode);
        atomic_fetch_sub_explicit(&pool->unfinished, done, memory_order_release);
    }
}

/* One turn of a wait. Returns true now and then, after letting any other thread have the core. */
static bool relax(unsigned turn)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    return turn % SPINS_PER_YIELD == 0 && sched_yield() == 0;
}

static bool is_wanted(member *self)
{
    return has_tasks(atomic_load(&self->range)) || atomic_load(&self->worker.pool->closing);
}

static void await_work(go_cpu_pool *pool, member *self)
{
    double since_ns = 0;
    for (unsigned turn = 1; !is_wanted(self); turn++) {
        if (!relax(turn))
            continue;
        const double now_ns = go_now_ns();
        since_ns = since_ns ? since_ns : now_ns;
        if (now_ns - since_ns < SPIN_NS)
            continue;
        pthread_mutex_lock(&pool->lock);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!is_wanted(self))
            pthread_cond_wait(&pool->wake, &pool->lock);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->lock);
        since_ns = 0; /* Even if its tasks were taken as it woke, more are likely to follow. */
    }
}

static void *thread_main(void *argument)
{
    member *self = argument;
    go_cpu_pool *pool = self->worker.pool;
    for (await_work(pool, self); !atomic_load(&pool->closing); await_work(pool, self))
        work(pool, self->worker.thread);
    return NULL;
}

static void wake_sleepers(go_cpu_pool *pool)
{
    if (!atomic_load(&pool->sleepers) || getpid() != pool->process)
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void run_job(go_cpu_pool *pool, job next, int64_t n_tasks)
{
    pool->job = next;
    atomic_store_explicit(&pool->cancelled, false, memory_order_relaxed);
    atomic_store_explicit(&pool->unfinished, n_tasks, memory_order_relaxed);
    for (int i = pool->threads; i-- > 0;) {
        const uint64_t first = (uint64_t)go_share(n_tasks, pool->threads, i);
        const uint64_t range = first << 32 | (uint64_t)go_share(n_tasks, pool->threads, i + 1);
        /* The last store is a full barrier: a thread sees its range, or is seen to be asleep. */
        atomic_store_explicit(&pool->members[i].range, range,
                              i ? memory_order_release : memory_order_seq_cst);
    }
    if (pool->lent.run) {
        pool->lent.run(pool->lent.user, (int)go_min(pool->threads, n_tasks), work, pool);
        return;
    }
    wake_sleepers(pool);
    work(pool, 0);
    for (unsigned turn = 1; atomic_load_explicit(&pool->unfinished, memory_order_acquire); turn++)
        relax(turn);
}

void go_cpu_parallel(const go_cpu_worker *caller, int64_t n_tasks, go_cpu_task *task,
                     const void *argument)
{
    go_cpu_pool *pool = caller->pool;
    if (n_tasks == 1 || pool->threads == 1) {
        for (int64_t i = 0; i < n_tasks; i++) {
            if (i)
                go_poll();
            task(argument, i, caller);
        }
        return;
    }
    for (int64_t first = 0; first < n_tasks; first += INT32_MAX) {
        run_job(pool, (job){ task, argument, first, go_float_mode_get(), go_current_frame() },
                go_min(n_tasks - first, INT32_MAX));
        if (atomic_load_explicit(&pool->cancelled, memory_order_relaxed))
            go_poll();
    }
}

int64_t go_cpu_brief_tasks(const go_cpu_setup *setup, const go_kernel *kernel, int64_t n_tasks)
{
    const double longest_ns = 1e8, most_cuts = 1 << 16;
    n_tasks = go_max(n_tasks, 1);
    const double task_ns = kernel->price.cost_ns / (double)go_ceil_div(n_tasks, setup->threads);
    return n_tasks * (int64_t)fmin(fmax(ceil(task_ns / longest_ns), 1), most_cuts);
}

static void close_pool(void *object)
{
    go_cpu_pool *pool = object;
    if (getpid() != pool->process)
        return;
    atomic_store(&pool->closing, true);
    wake_sleepers(pool);
    for (int i = 1; i <= pool->started; i++)
        pthread_join(pool->members[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}

static void start_threads(go_cpu_pool *pool)
{
    int error = 0;
    while (!error && pool->started < pool->threads - 1) {
        member *next = &pool->members[pool->started + 1];
        error = go_thread_start(&next->thread, 0, thread_main, next);
        pool->started += !error;
    }
    if (error)
        go_fail(GRAPHOPT_ERR_NOMEM, "cannot start %d threads: %s; ask for fewer", pool->threads,
                strerror(error));
}

static void *aligned_zeros(go_arena *arena, size_t size_bytes)
{
    char *memory = go_alloc(arena, size_bytes + _Alignof(member), 1);
    return memory + -(uintptr_t)memory % _Alignof(member);
}

go_cpu_pool *go_cpu_pool_new(go_arena *arena, int threads, const go_lent_threads *lent)
{
    go_cpu_pool *pool = aligned_zeros(arena, sizeof *pool);
    pool->members = aligned_zeros(arena, (size_t)threads * sizeof(member));
    pool->threads = threads;
    for (int i = 0; i < threads; i++)
        pool->members[i].worker = (go_cpu_worker){ .thread = i, .pool = pool };
    if (lent && lent->run) {
        pool->lent = *lent;
        return pool;
    }
    pool->process = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    go_arena_defer(arena, close_pool, pool);
    start_threads(pool);
    return pool;
}

go_cpu_worker *go_cpu_pool_worker(go_cpu_pool *pool, int thread)
{
    return &pool->members[thread].worker;
}

typedef struct keeping {
    go_cpu_task *begin, *task;
    const void *argument;
    bool *begun;
} keeping;

static void run_keeping(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const keeping *k = argument;
    if (!k->begun[worker->thread]) {
        k->begun[worker->thread] = true;
        k->begin(k->argument, index, worker);
    }
    k->task(k->argument, index, worker);
}

void go_parallel_keeping(const go_cpu_worker *caller, int64_t n_tasks, go_cpu_task *begin,
                         go_cpu_task *task, const void *argument, int threads)
{
    bool begun[GO_CPU_MAX_THREADS];
    memset(begun, 0, (size_t)threads * sizeof *begun);
    go_cpu_parallel(caller, n_tasks, run_keeping, &(keeping){ begin, task, argument, begun });
}
