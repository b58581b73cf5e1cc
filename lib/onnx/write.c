/* From the structs of model.h to a file's bytes. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "onnx/tensor.h"

enum {
    MAX_MESSAGE_BYTES = INT32_MAX, /* Other runtimes' protobuf reads no more. */
    LEAST_EXTERNAL_BYTES = 1024,   /* Shape inference must find small tensors in the model. */
    EXTERNAL_ALIGNMENT = 4096,     /* So that a runtime can map each tensor. */
};

typedef struct writer {
    go_arena *arena;
    go_file *data; /* Where large tensors go; NULL to keep them in the model. */
    const char *data_name;
    int64_t data_bytes;
} writer;

/* A new message: a copy of `origin`, or an empty one. */
static void *message(writer *w, const ProtobufCMessageDescriptor *kind, const void *origin)
{
    if (origin)
        return go_copy(w->arena, origin, kind->sizeof_message);
    void *fresh = go_alloc(w->arena, 1, kind->sizeof_message);
    protobuf_c_message_init(kind, fresh);
    return fresh;
}

/* Room for a list of messages or strings. */
static void *pointers(writer *w, int count)
{
    return GO_NEW(w->arena, void *, count);
}

static char *optional(const char *string)
{
    return string && *string ? (char *)string : NULL;
}

static Onnx__GraphProto *write_graph(writer *w, const go_onnx_graph *graph);

static void add_entry(writer *w, Onnx__TensorProto *proto, const char *key, const char *value)
{
    Onnx__StringStringEntryProto *entry =
        message(w, &onnx__string_string_entry_proto__descriptor, NULL);
    entry->key = (char *)key;
    entry->value = (char *)value;
    proto->external_data[proto->n_external_data++] = entry;
}

static Onnx__TensorProto *write_tensor(writer *w, const go_onnx_tensor *tensor)
{
    Onnx__TensorProto *proto = go_onnx_tensor_message(w->arena, tensor);
    if (!w->data || tensor->size_bytes < LEAST_EXTERNAL_BYTES)
        return proto;
    static const char zeros[EXTERNAL_ALIGNMENT];
    const int64_t offset = go_round_up(w->data_bytes, EXTERNAL_ALIGNMENT);
    go_file_append(w->data, zeros, (size_t)(offset - w->data_bytes));
    go_file_append(w->data, tensor->data, tensor->size_bytes);
    if (tensor->mapped)
        go_file_evict(tensor->data, tensor->size_bytes);
    w->data_bytes = offset + (int64_t)tensor->size_bytes;

    proto->has_raw_data = false;
    proto->n_float_data = proto->n_double_data = proto->n_int32_data = 0;
    proto->n_int64_data = proto->n_uint64_data = proto->n_external_data = 0;
    proto->has_data_location = true;
    proto->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    proto->external_data = pointers(w, 3);
    add_entry(w, proto, "location", w->data_name);
    add_entry(w, proto, "offset", go_format(w->arena, "%lld", (long long)offset));
    add_entry(w, proto, "length", go_format(w->arena, "%zu", tensor->size_bytes));
    return proto;
}

static Onnx__TensorShapeProto *write_shape(writer *w, const go_onnx_value *value)
{
    Onnx__TensorShapeProto *shape = message(w, &onnx__tensor_shape_proto__descriptor, NULL);
    shape->dim = pointers(w, value->rank);
    for (int i = 0; i < value->rank; i++) {
        Onnx__TensorShapeProto__Dimension *dim = shape->dim[shape->n_dim++] =
            message(w, &onnx__tensor_shape_proto__dimension__descriptor, NULL);
        if (value->dim[i].size >= 0) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim->dim_value = value->dim[i].size;
        } else if (*value->dim[i].name) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim->dim_param = (char *)value->dim[i].name;
        }
    }
    return shape;
}

static Onnx__ValueInfoProto *write_value(writer *w, const go_onnx_value *value)
{
    Onnx__ValueInfoProto *proto = message(w, &onnx__value_info_proto__descriptor, value->origin);
    proto->name = (char *)value->name;
    if (value->origin || !value->dtype)
        return proto;
    Onnx__TypeProto__Tensor *tensor = message(w, &onnx__type_proto__tensor__descriptor, NULL);
    tensor->has_elem_type = true;
    tensor->elem_type = (int32_t)value->dtype;
    tensor->shape = value->rank < 0 ? NULL : write_shape(w, value);
    proto->type = message(w, &onnx__type_proto__descriptor, NULL);
    proto->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    proto->type->tensor_type = tensor;
    return proto;
}

/* `placed` are put back among `values` where they stood. */
static Onnx__ValueInfoProto **write_values(writer *w, go_onnx_values values, go_onnx_values placed,
                                           size_t *count)
{
    Onnx__ValueInfoProto **protos = pointers(w, values.count + placed.count);
    *count = 0;
    for (int v = 0, p = 0; v < values.count || p < placed.count;) {
        const bool due = p < placed.count && (v == values.count || placed.at[p].place <= v + p);
        protos[(*count)++] = write_value(w, due ? &placed.at[p++] : &values.at[v++]);
    }
    return protos;
}

