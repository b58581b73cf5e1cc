/* About how many bytes of the file a graph takes, before and after. */
#include "export/ways.h"

enum { NODE_BYTES = 48 }; /* Its type and its names. */
static const double most_growth = 1.0 / 32;

double go_ways_tensor_bytes(const go_onnx_tensor *tensor)
{
    return tensor->sparse_origin ? 0 : (double)tensor->size_bytes;
}

static double graph_bytes(const go_onnx_graph *graph);

static double node_bytes(const go_onnx_node *node)
{
    double bytes = NODE_BYTES;
    for (int a = 0; a < node->attrs.count; a++) {
        const go_onnx_attr *attr = &node->attrs.at[a];
        bytes += attr->tensor ? go_ways_tensor_bytes(attr->tensor) : 0;
        bytes += attr->floats || attr->ints ? attr->count * (double)sizeof(float) : 0;
        for (int g = 0; attr->graphs && g < attr->count; g++)
            bytes += graph_bytes(&attr->graphs[g]);
    }
    return bytes;
}

static double graph_bytes(const go_onnx_graph *graph)
{
    double bytes = 0;
    for (int n = 0; n < graph->nodes.count; n++)
        bytes += node_bytes(&graph->nodes.at[n]);
    for (int i = 0; i < graph->initializers.count; i++)
        bytes += go_ways_tensor_bytes(&graph->initializers.at[i]);
    return bytes;
}

/* Small constants are in no solution's order, so they are found through their readers. */
static double chosen_bytes(const go_ways *ways)
{
    go_arena *arena = ways->exporter.arena;
    const go_onnx_graph *source = &ways->model->graph;
    bool *is_read = GO_NEW(arena, bool, ways->problem.n_classes);
    double bytes = 0;
    for (int r = 0; r < ways->solution.order.count; r++) {
        const go_way *way = go_ways_chosen(ways, ways->solution.order.at[r]);
        is_read[ways->solution.order.at[r]] = true;
        if (way->kind == GO_WAY_SOURCE) {
            bytes += node_bytes(&source->nodes.at[way->index]);
            const go_ints needs = go_ways_source_needs(ways, &source->nodes.at[way->index]);
            for (int i = 0; i < needs.count; i++)
                is_read[needs.at[i]] = true;
        } else if (way->kind == GO_WAY_FORM) {
            bytes += node_bytes(&way->form->node);
            for (int i = 0; i < way->form->in.count; i++)
                is_read[go_egraph_find(ways->egraph, way->form->in.at[i])] = true;
        }
    }
    for (int value = 0; value < ways->problem.n_classes; value++) {
        const go_way *way = is_read[value] ? go_ways_chosen(ways, value) : NULL;
        if (way && way->kind == GO_WAY_INITIALIZER)
            bytes += go_ways_tensor_bytes(&source->initializers.at[way->index]);
        else if (way && way->kind == GO_WAY_FOLDED)
            bytes += (double)go_type_bytes(go_type_of(ways->egraph->graph, way->index));
    }
    return bytes;
}

bool go_ways_swell_file(const go_ways *ways)
{
    double before = graph_bytes(&ways->model->graph);
    for (int f = 0; f < ways->model->functions.count; f++)
        before += graph_bytes(&ways->model->functions.at[f].body);
    return chosen_bytes(ways) > before * (1 + most_growth) + ways->spare_bytes;
}
