/* Equality saturation. Budgets are counts, so the same graph always gives the same e-graph. */
#ifndef GO_REWRITE_EGRAPH_SATURATE_H
#define GO_REWRITE_EGRAPH_SATURATE_H

#include "rewrite/egraph/options.h"
#include "rewrite/egraph/rule.h"

/* Applies the built-in rules and those in `options`, less what `options` leaves out. Returns false
 * if a budget ended it early. Nodes number their rule as go_options_rule() does. Fails with the
 * name of a built-in rule whose result is not well typed. */
bool go_saturate(go_egraph *egraph, const go_search_options *options);

#endif
