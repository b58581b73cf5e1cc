/* Each stage is run in the plainest way: its operands are read into dense arrays, the anchor and
 * then each step of the program make one more array, and the last of those is stored. */
#include "runtime.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const runtime_costs runtime_usual_costs = { .launch = 1000,
                                            .element = 5,
                                            .channels_first_multiply = 2,
                                            .channels_last_multiply = 2.5,
                                            .matmul_multiply = 1 };

/* ---- The steps that a program may hold ---- */

// clang-format off
static float negate(float x) { return -x; }
static float relu(float x) { return x < 0 ? 0 : x; }
static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
static float add(float a, float b) { return a + b; }
static float subtract(float a, float b) { return a - b; }
static float multiply(float a, float b) { return a * b; }
static float divide(float a, float b) { return a / b; }
static float larger(float a, float b) { return a > b || isnan(a) ? a : b; }
static float smaller(float a, float b) { return a < b || isnan(a) ? a : b; }

static const struct step {
    const char *op;
    float (*unary)(float);
    float (*binary)(float, float);
    float (*reduce)(float, float);
} steps[] = {
    { "neg", negate }, { "relu", relu }, { "sigmoid", sigmoid }, { "sqrt", sqrtf },
    { "exp", expf }, { "erf", erff }, { "tanh", tanhf },
    { "add", NULL, add }, { "sub", NULL, subtract }, { "mul", NULL, multiply },
    { "div", NULL, divide }, { "pow", NULL, powf }, { "max", NULL, larger }, { "min", NULL, smaller },
    { "reduce_sum", .reduce = add }, { "reduce_mean", .reduce = add }, { "reduce_max", .reduce = larger },
    { "anchor" }, { "input" }, { "const" },
};
// clang-format on

static bool is(const char *name, const char *wanted)
{
    return name && !strcmp(name, wanted);
}

static const struct step *find_step(const char *op)
{
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        if (is(op, steps[i].op))
            return &steps[i];
    return NULL;
}

/* ---- Operands ---- */

static int64_t count_of(const graphopt_operand *operand)
{
    int64_t count = 1;
    for (int axis = 0; axis < operand->rank; axis++)
        count *= operand->shape[axis];
    return count;
}

/* Where element number `index`, in row-major order, lies in the operand's buffer. */
static int64_t locate(const graphopt_operand *operand, int64_t index)
{
    int64_t at = operand->offset;
    for (int i = operand->n_factors - 1; i >= 0; i--) {
        at += index % operand->factor_size[i] * operand->factor_stride[i];
        index /= operand->factor_size[i];
    }
    return at;
}

static const int64_t *attribute(const graphopt_stage *stage, const char *name)
{
    int i = 0;
    while (!is(stage->attributes[i].name, name))
        i++;
    return stage->attributes[i].values;
}

/* ---- What the runtime can run, and at what cost ---- */

static bool fuses(void *user, const char *op, graphopt_dtype from, graphopt_dtype to)
{
    (void)user;
    return find_step(op) && from == GRAPHOPT_FLOAT32 && to == GRAPHOPT_FLOAT32;
}

static bool is_channels_last(const graphopt_operand *image)
{
    return image->shape[1] > 1 && image->factor_stride[image->first_factor[2] - 1] == 1;
}

/* For each element of the result. Negative for an anchor that the runtime lacks. */
static double anchor_cost(const runtime_costs *costs, const graphopt_stage *stage)
{
    if (!stage->anchor)
        return 0;
    const graphopt_operand *x = stage->operands[0];
    if (is(stage->anchor, "matmul"))
        return costs->matmul_multiply * (double)x->shape[x->rank - 1];
    if (x->rank != 4 || !(is(stage->anchor, "conv") || is(stage->anchor, "max_pool")))
        return -1;
    const double window = (double)(attribute(stage, "kernel")[0] * attribute(stage, "kernel")[1]);
    if (is(stage->anchor, "max_pool"))
        return costs->element * window;
    return window * (double)stage->operands[1]->shape[1] *
           (is_channels_last(x) ? costs->channels_last_multiply : costs->channels_first_multiply);
}

