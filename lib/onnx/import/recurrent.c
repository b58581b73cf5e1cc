/* RNN, GRU and LSTM: one product for the inputs of all the steps, and then the primitive `recur`.
 */
#include "onnx/import/recurrent.h"

#include <math.h>
#include <strings.h>

#include "graph/recurrence.h"

enum { X, W, R, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

static int way_of(const go_import *im)
{
    return go_attr_choice(im, "direction", GO_CHOICES("forward", "reverse", "bidirectional"));
}

int go_recurrent_directions(go_import *im)
{
    return way_of(im) == BIDIRECTIONAL ? 2 : 1;
}

/* The lists of alphas and betas have a value for each function that takes one. */
static void read_activations(go_import *im, int directions, go_recurrence *cell)
{
    static const struct {
        const char *name;
        float alpha, beta;
    } known[] = { { "Sigmoid" },
                  { "Tanh" },
                  { "Relu" },
                  { "Softsign" },
                  { "Softplus" },
                  { "LeakyRelu", 0.01F },
                  { "ThresholdedRelu", 1 },
                  { "Elu", 1 },
                  { "Affine", 1 },
                  { "ScaledTanh", 1, 1 },
                  { "HardSigmoid", 0.2F, 0.5F } };
    const int each = im->variant == GO_RNN ? 1 : im->variant - 1, count = directions * each;
    const go_strings names = go_attr_strings(im, "activations");
    const go_reals alphas = go_attr_reals(im, "activation_alpha");
    const go_reals betas = go_attr_reals(im, "activation_beta");
    GO_REQUIRE(!names.count || names.count >= count, "'activations' must name %d functions", count);
    for (int i = 0, n_alphas = 0, n_betas = 0; i < count; i++) {
        int f = im->variant == GO_RNN || i % each ? GO_GATE_TANH : GO_GATE_SIGMOID;
        if (names.count)
            for (f = 0; f < GO_COUNT(known) && strcasecmp(names.at[i], known[f].name) != 0;)
                f++;
        GO_REQUIRE(f < GO_COUNT(known), "'%s' is not an activation", go_name_text(names.at[i]).str);
        go_activation *chosen = &cell->activation[i / each][i % each];
        *chosen = (go_activation){ f, go_bits_of(known[f].alpha), go_bits_of(known[f].beta) };
        if (f >= GO_GATE_LEAKY_RELU && n_alphas < alphas.count)
            chosen->alpha = go_bits_of((float)alphas.at[n_alphas++]);
        if (f >= GO_GATE_AFFINE && n_betas < betas.count)
            chosen->beta = go_bits_of((float)betas.at[n_betas++]);
    }
}

static go_recurrence read_cell(go_import *im)
{
    go_recurrence cell = { .gates = im->variant,
                           .backwards = way_of(im) == REVERSE,
                           .has_lengths = go_has_in(im, LENGTHS),
                           .linear = go_attr_int(im, "linear_before_reset", 0) != 0,
                           .coupled = go_attr_int(im, "input_forget", 0) != 0,
                           .clip = go_bits_of((float)go_attr_real(im, "clip", INFINITY)) };
    cell.has_extra = go_has_in(im, cell.linear ? BIAS : PEEPHOLES);
    read_activations(im, go_recurrent_directions(im), &cell);
    go_ignore_attr(im, "output_sequence"); /* It says whether the first output may be left out. */
    return cell;
}

/* With `layout` set, the batch comes first. */
static go_id batch_second(go_import *im, go_id x)
{
    return go_attr_int(im, "layout", 0) ? GO_TRANSPOSE(im, x, 1, 0, 2) : x;
}

/* Input `i`, which must have the shape `dim`; or zeros, if it may be left out and is. */
static go_id shaped(go_import *im, int i, go_attrs dim)
{
    const go_id like = go_in_wide(im, X);
    if (i > R && !go_has_in(im, i))
        return go_expand(im->graph, go_like(im, like, 0), dim.at, dim.count);
    go_id x = go_in_like(im, i, dim.count, like);
    x = i == INITIAL_H || i == INITIAL_C ? batch_second(im, x) : x;
    for (int axis = 0; axis < dim.count; axis++)
        GO_REQUIRE(go_dim_unify(im->dims, go_type_of(im->graph, x)->dim[axis], dim.at[axis]),
                   "input %d is %s, where a size of %s is needed", i,
                   go_type_text(im->dims, go_in_type(im, i)).str,
                   go_dim_text(im->dims, dim.at[axis]).str);
    return x;
}

/* Adds both biases to the inputs, but for the one that a linear GRU's reset gate scales. */
static void add_biases(go_import *im, const go_recurrence *cell, go_recur_shape n, go_id *in)
{
    const int64_t width = cell->gates * n.hidden, early = width - n.hidden;
    const go_id biases = shaped(im, BIAS, GO_ATTRS(n.directions, 2 * width));
    go_id second = go_slice_of(im, biases, 1, width, width);
    if (cell->linear) {
        in[GO_RECUR_EXTRA] = go_slice_of(im, second, 1, early, n.hidden);
        second = go_pad_axis(im, go_slice_of(im, second, 1, 0, early), 1, 0, n.hidden, 0);
    }
    const go_id both = go_op2(im, GO_OP_ADD, go_slice_of(im, biases, 1, 0, width), second);
    in[GO_RECUR_INPUTS] =
        go_op2(im, GO_OP_ADD, in[GO_RECUR_INPUTS], GO_RESHAPE(im, both, n.directions * width));
}

/* A sequence of length 0 ends in zeros, as it does in ONNX Runtime. ONNX does not say. */
static go_id final_state(go_import *im, go_id all, go_dim row)
{
    go_id x = go_index_of(im, all, 0, row);
    if (go_has_in(im, LENGTHS))
        x = go_mask(im, go_along_axis(im, go_cast(im->graph, go_in(im, LENGTHS), GO_BOOL), 0, 3), x,
                    0);
    return go_attr_int(im, "layout", 0) ? x : GO_TRANSPOSE(im, x, 1, 0, 2);
}

static void lower(go_import *im, const go_recurrence *cell, go_id inputs, go_id weights)
{
    go_graph *graph = im->graph;
    const go_recur_shape n = { go_type_of(graph, inputs)->dim[0], go_type_of(graph, inputs)->dim[1],
                               go_recurrent_directions(im),
                               go_ask_known(im, go_type_of(graph, weights)->dim[1]) };
    GO_REQUIRE(go_attr_int(im, "hidden_size", n.hidden) == n.hidden,
               "'hidden_size' does not fit R");
    const bool lstm = cell->gates == GO_LSTM;
    const go_id no_length = go_scalar(graph, GO_I32, 0);
    go_id in[GO_N_RECUR_OPERANDS] = { inputs };
    in[GO_RECUR_WEIGHTS] = GO_RESHAPE(im, weights, n.directions, n.hidden, cell->gates * n.hidden);
    in[GO_RECUR_H] = shaped(im, INITIAL_H, GO_ATTRS(n.directions, n.batch, n.hidden));
    in[GO_RECUR_C] = shaped(im, INITIAL_C, GO_ATTRS(n.directions, n.batch, n.hidden));
    in[GO_RECUR_EXTRA] = shaped(im, PEEPHOLES, GO_ATTRS(n.directions, (lstm ? 3 : 1) * n.hidden));
    in[GO_RECUR_LENGTHS] = cell->has_lengths ? go_in_vector(im, LENGTHS, n.batch, no_length)
                                             : go_expand(graph, no_length, &n.batch, 1);
    if (go_has_in(im, BIAS))
        add_biases(im, cell, n, in);
    in[GO_RECUR_INPUTS] =
        GO_RESHAPE(im, in[GO_RECUR_INPUTS], n.steps, n.batch, n.directions, cell->gates * n.hidden);
    const go_id all = go_emit(graph, GO_OP_RECUR, GO_ATTRS_OF(cell), in, GO_COUNT(in));

    const go_id y = go_slice_of(im, all, 0, 0, n.steps);
    go_out_narrow(im, 0,
                  go_attr_int(im, "layout", 0) ? GO_TRANSPOSE(im, y, 1, 0, 2, 3)
                                               : GO_TRANSPOSE(im, y, 0, 2, 1, 3));
    go_out_narrow(im, 1, final_state(im, all, n.steps));
    if (lstm)
        go_out_narrow(im, 2, final_state(im, all, go_dim_add(im->dims, n.steps, 1)));
}

static void import_recurrent(go_import *im)
{
    const go_recurrence cell = read_cell(im);
    const int directions = go_recurrent_directions(im);
    const go_dim depth = go_in_ranked(im, X, 3, 3)->dim[2];
    const int64_t hidden = go_ask_known(im, go_in_ranked(im, R, 3, 3)->dim[2]);
    const go_dim width = go_dim_mul(im->dims, hidden, cell.gates);
    const go_id x = batch_second(im, go_in_wide(im, X));
    const go_id r = shaped(im, R, GO_ATTRS(directions, width, hidden));
    go_id w = shaped(im, W, GO_ATTRS(directions, width, depth));
    w = GO_RESHAPE(im, w, go_dim_mul(im->dims, width, directions), depth);
    const go_id inputs = go_op2(im, GO_OP_MATMUL, x, GO_TRANSPOSE(im, w, 1, 0));
    lower(im, &cell, inputs, GO_TRANSPOSE(im, r, 0, 2, 1));
}

void go_lower_quantised_lstm(go_import *im, go_id inputs, go_id weights)
{
    im->variant = GO_LSTM;
    go_recurrence cell = read_cell(im);
    cell.rounds = true;
    lower(im, &cell, inputs, weights);
}

GO_IMPORTERS(recurrent) = {
    { "GRU", import_recurrent, GO_GRU,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "layout>=14 linear_before_reset>=3 output_sequence<7" },
    { "LSTM", import_recurrent, GO_LSTM,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "input_forget layout>=14 output_sequence<7" },
    { "RNN", import_recurrent, GO_RNN,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "layout>=14 output_sequence<7" },
    { NULL },
};
