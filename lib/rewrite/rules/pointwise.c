/* A 1x1 convolution mixes channels, and a resize mixes pixels, so either may come first. Decoders
 * and feature pyramids enlarge an image and then project it, where the small image would do. */
#include <math.h>

#include "graph/encoding.h"
#include "graph/sizes.h"
#include "rewrite/rules/rules.h"

#define FAMILY .family = "algebra", .changes_rounding = true

enum {
    MOST_DEPTH = 16, /* A cubic resize takes five primitives for each axis. */
    MOST_PARTS = 16,
    MANY_CHANNELS = 64, /* Their products outweigh another pass over a result of any width. */
};

static bool mixes_all_channels(const go_match *match)
{
    const go_window *window = (const go_window *)go_match_node(match, "c")->attrs.at;
    return go_is_pointwise(window) && window->groups == 1 &&
           !go_decoded_from(match->graph, go_match_id(match, "!w"));
}

static bool keeps_channels(const go_type *from, const go_type *to)
{
    return from->rank > 2 && to->rank > 2 && from->dim[0] == to->dim[0] &&
           from->dim[1] == to->dim[1];
}

/* As a resize's weights are, which in a range are not constants. */
static bool is_a_line(const go_type *type)
{
    int n_long = 0;
    for (int axis = 0; axis < type->rank; axis++)
        n_long += type->dim[axis] != 1;
    return n_long == 1;
}

/* Whether the node is linear in operand 0, and treats its channels apart and alike. */
static bool works_on_pixels(const go_graph *graph, const go_node *node)
{
    if (node->n_in == 0 || !keeps_channels(go_type_of(graph, node->in[0]), &node->type))
        return false;
    const go_type *x = go_type_of(graph, node->in[0]);
    const go_node *other = go_node_of(graph, node->in[node->n_in - 1]);
    const int channel_axis = other->type.rank + 1 - node->type.rank;
    switch (node->op) {
    case GO_OP_RESHAPE:
        return true;
    case GO_OP_EXPAND:
        return x->rank == node->type.rank;
    case GO_OP_GATHER:
        return node->attrs.at[0] >= 2;
    case GO_OP_MUL:
        return (other->constant || is_a_line(&other->type)) && go_same_shape(x, &node->type) &&
               (channel_axis < 0 || other->type.dim[channel_axis] == 1);
    case GO_OP_ADD:
        return go_same_shape(x, &other->type);
    default:
        return false;
    }
}

/* The earliest image of this rank that `value` is made from by such nodes alone; or `value`. */
static go_id source_of(const go_egraph *egraph, go_id value, int rank, int depth)
{
    const go_node *node = go_node_of(egraph->graph, value);
    if (depth == MOST_DEPTH || !works_on_pixels(egraph->graph, node))
        return value;
    const go_id source = source_of(egraph, go_egraph_operand(egraph, value, 0), rank, depth + 1);
    if (node->op == GO_OP_ADD &&
        source != source_of(egraph, go_egraph_operand(egraph, value, 1), rank, depth + 1))
        return value;
    return go_type_of(egraph->graph, source)->rank == rank ? source : value;
}

/* 1 where that is not known. */
static double ratio_of(go_graph *graph, go_dim large, go_dim small)
{
    if (small == 0)
        return 1;
    if (go_dim_known(large) && go_dim_known(small))
        return (double)large / (double)small;
    const go_sizes *sizes = go_dims_sizes(graph->dims);
    if (sizes)
        return (double)go_size_in(sizes->example.at, large) /
               fmax((double)go_size_in(sizes->example.at, small), 1);
    const go_dim times = go_dim_div(graph->dims, large, small);
    return go_dim_known(times) ? (double)times : 1;
}

/* That image, if it is worth projecting in the place of `value`; or GO_NONE. */
static go_id smaller_source(const go_match *match, go_id value)
{
    const go_type *large = go_type_of(match->graph, value);
    const go_id source = source_of(match->egraph, value, large->rank, 0);
    const go_type *small = go_type_of(match->graph, source);
    double growth = 1;
    for (int i = 2; i < large->rank; i++)
        growth *= ratio_of(match->graph, large->dim[i], small->dim[i]);
    const bool wide =
        large->dim[1] >= MANY_CHANNELS || large->dim[1] >= go_match_type(match, "c")->dim[1];
    return growth >= 2 && wide ? source : GO_NONE;
}

