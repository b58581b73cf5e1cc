/* Resize and Upsample, one axis at a time: each element of the result is a weighted sum of a few
 * gathered ones. Repeating elements a whole number of times is only a view. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, FOR_NN, CROP };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, TOWARDS_SCALE };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct stretch {
    go_dim from, to;
    double scale;
    double start, end; /* The part to crop, as fractions. */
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

static void apply_scale(go_import *im, stretch *s, double scale)
{
    GO_REQUIRE(scale > 0, "a scale is %g, but must be positive", scale);
    s->scale = scale;
    if (scale == floor(scale))
        s->to = go_dim_mul(im->dims, s->from, whole_size(scale));
    else /* In float32, as ONNX infers the shape: 10 elements at 0.7 are 7. */
        s->to = whole_size((float)go_ask_known(im, s->from) * (float)scale);
}

static void apply_size(go_import *im, stretch *s, go_dim size)
{
    GO_REQUIRE(!go_dim_known(size) || size >= 0, "a size is negative");
    GO_REQUIRE(s->from || !size, "an empty axis cannot be resized");
    s->to = size;
    const go_dim times = s->from ? go_dim_div(im->dims, size, s->from) : 1;
    if (go_dim_equal(im->dims, size, s->from))
        s->scale = 1;
    else if (go_dim_known(times) && go_dim_mul(im->dims, s->from, times) == size)
        s->scale = (double)times;
    else
        s->scale = (double)go_ask_known(im, size) / (double)go_ask_known(im, s->from);
}

static void keep_aspect(go_import *im, stretch *const *chosen, int count)
{
    const int policy = go_attr_choice(im, "keep_aspect_ratio_policy",
                                      GO_CHOICES("stretch", "not_larger", "not_smaller"));
    double scale = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++)
        scale = (policy == NOT_LARGER ? fmin : fmax)(scale, chosen[i]->scale);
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

/* Where element `at` of the result lies in the input. */
static double coordinate(const resize *r, const stretch *s, double at)
{
    const double from = (double)s->from, to = (double)s->to, last = from - 1;
    /* Which element is nearest turns on rounding, and runtimes decide it in float32. */
    const bool narrow = r->mode == NEAREST;
    const double offset = r->transform == ASYMMETRIC ? 0 : 0.5;
    const double scaled =
        narrow ? (float)(at + offset) / (float)s->scale : (at + offset) / s->scale;
    switch (r->transform) {
    case ASYMMETRIC:
    case FOR_NN:
        return scaled;
    case ALIGN_CORNERS:
        return s->to == 1 ? 0 : at * last / (to - 1);
    case CROP:
        return last * (s->to == 1 ? (s->start + s->end) / 2
                                  : s->start + (s->end - s->start) * at / (to - 1));
    case SYMMETRIC:
        return scaled - 0.5 + (from - to / s->scale) / 2;
    default:
        return r->transform == PYTORCH_HALF_PIXEL && s->to == 1 ? 0 : scaled - 0.5;
    }
}

static double nearest(const resize *r, const stretch *s, double at)
{
    switch (r->rounding) {
    case PREFER_FLOOR:
        return ceil(at - 0.5);
    case PREFER_CEIL:
        return floor(at + 0.5);
    default:
        return r->rounding == CEIL || (r->rounding == TOWARDS_SCALE && s->scale < 1) ? ceil(at)
                                                                                     : floor(at);
    }
}

