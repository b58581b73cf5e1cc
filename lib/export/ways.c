/* The portable cost knows no machine. Its unit is one operator, and it counts the arithmetic of
 * contractions and the file's size too, so that neither is traded for a slightly shorter graph. */
#include "export/ways.h"

#include <math.h>
#include <string.h>

static const double FLOPS_PER_UNIT = 1 << 24;
static const double COPY_COST = 1.5; /* Runtimes can seldom fuse an operator that moves data. */
static const double CONSTANT_SHARE = 0x1p-4; /* They run an operator on constants only once. */
static const double CHANGE_COST = 0x1p-8;    /* What is no better stays as it was. */

/* Many folds that each pay could still swell the file. Bytes are then made dearer, step by step. */
enum { MOST_BYTES_PER_UNIT = 64 << 10, LEAST_BYTES_PER_UNIT = 16, PRICE_STEP = 8 };

/* Constants this small cost nothing. Once bytes are dear, a new one must be as small as a node. */
enum { FREE_BYTES = 256, FREE_NEW_BYTES = 64 };

static bool is_one_of(const go_onnx_node *node, const char *const *op_types)
{
    for (; *op_types; op_types++)
        if (strcmp(node->op_type, *op_types) == 0)
            return true;
    return false;
}

#define IS(node, ...) is_one_of(node, (const char *const[]){ __VA_ARGS__, NULL })

static double tensor_cost(const go_ways *ways, const go_onnx_tensor *tensor)
{
    return go_ways_tensor_bytes(tensor) / ways->bytes_per_unit;
}

static double graph_cost(const go_ways *ways, const go_onnx_graph *graph);

/* Without its arithmetic. */
static double node_cost(const go_ways *ways, const go_onnx_node *node, bool constant)
{
    const go_onnx_function *function = go_onnx_find_function(ways->model, node);
    double cost = function ? graph_cost(ways, &function->body)
                  : IS(node, "Concat", "Pad", "Slice", "Split", "Transpose") ? COPY_COST
                                                                             : 1;
    cost *= constant && !function ? CONSTANT_SHARE : 1;
    for (int a = 0; a < node->attrs.count; a++) {
        const go_onnx_attr *attr = &node->attrs.at[a];
        cost += attr->tensor ? tensor_cost(ways, attr->tensor) : 0;
        for (int g = 0; attr->graphs && g < attr->count; g++)
            cost += graph_cost(ways, &attr->graphs[g]);
    }
    return cost;
}

static double graph_cost(const go_ways *ways, const go_onnx_graph *graph)
{
    double cost = 0;
    for (int n = 0; n < graph->nodes.count; n++)
        cost += node_cost(ways, &graph->nodes.at[n], false);
    for (int i = 0; i < graph->initializers.count; i++)
        cost += tensor_cost(ways, &graph->initializers.at[i]);
    return cost;
}

/* The elements in the axes from `first` up to `end`. */
static double typical_count(const go_graph *graph, const go_type *type, int first, int end)
{
    double count = 1;
    for (int axis = first; axis < end; axis++)
        count *= fmin(fmax(go_dim_typical(graph->dims, type->dim[axis]), 1), 0x1p40);
    return count;
}

static double arithmetic_cost(const go_graph *graph, const go_node *node)
{
    if (node->op != GO_OP_MATMUL && node->op != GO_OP_CONV && node->op != GO_OP_CONV_TRANSPOSE)
        return 0;
    const go_type *x = go_type_of(graph, node->in[0]), *w = go_type_of(graph, node->in[1]);
    const go_type *places = node->op == GO_OP_CONV_TRANSPOSE ? x : &node->type;
    const double each = node->op == GO_OP_MATMUL ? typical_count(graph, x, x->rank - 1, x->rank)
                                                 : typical_count(graph, w, 1, w->rank);
    /* Past the cap, a double could no longer tell one operator more from one less. */
    return fmin(2 * each * typical_count(graph, places, 0, places->rank) / FLOPS_PER_UNIT, 0x1p30);
}

