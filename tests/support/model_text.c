#include "support/model_text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct parser {
    go_arena *arena;
    go_onnx_model *model;
    const char *at;
    uint64_t seed;
} parser;

static const char *const dtype_names[] = {
    [GO_F32] = "float",  [GO_U8] = "uint8",      [GO_I8] = "int8",    [GO_U16] = "uint16",
    [GO_I16] = "int16",  [GO_I32] = "int32",     [GO_I64] = "int64",  [8] = "string",
    [GO_BOOL] = "bool",  [GO_F16] = "float16",   [GO_F64] = "double", [GO_U32] = "uint32",
    [GO_U64] = "uint64", [GO_BF16] = "bfloat16",
};

static go_onnx_graph parse_graph(parser *p);

static char peek(parser *p)
{
    p->at += strspn(p->at, " \n;");
    return *p->at;
}

static bool accept(parser *p, const char *token)
{
    peek(p);
    const bool found = strncmp(p->at, token, strlen(token)) == 0;
    p->at += found ? strlen(token) : 0;
    return found;
}

static void expect(parser *p, const char *token)
{
    GO_REQUIRE(accept(p, token), "model text: want '%s' at: %.40s", token, p->at);
}

/* Whether a list has another item. It takes the comma or the closing token. */
static bool more(parser *p, const char *close)
{
    accept(p, ",");
    GO_REQUIRE(peek(p), "model text: want '%s' at the end", close);
    return !accept(p, close);
}

static const char *word_or_nothing(parser *p)
{
    peek(p);
    const char *start = p->at;
    while (isalnum((unsigned char)*p->at) || (*p->at && strchr("_./:+-", *p->at)))
        p->at++;
    return go_format(p->arena, "%.*s", (int)(p->at - start), start);
}

static const char *word(parser *p)
{
    const char *text = word_or_nothing(p);
    GO_REQUIRE(*text, "model text: want a name or a number at: %.40s", p->at);
    return text;
}

/* A type, if one comes next. */
static go_onnx_value parse_type(parser *p)
{
    const char *start = p->at, *name = word_or_nothing(p);
    go_onnx_value value = { 0 };
    for (int i = 0; i < GO_COUNT(dtype_names); i++)
        if (dtype_names[i] && strcmp(dtype_names[i], name) == 0)
            value.dtype = (go_dtype)i;
    if (!value.dtype)
        p->at = start;
    if (!value.dtype || accept(p, "[*]"))
        value.rank = -1;
    else if (accept(p, "["))
        while (more(p, "]")) {
            GO_REQUIRE(value.rank < GO_MAX_RANK, "model text: too many dimensions");
            const char *dim = accept(p, "?") ? "" : word(p);
            value.dim[value.rank++] = isdigit((unsigned char)*dim)
                                          ? (go_onnx_dim){ strtoll(dim, NULL, 10), "" }
                                          : (go_onnx_dim){ -1, dim };
        }
    return value;
}

static void set_element(go_tensor *tensor, int64_t index, const char *text)
{
    if (go_dtype_is_float(tensor->type.dtype))
        go_tensor_set_real(tensor, index, strtod(text, NULL));
    else
        go_tensor_set_int(tensor, index, (int64_t)strtoull(text, NULL, 10));
}

static go_tensor parse_elements(parser *p, const go_onnx_value *declared)
{
    go_type type = { .dtype = declared->dtype, .rank = declared->rank };
    for (int i = 0; i < type.rank; i++)
        type.dim[i] = declared->dim[i].size;
    go_tensor tensor = go_tensor_new(p->arena, &type);
    if (!accept(p, "{")) {
        go_tensor_randomise(&tensor, ++p->seed);
        return tensor;
    }
    go_onnx_names given = { 0 };
    while (more(p, "}"))
        GO_PUSH(p->arena, &given, word(p));
    const int64_t count = go_type_count(&type);
    GO_REQUIRE(given.count == count || given.count == 1, "model text: %d values for %s",
               given.count, go_type_text(NULL, &type).str);
    for (int64_t i = 0; i < count; i++)
        set_element(&tensor, i, given.at[i % given.count]);
    return tensor;
}

static const char *parse_string(parser *p)
{
    expect(p, "\"");
    const char *text = go_format(p->arena, "%.*s", (int)strcspn(p->at, "\""), p->at);
    p->at += strlen(text);
    expect(p, "\"");
    return text;
}

static void parse_plain_attr(parser *p, go_onnx_node *node, const char *name)
{
    const bool list = accept(p, "["), strings = peek(p) == '"';
    go_onnx_names items = { 0 };
    while (list ? more(p, "]") : !items.count)
        GO_PUSH(p->arena, &items, strings ? parse_string(p) : word(p));
    float *floats = GO_NEW(p->arena, float, items.count);
    int64_t *ints = GO_NEW(p->arena, int64_t, items.count);
    bool whole = true;
    for (int i = 0; i < items.count; i++) {
        char *end;
        ints[i] = strtoll(items.at[i], &end, 10);
        floats[i] = strtof(items.at[i], NULL);
        whole = whole && !*end;
    }
    if (strings)
        go_onnx_set_attr(p->arena, node, name, list ? GO_ONNX_STRINGS : GO_ONNX_STRING, items.at,
                         items.count);
    else if (whole)
        go_onnx_set_attr(p->arena, node, name, list ? GO_ONNX_INTS : GO_ONNX_INT, ints,
                         items.count);
    else
        go_onnx_set_attr(p->arena, node, name, list ? GO_ONNX_FLOATS : GO_ONNX_FLOAT, floats,
                         items.count);
}

