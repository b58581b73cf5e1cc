#include "networks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Each of these stands for two arguments: an array, and its length. */
#define LIST(type, ...) (type[]){ __VA_ARGS__ }, COUNT(((type[]){ __VA_ARGS__ }))
#define SIZES(...) LIST(const int64_t, __VA_ARGS__)
#define OF(...) LIST(const char *const, __VA_ARGS__)
#define WITH(...) LIST(const graphopt_attribute, __VA_ARGS__)
#define PLAIN NULL, 0

enum { OPSET = 17, HEAD_WIDTH = 32 };

/* After a failure every step does nothing, so that only the end need look at `status`. */
typedef struct builder {
    graphopt_model *model;
    graphopt_status status;
    uint32_t seed;
    int n_values;
    char scope[64]; /* Where the next nodes lie, as an exporter would name it. */
} builder;

typedef struct value {
    char name[96];
} value;

static value new_value(builder *b, const char *what)
{
    value made;
    snprintf(made.name, sizeof made.name, "%s/%s_%d", b->scope, what, b->n_values++);
    return made;
}

static value constant(builder *b, graphopt_dtype dtype, const int64_t *shape, int rank,
                      const void *data)
{
    const value made = new_value(b, "weight");
    const graphopt_tensor tensor = { made.name, dtype, rank, shape, (void *)data };
    if (b->status == GRAPHOPT_OK)
        b->status = graphopt_model_add_weight(b->model, &tensor, GRAPHOPT_COPY);
    return made;
}

static value scalar(builder *b, float number)
{
    return constant(b, GRAPHOPT_FLOAT32, NULL, 0, &number);
}

/* Spread evenly over `mean` ± `spread`. */
static value weight(builder *b, float mean, float spread, const int64_t *shape, int rank)
{
    size_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= (size_t)shape[axis];
    float *data = malloc(count * sizeof *data);
    if (!data)
        b->status = GRAPHOPT_ERR_NOMEM;
    for (size_t i = 0; data && i < count; i++) {
        b->seed = b->seed * 1664525 + 1013904223;
        data[i] = mean + spread * ((float)(b->seed >> 8) / (1 << 23) - 1);
    }
    const value made = constant(b, GRAPHOPT_FLOAT32, shape, rank, data);
    free(data);
    return made;
}

static void node_into(builder *b, const char *name, const char *output, const char *op,
                      const char *const *inputs, int n_inputs, const graphopt_attribute *attributes,
                      int n_attributes)
{
    const graphopt_node made = { op, name, inputs, n_inputs, &output, 1, attributes, n_attributes };
    if (b->status == GRAPHOPT_OK)
        b->status = graphopt_model_add_node(b->model, &made);
}

static value node(builder *b, const char *op, const char *const *inputs, int n_inputs,
                  const graphopt_attribute *attributes, int n_attributes)
{
    const value made = new_value(b, op);
    node_into(b, made.name, made.name, op, inputs, n_inputs, attributes, n_attributes);
    return made;
}

static value unary(builder *b, const char *op, value x)
{
    return node(b, op, OF(x.name), PLAIN);
}

static value binary(builder *b, const char *op, value x, value y)
{
    return node(b, op, OF(x.name, y.name), PLAIN);
}

static graphopt_attribute ints(const char *name, const int64_t *values, int count)
{
    return (graphopt_attribute){ name, GRAPHOPT_INTS, count, values };
}

static value start(builder *b, const graphopt_host *host, const int64_t *shape, int rank)
{
    const value x = { "input" };
    const char *const symbols[4] = { "batch" };
    const graphopt_tensor input = { x.name, GRAPHOPT_FLOAT32, rank, shape, NULL };
    b->status = graphopt_model_new(host, OPSET, &b->model);
    if (b->status == GRAPHOPT_OK)
        b->status = graphopt_model_declare(b->model, GRAPHOPT_INPUT, &input, symbols);
    return x;
}

static graphopt_status finish(builder *b, graphopt_model **out)
{
    const graphopt_tensor output = { .name = "output" };
    if (b->status == GRAPHOPT_OK)
        b->status = graphopt_model_declare(b->model, GRAPHOPT_OUTPUT, &output, NULL);
    *out = b->status == GRAPHOPT_OK ? b->model : NULL;
    if (!*out)
        graphopt_model_free(b->model);
    return b->status;
}

static value conv_norm(builder *b, value x, int from, int to, int size, int stride)
{
    const int pad = size / 2;
    const value w =
        weight(b, 0, sqrtf(3.0F / (float)(from * size * size)), SIZES(to, from, size, size));
    x = node(b, "Conv", OF(x.name, w.name),
             WITH(ints("strides", SIZES(stride, stride)), ints("pads", SIZES(pad, pad, pad, pad))));
    const value scale = weight(b, 1, 0.2F, SIZES(to));
    const value bias = weight(b, 0, 0.2F, SIZES(to));
    const value mean = weight(b, 0, 0.2F, SIZES(to));
    const value variance = weight(b, 1, 0.2F, SIZES(to));
    return node(b, "BatchNormalization",
                OF(x.name, scale.name, bias.name, mean.name, variance.name), PLAIN);
}

