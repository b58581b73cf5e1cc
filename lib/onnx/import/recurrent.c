/* RNN, GRU and LSTM, unrolled. The inputs of all the steps are multiplied at once. */
#include "onnx/import/recurrent.h"

#include <math.h>
#include <strings.h>

enum { RNN = 1, GRU = 3, LSTM = 4 }; /* Each is its number of gates. */
enum { X, W, R, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { MAX_STEPS = 1 << 14, MAX_ACTIVATIONS = 3 };

typedef enum function {
    SIGMOID,
    TANH,
    RELU,
    SOFTSIGN,
    SOFTPLUS,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    AFFINE,
    SCALED_TANH,
    HARD_SIGMOID
} function;

typedef struct activation {
    function function;
    double alpha, beta;
} activation;

/* One direction. */
typedef struct layer {
    go_import *im;
    int64_t hidden;
    int direction;
    go_weigher *weigh; /* LSTM: stands for both products, or NULL. */
    activation activation[MAX_ACTIVATIONS];
    go_id recurrence; /* [hidden, gates * hidden] */
    double clip;      /* The bound on what a gate's activation takes. */
    bool linear;      /* GRU: the reset gate scales the recurrence's result, not its operand. */
    bool coupled;     /* LSTM: the forget gate is what the input gate leaves. */
    go_id late_bias;  /* GRU: what the reset gate scales with the recurrence, or GO_NONE. */
    go_id peepholes;  /* LSTM: [3 * hidden], or GO_NONE. */
} layer;

typedef struct state {
    go_id h, c;
} state;

/* The lists of alphas and betas have a value for each function that takes one. */
static void read_activations(go_import *im, int count, activation *chosen)
{
    static const struct {
        const char *name;
        double alpha, beta;
    } known[] = { { "Sigmoid" },
                  { "Tanh" },
                  { "Relu" },
                  { "Softsign" },
                  { "Softplus" },
                  { "LeakyRelu", 0.01 },
                  { "ThresholdedRelu", 1 },
                  { "Elu", 1 },
                  { "Affine", 1 },
                  { "ScaledTanh", 1, 1 },
                  { "HardSigmoid", 0.2, 0.5 } };
    const go_strings names = go_attr_strings(im, "activations");
    const go_reals alphas = go_attr_reals(im, "activation_alpha");
    const go_reals betas = go_attr_reals(im, "activation_beta");
    GO_REQUIRE(!names.count || names.count >= count, "'activations' must name %d functions", count);
    for (int i = 0, n_alphas = 0, n_betas = 0; i < count; i++) {
        int f = im->variant == RNN || i % (im->variant - 1) ? TANH : SIGMOID;
        if (names.count)
            for (f = 0; f < GO_COUNT(known) && strcasecmp(names.at[i], known[f].name) != 0;)
                f++;
        GO_REQUIRE(f < GO_COUNT(known), "'%s' is not an activation", go_name_text(names.at[i]).str);
        chosen[i] = (activation){ (function)f, known[f].alpha, known[f].beta };
        if (f >= LEAKY_RELU && n_alphas < alphas.count)
            chosen[i].alpha = alphas.at[n_alphas++];
        if (f >= AFFINE && n_betas < betas.count)
            chosen[i].beta = betas.at[n_betas++];
    }
}

static go_id activate(go_import *im, activation a, go_id x)
{
    static const go_op plain[] = { [SIGMOID] = GO_OP_SIGMOID,
                                   [TANH] = GO_OP_TANH,
                                   [RELU] = GO_OP_RELU,
                                   [SOFTPLUS] = GO_OP_SOFTPLUS };
    switch (a.function) {
    case SOFTSIGN:
        return go_op2(im, GO_OP_DIV, x, go_op_by(im, GO_OP_ADD, go_op1(im, GO_OP_ABS, x), 1));
    case LEAKY_RELU:
    case ELU: {
        const go_id below =
            a.function == ELU ? go_op_by(im, GO_OP_SUB, go_op1(im, GO_OP_EXP, x), 1) : x;
        const go_id negative = go_op_by(im, GO_OP_LT, x, 0);
        return go_where(im->graph, negative, go_op_by(im, GO_OP_MUL, below, a.alpha), x);
    }
    case THRESHOLDED_RELU: /* Unlike the operator of that name, it keeps the threshold itself. */
        return go_mask(im, go_op2(im, GO_OP_LE, go_like(im, x, a.alpha), x), x, 0);
    case SCALED_TANH:
        x = go_op1(im, GO_OP_TANH, go_op_by(im, GO_OP_MUL, x, a.beta));
        return go_op_by(im, GO_OP_MUL, x, a.alpha);
    case AFFINE:
    case HARD_SIGMOID:
        x = go_op_by(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, x, a.alpha), a.beta);
        return a.function == AFFINE ? x : go_clamp(im, x, 0, 1);
    default:
        return go_op1(im, plain[a.function], x);
    }
}

