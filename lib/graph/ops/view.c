/* Reshape, transpose, slice and expand. */
#include <inttypes.h>
#include <string.h>

#include "graph/ops/family.h"

static go_type stated_shape(go_op op, go_attrs attrs, go_dtype dtype)
{
    GO_REQUIRE(attrs.count <= GO_MAX_RANK, "%s: rank %d is above the limit of %d", go_ops[op].name,
               attrs.count, GO_MAX_RANK);
    go_type type = { .dtype = dtype, .rank = attrs.count };
    for (int i = 0; i < type.rank; i++)
        type.dim[i] = attrs.at[i];
    return type;
}

static go_dim element_count(go_dims *dims, const go_type *type)
{
    go_dim count = 1;
    for (int i = 0; i < type->rank; i++)
        count = go_dim_mul(dims, count, type->dim[i]);
    return count;
}

static go_type reshape_infer(go_dims *dims, go_attrs attrs, const go_type *in)
{
    const go_type out = stated_shape(GO_OP_RESHAPE, attrs, in->dtype);
    GO_REQUIRE(go_dim_unify(dims, element_count(dims, in), element_count(dims, &out)),
               "reshape: %s and %s hold different numbers of elements", go_type_text(dims, in).str,
               go_type_text(dims, &out).str);
    return out;
}

static go_type expand_infer(go_dims *dims, go_attrs attrs, const go_type *in)
{
    go_type out = stated_shape(GO_OP_EXPAND, attrs, in->dtype);
    GO_REQUIRE(go_broadcast(dims, &out, in), "expand: %s does not broadcast to %s",
               go_type_text(dims, in).str, go_type_text(dims, &out).str);
    return out;
}

static go_type transpose_infer(go_attrs attrs, const go_type *in)
{
    go_need_attrs(GO_OP_TRANSPOSE, attrs, in->rank);
    go_type out = *in;
    unsigned seen = 0;
    for (int i = 0; i < in->rank; i++) {
        const int axis = go_need_axis(GO_OP_TRANSPOSE, attrs.at[i], in);
        GO_REQUIRE(!(seen >> axis & 1), "transpose: axis %d is given twice", axis);
        seen |= 1U << axis;
        out.dim[i] = in->dim[axis];
    }
    return out;
}

static go_type slice_infer(go_dims *dims, go_attrs attrs, const go_type *in)
{
    go_need_attrs(GO_OP_SLICE, attrs, sizeof(go_slice) / sizeof(int64_t));
    const go_slice *slice = (const go_slice *)attrs.at;
    const go_dim size = in->dim[go_need_axis(GO_OP_SLICE, slice->axis, in)];
    GO_REQUIRE(slice->step && go_dim_known(slice->step), "slice: the step is 0 or not known");
    if (go_dim_known(size) && go_dim_known(slice->start) && slice->count > 0) {
        const int64_t last =
            go_checked_add(slice->start, go_checked_mul(slice->count - 1, slice->step));
        GO_REQUIRE(go_min(slice->start, last) >= 0 && go_max(slice->start, last) < size,
                   "slice: elements %" PRId64 " to %" PRId64 " are not all in axis %d of %s",
                   slice->start, last, (int)slice->axis, go_type_text(dims, in).str);
    }
    go_type out = *in;
    out.dim[slice->axis] = slice->count;
    return out;
}

GO_INFER(view)
{
    switch (op) {
    case GO_OP_RESHAPE:
        return reshape_infer(dims, attrs, in);
    case GO_OP_EXPAND:
        return expand_infer(dims, attrs, in);
    case GO_OP_TRANSPOSE:
        return transpose_infer(attrs, in);
    default:
        return slice_infer(dims, attrs, in);
    }
}

GO_REFERENCE(view)
{
    go_strided view = go_strided_broadcast(&in->type, &in->type);
    if (go_type_count(&out->type) && go_strided_view(&view, op, attrs, &out->type))
        go_strided_read(&view, in->data, out->data);
}
