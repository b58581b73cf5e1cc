/* The structure of a model: definitions, order, captured values, opsets and function calls. */
#include <string.h>

#include "base/number.h"
#include "onnx/model.h"

typedef struct checker {
    go_onnx_model *model;
    go_arena *scratch;
    go_onnx_function *function; /* The one being checked, or NULL. */
    int n_nodes;                /* Seen so far, which numbers those with no name. */
} checker;

/* The names that a graph reads and does not define. */
typedef struct free_name {
    const char *name, *reader; /* The label of a node that reads it; NULL for a graph's output. */
} free_name;

typedef struct free_names {
    GO_VEC(free_name) list;
    go_table seen;
} free_names;

/* In a table of definitions: a value that no node makes. */
enum { GIVEN = INT32_MAX };

static free_names check_graph(checker *c, go_onnx_graph *graph, int depth);

static int find(const go_table *table, const char *name)
{
    return go_table_get(table, name, strlen(name));
}

static int *slot(checker *c, go_table *table, const char *name)
{
    return go_table_at(c->scratch, table, name, strlen(name));
}

static void add_free(checker *c, free_names *names, free_name name)
{
    int *seen = slot(c, &names->seen, name.name);
    if (*seen < 0)
        GO_PUSH(c->scratch, &names->list, name);
    *seen = 1;
}

static void define(checker *c, go_table *defined, const char *name, int maker)
{
    int *place = slot(c, defined, name);
    GO_REQUIRE(*place < 0, "'%s' is defined twice", go_name_text(name).str);
    *place = maker;
}

/* Moves inputs that have an initializer to `defaults`. */
static void define_given(checker *c, go_onnx_graph *graph, go_table *defined)
{
    for (int i = 0; i < graph->initializers.count; i++) {
        GO_REQUIRE(*graph->initializers.at[i].name, "an initializer has no name");
        define(c, defined, graph->initializers.at[i].name, GIVEN);
    }
    go_table declared = { 0 };
    const int n_defaults = graph->defaults.count;
    int kept = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        go_onnx_value input = graph->inputs.at[i];
        GO_REQUIRE(*input.name, "an input has no name");
        define(c, &declared, input.name, GIVEN);
        if (find(defined, input.name) < 0) {
            define(c, defined, input.name, GIVEN);
            graph->inputs.at[kept++] = input;
        } else {
            input.place = n_defaults + i;
            GO_PUSH(c->model->arena, &graph->defaults, input);
        }
    }
    graph->inputs.count = kept;
}

/* A function that leaves out an opset has the model's. */
static void check_domain(checker *c, const go_onnx_node *node)
{
    if (c->function && go_onnx_opset_version(&c->function->opsets, node->domain) > 0)
        return;
    const go_onnx_opset opset = { node->domain,
                                  go_onnx_opset_version(&c->model->opsets, node->domain) };
    GO_REQUIRE(opset.version > 0, "node '%s' is of the domain '%s', for which no opset is named",
               go_name_text(node->label).str,
               go_name_text(*node->domain ? node->domain : "ai.onnx").str);
    if (!c->function)
        return;
    GO_REQUIRE(!go_onnx_opset_version(&c->function->opsets, node->domain) &&
                   c->function->opsets.count < GO_ONNX_MAX_OPSETS,
               "function '%s' has a bad list of opsets", go_name_text(c->function->name).str);
    GO_PUSH(c->model->arena, &c->function->opsets, opset);
}

/* Returns what the attributes' graphs capture. */
static free_names check_attrs(checker *c, const go_onnx_attrs *attrs, const char *owner, int depth)
{
    GO_REQUIRE(attrs->count <= GO_ONNX_MAX_ATTRS, "'%s' has more than %d attributes",
               go_name_text(owner).str, GO_ONNX_MAX_ATTRS);
    free_names captured = { 0 };
    for (int a = 0; a < attrs->count; a++) {
        const go_onnx_attr *attr = &attrs->at[a];
        for (int before = 0; before < a; before++)
            GO_REQUIRE(strcmp(attrs->at[before].name, attr->name) != 0,
                       "'%s' has the attribute '%s' twice", go_name_text(owner).str,
                       go_name_text(attr->name).str);
        GO_REQUIRE(c->function || !attr->refers_to,
                   "attribute '%s' of '%s' refers to a caller's, but is not in a function",
                   go_name_text(attr->name).str, go_name_text(owner).str);
        for (int g = 0; attr->graphs && g < attr->count; g++) {
            const free_names inner = check_graph(c, &attr->graphs[g], depth + 1);
            for (int i = 0; i < inner.list.count; i++)
                add_free(c, &captured, inner.list.at[i]);
        }
    }
    return captured;
}

