/* Building a model node by node. */
#include "api/objects.h"

static go_onnx_graph *start_change(graphopt_model *model)
{
    GO_NOT_NULL(model);
    GO_USAGE(!model->finished, "the model is finished, and cannot be changed");
    model->changed = true;
    return &model->onnx->graph;
}

static void declare(graphopt_model *model, graphopt_role role, const graphopt_tensor *value,
                    const char *const *symbols)
{
    go_onnx_graph *graph = start_change(model);
    GO_NOT_NULL(value);
    GO_NOT_NULL(value->name);
    go_onnx_values *const lists[] = { &graph->inputs, &graph->outputs, &graph->value_info };
    GO_USAGE((unsigned)role < GO_COUNT(lists), "%d is no role", (int)role);
    const int rank = value->dtype == GRAPHOPT_NO_DTYPE || value->rank < 0 ? -1 : value->rank;
    GO_USAGE(role == GRAPHOPT_OUTPUT || value->dtype != GRAPHOPT_NO_DTYPE, "'%s' needs a type",
             go_name_text(value->name).str);
    if (rank > GO_MAX_RANK)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "'%s' has %d axes, and the most is %d",
                go_name_text(value->name).str, rank, GO_MAX_RANK);
    go_onnx_dim dim[GO_MAX_RANK] = { 0 };
    for (int axis = 0; axis < rank; axis++) {
        GO_NOT_NULL(value->shape);
        dim[axis] = value->shape[axis] >= 0 ? (go_onnx_dim){ value->shape[axis] }
                                            : (go_onnx_dim){ -1, symbols ? symbols[axis] : NULL };
    }
    go_onnx_add_value(model->handle.arena, lists[role], value->name, (go_dtype)value->dtype, rank,
                      dim);
}

graphopt_status graphopt_model_declare(graphopt_model *model, graphopt_role role,
                                       const graphopt_tensor *value, const char *const *symbols)
{
    go_entry entry;
    GO_API_TRY (&entry, model)
        declare(model, role, value, symbols);
    return go_api_leave(&entry);
}

static go_onnx_tensor onnx_tensor(go_arena *arena, const graphopt_tensor *tensor,
                                  graphopt_ownership ownership)
{
    const go_type type = go_api_type(tensor);
    const size_t size_bytes = go_type_bytes(&type);
    GO_USAGE(tensor->data || !size_bytes, "a constant tensor has no data");
    const bool borrowed = ownership == GRAPHOPT_BORROW && size_bytes;
    return go_onnx_tensor_of(arena, tensor->name ? tensor->name : "", &type,
                             borrowed ? tensor->data : go_copy(arena, tensor->data, size_bytes));
}

graphopt_status graphopt_model_add_weight(graphopt_model *model, const graphopt_tensor *weight,
                                          graphopt_ownership ownership)
{
    go_entry entry;
    GO_API_TRY (&entry, model) {
        go_onnx_graph *graph = start_change(model);
        GO_NOT_NULL(weight);
        GO_NOT_NULL(weight->name);
        const go_onnx_tensor tensor = onnx_tensor(model->handle.arena, weight, ownership);
        GO_PUSH(model->handle.arena, &graph->initializers, tensor);
    }
    return go_api_leave(&entry);
}

static void check_strings(const char *const *strings, int count, const char *what)
{
    GO_USAGE(count == 0 || (count > 0 && strings), "a node has a bad list of %s", what);
    for (int i = 0; i < count; i++)
        GO_USAGE(strings[i], "one of a node's %s is NULL", what);
}

static void add_attribute(go_arena *arena, go_onnx_node *node, const graphopt_attribute *attribute)
{
    GO_NOT_NULL(attribute->name);
    const go_onnx_attr_kind kind = (go_onnx_attr_kind)attribute->kind;
    const bool single = kind >= GO_ONNX_FLOAT && kind <= GO_ONNX_TENSOR;
    const bool list = kind >= GO_ONNX_FLOATS && kind <= GO_ONNX_STRINGS;
    const int count = attribute->count;
    GO_USAGE((single ? count == 1 : list && count >= 0) && (attribute->values || !count),
             "attribute '%s' has a wrong kind or count, or no values",
             go_name_text(attribute->name).str);
    if (kind == GO_ONNX_STRING || kind == GO_ONNX_STRINGS)
        check_strings(attribute->values, count, "strings");
    go_onnx_tensor tensor;
    if (kind == GO_ONNX_TENSOR)
        tensor = onnx_tensor(arena, attribute->values, GRAPHOPT_COPY);
    go_onnx_set_attr(arena, node, attribute->name, kind,
                     kind == GO_ONNX_TENSOR ? &tensor : attribute->values, count);
}

static void add_node(graphopt_model *model, const graphopt_node *node)
{
    go_onnx_graph *graph = start_change(model);
    go_arena *arena = model->handle.arena;
    GO_NOT_NULL(node);
    GO_NOT_NULL(node->op);
    check_strings(node->inputs, node->n_inputs, "inputs");
    check_strings(node->outputs, node->n_outputs, "outputs");
    GO_USAGE(node->n_attributes == 0 || (node->n_attributes > 0 && node->attributes),
             "a node has a bad list of attributes");

    go_onnx_graph aside = { .name = "" }; /* A failure must leave no half of a node. */
    go_onnx_node *made = go_onnx_add_node(arena, &aside, node->op, node->name, node->inputs,
                                          node->n_inputs, node->outputs, node->n_outputs);
    for (int i = 0; i < node->n_attributes; i++)
        add_attribute(arena, made, &node->attributes[i]);
    if (!go_onnx_opset_version(&model->onnx->opsets, made->domain))
        go_onnx_set_opset(model->onnx, made->domain, 1);
    GO_PUSH(arena, &graph->nodes, *made);
}

graphopt_status graphopt_model_add_node(graphopt_model *model, const graphopt_node *node)
{
    go_entry entry;
    GO_API_TRY (&entry, model)
        add_node(model, node);
    return go_api_leave(&entry);
}
