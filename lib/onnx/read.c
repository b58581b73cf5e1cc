/* From a file's bytes to the structs of model.h. */
#include <string.h>

#include "onnx/external.h"
#include "onnx/tensor.h"

/* Fields that ONNX 1.12's schema lacks. */
enum { NODE_OVERLOAD = 8, NODE_METADATA = 9, FUNCTION_DEFAULTS = 11, FUNCTION_OVERLOAD = 13 };

#define MAX_DENSIFIED_BYTES ((size_t)2 << 30)

typedef struct reader {
    go_arena *arena;
    go_external *external;
    bool mapped;
    size_t sparse_budget_bytes;
} reader;

static void read_graph(reader *r, const Onnx__GraphProto *proto, go_onnx_graph *graph);

static const char *text(const char *string)
{
    return string ? string : "";
}

static const char *domain_of(const char *domain)
{
    return domain && strcmp(domain, "ai.onnx") != 0 ? domain : "";
}

static go_onnx_names read_names(char **names, size_t count)
{
    return (go_onnx_names){ (const char **)names, (int)count, (int)count };
}

static void read_shape(const Onnx__TensorShapeProto *shape, go_onnx_value *value)
{
    if (shape->n_dim > GO_MAX_RANK)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "'%s' has %zu dimensions, and the limit is %d",
                go_name_text(value->name).str, shape->n_dim, GO_MAX_RANK);
    value->rank = (int)shape->n_dim;
    for (int i = 0; i < value->rank; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[i];
        value->dim[i] = (go_onnx_dim){ -1, "" };
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            value->dim[i].size = dim->dim_value < 0 ? -1 : dim->dim_value;
        /* Some exporters write "?" for every unknown size, and do not mean that they are equal. */
        else if (dim->value_case && strcmp(dim->dim_param, "?") != 0)
            value->dim[i].name = dim->dim_param;
    }
}

static const char *kind_of(const Onnx__TypeProto *type)
{
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE:
        return "tensor";
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        return "sequence";
    case ONNX__TYPE_PROTO__VALUE_MAP_TYPE:
        return "map";
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        return "optional";
    case ONNX__TYPE_PROTO__VALUE_SPARSE_TENSOR_TYPE:
        return "sparse tensor";
    default:
        return "";
    }
}

static go_onnx_values read_values(reader *r, Onnx__ValueInfoProto **protos, size_t count)
{
    go_onnx_values values = { GO_NEW(r->arena, go_onnx_value, count), (int)count, (int)count };
    for (size_t i = 0; i < count; i++) {
        const Onnx__TypeProto *type = protos[i]->type;
        go_onnx_value *value = &values.at[i];
        *value = (go_onnx_value){
            .name = text(protos[i]->name), .kind = kind_of(type), .rank = -1, .origin = protos[i]
        };
        if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
            continue;
        GO_REQUIRE(type->tensor_type->elem_type >= 0, "'%s' has a negative element type",
                   go_name_text(value->name).str);
        value->dtype = (go_dtype)type->tensor_type->elem_type;
        if (type->tensor_type->shape)
            read_shape(type->tensor_type->shape, value);
    }
    return values;
}

/* Files before IR version 2 do not state it. */
static int stated_kind(const Onnx__AttributeProto *proto)
{
    if (proto->type)
        return (int)proto->type;
    const bool has[] = {
        [GO_ONNX_FLOAT] = proto->has_f,     [GO_ONNX_INT] = proto->has_i,
        [GO_ONNX_STRING] = proto->has_s,    [GO_ONNX_TENSOR] = proto->t,
        [GO_ONNX_GRAPH] = proto->g,         [GO_ONNX_FLOATS] = proto->n_floats,
        [GO_ONNX_INTS] = proto->n_ints,     [GO_ONNX_STRINGS] = proto->n_strings,
        [GO_ONNX_GRAPHS] = proto->n_graphs,
    };
    for (int kind = 0; kind < GO_COUNT(has); kind++)
        if (has[kind])
            return kind;
    return GO_ONNX_OTHER;
}

