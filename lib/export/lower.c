/* Lowering a model with as much as is known of its types, and no more. */
#include <string.h>

#include "export/ways.h"

/* A default whose rank is not declared has that of its initializer, and any sizes. */
static go_type feed_type(go_dims *dims, const go_onnx_graph *source, int feed)
{
    go_onnx_value value = *go_feed(source, feed);
    for (int i = 0; i < source->initializers.count && (value.rank < 0 || !value.dtype); i++) {
        const go_onnx_tensor *tensor = &source->initializers.at[i];
        if (strcmp(tensor->name, value.name) != 0)
            continue;
        value.dtype = tensor->type.dtype;
        value.rank = tensor->type.rank;
        for (int axis = 0; axis < value.rank; axis++)
            value.dim[axis] = (go_onnx_dim){ -1, "" };
    }
    return go_dtype_bytes(value.dtype) && value.rank >= 0 ? go_declared_type(dims, &value)
                                                          : (go_type){ GO_NO_DTYPE };
}

/* Nothing is improved after a value whose type is not known, such as an unknown operator's result.
 * But what these operators read has the element type and the rank of their weights. */
static go_onnx_values implied_by_weights(go_arena *arena, const go_onnx_graph *graph, int64_t opset)
{
    go_table weights = { 0 };
    for (int i = 0; i < graph->initializers.count; i++) {
        const char *name = graph->initializers.at[i].name;
        *go_table_at(arena, &weights, name, strlen(name)) = i;
    }
    go_onnx_dim open[GO_MAX_RANK];
    for (int axis = 0; axis < GO_MAX_RANK; axis++)
        open[axis] = (go_onnx_dim){ -1, "" };
    go_onnx_values implied = { 0 };
    for (int n = 0; n < graph->nodes.count; n++) {
        const go_onnx_node *node = &graph->nodes.at[n];
        if (*node->domain || node->inputs.count < 2 ||
            (strcmp(node->op_type, "Conv") != 0 && strcmp(node->op_type, "ConvTranspose") != 0 &&
             strcmp(node->op_type, "Gemm") != 0))
            continue;
        const int place = go_table_get(&weights, node->inputs.at[1], strlen(node->inputs.at[1]));
        const go_type *type = place < 0 ? NULL : &graph->initializers.at[place].type;
        if (type && (opset < 29 || strcmp(node->op_type, "Gemm") != 0)) /* Then of any rank. */
            go_onnx_add_value(arena, &implied, node->inputs.at[0], type->dtype, type->rank, open);
    }
    return implied;
}

/* Exporters give one name to axes that differ, and no runtime holds a caller to it. */
static void forget_names(const go_onnx_values *values)
{
    for (go_onnx_value *value = values->at; value && value < values->at + values->count; value++)
        for (int axis = 0; axis < value->rank; axis++)
            if (*value->dim[axis].name != *GO_OWN_NAME)
                value->dim[axis].name = "";
}

/* A lowered graph's outputs must be tensors, and a model's need not be. So what is lowered is a
 * copy that ends in an unknown operator, which reads them all. */
go_lowered *go_ways_lower(go_arena *arena, const go_onnx_model *model)
{
    go_onnx_model *copy = go_onnx_copy(arena, model);
    go_onnx_graph *source = &copy->graph;
    /* Later ones take their place. */
    go_onnx_values declared =
        implied_by_weights(arena, source, go_onnx_opset_version(&copy->opsets, ""));
    for (int i = 0; i < source->value_info.count; i++)
        GO_PUSH(arena, &declared, source->value_info.at[i]);
    source->value_info = declared;
    go_onnx_names outputs = { 0 };
    for (int i = 0; i < source->outputs.count; i++) {
        GO_PUSH(arena, &outputs, source->outputs.at[i].name);
        GO_PUSH(arena, &source->value_info, source->outputs.at[i]);
    }
    const char *end = GO_OWN_NAME "end";
    go_onnx_add_node(arena, source, end, end, outputs.at, outputs.count, &end, 1);
    source->outputs.count = 0;
    go_onnx_add_value(arena, &source->outputs, end, GO_NO_DTYPE, -1, NULL);
    forget_names(&source->inputs);
    forget_names(&source->defaults);
    forget_names(&source->value_info);
    /* Opaque values may have open sizes only where some input has. */
    go_onnx_add_value(arena, &source->inputs, GO_OWN_NAME "open", GO_F32, 1,
                      &(go_onnx_dim){ -1, "" });
    if (!go_onnx_opset_version(&copy->opsets, ""))
        go_onnx_set_opset(copy, "", 1);
    go_onnx_check(copy);

    go_graph *graph = go_graph_new(arena);
    go_type *types = GO_NEW(arena, go_type, go_feed_count(source));
    for (int i = 0; i < go_feed_count(source); i++)
        types[i] = feed_type(graph->dims, source, i);
    return go_lower(graph, copy, types, go_feed_count(source));
}
