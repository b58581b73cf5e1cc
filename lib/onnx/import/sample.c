/* Operators that read images between their pixels. With the channels last, each neighbour of all
 * the points is one gather of whole pixels. */
#include <math.h>

#include "onnx/import/window.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { MAX_TAPS = 4 };

/* The neighbours of every point along one axis. */
typedef struct taps {
    int count;
    go_id index[MAX_TAPS], weight[MAX_TAPS], inside[MAX_TAPS]; /* The last may be GO_NONE. */
} taps;

typedef struct sampler {
    go_import *im;
    int mode, padding;
    bool align_corners;
    go_op combine; /* What joins the weighted neighbours. */
    int rank;      /* Of an image. */
    go_dim size[GO_MAX_SPATIAL];
    go_id pixels;      /* [images * pixels, channels] */
    go_dtype counting; /* What their numbers are worked out in: floats, where those are exact. */
    taps taps[GO_MAX_SPATIAL];
} sampler;

/* For x [images, channels, spatial...]. */
static sampler sampler_of(go_import *im, go_id x)
{
    const go_type *type = go_type_of(im->graph, x);
    sampler s = { im, .combine = GO_OP_ADD, .rank = type->rank - 2 };
    if (s.rank > GO_MAX_SPATIAL)
        go_unsupported(im, "%d spatial axes", s.rank);
    if (!go_dtype_is_float(type->dtype))
        go_unsupported(im, "%s images", go_dtype_name(type->dtype));
    for (int i = 0; i < s.rank; i++)
        go_ask_example(im, s.size[i] = type->dim[2 + i]);
    const go_dim count =
        go_dim_mul(im->dims, type->dim[0], go_dim_product(im, type, 2, type->rank));
    s.pixels = GO_RESHAPE(im, go_move_axis(im, x, 1, -1), count, type->dim[1]);
    s.counting = go_floats_count_to(im, count) ? type->dtype : GO_I64;
    return s;
}

static go_id affine(go_import *im, go_id x, double factor, double offset)
{
    return go_op_by(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, x, factor), offset);
}

/* The size of an axis, plus `more`, as a scalar in the type of `like`. */
static go_id size_plus(const sampler *s, int axis, int64_t more, go_id like)
{
    return go_size_as(s->im, go_dim_add(s->im->dims, s->size[axis], more),
                      go_type_of(s->im->graph, like)->dtype);
}

static go_id between(go_import *im, go_id x, double low, go_id high)
{
    return go_op2(im, GO_OP_MIN, go_op_by(im, GO_OP_MAX, x, low), high);
}

/* Brings a coordinate into the image, as the padding says. */
static go_id fold_in(const sampler *s, go_id x, int axis)
{
    go_import *im = s->im;
    if (s->padding == REFLECTION && s->size[axis] != s->align_corners) {
        const double margin = s->align_corners ? 0 : 0.5;
        const go_id span = size_plus(s, axis, -(int64_t)s->align_corners, x);
        const go_id phase = go_op2(im, GO_OP_MOD, go_op_by(im, GO_OP_ADD, x, margin),
                                   go_op_by(im, GO_OP_MUL, span, 2));
        x = go_op2(im, GO_OP_SUB, go_op_by(im, GO_OP_SUB, span, margin),
                   go_op1(im, GO_OP_ABS, go_op2(im, GO_OP_SUB, phase, span)));
    }
    return between(im, x, 0, size_plus(s, axis, -1, x));
}

/* The weight of a neighbour at `distance`, which is below 1 if it is `near`. */
static go_id filter(const sampler *s, go_id distance, bool near)
{
    static const double cubic[2][4] = { { -0.75, 3.75, -6, 3 }, { 1.25, -2.25, 0, 1 } };
    if (s->mode != CUBIC)
        return s->mode == LINEAR ? affine(s->im, distance, -1, 1) : go_like(s->im, distance, 1);
    go_id sum = affine(s->im, distance, cubic[near][0], cubic[near][1]);
    for (int i = 2; i < 4; i++)
        sum = go_op_by(s->im, GO_OP_ADD, go_op2(s->im, GO_OP_MUL, sum, distance), cubic[near][i]);
    return sum;
}

