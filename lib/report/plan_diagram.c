/* plan.dot: a box for each kernel, shaded by its share of the time. */
#include <string.h>

#include "report/diagram.h"
#include "report/format.h"
#include "report/step.h"

/* One hue, from light to dark, and blue for reorders: they differ for every kind of colour vision.
 */
static const struct shade {
    double below_share;
    const char *fill, *ink, *legend;
} shades[] = {
    { 0.01, "#fff7e6", GO_INK, "< 1%  " },
    { 0.03, "#fee3ab", GO_INK, "< 3%  " },
    { 0.10, "#fdbb63", GO_INK, "< 10%  " },
    { 0.20, "#f08a2c", GO_INK, "< 20%  " },
    { 2.00, "#b84a05", "white", "≥ 20% of the time  " },
};
#define REORDER_FILL "#bfe0f7"
#define REORDER_RULE "#1f6fb2"

/* A step's time, added up over the blocks that its box stands for. */
static double shown_ns(const go_diagram *diagram, int step, int *repeats)
{
    const int f = diagram->outline.fold_of[step];
    const go_fold fold = f == GO_NONE ? (go_fold){ .repeats = 1 } : diagram->outline.folds.at[f];
    double time_ns = 0;
    for (int i = 0; i < fold.repeats; i++)
        time_ns += go_report_step_ns(diagram->report, step + i * fold.period);
    *repeats = fold.repeats;
    return time_ns;
}

static const char *tooltip_of(const go_diagram *diagram, int index)
{
    go_arena *arena = diagram->arena;
    const go_report *report = diagram->report;
    const go_step *step = &report->plan->steps.at[index];
    const go_price *price = &step->kernel.price;
    go_text text = { .arena = arena };
    go_text_add(&text, "Kernel %d: %s, by %s\nPredicted %s, bound by %s\n", index,
                go_kernel_title(arena, &step->kernel), go_kernel_algorithm(&step->kernel).str,
                go_time_text(price->cost_ns).str, go_bound_name(price->bound));
    if (report->step_ns)
        go_text_add(&text, "Measured %s\n", go_time_text(report->step_ns[index]).str);
    const go_tally fused = go_kernel_fused(arena, &step->kernel);
    if (fused.items.count)
        go_text_add(&text, "Fused steps: %s\n", go_tally_text(&fused, ", ", 200));
    go_text_add(&text, "%.4g MFLOP, %s moved\n", price->flops / 1e6,
                go_size_text(price->bytes).str);
    for (int i = 0; i < step->n_rules; i++)
        go_text_add(&text, "%s%s%s", i ? ", " : "Rules: ", go_name_text(step->rules[i]).str,
                    i + 1 < step->n_rules ? "" : "\n");
    for (int i = 0; i < step->sources.count; i++) {
        const go_report_node node = go_report_node_at(arena, report, step->sources.at[i]);
        if (!node.constant)
            go_text_add(&text, "\n%s", go_name_text(node.label).str);
    }
    return go_text_string(&text);
}

/* A row of a box, with markup at its left and perhaps at its right. */
static void add_row(go_text *label, const char *left, const char *right, const char *cell)
{
    static const char margin[] = "<td width=\"6\" height=\"1\" fixedsize=\"true\"></td>";
    go_text_add(label, "<tr>%s<td %s align=\"left\"%s>%s</td>", margin, cell,
                right ? "" : " colspan=\"2\"", left);
    if (right)
        go_text_add(label, "<td %s align=\"right\">%s</td>", cell, right);
    go_text_add(label, "%s</tr>", margin);
}

/* The operators in a kernel, on up to three lines. */
static void add_ops(go_text *label, const go_tally *ops)
{
    enum { COLUMNS = 50, MOST_LINES = 3 };
    go_arena *arena = label->arena;
    for (int first = 0, line = 1; first < ops->items.count; line++) {
        go_tally part = *ops;
        part.items.at += first;
        part.items.count -= first;
        if (line < MOST_LINES) {
            int n = 1, columns = (int)strlen(part.items.at[0].phrase);
            while (n < part.items.count &&
                   (columns += 4 + (int)strlen(part.items.at[n].phrase)) <= COLUMNS)
                n++;
            part.items.count = n;
        }
        const char *words = go_tally_text(&part, " + ", line < MOST_LINES ? 4 * COLUMNS : COLUMNS);
        add_row(label,
                go_markup(arena, go_format(arena, "%s%s", first ? "+ " : "", words), 10, GO_INK),
                NULL, first ? "height=\"13\"" : "height=\"17\" valign=\"bottom\"");
        first += part.items.count;
    }
}

static void add_header(go_text *label, const go_diagram *diagram, int index, double total_ns)
{
    go_arena *arena = diagram->arena;
    const go_step *step = &diagram->report->plan->steps.at[index];
    int repeats;
    const double time_ns = shown_ns(diagram, index, &repeats);
    const struct shade *shade = shades;
    while (total_ns > 0 && time_ns / total_ns >= shade->below_share)
        shade++;
    const bool reorder = go_step_is_reorder(step);
    const char *ink = reorder ? GO_INK : shade->ink;
    const char *title = go_format(arena, " %s", go_kernel_title(arena, &step->kernel));
    const char *cost = go_format(arena, "   %s%s · %s ", go_time_text(time_ns / repeats).str,
                                 repeats > 1 ? " each" : "", go_share_text(time_ns, total_ns).str);
    /* A table of its own, since seams would show between cells that each had the fill. */
    go_text_add(label,
                "<tr><td colspan=\"4\" bgcolor=\"%s\"><table border=\"0\" cellspacing=\"0\" "
                "cellpadding=\"3\"><tr><td align=\"left\">%s</td><td align=\"right\">%s</td></tr>"
                "</table></td></tr>",
                reorder ? REORDER_FILL : shade->fill, go_bold_markup(arena, title, 12, ink),
                go_markup(arena, cost, 10, ink));
}

