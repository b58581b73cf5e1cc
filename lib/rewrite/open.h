/* Fusion and prices need numbers. So a graph whose dimensions follow an example is rewritten with
 * its sizes open, and then takes the example's. */
#ifndef GO_REWRITE_OPEN_H
#define GO_REWRITE_OPEN_H

#include "rewrite/egraph/egraph.h"

/* What a node was before. */
typedef struct go_open_node {
    go_type type;
    go_attrs attrs;
    const go_dim *elements; /* Of a list of sizes. */
} go_open_node;

typedef struct go_open_graph {
    const go_open_node *node;
    go_table lists; /* Private. */
} go_open_graph;

/* Puts the example's numbers in every node, which leaves the graph unfit to gain more. A list of
 * sizes becomes a further input, so that no kernel takes it for a constant. */
const go_open_graph *go_take_example(go_arena *arena, go_egraph *egraph);

/* What a list was before. It must be a node's own attributes or dimensions, and not a copy. */
go_attrs go_open_attrs(const go_open_graph *open, go_attrs list);

#endif
