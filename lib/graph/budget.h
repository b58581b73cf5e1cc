/* The budget for folding. A few bytes of a model can describe a constant of terabytes, or a scalar
 * that takes hours. What is out of proportion to the data that it is made from is not a constant:
 * each run computes it, with the kernels and in the memory that any other value gets. */
#ifndef GO_GRAPH_BUDGET_H
#define GO_GRAPH_BUDGET_H

#include "graph/graph.h"

/* For a new const, or node of constant operands, with known dimensions. Fills in `stored_bytes` and
 * `effort`, and returns whether it is within the budget. */
bool go_weigh_constant(const go_graph *graph, go_node *node);

/* Whether the node orders floats that are both broadcast, as a causal mask does with the places of
 * queries and keys. For known dimensions. */
bool go_compares_all_pairs(const go_graph *graph, const go_node *node);

#endif
