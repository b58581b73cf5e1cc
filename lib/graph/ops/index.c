/* Gathers and scatters whose indices name single elements, or coordinates. */
#include <inttypes.h>
#include <string.h>

#include "graph/ops/family.h"

static void need_indices(go_op op, const go_type *indices)
{
    GO_REQUIRE(indices->dtype == GO_I64, "%s: indices must be int64, not %s", go_ops[op].name,
               go_dtype_name(indices->dtype));
}

static int64_t checked_index(go_op op, const go_tensor *indices, int64_t at, int64_t size)
{
    const int64_t index = ((const int64_t *)indices->data)[at];
    GO_REQUIRE(index >= -size && index < size,
               "%s: index %" PRId64 " is out of range for an axis of size %" PRId64,
               go_ops[op].name, index, size);
    return index < 0 ? index + size : index;
}

static void need_elements_fit(go_dims *dims, go_op op, int64_t axis, const go_type *in)
{
    need_indices(op, &in[1]);
    go_need_axis(op, axis, &in[0]);
    bool fits = in[0].rank == in[1].rank;
    for (int i = 0; fits && i < in[0].rank; i++)
        fits = i == axis || !go_dim_known(in[0].dim[i]) || in[1].dim[i] <= in[0].dim[i];
    GO_REQUIRE(fits, "%s: indices %s do not fit in %s", go_ops[op].name,
               go_type_text(dims, &in[1]).str, go_type_text(dims, &in[0]).str);
}

/* Where in in[0] the row of indices that starts at `at` lies, but for its place along `axis`. */
static int64_t row_start(const go_tensor *in, int axis, int64_t at)
{
    int64_t start = 0, stride = 1;
    for (int i = in[0].type.rank - 1; i >= 0; i--) {
        start += i == axis ? 0 : at % in[1].type.dim[i] * stride;
        at /= in[1].type.dim[i];
        stride *= in[0].type.dim[i];
    }
    return start;
}

/* Moves `count` elements between place `place` of the indexed tensor and place `at` of the other.
 */
typedef void transfer(go_attrs attrs, const go_tensor *in, go_tensor *out, int64_t place,
                      int64_t at, int64_t count);

static void each_element(go_op op, go_attrs attrs, const go_tensor *in, go_tensor *out, int axis,
                         transfer *move)
{
    const int last = in[0].type.rank - 1;
    const int64_t count = go_type_count(&in[1].type), length = in[1].type.dim[last];
    const int64_t stride = go_extent(&in[0].type, axis + 1, last + 1);
    for (int64_t row = 0; row < count; row += length) {
        const int64_t start = row_start(in, axis, row);
        for (int64_t i = 0; i < length; i++) {
            const int64_t index = checked_index(op, &in[1], row + i, in[0].type.dim[axis]);
            move(attrs, in, out, start + index * stride + (axis == last ? 0 : i), row + i, 1);
        }
    }
}

static void each_block(go_op op, go_attrs attrs, const go_tensor *in, go_tensor *out,
                       int batch_axes, transfer *move)
{
    const go_type *x = &in[0].type, *indices = &in[1].type;
    const int depth = (int)indices->dim[indices->rank - 1];
    const int64_t per_batch = go_extent(indices, batch_axes, indices->rank - 1);
    const int64_t count = go_extent(indices, 0, indices->rank - 1);
    const int64_t block = go_extent(x, batch_axes + depth, x->rank);
    for (int64_t at = 0; at < count; at++) {
        int64_t place = at / per_batch;
        for (int i = 0; i < depth; i++) {
            const int64_t size = x->dim[batch_axes + i];
            place = place * size + checked_index(op, &in[1], at * depth + i, size);
        }
        move(attrs, in, out, place * block, at * block, block);
    }
}

static void copy_elements(go_tensor *to, int64_t at, const go_tensor *from, int64_t first,
                          int64_t count)
{
    const int64_t item = (int64_t)go_dtype_bytes(to->type.dtype);
    char *target = (char *)to->data + at * item;
    const char *source = (const char *)from->data + first * item;
    if (count * item == sizeof(float)) /* Far the commonest, and then not a call. */
        memcpy(target, source, sizeof(float));
    else
        memcpy(target, source, (size_t)(count * item));
}

static void fetch(GO_UNUSED go_attrs attrs, const go_tensor *in, go_tensor *out, int64_t place,
                  int64_t at, int64_t count)
{
    copy_elements(out, at, &in[0], place, count);
}

static go_tensor part_of(const go_tensor *tensor, int64_t first, int64_t count)
{
    const int64_t item = (int64_t)go_dtype_bytes(tensor->type.dtype);
    return (go_tensor){ { tensor->type.dtype, 1, { count } }, (char *)tensor->data + first * item };
}

