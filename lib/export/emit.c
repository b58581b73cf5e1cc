/* From the chosen ways to nodes, in the source's order and under the source's names. */
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "export/ways.h"
#include "graph/evaluate.h"

typedef struct emitter {
    const go_ways *ways;
    go_arena *arena, *scratch;
    go_onnx_graph source, *graph;
    go_namer *values, nodes;
    const char **name;    /* For each class, once it has been written. */
    const char **wanted;  /* For each class, the name that it should get; NULL for a new one. */
    int *place;           /* For each class, the source node that it is written in place of. */
    bool *node_name_used; /* For each source node. */
    go_table defined;     /* The names that have been written. */
    go_ints folded, folded_at; /* Recipes to compute, and their places among the initializers. */
} emitter;

static bool is_defined(const emitter *e, const char *name)
{
    return go_table_get(&e->defined, name, strlen(name)) >= 0;
}

static const char *define(emitter *e, const char *name)
{
    *go_table_at(e->scratch, &e->defined, name, strlen(name)) = 1;
    return name;
}

/* A new name says what the value is for. */
static const char *name_class(emitter *e, int value, const char *user, const char *role)
{
    const char *name = e->wanted[value];
    if (!name)
        name = go_namer_fresh(e->values, go_format(e->scratch, "%s/%s", user, role));
    return e->name[value] = define(e, name);
}

static void add_folded(emitter *e, go_id id, const char *name)
{
    const go_node *node = go_node_of(e->ways->egraph->graph, id);
    GO_PUSH(e->scratch, &e->folded, id);
    GO_PUSH(e->scratch, &e->folded_at, e->graph->initializers.count);
    GO_PUSH(e->arena, &e->graph->initializers,
            go_onnx_tensor_of(e->arena, name, &node->type, NULL));
}

/* Constants are written when they are first read. */
static const char *read_class(emitter *e, int value, const char *user, int operand)
{
    if (e->name[value])
        return e->name[value];
    const go_way *way = go_ways_chosen(e->ways, value);
    const char *name = name_class(e, value, user, go_format(e->scratch, "input_%d", operand));
    if (way->kind == GO_WAY_FOLDED) {
        add_folded(e, way->index, name);
    } else {
        go_onnx_tensor tensor = e->source.initializers.at[way->index];
        tensor.name = name;
        GO_PUSH(e->arena, &e->graph->initializers, tensor);
    }
    return name;
}

/* A graph's output, or what a subgraph captures, must exist under its own name. */
static void provide(emitter *e, const char *name)
{
    const char *own = read_class(e, go_ways_class(e->ways, name), name, 0);
    if (is_defined(e, name))
        return;
    const char *node_name = go_namer_fresh(&e->nodes, go_format(e->scratch, "%s/Identity", name));
    go_onnx_add_node(e->arena, e->graph, "Identity", node_name, &own, 1, &name, 1);
    define(e, name);
}

static bool comes_from(const go_way *way, int source, const char *name)
{
    return way && (way->kind == GO_WAY_SOURCE || way->kind == GO_WAY_RESULT) &&
           way->index == source && way->name == name;
}

static void emit_source(emitter *e, int n)
{
    go_onnx_node node = e->source.nodes.at[n];
    for (int i = 0; i < node.captures.count; i++)
        provide(e, node.captures.at[i]);
    node.inputs.at = GO_COPY(e->arena, node.inputs.at, node.inputs.count);
    for (int i = 0; i < node.inputs.count; i++)
        if (*node.inputs.at[i])
            node.inputs.at[i] =
                read_class(e, go_ways_class(e->ways, node.inputs.at[i]), node.label, i);
    node.outputs.at = GO_COPY(e->arena, node.outputs.at, node.outputs.count);
    for (int i = 0; i < node.outputs.count; i++) {
        const char *name = node.outputs.at[i];
        if (!*name)
            continue;
        const int value = go_ways_class(e->ways, name);
        const go_way *way = go_ways_chosen(e->ways, value);
        if (comes_from(way, n, name))
            node.outputs.at[i] = name_class(e, value, node.label, "output");
        else if (way) /* The value has its name from elsewhere, and nothing reads this one. */
            node.outputs.at[i] = go_namer_fresh(e->values, name);
    }
    GO_PUSH(e->arena, &e->graph->nodes, node);
}

