/* Walks nodes: looks up their inputs, calls their importers, and inlines functions and subgraphs.
 */
#include "onnx/import/driver.h"

#include <string.h>

#include "onnx/import/schema.h"
#include "onnx/import/tiny.h"

enum { MOST_INLINED = 1 << 22 }; /* Functions that each call the next twice grow without bound. */

go_value go_sequence_new(go_store *store, const go_id *items, int count)
{
    go_arena *arena = store->graph->arena;
    const go_ints sequence = { GO_COPY(arena, items, count), count, count };
    GO_PUSH(arena, &store->sequences, sequence);
    return GO_FIRST_SEQUENCE - (store->sequences.count - 1);
}

go_ints go_sequence_items(const go_store *store, go_value sequence)
{
    return store->sequences.at[GO_FIRST_SEQUENCE - sequence];
}

go_scope *go_scope_new(go_arena *arena, go_scope *outer, const go_onnx_graph *graph,
                       go_context context)
{
    go_scope *scope = GO_NEW(arena, go_scope, 1);
    *scope = (go_scope){ .outer = outer, .graph = graph, .context = context };
    for (int i = 0; i < graph->initializers.count; i++) {
        const char *name = graph->initializers.at[i].name;
        *go_table_at(arena, &scope->initializers, name, strlen(name)) = i;
    }
    return scope;
}

void go_bind(go_driver *driver, go_scope *scope, const char *name, go_value value)
{
    if (*name)
        *go_table_at(driver->arena, &scope->values, name, strlen(name)) = value;
}

static go_value initializer_value(go_driver *driver, const go_onnx_tensor *tensor)
{
    go_graph *graph = driver->store.graph;
    const go_dtype dtype = tensor->type.dtype;
    const bool tiny = go_tiny_of(dtype) && tensor->data;
    if (!go_dtype_bytes(dtype) && !tiny)
        return GO_FOREIGN;
    const go_set sources = graph->sources;
    graph->sources = (go_set){ 0 };
    const go_value value =
        tiny ? go_tiny_value(
                   go_decode_tiny(&(go_import){ graph, graph->dims, driver->arena }, tensor), dtype)
             : go_const_borrowed(graph, &tensor->type, tensor->data, tensor->mapped);
    graph->sources = sources;
    return value;
}

go_value go_look_up(go_driver *driver, go_scope *scope, const char *name)
{
    const size_t length = strlen(name);
    for (; scope && length; scope = scope->outer) {
        go_value value = go_table_get(&scope->values, name, length);
        if (value != GO_NONE)
            return value;
        const int initializer = go_table_get(&scope->initializers, name, length);
        if (initializer >= 0) {
            value = initializer_value(driver, &scope->graph->initializers.at[initializer]);
            go_bind(driver, scope, name, value);
            return value;
        }
    }
    return GO_NONE;
}

static void mark_names(go_arena *arena, go_table *needed, const go_onnx_names *names)
{
    for (int i = 0; i < names->count; i++)
        *go_table_at(arena, needed, names->at[i], strlen(names->at[i])) = 1;
}

bool *go_live_nodes(go_arena *arena, const go_onnx_graph *graph)
{
    bool *live = GO_NEW(arena, bool, graph->nodes.count);
    go_arena *scratch = go_arena_new();
    go_table needed = { 0 };
    for (int i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.at[i].name;
        *go_table_at(scratch, &needed, name, strlen(name)) = 1;
    }
    for (int i = graph->nodes.count - 1; i >= 0; i--) {
        const go_onnx_node *node = &graph->nodes.at[i];
        for (int j = 0; j < node->outputs.count; j++) {
            const char *name = node->outputs.at[j];
            live[i] |= *name && go_table_get(&needed, name, strlen(name)) > 0;
        }
        if (live[i]) {
            mark_names(scratch, &needed, &node->inputs);
            mark_names(scratch, &needed, &node->captures);
        }
    }
    go_arena_free(scratch);
    return live;
}

