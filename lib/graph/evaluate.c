/* A view only changes the strides through which a buffer is seen, so a chain of views is copied
 * once, by whatever needs it dense. */
#include "graph/evaluate.h"

#include <string.h>

#include "base/file.h"
#include "graph/ops/family.h"

typedef struct buffer {
    const char *data;
    go_arena *arena; /* NULL unless it was computed here and is still ours. */
    int users;
    bool mapped;
    bool may_be_result; /* Computed here, or an input's. */
} buffer;

typedef struct value {
    go_id id;
    int uses; /* By readers that have not run yet. */
    int next_operand;
    buffer *buffer;
    go_strided view;
} value;

typedef struct evaluation {
    go_arena *scratch;
    const go_graph *graph;
    const go_tensor *inputs;
    go_table places; /* Of each node in `values`. */
    GO_VEC(value *) values, order;
    GO_VEC(go_tensor) operands;
} evaluation;

static value *value_of(evaluation *e, go_id id)
{
    int *place = go_table_at(e->scratch, &e->places, &id, sizeof id);
    if (*place < 0) {
        value *made = GO_NEW(e->scratch, value, 1);
        made->id = id;
        GO_PUSH(e->scratch, &e->values, made);
        *place = e->values.count - 1;
    }
    return e->values.at[*place];
}

/* Its elements are at hand, so its operands are not needed. */
static bool is_ready(const go_node *node)
{
    return node->constant && node->value;
}

/* Whether the node looks bytes up in a table with a row for each. That is how small numbers are
 * unpacked, so it must be quick, and the bytes are not made int64 first. */
static bool looks_bytes_up(const go_graph *graph, const go_node *node)
{
    if (node->op != GO_OP_GATHER || node->attrs.at[0] != 0)
        return false;
    const go_node *indices = go_node_of(graph, node->in[1]);
    return go_type_of(graph, node->in[0])->dim[0] == UINT8_MAX + 1 && indices->op == GO_OP_CAST &&
           go_type_of(graph, indices->in[0])->dtype == GO_U8;
}

static go_id operand_of(const go_graph *graph, const go_node *node, int i)
{
    return i && looks_bytes_up(graph, node) ? go_node_of(graph, node->in[i])->in[0] : node->in[i];
}

/* Depth first, so that a weight is read when it is needed and not before. */
static void schedule(evaluation *e, go_id root)
{
    GO_VEC(value *) stack = { 0 };
    value *first = value_of(e, root);
    if (!first->uses++)
        GO_PUSH(e->scratch, &stack, first);
    while (stack.count) {
        value *top = stack.at[stack.count - 1];
        const go_node *node = go_node_of(e->graph, top->id);
        if (is_ready(node) || top->next_operand == node->n_in) {
            GO_PUSH(e->scratch, &e->order, top);
            stack.count--;
            continue;
        }
        value *operand = value_of(e, operand_of(e->graph, node, top->next_operand++));
        if (!operand->uses++)
            GO_PUSH(e->scratch, &stack, operand);
    }
}

static void hold(evaluation *e, value *v, buffer made)
{
    const go_type *type = go_type_of(e->graph, v->id);
    made.users = 1;
    v->buffer = GO_COPY(e->scratch, &made, 1);
    v->view = go_strided_broadcast(type, type);
}

static buffer new_buffer(evaluation *e, const go_type *type)
{
    go_arena *arena = go_arena_new();
    go_arena_give(arena, e->scratch);
    return (buffer){ go_alloc_data(arena, go_type_bytes(type)), arena, .may_be_result = true };
}

static const char *first_element(const value *v)
{
    const int64_t bytes = v->view.offset * (int64_t)go_dtype_bytes(v->view.type.dtype);
    return bytes ? v->buffer->data + bytes : v->buffer->data;
}

/* Evicts only what the view reaches, as the rest of a weight may be wanted next. */
static void evict(const value *v)
{
    const int64_t item = (int64_t)go_dtype_bytes(v->view.type.dtype);
    int64_t low = 0, high = 0;
    for (int i = 0; i < v->view.type.rank; i++)
        *(v->view.stride[i] < 0 ? &low : &high) += v->view.stride[i] * (v->view.type.dim[i] - 1);
    if (go_type_count(&v->view.type))
        go_file_evict(first_element(v) + low * item, (size_t)((high - low + 1) * item));
}

static void let_go(const value *v)
{
    if (--v->buffer->users)
        return;
    if (v->buffer->mapped)
        evict(v);
    go_arena_free(v->buffer->arena);
}

static void copy_out(evaluation *e, value *v)
{
    const buffer dense = new_buffer(e, &v->view.type);
    go_strided_read(&v->view, v->buffer->data, (void *)dense.data);
    let_go(v);
    hold(e, v, dense);
}

