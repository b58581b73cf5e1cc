/* Quantised models compute on small whole numbers, which float32 holds exactly. Where a target has
 * no integer kernel, these rules keep such numbers in float32. No result changes. */
#include <math.h>

#include "graph/evaluate.h"
#include "rewrite/rules/rules.h"

#define FAMILY .family = "whole-numbers"

enum { DEEPEST = 6 }; /* Enough for round, add a zero point, clamp, cast and centre. */

enum {
    /* Centred bytes span 255, with 0 in that span. So their sums stay within 2^24, up to which
     * float32 is exact, while neither the positive weights nor the negative add up to more. */
    MOST_WEIGHT = (1 << 24) / UINT8_MAX,
    RADIX = 16,
};

/* Every element is NaN or a whole number between these. They are NaN where that is not known. */
typedef struct range {
    double low, high;
} range;

static range range_of_type(go_dtype dtype)
{
    const double values = ldexp(1, 8 * (int)go_dtype_bytes(dtype));
    const double low = go_dtype_is_signed(dtype) ? -values / 2 : 0;
    return go_dtype_is_float(dtype) ? (range){ NAN, NAN } : (range){ low, low + values - 1 };
}

static go_id behind_views(const go_graph *graph, go_id id)
{
    while (go_ops[go_node_of(graph, id)->op].kind == GO_VIEW)
        id = go_node_of(graph, id)->in[0];
    return id;
}

/* Of a float32 value. */
static range range_of(go_graph *graph, go_id id, int depth)
{
    id = behind_views(graph, id);
    const go_node *node = go_node_of(graph, id);
    const range unknown = { NAN, NAN };
    double value;
    if (node->op == GO_OP_CAST)
        return range_of_type(go_type_of(graph, node->in[0])->dtype);
    if (node->op == GO_OP_ROUND || node->op == GO_OP_FLOOR || node->op == GO_OP_CEIL)
        return (range){ -INFINITY, INFINITY };
    if (node->op == GO_OP_CONST && go_graph_scalar(graph, id, &value) && value == floor(value))
        return (range){ value, value };
    if (depth == DEEPEST || node->n_in != 2 || go_ops[node->op].kind != GO_MAP)
        return unknown;
    const range a = range_of(graph, node->in[0], depth + 1);
    const range b = range_of(graph, node->in[1], depth + 1);
    if (isnan(a.low + b.low) || isnan(a.high + b.high))
        return unknown;
    switch (node->op) {
    case GO_OP_ADD:
        return (range){ a.low + b.low, a.high + b.high };
    case GO_OP_SUB:
        return (range){ a.low - b.high, a.high - b.low };
    case GO_OP_MAX:
        return (range){ fmax(a.low, b.low), fmax(a.high, b.high) };
    case GO_OP_MIN:
        return (range){ fmin(a.low, b.low), fmin(a.high, b.high) };
    default:
        return unknown;
    }
}

static bool wants_float32(const go_match *match)
{
    return !go_keeps_encoding(match->egraph, go_match_node(match, "c")) &&
           go_type_of(match->graph, match->root)->dtype == GO_F32;
}

static bool survives_cast(const go_match *match)
{
    const go_dtype through = go_match_type(match, "c")->dtype;
    if (!wants_float32(match) || go_match_type(match, "?x")->dtype != GO_F32 ||
        through == GO_BOOL || go_dtype_bytes(through) > 2)
        return false;
    const range x = range_of(match->graph, go_match_id(match, "?x"), 0);
    const range room = range_of_type(through);
    return x.low >= room.low && x.high <= room.high;
}

/* The float32 value that an int32 operand was cast from, if it is a difference of two numbers of
 * one 8-bit type. */
static go_id centred_bytes(const go_match *match, int operand)
{
    go_graph *graph = match->graph;
    const go_node *cast = go_node_of(graph, go_match_node(match, "c")->in[operand]);
    if (cast->op != GO_OP_CAST || cast->type.dtype != GO_I32 ||
        go_type_of(graph, cast->in[0])->dtype != GO_F32)
        return GO_NONE;
    const go_node *from = go_node_of(graph, cast->in[0]);
    if (from->op != GO_OP_SUB)
        return GO_NONE;
    go_dtype dtype[2];
    for (int i = 0; i < 2; i++) {
        const go_node *term = go_node_of(graph, behind_views(graph, from->in[i]));
        if (term->op != GO_OP_CAST)
            return GO_NONE;
        dtype[i] = go_type_of(graph, term->in[0])->dtype;
    }
    return dtype[0] == dtype[1] && go_dtype_bytes(dtype[0]) == 1 ? cast->in[0] : GO_NONE;
}

