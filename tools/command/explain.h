/* The parts of graphopt explain. Each adds to the text and to the JSON, so the two cannot differ.
 */
#ifndef GO_COMMAND_EXPLAIN_H
#define GO_COMMAND_EXPLAIN_H

#include "rewrite/explain.h"
#include "subject.h"

typedef struct explainer {
    go_arena *arena;
    subject *subject;
    const go_report *report; /* Of one piece of the batch. */
    const go_search *search;
    int pieces;         /* The search's costs are for one of so many. */
    const int *step_of; /* For each node. */
    go_text text;
    json_t *root;
} explainer;

/* Why something is as it is, as a word for programs and a phrase for people. */
typedef struct reason {
    const char *key, *words;
    double plan_ns; /* What the plan would cost otherwise; INFINITY if there is no such plan. */
} reason;

/* Two nodes in different kernels, of which the second reads the first. */
typedef struct boundary {
    int maker, reader;
    reason why;
} boundary;
typedef GO_VEC(boundary) boundaries;

/* reasons.c */
boundaries boundaries_of(const explainer *e, int step);
reason reason_for_reorder(const explainer *e, int step);
reason reason_for_no_kernel(const explainer *e, int node);
int alternatives_for(const explainer *e, int node, go_alternative **alternatives);

/* "'conv1/Conv'" */
const char *quoted_node(const explainer *e, int node);

/* "18.4 ms (+1.2%)", of a whole plan. */
const char *plan_cost_text(const explainer *e, double plan_ns);

/* advice.c: what costs most, and what would help. */
void explain_plan(explainer *e);

#endif
