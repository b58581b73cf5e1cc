/* Operators that rearrange elements by a rule that the shapes alone decide. */
#include <inttypes.h>

#include "base/number.h"
#include "onnx/import/numeric.h"
#include "onnx/import/state.h"

static void require_rank(go_import *im, int rank)
{
    if (rank > GO_MAX_RANK)
        go_unsupported(im, "more than %d axes", GO_MAX_RANK);
}

static go_attrs dims_or_attr(go_import *im, int i, const char *name)
{
    return go_has_in(im, i) ? go_ask_dims(im, i) : go_attr_ints(im, name);
}

static void import_reshape(go_import *im)
{
    const go_type *from = go_in_type(im, 0);
    const go_attrs shape = im->opset < 5 ? go_attr_ints(im, "shape") : go_ask_dims(im, 1);
    const bool copy_zeros = !go_attr_int(im, "allowzero", 0);
    require_rank(im, shape.count);
    go_dim dim[GO_MAX_RANK];
    int inferred = -1;
    for (int i = 0; i < shape.count; i++) {
        dim[i] = shape.at[i];
        if (dim[i] == 0 && copy_zeros) {
            GO_REQUIRE(i < from->rank, "the shape has a 0 past the input's last axis");
            dim[i] = from->dim[i];
        }
        if (dim[i] == -1) {
            GO_REQUIRE(inferred < 0, "the shape has more than one -1");
            inferred = i;
        }
        GO_REQUIRE(!go_dim_known(dim[i]) || dim[i] >= -1, "the shape has %" PRId64, dim[i]);
    }
    if (inferred >= 0) {
        /* A dimension that is copied cancels, even where it is 0. */
        go_dim count = 1, divisor = 1;
        for (int i = 0; i < from->rank || i < shape.count; i++) {
            if (i < shape.count && shape.at[i] == 0 && copy_zeros)
                continue;
            if (i < from->rank)
                count = go_dim_mul(im->dims, count, from->dim[i]);
            if (i < shape.count && i != inferred)
                divisor = go_dim_mul(im->dims, divisor, dim[i]);
        }
        GO_REQUIRE(divisor != 0, "the shape has both a 0 and a -1");
        dim[inferred] = go_dim_div(im->dims, count, divisor);
    }
    go_out(im, 0, go_reshape(im->graph, go_in(im, 0), dim, shape.count));
}

static void import_flatten(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int64_t given = go_attr_int(im, "axis", 1);
    const int axis = given == type->rank ? type->rank : go_axis(given, type->rank);
    const go_dim dim[] = { go_dim_product(im, type, 0, axis),
                           go_dim_product(im, type, axis, type->rank) };
    go_out(im, 0, go_reshape(im->graph, go_in(im, 0), dim, 2));
}

static void import_squeeze(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const go_attrs given = go_ask_ints_or_attr(im, 1, "axes");
    uint32_t axes = go_axes(given, type->rank);
    for (int i = 0; i < type->rank && !given.count; i++) {
        go_ask_example(im, type->dim[i]);
        axes |= (uint32_t)(type->dim[i] == 1) << i;
    }
    go_out(im, 0, go_squeeze(im, go_in(im, 0), axes));
}

static void import_unsqueeze(go_import *im)
{
    const go_attrs given = go_ask_ints_or_attr(im, 1, "axes");
    const int rank = go_in_type(im, 0)->rank + given.count;
    require_rank(im, rank);
    const uint32_t axes = go_axes(given, rank);
    GO_REQUIRE(__builtin_popcount(axes) == given.count, "an axis is given twice");
    go_out(im, 0, go_unsqueeze(im, go_in(im, 0), axes));
}

static void import_transpose(go_import *im)
{
    const int rank = go_in_type(im, 0)->rank;
    const go_attrs given = go_attr_ints(im, "perm");
    GO_REQUIRE(!given.count || given.count == rank, "'perm' has %d axes, and the input has %d",
               given.count, rank);
    int64_t perm[GO_MAX_RANK];
    for (int i = 0; i < rank; i++)
        perm[i] = given.count ? go_axis(given.at[i], rank) : rank - 1 - i;
    go_out(im, 0, go_transpose(im->graph, go_in(im, 0), perm));
}

