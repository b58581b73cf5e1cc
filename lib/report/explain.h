/* Why a plan is what it is, and what would make it faster. */
#ifndef GO_REPORT_EXPLAIN_H
#define GO_REPORT_EXPLAIN_H

#include "report/json.h"
#include "session/session.h"

/* A plan, with what go_plan_model() was given for it. */
typedef struct go_explained {
    const go_report *report; /* It has the model. */
    const go_planned *planned;
    const go_type *types;
    int n_types;
    const go_search_options *options;
} go_explained;

/* A node's kernel, its rivals, and why it is not fused with its neighbours. With GO_NONE, the
 * kernels that cost most, and what would help. */
go_account go_explain(go_arena *arena, const go_explained *about, int node, bool colour);

#endif
