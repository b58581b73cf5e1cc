/* Views compose, and move. Transposes move one way, towards the outputs, where they may cancel. */
#include <string.h>

#include "rewrite/rules/rules.h"

#define FAMILY .family = "views"

static go_id compose_transposes(const go_match *match)
{
    const go_attrs outer = go_match_node(match, "a")->attrs,
                   inner = go_match_node(match, "b")->attrs;
    int64_t perm[GO_MAX_RANK];
    for (int i = 0; i < outer.count; i++)
        perm[i] = inner.at[outer.at[i]];
    return go_transpose(match->graph, go_match_id(match, "?x"), perm);
}

/* What `value` is the transpose of, where that costs nothing; or GO_NONE. */
static go_id untransposed(const go_match *match, go_id value, go_attrs perm)
{
    go_graph *graph = match->graph;
    GO_EACH_MEMBER (member, match->egraph, value) {
        const go_node *node = go_node_of(graph, member);
        if (node->op == GO_OP_TRANSPOSE && node->attrs.count == perm.count &&
            memcmp(node->attrs.at, perm.at, (size_t)perm.count * sizeof *perm.at) == 0)
            return go_egraph_operand(match->egraph, member, 0);
    }
    const go_node *node = go_node_of(graph, value);
    if (!node->constant)
        return GO_NONE;
    if (go_is_scalar(&node->type))
        return value;
    int64_t inverse[GO_MAX_RANK];
    for (int i = 0; i < perm.count; i++)
        inverse[perm.at[i]] = i;
    return go_transpose(graph, go_raise_rank(graph, value, perm.count), inverse);
}

/* A transpose of full rank among the map's operands, if all the others are like it or constant. */
static const go_node *shared_transpose(const go_match *match)
{
    const go_node *map = go_match_node(match, "f"), *found = NULL;
    for (int i = 0; i < map->n_in; i++) {
        const go_node *transpose = NULL;
        GO_EACH_MEMBER (member, match->egraph, map->in[i])
            if (go_node_of(match->graph, member)->op == GO_OP_TRANSPOSE && !transpose)
                transpose = go_node_of(match->graph, member);
        if (go_node_of(match->graph, map->in[i])->constant)
            continue;
        if (!transpose || transpose->type.rank != map->type.rank)
            return NULL;
        found = found ? found : transpose;
    }
    return found;
}

static bool operands_are_transposed(const go_match *match)
{
    return shared_transpose(match) != NULL;
}

static go_id map_then_transpose(const go_match *match)
{
    const go_node *map = go_match_node(match, "f"), *transpose = shared_transpose(match);
    go_id in[3];
    for (int i = 0; i < map->n_in; i++) {
        in[i] =
            untransposed(match, go_egraph_operand(match->egraph, match->root, i), transpose->attrs);
        if (in[i] == GO_NONE)
            return GO_NONE;
    }
    return go_transpose(match->graph, go_emit_like(match->graph, map, in), transpose->attrs.at);
}

static go_id reduce_then_transpose(const go_match *match)
{
    const go_node *reduce = go_match_node(match, "r");
    const go_attrs perm = go_match_node(match, "t")->attrs;
    uint32_t axes = 0;
    for (int i = 0; i < perm.count; i++)
        axes |= (uint32_t)(reduce->attrs.at[0] >> i & 1) << perm.at[i];
    const go_id reduced = go_reduce(match->graph, reduce->op, go_match_id(match, "?x"), axes);
    return go_transpose(match->graph, reduced, perm.at);
}

/* Through reshapes and transposes, a scalar can reach the contraction whose weights take it. */
static bool view_of_contraction(const go_match *match)
{
    go_id value = go_match_id(match, "v");
    for (int depth = 0; depth < 8; depth++) {
        const go_node *node = go_node_of(match->graph, value);
        if (node->op != GO_OP_RESHAPE && node->op != GO_OP_TRANSPOSE)
            break;
        value = node->in[0];
    }
    return go_is_scalar(go_match_type(match, "!s")) &&
           go_biased_contraction_in(match->egraph, value) != GO_NONE;
}

static go_id scale_then_view(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_id scalar = go_reshape(graph, go_match_id(match, "!s"), (go_dim[]){ 1 }, 1);
    const go_id scaled = go_binary(graph, GO_OP_MUL, go_match_id(match, "?x"), scalar);
    return go_emit_like(graph, go_match_node(match, "v"), &scaled);
}

const go_rule go_view_rules[] = {
    { "compose-reshapes", FAMILY, .from = "(reshape:a (reshape ?x))", .to = "(reshape:a ?x)" },
    { "compose-transposes", FAMILY, .from = "(transpose:a (transpose:b ?x))",
      .to = "(transpose ?x)", .build = compose_transposes },
    { "transpose-through-map", FAMILY, .from = "(map:f ...)", .guard = operands_are_transposed,
      .to = "(transpose (map:f ...))", .build = map_then_transpose },
    { "transpose-through-reduce", FAMILY, .from = "(reduce:r (transpose:t ?x))",
      .to = "(transpose:t (reduce:r ?x))", .build = reduce_then_transpose },
    { "scale-through-view", FAMILY, .from = "(mul (view:v ?x) !s)", .guard = view_of_contraction,
      .to = "(view:v (mul ?x !s))", .build = scale_then_view },
    { NULL },
};
