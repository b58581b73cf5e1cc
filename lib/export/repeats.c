/* What follows a shape that depends on data is opaque, and the e-graph never merges opaque nodes.
 * But a standard operator with the same attributes and inputs still gives the same values. */
#include <string.h>

#include "export/ways.h"

static bool is_deterministic(const go_ways *ways, const go_onnx_node *node)
{
    static const char *const random[] = { "Bernoulli", "Dropout", "Multinomial", "Random" };
    for (int i = 0; i < GO_COUNT(random); i++)
        if (strncmp(node->op_type, random[i], strlen(random[i])) == 0)
            return false;
    return !*node->domain && !go_onnx_find_function(ways->model, node);
}

/* With its size, so that parts cannot run into one another. */
static void add_part(go_text *key, const void *bytes, size_t size_bytes)
{
    go_text_add_bytes(key, &size_bytes, sizeof size_bytes);
    if (size_bytes)
        go_text_add_bytes(key, bytes, size_bytes);
}

static bool add_attr(go_text *key, const go_onnx_attr *attr)
{
    enum { MOST_TENSOR_BYTES = 64 };
    const go_onnx_tensor *tensor = attr->tensor;
    go_text_add(key, "%d,%d,", attr->kind, attr->count);
    add_part(key, attr->name, strlen(attr->name));
    if (attr->ints)
        add_part(key, attr->ints, (size_t)attr->count * sizeof *attr->ints);
    if (attr->floats)
        add_part(key, attr->floats, (size_t)attr->count * sizeof *attr->floats);
    for (int i = 0; attr->strings && i < attr->count; i++)
        add_part(key, attr->strings[i], strlen(attr->strings[i]));
    if (!tensor)
        return attr->kind != GO_ONNX_OTHER && !attr->graphs;
    if (!go_dtype_bytes(tensor->type.dtype) || tensor->size_bytes > MOST_TENSOR_BYTES)
        return false;
    go_text_add(key, "%s", go_type_text(NULL, &tensor->type).str);
    add_part(key, tensor->data, tensor->size_bytes);
    return true;
}

/* False for a node that cannot be compared with others. */
static bool describe(const go_ways *ways, const go_onnx_node *node, go_text *key)
{
    add_part(key, node->op_type, strlen(node->op_type));
    for (int i = 0; i < node->inputs.count; i++) {
        const go_id id = go_lowered_value(ways->lowered, node->inputs.at[i]);
        if (id == GO_NONE && *node->inputs.at[i])
            return false;
        go_text_add(key, "%d,", id == GO_NONE ? id : go_egraph_find(ways->egraph, id));
    }
    for (int i = 0; i < node->outputs.count; i++)
        go_text_add(key, "%c", *node->outputs.at[i] ? '+' : '-');
    for (int a = 0; a < node->attrs.count; a++)
        if (!add_attr(key, &node->attrs.at[a]))
            return false;
    return true;
}

/* The open sizes of two opaque values are symbols of their own, and here they are equal. */
static bool declared_alike(const go_type *a, const go_type *b)
{
    bool alike = a->dtype == b->dtype && a->rank == b->rank;
    for (int i = 0; alike && i < a->rank; i++)
        alike = a->dim[i] == b->dim[i] || (!go_dim_known(a->dim[i]) && !go_dim_known(b->dim[i]));
    return alike;
}

static void merge_outputs(const go_ways *ways, const go_onnx_node *first, const go_onnx_node *again)
{
    const go_graph *graph = ways->egraph->graph;
    for (int i = 0; i < first->outputs.count; i++) {
        const go_id a = go_lowered_value(ways->lowered, first->outputs.at[i]);
        const go_id b = go_lowered_value(ways->lowered, again->outputs.at[i]);
        if (a != GO_NONE && b != GO_NONE &&
            declared_alike(go_type_of(graph, a), go_type_of(graph, b)))
            go_egraph_merge(ways->egraph, a, b);
    }
}

void go_ways_merge_repeats(const go_ways *ways)
{
    const go_onnx_graph *source = &ways->model->graph;
    go_arena *scratch = go_arena_new();
    go_table seen = { 0 };
    go_text key = { .arena = scratch };
    go_egraph_adopt(ways->egraph);
    for (int n = 0; n < source->nodes.count; n++) {
        const go_onnx_node *node = &source->nodes.at[n];
        key.length = 0;
        if (ways->lowered->fate[n] != GO_NEEDS_RUN || !is_deterministic(ways, node) ||
            !describe(ways, node, &key))
            continue;
        int *first = go_table_at(scratch, &seen, key.bytes, (size_t)key.length);
        if (*first < 0)
            *first = n;
        else
            merge_outputs(ways, &source->nodes.at[*first], node);
    }
    go_egraph_rebuild(ways->egraph);
    go_arena_free(scratch);
}
