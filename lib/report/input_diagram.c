/* input.dot: the model's own nodes, grouped and coloured by the kernel that each went into. */
#include <string.h>

#include "report/diagram.h"
#include "report/format.h"
#include "report/step.h"

/* Neighbouring kernels get different colours, which carry no other meaning. */
static const struct tint {
    const char *fill, *rule;
} tints[] = {
    { "#dbeafb", "#4477aa" }, { "#fdecc8", "#b5851b" }, { "#d8f0e3", "#2f8a5b" },
    { "#f7dfeb", "#aa3377" }, { "#e6e1f7", "#6a56b8" },
};
#define GREY "#e4e7eb"

/* Past this many boxes a kernel's nodes share one: dot takes 10 s over 800 boxes in 160 clusters.
 */
enum { MOST_BOXES = 240, MOST_LINES = 8 };

typedef struct sheet {
    go_diagram *diagram;
    const int *step_of;    /* For each node, the step that covers it. */
    go_ints *housed;       /* For each step, the nodes that are at home with it. */
    int *box;              /* For each node, its box or that of its like, or 0. */
    const char *last_name; /* Nodes in a row that have one scope show it once. */
} sheet;

static const char *tooltip_of(const sheet *s, int node)
{
    const go_report *report = s->diagram->report;
    const go_onnx_node *source = &report->model->graph.nodes.at[node];
    go_text text = { .arena = s->diagram->arena };
    go_text_add(&text, "%s\n", go_name_text(source->label).str);
    if (report->lowered->fate[node] == GO_DEAD)
        go_text_add(&text, "Dead: no output needs it\n");
    else if (s->step_of[node] == GO_NONE)
        go_text_add(&text, "Free: no kernel is needed for it\n");
    else
        go_text_add(&text, "In kernel %d\n", s->step_of[node]);
    for (int i = 0; i < source->inputs.count; i++)
        if (*source->inputs.at[i])
            go_text_add(&text, "\nReads %s", go_name_text(source->inputs.at[i]).str);
    return go_text_string(&text);
}

/* With no tint, the node is greyed. */
static void draw_node(sheet *s, int node, int cluster, const struct tint *tint)
{
    go_diagram *diagram = s->diagram;
    go_arena *arena = diagram->arena;
    const go_report_node *named = &diagram->report->nodes.at[node];
    const char *name = go_diagram_name(diagram, diagram->home[node], named);
    const char *op =
        go_bold_markup(arena, go_tail_text(named->op, 32).str, 11, tint ? GO_INK : GO_FAINT_INK);
    const bool repeated = !strcmp(name, s->last_name);
    s->last_name = name;
    const bool dead = diagram->report->lowered->fate[node] == GO_DEAD;
    s->box[node] = go_draw(
        diagram->drawing,
        (go_mark){
            GO_BOX, cluster,
            .label = *name && !repeated ? go_format(arena, "%s%s", op,
                                                    go_markup(arena, go_format(arena, "  %s", name),
                                                              8, GO_FAINT_INK))
                                        : op,
            .tooltip = tooltip_of(s, node),
            .look = GO_LOOK(
                "shape", "box", "style", dead ? "rounded,dashed" : "rounded,filled", "fillcolor",
                tint ? "white" : GREY, "color", tint ? tint->rule : GO_RULE_INK, "penwidth",
                node == diagram->focus_node ? "3" : "1", "height", "0.24", "margin", "0.1,0.02") });
}

static const char *kernel_tooltip(const sheet *s, int step)
{
    const go_report *report = s->diagram->report;
    return go_format(s->diagram->arena, "Kernel %d: %s, %s", step,
                     go_kernel_algorithm(&report->plan->steps.at[step].kernel).str,
                     go_time_text(go_report_step_ns(report, step)).str);
}

static const char *kernel_label(const sheet *s, int step, const struct tint *tint)
{
    go_arena *arena = s->diagram->arena;
    return go_bold_markup(arena,
                          go_kernel_title(arena, &s->diagram->report->plan->steps.at[step].kernel),
                          9, tint->rule);
}