int go_ways_class(const go_ways *ways, const char *name)
{
    const int unlowered = go_table_get(&ways->unlowered, name, strlen(name));
    return unlowered >= 0 ? unlowered
                          : go_egraph_find(ways->egraph, go_lowered_value(ways->lowered, name));
}

const go_way *go_ways_chosen(const go_ways *ways, int value)
{
    const int way =
        ways->free_way[value] >= 0 ? ways->free_way[value] : ways->solution.choice[value];
    return way < 0 ? NULL : &ways->ways.at[way];
}

void go_ways_add_form(go_ways *ways, go_id id, go_id like, const go_form *form)
{
    GO_PUSH(ways->exporter.arena, &ways->forms, (go_way){ GO_WAY_FORM, id, NULL, form, like });
}

/* Runtimes find their integer and fused kernels by these operators, so nothing is moved across
 * them. */
static bool *find_pinned(const go_ways *ways)
{
    const go_graph *graph = ways->egraph->graph;
    const go_onnx_graph *source = &ways->model->graph;
    bool *marks = GO_NEW(ways->exporter.arena, bool, source->nodes.count + 1);
    for (int n = 0; n < source->nodes.count; n++)
        marks[n] = strstr(source->nodes.at[n].op_type, "uantize") ||
                   strstr(source->nodes.at[n].op_type, "QLinear") ||
                   IS(&source->nodes.at[n], "ConvInteger", "MatMulInteger") ||
                   go_is_extension(&source->nodes.at[n]);
    bool *pinned = GO_NEW(ways->exporter.arena, bool, graph->nodes.count);
    for (go_id id = 0; id < graph->nodes.count; id++) {
        const go_node *node = go_node_of(graph, id);
        for (int i = 0; node->n_in && i < node->sources.count; i++)
            pinned[id] |= marks[node->sources.at[i]];
        for (int i = 0; node->constant && i < node->n_in; i++)
            pinned[id] |= pinned[node->in[i]];
    }
    return pinned;
}

/* A short list of sizes, or arithmetic on one. */
static bool holds_sizes(go_graph *graph, go_id id)
{
    return go_node_of(graph, id)->symbolic && go_graph_value(graph, id);
}

/* A -1 beside a size that may be 0 is safe only where the source has it too. */
static void add_own_reshape(go_ways *ways, const go_onnx_node *node)
{
    if (*node->domain || !IS(node, "Reshape") || node->inputs.count != 2)
        return;
    go_graph *graph = ways->egraph->graph;
    const go_id x = go_lowered_value(ways->lowered, node->inputs.at[0]);
    const go_id shape = go_lowered_value(ways->lowered, node->inputs.at[1]);
    const go_id y = go_lowered_value(ways->lowered, node->outputs.at[0]);
    if (y == GO_NONE || !holds_sizes(graph, shape) || holds_sizes(graph, y))
        return;
    const go_form *form = go_reshape_form(&ways->exporter, x, go_graph_value(graph, shape));
    if (form)
        go_ways_add_form(ways, y, y, form);
}

static void gather_forms(go_ways *ways)
{
    go_graph *graph = ways->egraph->graph;
    go_raiser *raiser = go_raiser_new(ways);
    graph->sources = (go_set){ 0 };
    for (go_id id = 0, count = graph->nodes.count; id < count; id++) {
        if (ways->egraph->nodes.at[id].duplicate || holds_sizes(graph, id))
            continue;
        const go_form *form = go_primitive_form(&ways->exporter, id);
        if (form)
            go_ways_add_form(ways, id, id, form);
        go_raise(raiser, id);
    }
    for (int n = 0; n < ways->model->graph.nodes.count; n++)
        if (ways->lowered->fate[n] == GO_LOWERED)
            add_own_reshape(ways, &ways->model->graph.nodes.at[n]);
    go_egraph_adopt(ways->egraph);
    go_egraph_rebuild(ways->egraph);
}

