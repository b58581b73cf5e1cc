#include "report/saved.h"

#include <sys/stat.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/runtime/packed_file.h"

static const char *packed_path(go_arena *arena, const char *path)
{
    return go_format(arena, "%s.packed", path);
}

/* They are packed for the plan as it will be loaded, so it is read back. */
static void save_packed_weights(const go_target *target, const char *path)
{
    struct stat info;
    if (target->backend != &go_cpu_backend || stat(path, &info) || !S_ISREG(info.st_mode))
        return;
    go_arena *arena = go_arena_new();
    const go_saved_plan *saved = go_plan_read(arena, go_file_map(arena, path), true);
    go_cpu_packed_file_save(target, go_plan_bind(arena, saved->plan, target), saved->checksum,
                            packed_path(arena, path));
    go_arena_free(arena);
}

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
    save_packed_weights(report->target, path);
}

static go_report *report_of(go_arena *arena, const char *path, go_bytes file,
                            go_target_options options)
{
    const go_saved_plan *saved = go_plan_read(arena, file, true);
    if (!options.device && !options.profile)
        options.device = saved->device;
    const go_target *target = go_target_open(arena, &options);
    const go_plan *plan = go_plan_bind(arena, saved->plan, target);
    if (target->backend == &go_cpu_backend)
        go_cpu_packed_file_open(arena, target, plan, saved->checksum, packed_path(arena, path));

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
        report = report_of(arena, path, file, *options);
    const graphopt_status status = go_leave(&frame);
    go_mapping_check(go_mapping_of(file.at));
    if (status != GRAPHOPT_OK)
        go_fail(status, "cannot load the plan '%s': %s", go_name_text(path).str, go_last_error());
    return report;
}
