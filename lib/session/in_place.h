/* Plans that write a state where it lies. Its input and its output then have one address. */
#ifndef GO_SESSION_IN_PLACE_H
#define GO_SESSION_IN_PLACE_H

#include "onnx/import/part.h"
#include "plan/backend.h"

/* A step that makes a state's next value by setting some elements of its last, which no later step
 * reads. The session does such a step itself, so that it can take it back. */
typedef struct go_scatter {
    int step, write;
} go_scatter;
typedef GO_VEC(go_scatter) go_scatters; /* In the order of their steps. */

/* Takes out the steps that copy a state to the start of what is appended to it. */
void go_drop_state_copies(go_plan *plan, const go_part *part);

go_scatters go_find_scatters(go_arena *arena, const go_plan *plan, const go_part *part);

/* Whether the plan stores every element of this write. */
bool go_stores_whole(const go_plan *plan, const go_scatters *scatters, int write);

/* What scatters have overwritten. All zeros, but for the arena, is an empty one. */
typedef struct go_overwritten {
    char *at;
    size_t size_bytes;
} go_overwritten;

typedef struct go_journal {
    go_arena *arena;
    GO_VEC(go_overwritten) places;
    GO_VEC(char) bytes;
    GO_VEC(int64_t) buffer, indices, updates; /* Scratch. */
} go_journal;

/* A run of a plan that is under way. */
typedef struct go_running {
    const go_backend *backend;
    go_runner *runner;
    const go_plan *plan;
    const void *const *inputs;
    void *const *outputs;
} go_running;

/* Does such a step, once those before it have run. Fails on an index that is out of range. */
void go_scatter_in_place(go_journal *journal, const go_running *run, int step);

/* Both leave the journal empty. */
void go_journal_undo(go_journal *journal);
void go_journal_forget(go_journal *journal);

#endif