/* One box, with a line for each run of nodes that have one scope. */
static void draw_step_as_list(sheet *s, int step, const struct tint *tint)
{
    go_diagram *diagram = s->diagram;
    go_arena *arena = diagram->arena;
    const go_ints *housed = &s->housed[step];
    const go_report_node *nodes = diagram->report->nodes.at;
    go_text label = { .arena = arena }, tooltip = { .arena = arena };
    go_text_add(&label,
                "<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\"><tr><td align=\"left\">%s"
                "</td></tr>",
                kernel_label(s, step, tint));
    for (int i = 0, line = 1; i < housed->count; line++) {
        const go_report_node *first = &nodes[housed->at[i]];
        go_tally ops = { .arena = arena };
        bool is_free = true;
        for (; i < housed->count &&
               (line == MOST_LINES || !strcmp(nodes[housed->at[i]].scope, first->scope));
             i++) {
            go_tally_add(&ops, go_tail_text(nodes[housed->at[i]].op, 32).str, 1);
            is_free &= s->step_of[housed->at[i]] == GO_NONE;
        }
        go_text_add(&label, "<tr><td align=\"left\">%s</td><td align=\"right\">%s</td></tr>",
                    (is_free ? go_markup : go_bold_markup)(arena, go_tally_text(&ops, ", ", 48), 10,
                                                           is_free ? GO_FAINT_INK : GO_INK),
                    go_markup(arena,
                              go_format(arena, "  %s", go_diagram_name(diagram, step, first)), 8,
                              GO_FAINT_INK));
    }
    go_text_add(&label, "</table>");
    go_text_add(&tooltip, "%s\n", kernel_tooltip(s, step));
    for (int i = 0; i < housed->count; i++)
        go_text_add(&tooltip, "%s\n", go_name_text(nodes[housed->at[i]].label).str);
    const int box = go_draw(
        diagram->drawing,
        (go_mark){ GO_BOX, go_diagram_cluster(diagram, step), .label = go_text_string(&label),
                   .tooltip = go_text_string(&tooltip),
                   .look = GO_LOOK("shape", "box", "style", "rounded,filled", "fillcolor",
                                   tint->fill, "color", tint->rule, "margin", "0.08,0.04") });
    for (int i = 0; i < housed->count; i++)
        s->box[housed->at[i]] = box;
}

/* Free views lie in the cluster too, greyed: outside it, arrows would leave it and come back. */
static void draw_step(sheet *s, int step, const struct tint *tint)
{
    const int cluster =
        go_draw(s->diagram->drawing,
                (go_mark){ GO_CLUSTER, go_diagram_cluster(s->diagram, step),
                           .label = kernel_label(s, step, tint), .tooltip = kernel_tooltip(s, step),
                           .look = GO_LOOK("style", "rounded,filled", "fillcolor", tint->fill,
                                           "color", tint->fill, "margin", "7") });
    s->last_name = "";
    for (int i = 0; i < s->housed[step].count; i++) {
        const int node = s->housed[step].at[i];
        draw_node(s, node, cluster, s->step_of[node] == GO_NONE ? NULL : tint);
    }
}

/* The nodes of a hidden block stand for those in the same places of the first. */
static void alias_step(sheet *s, int step, int like)
{
    const go_ints *shown = &s->housed[like];
    for (int i = 0; i < s->housed[step].count && shown->count; i++)
        s->box[s->housed[step].at[i]] = s->box[shown->at[i < shown->count ? i : shown->count - 1]];
}

static void draw_constants(sheet *s)
{
    go_diagram *diagram = s->diagram;
    go_arena *arena = diagram->arena;
    go_tally ops = { .arena = arena };
    go_text labels = { .arena = arena };
    int count = 0;
    for (int i = 0; i < diagram->report->nodes.count; i++) {
        const go_report_node *node = &diagram->report->nodes.at[i];
        if (node->constant) {
            go_tally_add(&ops, go_tail_text(node->op, 32).str, 1);
            go_text_add(&labels, "%s\n", go_name_text(node->label).str);
            count++;
        }
    }
    if (!count)
        return;
    const char *title = go_format(arena, "%s folded", go_count_text(count, "constant node").str);
    go_draw(diagram->drawing,
            (go_mark){ GO_BOX,
                       .label = go_format(
                           arena, "%s<br/>%s", go_bold_markup(arena, title, 10, GO_FAINT_INK),
                           go_markup(arena, go_tally_text(&ops, ", ", 44), 8, GO_FAINT_INK)),
                       .tooltip = go_text_string(&labels),
                       .look = GO_LOOK("shape", "note", "style", "filled", "fillcolor", GREY) });
}

