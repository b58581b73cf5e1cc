/* Pieces of arithmetic that several families of importers build with. */
#ifndef GO_ONNX_IMPORT_NUMERIC_H
#define GO_ONNX_IMPORT_NUMERIC_H

#include "onnx/import/import.h"

/* An operator on a half type computes in float32. go_in_wide() is the input in the type to compute
 * in, and go_out_narrow() gives an output the element type of input 0, by a cast that plans skip.
 */
go_id go_in_wide(go_import *im, int i);
go_id go_narrow(go_import *im, go_id value, go_dtype to); /* That cast, to any type. */
void go_out_narrow(go_import *im, int i, go_id value);

/* Input `i`, for an operator that tests it. A half that was computed in float32 is rounded first,
 * so that it overflows, underflows and equals others as the model's own type does. */
go_id go_in_tested(go_import *im, int i);

/* `x` as float64 if the attribute, which names a type to compute in, says so. Any other type is no
 * more precise than what go_in_wide() gives. */
go_id go_as_precise_as(go_import *im, go_id x, const char *name);

/* Refuses the flag by which, before opset 7, a node may say that it is being trained. */
void go_require_test_mode(go_import *im);

/* Input `i`, which must have this rank, in the element type of `like`. */
go_id go_in_like(go_import *im, int i, int rank, go_id like);

/* The type of input `i`, whose rank must be from `least` to `most`. */
const go_type *go_in_ranked(go_import *im, int i, int least, int most);

/* Input `i` is a vector of `size` elements. Returns it in the element type of `like`. */
go_id go_in_vector(go_import *im, int i, go_dim size, go_id like);

/* An attribute that is a size, from `least` to 2^31 - 1. It is required if `otherwise` is less. */
int64_t go_attr_size(const go_import *im, const char *name, int64_t otherwise, int64_t least);

/* Makes the node unsupported if it needs a table of more elements than a real model does. */
void go_need_table(go_import *im, double count);

/* Reshapes and transposes with their lists in place. */
#define GO_RESHAPE(im, x, ...)                                                                     \
    go_reshape((im)->graph, x, (const go_dim[]){ __VA_ARGS__ },                                    \
               GO_COUNT(((const go_dim[]){ __VA_ARGS__ })))
#define GO_TRANSPOSE(im, x, ...)                                                                   \
    go_emit((im)->graph, GO_OP_TRANSPOSE, GO_ATTRS(__VA_ARGS__), (const go_id[]){ x }, 1)

go_id go_convert(go_import *im, go_id x, go_id like); /* To the element type of `like`. */
go_id go_gather(go_import *im, go_id x, go_id indices, int axis);
go_id go_index_of(go_import *im, go_id x, int axis, go_dim index); /* Drops the axis. */
go_id go_join(go_import *im, go_id a, go_id b, int axis);
go_id go_pad_axis(go_import *im, go_id x, int axis, go_dim before, go_dim after, double value);
go_id go_clamp(go_import *im, go_id x, double low, double high);

/* `x` where `keep` is true, and elsewhere `value`. */
go_id go_mask(go_import *im, go_id keep, go_id x, double value);

/* sum + x, where `sum` may be GO_NONE. */
go_id go_accumulate(go_import *im, go_id sum, go_id x);

/* A size as a scalar of this type. */
go_id go_size_as(go_import *im, go_dim size, go_dtype dtype);

/* Whether float32 holds every whole number up to `size`. */
bool go_floats_count_to(go_import *im, go_dim size);

/* 0, 1, ... in the element type of `like`, lying along `axis` of `rank` axes. */
go_id go_positions(go_import *im, go_dim count, go_id like, int axis, int rank);

/* Whether only a run can give the value: it is neither constant nor a function of shapes. */
bool go_is_data(const go_import *im, go_id x);

/* start, start + step, ... short of `limit`, from two int64 scalars. Asks only for their number, so
 * that one plan serves every start. */
go_id go_steps_between(go_import *im, go_id start, go_id limit, int64_t step);

/* The bits of the axes from `first` up to `end`. */
uint32_t go_axis_range(int first, int end);

/* These keep the rank. */
go_id go_softmax(go_import *im, go_id x, uint32_t axes);
go_id go_log_softmax(go_import *im, go_id x, uint32_t axes);

/* The first or last place along `axis` of the maximum or minimum, as int64. NaN beats all. Asks. */
go_id go_arg_extreme(go_import *im, go_op reduce, go_id x, int axis, bool last);

/* x[..., indices[..., j, ...], ...], where `indices` has x's shape except along `axis`. */
go_id go_take_along(go_import *im, go_id x, go_id indices, int axis);

#endif
