/* The decode step of fusion: a contraction reads bytes or halves as they are stored, with the zero
 * points and scales that the model would have applied to them first. */
#ifndef GO_REWRITE_FUSION_DECODE_H
#define GO_REWRITE_FUSION_DECODE_H

#include "rewrite/fusion/sketch.h"

/* The sketch with its contraction's second operand read so, and with `both` the first too. NULL if
 * they are not decoded values, or the target cannot. */
go_sketch *go_sketch_decoded(const go_fuser *fuser, const go_sketch *sketch, bool both);

#endif