static void check_node(checker *c, go_onnx_node *node, int depth)
{
    go_arena *arena = c->model->arena;
    node->label = *node->name ? node->name : go_format(arena, "%s#%d", node->op_type, c->n_nodes);
    GO_REQUIRE(++c->n_nodes <= GO_ONNX_MAX_NODES, "it has more than %d nodes", GO_ONNX_MAX_NODES);
    GO_REQUIRE(*node->op_type, "node '%s' names no operator", go_name_text(node->label).str);
    check_domain(c, node);
    const free_names captured = check_attrs(c, &node->attrs, node->label, depth);
    node->captures = (go_onnx_names){ 0 };
    for (int i = 0; i < captured.list.count; i++)
        GO_PUSH(arena, &node->captures, captured.list.at[i].name);
}

/* What a node reads: its inputs, then its captures, then NULL. */
static const char *read_name(const go_onnx_node *node, int i)
{
    if (i < node->inputs.count)
        return node->inputs.at[i];
    i -= node->inputs.count;
    return i < node->captures.count ? node->captures.at[i] : NULL;
}

/* Depth first with a stack of our own, which leaves nodes that are in order as they are. */
static void sort_nodes(checker *c, go_onnx_graph *graph, const go_table *defined)
{
    enum { NEW, OPEN, PLACED };
    const int count = graph->nodes.count;
    const go_onnx_node *nodes = GO_COPY(c->scratch, graph->nodes.at, count);
    int *state = GO_NEW(c->scratch, int, count), *next_read = GO_NEW(c->scratch, int, count);
    int *stack = GO_NEW(c->scratch, int, count);
    for (int root = 0, placed = 0; root < count; root++) {
        int height = 0;
        if (state[root] == NEW)
            stack[height++] = root;
        while (height) {
            const int at = stack[height - 1];
            state[at] = OPEN;
            const char *name = read_name(&nodes[at], next_read[at]++);
            if (!name) {
                state[at] = PLACED;
                graph->nodes.at[placed++] = nodes[at];
                height--;
                continue;
            }
            const int maker = find(defined, name);
            if (maker < 0 || maker == GIVEN)
                continue;
            GO_REQUIRE(state[maker] != OPEN,
                       "the graph has a cycle: node '%s' reads '%s', which depends on it",
                       go_name_text(nodes[at].label).str, go_name_text(name).str);
            if (state[maker] == NEW)
                stack[height++] = maker;
        }
    }
}

static free_names check_graph(checker *c, go_onnx_graph *graph, int depth)
{
    GO_REQUIRE(depth <= GO_ONNX_MAX_NESTING, "its graphs are nested more than %d deep",
               GO_ONNX_MAX_NESTING);
    go_table defined = { 0 };
    define_given(c, graph, &defined);
    for (int n = 0; n < graph->nodes.count; n++) {
        go_onnx_node *node = &graph->nodes.at[n];
        check_node(c, node, depth);
        for (int i = 0; i < node->outputs.count; i++)
            if (*node->outputs.at[i])
                define(c, &defined, node->outputs.at[i], n);
    }
    sort_nodes(c, graph, &defined);

    free_names unknown = { 0 };
    for (int n = 0; n < graph->nodes.count; n++) {
        const go_onnx_node *node = &graph->nodes.at[n];
        const char *name;
        for (int i = 0; (name = read_name(node, i)); i++)
            if (*name && find(&defined, name) < 0)
                add_free(c, &unknown, (free_name){ name, node->label });
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.at[i].name;
        GO_REQUIRE(*name, "an output has no name");
        if (find(&defined, name) < 0)
            add_free(c, &unknown, (free_name){ name, NULL });
    }
    return unknown;
}

static void require_closed(free_names unknown)
{
    if (!unknown.list.count)
        return;
    const free_name first = unknown.list.at[0];
    GO_REQUIRE(first.reader, "nothing defines the output '%s'", go_name_text(first.name).str);
    go_fail(GRAPHOPT_ERR_INVALID, "node '%s' reads '%s', which nothing defines",
            go_name_text(first.reader).str, go_name_text(first.name).str);
}

