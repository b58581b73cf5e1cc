/* Convolutions and pools. */
#include "onnx/import/window.h"

#include <inttypes.h>
#include <math.h>

enum { NOT_SET, SAME_UPPER, SAME_LOWER, VALID };

static int auto_pad(const go_import *im)
{
    /* Some exporters write the default as an empty string. */
    if (!*go_attr_string(im, "auto_pad", ""))
        return NOT_SET;
    return go_attr_choice(im, "auto_pad",
                          GO_CHOICES("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"));
}

/* Fills `count` sizes from a list, or with `least` if it is empty. */
static void read_sizes(const char *name, go_attrs list, int count, int64_t least, int64_t *sizes)
{
    GO_REQUIRE(!list.count || list.count == count, "'%s' has %d values, but must have %d", name,
               list.count, count);
    for (int i = 0; i < count; i++) {
        sizes[i] = list.count ? list.at[i] : least;
        GO_REQUIRE(sizes[i] >= least && sizes[i] <= INT32_MAX,
                   "'%s' has the value %" PRId64 ", which is out of range", name, sizes[i]);
    }
}

static void attr_sizes(go_import *im, const char *name, int count, int64_t least, int64_t *sizes)
{
    read_sizes(name, go_attr_ints(im, name), count, least, sizes);
}

static int64_t span_of(const go_window *window, int i)
{
    return (window->kernel[i] - 1) * window->dilation[i] + 1;
}

/* All but the kernel and auto_pad. */
static go_window read_steps(go_import *im, int rank)
{
    GO_REQUIRE(rank > 0, "the input has no spatial axis");
    if (rank > GO_MAX_SPATIAL)
        go_unsupported(im, "%d spatial axes", rank);
    go_window window = { .rank = rank, .groups = go_attr_size(im, "group", 1, 1) };
    int64_t pads[2 * GO_MAX_SPATIAL];
    attr_sizes(im, "strides", rank, 1, window.stride);
    attr_sizes(im, "dilations", rank, 1, window.dilation);
    attr_sizes(im, "pads", 2 * rank, 0, pads);
    for (int i = 0; i < rank && auto_pad(im) == NOT_SET; i++) {
        window.pad_before[i] = pads[i];
        window.pad_after[i] = pads[rank + i];
    }
    return window;
}

static go_window read_window(go_import *im, const go_type *x, const go_type *weights)
{
    const int rank = x->rank - 2;
    go_window window = read_steps(im, rank);
    GO_REQUIRE(!weights || weights->rank == x->rank,
               "the weights %s and the input %s differ in rank",
               go_type_text(im->dims, weights).str, go_type_text(im->dims, x).str);
    go_attrs kernel = go_attr_ints(im, "kernel_shape");
    int64_t sizes[GO_MAX_SPATIAL];
    if (!kernel.count) {
        GO_REQUIRE(weights, "the attribute 'kernel_shape' is missing");
        for (int i = 0; i < rank; i++)
            sizes[i] = go_ask_known(im, weights->dim[2 + i]);
        kernel = (go_attrs){ sizes, rank };
    }
    read_sizes("kernel_shape", kernel, rank, 1, window.kernel);
    return window;
}

/* An odd one goes at the end for SAME_UPPER, and at the start otherwise. */
static void share_pads(go_import *im, go_window *window, int i, go_dim total)
{
    const go_dim half = go_dim_div(im->dims, total, 2), rest = go_dim_sub(im->dims, total, half);
    window->pad_before[i] = auto_pad(im) == SAME_UPPER ? half : rest;
    window->pad_after[i] = auto_pad(im) == SAME_UPPER ? rest : half;
}