static void import_expand(go_import *im)
{
    const go_attrs shape = go_ask_dims(im, 1);
    require_rank(im, shape.count);
    go_out(im, 0, go_expand(im->graph, go_in(im, 0), shape.at, shape.count));
}

static go_id repeat_axis(go_import *im, go_id x, int axis, go_dim times)
{
    go_type result = *go_type_of(im->graph, x);
    if (result.dim[axis] != 1)
        x = go_unsqueeze(im, x, 1U << axis);
    go_type repeated = *go_type_of(im->graph, x);
    repeated.dim[axis] = times;
    result.dim[axis] = go_dim_mul(im->dims, result.dim[axis], times);
    return go_reshape(im->graph, go_expand(im->graph, x, repeated.dim, repeated.rank), result.dim,
                      result.rank);
}

static void import_tile(go_import *im)
{
    if (im->opset < 6)
        go_unsupported(im, "an opset before 6");
    go_id x = go_in(im, 0);
    const go_attrs repeats = go_ask_dims(im, 1);
    GO_REQUIRE(repeats.count == go_in_type(im, 0)->rank, "it has %d repeats for %d axes",
               repeats.count, go_in_type(im, 0)->rank);
    for (int i = 0; i < repeats.count; i++)
        if (repeats.at[i] != 1)
            x = repeat_axis(im, x, i, repeats.at[i]);
    go_out(im, 0, x);
}

static void import_concat(go_import *im)
{
    go_id *in = GO_NEW(im->arena, go_id, im->n_in);
    int count = 0;
    for (int i = 0; i < im->n_in; i++) {
        /* Exporters start an accumulation from an empty vector, whatever the others' rank. */
        const go_type *type = go_in_type(im, i);
        if (type->rank != 1 || type->dim[0] != 0 || (!count && i == im->n_in - 1))
            in[count++] = go_in(im, i);
    }
    GO_REQUIRE(count > 0, "it has no inputs");
    const int64_t axis = im->opset < 4 ? go_attr_int(im, "axis", 1) : go_attr_required(im, "axis");
    go_out(im, 0, go_append(im, in, count, go_axis(axis, go_type_of(im->graph, in[0])->rank)));
}

static bool is_negative(go_import *im, go_dim dim)
{
    return go_dim_known(dim) ? dim < 0
                             : go_dim_nonnegative(im->dims, go_dim_sub(im->dims, -1, dim));
}

/* An index that may count from the end, held between `low` and `size + low`. */
static go_dim slice_bound(go_import *im, go_dim index, go_dim size, int low)
{
    const go_dim high = go_dim_add(im->dims, size, low);
    if (!go_dim_known(size) && go_dim_known(index) && (index >= INT32_MAX || index <= -INT32_MAX))
        return index > 0 ? high : low; /* How exporters say "to the end". */
    if (!go_dim_known(index) && go_dim_nonnegative(im->dims, index))
        return go_dim_min(im->dims, index, high);
    if (!is_negative(im, index) && go_ask_known(im, index) >= 0)
        return go_dim_min(im->dims, index, high);
    return go_dim_max(im->dims, go_dim_add(im->dims, size, index), low);
}

static go_slice slice_between(go_import *im, int axis, go_dim size, go_dim start, go_dim end,
                              int64_t step)
{
    GO_REQUIRE(step != 0, "a step is 0");
    go_dims *dims = im->dims;
    start = slice_bound(im, start, size, step > 0 ? 0 : -1);
    end = slice_bound(im, end, size, step > 0 ? 0 : -1);
    if (step < 0 && size != 0)
        start = go_dim_max(dims, start, 0);
    const go_dim span = step > 0 ? go_dim_sub(dims, end, start) : go_dim_sub(dims, start, end);
    const int64_t stride = step > 0 ? step : -go_max(step, -INT64_MAX);
    const go_dim last = go_dim_div(dims, go_dim_sub(dims, span, 1), stride);
    const go_dim count = go_dim_max(dims, stride == 1 ? span : go_dim_add(dims, last, 1), 0);
    return (go_slice){ axis, count == 0 ? 0 : start, count == 0 || count == 1 ? 1 : step, count };
}