static ProtobufCBinaryData bytes_of(const char *string)
{
    return (ProtobufCBinaryData){ strlen(string), (uint8_t *)string };
}

static void write_plain_attr(writer *w, const go_onnx_attr *attr, Onnx__AttributeProto *proto)
{
    switch (attr->kind) {
    case GO_ONNX_FLOAT:
        proto->has_f = true;
        proto->f = attr->floats[0];
        break;
    case GO_ONNX_INT:
        proto->has_i = true;
        proto->i = attr->ints[0];
        break;
    case GO_ONNX_STRING:
        proto->has_s = true;
        proto->s = bytes_of(attr->strings[0]);
        break;
    case GO_ONNX_FLOATS:
        proto->n_floats = (size_t)attr->count;
        proto->floats = (float *)attr->floats;
        break;
    case GO_ONNX_INTS:
        proto->n_ints = (size_t)attr->count;
        proto->ints = (int64_t *)attr->ints;
        break;
    case GO_ONNX_STRINGS:
        proto->strings = GO_NEW(w->arena, ProtobufCBinaryData, attr->count);
        for (int i = 0; i < attr->count; i++)
            proto->strings[proto->n_strings++] = bytes_of(attr->strings[i]);
        break;
    default:
        break;
    }
}

static Onnx__AttributeProto *write_attr(writer *w, const go_onnx_attr *attr)
{
    Onnx__AttributeProto *proto = message(w, &onnx__attribute_proto__descriptor, attr->origin);
    proto->name = (char *)attr->name;
    proto->ref_attr_name = optional(attr->refers_to);
    if (!proto->type) {
        proto->has_type = true;
        proto->type = (Onnx__AttributeProto__AttributeType)attr->kind;
    }
    if (attr->refers_to)
        return proto;
    if (attr->kind == GO_ONNX_TENSOR && !(attr->origin && attr->tensor->sparse_origin)) {
        proto->t = write_tensor(w, attr->tensor);
    } else if (attr->kind == GO_ONNX_GRAPH) {
        proto->g = write_graph(w, attr->graphs);
    } else if (attr->kind == GO_ONNX_GRAPHS) {
        proto->n_graphs = (size_t)attr->count;
        proto->graphs = pointers(w, attr->count);
        for (int i = 0; i < attr->count; i++)
            proto->graphs[i] = write_graph(w, &attr->graphs[i]);
    } else if (!attr->origin) {
        write_plain_attr(w, attr, proto);
    }
    return proto;
}

static Onnx__NodeProto **write_nodes(writer *w, const go_onnx_graph *graph, size_t *count)
{
    Onnx__NodeProto **protos = pointers(w, graph->nodes.count);
    *count = (size_t)graph->nodes.count;
    for (int n = 0; n < graph->nodes.count; n++) {
        const go_onnx_node *node = &graph->nodes.at[n];
        Onnx__NodeProto *proto = protos[n] =
            message(w, &onnx__node_proto__descriptor, node->origin);
        proto->name = optional(node->name);
        proto->op_type = (char *)node->op_type;
        proto->domain = optional(node->domain);
        proto->n_input = (size_t)node->inputs.count;
        proto->input = (char **)node->inputs.at;
        proto->n_output = (size_t)node->outputs.count;
        proto->output = (char **)node->outputs.at;
        proto->n_attribute = (size_t)node->attrs.count;
        proto->attribute = pointers(w, node->attrs.count);
        for (int a = 0; a < node->attrs.count; a++)
            proto->attribute[a] = write_attr(w, &node->attrs.at[a]);
    }
    return protos;
}

static Onnx__GraphProto *write_graph(writer *w, const go_onnx_graph *graph)
{
    Onnx__GraphProto *proto = message(w, &onnx__graph_proto__descriptor, graph->origin);
    proto->name = optional(graph->name) ? (char *)graph->name : "graph"; /* ONNX requires one. */
    proto->node = write_nodes(w, graph, &proto->n_node);
    proto->n_initializer = proto->n_sparse_initializer = 0;
    proto->initializer = pointers(w, graph->initializers.count);
    proto->sparse_initializer = pointers(w, graph->initializers.count);
    for (int i = 0; i < graph->initializers.count; i++) {
        const go_onnx_tensor *tensor = &graph->initializers.at[i];
        const Onnx__SparseTensorProto *sparse = tensor->sparse_origin;
        if (sparse && sparse->values->name && strcmp(sparse->values->name, tensor->name) == 0)
            proto->sparse_initializer[proto->n_sparse_initializer++] = (void *)sparse;
        else
            proto->initializer[proto->n_initializer++] = write_tensor(w, tensor);
    }
    const go_onnx_values none = { 0 };
    proto->input = write_values(w, graph->inputs, graph->defaults, &proto->n_input);
    proto->output = write_values(w, graph->outputs, none, &proto->n_output);
    proto->value_info = write_values(w, graph->value_info, none, &proto->n_value_info);
    return proto;
}