/* Sets the points' coordinates along one axis, in pixels. */
static void locate(sampler *s, int axis, go_id x)
{
    go_import *im = s->im;
    if (s->padding != ZEROS && s->mode != CUBIC)
        x = fold_in(s, x, axis);
    const go_id base = go_op1(im, s->mode == NEAREST ? GO_OP_ROUND : GO_OP_FLOOR, x);
    const go_id fraction = go_op2(im, GO_OP_SUB, x, base);
    taps *t = &s->taps[axis];
    t->count = s->mode == NEAREST ? 1 : s->mode == LINEAR ? 2 : 4;
    for (int i = 0; i < t->count; i++) {
        const int offset = s->mode == CUBIC ? i - 1 : i;
        const go_id at = go_op_by(im, GO_OP_ADD, base, offset), folded = fold_in(s, at, axis);
        const go_id distance = go_op1(im, GO_OP_ABS, go_op_by(im, GO_OP_SUB, fraction, offset));
        const go_id number = go_mask(im, go_op2(im, GO_OP_EQ, folded, folded), folded, 0);
        t->index[i] = go_cast(im->graph, number, s->counting);
        t->weight[i] = filter(s, distance, offset == 0 || offset == 1);
        t->inside[i] = s->padding == ZEROS ? go_op2(im, GO_OP_EQ, at, folded) : GO_NONE;
    }
}

static go_id combine(go_import *im, go_op op, go_id so_far, go_id x)
{
    return so_far == GO_NONE || x == GO_NONE ? (x == GO_NONE ? so_far : x)
                                             : go_op2(im, op, so_far, x);
}

static go_id with_last_axis(go_import *im, go_id x)
{
    return go_unsqueeze(im, x, 1U << go_type_of(im->graph, x)->rank);
}

static go_id weigh_neighbours(const sampler *s, int axis, go_id index, go_id weight, go_id inside)
{
    go_import *im = s->im;
    if (axis == s->rank) {
        go_id y = go_gather(im, s->pixels, go_cast(im->graph, index, GO_I64), 0);
        y = s->mode == NEAREST ? y : go_op2(im, GO_OP_MUL, y, with_last_axis(im, weight));
        return inside == GO_NONE ? y : go_mask(im, with_last_axis(im, inside), y, 0);
    }
    const taps *t = &s->taps[axis];
    const go_id start = go_op2(im, GO_OP_MUL, index, size_plus(s, axis, 0, index));
    go_id all = GO_NONE;
    for (int i = 0; i < t->count; i++) {
        const go_id next = go_op2(im, GO_OP_ADD, start, t->index[i]);
        const go_id product = combine(im, GO_OP_MUL, weight, t->weight[i]);
        const go_id both = combine(im, GO_OP_AND, inside, t->inside[i]);
        all = combine(im, s->combine, all, weigh_neighbours(s, axis + 1, next, product, both));
    }
    return all;
}

/* [points..., channels]. `image` says which image each point is in. */
static go_id sample(const sampler *s, go_id image)
{
    return weigh_neighbours(s, 0, go_cast(s->im->graph, image, s->counting), GO_NONE, GO_NONE);
}

static void import_grid_sample(go_import *im)
{
    const go_type *type = go_in_ranked(im, 0, 3, GO_MAX_RANK);
    sampler s = sampler_of(im, go_in_wide(im, 0));
    s.mode =
        go_attr_choice(im, "mode",
                       GO_CHOICES("linear", "nearest", "cubic", "bilinear", "nearest", "bicubic")) %
        3;
    s.padding = go_attr_choice(im, "padding_mode", GO_CHOICES("zeros", "border", "reflection"));
    s.align_corners = go_attr_int(im, "align_corners", 0);
    const go_id grid = go_in_like(im, 1, type->rank, s.pixels);
    const go_dim *dim = go_in_type(im, 1)->dim;
    GO_REQUIRE(go_dim_unify(im->dims, dim[0], type->dim[0]) &&
                   go_dim_unify(im->dims, dim[s.rank + 1], s.rank),
               "the grid %s does not fit the input", go_type_text(im->dims, go_in_type(im, 1)).str);
    for (int i = 0; i < s.rank; i++) {
        const go_id x =
            go_op_by(im, GO_OP_ADD, go_index_of(im, grid, s.rank + 1, s.rank - 1 - i), 1);
        const go_id half =
            go_op_by(im, GO_OP_MUL, size_plus(&s, i, -(int64_t)s.align_corners, x), 0.5);
        locate(&s, i,
               go_op_by(im, GO_OP_ADD, go_op2(im, GO_OP_MUL, x, half), s.align_corners ? 0 : -0.5));
    }
    const go_id image = go_along_axis(im, go_iota(im, dim[0]), 0, s.rank + 1);
    go_out_narrow(im, 0, go_move_axis(im, sample(&s, image), -1, 1));
}

