/* Short forms that importers build with. */
#include <inttypes.h>

#include "onnx/import/import.h"

int go_axis(int64_t axis, int rank)
{
    GO_REQUIRE(axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for rank %d", axis,
               rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

uint32_t go_axes(go_attrs axes, int rank)
{
    uint32_t bits = 0;
    for (int i = 0; i < axes.count; i++)
        bits |= 1U << go_axis(axes.at[i], rank);
    return bits;
}

go_id go_op1(go_import *im, go_op op, go_id x)
{
    return go_unary(im->graph, op, x);
}

go_id go_op2(go_import *im, go_op op, go_id a, go_id b)
{
    return go_binary(im->graph, op, a, b);
}

go_id go_like(go_import *im, go_id x, double value)
{
    return go_scalar(im->graph, go_type_of(im->graph, x)->dtype, value);
}

go_id go_op_by(go_import *im, go_op op, go_id x, double value)
{
    return go_op2(im, op, x, go_like(im, x, value));
}

go_id go_dims_const(go_import *im, const go_dim *dim, int count)
{
    return go_const(im->graph, &(go_type){ GO_I64, 1, { count } }, dim);
}

go_id go_iota(go_import *im, go_dim count)
{
    const go_id first = go_scalar(im->graph, GO_I64, 0);
    return go_emit(im->graph, GO_OP_IOTA, GO_ATTRS(count), &first, 1);
}

go_id go_squeeze(go_import *im, go_id x, uint32_t axes)
{
    const go_type *type = go_type_of(im->graph, x);
    go_dim dim[GO_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < type->rank; i++)
        if (axes >> i & 1)
            GO_REQUIRE(go_dim_unify(im->dims, type->dim[i], 1), "axis %d of %s is not of size 1", i,
                       go_type_text(im->dims, type).str);
        else
            dim[rank++] = type->dim[i];
    return go_reshape(im->graph, x, dim, rank);
}

go_id go_unsqueeze(go_import *im, go_id x, uint32_t axes)
{
    const go_type *type = go_type_of(im->graph, x);
    const int rank = type->rank + __builtin_popcount(axes);
    if (rank > GO_MAX_RANK)
        go_unsupported(im, "more than %d axes", GO_MAX_RANK);
    GO_REQUIRE(!(axes >> rank), "an axis is out of range for rank %d", rank);
    go_dim dim[GO_MAX_RANK];
    for (int i = 0, from = 0; i < rank; i++)
        dim[i] = axes >> i & 1 ? 1 : type->dim[from++];
    return go_reshape(im->graph, x, dim, rank);
}

go_id go_slice_of(go_import *im, go_id x, int axis, go_dim start, go_dim count)
{
    return go_slice_axis(im->graph, x, (go_slice){ axis, start, 1, count });
}

go_id go_move_axis(go_import *im, go_id x, int from, int to)
{
    const int rank = go_type_of(im->graph, x)->rank;
    from = go_axis(from, rank);
    to = go_axis(to, rank);
    int64_t perm[GO_MAX_RANK];
    for (int i = 0, next = 0; i < rank; i++) {
        next += next == from;
        perm[i] = i == to ? from : next++;
    }
    return go_transpose(im->graph, x, perm);
}

go_id go_along_axis(go_import *im, go_id vector, int axis, int rank)
{
    const go_type *type = go_type_of(im->graph, vector);
    go_dim dim[GO_MAX_RANK] = { go_dim_product(im, type, 0, type->rank) };
    const int count = rank - go_axis(axis, rank);
    for (int i = 1; i < count; i++)
        dim[i] = 1;
    return go_reshape(im->graph, vector, dim, count);
}

go_dim go_dim_product(go_import *im, const go_type *type, int first, int end)
{
    go_dim product = 1;
    for (int i = first; i < end; i++)
        product = go_dim_mul(im->dims, product, type->dim[i]);
    return product;
}
