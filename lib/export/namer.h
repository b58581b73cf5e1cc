/* Names for new values and nodes, which no part of a model uses yet. */
#ifndef GO_EXPORT_NAMER_H
#define GO_EXPORT_NAMER_H

#include "onnx/model.h"

/* Start one as `{ .arena = arena }`. */
typedef struct go_namer {
    go_arena *arena;
    go_table taken; /* From a name to the last suffix that was tried on it. */
} go_namer;

void go_namer_take(go_namer *namer, const char *name);
bool go_namer_has(const go_namer *namer, const char *name);

/* Take the names that a graph defines; and those that it or its subgraphs define or describe. */
void go_namer_take_own(go_namer *namer, const go_onnx_graph *graph);
void go_namer_take_values(go_namer *namer, go_onnx_graph *graph);

/* `wish`, or else `wish` with a number after it. */
const char *go_namer_fresh(go_namer *namer, const char *wish);

#endif