go_window go_attr_window(go_import *im, const go_type *x, const go_type *weights)
{
    go_dims *dims = im->dims;
    go_window window = read_window(im, x, weights);
    const bool same = auto_pad(im) == SAME_UPPER || auto_pad(im) == SAME_LOWER;
    for (int i = 0; same && i < window.rank; i++) {
        const go_dim size = x->dim[2 + i], stride = window.stride[i];
        const go_dim steps = go_dim_div(dims, go_dim_sub(dims, size, 1), stride);
        const go_dim reach = go_dim_add(dims, go_dim_mul(dims, steps, stride), span_of(&window, i));
        const go_dim total = go_dim_sub(dims, reach, size);
        /* Only a window narrower than its stride can stop short of the end. */
        share_pads(im, &window, i,
                   span_of(&window, i) < stride ? go_dim_max(dims, total, 0) : total);
    }
    return window;
}

static go_id slide(go_import *im, go_op op, const go_window *window, go_id x, go_id weights)
{
    return go_emit(im->graph, op, GO_ATTRS_OF(window), (go_id[]){ x, weights },
                   go_ops[op].n_inputs);
}

go_id go_convolve(go_import *im, go_id x, go_id weights)
{
    const go_window window =
        go_attr_window(im, go_type_of(im->graph, x), go_type_of(im->graph, weights));
    return slide(im, GO_OP_CONV, &window, x, weights);
}

go_id go_add_bias(go_import *im, go_id y, int i)
{
    if (!go_has_in(im, i))
        return y;
    const go_type *type = go_type_of(im->graph, y);
    const go_id bias = go_in_vector(im, i, type->dim[1], y);
    return go_op2(im, GO_OP_ADD, y, go_along_axis(im, bias, 1, type->rank));
}

static void import_conv(go_import *im)
{
    const go_id x = go_in_wide(im, 0), weights = go_in_wide(im, 1);
    go_out_narrow(im, 0, go_add_bias(im, go_convolve(im, x, weights), 2));
}

static void import_causal_conv(go_import *im)
{
    const go_type *x = go_in_ranked(im, 0, 3, 3), *w = go_in_ranked(im, 1, 3, 3);
    const int64_t channels = go_ask_known(im, w->dim[0]), taps = go_ask_known(im, w->dim[2]);
    GO_REQUIRE(go_dim_unify(im->dims, x->dim[1], channels) && w->dim[1] == 1 && taps > 0,
               "the weights are %s, but must be [channels, 1, taps]",
               go_type_text(im->dims, w).str);
    const int64_t dilation = go_attr_size(im, "dilation", 1, 1);
    const go_dim history = go_dim_mul(im->dims, taps - 1, dilation);
    go_id samples = go_in_wide(im, 0);
    if (go_has_in(im, 3)) {
        GO_REQUIRE(go_dim_unify(im->dims, go_in_ranked(im, 3, 3, 3)->dim[2], history),
                   "the past state must hold %" PRId64 " samples", history);
        samples = go_join(im, go_in_wide(im, 3), samples, 2);
    } else {
        samples = go_pad_axis(im, samples, 2, history, 0, 0);
    }
    go_out_narrow(im, 1, go_slice_of(im, samples, 2, x->dim[2], history));

    go_id y = go_in_wide(im, 0);
    if (channels && x->dim[2]) {
        const go_window window = { 1, channels, { taps }, { 1 }, { dilation } };
        y = go_emit(im->graph, GO_OP_CONV, GO_ATTRS_OF(&window),
                    (go_id[]){ samples, go_in_wide(im, 1) }, 2);
    }
    y = go_add_bias(im, y, 2);
    if (go_attr_choice(im, "activation", GO_CHOICES("none", "silu", "swish")))
        y = go_op2(im, GO_OP_MUL, y, go_op1(im, GO_OP_SIGMOID, y));
    go_out_narrow(im, 0, y);
}

