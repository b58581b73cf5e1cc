/* The threads of one runner: its own, or a host's. go_cpu_run_job() gives them work. */
#ifndef GO_CPU_RUNTIME_THREADS_H
#define GO_CPU_RUNTIME_THREADS_H

#include "backends/cpu/runtime/family.h"

typedef struct go_cpu_pool go_cpu_pool;

/* The calling thread counts as one. With `lent`, it starts none. They end with the arena. */
go_cpu_pool *go_cpu_pool_new(go_arena *arena, int threads, const go_lent_threads *lent);

/* What tasks on this thread are given. It may be changed between jobs. */
go_cpu_worker *go_cpu_pool_worker(go_cpu_pool *pool, int thread);

typedef struct go_cpu_job {
    int64_t n_tasks;
    int team; /* Only threads numbered below this take part, and no other is woken. */
    /* May be NULL. A thread calls it before its first task. So what it keeps in its scratch for
     * later tasks is never taken for something that another job left there. */
    go_cpu_begin *begin;
    go_cpu_task *task;
    const void *argument;
} go_cpu_job;

/* Returns when all the tasks are done. Each thread starts on its own run of them, in order, and
 * then takes from the ends of others'. One thread may do them all, so none may wait for another.
 * A team of one is the caller. It fails if the host cancels. */
void go_cpu_run_job(const go_cpu_worker *caller, const go_cpu_job *job);

#endif
