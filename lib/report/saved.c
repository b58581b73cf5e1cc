#include "report/saved.h"

void go_report_save_plan(const go_report *report, const char *path)
{
    go_arena *arena = go_arena_new();
    go_saved_node *nodes = GO_NEW(arena, go_saved_node, report->nodes.count);
    for (int i = 0; i < report->nodes.count; i++) {
        const go_report_node *node = &report->nodes.at[i];
        nodes[i] = (go_saved_node){ node->label, node->op, node->scope };
    }
    const go_saved_plan saved = { .name = report->name,
                                  .device = report->target->backend->name,
                                  .inputs = report->inputs.at,
                                  .outputs = report->outputs.at,
                                  .nodes = nodes,
                                  .n_nodes = report->nodes.count,
                                  .plan = report->plan };
    go_plan_save(&saved, path);
    go_arena_free(arena);
}

static go_report *report_of(go_arena *arena, go_bytes file, go_target_options options)
{
    const go_saved_plan *saved = go_plan_read(arena, file, true);
    if (!options.device && !options.profile)
        options.device = saved->device;
    const go_target *target = go_target_open(arena, &options);
    const go_plan *plan = go_plan_bind(arena, saved->plan, target);

    go_report *report = go_report_of_plan(arena, saved->name, plan, target);
    for (int i = 0; i < saved->n_nodes; i++) {
        const go_saved_node *node = &saved->nodes[i];
        GO_PUSH(arena, &report->nodes, (go_report_node){ node->label, node->op, node->scope });
    }
    for (int i = 0; i < plan->inputs.count; i++)
        GO_PUSH(arena, &report->inputs, saved->inputs[i]);
    for (int i = 0; i < plan->outputs.count; i++)
        GO_PUSH(arena, &report->outputs, saved->outputs[i]);
    return report;
}

go_report *go_report_load_plan(go_arena *arena, const char *path, const go_target_options *options)
{
    const go_bytes file = go_file_map(arena, path);
    go_report *volatile report = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        report = report_of(arena, file, *options);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK)
        go_fail(status, "cannot load the plan '%s': %s", go_name_text(path).str, go_last_error());
    return report;
}
