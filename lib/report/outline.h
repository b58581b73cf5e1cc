/* Which steps of a plan a diagram shows: repeated blocks are folded, or all but a few are hidden.
 */
#ifndef GO_REPORT_OUTLINE_H
#define GO_REPORT_OUTLINE_H

#include "plan/plan.h"

/* From step `first`, `repeats` blocks of `period` steps. Each block reads the one before it. */
typedef struct go_fold {
    int first, period, repeats;
    bool alike; /* The blocks have one structure, but differ in shapes or algorithms. */
} go_fold;

typedef struct go_outline {
    GO_VEC(go_fold) folds;
    int *fold_of;  /* For each step, its fold, or GO_NONE. */
    int *shown_as; /* The step itself, its like in the fold's first block, or GO_NONE. */
} go_outline;

/* Folds blocks that are equal and, where that leaves too many steps to read, those that are alike.
 * No name plays a part. */
go_outline go_fold_plan(go_arena *arena, const go_plan *plan);

/* The steps within `radius` edges of `centre`; with GO_NONE, all of them. */
go_outline go_focus_plan(go_arena *arena, const go_plan *plan, int centre, int radius);

/* Whether an edge between these steps leads from one block of a fold to a later one. */
bool go_joins_repeats(const go_outline *outline, int from, int to);

#endif
