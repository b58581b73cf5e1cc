/* Trying a rule on random tensors. */
#ifndef GO_REWRITE_EGRAPH_TRIAL_H
#define GO_REWRITE_EGRAPH_TRIAL_H

#include "rewrite/egraph/rule.h"

/* Emits a pattern into `graph` as its only output, with seeded inputs for ?x and constants for !w.
 * Sizes and shapes that the pattern leaves open are seeded too, and types are `dtype`. Returns the
 * bindings, or NULL if the operands that it drew do not fit together. */
const go_match *go_trial_instance(go_graph *graph, const char *pattern, go_dtype dtype,
                                  uint64_t seed);

/* A seeded tensor for each input. With `extreme`, some elements are 0, infinite or NaN. */
go_tensor *go_trial_inputs(go_arena *arena, const go_graph *graph, uint64_t seed, bool extreme);

/* Tries a rule that is all patterns. Fails with GRAPHOPT_ERR_INVALID, and a counter-example, if it
 * is false, or if it fits no shapes. Returns whether its two sides agreed to the last bit, for
 * integers, infinities and NaN too. */
bool go_trial_rule(const go_rule *rule);

#endif
