/* Plan files. doc/plan-format.md describes their bytes.
 *
 * A file says what each kernel computes; how to compute it is only a hint. So it does not
 * depend on an instruction set, and no number in it reaches a kernel unchecked. */
#ifndef GO_PLAN_FILE_H
#define GO_PLAN_FILE_H

#include "base/file.h"
#include "plan/backend.h"

typedef struct go_saved_node {
    const char *label, *op, *scope;
} go_saved_node;

typedef struct go_saved_plan {
    const char *name, *device;
    const char *const *inputs, *const *outputs; /* A name for each of the plan's. */
    const go_saved_node *nodes;                 /* What the steps' sources number. */
    int n_nodes;
    const go_plan *plan;
    uint64_t checksum; /* Of the file that it was read from. */
} go_saved_plan;

/* Whether a file starts as a plan file does. It never fails. */
bool go_is_plan_file(const char *path);

/* Computes the weights, one at a time. The file is replaced whole or not at all. */
void go_plan_save(const go_saved_plan *saved, const char *path);

/* Checks all of a file's bytes, which the result borrows, and fails with GRAPHOPT_ERR_INVALID and
 * the reason. `mapped` says that they come from go_file_map(). The plan has no offsets, and only
 * hints for algorithms, until it has been through go_plan_bind(). */
go_saved_plan *go_plan_read(go_arena *arena, go_bytes file, bool mapped);

/* A plan that does the same on `target`. Each kernel gets the algorithm that it was saved with if
 * the backend still offers that, and otherwise the cheapest; a chain or a joint kernel that it
 * lacks is split. */
go_plan *go_plan_bind(go_arena *arena, const go_plan *saved, const go_target *target);

/* Chooses the algorithms for a kernel whose stages have new sizes, and whose algorithms are still
 * those for the old. `request` has the target and the sizes. With `by_form`, a cheaper one that
 * shares the packed weights is taken, unless it changes rounding. False if the backend has none. */
bool go_kernel_resize(const go_request *request, go_kernel *kernel, bool by_form);

/* Fails unless every stage is well formed and stays inside its buffers. */
void go_plan_verify(const go_plan *plan);

#endif
