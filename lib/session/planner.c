/* From a graph, or a whole model, to its plan. */
#include "session/engine.h"
#include "session/widen.h"

go_planned go_plan_graph(go_arena *arena, go_arena *scratch, go_graph *graph,
                         const go_target *target, const go_engine_options *options)
{
    go_planned planned = { .graph = go_widen(scratch, graph), .runnable = true };
    planned.search = go_search_run(scratch, planned.graph, target, &options->search);
    planned.plan = go_search_plan(arena, planned.search);
    return planned;
}

go_planned go_plan_model(go_arena *arena, const go_onnx_model *model, const go_type *types,
                         int n_types, const go_target *target, const go_engine_options *options)
{
    const go_lowered *lowered = go_lower(go_graph_new(arena), model, types, n_types);
    bool runnable = true;
    for (int i = 0; i < model->graph.nodes.count; i++)
        runnable &= lowered->fate[i] == GO_LOWERED || lowered->fate[i] == GO_DEAD;
    go_engine_options given = options ? *options : (go_engine_options){ 0 };
    given.tune &= runnable;
    go_planned planned = go_plan_graph(arena, arena, lowered->graph, target, &given);
    planned.lowered = lowered;
    planned.runnable = runnable;
    return planned;
}
