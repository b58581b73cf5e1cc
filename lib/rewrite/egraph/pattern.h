/* The syntax of rules. doc/rules.md describes it for users.
 *
 *   (add A B)          a primitive and its operands
 *   (conv:c A B)       the same, labelled; a result's `conv:c` takes the matched attributes
 *   (transpose[1,0] A) with these attributes
 *   (map:f A)          any primitive of a kind: map, view or reduce
 *   (concat:c ...)     with any operands
 *   ?x  !w             any value; a constant. One name is one value
 *   ?x:float32[m,3]    of that element type, or shape, or both. One letter is one size
 *   0.5                a constant of one element, with exactly that value */
#ifndef GO_REWRITE_EGRAPH_PATTERN_H
#define GO_REWRITE_EGRAPH_PATTERN_H

#include "graph/op.h"

#define GO_MAX_NAMES 24
#define GO_MAX_PATTERN_NODES 32
#define GO_MAX_PATTERN_OPERANDS 4

typedef enum go_pattern_kind {
    GO_PATTERN_OP,
    GO_PATTERN_VARIABLE,
    GO_PATTERN_NUMBER
} go_pattern_kind;

typedef struct go_pattern {
    go_pattern_kind kind;
    int name; /* Of the variable or label, as an index into go_names; or -1. */

    go_op op; /* GO_OP_NONE for any of `op_kind`. */
    go_op_kind op_kind;
    go_attrs attrs; /* `at` is NULL for any. */
    int n_in;       /* -1 for any. */
    const struct go_pattern *in[GO_MAX_PATTERN_OPERANDS];

    bool constant;
    go_type type; /* No dtype for any, and rank -1 for any. A size of -1 - i is name i. */

    double number;
} go_pattern;

/* The names in one rule. Variables keep their sigil: "?x", "!w", "c". */
typedef struct go_names {
    const char *at[GO_MAX_NAMES];
    int count;
} go_names;

int go_names_find(const go_names *names, const char *name); /* Or -1. */

/* Parses the pattern at *text, and moves past it and any space. Adds to `names`. */
const go_pattern *go_pattern_parse(go_arena *arena, const char **text, go_names *names);

#endif
