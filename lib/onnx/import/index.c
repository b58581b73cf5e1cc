/* Operators that pick or place elements by the values of a tensor. */
#include "onnx/import/numeric.h"

static go_id indices_at(go_import *im, int i)
{
    const go_dtype dtype = go_in_type(im, i)->dtype;
    GO_REQUIRE(!go_dtype_is_float(dtype) && dtype != GO_BOOL, "the indices are %s, not integers",
               go_dtype_name(dtype));
    return go_cast(im->graph, go_in(im, i), GO_I64);
}

/* Whether constant indices are evenly spaced and inside the axis, and if so the slice of them. */
static bool as_slice(go_import *im, go_id indices, go_dim size, go_slice *slice)
{
    enum { LONGEST = 1 << 16 };
    const go_node *node = go_node_of(im->graph, indices);
    const int64_t count = go_graph_is_cheap(im->graph, indices) ? go_type_count(&node->type) : 0;
    if (count < 1 || count > LONGEST)
        return false;
    const int64_t *at = go_graph_value(im->graph, indices)->data;
    const int64_t limit = go_dim_known(size) ? size : INT32_MAX;
    for (int64_t i = 0; i < count; i++)
        if (at[i] < -limit || at[i] >= limit || (at[i] < 0) != (at[0] < 0) ||
            (i > 1 && at[i] - at[i - 1] != at[1] - at[0]))
            return false;
    slice->start = at[0] < 0 ? go_dim_add(im->dims, size, at[0]) : at[0];
    slice->step = count > 1 ? at[1] - at[0] : 1;
    slice->count = count;
    return slice->step != 0;
}

static void import_gather(go_import *im)
{
    const go_id x = go_in(im, 0), indices = indices_at(im, 1);
    const go_type *type = go_in_type(im, 0), *picks = go_in_type(im, 1);
    const int axis = go_axis(go_attr_int(im, "axis", 0), type->rank);
    go_type result = { .rank = type->rank + picks->rank - 1 };
    if (result.rank > GO_MAX_RANK)
        go_unsupported(im, "more than %d axes", GO_MAX_RANK);
    go_slice slice = { axis };
    if (!as_slice(im, indices, type->dim[axis], &slice)) {
        go_out(im, 0, go_gather(im, x, indices, axis));
        return;
    }
    for (int i = 0; i < result.rank; i++)
        result.dim[i] = i < axis                 ? type->dim[i]
                        : i < axis + picks->rank ? picks->dim[i - axis]
                                                 : type->dim[i - picks->rank + 1];
    go_out(im, 0,
           go_reshape(im->graph, go_slice_axis(im->graph, x, slice), result.dim, result.rank));
}

static int axis_attr(go_import *im, int64_t otherwise)
{
    return go_axis(go_attr_int(im, "axis", otherwise), go_in_type(im, 0)->rank);
}

/* Indices that are expanded over all the axes after `axis` name whole blocks of input 0. Returns
 * one index for each block, as coordinates for gather_nd or scatter_nd; or else GO_NONE. */
static go_id block_indices(go_import *im, int axis)
{
    const go_node *indices = go_node_of(im->graph, go_in(im, 1));
    const go_type *x = go_in_type(im, 0);
    if (indices->op != GO_OP_EXPAND || indices->type.dtype != GO_I64 ||
        indices->type.rank != x->rank || axis == x->rank - 1)
        return GO_NONE;
    const go_type *small = go_type_of(im->graph, indices->in[0]);
    go_type blocks = indices->type;
    for (int i = 0, own = small->rank - x->rank; i < x->rank; i++, own++) {
        if ((i != axis && !go_dim_equal(im->dims, blocks.dim[i], x->dim[i])) ||
            (i > axis && own >= 0 && small->dim[own] != 1))
            return GO_NONE;
        blocks.dim[i] = i > axis ? 1 : blocks.dim[i];
    }
    const go_id each = go_expand(im->graph, indices->in[0], blocks.dim, blocks.rank);
    return go_reshape(im->graph, each, blocks.dim, axis + 2);
}

