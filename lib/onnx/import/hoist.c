/* The nodes of a body that need no state are lowered once, on stand-ins for one turn's inputs. Each
 * primitive that this makes is then lifted: made again with the turns as a new first axis. The body
 * loses the nodes whose results are had that way. */
#include "onnx/import/hoist.h"

#include <string.h>

#include "graph/sizes.h"
#include "graph/symbolic.h"
#include "onnx/import/numeric.h"

/* A model may loop to save memory. So a lifted value has at most this many elements, or is at most
 * this many times the largest tensor that is walked along. */
enum { MOST_ELEMENTS = 1 << 22, MOST_GROWTH = 8 };

/* What a primitive is over all the turns: a go_id, or one of these. */
enum { STAYS = GO_NONE, INVARIANT = -2, COUNTER = -3 };

typedef struct hoister {
    go_import *im;
    go_dim turns;
    go_id first;    /* Older nodes are from outside the body. */
    go_ints wholes; /* For each node from `first` on. */
    double most_elements;
    go_scope *scope;
} hoister;

static go_id whole_of(const hoister *h, go_id id)
{
    return id < h->first ? INVARIANT : h->wholes.at[id - h->first];
}

static double example_of(const go_import *im, go_dim dim)
{
    const go_sizes *sizes = go_dims_sizes(im->dims);
    return (double)(sizes ? go_size_in(sizes->example.at, dim) : dim);
}

static double elements_of(const hoister *h, const go_type *type)
{
    double count = 1;
    for (int i = 0; i < type->rank; i++)
        count *= example_of(h->im, type->dim[i]);
    return count;
}

static void allow_growth_of(hoister *h, go_id walked)
{
    const double most = MOST_GROWTH * elements_of(h, go_type_of(h->im->graph, walked));
    h->most_elements = most > h->most_elements ? most : h->most_elements;
}

/* `x`, shaped as the turns of `part`, which gains axes of size 1 in front until it has `rank`. */
static go_id as_turns(const hoister *h, go_id x, const go_type *part, int rank)
{
    go_dim dim[GO_MAX_RANK] = { h->turns };
    for (int i = 0, own = part->rank - rank; i < rank; i++, own++)
        dim[1 + i] = own < 0 ? 1 : part->dim[own];
    return go_reshape(h->im->graph, x, dim, rank + 1);
}

static go_id lift_broadcasting(const hoister *h, const go_node *node)
{
    go_id *in = GO_COPY(h->im->arena, node->in, node->n_in);
    for (int i = 0; i < node->n_in; i++)
        if (whole_of(h, in[i]) != INVARIANT)
            in[i] =
                as_turns(h, whole_of(h, in[i]), go_type_of(h->im->graph, in[i]), node->type.rank);
    return go_emit(h->im->graph, node->op, node->attrs, in, node->n_in);
}

/* The turns join the rows of a product, or the batch of a convolution: the first `n_axes`. */
static go_id lift_as_batch(const hoister *h, const go_node *node, int n_axes)
{
    go_import *im = h->im;
    const go_type *x = go_type_of(im->graph, node->in[0]);
    go_dim dim[GO_MAX_RANK] = { go_dim_mul(im->dims, h->turns, go_dim_product(im, x, 0, n_axes)) };
    for (int i = n_axes; i < x->rank; i++)
        dim[1 + i - n_axes] = x->dim[i];
    const go_id in[] = { go_reshape(im->graph, whole_of(h, node->in[0]), dim, 1 + x->rank - n_axes),
                         node->in[1] };
    return as_turns(h, go_emit(im->graph, node->op, node->attrs, in, 2), &node->type,
                    node->type.rank);
}

static go_id lift_matmul(const hoister *h, const go_node *node)
{
    go_import *im = h->im;
    const go_id a = node->in[0], b = node->in[1];
    const go_type *left = go_type_of(im->graph, a), *right = go_type_of(im->graph, b);
    if (whole_of(h, b) == INVARIANT && right->rank == 2)
        return lift_as_batch(h, node, left->rank - 1);
    if (whole_of(h, a) != INVARIANT || node->type.rank != 2 || right->dim[1] != 1)
        return lift_broadcasting(h, node);
    const go_id rows = GO_RESHAPE(im, whole_of(h, b), h->turns, right->dim[0]);
    return as_turns(h, go_op2(im, GO_OP_MATMUL, rows, go_move_axis(im, a, 0, 1)), &node->type, 2);
}

