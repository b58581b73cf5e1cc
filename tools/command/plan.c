/* graphopt MODEL: the summary, and the files that can be made without running anything. */
#include <string.h>

#include "backends/cuda/cuda.h"
#include "report/format.h"
#include "report/saved.h"
#include "report/step.h"
#include "session/export.h"
#include "subject.h"

/* Each operator's weight is its count in one of the two graphs, and its count is that in both. */
static void tally_ops(go_tally *ops, const go_onnx_graph *graph, double weight)
{
    for (int i = 0; i < graph->nodes.count; i++)
        go_tally_add(ops, go_name_text(graph->nodes.at[i].op_type).str, weight);
}

static void add_count_row(go_grid *grid, const char *name, int before, int after)
{
    GO_GRID_ROW(grid, name, go_format(grid->arena, "%d", before),
                go_format(grid->arena, "%d", after),
                before == after ? "" : go_format(grid->arena, "%+d", after - before));
}

static void report_export(const subject *s, const go_onnx_model *written)
{
    go_arena *arena = s->arena;
    go_tally ops = { .arena = arena };
    tally_ops(&ops, &s->model->graph, 1);
    tally_ops(&ops, &written->graph, 0);
    const int *order = go_tally_heaviest_first(&ops);
    json_t *root = go_json_new(arena);
    go_json_put_string(root, "model", file_name(s->path));
    go_json_put_int(root, "input_nodes", s->model->graph.nodes.count);
    go_json_put_int(root, "output_nodes", written->graph.nodes.count);
    json_t *counts = go_json_put(root, "operators", json_object());
    go_grid grid = { arena, "lrrr" };
    GO_GRID_ROW(&grid, "Operator", "Before", "After", "");
    for (int i = 0; i < ops.items.count; i++) {
        const go_tally_item *op = &ops.items.at[order[i]];
        const int before = (int)op->weight, after = op->count - before;
        add_count_row(&grid, op->phrase, before, after);
        json_t *entry = go_json_put(counts, op->phrase, json_object());
        go_json_put_int(entry, "before", before);
        go_json_put_int(entry, "after", after);
    }
    add_count_row(&grid, "All", s->model->graph.nodes.count, written->graph.nodes.count);
    go_text table = { .arena = arena };
    go_grid_print(&table, &grid, 0);
    if (s->given->json)
        print_json(arena, root);
    else if (!count_printed(s->given))
        print(go_text_string(&table));
}

/* The file keeps the model's symbolic dimensions, and is priced for no machine. */
static void export_model(const subject *s, bool alone)
{
    const options *given = s->given;
    if (is_stdout(given->output))
        fail_usage("'-o' needs a file to write the model to");
    if (alone && (given->shapes.count || given->dims.count))
        say("'-o' keeps the model's own dimensions; '--shape' and '--dim' apply only to plans");
    const go_export_options wanted = { given->opset, s->settings->engine.search };
    const go_onnx_model *written = go_export(s->arena, s->model, &wanted);
    go_onnx_save(written, given->output);
    if (alone || !given->json)
        report_export(s, written);
    tell_written(given, given->output);
}

static void save_plan(const subject *s, const go_report *report, const go_planned *planned)
{
    if (s->model && !planned->runnable) {
        go_engine_new(s->arena, s->model, s->target,
                      &s->settings->engine); /* Names unknown operators. */
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "cannot save one plan for '%s', whose shapes or branches depend on its data",
                go_name_text(s->path).str);
    }
    go_report_save_plan(report, s->given->save_plan);
    tell_written(s->given, s->given->save_plan);
}

static void plan_model(subject *s)
{
    const options *given = s->given;
    if (given->dump_cuda && subject_target(s)->backend != &go_cuda_backend)
        fail_usage("'--dump-cuda' needs a GPU to plan for, such as '--target %s'",
                   go_cuda_profile_names[0]);
    go_planned planned;
    const go_report *report = subject_plan(s, &planned);
    if (given->focus)
        go_report_find_node(report,
                            given->focus); /* A wrong name fails before anything is printed. */
    if (given->json)
        print(go_report_json(s->arena, report));
    else if (!count_printed(given))
        print(go_report_summary(s->arena, report, use_colour()));
    write_diagrams(s, report, &planned);
    if (given->dump_cuda) {
        const int count = go_cuda_dump(s->target, report->plan, given->dump_cuda);
        tell(given, "Wrote %s to %s", go_count_text(count, "kernel").str,
             go_name_text(given->dump_cuda).str);
    }
    if (given->save_plan)
        save_plan(s, report, &planned);
}

int command_plan(go_arena *arena, const options *given)
{
    subject *s = subject_open(arena, given, given->operands.at[0]);
    const bool needs_plan = !given->output || given->dump_dot || given->dump_egraph ||
                            given->dump_cuda || given->save_plan;
    if (needs_plan)
        plan_model(s);
    if (given->output)
        export_model(s, !needs_plan);
    return 0;
}
