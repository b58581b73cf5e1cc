#include "graph/graph.h"

#include <string.h>

#include "base/number.h"
#include "graph/budget.h"
#include "graph/element.h"
#include "graph/encoding.h"
#include "graph/evaluate.h"
#include "graph/sizes.h"
#include "graph/symbolic.h"

/* A borrowed const above this size is known by its address, so that it need not be read. */
enum { SMALL_CONST_BYTES = 1024 };

go_graph *go_graph_new(go_arena *arena)
{
    go_graph *graph = GO_NEW(arena, go_graph, 1);
    graph->arena = arena;
    graph->dims = go_dims_new(arena);
    graph->rule = GO_NONE;
    return graph;
}

/* Zeroes the dimensions past the rank, and checks that the others can be sizes. */
static go_type checked_type(const go_graph *graph, const go_type *type)
{
    GO_REQUIRE(type->rank >= 0 && type->rank <= GO_MAX_RANK, "rank %d is above the limit of %d",
               type->rank, GO_MAX_RANK);
    go_type clean = { .dtype = type->dtype, .rank = type->rank };
    int64_t bytes = sizeof(double); /* So that no stride overflows, even beside an empty axis. */
    for (int i = 0; i < type->rank; i++) {
        const go_dim dim = clean.dim[i] = go_dim_settle(graph->dims, type->dim[i]);
        GO_REQUIRE(dim >= 0 || go_dim_exists(graph->dims, dim), "%s has a negative size",
                   go_type_text(graph->dims, type).str);
        GO_REQUIRE(!__builtin_mul_overflow(bytes, go_max(dim, 1), &bytes),
                   "the size of %s overflows 64 bits", go_type_text(graph->dims, type).str);
    }
    return clean;
}

static uint64_t fingerprint_of(const go_graph *graph, const go_node *node)
{
    const int64_t head[] = { node->op, node->type.dtype };
    uint64_t hash = go_hash(0, head, sizeof head), operands = 0;
    hash = go_hash(hash, node->type.dim, (size_t)node->type.rank * sizeof(go_dim));
    hash = go_hash(hash, node->attrs.at, (size_t)node->attrs.count * sizeof(int64_t));
    for (int i = 0; i < node->n_in; i++) {
        const uint64_t place = go_ops[node->op].commutative ? 0 : (uint64_t)i;
        operands += go_hash(place, &go_node_of(graph, node->in[i])->fingerprint, sizeof hash);
    }
    if (go_ops[node->op].unique && node->op != GO_OP_INPUT)
        operands += (uint64_t)graph->nodes.count;
    return go_hash(hash, &operands, sizeof operands);
}

static go_id append(go_graph *graph, const go_node *made)
{
    go_node *node = GO_COPY(graph->arena, made, 1);
    node->in = GO_COPY(graph->arena, made->in, made->n_in);
    node->attrs.at = GO_COPY(graph->arena, made->attrs.at, made->attrs.count);
    node->sources = graph->sources;
    node->rule = graph->rule;
    node->encoding = go_inherited_encoding(graph, node);
    GO_PUSH(graph->arena, &graph->nodes, node);
    return graph->nodes.count - 1;
}

/* Importers go through the source nodes in order, so a shared node's set mostly grows at its end.
 * That is done in place, which leaves every earlier copy of the set as it was. */
void go_graph_add_sources(go_graph *graph, go_id id, go_set more)
{
    go_node *node = graph->nodes.at[id];
    const go_set old = node->sources;
    go_ints *room = &node->room_for_sources;
    if (!old.count || !more.count || more.at[0] <= old.at[old.count - 1]) {
        node->sources = go_set_union(graph->arena, old, more);
        return;
    }
    if (room->at != old.at || room->count != old.count)
        *room = (go_ints){ GO_COPY(graph->arena, old.at, old.count), old.count, old.count };
    for (int i = 0; i < more.count; i++)
        GO_PUSH(graph->arena, room, more.at[i]);
    node->sources = (go_set){ room->at, room->count };
}

static bool same_bytes(const void *a, const void *b, size_t size_bytes)
{
    return a == b || !size_bytes || !memcmp(a, b, size_bytes);
}

static size_t data_bytes(const go_node *node)
{
    return node->op == GO_OP_CONST && go_type_known(&node->type) ? go_type_bytes(&node->type) : 0;
}

static bool same_node(const go_node *a, const go_node *b)
{
    return a->op == b->op && a->n_in == b->n_in && a->attrs.count == b->attrs.count &&
           a->symbolic == b->symbolic && go_same_type(&a->type, &b->type) &&
           same_bytes(a->in, b->in, (size_t)a->n_in * sizeof *a->in) &&
           same_bytes(a->attrs.at, b->attrs.at, (size_t)a->attrs.count * sizeof(int64_t)) &&
           same_bytes(a->data, b->data, data_bytes(a));
}

