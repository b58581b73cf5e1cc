/* Equality saturation. Budgets are counts, so the same graph always gives the same e-graph. */
#ifndef GO_REWRITE_EGRAPH_SATURATE_H
#define GO_REWRITE_EGRAPH_SATURATE_H

#include "rewrite/egraph/rule.h"
#include "rewrite/search.h"

/* Applies the built-in rules and those in `options`, less what `options` leaves out. Returns false
 * if a budget ended it early. Nodes number their rule as go_options_rule() does. */
bool go_saturate(go_egraph *egraph, const go_search_options *options);

/* The built-in rules, and then those in `options`. */
int go_options_rule_count(const go_search_options *options);
const go_rule *go_options_rule(const go_search_options *options, int index);

/* Whether `name` is disabled everywhere, or at one of `sources`. */
bool go_options_disable(const go_search_options *options, const char *name, go_set sources);
bool go_options_disable_algorithm(const go_search_options *options, const char *name,
                                  go_set sources);

/* An algorithm goes by any run of the words in its name, unless that is a fusion step: "winograd"
 * names "paired-winograd-4x4", but "map" does not name "vector-map". */
bool go_names_algorithm(const char *words, const char *algorithm);

#endif