/* The source node whose name and metadata a form takes: one of its own type if there is one. */
static int namesake(const emitter *e, const go_way *way)
{
    const go_set sources = go_node_of(e->ways->egraph->graph, way->like)->sources;
    for (int i = 0; i < sources.count; i++)
        if (strcmp(e->source.nodes.at[sources.at[i]].op_type, way->form->node.op_type) == 0)
            return sources.at[i];
    return sources.count ? sources.at[sources.count - 1] : -1;
}

/* Forms live in the scratch arena, and have only numbers and strings. */
static go_onnx_attrs copy_attrs(go_arena *arena, go_onnx_attrs attrs)
{
    go_onnx_node holder = { 0 };
    for (int a = 0; a < attrs.count; a++) {
        const go_onnx_attr *attr = &attrs.at[a];
        const void *numbers = attr->ints ? (const void *)attr->ints : attr->floats;
        go_onnx_set_attr(arena, &holder, attr->name, attr->kind, numbers ? numbers : attr->strings,
                         attr->count);
    }
    return holder.attrs;
}

static void emit_form(emitter *e, int value, const go_way *way)
{
    go_onnx_node node = way->form->node;
    node.attrs = copy_attrs(e->arena, node.attrs);
    const int n = namesake(e, way);
    const go_onnx_node *old = n < 0 ? NULL : &e->source.nodes.at[n];
    if (old && *old->name && !e->node_name_used[n] && strcmp(old->op_type, node.op_type) == 0) {
        e->node_name_used[n] = true;
        node.name = old->name;
        node.origin = old->origin;
    } else {
        const char *stem = old ? old->name : "";
        node.name = go_namer_fresh(
            &e->nodes, go_format(e->scratch, "%s%s%s", stem, *stem ? "/" : "", node.op_type));
    }
    for (int i = 0; i < way->form->in.count; i++) {
        const int operand = go_egraph_find(e->ways->egraph, way->form->in.at[i]);
        GO_PUSH(e->arena, &node.inputs, read_class(e, operand, node.name, i));
    }
    GO_PUSH(e->arena, &node.outputs, name_class(e, value, node.name, "output"));
    GO_PUSH(e->arena, &e->graph->nodes, node);
}

static void want(emitter *e, const char *name)
{
    e->wanted[go_ways_class(e->ways, name)] = name;
}

/* Later wishes win: any source name, the chosen way's own, a captured one, and an output's. */
static void choose_names(emitter *e)
{
    for (int n = e->source.nodes.count - 1; n >= 0; n--) {
        const go_onnx_node *node = &e->source.nodes.at[n];
        go_namer_take(&e->nodes, node->name);
        for (int i = 0; i < node->outputs.count; i++)
            if (*node->outputs.at[i]) {
                want(e, node->outputs.at[i]);
                e->place[go_ways_class(e->ways, node->outputs.at[i])] = n;
            }
    }
    for (int value = 0; value < e->ways->problem.n_classes; value++) {
        const go_way *way = go_ways_chosen(e->ways, value);
        if (way && way->name)
            e->wanted[value] = way->name;
        if (way && way->kind == GO_WAY_SOURCE) {
            e->node_name_used[way->index] = true;
            e->place[value] = way->index;
        }
    }
    for (int n = 0; n < e->source.nodes.count; n++)
        for (int i = 0; e->node_name_used[n] && i < e->source.nodes.at[n].captures.count; i++)
            want(e, e->source.nodes.at[n].captures.at[i]);
    for (int i = e->source.outputs.count - 1; i >= 0; i--)
        want(e, e->source.outputs.at[i].name);
}

