/* Resize and Upsample, one axis at a time: each element of the result is a weighted sum of a few
 * gathered ones. Repeating elements a whole number of times is only a view.
 *
 * The tables of those elements and weights are values of the graph. They are constants at fixed
 * sizes, and in a range each run works them out. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "graph/sizes.h"
#include "onnx/import/numeric.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, FOR_NN, CROP };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, TOWARDS_SCALE };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct stretch {
    go_dim from, to;
    double scale;
    double start, end; /* The part to crop, as fractions. */
    bool varies;       /* The scale is to / from, and `scale` is only the example's. */
} stretch;

typedef struct resize {
    int mode, transform, rounding;
    bool antialias, exclude_outside;
    double cubic_a;
    int rank;
    stretch axis[GO_MAX_RANK];
} resize;

static resize read_modes(go_import *im, bool legacy)
{
    resize r = { .transform = ASYMMETRIC, .rounding = TOWARDS_SCALE };
    r.mode = legacy && !strcmp(go_attr_string(im, "mode", ""), "bilinear")
                 ? LINEAR
                 : go_attr_choice(im, "mode", GO_CHOICES("nearest", "linear", "cubic"));
    r.cubic_a = go_attr_real(im, "cubic_coeff_a", -0.75);
    if (legacy)
        return r;
    r.transform = go_attr_choice(im, "coordinate_transformation_mode",
                                 GO_CHOICES("half_pixel", "half_pixel_symmetric",
                                            "pytorch_half_pixel", "align_corners", "asymmetric",
                                            "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    r.rounding = go_attr_choice(
        im, "nearest_mode", GO_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    r.antialias = go_attr_int(im, "antialias", 0);
    r.exclude_outside = go_attr_int(im, "exclude_outside", 0);
    return r;
}

static int64_t whole_size(double size)
{
    GO_REQUIRE(size >= 0 && size < 0x1p53, "a resized axis would have %g elements", size);
    return (int64_t)size;
}

/* In float32, as ONNX infers the shape: 10 elements at 0.7 are 7. */
static int64_t scaled_size(int64_t size, double scale)
{
    return whole_size((float)size * (float)scale);
}

/* The same for a symbol, as a fraction of it, with a guard for as far as the two agree. */
static go_dim scaled_dim(go_import *im, go_dim size, double scale)
{
    enum { MOST_PARTS = 1024, MOST_GROWTH = 16, LONGEST = 1 << 22 };
    const int64_t example = go_ask_example(im, size);
    if (go_dim_known(size))
        return scaled_size(size, scale);
    int64_t parts = 2, limit = 0;
    while (parts < MOST_PARTS && (float)(round(scale * (double)parts) / (double)parts) != scale)
        parts++;
    const int64_t taken = scale < MOST_PARTS ? llround(scale * (double)parts) : 0;
    if (taken && (double)taken == scale * (double)parts) /* The product is exact up to there. */
        limit = (1 << 24) / taken;
    while (limit < go_min(example, LONGEST) * MOST_GROWTH &&
           (limit + 1) * taken / parts == scaled_size(limit + 1, scale))
        limit++;
    if (limit < example)
        return scaled_size(go_ask_known(im, size), scale);
    go_sizes_require(go_dims_sizes(im->dims), (go_size_guard){ limit, size });
    return go_dim_div(im->dims, go_dim_mul(im->dims, size, taken), parts);
}

static void apply_scale(go_import *im, stretch *s, double scale)
{
    GO_REQUIRE(scale > 0, "a scale is %g, but must be positive", scale);
    s->scale = scale;
    if (scale == floor(scale))
        s->to = go_dim_mul(im->dims, s->from, whole_size(scale));
    else
        s->to = scaled_dim(im, s->from, scale);
}

static void apply_size(go_import *im, stretch *s, go_dim size)
{
    GO_REQUIRE(!go_dim_known(size) || size >= 0, "a size is negative");
    GO_REQUIRE(s->from || !size, "an empty axis cannot be resized");
    s->to = size;
    const go_dim times = s->from ? go_dim_div(im->dims, size, s->from) : 1;
    if (go_dim_equal(im->dims, size, s->from)) {
        s->scale = 1;
    } else if (go_dim_known(times) && go_dim_mul(im->dims, s->from, times) == size) {
        s->scale = (double)times;
    } else {
        s->scale = (double)go_ask_example(im, size) / (double)go_ask_example(im, s->from);
        s->varies = !go_dim_known(size) || !go_dim_known(s->from);
    }
}

/* For what needs the scale as a number. */
static double fixed_scale(go_import *im, const stretch *s)
{
    if (s->varies) {
        go_ask_known(im, s->from);
        go_ask_known(im, s->to);
    }
    return s->scale;
}

static void keep_aspect(go_import *im, stretch *const *chosen, int count)
{
    const int policy = go_attr_choice(im, "keep_aspect_ratio_policy",
                                      GO_CHOICES("stretch", "not_larger", "not_smaller"));
    double scale = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; policy != STRETCH && i < count; i++)
        scale = (policy == NOT_LARGER ? fmin : fmax)(scale, fixed_scale(im, chosen[i]));
    for (int i = 0; policy != STRETCH && i < count; i++) {
        chosen[i]->scale = scale;
        chosen[i]->to = whole_size(scale * (double)go_ask_known(im, chosen[i]->from) + 0.5);
    }
}

/* An empty tensor stands for an input that is left out. */
static bool is_given(go_import *im, int i)
{
    return go_has_in(im, i) && go_in_ranked(im, i, 1, 1)->dim[0] != 0;
}

static void read_stretches(go_import *im, resize *r, bool legacy)
{
    const go_type *type = go_in_type(im, 0);
    const go_attrs axes = go_attr_ints(im, "axes");
    GO_REQUIRE(__builtin_popcount(go_axes(axes, type->rank)) == axes.count,
               "an axis is given twice");
    const int count = axes.count ? axes.count : type->rank;
    stretch *chosen[GO_MAX_RANK];
    r->rank = type->rank;
    for (int i = 0; i < r->rank; i++)
        r->axis[i] = (stretch){ type->dim[i], type->dim[i], 1, 0, 1 };
    for (int i = 0; i < count; i++)
        chosen[i] = &r->axis[axes.count ? go_axis(axes.at[i], r->rank) : i];
    if (r->transform == CROP && is_given(im, 1)) {
        const go_reals roi = go_ask_reals(im, 1);
        GO_REQUIRE(roi.count == 2 * count, "'roi' has %d values for %d axes", roi.count, count);
        for (int i = 0; i < count; i++) {
            chosen[i]->start = roi.at[i];
            chosen[i]->end = roi.at[count + i];
        }
    }
    if (!legacy && is_given(im, 3)) {
        GO_REQUIRE(!is_given(im, 2), "both 'scales' and 'sizes' are given");
        const go_attrs sizes = go_ask_dims(im, 3);
        GO_REQUIRE(sizes.count == count, "'sizes' has %d values for %d axes", sizes.count, count);
        for (int i = 0; i < count; i++)
            apply_size(im, chosen[i], sizes.at[i]);
        keep_aspect(im, chosen, count);
        return;
    }
    go_ignore_attr(im, "keep_aspect_ratio_policy"); /* It is for sizes. */
    const go_reals scales =
        go_has_attr(im, "scales") ? go_attr_reals(im, "scales") : go_ask_reals(im, legacy ? 1 : 2);
    GO_REQUIRE(scales.count == count, "'scales' has %d values for %d axes", scales.count, count);
    for (int i = 0; i < count; i++)
        apply_scale(im, chosen[i], scales.at[i]);
}

/* Where each element of the result lies in the input, in float64. */
static go_id coordinates(go_import *im, const resize *r, const stretch *s)
{
    const go_id from = go_size_as(im, s->from, GO_F64), to = go_size_as(im, s->to, GO_F64);
    const go_id at = go_positions(im, s->to, from, 0, 1), last = go_op_by(im, GO_OP_SUB, from, 1),
                steps = go_op_by(im, GO_OP_SUB, to, 1);
    const bool is_alone = go_dim_settle(im->dims, s->to) == 1;
    if (is_alone && (r->transform == ALIGN_CORNERS || r->transform == PYTORCH_HALF_PIXEL))
        return at;
    if (r->transform == ALIGN_CORNERS)
        return go_op2(im, GO_OP_DIV, go_op2(im, GO_OP_MUL, at, last), steps);
    if (r->transform == CROP) {
        const go_id span = go_op_by(im, GO_OP_MUL, at, s->end - s->start);
        const go_id share =
            is_alone ? go_op_by(im, GO_OP_ADD, at, (s->start + s->end) / 2)
                     : go_op_by(im, GO_OP_ADD, go_op2(im, GO_OP_DIV, span, steps), s->start);
        return go_op2(im, GO_OP_MUL, share, last);
    }
    /* Which element is nearest turns on rounding, and runtimes decide it in float32. */
    const go_dtype dtype = r->mode == NEAREST ? GO_F32 : GO_F64;
    const go_id scale = s->varies ? go_op2(im, GO_OP_DIV, to, from) : go_like(im, to, s->scale);
    const go_id centre = go_op_by(im, GO_OP_ADD, at, r->transform == ASYMMETRIC ? 0 : 0.5);
    go_id scaled =
        go_op2(im, GO_OP_DIV, go_cast(im->graph, centre, dtype), go_cast(im->graph, scale, dtype));
    scaled = go_cast(im->graph, scaled, GO_F64);
    if (r->transform == ASYMMETRIC || r->transform == FOR_NN)
        return scaled;
    scaled = go_op_by(im, GO_OP_SUB, scaled, 0.5);
    if (r->transform != SYMMETRIC)
        return scaled;
    const go_id spare = go_op2(im, GO_OP_SUB, from, go_op2(im, GO_OP_DIV, to, scale));
    return go_op2(im, GO_OP_ADD, scaled, go_op_by(im, GO_OP_DIV, spare, 2));
}

static go_id nearest(go_import *im, const resize *r, const stretch *s, go_id at)
{
    if (r->rounding == PREFER_FLOOR)
        return go_op1(im, GO_OP_CEIL, go_op_by(im, GO_OP_SUB, at, 0.5));
    if (r->rounding == PREFER_CEIL)
        return go_op1(im, GO_OP_FLOOR, go_op_by(im, GO_OP_ADD, at, 0.5));
    const bool up = r->rounding == CEIL || (r->rounding == TOWARDS_SCALE && fixed_scale(im, s) < 1);
    return go_op1(im, up ? GO_OP_CEIL : GO_OP_FLOOR, at);
}

static go_id cubic(go_import *im, go_id x, const double *coefficient)
{
    go_id sum = go_like(im, x, coefficient[0]);
    for (int i = 1; i < 4; i++)
        sum = go_op_by(im, GO_OP_ADD, go_op2(im, GO_OP_MUL, sum, x), coefficient[i]);
    return sum;
}

static go_id filter(go_import *im, const resize *r, go_id distance)
{
    const go_id x = go_op1(im, GO_OP_ABS, distance);
    const double a = r->cubic_a;
    if (r->mode == LINEAR)
        return go_op_by(im, GO_OP_MAX, go_op2(im, GO_OP_SUB, go_like(im, x, 1), x), 0);
    const go_id near = cubic(im, x, (const double[]){ a + 2, -(a + 3), 0, 1 }),
                far = go_op_by(im, GO_OP_MUL, cubic(im, x, (const double[]){ 1, -5, 8, -4 }), a);
    return go_where(im->graph, go_op_by(im, GO_OP_LE, x, 1), near,
                    go_mask(im, go_op_by(im, GO_OP_LT, x, 2), far, 0));
}

static go_id within(go_import *im, go_id at, go_id last)
{
    return go_op2(im, GO_OP_MIN, go_op_by(im, GO_OP_MAX, at, 0), go_convert(im, last, at));
}

/* For each tap and each element of the result: what it reads, and how much that counts. */
typedef struct taps {
    int64_t count;
    go_id index, weight;
} taps;

static taps taps_of(go_import *im, const resize *r, const stretch *s, go_id centre, go_id last)
{
    const double squeeze = r->antialias ? fmin(fixed_scale(im, s), 1) : 1;
    const double reach = ceil(r->mode / squeeze);
    go_need_table(im, 2 * reach * (double)go_ask_example(im, s->to));
    taps t = { (int64_t)(2 * reach) };
    const go_id first = go_op_by(im, GO_OP_ADD, go_op1(im, GO_OP_FLOOR, centre), 1 - reach);
    const go_id at = go_op2(im, GO_OP_ADD, first, go_positions(im, t.count, centre, 0, 2));
    const go_id clamped = within(im, at, last);
    t.index = go_cast(im->graph, clamped, GO_I64);
    t.weight = filter(im, r, go_op_by(im, GO_OP_MUL, go_op2(im, GO_OP_SUB, at, centre), squeeze));
    if (r->exclude_outside)
        t.weight = go_mask(im, go_op2(im, GO_OP_EQ, at, clamped), t.weight, 0);
    const go_id sum = go_reduce(im->graph, GO_OP_REDUCE_SUM, t.weight, 1);
    t.weight =
        go_op2(im, GO_OP_DIV, t.weight,
               go_where(im->graph, go_op_by(im, GO_OP_EQ, sum, 0), go_like(im, sum, 1), sum));
    return t;
}

static go_id resample(go_import *im, const resize *r, go_id x, int axis, go_id *inside)
{
    const stretch *s = &r->axis[axis];
    go_ask_example(im, s->from);
    go_need_table(im, (double)go_ask_example(im, s->to));
    if (go_dim_settle(im->dims, s->to) == 0)
        return go_slice_of(im, x, axis, 0, 0);
    const go_id centre = coordinates(im, r, s),
                last = go_op_by(im, GO_OP_SUB, go_size_as(im, s->from, GO_F64), 1);
    if (r->transform == CROP) {
        const go_id at = go_cast(im->graph, centre, GO_F32);
        const go_id here =
            go_along_axis(im, go_op2(im, GO_OP_EQ, at, within(im, at, last)), axis, r->rank);
        *inside = *inside == GO_NONE ? here : go_op2(im, GO_OP_AND, *inside, here);
    }
    if (r->mode == NEAREST)
        return go_gather(im, x, within(im, nearest(im, r, s, centre), last), axis);
    const taps t = taps_of(im, r, s, centre, last);
    const go_id weights = go_convert(im, t.weight, x);
    /* A few taps are a sum of gathers. Many are one gather and a reduction. */
    if (t.count > 4) {
        const go_id terms = go_op2(im, GO_OP_MUL, go_gather(im, x, t.index, axis),
                                   go_unsqueeze(im, weights, go_axis_range(2, r->rank - axis + 1)));
        return go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, terms, 1U << axis),
                          1U << axis);
    }
    go_id sum = GO_NONE;
    for (int64_t tap = 0; tap < t.count; tap++) {
        const go_id term = go_gather(im, x, go_index_of(im, t.index, 0, tap), axis);
        const go_id weight = go_index_of(im, weights, 0, tap);
        sum = go_accumulate(im, sum,
                            go_op2(im, GO_OP_MUL, term, go_along_axis(im, weight, axis, r->rank)));
    }
    return sum;
}

