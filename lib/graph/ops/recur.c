/* Recurrent layers, as graph/recurrence.h describes them. */
#include <math.h>

#include "graph/ops/family.h"
#include "graph/recurrence.h"

static bool is_valid(const go_recurrence *cell)
{
    bool valid = cell->gates == GO_LSTM ||
                 (!cell->rounds && (cell->gates == GO_GRU || cell->gates == GO_RNN));
    for (int d = 0; d < GO_MAX_DIRECTIONS; d++)
        for (int i = 0; i < GO_MAX_ACTIVATIONS; i++)
            valid &= (uint64_t)cell->activation[d][i].function < GO_N_GATE_FUNCTIONS;
    return valid;
}

static void need_shape(go_dims *dims, const go_type *in, int i, go_attrs dim)
{
    bool fits = in[i].rank == dim.count;
    for (int axis = 0; fits && axis < dim.count; axis++)
        fits = go_dim_unify(dims, in[i].dim[axis], dim.at[axis]);
    GO_REQUIRE(fits, "recur: operand %d cannot be %s", i, go_type_text(dims, &in[i]).str);
}

GO_INFER(recur)
{
    const go_recurrence *cell = (const go_recurrence *)attrs.at;
    go_need_attrs(op, attrs, (int)(sizeof *cell / sizeof *attrs.at));
    GO_REQUIRE(is_valid(cell), "recur: the attributes describe no cell");
    const go_type *weights = &in[GO_RECUR_WEIGHTS];
    GO_REQUIRE(in->rank == 4 && weights->rank == 3 && go_dtype_is_float(in->dtype) &&
                   weights->dim[0] >= 1 && weights->dim[0] <= GO_MAX_DIRECTIONS &&
                   in[GO_RECUR_LENGTHS].dtype == GO_I32,
               "recur: want floats in one or two directions and int32 lengths, got %s, %s and %s",
               go_type_text(dims, in).str, go_type_text(dims, weights).str,
               go_type_text(dims, &in[GO_RECUR_LENGTHS]).str);
    for (int i = GO_RECUR_WEIGHTS; i < GO_RECUR_LENGTHS; i++)
        go_need_same_dtype(op, in, &in[i]);
    const go_recur_shape n = go_recur_shape_of(in, weights);
    const bool lstm = cell->gates == GO_LSTM;
    const go_dim width = go_dim_mul(dims, n.hidden, cell->gates);
    need_shape(dims, in, GO_RECUR_INPUTS, GO_ATTRS(n.steps, n.batch, n.directions, width));
    need_shape(dims, in, GO_RECUR_WEIGHTS, GO_ATTRS(n.directions, n.hidden, width));
    need_shape(dims, in, GO_RECUR_H, GO_ATTRS(n.directions, n.batch, n.hidden));
    need_shape(dims, in, GO_RECUR_C, GO_ATTRS(n.directions, n.batch, n.hidden));
    need_shape(dims, in, GO_RECUR_EXTRA,
               GO_ATTRS(n.directions, go_dim_mul(dims, n.hidden, lstm ? 3 : 1)));
    need_shape(dims, in, GO_RECUR_LENGTHS, GO_ATTRS(n.batch));
    const go_dim rows = go_dim_add(dims, n.steps, 1 + lstm);
    return (go_type){ in->dtype, 4, { rows, n.batch, n.directions, n.hidden } };
}

/* One direction. */
typedef struct layer {
    const go_recurrence *cell;
    const go_activation *activation;
    int64_t hidden;
    double *weights, *extra;
    double *sums, *spare; /* For one item: G * H, and H. */
} layer;