static void import_affine_grid(go_import *im)
{
    const go_attrs size = go_ask_dims(im, 1);
    GO_REQUIRE(size.count == 4 || size.count == 5, "the size must have 4 or 5 values");
    const int rank = size.count - 2;
    const go_type *type = go_in_ranked(im, 0, 3, 3);
    GO_REQUIRE(go_dim_unify(im->dims, type->dim[1], rank) &&
                   go_dim_unify(im->dims, type->dim[2], rank + 1),
               "theta is %s, which is not for %d axes", go_type_text(im->dims, type).str, rank);
    const go_id theta = go_unsqueeze(im, go_in_wide(im, 0), go_axis_range(1, rank + 1));
    go_id grid = go_index_of(im, theta, rank + 2, rank);
    for (int i = 0; i < rank; i++) {
        const double n = (double)go_ask_known(im, size.at[2 + i]);
        const go_id places = go_positions(im, size.at[2 + i], theta, 1 + i, rank + 2);
        const go_id x = go_attr_int(im, "align_corners", 0)
                            ? affine(im, places, n > 1 ? 2 / (n - 1) : 0, -1)
                            : affine(im, places, 2 / n, 1 / n - 1);
        const go_id column = go_index_of(im, theta, rank + 2, rank - 1 - i);
        grid = go_op2(im, GO_OP_ADD, grid, go_op2(im, GO_OP_MUL, x, column));
    }
    go_out_narrow(im, 0, grid);
}

/* Points of RoiAlign are [region, bin row, bin column, sample row, sample column]. */
enum { POINT_AXES = 5, FIRST_SAMPLE_AXIS = 3 };

typedef struct bins {
    go_id count;  /* Of samples in a bin of each region. */
    go_id exists; /* Regions with fewer than the most leave some unused. */
    go_id near;   /* Whether a sample is within a pixel of the image. */
} bins;

static bins locate_bins(sampler *s, int axis, go_id regions)
{
    go_import *im = s->im;
    const bool centred =
        im->opset >= 16 && !go_attr_choice(im, "coordinate_transformation_mode",
                                           GO_CHOICES("half_pixel", "output_half_pixel"));
    const int64_t n_bins = go_attr_size(im, axis ? "output_width" : "output_height", 1, 1);
    regions = affine(im, regions, go_attr_real(im, "spatial_scale", 1), centred ? -0.5 : 0);
    const go_id start = go_along_axis(im, go_index_of(im, regions, 1, 1 - axis), 0, POINT_AXES);
    const go_id end = go_along_axis(im, go_index_of(im, regions, 1, 3 - axis), 0, POINT_AXES);
    go_id length = go_op2(im, GO_OP_SUB, end, start);
    length = centred ? length : go_op_by(im, GO_OP_MAX, length, 1);
    const go_id bin = go_op_by(im, GO_OP_DIV, length, (double)n_bins);
    int64_t most = go_attr_size(im, "sampling_ratio", 0, 0);
    bins b = { go_like(im, bin, (double)most) };
    if (!most) {
        b.count = go_op1(im, GO_OP_CEIL, bin);
        const go_id largest = go_reduce(im->graph, GO_OP_REDUCE_MAX, b.count, 1);
        most = go_tensor_int(go_ask(im, go_op_by(im, GO_OP_MAX, largest, 1)), 0);
    }
    go_need_table(im, (double)most * (double)most);
    const go_id nth = go_positions(im, most, bin, FIRST_SAMPLE_AXIS + axis, POINT_AXES);
    b.exists = go_op2(im, GO_OP_LT, nth, b.count);
    b.count = go_op_by(im, GO_OP_MAX, b.count, 1);
    const go_id bins_before =
        go_op2(im, GO_OP_MUL, go_positions(im, n_bins, bin, 1 + axis, POINT_AXES), bin);
    const go_id corner = go_op2(im, GO_OP_ADD, start, bins_before);
    const go_id within = go_op2(im, GO_OP_MUL, go_op_by(im, GO_OP_ADD, nth, 0.5), bin);
    const go_id x = go_op2(im, GO_OP_ADD, corner, go_op2(im, GO_OP_DIV, within, b.count));
    b.near = go_op2(im, GO_OP_EQ, x, between(im, x, -1, size_plus(s, axis, 0, x)));
    locate(s, axis, x);
    return b;
}