static void read_strings(reader *r, const ProtobufCBinaryData *given, size_t count,
                         go_onnx_attr *attr)
{
    const char **strings = GO_NEW(r->arena, const char *, count);
    for (size_t i = 0; i < count; i++) {
        char *string = go_alloc(r->arena, given[i].len + 1, 1);
        strings[i] = given[i].len ? memcpy(string, given[i].data, given[i].len) : string;
    }
    attr->strings = strings;
    attr->count = (int)count;
}

static void read_graphs(reader *r, Onnx__GraphProto *const *given, size_t count, go_onnx_attr *attr)
{
    attr->graphs = GO_NEW(r->arena, go_onnx_graph, count);
    attr->count = (int)count;
    for (size_t i = 0; i < count; i++) {
        GO_REQUIRE(given[i], "attribute '%s' has no graph", go_name_text(attr->name).str);
        read_graph(r, given[i], &attr->graphs[i]);
    }
}

static void read_tensor_attr(reader *r, const Onnx__AttributeProto *proto, go_onnx_attr *attr)
{
    const bool sparse = proto->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__SPARSE_TENSOR;
    GO_REQUIRE(sparse ? proto->sparse_tensor != NULL : proto->t != NULL,
               "attribute '%s' has no tensor", go_name_text(attr->name).str);
    const go_onnx_tensor tensor =
        sparse ? go_onnx_read_sparse(r->arena, proto->sparse_tensor, &r->sparse_budget_bytes)
               : go_onnx_read_tensor(r->arena, proto->t, r->mapped);
    attr->tensor = GO_COPY(r->arena, &tensor, 1);
}

static go_onnx_attr read_attr(reader *r, const Onnx__AttributeProto *proto)
{
    int kind = stated_kind(proto);
    if (kind == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__SPARSE_TENSOR)
        kind = GO_ONNX_TENSOR;
    if (kind < 0 || (kind > GO_ONNX_STRINGS && kind != GO_ONNX_GRAPHS))
        kind = GO_ONNX_OTHER;
    go_onnx_attr attr = { .name = text(proto->name), .kind = kind, .origin = proto };
    if (*text(proto->ref_attr_name)) {
        attr.refers_to = proto->ref_attr_name;
        return attr;
    }
    attr.count = attr.kind != GO_ONNX_OTHER;
    switch (attr.kind) {
    case GO_ONNX_FLOAT:
        attr.floats = &proto->f;
        break;
    case GO_ONNX_FLOATS:
        attr.floats = proto->floats;
        attr.count = (int)proto->n_floats;
        break;
    case GO_ONNX_INT:
        attr.ints = &proto->i;
        break;
    case GO_ONNX_INTS:
        attr.ints = proto->ints;
        attr.count = (int)proto->n_ints;
        break;
    case GO_ONNX_STRING:
        read_strings(r, &proto->s, 1, &attr);
        break;
    case GO_ONNX_STRINGS:
        read_strings(r, proto->strings, proto->n_strings, &attr);
        break;
    case GO_ONNX_GRAPH:
        read_graphs(r, &proto->g, 1, &attr);
        break;
    case GO_ONNX_GRAPHS:
        read_graphs(r, proto->graphs, proto->n_graphs, &attr);
        break;
    case GO_ONNX_TENSOR:
        read_tensor_attr(r, proto, &attr);
        break;
    case GO_ONNX_OTHER:
        break;
    }
    return attr;
}

static go_onnx_attrs read_attrs(reader *r, Onnx__AttributeProto **protos, size_t count)
{
    go_onnx_attrs attrs = { GO_NEW(r->arena, go_onnx_attr, count), (int)count, (int)count };
    for (size_t i = 0; i < count; i++)
        attrs.at[i] = read_attr(r, protos[i]);
    return attrs;
}

static void read_nodes(reader *r, Onnx__NodeProto **protos, size_t count, go_onnx_graph *graph)
{
    GO_REQUIRE(count <= GO_ONNX_MAX_NODES, "it has more than %d nodes", GO_ONNX_MAX_NODES);
    GO_RESERVE(r->arena, &graph->nodes, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        const Onnx__NodeProto *proto = protos[i];
        graph->nodes.at[graph->nodes.count++] = (go_onnx_node){
            .name = text(proto->name),
            .op_type = text(proto->op_type),
            .domain = domain_of(proto->domain),
            .overload = go_wire_string(r->arena, &proto->base, NODE_OVERLOAD),
            .inputs = read_names(proto->input, proto->n_input),
            .outputs = read_names(proto->output, proto->n_output),
            .attrs = read_attrs(r, proto->attribute, proto->n_attribute),
            .origin = proto,
        };
    }
}

