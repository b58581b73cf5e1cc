/* Reductions, and the losses that are built of them. */
#include <math.h>

#include "onnx/import/numeric.h"

/* The variants that are not primitives. */
enum { L1 = GO_N_OPS, L2, LOG_SUM, LOG_SUM_EXP, SUM_SQUARE };

static go_id reduce(go_import *im, go_op op, go_id x, uint32_t axes)
{
    return axes ? go_reduce(im->graph, op, x, axes) : x;
}

static go_id log_sum_exp(go_import *im, go_id x, uint32_t axes)
{
    if (!go_dtype_is_float(go_type_of(im->graph, x)->dtype))
        x = go_cast(im->graph, x, GO_F64);
    const go_id largest = reduce(im, GO_OP_REDUCE_MAX, x, axes);
    const go_id finite = go_op_by(im, GO_OP_LT, go_op1(im, GO_OP_ABS, largest), INFINITY);
    const go_id shift = go_mask(im, finite, largest, 0);
    const go_id powers = go_op1(im, GO_OP_EXP, go_op2(im, GO_OP_SUB, x, shift));
    const go_id sum = reduce(im, GO_OP_REDUCE_SUM, powers, axes);
    return go_op2(im, GO_OP_ADD, go_op1(im, GO_OP_LOG, sum), shift);
}

static go_id reduce_variant(go_import *im, go_id x, uint32_t axes)
{
    switch (im->variant) {
    case L1:
        return reduce(im, GO_OP_REDUCE_SUM, go_op1(im, GO_OP_ABS, x), axes);
    case L2:
        return go_op1(im, GO_OP_SQRT,
                      reduce(im, GO_OP_REDUCE_SUM, go_op2(im, GO_OP_MUL, x, x), axes));
    case LOG_SUM:
        return go_op1(im, GO_OP_LOG, reduce(im, GO_OP_REDUCE_SUM, x, axes));
    case LOG_SUM_EXP:
        return log_sum_exp(im, x, axes);
    case SUM_SQUARE:
        return reduce(im, GO_OP_REDUCE_SUM, go_op2(im, GO_OP_MUL, x, x), axes);
    default:
        return reduce(im, (go_op)im->variant, x, axes);
    }
}

static go_id drop_unless_kept(go_import *im, go_id y, uint32_t axes)
{
    return go_attr_int(im, "keepdims", 1) ? y : go_squeeze(im, y, axes);
}

static void import_reduce(go_import *im)
{
    const int rank = go_in_type(im, 0)->rank;
    uint32_t axes = go_axes(go_ask_ints_or_attr(im, 1, "axes"), rank);
    if (!go_attr_int(im, "noop_with_empty_axes", 0) && !axes)
        axes = go_axis_range(0, rank);
    go_out_narrow(im, 0, drop_unless_kept(im, reduce_variant(im, go_in_wide(im, 0), axes), axes));
}

static void import_arg_extreme(go_import *im)
{
    const int axis = go_axis(go_attr_int(im, "axis", 0), go_in_type(im, 0)->rank);
    const bool last = go_attr_int(im, "select_last_index", 0);
    const go_id place = go_arg_extreme(im, (go_op)im->variant, go_in_wide(im, 0), axis, last);
    go_out(im, 0, drop_unless_kept(im, place, 1U << axis));
}

static go_id total(go_import *im, go_id x)
{
    const uint32_t axes = go_axis_range(0, go_type_of(im->graph, x)->rank);
    return go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, x, axes), axes);
}

