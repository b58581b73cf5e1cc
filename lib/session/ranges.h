/* One search of a part for a range of sizes, and its plan for each of them. */
#ifndef GO_SESSION_RANGES_H
#define GO_SESSION_RANGES_H

#include "session/engine.h"

/* Whether the slots are what the part reads. Its symbols get their values in `values`, which is
 * NULL for a part that has none. */
bool go_part_matches(const go_part *part, const go_tensor *slots, int64_t *values);

/* Lowers a part with a symbol for each size that may change and that no importer needs as a number.
 * The slots are the example. Returns the sizes, in `arena`, or NULL if no symbol is left. */
go_sizes *go_lower_open(go_arena *arena, go_arena *scratch, const go_rest *rest,
                        const go_tensor *slots, const go_part_options *options, go_part *part);

/* Ends a range where the choices that were made for its example are likely to be poor. */
void go_limit_range(go_sizes *sizes);

/* The values at which a range holds for these slots, or NULL. */
const int64_t *go_range_values(go_arena *arena, const go_compiled *range, const go_tensor *slots);

/* Gives `bound` the range's part and plan at those values. It fails as go_range_bind() does. */
void go_bind_part(go_compiled *bound, go_compiled *range, const int64_t *values,
                  const go_target *target);

#endif