static double cost_ms(void *user, const graphopt_kernel *kernel)
{
    const runtime_costs *costs = user;
    const graphopt_stage *stage = kernel->stages[0];
    const double anchor = anchor_cost(costs, stage);
    if (kernel->n_stages > 1 || anchor < 0)
        return -1;
    for (int i = 0; i < stage->n_instructions; i++)
        if (!find_step(stage->instructions[i]->op) ||
            stage->instructions[i]->dtype != GRAPHOPT_FLOAT32)
            return -1;
    const double each = anchor + costs->element * (stage->n_instructions + 1);
    return 1e-6 * (costs->launch + each * (double)count_of(stage->out));
}

graphopt_backend runtime_backend(const runtime_costs *costs)
{
    return (graphopt_backend){ sizeof(graphopt_backend), (void *)costs, fuses, cost_ms };
}

/* ---- The kernels, on dense arrays ---- */

/* Which matrix of an operand goes with matrix `index` of the result: leading axes broadcast. */
static int64_t matrix_of(const graphopt_operand *operand, const graphopt_operand *out,
                         int64_t index)
{
    int64_t matrix = 0, step = 1;
    for (int back = 3; back <= operand->rank; back++) {
        const int64_t size = operand->shape[operand->rank - back];
        matrix += index % size * step;
        step *= size;
        index /= out->shape[out->rank - back];
    }
    return matrix;
}

static float matmul_at(const graphopt_stage *stage, float *const *in, int64_t index)
{
    const graphopt_operand *a = stage->operands[0], *b = stage->operands[1];
    const int64_t m = a->shape[a->rank - 2], k = a->shape[a->rank - 1], n = b->shape[b->rank - 1];
    const float *row = in[0] + (matrix_of(a, stage->out, index / n / m) * m + index / n % m) * k;
    const float *column = in[1] + matrix_of(b, stage->out, index / n / m) * k * n + index % n;
    float sum = 0;
    for (int64_t i = 0; i < k; i++)
        sum += row[i] * column[i * n];
    return sum;
}

/* A convolution, or with no weights a max pool. */
static float window_at(const graphopt_stage *stage, float *const *in, int64_t index)
{
    const int64_t *from = stage->operands[0]->shape, *to = stage->out->shape;
    const int64_t *size = attribute(stage, "kernel"), *stride = attribute(stage, "strides");
    const int64_t *gap = attribute(stage, "dilations"), *pad = attribute(stage, "pads_before");
    const bool conv = stage->n_anchor_operands == 2;
    const int64_t groups = conv ? *attribute(stage, "groups") : from[1], depth = from[1] / groups;
    const int64_t plane = index / to[3] / to[2], channel = plane % to[1];
    const int64_t first_plane = plane / to[1] * from[1] + channel / (to[1] / groups) * depth;
    float result = conv ? 0 : -INFINITY;
    for (int64_t tap = 0; tap < size[0] * size[1]; tap++) {
        const int64_t y = index / to[3] % to[2] * stride[0] + tap / size[1] * gap[0] - pad[0];
        const int64_t x = index % to[3] * stride[1] + tap % size[1] * gap[1] - pad[1];
        for (int64_t c = 0; y >= 0 && y < from[2] && x >= 0 && x < from[3] && c < depth; c++) {
            const float pixel = in[0][((first_plane + c) * from[2] + y) * from[3] + x];
            result = conv ? result + pixel * in[1][(channel * depth + c) * size[0] * size[1] + tap]
                          : larger(result, pixel);
        }
    }
    return result;
}

/* The first element of the row that element `index` is in. */
static int64_t row_start(const graphopt_stage *stage, int64_t index)
{
    int64_t start = index, step = 1;
    for (int axis = stage->out->rank - 1; axis >= 0; step *= stage->out->shape[axis--])
        if (stage->row_axes >> axis & 1)
            start -= index / step % stage->out->shape[axis] * step;
    return start;
}

