/* Lends PyTorch's OpenMP threads to the library. They spin for a while after each operator, so a
 * second set of threads would have to fight them for the cores. It is C since the threads must not
 * wait for Python's lock. */
#include <stdatomic.h>

typedef struct job {
    void (*work)(void *argument, int index);
    void *argument;
    int count;
    atomic_int next;
} job;

/* GOMP_parallel(), which GCC's, LLVM's and Intel's runtimes all have. */
typedef struct runtime {
    void (*parallel)(void (*run)(void *), void *data, unsigned threads, unsigned flags);
} runtime;

static void take_part(void *data)
{
    job *shared = data;
    for (int index; (index = atomic_fetch_add(&shared->next, 1)) < shared->count;)
        shared->work(shared->argument, index);
}

/* A graphopt_host's `parallel`, whose `user` is a runtime. */
void parallel_in_openmp(void *user, int count, void (*work)(void *, int), void *argument);

void parallel_in_openmp(void *user, int count, void (*work)(void *, int), void *argument)
{
    job shared = { work, argument, count };
    /* The whole team, whatever the count: one of another size would start or end threads. */
    ((const runtime *)user)->parallel(take_part, &shared, 0, 0);
}