static void import_gather_elements(go_import *im)
{
    const int axis = axis_attr(im, 0);
    const go_id blocks = block_indices(im, axis);
    const go_id in[] = { go_in(im, 0), blocks == GO_NONE ? indices_at(im, 1) : blocks };
    const go_op op = blocks == GO_NONE ? GO_OP_GATHER_ELEMENTS : GO_OP_GATHER_ND;
    go_out(im, 0, go_emit(im->graph, op, GO_ATTRS(axis), in, 2));
}

static void import_gather_nd(go_import *im)
{
    const go_id in[] = { go_in(im, 0), indices_at(im, 1) };
    go_ask_known(im, go_in_type(im, 1)->dim[go_axis(-1, go_in_type(im, 1)->rank)]);
    go_out(im, 0,
           go_emit(im->graph, GO_OP_GATHER_ND, GO_ATTRS(go_attr_int(im, "batch_dims", 0)), in, 2));
}

/* Where updates go: a primitive, with what it takes beside the data, the updates and the mode. */
typedef struct targets {
    go_op op;
    go_id indices;
    int axis;
} targets;

static go_id scatter(go_import *im, targets to, int64_t mode, go_id x, go_id updates)
{
    const go_attrs attrs = to.op == GO_OP_SCATTER_ND ? GO_ATTRS(mode) : GO_ATTRS(mode, to.axis);
    return go_emit(im->graph, to.op, attrs, (go_id[]){ x, to.indices, updates }, 3);
}

static go_id ones_like(go_import *im, go_id x)
{
    const go_type *type = go_type_of(im->graph, x);
    return go_expand(im->graph, go_like(im, x, 1), type->dim, type->rank);
}

/* Rounds down. The high and the low 32 bits are summed apart, so that no sum overflows. */
static go_id integer_mean(go_import *im, targets to, go_id x, go_id updates, go_id counts)
{
    const go_id high = scatter(im, to, GO_SCATTER_ADD, go_op_by(im, GO_OP_SHR, x, 32),
                               go_op_by(im, GO_OP_SHR, updates, 32));
    const go_id low = scatter(im, to, GO_SCATTER_ADD, go_op_by(im, GO_OP_AND, x, UINT32_MAX),
                              go_op_by(im, GO_OP_AND, updates, UINT32_MAX));
    const go_id carried = go_op2(im, GO_OP_MOD, high, counts);
    const go_id upper = go_op2(im, GO_OP_DIV, go_op2(im, GO_OP_SUB, high, carried), counts);
    const go_id rest = go_op2(im, GO_OP_ADD, go_op_by(im, GO_OP_SHL, carried, 32), low);
    return go_op2(im, GO_OP_ADD, go_op_by(im, GO_OP_SHL, upper, 32),
                  go_op2(im, GO_OP_DIV, rest, counts));
}

/* Of each element and the updates that go to it. */
static go_id scatter_mean(go_import *im, targets to)
{
    const go_dtype dtype = go_in_type(im, 0)->dtype;
    GO_REQUIRE(dtype != GO_BOOL, "bools have no mean");
    const go_dtype wide = go_dtype_is_float(dtype) ? GO_F64 : dtype == GO_U64 ? GO_U64 : GO_I64;
    const go_id x = go_cast(im->graph, go_in(im, 0), wide);
    const go_id updates = go_cast(im->graph, go_in(im, 2), wide);
    const go_id counts = scatter(im, to, GO_SCATTER_ADD, ones_like(im, x), ones_like(im, updates));
    const go_id mean =
        wide == GO_F64 ? go_op2(im, GO_OP_DIV, scatter(im, to, GO_SCATTER_ADD, x, updates), counts)
                       : integer_mean(im, to, x, updates, counts);
    return go_cast(im->graph, mean, dtype);
}

