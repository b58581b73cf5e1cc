#include "base/thread.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#include "base/error.h"

static bool openmp_may_bind(void)
{
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
           getenv("KMP_AFFINITY");
}

/* A runtime makes its places of the processors that the process started with, so they keep to any
 * limit that was set from outside. */
static void widen_to_places(void *runtime, cpu_set_t *allowed)
{
    int (*count_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
    int (*count_in)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
    void (*list)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
    if (!count_places || !count_in || !list)
        return;
    cpu_set_t all, one;
    CPU_ZERO(&all);
    bool bound = false;
    for (int place = count_places(); place-- > 0;) {
        int processors[CPU_SETSIZE];
        const int count = count_in(place);
        if (count > CPU_SETSIZE)
            return;
        list(place, processors);
        CPU_ZERO(&one);
        for (int i = 0; i < count; i++)
            CPU_SET(processors[i], &one);
        bound |= CPU_EQUAL(&one, allowed);
        CPU_OR(&all, &all, &one);
    }
    if (bound)
        *allowed = all;
}

bool go_allowed_processors(cpu_set_t *allowed)
{
    /* An extension module's runtime may not be among the process's global names. */
    static const char *const runtimes[] = { "libgomp.so.1", "libomp.so", "libomp.so.5",
                                            "libiomp5.so" };
    if (sched_getaffinity(0, sizeof *allowed, allowed))
        return false;
    if (!openmp_may_bind())
        return true;
    widen_to_places(RTLD_DEFAULT, allowed);
    for (int i = 0; i < GO_COUNT(runtimes); i++) {
        void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
        if (runtime) {
            widen_to_places(runtime, allowed);
            dlclose(runtime);
        }
    }
    return true;
}

int go_thread_start(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return error;
    cpu_set_t allowed;
    if (openmp_may_bind() && go_allowed_processors(&allowed))
        error = pthread_attr_setaffinity_np(&attributes, sizeof allowed, &allowed);
    if (!error && stack_bytes)
        error = pthread_attr_setstacksize(&attributes, stack_bytes);
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS); /* Blocked, a fault in a mapped file would end the process. */
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    if (!error)
        error = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}
