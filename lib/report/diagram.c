#include "report/diagram.h"

#include <ctype.h>
#include <string.h>

#include "base/number.h"
#include "report/format.h"
#include "report/step.h"

/* A value with more readers is drawn at each use: one long arrow for each would stall dot. */
enum { MOST_ARROWS = 6 };

int go_diagram_maker(const go_diagram *diagram, const char *value)
{
    return go_table_get(&diagram->makers, value, strlen(value));
}

static void find_makers(go_diagram *diagram)
{
    const go_report *report = diagram->report;
    for (int i = 0; i < report->inputs.count; i++) {
        const char *name = report->inputs.at[i];
        *go_table_at(diagram->arena, &diagram->makers, name, strlen(name)) = -2 - i;
    }
    for (int i = 0; i < report->nodes.count; i++) {
        const go_onnx_names *outputs = &report->model->graph.nodes.at[i].outputs;
        for (int k = 0; k < outputs->count; k++)
            if (*outputs->at[k])
                *go_table_at(diagram->arena, &diagram->makers, outputs->at[k],
                             strlen(outputs->at[k])) = i;
    }
}

/* A node that no kernel covers goes with what it reads, or failing that with its first reader. */
static void house_free_nodes(go_diagram *diagram)
{
    const go_report *report = diagram->report;
    int *home = diagram->home;
    for (int i = 0; i < report->nodes.count; i++) {
        const go_onnx_names *inputs = &report->model->graph.nodes.at[i].inputs;
        if (report->nodes.at[i].constant || report->lowered->fate[i] == GO_DEAD) {
            home[i] = GO_NONE;
        } else if (home[i] == GO_NONE) {
            for (int k = 0; k < inputs->count; k++)
                if (go_diagram_maker(diagram, inputs->at[k]) >= 0)
                    home[i] = (int)go_max(home[i], home[go_diagram_maker(diagram, inputs->at[k])]);
        }
    }
    for (int i = report->nodes.count - 1; i >= 0; i--) {
        const go_onnx_names *inputs = &report->model->graph.nodes.at[i].inputs;
        for (int k = 0; k < inputs->count; k++) {
            const int maker = go_diagram_maker(diagram, inputs->at[k]);
            if (maker >= 0 && home[maker] == GO_NONE && !report->nodes.at[maker].constant)
                home[maker] = home[i];
        }
    }
}

/* "layer.3", of "model/encoder/layer.3" or "model.encoder.layer.3". */
static const char *last_part(const char *scope)
{
    const char *part = scope;
    for (const char *at = scope; *at; at++)
        if ((*at == '/' || *at == '.') && isalpha((unsigned char)at[1]))
            part = at + 1;
    return part;
}

/* "layers.0 … 11", from where the scopes of a step in the first and last blocks part ways. */
static const char *name_fold(go_diagram *diagram, int f)
{
    const go_report *report = diagram->report;
    const go_fold *fold = &diagram->outline.folds.at[f];
    go_tally names = { .arena = diagram->arena };
    go_onnx_names scopes = { 0 };
    for (int i = fold->first; i < fold->first + fold->period; i++) {
        const go_step *step = &report->plan->steps.at[i];
        const char *first = go_step_node(diagram->arena, report, step).scope;
        const char *last =
            go_step_node(diagram->arena, report, step + (fold->repeats - 1) * fold->period).scope;
        int same = 0;
        while (first[same] && first[same] == last[same])
            same++;
        while (same > 0 && isdigit((unsigned char)first[same - 1]))
            same--;
        if (!isdigit((unsigned char)first[same]) || !isdigit((unsigned char)last[same]))
            continue;
        const char *stem = go_format(diagram->arena, "%.*s",
                                     same + (int)strspn(first + same, "0123456789"), first);
        go_tally_add(&names,
                     go_format(diagram->arena, "%s … %.*s", go_tail_text(last_part(stem), 16).str,
                               (int)go_min(9, (int64_t)strspn(last + same, "0123456789")),
                               last + same),
                     1);
        if (scopes.count < names.items.count)
            GO_PUSH(diagram->arena, &scopes, stem);
    }
    const int commonest = names.items.count ? go_tally_heaviest_first(&names)[0] : GO_NONE;
    diagram->fold_scope[f] = commonest == GO_NONE ? "" : scopes.at[commonest];
    return commonest == GO_NONE ? "" : names.items.at[commonest].phrase;
}

