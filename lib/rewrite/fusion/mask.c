#include "rewrite/fusion/mask.h"

#include "graph/budget.h"

/* The maps between a comparison and the stage that reads it. */
enum { MOST_STEPS = 4 };

static bool joins_masks(go_op op)
{
    return op == GO_OP_WHERE || op == GO_OP_AND || op == GO_OP_OR || op == GO_OP_NOT ||
           op == GO_OP_ADD;
}

static bool is_mask(const go_fuser *fuser, go_id value, int steps)
{
    const go_term *term = fuser->term;
    if (go_node_of(fuser->graph, value)->constant || term->is_output[value])
        return false;
    const go_node *node = go_term_node(term, value);
    if (!joins_masks(node->op))
        return go_compares_all_pairs(fuser->graph, node) && go_is_sociable(fuser, node);
    bool found = false;
    for (int i = 0; i < node->n_in && steps < MOST_STEPS; i++) {
        const go_id operand = term->in[value][i];
        if (is_mask(fuser, operand, steps + 1))
            found = true;
        else if (go_type_count(go_type_of(fuser->graph, operand)) == go_type_count(&node->type))
            return false;
    }
    return found && go_is_sociable(fuser, node);
}

bool go_is_mask(const go_fuser *fuser, go_id value)
{
    return !fuser->options->plain && is_mask(fuser, value, 0);
}