/* Two hashes of a function's three names, so that looking one up needs no memory. */
typedef struct function_key {
    uint64_t hash[2];
} function_key;

static function_key key_of(const char *domain, const char *name, const char *overload)
{
    const char *parts[] = { domain, name, overload };
    function_key key = { { 1, 2 } };
    for (int h = 0; h < GO_COUNT(key.hash); h++)
        for (int i = 0; i < GO_COUNT(parts); i++)
            key.hash[h] = go_hash(key.hash[h], parts[i], strlen(parts[i]) + 1);
    return key;
}

const go_onnx_function *go_onnx_find_function(const go_onnx_model *model, const go_onnx_node *call)
{
    if (!model->functions.count)
        return NULL;
    const function_key key = key_of(call->domain, call->op_type, call->overload);
    const int index = go_table_get(&model->function_index, &key, sizeof key);
    return index < 0 ? NULL : &model->functions.at[index];
}

static void check_functions(checker *c)
{
    go_onnx_model *model = c->model;
    model->function_index = (go_table){ 0 };
    for (int i = 0; i < model->functions.count; i++) {
        go_onnx_function *function = c->function = &model->functions.at[i];
        const function_key key = key_of(function->domain, function->name, function->overload);
        int *index = go_table_at(model->arena, &model->function_index, &key, sizeof key);
        GO_REQUIRE(*index < 0, "function '%s' is defined twice", go_name_text(function->name).str);
        *index = i;
        check_attrs(c, &function->defaults, function->name, 0);
        require_closed(check_graph(c, &function->body, 0));
    }
}

/* The size of a graph once every call is written out. For a function, `depth` is 0 until it has
 * been measured, and -1 meanwhile. */
typedef struct extent {
    int64_t nodes, depth;
} extent;

static extent measure(const go_onnx_model *model, const go_onnx_graph *graph, extent *functions,
                      int depth);

static void include(extent *whole, extent part)
{
    whole->nodes += part.nodes;
    whole->depth = go_max(whole->depth, part.depth + 1);
    GO_REQUIRE(whole->nodes <= GO_ONNX_MAX_NODES,
               "it has more than %d nodes once its functions are written out", GO_ONNX_MAX_NODES);
}

static void measure_attrs(const go_onnx_model *model, const go_onnx_attrs *attrs, extent *functions,
                          int depth, extent *whole)
{
    for (int a = 0; a < attrs->count; a++)
        for (int g = 0; attrs->at[a].graphs && g < attrs->at[a].count; g++)
            include(whole, measure(model, &attrs->at[a].graphs[g], functions, depth + 1));
}

static extent measure_function(const go_onnx_model *model, const go_onnx_function *function,
                               extent *functions, int depth)
{
    extent *known = &functions[function - model->functions.at];
    GO_REQUIRE(known->depth >= 0, "function '%s' calls itself", go_name_text(function->name).str);
    if (!known->depth) {
        known->depth = -1;
        extent whole = measure(model, &function->body, functions, depth);
        measure_attrs(model, &function->defaults, functions, depth, &whole);
        *known = whole;
    }
    return *known;
}

static extent measure(const go_onnx_model *model, const go_onnx_graph *graph, extent *functions,
                      int depth)
{
    extent whole = { graph->nodes.count, 1 };
    for (int n = 0; n < graph->nodes.count && depth <= GO_ONNX_MAX_NESTING; n++) {
        const go_onnx_function *function = go_onnx_find_function(model, &graph->nodes.at[n]);
        if (function)
            include(&whole, measure_function(model, function, functions, depth + 1));
        measure_attrs(model, &graph->nodes.at[n].attrs, functions, depth, &whole);
    }
    GO_REQUIRE(depth + whole.depth - 1 <= GO_ONNX_MAX_NESTING,
               "its graphs and function calls are nested more than %d deep", GO_ONNX_MAX_NESTING);
    return whole;
}

void go_onnx_check(go_onnx_model *model)
{
    checker c = { .model = model, .scratch = go_arena_new() };
    require_closed(check_graph(&c, &model->graph, 0));
    check_functions(&c);
    extent *functions = GO_NEW(c.scratch, extent, model->functions.count);
    measure(model, &model->graph, functions, 0);
    for (int i = 0; i < model->functions.count; i++)
        measure_function(model, &model->functions.at[i], functions, 0);
    go_arena_free(c.scratch);
}
