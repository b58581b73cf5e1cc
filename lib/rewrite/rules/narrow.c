/* Rows that nobody reads are never computed. From the outputs back, each value learns which slice
 * of it is read; one that is read only through a slice gains a form that computes just that. A
 * rule for each step would instead push every slice all the way to the inputs. */
#include <string.h>

#include "rewrite/rules/rules.h"

enum { WHOLE = -1, UNREAD = -2, BLOCKED = -3 }; /* In place of an axis. */

static int broadcast_axis(const go_type *in, const go_type *out, int axis)
{
    axis -= out->rank - in->rank;
    return axis >= 0 && in->dim[axis] != 1 ? axis : WHOLE;
}

static int reshaped_axis(go_dims *dims, const go_type *in, const go_type *out, int axis)
{
    go_dim wanted = 1, outer = 1;
    for (int i = 0; i < axis; i++)
        wanted = go_dim_mul(dims, wanted, out->dim[i]);
    for (int i = 0; i < in->rank; outer = go_dim_mul(dims, outer, in->dim[i++]))
        if (outer == wanted && in->dim[i] == out->dim[axis])
            return i;
    return BLOCKED;
}

/* The axis of operand `i` along which the node's `axis` runs. */
static int operand_axis(const go_graph *graph, const go_node *node, int i, int axis)
{
    const go_type *in = go_type_of(graph, node->in[i]), *out = &node->type;
    if (go_ops[node->op].kind == GO_MAP)
        return broadcast_axis(in, out, axis);
    if (go_ops[node->op].kind == GO_REDUCE)
        return axis;
    switch (node->op) {
    case GO_OP_TRANSPOSE:
        return (int)node->attrs.at[axis];
    case GO_OP_RESHAPE:
        return reshaped_axis(graph->dims, in, out, axis);
    case GO_OP_SLICE:
    case GO_OP_CONCAT:
        return axis == node->attrs.at[0] ? BLOCKED : axis;
    case GO_OP_MATMUL:
        return axis == out->rank - 1 - i ? WHOLE : broadcast_axis(in, out, axis);
    default:
        return BLOCKED;
    }
}

static bool can_narrow(const go_sweep *sweep, go_id value, go_slice read)
{
    const go_node *node = go_term_node(sweep->term, value);
    bool can = read.axis >= 0 && go_term_arity(sweep->term, value) > 0 && !node->symbolic &&
               go_sweep_allows(sweep, sweep->term->choice[value]);
    for (int i = 0; i < node->n_in && can; i++)
        can = operand_axis(sweep->graph, node, i, (int)read.axis) != BLOCKED;
    return can;
}

static go_slice *find_reads(const go_sweep *sweep)
{
    const go_term *term = sweep->term;
    go_slice *read = GO_NEW(sweep->arena, go_slice, sweep->egraph->nodes.count);
    for (int r = 0; r < term->order.count; r++)
        read[term->order.at[r]].axis = term->is_output[term->order.at[r]] ? WHOLE : UNREAD;
    for (int r = term->order.count - 1; r >= 0; r--) {
        const go_id value = term->order.at[r];
        const go_node *node = go_term_node(term, value);
        if (!can_narrow(sweep, value, read[value]))
            read[value].axis = WHOLE;
        for (int i = 0; i < go_term_arity(term, value); i++) {
            go_slice wanted = read[value], *known = &read[term->in[value][i]];
            if (wanted.axis >= 0)
                wanted.axis = operand_axis(sweep->graph, node, i, (int)wanted.axis);
            else if (node->op == GO_OP_SLICE)
                wanted = *(const go_slice *)node->attrs.at;
            if (known->axis == UNREAD)
                *known = wanted;
            else if (memcmp(known, &wanted, sizeof wanted) != 0)
                known->axis = WHOLE;
        }
    }
    return read;
}

static void narrow(go_sweep *sweep)
{
    const go_term *term = sweep->term;
    go_graph *graph = sweep->graph;
    const go_slice *read = find_reads(sweep);
    for (int r = 0; r < term->order.count; r++) {
        const go_id value = term->order.at[r];
        const go_node *node = go_term_node(term, value);
        if (read[value].axis < 0)
            continue;
        go_id *in = GO_COPY(sweep->arena, term->in[value], node->n_in);
        for (int i = 0; i < node->n_in; i++) {
            go_slice part = read[value];
            part.axis = operand_axis(graph, node, i, (int)part.axis);
            if (part.axis >= 0)
                in[i] = go_slice_axis(graph, in[i], part);
        }
        const go_id slice = go_slice_axis(graph, value, read[value]);
        go_sweep_credit(sweep, NULL, 0);
        const go_type *type = go_type_of(graph, slice);
        const go_id made = node->op == GO_OP_RESHAPE
                               ? go_reshape(graph, in[0], type->dim, type->rank)
                               : go_emit_like(graph, node, in);
        go_sweep_credit(sweep, &term->choice[value], 1);
        go_sweep_equate(sweep, slice, made);
    }
}

const go_rule go_narrow_rules[] = {
    { "slice-early", .family = "algebra", .from = "(slice (f ?x)), where f is row-wise",
      .to = "(f (slice ?x))", .sweep = narrow },
    { NULL },
};
