#include "session/export.h"

#include <string.h>

#include "onnx/export/opset.h"
#include "rewrite/saturate.h"
#include "session/export/ways.h"

static void forget_defaults(go_onnx_graph *graph, void *unused)
{
    (void)unused;
    graph->defaults.count = 0;
}

/* Before IR version 4 every weight had to be an input too, and none could be overridden. */
static void update_ir_version(go_onnx_model *model)
{
    if (model->ir_version < 4) {
        go_onnx_each_graph(&model->graph, forget_defaults, NULL);
        model->ir_version = 4;
    }
}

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

/* A lowered graph's outputs must be tensors, and a model's need not be. So what is lowered is a
 * copy that ends in an unknown operator, which reads them all. */
static go_lowered *lower(go_arena *arena, const go_onnx_model *model)
{
    go_onnx_model *copy = go_onnx_copy(arena, model);
    go_onnx_graph *source = &copy->graph;
    go_onnx_names outputs = { 0 };
    for (int i = 0; i < source->outputs.count; i++) {
        GO_PUSH(arena, &outputs, source->outputs.at[i].name);
        GO_PUSH(arena, &source->value_info, source->outputs.at[i]);
    }
    const char *end = "\1end";
    go_onnx_add_node(arena, source, end, end, outputs.at, outputs.count, &end, 1);
    source->outputs.count = 0;
    go_onnx_add_value(arena, &source->outputs, end, GO_NO_DTYPE, -1, NULL);
    if (!go_onnx_opset_version(&copy->opsets, ""))
        go_onnx_set_opset(copy, "", 1);
    go_onnx_check(copy);

    go_graph *graph = go_graph_new(arena);
    go_type *types = GO_NEW(arena, go_type, go_feed_count(source));
    for (int i = 0; i < go_feed_count(source); i++)
        types[i] = feed_type(graph->dims, source, i);
    return go_lower(graph, copy, types, go_feed_count(source));
}

/* Raising the opset adds nodes, so one that the user named is found again by what it makes. */
static go_search_options renumbered(go_arena *arena, go_search_options options,
                                    const go_onnx_graph *old, const go_onnx_graph *now)
{
    go_named_at *disabled = GO_COPY(arena, options.disabled, options.n_disabled);
    for (int i = 0; i < options.n_disabled; i++) {
        const int source = options.disabled[i].source;
        const go_onnx_names *made = source == GO_NONE ? NULL : &old->nodes.at[source].outputs;
        for (int n = 0; made && made->count && n < now->nodes.count; n++)
            if (now->nodes.at[n].outputs.count &&
                strcmp(now->nodes.at[n].outputs.at[0], made->at[0]) == 0)
                disabled[i].source = n;
    }
    options.disabled = disabled;
    return options;
}

typedef struct calls {
    const go_onnx_model *model;
    bool *called;
} calls;

static void mark_calls(go_onnx_graph *graph, void *context)
{
    const calls *c = context;
    for (int n = 0; n < graph->nodes.count; n++) {
        const go_onnx_function *function = go_onnx_find_function(c->model, &graph->nodes.at[n]);
        const ptrdiff_t f = function ? function - c->model->functions.at : 0;
        if (!function || c->called[f])
            continue;
        c->called[f] = true;
        go_onnx_each_graph(&c->model->functions.at[f].body, mark_calls, context);
        for (int a = 0; a < function->defaults.count; a++)
            for (int g = 0; function->defaults.at[a].graphs && g < function->defaults.at[a].count;
                 g++)
                go_onnx_each_graph(&function->defaults.at[a].graphs[g], mark_calls, context);
    }
}

static void drop_unused_functions(go_arena *scratch, go_onnx_model *model)
{
    calls c = { model, GO_NEW(scratch, bool, model->functions.count) };
    go_onnx_each_graph(&model->graph, mark_calls, &c);
    int kept = 0;
    for (int f = 0; f < model->functions.count; f++)
        if (c.called[f])
            model->functions.at[kept++] = model->functions.at[f];
    model->functions.count = kept;
}

go_onnx_model *go_export(go_arena *arena, const go_onnx_model *model,
                         const go_export_options *options)
{
    go_arena *scratch = go_arena_new();
    go_onnx_model *out = go_onnx_copy(arena, model);
    update_ir_version(out);
    if (out->graph.defaults.count)
        go_log(
            "%d initializers are also inputs, which a caller may override, so they are not folded",
            out->graph.defaults.count);
    if (options->opset && options->opset != go_onnx_opset_version(&out->opsets, ""))
        go_raise_opset(out, lower(scratch, out), options->opset);

    const go_lowered *lowered = lower(scratch, out);
    const go_onnx_model source = *out;
    go_ways ways = {
        .exporter = { scratch, lowered->graph, go_onnx_opset_version(&out->opsets, "") },
        .model = &source,
        .lowered = lowered,
        .egraph = go_egraph_new(scratch, lowered->graph),
    };
    const go_search_options search =
        renumbered(scratch, options->search, &model->graph, &out->graph);
    if (!search.plain)
        go_saturate(ways.egraph, &search);
    go_ways_choose(&ways, search.plain);
    go_ways_emit(&ways, arena, &out->graph);
    drop_unused_functions(scratch, out);
    go_onnx_check(out);
    go_arena_free(scratch);
    return out;
}