/* slice_bound() of element `i` of an input, worked out in the run. */
static go_id moving_bound(go_import *im, int input, int i, int64_t size, int least, int most)
{
    const go_id index = go_index_of(im, go_cast(im->graph, go_in(im, input), GO_I64), 0, i);
    const go_id from_end = go_op_by(im, GO_OP_ADD, index, (double)size);
    return go_clamp(im, go_where(im->graph, go_op_by(im, GO_OP_LT, index, 0), from_end, index),
                    least, (double)(size + most));
}

/* A start that depends on data is often new in each run or each turn of a loop, while the length
 * stays. A gather then needs one plan, where a view would need one for each start. */
static go_id moving_slice(go_import *im, go_id x, int i, int axis, int64_t step)
{
    const int64_t size = go_ask_known(im, go_type_of(im->graph, x)->dim[axis]);
    const int low = step > 0 ? 0 : -1;
    step = go_max(step, -INT64_MAX);
    const go_id start = moving_bound(im, 1, i, size, 0, low);
    const go_id picks = go_steps_between(im, start, moving_bound(im, 2, i, size, low, low), step);
    const bool all = step > 0 && go_type_of(im->graph, picks)->dim[0] == size;
    return all ? x : go_gather(im, x, picks, axis);
}

static go_attrs bounds(go_import *im, int i, const char *name, bool moving)
{
    if (!moving)
        return dims_or_attr(im, i, name);
    const int64_t count = go_ask_known(im, go_in_ranked(im, i, 1, 1)->dim[0]);
    return (go_attrs){ NULL, (int)go_min(count, GO_MAX_RANK + 1) };
}

static void import_slice(go_import *im)
{
    go_id x = go_in(im, 0);
    const go_type *type = go_in_type(im, 0);
    const bool moving = go_has_in(im, 1) && go_is_data(im, go_in(im, 1));
    const go_attrs starts = bounds(im, 1, "starts", moving), ends = bounds(im, 2, "ends", moving);
    const go_attrs axes = go_ask_ints_or_attr(im, 3, "axes");
    const go_attrs steps = go_has_in(im, 4) ? go_ask_ints(im, 4) : GO_NO_ATTRS;
    GO_REQUIRE(ends.count == starts.count && (!axes.count || axes.count == starts.count) &&
                   (!steps.count || steps.count == starts.count),
               "its starts, ends, axes and steps differ in number");
    GO_REQUIRE(__builtin_popcount(go_axes(axes, type->rank)) == axes.count,
               "an axis is given twice");
    for (int i = 0; i < starts.count; i++) {
        const int axis = go_axis(axes.count ? axes.at[i] : i, type->rank);
        const int64_t step = steps.count ? steps.at[i] : 1;
        x = moving ? moving_slice(im, x, i, axis, step)
                   : go_slice_axis(
                         im->graph, x,
                         slice_between(im, axis, type->dim[axis], starts.at[i], ends.at[i], step));
    }
    go_out(im, 0, x);
}

static void import_split(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int axis = go_axis(go_attr_int(im, "axis", 0), type->rank), n = im->n_out;
    const go_dim size = type->dim[axis];
    const go_attrs sizes = dims_or_attr(im, 1, "split");
    GO_REQUIRE(!sizes.count || sizes.count == n, "it has %d sizes for %d outputs", sizes.count, n);
    GO_REQUIRE(go_attr_int(im, "num_outputs", n) == n, "'num_outputs' is not its %d outputs", n);
    /* From opset 18 the last part may be short. */
    const go_dim even =
        go_dim_div(im->dims, go_dim_add(im->dims, size, im->opset < 18 ? 0 : n - 1), n);
    go_dim start = 0;
    for (int i = 0; i < n; i++) {
        go_dim count = sizes.count ? sizes.at[i] : even;
        if (!sizes.count && im->opset >= 18)
            count = go_dim_min(im->dims, count, go_dim_sub(im->dims, size, start));
        go_out(im, i, go_slice_of(im, go_in(im, 0), axis, count == 0 ? 0 : start, count));
        start = go_dim_add(im->dims, start, count);
    }
    GO_REQUIRE(go_dim_unify(im->dims, start, size), "its parts do not add up to axis %d of %s",
               axis, go_type_text(im->dims, type).str);
}

