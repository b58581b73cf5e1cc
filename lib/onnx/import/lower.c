/* Lowering a whole model as one graph, in which what cannot be lowered is opaque. */
#include <string.h>

#include "onnx/import/driver.h"
#include "onnx/import/schema.h"

int go_feed_count(const go_onnx_graph *graph)
{
    return graph->inputs.count + graph->defaults.count;
}

const go_onnx_value *go_feed(const go_onnx_graph *graph, int feed)
{
    return feed < graph->inputs.count ? &graph->inputs.at[feed]
                                      : &graph->defaults.at[feed - graph->inputs.count];
}

go_type go_declared_type(go_dims *dims, const go_onnx_value *value)
{
    if (!go_dtype_bytes(value->dtype) || value->rank < 0)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "'%s' is not declared as a tensor of a known type and rank",
                go_name_text(value->name).str);
    go_type type = { value->dtype, value->rank };
    for (int i = 0; i < value->rank; i++) {
        const go_onnx_dim *dim = &value->dim[i];
        type.dim[i] = dim->size >= 0 ? dim->size
                      : *dim->name   ? go_dim_symbol(dims, dim->name)
                                     : go_dim_unknown(dims);
    }
    return type;
}

typedef struct whole {
    go_driver driver;
    bool known;       /* Every feed's type is. */
    go_table symbols; /* From the name of a feed's dimension to its place in `sizes`. */
    GO_VEC(go_dim) sizes;
    go_table declared; /* From a value's name to its place in `declarations`. */
    GO_VEC(const go_onnx_value *) declarations;
} whole;

static void bind_feed(whole *w, const go_onnx_value *feed, const go_type *type)
{
    go_driver *driver = &w->driver;
    go_bind(driver, driver->top, feed->name, go_input(driver->store.graph, type));
    w->known &= go_type_known(type);
    for (int i = 0; i < type->rank && type->rank == feed->rank; i++) {
        const char *name = feed->dim[i].name;
        if (*name) {
            *go_table_at(driver->arena, &w->symbols, name, strlen(name)) = w->sizes.count;
            GO_PUSH(driver->arena, &w->sizes, type->dim[i]);
        }
    }
}

static void declare(whole *w, const go_onnx_values *values)
{
    for (int i = 0; i < values->count; i++) {
        const go_onnx_value *value = &values->at[i];
        if (!go_dtype_bytes(value->dtype) || value->rank < 0)
            continue;
        *go_table_at(w->driver.arena, &w->declared, value->name, strlen(value->name)) =
            w->declarations.count;
        GO_PUSH(w->driver.arena, &w->declarations, value);
    }
}

static go_type opaque_type(whole *w, const char *name)
{
    const go_type untyped = { GO_NO_DTYPE };
    const int place = go_table_get(&w->declared, name, strlen(name));
    if (place < 0)
        return untyped;
    const go_onnx_value *value = w->declarations.at[place];
    go_type type = go_declared_type(w->driver.store.graph->dims, value);
    for (int i = 0; i < type.rank; i++) {
        const int size = go_table_get(&w->symbols, value->dim[i].name, strlen(value->dim[i].name));
        if (value->dim[i].size < 0 && size >= 0)
            type.dim[i] = w->sizes.at[size];
    }
    return w->known && !go_type_known(&type) ? untyped : type;
}

static void add_operands(go_driver *driver, go_ints *operands, const go_onnx_names *names)
{
    for (int i = 0; i < names->count; i++) {
        go_value value = go_look_up(driver, driver->top, names->at[i]);
        const go_ints tensors = go_is_sequence(value) ? go_sequence_items(&driver->store, value)
                                                      : (go_ints){ &value, value >= 0 };
        for (int j = 0; j < tensors.count; j++)
            GO_PUSH(driver->arena, operands, tensors.at[j]);
    }
}

static void make_opaque(whole *w, int source)
{
    go_driver *driver = &w->driver;
    const go_onnx_node *node = &driver->top->graph->nodes.at[source];
    go_ints operands = { 0 };
    add_operands(driver, &operands, &node->inputs);
    add_operands(driver, &operands, &node->captures);
    for (int i = 0; i < node->outputs.count; i++) {
        const char *name = node->outputs.at[i];
        if (!*name)
            continue;
        const go_type type = opaque_type(w, name);
        go_bind(driver, driver->top, name,
                go_opaque(driver->store.graph, &type, source, i, operands.at, operands.count));
    }
}

/* Copies the tensors among the scope's values to where they outlive it. */
static void keep_name(go_lowered *lowered, const go_scope *scope, const char *name)
{
    const go_value value = go_table_get(&scope->values, name, strlen(name));
    if (value >= 0)
        *go_table_at(lowered->graph->arena, &lowered->names, name, strlen(name)) = value;
}

static void keep_names(go_lowered *lowered, const go_scope *scope)
{
    const go_onnx_graph *source = scope->graph;
    for (int i = 0; i < source->inputs.count; i++)
        keep_name(lowered, scope, source->inputs.at[i].name);
    for (int i = 0; i < source->initializers.count; i++)
        keep_name(lowered, scope, source->initializers.at[i].name);
    for (int i = 0; i < source->nodes.count; i++)
        for (int j = 0; j < source->nodes.at[i].outputs.count; j++)
            keep_name(lowered, scope, source->nodes.at[i].outputs.at[j]);
}

go_lowered *go_lower(go_graph *graph, const go_onnx_model *model, const go_type *types, int n_types)
{
    go_require_known_opsets(model);
    const go_onnx_graph *source = &model->graph;
    const go_part_options options = { 0 };
    go_arena *scratch = go_arena_new();
    whole w = { .driver = { scratch, model, &options, { graph } }, .known = true };
    go_driver *driver = &w.driver;
    driver->top = go_scope_new(scratch, NULL, source, (go_context){ &model->opsets });
    for (int i = 0; i < go_feed_count(source); i++)
        if (i < n_types && go_dtype_bytes(types[i].dtype))
            bind_feed(&w, go_feed(source, i), &types[i]);
        else if (i < source->inputs.count)
            go_bind(driver, driver->top, source->inputs.at[i].name, GO_FOREIGN);
    declare(&w, &source->value_info);
    declare(&w, &source->outputs);

    go_fate *fate = GO_NEW(graph->arena, go_fate, source->nodes.count);
    const char **why = GO_NEW(graph->arena, const char *, source->nodes.count);
    const bool *live = go_live_nodes(scratch, source);
    for (int i = 0; i < source->nodes.count; i++) {
        fate[i] = live[i] ? go_lower_top_node(driver, i, i) : GO_DEAD;
        if (fate[i] == GO_UNSUPPORTED)
            why[i] = go_strdup(graph->arena, driver->why);
        if (fate[i] == GO_UNSUPPORTED || fate[i] == GO_NEEDS_RUN)
            make_opaque(&w, i);
    }
    graph->sources = (go_set){ 0 };
    for (int i = 0; i < source->outputs.count; i++) {
        const char *name = source->outputs.at[i].name;
        const go_value value = go_look_up(driver, driver->top, name);
        if (value < 0)
            go_fail(GRAPHOPT_ERR_UNSUPPORTED, "output '%s' is of a type that is not supported",
                    go_name_text(name).str);
        go_output(graph, value);
    }

    go_lowered *lowered = GO_NEW(graph->arena, go_lowered, 1);
    *lowered = (go_lowered){ graph, fate, why };
    keep_names(lowered, driver->top);
    go_arena_free(scratch);
    return lowered;
}

go_id go_lowered_value(const go_lowered *lowered, const char *name)
{
    return go_table_get(&lowered->names, name, strlen(name));
}
