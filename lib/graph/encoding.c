#include "graph/encoding.h"

enum { MOST_NESTED = 16 };

bool go_only_moves(const go_node *node)
{
    const go_op op = node->op;
    return node->type.dtype == GO_F32 &&
           (go_ops[op].kind == GO_VIEW || op == GO_OP_CONCAT || op == GO_OP_PAD ||
            op == GO_OP_MAX_POOL || op == GO_OP_GATHER || op == GO_OP_GATHER_ELEMENTS ||
            op == GO_OP_GATHER_ND);
}

bool go_is_widening(const go_graph *graph, const go_node *node)
{
    return node->op == GO_OP_CAST && node->type.dtype == GO_F32 &&
           go_dtype_is_half(go_type_of(graph, node->in[0])->dtype);
}

go_dtype go_inherited_encoding(const go_graph *graph, const go_node *node)
{
    if (!go_only_moves(node))
        return GO_NO_DTYPE;
    go_dtype encoding = go_node_of(graph, node->in[0])->encoding;
    for (int i = 1; i < node->n_in; i++)
        if (go_type_of(graph, node->in[i])->dtype == GO_F32)
            encoding = go_common_encoding(encoding, go_node_of(graph, node->in[i])->encoding);
    return encoding;
}

static go_id copy_encoded(go_graph *to, const go_graph *from, go_id id, go_dtype encoding,
                          go_id *copies, int depth)
{
    const go_node *node = go_node_of(from, id);
    if (node->type.dtype != GO_F32 || encoding == GO_F32)
        return go_graph_copy(to, from, id, copies);
    if (go_is_widening(from, node))
        return go_cast(to, go_graph_copy(to, from, node->in[0], copies), encoding);
    if (!go_only_moves(node) || depth == MOST_NESTED)
        return go_cast(to, go_graph_copy(to, from, id, copies), encoding);
    go_id *in = GO_NEW(to->arena, go_id, node->n_in);
    for (int i = 0; i < node->n_in; i++)
        in[i] = i && node->in[i] == node->in[i - 1]
                    ? in[i - 1]
                    : copy_encoded(to, from, node->in[i], encoding, copies, depth + 1);
    return go_emit(to, node->op, node->attrs, in, node->n_in);
}

go_id go_copy_encoded(go_graph *to, const go_graph *from, go_id id, go_dtype encoding,
                      go_id *copies)
{
    return copy_encoded(to, from, id, encoding, copies, 0);
}
