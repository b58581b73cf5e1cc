#include "export/namer.h"

#include <string.h>

static int *slot(go_namer *namer, const char *name)
{
    return go_table_at(namer->arena, &namer->taken, name, strlen(name));
}

void go_namer_take(go_namer *namer, const char *name)
{
    int *suffix = slot(namer, name);
    if (*suffix < 0)
        *suffix = 0;
}

bool go_namer_has(const go_namer *namer, const char *name)
{
    return go_table_get(&namer->taken, name, strlen(name)) >= 0;
}

void go_namer_take_own(go_namer *namer, const go_onnx_graph *graph)
{
    for (int i = 0; i < graph->inputs.count; i++)
        go_namer_take(namer, graph->inputs.at[i].name);
    for (int i = 0; i < graph->initializers.count; i++)
        go_namer_take(namer, graph->initializers.at[i].name);
    for (int n = 0; n < graph->nodes.count; n++)
        for (int i = 0; i < graph->nodes.at[n].outputs.count; i++)
            go_namer_take(namer, graph->nodes.at[n].outputs.at[i]);
}

static void take_own_values(go_onnx_graph *graph, void *namer)
{
    go_namer_take_own(namer, graph);
    for (int i = 0; i < graph->value_info.count; i++)
        go_namer_take(namer, graph->value_info.at[i].name);
}

void go_namer_take_values(go_namer *namer, go_onnx_graph *graph)
{
    go_onnx_each_graph(graph, take_own_values, namer);
}

const char *go_namer_fresh(go_namer *namer, const char *wish)
{
    const char *name = go_strdup(namer->arena, wish);
    while (*slot(namer, name) >= 0)
        name = go_format(namer->arena, "%s_%d", wish, ++*slot(namer, wish));
    go_namer_take(namer, name);
    return name;
}
