/* The normal form of a map or row stage. */
#ifndef GO_REWRITE_FUSION_STAGE_H
#define GO_REWRITE_FUSION_STAGE_H

#include "plan/kernel.h"

/* Brings a stage that has no anchor to the form that plan/kernel.h promises. `operand` is the
 * stage's own array. Returns false if the accesses have no common split. */
bool go_stage_normalise(go_stage *stage, go_operand *operand);

#endif