static void parse_attr(parser *p, go_onnx_node *node)
{
    const char *name = word(p);
    expect(p, "=");
    const go_onnx_value type = parse_type(p);
    if (type.dtype) {
        const go_tensor elements = parse_elements(p, &type);
        const go_onnx_tensor tensor =
            go_onnx_tensor_of(p->arena, "", &elements.type, elements.data);
        go_onnx_set_attr(p->arena, node, name, GO_ONNX_TENSOR, &tensor, 1);
    } else if (peek(p) == '(') {
        const go_onnx_graph graph = parse_graph(p);
        go_onnx_set_attr(p->arena, node, name, GO_ONNX_GRAPH, &graph, 1);
    } else if (accept(p, "@")) {
        GO_PUSH(p->arena, &node->attrs, (go_onnx_attr){ .name = name, .refers_to = word(p) });
    } else {
        parse_plain_attr(p, node, name);
    }
}

/* An operator's name and its attributes. */
static void parse_operator(parser *p, go_onnx_graph *graph, go_onnx_names outputs)
{
    go_onnx_node *node =
        go_onnx_add_node(p->arena, graph, word(p), NULL, NULL, 0, outputs.at, outputs.count);
    if (!go_onnx_opset_version(&p->model->opsets, node->domain))
        go_onnx_set_opset(p->model, node->domain, 1);
    if (accept(p, "<"))
        while (more(p, ">"))
            parse_attr(p, node);
}

static void parse_statement(parser *p, go_onnx_graph *graph)
{
    go_onnx_names outputs = { 0 };
    do
        GO_PUSH(p->arena, &outputs, word_or_nothing(p));
    while (accept(p, ","));
    expect(p, "=");
    const go_onnx_value type = parse_type(p);
    if (type.dtype) {
        const go_tensor tensor = parse_elements(p, &type);
        GO_PUSH(p->arena, &graph->initializers,
                go_onnx_tensor_of(p->arena, outputs.at[0], &tensor.type, tensor.data));
        return;
    }
    parse_operator(p, graph, outputs);
    go_onnx_node *node = &graph->nodes.at[graph->nodes.count - 1];
    node->name = go_format(p->arena, "%s_%s", node->op_type, outputs.at[0]);
    expect(p, "(");
    if (accept(p, ")"))
        return;
    do
        GO_PUSH(p->arena, &node->inputs, word_or_nothing(p));
    while (accept(p, ","));
    expect(p, ")");
}

static void parse_values(parser *p, go_onnx_values *values)
{
    expect(p, "(");
    while (more(p, ")")) {
        const go_onnx_value type = parse_type(p);
        go_onnx_add_value(p->arena, values, word(p), type.dtype, type.rank, type.dim);
    }
}

static go_onnx_graph parse_graph(parser *p)
{
    go_onnx_graph graph = { .name = "test" };
    parse_values(p, &graph.inputs);
    expect(p, "=>");
    parse_values(p, &graph.outputs);
    expect(p, "{");
    while (!accept(p, "}"))
        parse_statement(p, &graph);
    return graph;
}

static void parse_function(parser *p)
{
    go_onnx_graph head = { 0 };
    parse_operator(p, &head, (go_onnx_names){ 0 });
    const go_onnx_node *call = head.nodes.at;
    const go_onnx_function function = { .name = call->op_type,
                                        .domain = call->domain,
                                        .overload = "",
                                        .defaults = call->attrs,
                                        .body = parse_graph(p) };
    GO_PUSH(p->arena, &p->model->functions, function);
}

go_onnx_model *go_test_model(go_arena *arena, const char *format, ...)
{
    enum { MOST_BYTES = 1 << 16 };
    char *text = go_alloc_data(arena, MOST_BYTES);
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(text, MOST_BYTES, format, args);
    va_end(args);
    GO_REQUIRE(length < MOST_BYTES, "model text: too long");

    parser p = { .arena = arena, .at = text };
    p.model = go_onnx_new(arena, "test", accept(&p, "opset") ? strtoll(word(&p), NULL, 10) : 17);
    p.model->graph = parse_graph(&p);
    while (peek(&p))
        parse_function(&p);
    go_onnx_check(p.model);
    return p.model;
}

go_tensor go_test_tensor(go_arena *arena, const char *text)
{
    parser p = { .arena = arena, .at = text };
    const go_onnx_value type = parse_type(&p);
    GO_REQUIRE(type.dtype, "model text: want a type at: %.40s", text);
    return parse_elements(&p, &type);
}

const char *go_test_op_types(go_arena *arena, const go_onnx_graph *graph)
{
    go_text text = { .arena = arena };
    for (int n = 0; n < graph->nodes.count; n++)
        go_text_add(&text, "%s%s", n ? " " : "", graph->nodes.at[n].op_type);
    return go_text_string(&text);
}
