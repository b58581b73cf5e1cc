#include "onnx/import/state.h"

/* Whether the node moves its operand's first axis to `axis`, and no other. */
static bool moves_first_to(const go_node *node, int axis)
{
    bool moves = node->op == GO_OP_TRANSPOSE && axis < node->attrs.count;
    for (int i = 0; moves && i < node->attrs.count; i++)
        moves = node->attrs.at[i] == (i == axis ? 0 : i + (i < axis));
    return moves;
}

go_id go_axis_first(go_import *im, go_id value, int axis)
{
    const go_node *node = go_node_of(im->graph, value);
    if (!axis)
        return value;
    return moves_first_to(node, axis) ? node->in[0] : go_move_axis(im, value, axis, 0);
}

go_id go_append(go_import *im, const go_id *in, int n_in, int axis)
{
    const go_id plain =
        go_concat(im->graph, in, n_in, axis); /* Its errors name the model's axes. */
    if (!go_is_state(im, in[0]) || !moves_first_to(go_node_of(im->graph, in[0]), axis))
        return plain;
    go_id *stored = GO_NEW(im->arena, go_id, n_in);
    for (int i = 0; i < n_in; i++)
        stored[i] = go_axis_first(im, in[i], axis);
    return go_move_axis(im, go_concat(im->graph, stored, n_in, 0), 0, axis);
}
