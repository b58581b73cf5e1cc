/* Weights that were trained in a half type, and saved as float32. They lose nothing by being held
 * in that type again. */
#ifndef GO_GRAPH_HALVES_H
#define GO_GRAPH_HALVES_H

#include "graph/graph.h"

/* Whether a float32 constant is large enough for that to matter, and its start could be held so. */
bool go_looks_halved(go_graph *graph, go_id id);

/* A half type that holds each element of such a constant exactly; or GO_NO_DTYPE. It reads all of
 * one that looks halved, once for each graph. */
go_dtype go_exact_half_of(go_graph *graph, go_id id);

#endif