static void import_conv_transpose(go_import *im)
{
    go_dims *dims = im->dims;
    const go_type *x = go_in_type(im, 0);
    go_window window = read_window(im, x, go_in_type(im, 1));
    const int rank = (int)window.rank;
    int64_t extra[GO_MAX_SPATIAL], stated[GO_MAX_SPATIAL];
    attr_sizes(im, "output_padding", rank, 0, extra);
    go_attrs shape = go_attr_ints(im, "output_shape");
    if (shape.count == x->rank)
        shape = (go_attrs){ shape.at + 2, rank };
    read_sizes("output_shape", shape, rank, 0, stated);
    const bool same = auto_pad(im) == SAME_UPPER || auto_pad(im) == SAME_LOWER;
    for (int i = 0; i < rank; i++) {
        if (shape.count || same) {
            const go_dim spread = go_dim_mul(dims, x->dim[2 + i], window.stride[i]);
            const go_dim full =
                go_dim_add(dims, spread, span_of(&window, i) + extra[i] - window.stride[i]);
            const go_dim total = go_dim_sub(dims, full, shape.count ? stated[i] : spread);
            /* A result longer than the windows reach grows at its end. */
            share_pads(im, &window, i, go_dim_max(dims, total, 0));
            window.pad_after[i] = go_dim_sub(dims, total, window.pad_before[i]);
        }
        window.pad_after[i] = go_dim_sub(dims, window.pad_after[i], extra[i]);
    }
    const go_id data = go_in_wide(im, 0), weights = go_in_wide(im, 1);
    go_out_narrow(im, 0,
                  go_add_bias(im, slide(im, GO_OP_CONV_TRANSPOSE, &window, data, weights), 2));
}

static go_window pool_window(go_import *im)
{
    go_window window = go_attr_window(im, go_in_type(im, 0), NULL);
    window.groups = 1;
    window.ceil_mode = go_attr_int(im, "ceil_mode", 0) != 0;
    return window;
}

/* For each point of `y` and, on further axes, each tap: the row-major place in a plane of `x`.
 * `inside` says whether the tap is in the plane. */
static go_id tap_places(go_import *im, const go_window *window, const go_type *x, const go_type *y,
                        go_id *inside)
{
    const int rank = (int)window->rank;
    go_id place = go_scalar(im->graph, GO_I64, 0);
    *inside = go_scalar(im->graph, GO_BOOL, 1);
    for (int i = 0; i < rank; i++) {
        const go_id points = go_positions(im, y->dim[2 + i], place, i, 2 * rank);
        const go_id taps = go_positions(im, window->kernel[i], place, rank + i, 2 * rank);
        const go_id starts = go_op_by(im, GO_OP_MUL, points, (double)window->stride[i]);
        const go_id steps = go_op_by(im, GO_OP_MUL, taps, (double)window->dilation[i]);
        const go_id at = go_op_by(im, GO_OP_SUB, go_op2(im, GO_OP_ADD, starts, steps),
                                  (double)window->pad_before[i]);
        const go_id clamped = go_clamp(im, at, 0, (double)x->dim[2 + i] - 1);
        *inside = go_op2(im, GO_OP_AND, *inside, go_op2(im, GO_OP_EQ, at, clamped));
        place =
            go_op2(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, place, (double)x->dim[2 + i]), clamped);
    }
    return place;
}

static go_id column_major(go_import *im, go_id place, const go_type *x)
{
    go_id turned = go_like(im, place, 0);
    for (int i = x->rank - 1; i >= 2; i--) {
        const double size = (double)x->dim[i];
        turned = go_op2(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, turned, size),
                        go_op_by(im, GO_OP_MOD, place, size));
        place = go_op_by(im, GO_OP_DIV, place, size);
    }
    return turned;
}

/* Where in all of `x` each maximum in `y` first occurs. */
static go_id max_pool_indices(go_import *im, const go_window *window, go_id x, go_id y)
{
    const go_type *from = go_ask_type(im, x), *to = go_ask_type(im, y);
    const int64_t plane = go_dim_product(im, from, 2, from->rank);
    const uint32_t tap_axes = go_axis_range(to->rank, 2 * to->rank - 2);
    go_id inside;
    const go_id places = tap_places(im, window, from, to, &inside);
    const go_id taps =
        go_gather(im, GO_RESHAPE(im, x, from->dim[0], from->dim[1], plane), places, 2);
    const go_id hit =
        go_op2(im, GO_OP_OR, go_op2(im, GO_OP_EQ, taps, go_unsqueeze(im, y, tap_axes)),
               go_op1(im, GO_OP_ISNAN, taps));
    const go_id found = go_mask(im, go_op2(im, GO_OP_AND, hit, inside), places, (double)plane - 1);
    go_id place = go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_MIN, found, tap_axes), tap_axes);
    if (go_attr_int(im, "storage_order", 0))
        place = column_major(im, place, from);
    const go_id planes = go_positions(im, go_dim_product(im, from, 0, 2), place, 0, 1);
    const go_id starts =
        go_op_by(im, GO_OP_MUL, GO_RESHAPE(im, planes, to->dim[0], to->dim[1]), (double)plane);
    return go_op2(im, GO_OP_ADD, place, go_unsqueeze(im, starts, go_axis_range(2, to->rank)));
}

