/* ONNX Runtime's own operators. Most are spelled in standard ones, whose importers then lower them,
 * so that a fused operator and its spelled-out form are the same primitives:
 *
 *     go_spelling *gemm = GO_SPELLING(im, "Gemm", a, b, GO_NONE);
 *     go_with_own(gemm, "alpha transA");
 *     go_out(im, 0, GO_SPELL(im, "Relu", go_spell(gemm)));
 */
#ifndef GO_ONNX_IMPORT_MICROSOFT_H
#define GO_ONNX_IMPORT_MICROSOFT_H

#include "onnx/import/numeric.h"

/* spell.c. A node of a standard operator in the newest opset. GO_NONE leaves an input out. */
typedef struct go_spelling go_spelling;
go_spelling *go_spelling_new(go_import *im, const char *op, const go_id *in, int n_in);
#define GO_SPELLING(im, op, ...)                                                                   \
    go_spelling_new(im, op, (const go_id[]){ __VA_ARGS__ },                                        \
                    GO_COUNT(((const go_id[]){ __VA_ARGS__ })))

/* These give it attributes, and return it. go_with_own() hands on, and so reads, those of the named
 * ones that the importer's own node has. */
go_spelling *go_with_int(go_spelling *spelling, const char *name, int64_t value);
go_spelling *go_with_real(go_spelling *spelling, const char *name, double value);
go_spelling *go_with_string(go_spelling *spelling, const char *name, const char *value);
go_spelling *go_with_own(go_spelling *spelling, const char *names);

/* Lowers it, and returns its first output, or its first `n_out`. Asks if its importer does. */
go_id go_spell(const go_spelling *spelling);
const go_id *go_spell_outputs(const go_spelling *spelling, int n_out);
#define GO_SPELL(im, op, ...) go_spell(GO_SPELLING(im, op, __VA_ARGS__))

/* As a scalar: input `i`, which must have one element. */
go_id go_in_single(go_import *im, int i);

/* These give GO_NONE for an input that is left out. The first is only for handing to a spelling,
 * and also takes the tiny types. */
go_id go_in_or_none(go_import *im, int i);
go_id go_in_single_or_none(go_import *im, int i);

/* Fails unless input `i` has these dimensions. */
void go_require_shape(go_import *im, int i, go_attrs dim);

/* y plus input `i`, if there is one, which is a vector as long as the last axis of `y`. */
go_id go_add_last(go_import *im, go_id y, int i);

/* integer.c. The product of two 8-bit tensors in float32. A scale or a zero point of `b` may have a
 * value for each column, and a zero point may be GO_NONE. */
typedef struct go_quantised {
    go_id values, scale, zero;
} go_quantised;
go_id go_scaled_product(go_import *im, go_quantised a, go_quantised b);

/* attention.c. The products of heads of queries and keys, scaled as the attribute 'scale' says. */
go_id go_scores(go_import *im, go_id queries, go_id keys);

#endif
