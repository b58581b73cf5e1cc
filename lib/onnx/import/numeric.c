#include "onnx/import/numeric.h"

#include <inttypes.h>

#include "base/number.h"
#include "graph/undecoded.h"

go_id go_in_wide(go_import *im, int i)
{
    const go_dtype dtype = go_in_type(im, i)->dtype;
    return go_cast(im->graph, go_in(im, i), go_dtype_is_half(dtype) ? GO_F32 : dtype);
}

go_id go_narrow(go_import *im, go_id value, go_dtype to)
{
    const bool stored = go_dtype_is_half(to) && go_type_of(im->graph, value)->dtype == GO_F32;
    return stored ? go_emit(im->graph, GO_OP_CAST, GO_ATTRS(to, 1), &value, 1)
                  : go_cast(im->graph, value, to);
}

void go_out_narrow(go_import *im, int i, go_id value)
{
    go_out(im, i, go_narrow(im, value, go_in_type(im, 0)->dtype));
}

/* The type that `x` had before any views, and any casts that only widen it. */
static go_dtype first_dtype(const go_graph *graph, go_id x)
{
    const go_node *node = go_node_of(graph, x);
    while ((node->type.dtype == GO_F32 || node->type.dtype == GO_F64) &&
           (node->op == GO_OP_CAST || go_ops[node->op].kind == GO_VIEW))
        node = go_node_of(graph, node->in[0]);
    return node->type.dtype;
}

go_id go_in_tested(go_import *im, int i)
{
    const go_dtype dtype = first_dtype(im->graph, go_in(im, i));
    if (!go_dtype_is_half(dtype))
        return go_in(im, i);
    return go_convert(im, go_cast(im->graph, go_in_wide(im, i), dtype), go_in(im, i));
}

go_id go_as_precise_as(go_import *im, go_id x, const char *name)
{
    return go_attr_int(im, name, GO_F32) == GO_F64 ? go_cast(im->graph, x, GO_F64) : x;
}

void go_require_test_mode(go_import *im)
{
    if (!go_attr_int(im, "is_test", 1))
        go_unsupported(im, "is_test=0");
}

const go_type *go_in_ranked(go_import *im, int i, int least, int most)
{
    const go_type *type = go_in_type(im, i);
    const int bound = type->rank < least ? least : most;
    GO_REQUIRE(type->rank >= least && type->rank <= most, "input %d is %s, but must have rank %d%s",
               i, go_type_text(im->dims, type).str, bound,
               least == most ? "" : (bound == least ? " or more" : " or less"));
    return type;
}

go_id go_in_like(go_import *im, int i, int rank, go_id like)
{
    go_in_ranked(im, i, rank, rank);
    return go_convert(im, go_in(im, i), like);
}

go_id go_in_vector(go_import *im, int i, go_dim size, go_id like)
{
    const go_type *type = go_in_ranked(im, i, 1, 1);
    GO_REQUIRE(go_dim_unify(im->dims, type->dim[0], size), "input %d is %s, but must have size %s",
               i, go_type_text(im->dims, type).str, go_dim_text(im->dims, size).str);
    return go_convert(im, go_in(im, i), like);
}

int64_t go_attr_size(const go_import *im, const char *name, int64_t otherwise, int64_t least)
{
    const int64_t value =
        otherwise < least ? go_attr_required(im, name) : go_attr_int(im, name, otherwise);
    GO_REQUIRE(value >= least && value <= INT32_MAX, "'%s' is %" PRId64 ", which is out of range",
               name, value);
    return value;
}

void go_need_table(go_import *im, double count)
{
    if (!(count <= 1 << 26))
        go_unsupported(im, "a table of %.3g elements", count);
}

go_id go_convert(go_import *im, go_id x, go_id like)
{
    return go_cast(im->graph, x, go_type_of(im->graph, like)->dtype);
}

go_id go_gather(go_import *im, go_id x, go_id indices, int axis)
{
    return go_gather_undecoded(im->graph, x, go_cast(im->graph, indices, GO_I64), axis);
}

go_id go_index_of(go_import *im, go_id x, int axis, go_dim index)
{
    return go_squeeze(im, go_slice_of(im, x, axis, index, 1), 1U << axis);
}

go_id go_join(go_import *im, go_id a, go_id b, int axis)
{
    return go_concat(im->graph, (go_id[]){ a, b }, 2, axis);
}

go_id go_pad_axis(go_import *im, go_id x, int axis, go_dim before, go_dim after, double value)
{
    if (!before && !after)
        return x;
    const int rank = go_type_of(im->graph, x)->rank;
    int64_t attrs[1 + 2 * GO_MAX_RANK] = { GO_PAD_CONSTANT };
    attrs[1 + axis] = before;
    attrs[1 + rank + axis] = after;
    const go_id in[] = { x, go_like(im, x, value) };
    return go_emit(im->graph, GO_OP_PAD, (go_attrs){ attrs, 1 + 2 * rank }, in, 2);
}