static void add_way(go_ways *ways, int owner, double cost, go_ints needs, go_way way)
{
    go_arena *arena = ways->exporter.arena;
    int kept = 0;
    for (int i = 0; i < needs.count; i++) {
        if (needs.at[i] == owner)
            return;
        if (ways->free_way[needs.at[i]] < 0)
            needs.at[kept++] = needs.at[i];
    }
    if (ways->free_way[owner] >= 0)
        return;
    GO_PUSH(arena, &ways->problem.options, (go_option){ owner, cost, needs.at, kept });
    GO_PUSH(arena, &ways->ways, way);
}

static void add_leaf(go_ways *ways, int owner, double bytes, go_way way)
{
    const int place = ways->ways.count;
    const bool dear = way.kind == GO_WAY_FOLDED && ways->bytes_per_unit < MOST_BYTES_PER_UNIT;
    add_way(ways, owner, bytes / ways->bytes_per_unit, (go_ints){ 0 }, way);
    if (ways->ways.count > place && bytes <= (dear ? FREE_NEW_BYTES : FREE_BYTES))
        ways->free_way[owner] = place;
}

static void number_if_unlowered(go_ways *ways, const char *name)
{
    if (*name && go_lowered_value(ways->lowered, name) == GO_NONE)
        *go_table_at(ways->exporter.arena, &ways->unlowered, name, strlen(name)) =
            ways->problem.n_classes++;
}

static void number_classes(go_ways *ways)
{
    const go_onnx_graph *source = &ways->model->graph;
    ways->problem.n_classes = ways->egraph->nodes.count + source->nodes.count;
    for (int i = 0; i < source->inputs.count; i++)
        number_if_unlowered(ways, source->inputs.at[i].name);
    for (int i = 0; i < source->initializers.count; i++)
        number_if_unlowered(ways, source->initializers.at[i].name);
    for (int n = 0; n < source->nodes.count; n++)
        for (int i = 0; i < source->nodes.at[n].outputs.count; i++)
            number_if_unlowered(ways, source->nodes.at[n].outputs.at[i]);
    ways->free_way = GO_NEW(ways->exporter.arena, int, ways->problem.n_classes);
    memset(ways->free_way, -1, (size_t)ways->problem.n_classes * sizeof(int));
}

/* Which constants can be worked out now. A small one may hide a huge step, as a sum of an expanded
 * value does, and that is left to the runtime. */
static bool *find_foldable(const go_ways *ways, const bool *pinned)
{
    const double spare_bytes = 64 << 20, most_growth = 16, most_flops = 0x1p32;
    const go_graph *graph = ways->egraph->graph;
    bool *foldable = GO_NEW(ways->exporter.arena, bool, graph->nodes.count);
    double *stored_bytes = GO_NEW(ways->exporter.arena, double, graph->nodes.count);
    for (go_id id = 0; id < graph->nodes.count; id++) {
        const go_node *node = go_node_of(graph, id);
        if (!node->constant || pinned[id] || !go_dtype_bytes(node->type.dtype))
            continue;
        const double bytes = typical_count(graph, &node->type, 0, node->type.rank) *
                             (double)go_dtype_bytes(node->type.dtype);
        foldable[id] = arithmetic_cost(graph, node) * FLOPS_PER_UNIT <= most_flops;
        stored_bytes[id] = node->n_in ? 0 : bytes;
        for (int i = 0; i < node->n_in; i++) {
            foldable[id] &= foldable[node->in[i]];
            stored_bytes[id] += stored_bytes[node->in[i]];
        }
        foldable[id] &= bytes <= spare_bytes + most_growth * stored_bytes[id];
    }
    return foldable;
}

