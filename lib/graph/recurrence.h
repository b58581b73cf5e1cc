/* The primitive `recur`: the steps of an RNN, GRU or LSTM, in one direction or two.
 *
 * With T steps, a batch of B, D directions, H units and G gates, its operands are:
 *
 *   inputs    [T, B, D, G * H]  what each step's input and the biases add to the gates
 *   weights   [D, H, G * H]     what the state is multiplied by
 *   first h   [D, B, H]
 *   first c   [D, B, H]         read only by an LSTM
 *   extra     [D, 3 * H]        an LSTM's peepholes; or [D, H], what a linear GRU adds to the
 * product that its reset gate scales. Read only with `has_extra` lengths   int32 [B]         from
 * its length on, an item gives zeros and keeps its state. Read only with `has_lengths`
 *
 * The result is [T + 1, B, D, H]: each step's h, and then the last. An LSTM's ends with the last c
 * as well. No attribute depends on T or B. */
#ifndef GO_GRAPH_RECURRENCE_H
#define GO_GRAPH_RECURRENCE_H

#include "graph/op.h"

enum {
    GO_RECUR_INPUTS,
    GO_RECUR_WEIGHTS,
    GO_RECUR_H,
    GO_RECUR_C,
    GO_RECUR_EXTRA,
    GO_RECUR_LENGTHS,
    GO_N_RECUR_OPERANDS
};

enum { GO_RNN = 1, GO_GRU = 3, GO_LSTM = 4 };       /* Each is its number of gates... */
enum { GO_GRU_UPDATE, GO_GRU_RESET, GO_GRU_FRESH }; /* ...which lie in these orders. */
enum { GO_LSTM_INPUT, GO_LSTM_OUTPUT, GO_LSTM_FORGET, GO_LSTM_CELL };

enum { GO_MAX_DIRECTIONS = 2, GO_MAX_ACTIVATIONS = 3 };

/* As ONNX defines them for these operators. */
typedef enum go_gate_function {
    GO_GATE_SIGMOID,
    GO_GATE_TANH,
    GO_GATE_RELU,
    GO_GATE_SOFTSIGN,
    GO_GATE_SOFTPLUS,
    GO_GATE_LEAKY_RELU,
    GO_GATE_THRESHOLDED_RELU, /* Unlike the operator of that name, it keeps the threshold itself. */
    GO_GATE_ELU,
    GO_GATE_AFFINE,
    GO_GATE_SCALED_TANH,
    GO_GATE_HARD_SIGMOID,
    GO_N_GATE_FUNCTIONS
} go_gate_function;

/* A float32 as an attribute: its bits. */
typedef int64_t go_float_bits;

typedef union go_float_pun {
    float value;
    uint32_t bits;
} go_float_pun;

static inline go_float_bits go_bits_of(float value)
{
    return (go_float_pun){ .value = value }.bits;
}

static inline float go_float_of(go_float_bits bits)
{
    return (go_float_pun){ .bits = (uint32_t)bits }.value;
}

typedef struct go_activation {
    int64_t function;
    go_float_bits alpha, beta;
} go_activation;

/* The attributes. */
typedef struct go_recurrence {
    int64_t gates;
    int64_t backwards; /* The first direction's. A second always runs backwards. */
    int64_t has_extra, has_lengths;
    int64_t linear;  /* GRU: the reset gate scales the product, and not the state before it. */
    int64_t coupled; /* LSTM: the forget gate is what the input gate leaves. */
    /* LSTM: before each product, one direction's h for the whole batch is rounded to 256 levels, as
     * by DynamicQuantizeLinear. `nudge` levels are added first: a check finds with it how much
     * hangs on values that lie between two. */
    int64_t rounds;
    go_float_bits nudge;
    go_float_bits clip; /* The bound on what a gate's activation takes. */
    /* For the gates; for a fresh h or c; and for an LSTM's c on its way to h. */
    go_activation activation[GO_MAX_DIRECTIONS][GO_MAX_ACTIVATIONS];
} go_recurrence;

typedef struct go_recur_shape {
    go_dim steps, batch, directions, hidden;
} go_recur_shape;

static inline go_recur_shape go_recur_shape_of(const go_type *inputs, const go_type *weights)
{
    return (go_recur_shape){ inputs->dim[0], inputs->dim[1], weights->dim[0], weights->dim[1] };
}

/* The time that a direction has come to at its step number `step`. */
static inline int64_t go_recur_time(const go_recurrence *cell, int64_t direction, int64_t step,
                                    int64_t steps)
{
    return cell->backwards || direction ? steps - 1 - step : step;
}

#endif