go_id go_clamp(go_import *im, go_id x, double low, double high)
{
    return go_op_by(im, GO_OP_MIN, go_op_by(im, GO_OP_MAX, x, low), high);
}

go_id go_mask(go_import *im, go_id keep, go_id x, double value)
{
    return go_where(im->graph, keep, x, go_like(im, x, value));
}

go_id go_accumulate(go_import *im, go_id sum, go_id x)
{
    return sum == GO_NONE ? x : go_op2(im, GO_OP_ADD, sum, x);
}

go_id go_size_as(go_import *im, go_dim size, go_dtype dtype)
{
    if (go_dim_known(size))
        return go_scalar(im->graph, dtype, (double)size);
    return go_cast(im->graph, go_squeeze(im, go_dims_const(im, &size, 1), 1), dtype);
}

bool go_floats_count_to(go_import *im, go_dim size)
{
    return go_dim_nonnegative(im->dims, go_dim_sub(im->dims, 1 << 24, size));
}

go_id go_positions(go_import *im, go_dim count, go_id like, int axis, int rank)
{
    return go_along_axis(im, go_convert(im, go_iota(im, count), like), axis, rank);
}

bool go_is_data(const go_import *im, go_id x)
{
    return !go_node_of(im->graph, x)->constant && !go_node_of(im->graph, x)->symbolic;
}

go_id go_steps_between(go_import *im, go_id start, go_id limit, int64_t step)
{
    GO_REQUIRE(step != 0, "the step is 0");
    const go_id span = go_op2(im, GO_OP_SUB, step > 0 ? limit : start, step > 0 ? start : limit);
    const go_dim last = go_dim_sub(im->dims, go_ask_size(im, go_op_by(im, GO_OP_MAX, span, 0)), 1);
    const go_dim steps = go_dim_div(im->dims, last, go_checked_mul(step, step > 0 ? 1 : -1));
    const go_id counter = go_iota(im, go_dim_add(im->dims, steps, 1));
    const go_id stride = go_const(im->graph, &(go_type){ GO_I64 }, &step);
    return go_op2(im, GO_OP_ADD, go_op2(im, GO_OP_MUL, counter, stride), start);
}

uint32_t go_axis_range(int first, int end)
{
    return (1U << end) - (1U << first);
}

go_id go_softmax(go_import *im, go_id x, uint32_t axes)
{
    const go_id largest = go_reduce(im->graph, GO_OP_REDUCE_MAX, x, axes);
    const go_id powers = go_op1(im, GO_OP_EXP, go_op2(im, GO_OP_SUB, x, largest));
    return go_op2(im, GO_OP_DIV, powers, go_reduce(im->graph, GO_OP_REDUCE_SUM, powers, axes));
}

go_id go_log_softmax(go_import *im, go_id x, uint32_t axes)
{
    const go_id shifted = go_op2(im, GO_OP_SUB, x, go_reduce(im->graph, GO_OP_REDUCE_MAX, x, axes));
    const go_id sum = go_reduce(im->graph, GO_OP_REDUCE_SUM, go_op1(im, GO_OP_EXP, shifted), axes);
    return go_op2(im, GO_OP_SUB, shifted, go_op1(im, GO_OP_LOG, sum));
}

go_id go_arg_extreme(go_import *im, go_op reduce, go_id x, int axis, bool last)
{
    const go_type *type = go_type_of(im->graph, x);
    const go_dim size = type->dim[axis];
    go_ask_example(im, size);
    GO_REQUIRE(size != 0, "axis %d is empty", axis);
    go_id hit = go_op2(im, GO_OP_EQ, x, go_reduce(im->graph, reduce, x, 1U << axis));
    if (go_dtype_is_float(type->dtype))
        hit = go_op2(im, GO_OP_OR, hit, go_op1(im, GO_OP_ISNAN, x));
    /* Places that float32 holds exactly stay in it, so that this is one float32 row kernel. */
    const go_id none = go_size_as(im, last ? 0 : go_dim_sub(im->dims, size, 1),
                                  go_floats_count_to(im, size) ? GO_F32 : GO_I64);
    const go_id places =
        go_where(im->graph, hit, go_positions(im, size, none, axis, type->rank), none);
    const go_op pick = last ? GO_OP_REDUCE_MAX : GO_OP_REDUCE_MIN;
    return go_cast(im->graph, go_reduce(im->graph, pick, places, 1U << axis), GO_I64);
}

go_id go_take_along(go_import *im, go_id x, go_id indices, int axis)
{
    return go_emit(im->graph, GO_OP_GATHER_ELEMENTS, GO_ATTRS(axis), (go_id[]){ x, indices }, 2);
}
