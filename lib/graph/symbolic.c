#include "graph/symbolic.h"

#include "graph/fraction.h"
#include "graph/ops/family.h"
#include "graph/sizes.h"

enum { MAX_ELEMENTS = 64, MAX_OPERANDS = 32 };

/* Narrower integers would wrap at sizes that real tensors have. */
static bool can_hold_sizes(const go_type *type)
{
    return (type->dtype == GO_I64 || type->dtype == GO_I32 || type->dtype == GO_BOOL) &&
           go_type_known(type) && go_type_count(type) <= MAX_ELEMENTS;
}

static bool all_known(const int64_t *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (!go_dim_known(values[i]))
            return false;
    return true;
}

/* Arithmetic on a number that stands for "the end", like INT64_MAX, would overflow. */
static bool moderate(go_dim dim)
{
    return !go_dim_known(dim) || (dim >= INT32_MIN && dim <= INT32_MAX);
}

/* Sets `result` to whether a < b, if that is the same for every run. */
static bool less(go_dims *dims, go_dim a, go_dim b, go_dim *result)
{
    *result = go_dim_nonnegative(dims, go_dim_sub(dims, go_dim_sub(dims, b, a), 1));
    return *result || go_dim_nonnegative(dims, go_dim_sub(dims, a, b));
}

static bool equal(go_dims *dims, go_dim a, go_dim b, go_dim *result)
{
    go_dim differ;
    *result = go_dim_equal(dims, a, b);
    return *result || (less(dims, a, b, &differ) && differ) ||
           (less(dims, b, a, &differ) && differ);
}

static bool divide(go_dims *dims, go_op op, go_dim a, go_dim b, go_dim *result)
{
    /* Only mod rounds down, as dimensions do, where the signs differ. */
    if (!b || (op != GO_OP_MOD && !(go_dim_nonnegative(dims, a) && go_dim_nonnegative(dims, b))))
        return false;
    *result = go_dim_div(dims, a, b);
    if (op != GO_OP_DIV)
        *result = go_dim_sub(dims, a, go_dim_mul(dims, *result, b));
    return true;
}

static bool arithmetic(go_dims *dims, go_op op, go_dim a, go_dim b, go_dim *result)
{
    if (op != GO_OP_MAX && op != GO_OP_MIN && !(moderate(a) && moderate(b)))
        return false;
    switch (op) {
    case GO_OP_NEG:
        return *result = go_dim_sub(dims, 0, a), true;
    case GO_OP_ABS:
        return *result = go_dim_max(dims, a, go_dim_sub(dims, 0, a)), true;
    case GO_OP_RELU:
        return *result = go_dim_max(dims, a, 0), true;
    case GO_OP_ADD:
    case GO_OP_REDUCE_SUM:
        return *result = go_dim_add(dims, a, b), true;
    case GO_OP_SUB:
        return *result = go_dim_sub(dims, a, b), true;
    case GO_OP_MUL:
    case GO_OP_REDUCE_PROD:
        return *result = go_dim_mul(dims, a, b), true;
    case GO_OP_MAX:
    case GO_OP_REDUCE_MAX:
        return *result = go_dim_max(dims, a, b), true;
    case GO_OP_MIN:
    case GO_OP_REDUCE_MIN:
        return *result = go_dim_min(dims, a, b), true;
    case GO_OP_DIV:
    case GO_OP_MOD:
    case GO_OP_FMOD:
        return divide(dims, op, a, b, result);
    case GO_OP_EQ:
        return equal(dims, a, b, result);
    case GO_OP_LT:
        return less(dims, a, b, result);
    case GO_OP_LE:
        return less(dims, a, go_dim_add(dims, b, 1), result);
    default:
        return false;
    }
}

/* Where element `index` of `shape` comes from in a tensor that is broadcast to it. */
static int64_t broadcast_index(const go_type *type, const go_type *shape, int64_t index)
{
    const go_strided view = go_strided_broadcast(type, shape);
    int64_t at = 0;
    for (int i = shape->rank - 1; i >= 0; index /= shape->dim[i--])
        at += index % shape->dim[i] * view.stride[i];
    return at;
}

static bool map_dims(go_dims *dims, go_op op, const go_tensor *in, int n_in, go_tensor *out)
{
    go_dim *result = out->data;
    for (int64_t i = 0; i < go_type_count(&out->type); i++) {
        go_dim x[2] = { 0 };
        for (int v = 0; v < n_in; v++)
            x[v] = go_tensor_int(&in[v], broadcast_index(&in[v].type, &out->type, i));
        if (!arithmetic(dims, op, x[0], x[1], &result[i]))
            return false;
    }
    return true;
}

