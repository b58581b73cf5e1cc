/* Sizes that a model works out in floats, as in ceil(length / stride). */
#ifndef GO_GRAPH_FRACTION_H
#define GO_GRAPH_FRACTION_H

#include "graph/graph.h"

/* Sets `whole` to what a cast to an integer makes of element `index` of a symbolic float value.
 * False unless rounding provably plays no part in that, which may take guards. */
bool go_whole_part_of(go_graph *graph, go_id id, int64_t index, go_dim *whole);

#endif
