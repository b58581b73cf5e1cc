/* What a search holds. Only lib/rewrite sees inside it. */
#ifndef GO_REWRITE_STATE_H
#define GO_REWRITE_STATE_H

#include "rewrite/open.h"
#include "rewrite/selection.h"

struct go_search {
    go_search_options options, plain_options;
    go_target target;
    go_egraph *egraph;
    bool saturated;
    const go_term *written;
    go_space *space, *plain_space; /* One and the same at -O0. */
    go_selection selection;
    double baseline_ns;
    const go_open_graph *open; /* Of a search for a range. */
};

#endif