/* A Loop walks along a tensor by gathering at its counter. If it would walk off the end, that is
 * left for the turn to report. */
static go_id lift_walk(hoister *h, const go_node *node)
{
    go_import *im = h->im;
    const go_id x = node->in[0];
    const int axis = (int)node->attrs.at[0];
    const go_dim size = go_type_of(im->graph, x)->dim[axis];
    if (!go_dim_equal(im->dims, go_dim_min(im->dims, h->turns, size), h->turns))
        return STAYS;
    allow_growth_of(h, x);
    return as_turns(h, go_move_axis(im, go_slice_of(im, x, axis, 0, h->turns), axis, 0),
                    &node->type, node->type.rank);
}

/* An operator of one operand, whose lifted form is `x`. */
static go_id lift_unary(const hoister *h, const go_node *node, go_id x)
{
    go_graph *graph = h->im->graph;
    if (go_ops[node->op].kind == GO_REDUCE)
        return go_reduce(graph, node->op, x, (uint32_t)node->attrs.at[0] << 1);
    if (node->op == GO_OP_RESHAPE)
        return as_turns(h, x, &node->type, node->type.rank);
    if (node->op == GO_OP_SLICE) {
        const int64_t *at = node->attrs.at;
        return go_slice_axis(graph, x, (go_slice){ at[0] + 1, at[1], at[2], at[3] });
    }
    if (node->op != GO_OP_TRANSPOSE)
        return STAYS;
    int64_t perm[GO_MAX_RANK] = { 0 };
    for (int i = 0; i < node->type.rank; i++)
        perm[1 + i] = 1 + node->attrs.at[i];
    return go_transpose(graph, x, perm);
}

static go_id lift(hoister *h, const go_node *node)
{
    bool varies = false, counts = false, fits = node->type.rank < GO_MAX_RANK;
    for (int i = 0; i < node->n_in; i++) {
        const go_id whole = whole_of(h, node->in[i]);
        if (whole == STAYS)
            return STAYS;
        varies |= whole != INVARIANT;
        counts |= whole == COUNTER;
    }
    if (go_ops[node->op].unique)
        return STAYS;
    if (!varies)
        return INVARIANT;
    const bool looks_up = node->op == GO_OP_GATHER && whole_of(h, node->in[0]) == INVARIANT;
    if (counts)
        return node->op == GO_OP_RESHAPE ? COUNTER : looks_up && fits ? lift_walk(h, node) : STAYS;
    fits &= example_of(h->im, h->turns) * elements_of(h, &node->type) <= h->most_elements;
    if (!fits)
        return STAYS;
    if (go_ops[node->op].kind == GO_MAP)
        return lift_broadcasting(h, node);
    if (node->op == GO_OP_MATMUL)
        return lift_matmul(h, node);
    if (node->op == GO_OP_CONV && whole_of(h, node->in[1]) == INVARIANT)
        return lift_as_batch(h, node, 1);
    if (looks_up && node->attrs.at[0] == 0)
        return go_gather(h->im, node->in[0], whole_of(h, node->in[1]), 0);
    return node->n_in == 1 ? lift_unary(h, node, whole_of(h, node->in[0])) : STAYS;
}

static go_id stand_in(hoister *h, const go_type *type, go_id whole)
{
    go_import *im = h->im;
    const go_id id = go_opaque(im->graph, type, im->state->driver->node, 0, NULL, 0);
    while (h->first + h->wholes.count < im->graph->nodes.count)
        GO_PUSH(im->arena, &h->wholes, INVARIANT);
    if (go_node_of(im->graph, id)->op == GO_OP_OPAQUE)
        h->wholes.at[id - h->first] = whole;
    return id;
}

