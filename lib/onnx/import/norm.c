/* Normalisations and softmax, spelled out as exporters spell them, so that both look the same. */
#include "onnx/import/numeric.h"

static go_id mean_square(go_import *im, go_id x, uint32_t axes)
{
    return go_reduce(im->graph, GO_OP_REDUCE_MEAN, go_op2(im, GO_OP_MUL, x, x), axes);
}

static go_id deviation_of(go_import *im, go_id variance)
{
    const double epsilon = go_attr_real(im, "epsilon", 1e-5F);
    return go_op1(im, GO_OP_SQRT, go_op_by(im, GO_OP_ADD, variance, epsilon));
}

typedef struct moments {
    go_id mean, centred, variance;
} moments;

static moments moments_of(go_import *im, go_id x, uint32_t axes)
{
    const go_id mean = go_reduce(im->graph, GO_OP_REDUCE_MEAN, x, axes);
    const go_id centred = go_op2(im, GO_OP_SUB, x, mean);
    return (moments){ mean, centred, mean_square(im, centred, axes) };
}

static go_id standardised(go_import *im, moments m)
{
    return go_op2(im, GO_OP_DIV, m.centred, deviation_of(im, m.variance));
}

/* Input `i`, with a value for each channel of `x`. */
static go_id per_channel(go_import *im, int i, go_id x)
{
    const go_type *type = go_type_of(im->graph, x);
    const bool spatial = go_attr_int(im, "spatial", 1);
    if (type->rank == 1)
        return go_in_vector(im, i, 1, x);
    if (!spatial)
        return go_in_like(im, i, type->rank - 1, x);
    return go_along_axis(im, go_in_vector(im, i, type->dim[1], x), 1, type->rank);
}

static go_id scale_channels(go_import *im, go_id x)
{
    const go_id scaled = go_op2(im, GO_OP_MUL, x, per_channel(im, 1, x));
    return go_op2(im, GO_OP_ADD, scaled, per_channel(im, 2, x));
}

static void update_running(go_import *im, int output, go_id current)
{
    const double momentum = go_attr_real(im, "momentum", 0.9F);
    const go_id given = go_in(im, 2 + output);
    const go_id kept = go_op_by(im, GO_OP_MUL, go_convert(im, given, current), momentum);
    current = GO_RESHAPE(im, current, go_in_type(im, 0)->dim[1]);
    const go_id sum = go_op2(im, GO_OP_ADD, kept, go_op_by(im, GO_OP_MUL, current, 1 - momentum));
    go_out(im, output, go_convert(im, sum, given));
}

static void import_batch_norm(go_import *im)
{
    go_require_test_mode(im);
    const bool training = go_attr_int(im, "training_mode", 0);
    const int rank = go_in_ranked(im, 0, 1 + training, GO_MAX_RANK)->rank;
    const go_id x = go_in_wide(im, 0);
    if (training) {
        const moments m = moments_of(im, x, go_axis_range(2, rank) | 1);
        go_out_narrow(im, 0, scale_channels(im, standardised(im, m)));
        update_running(im, 1, m.mean);
        update_running(im, 2, m.variance);
        return;
    }
    go_ignore_attr(im, "momentum");
    const go_id deviation = deviation_of(im, per_channel(im, 4, x));
    const go_id scale = go_op2(im, GO_OP_DIV, per_channel(im, 1, x), deviation);
    const go_id offset = go_op2(im, GO_OP_MUL, per_channel(im, 3, x), scale);
    const go_id shift = go_op2(im, GO_OP_SUB, per_channel(im, 2, x), offset);
    go_out_narrow(im, 0, go_op2(im, GO_OP_ADD, go_op2(im, GO_OP_MUL, x, scale), shift));
}

static void import_instance_norm(go_import *im)
{
    const uint32_t axes = go_axis_range(2, go_in_ranked(im, 0, 3, GO_MAX_RANK)->rank);
    const go_id y = standardised(im, moments_of(im, go_in_wide(im, 0), axes));
    go_out_narrow(im, 0, scale_channels(im, y));
}

static go_id stashed_input(go_import *im)
{
    return go_as_precise_as(im, go_in_wide(im, 0), "stash_type");
}

static void import_group_norm(go_import *im)
{
    const go_type *type = go_in_ranked(im, 0, 2, GO_MAX_RANK);
    const int64_t groups = go_attr_size(im, "num_groups", 0, 1);
    GO_REQUIRE(!go_dim_known(type->dim[1]) || type->dim[1] % groups == 0,
               "the channels of %s do not make %d groups", go_type_text(im->dims, type).str,
               (int)groups);
    const go_dim size = go_dim_div(im->dims, go_dim_product(im, type, 1, type->rank), groups);
    const go_id grouped = GO_RESHAPE(im, stashed_input(im), type->dim[0], groups, size);
    go_id y = standardised(im, moments_of(im, grouped, 1U << 2));
    const bool by_group = im->opset < 21 && go_in_ranked(im, 1, 1, 1)->dim[0] == groups;
    y = go_reshape(im->graph, by_group ? scale_channels(im, y) : y, type->dim, type->rank);
    go_out_narrow(im, 0, by_group ? y : scale_channels(im, y));
}

static uint32_t trailing_axes(go_import *im, int64_t otherwise)
{
    const int rank = go_in_type(im, 0)->rank;
    return go_axis_range(go_axis(go_attr_int(im, "axis", otherwise), rank), rank);
}

