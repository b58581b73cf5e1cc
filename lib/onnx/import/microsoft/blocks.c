/* Weights of a few bits, with a scale for each block of them. */
#include <inttypes.h>

#include "base/number.h"
#include "onnx/import/bits.h"
#include "onnx/import/microsoft/microsoft.h"
#include "onnx/import/tiny.h"

static int bits_of(go_import *im)
{
    const int64_t bits = go_attr_int(im, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        go_unsupported(im, "bits=%" PRId64, bits);
    return (int)bits;
}

static int64_t block_size(const go_import *im, int64_t otherwise)
{
    const int64_t size = go_attr_size(im, "block_size", otherwise, 1);
    GO_REQUIRE(size >= 16 && !(size & (size - 1)), "'block_size' must be a power of 2, from 16 on");
    return size;
}

/* The first `count` numbers that lie in the bytes along the last axis, from the lowest bits on. */
static go_id unpacked(go_import *im, go_id bytes, int bits, int64_t count)
{
    const go_dtype dtype = go_type_of(im->graph, bytes)->dtype;
    GO_REQUIRE(dtype == GO_U8, "packed numbers must be uint8, and not %s", go_dtype_name(dtype));
    return go_recut_bits(im, bytes, 8, bits, count);
}

static go_id middle_of(go_import *im, int bits)
{
    return go_scalar(im->graph, GO_U8, 1 << (bits - 1));
}

static go_id dequantised(go_import *im, go_quantised x, int axis, int64_t block)
{
    go_spelling *spelling = GO_SPELLING(im, "DequantizeLinear", x.values, x.scale, x.zero);
    return go_spell(go_with_int(go_with_int(spelling, "axis", axis), "block_size", block));
}

enum { A, B, SCALES, ZERO_POINTS, GROUPS, BIAS };

/* Files have these inputs flat, or with an axis for the blocks. */
static go_id in_rows(go_import *im, int i, int64_t rows, int64_t each)
{
    const go_type *type = go_in_type(im, i);
    GO_REQUIRE(go_dim_unify(im->dims, go_dim_product(im, type, 0, type->rank), rows * each),
               "input %d is %s, but must have %" PRId64 " rows of %" PRId64 " elements", i,
               go_type_text(im->dims, type).str, rows, each);
    return GO_RESHAPE(im, go_in_wide(im, i), rows, each);
}

/* Whether DequantizeLinear cannot spell the weights. */
static bool is_irregular(go_import *im)
{
    return go_has_in(im, GROUPS) ||
           (go_has_in(im, ZERO_POINTS) && go_in_type(im, ZERO_POINTS)->dtype != GO_U8);
}

/* With zero points that need not be whole, or with a block named for each place along the depth. */
static go_id irregular_weights(go_import *im, go_quantised w, int64_t block)
{
    const go_dim depth = go_type_of(im->graph, w.values)->dim[1];
    go_id groups = go_op_by(im, GO_OP_DIV, go_iota(im, depth), (double)block);
    if (go_has_in(im, GROUPS)) {
        go_in_ranked(im, GROUPS, 1, 1);
        groups = go_slice_of(im, go_in(im, GROUPS), 0, 0, depth);
    }
    go_id zero = go_convert(im, w.zero, w.scale);
    zero = go_has_in(im, ZERO_POINTS) ? go_gather(im, zero, groups, 1) : zero;
    const go_id centred = go_op2(im, GO_OP_SUB, go_convert(im, w.values, w.scale), zero);
    return go_op2(im, GO_OP_MUL, centred, go_gather(im, w.scale, groups, 1));
}

/* As [depth, columns]. */
static go_id weights_of(go_import *im, int64_t depth, int64_t block, int bits)
{
    const int64_t columns = go_attr_size(im, "N", 0, 1), blocks = go_ceil_div(depth, block);
    const go_type *packed = go_in_type(im, B);
    if (go_dim_product(im, packed, 0, packed->rank) == 0)
        go_unsupported(im, "an empty input 'B'");
    const go_id bytes = in_rows(im, B, columns, blocks * block * bits / 8);
    const go_id values = unpacked(im, bytes, bits, depth);
    go_quantised w = { values, in_rows(im, SCALES, columns, blocks), middle_of(im, bits) };
    if (go_has_in(im, ZERO_POINTS) && go_in_type(im, ZERO_POINTS)->dtype == GO_U8)
        w.zero = unpacked(im, in_rows(im, ZERO_POINTS, columns, go_ceil_div(blocks * bits, 8)),
                          bits, blocks);
    else if (go_has_in(im, ZERO_POINTS))
        w.zero = in_rows(im, ZERO_POINTS, columns, blocks);
    const go_id weights =
        is_irregular(im) ? irregular_weights(im, w, block) : dequantised(im, w, 1, block);
    return GO_TRANSPOSE(im, weights, 1, 0);
}

/* Each block of each row, rounded to int8 in steps of its largest magnitude over 127. */
static go_id rounded_by_block(go_import *im, go_id a, int64_t depth, int64_t block)
{
    const go_type *type = go_type_of(im->graph, a);
    const int64_t blocks = go_ceil_div(depth, block), padded = blocks * block;
    const go_dim rows = go_dim_product(im, type, 0, type->rank - 1);
    a = go_pad_axis(im, GO_RESHAPE(im, a, rows, depth), 1, 0, padded - depth, 0);
    a = GO_RESHAPE(im, a, rows, blocks, block);
    const go_id most = go_reduce(im->graph, GO_OP_REDUCE_MAX, go_op1(im, GO_OP_ABS, a), 1U << 2);
    const go_id step = go_op_by(im, GO_OP_DIV, most, 127);
    const go_id scale =
        go_where(im->graph, go_op_by(im, GO_OP_EQ, step, 0), go_like(im, a, 1), step);
    go_spelling *quantise = GO_SPELLING(im, "QuantizeLinear", a, scale);
    go_with_int(go_with_int(quantise, "axis", 2), "block_size", block);
    const go_id values = go_spell(go_with_int(quantise, "output_dtype", GO_I8));
    a = dequantised(im, (go_quantised){ values, scale, GO_NONE }, 2, block);
    go_type whole = *type;
    whole.dim[whole.rank - 1] = padded;
    return go_slice_of(im, go_reshape(im->graph, a, whole.dim, whole.rank), whole.rank - 1, 0,
                       depth);
}

static void import_matmul_nbits(go_import *im)
{
    enum { INT8_LEVEL = 4, LARGEST_INT8_BLOCK = 256 };
    const int bits = bits_of(im);
    const int64_t depth = go_attr_size(im, "K", 0, 1), block = block_size(im, 0);
    const go_type *type = go_in_ranked(im, A, 1, GO_MAX_RANK);
    GO_REQUIRE(go_dim_unify(im->dims, type->dim[type->rank - 1], depth),
               "A is %s, but 'K' is %" PRId64, go_type_text(im->dims, type).str, depth);
    go_id a = go_in_wide(im, A);
    /* The level is the least accuracy allowed. ONNX Runtime computes the other forms in float. */
    if (go_attr_int(im, "accuracy_level", 0) == INT8_LEVEL && !is_irregular(im) &&
        block <= LARGEST_INT8_BLOCK)
        a = rounded_by_block(im, a, depth, block);
    const go_id y = GO_SPELL(im, "MatMul", a, weights_of(im, depth, block, bits));
    go_out_narrow(im, 0, go_add_last(im, y, BIAS));
}

enum { DATA, INDICES };

/* It gathers first, so that the table stays packed. */
static go_id rows_of_bytes(go_import *im, go_id indices)
{
    go_type shape = *go_ask_type(im, go_in(im, DATA));
    const int bits = bits_of(im), last = shape.rank - 1;
    if (go_axis(go_attr_int(im, "gather_axis", 0), shape.rank) != 0)
        go_unsupported(im, "uint8 data and a 'gather_axis' that is not the first");
    if (go_axis(go_attr_int(im, "quantize_axis", 1), shape.rank) != last || !last)
        go_unsupported(im, "uint8 data and a 'quantize_axis' that is not the last of several");
    const int64_t block = block_size(im, 128), size = go_checked_mul(shape.dim[last], 8 / bits);
    const int64_t blocks = go_ceil_div(size, block);
    shape.dim[last] = blocks;
    go_require_shape(im, SCALES, (go_attrs){ shape.dim, shape.rank });
    const go_id values = unpacked(im, go_gather(im, go_in(im, DATA), indices, 0), bits, size);
    const go_id scale = go_cast(im->graph, go_gather(im, go_in(im, SCALES), indices, 0), GO_F32);
    go_quantised x = { values, scale, middle_of(im, bits) };
    if (go_has_in(im, ZERO_POINTS)) {
        shape.dim[last] = go_ceil_div(blocks, 8 / bits);
        go_require_shape(im, ZERO_POINTS, (go_attrs){ shape.dim, shape.rank });
        x.zero = unpacked(im, go_gather(im, go_in(im, ZERO_POINTS), indices, 0), bits, blocks);
    }
    return dequantised(im, x, go_type_of(im->graph, values)->rank - 1, block);
}

/* For a tiny type, whose zero point is 0 by default. A block size of 0 means the whole axis. */
static go_id whole_table(go_import *im, const go_type *data)
{
    go_ignore_attr(im, "bits"); /* The type says it. */
    const int axis = go_axis(go_attr_int(im, "quantize_axis", 1), data->rank);
    const int64_t block =
        go_attr_int(im, "block_size", 128) ? block_size(im, 128) : data->dim[axis];
    go_in_ranked(im, SCALES, data->rank, data->rank);
    const go_quantised x = { go_in_or_none(im, DATA), go_in_wide(im, SCALES),
                             go_in_or_none(im, ZERO_POINTS) };
    return dequantised(im, x, axis, block);
}

/* An index out of range gives zeros. */
static void import_gather(go_import *im)
{
    const go_type *data = go_ask_type(im, go_in_numbers(im, DATA));
    const int axis = go_axis(go_attr_int(im, "gather_axis", 0), data->rank);
    const go_id given = go_cast(im->graph, go_in(im, INDICES), GO_I64);
    const go_id indices =
        go_clamp(im, given, -(double)data->dim[axis], (double)data->dim[axis] - 1);
    const go_id y = go_tiny_of(go_in_dtype(im, DATA))
                        ? go_gather(im, whole_table(im, data), indices, axis)
                        : rows_of_bytes(im, indices);
    const int own = go_in_type(im, INDICES)->rank;
    const go_id inside = go_unsqueeze(im, go_op2(im, GO_OP_EQ, given, indices),
                                      go_axis_range(own, own + data->rank - 1 - axis));
    go_out(im, 0, go_narrow(im, go_mask(im, inside, y, 0), go_in_type(im, SCALES)->dtype));
}

GO_IMPORTERS(microsoft_blocks) = {
    { "com.microsoft.GatherBlockQuantized", import_gather,
      .attrs = "bits block_size gather_axis quantize_axis",
      .inputs = "data indices scales zero_points" },
    { "com.microsoft.MatMulNBits", import_matmul_nbits,
      .attrs = "K N accuracy_level bits block_size weight_prepacked=0",
      .inputs = "A B scales zero_points g_idx bias" },
    { NULL },
};