static void read_graph(reader *r, const Onnx__GraphProto *proto, go_onnx_graph *graph)
{
    *graph = (go_onnx_graph){ .name = text(proto->name), .origin = proto };
    for (size_t i = 0; i < proto->n_initializer; i++)
        GO_PUSH(r->arena, &graph->initializers,
                go_onnx_read_tensor(r->arena, proto->initializer[i], r->mapped));
    for (size_t i = 0; i < proto->n_sparse_initializer; i++)
        GO_PUSH(
            r->arena, &graph->initializers,
            go_onnx_read_sparse(r->arena, proto->sparse_initializer[i], &r->sparse_budget_bytes));
    graph->inputs = read_values(r, proto->input, proto->n_input);
    graph->outputs = read_values(r, proto->output, proto->n_output);
    graph->value_info = read_values(r, proto->value_info, proto->n_value_info);
    read_nodes(r, proto->node, proto->n_node, graph);
}

/* A domain that is listed twice, perhaps under both its spellings, has the higher version. */
static go_onnx_opsets read_opsets(reader *r, Onnx__OperatorSetIdProto **protos, size_t count)
{
    GO_REQUIRE(count <= GO_ONNX_MAX_OPSETS, "it has more than %d opsets", GO_ONNX_MAX_OPSETS);
    go_onnx_opsets opsets = { 0 };
    for (size_t i = 0; i < count; i++) {
        const go_onnx_opset opset = { domain_of(protos[i]->domain), protos[i]->version };
        int at = 0;
        while (at < opsets.count && strcmp(opsets.at[at].domain, opset.domain) != 0)
            at++;
        if (at == opsets.count)
            GO_PUSH(r->arena, &opsets, opset);
        else if (opset.version > opsets.at[at].version)
            opsets.at[at] = opset;
    }
    return opsets;
}

static go_onnx_function read_function(reader *r, const Onnx__FunctionProto *proto)
{
    go_onnx_function function = {
        .name = text(proto->name),
        .domain = domain_of(proto->domain),
        .overload = go_wire_string(r->arena, &proto->base, FUNCTION_OVERLOAD),
        .body.name = text(proto->name),
        .opsets = read_opsets(r, proto->opset_import, proto->n_opset_import),
        .origin = proto,
    };
    for (size_t i = 0; i < proto->n_input; i++)
        go_onnx_add_value(r->arena, &function.body.inputs, proto->input[i], GO_NO_DTYPE, -1, NULL);
    for (size_t i = 0; i < proto->n_output; i++)
        go_onnx_add_value(r->arena, &function.body.outputs, proto->output[i], GO_NO_DTYPE, -1,
                          NULL);
    read_nodes(r, proto->node, proto->n_node, &function.body);

    const go_wire_list defaults = go_wire_messages(r->arena, &proto->base, FUNCTION_DEFAULTS,
                                                   &onnx__attribute_proto__descriptor);
    const bool mapped = r->mapped;
    r->mapped = false; /* protobuf-c copies a field that its schema lacks. */
    for (int i = 0; i < defaults.count; i++) {
        go_external_attach(r->external, defaults.at[i]);
        GO_PUSH(r->arena, &function.defaults, read_attr(r, defaults.at[i]));
    }
    r->mapped = mapped;
    return function;
}

