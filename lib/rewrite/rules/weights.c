/* Scales and biases move into the weights of a contraction; BatchNormalization is one of each.
 * These rules touch only the results of contractions, which are inexact already unless their
 * weights are whole numbers. Elsewhere, a model may count on exact steps: floor(x / 255),
 * (x + c) - c to round, or a count over 9 that must come to 1. */
#include <math.h>

#include "graph/encoding.h"
#include "graph/halves.h"
#include "graph/sample.h"
#include "rewrite/rules/rules.h"

#define FAMILY .family = "weights", .changes_rounding = true

enum { MOST_READ = 1 << 20 }; /* Elements of a scale. Planning does not read weights. */

/* Whether every element's magnitude is above `low` and below `high`. */
static bool lies_between(const go_match *match, const char *name, double low, double high)
{
    const int64_t count = go_type_count(go_match_type(match, name));
    if (count > MOST_READ || !go_graph_is_cheap(match->graph, go_match_id(match, name)))
        return false;
    const go_tensor *scale = go_graph_value(match->graph, go_match_id(match, name));
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(go_tensor_real(scale, i)) > low && fabs(go_tensor_real(scale, i)) < high))
            return false;
    return true;
}

/* A scale far from 1 could overflow or flush a weight. Among many, a small one is let through:
 * trained networks switch channels off so. Zero is not, since it would lose the result's sign. */
static bool is_tame(const go_match *match, const char *name)
{
    const bool alone = go_type_count(go_match_type(match, name)) == 1;
    return lies_between(match, name, alone ? 0x1p-24 : 0, 0x1p24);
}

static bool looks_whole(const go_match *match, go_id weights)
{
    return go_graph_looks(match->graph, weights) & GO_LOOKS_WHOLE;
}

/* False for GO_NONE too. */
static bool is_inexact(const go_match *match, go_id contraction)
{
    if (contraction == GO_NONE)
        return false;
    const go_id *in = go_node_of(match->graph, contraction)->in;
    return !looks_whole(match, in[0]) && !looks_whole(match, in[1]);
}

/* Weights that are stored as halves stay as they are: scaled, they would not fit that type. */
static bool scales_along(const go_match *match, const go_type *scaled, int axis)
{
    if (go_dtype_is_half(go_match_node(match, "!w")->encoding) ||
        looks_whole(match, go_match_id(match, "!w")))
        return false;
    const go_type *s = go_match_type(match, "!s");
    axis += axis < 0 ? scaled->rank : 0;
    const int own = axis - (scaled->rank - s->rank);
    return go_varies_only_along(s, scaled->rank, axis) &&
           (own < 0 || s->dim[own] == 1 || s->dim[own] == scaled->dim[axis]) &&
           is_tame(match, "!s");
}

static bool per_output_channel(const go_match *match)
{
    return scales_along(match, go_match_type(match, "c"), 1);
}

/* Nor would float32 weights that a matmul may hold as halves. */
static bool may_be_halved(const go_match *match)
{
    return match->egraph->keeps_encodings &&
           go_looks_halved(match->graph, go_match_id(match, "!w"));
}

static bool per_output_column(const go_match *match)
{
    return !may_be_halved(match) && scales_along(match, go_match_type(match, "c"), -1);
}

static bool per_output_row(const go_match *match)
{
    return scales_along(match, go_match_type(match, "c"), -2);
}

/* No kernel reads encoded weights with a scale for each step of the sum. */
static bool stays_encoded(const go_match *match)
{
    return match->egraph->keeps_encodings &&
           go_decoded_from(match->graph, go_match_id(match, "!w"));
}

static bool per_input_channel(const go_match *match)
{
    return !stays_encoded(match) && scales_along(match, go_match_type(match, "?x"), 1);
}

static bool per_input_column(const go_match *match)
{
    return !stays_encoded(match) && !may_be_halved(match) &&
           scales_along(match, go_match_type(match, "?x"), -1);
}

/* The weights times a scale with one value, or one for each position along their axis 0 or 1.
 * Axis 1 counts within a group, and each group has its own part of axis 0. */
static go_id scaled_filters(const go_match *match, int axis)
{
    go_graph *graph = match->graph;
    const go_type *w = go_match_type(match, "!w");
    const int64_t groups = ((const go_window *)go_match_node(match, "c")->attrs.at)->groups;
    const go_dim split[] = { groups, w->dim[0] / groups, w->dim[1],
                             go_type_count(w) / w->dim[0] / w->dim[1] };
    go_dim spread[] = { 1, 1, 1, 1 };
    if (!go_is_scalar(go_match_type(match, "!s"))) {
        spread[0] = groups;
        spread[1 + axis] = split[1 + axis];
    }
    const go_id scaled =
        go_binary(graph, GO_OP_MUL, go_reshape(graph, go_match_id(match, "!w"), split, 4),
                  go_reshape(graph, go_match_id(match, "!s"), spread, 4));
    const go_id in[] = { go_match_id(match, "?x"), go_reshape(graph, scaled, w->dim, w->rank) };
    return go_emit_like(graph, go_match_node(match, "c"), in);
}