static go_id gate(const layer *l, int which_activation, go_id x)
{
    if (l->clip != INFINITY)
        x = go_clamp(l->im, x, -l->clip, l->clip);
    return activate(l->im, l->activation[which_activation], x);
}

/* The share of `count` gates in the last axis. */
static go_id part(const layer *l, go_id x, int first, int count)
{
    const int axis = go_type_of(l->im->graph, x)->rank - 1;
    return go_slice_of(l->im, x, axis, first * l->hidden, count * l->hidden);
}

static go_id multiply_add(go_import *im, go_op multiply, go_id a, go_id b, go_id addend)
{
    return go_accumulate(im, addend, go_op2(im, multiply, a, b));
}

static go_id gru_step(const layer *l, go_id x, go_id h)
{
    go_import *im = l->im;
    const bool linear = l->linear;
    const go_id sums = go_op2(im, GO_OP_MATMUL, h, part(l, l->recurrence, 0, 2 + linear));
    const go_id update = gate(l, 0, go_op2(im, GO_OP_ADD, part(l, sums, 0, 1), part(l, x, 0, 1)));
    const go_id reset = gate(l, 0, go_op2(im, GO_OP_ADD, part(l, sums, 1, 1), part(l, x, 1, 1)));
    go_id fresh = go_op2(im, GO_OP_MUL, reset,
                         linear ? go_accumulate(im, l->late_bias, part(l, sums, 2, 1)) : h);
    if (!linear)
        fresh = go_op2(im, GO_OP_MATMUL, fresh, part(l, l->recurrence, 2, 1));
    fresh = gate(l, 1, go_op2(im, GO_OP_ADD, fresh, part(l, x, 2, 1)));
    return multiply_add(im, GO_OP_MUL, update, go_op2(im, GO_OP_SUB, h, fresh), fresh);
}

static go_id peeping_gate(const layer *l, go_id sums, int which, go_id c)
{
    const go_id x = part(l, sums, which, 1);
    return gate(l, 0,
                l->peepholes == GO_NONE
                    ? x
                    : multiply_add(l->im, GO_OP_MUL, c, part(l, l->peepholes, which, 1), x));
}

static state lstm_step(const layer *l, go_id x, state old)
{
    enum { INPUT, OUTPUT, FORGET, CELL };
    go_import *im = l->im;
    const go_id sums = l->weigh ? go_accumulate(im, x, l->weigh(im, old.h, R, l->direction))
                                : multiply_add(im, GO_OP_MATMUL, old.h, l->recurrence, x);
    const go_id input = peeping_gate(l, sums, INPUT, old.c);
    const go_id forget = l->coupled ? go_op2(im, GO_OP_SUB, go_like(im, x, 1), input)
                                    : peeping_gate(l, sums, FORGET, old.c);
    const go_id kept = go_op2(im, GO_OP_MUL, forget, old.c);
    const go_id c = multiply_add(im, GO_OP_MUL, input, gate(l, 1, part(l, sums, CELL, 1)), kept);
    const go_id output = peeping_gate(l, sums, OUTPUT, c);
    return (state){ go_op2(im, GO_OP_MUL, output, activate(im, l->activation[2], c)), c };
}

