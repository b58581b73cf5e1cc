/* Operators on 8-bit tensors: each is a standard one between DequantizeLinear and QuantizeLinear.
 */
#include "onnx/import/microsoft/microsoft.h"
#include "onnx/import/window.h"

/* Input `i`, by the scale and the zero point in the next two. */
static go_id dequantised(go_import *im, int i)
{
    return GO_SPELL(im, "DequantizeLinear", go_in(im, i), go_in_single(im, i + 1),
                    go_in_single_or_none(im, i + 2));
}

/* Input `i`, or 0 in the type of the first. */
static go_id zero_point(go_import *im, int i)
{
    return go_has_in(im, i) ? go_in_single(im, i) : go_like(im, go_in(im, 0), 0);
}

/* By the scale in input `i` and the zero point in the next. */
static go_id quantised(go_import *im, go_id y, int i)
{
    return GO_SPELL(im, "QuantizeLinear", y, go_in_single(im, i), zero_point(im, i + 1));
}

/* As quantised(), for an operator that adds the zero point before it rounds. That changes only a
 * tie, and only if the zero point is odd, so just its lowest bit goes first. */
static go_id quantised_from_zero(go_import *im, go_id y, int i)
{
    const go_id scale = go_in_single(im, i), zero = zero_point(im, i + 1);
    const go_id odd = go_op_by(im, GO_OP_AND, zero, 1);
    double bit;
    if (go_graph_scalar(im->graph, odd, &bit) && bit == 0)
        return quantised(im, y, i);
    y = go_op2(im, GO_OP_ADD, y, go_op2(im, GO_OP_MUL, go_convert(im, odd, scale), scale));
    return GO_SPELL(im, "QuantizeLinear", y, scale, go_op2(im, GO_OP_SUB, zero, odd));
}

static void import_binary(go_import *im)
{
    const go_id a = dequantised(im, 0), b = dequantised(im, 3);
    go_out(im, 0, quantised_from_zero(im, go_op2(im, (go_op)im->variant, a, b), 6));
}

static void import_sigmoid(go_import *im)
{
    go_out(im, 0, quantised(im, GO_SPELL(im, "Sigmoid", dequantised(im, 0)), 3));
}

static void import_leaky_relu(go_import *im)
{
    go_spelling *relu = GO_SPELLING(im, "LeakyRelu", dequantised(im, 0));
    go_out(im, 0, quantised(im, go_spell(go_with_own(relu, "alpha")), 3));
}

/* Before opset 13, all the axes from `axis` on count as one. */
static void import_softmax(go_import *im)
{
    const int rank = go_in_type(im, 0)->rank, axis = go_axis(go_attr_int(im, "axis", -1), rank);
    const uint32_t axes = go_axis_range(axis, go_attr_required(im, "opset") < 13 ? rank : axis + 1);
    go_out(im, 0, quantised(im, go_softmax(im, dequantised(im, 0), axes), 3));
}

static void import_reduce_mean(go_import *im)
{
    go_spelling *mean = GO_SPELLING(im, "ReduceMean", dequantised(im, 0));
    go_out(im, 0, quantised(im, go_spell(go_with_own(mean, "axes keepdims")), 3));
}

static go_id channels_second(go_import *im, go_id x)
{
    go_in_ranked(im, 0, 3, GO_MAX_RANK);
    return go_attr_int(im, "channels_last", 0) ? go_move_axis(im, x, -1, 1) : x;
}

static void out_with_channels(go_import *im, go_id y)
{
    go_out(im, 0, go_attr_int(im, "channels_last", 0) ? go_move_axis(im, y, 1, -1) : y);
}

/* `y` again, with the taps that hang over the end counted as padding. AveragePool leaves them out.
 */
static go_id with_overhang(go_import *im, go_id x, go_id y)
{
    go_window window = go_attr_window(im, go_type_of(im->graph, x), NULL);
    window.count_pad = 1;
    for (int i = 0; i < window.rank; i++)
        window.pad_after[i] = go_dim_add(im->dims, window.pad_after[i], window.stride[i] - 1);
    go_id means = go_emit(im->graph, GO_OP_AVG_POOL, GO_ATTRS_OF(&window), &x, 1);
    for (int axis = 2; axis < 2 + window.rank; axis++)
        means = go_slice_of(im, means, axis, 0, go_type_of(im->graph, y)->dim[axis]);
    return means;
}