static go_tensor dense_tensor(evaluation *e, value *v, bool aligned)
{
    const size_t item = go_dtype_bytes(v->view.type.dtype);
    if (!go_strided_is_dense(&v->view) || (aligned && item && (uintptr_t)first_element(v) % item))
        copy_out(e, v);
    return (go_tensor){ v->view.type, (void *)first_element(v) };
}

static void compute_view(evaluation *e, const go_node *node, value *v)
{
    value *operand = value_of(e, node->in[0]);
    v->view = operand->view;
    if (!go_strided_view(&v->view, node->op, node->attrs, &node->type)) {
        copy_out(e, operand);
        v->view = go_strided_broadcast(&node->type, &node->type);
    }
    v->buffer = operand->buffer;
    v->buffer->users++;
}

static inline void copy_rows(const char *table, const uint8_t *bytes, int64_t count,
                             size_t row_bytes, char *to)
{
    for (int64_t i = 0; i < count; i++, to += row_bytes)
        memcpy(to, table + bytes[i] * row_bytes, row_bytes);
}

static void look_bytes_up(const go_tensor *in, go_tensor *out)
{
    const size_t row_bytes = go_type_bytes(&in[0].type) / (UINT8_MAX + 1);
    const int64_t count = go_type_count(&in[1].type);
    if (row_bytes == 2) /* A constant size takes no call. */
        copy_rows(in[0].data, in[1].data, count, 2, out->data);
    else if (row_bytes == 4)
        copy_rows(in[0].data, in[1].data, count, 4, out->data);
    else
        copy_rows(in[0].data, in[1].data, count, row_bytes, out->data);
}

static void compute_by_reference(evaluation *e, const go_node *node, value *v)
{
    const go_op_info *info = &go_ops[node->op];
    if (!info->reference)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "an unknown operator cannot be computed");
    /* These read weights where they lie in the file. */
    const bool any_address = info->kind == GO_MAP || node->op == GO_OP_CONCAT ||
                             node->op == GO_OP_GATHER || node->op == GO_OP_MATMUL;
    GO_RESERVE(e->scratch, &e->operands, node->n_in);
    for (int i = 0; i < node->n_in; i++)
        e->operands.at[i] =
            dense_tensor(e, value_of(e, operand_of(e->graph, node, i)), !any_address);
    hold(e, v, new_buffer(e, &node->type));
    go_tensor out = { node->type, (void *)v->buffer->data };
    if (looks_bytes_up(e->graph, node))
        look_bytes_up(e->operands.at, &out);
    else
        info->reference(node->op, node->attrs, e->operands.at, node->n_in, &out);
}

static const void *input_data(const evaluation *e, const go_node *node)
{
    const int place = (int)node->attrs.at[0];
    GO_REQUIRE(e->inputs, "input %d has no value", place);
    const go_tensor *given = &e->inputs[place];
    GO_REQUIRE(go_same_type(&given->type, &node->type), "input %d is %s, but must be %s", place,
               go_type_text(NULL, &given->type).str, go_type_text(NULL, &node->type).str);
    return given->data;
}

static void compute(evaluation *e, value *v)
{
    const go_node *node = go_node_of(e->graph, v->id);
    GO_REQUIRE(go_type_known(&node->type) && (!node->symbolic || node->op == GO_OP_CONST),
               "a value of type %s needs the inputs' shapes to be known",
               go_type_text(e->graph->dims, &node->type).str);
    if (is_ready(node)) {
        hold(e, v, (buffer){ node->value->data });
        return;
    }
    if (node->op == GO_OP_CONST)
        hold(e, v, (buffer){ node->data, .mapped = node->mapped });
    else if (node->op == GO_OP_INPUT)
        hold(e, v, (buffer){ input_data(e, node), .may_be_result = true });
    else if (go_ops[node->op].kind == GO_VIEW)
        compute_view(e, node, v);
    else
        compute_by_reference(e, node, v);
    for (int i = 0; i < node->n_in; i++) {
        value *operand = value_of(e, operand_of(e->graph, node, i));
        if (!--operand->uses)
            let_go(operand);
    }
}

void go_evaluate(go_arena *arena, const go_graph *graph, const go_tensor *inputs,
                 const go_id *wanted, int n_wanted, go_tensor *results)
{
    evaluation e = { go_arena_new(), graph, inputs };
    for (int i = 0; i < n_wanted; i++)
        schedule(&e, wanted[i]);
    for (int i = 0; i < e.order.count; i++)
        compute(&e, e.order.at[i]);
    for (int i = 0; i < n_wanted; i++) {
        value *v = value_of(&e, wanted[i]);
        if (!v->buffer->may_be_result)
            copy_out(&e, v);
        results[i] = dense_tensor(&e, v, true);
        if (v->buffer->arena)
            go_arena_give(v->buffer->arena, arena);
        v->buffer->arena = NULL;
    }
    go_arena_free(e.scratch);
}
