#include "rewrite/open.h"

#include "graph/sizes.h"
#include "graph/symbolic.h"

static const bool *find_needed(go_arena *arena, const go_egraph *egraph, const go_open_node *open)
{
    const go_graph *graph = egraph->graph;
    bool *needed = GO_NEW(arena, bool, graph->nodes.count);
    go_ints stack = { 0 };
    for (int i = 0; i < graph->outputs.count; i++)
        GO_PUSH(arena, &stack, graph->outputs.at[i]);
    while (stack.count) {
        const go_id value = go_egraph_find(egraph, stack.at[--stack.count]);
        if (needed[value])
            continue;
        GO_EACH_MEMBER (member, egraph, value) {
            const go_node *node = go_node_of(graph, member);
            needed[member] = true;
            for (int i = 0; i < node->n_in && !node->constant && !open[member].elements; i++)
                GO_PUSH(arena, &stack, node->in[i]);
        }
    }
    return needed;
}

/* Some checks are left out while a size is open, such as that a slice lies inside its axis. */
static void check(go_arena *scratch, const go_graph *graph, const go_node *node)
{
    go_type *in = GO_NEW(scratch, go_type, node->n_in);
    for (int i = 0; i < node->n_in; i++)
        in[i] = *go_type_of(graph, node->in[i]);
    const go_type type = go_ops[node->op].infer(graph->dims, node->op, node->attrs, in, node->n_in);
    GO_REQUIRE(go_same_type(&type, &node->type), "'%s' gives %s, and not %s", go_ops[node->op].name,
               go_type_text(NULL, &type).str, go_type_text(NULL, &node->type).str);
}

/* A list is known by its address. */
static go_table index_lists(go_arena *arena, const go_graph *graph)
{
    go_table lists = { 0 };
    for (go_id id = 0; id < graph->nodes.count; id++) {
        const go_node *node = go_node_of(graph, id);
        const uintptr_t attrs = (uintptr_t)node->attrs.at, dims = (uintptr_t)node->type.dim;
        if (go_ops[node->op].kind == GO_VIEW && node->attrs.count)
            *go_table_at(arena, &lists, &attrs, sizeof attrs) = 2 * id;
        *go_table_at(arena, &lists, &dims, sizeof dims) = 2 * id + 1;
    }
    return lists;
}

go_attrs go_open_attrs(const go_open_graph *open, go_attrs list)
{
    if (!list.count)
        return list;
    const uintptr_t address = (uintptr_t)list.at;
    const int place = go_table_get(&open->lists, &address, sizeof address);
    GO_REQUIRE(place >= 0, "a kernel reads through a view that no node has");
    const go_open_node *node = &open->node[place / 2];
    return (go_attrs){ place % 2 ? node->type.dim : node->attrs.at, list.count };
}

const go_open_graph *go_take_example(go_arena *arena, go_egraph *egraph)
{
    go_arena *scratch = go_arena_new();
    go_graph *graph = egraph->graph;
    go_open_node *open = GO_NEW(arena, go_open_node, graph->nodes.count);
    for (go_id id = 0; id < graph->nodes.count; id++)
        open[id] = (go_open_node){ *go_type_of(graph, id), go_node_of(graph, id)->attrs,
                                   go_symbolic_elements(graph, id) };
    const bool *needed = find_needed(scratch, egraph, open);
    const int64_t *example = go_dims_sizes(graph->dims)->example.at;
    for (go_id id = 0; id < graph->nodes.count; id++) {
        go_node *node = graph->nodes.at[id];
        if (node->constant)
            continue;
        int64_t *attrs = GO_NEW(graph->arena, int64_t, node->attrs.count + 1);
        for (int i = 0; i < node->attrs.count; i++)
            attrs[i] = go_size_in(example, node->attrs.at[i]);
        node->attrs.at = attrs;
        node->type = go_type_in(example, &node->type);
        node->symbolic = false;
        node->value = NULL;
        if (open[id].elements) {
            attrs[0] = graph->inputs.count;
            *node = (go_node){ GO_OP_INPUT, .attrs = { attrs, 1 }, node->type, .rule = GO_NONE };
            if (needed[id])
                GO_PUSH(graph->arena, &graph->inputs, id);
        } else if (node->op == GO_OP_CONST) {
            node->constant = true; /* It has no elements. */
        } else if (node->n_in) {
            check(scratch, graph, node);
        }
    }
    go_arena_free(scratch);
    const go_open_graph made = { open, index_lists(arena, graph) };
    return GO_COPY(arena, &made, 1);
}
