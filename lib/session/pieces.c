#include "session/pieces.h"

#include <string.h>

/* A value is cut along one axis, into equal runs: piece p has the p'th. Or every piece has it all.
 */
enum { WHOLE = -1, MIXED = -2 /* Pieces are, or may be, combined. */ };

typedef struct cutting {
    go_graph *from, *to;
    int pieces;
    int *axis;     /* For each node of `from`. */
    go_id *copies; /* Likewise. */
} cutting;

/* The one axis on which the operands are cut, counted as the result counts where they broadcast. */
static int common_axis(const cutting *c, const go_node *node)
{
    int found = WHOLE;
    for (int i = 0; i < node->n_in; i++) {
        const int own = c->axis[node->in[i]];
        const int axis = own + node->type.rank - go_type_of(c->from, node->in[i])->rank;
        if (own != WHOLE && found != WHOLE && found != axis)
            return MIXED;
        found = own == WHOLE ? found : axis;
    }
    return found;
}

static int axis_after_reshape(const cutting *c, const go_node *node, int axis)
{
    const go_type *from = go_type_of(c->from, node->in[0]);
    int64_t before = 1, passed = 1;
    for (int i = 0; i < axis; i++)
        before *= from->dim[i];
    for (int i = 0; i < node->type.rank; passed *= node->type.dim[i++])
        if (passed == before && node->type.dim[i] % c->pieces == 0)
            return i;
    return MIXED;
}

static int axis_after_matmul(const cutting *c, const go_node *node)
{
    const int axis = common_axis(c, node), rank = node->type.rank;
    const int other =
        axis == rank - 2 ? 1 : 0; /* Rows are the first's, and columns the second's. */
    return axis < rank - 2 || c->axis[node->in[other]] == WHOLE ? axis : MIXED;
}

static int axis_after_gather(const cutting *c, const go_node *node)
{
    const int data = c->axis[node->in[0]], picks = c->axis[node->in[1]];
    const int along = (int)node->attrs.at[0];
    if (data == WHOLE)
        return along + picks;
    if (picks != WHOLE || data == along)
        return MIXED;
    return data < along ? data : data + go_type_of(c->from, node->in[1])->rank - 1;
}

/* For a node with an operand that is cut. */
static int axis_after(const cutting *c, const go_node *node)
{
    const int first = c->axis[node->in[0]];
    const int64_t *attrs = node->attrs.at;
    if (go_ops[node->op].kind == GO_MAP || node->op == GO_OP_EXPAND)
        return common_axis(c, node);
    if (go_ops[node->op].kind == GO_REDUCE)
        return attrs[0] >> first & 1 ? MIXED : first;
    switch (node->op) {
    case GO_OP_RESHAPE:
        return axis_after_reshape(c, node, first);
    case GO_OP_TRANSPOSE:
        for (int i = 0; i < node->type.rank; i++)
            if (attrs[i] == first)
                return i;
        return MIXED;
    case GO_OP_SLICE:
    case GO_OP_CONCAT:
        return common_axis(c, node) == attrs[0] ? MIXED : common_axis(c, node);
    case GO_OP_PAD:
        return first < 0 || attrs[1 + first] || attrs[1 + node->type.rank + first] ? MIXED : first;
    case GO_OP_CONV:
    case GO_OP_CONV_TRANSPOSE:
        return first == 0 && c->axis[node->in[1]] == WHOLE ? 0 : MIXED;
    case GO_OP_MAX_POOL:
    case GO_OP_AVG_POOL:
        return first == 0 ? 0 : MIXED;
    case GO_OP_MATMUL:
        return axis_after_matmul(c, node);
    case GO_OP_GATHER:
        return axis_after_gather(c, node);
    default:
        return MIXED;
    }
}

/* Whether a constant is the same for every piece, as a class token or a mask that was expanded is.
 */