/* Where the id of the node equal to `node` is kept. It is negative if there is none yet. */
static int *find(go_graph *graph, const go_node *node)
{
    for (uint64_t key = node->fingerprint;; key++) {
        int *id = go_table_at(graph->arena, &graph->interned, &key, sizeof key);
        if (*id < 0 || same_node(go_node_of(graph, *id), node))
            return id;
    }
}

static go_id append_unique(go_graph *graph, go_node node)
{
    node.type = checked_type(graph, &node.type);
    node.fingerprint = fingerprint_of(graph, &node);
    return append(graph, &node);
}

go_id go_input(go_graph *graph, const go_type *type)
{
    const go_node node = { GO_OP_INPUT, .attrs = GO_ATTRS(graph->inputs.count), .type = *type };
    const go_id id = append_unique(graph, node);
    GO_PUSH(graph->arena, &graph->inputs, id);
    return id;
}

void go_output(go_graph *graph, go_id value)
{
    GO_PUSH(graph->arena, &graph->outputs, value);
}

go_id go_opaque(go_graph *graph, const go_type *type, int source, int which, const go_id *in,
                int n_in)
{
    return append_unique(graph,
                         (go_node){ GO_OP_OPAQUE, n_in, in, GO_ATTRS(source, which), *type });
}

static go_id intern_const(go_graph *graph, go_node node)
{
    node.op = GO_OP_CONST;
    node.type = checked_type(graph, &node.type);
    node.symbolic |= !go_type_known(&node.type);
    node.constant = !node.symbolic && go_weigh_constant(graph, &node);
    const size_t bytes = data_bytes(&node);
    node.fingerprint = fingerprint_of(graph, &node);
    if (node.borrowed && bytes > SMALL_CONST_BYTES)
        node.fingerprint = go_hash(node.fingerprint, (const void *)&node.data, sizeof node.data);
    else
        node.fingerprint = go_hash(node.fingerprint, node.data, bytes);
    int *id = find(graph, &node);
    if (*id < 0) {
        if (!node.borrowed)
            node.data = go_copy(graph->arena, node.data, bytes);
        *id = append(graph, &node);
    }
    return *id;
}

static bool holds_handles(const go_graph *graph, const go_tensor *tensor)
{
    if (tensor->type.dtype != GO_I64 || !go_type_known(&tensor->type))
        return false;
    for (int64_t i = go_type_count(&tensor->type); i--;)
        if (go_dim_exists(graph->dims, go_tensor_int(tensor, i)))
            return true;
    return false;
}

go_id go_const(go_graph *graph, const go_type *type, const void *data)
{
    const bool symbolic = holds_handles(graph, &(go_tensor){ *type, (void *)data });
    return intern_const(graph, (go_node){ .type = *type, .data = data, .symbolic = symbolic });
}

go_id go_const_borrowed(go_graph *graph, const go_type *type, const void *data, bool mapped)
{
    const go_node node = { .type = *type, .data = data, .mapped = mapped, .borrowed = true };
    return intern_const(graph, node);
}

go_id go_scalar(go_graph *graph, go_dtype dtype, double value)
{
    int64_t bits = 0;
    go_tensor scalar = { { .dtype = dtype }, &bits };
    go_tensor_set_real(&scalar, 0, value);
    return intern_const(graph, (go_node){ .type = scalar.type, .data = &bits });
}

static void need_computable(go_op op, go_dtype dtype)
{
    if (!go_dtype_bytes(dtype))
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "%s: cannot compute in %s", go_ops[op].name,
                go_dtype_name(dtype));
}

static go_type infer(go_graph *graph, const go_node *node)
{
    const go_op_info *info = &go_ops[node->op];
    GO_REQUIRE(info->infer, "%s is not computed from operands", info->name);
    GO_REQUIRE(info->n_inputs < 0 || node->n_in == info->n_inputs, "%s: want %d operands, got %d",
               info->name, info->n_inputs, node->n_in);
    go_type few[8];
    go_arena *scratch = node->n_in > GO_COUNT(few) ? go_arena_new() : NULL;
    go_type *in = scratch ? GO_NEW(scratch, go_type, node->n_in) : few;
    for (int i = 0; i < node->n_in; i++) {
        GO_REQUIRE(node->in[i] >= 0 && node->in[i] < graph->nodes.count,
                   "%s: operand %d is missing", info->name, i);
        in[i] = *go_type_of(graph, node->in[i]);
        need_computable(node->op, in[i].dtype);
    }
    const go_type type = info->infer(graph->dims, node->op, node->attrs, in, node->n_in);
    go_arena_free(scratch);
    need_computable(node->op, type.dtype);
    return checked_type(graph, &type);
}

