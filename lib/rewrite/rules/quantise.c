/* Rules that keep quantised values in bytes between contractions. A quantiser goes before elements
 * are moved and not after, and where it gives a byte back as it was, nothing is left but the move.
 * An average is taken from exact sums. */
#include <math.h>

#include "graph/encoding.h"
#include "rewrite/rules/rules.h"

enum { MOST_MAPS = 24, MOST_MOVES = 8, MOST_PARTS = 64, MOST_VISITS = 256, BYTE_VALUES = 256 };
enum { MOST_TAPS = 1 << 12 };

/* Maps of one value, each by a scalar at most. The first is applied last. */
typedef struct chain {
    int count;
    const go_node *map[MOST_MAPS];
} chain;

typedef struct mover {
    go_graph *graph;
    bool emits; /* Otherwise it only tries, and any value stands for a result. */
    int visits;
    bool gains; /* It has passed more than views, or left a byte as it was. */
} mover;

static bool is_scalar_map(go_graph *graph, const go_node *node)
{
    double by;
    if (node->constant || go_ops[node->op].kind != GO_MAP ||
        go_type_of(graph, node->in[0])->dtype != GO_F32)
        return false;
    return node->n_in == 1 || (node->n_in == 2 && go_graph_scalar(graph, node->in[1], &by) &&
                               go_same_shape(go_type_of(graph, node->in[0]), &node->type));
}

/* Adds the maps that make `id` to the chain, and returns what they are of. */
static go_id take_maps(go_graph *graph, chain *c, go_id id)
{
    for (; c->count < MOST_MAPS && is_scalar_map(graph, go_node_of(graph, id));
         id = go_node_of(graph, id)->in[0])
        c->map[c->count++] = go_node_of(graph, id);
    return id;
}

static go_id repeat(const mover *m, const go_node *node, const go_id *in)
{
    if (!m->emits)
        return in[0];
    const go_id made = go_emit_like(m->graph, node, in);
    if (!go_node_of(m->graph, made)->constant)
        go_graph_add_sources(m->graph, made, node->sources);
    return made;
}

/* A scalar loses its axes, since a view may have left `x` with fewer. */
static go_id apply(const mover *m, const chain *c, go_id x)
{
    for (int i = c->count - 1; i >= 0 && m->emits; i--) {
        const go_node *map = c->map[i];
        const go_id by = map->n_in > 1 ? go_reshape(m->graph, map->in[1], NULL, 0) : GO_NONE;
        x = repeat(m, map, (go_id[]){ x, by });
    }
    return x;
}

/* Applies the chain, from its last map up to `end`, to some numbers. */
static void evaluate(go_graph *graph, const chain *c, int end, double *values, int count)
{
    float room[2][BYTE_VALUES];
    go_tensor x = { { GO_F32, 1, { count } }, room[0] };
    for (int k = 0; k < count; k++)
        go_tensor_set_real(&x, k, values[k]);
    for (int i = c->count - 1; i >= end; i--) {
        const go_node *map = c->map[i];
        go_tensor in[] = { x, map->n_in > 1 ? *go_graph_value(graph, map->in[1]) : x };
        in[1].type.rank = 0;
        x = (go_tensor){ { map->type.dtype, 1, { count } }, room[x.data == room[0]] };
        go_ops[map->op].reference(map->op, map->attrs, in, map->n_in, &x);
    }
    for (int k = 0; k < count; k++)
        values[k] = go_tensor_real(&x, k);
}

static double least_of(go_dtype dtype)
{
    return dtype == GO_I8 ? INT8_MIN : 0;
}

static bool gives_back(go_graph *graph, const chain *c, go_dtype dtype)
{
    double values[BYTE_VALUES];
    for (int k = 0; k < BYTE_VALUES; k++)
        values[k] = least_of(dtype) + k;
    evaluate(graph, c, 0, values, BYTE_VALUES);
    bool same = dtype == c->map[0]->type.dtype;
    for (int k = 0; k < BYTE_VALUES; k++)
        same &= values[k] == least_of(dtype) + k;
    return same;
}

/* Whether it keeps the order of any two numbers, and makes no NaN of one. */
static bool keeps_order(go_graph *graph, const chain *c)
{
    for (int i = 1; i < c->count; i++) {
        const go_op op = c->map[i]->op;
        double by = 0;
        if (c->map[i]->n_in > 1)
            go_graph_scalar(graph, c->map[i]->in[1], &by);
        const bool rises = op == GO_OP_ADD || op == GO_OP_SUB || op == GO_OP_MAX ||
                           op == GO_OP_MIN || op == GO_OP_RELU || op == GO_OP_ROUND ||
                           ((op == GO_OP_MUL || op == GO_OP_DIV) && by > 0);
        if (!rises || !isfinite(by))
            return false;
    }
    double ends[] = { -INFINITY, INFINITY };
    evaluate(graph, c, 1, ends, GO_COUNT(ends));
    const double least = least_of(c->map[0]->type.dtype);
    return ends[0] >= least && ends[1] <= least + UINT8_MAX;
}

