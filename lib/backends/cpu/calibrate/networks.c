#include "backends/cpu/calibrate/networks.h"

#include "backends/cpu/runtime/body.h"
#include "base/number.h"
#include "base/text.h"

typedef struct net {
    go_graph *graph;
    const float *weights;
    int n_operators;
} net;

/* What follows is one operator of a model, and so one kernel of the plan with no search. */
static go_graph *next(net *n)
{
    n->graph->sources = go_set_of(n->graph->arena, n->n_operators++);
    return n->graph;
}

/* Weights are known by their address. */
static go_id weight(net *n, const go_type *type)
{
    return go_const_borrowed(n->graph, type, n->weights++, false);
}

static int64_t size_of(const net *n, go_id x, int axis)
{
    const go_type *type = go_type_of(n->graph, x);
    return type->dim[axis < 0 ? type->rank + axis : axis];
}

static go_id with(net *n, go_op op, go_id x, double value)
{
    return go_binary(n->graph, op, x, go_scalar(n->graph, GO_F32, value));
}

static go_id add(net *n, go_id a, go_id b)
{
    return go_binary(next(n), GO_OP_ADD, a, b);
}

static go_id relu(net *n, go_id x)
{
    return go_unary(next(n), GO_OP_RELU, x);
}

static go_id relu6(net *n, go_id x)
{
    return with(n, GO_OP_MIN, relu(n, x), 6);
}

static go_id silu(net *n, go_id x)
{
    const go_id gate = go_unary(next(n), GO_OP_SIGMOID, x);
    return go_binary(next(n), GO_OP_MUL, x, gate);
}

static go_id gelu(net *n, go_id x)
{
    next(n);
    const go_id curve = go_unary(n->graph, GO_OP_ERF, with(n, GO_OP_DIV, x, 1.4142135623730951));
    next(n);
    const go_id gate = with(n, GO_OP_ADD, curve, 1);
    return with(n, GO_OP_MUL, go_binary(next(n), GO_OP_MUL, x, gate), 0.5);
}

static go_id affine(net *n, go_id x, const go_type *type)
{
    const go_id scaled = go_binary(n->graph, GO_OP_MUL, x, weight(n, type));
    return go_binary(n->graph, GO_OP_ADD, scaled, weight(n, type));
}

static go_id batch_norm(net *n, go_id x)
{
    next(n);
    return affine(n, x, GO_SHAPE(size_of(n, x, 1), 1, 1));
}

static go_id normalise(net *n, go_id x)
{
    go_graph *g = next(n);
    const uint32_t last = 1U << (go_type_of(g, x)->rank - 1);
    x = go_binary(g, GO_OP_SUB, x, go_reduce(g, GO_OP_REDUCE_MEAN, x, last));
    const go_id spread = go_reduce(g, GO_OP_REDUCE_MEAN, go_binary(g, GO_OP_MUL, x, x), last);
    return go_binary(g, GO_OP_DIV, x, go_unary(g, GO_OP_SQRT, with(n, GO_OP_ADD, spread, 1e-5)));
}

static go_id layer_norm(net *n, go_id x)
{
    return affine(n, normalise(n, x), GO_SHAPE(size_of(n, x, -1)));
}

static go_id reshape(net *n, go_id x, const go_type *type)
{
    return go_reshape(next(n), x, type->dim, type->rank);
}

static go_id group_norm(net *n, go_id x, int64_t groups)
{
    const go_type *type = go_type_of(n->graph, x);
    const int64_t each = go_type_count(type) / type->dim[0] / groups;
    x = normalise(n, reshape(n, x, GO_SHAPE(type->dim[0], groups, each)));
    return batch_norm(n, reshape(n, x, type));
}

static go_id conv(net *n, go_id x, int64_t columns, int64_t kernel, int64_t stride, int64_t groups)
{
    const go_window window = go_body_window(kernel, stride, (kernel - 1) / 2, groups);
    const go_id in[] = { x,
                         weight(n, GO_SHAPE(columns, size_of(n, x, 1) / groups, kernel, kernel)) };
    x = go_emit(next(n), GO_OP_CONV, GO_ATTRS_OF(&window), in, GO_COUNT(in));
    return go_binary(n->graph, GO_OP_ADD, x, weight(n, GO_SHAPE(columns, 1, 1)));
}