/* The state waits, and so does every node that reads it, even for its shape alone. */
static void bind_inputs(hoister *h, const go_call *call, const go_body *body)
{
    go_import *im = h->im;
    const int first_state = call->kind == GO_CALL_LOOP ? 2 : 0;
    for (int i = 0; i < body->in.count; i++) {
        const go_onnx_value *input = &body->graph->inputs.at[i];
        go_value value = GO_WAITING;
        if (i >= first_state + call->n_state) {
            go_type part = *go_type_of(im->graph, body->in.at[i]);
            memmove(part.dim, part.dim + 1, (size_t)--part.rank * sizeof *part.dim);
            part.dim[part.rank] = 0;
            value = stand_in(h, &part, body->in.at[i]);
            allow_growth_of(h, body->in.at[i]);
        } else if (i < first_state) {
            value =
                i ? go_scalar(im->graph, GO_BOOL, 1) : stand_in(h, &(go_type){ GO_I64 }, COUNTER);
            value = go_unsqueeze(im, value, input->rank == 1);
        }
        go_bind(im->state->driver, h->scope, input->name, value);
    }
}

/* A node that cannot be lowered here stays in the body, which reports what is wrong with it. */
static void try_node(const hoister *h, go_onnx_node *node)
{
    struct go_importing state = *h->im->state;
    go_import im = *h->im;
    state.scope = h->scope;
    im.state = &state;
    go_onnx_graph alone = { .name = "", .nodes = { node, 1, 1 } };
    for (int i = 0; i < node->outputs.count; i++)
        GO_PUSH(im.arena, &alone.outputs, (go_onnx_value){ .name = node->outputs.at[i] });
    const go_value *out = go_try_inline(&im, &alone, NULL, 0);
    for (int i = 0; i < node->outputs.count; i++)
        go_bind(state.driver, h->scope, node->outputs.at[i], out ? out[i] : GO_WAITING);
}

static go_value value_of(const hoister *h, const char *name)
{
    return go_look_up(h->im->state->driver, h->scope, name);
}

static bool is_always_true(go_graph *graph, go_value condition)
{
    double value = 0;
    return condition >= 0 && go_graph_scalar(graph, condition, &value) && value != 0;
}

/* 0 unless the shapes tell. */
static go_dim count_turns(go_import *im, const go_call *call, const go_id *in)
{
    enum { MOST_TURNS = INT32_MAX };
    if (call->kind == GO_CALL_SCAN)
        return go_type_of(im->graph, in[call->n_state])->dim[0];
    if (!is_always_true(im->graph, in[1]))
        return 0;
    const go_dim *open = go_symbolic_elements(im->graph, in[0]);
    if (open)
        return go_dim_settle(im->dims, *open);
    double count = 0;
    return go_graph_scalar(im->graph, in[0], &count) && count > 0 && count <= MOST_TURNS
               ? (go_dim)count
               : 0;
}

/* Constants and shapes are better known to the body's own plan. */
static bool is_hoisted(const hoister *h, go_value value)
{
    return value >= 0 && go_is_data(h->im, value) &&
           (whole_of(h, value) >= 0 || whole_of(h, value) == INVARIANT);
}

static void need(go_arena *arena, go_table *needed, const char *name)
{
    *go_table_at(arena, needed, name, strlen(name)) = 1;
}

static bool is_needed(const go_table *needed, const char *name)
{
    return *name && go_table_get(needed, name, strlen(name)) > 0;
}

/* Which nodes the body keeps. Notes the names that those and its outputs read. */
static const bool *kept_nodes(const hoister *h, const go_onnx_graph *graph, go_table *needed)
{
    go_arena *arena = h->im->arena;
    bool *kept = GO_NEW(arena, bool, graph->nodes.count);
    for (int i = 0; i < graph->outputs.count; i++)
        need(arena, needed, graph->outputs.at[i].name);
    for (int i = graph->nodes.count - 1; i >= 0; i--) {
        const go_onnx_node *node = &graph->nodes.at[i];
        for (int j = 0; j < node->outputs.count; j++)
            kept[i] |= is_needed(needed, node->outputs.at[j]) &&
                       !is_hoisted(h, value_of(h, node->outputs.at[j]));
        for (int j = 0; kept[i] && j < node->inputs.count; j++)
            need(arena, needed, node->inputs.at[j]);
        for (int j = 0; kept[i] && j < node->captures.count; j++)
            need(arena, needed, node->captures.at[j]);
    }
    return kept;
}

