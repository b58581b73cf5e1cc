/* The decode step of fusion: a contraction reads bytes or halves as they are stored, with the zero
 * points and scales that the model would have applied to them first. */
#ifndef GO_REWRITE_FUSION_DECODE_H
#define GO_REWRITE_FUSION_DECODE_H

#include "rewrite/fusion/sketch.h"

/* How a contraction reads its first operand, from the way that leaves least to other kernels. */
typedef enum go_left_operand {
    GO_LEFT_ROUNDED, /* As the floats that it is quantised from. See go_operand's `rounding`. */
    GO_LEFT_DECODED,
    GO_LEFT_AS_IT_IS,
    GO_N_LEFT_OPERANDS
} go_left_operand;

/* The sketch with its contraction's second operand decoded, and the first as `left` says. NULL if
 * they are no such values, or the target cannot. */
go_sketch *go_sketch_decoded(const go_fuser *fuser, const go_sketch *sketch, go_left_operand left);

/* The sketch with its matmul's float32 weights held in a half type. NULL unless they are large and
 * that loses nothing. */
go_sketch *go_sketch_halved(const go_fuser *fuser, const go_sketch *sketch);

#endif
