/* From a sketch to a stage, in the form that plan/kernel.h promises. */
#ifndef GO_REWRITE_FUSION_STAGE_H
#define GO_REWRITE_FUSION_STAGE_H

#include "rewrite/fusion/sketch.h"

/* A stored value, as a load or the result reaches it. */
typedef struct go_stored {
    int buffer;
    go_id value;
    go_dtype dtype;
    go_access access;
} go_stored;

/* `in` has an entry for each load, and `operand` room for the stage's own array. Returns false if
 * the accesses have no common split. */
bool go_stage_of_sketch(go_stage *stage, go_operand *operand, go_graph *graph,
                        const go_sketch *sketch, const go_stored *in, const go_stored *out);

#endif
