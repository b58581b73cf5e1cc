/* Predicted beside measured time, kernel by kernel. */
#include <math.h>

#include "base/number.h"
#include "report/format.h"
#include "report/json.h"
#include "report/step.h"

enum { MOST_MISSES = 5 };

static const char *error_text(go_arena *arena, double predicted_ns, double measured_ns)
{
    return measured_ns > 0 ? go_format(arena, "%+.0f%%", 100 * (predicted_ns / measured_ns - 1))
                           : "";
}

/* Work for each nanosecond is billions for each second. */
static const char *rate_text(go_arena *arena, double work, double time_ns)
{
    return work > 0 && time_ns > 0 ? go_format(arena, "%.1f", work / time_ns) : "";
}

static const char *nodes_text(go_arena *arena, const go_report *report, const go_step *step)
{
    const go_short_text name = go_tail_text(go_step_node(arena, report, step).label, 36);
    int n_others = -1;
    for (int i = 0; i < step->sources.count; i++)
        n_others += !go_report_node_at(arena, report, step->sources.at[i]).constant;
    return go_format(arena, n_others > 0 ? "%s +%d" : "%s", name.str, n_others);
}

static void add_kernels(go_text *out, const go_report *report)
{
    go_arena *arena = out->arena;
    const double total_ns = go_report_steps_ns(report);
    go_grid grid = { arena, "rllrrrrrrll" };
    GO_GRID_ROW(&grid, "#", "kernel", "algorithm", "predicted", "measured", "error", "share",
                "GFLOP/s", "GB/s", "bound", "nodes");
    for (int i = 0; i < report->plan->steps.count; i++) {
        const go_step *step = &report->plan->steps.at[i];
        const go_price *price = &step->kernel.price;
        const double time_ns = report->step_ns[i];
        GO_GRID_ROW(&grid, go_format(arena, "%d", i), go_kernel_title(arena, &step->kernel),
                    go_kernel_main_algorithm(arena, &step->kernel),
                    go_time_text(price->cost_ns).str, go_time_text(time_ns).str,
                    error_text(arena, price->cost_ns, time_ns),
                    go_share_text(time_ns, total_ns).str, rate_text(arena, price->flops, time_ns),
                    rate_text(arena, price->bytes, time_ns), go_bound_name(price->bound),
                    nodes_text(arena, report, step));
    }
    go_grid_print(out, &grid, 0);
}

static void add_totals(go_text *out, const go_report *report, bool colour)
{
    go_arena *arena = out->arena;
    go_tally measured = { .arena = arena }, predicted = { .arena = arena },
             flops = { .arena = arena };
    for (int i = 0; i < report->plan->steps.count; i++) {
        const go_kernel *kernel = &report->plan->steps.at[i].kernel;
        const char *family = go_format(arena, "%s, %s", go_kernel_title(arena, kernel),
                                       go_kernel_main_algorithm(arena, kernel));
        go_tally_add(&measured, family, report->step_ns[i]);
        go_tally_add(&predicted, family, kernel->price.cost_ns);
        go_tally_add(&flops, family, kernel->price.flops);
    }
    const int *order = go_tally_heaviest_first(&measured);
    const double total_ns = go_report_steps_ns(report);
    go_grid grid = { arena, "rlrrrrr" };
    GO_GRID_ROW(&grid, "count", "kernel", "predicted", "measured", "error", "share", "GFLOP/s");
    for (int i = 0; i < measured.items.count; i++) {
        const go_tally_item *item = &measured.items.at[order[i]];
        const double predicted_ns = predicted.items.at[order[i]].weight;
        GO_GRID_ROW(&grid, go_format(arena, "%d", item->count), item->phrase,
                    go_time_text(predicted_ns).str, go_time_text(item->weight).str,
                    error_text(arena, predicted_ns, item->weight),
                    go_share_text(item->weight, total_ns).str,
                    rate_text(arena, flops.items.at[order[i]].weight, item->weight));
    }
    go_text_add(out, "\n%s\n", go_styled(arena, colour, GO_BOLD, "By kind of kernel"));
    go_grid_print(out, &grid, 2);
}

static void add_misses(go_text *out, const go_report *report, bool colour)
{
    go_arena *arena = out->arena;
    const int count = report->plan->steps.count;
    double *miss_ns = GO_NEW(arena, double, count);
    for (int i = 0; i < count; i++)
        miss_ns[i] = fabs(report->plan->steps.at[i].kernel.price.cost_ns - report->step_ns[i]);
    const int *order = go_largest_first(arena, miss_ns, count);
    go_grid grid = { arena, "rrlrlll" };
    for (int i = 0; i < go_min(count, MOST_MISSES); i++) {
        const go_step *step = &report->plan->steps.at[order[i]];
        const double predicted_ns = step->kernel.price.cost_ns;
        const double measured_ns = report->step_ns[order[i]];
        GO_GRID_ROW(
            &grid, go_format(arena, "#%d", order[i]), go_time_text(miss_ns[order[i]]).str,
            predicted_ns > measured_ns ? "too high" : "too low",
            error_text(arena, predicted_ns, measured_ns), go_kernel_title(arena, &step->kernel),
            go_kernel_main_algorithm(arena, &step->kernel), nodes_text(arena, report, step));
    }
    go_text_add(out, "\n%s\n", go_styled(arena, colour, GO_BOLD, "Worst predictions"));
    go_grid_print(out, &grid, 2);
}

const char *go_report_timings(go_arena *arena, const go_report *report, bool colour)
{
    if (!report->plan->steps.count)
        return "The plan has no kernels.\n";
    report = go_report_of_one_piece(arena, report);
    go_text out = { .arena = arena };
    add_kernels(&out, report);
    if (report->pieces > 1)
        go_text_add(&out, "Each row is the sum over %d pieces of the batch.\n", report->pieces);
    add_totals(&out, report, colour);
    add_misses(&out, report, colour);
    return go_text_string(&out);
}

static json_t *put_event(json_t *events, const char *phase, const char *name, int track)
{
    json_t *event = go_json_put(events, NULL, json_object());
    go_json_put_string(event, "ph", phase);
    go_json_put_string(event, "name", name);
    go_json_put_int(event, "pid", 1);
    go_json_put_int(event, "tid", track);
    return event;
}

static void put_name(json_t *events, const char *what, int track, const char *name)
{
    json_t *event = put_event(events, "M", what, track);
    go_json_put_string(go_json_put(event, "args", json_object()), "name", name);
}

const char *go_report_trace(go_arena *arena, const go_report *report)
{
    json_t *root = go_json_new(arena);
    json_t *events = go_json_put(root, "traceEvents", json_array());
    put_name(events, "process_name", 0, report->name);
    for (int track = 1; track <= 2; track++) {
        const bool measured = track == 1;
        put_name(events, "thread_name", track, measured ? "measured" : "predicted");
        double start_ns = 0;
        for (int i = 0; i < report->plan->steps.count; i++) {
            const go_kernel *kernel = &report->plan->steps.at[i].kernel;
            const double time_ns = measured ? report->step_ns[i] : kernel->price.cost_ns;
            json_t *event = put_event(events, "X", go_kernel_title(arena, kernel), track);
            go_json_put_real(event, "ts", start_ns / 1e3);
            go_json_put_real(event, "dur", time_ns / 1e3);
            go_json_put_step(arena, event, "args", report, i);
            start_ns += time_ns;
        }
    }
    return go_json_text(arena, root);
}
