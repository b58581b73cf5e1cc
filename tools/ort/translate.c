/* From ONNX Runtime's view of a graph to a graphopt model. */
#include <stdio.h>
#include <string.h>

#include "plugin.h"

/* How much of a declared shape to pass on. ONNX Runtime shows an unknown rank as 0. */
typedef enum shapes { ALL_SHAPES, SURE_SHAPES, NO_SHAPES } shapes;

typedef struct known_value {
    const struct known_value *next;
    const char *name;
} known_value;

typedef struct translator {
    pool memory;
    graphopt_model *model;
    shapes shapes;
    graphopt_ownership weights;
    const known_value *known;
} translator;

static OrtStatus *not_implemented(const char *reason)
{
    return ort->CreateStatus(ORT_NOT_IMPLEMENTED, reason);
}

static bool is_standard(const char *domain)
{
    return !*domain || !strcmp(domain, "ai.onnx");
}

static OrtStatus *start(translator *t, const graphopt_host *host, const OrtGraph *graph)
{
    size_t count;
    const char **domains;
    int64_t *versions;
    TRY(ort->Graph_GetNumOperatorSets(graph, &count));
    TAKE(&t->memory, domains, count);
    TAKE(&t->memory, versions, count);
    TRY(ort->Graph_GetOperatorSets(graph, domains, versions, count));
    for (size_t i = 0; i < count; i++)
        if (is_standard(domains[i]))
            return plugin_status(graphopt_model_new(host, (int)versions[i], &t->model));
    return not_implemented("the model uses no standard operators");
}

static OrtStatus *declare(translator *t, graphopt_role role, const OrtValueInfo *value)
{
    int64_t shape[MOST_AXES];
    graphopt_tensor declared = { 0 };
    TRY(tensor_of_declaration(value, shape, &declared));
    if (role == GRAPHOPT_OUTPUT || t->shapes == NO_SHAPES ||
        (t->shapes == SURE_SHAPES && declared.rank == 0))
        declared.rank = -1;
    return plugin_status(graphopt_model_declare(t->model, role, &declared, NULL));
}

static OrtStatus *add_weight(translator *t, const OrtValueInfo *value, const char *name)
{
    int64_t shape[MOST_AXES];
    const OrtValue *data;
    graphopt_tensor weight = { 0 };
    TRY(tensor_of_declaration(value, shape, &weight));
    TRY(ort->ValueInfo_GetInitializerValue(value, &data));
    TRY(tensor_of_value(data, shape, &weight));
    weight.name = name;
    return plugin_status(graphopt_model_add_weight(t->model, &weight, t->weights));
}

/* Makes a value known. One that a node reads before that is a weight or an input. */
static OrtStatus *meet(translator *t, const OrtValueInfo *value, bool read, const char **name)
{
    *name = "";
    if (!value)
        return NULL;
    TRY(ort->GetValueInfoName(value, name));
    for (const known_value *at = t->known; read && at; at = at->next)
        if (!strcmp(at->name, *name))
            return NULL;
    known_value *met;
    TAKE(&t->memory, met, 1);
    *met = (known_value){ t->known, *name };
    t->known = met;
    if (!read)
        return NULL;
    bool constant;
    TRY(ort->ValueInfo_IsConstantInitializer(value, &constant));
    return constant ? add_weight(t, value, *name) : declare(t, GRAPHOPT_INPUT, value);
}

static OrtStatus *meet_all(translator *t, const OrtNode *node, value_role role,
                           const char *const **names, int *count)
{
    value_list values = { 0 };
    const char **made;
    TRY(node_values(&t->memory, node, role, &values));
    TAKE(&t->memory, made, values.count);
    for (size_t i = 0; i < values.count; i++)
        TRY(meet(t, values.at[i], role == NODE_INPUTS, &made[i]));
    *names = made;
    *count = (int)values.count;
    return NULL;
}

static OrtStatus *copy_tensor(translator *t, const OrtValue *value, graphopt_attribute *out)
{
    int64_t *shape;
    graphopt_tensor *tensor;
    char *data;
    TAKE(&t->memory, shape, MOST_AXES);
    TAKE(&t->memory, tensor, 1);
    TRY(tensor_of_value(value, shape, tensor));
    const size_t size_bytes = graphopt_tensor_bytes(tensor);
    TAKE(&t->memory, data, size_bytes);
    tensor->data = size_bytes ? memcpy(data, tensor->data, size_bytes) : data;
    *out = (graphopt_attribute){ out->name, GRAPHOPT_TENSOR, 1, tensor };
    return NULL;
}

/* Strings come one after another, each with its terminator; a single one has none. */
static OrtStatus *split_strings(translator *t, const char *bytes, size_t size_bytes,
                                graphopt_attribute *out)
{
    const char **strings;
    TAKE(&t->memory, strings, size_bytes + 1);
    out->values = strings;
    out->count = 0;
    for (size_t at = 0; at < size_bytes || (out->kind == GRAPHOPT_STRING && !out->count);
         at += strlen(bytes + at) + 1)
        strings[out->count++] = bytes + at;
    return NULL;
}

