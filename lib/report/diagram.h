/* What the diagrams of a model and of its plan share: the outline, its clusters, and the arrows. */
#ifndef GO_REPORT_DIAGRAM_H
#define GO_REPORT_DIAGRAM_H

#include "report/drawing.h"
#include "report/outline.h"
#include "report/report.h"

typedef struct go_diagram_edge {
    int from, to; /* Boxes. 0 is something that lies outside the focus. */
    const char *name, *shape;
} go_diagram_edge;

typedef struct go_diagram {
    go_arena *arena;
    const go_report *report;
    go_drawing *drawing;
    go_outline outline;
    int focus_node, focus_step; /* Or GO_NONE. */
    /* For each of the report's nodes, the step that does its work; for a free view, a step beside
     * it; for one that is constant or dead, GO_NONE. */
    int *home;
    go_table makers;
    int *fold_cluster;
    const char **fold_scope; /* What the scopes in a fold's first block start with, or "". */
    int *input_box;
    GO_VEC(go_diagram_edge) links;
    go_table linked;
} go_diagram;

/* Starts a diagram, with its heading and the clusters of its folds. */
go_diagram *go_diagram_new(go_arena *arena, const go_report *report,
                           const go_diagram_options *options, const char *subtitle,
                           const char *const *swatches);

/* The node that makes a value of the model; -2 - i for input i; or GO_NONE for a weight. */
int go_diagram_maker(const go_diagram *diagram, const char *value);

/* The cluster that a step's boxes belong in. */
int go_diagram_cluster(const go_diagram *diagram, int step);

/* A short name for a node of that step: its scope, less what the fold's label says. */
const char *go_diagram_name(const go_diagram *diagram, int step, const go_report_node *node);

/* The boxes of an input, made when first asked for, and of an output. */
int go_diagram_input(go_diagram *diagram, int input);
int go_diagram_output(go_diagram *diagram, int output);

/* Asks for an arrow, unless there is one. `name` is that of its source, and `type` may be NULL. */
void go_diagram_link(go_diagram *diagram, int from, int to, const char *name, const go_type *type);

/* Draws the arrows, and returns the DOT text. */
const char *go_diagram_finish(go_arena *arena, go_diagram *diagram);

#endif
