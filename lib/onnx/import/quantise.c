/* Between floats and the integers that stand for them. */
#include <math.h>

#include "onnx/import/numeric.h"
#include "onnx/import/tiny.h"

/* A scale or a zero point, shaped to broadcast against the first input: it has one element, one for
 * each place along an axis, or one for each block of places. */
static go_id parameter(go_import *im, int i, go_dtype dtype)
{
    go_id value = go_cast(im->graph, go_in_numbers(im, i), dtype);
    const go_type *x = go_type_of(im->graph, go_in_numbers(im, 0)),
                  *given = go_type_of(im->graph, value);
    const int64_t along = go_attr_int(im, "axis", 1), block = go_attr_int(im, "block_size", 0);
    if (go_dim_product(im, given, 0, given->rank) == 1)
        return go_cast(im->graph, go_reshape(im->graph, go_in_numbers(im, i), NULL, 0), dtype);
    const int axis = go_axis(along, x->rank);
    if (block <= 0)
        return go_along_axis(im, value, axis, x->rank);

    GO_REQUIRE(given->rank == x->rank, "input %d must have the rank of the first", i + 1);
    value = go_unsqueeze(im, value, 1U << (axis + 1));
    go_type blocks = *go_type_of(im->graph, value), joined = *given;
    blocks.dim[axis + 1] = block;
    joined.dim[axis] = go_dim_mul(im->dims, given->dim[axis], block);
    value = go_expand(im->graph, value, blocks.dim, blocks.rank);
    return go_slice_of(im, go_reshape(im->graph, value, joined.dim, joined.rank), axis, 0,
                       x->dim[axis]);
}

static go_id saturate(go_import *im, go_id x, go_dtype dtype)
{
    GO_REQUIRE(!go_dtype_is_float(dtype) && dtype != GO_BOOL, "cannot quantise to %s",
               go_dtype_name(dtype));
    const double values = ldexp(1, 8 * (int)go_dtype_bytes(dtype));
    const double low = go_dtype_is_signed(dtype) ? -values / 2 : 0;
    const go_id held = go_op_by(im, GO_OP_MIN, go_op_by(im, GO_OP_MAX, x, low), low + values - 1);
    return go_cast(im->graph, held, dtype);
}

static void import_quantize(go_import *im)
{
    const go_dtype implied = go_has_in(im, 2) ? go_in_dtype(im, 2) : GO_U8;
    const go_dtype to = go_attr_any_dtype(im, "output_dtype", implied);
    GO_REQUIRE(to == implied || !go_has_in(im, 2), "'output_dtype' is not the zero point's type");
    go_ignore_attr(im, "saturate"); /* It concerns only 8-bit floats. */
    const go_dtype scale = go_in_dtype(im, 1);
    const go_dtype precision =
        go_attr_dtype(im, "precision", go_dtype_is_float(scale) ? scale : GO_F32);
    const go_id x = go_cast(im->graph, go_in(im, 0), precision);
    const go_id steps = go_op2(im, GO_OP_DIV, x, parameter(im, 1, precision));
    const go_tiny *tiny = go_tiny_of(to);
    const bool whole = !tiny || !tiny->fraction_bits;
    go_id y = go_cast(im->graph, steps, GO_F32);
    y = whole ? go_op1(im, GO_OP_ROUND, y) : y;
    if (go_has_in(im, 2))
        y = go_op2(im, GO_OP_ADD, y, parameter(im, 2, GO_F32));
    if (tiny)
        go_out_tiny(im, 0, whole ? go_clamp(im, y, tiny->lowest, tiny->highest) : y, to);
    else
        go_out(im, 0, saturate(im, y, to));
}

static void import_dequantize(go_import *im)
{
    const go_dtype to = go_attr_dtype(im, "output_dtype", go_in_dtype(im, 1));
    go_id x = go_cast(im->graph, go_in_numbers(im, 0), GO_F32);
    if (go_has_in(im, 2))
        x = go_op2(im, GO_OP_SUB, x, parameter(im, 2, GO_F32));
    go_out(im, 0, go_narrow(im, go_op2(im, GO_OP_MUL, x, parameter(im, 1, GO_F32)), to));
}

/* The least or the greatest of all the elements and 0. */
static go_id extreme(go_import *im, go_op reduce, go_op with_zero)
{
    const uint32_t all = (1U << go_in_type(im, 0)->rank) - 1;
    const go_id found = go_reduce(im->graph, reduce, go_in(im, 0), all);
    return go_op_by(im, with_zero, go_reshape(im->graph, found, NULL, 0), 0);
}

static void import_dynamic_quantize(go_import *im)
{
    const go_id low = extreme(im, GO_OP_REDUCE_MIN, GO_OP_MIN);
    const go_id span = go_op2(im, GO_OP_SUB, extreme(im, GO_OP_REDUCE_MAX, GO_OP_MAX), low);
    const go_id step = go_op_by(im, GO_OP_DIV, span, 255);
    const go_id scale =
        go_where(im->graph, go_op_by(im, GO_OP_EQ, span, 0), go_like(im, span, 1), step);
    const go_id zero =
        go_op1(im, GO_OP_ROUND, go_op2(im, GO_OP_DIV, go_op1(im, GO_OP_NEG, low), scale));
    const go_id steps = go_op1(im, GO_OP_ROUND, go_op2(im, GO_OP_DIV, go_in(im, 0), scale));
    go_out(im, 0, saturate(im, go_op2(im, GO_OP_ADD, steps, zero), GO_U8));
    go_out(im, 1, scale);
    go_out(im, 2, saturate(im, zero, GO_U8));
}

GO_IMPORTERS(quantise) = {
    { "DequantizeLinear", import_dequantize, .attrs = "axis>=13 block_size>=21 output_dtype>=23" },
    { "DynamicQuantizeLinear", import_dynamic_quantize },
    { "QuantizeLinear", import_quantize,
      .attrs = "axis>=13 block_size>=21 output_dtype>=21 precision>=23 saturate>=19" },
    { NULL },
};