static void update(go_attrs attrs, const go_tensor *in, go_tensor *out, int64_t place, int64_t at,
                   int64_t count)
{
    static const go_op numeric[] = { GO_OP_NONE, GO_OP_ADD, GO_OP_MUL, GO_OP_MAX, GO_OP_MIN };
    static const go_op logical[] = { GO_OP_NONE, GO_OP_OR, GO_OP_AND, GO_OP_OR, GO_OP_AND };
    const go_op combine = (out->type.dtype == GO_BOOL ? logical : numeric)[attrs.at[0]];
    if (combine == GO_OP_NONE) {
        copy_elements(out, place, &in[2], at, count);
        return;
    }
    if (combine == GO_OP_ADD && out->type.dtype == GO_F32) {
        for (int64_t i = 0; i < count; i++)
            ((float *)out->data)[place + i] += ((const float *)in[2].data)[at + i];
        return;
    }
    double room[GO_BLOCK];
    for (int64_t done = 0; done < count; done += GO_BLOCK) {
        const int64_t length = go_min(GO_BLOCK, count - done);
        const go_tensor operands[] = { part_of(out, place + done, length),
                                       part_of(&in[2], at + done, length) };
        go_tensor result = { operands[0].type, room };
        go_map_reference(combine, GO_NO_ATTRS, operands, 2, &result);
        copy_elements(out, place + done, &result, 0, length);
    }
}

GO_INFER(gather_elements)
{
    go_need_attrs(op, attrs, 1);
    need_elements_fit(dims, op, attrs.at[0], in);
    go_type out = in[1];
    out.dtype = in[0].dtype;
    return out;
}

GO_REFERENCE(gather_elements)
{
    each_element(op, attrs, in, out, (int)attrs.at[0], fetch);
}

/* The type of the blocks of in[0] that the coordinates in in[1] name. */
static go_type blocks_type(go_dims *dims, go_op op, int64_t batch_axes, const go_type *in)
{
    need_indices(op, &in[1]);
    const int listed = in[1].rank - 1;
    const int64_t depth = listed >= 0 ? in[1].dim[listed] : -1;
    bool fits = batch_axes >= 0 && batch_axes <= listed && depth >= 0 &&
                depth <= in[0].rank - batch_axes &&
                listed + in[0].rank - batch_axes - depth <= GO_MAX_RANK;
    go_type out = in[1];
    for (int i = 0; fits && i < batch_axes; i++)
        fits = go_match_dim(dims, &out.dim[i], in[0].dim[i]);
    GO_REQUIRE(fits, "%s: indices %s do not fit %s", go_ops[op].name,
               go_type_text(dims, &in[1]).str, go_type_text(dims, &in[0]).str);
    out.dtype = in[0].dtype;
    out.rank = listed;
    for (int64_t i = batch_axes + depth; i < in[0].rank; i++)
        out.dim[out.rank++] = in[0].dim[i];
    return out;
}

GO_INFER(gather_nd)
{
    go_need_attrs(op, attrs, 1);
    return blocks_type(dims, op, attrs.at[0], in);
}

GO_REFERENCE(gather_nd)
{
    each_block(op, attrs, in, out, (int)attrs.at[0], fetch);
}

static go_type scattered(go_dims *dims, go_op op, int64_t mode, const go_type *in, go_type wanted)
{
    GO_REQUIRE(mode >= GO_SCATTER_SET && mode <= GO_SCATTER_MIN, "%s: there is no mode %" PRId64,
               go_ops[op].name, mode);
    go_need_same_dtype(op, &in[0], &in[2]);
    wanted.dtype = in[0].dtype;
    bool fits = wanted.rank == in[2].rank;
    for (int i = 0; fits && i < wanted.rank; i++)
        fits = go_dim_unify(dims, wanted.dim[i], in[2].dim[i]);
    GO_REQUIRE(fits, "%s: the updates are %s, and must be %s", go_ops[op].name,
               go_type_text(dims, &in[2]).str, go_type_text(dims, &wanted).str);
    return in[0];
}

GO_INFER(scatter_elements)
{
    go_need_attrs(op, attrs, 2);
    need_elements_fit(dims, op, attrs.at[1], in);
    return scattered(dims, op, attrs.at[0], in, in[1]);
}

GO_REFERENCE(scatter_elements)
{
    copy_elements(out, 0, &in[0], 0, go_type_count(&out->type));
    each_element(op, attrs, in, out, (int)attrs.at[1], update);
}

GO_INFER(scatter_nd)
{
    go_need_attrs(op, attrs, 1);
    return scattered(dims, op, attrs.at[0], in, blocks_type(dims, op, 0, in));
}

GO_REFERENCE(scatter_nd)
{
    copy_elements(out, 0, &in[0], 0, go_type_count(&out->type));
    each_block(op, attrs, in, out, 0, update);
}
