/* The type that each value of a term is stored in. A value has only one, so encodings make the
 * extraction no wider. */
#ifndef GO_REWRITE_FUSION_ENCODE_H
#define GO_REWRITE_FUSION_ENCODE_H

#include "rewrite/egraph/term.h"

/* Indexed by class, or by constant node. Unless `operand_encoding` is GO_NO_DTYPE, a value that
 * only contractions read is stored in that type, and so are the feature maps of convolutions. */
const go_dtype *go_encodings_find(go_arena *arena, const go_term *term, go_dtype operand_encoding);

#endif