static _Noreturn void leave(go_driver *driver, go_fate fate, const char *why)
{
    driver->fate = fate;
    driver->why = why;
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "%s", why ? why : "a value is needed from a run");
}

void go_needs_run(go_driver *driver)
{
    leave(driver, GO_NEEDS_RUN, NULL);
}

/* The node, with the values that the function's caller gives to its attributes. */
static const go_onnx_node *resolve(go_arena *arena, const go_onnx_node *node, go_onnx_attrs given)
{
    bool refers = false;
    for (int i = 0; i < node->attrs.count; i++)
        refers |= node->attrs.at[i].refers_to != NULL;
    if (!refers)
        return node;
    const go_onnx_node caller = { .attrs = given };
    go_onnx_node *copy = GO_COPY(arena, node, 1);
    copy->attrs = (go_onnx_attrs){ 0 };
    for (int i = 0; i < node->attrs.count; i++) {
        const go_onnx_attr *attr = &node->attrs.at[i];
        const go_onnx_attr *value =
            attr->refers_to ? go_onnx_find_attr(&caller, attr->refers_to) : attr;
        if (value) {
            GO_PUSH(arena, &copy->attrs, *value);
            copy->attrs.at[copy->attrs.count - 1].name = attr->name;
        }
    }
    return copy;
}

static void lower_node(go_driver *driver, go_scope *scope, const go_onnx_node *node);

static const go_value *lower_scope(go_driver *driver, go_scope *scope, const go_value *in, int n_in)
{
    const go_onnx_graph *graph = scope->graph;
    const go_onnx_node *holder = driver->inner;
    for (int i = 0; i < n_in; i++)
        go_bind(driver, scope, graph->inputs.at[i].name, in[i]);
    const bool *live = go_live_nodes(driver->arena, graph);
    for (int i = 0; i < graph->nodes.count; i++)
        if (live[i])
            lower_node(driver, scope, &graph->nodes.at[i]);
    go_value *out = GO_NEW(driver->arena, go_value, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++)
        out[i] = go_look_up(driver, scope, graph->outputs.at[i].name);
    driver->inner = holder;
    return out;
}

const go_value *go_inline(go_import *im, const go_onnx_graph *graph, const go_value *in, int n_in)
{
    GO_REQUIRE(graph->inputs.count == n_in, "its subgraph has %d inputs, and must have %d",
               graph->inputs.count, n_in);
    go_scope *outer = im->state->scope;
    return lower_scope(im->state->driver, go_scope_new(im->arena, outer, graph, outer->context), in,
                       n_in);
}

const go_value *go_try_inline(go_import *im, const go_onnx_graph *graph, const go_value *in,
                              int n_in)
{
    go_driver *driver = im->state->driver;
    const go_driver before = *driver;
    const go_value *volatile out = NULL;
    driver->builder = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        out = go_inline(im, graph, in, n_in);
    const graphopt_status status = go_leave(&frame);
    driver->builder = before.builder;
    driver->n_questions = before.n_questions;
    driver->inner = before.inner;
    driver->fate = before.fate;
    if (status != GRAPHOPT_OK && status != GRAPHOPT_ERR_INVALID &&
        status != GRAPHOPT_ERR_UNSUPPORTED)
        go_fail(status, "%s", go_last_error());
    return out;
}

static void import_function(go_import *im, const go_onnx_function *function)
{
    const go_onnx_graph *body = &function->body;
    GO_REQUIRE(im->n_in <= body->inputs.count && im->n_out <= body->outputs.count,
               "the function has only %d inputs and %d outputs", body->inputs.count,
               body->outputs.count);
    go_context context = { &function->opsets };
    for (int i = 0; i < im->state->node->attrs.count; i++)
        GO_PUSH(im->arena, &context.attrs, im->state->node->attrs.at[i]);
    for (int i = 0; i < function->defaults.count; i++)
        if (!go_has_attr(im, function->defaults.at[i].name))
            GO_PUSH(im->arena, &context.attrs, function->defaults.at[i]);
    const go_value *out = lower_scope(
        im->state->driver, go_scope_new(im->arena, NULL, body, context), im->state->in, im->n_in);
    for (int i = 0; i < im->n_out; i++)
        go_out_value(im, i, out[i]);
}