static double clamp(double x, double low, double high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

static double activate(const go_activation *a, double x)
{
    const double alpha = go_float_of(a->alpha), beta = go_float_of(a->beta);
    switch (a->function) {
    case GO_GATE_SIGMOID:
        return 1 / (1 + exp(-x));
    case GO_GATE_TANH:
        return tanh(x);
    case GO_GATE_RELU:
        return x < 0 ? 0 : x;
    case GO_GATE_SOFTSIGN:
        return x / (1 + fabs(x));
    case GO_GATE_SOFTPLUS:
        return fmax(x, 0) + log1p(exp(-fabs(x)));
    case GO_GATE_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case GO_GATE_THRESHOLDED_RELU:
        return x >= alpha ? x : 0;
    case GO_GATE_ELU:
        return x < 0 ? alpha * expm1(x) : x;
    case GO_GATE_AFFINE:
        return alpha * x + beta;
    case GO_GATE_SCALED_TANH:
        return alpha * tanh(beta * x);
    default:
        return clamp(alpha * x + beta, 0, 1);
    }
}

static double gate(const layer *l, int which_activation, double x)
{
    const double clip = go_float_of(l->cell->clip);
    return activate(&l->activation[which_activation], clamp(x, -clip, clip));
}

/* Adds `h` times the weights of `count` gates to `sums`. */
static void multiply(const layer *l, const double *h, int first, int64_t count, double *sums)
{
    for (int64_t k = 0; k < l->hidden; k++) {
        const double *row = l->weights + (k * l->cell->gates + first) * l->hidden;
        for (int64_t j = 0; j < count * l->hidden; j++)
            sums[j] += h[k] * row[j];
    }
}

static void rnn_step(const layer *l, double *h)
{
    multiply(l, h, 0, GO_RNN, l->sums);
    for (int64_t j = 0; j < l->hidden; j++)
        h[j] = gate(l, 0, l->sums[j]);
}

static void gru_step(const layer *l, double *h)
{
    const int64_t n = l->hidden;
    double *reset = l->sums + GO_GRU_RESET * n, *fresh = l->sums + GO_GRU_FRESH * n;
    multiply(l, h, 0, GO_GRU_FRESH, l->sums);
    for (int64_t j = 0; j < n; j++) {
        reset[j] = gate(l, 0, reset[j]);
        l->spare[j] = !l->cell->linear ? reset[j] * h[j] : l->cell->has_extra ? l->extra[j] : 0;
    }
    if (l->cell->linear)
        multiply(l, h, GO_GRU_FRESH, 1, l->spare);
    else
        multiply(l, l->spare, GO_GRU_FRESH, 1, fresh);
    for (int64_t j = 0; j < n; j++) {
        const double made = gate(l, 1, fresh[j] + (l->cell->linear ? reset[j] * l->spare[j] : 0));
        h[j] = made + gate(l, 0, l->sums[GO_GRU_UPDATE * n + j]) * (h[j] - made);
    }
}

static double peeping_gate(const layer *l, int which, int64_t j, double c)
{
    const int64_t at = which * l->hidden + j;
    return gate(l, 0, l->sums[at] + (l->cell->has_extra ? c * l->extra[at] : 0));
}

/* `seen` is h as the product takes it. */
static void lstm_step(const layer *l, const double *seen, double *h, double *c)
{
    multiply(l, seen, 0, GO_LSTM, l->sums);
    for (int64_t j = 0; j < l->hidden; j++) {
        const double input = peeping_gate(l, GO_LSTM_INPUT, j, c[j]);
        const double kept = l->cell->coupled ? 1 - input : peeping_gate(l, GO_LSTM_FORGET, j, c[j]);
        c[j] = kept * c[j] + input * gate(l, 1, l->sums[GO_LSTM_CELL * l->hidden + j]);
        h[j] = peeping_gate(l, GO_LSTM_OUTPUT, j, c[j]) * activate(&l->activation[2], c[j]);
    }
}

/* In float32, as the operator that it stands for. */
static void round_state(const double *h, int64_t count, float nudge, double *to)
{
    float low = 0, high = 0;
    for (int64_t i = 0; i < count; i++) {
        low = h[i] < low ? (float)h[i] : low;
        high = h[i] > high || isnan(h[i]) ? (float)h[i] : high;
    }
    const float scale = high == low ? 1 : (high - low) / UINT8_MAX, zero = nearbyintf(-low / scale);
    for (int64_t i = 0; i < count; i++)
        to[i] = clamp(nearbyintf((float)h[i] / scale + nudge), -zero, UINT8_MAX - zero) * scale;
}

/* One direction's share of an operand whose first axis is the direction. */
static double *share_of(go_arena *arena, const go_tensor *operand, int64_t direction)
{
    const int64_t count = go_extent(&operand->type, 1, operand->type.rank);
    double *share = GO_NEW(arena, double, count);
    go_load_reals(operand, direction * count, 1, count, share);
    return share;
}

static void run_direction(go_arena *arena, const go_recurrence *cell, const go_tensor *in,
                          int64_t d, go_tensor *out)
{
    const go_recur_shape n = go_recur_shape_of(&in->type, &in[GO_RECUR_WEIGHTS].type);
    const int64_t width = cell->gates * n.hidden;
    const layer l = { cell,
                      cell->activation[d],
                      n.hidden,
                      share_of(arena, &in[GO_RECUR_WEIGHTS], d),
                      share_of(arena, &in[GO_RECUR_EXTRA], d),
                      GO_NEW(arena, double, width),
                      GO_NEW(arena, double, n.hidden) };
    double *h = share_of(arena, &in[GO_RECUR_H], d), *c = share_of(arena, &in[GO_RECUR_C], d);
    double *seen = cell->rounds ? GO_NEW(arena, double, n.batch *n.hidden) : h;
    const double *zeros = GO_NEW(arena, double, n.hidden);
    for (int64_t step = 0; step < n.steps; step++) {
        const int64_t time = go_recur_time(cell, d, step, n.steps);
        if (cell->rounds)
            round_state(h, n.batch * n.hidden, go_float_of(cell->nudge), seen);
        for (int64_t item = 0; item < n.batch; item++) {
            go_poll();
            const int64_t row = (time * n.batch + item) * n.directions + d, at = item * n.hidden;
            if (cell->has_lengths && time >= go_tensor_int(&in[GO_RECUR_LENGTHS], item)) {
                go_store_reals(out, row * n.hidden, n.hidden, zeros);
                continue;
            }
            go_load_reals(in, row * width, 1, width, l.sums);
            if (cell->gates == GO_LSTM)
                lstm_step(&l, seen + at, h + at, c + at);
            else
                (cell->gates == GO_GRU ? gru_step : rnn_step)(&l, h + at);
            go_store_reals(out, row * n.hidden, n.hidden, h + at);
        }
    }
    for (int64_t last = n.steps; last < out->type.dim[0]; last++)
        for (int64_t item = 0; item < n.batch; item++)
            go_store_reals(out, ((last * n.batch + item) * n.directions + d) * n.hidden, n.hidden,
                           (last == n.steps ? h : c) + item * n.hidden);
}

GO_REFERENCE(recur)
{
    for (int64_t d = 0; go_type_count(&out->type) && d < out->type.dim[2]; d++) {
        go_arena *arena = go_arena_new();
        run_direction(arena, (const go_recurrence *)attrs.at, in, d, out);
        go_arena_free(arena);
    }
}