/* A tensor of the shape that pad_or_crop() gives, with nothing of `x` left in it. */
static go_id only_padding(go_import *im, const go_type *x, go_id value, const go_dim *amount)
{
    go_dim dim[GO_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        dim[i] =
            go_dim_add(im->dims, x->dim[i], go_dim_add(im->dims, amount[i], amount[x->rank + i]));
    return go_expand(im->graph, value, dim, x->rank);
}

/* `amount` has each axis's before, and then each axis's after. A negative one crops. */
static go_id pad_or_crop(go_import *im, go_id x, go_id value, go_pad_mode mode,
                         const go_dim *amount)
{
    const go_type *type = go_type_of(im->graph, x);
    const int rank = type->rank;
    int64_t attrs[1 + 2 * GO_MAX_RANK] = { mode };
    bool pads = false;
    for (int i = 0; i < rank; i++) {
        go_dim crop[2] = { 0, 0 };
        for (int side = 0; side < 2; side++) {
            const go_dim given = amount[side * rank + i];
            if (go_dim_nonnegative(im->dims, given) || go_ask_known(im, given) >= 0)
                attrs[1 + side * rank + i] = given;
            else
                crop[side] = go_checked_mul(given, -1);
            pads |= attrs[1 + side * rank + i] != 0;
        }
        const go_dim left = go_dim_sub(im->dims, type->dim[i], go_checked_add(crop[0], crop[1]));
        if (mode == GO_PAD_CONSTANT && go_dim_known(left) && left < 0)
            return only_padding(im, type, value, amount);
        x = go_slice_of(im, x, i, crop[0], left);
    }
    const go_id in[] = { x, value };
    return pads ? go_emit(im->graph, GO_OP_PAD, (go_attrs){ attrs, 1 + 2 * rank }, in, 2) : x;
}

static void import_pad(go_import *im)
{
    const go_id x = go_in(im, 0);
    const int rank = go_in_type(im, 0)->rank;
    const int mode = go_attr_choice(im, "mode", GO_CHOICES("constant", "reflect", "edge", "wrap"));
    const go_attrs pads = dims_or_attr(im, 1, im->opset < 2 ? "paddings" : "pads");
    const go_attrs axes = go_has_in(im, 3) ? go_ask_ints(im, 3) : GO_NO_ATTRS;
    const int count = go_has_in(im, 3) ? axes.count : rank;
    GO_REQUIRE(pads.count == 2 * count, "it has %d pads for %d axes", pads.count, count);
    go_dim amount[2 * GO_MAX_RANK] = { 0 };
    for (int i = 0; i < count; i++) {
        const int axis = axes.count ? go_axis(axes.at[i], rank) : i;
        amount[axis] = pads.at[i];
        amount[rank + axis] = pads.at[count + i];
    }
    const go_type *given = go_has_in(im, 2) ? go_in_type(im, 2) : NULL;
    const go_id value = given && go_dim_product(im, given, 0, given->rank) != 0
                            ? go_reshape(im->graph, go_in(im, 2), NULL, 0)
                            : go_like(im, x, go_attr_real(im, "value", 0));
    go_out(im, 0, pad_or_crop(im, x, value, (go_pad_mode)mode, amount));
}

static void import_center_crop_pad(go_import *im)
{
    const go_id x = go_in(im, 0);
    const go_type *type = go_in_type(im, 0);
    const go_attrs shape = go_ask_ints(im, 1), axes = go_attr_ints(im, "axes");
    GO_REQUIRE(shape.count == (axes.count ? axes.count : type->rank),
               "the shape must have a size for each axis");
    go_dim amount[2 * GO_MAX_RANK] = { 0 };
    for (int i = 0; i < shape.count; i++) {
        const int axis = axes.count ? go_axis(axes.at[i], type->rank) : i;
        const int64_t growth = go_checked_add(shape.at[i], -go_ask_known(im, type->dim[axis]));
        amount[axis] = growth / 2;
        amount[type->rank + axis] = growth - growth / 2;
    }
    go_out(im, 0, pad_or_crop(im, x, go_like(im, x, 0), GO_PAD_CONSTANT, amount));
}

static int64_t block_size(go_import *im)
{
    const int64_t block = go_attr_required(im, "blocksize");
    GO_REQUIRE(block > 0 && go_in_type(im, 0)->rank == 4,
               "it needs a positive block size and an input with 4 axes");
    return block;
}

static go_id shuffle(go_import *im, const go_dim split[6], const int64_t perm[6],
                     const go_dim to[4])
{
    const go_id blocks = go_reshape(im->graph, go_in(im, 0), split, 6);
    return go_reshape(im->graph, go_transpose(im->graph, blocks, perm), to, 4);
}

static void import_depth_to_space(go_import *im)
{
    const int64_t b = block_size(im);
    const go_dim *in = go_in_type(im, 0)->dim,
                 c = go_dim_div(im->dims, in[1], go_checked_mul(b, b));
    const go_dim to[] = { in[0], c, go_dim_mul(im->dims, in[2], b),
                          go_dim_mul(im->dims, in[3], b) };
    if (go_attr_choice(im, "mode", GO_CHOICES("DCR", "CRD")))
        go_out(im, 0,
               shuffle(im, (go_dim[]){ in[0], c, b, b, in[2], in[3] },
                       (int64_t[]){ 0, 1, 4, 2, 5, 3 }, to));
    else
        go_out(im, 0,
               shuffle(im, (go_dim[]){ in[0], b, b, c, in[2], in[3] },
                       (int64_t[]){ 0, 3, 4, 1, 5, 2 }, to));
}

static void import_space_to_depth(go_import *im)
{
    const int64_t b = block_size(im);
    const go_dim *in = go_in_type(im, 0)->dim;
    const go_dim h = go_dim_div(im->dims, in[2], b), w = go_dim_div(im->dims, in[3], b);
    const go_dim to[] = { in[0], go_dim_mul(im->dims, in[1], go_checked_mul(b, b)), h, w };
    static const int64_t perms[][6] = { { 0, 3, 5, 1, 2, 4 }, { 0, 1, 3, 5, 2, 4 } };
    const int mode = go_attr_choice(im, "mode", GO_CHOICES("DCR", "CRD"));
    go_out(im, 0, shuffle(im, (go_dim[]){ in[0], in[1], h, b, w, b }, perms[mode], to));
}

GO_IMPORTERS(shape) = {
    { "CenterCropPad", import_center_crop_pad, .attrs = "axes" },
    { "Concat", import_concat, .attrs = "axis" },
    { "DepthToSpace", import_depth_to_space, .attrs = "blocksize mode>=11" },
    { "Expand", import_expand },
    { "Flatten", import_flatten, .attrs = "axis" },
    { "Pad", import_pad, .attrs = "mode paddings<2 pads>=2<11 value<11" },
    { "Reshape", import_reshape, .attrs = "allowzero>=14 shape<5" },
    { "Slice", import_slice, .attrs = "axes<10 ends<10 starts<10" },
    { "SpaceToDepth", import_space_to_depth, .attrs = "blocksize mode>=28" },
    { "Split", import_split, .attrs = "axis num_outputs>=18 split<13" },
    { "Squeeze", import_squeeze, .attrs = "axes<13" },
    { "Tile", import_tile },
    { "Transpose", import_transpose, .attrs = "perm" },
    { "Unsqueeze", import_unsqueeze, .attrs = "axes<13" },
    { NULL },
};
