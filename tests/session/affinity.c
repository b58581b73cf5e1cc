/* Where our threads run in a process whose OpenMP runtime binds its own. */
#include <dlfcn.h>
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "base/thread.h"
#include "support/test.h"

static void *note_processors(void *set)
{
    sched_getaffinity(0, sizeof(cpu_set_t), set);
    return NULL;
}

/* The runtime binds the thread that loads it. In the second case the process had one processor. */
GO_TEST_EACH(threads_get_the_processors_that_the_process_started_with, 2)
{
    cpu_set_t before, bound, given;
    note_processors(&before);
    if (CPU_COUNT(&before) < 2)
        go_test_skip("there is one processor");
    for (int cpu = 0; i && CPU_COUNT(&before) > 1; cpu++)
        CPU_CLR(cpu, &before);
    ck_assert_int_eq(sched_setaffinity(0, sizeof before, &before), 0);
    const int threads = go_cpu_default_threads();
    setenv("OMP_PROC_BIND", "true", 1);
    setenv("OMP_PLACES", "threads", 1);
    if (!dlopen("libgomp.so.1", RTLD_NOW))
        go_test_skip("libgomp is missing");
    note_processors(&bound);
    if (CPU_COUNT(&bound) > 1)
        go_test_skip("libgomp cannot bind threads here");

    ck_assert_int_eq(go_cpu_default_threads(), threads);
    pthread_t thread;
    ck_assert_int_eq(go_thread_start(&thread, 0, note_processors, &given), 0);
    pthread_join(thread, NULL);
    ck_assert(CPU_EQUAL(&given, &before));
    note_processors(&given);
    ck_assert(CPU_EQUAL(&given, &bound));
}