static void draw_fold(go_diagram *diagram, int f, double total_ns)
{
    go_arena *arena = diagram->arena;
    const go_fold *fold = &diagram->outline.folds.at[f];
    const int end = fold->first + fold->repeats * fold->period;
    double time_ns = 0;
    for (int i = fold->first; i < end; i++)
        time_ns += go_report_step_ns(diagram->report, i);
    const char *name = go_format(arena, " %s%s", name_fold(diagram, f), fold->alike ? " ≈" : "");
    const char *cost = go_format(arena, " %s · %s", go_time_text(time_ns).str,
                                 go_share_text(time_ns, total_ns).str);
    const char *label = go_format(
        arena,
        "<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\"><tr><td rowspan=\"2\">%s</td>"
        "<td align=\"left\">%s</td></tr><tr><td align=\"left\">%s</td></tr></table>",
        go_bold_markup(arena, go_format(arena, "× %d", fold->repeats), 20, GO_INK),
        go_bold_markup(arena, name, 10, GO_INK), go_markup(arena, cost, 9, GO_FAINT_INK));
    const char *tooltip =
        go_format(arena, "Kernels %d to %d: %d blocks of %d%s", fold->first, end - 1, fold->repeats,
                  fold->period,
                  fold->alike ? ". They differ in shapes or algorithms; the first is shown" : "");
    diagram->fold_cluster[f] =
        go_draw(diagram->drawing,
                (go_mark){ GO_CLUSTER, .label = label, .tooltip = tooltip,
                           .look = GO_LOOK("style", "rounded,filled", "fillcolor", "#f5f7fa",
                                           "color", GO_RULE_INK, "margin", "14") });
}

go_diagram *go_diagram_new(go_arena *arena, const go_report *report,
                           const go_diagram_options *options, const char *subtitle,
                           const char *const *swatches)
{
    go_diagram *diagram = GO_NEW(arena, go_diagram, 1);
    *diagram = (go_diagram){
        .arena = arena,
        .report = report,
        .focus_node = GO_NONE,
        .focus_step = GO_NONE,
        .home = go_steps_of_nodes(arena, report),
        .input_box = GO_NEW(arena, int, go_max(report->plan->inputs.count, report->inputs.count))
    };
    if (report->model) {
        find_makers(diagram);
        house_free_nodes(diagram);
    }
    if (options && options->focus) {
        diagram->focus_node = go_report_find_node(report, options->focus);
        diagram->focus_step = diagram->home[diagram->focus_node];
        if (diagram->focus_step == GO_NONE)
            go_fail(GRAPHOPT_ERR_USAGE, "node '%s' is in no kernel, so focus on another",
                    go_name_text(options->focus).str);
    }
    diagram->outline =
        options && (options->focus || options->unfold)
            ? go_focus_plan(arena, report->plan, diagram->focus_step, options->radius)
            : go_fold_plan(arena, report->plan);
    diagram->drawing = go_drawing_new(arena, go_heading(arena, report->name, subtitle, swatches));
    const int n_folds = diagram->outline.folds.count;
    diagram->fold_cluster = GO_NEW(arena, int, n_folds);
    diagram->fold_scope = GO_NEW(arena, const char *, n_folds);
    const double total_ns = go_report_steps_ns(report);
    for (int f = 0; f < n_folds; f++)
        draw_fold(diagram, f, total_ns);
    return diagram;
}

int go_diagram_cluster(const go_diagram *diagram, int step)
{
    const int fold = step == GO_NONE ? GO_NONE : diagram->outline.fold_of[step];
    return fold == GO_NONE ? 0 : diagram->fold_cluster[fold];
}

const char *go_diagram_name(const go_diagram *diagram, int step, const go_report_node *node)
{
    const char *name = *node->scope ? node->scope : node->label;
    const int fold = step == GO_NONE ? GO_NONE : diagram->outline.fold_of[step];
    const size_t length = fold == GO_NONE ? 0 : strlen(diagram->fold_scope[fold]);
    if (length && !strncmp(name, diagram->fold_scope[fold], length) &&
        !isdigit((unsigned char)name[length]))
        name += length + (name[length] == '/' || name[length] == '.');
    return go_strdup(diagram->arena, go_tail_text(name, 28).str);
}