static state step(const layer *l, go_id x, state old)
{
    if (l->im->variant == LSTM)
        return lstm_step(l, x, old);
    if (l->im->variant == GRU)
        return (state){ gru_step(l, x, old.h), old.c };
    return (state){ gate(l, 0, multiply_add(l->im, GO_OP_MATMUL, old.h, l->recurrence, x)), old.c };
}

/* With `layout` set, the batch comes first. */
static go_id batch_second(go_import *im, go_id x)
{
    return go_attr_int(im, "layout", 0) ? GO_TRANSPOSE(im, x, 1, 0, 2) : x;
}

/* One direction's share of input `i`, which must have the shape `dim`; or GO_NONE. */
static go_id share(go_import *im, int i, int direction, go_attrs dim)
{
    if (i > R && !go_has_in(im, i))
        return GO_NONE;
    go_id x = go_in_like(im, i, dim.count, go_in_wide(im, X));
    x = i == INITIAL_H || i == INITIAL_C ? batch_second(im, x) : x;
    for (int axis = 0; axis < dim.count; axis++)
        GO_REQUIRE(go_dim_unify(im->dims, go_type_of(im->graph, x)->dim[axis], dim.at[axis]),
                   "input %d is %s, where a size of %s is needed", i,
                   go_type_text(im->dims, go_in_type(im, i)).str,
                   go_dim_text(im->dims, dim.at[axis]).str);
    return go_index_of(im, x, 0, direction);
}

/* Fills in the layer's recurrence, and returns each step's input times its weights. */
static go_id weigh_inputs(layer *l, go_id x, int directions)
{
    go_import *im = l->im;
    if (l->weigh)
        return l->weigh(im, x, W, l->direction);
    const int64_t width = im->variant * l->hidden;
    const go_dim inputs = go_type_of(im->graph, x)->dim[2];
    const go_id weights = share(im, W, l->direction, GO_ATTRS(directions, width, inputs));
    const go_id recurrence = share(im, R, l->direction, GO_ATTRS(directions, width, l->hidden));
    l->recurrence = GO_TRANSPOSE(im, recurrence, 1, 0);
    return go_op2(im, GO_OP_MATMUL, x, GO_TRANSPOSE(im, weights, 1, 0));
}

/* Fills in the layer's weights, and returns what each step's input adds to the gates. */
static go_id prepare(layer *l, go_id x, int directions)
{
    go_import *im = l->im;
    const int64_t width = im->variant * l->hidden;
    const go_id biases = share(im, BIAS, l->direction, GO_ATTRS(directions, 2 * width));
    l->peepholes = share(im, PEEPHOLES, l->direction, GO_ATTRS(directions, 3 * l->hidden));
    l->late_bias = GO_NONE;
    x = weigh_inputs(l, x, directions);
    if (biases == GO_NONE)
        return x;
    go_id second = part(l, biases, im->variant, im->variant);
    if (l->linear) {
        l->late_bias = part(l, second, 2, 1);
        second = go_pad_axis(im, part(l, second, 0, 2), 0, 0, l->hidden, 0);
    }
    return go_op2(im, GO_OP_ADD, x, go_op2(im, GO_OP_ADD, part(l, biases, 0, im->variant), second));
}

/* Advances `now` through the sequence, and returns [steps, 1, batch, hidden]. */
static go_id unroll(const layer *l, go_id inputs, bool backwards, state *now)
{
    go_import *im = l->im;
    const go_dim *dim = go_type_of(im->graph, inputs)->dim;
    const int64_t steps = go_ask_known(im, dim[0]);
    if (steps > MAX_STEPS)
        go_unsupported(im, "more than %d steps", MAX_STEPS);
    if (!steps)
        return go_unsqueeze(im, part(l, inputs, 0, 1), 1U << 1);
    go_id *outputs = GO_NEW(im->arena, go_id, steps);
    for (int64_t i = 0; i < steps; i++) {
        const int64_t t = backwards ? steps - 1 - i : i;
        state next = step(l, go_index_of(im, inputs, 0, t), *now);
        outputs[t] = next.h;
        if (go_has_in(im, LENGTHS)) {
            const go_id time = go_scalar(im->graph, GO_I32, (double)t);
            const go_id ends = go_along_axis(im, go_in_vector(im, LENGTHS, dim[1], time), 0, 2);
            const go_id live = go_op2(im, GO_OP_LT, time, ends);
            outputs[t] = go_mask(im, live, next.h, 0);
            next.h = go_where(im->graph, live, next.h, now->h);
            next.c = go_where(im->graph, live, next.c, now->c);
        }
        outputs[t] = go_unsqueeze(im, outputs[t], 3);
        *now = next;
    }
    return go_concat(im->graph, outputs, (int)steps, 0);
}