static void capture(const hoister *h, go_body *body, const char *name, go_value value)
{
    GO_PUSH(h->im->arena, &body->captures, name);
    GO_PUSH(h->im->arena, &body->captured, value);
}

static go_onnx_value declare(const char *name, const go_type *type)
{
    go_onnx_value value = { name, "tensor", type->dtype, type->rank };
    for (int i = 0; i < type->rank; i++)
        value.dim[i] = (go_onnx_dim){ go_dim_known(type->dim[i]) ? type->dim[i] : -1, "" };
    return value;
}

static go_body remainder_of(const hoister *h, go_arena *arena, const go_call *call,
                            const go_body *body)
{
    const go_onnx_graph *old = body->graph;
    go_table needed = { 0 };
    const bool *kept = kept_nodes(h, old, &needed);
    go_onnx_graph *graph = GO_COPY(arena, old, 1);
    graph->nodes.at = NULL;
    graph->nodes.count = graph->nodes.capacity = 0;
    graph->inputs = (go_onnx_values){ 0 };
    go_body left = { graph };
    for (int i = 0; i < body->in.count; i++)
        if (call->kind == GO_CALL_LOOP || i < call->n_state ||
            is_needed(&needed, old->inputs.at[i].name)) {
            GO_PUSH(arena, &graph->inputs, old->inputs.at[i]);
            GO_PUSH(h->im->arena, &left.in, body->in.at[i]);
        }
    for (int i = 0; i < body->captures.count; i++)
        if (is_needed(&needed, body->captures.at[i]))
            capture(h, &left, body->captures.at[i], body->captured.at[i]);
    for (int i = 0; i < old->nodes.count; i++) {
        const go_onnx_node *node = &old->nodes.at[i];
        if (kept[i])
            GO_PUSH(arena, &graph->nodes, *node);
        for (int j = 0; !kept[i] && j < node->outputs.count; j++) {
            const char *name = node->outputs.at[j];
            if (!is_needed(&needed, name))
                continue;
            const go_id value = value_of(h, name);
            if (whole_of(h, value) == INVARIANT) {
                capture(h, &left, name, value);
                continue;
            }
            GO_PUSH(arena, &graph->inputs, declare(name, go_type_of(h->im->graph, value)));
            GO_PUSH(h->im->arena, &left.in, whole_of(h, value));
        }
    }
    if (call->kind == GO_CALL_SCAN && left.in.count == call->n_state) { /* It tells the length. */
        GO_PUSH(arena, &graph->inputs, old->inputs.at[call->n_state]);
        GO_PUSH(h->im->arena, &left.in, body->in.at[call->n_state]);
    }
    return left;
}

void go_hoist(go_import *im, go_arena *arena, const go_call *call, go_body *body)
{
    const go_onnx_graph *graph = body->graph;
    const go_dim turns = count_turns(im, call, body->in.at);
    if (example_of(im, turns) < 2)
        return;
    hoister h = { im, turns, im->graph->nodes.count, .most_elements = MOST_ELEMENTS,
                  .scope =
                      go_scope_new(im->arena, im->state->scope, graph, im->state->scope->context) };
    bind_inputs(&h, call, body);
    const bool *live = go_live_nodes(im->arena, graph);
    for (int i = 0; i < graph->nodes.count; i++)
        if (live[i])
            try_node(&h, &graph->nodes.at[i]);
    if (call->heeds_condition && !is_always_true(im->graph, value_of(&h, graph->outputs.at->name)))
        return;
    for (go_id id = h.first + h.wholes.count, end = im->graph->nodes.count; id < end; id++) {
        const go_id whole = lift(&h, go_node_of(im->graph, id));
        GO_PUSH(im->arena, &h.wholes, whole);
    }
    *body = remainder_of(&h, arena, call, body);
}