static int draw_end(go_diagram *diagram, const char *role, const char *name)
{
    go_arena *arena = diagram->arena;
    return go_draw(
        diagram->drawing,
        (go_mark){ GO_BOX, .label = go_bold_markup(arena, go_tail_text(name, 32).str, 11, "white"),
                   .tooltip = go_format(arena, "%s %s", role, go_name_text(name).str),
                   .look = GO_LOOK("shape", "box", "style", "rounded,filled", "fillcolor",
                                   "#3e4c59", "color", "#3e4c59", "height", "0.3") });
}

int go_diagram_input(go_diagram *diagram, int input)
{
    if (!diagram->input_box[input])
        diagram->input_box[input] = draw_end(
            diagram, "Input", go_report_input_name(diagram->arena, diagram->report, input));
    return diagram->input_box[input];
}

int go_diagram_output(go_diagram *diagram, int output)
{
    return draw_end(diagram, "Output",
                    go_report_output_name(diagram->arena, diagram->report, output));
}

void go_diagram_link(go_diagram *diagram, int from, int to, const char *name, const go_type *type)
{
    const int ends[] = { from, to };
    int *seen = go_table_at(diagram->arena, &diagram->linked, ends, sizeof ends);
    if (*seen < 0 && from != to)
        GO_PUSH(diagram->arena, &diagram->links,
                (go_diagram_edge){ from, to, name,
                                   type ? go_format(diagram->arena, " %s ", go_shape_text(type).str)
                                        : NULL });
    *seen = 1;
}

/* A few words that stand in for a box which is far away or not drawn. */
static int draw_stand_in(go_diagram *diagram, const char *words, int beside)
{
    return go_draw(diagram->drawing,
                   (go_mark){ GO_BOX, diagram->drawing->marks.at[beside].within,
                              .label = go_markup(diagram->arena, words, 9, GO_FAINT_INK),
                              .tooltip = " " });
}

/* Which links lie on the longest path. Drawn straight, it gives the eye a line to follow. */
static const bool *find_spine(const go_diagram *diagram, int n_marks)
{
    int *depth = GO_NEW(diagram->arena, int, n_marks), *via = GO_NEW(diagram->arena, int, n_marks);
    bool *on_spine = GO_NEW(diagram->arena, bool, diagram->links.count);
    int deepest = 0;
    for (int i = 0; i < diagram->links.count; i++) {
        const go_diagram_edge *link = &diagram->links.at[i];
        if (!link->from || !link->to || depth[link->from] < depth[link->to])
            continue;
        depth[link->to] = depth[link->from] + 1;
        via[link->to] = i;
        deepest = depth[link->to] > depth[deepest] ? link->to : deepest;
    }
    for (int box = deepest; depth[box] && !on_spine[via[box]];
         box = diagram->links.at[via[box]].from)
        on_spine[via[box]] = true;
    return on_spine;
}

const char *go_diagram_finish(go_arena *arena, go_diagram *diagram)
{
    static const char *const dashed[] = { "style", "dashed", NULL };
    static const char *const straight[] = { "weight", "40", NULL };
    const int n_marks = diagram->drawing->marks.count;
    const bool *on_spine = find_spine(diagram, n_marks);
    int *n_readers = GO_NEW(diagram->arena, int, n_marks);
    const char **shape_drawn = GO_NEW(diagram->arena, const char *, n_marks);
    for (int i = 0; i < diagram->links.count; i++)
        n_readers[diagram->links.at[i].from]++;
    for (int i = 0; i < diagram->links.count; i++) {
        const go_diagram_edge *link = &diagram->links.at[i];
        const char *shape = link->shape ? link->shape : "", *earlier = shape_drawn[link->from];
        go_mark arrow = { GO_ARROW, .from = link->from, .to = link->to };
        if (!link->to)
            arrow.to = draw_stand_in(diagram, "…", link->from);
        else if (!link->from || (earlier && n_readers[link->from] > MOST_ARROWS))
            arrow.from = draw_stand_in(diagram, go_tail_text(link->name, 24).str, link->to);
        if (arrow.from != link->from || arrow.to != link->to)
            arrow.look = dashed;
        else if (on_spine[i])
            arrow.look = straight;
        if (*shape && (!link->from || !earlier || strcmp(earlier, shape)))
            arrow.label = go_markup(diagram->arena, shape, 9, GO_FAINT_INK);
        shape_drawn[link->from] = shape;
        go_draw(diagram->drawing, arrow);
    }
    return go_drawing_dot(arena, diagram->drawing);
}