static go_id scale_axis_0(const go_match *match)
{
    return scaled_filters(match, 0);
}

static go_id scale_axis_1(const go_match *match)
{
    return scaled_filters(match, 1);
}

static go_id scale_rows(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_dim column[] = { go_type_count(go_match_type(match, "!s")), 1 };
    const go_id scale = go_reshape(graph, go_match_id(match, "!s"), column, 2);
    return go_binary(graph, GO_OP_MATMUL, go_match_id(match, "?x"),
                     go_binary(graph, GO_OP_MUL, go_match_id(match, "!w"), scale));
}

static bool follows_contraction(const go_match *match)
{
    return go_biased_contraction_in(match->egraph, go_match_id(match, "?y")) != GO_NONE;
}

static bool divides_contraction(const go_match *match)
{
    return is_inexact(match, go_biased_contraction_in(match->egraph, go_match_id(match, "?y"))) &&
           lies_between(match, "!s", 0x1p-24, 0x1p24);
}

/* Two constants combine into one that is no larger than the larger of them. */
static bool combine(const go_match *match, const char *first, const char *second)
{
    const go_type *a = go_match_type(match, first), *b = go_match_type(match, second);
    bool a_wider = false, b_wider = false;
    for (int i = 1; i <= a->rank || i <= b->rank; i++) {
        const go_dim x = i <= a->rank ? a->dim[a->rank - i] : 1;
        const go_dim y = i <= b->rank ? b->dim[b->rank - i] : 1;
        a_wider |= x > y;
        b_wider |= y > x;
    }
    return !(a_wider && b_wider) &&
           is_inexact(match, go_contraction_in(match->egraph, go_match_id(match, "?y")));
}

static bool bias_takes_scale(const go_match *match)
{
    return combine(match, "!b", "!s") && is_tame(match, "!s");
}

static bool biases_merge(const go_match *match)
{
    return combine(match, "!b", "!c") && !go_is_scalar(go_match_type(match, "!b"));
}

static bool scales_merge(const go_match *match)
{
    return combine(match, "!s", "!t") && is_tame(match, "!s") && is_tame(match, "!t");
}

/* The scale must not be what makes a matrix of an operand. */
static bool scale_is_scalar(const go_match *match)
{
    return go_match_type(match, "?a")->rank >= 2 && go_match_type(match, "?b")->rank >= 2 &&
           go_is_scalar(go_match_type(match, "!s")) && is_tame(match, "!s");
}

const go_rule go_weight_rules[] = {
    { "scale-into-conv", FAMILY, .from = "(mul (conv:c ?x !w) !s)", .guard = per_output_channel,
      .to = "(conv:c ?x (mul !w !s))", .build = scale_axis_0 },
    { "scale-into-conv-transpose", FAMILY, .from = "(mul (conv_transpose:c ?x !w) !s)",
      .guard = per_output_channel, .to = "(conv_transpose:c ?x (mul !w !s))",
      .build = scale_axis_1 },
    { "scale-into-matmul", FAMILY, .from = "(mul (matmul:c ?x !w) !s)", .guard = per_output_column,
      .to = "(matmul ?x (mul !w !s))" },
    { "scale-into-left-matmul", FAMILY, .from = "(mul (matmul:c !w ?x) !s)",
      .guard = per_output_row, .to = "(matmul (mul !w !s) ?x)" },
    { "input-scale-into-conv", FAMILY, .from = "(conv:c (mul ?x !s) !w)",
      .guard = per_input_channel, .to = "(conv:c ?x (mul !w !s))", .build = scale_axis_1 },
    { "input-scale-into-matmul", FAMILY, .from = "(matmul (mul ?x !s) !w)",
      .guard = per_input_column, .to = "(matmul ?x (mul !w !s))", .build = scale_rows },
    { "scale-through-bias", FAMILY, .from = "(mul (add ?y !b) !s)", .guard = bias_takes_scale,
      .to = "(add (mul ?y !s) (mul !b !s))" },
    { "merge-biases", FAMILY, .from = "(add (add ?y !b) !c)", .guard = biases_merge,
      .to = "(add ?y (add !b !c))" },
    { "merge-scales", FAMILY, .from = "(mul (mul ?y !s) !t)", .guard = scales_merge,
      .to = "(mul ?y (mul !s !t))" },
    { "sub-as-bias", FAMILY, .from = "(sub ?y !b)", .guard = follows_contraction,
      .to = "(add ?y (neg !b))" },
    { "div-as-scale", FAMILY, .from = "(div ?y !s)", .guard = divides_contraction,
      .to = "(mul ?y (div 1 !s))" },
    { "left-scale-after-matmul", FAMILY, .from = "(matmul (mul ?a !s) ?b)",
      .guard = scale_is_scalar, .to = "(mul (matmul ?a ?b) !s)" },
    { "right-scale-after-matmul", FAMILY, .from = "(matmul ?a (mul ?b !s))",
      .guard = scale_is_scalar, .to = "(mul (matmul ?a ?b) !s)" },
    { NULL },
};