static bool is_unchanged(const stretch *s)
{
    return s->scale == 1 && !s->varies && s->start == 0 && s->end == 1;
}

static bool repeats(const resize *r, const stretch *s)
{
    const bool centred = r->transform <= PYTORCH_HALF_PIXEL && r->rounding <= PREFER_CEIL;
    const bool floored = (r->transform == ASYMMETRIC || r->transform == FOR_NN) &&
                         (r->rounding == FLOOR || r->rounding == TOWARDS_SCALE);
    return r->mode == NEAREST && !s->varies && s->scale > 1 && s->scale == floor(s->scale) &&
           (centred || floored);
}

/* Does the axes that only repeat their elements, and marks them unchanged. */
static go_id repeat_axes(go_import *im, resize *r, go_id x)
{
    go_dim split[GO_MAX_RANK], wide[GO_MAX_RANK], joined[GO_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < r->rank; i++) {
        stretch *s = &r->axis[i];
        joined[i] = split[rank] = wide[rank] = s->from;
        rank++;
        if (repeats(r, s) && rank + r->rank - i <= GO_MAX_RANK) {
            split[rank] = 1;
            wide[rank++] = (int64_t)s->scale;
            joined[i] = s->to;
            s->scale = 1;
        }
    }
    x = go_expand(im->graph, go_reshape(im->graph, x, split, rank), wide, rank);
    return go_reshape(im->graph, x, joined, r->rank);
}