static void import_roi_align(go_import *im)
{
    go_in_ranked(im, 0, 4, 4);
    sampler s = sampler_of(im, go_in_wide(im, 0));
    const bool largest = go_attr_choice(im, "mode", GO_CHOICES("avg", "max"));
    s.padding = BORDER;
    s.combine = largest ? GO_OP_MAX : GO_OP_ADD;
    const go_id regions = go_in_like(im, 1, 2, s.pixels);
    const go_id images =
        go_in_vector(im, 2, go_in_type(im, 1)->dim[0], go_scalar(im->graph, GO_I64, 0));
    const bins rows = locate_bins(&s, 0, regions), columns = locate_bins(&s, 1, regions);
    go_id y = sample(&s, go_along_axis(im, images, 0, POINT_AXES));
    y = go_mask(im, with_last_axis(im, go_op2(im, GO_OP_AND, rows.near, columns.near)), y, 0);
    const go_id exists = with_last_axis(im, go_op2(im, GO_OP_AND, rows.exists, columns.exists));
    const uint32_t axes = go_axis_range(FIRST_SAMPLE_AXIS, POINT_AXES);
    y = go_reduce(im->graph, largest ? GO_OP_REDUCE_MAX : GO_OP_REDUCE_SUM,
                  go_mask(im, exists, y, largest ? -INFINITY : 0), axes);
    y = largest ? go_where(im->graph, go_op_by(im, GO_OP_EQ, y, -INFINITY), go_like(im, y, 0), y)
                : go_op2(im, GO_OP_DIV, y,
                         with_last_axis(im, go_op2(im, GO_OP_MUL, rows.count, columns.count)));
    go_out_narrow(im, 0, go_move_axis(im, go_squeeze(im, y, axes), -1, 1));
}

/* A corner's coordinate in whole pixels, as [regions, 1, 1]. Halves round away from 0. */
static go_id corner_pixel(go_import *im, go_id regions, int column)
{
    const go_id at = go_op_by(im, GO_OP_MUL, go_slice_of(im, regions, 1, column, 1),
                              go_attr_real(im, "spatial_scale", 1));
    const go_id size =
        go_op1(im, GO_OP_FLOOR, go_op_by(im, GO_OP_ADD, go_op1(im, GO_OP_ABS, at), 0.5));
    return go_unsqueeze(im, go_op2(im, GO_OP_MUL, go_op1(im, GO_OP_SIGN, at), size), 1U << 2);
}

/* Whether each pixel of axis 2 or 3 lies in each bin, as [regions, bins, pixels]. Pixel p of a
 * region is in bin b if p + 1 > b * extent / bins and p < (b + 1) * extent / bins. */
static go_id pixels_in_bins(go_import *im, go_id regions, int axis, int64_t n_bins)
{
    const go_id start = corner_pixel(im, regions, 4 - axis);
    const go_id span = go_op2(im, GO_OP_SUB, corner_pixel(im, regions, 6 - axis), start);
    const go_id extent = go_op_by(im, GO_OP_MAX, go_op_by(im, GO_OP_ADD, span, 1), 1);
    const go_id low = go_op2(im, GO_OP_MUL, go_positions(im, n_bins, start, 1, 3), extent);
    const go_id pixels = go_positions(im, go_in_type(im, 0)->dim[axis], start, 2, 3);
    const go_id at = go_op_by(im, GO_OP_MUL, go_op2(im, GO_OP_SUB, pixels, start), (double)n_bins);
    return go_op2(im, GO_OP_AND,
                  go_op2(im, GO_OP_LT, low, go_op_by(im, GO_OP_ADD, at, (double)n_bins)),
                  go_op2(im, GO_OP_LT, at, go_op2(im, GO_OP_ADD, low, extent)));
}

/* The maximum over each bin's rows, and then over its columns. An empty bin gives 0. */
static void import_max_roi_pool(go_import *im)
{
    const go_type *x = go_in_ranked(im, 0, 4, 4);
    const go_attrs shape = go_attr_ints(im, "pooled_shape");
    GO_REQUIRE(shape.count == 2 && shape.at[0] > 0 && shape.at[1] > 0,
               "'pooled_shape' must be two positive sizes");
    go_id y = go_in_wide(im, 0);
    const go_id regions = go_in_like(im, 1, 2, y);
    GO_REQUIRE(go_dim_unify(im->dims, go_in_type(im, 1)->dim[1], 5),
               "a region must be an image's index and two corners");
    if (x->dim[0] != 1)
        y = go_gather(im, y, go_index_of(im, regions, 1, 0), 0);
    for (int axis = 2; axis < 4; axis++) {
        const go_id inside = go_unsqueeze(im, pixels_in_bins(im, regions, axis, shape.at[axis - 2]),
                                          1U << 1 | 1U << (axis == 2 ? 4 : 2));
        y = go_mask(im, inside, go_unsqueeze(im, y, 1U << axis), -INFINITY);
        y = go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_MAX, y, 2U << axis), 2U << axis);
    }
    go_out_narrow(im, 0,
                  go_where(im->graph, go_op_by(im, GO_OP_EQ, y, -INFINITY), go_like(im, y, 0), y));
}

