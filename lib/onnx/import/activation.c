/* Activations that are not one primitive. Each is spelled as exporters spell it, so that the fused
 * and the spelled-out forms are one value. */
#include <math.h>

#include "onnx/import/numeric.h"

static go_id if_negative(go_import *im, go_id x, go_id instead)
{
    return go_where(im->graph, go_op_by(im, GO_OP_LT, x, 0), instead, x);
}

/* alpha * (exp(x) - 1) */
static go_id exp_tail(go_import *im, go_id x, double alpha)
{
    return go_op_by(im, GO_OP_MUL, go_op1(im, GO_OP_EXPM1, x), alpha);
}

static go_id hard_sigmoid(go_import *im, go_id x, double alpha, double beta)
{
    const go_id line = go_op_by(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, x, alpha), beta);
    return go_op_by(im, GO_OP_MIN, go_op_by(im, GO_OP_MAX, line, 0), 1);
}

static go_id clip_at(go_import *im, go_op op, go_id x, int input, const char *attribute)
{
    if (go_has_in(im, input)) {
        const go_id bound = go_in(im, input);
        const go_type *type = go_type_of(im->graph, bound);
        const bool single = go_dim_product(im, type, 0, type->rank) == 1;
        return go_op2(im, op, x, single ? go_reshape(im->graph, bound, NULL, 0) : bound);
    }
    return go_has_attr(im, attribute) ? go_op_by(im, op, x, go_attr_real(im, attribute, 0)) : x;
}

static void import_clip(go_import *im)
{
    const go_id floored = clip_at(im, GO_OP_MAX, go_in(im, 0), 1, "min");
    go_out(im, 0, clip_at(im, GO_OP_MIN, floored, 2, "max"));
}

static void import_leaky_relu(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    go_out_narrow(im, 0,
                  if_negative(im, x, go_op_by(im, GO_OP_MUL, x, go_attr_real(im, "alpha", 0.01F))));
}

static void import_prelu(go_import *im)
{
    const go_id x = go_in(im, 0);
    const int rank = go_in_type(im, 0)->rank;
    go_id slope = go_in(im, 1);
    if (im->opset < 7 && go_in_type(im, 1)->rank == 1 && rank > 1)
        slope = go_along_axis(im, slope, 1, rank);
    go_out(im, 0, if_negative(im, x, go_op2(im, GO_OP_MUL, x, slope)));
}

static void import_elu(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    go_out_narrow(im, 0, if_negative(im, x, exp_tail(im, x, go_attr_real(im, "alpha", 1))));
}

static void import_selu(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    const go_id elu = if_negative(im, x, exp_tail(im, x, go_attr_real(im, "alpha", 1.67326319F)));
    go_out_narrow(im, 0, go_op_by(im, GO_OP_MUL, elu, go_attr_real(im, "gamma", 1.05070102F)));
}

static void import_celu(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    const double alpha = go_attr_real(im, "alpha", 1);
    go_out_narrow(im, 0,
                  if_negative(im, x, exp_tail(im, go_op_by(im, GO_OP_DIV, x, alpha), alpha)));
}

static void import_hard_sigmoid(go_import *im)
{
    const double alpha = go_attr_real(im, "alpha", 0.2F), beta = go_attr_real(im, "beta", 0.5);
    go_out_narrow(im, 0, hard_sigmoid(im, go_in_wide(im, 0), alpha, beta));
}

static void import_hard_swish(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    go_out_narrow(im, 0, go_op2(im, GO_OP_MUL, x, hard_sigmoid(im, x, 1.0 / 6, 0.5)));
}

static go_id swish(go_import *im, go_id x)
{
    const double alpha = go_attr_real(im, "alpha", 1);
    const go_id scaled = alpha == 1 ? x : go_op_by(im, GO_OP_MUL, x, alpha);
    return go_op2(im, GO_OP_MUL, x, go_op1(im, GO_OP_SIGMOID, scaled));
}

static void import_swish(go_import *im)
{
    go_out_narrow(im, 0, swish(im, go_in_wide(im, 0)));
}

static void import_mish(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    go_out_narrow(im, 0,
                  go_op2(im, GO_OP_MUL, x, go_op1(im, GO_OP_TANH, go_op1(im, GO_OP_SOFTPLUS, x))));
}