/* An arrow from whatever makes `value` to box `to`, whose node is at home with step `home`. */
static void link_value(sheet *s, const char *value, int to, int home)
{
    go_diagram *diagram = s->diagram;
    const go_report *report = diagram->report;
    const int maker = go_diagram_maker(diagram, value);
    if (maker == GO_NONE || (maker >= 0 && report->nodes.at[maker].constant))
        return;
    const int from = maker >= 0 ? s->box[maker] : to ? go_diagram_input(diagram, -2 - maker) : 0;
    const int maker_home = maker >= 0 ? diagram->home[maker] : GO_NONE;
    const bool focused = diagram->focus_step != GO_NONE;
    if ((focused ? !from && !to : !from || !to) ||
        go_joins_repeats(&diagram->outline, maker_home, home))
        return;
    const bool in_fold = maker_home != GO_NONE && home != GO_NONE &&
                         diagram->outline.fold_of[home] == diagram->outline.fold_of[maker_home];
    if (!focused && in_fold && diagram->outline.shown_as[home] != home)
        return; /* The first block has its own. */
    const go_id id = go_lowered_value(report->lowered, value);
    const bool inside_kernel = maker >= 0 && maker_home == home && home != GO_NONE;
    go_diagram_link(diagram, from, to, value,
                    id == GO_NONE || inside_kernel ? NULL : go_type_of(report->lowered->graph, id));
}

static void link_nodes(sheet *s)
{
    go_diagram *diagram = s->diagram;
    const go_onnx_graph *graph = &diagram->report->model->graph;
    for (int i = 0; i < graph->nodes.count; i++) {
        const go_onnx_node *node = &graph->nodes.at[i];
        if (diagram->report->nodes.at[i].constant)
            continue;
        for (int k = 0; k < node->inputs.count; k++)
            link_value(s, node->inputs.at[k], s->box[i], diagram->home[i]);
        for (int k = 0; k < node->captures.count; k++)
            link_value(s, node->captures.at[k], s->box[i], diagram->home[i]);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        const int maker = go_diagram_maker(diagram, graph->outputs.at[i].name);
        if (diagram->focus_step == GO_NONE || (maker >= 0 && s->box[maker]))
            link_value(s, graph->outputs.at[i].name, go_diagram_output(diagram, i), GO_NONE);
    }
}

const char *go_report_input_dot(go_arena *arena, const go_report *report,
                                const go_diagram_options *options)
{
    if (!report->model)
        go_fail(GRAPHOPT_ERR_USAGE, "a plan file does not hold the model's graph; draw the model");
    go_arena *scratch = go_arena_new();
    report = go_report_of_one_piece(scratch, report);
    const int n_steps = report->plan->steps.count;
    const char *subtitle =
        go_format(scratch, "%s, grouped into %s", go_count_text(report->nodes.count, "node").str,
                  go_count_text(n_steps, "kernel").str);
    sheet s = { go_diagram_new(scratch, report, options, subtitle,
                               GO_LOOK(tints[0].fill, "one kernel  ", GREY, "free or folded  ",
                                       "white", "dead, if dashed")),
                go_steps_of_nodes(scratch, report), GO_NEW(scratch, go_ints, n_steps),
                GO_NEW(scratch, int, report->nodes.count), "" };
    const bool whole = s.diagram->focus_step == GO_NONE;
    for (int i = 0; i < report->nodes.count; i++) {
        if (s.diagram->home[i] != GO_NONE)
            GO_PUSH(scratch, &s.housed[s.diagram->home[i]], i);
        else if (whole && !report->nodes.at[i].constant)
            draw_node(&s, i, 0, NULL);
    }
    int n_boxes = 0;
    for (int i = 0; i < n_steps; i++)
        n_boxes += s.diagram->outline.shown_as[i] == i ? s.housed[i].count : 0;
    for (int i = 0, n_drawn = 0; i < n_steps; i++) {
        const int shown = s.diagram->outline.shown_as[i];
        if (shown == i && s.housed[i].count)
            (n_boxes > MOST_BOXES ? draw_step_as_list
                                  : draw_step)(&s, i, &tints[n_drawn++ % GO_COUNT(tints)]);
        else if (shown != GO_NONE)
            alias_step(&s, i, shown);
    }
    if (whole)
        draw_constants(&s);
    link_nodes(&s);
    const char *dot = go_diagram_finish(arena, s.diagram);
    go_arena_free(scratch);
    return dot;
}
