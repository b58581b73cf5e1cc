/* Takes out of a loop's body the work that does not depend on its state. */
#ifndef GO_ONNX_HOIST_H
#define GO_ONNX_HOIST_H

#include "onnx/import/driver.h"

/* What a call is made with. */
typedef struct go_body {
    const go_onnx_graph *graph;
    go_ints in;             /* The call's inputs, as go_id values. */
    go_onnx_names captures; /* What `graph` reads from outside... */
    go_ints captured;       /* ...and the go_value of each. */
} go_body;

/* Computes in `im->graph`, for all turns at once, what it can of the body of a Scan or of a Loop
 * whose turns are certain. What differs from turn to turn becomes a further input to walk along,
 * and what does not is captured. A new body graph lies in `arena`. It asks no run for anything. */
void go_hoist(go_import *im, go_arena *arena, const go_call *call, go_body *body);

#endif