static void add_leaves(go_ways *ways, const bool *pinned)
{
    const go_onnx_graph *source = &ways->model->graph;
    const go_graph *graph = ways->egraph->graph;
    for (int i = 0; i < go_feed_count(source); i++) {
        const char *name = go_feed(source, i)->name;
        add_leaf(ways, go_ways_class(ways, name), 0, (go_way){ GO_WAY_INPUT, i, name });
    }
    for (int i = 0; i < source->initializers.count; i++) {
        const go_onnx_tensor *tensor = &source->initializers.at[i];
        add_leaf(ways, go_ways_class(ways, tensor->name), go_ways_tensor_bytes(tensor),
                 (go_way){ GO_WAY_INITIALIZER, i, tensor->name });
    }
    const bool *foldable = find_foldable(ways, pinned);
    for (go_id id = 0; id < graph->nodes.count; id++)
        if (foldable[id])
            add_leaf(ways, go_egraph_find(ways->egraph, id),
                     (double)go_type_bytes(go_type_of(graph, id)), (go_way){ GO_WAY_FOLDED, id });
}

go_ints go_ways_source_needs(const go_ways *ways, const go_onnx_node *node)
{
    go_ints needs = { 0 };
    for (int i = 0; i < node->inputs.count; i++)
        if (*node->inputs.at[i])
            GO_PUSH(ways->exporter.arena, &needs, go_ways_class(ways, node->inputs.at[i]));
    for (int i = 0; i < node->captures.count; i++)
        GO_PUSH(ways->exporter.arena, &needs, go_ways_class(ways, node->captures.at[i]));
    return needs;
}

/* Every layer of a model works out the same sizes again. Only the first to do so is kept, so that
 * the layers are not all tied to one another. */
static bool repeats_sizes(const go_ways *ways, int value, bool *seen)
{
    if (value >= ways->egraph->nodes.count || !holds_sizes(ways->egraph->graph, value))
        return false;
    const bool repeats = seen[value];
    seen[value] = true;
    return repeats;
}

static bool makes_constants(const go_ways *ways, const go_onnx_node *node)
{
    for (int i = 0; i < node->outputs.count; i++) {
        const go_id id = go_lowered_value(ways->lowered, node->outputs.at[i]);
        if (*node->outputs.at[i] &&
            (id == GO_NONE || !go_node_of(ways->egraph->graph, id)->constant))
            return false;
    }
    return true;
}

static void add_sources(go_ways *ways)
{
    const go_onnx_graph *source = &ways->model->graph;
    const go_graph *graph = ways->egraph->graph;
    go_arena *arena = ways->exporter.arena;
    double *arithmetic = GO_NEW(arena, double, source->nodes.count + 1);
    for (go_id id = 0; id < graph->nodes.count; id++) {
        const go_node *node = go_node_of(graph, id);
        for (int i = 0; node->rule == GO_NONE && i < node->sources.count; i++)
            arithmetic[node->sources.at[i]] += arithmetic_cost(graph, node);
    }
    bool *seen = GO_NEW(arena, bool, graph->nodes.count);
    for (int n = 0; n < source->nodes.count; n++) {
        const go_onnx_node *node = &source->nodes.at[n];
        if (ways->lowered->fate[n] == GO_DEAD)
            continue;
        const double cost = node_cost(ways, node, makes_constants(ways, node)) + arithmetic[n];
        const int shared = graph->nodes.count + n;
        if (node->outputs.count > 1)
            add_way(ways, shared, cost, go_ways_source_needs(ways, node),
                    (go_way){ GO_WAY_SOURCE, n });
        for (int i = 0; i < node->outputs.count; i++) {
            const char *name = node->outputs.at[i];
            if (!*name || repeats_sizes(ways, go_ways_class(ways, name), seen))
                continue;
            if (node->outputs.count > 1)
                add_way(ways, go_ways_class(ways, name), 0,
                        (go_ints){ GO_COPY(arena, &shared, 1), 1 },
                        (go_way){ GO_WAY_RESULT, n, name });
            else
                add_way(ways, go_ways_class(ways, name), cost, go_ways_source_needs(ways, node),
                        (go_way){ GO_WAY_SOURCE, n, name });
        }
    }
}