/* Does to `projected` what made `value` of `source`. */
static go_id resize_like(const go_match *match, go_id value, go_id source, go_id projected)
{
    if (value == source)
        return projected;
    go_graph *graph = match->graph;
    const go_node node = *go_node_of(graph, value);
    go_id in[] = { go_egraph_operand(match->egraph, value, 0),
                   go_egraph_operand(match->egraph, value, node.n_in - 1) };
    in[0] = resize_like(match, in[0], source, projected);
    if (node.op == GO_OP_ADD)
        in[1] = resize_like(match, in[1], source, projected);
    go_type type = node.type;
    type.dim[1] = go_type_of(graph, projected)->dim[1];
    return node.op == GO_OP_RESHAPE  ? go_reshape(graph, in[0], type.dim, type.rank)
           : node.op == GO_OP_EXPAND ? go_expand(graph, in[0], type.dim, type.rank)
                                     : go_emit_like(graph, &node, in);
}

/* The share of the convolution that is due to `x`, whose channels start at `first`. */
static go_id project(const go_match *match, go_id x, int64_t first)
{
    const go_slice channels = {
        .axis = 1, .start = first, .step = 1, .count = go_type_of(match->graph, x)->dim[1]
    };
    const go_id in[] = { x, go_slice_axis(match->graph, go_match_id(match, "!w"), channels) };
    return go_emit_like(match->graph, go_match_node(match, "c"), in);
}

/* The input is a resized image, or a concat of channels of which some parts are. */
static go_id conv_then_resize(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_id x = go_match_id(match, "?x");
    const go_node *node = go_node_of(graph, x);
    const bool joined = node->op == GO_OP_CONCAT && node->attrs.at[0] == 1;
    const int n_parts = joined ? node->n_in : 1;
    if (n_parts > MOST_PARTS)
        return GO_NONE;
    go_id part[MOST_PARTS], source[MOST_PARTS];
    int64_t first[MOST_PARTS + 1] = { 0 };
    bool any = false;
    for (int i = 0; i < n_parts; i++) {
        part[i] = joined ? go_egraph_operand(match->egraph, x, i) : x;
        const go_dim channels = go_type_of(graph, part[i])->dim[1];
        if (!go_dim_known(channels) || channels == 0)
            return GO_NONE;
        first[i + 1] = first[i] + channels;
        source[i] = smaller_source(match, part[i]);
        any |= source[i] != GO_NONE;
    }
    go_id sum = GO_NONE;
    for (int i = 0, end; any && i < n_parts; i = end) {
        for (end = i + 1; source[i] == GO_NONE && end < n_parts && source[end] == GO_NONE;)
            end++;
        const go_id share =
            source[i] == GO_NONE
                ? project(match, go_concat(graph, part + i, end - i, 1), first[i])
                : resize_like(match, part[i], source[i], project(match, source[i], first[i]));
        sum = sum == GO_NONE ? share : go_binary(graph, GO_OP_ADD, sum, share);
    }
    return sum;
}

/* Tokens that a matmul has made, seen as an image. Two matmuls can then be composed. */
static bool image_is_of_tokens(const go_match *match)
{
    const go_id made = go_biased_contraction_in(match->egraph, go_match_id(match, "?y"));
    return mixes_all_channels(match) && made != GO_NONE &&
           go_node_of(match->graph, made)->op == GO_OP_MATMUL &&
           keeps_channels(go_match_type(match, "t"), go_match_type(match, "r"));
}

static go_id conv_as_matmul(const go_match *match)
{
    go_graph *graph = match->graph;
    const go_type out = *go_match_type(match, "c"), w = *go_match_type(match, "!w");
    const go_id matrix = go_transpose(graph, go_reshape(graph, go_match_id(match, "!w"), w.dim, 2),
                                      (const int64_t[]){ 1, 0 });
    const go_id tokens = go_binary(graph, GO_OP_MATMUL, go_match_id(match, "?y"), matrix);
    return go_reshape(graph, go_emit_like(graph, go_match_node(match, "t"), &tokens), out.dim,
                      out.rank);
}

const go_rule go_pointwise_rules[] = {
    { "conv-before-resize", FAMILY, .from = "(conv:c ?x !w)", .guard = mixes_all_channels,
      .to = "(resize (conv:c ?small !w)), summed over the parts of a concat",
      .build = conv_then_resize },
    { "conv-of-tokens", FAMILY, .from = "(conv:c (reshape:r (transpose:t[0,2,1] ?y)) !w)",
      .guard = image_is_of_tokens, .to = "(reshape (transpose:t (matmul ?y !w)))",
      .build = conv_as_matmul },
    { NULL },
};