static void import_hosted(go_import *im)
{
    go_id *in = GO_NEW(im->arena, go_id, im->n_in);
    for (int i = 0; i < im->n_in; i++)
        in[i] = go_has_in(im, i) ? go_in(im, i) : GO_NONE;
    const go_ints out = go_part_call(im, (go_call){ GO_CALL_HOST }, in, im->n_in, im->n_out);
    for (int i = 0; i < im->n_out; i++)
        go_out(im, i, out.at[i]);
}

static bool is_untyped(const go_driver *driver, go_value value)
{
    return value >= 0 && go_type_of(driver->store.graph, value)->dtype == GO_NO_DTYPE;
}

/* Finds the values of the node's inputs, and leaves it if they or its captures are not to be had.
 */
static const go_value *ready_inputs(go_driver *driver, go_scope *scope, const go_onnx_node *node)
{
    const int n_in = node->inputs.count;
    go_value *in = GO_NEW(driver->arena, go_value, n_in + node->captures.count);
    for (int i = 0; i < n_in + node->captures.count; i++) {
        in[i] =
            go_look_up(driver, scope, i < n_in ? node->inputs.at[i] : node->captures.at[i - n_in]);
        if (in[i] == GO_WAITING || is_untyped(driver, in[i]))
            go_needs_run(driver);
    }
    return in;
}

/* An operator that only rearranges or measures a tiny tensor does so to its numbers. */
static void import_any_type(go_import *im, const go_importer *importer)
{
    const char *name = im->n_in && im->n_out && go_is_tiny(im->state->in[0])
                           ? go_format(im->arena, " %s ", im->op)
                           : NULL;
    const bool moves = name && strstr(" Flatten Reshape Squeeze Transpose Unsqueeze ", name);
    if (!moves && !(name && strstr(" Shape Size ", name))) {
        importer->import(im);
        return;
    }
    go_value *in = GO_COPY(im->arena, im->state->in, im->n_in);
    const go_dtype dtype = go_tiny_dtype(in[0]);
    in[0] = go_tiny_numbers(in[0]);
    im->state->in = in;
    importer->import(im);
    if (moves && go_has_out(im, 0))
        go_out_value(im, 0, go_tiny_value(im->state->out[0], dtype));
}

/* What an importer overlooks must not pass for something that it has followed. */
static void import_wholly(go_import *im, const go_importer *importer)
{
    const go_onnx_attrs *attrs = &im->state->node->attrs;
    import_any_type(im, importer);
    for (int i = 0; i < attrs->count; i++)
        if (!im->state->read[i] && !go_is_annotation(attrs->at[i].name, im->opset) &&
            !go_is_fixed_attr(importer, attrs->at[i].name))
            go_unsupported(im, "the attribute '%s'", attrs->at[i].name);
}