/* What people mistake for a model, known by its first bytes. */
static void refuse_other_formats(go_bytes bytes)
{
    static const struct {
        size_t offset;
        const char *mark, *advice;
    } formats[] = {
        { 0, "version https://git-lfs", "a Git LFS pointer; fetch the model with 'git lfs pull'" },
        { 0, "PK\3\4", "a zip archive, perhaps a PyTorch checkpoint; export the model to ONNX" },
        { 0, "\x80\2\x8a", "a PyTorch checkpoint; export the model to ONNX" },
        { 0, "\x1f\x8b", "compressed with gzip; unpack it first" },
        { 0, "\x89HDF", "an HDF5 file, perhaps from Keras; export the model to ONNX" },
        { 0, "\x93NUMPY", "a NumPy array, not a model" },
        { 0, "GGUF", "a GGUF file; graphopt reads ONNX" },
        { 0, "<", "a web page or other text; download the model again" },
        { 4, "TFL3", "a TensorFlow Lite model; convert it to ONNX" },
        { 4, "ORTM", "in ONNX Runtime's own format; use the ONNX file that it was made from" },
    };
    GO_REQUIRE(bytes.size, "it is empty");
    for (int i = 0; i < GO_COUNT(formats); i++) {
        const size_t length = strlen(formats[i].mark);
        GO_REQUIRE(bytes.size < formats[i].offset + length ||
                       memcmp(bytes.at + formats[i].offset, formats[i].mark, length) != 0,
                   "it is %s", formats[i].advice);
    }
    GO_REQUIRE(
        bytes.size < 10 || memcmp(bytes.at + 4, "\0\0\0\0{\"", 6) != 0,
        "it is a safetensors file, which has weights and no graph; export the model to ONNX");
}

static void read_model(go_onnx_model *model, go_external *external, bool mapped)
{
    refuse_other_formats(model->file);
    Onnx__ModelProto *proto =
        go_wire_unpack(model->arena, &onnx__model_proto__descriptor, model->file);
    GO_REQUIRE(proto->graph, "it is truncated or is not ONNX: it has no graph");
    go_external_attach(external, &proto->base);

    reader r = { model->arena, external, mapped, MAX_DENSIFIED_BYTES };
    model->origin = proto;
    model->ir_version = proto->ir_version;
    model->opsets = read_opsets(&r, proto->opset_import, proto->n_opset_import);
    GO_REQUIRE(model->opsets.count || model->ir_version < 3,
               "it is truncated or incomplete: it names no opset");
    if (!model->opsets.count)
        go_onnx_set_opset(model, "", 1);
    read_graph(&r, proto->graph, &model->graph);
    for (size_t i = 0; i < proto->n_functions; i++)
        GO_PUSH(r.arena, &model->functions, read_function(&r, proto->functions[i]));
    model->external = external->paths;
    go_onnx_check(model);
}

/* A NULL path means that the bytes are the caller's. */
static go_onnx_model *read_or_explain(go_bytes bytes, go_external *external, const char *path)
{
    go_onnx_model *model = GO_NEW(external->arena, go_onnx_model, 1);
    *model = (go_onnx_model){ .arena = external->arena, .file = bytes };
    go_frame frame;
    GO_TRY (&frame, NULL)
        read_model(model, external, path != NULL);
    const graphopt_status status = go_leave(&frame);
    go_mappings_add(model->arena, &model->mappings, bytes.at);
    for (int i = 0; i < external->files.count; i++)
        go_mappings_add(model->arena, &model->mappings, external->files.at[i].at);
    go_mappings_check(model->mappings);
    if (status != GRAPHOPT_OK && path)
        go_fail(status, "cannot load '%s': %s", go_name_text(path).str, go_last_error());
    if (status != GRAPHOPT_OK)
        go_fail(status, "cannot load the model: %s", go_last_error());
    return model;
}

go_onnx_model *go_onnx_load(go_arena *arena, const char *path)
{
    const go_bytes bytes = go_file_map(arena, path);
    go_external external = go_external_beside(arena, path);
    return read_or_explain(bytes, &external, path);
}

go_onnx_model *go_onnx_parse(go_arena *arena, go_bytes bytes, const char *folder)
{
    return read_or_explain(bytes, &(go_external){ .arena = arena, .folders = { folder } }, NULL);
}

const char *go_onnx_node_metadata(go_arena *arena, const go_onnx_node *node, const char *key)
{
    if (!node->origin)
        return NULL;
    const go_wire_list entries = go_wire_messages(arena, node->origin, NODE_METADATA,
                                                  &onnx__string_string_entry_proto__descriptor);
    for (int i = 0; i < entries.count; i++) {
        const Onnx__StringStringEntryProto *entry = entries.at[i];
        if (strcmp(text(entry->key), key) == 0)
            return text(entry->value);
    }
    return NULL;
}
