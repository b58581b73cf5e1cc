/* A rewrite rule is data: a pattern, a guard and a result. A guard changes nothing. It must
 * refuse wherever the rule is false or its result is not well typed, and may refuse where the rule
 * leads nowhere. It never asks for a price. Dimensions may be symbolic. */
#ifndef GO_REWRITE_EGRAPH_RULE_H
#define GO_REWRITE_EGRAPH_RULE_H

#include "rewrite/egraph/egraph.h"
#include "rewrite/egraph/pattern.h"

typedef struct go_match {
    go_egraph *egraph;
    go_graph *graph;
    go_id root; /* The node that the whole pattern matched. */
    const go_names *names;
    int64_t bound[GO_MAX_NAMES];       /* A variable's class, a label's node, or a size. */
    uint32_t is_bound;                 /* A bit for each name. */
    go_id nodes[GO_MAX_PATTERN_NODES]; /* Every node that a primitive in the pattern matched. */
    int n_nodes;
} go_match;

go_id go_match_id(const go_match *match, const char *name);
const go_node *go_match_node(const go_match *match, const char *name);
const go_type *go_match_type(const go_match *match, const char *name);

typedef struct go_sweep go_sweep;

typedef struct go_rule {
    const char *name, *family;
    const char *from;
    bool (*guard)(const go_match *match); /* May be NULL. */
    /* The result is `to`, or what `build` emits where attributes have to be worked out. Then `to`
     * is only what `graphopt rules` shows. `build` may decline with GO_NONE. */
    const char *to;
    go_id (*build)(const go_match *match);
    /* In place of all those, for a rule about many nodes at once: it runs once, after the others
     * have saturated, and `from` and `to` are only shown. */
    void (*sweep)(go_sweep *sweep);
    /* By more than the order of a sum. Such a rule applies to float32 and float64 alone. */
    bool changes_rounding;
    /* From a file. It has no guard, so it may match where its result does not fit together. */
    bool is_users;
} go_rule;

/* A sweep reads the cheapest term so far, emits nodes, and reports each equality. */
struct go_sweep {
    go_arena *arena; /* Freed after the sweep. */
    go_egraph *egraph;
    go_graph *graph;
    const struct go_term *term;
    struct go_saturation *saturation;
};

/* Whether the rule may rewrite this node: --disable RULE@NODE says no. */
bool go_sweep_allows(const go_sweep *sweep, go_id node);

/* Credits the nodes emitted since the last call with the work of `replaced`. */
void go_sweep_credit(go_sweep *sweep, const go_id *replaced, int n_replaced);
void go_sweep_equate(go_sweep *sweep, go_id old, go_id made);

/* The built-in rules, in a fixed order. */
int go_rule_count(void);
const go_rule *go_rule_at(int index);

/* Reads rules, one on a line: `NAME: FROM => TO`. Each is tried on random tensors, and a false one
 * fails with GRAPHOPT_ERR_INVALID and a counter-example. `path` is for messages. */
const go_rule *go_rules_read(go_arena *arena, const char *path, const char *text, size_t size_bytes,
                             int *n_rules);

#endif
