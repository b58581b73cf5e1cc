/* Writing files. mapping.c reads them. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/text.h"

enum { STRETCH_BYTES = 16 << 20 }; /* The most that one system call writes, or waits for. */

struct go_file {
    const char *path;
    const char *temporary; /* NULL when there is none to remove. */
    int fd;
    bool replaces;
    off_t size_bytes;
    go_file *next; /* Among those that have a `temporary`. */
};

/* It is held with signals blocked, so that a handler may take it. */
static go_lock lock = GO_LOCK_INITIALIZER;
static go_file *unfinished;

static sigset_t take_lock(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    go_lock_take(&lock);
    return before;
}

static void release_lock(const sigset_t *before)
{
    const int error = errno;
    go_lock_release(&lock);
    pthread_sigmask(SIG_SETMASK, before, NULL);
    errno = error;
}

static void open_temporary(go_file *file, const char *name)
{
    const sigset_t before = take_lock();
    file->fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->fd >= 0) {
        file->temporary = name;
        file->next = unfinished;
        unfinished = file;
    }
    release_lock(&before);
}

static void forget_temporary(go_file *file)
{
    const sigset_t before = take_lock();
    go_file **link = &unfinished;
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    file->temporary = NULL;
    release_lock(&before);
}

void go_files_abandon(void)
{
    if (!lock.listed) /* No file was ever begun, and a handler must not be the first to take it. */
        return;
    take_lock();
    for (const go_file *file = unfinished; file; file = file->next)
        unlink(file->temporary);
}

static _Noreturn void cannot_write(const char *path)
{
    const char *reason = strerror(errno);
    go_fail(GRAPHOPT_ERR_WRITE, "cannot write '%s': %s", go_name_text(path).str, reason);
}

static void abandon(void *object)
{
    go_file *file = object;
    if (file->fd >= 0)
        close(file->fd);
    if (file->temporary) {
        unlink(file->temporary);
        forget_temporary(file);
    }
}

go_file *go_file_create(go_arena *arena, const char *path)
{
    go_file *file = GO_NEW(arena, go_file, 1);
    *file = (go_file){ .path = go_strdup(arena, path), .fd = -1 };
    go_arena_defer(arena, abandon, file);
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) { /* A device or a pipe is written to, not replaced. */
        file->fd = open(path, O_WRONLY | O_CLOEXEC);
        if (file->fd < 0)
            cannot_write(path);
        return file;
    }
    for (int attempt = 0; file->fd < 0; attempt++) {
        open_temporary(file, go_format(arena, "%s.%ld-%d.part", path, (long)getpid(), attempt));
        if (file->fd < 0 && errno != EEXIST)
            cannot_write(path);
    }
    file->replaces = exists;
    if (exists && fchmod(file->fd, old.st_mode & 0777))
        cannot_write(path);
    return file;
}

/* No signal ends the wait in fsync(), so the disk is kept within two stretches of the writing. */
static void write_behind(const go_file *file)
{
    const off_t last = file->size_bytes - STRETCH_BYTES;
    if (sync_file_range(file->fd, last, STRETCH_BYTES, SYNC_FILE_RANGE_WRITE) ||
        (last && sync_file_range(file->fd, last - STRETCH_BYTES, STRETCH_BYTES,
                                 SYNC_FILE_RANGE_WAIT_BEFORE)))
        if (errno == EIO || errno == ENOSPC) /* These are reported only once. */
            cannot_write(file->path);
}

void go_file_append(go_file *file, const void *bytes, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        go_poll();
        const char *from = (const char *)bytes + done;
        const size_t room = (size_t)(STRETCH_BYTES - file->size_bytes % STRETCH_BYTES);
        const ssize_t written =
            write(file->fd, from, size_bytes - done < room ? size_bytes - done : room);
        if (written < 0 && errno == EFAULT)
            go_mapping_check(go_mapping_of(from));
        if (written < 0 && errno != EINTR)
            cannot_write(file->path);
        if (written < 0)
            continue;
        done += (size_t)written;
        file->size_bytes += written;
        if (file->replaces && (size_t)written == room)
            write_behind(file);
    }
}

void go_file_commit(go_file *file)
{
    /* Replacing a file is the one case where a crash could lose something, so only it waits. */
    if (file->temporary && access(file->path, F_OK) == 0 && fsync(file->fd))
        cannot_write(file->path);
    const int fd = file->fd;
    file->fd = -1;
    if (close(fd) || (file->temporary && rename(file->temporary, file->path)))
        cannot_write(file->path);
    if (file->temporary)
        forget_temporary(file);
}

void go_file_write(const char *path, const void *bytes, size_t size_bytes)
{
    go_arena *arena = go_arena_new();
    go_file *file = go_file_create(arena, path);
    go_file_append(file, bytes, size_bytes);
    go_file_commit(file);
    go_arena_free(arena);
}

void go_make_folders(const char *path)
{
    go_arena *arena = go_arena_new();
    char *partial = go_format(arena, "%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0777) && errno != EEXIST)
            cannot_write(partial);
        *slash = '/';
    }
    go_arena_free(arena);
}
