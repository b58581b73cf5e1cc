#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static void unmap(void *object)
{
    const go_bytes *bytes = object;
    munmap((void *)bytes->at, bytes->size);
}

static _Noreturn void cannot_read(const char *path, int error)
{
    go_fail(error == ENOMEM ? GRAPHOPT_ERR_NOMEM : GRAPHOPT_ERR_INVALID, "cannot read '%s': %s",
            go_name_text(path).str, error == ENODEV ? "it is not a regular file" : strerror(error));
}

static int map_descriptor(int fd, go_bytes *bytes)
{
    struct stat info;
    if (fstat(fd, &info))
        return errno;
    if (!S_ISREG(info.st_mode))
        return S_ISDIR(info.st_mode) ? EISDIR : ENODEV;
    bytes->size = (size_t)info.st_size;
    bytes->at = bytes->size ? mmap(NULL, bytes->size, PROT_READ, MAP_PRIVATE, fd, 0) : (void *)"";
    return bytes->at == MAP_FAILED ? errno : 0;
}

go_bytes go_file_map(go_arena *arena, const char *path)
{
    go_bytes *bytes = GO_NEW(arena, go_bytes, 1);
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not hang us. */
    if (fd < 0)
        cannot_read(path, errno);
    const int error = map_descriptor(fd, bytes);
    close(fd);
    if (error)
        cannot_read(path, error);
    if (bytes->size)
        go_arena_defer(arena, unmap, bytes);
    return *bytes;
}

void go_file_evict(const void *at, size_t size_bytes)
{
    const size_t before = (uintptr_t)at % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)at - before, size_bytes + before, MADV_DONTNEED);
}

struct go_file {
    const char *path;
    const char *temporary; /* NULL when there is none to remove. */
    int fd;
};

static _Noreturn void cannot_write(const char *path)
{
    const char *reason = strerror(errno);
    go_fail(GRAPHOPT_ERR_WRITE, "cannot write '%s': %s", go_name_text(path).str, reason);
}

static void abandon(void *object)
{
    const go_file *file = object;
    if (file->fd >= 0)
        close(file->fd);
    if (file->temporary)
        unlink(file->temporary);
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
        const char *name = go_format(arena, "%s.%ld-%d.part", path, (long)getpid(), attempt);
        file->fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->fd >= 0)
            file->temporary = name;
        else if (errno != EEXIST)
            cannot_write(path);
    }
    if (exists && fchmod(file->fd, old.st_mode & 0777))
        cannot_write(path);
    return file;
}

void go_file_append(go_file *file, const void *bytes, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        const ssize_t written = write(file->fd, (const char *)bytes + done, size_bytes - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            cannot_write(file->path);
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
    file->temporary = NULL;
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