/* y OP input i, which may not widen it. */
static go_id apply_input(go_import *im, go_op op, go_id y, int i)
{
    const go_type *type = go_type_of(im->graph, y);
    const go_id result = go_op2(im, op, y, go_convert(im, go_in(im, i), y));
    GO_REQUIRE(!go_type_known(type) || !go_type_known(go_in_type(im, i)) ||
                   go_same_shape(type, go_type_of(im->graph, result)),
               "input %d is %s, which is larger than the data", i,
               go_type_text(im->dims, go_in_type(im, i)).str);
    return result;
}

static void import_layer_norm(go_import *im)
{
    const moments m = moments_of(im, stashed_input(im), trailing_axes(im, -1));
    const go_id y = apply_input(im, GO_OP_MUL, standardised(im, m), 1);
    go_out_narrow(im, 0, go_has_in(im, 2) ? apply_input(im, GO_OP_ADD, y, 2) : y);
    const go_dtype stash = go_attr_dtype(im, "stash_type", GO_F32);
    if (go_has_out(im, 1))
        go_out(im, 1, go_cast(im->graph, m.mean, stash));
    if (go_has_out(im, 2)) {
        const go_id deviation = deviation_of(im, m.variance);
        const go_id inverse = go_op2(im, GO_OP_DIV, go_like(im, y, 1), deviation);
        go_out(im, 2, go_cast(im->graph, inverse, stash));
    }
}

static void import_rms_norm(go_import *im)
{
    const go_id x = stashed_input(im);
    const moments m = { GO_NONE, x, mean_square(im, x, trailing_axes(im, -1)) };
    const go_id y = apply_input(im, GO_OP_MUL, standardised(im, m), 1);
    go_out(im, 0, go_narrow(im, y, go_in_type(im, 1)->dtype));
}

static void import_mean_variance_norm(go_import *im)
{
    const go_attrs axes = go_has_attr(im, "axes") ? go_attr_ints(im, "axes") : GO_ATTRS(0, 2, 3);
    const int rank = go_in_type(im, 0)->rank;
    const moments m = moments_of(im, go_in_wide(im, 0),
                                 axes.count ? go_axes(axes, rank) : go_axis_range(0, rank));
    const double epsilon = go_attr_real(im, "epsilon", 1e-9F);
    const go_id deviation = go_op_by(im, GO_OP_ADD, go_op1(im, GO_OP_SQRT, m.variance), epsilon);
    go_out_narrow(im, 0, go_op2(im, GO_OP_DIV, m.centred, deviation));
}

static void import_lp_norm(go_import *im)
{
    const int64_t p = go_attr_int(im, "p", 2);
    GO_REQUIRE(p == 1 || p == 2, "'p' must be 1 or 2");
    const int axis = go_axis(go_attr_int(im, "axis", -1), go_in_type(im, 0)->rank);
    const go_id x = go_in_wide(im, 0);
    const go_id terms = p == 1 ? go_op1(im, GO_OP_ABS, x) : go_op2(im, GO_OP_MUL, x, x);
    const go_id sum = go_reduce(im->graph, GO_OP_REDUCE_SUM, terms, 1U << axis);
    const go_id norm = p == 1 ? sum : go_op1(im, GO_OP_SQRT, sum);
    const go_id zero = go_op_by(im, GO_OP_EQ, norm, 0);
    go_out_narrow(im, 0, go_where(im->graph, zero, norm, go_op2(im, GO_OP_DIV, x, norm)));
}

/* Before opset 13, all the axes from `axis` on count as one. */
static uint32_t softmax_axes(go_import *im)
{
    return im->opset < 13 ? trailing_axes(im, 1)
                          : 1U << go_axis(go_attr_int(im, "axis", -1), go_in_type(im, 0)->rank);
}

static void import_softmax(go_import *im)
{
    go_out_narrow(im, 0, go_softmax(im, go_in_wide(im, 0), softmax_axes(im)));
}

static void import_log_softmax(go_import *im)
{
    go_out_narrow(im, 0, go_log_softmax(im, go_in_wide(im, 0), softmax_axes(im)));
}

static void import_hardmax(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const uint32_t axes = softmax_axes(im);
    const int first = __builtin_ctz(axes), end = first + __builtin_popcount(axes);
    const go_dim size = go_dim_product(im, type, first, end);
    const go_id x = GO_RESHAPE(im, go_in_wide(im, 0), go_dim_product(im, type, 0, first), size,
                               go_dim_product(im, type, end, type->rank));
    const go_id best = go_arg_extreme(im, GO_OP_REDUCE_MAX, x, 1, false);
    const go_id hot = go_op2(im, GO_OP_EQ, best, go_positions(im, size, best, 1, 3));
    go_out_narrow(im, 0, go_reshape(im->graph, hot, type->dim, type->rank));
}

GO_IMPORTERS(norm) = {
    { "BatchNormalization", import_batch_norm,
      .attrs = "epsilon is_test<7 momentum spatial<9 training_mode>=14" },
    { "GroupNormalization", import_group_norm, .attrs = "epsilon num_groups stash_type>=21" },
    { "Hardmax", import_hardmax, .attrs = "axis" },
    { "InstanceNormalization", import_instance_norm, .attrs = "epsilon" },
    { "LayerNormalization", import_layer_norm, .attrs = "axis epsilon stash_type" },
    { "LogSoftmax", import_log_softmax, .attrs = "axis" },
    { "LpNormalization", import_lp_norm, .attrs = "axis p" },
    { "MeanVarianceNormalization", import_mean_variance_norm, .attrs = "axes epsilon>=29" },
    { "RMSNormalization", import_rms_norm, .attrs = "axis epsilon stash_type" },
    { "Softmax", import_softmax, .attrs = "axis" },
    { NULL },
};