static go_id pointwise(net *n, go_id x, int64_t columns)
{
    return conv(n, x, columns, 1, 1, 1);
}

static go_id pool(net *n, go_op op, go_id x, int64_t kernel)
{
    const go_window window = go_body_window(kernel, 2, (kernel - 1) / 2, 1);
    return go_emit(next(n), op, GO_ATTRS_OF(&window), &x, 1);
}

static go_id linear(net *n, go_id x, int64_t columns)
{
    const go_id w = weight(n, GO_SHAPE(size_of(n, x, -1), columns));
    x = go_binary(next(n), GO_OP_MATMUL, x, w);
    return add(n, x, weight(n, GO_SHAPE(columns)));
}

static go_id classify(net *n, go_id x)
{
    x = go_reduce(next(n), GO_OP_REDUCE_MEAN, x, 1U << 2 | 1U << 3);
    return linear(n, reshape(n, x, GO_SHAPE(size_of(n, x, 0), size_of(n, x, 1))), 600);
}

static go_id image(net *n, go_network s)
{
    return go_input(n->graph, GO_SHAPE(s.batch, 3, s.length, s.length));
}

/* Blocks of two 3x3 convolutions; or, with a style, bottlenecks with that many groups. */
static go_id residual(net *n, go_network s)
{
    go_id x = pool(n, GO_OP_MAX_POOL, relu(n, conv(n, image(n, s), s.width, 7, 2, 1)), 3);
    for (int block = 0; block < 8; block++) {
        const int64_t width = s.width << block / 2, stride = block && block % 2 == 0 ? 2 : 1;
        const int64_t outer = s.style ? 4 * width : width, inner = s.style > 1 ? 2 * width : width;
        go_id y = s.style ? relu(n, pointwise(n, x, inner)) : x;
        y = relu(n, conv(n, y, inner, 3, stride, go_max(s.style, 1)));
        y = conv(n, y, outer, s.style ? 1 : 3, 1, 1);
        if (size_of(n, x, 1) != outer)
            x = conv(n, x, outer, 1, stride, 1);
        x = relu(n, add(n, x, y));
    }
    return classify(n, x);
}

/* Expand, depthwise and project. A style brings SiLU, and 5x5 windows. */
static go_id inverted(net *n, go_network s)
{
    go_id (*const activate)(net *, go_id) = s.style ? silu : relu6;
    go_id x = activate(n, conv(n, image(n, s), s.width, 3, 2, 1));
    for (int block = 0; block < 10; block++) {
        static const int64_t widths[] = { 1, 1, 2, 2, 4, 4, 5, 5, 9, 9 };
        const int64_t inner = (block % 3 ? 5 : 4) * size_of(n, x, 1);
        const int64_t stride = block % 2 || block == 6 ? 1 : 2;
        go_id y = activate(n, pointwise(n, x, inner));
        y = activate(n, conv(n, y, inner, s.style && block & 2 ? 5 : 3, stride, inner));
        y = pointwise(n, y, widths[block] * s.width + 8);
        x = block % 2 ? add(n, x, y) : y;
    }
    return classify(n, activate(n, pointwise(n, x, 40 * s.width)));
}

/* Each layer adds `width` channels to all those before it. */
static go_id dense(net *n, go_network s)
{
    go_id x = pool(n, GO_OP_MAX_POOL, relu(n, conv(n, image(n, s), 2 * s.width, 5, 2, 1)), 2);
    for (int layer = 1; layer <= 12; layer++) {
        go_id y = relu(n, pointwise(n, relu(n, batch_norm(n, x)), 3 * s.width));
        y = conv(n, y, s.width, 3, 1, 1);
        x = go_concat(next(n), (go_id[]){ x, y }, 2, 1);
        if (layer % 3 == 0 && layer < 12)
            x = pool(n, GO_OP_AVG_POOL, pointwise(n, x, size_of(n, x, 1) + s.width), 2);
    }
    return classify(n, x);
}