static bool changes_nothing(const go_graph *graph, const go_node *node)
{
    if (node->n_in != 1 || !go_same_type(&node->type, go_type_of(graph, node->in[0])))
        return false;
    const go_slice *slice = (const go_slice *)node->attrs.at;
    switch (node->op) {
    case GO_OP_TRANSPOSE:
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.at[i] != i && node->type.dim[i] != 1)
                return false;
        return true;
    case GO_OP_SLICE:
        return slice->start == 0 && (slice->step == 1 || slice->count == 1);
    default:
        return go_ops[node->op].kind == GO_VIEW || node->op == GO_OP_CAST ||
               node->op == GO_OP_CONCAT;
    }
}

static bool is_empty(const go_type *type)
{
    for (int i = 0; i < type->rank; i++)
        if (!type->dim[i])
            return true;
    return false;
}

static void classify(const go_graph *graph, go_node *node)
{
    bool fixed = !go_ops[node->op].unique, symbols = !go_type_known(&node->type);
    for (int i = 0; i < node->attrs.count; i++)
        symbols |= go_dim_exists(graph->dims, node->attrs.at[i]);
    for (int i = 0; i < node->n_in; i++) {
        const go_node *operand = go_node_of(graph, node->in[i]);
        fixed &= operand->constant || operand->symbolic;
        symbols |= operand->symbolic;
    }
    node->constant = fixed && !symbols && go_weigh_constant(graph, node);
    node->symbolic = fixed && symbols;
}

static bool out_of_order(const go_graph *graph, go_id a, go_id b)
{
    const bool a_constant = go_node_of(graph, a)->constant;
    return a_constant != go_node_of(graph, b)->constant ? a_constant : a > b;
}

static go_id const_of_numbers(go_graph *graph, const go_type *type, const go_tensor *numbers)
{
    go_tensor converted = go_tensor_new(graph->arena, type);
    go_store_ints(&converted, 0, go_type_count(type), numbers->data);
    return go_const(graph, type, converted.data);
}

/* `in`, with a const in place of each operand that has no elements. */
static const go_id *without_empty_inputs(go_graph *graph, const go_id *in, int n_in)
{
    go_id *changed = NULL;
    for (int i = 0; i < n_in; i++) {
        const go_node *operand = go_node_of(graph, in[i]);
        if (operand->op == GO_OP_CONST || !is_empty(&operand->type))
            continue;
        changed = changed ? changed : GO_COPY(graph->arena, in, n_in);
        changed[i] = go_const(graph, &operand->type, NULL);
    }
    return changed ? changed : in;
}

go_id go_emit(go_graph *graph, go_op op, go_attrs attrs, const go_id *in, int n_in)
{
    go_node node = { op, n_in, in, attrs };
    node.type = infer(graph, &node);
    if (changes_nothing(graph, &node))
        return in[0];
    if (is_empty(&node.type))
        return go_const(graph, &node.type, NULL);
    node.in = in = without_empty_inputs(graph, in, n_in);
    if (go_ops[op].unique)
        return append_unique(graph, node);
    go_id swapped[2];
    if (go_ops[op].commutative && out_of_order(graph, in[0], in[1])) {
        swapped[0] = in[1];
        swapped[1] = in[0];
        node.in = swapped;
    }
    classify(graph, &node);
    node.value = node.symbolic ? go_symbolic_value(graph, &node) : NULL;
    if (node.value && !holds_handles(graph, node.value))
        return const_of_numbers(graph, &node.type, node.value);
    node.fingerprint = fingerprint_of(graph, &node);
    int *id = find(graph, &node);
    if (*id < 0)
        *id = append(graph, &node);
    else if (graph->rule == GO_NONE)
        go_graph_add_sources(graph, *id, graph->sources);
    return *id;
}

go_id go_unary(go_graph *graph, go_op op, go_id x)
{
    return go_emit(graph, op, GO_NO_ATTRS, &x, 1);
}

go_id go_binary(go_graph *graph, go_op op, go_id a, go_id b)
{
    return go_emit(graph, op, GO_NO_ATTRS, (go_id[]){ a, b }, 2);
}

go_id go_where(go_graph *graph, go_id condition, go_id a, go_id b)
{
    return go_emit(graph, GO_OP_WHERE, GO_NO_ATTRS, (go_id[]){ condition, a, b }, 3);
}

