/* Attention with few queries need not project its keys and values: q (W x) is (q W) x, and
 * p (x W) is (p x) W. That is the regrouping of two products, but across the views that split the
 * heads. Attention pooling, and the last layer of a model that reads one token, are like this. */
#include "graph/access.h"
#include "rewrite/rules/rules.h"

enum { MOST_VIEWS = 12, ROWS = 0, COLUMNS = 1 };

/* The right operand of a product, as views of x w + bias. Its axes are split finely enough that
 * each runs over the projection's rows or over its columns. */
typedef struct projection {
    go_id x, w, bias;  /* `bias` may be GO_NONE. */
    go_id replaced[3]; /* The nodes of the product, of the bias and of the projection. */
    go_type shape;
    go_access index[2]; /* Of the row and of the column, at each element of `shape`. */
} projection;

static bool find_projection(const go_term *term, go_id value, projection *p)
{
    const go_node *views[MOST_VIEWS], *node;
    int n_views = 0;
    p->shape = go_term_node(term, value)->type;
    for (; node = go_term_node(term, value), go_ops[node->op].kind == GO_VIEW;
         value = term->in[value][0]) {
        if (n_views == MOST_VIEWS || node->constant || !go_type_known(&node->type))
            return false;
        views[n_views++] = node;
    }
    const go_type *type = &node->type;
    p->bias = GO_NONE;
    p->replaced[1] = term->choice[value];
    if (node->op == GO_OP_ADD && !node->constant) {
        const int side = go_term_node(term, term->in[value][1])->constant;
        p->bias = term->choice[term->in[value][side]];
        value = term->in[value][!side];
        const go_node *bias = go_node_of(term->egraph->graph, p->bias);
        node = go_term_node(term, value);
        if (!bias->constant || !go_same_shape(&node->type, type) ||
            !go_varies_only_along(&bias->type, type->rank, type->rank - 1))
            return false;
    }
    if (node->op != GO_OP_MATMUL || node->constant || !go_type_known(type))
        return false;
    p->replaced[2] = term->choice[value];
    p->x = term->in[value][0];
    p->w = term->choice[term->in[value][1]];
    const go_node *w = go_node_of(term->egraph->graph, p->w);
    if (!w->constant || w->type.rank != 2)
        return false;

    for (int kind = ROWS; kind <= COLUMNS; kind++) {
        go_type counted = *type;
        for (int axis = 0; axis < type->rank; axis++)
            if ((axis == type->rank - 1) != (kind == COLUMNS))
                counted.dim[axis] = 1;
        p->index[kind] = go_access_dense(&counted, GO_ROW_MAJOR);
        go_access_view(&p->index[kind], GO_OP_EXPAND, (go_attrs){ type->dim, type->rank });
        for (int i = n_views - 1; i >= 0; i--)
            if (!go_access_view(&p->index[kind], views[i]->op, views[i]->attrs))
                return false;
    }
    const go_dim *matrix = &p->shape.dim[p->shape.rank - 2], k = matrix[0], n = matrix[1];
    return go_access_refine(p->index, 2, &p->shape) && p->shape.rank >= 2 &&
           p->shape.rank < GO_MAX_RANK && p->shape.dim[p->shape.rank - 2] == k &&
           p->shape.dim[p->shape.rank - 1] == n;
}

static int64_t stride_of(const projection *p, int kind, int axis)
{
    int64_t stride = 0;
    go_access_stride(&p->index[kind], axis, axis + 1, &stride);
    return stride;
}

/* `matrix` has the projection's rows, or its columns, down axis 0. Returns it with the axes of
 * p->shape that run over those, and size 1 on the other leading axes. Its own axis 1 takes the
 * place of whichever of the last two is not its own. GO_NONE if no transpose gives that. */
static go_id arrange(go_graph *graph, const projection *p, int kind, go_id matrix)
{
    const int rank = p->shape.rank;
    const go_dim width = go_type_of(graph, matrix)->dim[1];
    go_dim split[GO_MAX_RANK], count = 1;
    int64_t perm[GO_MAX_RANK];
    int first = rank - 1;
    split[first] = width;
    perm[stride_of(p, kind, rank - 1) ? rank - 2 : rank - 1] = first;
    for (int axis = 0; axis < rank; axis++) {
        if (stride_of(p, kind, axis) != count)
            continue;
        perm[axis] = --first;
        split[first] = p->shape.dim[axis];
        count *= split[first];
        axis = -1; /* The next larger stride may be on any axis. */
    }
    for (int axis = 0; axis < rank - 2; axis++) {
        if (stride_of(p, kind, axis) != 0)
            continue;
        perm[axis] = --first;
        split[first] = 1;
    }
    if (first != 0)
        return GO_NONE;
    const go_id part =
        go_slice_axis(graph, matrix, (go_slice){ 0, p->index[kind].offset, 1, count });
    return go_transpose(graph, go_reshape(graph, part, split, rank), perm);
}