static void likelihood_loss(go_import *im, go_id log_probability)
{
    const go_type *type = go_in_type(im, 0);
    go_id target = go_in_like(im, 1, type->rank - 1, go_scalar(im->graph, GO_I64, 0));
    for (int i = 0; i < type->rank - 1; i++)
        GO_REQUIRE(go_dim_unify(im->dims, go_in_type(im, 1)->dim[i], type->dim[i + (i > 0)]),
                   "the targets %s do not fit the scores %s",
                   go_type_text(im->dims, go_in_type(im, 1)).str, go_type_text(im->dims, type).str);
    go_id counted = go_scalar(im->graph, GO_BOOL, 1);
    if (go_has_attr(im, "ignore_index")) {
        const double ignored = (double)go_attr_required(im, "ignore_index");
        counted = go_op1(im, GO_OP_NOT, go_op_by(im, GO_OP_EQ, target, ignored));
        target = go_mask(im, counted, target, 0);
    }
    const go_id by_class =
        go_has_in(im, 2) ? go_in_vector(im, 2, type->dim[1], log_probability) : GO_NONE;
    go_id weight =
        by_class == GO_NONE ? go_like(im, log_probability, 1) : go_gather(im, by_class, target, 0);
    weight = go_expand(im->graph, go_mask(im, counted, weight, 0), go_in_type(im, 1)->dim,
                       type->rank - 1);
    const go_id picked = go_take_along(im, log_probability, go_unsqueeze(im, target, 2), 1);
    const go_id surprise = go_op1(im, GO_OP_NEG, go_squeeze(im, picked, 2));
    go_id loss = go_mask(im, counted, go_op2(im, GO_OP_MUL, surprise, weight), 0);
    enum { MEAN, SUM, NONE };
    const int reduction = go_attr_choice(im, "reduction", GO_CHOICES("mean", "sum", "none"));
    loss = reduction == NONE ? loss : total(im, loss);
    go_out_narrow(im, 0, reduction == MEAN ? go_op2(im, GO_OP_DIV, loss, total(im, weight)) : loss);
}

static void import_likelihood_loss(go_import *im)
{
    go_in_ranked(im, 0, 2, GO_MAX_RANK);
    likelihood_loss(im, go_in_wide(im, 0));
}

static void import_cross_entropy_loss(go_import *im)
{
    go_in_ranked(im, 0, 2, GO_MAX_RANK);
    const go_id log_probability = go_log_softmax(im, go_in_wide(im, 0), 1U << 1);
    likelihood_loss(im, log_probability);
    go_out_narrow(im, 1, log_probability);
}

#define AXES "axes<18 keepdims noop_with_empty_axes>=18"

GO_IMPORTERS(reduce) = {
    { "ArgMax", import_arg_extreme, GO_OP_REDUCE_MAX,
      .attrs = "axis keepdims select_last_index>=12" },
    { "ArgMin", import_arg_extreme, GO_OP_REDUCE_MIN,
      .attrs = "axis keepdims select_last_index>=12" },
    { "NegativeLogLikelihoodLoss", import_likelihood_loss, .attrs = "ignore_index reduction" },
    { "ReduceL1", import_reduce, L1, .attrs = AXES },
    { "ReduceL2", import_reduce, L2, .attrs = AXES },
    { "ReduceLogSum", import_reduce, LOG_SUM, .attrs = AXES },
    { "ReduceLogSumExp", import_reduce, LOG_SUM_EXP, .attrs = AXES },
    { "ReduceMax", import_reduce, GO_OP_REDUCE_MAX, .attrs = AXES },
    { "ReduceMean", import_reduce, GO_OP_REDUCE_MEAN, .attrs = AXES },
    { "ReduceMin", import_reduce, GO_OP_REDUCE_MIN, .attrs = AXES },
    { "ReduceProd", import_reduce, GO_OP_REDUCE_PROD, .attrs = AXES },
    { "ReduceSum", import_reduce, GO_OP_REDUCE_SUM,
      .attrs = "axes<13 keepdims noop_with_empty_axes>=13" },
    { "ReduceSumSquare", import_reduce, SUM_SQUARE, .attrs = AXES },
    { "SoftmaxCrossEntropyLoss", import_cross_entropy_loss, .attrs = "ignore_index reduction" },
    { NULL },
};