static void reduce(const graphopt_stage *stage, const struct step *step, const float *x, float *to)
{
    const int64_t count = count_of(stage->out);
    int64_t length = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = row_start(stage, i);
        to[start] = i == start ? x[i] : step->reduce(to[start], x[i]);
        length += start == 0;
    }
    for (int64_t i = count - 1; i >= 0; i--)
        to[i] = to[row_start(stage, i)] / (is(step->op, "reduce_mean") ? (float)length : 1);
}

/* `arrays` has the operands, and then the result of each step. */
static void run_step(const graphopt_stage *stage, int at, float *const *arrays)
{
    const graphopt_instruction *instruction = stage->instructions[at];
    const struct step *step = find_step(instruction->op);
    float *const *made = arrays + stage->n_operands, *to = made[at];
    const int *arg = instruction->arg;
    if (step->reduce) {
        reduce(stage, step, made[arg[0]], to);
        return;
    }
    for (int64_t i = 0, count = count_of(stage->out); i < count; i++) {
        if (step->unary)
            to[i] = step->unary(made[arg[0]][i]);
        else if (step->binary)
            to[i] = step->binary(made[arg[0]][i], made[arg[1]][i]);
        else if (is(step->op, "anchor"))
            to[i] = (is(stage->anchor, "matmul") ? matmul_at : window_at)(stage, arrays, i);
        else
            to[i] = is(step->op, "input") ? arrays[arg[0]][i] : (float)instruction->value;
    }
}

static bool run_stage(const graphopt_stage *stage, float *const *buffers)
{
    const int n_arrays = stage->n_operands + stage->n_instructions;
    float **arrays = calloc((size_t)n_arrays, sizeof *arrays);
    bool enough = arrays;
    for (int i = 0; enough && i < n_arrays; i++) {
        const graphopt_operand *operand = i < stage->n_operands ? stage->operands[i] : stage->out;
        const int64_t count = count_of(operand);
        arrays[i] = calloc((size_t)count + 1, sizeof(float));
        enough = arrays[i];
        if (enough && i >= stage->n_operands)
            run_step(stage, i - stage->n_operands, arrays);
        for (int64_t e = 0; enough && i < stage->n_operands && e < count; e++)
            arrays[i][e] = buffers[operand->buffer][locate(operand, e)];
    }
    for (int64_t e = 0, count = count_of(stage->out); enough && e < count; e++)
        buffers[stage->out->buffer][locate(stage->out, e)] = arrays[n_arrays - 1][e];
    for (int i = 0; arrays && i < n_arrays; i++)
        free(arrays[i]);
    free(arrays);
    return enough;
}

/* ---- A whole plan ---- */

bool runtime_run(graphopt_plan *plan, float *const *inputs, float *const *outputs)
{
    const graphopt_plan_info *info = graphopt_plan_describe(plan);
    float *arena = malloc(info->arena_bytes + 1);
    float **buffers = calloc((size_t)info->n_buffers + 1, sizeof *buffers);
    bool ok = arena && buffers;
    for (int i = 0; ok && i < info->n_buffers; i++) {
        const graphopt_buffer *buffer = info->buffers[i];
        if (buffer->kind == GRAPHOPT_CONSTANT_BUFFER) {
            buffers[i] = malloc(buffer->size_bytes + 1);
            ok = buffers[i] && graphopt_plan_read_constant(plan, i, buffers[i]) == GRAPHOPT_OK;
        } else if (buffer->kind == GRAPHOPT_ARENA_BUFFER) {
            buffers[i] = arena + buffer->offset_bytes / sizeof *arena;
        } else {
            buffers[i] = (buffer->kind == GRAPHOPT_INPUT_BUFFER ? inputs : outputs)[buffer->index];
        }
    }
    for (int i = 0; ok && i < info->n_kernels; i++)
        ok = run_stage(info->kernels[i]->stages[0], buffers);
    for (int i = 0; buffers && i < info->n_buffers; i++)
        if (info->buffers[i]->kind == GRAPHOPT_CONSTANT_BUFFER)
            free(buffers[i]);
    free(buffers);
    free(arena);
    return ok;
}
