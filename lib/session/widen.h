/* Half precision is computed in float32. */
#ifndef GO_SESSION_WIDEN_H
#define GO_SESSION_WIDEN_H

#include "graph/graph.h"

/* A graph with the same inputs and outputs, in which float16 and bfloat16 values are float32. A
 * cast to a half type still rounds, unless it has a second attribute: that marks one which the
 * model does not ask for, and which only gives an operator's result its type. Returns `graph`
 * itself if it has no such value. With `encode`, each value keeps its type as its encoding. */
go_graph *go_widen(go_arena *arena, go_graph *graph, bool encode);

#endif
