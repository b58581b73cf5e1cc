/* Reading files by mapping them, and writing them whole or not at all. */
#ifndef GO_BASE_FILE_H
#define GO_BASE_FILE_H

#include "base/arena.h"

typedef struct go_bytes {
    const uint8_t *at;
    size_t size;
} go_bytes;

/* Maps a regular file, read-only, for as long as the arena lives. Fails with GRAPHOPT_ERR_INVALID
 * and a message that names the path. */
go_bytes go_file_map(go_arena *arena, const char *path);

/* Drops the pages of part of a go_file_map() mapping from the resident set. They stay readable. */
void go_file_evict(const void *at, size_t size_bytes);

/* A file being written. Until go_file_commit(), `path` is untouched, and freeing the arena removes
 * all trace. These fail with GRAPHOPT_ERR_WRITE. */
typedef struct go_file go_file;
go_file *go_file_create(go_arena *arena, const char *path);
void go_file_append(go_file *file, const void *bytes, size_t size_bytes);
void go_file_commit(go_file *file);

/* Creates, appends and commits. */
void go_file_write(const char *path, const void *bytes, size_t size_bytes);

/* Makes a folder and any missing folders above it. */
void go_make_folders(const char *path);

#endif