static int draw_step(go_diagram *diagram, int index, double total_ns)
{
    go_arena *arena = diagram->arena;
    const go_report *report = diagram->report;
    const go_step *step = &report->plan->steps.at[index];
    const bool focused = index == diagram->focus_step;
    go_text label = { .arena = arena };
    go_text_add(&label,
                "<table border=\"%d\" color=\"%s\" bgcolor=\"white\" cellborder=\"0\" "
                "cellspacing=\"0\" cellpadding=\"0\">",
                focused ? 3 : 1,
                focused                    ? GO_INK
                : go_step_is_reorder(step) ? REORDER_RULE
                                           : GO_RULE_INK);
    add_header(&label, diagram, index, total_ns);
    const go_tally ops = go_step_ops(arena, report, step);
    add_ops(&label, &ops);
    const go_report_node node = go_step_node(arena, report, step);
    const char *how =
        go_format(arena, "  %s · %s", go_kernel_main_algorithm(arena, &step->kernel), step->layout);
    add_row(&label, go_markup(arena, go_diagram_name(diagram, index, &node), 9, GO_FAINT_INK),
            go_markup(arena, how, 9, GO_FAINT_INK), "height=\"16\"");
    if (report->step_ns) {
        const char *predicted =
            go_format(arena, "predicted %s", go_time_text(step->kernel.price.cost_ns).str);
        add_row(&label, "", go_markup(arena, predicted, 9, GO_FAINT_INK),
                "height=\"12\" valign=\"top\"");
    }
    /* An empty row, which gives the boxes one width. */
    go_text_add(&label, "<tr><td></td><td colspan=\"2\" width=\"300\"></td><td></td></tr></table>");
    return go_draw(diagram->drawing, (go_mark){ GO_BOX, go_diagram_cluster(diagram, index),
                                                .label = go_text_string(&label),
                                                .tooltip = tooltip_of(diagram, index) });
}

static void link_steps(go_diagram *diagram, const int *box)
{
    go_arena *arena = diagram->arena;
    const go_report *report = diagram->report;
    int *output_box = GO_NEW(arena, int, report->plan->outputs.count);
    for (int i = 0; i < report->plan->edges.count; i++) {
        const go_edge *edge = &report->plan->edges.at[i];
        int from = edge->from < 0 ? 0 : box[edge->from], to = edge->to < 0 ? 0 : box[edge->to];
        if (go_joins_repeats(&diagram->outline, edge->from, edge->to) ||
            (!from && !to && diagram->focus_step != GO_NONE))
            continue;
        const char *name;
        if (edge->from < 0) {
            from = go_diagram_input(diagram, -1 - edge->from);
            name = go_report_input_name(arena, report, -1 - edge->from);
        } else {
            const go_report_node node =
                go_step_node(arena, report, &report->plan->steps.at[edge->from]);
            name = *node.label ? go_diagram_name(diagram, GO_NONE, &node)
                               : go_format(arena, "kernel %d", edge->from);
        }
        if (edge->to < 0) {
            if (!output_box[-1 - edge->to])
                output_box[-1 - edge->to] = go_diagram_output(diagram, -1 - edge->to);
            to = output_box[-1 - edge->to];
        }
        go_diagram_link(diagram, from, to, name, &edge->type);
    }
}

static const char *subtitle_of(go_arena *arena, const go_report *report)
{
    const go_plan *plan = report->plan;
    go_text text = { .arena = arena };
    go_text_add(&text, "%s on %s · ", go_report_counts(arena, report),
                report->target->backend->name);
    if (report->step_ns)
        go_text_add(&text, "measured %s, predicted %s", go_time_text(report->measured_ns).str,
                    go_time_text(plan->predicted_ns).str);
    else
        go_text_add(&text, "predicted %s, against %s at -O0", go_time_text(plan->predicted_ns).str,
                    go_time_text(plan->baseline_ns).str);
    return go_text_string(&text);
}

const char *go_report_plan_dot(go_arena *arena, const go_report *report,
                               const go_diagram_options *options)
{
    go_arena *scratch = go_arena_new();
    report = go_report_of_one_piece(scratch, report);
    const char *swatches[2 * GO_COUNT(shades) + 3] = { [2 * GO_COUNT(shades)] = REORDER_FILL,
                                                       "reorder" };
    for (int i = 0; i < GO_COUNT(shades); i++) {
        swatches[2 * i] = shades[i].fill;
        swatches[2 * i + 1] = shades[i].legend;
    }
    go_diagram *diagram =
        go_diagram_new(scratch, report, options, subtitle_of(scratch, report), swatches);
    const double total_ns = go_report_steps_ns(report);
    int *box = GO_NEW(scratch, int, report->plan->steps.count);
    for (int i = 0; i < report->plan->steps.count; i++) {
        const int shown = diagram->outline.shown_as[i];
        box[i] = shown == i ? draw_step(diagram, i, total_ns) : shown == GO_NONE ? 0 : box[shown];
    }
    link_steps(diagram, box);
    const char *dot = go_diagram_finish(arena, diagram);
    go_arena_free(scratch);
    return dot;
}