static Onnx__OperatorSetIdProto **write_opsets(writer *w, go_onnx_opsets opsets, size_t *count)
{
    Onnx__OperatorSetIdProto **protos = pointers(w, opsets.count);
    *count = (size_t)opsets.count;
    for (int i = 0; i < opsets.count; i++) {
        protos[i] = message(w, &onnx__operator_set_id_proto__descriptor, NULL);
        protos[i]->domain = (char *)opsets.at[i].domain;
        protos[i]->has_version = true;
        protos[i]->version = opsets.at[i].version;
    }
    return protos;
}

static char **write_names(writer *w, go_onnx_values values, size_t *count)
{
    char **names = pointers(w, values.count);
    *count = (size_t)values.count;
    for (int i = 0; i < values.count; i++)
        names[i] = (char *)values.at[i].name;
    return names;
}

/* Overloads and defaults are not in every schema, so they come from `origin` alone. */
static Onnx__FunctionProto *write_function(writer *w, const go_onnx_function *function)
{
    if (!function->origin && (*function->overload || function->defaults.count))
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "cannot write the overload or defaults of function '%s'",
                go_name_text(function->name).str);
    Onnx__FunctionProto *proto = message(w, &onnx__function_proto__descriptor, function->origin);
    proto->name = (char *)function->name;
    proto->domain = (char *)function->domain;
    proto->input = write_names(w, function->body.inputs, &proto->n_input);
    proto->output = write_names(w, function->body.outputs, &proto->n_output);
    proto->node = write_nodes(w, &function->body, &proto->n_node);
    proto->opset_import = write_opsets(w, function->opsets, &proto->n_opset_import);
    return proto;
}

static const ProtobufCMessage *write_model(writer *w, const go_onnx_model *model)
{
    Onnx__ModelProto *proto = message(w, &onnx__model_proto__descriptor, model->origin);
    if (!model->origin)
        proto->producer_name = "graphopt";
    proto->has_ir_version = true;
    proto->ir_version = model->ir_version;
    proto->opset_import = write_opsets(w, model->opsets, &proto->n_opset_import);
    proto->graph = write_graph(w, &model->graph);
    proto->n_functions = (size_t)model->functions.count;
    proto->functions = pointers(w, model->functions.count);
    for (int i = 0; i < model->functions.count; i++)
        proto->functions[i] = write_function(w, &model->functions.at[i]);
    return &proto->base;
}

static bool is_read_from(const go_onnx_model *model, const char *path)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return false;
    for (int i = 0; i < model->external.count; i++)
        if (strcmp(model->external.at[i], real) == 0)
            return true;
    return false;
}

/* Two files cannot be replaced in one step, so the data never takes the place of the input's. */
static void start_data_file(writer *w, const go_onnx_model *model, const char *path)
{
    const char *data_path = go_format(w->arena, "%s.data", path);
    for (int attempt = 1; is_read_from(model, data_path); attempt++)
        data_path = go_format(w->arena, "%s.%d.data", path, attempt);
    const char *slash = strrchr(data_path, '/');
    w->data_name = slash ? slash + 1 : data_path;
    w->data = go_file_create(w->arena, data_path);
}

void go_onnx_save_within(const go_onnx_model *model, const char *path, size_t most_bytes)
{
    writer w = { .arena = go_arena_new() };
    go_file *file = go_file_create(w.arena, path);
    const ProtobufCMessage *proto = write_model(&w, model);
    if (protobuf_c_message_get_packed_size(proto) > most_bytes) {
        start_data_file(&w, model, path);
        proto = write_model(&w, model);
        if (protobuf_c_message_get_packed_size(proto) > MAX_MESSAGE_BYTES)
            go_fail(GRAPHOPT_ERR_WRITE, "cannot write '%s': it passes 2 GiB without its weights",
                    go_name_text(path).str);
    }
    go_wire_append(file, proto);
    go_mappings_check(model->mappings);
    if (w.data)
        go_file_commit(w.data);
    go_file_commit(file);
    if (w.data)
        go_log("the weights are in '%s', which must stay beside the model",
               go_name_text(w.data_name).str);
    go_arena_free(w.arena);
}

void go_onnx_save(const go_onnx_model *model, const char *path)
{
    go_onnx_save_within(model, path, MAX_MESSAGE_BYTES);
}

go_bytes go_onnx_serialize(go_arena *arena, const go_onnx_model *model)
{
    writer w = { .arena = go_arena_new() };
    const ProtobufCMessage *proto = write_model(&w, model);
    const size_t size = protobuf_c_message_get_packed_size(proto);
    if (size > MAX_MESSAGE_BYTES)
        go_fail(GRAPHOPT_ERR_WRITE,
                "the model takes %zu bytes, which is past protobuf's 2 GiB; "
                "write it to a file, where its weights can go beside it",
                size);
    uint8_t *bytes = go_alloc_data(arena, size);
    protobuf_c_message_pack(proto, bytes);
    go_mappings_check(model->mappings);
    go_arena_free(w.arena);
    return (go_bytes){ bytes, size };
}
