/* The invariants of rewrite/egraph/egraph.h. */
#include "base/number.h"
#include "rewrite/egraph/saturate.h"
#include "support/random_graph.h"
#include "support/test.h"

static const go_type vector = { GO_F32, 1, { 4 } };

static bool congruent(const go_egraph *egraph, go_id a, go_id b)
{
    const go_node *x = go_node_of(egraph->graph, a), *y = go_node_of(egraph->graph, b);
    bool same = x->op == y->op && x->n_in == y->n_in && x->n_in > 0 && !go_ops[x->op].unique &&
                x->attrs.count == y->attrs.count;
    for (int i = 0; same && i < x->attrs.count; i++)
        same = x->attrs.at[i] == y->attrs.at[i];
    for (int i = 0; same && i < x->n_in; i++)
        same = go_egraph_operand(egraph, a, i) == go_egraph_operand(egraph, b, i);
    return same;
}

static void assert_invariants(const go_egraph *egraph)
{
    ck_assert_int_eq(egraph->nodes.count, egraph->graph->nodes.count);
    for (go_id id = 0; id < egraph->nodes.count; id++) {
        const go_id name = go_egraph_find(egraph, id);
        int listed = 0;
        bool apart = false;
        GO_EACH_MEMBER (member, egraph, id)
            listed += member == id;
        for (go_id older = 0; older < id; older++)
            apart |= congruent(egraph, older, id) &&
                     (go_egraph_find(egraph, older) != name || !egraph->nodes.at[id].duplicate);
        ck_assert(name <= id && !apart && listed == !egraph->nodes.at[id].duplicate);
        ck_assert(go_same_type(go_type_of(egraph->graph, id), go_type_of(egraph->graph, name)));
    }
}

GO_TEST(a_merge_travels_up_through_the_readers)
{
    go_graph *graph = go_graph_new(arena);
    const go_id a = go_input(graph, &vector), b = go_input(graph, &vector);
    const go_id of_a = go_unary(graph, GO_OP_EXP, go_unary(graph, GO_OP_ABS, a));
    const go_id of_b = go_unary(graph, GO_OP_EXP, go_unary(graph, GO_OP_ABS, b));
    const go_id other = go_unary(graph, GO_OP_LOG, go_unary(graph, GO_OP_ABS, b));
    go_egraph *egraph = go_egraph_new(arena, graph);
    ck_assert(go_egraph_merge(egraph, b, a));
    ck_assert(!go_egraph_merge(egraph, a, b));
    ck_assert_int_ne(go_egraph_find(egraph, of_a), go_egraph_find(egraph, of_b));
    go_egraph_rebuild(egraph);
    ck_assert_int_eq(go_egraph_find(egraph, of_b), of_a);
    ck_assert_int_eq(go_egraph_find(egraph, other), other);
    assert_invariants(egraph);
}

GO_TEST(only_commutative_operands_may_swap)
{
    go_graph *graph = go_graph_new(arena);
    const go_id a = go_input(graph, &vector), b = go_input(graph, &vector),
                c = go_input(graph, &vector);
    const go_id sums[] = { go_binary(graph, GO_OP_ADD, a, b), go_binary(graph, GO_OP_ADD, b, c) };
    const go_id gaps[] = { go_binary(graph, GO_OP_SUB, a, b), go_binary(graph, GO_OP_SUB, b, c) };
    go_egraph *egraph = go_egraph_new(arena, graph);
    go_egraph_merge(egraph, a, c);
    go_egraph_rebuild(egraph);
    ck_assert_int_eq(go_egraph_find(egraph, sums[1]), sums[0]);
    ck_assert_int_eq(go_egraph_find(egraph, gaps[1]), gaps[1]);
}

GO_TEST(opaque_nodes_are_never_merged)
{
    go_graph *graph = go_graph_new(arena);
    const go_id a = go_input(graph, &vector), b = go_input(graph, &vector);
    const go_id first = go_opaque(graph, &vector, 0, 0, &a, 1);
    const go_id second = go_opaque(graph, &vector, 0, 0, &b, 1);
    go_egraph *egraph = go_egraph_new(arena, graph);
    go_egraph_merge(egraph, a, b);
    go_egraph_rebuild(egraph);
    ck_assert_int_ne(go_egraph_find(egraph, first), go_egraph_find(egraph, second));
}

GO_TEST_EACH(invariants_hold_after_saturation_and_random_merges, 20)
{
    uint64_t seed = (uint64_t)i;
    go_graph *graph = go_test_random_graph(arena, seed, 20);
    go_egraph *egraph = go_egraph_new(arena, graph);
    go_saturate(egraph, &(go_search_options){ 0 });
    assert_invariants(egraph);
    for (int merge = 0; merge < 200; merge++) {
        const go_id a = (go_id)(go_random(&seed) % (uint64_t)graph->nodes.count);
        const go_id b = (go_id)(go_random(&seed) % (uint64_t)graph->nodes.count);
        if (go_same_type(go_type_of(graph, a), go_type_of(graph, b)))
            go_egraph_merge(egraph, a, b);
    }
    go_egraph_rebuild(egraph);
    assert_invariants(egraph);
}