static void import_average_pool(go_import *im)
{
    const go_id x = channels_second(im, dequantised(im, 0));
    go_spelling *pool = GO_SPELLING(im, "AveragePool", x);
    go_with_own(pool, "auto_pad ceil_mode count_include_pad kernel_shape pads strides");
    go_id y = go_spell(pool);
    if (go_attr_int(im, "ceil_mode", 0) && go_attr_int(im, "count_include_pad", 0))
        y = with_overhang(im, x, y);
    out_with_channels(im, quantised_from_zero(im, y, 3));
}

static void import_global_pool(go_import *im)
{
    const go_id x = channels_second(im, dequantised(im, 0));
    out_with_channels(im, quantised(im, GO_SPELL(im, "GlobalAveragePool", x), 3));
}

static void import_conv(go_import *im)
{
    go_id in[9] = { channels_second(im, go_in(im, 0)) };
    for (int i = 1; i < GO_COUNT(in); i++)
        in[i] = go_in_or_none(im, i);
    go_spelling *conv = go_spelling_new(im, "QLinearConv", in, GO_COUNT(in));
    go_with_own(conv, "auto_pad dilations group kernel_shape pads strides");
    out_with_channels(im, go_spell(conv));
}

static void import_concat(go_import *im)
{
    GO_REQUIRE(im->n_in >= 5 && im->n_in % 3 == 2,
               "each tensor must come with its scale and its zero point");
    const int count = im->n_in / 3;
    go_id *parts = GO_NEW(im->arena, go_id, count);
    for (int i = 0; i < count; i++)
        parts[i] = dequantised(im, 2 + 3 * i);
    const go_id y = go_spell(go_with_own(go_spelling_new(im, "Concat", parts, count), "axis"));
    go_out(im, 0, GO_SPELL(im, "QuantizeLinear", y, go_in_single(im, 0), go_in_single(im, 1)));
}

static void import_where(go_import *im)
{
    const go_id a = dequantised(im, 1),
                y = go_where(im->graph, go_in(im, 0), a, dequantised(im, 4));
    go_out(im, 0, GO_SPELL(im, "QuantizeLinear", y, go_in_single(im, 7), go_in_single(im, 8)));
}

/* These two gave 16-bit and 4-bit types to opsets whose own lack them. */
static void import_conversion(go_import *im)
{
    go_spelling *same =
        GO_SPELLING(im, im->op, go_in_or_none(im, 0), go_in(im, 1), go_in_or_none(im, 2));
    go_out(im, 0, go_spell(go_with_own(same, "axis")));
}

#define UNARY "X X_scale X_zero_point Y_scale Y_zero_point"
#define BINARY "A A_scale A_zero_point B B_scale B_zero_point C_scale C_zero_point"

GO_IMPORTERS(microsoft_qlinear) = {
    { "com.microsoft.DequantizeLinear", import_conversion, .attrs = "axis",
      .inputs = "x x_scale x_zero_point" },
    { "com.microsoft.QLinearAdd", import_binary, GO_OP_ADD, .inputs = BINARY },
    { "com.microsoft.QLinearAveragePool", import_average_pool,
      .attrs = "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
      .inputs = UNARY },
    { "com.microsoft.QLinearConcat", import_concat, .attrs = "axis",
      .inputs = "Y_scale Y_zero_point ..." },
    { "com.microsoft.QLinearConv", import_conv,
      .attrs = "auto_pad channels_last dilations group kernel_shape pads strides",
      .inputs = "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B" },
    { "com.microsoft.QLinearGlobalAveragePool", import_global_pool, .attrs = "channels_last",
      .inputs = UNARY },
    { "com.microsoft.QLinearLeakyRelu", import_leaky_relu, .attrs = "alpha", .inputs = UNARY },
    { "com.microsoft.QLinearMul", import_binary, GO_OP_MUL, .inputs = BINARY },
    { "com.microsoft.QLinearReduceMean", import_reduce_mean, .attrs = "axes keepdims",
      .inputs = UNARY },
    { "com.microsoft.QLinearSigmoid", import_sigmoid, .inputs = UNARY },
    { "com.microsoft.QLinearSoftmax", import_softmax, .attrs = "axis opset", .inputs = UNARY },
    { "com.microsoft.QLinearWhere", import_where,
      .inputs = "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point" },
    { "com.microsoft.QuantizeLinear", import_conversion, .attrs = "axis",
      .inputs = "x y_scale y_zero_point" },
    { NULL },
};
