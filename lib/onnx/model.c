/* Looking into a model, and building one. */
#include "onnx/model.h"

#include <string.h>

const go_onnx_attr *go_onnx_find_attr(const go_onnx_node *node, const char *name)
{
    for (int i = 0; i < node->attrs.count; i++)
        if (strcmp(node->attrs.at[i].name, name) == 0)
            return &node->attrs.at[i];
    return NULL;
}

int64_t go_onnx_opset_version(const go_onnx_opsets *opsets, const char *domain)
{
    for (int i = 0; i < opsets->count; i++)
        if (strcmp(opsets->at[i].domain, domain) == 0)
            return opsets->at[i].version;
    return 0;
}

int go_onnx_count_nodes(const go_onnx_graph *graph)
{
    int count = graph->nodes.count;
    for (int n = 0; n < graph->nodes.count; n++) {
        const go_onnx_attrs *attrs = &graph->nodes.at[n].attrs;
        for (int a = 0; a < attrs->count; a++)
            for (int g = 0; attrs->at[a].graphs && g < attrs->at[a].count; g++)
                count += go_onnx_count_nodes(&attrs->at[a].graphs[g]);
    }
    return count;
}

/* The oldest IR version that goes with an opset, so that old runtimes accept the file. Below 4,
 * every initializer would have to be an input too. */
static int64_t ir_version_for(int64_t opset)
{
    static const int first_opset[] = { [5] = 10,  [6] = 11,  [7] = 12,  [8] = 15,  [9] = 19,
                                       [10] = 21, [11] = 23, [12] = 24, [13] = 25, [14] = 28 };
    int version = 4;
    while (version + 1 < GO_COUNT(first_opset) && first_opset[version + 1] <= opset)
        version++;
    return version;
}

go_onnx_model *go_onnx_new(go_arena *arena, const char *name, int64_t opset)
{
    go_onnx_model *model = GO_NEW(arena, go_onnx_model, 1);
    *model = (go_onnx_model){ .arena = arena, .graph.name = go_strdup(arena, name) };
    go_onnx_set_opset(model, "", opset);
    return model;
}

void go_onnx_set_opset(go_onnx_model *model, const char *domain, int64_t version)
{
    if (!*domain && model->ir_version < ir_version_for(version))
        model->ir_version = ir_version_for(version);
    for (int i = 0; i < model->opsets.count; i++)
        if (strcmp(model->opsets.at[i].domain, domain) == 0) {
            model->opsets.at[i].version = version;
            return;
        }
    GO_PUSH(model->arena, &model->opsets,
            (go_onnx_opset){ go_strdup(model->arena, domain), version });
}

static const char *copy_text(go_arena *arena, const char *string)
{
    return string && *string ? go_strdup(arena, string) : "";
}

void go_onnx_add_value(go_arena *arena, go_onnx_values *values, const char *name, go_dtype dtype,
                       int rank, const go_onnx_dim *dim)
{
    go_onnx_value value = {
        .name = copy_text(arena, name), .kind = dtype ? "tensor" : "", .dtype = dtype, .rank = rank
    };
    if (rank > GO_MAX_RANK)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "'%s' has %d dimensions, and the limit is %d",
                go_name_text(value.name).str, rank, GO_MAX_RANK);
    for (int i = 0; i < rank; i++)
        value.dim[i] = dim[i].size < 0 ? (go_onnx_dim){ -1, copy_text(arena, dim[i].name) }
                                       : (go_onnx_dim){ dim[i].size, "" };
    GO_PUSH(arena, values, value);
}

go_onnx_tensor go_onnx_tensor_of(go_arena *arena, const char *name, const go_type *type,
                                 const void *data)
{
    return (go_onnx_tensor){ .name = copy_text(arena, name),
                             .type = *type,
                             .data = data,
                             .size_bytes = go_type_bytes(type) };
}

void go_onnx_add_initializer(go_arena *arena, go_onnx_graph *graph, const char *name,
                             const go_type *type, const void *data)
{
    const void *copy = go_copy(arena, data, go_type_bytes(type));
    GO_PUSH(arena, &graph->initializers, go_onnx_tensor_of(arena, name, type, copy));
}

static go_onnx_names copy_names(go_arena *arena, const char *const *names, int count)
{
    go_onnx_names copy = { GO_NEW(arena, const char *, count), count, count };
    for (int i = 0; i < count; i++)
        copy.at[i] = copy_text(arena, names[i]);
    return copy;
}

