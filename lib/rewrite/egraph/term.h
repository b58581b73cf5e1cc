/* A term is one way through the e-graph: a node for each class that the outputs need.
 *
 * Offering kernels for every combination of e-nodes would make extraction too wide. So kernels are
 * offered along a few terms, each the optimum of a rough, device-neutral cost. Their kernels share
 * the e-graph's classes, and the final extraction mixes them freely at real prices. */
#ifndef GO_REWRITE_EGRAPH_TERM_H
#define GO_REWRITE_EGRAPH_TERM_H

#include "rewrite/egraph/egraph.h"

typedef enum go_term_goal {
    GO_AS_WRITTEN,
    GO_LEAST_WORK,
    GO_FEWEST_KERNELS,
    GO_N_TERM_GOALS
} go_term_goal;

/* The arrays are indexed by class. A constant is a leaf: its recipe is not part of the term. */
typedef struct go_term {
    const go_egraph *egraph;
    go_id *choice; /* GO_NONE where the class is not needed. */
    go_id **in;    /* The classes of the chosen node's operands. */
    int *uses;     /* Operands that read it, and graph outputs that it is. */
    bool *is_output;
    go_ints order; /* The needed classes, operands first. */
} go_term;

const go_term *go_term_choose(go_arena *arena, const go_egraph *egraph, go_term_goal goal);

static inline const go_node *go_term_node(const go_term *term, go_id value)
{
    return go_node_of(term->egraph->graph, term->choice[value]);
}

/* How many operands the term has for the value. */
static inline int go_term_arity(const go_term *term, go_id value)
{
    return go_term_node(term, value)->constant ? 0 : go_term_node(term, value)->n_in;
}

#endif
