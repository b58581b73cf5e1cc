/* The search's answers about one kernel, put into words. */
#include <math.h>
#include <string.h>

#include "report/explainer.h"
#include "report/format.h"
#include "report/step.h"

enum { MOST_ON_A_SIDE = 4 }; /* Each boundary takes an extraction. */

const char *go_quoted_node(const go_explainer *e, int node)
{
    return go_format(e->arena, "'%s'", go_tail_text(e->report->nodes.at[node].label, 44).str);
}

const char *go_plan_cost_text(const go_explainer *e, double plan_ns)
{
    const double now_ns = e->report->plan->predicted_ns;
    return go_format(e->arena, "%s (%s)", go_time_text(plan_ns).str,
                     go_change_text(plan_ns - now_ns).str);
}

int go_alternatives_for(const go_explainer *e, int node, go_alternative **alternatives)
{
    const int count = go_search_alternatives(e->arena, e->search, node, alternatives);
    for (int i = 0; i < count; i++) {
        (*alternatives)[i].kernel_ns *= e->pieces;
        (*alternatives)[i].plan_ns *= e->pieces;
    }
    return count;
}

static go_reason reason_of(const go_explainer *e, go_apart apart)
{
    go_arena *arena = e->arena;
    const double plan_ns = apart.plan_ns * e->pieces;
    switch (apart.reason) {
    case GO_APART_DEARER:
        return (go_reason){ "dearer",
                            go_format(arena,
                                      "one kernel for both is on offer, but the plan would take %s",
                                      go_plan_cost_text(e, plan_ns)),
                            plan_ns };
    case GO_APART_OUTPUT:
        return (go_reason){ "output", "the value between them is an output of the graph", plan_ns };
    case GO_APART_SECOND_READER:
        return (go_reason){
            "second-reader",
            go_format(arena, "%s reads the value too", go_quoted_node(e, apart.other)), plan_ns
        };
    case GO_APART_OPTION:
        return (go_reason){ "option", "-O0 or --disable rules it out", plan_ns };
    case GO_APART_GUARD:
        return (go_reason){ "guard", "one of them cannot be part of a fused program", plan_ns };
    case GO_APART_BUDGET:
        return (go_reason){ "budget", "the fused program would be too long", plan_ns };
    default:
        return (go_reason){
            "no-kernel",
            go_format(arena, "no %s kernel joins them", e->report->target->backend->name), plan_ns
        };
    }
}

/* For each node, the nodes in kernels whose values it reads, perhaps through free views. */
static go_set *find_makers(const go_explainer *e)
{
    const go_onnx_graph *graph = &e->report->model->graph;
    go_set *makers = GO_NEW(e->arena, go_set, graph->nodes.count);
    go_table node_of = { 0 };
    for (int i = 0; i < graph->nodes.count; i++) {
        const go_onnx_node *node = &graph->nodes.at[i];
        if (e->report->nodes.at[i].constant || e->report->lowered->fate[i] == GO_DEAD)
            continue;
        go_set *parts = GO_NEW(e->arena, go_set, node->inputs.count);
        for (int k = 0; k < node->inputs.count; k++) {
            const int from = go_table_get(&node_of, node->inputs.at[k], strlen(node->inputs.at[k]));
            if (from >= 0)
                parts[k] = e->step_of[from] == GO_NONE ? makers[from] : go_set_of(e->arena, from);
        }
        makers[i] = go_set_union_all(e->arena, parts, node->inputs.count);
        for (int k = 0; k < node->outputs.count; k++)
            if (*node->outputs.at[k])
                *go_table_at(e->arena, &node_of, node->outputs.at[k], strlen(node->outputs.at[k])) =
                    i;
    }
    return makers;
}

go_boundaries go_boundaries_of(const go_explainer *e, int step)
{
    const go_set inside = e->report->plan->steps.at[step].sources;
    const go_set *makers = find_makers(e);
    go_boundaries found = { 0 };
    go_table neighbours = { 0 };
    int on_side[2] = { 0 };
    for (int reader = 0; reader < e->report->nodes.count; reader++) {
        for (int k = makers[reader].count - 1; k >= 0 && e->step_of[reader] != GO_NONE; k--) {
            const int maker = makers[reader].at[k];
            const bool reads_in = go_set_has(inside, reader);
            const int neighbour = e->step_of[reads_in ? maker : reader];
            if (reads_in == go_set_has(inside, maker) || on_side[reads_in] == MOST_ON_A_SIDE ||
                go_table_get(&neighbours, &neighbour, sizeof neighbour) >= 0)
                continue;
            const go_apart apart = go_search_why_apart(e->search, maker, reader);
            if (apart.reason == GO_APART_NOT)
                continue;
            *go_table_at(e->arena, &neighbours, &neighbour, sizeof neighbour) = 1;
            on_side[reads_in]++;
            GO_PUSH(e->arena, &found, (go_boundary){ maker, reader, reason_of(e, apart) });
        }
    }
    return found;
}

/* Who gave the reorder its data, or with `forward`, who takes it. */
static const char *other_end(const go_explainer *e, int step, bool forward)
{
    const go_report *report = e->report;
    for (int i = 0; i < report->plan->edges.count; i++) {
        const go_edge *edge = &report->plan->edges.at[i];
        const int other = forward ? edge->to : edge->from;
        if ((forward ? edge->from : edge->to) != step)
            continue;
        if (other < 0) {
            const char *name = forward ? go_report_output_name(e->arena, report, -1 - other)
                                       : go_report_input_name(e->arena, report, -1 - other);
            return go_format(e->arena, "%s '%s'", forward ? "output" : "input",
                             go_tail_text(name, 32).str);
        }
        const int node = go_step_source(report, &report->plan->steps.at[other]);
        return node == GO_NONE ? go_format(e->arena, "kernel %d", other) : go_quoted_node(e, node);
    }
    return "a constant";
}

go_reason go_reason_for_reorder(const go_explainer *e, int step)
{
    const go_step *at = &e->report->plan->steps.at[step];
    const double plan_ns = go_search_cost_without_reorder(e->search, at->value) * e->pieces;
    const char *copies = go_format(e->arena, "it copies %s to %s, for %s",
                                   other_end(e, step, false), at->layout, other_end(e, step, true));
    if (isinf(plan_ns))
        return (go_reason){ "needed", go_format(e->arena, "%s; no plan does without it", copies),
                            plan_ns };
    return (go_reason){ "dearer",
                        go_format(e->arena, "%s; without it the plan would take %s", copies,
                                  go_plan_cost_text(e, plan_ns)),
                        plan_ns };
}

static bool makes_only_views(const go_explainer *e, int node)
{
    const go_graph *graph = e->report->lowered->graph;
    for (go_id id = 0; id < graph->nodes.count; id++) {
        const go_node *made = go_node_of(graph, id);
        if (made->rule == GO_NONE && !made->constant && go_set_has(made->sources, node) &&
            go_ops[made->op].kind != GO_VIEW && made->op != GO_OP_CONCAT)
            return false;
    }
    return true;
}

go_reason go_reason_for_no_kernel(const go_explainer *e, int node)
{
    if (e->report->lowered->fate[node] == GO_DEAD)
        return (go_reason){ "dead", "no output needs it", INFINITY };
    if (e->report->nodes.at[node].constant)
        return (go_reason){ "constant", "its value is known before any run", INFINITY };
    if (makes_only_views(e, node))
        return (go_reason){ "view",
                            "it moves no data, and only changes where kernels read or write",
                            INFINITY };
    return (go_reason){ "rewritten", "a rule found that the plan needs nothing of it", INFINITY };
}