static go_id regroup(go_graph *graph, const projection *p, go_id a, bool are_keys)
{
    const go_type *w_type = go_type_of(graph, p->w);
    const go_dim rows[] = { go_type_count(go_type_of(graph, p->x)) / w_type->dim[0],
                            w_type->dim[0] };
    const go_id x = arrange(graph, p, ROWS, go_reshape(graph, p->x, rows, 2));
    const go_id w = arrange(graph, p, COLUMNS, go_transpose(graph, p->w, (int64_t[]){ 1, 0 }));
    if (x == GO_NONE || w == GO_NONE)
        return GO_NONE;
    const go_id product = go_binary(
        graph, GO_OP_MATMUL, go_binary(graph, GO_OP_MATMUL, a, are_keys ? w : x), are_keys ? x : w);
    if (p->bias == GO_NONE)
        return product;
    const go_dim column[] = { go_type_count(go_type_of(graph, p->bias)), 1 };
    const go_id bias = arrange(graph, p, COLUMNS,
                               go_expand(graph, go_reshape(graph, p->bias, column, 2),
                                         (go_dim[]){ w_type->dim[1], 1 }, 2));
    const go_id shift =
        are_keys
            ? go_binary(graph, GO_OP_MATMUL, a, bias)
            : go_binary(graph, GO_OP_MUL,
                        go_reduce(graph, GO_OP_REDUCE_SUM, a, 1U << (p->shape.rank - 1)), bias);
    return go_binary(graph, GO_OP_ADD, product, shift);
}

static void absorb_at(go_sweep *sweep, go_id value)
{
    const go_term *term = sweep->term;
    const go_node *node = go_term_node(term, value);
    const go_id *in = term->in[value];
    const go_type *a = go_type_of(sweep->graph, in[0]), *b = go_type_of(sweep->graph, in[1]);
    projection p = { .replaced = { term->choice[value] } };
    if (!go_type_known(a) || !find_projection(term, in[1], &p))
        return;
    go_type queries = *b;
    queries.dim[b->rank - 1] = a->dim[a->rank - 1];
    queries.dim[b->rank - 2] = a->dim[a->rank - 2];
    const int rank = p.shape.rank;
    const bool are_keys = stride_of(&p, ROWS, rank - 1) != 0;
    for (int axis = 0; axis < rank; axis++)
        if ((stride_of(&p, ROWS, axis) != 0) == (stride_of(&p, COLUMNS, axis) != 0))
            return;
    /* With more queries than this, the regrouped products are the larger. */
    const go_dim k = p.shape.dim[rank - 2], n = p.shape.dim[rank - 1];
    if (!go_same_shape(a, &queries) || are_keys == (stride_of(&p, ROWS, rank - 2) != 0) ||
        a->dim[a->rank - 2] * (k + n) >= k * n)
        return;
    queries = p.shape;
    queries.dim[rank - 1] = k;
    queries.dim[rank - 2] = a->dim[a->rank - 2];
    go_id made =
        regroup(sweep->graph, &p, go_reshape(sweep->graph, in[0], queries.dim, rank), are_keys);
    if (made != GO_NONE)
        made = go_reshape(sweep->graph, made, node->type.dim, node->type.rank);
    go_sweep_credit(sweep, p.replaced, GO_COUNT(p.replaced));
    go_sweep_equate(sweep, value, made);
}

static void absorb(go_sweep *sweep)
{
    const go_term *term = sweep->term;
    for (int r = 0; r < term->order.count; r++) {
        const go_id value = term->order.at[r];
        const go_node *node = go_term_node(term, value);
        if (node->op == GO_OP_MATMUL && !node->constant &&
            go_sweep_allows(sweep, term->choice[value]))
            absorb_at(sweep, value);
    }
}

const go_rule go_absorb_rules[] = {
    { "absorb-projection", .family = "algebra",
      .from = "(matmul ?q (heads (matmul ?x !w))), where ?q has few rows",
      .to = "(matmul (matmul ?q ?x) (heads !w)), or with ?x last", .sweep = absorb,
      .changes_rounding = true },
    { NULL },
};
