/* Mapped files, which others may change. A change shows in the file's size or time. A read past
 * the end of one that has been cut short raises SIGBUS, whose handler puts zeros in its place. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"

/* A model may have a file for each tensor. Past these descriptors, files are watched by name. */
enum { KEPT_DESCRIPTORS = 128 };

struct go_mapping {
    go_bytes bytes;
    const char *name;
    const char *real_path; /* Where there is no `fd`. */
    int fd;
    struct stat mapped;
    atomic_bool changed;
    go_mapping *next, **link;
};

/* No mapped file is read under the lock, so the handler of a fault may take it. */
static go_lock lock = GO_LOCK_INITIALIZER;
static go_mapping *all;
static bool handling;
static struct sigaction hosts_action;

go_mapping *go_mapping_of(const void *at)
{
    go_lock_take(&lock);
    go_mapping *found = all;
    while (found && (uintptr_t)at - (uintptr_t)found->bytes.at >= found->bytes.size)
        found = found->next;
    go_lock_release(&lock);
    return found;
}

static bool replace_by_zeros(go_mapping *mapping)
{
    mapping->changed = true;
    return mmap((void *)mapping->bytes.at, mapping->bytes.size, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    const bool was_sent = info->si_code <= 0;
    if (hosts_action.sa_handler == SIG_DFL || (hosts_action.sa_handler == SIG_IGN && !was_sent)) {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    } else if (hosts_action.sa_handler == SIG_IGN) {
        return;
    } else if (hosts_action.sa_flags & SA_SIGINFO) {
        hosts_action.sa_sigaction(number, info, context);
    } else {
        hosts_action.sa_handler(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    const int error = errno;
    go_mapping *mapping = info->si_code == BUS_ADRERR ? go_mapping_of(info->si_addr) : NULL;
    if (!mapping || !replace_by_zeros(mapping))
        pass_on(number, info, context);
    errno = error;
}

static void enlist(go_mapping *mapping)
{
    go_lock_take(&lock);
    mapping->next = all;
    mapping->link = &all;
    if (all)
        all->link = &mapping->next;
    all = mapping;
    struct sigaction now;
    if (!handling || (sigaction(SIGBUS, NULL, &now) == 0 && now.sa_handler == SIG_DFL)) {
        const struct sigaction ours = { .sa_sigaction = on_bus_error,
                                        .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART };
        handling = sigaction(SIGBUS, &ours, &hosts_action) == 0;
    }
    go_lock_release(&lock);
}

/* A handler that was set after ours stays. It may call ours, which must not then call it. */
static void unlist(go_mapping *mapping)
{
    go_lock_take(&lock);
    *mapping->link = mapping->next;
    if (mapping->next)
        mapping->next->link = mapping->link;
    struct sigaction now;
    if (!all && sigaction(SIGBUS, NULL, &now) == 0 && now.sa_sigaction == on_bus_error)
        handling = sigaction(SIGBUS, &hosts_action, NULL) != 0;
    go_lock_release(&lock);
}

static void unmap(void *object)
{
    go_mapping *mapping = object;
    if (mapping->link) {
        unlist(mapping);
        munmap((void *)mapping->bytes.at, mapping->bytes.size);
    }
    if (mapping->fd >= 0)
        close(mapping->fd);
}

static _Noreturn void cannot_read(const char *path, int error)
{
    go_fail(error == ENOMEM ? GRAPHOPT_ERR_NOMEM : GRAPHOPT_ERR_INVALID, "cannot read '%s': %s",
            go_name_text(path).str, error == ENODEV ? "it is not a regular file" : strerror(error));
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A write within the clock's tick of the last would leave the file's time as it is. */
static void outlast_tick(struct timespec written)
{
    struct timespec now;
    while (clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 && same_time(now, written))
        nanosleep(&(struct timespec){ .tv_nsec = 500000 }, NULL);
}

go_bytes go_file_map(go_arena *arena, const char *path)
{
    go_mapping *mapping = GO_NEW(arena, go_mapping, 1);
    mapping->name = go_strdup(arena, path);
    mapping->fd = -1;
    go_arena_defer(arena, unmap, mapping);
    mapping->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not hang us. */
    if (mapping->fd < 0 || fstat(mapping->fd, &mapping->mapped))
        cannot_read(path, errno);
    if (!S_ISREG(mapping->mapped.st_mode))
        cannot_read(path, S_ISDIR(mapping->mapped.st_mode) ? EISDIR : ENODEV);
    const size_t size = (size_t)mapping->mapped.st_size;
    mapping->bytes =
        (go_bytes){ size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, mapping->fd, 0) : (void *)"",
                    size };
    if (mapping->bytes.at == MAP_FAILED)
        cannot_read(path, errno);
    if (size)
        enlist(mapping);
    outlast_tick(mapping->mapped.st_mtim);
    char real[PATH_MAX];
    if (mapping->fd >= KEPT_DESCRIPTORS && realpath(path, real)) {
        mapping->real_path = go_strdup(arena, real);
        close(mapping->fd);
        mapping->fd = -1;
    }
    return mapping->bytes;
}

void go_mappings_add(go_arena *arena, go_mappings *mappings, const void *at)
{
    go_mapping *mapping = go_mapping_of(at);
    for (int i = mappings->count; mapping && i-- > 0;)
        if (mappings->at[i] == mapping)
            return;
    if (mapping)
        GO_PUSH(arena, mappings, mapping);
}

static bool differs(const go_mapping *mapping)
{
    const struct stat *then = &mapping->mapped;
    struct stat now;
    if (mapping->fd >= 0 ? fstat(mapping->fd, &now) : stat(mapping->real_path, &now))
        return false;
    return now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
           (now.st_size != then->st_size || !same_time(now.st_mtim, then->st_mtim));
}

void go_mapping_check(go_mapping *mapping)
{
    if (!mapping || !(differs(mapping) || mapping->changed))
        return;
    mapping->changed = true;
    go_fail(GRAPHOPT_ERR_INVALID, "'%s' has changed since it was loaded; load it again",
            go_name_text(mapping->name).str);
}

void go_mappings_check(go_mappings mappings)
{
    for (int i = 0; i < mappings.count; i++)
        go_mapping_check(mappings.at[i]);
}

void go_file_evict(const void *at, size_t size_bytes)
{
    const size_t before = (uintptr_t)at % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)at - before, size_bytes + before, MADV_DONTNEED);
}