go_onnx_node *go_onnx_add_node(go_arena *arena, go_onnx_graph *graph, const char *op_type,
                               const char *name, const char *const *inputs, int n_inputs,
                               const char *const *outputs, int n_outputs)
{
    const char *dot = strrchr(op_type, '.');
    const char *domain = dot ? go_format(arena, "%.*s", (int)(dot - op_type), op_type) : "";
    const go_onnx_node node = {
        .name = copy_text(arena, name),
        .op_type = copy_text(arena, dot ? dot + 1 : op_type),
        .domain = strcmp(domain, "ai.onnx") ? domain : "",
        .overload = "",
        .inputs = copy_names(arena, inputs, n_inputs),
        .outputs = copy_names(arena, outputs, n_outputs),
        .label = "",
    };
    GO_PUSH(arena, &graph->nodes, node);
    return &graph->nodes.at[graph->nodes.count - 1];
}

void go_onnx_set_attr(go_arena *arena, go_onnx_node *node, const char *name, go_onnx_attr_kind kind,
                      const void *values, int count)
{
    go_onnx_attr attr = { .name = copy_text(arena, name), .kind = kind, .count = count };
    GO_REQUIRE(kind >= GO_ONNX_FLOATS ? count >= 0 : count == 1,
               "attribute '%s' cannot have %d values", go_name_text(attr.name).str, count);
    if (kind == GO_ONNX_FLOAT || kind == GO_ONNX_FLOATS)
        attr.floats = GO_COPY(arena, (const float *)values, count);
    else if (kind == GO_ONNX_INT || kind == GO_ONNX_INTS)
        attr.ints = GO_COPY(arena, (const int64_t *)values, count);
    else if (kind == GO_ONNX_STRING || kind == GO_ONNX_STRINGS)
        attr.strings = copy_names(arena, values, count).at;
    else if (kind == GO_ONNX_TENSOR)
        attr.tensor = GO_COPY(arena, (const go_onnx_tensor *)values, count);
    else if (kind == GO_ONNX_GRAPH || kind == GO_ONNX_GRAPHS)
        attr.graphs = GO_COPY(arena, (const go_onnx_graph *)values, count);

    go_onnx_attr *old = (go_onnx_attr *)go_onnx_find_attr(node, attr.name);
    if (old)
        *old = attr;
    else
        GO_PUSH(arena, &node->attrs, attr);
}

void go_onnx_each_graph(go_onnx_graph *graph, void (*visit)(go_onnx_graph *, void *), void *context)
{
    visit(graph, context);
    for (int n = 0; n < graph->nodes.count; n++) {
        const go_onnx_attrs *attrs = &graph->nodes.at[n].attrs;
        for (int a = 0; a < attrs->count; a++)
            for (int g = 0; attrs->at[a].graphs && g < attrs->at[a].count; g++)
                go_onnx_each_graph(&attrs->at[a].graphs[g], visit, context);
    }
}

#define UNSHARE(arena, vec) ((vec).at = GO_COPY(arena, (vec).at, (vec).capacity = (vec).count))

static void unshare_attrs(go_arena *arena, go_onnx_attrs *attrs)
{
    UNSHARE(arena, *attrs);
    for (int a = 0; a < attrs->count; a++)
        if (attrs->at[a].graphs)
            attrs->at[a].graphs = GO_COPY(arena, attrs->at[a].graphs, attrs->at[a].count);
}

static void unshare_graph(go_onnx_graph *graph, void *arena)
{
    UNSHARE(arena, graph->nodes);
    UNSHARE(arena, graph->initializers);
    UNSHARE(arena, graph->inputs);
    UNSHARE(arena, graph->defaults);
    UNSHARE(arena, graph->outputs);
    UNSHARE(arena, graph->value_info);
    for (int n = 0; n < graph->nodes.count; n++) {
        UNSHARE(arena, graph->nodes.at[n].inputs);
        UNSHARE(arena, graph->nodes.at[n].outputs);
        unshare_attrs(arena, &graph->nodes.at[n].attrs);
    }
}

go_onnx_model *go_onnx_copy(go_arena *arena, const go_onnx_model *model)
{
    go_onnx_model *copy = GO_COPY(arena, model, 1);
    copy->arena = arena;
    UNSHARE(arena, copy->opsets);
    UNSHARE(arena, copy->functions);
    go_onnx_each_graph(&copy->graph, unshare_graph, arena);
    for (int f = 0; f < copy->functions.count; f++) {
        go_onnx_function *function = &copy->functions.at[f];
        UNSHARE(arena, function->opsets);
        unshare_attrs(arena, &function->defaults);
        for (int a = 0; a < function->defaults.count; a++)
            for (int g = 0; function->defaults.at[a].graphs && g < function->defaults.at[a].count;
                 g++)
                go_onnx_each_graph(&function->defaults.at[a].graphs[g], unshare_graph, arena);
        go_onnx_each_graph(&function->body, unshare_graph, arena);
    }
    return copy;
}
