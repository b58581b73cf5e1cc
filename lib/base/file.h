/* Reading files by mapping them, and writing them whole or not at all. */
#ifndef GO_BASE_FILE_H
#define GO_BASE_FILE_H

#include "base/arena.h"

typedef struct go_bytes {
    const uint8_t *at;
    size_t size;
} go_bytes;

/* Maps a regular file, read-only, for as long as the arena lives. Fails with GRAPHOPT_ERR_INVALID
 * and a message that names the path.
 *
 * Anyone may write the file again in place. Reading it then gives new bytes or zeros, and never a
 * fault. So what is made of them counts only if go_mapping_check() passes after the reading. */
go_bytes go_file_map(go_arena *arena, const char *path);

typedef struct go_mapping go_mapping;
typedef GO_VEC(go_mapping *) go_mappings;

/* The mapping that holds an address, or NULL. */
go_mapping *go_mapping_of(const void *at);

/* Adds go_mapping_of(at) to a list, unless it is there or is NULL. */
void go_mappings_add(go_arena *arena, go_mappings *mappings, const void *at);

/* Fail with GRAPHOPT_ERR_INVALID, naming the file, from the time that it is first seen to have
 * changed. Replacing it by another is no change. Each mapping costs a system call; NULL passes. */
void go_mapping_check(go_mapping *mapping);
void go_mappings_check(go_mappings mappings);

/* Drops the pages of part of a go_file_map() mapping from the resident set. They stay readable. */
void go_file_evict(const void *at, size_t size_bytes);

/* A file being written. Until go_file_commit(), `path` is untouched, and freeing the arena removes
 * all trace. These fail with GRAPHOPT_ERR_WRITE. */
typedef struct go_file go_file;
go_file *go_file_create(go_arena *arena, const char *path);
void go_file_append(go_file *file, const void *bytes, size_t size_bytes);
void go_file_commit(go_file *file);

/* For a signal handler that is about to end the process: removes the files that are being written,
 * and lets no thread start or finish another. */
void go_files_abandon(void);

/* Creates, appends and commits. */
void go_file_write(const char *path, const void *bytes, size_t size_bytes);

/* Makes a folder and any missing folders above it. */
void go_make_folders(const char *path);

#endif
