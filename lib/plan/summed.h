/* Large files that end with the XXH3-64 of all their other bytes, and are read by mapping. */
#ifndef GO_PLAN_SUMMED_H
#define GO_PLAN_SUMMED_H

#include "base/file.h"

/* As for a go_file, `path` is untouched until the commit. */
typedef struct go_summed_file go_summed_file;
go_summed_file *go_summed_create(go_arena *arena, const char *path);
void go_summed_append(go_summed_file *out, const void *bytes, size_t size_bytes);

/* Appends zeros up to a multiple of `unit_bytes`. */
void go_summed_align(go_summed_file *out, size_t unit_bytes);
void go_summed_commit(go_summed_file *out);

/* The sum that a file should end with, and whether it does. It has room for one. */
uint64_t go_summed_sum(go_bytes file);
bool go_summed_is_whole(go_bytes file);

#endif