static void import_max_pool(go_import *im)
{
    const go_window window = pool_window(im);
    const go_id x = go_in_wide(im, 0), y = slide(im, GO_OP_MAX_POOL, &window, x, GO_NONE);
    go_out_narrow(im, 0, y);
    if (go_has_out(im, 1))
        go_out(im, 1, max_pool_indices(im, &window, x, y));
    else
        go_ignore_attr(im, "storage_order");
}

static void import_max_unpool(go_import *im)
{
    const go_type *x = go_in_ranked(im, 0, 3, GO_MAX_RANK);
    const int rank = x->rank - 2; /* No window slides here, so there may be any number. */
    int64_t kernel[GO_MAX_RANK], stride[GO_MAX_RANK], pads[2 * GO_MAX_RANK];
    GO_REQUIRE(go_attr_ints(im, "kernel_shape").count, "the attribute 'kernel_shape' is missing");
    attr_sizes(im, "kernel_shape", rank, 1, kernel);
    attr_sizes(im, "strides", rank, 1, stride);
    attr_sizes(im, "pads", 2 * rank, 0, pads);
    go_type y = *x;
    for (int i = 0; i < rank; i++) {
        const go_dim spread = go_dim_mul(im->dims, x->dim[2 + i], stride[i]);
        y.dim[2 + i] =
            go_dim_add(im->dims, spread, kernel[i] - stride[i] - pads[i] - pads[rank + i]);
    }
    if (go_has_in(im, 2)) {
        const go_attrs stated = go_ask_dims(im, 2);
        GO_REQUIRE(stated.count == y.rank, "the output shape must have %d values", y.rank);
        for (int i = 0; i < y.rank; i++)
            y.dim[i] = stated.at[i];
    }
    const go_dim count = go_dim_product(im, x, 0, x->rank),
                 size = go_dim_product(im, &y, 0, y.rank);
    const go_id values = GO_RESHAPE(im, go_in(im, 0), count);
    const go_id in[] = { go_expand(im->graph, go_like(im, values, 0), &size, 1),
                         GO_RESHAPE(im, go_in(im, 1), count), values };
    const go_id flat =
        go_emit(im->graph, GO_OP_SCATTER_ELEMENTS, GO_ATTRS(GO_SCATTER_SET, 0), in, 3);
    go_out(im, 0, go_reshape(im->graph, flat, y.dim, y.rank));
}

/* How far past the end of `x` the last window of `y` reaches, along spatial axis `i`. */
static go_dim overhang(go_import *im, const go_window *window, const go_type *x, const go_type *y,
                       int i)
{
    const go_dim last = go_dim_mul(im->dims, y->dim[2 + i], window->stride[i]);
    const go_dim end = go_dim_add(im->dims, last, span_of(window, i) - window->stride[i]);
    return go_dim_sub(im->dims, end, go_dim_add(im->dims, x->dim[2 + i], window->pad_before[i]));
}

/* Whether a dilated window may hang over the end of the padding. */
static bool dilated_overhang(go_import *im, const go_window *window, const go_type *y)
{
    const go_type *x = go_in_type(im, 0);
    for (int i = 0; window->ceil_mode && i < window->rank; i++) {
        const go_dim room =
            go_dim_sub(im->dims, window->pad_after[i], overhang(im, window, x, y, i));
        if (window->dilation[i] > 1 && !go_dim_nonnegative(im->dims, room))
            return true;
    }
    return false;
}

