/* Concat, pad and gather: primitives that only move elements. */
#include <inttypes.h>
#include <string.h>

#include "graph/ops/family.h"

/* The bytes of one step along `axis`. */
static size_t step_bytes(const go_type *type, int axis)
{
    return (size_t)go_extent(type, axis + 1, type->rank) * go_dtype_bytes(type->dtype);
}

GO_INFER(concat)
{
    go_need_attrs(op, attrs, 1);
    GO_REQUIRE(n_in > 0, "concat: there is nothing to join");
    const int axis = go_need_axis(op, attrs.at[0], in);
    go_type out = in[0];
    for (const go_type *part = in + 1; part < in + n_in; part++) {
        go_need_same_dtype(op, in, part);
        bool fits = part->rank == out.rank;
        for (int i = 0; fits && i < out.rank; i++)
            fits = i == axis || go_match_dim(dims, &out.dim[i], part->dim[i]);
        GO_REQUIRE(fits, "concat: %s and %s cannot be joined on axis %d",
                   go_type_text(dims, in).str, go_type_text(dims, part).str, axis);
        out.dim[axis] = go_dim_add(dims, out.dim[axis], part->dim[axis]);
    }
    return out;
}

GO_REFERENCE(concat)
{
    const int axis = (int)attrs.at[0];
    const size_t step = step_bytes(&out->type, axis),
                 outer = (size_t)go_extent(&out->type, 0, axis);
    char *to = out->data;
    for (size_t i = 0; i < outer; i++)
        for (const go_tensor *part = in; part < in + n_in; part++) {
            const size_t bytes = step * (size_t)part->type.dim[axis];
            if (bytes)
                memcpy(to, (const char *)part->data + i * bytes, bytes);
            to += bytes;
        }
}

GO_INFER(pad)
{
    go_need_attrs(op, attrs, 1 + 2 * in->rank);
    go_need_same_dtype(op, &in[0], &in[1]);
    GO_REQUIRE(attrs.at[0] >= GO_PAD_CONSTANT && attrs.at[0] <= GO_PAD_WRAP, "pad: unknown mode");
    for (int i = 0; i < in[1].rank; i++)
        GO_REQUIRE(go_dim_unify(dims, in[1].dim[i], 1), "pad: the value %s is not a scalar",
                   go_type_text(dims, &in[1]).str);
    go_type out = in[0];
    for (int i = 0; i < out.rank; i++) {
        const go_dim before = attrs.at[1 + i], after = attrs.at[1 + out.rank + i];
        GO_REQUIRE((before >= 0 || !go_dim_known(before)) && (after >= 0 || !go_dim_known(after)),
                   "pad: an amount is negative");
        GO_REQUIRE(attrs.at[0] == GO_PAD_CONSTANT || out.dim[i] || (!before && !after),
                   "pad: axis %d is empty, so it has no elements to repeat", i);
        out.dim[i] = go_dim_add(dims, out.dim[i], go_dim_add(dims, before, after));
    }
    return out;
}

/* The element that position `at` of a padded axis repeats, or -1 for the constant. */
static int64_t padded_index(go_pad_mode mode, int64_t at, int64_t size)
{
    if (at >= 0 && at < size)
        return at;
    if (mode == GO_PAD_CONSTANT)
        return -1;
    if (mode == GO_PAD_EDGE || size == 1)
        return at < 0 ? 0 : size - 1;
    const int64_t period = mode == GO_PAD_WRAP ? size : 2 * size - 2;
    const int64_t phase = (at % period + period) % period;
    return phase < size ? phase : period - phase;
}

/* Writes the axes from `axis` on. `from` is NULL inside constant padding. */
static void pad_axes(go_attrs attrs, const go_tensor *in, const go_type *out, int axis,
                     const char *from, char *to)
{
    if (axis == out->rank) {
        memcpy(to, from ? from : in[1].data, go_dtype_bytes(out->dtype));
        return;
    }
    const size_t from_step = step_bytes(&in->type, axis), to_step = step_bytes(out, axis);
    const int64_t size = in->type.dim[axis], before = attrs.at[1 + axis];
    for (int64_t i = 0; i < out->dim[axis]; i++) {
        if (from && size && i == before && from_step == to_step) {
            memcpy(to + (size_t)i * to_step, from, (size_t)size * to_step);
            i += size - 1;
            continue;
        }
        const int64_t index = from ? padded_index((go_pad_mode)attrs.at[0], i - before, size) : -1;
        pad_axes(attrs, in, out, axis + 1, index < 0 ? NULL : from + (size_t)index * from_step,
                 to + (size_t)i * to_step);
    }
}

GO_REFERENCE(pad)
{
    if (go_type_count(&out->type))
        pad_axes(attrs, in, &out->type, 0, in->data, out->data);
}

GO_INFER(gather)
{
    go_need_attrs(op, attrs, 1);
    const go_type *x = &in[0], *indices = &in[1];
    const int axis = go_need_axis(op, attrs.at[0], x);
    GO_REQUIRE(indices->dtype == GO_I64, "gather: the indices are %s, not int64",
               go_dtype_name(indices->dtype));
    go_type out = { .dtype = x->dtype, .rank = x->rank + indices->rank - 1 };
    GO_REQUIRE(out.rank <= GO_MAX_RANK, "gather: rank %d is above the limit of %d", out.rank,
               GO_MAX_RANK);
    for (int i = 0; i < out.rank; i++)
        out.dim[i] = i < axis                   ? x->dim[i]
                     : i < axis + indices->rank ? indices->dim[i - axis]
                                                : x->dim[i + 1 - indices->rank];
    return out;
}

GO_REFERENCE(gather)
{
    const int axis = (int)attrs.at[0];
    const int64_t size = in->type.dim[axis], count = go_type_count(&in[1].type);
    const int64_t outer = go_extent(&in->type, 0, axis);
    const size_t step = step_bytes(&in->type, axis);
    char *to = out->data;
    for (int64_t block = 0; step && block < outer; block++)
        for (int64_t i = 0; i < count; i++, to += step) {
            int64_t index;
            memcpy(&index, (const char *)in[1].data + (size_t)i * sizeof index, sizeof index);
            GO_REQUIRE(index >= -size && index < size,
                       "gather: index %" PRId64 " is out of range for an axis of size %" PRId64,
                       index, size);
            index += block * size + (index < 0 ? size : 0);
            memcpy(to, (const char *)in->data + (size_t)index * step, step);
        }
}
