/* Starting the library's own threads. */
#ifndef GO_BASE_THREAD_H
#define GO_BASE_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

/* The processors that the calling thread's helpers may use. They are its own, unless an OpenMP
 * runtime has bound it to one of its places: then they are those of all the places. False if the
 * system does not say. */
bool go_allowed_processors(cpu_set_t *allowed);

/* As pthread_create(). The thread runs on go_allowed_processors(), and blocks signals, so that the
 * host's handlers run on the host's threads. A stack of 0 bytes is the usual one. */
int go_thread_start(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);

#endif
