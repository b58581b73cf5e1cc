#include "base/lock.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static go_lock *list;

static void take_all(void)
{
    pthread_mutex_lock(&list_mutex);
    for (go_lock *lock = list; lock; lock = lock->next)
        pthread_mutex_lock(&lock->mutex);
}

static void release_all(void)
{
    for (go_lock *lock = list; lock; lock = lock->next)
        pthread_mutex_unlock(&lock->mutex);
    pthread_mutex_unlock(&list_mutex);
}

/* At loading, since a fork that has begun does not call handlers that are added meanwhile. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_all, release_all, release_all);
}

static void enlist(go_lock *lock)
{
    pthread_mutex_lock(&list_mutex);
    if (!lock->listed) {
        lock->next = list;
        lock->link = &list;
        if (list)
            list->link = &lock->next;
        list = lock;
        lock->listed = true;
    }
    pthread_mutex_unlock(&list_mutex);
}

void go_lock_take(go_lock *lock)
{
    if (!lock->listed)
        enlist(lock);
    pthread_mutex_lock(&lock->mutex);
}

void go_lock_release(go_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}

void go_lock_destroy(go_lock *lock)
{
    if (lock->listed) {
        pthread_mutex_lock(&list_mutex);
        *lock->link = lock->next;
        if (lock->next)
            lock->next->link = lock->link;
        pthread_mutex_unlock(&list_mutex);
    }
    pthread_mutex_destroy(&lock->mutex);
}

static void release_long(void *object)
{
    go_long_lock *lock = object;
    lock->holder = 0;
    syscall(SYS_futex, &lock->holder, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void go_long_lock_hold(go_arena *arena, go_long_lock *lock)
{
    static const struct timespec between_polls = { .tv_nsec = 50000000 };
    const int self = getpid();
    int holder;
    while ((holder = atomic_exchange(&lock->holder, self)) == self) {
        syscall(SYS_futex, &lock->holder, FUTEX_WAIT_PRIVATE, self, &between_polls, NULL, 0);
        go_poll();
    }
    lock->orphaned |= holder != 0;
    go_arena_defer(arena, release_long, lock);
}

bool go_long_lock_is_orphaned(const go_long_lock *lock)
{
    const int holder = lock->holder;
    return lock->orphaned || (holder && holder != getpid());
}