static value residual_block(builder *b, value x, int from, int to)
{
    const int stride = from == to ? 1 : 2;
    value y = unary(b, "Relu", conv_norm(b, x, from, to, 3, stride));
    y = conv_norm(b, y, to, to, 3, 1);
    if (from != to)
        x = conv_norm(b, x, from, to, 1, stride);
    return unary(b, "Relu", binary(b, "Add", y, x));
}

graphopt_status example_resnet18(const graphopt_host *host, int width, int side,
                                 graphopt_model **out)
{
    builder b = { .scope = "/stem" };
    value x = start(&b, host, SIZES(-1, 3, side, side));
    x = unary(&b, "Relu", conv_norm(&b, x, 3, width, 7, 2));
    x = node(&b, "MaxPool", OF(x.name),
             WITH(ints("kernel_shape", SIZES(3, 3)), ints("strides", SIZES(2, 2)),
                  ints("pads", SIZES(1, 1, 1, 1))));
    int channels = width;
    for (int block = 0; block < 8; block++) {
        const int layer = block / 2;
        snprintf(b.scope, sizeof b.scope, "/layer%d/layer%d.%d", layer + 1, layer + 1, block % 2);
        x = residual_block(&b, x, channels, width << layer);
        channels = width << layer;
    }
    snprintf(b.scope, sizeof b.scope, "/head");
    x = unary(&b, "Flatten", unary(&b, "GlobalAveragePool", x));
    const value w = weight(&b, 0, sqrtf(3.0F / (float)channels), SIZES(channels, 1000));
    const value bias = weight(&b, 0, 0.1F, SIZES(1000));
    node_into(&b, "/head/Gemm", "output", "Gemm", OF(x.name, w.name, bias.name), PLAIN);
    return finish(&b, out);
}

static value linear(builder *b, value x, int from, int to)
{
    x = binary(b, "MatMul", x, weight(b, 0, sqrtf(3.0F / (float)from), SIZES(from, to)));
    return binary(b, "Add", x, weight(b, 0, 0.1F, SIZES(to)));
}

static value reshape(builder *b, value x, const int64_t *shape, int rank)
{
    return binary(b, "Reshape", x, constant(b, GRAPHOPT_INT64, SIZES(rank), shape));
}

static value transpose(builder *b, value x, const int64_t *order, int rank)
{
    return node(b, "Transpose", OF(x.name), WITH(ints("perm", order, rank)));
}

static value heads(builder *b, value x, int width, const int64_t *order, int rank)
{
    x = reshape(b, linear(b, x, width, width), SIZES(0, 0, width / HEAD_WIDTH, HEAD_WIDTH));
    return transpose(b, x, order, rank);
}

static value attention(builder *b, value x, int width)
{
    const value queries = heads(b, x, width, SIZES(0, 2, 1, 3));
    const value keys = heads(b, x, width, SIZES(0, 2, 3, 1));
    const value values = heads(b, x, width, SIZES(0, 2, 1, 3));
    x = binary(b, "MatMul", queries, keys);
    x = unary(b, "Softmax", binary(b, "Div", x, scalar(b, sqrtf(HEAD_WIDTH))));
    x = transpose(b, binary(b, "MatMul", x, values), SIZES(0, 2, 1, 3));
    return linear(b, reshape(b, x, SIZES(0, 0, width)), width, width);
}

static value feed_forward(builder *b, value x, int width)
{
    x = linear(b, x, width, 4 * width);
    value gate = unary(b, "Erf", binary(b, "Div", x, scalar(b, sqrtf(2))));
    gate = binary(b, "Add", gate, scalar(b, 1));
    x = binary(b, "Mul", x, gate);
    return linear(b, binary(b, "Mul", x, scalar(b, 0.5F)), 4 * width, width);
}

/* Into `output`, or with NULL into a new value. */
static value layer_norm(builder *b, value x, int width, const char *output)
{
    const value scale = weight(b, 1, 0.2F, SIZES(width));
    const value bias = weight(b, 0, 0.2F, SIZES(width));
    const value made = new_value(b, "LayerNormalization");
    node_into(b, made.name, output ? output : made.name, "LayerNormalization",
              OF(x.name, scale.name, bias.name), PLAIN);
    return made;
}

graphopt_status example_encoder(const graphopt_host *host, int layers, int tokens, int width,
                                graphopt_model **out)
{
    builder b = { 0 };
    value x = start(&b, host, SIZES(-1, tokens, width));
    for (int layer = 0; layer < layers; layer++) {
        snprintf(b.scope, sizeof b.scope, "/layers.%d/attention", layer);
        x = binary(&b, "Add", x, attention(&b, layer_norm(&b, x, width, NULL), width));
        snprintf(b.scope, sizeof b.scope, "/layers.%d/mlp", layer);
        x = binary(&b, "Add", x, feed_forward(&b, layer_norm(&b, x, width, NULL), width));
    }
    snprintf(b.scope, sizeof b.scope, "/norm");
    layer_norm(&b, x, width, "output");
    return finish(&b, out);
}
