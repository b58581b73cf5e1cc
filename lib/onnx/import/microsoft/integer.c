/* Products of 8-bit tensors, each spelled with MatMulInteger. */
#include "onnx/import/microsoft/microsoft.h"
#include "onnx/import/product.h"
#include "onnx/import/recurrent.h"

static go_id sums_of(go_import *im, go_quantised a, go_quantised b)
{
    return GO_SPELL(im, "MatMulInteger", a.values, b.values, a.zero, b.zero);
}

static go_id scaled(go_import *im, go_id sums, go_id scale)
{
    return go_op2(im, GO_OP_MUL, go_cast(im->graph, sums, GO_F32), scale);
}

go_id go_scaled_product(go_import *im, go_quantised a, go_quantised b)
{
    const go_id sums = sums_of(im, a, b);
    return scaled(im, sums, go_op2(im, GO_OP_MUL, a.scale, b.scale));
}

static go_quantised by_own_range(go_import *im, go_id x)
{
    const go_id *out = go_spell_outputs(GO_SPELLING(im, "DynamicQuantizeLinear", x), 3);
    return (go_quantised){ out[0], out[1], out[2] };
}

/* A scale of one element must not give the product an axis. */
static go_id scale_in(go_import *im, int i)
{
    const go_type *type = go_in_type(im, i);
    const bool single = go_dim_product(im, type, 0, type->rank) == 1;
    return go_cast(im->graph, single ? go_in_single(im, i) : go_in(im, i), GO_F32);
}

static void import_dynamic_matmul(go_import *im)
{
    const go_quantised b = { go_in(im, 1), scale_in(im, 2), go_in_or_none(im, 3) };
    const go_id y = go_scaled_product(im, by_own_range(im, go_in_wide(im, 0)), b);
    go_out_narrow(im, 0, go_add_last(im, y, 4));
}

static void import_integer_to_float(go_import *im)
{
    const go_quantised a = { go_in(im, 0), scale_in(im, 2), go_in_single_or_none(im, 4) };
    const go_quantised b = { go_in(im, 1), scale_in(im, 3), go_in_or_none(im, 5) };
    const go_id y = go_add_last(im, go_scaled_product(im, a, b), 6);
    go_out(im, 0, go_narrow(im, y, go_in_type(im, 2)->dtype));
}

/* A matrix in input `i`, with its scale and its zero point in the next two. */
static go_quantised gemm_operand(go_import *im, int i, const char *transposed)
{
    go_in_ranked(im, i, 2, 2);
    go_in_ranked(im, i + 1, 0, 1);
    const go_id x = go_in(im, i);
    return (go_quantised){ go_attr_int(im, transposed, 0) ? GO_TRANSPOSE(im, x, 1, 0) : x,
                           scale_in(im, i + 1), go_in(im, i + 2) };
}

/* C is in the units of the sums, so alpha multiplies it too. */
static void import_qgemm(go_import *im)
{
    enum { A, A_SCALE, B = 3, C = 6, Y_SCALE, Y_ZERO };
    const go_quantised a = gemm_operand(im, A, "transA"), b = gemm_operand(im, B, "transB");
    go_id sums = sums_of(im, a, b);
    if (go_has_in(im, C)) {
        go_in_ranked(im, C, 0, 2);
        const go_type *type = go_type_of(im->graph, sums);
        sums = go_op2(im, GO_OP_ADD, sums, go_expand(im->graph, go_in(im, C), type->dim, 2));
    }
    const double alpha = go_attr_real(im, "alpha", 1);
    go_id scale = go_in_single(im, A_SCALE);
    scale =
        go_op2(im, GO_OP_MUL, alpha == 1 ? scale : go_op_by(im, GO_OP_MUL, scale, alpha), b.scale);
    if (!go_has_in(im, Y_SCALE) && !go_has_in(im, Y_ZERO)) {
        go_out(im, 0, scaled(im, sums, scale));
        return;
    }
    const go_dtype dtype = go_in_type(im, Y_ZERO)->dtype;
    GO_REQUIRE(dtype == GO_U8 || dtype == GO_I8, "cannot quantise to %s", go_dtype_name(dtype));
    const go_id factor = go_op2(im, GO_OP_DIV, scale, go_in_single(im, Y_SCALE));
    go_out(im, 0, go_requantise(im, sums, factor, go_in_single(im, Y_ZERO), dtype));
}

enum { LSTM_X, LSTM_W, LSTM_R, LSTM_W_SCALE = 8 };

/* One direction's share of W or R. */
static go_quantised lstm_weights(go_import *im, int input, int direction)
{
    const int scale = LSTM_W_SCALE + 2 * (input - LSTM_W), zero = scale + 1;
    go_in_ranked(im, scale, 1, 2);
    go_in_ranked(im, zero, 1, 2);
    return (go_quantised){ go_index_of(im, go_in(im, input), 0, direction),
                           go_index_of(im, go_in(im, scale), 0, direction),
                           go_index_of(im, go_in(im, zero), 0, direction) };
}

/* The inputs of all the steps have one range, and each step's state has its own. */
static void import_dynamic_lstm(go_import *im)
{
    const int directions = go_recurrent_directions(im);
    const go_dim depth = go_in_ranked(im, LSTM_X, 3, 3)->dim[2];
    const go_dim hidden = go_in_ranked(im, LSTM_R, 3, 3)->dim[1];
    const go_dim width = go_dim_mul(im->dims, hidden, 4);
    go_require_shape(im, LSTM_W, GO_ATTRS(directions, depth, width));
    go_require_shape(im, LSTM_R, GO_ATTRS(directions, hidden, width));
    const go_quantised x = by_own_range(im, go_in_wide(im, LSTM_X));
    go_id inputs[2], weights[2];
    for (int d = 0; d < directions; d++) {
        inputs[d] = go_scaled_product(im, x, lstm_weights(im, LSTM_W, d));
        const go_quantised r = lstm_weights(im, LSTM_R, d);
        const go_id values = go_cast(im->graph, r.values, GO_F32);
        const go_id levels = go_op2(im, GO_OP_SUB, values, go_cast(im->graph, r.zero, GO_F32));
        weights[d] = go_unsqueeze(im, go_op2(im, GO_OP_MUL, levels, r.scale), 1);
    }
    const go_id all_inputs = go_concat(im->graph, inputs, directions, 2);
    go_lower_quantised_lstm(im, all_inputs, go_concat(im->graph, weights, directions, 0));
}

GO_IMPORTERS(microsoft_integer) = {
    { "com.microsoft.DynamicQuantizeLSTM", import_dynamic_lstm,
      .attrs = "activation_alpha activation_beta activations clip direction hidden_size "
               "input_forget",
      .inputs = "X W R B sequence_lens initial_h initial_c P W_scale W_zero_point R_scale "
                "R_zero_point" },
    { "com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul,
      .inputs = "A B b_scale b_zero_point bias" },
    { "com.microsoft.MatMulIntegerToFloat", import_integer_to_float,
      .inputs = "A B a_scale b_scale a_zero_point b_zero_point bias" },
    { "com.microsoft.QGemm", import_qgemm, .attrs = "alpha transA transB",
      .inputs = "A a_scale a_zero_point B b_scale b_zero_point C y_scale y_zero_point" },
    { NULL },
};