static void import_average_pool(go_import *im)
{
    go_window window = pool_window(im);
    window.count_pad = go_attr_int(im, "count_include_pad", 0) != 0;
    const go_id y = slide(im, GO_OP_AVG_POOL, &window, go_in_wide(im, 0), GO_NONE);
    /* The specification is silent. ONNX's tests count such taps, and ONNX Runtime does not. */
    if (window.count_pad && dilated_overhang(im, &window, go_type_of(im->graph, y)))
        go_unsupported(im, "count_include_pad and a dilated window that hangs over the end, as "
                           "runtimes disagree on its divisor");
    go_out_narrow(im, 0, y);
}

static go_id power_of(go_import *im, go_id x, double exponent)
{
    if (exponent == 0.5)
        return go_op1(im, GO_OP_SQRT, x);
    if (exponent == 2)
        return go_op2(im, GO_OP_MUL, x, x);
    return exponent == 1 ? x : go_op_by(im, GO_OP_POW, x, exponent);
}

static double norm_order(const go_import *im)
{
    return im->opset < 2 ? go_attr_real(im, "p", 2) : (double)go_attr_size(im, "p", 2, 1);
}

static void import_lp_pool(go_import *im)
{
    const double p = norm_order(im);
    const go_id x = power_of(im, go_op1(im, GO_OP_ABS, go_in_wide(im, 0)), p);
    go_window window = pool_window(im);
    const go_type *from = go_in_type(im, 0);
    const go_type *to = go_type_of(im->graph, slide(im, GO_OP_AVG_POOL, &window, x, GO_NONE));
    /* With any overhang made padding, every mean has one divisor. */
    double taps = 1;
    for (int i = 0; i < window.rank; i++) {
        window.pad_after[i] = go_dim_max(im->dims, overhang(im, &window, from, to, i), 0);
        taps *= (double)window.kernel[i];
    }
    window.ceil_mode = 0;
    window.count_pad = 1;
    const go_id mean = slide(im, GO_OP_AVG_POOL, &window, x, GO_NONE);
    go_out_narrow(im, 0, power_of(im, go_op_by(im, GO_OP_MUL, mean, taps), 1 / p));
}

static void import_global_pool(go_import *im)
{
    const uint32_t axes = go_axis_range(2, go_in_ranked(im, 0, 3, GO_MAX_RANK)->rank);
    const bool lp = im->variant == GO_OP_REDUCE_SUM;
    const double p = norm_order(im);
    go_id x = go_in_wide(im, 0);
    x = lp ? power_of(im, go_op1(im, GO_OP_ABS, x), p) : x;
    x = go_reduce(im->graph, (go_op)im->variant, x, axes);
    go_out_narrow(im, 0, lp ? power_of(im, x, 1 / p) : x);
}

/* The sum of squares over neighbouring channels is a pool along them. */
static void import_lrn(go_import *im)
{
    const go_type *type = go_in_ranked(im, 0, 3, GO_MAX_RANK);
    const int64_t size = go_attr_size(im, "size", 0, 1);
    const go_window window = {
        2, 1, { size, 1 }, { 1, 1 }, { 1, 1 }, { (size - 1) / 2 }, { size / 2 }, .count_pad = 1
    };
    const go_id x = go_in_wide(im, 0);
    const go_id squares = GO_RESHAPE(im, power_of(im, x, 2), type->dim[0], 1, type->dim[1],
                                     go_dim_product(im, type, 2, type->rank));
    const go_id mean = go_reshape(im->graph, slide(im, GO_OP_AVG_POOL, &window, squares, GO_NONE),
                                  type->dim, type->rank);
    const go_id scaled = go_op_by(im, GO_OP_MUL, mean, go_attr_real(im, "alpha", 1e-4));
    const go_id base = go_op_by(im, GO_OP_ADD, scaled, go_attr_real(im, "bias", 1));
    const double beta = go_attr_real(im, "beta", 0.75);
    const go_id root = power_of(im, base, 0.5);
    const go_id divisor = beta == 0.75 ? go_op2(im, GO_OP_MUL, root, power_of(im, root, 0.5))
                                       : power_of(im, base, beta);
    go_out_narrow(im, 0, go_op2(im, GO_OP_DIV, x, divisor));
}