static bool repeats(const cutting *c, go_id id, int axis)
{
    enum { LARGEST_BYTES = 16 << 20 };
    const go_node *node = go_node_of(c->from, id);
    if (!go_graph_is_cheap(c->from, id) || go_type_bytes(&node->type) > LARGEST_BYTES)
        return false;
    const char *data = go_graph_value(c->from, id)->data;
    size_t span_bytes = go_type_bytes(&node->type);
    for (int i = 0; i < axis; i++)
        span_bytes /= (size_t)node->type.dim[i];
    const size_t piece_bytes = span_bytes / (size_t)c->pieces;
    for (size_t at = 0; at < go_type_bytes(&node->type); at += span_bytes)
        if (memcmp(data + at, data + at + piece_bytes, span_bytes - piece_bytes) != 0)
            return false;
    return true;
}

/* An operand for one piece of a node that is cut on `axis`, or GO_NONE. */
static go_id operand_of(cutting *c, const go_node *node, int axis, go_id id)
{
    const go_id copy = go_graph_copy(c->to, c->from, id, c->copies);
    const go_type *type = go_type_of(c->from, id);
    const int own = axis - (node->type.rank - type->rank);
    const bool runs_along = go_ops[node->op].kind == GO_MAP || node->op == GO_OP_CONCAT ||
                            (node->op == GO_OP_MATMUL && axis < node->type.rank - 2);
    if (c->axis[id] != WHOLE || !runs_along || own < 0 || type->dim[own] <= 1)
        return copy;
    return repeats(c, id, own)
               ? go_slice_axis(c->to, copy, (go_slice){ own, 0, 1, type->dim[own] / c->pieces })
               : GO_NONE;
}

static bool cut_node(cutting *c, go_arena *scratch, go_id id)
{
    const go_node *node = go_node_of(c->from, id);
    bool cut = false;
    for (int i = 0; i < node->n_in; i++)
        cut |= c->axis[node->in[i]] != WHOLE;
    if (!cut)
        return node->op == GO_OP_INPUT || !go_ops[node->op].unique;
    const int axis = c->axis[id] = axis_after(c, node);
    if (axis < 0 || !go_type_count(&node->type))
        return false;
    c->to->sources = node->sources;
    go_id *in = GO_NEW(scratch, go_id, node->n_in);
    for (int i = 0; i < node->n_in; i++) {
        in[i] = operand_of(c, node, axis, node->in[i]);
        if (in[i] == GO_NONE)
            return false;
    }
    go_type type = node->type;
    type.dim[axis] /= c->pieces;
    const bool states_shape = node->op == GO_OP_RESHAPE || node->op == GO_OP_EXPAND;
    c->copies[id] =
        go_emit(c->to, node->op, states_shape ? (go_attrs){ type.dim, type.rank } : node->attrs, in,
                node->n_in);
    return go_same_type(go_type_of(c->to, c->copies[id]), &type);
}

static bool cut_graph(cutting *c, go_arena *scratch, int64_t batch)
{
    const go_graph *graph = c->from;
    bool *live = GO_NEW(scratch, bool, graph->nodes.count);
    for (int i = 0; i < graph->outputs.count; i++)
        live[graph->outputs.at[i]] = true;
    for (go_id id = graph->nodes.count - 1; id >= 0; id--) {
        c->axis[id] = WHOLE;
        c->copies[id] = GO_NONE;
        for (int i = 0; live[id] && i < go_node_of(graph, id)->n_in; i++)
            live[go_node_of(graph, id)->in[i]] = true;
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const go_id id = graph->inputs.at[i];
        go_type type = *go_type_of(graph, id);
        if (type.rank && type.dim[0] == batch) {
            c->axis[id] = 0;
            type.dim[0] /= c->pieces;
        }
        c->copies[id] = go_input(c->to, &type);
    }
    for (go_id id = 0; id < graph->nodes.count; id++)
        if (live[id] && !cut_node(c, scratch, id))
            return false;
    c->to->sources = (go_set){ 0 };
    for (int i = 0; i < graph->outputs.count; i++) {
        if (c->axis[graph->outputs.at[i]] != 0)
            return false;
        go_output(c->to, c->copies[graph->outputs.at[i]]);
    }
    return true;
}

