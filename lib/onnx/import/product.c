/* Matrix products, and the products of quantised tensors. */
#include "onnx/import/product.h"

#include "onnx/import/window.h"

/* A vector counts as a matrix of one row on the left, or of one column on the right. */
static go_id matmul(go_import *im, go_id a, go_id b)
{
    const bool row = go_type_of(im->graph, a)->rank == 1;
    const bool column = go_type_of(im->graph, b)->rank == 1;
    a = row ? go_unsqueeze(im, a, 1) : a;
    b = column ? go_unsqueeze(im, b, 2) : b;
    const go_id y = go_op2(im, GO_OP_MATMUL, a, b);
    const int rank = go_type_of(im->graph, y)->rank;
    return go_squeeze(im, y, (uint32_t)row << (rank - 2) | (uint32_t)column << (rank - 1));
}

static void import_matmul(go_import *im)
{
    const go_id a = go_in_wide(im, 0), b = go_in_wide(im, 1);
    go_out_narrow(im, 0, matmul(im, a, b));
}

/* From opset 29 the first may have any rank. */
static go_id gemm_operand(go_import *im, int i, const char *transposed)
{
    const bool matrix = i || im->opset < 29;
    const int rank = go_in_ranked(im, i, matrix ? 2 : 1, matrix ? 2 : GO_MAX_RANK)->rank;
    const go_id x = go_in_wide(im, i);
    return go_attr_int(im, transposed, 0) && rank > 1 ? go_move_axis(im, x, -1, -2) : x;
}

static go_id scaled(go_import *im, go_id x, double factor)
{
    return factor == 1 ? x : go_op_by(im, GO_OP_MUL, x, factor);
}

static void import_gemm(go_import *im)
{
    const double alpha = go_attr_real(im, "alpha", 1), beta = go_attr_real(im, "beta", 1);
    const go_id a = gemm_operand(im, 0, "transA"), b = gemm_operand(im, 1, "transB");
    go_ignore_attr(im, "broadcast"); /* It only allows a C that is smaller. */
    go_id y = matmul(im, a, b);
    const go_type *type = go_type_of(im->graph, y);
    if (!go_dtype_is_float(type->dtype) && (alpha != 1 || beta != 1))
        y = go_cast(im->graph, y, GO_F64);
    y = scaled(im, y, alpha);
    if (go_has_in(im, 2) && beta != 0) {
        const go_type *bias = go_in_ranked(im, 2, 0, type->rank);
        for (int i = 0; i < bias->rank; i++)
            GO_REQUIRE(!go_dim_known(bias->dim[i]) || bias->dim[i] == 1 ||
                           type->dim[type->rank - bias->rank + i] != 1,
                       "C is %s, which is larger than the product",
                       go_type_text(im->dims, bias).str);
        y = go_op2(im, GO_OP_ADD, y, scaled(im, go_convert(im, go_in(im, 2), y), beta));
    }
    go_out_narrow(im, 0, y);
}

/* Each selection multiplies its token by a copy of its group's weights. */
static go_id multiply_selected(go_import *im, go_id x, go_id weights, go_id groups, bool transposed)
{
    const go_id selected = go_gather(im, weights, groups, 0);
    const uint32_t axis = transposed ? 1U << 3 : 1U << 2;
    x = go_unsqueeze(im, x, 1U << 1 | axis);
    return go_squeeze(im, transposed ? matmul(im, selected, x) : matmul(im, x, selected), axis);
}

/* Every token meets every group, whose weights stay where they are, and the selections pick. */
static go_id multiply_all(go_import *im, go_id x, go_id weights, go_id groups, bool transposed)
{
    const go_id all = matmul(im, x, transposed ? go_move_axis(im, weights, 1, 2) : weights);
    const go_type *type = go_type_of(im->graph, all);
    const go_id n_tokens = go_dims_const(im, &type->dim[1], 1);
    const go_id rows = go_op2(im, GO_OP_ADD, go_op2(im, GO_OP_MUL, groups, n_tokens),
                              go_positions(im, type->dim[1], groups, 0, 2));
    return go_gather(im, GO_RESHAPE(im, all, go_dim_product(im, type, 0, 2), type->dim[2]), rows,
                     0);
}