static go_id feed_forward(net *n, go_id x, bool gated)
{
    const int64_t width = size_of(n, x, -1);
    x = linear(n, layer_norm(n, x), 4 * width);
    return linear(n, gated ? silu(n, x) : gelu(n, x), width);
}

/* Wide depthwise windows between feed-forward layers. */
static go_id mixer(net *n, go_network s)
{
    go_id x = conv(n, image(n, s), s.width, 4, 4, 1);
    for (int block = 0; block < 4; block++) {
        const int64_t width = s.width << block;
        x = block ? conv(n, x, width, 2, 2, 1) : x;
        const go_id mixed = conv(n, x, width, 7, 1, width);
        go_id y = feed_forward(n, go_transpose(next(n), mixed, (int64_t[]){ 0, 2, 3, 1 }), false);
        y = go_transpose(next(n), y, (int64_t[]){ 0, 3, 1, 2 });
        x = add(n, x, y);
    }
    return classify(n, x);
}

/* GroupNorm, SiLU and wide convolutions on small images. */
static go_id denoiser(net *n, go_network s)
{
    go_id x = conv(n, image(n, s), s.width, 3, 1, 1);
    for (int block = 1; block <= 3; block++) {
        go_id y = x;
        for (int i = 0; i < 2; i++)
            y = conv(n, silu(n, group_norm(n, y, 16)), block * s.width, 3, 1, 1);
        x = conv(n, add(n, x, y), (block + 1) * s.width, 3, 2, 1);
    }
    return x;
}

static go_id heads_of(net *n, go_id x, go_network s, const int64_t *order)
{
    x = reshape(n, linear(n, x, s.width), GO_SHAPE(s.batch, s.length, s.width / s.style, s.style));
    return go_transpose(next(n), x, order);
}

/* One transformer layer, whose heads are `style` wide. */
static go_id encoder(net *n, go_network s)
{
    static const int64_t by_head[] = { 0, 2, 1, 3 }, turned[] = { 0, 2, 3, 1 };
    const go_type *type = GO_SHAPE(s.batch, s.length, s.width);
    go_id x = go_input(n->graph, type);
    x = add(n, x, weight(n, GO_SHAPE(s.length, s.width)));
    const go_id normal = layer_norm(n, x);
    const go_id q = heads_of(n, normal, s, by_head), k = heads_of(n, normal, s, turned);
    const go_id v = heads_of(n, normal, s, by_head);
    go_id y = with(n, GO_OP_MUL, go_binary(next(n), GO_OP_MATMUL, q, k), 0.125);
    go_graph *g = next(n);
    y = go_unary(g, GO_OP_EXP, go_binary(g, GO_OP_SUB, y, go_reduce(g, GO_OP_REDUCE_MAX, y, 8)));
    y = go_binary(g, GO_OP_DIV, y, go_reduce(g, GO_OP_REDUCE_SUM, y, 8));
    y = go_binary(next(n), GO_OP_MATMUL, y, v);
    y = go_transpose(next(n), y, by_head);
    x = add(n, x, linear(n, reshape(n, y, type), s.width));
    return layer_norm(n, add(n, x, feed_forward(n, x, s.length % 2)));
}

static const struct {
    const char *name;
    go_id (*build)(net *n, go_network s);
} kinds[] = {
    [GO_RESIDUAL] = { "residual", residual }, [GO_INVERTED] = { "inverted", inverted },
    [GO_DENSE] = { "dense", dense },          [GO_MIXER] = { "mixer", mixer },
    [GO_DENOISER] = { "denoiser", denoiser }, [GO_ENCODER] = { "encoder", encoder },
};

const char *go_network_name(go_arena *arena, const go_network *network)
{
    return go_format(arena, "%s%d-%dx%dx%d", kinds[network->kind].name, (int)network->style,
                     (int)network->batch, (int)network->length, (int)network->width);
}

go_graph *go_network_graph(go_arena *arena, const go_network *network, const float *weights)
{
    net n = { go_graph_new(arena), weights };
    go_output(n.graph, kinds[network->kind].build(&n, *network));
    return n.graph;
}