/* A transposed convolution in which each tap of the block has one channel. */
static void import_col2im(go_import *im)
{
    const go_type *columns = go_in_ranked(im, 0, 3, 3);
    const go_attrs image = go_ask_ints(im, 1), block = go_ask_ints(im, 2);
    if (image.count > GO_MAX_SPATIAL)
        go_unsupported(im, "%d spatial axes", image.count);
    go_window window = read_steps(im, image.count);
    go_type y = { .rank = 2 + image.count }, grid = y, kernel = y;
    read_sizes("image_shape", image, image.count, 1, y.dim + 2);
    read_sizes("block_shape", block, image.count, 1, window.kernel);
    for (int i = 0; i < image.count; i++) {
        const int64_t room =
            y.dim[2 + i] + window.pad_before[i] + window.pad_after[i] - span_of(&window, i);
        GO_REQUIRE(room >= 0, "the block is larger than the padded image");
        grid.dim[2 + i] = room / window.stride[i] + 1;
        window.pad_after[i] -= room % window.stride[i];
        kernel.dim[2 + i] = window.kernel[i];
    }
    const int64_t taps = go_dim_product(im, &kernel, 2, kernel.rank);
    go_need_table(im, (double)taps * (double)taps);
    y.dim[0] = columns->dim[0];
    y.dim[1] = go_dim_div(im->dims, columns->dim[1], taps);
    grid.dim[0] = go_dim_product(im, &y, 0, 2);
    grid.dim[1] = kernel.dim[0] = taps;
    kernel.dim[1] = window.groups = 1;
    const go_id x = go_reshape(im->graph, go_in_wide(im, 0), grid.dim, grid.rank);
    const go_id tap = go_iota(im, taps);
    const go_id one_hot = go_op2(im, GO_OP_EQ, GO_RESHAPE(im, tap, taps, 1), tap);
    const go_id weights =
        go_reshape(im->graph, go_convert(im, one_hot, x), kernel.dim, kernel.rank);
    const go_id sums = slide(im, GO_OP_CONV_TRANSPOSE, &window, x, weights);
    go_out_narrow(im, 0, go_reshape(im->graph, sums, y.dim, y.rank));
}

GO_IMPORTERS(window) = {
    { "AveragePool", import_average_pool,
      .attrs = "auto_pad ceil_mode>=10 count_include_pad>=7 dilations>=19 kernel_shape pads "
               "strides" },
    { "Col2Im", import_col2im, .attrs = "dilations pads strides" },
    { "CausalConvWithState", import_causal_conv, .attrs = "activation dilation>=29" },
    { "Conv", import_conv, .attrs = "auto_pad dilations group kernel_shape pads strides" },
    { "ConvTranspose", import_conv_transpose,
      .attrs = "auto_pad dilations group kernel_shape output_padding output_shape pads strides" },
    { "GlobalAveragePool", import_global_pool, GO_OP_REDUCE_MEAN },
    { "GlobalLpPool", import_global_pool, GO_OP_REDUCE_SUM, .attrs = "p" },
    { "GlobalMaxPool", import_global_pool, GO_OP_REDUCE_MAX },
    { "LRN", import_lrn, .attrs = "alpha beta bias size" },
    { "LpPool", import_lp_pool,
      .attrs = "auto_pad ceil_mode>=18 dilations>=18 kernel_shape p pads strides" },
    { "MaxPool", import_max_pool,
      .attrs = "auto_pad ceil_mode>=10 dilations>=10 kernel_shape pads storage_order>=8 "
               "strides" },
    { "MaxUnpool", import_max_unpool, .attrs = "kernel_shape pads strides" },
    { NULL },
};
