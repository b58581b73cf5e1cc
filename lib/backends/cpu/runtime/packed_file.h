/* The packed weights of a saved plan, in a file beside it, so that loading maps them and packs
 * nothing. It is only a cache. It serves one plan file, with the same algorithms, instruction set
 * and kernel sources that wrote it, so a packing may change freely. */
#ifndef GO_CPU_RUNTIME_PACKED_FILE_H
#define GO_CPU_RUNTIME_PACKED_FILE_H

#include "backends/cpu/runtime/weights.h"

typedef struct go_cpu_packed_file go_cpu_packed_file;

/* Packs the weights of `plan`, which was read from a file with this checksum, and writes them.
 * Where they are too few to be worth a file, any old one is removed. */
void go_cpu_packed_file_save(const go_target *target, const go_plan *plan, uint64_t checksum,
                             const char *path);

/* Makes `target` take the packed weights of `plan` from the file, if there is one that serves.
 * The log says why another does not. */
void go_cpu_packed_file_open(go_arena *arena, const go_target *target, const go_plan *plan,
                             uint64_t checksum, const char *path);

/* A compilation's request number `ordinal` for a packed operand. */
typedef struct go_cpu_packed_request {
    const go_plan *plan;
    int ordinal;
    const go_operand *operand;
    const go_cpu_packing *packing;
} go_cpu_packed_request;

/* For the loader: where the file has the answer, or NULL; and where the loader will make it
 * otherwise. `file` may be NULL. */
const void *go_cpu_packed_file_find(const go_cpu_packed_file *file, go_cpu_packed_request request);
void go_cpu_packed_file_note(go_cpu_packed_file *file, go_cpu_packed_request request,
                             const void *data);

#endif