static void add_forms(go_ways *ways, const bool *pinned)
{
    const go_graph *graph = ways->egraph->graph;
    for (int f = 0; f < ways->forms.count; f++) {
        const go_way way = ways->forms.at[f];
        if (pinned[way.index] || pinned[way.like])
            continue;
        go_ints needs = { 0 };
        for (int i = 0; i < way.form->in.count; i++)
            GO_PUSH(ways->exporter.arena, &needs, go_egraph_find(ways->egraph, way.form->in.at[i]));
        const double cost =
            node_cost(ways, &way.form->node, go_node_of(graph, way.index)->constant) + CHANGE_COST +
            arithmetic_cost(graph, go_node_of(graph, way.like));
        add_way(ways, go_egraph_find(ways->egraph, way.index), cost, needs, way);
    }
}

static bool needs_sizes(const go_ways *ways, const go_option *option)
{
    for (int i = 0; i < option->n_needs; i++)
        if (option->needs[i] < ways->egraph->nodes.count &&
            holds_sizes(ways->egraph->graph, option->needs[i]))
            return true;
    return false;
}

/* Computed sizes tie distant layers together, and can make the problem too wide to solve. So a node
 * that reads them is left out where a form does the same from its first operand and constants. */
static void drop_computed_sizes(go_ways *ways, int first_form)
{
    go_option *options = ways->problem.options.at;
    go_table unary = { 0 }; /* The forms with one need, by their class and that need. */
    for (int i = first_form; i < ways->ways.count; i++)
        if (options[i].n_needs == 1) {
            const int key[] = { options[i].owner, options[i].needs[0] };
            *go_table_at(ways->exporter.arena, &unary, key, sizeof key) = i;
        }
    for (int i = 0; i < first_form; i++) {
        if (ways->ways.at[i].kind != GO_WAY_SOURCE || !needs_sizes(ways, &options[i]))
            continue;
        const int key[] = { options[i].owner, options[i].needs[0] };
        if (go_table_get(&unary, key, sizeof key) >= 0)
            options[i].cost = INFINITY;
    }
}

/* Saving arithmetic may take a few more operators, but a model should not come out longer. */
static bool outgrows_source(const go_ways *ways)
{
    int count = 0;
    for (int i = 0; i < ways->solution.order.count; i++) {
        const go_way_kind kind = go_ways_chosen(ways, ways->solution.order.at[i])->kind;
        count += kind == GO_WAY_SOURCE || kind == GO_WAY_FORM;
    }
    for (int f = 0; f < ways->model->functions.count; f++)
        count -= go_onnx_count_nodes(&ways->model->functions.at[f].body);
    return count > go_onnx_count_nodes(&ways->model->graph);
}

static void choose_at_price(go_ways *ways, const bool *pinned)
{
    go_arena *arena = ways->exporter.arena;
    ways->problem = (go_problem){ 0 };
    ways->ways.count = 0;
    number_classes(ways);
    add_leaves(ways, pinned);
    add_sources(ways);
    const go_onnx_values *outputs = &ways->model->graph.outputs;
    for (int i = 0; i < outputs->count; i++)
        GO_PUSH(arena, &ways->problem.roots, go_ways_class(ways, outputs->at[i].name));

    /* Extraction is exact only among options that close no cycle, and up to a width. */
    const go_solution plain = go_extract(arena, &ways->problem);
    const int first_form = ways->ways.count;
    add_forms(ways, pinned);
    drop_computed_sizes(ways, first_form);
    ways->solution = ways->forms.count ? go_extract(arena, &ways->problem) : plain;
    if (plain.cost <= ways->solution.cost || outgrows_source(ways))
        ways->solution = plain;
    if (isinf(ways->solution.cost))
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "found no way to write the model's outputs in ONNX");
}

void go_ways_choose(go_ways *ways, bool as_written)
{
    if (!as_written)
        gather_forms(ways);
    const bool *pinned = find_pinned(ways);
    ways->bytes_per_unit = MOST_BYTES_PER_UNIT;
    choose_at_price(ways, pinned);
    while (ways->bytes_per_unit > LEAST_BYTES_PER_UNIT && go_ways_swell_file(ways)) {
        ways->bytes_per_unit /= PRICE_STEP;
        choose_at_price(ways, pinned);
    }
}