go_id go_cast(go_graph *graph, go_id x, go_dtype dtype)
{
    return go_emit(graph, GO_OP_CAST, GO_ATTRS(dtype), &x, 1);
}

go_id go_reshape(go_graph *graph, go_id x, const go_dim *dim, int rank)
{
    return go_emit(graph, GO_OP_RESHAPE, (go_attrs){ dim, rank }, &x, 1);
}

go_id go_expand(go_graph *graph, go_id x, const go_dim *dim, int rank)
{
    /* The attributes are the result's dimensions, even where `dim` has a 1 or too few axes. */
    const go_type type = infer(graph, &(go_node){ GO_OP_EXPAND, 1, &x, { dim, rank } });
    return go_emit(graph, GO_OP_EXPAND, (go_attrs){ type.dim, type.rank }, &x, 1);
}

go_id go_transpose(go_graph *graph, go_id x, const int64_t *perm)
{
    return go_emit(graph, GO_OP_TRANSPOSE, (go_attrs){ perm, go_type_of(graph, x)->rank }, &x, 1);
}

go_id go_slice_axis(go_graph *graph, go_id x, go_slice slice)
{
    if (slice.count == 1)
        slice.step = 1;
    return go_emit(graph, GO_OP_SLICE, GO_ATTRS(slice.axis, slice.start, slice.step, slice.count),
                   &x, 1);
}

go_id go_reduce(go_graph *graph, go_op op, go_id x, uint32_t axes)
{
    return go_emit(graph, op, GO_ATTRS(axes), &x, 1);
}

go_id go_concat(go_graph *graph, const go_id *in, int n_in, int axis)
{
    return go_emit(graph, GO_OP_CONCAT, GO_ATTRS(axis), in, n_in);
}

const go_tensor *go_graph_value(go_graph *graph, go_id id)
{
    go_node *node = graph->nodes.at[id];
    const bool is_const = node->op == GO_OP_CONST && go_type_known(&node->type);
    if (node->value || !(node->constant || is_const))
        return node->value;
    go_tensor value = { node->type, (void *)node->data };
    if (!is_const || (uintptr_t)node->data % sizeof(double))
        go_evaluate(graph->arena, graph, NULL, &id, 1, &value);
    return node->value = GO_COPY(graph->arena, &value, 1);
}

bool go_graph_scalar(go_graph *graph, go_id id, double *value)
{
    const go_node *node = go_node_of(graph, id);
    if (!node->constant || !go_dtype_bytes(node->type.dtype) || go_type_count(&node->type) != 1 ||
        !go_graph_is_cheap(graph, id))
        return false;
    *value = go_tensor_real(go_graph_value(graph, id), 0);
    return true;
}

/* The operands have been copied. */
static go_id copy_node(go_graph *to, const go_node *node, const go_id *in)
{
    to->sources =
        (go_set){ GO_COPY(to->arena, node->sources.at, node->sources.count), node->sources.count };
    to->rule = node->rule;
    switch (node->op) {
    case GO_OP_INPUT:
        return go_input(to, &node->type);
    case GO_OP_CONST:
        return intern_const(to, (go_node){ .type = node->type,
                                           .symbolic = node->symbolic,
                                           .data = node->data,
                                           .mapped = node->mapped,
                                           .borrowed = node->borrowed });
    case GO_OP_OPAQUE:
        return append_unique(to, (go_node){ node->op, node->n_in, in, node->attrs, node->type });
    default:
        return go_emit(to, node->op, node->attrs, in, node->n_in);
    }
}

go_id go_graph_copy(go_graph *to, const go_graph *from, go_id id, go_id *copies)
{
    if (copies[id] != GO_NONE)
        return copies[id];
    go_arena *scratch = go_arena_new();
    const go_set sources = to->sources;
    const int rule = to->rule;
    go_ints stack = { 0 }, in = { 0 };
    GO_PUSH(scratch, &stack, id);
    while (stack.count) {
        const int depth = stack.count;
        const go_id next = stack.at[depth - 1];
        const go_node *node = go_node_of(from, next);
        GO_RESERVE(scratch, &in, node->n_in);
        for (int i = node->n_in - 1; copies[next] == GO_NONE && i >= 0; i--) {
            in.at[i] = copies[node->in[i]];
            if (in.at[i] == GO_NONE)
                GO_PUSH(scratch, &stack, node->in[i]);
        }
        if (stack.count > depth)
            continue;
        if (copies[next] == GO_NONE)
            copies[next] = copy_node(to, node, in.at);
        stack.count--;
    }
    to->sources = sources;
    to->rule = rule;
    go_arena_free(scratch);
    return copies[id];
}