/* Along one axis, where each tap of an undeformed window lies, as [taps, points]. */
static go_id tap_origins(go_import *im, const go_window *window, const go_type *y, int axis,
                         go_id like)
{
    const int rank = (int)window->rank;
    go_type shape = { .rank = 2 * rank };
    for (int i = 0; i < rank; i++) {
        shape.dim[i] = window->kernel[i];
        shape.dim[rank + i] = y->dim[2 + i];
    }
    const go_id tap =
        affine(im, go_positions(im, shape.dim[axis], like, axis, shape.rank),
               (double)window->dilation[axis], -(double)go_ask_known(im, window->pad_before[axis]));
    const go_id point = go_positions(im, shape.dim[rank + axis], like, rank + axis, shape.rank);
    const go_id at = go_op2(im, GO_OP_ADD, tap, affine(im, point, (double)window->stride[axis], 0));
    return GO_RESHAPE(im, go_expand(im->graph, at, shape.dim, shape.rank),
                      go_dim_product(im, &shape, 0, rank),
                      go_dim_product(im, &shape, rank, shape.rank));
}

/* Samples under every tap, with each offset group as an image of its own, and then multiplies. */
static void import_deform_conv(go_import *im)
{
    go_dims *dims = im->dims;
    const go_id x = go_in_wide(im, 0), weights = go_in_wide(im, 1);
    const go_type *y = go_type_of(im->graph, go_convolve(im, x, weights)), *w = go_in_type(im, 1);
    const go_window window = go_attr_window(im, go_in_type(im, 0), w);
    const int64_t parts = go_attr_size(im, "offset_group", 1, 1);
    const go_dim taps_count = go_dim_product(im, w, 2, w->rank),
                 points = go_dim_product(im, y, 2, y->rank);
    go_type split = *go_in_type(im, 0);
    const go_dim images = split.dim[0] = go_dim_mul(dims, split.dim[0], parts);
    split.dim[1] = go_dim_div(dims, split.dim[1], parts);
    sampler s = sampler_of(im, go_reshape(im->graph, x, split.dim, split.rank));
    const go_id offsets =
        GO_RESHAPE(im, go_in_like(im, 2, y->rank, x), images, taps_count, s.rank, points);
    for (int i = 0; i < s.rank; i++) {
        const go_id origins = tap_origins(im, &window, y, i, x);
        locate(&s, i, go_op2(im, GO_OP_ADD, go_index_of(im, offsets, 2, i), origins));
    }
    go_id columns = sample(&s, go_along_axis(im, go_iota(im, images), 0, 3));
    if (go_has_in(im, 4))
        columns =
            go_op2(im, GO_OP_MUL, columns,
                   GO_RESHAPE(im, go_in_like(im, 4, y->rank, x), images, taps_count, points, 1));
    const go_dim depth = go_dim_product(im, w, 1, w->rank);
    columns =
        GO_RESHAPE(im, go_move_axis(im, columns, 3, 1), y->dim[0], window.groups, depth, points);
    const go_id filters =
        GO_RESHAPE(im, weights, window.groups, go_dim_div(dims, w->dim[0], window.groups), depth);
    const go_id sums =
        go_reshape(im->graph, go_op2(im, GO_OP_MATMUL, filters, columns), y->dim, y->rank);
    go_out_narrow(im, 0, go_add_bias(im, sums, 3));
}

GO_IMPORTERS(sample) = {
    { "AffineGrid", import_affine_grid, .attrs = "align_corners" },
    { "DeformConv", import_deform_conv,
      .attrs = "dilations group kernel_shape offset_group pads strides" },
    { "GridSample", import_grid_sample, .attrs = "align_corners mode padding_mode" },
    { "MaxRoiPool", import_max_roi_pool, .attrs = "pooled_shape spatial_scale" },
    { "RoiAlign", import_roi_align,
      .attrs = "coordinate_transformation_mode>=16 mode output_height output_width "
               "sampling_ratio spatial_scale" },
    { NULL },
};