/* A default stays even if nothing reads it, as an input does. */
static void keep_inputs(emitter *e)
{
    for (int i = 0; i < go_feed_count(&e->source); i++) {
        const char *name = go_feed(&e->source, i)->name;
        e->name[go_ways_class(e->ways, name)] = define(e, name);
    }
    for (int i = 0; i < e->source.initializers.count; i++)
        if (is_defined(e, e->source.initializers.at[i].name))
            GO_PUSH(e->arena, &e->graph->initializers, e->source.initializers.at[i]);
}

typedef struct turn {
    int place, rank, value;
} turn;

static int by_place(const void *a, const void *b)
{
    const turn *x = a, *y = b;
    return x->place != y->place ? x->place - y->place : x->rank - y->rank;
}

/* Each class goes where its source node stood, or else just after the last that it needs. */
static turn *order_classes(const emitter *e)
{
    const go_solution *solution = &e->ways->solution;
    turn *turns = GO_NEW(e->scratch, turn, solution->order.count);
    for (int r = 0; r < solution->order.count; r++) {
        const int value = solution->order.at[r], way = solution->choice[value];
        const go_option *option = &e->ways->problem.options.at[way];
        if (e->ways->ways.at[way].kind < GO_WAY_SOURCE)
            e->place[value] = 0;
        for (int i = 0; i < option->n_needs; i++)
            e->place[value] = (int)go_max(e->place[value], e->place[option->needs[i]]);
        turns[r] = (turn){ e->place[value], r, value };
    }
    qsort(turns, (size_t)solution->order.count, sizeof *turns, by_place);
    return turns;
}

/* Together, so that they share their work. */
static void compute_folded(emitter *e)
{
    go_tensor *results = GO_NEW(e->scratch, go_tensor, e->folded.count);
    go_frame frame;
    GO_TRY (&frame, NULL)
        go_evaluate(e->arena, e->ways->egraph->graph, NULL, e->folded.at, e->folded.count, results);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK)
        go_fail(status, "cannot compute the model's constants: %s", go_last_error());
    for (int i = 0; i < e->folded.count; i++)
        e->graph->initializers.at[e->folded_at.at[i]].data = results[i].data;
}

void go_ways_emit(const go_ways *ways, go_namer *values, go_onnx_graph *graph)
{
    go_arena *arena = values->arena, *scratch = ways->exporter.arena;
    const int n_classes = ways->problem.n_classes;
    emitter e = { ways, arena, scratch, *graph, graph, values, { arena } };
    e.name = GO_NEW(scratch, const char *, n_classes);
    e.wanted = GO_NEW(scratch, const char *, n_classes);
    e.place = GO_NEW(scratch, int, n_classes);
    e.node_name_used = GO_NEW(scratch, bool, graph->nodes.count);
    memset(&graph->nodes, 0, sizeof graph->nodes);
    memset(&graph->initializers, 0, sizeof graph->initializers);
    memset(&graph->value_info, 0, sizeof graph->value_info);

    choose_names(&e);
    keep_inputs(&e);
    const turn *turns = order_classes(&e);
    for (int t = 0; t < ways->solution.order.count; t++) {
        const go_way *way = go_ways_chosen(ways, turns[t].value);
        if (way->kind == GO_WAY_SOURCE)
            emit_source(&e, way->index);
        else if (way->kind == GO_WAY_FORM)
            emit_form(&e, turns[t].value, way);
    }
    for (int i = 0; i < graph->outputs.count; i++)
        provide(&e, graph->outputs.at[i].name);
    for (int i = 0; i < e.source.value_info.count; i++)
        if (is_defined(&e, e.source.value_info.at[i].name))
            GO_PUSH(arena, &graph->value_info, e.source.value_info.at[i]);
    compute_folded(&e);
}
