/* Shape arithmetic on values that hold symbolic dimensions. */
#ifndef GO_GRAPH_SYMBOLIC_H
#define GO_GRAPH_SYMBOLIC_H

#include "graph/graph.h"

/* The elements of a symbolic node that need not be in the graph yet, as int64 go_dim values in the
 * graph's arena; or NULL if they are many, are not integers, or cannot be worked out. */
const go_tensor *go_symbolic_value(go_graph *graph, const go_node *node);

#endif
