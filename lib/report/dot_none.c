/* In place of dot_cgraph.c, in a build without Graphviz. */
#include "report/drawing.h"

const char *go_drawing_dot(go_arena *arena, const go_drawing *drawing)
{
    (void)arena;
    (void)drawing;
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "this build draws no diagrams; install libgraphviz-dev, and "
                                      "configure again without '--without-graphviz'");
}