static void scatter_inputs(go_import *im, targets to)
{
    enum { MEAN = GO_SCATTER_MIN + 1 };
    const int mode =
        go_attr_choice(im, "reduction", GO_CHOICES("none", "add", "mul", "max", "min", "mean"));
    go_out(im, 0,
           mode == MEAN ? scatter_mean(im, to) : scatter(im, to, mode, go_in(im, 0), go_in(im, 2)));
}

static void import_scatter_elements(go_import *im)
{
    const int axis = axis_attr(im, 0);
    const go_id blocks = axis ? GO_NONE : block_indices(im, axis);
    scatter_inputs(im, blocks == GO_NONE
                           ? (targets){ GO_OP_SCATTER_ELEMENTS, indices_at(im, 1), axis }
                           : (targets){ GO_OP_SCATTER_ND, blocks });
}

static void import_scatter_nd(go_import *im)
{
    go_ask_known(im, go_in_type(im, 1)->dim[go_axis(-1, go_in_type(im, 1)->rank)]);
    scatter_inputs(im, (targets){ GO_OP_SCATTER_ND, indices_at(im, 1) });
}

static go_id dim_scalar(go_import *im, go_dim dim)
{
    return go_const(im->graph, &(go_type){ GO_I64 }, &dim);
}

static go_id iota_along(go_import *im, const go_type *type, int axis)
{
    return go_along_axis(im, go_iota(im, type->dim[axis]), axis, type->rank);
}

/* Writes an update into a cache, at a place along one axis for each item of the batch. */
static void import_tensor_scatter(go_import *im)
{
    const go_type *cache = go_in_type(im, 0), *update = go_in_type(im, 1);
    const int axis = axis_attr(im, -2);
    GO_REQUIRE(axis > 0 && update->rank == cache->rank,
               "it needs an axis after the batch, and an update of the cache's rank");
    go_id places = iota_along(im, update, axis);
    if (go_has_in(im, 2))
        places =
            go_op2(im, GO_OP_ADD, places, go_along_axis(im, indices_at(im, 2), 0, cache->rank));
    if (go_attr_choice(im, "mode", GO_CHOICES("linear", "circular")))
        places = go_op2(im, GO_OP_MOD, places, dim_scalar(im, cache->dim[axis]));
    const go_id in[] = { go_in(im, 0), go_expand(im->graph, places, update->dim, update->rank),
                         go_in(im, 1) };
    go_out(im, 0,
           go_emit(im->graph, GO_OP_SCATTER_ELEMENTS, GO_ATTRS(GO_SCATTER_SET, axis), in, 3));
}

static void import_reverse_sequence(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int time = go_axis(go_attr_int(im, "time_axis", 0), type->rank);
    const int batch = go_axis(go_attr_int(im, "batch_axis", 1), type->rank);
    const go_id now = iota_along(im, type, time);
    const go_id length = go_along_axis(im, indices_at(im, 1), batch, type->rank);
    const go_id mirror = go_op2(im, GO_OP_SUB, go_op_by(im, GO_OP_SUB, length, 1), now);
    const go_id from = go_where(im->graph, go_op2(im, GO_OP_LT, now, length), mirror, now);
    const go_id in[] = { go_in(im, 0), go_expand(im->graph, from, type->dim, type->rank) };
    go_out(im, 0, go_emit(im->graph, GO_OP_GATHER_ELEMENTS, GO_ATTRS(time), in, 2));
}

static go_id flat(go_import *im, go_id x)
{
    const go_type *type = go_type_of(im->graph, x);
    return go_reshape(im->graph, x, (go_dim[]){ go_dim_product(im, type, 0, type->rank) }, 1);
}

static void import_one_hot(go_import *im)
{
    const int rank = go_in_type(im, 0)->rank + 1, axis = go_axis(go_attr_int(im, "axis", -1), rank);
    const int64_t depth = go_ask_int(im, 1);
    go_id index = go_unsqueeze(im, go_cast(im->graph, go_in_tested(im, 0), GO_I64), 1U << axis);
    index = go_where(im->graph, go_op_by(im, GO_OP_LT, index, 0),
                     go_op2(im, GO_OP_ADD, index, dim_scalar(im, depth)), index);
    const go_id hot =
        go_op2(im, GO_OP_EQ, index, go_along_axis(im, go_iota(im, depth), axis, rank));
    const go_id values = flat(im, go_in(im, 2)), on = go_slice_of(im, values, 0, 1, 1);
    go_out(im, 0, go_where(im->graph, hot, on, go_slice_of(im, values, 0, 0, 1)));
}