go_graph *go_piece_of_graph(go_arena *arena, go_graph *graph, int pieces)
{
    const go_type *first = graph->outputs.count ? go_type_of(graph, graph->outputs.at[0]) : NULL;
    if (!first || !first->rank || !first->dim[0] || first->dim[0] % pieces)
        return NULL;
    go_arena *scratch = go_arena_new();
    cutting c = { graph, go_graph_new(arena), pieces, GO_NEW(scratch, int, graph->nodes.count),
                  GO_NEW(scratch, go_id, graph->nodes.count) };
    const bool proven = cut_graph(&c, scratch, first->dim[0]);
    go_arena_free(scratch);
    return proven ? c.to : NULL;
}

/* `stride` has, for each buffer, the elements from one piece to the next. */
static void shift(go_operand *operand, const int64_t *stride, int piece)
{
    if (operand->buffer >= 0)
        operand->access.offset += piece * stride[operand->buffer];
}

static go_step shifted_step(go_arena *arena, go_step step, const int64_t *stride, int piece)
{
    for (int i = 0; i < step.kernel.n_stages; i++) {
        go_stage *stage = GO_COPY(arena, step.kernel.stage[i], 1);
        go_operand *operand = GO_COPY(arena, stage->operand, stage->n_operands);
        for (int j = 0; j < stage->n_operands; j++)
            shift(&operand[j], stride, piece);
        shift(&stage->out, stride, piece);
        stage->operand = operand;
        step.kernel.stage[i] = stage;
    }
    shift(&step.whole, stride, piece);
    return step;
}

/* Gives the plan the inputs and outputs of `whole`, and returns each buffer's stride. */
static const int64_t *widen_edges(go_arena *arena, go_plan *plan, const go_graph *whole)
{
    int64_t *stride = GO_NEW(arena, int64_t, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        go_buffer *buffer = &plan->buffers.at[i];
        const bool is_input = buffer->kind == GO_BUFFER_INPUT;
        if (!is_input && buffer->kind != GO_BUFFER_OUTPUT)
            continue;
        const go_type *piece = &(is_input ? plan->inputs.at : plan->outputs.at)[buffer->index];
        const go_type *all =
            go_type_of(whole, (is_input ? whole->inputs : whole->outputs).at[buffer->index]);
        stride[i] = go_same_type(piece, all) ? 0 : go_type_count(piece);
        buffer->size_bytes = go_type_bytes(all);
    }
    for (int i = 0; i < plan->inputs.count; i++)
        plan->inputs.at[i] = *go_type_of(whole, whole->inputs.at[i]);
    for (int i = 0; i < plan->outputs.count; i++)
        plan->outputs.at[i] = *go_type_of(whole, whole->outputs.at[i]);
    return stride;
}

void go_plan_repeat(go_arena *arena, go_plan *plan, const go_graph *whole, int pieces)
{
    const int64_t *stride = widen_edges(arena, plan, whole);
    const int n_steps = plan->steps.count, n_edges = plan->edges.count;
    for (int piece = 1; piece < pieces; piece++) {
        for (int i = 0; i < n_steps; i++) {
            const go_step step = shifted_step(arena, plan->steps.at[i], stride, piece);
            GO_PUSH(arena, &plan->steps, step);
        }
        for (int i = 0; i < n_edges; i++) {
            go_edge edge = plan->edges.at[i];
            edge.from += edge.from >= 0 ? piece * n_steps : 0;
            edge.to += edge.to >= 0 ? piece * n_steps : 0;
            GO_PUSH(arena, &plan->edges, edge);
        }
    }
    plan->predicted_ns *= pieces;
}