static bool has_no_empty_window(const go_node *pool)
{
    const go_window *w = (const go_window *)pool->attrs.at;
    for (int i = 0; i < w->rank; i++)
        if (w->dilation[i] != 1 || !go_dim_known(w->pad_before[i]) ||
            !go_dim_known(w->pad_after[i]) || w->pad_before[i] >= w->kernel[i] ||
            w->pad_after[i] >= w->kernel[i])
            return false;
    return true;
}

/* The chain of `id`, as far in as it goes. A maximum passes NaN on, and a quantiser does not, so
 * below one there must be `numbers`, or the result is GO_NONE. */
static go_id push(mover *m, chain c, go_id id, int depth, bool numbers)
{
    go_graph *graph = m->graph;
    id = take_maps(graph, &c, id);
    const go_node *node = go_node_of(graph, id);
    if ((numbers || node->op == GO_OP_MAX_POOL) && !keeps_order(graph, &c))
        return GO_NONE;
    if (node->op == GO_OP_CAST && go_dtype_is_byte(go_type_of(graph, node->in[0])->dtype)) {
        if (!gives_back(graph, &c, go_type_of(graph, node->in[0])->dtype))
            return apply(m, &c, id);
        m->gains = true;
        return node->in[0];
    }
    double value;
    if (node->constant || !go_only_moves(node) || depth == MOST_MOVES || node->n_in > MOST_PARTS ||
        ++m->visits > MOST_VISITS)
        return !numbers || (go_graph_scalar(graph, id, &value) && !isnan(value)) ? apply(m, &c, id)
                                                                                 : GO_NONE;
    if (node->op == GO_OP_MAX_POOL && !has_no_empty_window(node))
        return GO_NONE;
    go_id in[MOST_PARTS] = { 0 };
    for (int i = 0; i < node->n_in; i++) {
        in[i] = node->in[i];
        if (go_type_of(graph, in[i])->dtype == GO_F32)
            in[i] = push(m, c, in[i], depth + 1, numbers || node->op == GO_OP_MAX_POOL);
        if (in[i] == GO_NONE)
            return GO_NONE;
    }
    m->gains |= go_ops[node->op].kind != GO_VIEW;
    return repeat(m, node, in);
}

static bool quantises(const go_match *match)
{
    const go_node *cast = go_node_of(match->graph, match->root);
    mover m = { match->graph };
    return match->egraph->keeps_encodings && go_dtype_is_byte(cast->type.dtype) &&
           is_scalar_map(match->graph, cast) &&
           push(&m, (chain){ 0 }, match->root, 0, false) != GO_NONE && m.gains;
}

static go_id quantise_first(const go_match *match)
{
    return push(&(mover){ match->graph, .emits = true }, (chain){ 0 }, match->root, 0, false);
}

static bool averages_bytes(const go_match *match)
{
    const go_node *pool = go_node_of(match->graph, match->root);
    const go_window *w = (const go_window *)pool->attrs.at;
    int64_t taps = 1;
    for (int i = 0; i < w->rank && taps <= MOST_TAPS; i++)
        taps *= w->kernel[i];
    return match->egraph->keeps_encodings && pool->type.dtype == GO_F32 && !w->ceil_mode &&
           taps <= MOST_TAPS && go_type_known(go_type_of(match->graph, pool->in[0])) &&
           has_no_empty_window(pool) &&
           go_dtype_is_byte(go_decoded_from(match->graph, pool->in[0]));
}

/* The sums of the windows, as a depthwise convolution by bytes that are all 1. */
static go_id window_sums(go_graph *graph, go_window w, go_id x)
{
    const go_dim filters[] = { go_type_of(graph, x)->dim[1], 1, w.kernel[0], w.kernel[1],
                               w.kernel[2] };
    const go_id ones = go_expand(graph, go_scalar(graph, GO_I8, 1), filters, 2 + (int)w.rank);
    w.groups = filters[0];
    w.count_pad = 0;
    return go_emit(graph, GO_OP_CONV, GO_ATTRS_OF(&w), (go_id[]){ x, go_cast(graph, ones, GO_F32) },
                   2);
}

static go_id average_by_sums(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_node *pool = go_node_of(graph, match->root);
    const go_window *w = (const go_window *)pool->attrs.at;
    go_type image = *go_type_of(graph, pool->in[0]);
    image.dim[0] = image.dim[1] = 1;
    double taps = 1;
    bool same = true;
    for (int i = 0; i < w->rank; i++) {
        taps *= (double)w->kernel[i];
        same &= w->count_pad || (!w->pad_before[i] && !w->pad_after[i]);
    }
    const go_id counts =
        same ? go_scalar(graph, GO_F32, taps)
             : window_sums(graph, *w,
                           go_expand(graph, go_scalar(graph, GO_F32, 1), image.dim, image.rank));
    return go_binary(graph, GO_OP_DIV, window_sums(graph, *w, pool->in[0]), counts);
}

const go_rule go_quantise_rules[] = {
    { "quantise-first", .family = "quantise", .from = "(cast ?x)", .guard = quantises,
      .to = "(move (quantise ?a) ...), for (quantise (move ?a ...))", .build = quantise_first },
    { "average-of-bytes", .family = "quantise", .from = "(avg_pool ?x)", .guard = averages_bytes,
      .to = "(div (conv ?x 1) count)", .build = average_by_sums },
    { NULL },
};
