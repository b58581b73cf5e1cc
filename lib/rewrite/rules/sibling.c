/* Contractions of one input become one, with their weights side by side; each old result is a
 * slice of the new. A whole group merges at once, because merging by pairs grows exponentially.
 * The biases, and a map that all of them share, come along, so that they stay in the epilogue. */
#include "graph/encoding.h"
#include "graph/undecoded.h"
#include "rewrite/rules/rules.h"

typedef struct group {
    go_ints tips;     /* For each member, the last value that has been merged. */
    go_ints replaced; /* Every node that has been merged. */
    go_id merged;
    int axis;
} group;

/* The table's slot for contractions that can merge with this one; NULL if none can. */
static int *group_slot(const go_sweep *sweep, go_table *table, go_id value)
{
    const go_node *node = go_term_node(sweep->term, value);
    if (node->constant || (node->op != GO_OP_MATMUL && node->op != GO_OP_CONV))
        return NULL;
    const go_node *w = go_term_node(sweep->term, sweep->term->in[value][1]);
    struct {
        int64_t input, encoding;
        go_window window;
    } key = { sweep->term->in[value][0],
              go_decoded_from(sweep->graph, sweep->term->choice[sweep->term->in[value][1]]) };
    if (node->op == GO_OP_CONV)
        key.window = *(const go_window *)node->attrs.at;
    if (!w->constant || (node->op == GO_OP_CONV ? key.window.groups != 1 : w->type.rank != 2) ||
        !go_dtype_is_float(w->type.dtype) || !go_sweep_allows(sweep, sweep->term->choice[value]))
        return NULL;
    return go_table_at(sweep->arena, table, &key, sizeof key);
}

/* The constant that the tip's only reader adds to each of its channels, or GO_NONE. */
static go_id bias_of(const go_sweep *sweep, const group *g, go_id tip, go_id reader)
{
    if (reader == GO_NONE || go_term_node(sweep->term, reader)->op != GO_OP_ADD)
        return GO_NONE;
    const go_id *in = sweep->term->in[reader], bias = in[in[0] == tip];
    const go_node *node = go_term_node(sweep->term, bias);
    const int rank = go_type_of(sweep->graph, tip)->rank;
    return node->constant && go_varies_only_along(&node->type, rank, g->axis) &&
                   go_same_shape(go_type_of(sweep->graph, reader), go_type_of(sweep->graph, tip))
               ? bias
               : GO_NONE;
}

static void advance(const go_sweep *sweep, group *g, int member, go_id reader)
{
    g->tips.at[member] = reader;
    GO_PUSH(sweep->arena, &g->replaced, sweep->term->choice[reader]);
}

/* A member without a bias gets -0, which changes nothing. */
static void merge_biases(const go_sweep *sweep, group *g, const go_id *only_reader)
{
    go_graph *graph = sweep->graph;
    go_id *biases = GO_NEW(sweep->arena, go_id, g->tips.count);
    const int before = g->replaced.count;
    for (int i = 0; i < g->tips.count; i++) {
        const go_id tip = g->tips.at[i];
        const go_type *type = go_type_of(graph, tip);
        go_dim dim[GO_MAX_RANK];
        for (int axis = 0; axis < type->rank; axis++)
            dim[axis] = axis == g->axis ? type->dim[axis] : 1;
        go_id bias = bias_of(sweep, g, tip, only_reader[tip]);
        if (bias == GO_NONE)
            bias = go_scalar(graph, type->dtype, -0.0);
        else
            advance(sweep, g, i, only_reader[tip]);
        biases[i] = go_expand(graph, bias, dim, type->rank);
    }
    if (g->replaced.count > before)
        g->merged = go_binary(graph, GO_OP_ADD, g->merged,
                              go_concat(graph, biases, g->tips.count, g->axis));
}

static void merge_shared_map(const go_sweep *sweep, group *g, const go_id *only_reader)
{
    const go_node *map = NULL;
    for (int i = 0; i < g->tips.count; i++) {
        const go_id reader = only_reader[g->tips.at[i]];
        const go_node *node = reader == GO_NONE ? NULL : go_term_node(sweep->term, reader);
        if (!node || go_ops[node->op].kind != GO_MAP || node->n_in != 1 || node->op == GO_OP_CAST ||
            (map && map->op != node->op))
            return;
        map = node;
    }
    for (int i = 0; i < g->tips.count; i++)
        advance(sweep, g, i, only_reader[g->tips.at[i]]);
    g->merged = go_emit_like(sweep->graph, map, &g->merged);
}

static void merge_group(go_sweep *sweep, group *g, const go_id *only_reader)
{
    go_graph *graph = sweep->graph;
    const go_term *term = sweep->term;
    const go_node *first = go_term_node(term, g->tips.at[0]);
    go_id *weights = GO_NEW(sweep->arena, go_id, g->tips.count);
    for (int i = 0; i < g->tips.count; i++) {
        weights[i] = term->choice[term->in[g->tips.at[i]][1]];
        advance(sweep, g, i, g->tips.at[i]);
    }
    g->axis = first->op == GO_OP_CONV ? 1 : first->type.rank - 1;
    const go_id in[] = { term->in[g->tips.at[0]][0],
                         go_concat_undecoded(graph, weights, g->tips.count,
                                             first->op == GO_OP_MATMUL) };
    g->merged = go_emit_like(graph, first, in);
    merge_biases(sweep, g, only_reader);
    merge_shared_map(sweep, g, only_reader);
    go_sweep_credit(sweep, g->replaced.at, g->replaced.count);
    go_slice part = { .axis = g->axis, .step = 1 };
    for (int i = 0; i < g->tips.count; i++, part.start += part.count) {
        part.count = go_type_of(graph, g->tips.at[i])->dim[g->axis];
        go_sweep_equate(sweep, g->tips.at[i], go_slice_axis(graph, g->merged, part));
    }
    go_sweep_credit(sweep, NULL, 0);
}

static void merge_siblings(go_sweep *sweep)
{
    const go_term *term = sweep->term;
    go_id *only_reader = GO_NEW(sweep->arena, go_id, sweep->egraph->nodes.count);
    go_table table = { 0 };
    GO_VEC(group) groups = { 0 };
    for (int r = 0; r < term->order.count; r++) {
        const go_id value = term->order.at[r];
        only_reader[value] = GO_NONE;
        for (int i = 0; i < go_term_arity(term, value); i++)
            if (term->uses[term->in[value][i]] == 1)
                only_reader[term->in[value][i]] = value;
        int *slot = group_slot(sweep, &table, value);
        if (slot && *slot < 0) {
            *slot = groups.count;
            GO_PUSH(sweep->arena, &groups, (group){ 0 });
        }
        if (slot)
            GO_PUSH(sweep->arena, &groups.at[*slot].tips, value);
    }
    for (int i = 0; i < groups.count; i++)
        if (groups.at[i].tips.count > 1)
            merge_group(sweep, &groups.at[i], only_reader);
}

const go_rule go_sibling_rules[] = {
    { "sibling", .family = "siblings",
      .from = "(matmul ?x !w) beside (matmul ?x !u), or convolutions",
      .to = "slices of (matmul ?x (concat !w !u))", .sweep = merge_siblings },
    { NULL },
};
