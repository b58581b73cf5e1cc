/* Patterns against an e-graph: finding them, and emitting them. */
#ifndef GO_REWRITE_EGRAPH_MATCH_H
#define GO_REWRITE_EGRAPH_MATCH_H

#include "rewrite/egraph/rule.h"

/* Calls `found` for each way that `pattern` matches node match->root, trying both orders of
 * commutative operands. `match` has its e-graph, graph, root and names set. */
void go_match_each(go_match *match, const go_pattern *pattern,
                   void (*found)(const go_match *match, void *user), void *user);

/* Emits a pattern whose names are all bound. A number takes the type of the operand beside it.
 * Fails where the types do not fit. */
go_id go_match_emit(const go_match *match, const go_pattern *pattern);

#endif