static bool reduce_dims(go_dims *dims, go_op op, const go_tensor *in, go_tensor *out)
{
    go_dim *result = out->data;
    bool started[MAX_ELEMENTS] = { false };
    for (int64_t i = 0; i < go_type_count(&in->type); i++) {
        const int64_t at = broadcast_index(&out->type, &in->type, i);
        if (!started[at])
            result[at] = go_tensor_int(in, i);
        else if (!arithmetic(dims, op, result[at], go_tensor_int(in, i), &result[at]))
            return false;
        started[at] = true;
    }
    return go_type_count(&in->type) > 0;
}

/* Primitives that only move elements move handles as they do numbers. */
static bool compute(go_dims *dims, const go_node *node, const go_tensor *in, go_tensor *out)
{
    const go_op op = node->op;
    const go_op_kind kind = go_ops[op].kind;
    if (op == GO_OP_GATHER && !all_known(in[1].data, go_type_count(&in[1].type)))
        return false;
    if (kind == GO_VIEW || op == GO_OP_CONCAT || op == GO_OP_GATHER || op == GO_OP_PAD ||
        op == GO_OP_WHERE || (op == GO_OP_CAST && node->type.dtype != GO_BOOL)) {
        go_ops[op].reference(op, node->attrs, in, node->n_in, out);
        return true;
    }
    return kind == GO_MAP ? map_dims(dims, op, in, node->n_in, out)
                          : kind == GO_REDUCE && reduce_dims(dims, op, in, out);
}

static const go_tensor *whole_parts(go_graph *graph, const go_node *cast)
{
    go_tensor out = { cast->type, GO_NEW(graph->arena, go_dim, go_type_count(&cast->type)) };
    out.type.dtype = GO_I64;
    for (int64_t i = 0; i < go_type_count(&out.type); i++)
        if (!go_whole_part_of(graph, cast->in[0], i, (go_dim *)out.data + i))
            return NULL;
    return GO_COPY(graph->arena, &out, 1);
}

const go_tensor *go_symbolic_value(go_graph *graph, const go_node *node)
{
    if (!can_hold_sizes(&node->type) || node->n_in > MAX_OPERANDS ||
        !all_known(node->attrs.at, node->attrs.count))
        return NULL;
    if (node->op == GO_OP_CAST && node->type.dtype != GO_BOOL &&
        go_dtype_is_float(go_type_of(graph, node->in[0])->dtype))
        return whole_parts(graph, node);
    go_tensor in[MAX_OPERANDS];
    int64_t elements[MAX_OPERANDS + 1][MAX_ELEMENTS];
    for (int i = 0; i < node->n_in; i++) {
        const go_node *operand = go_node_of(graph, node->in[i]);
        const bool affordable = operand->symbolic || go_graph_is_cheap(graph, node->in[i]);
        const go_tensor *value = affordable && can_hold_sizes(&operand->type)
                                     ? go_graph_value(graph, node->in[i])
                                     : NULL;
        if (!value)
            return NULL;
        go_load_ints(value, 0, 1, go_type_count(&value->type), elements[i]);
        in[i] = (go_tensor){ value->type, elements[i] };
        in[i].type.dtype = GO_I64;
    }
    go_tensor out = { node->type, elements[MAX_OPERANDS] };
    out.type.dtype = GO_I64;
    if (!compute(graph->dims, node, in, &out))
        return NULL;
    out.data = go_copy(graph->arena, out.data, go_type_bytes(&out.type));
    return GO_COPY(graph->arena, &out, 1);
}

const go_dim *go_symbolic_elements(go_graph *graph, go_id id)
{
    const go_tensor *value = go_node_of(graph, id)->symbolic ? go_graph_value(graph, id) : NULL;
    return value ? value->data : NULL;
}

void go_symbolic_pin(go_graph *graph, go_id id)
{
    if (!go_node_of(graph, id)->symbolic || !go_dims_sizes(graph->dims))
        return;
    go_arena *scratch = go_arena_new();
    bool *reached = GO_NEW(scratch, bool, id + 1);
    for (reached[id] = true; id >= 0; id--) {
        const go_node *node = go_node_of(graph, id);
        if (!reached[id] || !node->symbolic)
            continue;
        const go_dim *elements = go_symbolic_elements(graph, id);
        for (int64_t i = 0; elements && i < go_type_count(&node->type); i++)
            go_dim_pin(graph->dims, elements[i]);
        for (int axis = 0; axis < node->type.rank; axis++)
            go_dim_pin(graph->dims, node->type.dim[axis]);
        for (int i = 0; i < node->attrs.count; i++)
            go_dim_pin(graph->dims, node->attrs.at[i]);
        for (int i = 0; i < node->n_in && !elements; i++)
            reached[node->in[i]] = true;
    }
    go_arena_free(scratch);
}

go_id go_sizes_const(go_graph *graph, const go_type *type, const go_dim *elements,
                     const int64_t *values)
{
    go_tensor tensor = go_tensor_new(graph->arena, type);
    for (int64_t i = 0; i < go_type_count(type); i++)
        go_tensor_set_int(&tensor, i, go_size_in(values, elements[i]));
    return go_const(graph, type, tensor.data);
}