static go_id initial(const layer *l, int i, go_id x, int direction, int directions)
{
    const go_dim dim[] = { directions, go_type_of(l->im->graph, x)->dim[1], l->hidden };
    const go_id given = share(l->im, i, direction, (go_attrs){ dim, 3 });
    return given != GO_NONE ? given : go_expand(l->im->graph, go_like(l->im, x, 0), dim + 1, 2);
}

/* A sequence of length 0 ends in zeros, as it does in ONNX Runtime. ONNX does not say. */
static go_id final_state(go_import *im, go_id x)
{
    if (go_has_in(im, LENGTHS))
        x = go_mask(im, go_along_axis(im, go_cast(im->graph, go_in(im, LENGTHS), GO_BOOL), 0, 2), x,
                    0);
    return go_unsqueeze(im, x, 1);
}

static void lower_recurrent(go_import *im, go_weigher *weigh)
{
    const int way =
        go_attr_choice(im, "direction", GO_CHOICES("forward", "reverse", "bidirectional"));
    const int directions = way == BIDIRECTIONAL ? 2 : 1;
    const int each = im->variant == RNN ? 1 : im->variant - 1;
    activation activations[2 * MAX_ACTIVATIONS];
    read_activations(im, directions * each, activations);
    go_ignore_attr(im, "output_sequence"); /* It says whether the first output may be left out. */
    go_in_ranked(im, X, 3, 3);
    const go_id x = batch_second(im, go_in_wide(im, X));
    const int64_t hidden = go_ask_known(im, go_in_ranked(im, R, 3, 3)->dim[weigh ? 1 : 2]);
    GO_REQUIRE(go_attr_int(im, "hidden_size", hidden) == hidden, "'hidden_size' does not fit R");
    go_id y[2], h[2], c[2];
    for (int d = 0; d < directions; d++) {
        layer l = { im,
                    hidden,
                    d,
                    weigh,
                    .clip = go_attr_real(im, "clip", INFINITY),
                    .linear = go_attr_int(im, "linear_before_reset", 0),
                    .coupled = go_attr_int(im, "input_forget", 0) };
        for (int i = 0; i < each; i++)
            l.activation[i] = activations[d * each + i];
        const go_id inputs = prepare(&l, x, directions);
        state now = { initial(&l, INITIAL_H, x, d, directions),
                      initial(&l, INITIAL_C, x, d, directions) };
        y[d] = unroll(&l, inputs, way == REVERSE || d, &now);
        h[d] = final_state(im, now.h);
        c[d] = final_state(im, now.c);
    }
    const go_id all = go_concat(im->graph, y, directions, 1);
    go_out_narrow(im, 0, go_attr_int(im, "layout", 0) ? GO_TRANSPOSE(im, all, 2, 0, 1, 3) : all);
    go_out_narrow(im, 1, batch_second(im, go_concat(im->graph, h, directions, 0)));
    if (im->variant == LSTM)
        go_out_narrow(im, 2, batch_second(im, go_concat(im->graph, c, directions, 0)));
}

static void import_recurrent(go_import *im)
{
    lower_recurrent(im, NULL);
}

void go_lower_lstm(go_import *im, go_weigher *weigh)
{
    im->variant = LSTM;
    lower_recurrent(im, weigh);
}

GO_IMPORTERS(recurrent) = {
    { "GRU", import_recurrent, GRU,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "layout>=14 linear_before_reset>=3 output_sequence<7" },
    { "LSTM", import_recurrent, LSTM,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "input_forget layout>=14 output_sequence<7" },
    { "RNN", import_recurrent, RNN,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "layout>=14 output_sequence<7" },
    { NULL },
};