static OrtStatus *read_attribute(translator *t, const OrtOpAttr *attribute, graphopt_attribute *out)
{
    static const struct {
        graphopt_attribute_kind kind;
        size_t item_bytes;
    } kinds[] = {
        [ORT_OP_ATTR_INT] = { GRAPHOPT_INT, sizeof(int64_t) },
        [ORT_OP_ATTR_INTS] = { GRAPHOPT_INTS, sizeof(int64_t) },
        [ORT_OP_ATTR_FLOAT] = { GRAPHOPT_FLOAT, sizeof(float) },
        [ORT_OP_ATTR_FLOATS] = { GRAPHOPT_FLOATS, sizeof(float) },
        [ORT_OP_ATTR_STRING] = { GRAPHOPT_STRING },
        [ORT_OP_ATTR_STRINGS] = { GRAPHOPT_STRINGS },
    };
    OrtOpAttrType type;
    TRY(ort->OpAttr_GetName(attribute, &out->name));
    TRY(ort->OpAttr_GetType(attribute, &type));
    if (type == ORT_OP_ATTR_TENSOR) {
        OrtValue *value;
        TRY(ort->OpAttr_GetTensorAttributeAsOrtValue(attribute, &value));
        OrtStatus *status = copy_tensor(t, value, out);
        ort->ReleaseValue(value);
        return status;
    }
    if (type < ORT_OP_ATTR_INT || type > ORT_OP_ATTR_STRINGS)
        return not_implemented("it has a subgraph, or another attribute that is not plain data");

    size_t size_bytes = 0; /* A read with no room fails, and tells the size. */
    char *bytes;
    ort->ReleaseStatus(ort->ReadOpAttr(attribute, type, NULL, 0, &size_bytes));
    TAKE(&t->memory, bytes, size_bytes + 1);
    if (size_bytes)
        TRY(ort->ReadOpAttr(attribute, type, bytes, size_bytes, &size_bytes));
    out->kind = kinds[type].kind;
    if (!kinds[type].item_bytes)
        return split_strings(t, bytes, size_bytes, out);
    out->count = (int)(size_bytes / kinds[type].item_bytes);
    out->values = bytes;
    return NULL;
}

static OrtStatus *qualify(translator *t, const char *domain, const char **op)
{
    const size_t size_bytes = strlen(domain) + strlen(*op) + sizeof ".";
    char *name;
    TAKE(&t->memory, name, size_bytes);
    snprintf(name, size_bytes, "%s.%s", domain, *op);
    *op = name;
    return NULL;
}

static OrtStatus *add_node(translator *t, const OrtNode *node)
{
    graphopt_node made = { 0 };
    const char *domain;
    TRY(ort->Node_GetDomain(node, &domain));
    TRY(ort->Node_GetOperatorType(node, &made.op));
    if (!is_standard(domain))
        TRY(qualify(t, domain, &made.op));
    TRY(ort->Node_GetName(node, &made.name));

    size_t count;
    const OrtOpAttr **given;
    graphopt_attribute *attributes;
    TRY(ort->Node_GetNumAttributes(node, &count));
    TAKE(&t->memory, given, count);
    TAKE(&t->memory, attributes, count);
    TRY(ort->Node_GetAttributes(node, given, count));
    for (size_t i = 0; i < count; i++)
        TRY(read_attribute(t, given[i], &attributes[i]));
    made.attributes = attributes;
    made.n_attributes = (int)count;

    TRY(meet_all(t, node, NODE_INPUTS, &made.inputs, &made.n_inputs));
    TRY(meet_all(t, node, NODE_OUTPUTS, &made.outputs, &made.n_outputs));
    return plugin_status(graphopt_model_add_node(t->model, &made));
}

static OrtStatus *declare_outputs(translator *t, const OrtNode *node)
{
    value_list outputs = { 0 };
    TRY(node_values(&t->memory, node, NODE_OUTPUTS, &outputs));
    for (size_t i = 0; i < outputs.count; i++)
        if (outputs.at[i])
            TRY(declare(t, GRAPHOPT_OUTPUT, outputs.at[i]));
    return NULL;
}

static OrtStatus *check_alone(translator *t, const OrtGraph *graph, const OrtNode *node)
{
    TRY(start(t, NULL, graph));
    TRY(add_node(t, node));
    TRY(declare_outputs(t, node));
    return plugin_status(graphopt_model_check(t->model));
}

static OrtStatus *check_with(shapes given, const OrtGraph *graph, const OrtNode *node)
{
    translator t = { .shapes = given, .weights = GRAPHOPT_BORROW };
    OrtStatus *status = check_alone(&t, graph, node);
    graphopt_model_free(t.model);
    pool_free(&t.memory);
    return status;
}

OrtStatus *check_node(const OrtGraph *graph, const OrtNode *node)
{
    OrtStatus *status = check_with(ALL_SHAPES, graph, node);
    if (!status || ort->GetErrorCode(status) == ORT_NOT_IMPLEMENTED)
        return status;
    ort->ReleaseStatus(status); /* What looked like a scalar may not be one. */
    return check_with(SURE_SHAPES, graph, node);
}

static OrtStatus *translate(translator *t, const graphopt_host *host, const OrtGraph *graph,
                            const OrtNode *fused)
{
    const OrtNode **nodes = NULL;
    size_t count = 0;
    TRY(start(t, host, graph));
    TRY(graph_nodes(&t->memory, graph, &nodes, &count));
    for (size_t i = 0; i < count; i++)
        TRY(add_node(t, nodes[i]));
    return declare_outputs(t, fused);
}

OrtStatus *translate_graph(const graphopt_host *host, const OrtGraph *graph, const OrtNode *fused,
                           graphopt_model **out)
{
    translator t = { .shapes = NO_SHAPES, .weights = GRAPHOPT_COPY };
    OrtStatus *status = translate(&t, host, graph, fused);
    pool_free(&t.memory);
    if (status)
        graphopt_model_free(t.model);
    *out = status ? NULL : t.model;
    return status;
}
