#include "rewrite/egraph/egraph.h"

#include <assert.h>

go_egraph *go_egraph_new(go_arena *arena, go_graph *graph)
{
    go_egraph *egraph = GO_NEW(arena, go_egraph, 1);
    *egraph = (go_egraph){ .arena = arena, .graph = graph };
    go_egraph_adopt(egraph);
    return egraph;
}

void go_egraph_adopt(go_egraph *egraph)
{
    for (go_id id = egraph->nodes.count; id < egraph->graph->nodes.count; id++)
        GO_PUSH(egraph->arena, &egraph->nodes, (go_enode){ .parent = id, .next = id });
}

go_id go_egraph_find(const go_egraph *egraph, go_id node)
{
    while (node < egraph->nodes.count && egraph->nodes.at[node].parent != node)
        node = egraph->nodes.at[node].parent;
    return node;
}

go_id go_egraph_next(const go_egraph *egraph, go_id node)
{
    if (node >= egraph->nodes.count)
        return GO_NONE;
    const go_enode *nodes = egraph->nodes.at;
    do
        node = nodes[node].next;
    while (nodes[node].duplicate);
    return nodes[node].parent == node ? GO_NONE : node;
}

static bool same_type(const go_graph *graph, const go_type *a, const go_type *b)
{
    bool same = a->dtype == b->dtype && a->rank == b->rank;
    for (int i = 0; same && i < a->rank; i++)
        same = a->dim[i] == b->dim[i] || !go_dim_known(a->dim[i]) || !go_dim_known(b->dim[i]) ||
               go_dim_equal(graph->dims, a->dim[i], b->dim[i]);
    return same;
}

bool go_egraph_merge(go_egraph *egraph, go_id a, go_id b)
{
    go_egraph_adopt(egraph);
    a = go_egraph_find(egraph, a);
    b = go_egraph_find(egraph, b);
    if (a == b)
        return false;
    assert(same_type(egraph->graph, go_type_of(egraph->graph, a), go_type_of(egraph->graph, b)));
    go_enode *older = &egraph->nodes.at[a < b ? a : b], *newer = &egraph->nodes.at[a < b ? b : a];
    const go_id next = older->next;
    newer->parent = older->parent;
    older->next = newer->next;
    newer->next = next;
    return true;
}

/* Where the table keeps the oldest node that is congruent to `id`. */
static int *congruent(const go_egraph *egraph, go_arena *arena, go_table *table, go_id id)
{
    const go_node *node = go_node_of(egraph->graph, id);
    const int count = 2 + node->n_in + node->attrs.count;
    int64_t *key = GO_NEW(arena, int64_t, count), *in = key + 2;
    key[0] = node->op;
    key[1] = node->n_in;
    for (int i = 0; i < node->n_in; i++)
        in[i] = go_egraph_operand(egraph, id, i);
    if (go_ops[node->op].commutative && in[0] > in[1]) {
        const int64_t first = in[0];
        in[0] = in[1];
        in[1] = first;
    }
    for (int i = 0; i < node->attrs.count; i++)
        in[node->n_in + i] = node->attrs.at[i];
    return go_table_at(arena, table, key, (size_t)count * sizeof *key);
}

/* Operands are older than their readers, so one pass carries most merges all the way up. */
static bool merge_congruent(go_egraph *egraph)
{
    go_arena *arena = go_arena_new();
    go_graph *graph = egraph->graph;
    go_table table = { 0 };
    bool merged = false;
    for (go_id id = 0; id < egraph->nodes.count; id++) {
        const go_node *node = go_node_of(graph, id);
        egraph->nodes.at[id].parent = go_egraph_find(egraph, id);
        if (egraph->nodes.at[id].duplicate || node->n_in == 0 || go_ops[node->op].unique)
            continue;
        int *oldest = congruent(egraph, arena, &table, id);
        if (*oldest < 0) {
            *oldest = id;
            continue;
        }
        merged |= go_egraph_merge(egraph, *oldest, id);
        egraph->nodes.at[id].duplicate = true;
        if (node->rule == GO_NONE)
            go_graph_add_sources(graph, *oldest, node->sources);
    }
    go_arena_free(arena);
    return merged;
}

void go_egraph_rebuild(go_egraph *egraph)
{
    go_egraph_adopt(egraph);
    while (merge_congruent(egraph))
        continue;
}