/* A result whose length depends on data is padded, and ends with that length. */
static go_dim ask_last(go_import *im, go_id padded)
{
    const go_dim last = go_dim_sub(im->dims, go_type_of(im->graph, padded)->dim[0], 1);
    return go_ask_size(im, go_slice_of(im, padded, 0, last, 1));
}

/* Where a tensor, taken as a vector, is not zero. */
static go_id true_places(go_import *im, go_id x)
{
    const go_id mask = go_cast(im->graph, flat(im, x), GO_BOOL);
    const go_id padded = go_emit(im->graph, GO_OP_FIND_TRUE, GO_NO_ATTRS, &mask, 1);
    return go_slice_of(im, padded, 0, 0, ask_last(im, padded));
}

static void import_non_zero(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const go_id places = true_places(im, go_in_tested(im, 0));
    go_dim sizes[GO_MAX_RANK], strides[GO_MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        sizes[i] = type->dim[i];
        strides[i] = go_dim_product(im, type, i + 1, type->rank);
    }
    const go_id stride = go_along_axis(im, go_dims_const(im, strides, type->rank), 0, 2);
    const go_id size = go_along_axis(im, go_dims_const(im, sizes, type->rank), 0, 2);
    go_out(im, 0, go_op2(im, GO_OP_MOD, go_op2(im, GO_OP_DIV, places, stride), size));
}

static void import_compress(go_import *im)
{
    const bool along = go_has_attr(im, "axis");
    const go_id places = true_places(im, go_in(im, 1));
    go_out(im, 0,
           go_gather(im, along ? go_in(im, 0) : flat(im, go_in(im, 0)), places,
                     along ? axis_attr(im, 0) : 0));
}

static void import_unique(go_import *im)
{
    const bool along = go_has_attr(im, "axis");
    const int axis = along ? axis_attr(im, 0) : 0;
    const go_id x = along ? go_in_tested(im, 0) : flat(im, go_in_tested(im, 0)),
                rows = go_move_axis(im, x, axis, 0);
    const go_id found =
        go_emit(im->graph, GO_OP_UNIQUE, GO_ATTRS(go_attr_int(im, "sorted", 1) != 0), &rows, 1);
    const go_dim count = ask_last(im, found), n = go_type_of(im->graph, rows)->dim[0];
    const go_id firsts = go_slice_of(im, found, 0, 0, count);
    go_out(im, 0, go_gather(im, x, firsts, axis));
    go_out(im, 1, firsts);
    go_out(im, 2, go_slice_of(im, found, 0, n, n));
    go_out(im, 3, go_slice_of(im, found, 0, go_dim_mul(im->dims, 2, n), count));
}

GO_IMPORTERS(index) = {
    { "Compress", import_compress, .attrs = "axis" },
    { "Gather", import_gather, .attrs = "axis" },
    { "GatherElements", import_gather_elements, .attrs = "axis" },
    { "GatherND", import_gather_nd, .attrs = "batch_dims>=12" },
    { "NonZero", import_non_zero },
    { "OneHot", import_one_hot, .attrs = "axis" },
    { "ReverseSequence", import_reverse_sequence, .attrs = "batch_axis time_axis" },
    { "Scatter", import_scatter_elements, .attrs = "axis" },
    { "ScatterElements", import_scatter_elements, .attrs = "axis reduction>=16" },
    { "ScatterND", import_scatter_nd, .attrs = "reduction>=16" },
    { "TensorScatter", import_tensor_scatter, .attrs = "axis mode" },
    { "Unique", import_unique, .attrs = "axis sorted" },
    { NULL },
};
