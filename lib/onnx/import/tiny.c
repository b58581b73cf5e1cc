#include "onnx/import/tiny.h"

#include <math.h>

#include "onnx/import/bits.h"
#include "onnx/import/driver.h"
#include "onnx/import/numeric.h"

go_id go_in_numbers(const go_import *im, int i)
{
    const go_value value = go_in_value(im, i);
    return go_is_tiny(value) ? go_tiny_numbers(value) : go_in(im, i);
}

go_dtype go_in_dtype(const go_import *im, int i)
{
    const go_value value = go_in_value(im, i);
    return go_is_tiny(value) ? go_tiny_dtype(value) : go_in_type(im, i)->dtype;
}

go_dtype go_attr_any_dtype(go_import *im, const char *name, go_dtype otherwise)
{
    const int64_t given = go_attr_int(im, name, GO_NO_DTYPE), number = given ? given : otherwise;
    return number >= GO_FIRST_TINY && number <= GO_LAST_TINY ? (go_dtype)number
                                                             : go_attr_dtype(im, name, otherwise);
}

go_id go_decode_tiny(go_import *im, const go_onnx_tensor *tensor)
{
    const go_tiny *type = go_tiny_of(tensor->type.dtype);
    const int64_t count = go_type_count(&tensor->type);
    go_id codes =
        go_const_borrowed(im->graph, &(go_type){ GO_U8, 1, { (go_dim)tensor->size_bytes } },
                          tensor->data, tensor->mapped);
    if (8 % type->bits)
        codes = go_recut_bits(im, codes, 8, type->bits, count);

    /* A byte is looked up whole, and gives all its numbers. */
    const int each = 8 / type->bits;
    float table[256 * 4];
    for (int i = 0; i < 256 * each; i++)
        table[i] = go_tiny_number(type, (i / each >> i % each * type->bits) % (1 << type->bits));
    go_id numbers = go_const(im->graph, &(go_type){ GO_F32, 2, { 256, each } }, table);
    if (type->kind != GO_TINY_POWER)
        numbers = go_cast(im->graph, numbers,
                          type->fraction_bits ? GO_BF16
                          : type->lowest < 0  ? GO_I8
                                              : GO_U8);

    /* Where rows are whole bytes they stay rows, so that some can be gathered first. */
    go_type shape = tensor->type;
    go_id rows;
    if (count && shape.rank > 0 && shape.rank < GO_MAX_RANK &&
        shape.dim[shape.rank - 1] % each == 0) {
        shape.dim[shape.rank - 1] /= each;
        rows = go_gather(im, numbers, go_reshape(im->graph, codes, shape.dim, shape.rank), 0);
    } else {
        rows = go_gather(im, numbers, codes, 0);
        rows = GO_RESHAPE(im, rows, go_type_count(go_type_of(im->graph, rows)));
        rows = go_slice_of(im, rows, 0, 0, count);
    }
    return go_cast(im->graph, go_reshape(im->graph, rows, tensor->type.dim, tensor->type.rank),
                   GO_F32);
}

/* To the nearest number with the type's digits, and ties to even. Every step is exact. */
static go_id round_digits(go_import *im, go_id x, const go_tiny *type)
{
    const go_id size = go_op1(im, GO_OP_ABS, x);
    go_id power = go_like(im, x, ldexp(1, 1 - type->bias));
    for (int jump = 1 << (type->bits - type->fraction_bits - 2); jump; jump /= 2) {
        const go_id higher = go_op_by(im, GO_OP_MUL, power, ldexp(1, jump));
        power = go_where(im->graph, go_op2(im, GO_OP_LE, higher, size), higher, power);
    }
    const go_id step = go_op_by(im, GO_OP_MUL, power, ldexp(1, -type->fraction_bits));
    return go_op2(im, GO_OP_MUL, go_op1(im, GO_OP_ROUND, go_op2(im, GO_OP_DIV, x, step)), step);
}

static go_id to_float(go_import *im, go_id x, const go_tiny *type)
{
    const bool saturate = go_attr_int(im, "saturate", 1) || type->kind == GO_TINY_FINITE;
    const go_dtype from = go_type_of(im->graph, x)->dtype;
    x = go_cast(im->graph, x, from == GO_F64 ? GO_F64 : GO_F32);
    go_id y = round_digits(im, saturate ? go_clamp(im, x, type->lowest, type->highest) : x, type);
    if (!saturate) {
        const go_id fits = go_op_by(im, GO_OP_LE, go_op1(im, GO_OP_ABS, y), type->highest);
        const go_id beyond =
            type->kind == GO_TINY_IEEE ? go_op_by(im, GO_OP_MUL, x, INFINITY) : go_like(im, x, NAN);
        y = go_where(im->graph, fits, y, beyond);
    }
    if (type->kind != GO_TINY_ONE_ZERO)
        return y;
    if (im->opset < 24)
        y = go_mask(im, go_op_by(im, GO_OP_LT, go_op1(im, GO_OP_ABS, x), INFINITY), y, NAN);
    return go_where(im->graph, go_op_by(im, GO_OP_EQ, y, 0), go_like(im, y, 0), y);
}

/* An integer drops its high bits. A float that is out of range gives 0, as in ONNX's tests. */
static go_id to_integer(go_import *im, go_id x, const go_tiny *type)
{
    if (go_dtype_is_float(go_type_of(im->graph, x)->dtype)) {
        const go_id above = go_op2(im, GO_OP_LT, go_like(im, x, type->lowest - 1), x);
        x = go_mask(im, go_op2(im, GO_OP_AND, above, go_op_by(im, GO_OP_LT, x, type->highest + 1)),
                    x, 0);
        const go_id whole = go_op1(im, GO_OP_FLOOR, go_op1(im, GO_OP_ABS, x));
        return go_where(im->graph, go_op_by(im, GO_OP_LE, x, -1), go_op1(im, GO_OP_NEG, whole),
                        whole);
    }
    x = go_op_by(im, GO_OP_SUB, go_cast(im->graph, x, GO_I32), type->lowest);
    x = go_op_by(im, GO_OP_AND, x, type->highest - type->lowest);
    return go_op_by(im, GO_OP_ADD, x, type->lowest);
}

void go_out_tiny(go_import *im, int i, go_id x, go_dtype dtype)
{
    const go_tiny *type = go_tiny_of(dtype);
    if (type->kind == GO_TINY_POWER)
        go_unsupported(im, "a result of the type %s", go_dtype_name(dtype));
    x = (type->fraction_bits ? to_float : to_integer)(im, x, type);
    go_out_value(im, i, go_tiny_value(go_cast(im->graph, x, GO_F32), dtype));
}
