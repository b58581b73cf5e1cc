/* The threads of one runner: its own, or a host's. go_cpu_parallel() gives them work. */
#ifndef GO_CPU_RUNTIME_THREADS_H
#define GO_CPU_RUNTIME_THREADS_H

#include "backends/cpu/runtime/family.h"

typedef struct go_cpu_pool go_cpu_pool;

/* The calling thread counts as one. With `lent`, it starts none. They end with the arena. */
go_cpu_pool *go_cpu_pool_new(go_arena *arena, int threads, const go_lent_threads *lent);

/* What tasks on this thread are given. It may be changed between calls of go_cpu_parallel(). */
go_cpu_worker *go_cpu_pool_worker(go_cpu_pool *pool, int thread);

/* How many tasks to run a kernel in, where it was offered in `n_tasks`. A run can be cancelled only
 * between tasks, so those that would take a tenth of a second are cut further. */
int64_t go_cpu_brief_tasks(const go_cpu_setup *setup, const go_kernel *kernel, int64_t n_tasks);

#endif