static void import_grouped_matmul(go_import *im)
{
    const bool transposed = go_attr_int(im, "transB", 0);
    const go_type *x = go_in_ranked(im, 0, 2, 2), *w = go_in_ranked(im, 1, 3, 3);
    const go_type *selections = go_in_ranked(im, 2, 2, 2);
    GO_REQUIRE(go_dim_unify(im->dims, x->dim[0], selections->dim[0]),
               "the group indices need a row for each token");
    /* The lookup fails on an index out of range. None counts from the end, so a negative one is put
     * out of range too. */
    const go_id given = go_cast(im->graph, go_in(im, 2), GO_I64);
    const go_id groups = go_gather(
        im, go_iota(im, w->dim[0]),
        go_where(im->graph, go_op_by(im, GO_OP_LT, given, 0), go_dims_const(im, w->dim, 1), given),
        0);

    /* Copies are written and read again, so they pay only for a few of the groups. */
    const go_dim count = go_dim_product(im, selections, 0, 2);
    const bool few = go_dim_known(count) && go_dim_known(w->dim[0]) && count <= w->dim[0] / 3;
    go_id y = (few ? multiply_selected : multiply_all)(im, go_in_wide(im, 0), go_in_wide(im, 1),
                                                       groups, transposed);
    if (go_has_in(im, 3)) {
        const go_type *bias = go_in_ranked(im, 3, 2, 2);
        GO_REQUIRE(go_dim_unify(im->dims, bias->dim[0], w->dim[0]) &&
                       go_dim_unify(im->dims, bias->dim[1], w->dim[transposed ? 1 : 2]),
                   "the bias is %s, which does not fit the weights",
                   go_type_text(im->dims, bias).str);
        y = go_op2(im, GO_OP_ADD, y, go_gather(im, go_in_wide(im, 3), groups, 0));
    }
    go_out_narrow(im, 0, y);
}

static void import_det(go_import *im)
{
    go_out(im, 0, go_op1(im, GO_OP_DET, go_in(im, 0)));
}

/* Input `i` as `dtype`. A vector lies along `axis` of `x`, which may count from the end. */
static go_id parameter(go_import *im, int i, go_id x, int axis, go_dtype dtype)
{
    const go_id value = go_cast(im->graph, go_in(im, i), dtype);
    const go_type *type = go_in_type(im, i);
    const int rank = go_type_of(im->graph, x)->rank;
    if (type->rank != 1)
        return value;
    return type->dim[0] == 1 ? go_squeeze(im, value, 1)
                             : go_along_axis(im, value, go_axis(axis, rank), rank);
}

/* Input `i` less its zero point, input `zero`, worked out in `dtype` and given as int32. */
static go_id centred(go_import *im, int i, int zero, int axis, go_dtype dtype)
{
    const go_id x = go_cast(im->graph, go_in(im, i), dtype);
    const go_id offset = go_has_in(im, zero)
                             ? parameter(im, zero, x, axis, dtype)
                             : go_cast(im->graph, go_like(im, go_in(im, i), 0), dtype);
    return go_cast(im->graph, go_op2(im, GO_OP_SUB, x, offset), GO_I32);
}

/* The int32 product of two 8-bit inputs with zero points. Where they are centred in float32, the
 * search may multiply in it too. */
static go_id integer_product(go_import *im, int b, int b_zero, go_dtype centring)
{
    const bool conv = im->variant == GO_OP_CONV;
    const go_id left = centred(im, 0, 2, conv ? 1 : -2, centring);
    const go_id right = centred(im, b, b_zero, conv ? 0 : -1, centring);
    return conv ? go_convolve(im, left, right) : matmul(im, left, right);
}

static void import_integer_product(go_import *im)
{
    go_out(im, 0, integer_product(im, 1, 3, GO_F32));
}

go_id go_requantise(go_import *im, go_id sums, go_id factor, go_id zero, go_dtype dtype)
{
    go_id y = go_op1(im, GO_OP_ROUND, go_op2(im, GO_OP_MUL, go_convert(im, sums, factor), factor));
    y = go_op2(im, GO_OP_ADD, y, go_convert(im, zero, y));
    const double low = dtype == GO_I8 ? INT8_MIN : 0;
    return go_cast(im->graph, go_clamp(im, y, low, low + UINT8_MAX), dtype);
}

static void import_qlinear(go_import *im)
{
    const bool conv = im->variant == GO_OP_CONV;
    /* Some algorithms for a float convolution round, which could change a rounded result by 1. */
    const go_id sums = go_add_bias(im, integer_product(im, 3, 5, conv ? GO_I32 : GO_F32), 8);
    const go_id a_scale = parameter(im, 1, sums, conv ? 1 : -2, GO_F32);
    const go_id b_scale = parameter(im, 4, sums, conv ? 1 : -1, GO_F32);
    const go_id y_scale = parameter(im, 6, sums, conv ? 1 : -2, GO_F32);
    const go_id factor = go_op2(im, GO_OP_DIV, go_op2(im, GO_OP_MUL, a_scale, b_scale), y_scale);
    const go_id zero = parameter(im, 7, sums, conv ? 1 : -2, GO_F32);
    go_out(im, 0, go_requantise(im, sums, factor, zero, go_in_type(im, 7)->dtype));
}

GO_IMPORTERS(product) = {
    { "ConvInteger", import_integer_product, GO_OP_CONV,
      .attrs = "auto_pad dilations group kernel_shape pads strides" },
    { "Det", import_det },
    { "Gemm", import_gemm, .attrs = "alpha beta broadcast<7 transA transB" },
    { "GroupedMatMul", import_grouped_matmul, .attrs = "transB" },
    { "MatMul", import_matmul },
    { "MatMulInteger", import_integer_product, GO_OP_MATMUL },
    { "QLinearConv", import_qlinear, GO_OP_CONV,
      .attrs = "auto_pad dilations group kernel_shape pads strides" },
    { "QLinearMatMul", import_qlinear, GO_OP_MATMUL },
    { NULL },
};
