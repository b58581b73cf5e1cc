/* Quantised models compute on small whole numbers, which float32 holds exactly. These rules keep
 * such numbers in float32, where the tuned kernels are. No integer result changes. */
#include <math.h>

#include "rewrite/rules/rules.h"

#define FAMILY .family = "whole-numbers"

enum { DEEPEST = 6 }; /* Enough for round, add a zero point, clamp, cast and centre. */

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

static bool gives_float32(const go_match *match)
{
    return go_type_of(match->graph, match->root)->dtype == GO_F32;
}

static bool survives_cast(const go_match *match)
{
    const go_dtype through = go_match_type(match, "c")->dtype;
    if (!gives_float32(match) || go_match_type(match, "?x")->dtype != GO_F32 ||
        through == GO_BOOL || go_dtype_bytes(through) > 2)
        return false;
    const range x = range_of(match->graph, go_match_id(match, "?x"), 0);
    const range room = range_of_type(through);
    return x.low >= room.low && x.high <= room.high;
}

/* The float32 value that an int32 operand was cast from, if it is a difference of 8-bit numbers. */
static go_id centred_bytes(const go_match *match, int operand)
{
    go_graph *graph = match->graph;
    const go_node *cast = go_node_of(graph, go_match_node(match, "c")->in[operand]);
    if (cast->op != GO_OP_CAST || cast->type.dtype != GO_I32 ||
        go_type_of(graph, cast->in[0])->dtype != GO_F32)
        return GO_NONE;
    const go_node *from = go_node_of(graph, cast->in[0]);
    bool bytes = from->op == GO_OP_SUB;
    for (int i = 0; bytes && i < from->n_in; i++) {
        const go_node *term = go_node_of(graph, behind_views(graph, from->in[i]));
        bytes =
            term->op == GO_OP_CAST && go_dtype_bytes(go_type_of(graph, term->in[0])->dtype) == 1;
    }
    return bytes ? cast->in[0] : GO_NONE;
}

/* A float32 sum rounds past 2^24, as the cast would. It must not be one that wraps in int32. */
static bool multiplies_bytes(const go_match *match)
{
    enum { LARGEST = UINT8_MAX - INT8_MIN };
    const go_type *w = go_match_type(match, "?w");
    if (!gives_float32(match) || !go_type_known(w) || centred_bytes(match, 0) == GO_NONE ||
        centred_bytes(match, 1) == GO_NONE)
        return false;
    const int64_t terms = go_match_node(match, "c")->op == GO_OP_CONV ? go_type_count(w) / w->dim[0]
                                                                      : w->dim[w->rank - 2];
    return terms <= INT32_MAX / (LARGEST * LARGEST);
}

static go_id float_product(const go_match *match)
{
    const go_id in[] = { centred_bytes(match, 0), centred_bytes(match, 1) };
    return go_emit_like(match->graph, go_match_node(match, "c"), in);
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
