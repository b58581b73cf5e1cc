/* One plan for a range that the user states, as `dim=length=16..512` does. */
#ifndef GO_SESSION_DECLARED_H
#define GO_SESSION_DECLARED_H

#include "session/session.h"

/* Where `shapes` has ranges, puts a plan for them in place of the one for `types`, their example.
 * Fails with GRAPHOPT_ERR_UNSUPPORTED, and the reason, if no one plan holds for them. */
void go_plan_declared_range(go_arena *arena, go_planned *planned, const go_onnx_model *model,
                            const go_type *types, const go_shape_options *shapes,
                            const go_target *target, const go_engine_options *options);

/* The plan for these inputs, of one that has a range. An input of GO_NO_DTYPE follows the others,
 * or else the example. Fails with GRAPHOPT_ERR_INVALID outside the range. */
go_plan *go_plan_for_inputs(go_arena *arena, const go_plan *plan, const go_type *inputs,
                            const go_target *target);

#endif
