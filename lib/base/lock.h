/* Locks that a forked child can still take, whatever the parent's other threads were doing. */
#ifndef GO_BASE_LOCK_H
#define GO_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"

/* For brief work, which does not fail, call the host or take another lock. A fork waits for it, so
 * what it guards is whole in the child. */
typedef struct go_lock {
    pthread_mutex_t mutex;
    atomic_bool listed;
    struct go_lock *next, **link;
} go_lock;

#define GO_LOCK_INITIALIZER                                                                        \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER                                                                  \
    }

void go_lock_take(go_lock *lock);
void go_lock_release(go_lock *lock);
void go_lock_destroy(go_lock *lock); /* Before its memory goes. */

/* For long work. A fork cannot wait for that: the work may call the host, whose own lock the
 * forking thread may hold. So the child takes the lock over, and must not trust what it guards.
 * All zeros is a free one. */
typedef struct go_long_lock {
    atomic_int holder; /* The process, or 0. */
    bool orphaned;     /* It has been taken over. Whoever mends what it guards clears this. */
} go_long_lock;

/* Holds the lock until `arena` is freed. The host may cancel the wait. */
void go_long_lock_hold(go_arena *arena, go_long_lock *lock);

/* Whether it has been, or would be, taken over. For its holder, or its last user. */
bool go_long_lock_is_orphaned(const go_long_lock *lock);

#endif
