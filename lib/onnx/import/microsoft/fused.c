/* The Gelu family, and products with what follows them. */
#include <string.h>

#include "onnx/import/microsoft/microsoft.h"

enum { ERF, TANH };

static void import_gelu(go_import *im)
{
    go_spelling *gelu = GO_SPELLING(im, "Gelu", go_add_last(im, go_in_wide(im, 0), 1));
    go_with_string(gelu, "approximate", im->variant == TANH ? "tanh" : "none");
    go_out_narrow(im, 0, go_spell(gelu));
}

static void import_quick_gelu(go_import *im)
{
    go_spelling *swish = GO_SPELLING(im, "Swish", go_in(im, 0));
    go_out(im, 0, go_spell(go_with_real(swish, "alpha", go_attr_real(im, "alpha", 1.702F))));
}

/* A standard operator, and the attributes that it takes in order. */
typedef struct activation {
    const char *op, *attrs[2];
} activation;

/* NULL if the node names none. */
static const activation *activation_of(go_import *im)
{
    static const activation known[] = {
        { "Clip", { "min", "max" } },
        { "Elu", { "alpha" } },
        { "HardSigmoid", { "alpha", "beta" } },
        { "HardSwish" },
        { "LeakyRelu", { "alpha" } },
        { "Relu" },
        { "Selu", { "alpha", "gamma" } },
        { "Sigmoid" },
        { "Softplus" },
        { "Softsign" },
        { "Tanh" },
        { "ThresholdedRelu", { "alpha" } },
    };
    const char *name = go_attr_string(im, "activation", "");
    for (int i = 0; i < GO_COUNT(known); i++)
        if (!strcmp(name, known[i].op))
            return &known[i];
    if (*name)
        go_unsupported(im, "the activation '%s'", go_name_text(name).str);
    return NULL;
}

static int count_attrs(const activation *a)
{
    return !!a->attrs[0] + !!a->attrs[1];
}

static go_id activate(go_import *im, const activation *a, go_id x, const double *values)
{
    go_spelling *spelling = GO_SPELLING(im, a->op, x);
    for (int i = 0; i < count_attrs(a); i++)
        go_with_real(spelling, a->attrs[i], values[i]);
    return go_spell(spelling);
}

static void import_fused_conv(go_import *im)
{
    go_spelling *conv =
        GO_SPELLING(im, "Conv", go_in_wide(im, 0), go_in(im, 1), go_in_or_none(im, 2));
    go_id y = go_spell(go_with_own(conv, "auto_pad dilations group kernel_shape pads strides"));
    if (go_has_in(im, 3)) {
        const go_type *type = go_type_of(im->graph, y);
        go_require_shape(im, 3, (go_attrs){ type->dim, type->rank });
        y = go_op2(im, GO_OP_ADD, y, go_in_wide(im, 3));
    }
    const activation *a = activation_of(im);
    const go_reals values = go_attr_reals(im, "activation_params");
    GO_REQUIRE(!a || !count_attrs(a) || values.count == count_attrs(a),
               "'activation_params' must have %d values for %s", count_attrs(a), a->op);
    go_out_narrow(im, 0, a ? activate(im, a, y, values.at) : y);
}

static void import_fused_gemm(go_import *im)
{
    go_in_ranked(im, 0, 2, 2);
    go_spelling *gemm =
        GO_SPELLING(im, "Gemm", go_in_wide(im, 0), go_in(im, 1), go_in_or_none(im, 2));
    const go_id y = go_spell(go_with_own(gemm, "alpha beta transA transB"));
    const activation *a = activation_of(im);
    double values[2] = { 0 };
    for (int i = 0; a && i < count_attrs(a); i++) {
        const char *name = go_format(im->arena, "activation_%s", a->attrs[i]);
        GO_REQUIRE(go_has_attr(im, name), "attribute '%s' is missing", name);
        values[i] = go_attr_real(im, name, 0);
    }
    go_out_narrow(im, 0, a ? activate(im, a, y, values) : y);
}

/* With its batch transposed, the first axis is that of the rows. */
static go_id operand(go_import *im, int i, const char *batch_transposed, const char *transposed)
{
    go_id x = go_in_wide(im, i);
    if (go_attr_int(im, batch_transposed, 0)) {
        go_in_ranked(im, i, 3, GO_MAX_RANK);
        x = go_move_axis(im, x, 0, -2);
    }
    const bool swapped = go_attr_int(im, transposed, 0) && go_in_type(im, i)->rank > 1;
    return swapped ? go_move_axis(im, x, -1, -2) : x;
}

static void import_fused_matmul(go_import *im)
{
    const go_id a = operand(im, 0, "transBatchA", "transA");
    const go_id y = GO_SPELL(im, "MatMul", a, operand(im, 1, "transBatchB", "transB"));
    const double alpha = go_attr_real(im, "alpha", 1);
    go_out_narrow(im, 0, alpha == 1 ? y : go_op_by(im, GO_OP_MUL, y, alpha));
}

GO_IMPORTERS(microsoft_fused) = {
    { "com.microsoft.BiasGelu", import_gelu, ERF, .inputs = "A B" },
    { "com.microsoft.FastGelu", import_gelu, TANH, .inputs = "X bias" },
    { "com.microsoft.FusedConv", import_fused_conv,
      .attrs = "activation activation_params auto_pad dilations group kernel_shape pads strides",
      .inputs = "X W B Z" },
    { "com.microsoft.FusedGemm", import_fused_gemm,
      .attrs = "activation activation_alpha activation_beta activation_gamma alpha beta transA "
               "transB",
      .inputs = "A B C" },
    { "com.microsoft.FusedMatMul", import_fused_matmul,
      .attrs = "alpha transA transB transBatchA transBatchB", .inputs = "A B" },
    { "com.microsoft.Gelu", import_gelu, ERF, .inputs = "X" },
    { "com.microsoft.QuickGelu", import_quick_gelu, .attrs = "alpha", .inputs = "X" },
    { NULL },
};
