/* Gathers and concats of decoded weights that work on what the model stores, and decode afterwards.
 * So a table is never widened whole, and merged weights stay as small as their parts. */
#ifndef GO_GRAPH_UNDECODED_H
#define GO_GRAPH_UNDECODED_H

#include "graph/graph.h"

/* Each gives the same value as the plain primitive, and is that for any other operand. */
go_id go_gather_undecoded(go_graph *graph, go_id table, go_id indices, int axis);
go_id go_concat_undecoded(go_graph *graph, const go_id *in, int n_in, int axis);

/* Whether a gather from this constant should read it as it is stored. */
bool go_is_large_table(const go_node *table);

#endif