static double filter(const resize *r, double distance)
{
    const double x = fabs(distance), a = r->cubic_a;
    if (r->mode == LINEAR)
        return fmax(1 - x, 0);
    return x <= 1  ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

/* For each tap and each element of the result: what it reads, and how much that counts. */
typedef struct taps {
    int64_t count;
    int64_t *index;
    double *weight;
    uint8_t *inside; /* For each element: whether a crop leaves it in the input. */
} taps;

static taps taps_of(go_import *im, const resize *r, const stretch *s)
{
    const double squeeze = r->antialias ? fmin(s->scale, 1) : 1, last = (double)s->from - 1;
    const double reach = r->mode == NEAREST ? 0.5 : ceil(r->mode / squeeze);
    go_need_table(im, 2 * reach * (double)s->to);
    taps t = { (int64_t)(2 * reach), .inside = GO_NEW(im->arena, uint8_t, s->to) };
    const int64_t entries = t.count * s->to;
    t.index = GO_NEW(im->arena, int64_t, entries);
    t.weight = GO_NEW(im->arena, double, entries);
    for (int64_t i = 0; i < s->to; i++) {
        const double centre = coordinate(r, s, (double)i);
        const double first = r->mode == NEAREST ? nearest(r, s, centre) : floor(centre) + 1 - reach;
        double sum = 0;
        for (int64_t tap = 0; tap < t.count; tap++) {
            const double at = first + (double)tap, clamped = fmin(fmax(at, 0), last);
            const bool counts = at == clamped || !r->exclude_outside;
            t.index[tap * s->to + i] = (int64_t)clamped;
            sum += t.weight[tap * s->to + i] = counts ? filter(r, (at - centre) * squeeze) : 0;
        }
        for (int64_t tap = 0; tap < t.count; tap++)
            t.weight[tap * s->to + i] /= sum ? sum : 1;
        t.inside[i] = (float)centre >= 0 && (float)centre <= (float)last;
    }
    return t;
}

static go_id table(go_import *im, go_dtype dtype, int64_t count, const void *data)
{
    return go_const(im->graph, &(go_type){ dtype, 1, { count } }, data);
}

static go_id resample(go_import *im, const resize *r, go_id x, int axis, go_id *inside)
{
    const stretch *s = &r->axis[axis];
    const int64_t to = go_ask_known(im, s->to);
    go_ask_known(im, s->from);
    if (!to)
        return go_slice_of(im, x, axis, 0, 0);
    const taps t = taps_of(im, r, s);
    if (r->transform == CROP) {
        const go_id here = go_along_axis(im, table(im, GO_BOOL, to, t.inside), axis, r->rank);
        *inside = *inside == GO_NONE ? here : go_op2(im, GO_OP_AND, *inside, here);
    }
    if (r->mode == NEAREST)
        return go_gather(im, x, table(im, GO_I64, to, t.index), axis);
    /* A few taps are a sum of gathers. Many are one gather and a reduction. */
    if (t.count > 4) {
        const go_id index = GO_RESHAPE(im, table(im, GO_I64, t.count * to, t.index), t.count, to);
        go_id weight = GO_RESHAPE(im, table(im, GO_F64, t.count * to, t.weight), t.count, to);
        weight = go_unsqueeze(im, go_convert(im, weight, x), go_axis_range(2, r->rank - axis + 1));
        const go_id terms = go_op2(im, GO_OP_MUL, go_gather(im, x, index, axis), weight);
        return go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, terms, 1U << axis),
                          1U << axis);
    }
    go_id sum = GO_NONE;
    for (int64_t tap = 0; tap < t.count; tap++) {
        const go_id term = go_gather(im, x, table(im, GO_I64, to, t.index + tap * to), axis);
        const go_id weight = go_convert(im, table(im, GO_F64, to, t.weight + tap * to), x);
        sum = go_accumulate(im, sum,
                            go_op2(im, GO_OP_MUL, term, go_along_axis(im, weight, axis, r->rank)));
    }
    return sum;
}

static bool is_unchanged(const stretch *s)
{
    return s->scale == 1 && s->start == 0 && s->end == 1;
}

static bool repeats(const resize *r, const stretch *s)
{
    const bool centred = r->transform <= PYTORCH_HALF_PIXEL && r->rounding <= PREFER_CEIL;
    const bool floored = (r->transform == ASYMMETRIC || r->transform == FOR_NN) &&
                         (r->rounding == FLOOR || r->rounding == TOWARDS_SCALE);
    return r->mode == NEAREST && s->scale > 1 && s->scale == floor(s->scale) &&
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
