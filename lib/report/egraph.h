/* The e-graph that a plan was extracted from, with every alternative that lost. */
#ifndef GO_REPORT_EGRAPH_H
#define GO_REPORT_EGRAPH_H

#include "report/report.h"
#include "rewrite/explain.h"

/* A box for each value, with its equal terms and the kernels that could compute it. A large e-graph
 * is drawn only near the dearest kernel, unless `options` focus elsewhere or unfold it. */
const char *go_egraph_dot(go_arena *arena, const go_report *report, const go_shown_egraph *egraph,
                          const go_diagram_options *options);

/* All of it, in the format of egraph-serialize. Costs are in nanoseconds. */
const char *go_egraph_json(go_arena *arena, const go_report *report, const go_shown_egraph *egraph);

#endif