/* How many products a result sums. */
static int64_t depth_of(const go_match *match)
{
    const go_type *w = go_match_type(match, "?w");
    return go_match_node(match, "c")->op == GO_OP_CONV ? go_type_count(w) / w->dim[0]
                                                       : w->dim[w->rank - 2];
}

/* What no weight's magnitude is above, by its type and its zero points. */
static double largest_weight(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_id *in = go_node_of(graph, centred_bytes(match, 1))->in;
    const go_id zero_points = behind_views(graph, in[1]);
    if (!go_graph_is_cheap(graph, zero_points))
        return UINT8_MAX;
    const range bytes = range_of(graph, in[0], 0);
    const go_tensor *zeros = go_graph_value(graph, zero_points);
    double largest = 0;
    for (int64_t i = 0; i < go_type_count(&zeros->type); i++) {
        const double zero = go_tensor_real(zeros, i);
        largest = fmax(largest, fmax(bytes.high - zero, zero - bytes.low));
    }
    return largest;
}

/* The most that one result's positive weights, or its negative ones, add up to. */
static double heaviest_side(const go_match *match)
{
    go_arena *arena = go_arena_new();
    const go_id recipe = centred_bytes(match, 1);
    go_tensor w;
    go_evaluate(arena, match->graph, NULL, &recipe, 1, &w);
    const bool conv = go_match_node(match, "c")->op == GO_OP_CONV;
    const int64_t count = go_type_count(&w.type), depth = depth_of(match);
    const int64_t columns = conv ? 1 : w.type.dim[w.type.rank - 1];
    double *sum = GO_NEW(arena, double, columns), *total = GO_NEW(arena, double, columns);
    double heaviest = 0;
    for (const float *at = w.data; at < (const float *)w.data + count;) {
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < columns; j++, at++) {
                sum[j] += *at;
                total[j] += fabsf(*at);
            }
        for (int64_t j = 0; j < columns; j++) {
            heaviest = fmax(heaviest, (total[j] + fabs(sum[j])) / 2);
            sum[j] = total[j] = 0;
        }
    }
    go_arena_free(arena);
    return heaviest;
}

/* Whether every partial sum is exact in float32. This may read all the weights. */
static bool is_exact_whole(const go_match *match)
{
    return (double)depth_of(match) * largest_weight(match) <= MOST_WEIGHT ||
           (go_match_node(match, "?w")->constant && heaviest_side(match) <= MOST_WEIGHT);
}

/* The same, once each weight is cut into two digits. */
static bool is_exact_in_digits(const go_match *match)
{
    const double largest_digit = fmax(round(largest_weight(match) / RADIX), RADIX / 2.0);
    return (double)depth_of(match) * largest_digit <= MOST_WEIGHT;
}

static bool multiplies_bytes(const go_match *match)
{
    return wants_float32(match) && go_type_known(go_match_type(match, "?w")) &&
           centred_bytes(match, 0) != GO_NONE && centred_bytes(match, 1) != GO_NONE &&
           (is_exact_in_digits(match) || is_exact_whole(match));
}

static go_id product_with(const go_match *match, go_id w)
{
    const go_id in[] = { centred_bytes(match, 0), w };
    return go_emit_like(match->graph, go_match_node(match, "c"), in);
}

static go_id float_product(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_id w = centred_bytes(match, 1);
    if (is_exact_whole(match))
        return product_with(match, w);
    /* Each digit's sum is exact, and adding the two rounds once, as the cast does. Neither product
     * is added as it stands, since a kernel would then start its sum from the other. */
    const go_id radix = go_scalar(graph, GO_F32, RADIX);
    const go_id high = go_unary(graph, GO_OP_ROUND, go_binary(graph, GO_OP_DIV, w, radix));
    const go_id excess = go_binary(graph, GO_OP_SUB, go_binary(graph, GO_OP_MUL, high, radix), w);
    return go_binary(graph, GO_OP_ADD,
                     go_binary(graph, GO_OP_MUL, product_with(match, high), radix),
                     go_unary(graph, GO_OP_NEG, product_with(match, excess)));
}

const go_rule go_whole_number_rules[] = {
    /* The cast makes 0 of NaN and of -0. */
    { "skip-integer-cast", FAMILY, .from = "(cast (cast:c ?x))", .guard = survives_cast,
      .to = "(where (lt 0 (abs ?x)) ?x 0)" },
    { "integer-matmul-in-float", FAMILY, .from = "(cast (matmul:c ?x ?w))",
      .guard = multiplies_bytes, .to = "(matmul (cast ?x) (cast ?w))", .build = float_product },
    { "integer-conv-in-float", FAMILY, .from = "(cast (conv:c ?x ?w))", .guard = multiplies_bytes,
      .to = "(conv:c (cast ?x) (cast ?w))", .build = float_product },
    { NULL },
};