static go_id gelu(go_import *im, go_id x)
{
    go_id curve;
    if (go_attr_choice(im, "approximate", GO_CHOICES("none", "tanh"))) {
        const go_id cube = go_op2(im, GO_OP_MUL, go_op2(im, GO_OP_MUL, x, x), x);
        const go_id sum = go_op2(im, GO_OP_ADD, x, go_op_by(im, GO_OP_MUL, cube, 0.044715));
        curve = go_op1(im, GO_OP_TANH, go_op_by(im, GO_OP_MUL, sum, sqrt(M_2_PI)));
    } else {
        curve = go_op1(im, GO_OP_ERF, go_op_by(im, GO_OP_DIV, x, M_SQRT2));
    }
    const go_id twice = go_op2(im, GO_OP_MUL, x, go_op_by(im, GO_OP_ADD, curve, 1));
    return go_op_by(im, GO_OP_MUL, twice, 0.5);
}

static void import_gelu(go_import *im)
{
    go_out_narrow(im, 0, gelu(im, go_in_wide(im, 0)));
}

enum { GELU_GATE, SWISH_GATE };

static void import_gated(go_import *im)
{
    const go_type *a = go_in_type(im, 0), *b = go_in_ranked(im, 1, a->rank, a->rank);
    for (int i = 0; i < a->rank; i++)
        GO_REQUIRE(go_dim_unify(im->dims, a->dim[i], b->dim[i]), "%s and %s differ in shape",
                   go_type_text(im->dims, a).str, go_type_text(im->dims, b).str);
    const go_id gate = (im->variant == GELU_GATE ? gelu : swish)(im, go_in_wide(im, 0));
    go_out_narrow(im, 0, go_op2(im, GO_OP_MUL, gate, go_in_wide(im, 1)));
}

static void import_softsign(go_import *im)
{
    const go_id x = go_in_wide(im, 0);
    go_out_narrow(im, 0,
                  go_op2(im, GO_OP_DIV, x, go_op_by(im, GO_OP_ADD, go_op1(im, GO_OP_ABS, x), 1)));
}

static void import_thresholded_relu(go_import *im)
{
    const go_id x = go_in(im, 0);
    const go_id above = go_op2(im, GO_OP_LT, go_like(im, x, go_attr_real(im, "alpha", 1)), x);
    go_out(im, 0, go_where(im->graph, above, x, go_like(im, x, 0)));
}

static void import_shrink(go_import *im)
{
    const go_dtype dtype = go_in_type(im, 0)->dtype;
    const go_id x = go_cast(im->graph, go_in(im, 0), go_dtype_is_float(dtype) ? dtype : GO_F64);
    const double bias = go_attr_real(im, "bias", 0), lambda = go_attr_real(im, "lambd", 0.5);
    const go_id above = go_op2(im, GO_OP_LT, go_like(im, x, lambda), x);
    const go_id below = go_op_by(im, GO_OP_LT, x, -lambda);
    go_id y = go_where(im->graph, above, go_op_by(im, GO_OP_SUB, x, bias), go_like(im, x, 0));
    y = go_where(im->graph, below, go_op_by(im, GO_OP_ADD, x, bias), y);
    go_out(im, 0, go_cast(im->graph, y, dtype));
}

GO_IMPORTERS(activation) = {
    { "Celu", import_celu, .attrs = "alpha" },
    { "Clip", import_clip, .attrs = "max<11 min<11" },
    { "Elu", import_elu, .attrs = "alpha" },
    { "GeGLU", import_gated, GELU_GATE, .attrs = "approximate" },
    { "Gelu", import_gelu, .attrs = "approximate" },
    { "HardSigmoid", import_hard_sigmoid, .attrs = "alpha beta" },
    { "HardSwish", import_hard_swish },
    { "LeakyRelu", import_leaky_relu, .attrs = "alpha" },
    { "Mish", import_mish },
    { "PRelu", import_prelu },
    { "Selu", import_selu, .attrs = "alpha gamma" },
    { "Shrink", import_shrink, .attrs = "bias lambd" },
    { "Softsign", import_softsign },
    { "SwiGLU", import_gated, SWISH_GATE, .attrs = "alpha" },
    { "Swish", import_swish, .attrs = "alpha" },
    { "ThresholdedRelu", import_thresholded_relu, .attrs = "alpha" },
    { NULL },
};