static void lower_node(go_driver *driver, go_scope *scope, const go_onnx_node *node)
{
    go_arena *arena = driver->arena;
    driver->inner = node;
    GO_REQUIRE(++driver->n_inlined <= MOST_INLINED,
               "the model has more than %d nodes once its functions and loops are expanded",
               MOST_INLINED);
    const go_importer *importer = go_find_importer(driver->model, driver->options, node);
    const go_onnx_function *function = importer ? NULL : go_onnx_find_function(driver->model, node);
    const go_part_options *options = driver->options;
    if (!importer && !function && !(options->hosted && options->hosted(options->user, node)))
        leave(driver, GO_UNSUPPORTED,
              go_format(arena, "the operator '%s'", go_operator_name(arena, node)));

    const go_onnx_node *resolved = resolve(arena, node, scope->context.attrs);
    const char *unbuilt =
        importer ? go_unbuilt(arena, importer, resolved, scope->context.opsets) : NULL;
    if (unbuilt)
        leave(driver, GO_UNSUPPORTED, unbuilt);
    const int opset = (int)go_onnx_opset_version(scope->context.opsets, "");
    const char *stray = importer ? go_stray_attr(importer, node, opset) : NULL;
    GO_REQUIRE(!stray, "it has no attribute '%s' in opset %d", go_name_text(stray).str, opset);

    struct go_importing state = { driver,
                                  scope,
                                  resolved,
                                  ready_inputs(driver, scope, node),
                                  GO_NEW(arena, go_value, node->outputs.count),
                                  GO_NEW(arena, bool, node->attrs.count) };
    go_import im = { .graph = driver->store.graph,
                     .dims = driver->store.graph->dims,
                     .arena = arena,
                     .op = node->op_type,
                     .opset = opset,
                     .variant = importer ? importer->variant : 0,
                     .n_in = node->inputs.count,
                     .n_out = node->outputs.count,
                     .state = &state };
    for (int i = 0; i < im.n_out; i++)
        state.out[i] = GO_NONE;
    if (importer)
        import_wholly(&im, importer);
    else if (function)
        import_function(&im, function);
    else
        import_hosted(&im);

    for (int i = 0; i < im.n_out; i++) {
        if (go_has_out(&im, i) && state.out[i] == GO_NONE)
            go_unsupported(&im, "%d outputs", i + 1);
        go_bind(driver, scope, node->outputs.at[i], state.out[i]);
    }
}

/* What leaves the top scope must be a tensor. */
static void require_tensor_outputs(go_driver *driver, const go_onnx_node *node)
{
    const go_onnx_values *outputs = &driver->top->graph->outputs;
    for (int i = 0; i < node->outputs.count; i++) {
        if (!*node->outputs.at[i] || go_look_up(driver, driver->top, node->outputs.at[i]) >= 0)
            continue;
        for (int j = 0; j < outputs->count; j++)
            if (!strcmp(outputs->at[j].name, node->outputs.at[i]))
                leave(driver, GO_UNSUPPORTED,
                      go_format(driver->arena, "%s with an output that is not a tensor",
                                go_operator_name(driver->arena, node)));
    }
}

static _Noreturn void blame(const go_driver *driver, const go_onnx_node *node)
{
    const go_onnx_node *inner = driver->inner;
    const char *within = inner == node ? ""
                                       : go_format(driver->arena, ", within node '%s'",
                                                   go_name_text(node->label).str);
    go_fail(GRAPHOPT_ERR_INVALID, "node '%s' (%s)%s: %s", go_name_text(inner->label).str,
            go_operator_name(driver->arena, inner), within, go_last_error());
}

go_fate go_lower_top_node(go_driver *driver, int node, int source)
{
    go_graph *graph = driver->store.graph;
    const go_onnx_node *top = &driver->top->graph->nodes.at[node];
    graph->sources = go_set_of(graph->arena, source);
    driver->node = node;
    driver->n_questions = 0;
    driver->first_inlined = driver->n_inlined;
    driver->fate = GO_LOWERED;

    go_frame frame;
    GO_TRY (&frame, NULL) {
        lower_node(driver, driver->top, top);
        require_tensor_outputs(driver, top);
    }
    const graphopt_status status = go_leave(&frame);
    if (status == GRAPHOPT_ERR_INVALID)
        blame(driver, top);
    if (status != GRAPHOPT_OK && status != GRAPHOPT_ERR_UNSUPPORTED)
        go_fail(status, "%s", go_last_error());
    if (status == GRAPHOPT_ERR_UNSUPPORTED && driver->fate == GO_LOWERED) {
        driver->fate = GO_UNSUPPORTED; /* A primitive has refused. */
        driver->why = go_format(driver->arena, "%s: %s",
                                go_operator_name(driver->arena, driver->inner), go_last_error());
    }
    return driver->fate;
}