static go_id rounded_to(go_import *im, go_id y, go_dtype dtype)
{
    const double values = ldexp(1, 8 * (int)go_dtype_bytes(dtype));
    const double low = go_dtype_is_signed(dtype) ? -values / 2 : 0;
    return go_clamp(im, go_op1(im, GO_OP_ROUND, y), low, low + values - 1);
}

static void import_resize(go_import *im)
{
    if (im->opset < 7)
        go_unsupported(im, "an opset before 7");
    const bool legacy = im->variant || im->opset < 11;
    resize r = read_modes(im, legacy);
    read_stretches(im, &r, legacy);
    const go_dtype dtype = go_in_type(im, 0)->dtype;
    const bool integers = r.mode != NEAREST && !go_dtype_is_float(dtype);
    go_id x = r.mode == NEAREST ? repeat_axes(im, &r, go_in(im, 0)) : go_in_wide(im, 0);
    if (integers)
        x = go_cast(im->graph, x, go_dtype_bytes(dtype) > 2 ? GO_F64 : GO_F32);
    /* An inner axis costs most to gather along, so it goes while the tensor is smallest. */
    go_id inside = GO_NONE;
    for (int axis = 0; axis < r.rank; axis++)
        if (r.axis[axis].scale < 1)
            x = resample(im, &r, x, axis, &inside);
    for (int axis = r.rank - 1; axis >= 0; axis--)
        if (r.axis[axis].scale >= 1 && !is_unchanged(&r.axis[axis]))
            x = resample(im, &r, x, axis, &inside);
    const double outside = go_attr_real(im, "extrapolation_value", 0);
    if (inside != GO_NONE)
        x = go_mask(im, inside, x, outside);
    go_out_narrow(im, 0, integers ? rounded_to(im, x, dtype) : x);
}

GO_IMPORTERS(resize) = {
    { "Resize", import_resize,
      .attrs = "antialias>=18 axes>=18 coordinate_transformation_mode>=11 cubic_coeff_a>=11 "
               "exclude_outside>=11 extrapolation_value>=11 keep_aspect_ratio_policy>=18 mode "
               "nearest_mode>=11" },
    { "Upsample", import_resize, true, .attrs = "height_scale<7 mode scales>=7<9 width_scale<7" },
    { NULL },
};
