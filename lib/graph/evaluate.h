/* The reference interpreter. It accumulates in double, and defines every answer. */
#ifndef GO_GRAPH_EVALUATE_H
#define GO_GRAPH_EVALUATE_H

#include "graph/graph.h"

/* Computes the `wanted` nodes into `results`, whose data is allocated in `arena`, or is an input's
 * own. `inputs` has a tensor for each input of the graph, and may be NULL for constants. Other
 * values are freed after their last use, and mapped pages are evicted once read. The graph is not
 * changed, so threads may share it. */
void go_evaluate(go_arena *arena, const go_graph *graph, const go_tensor *inputs,
                 const go_id *wanted, int n_wanted, go_tensor *results);

#endif
