/* Layer norms, with the sums and the embeddings that come before them. */
#include "onnx/import/microsoft/microsoft.h"

enum { CENTRED, SIMPLIFIED };

static double tiny_epsilon(const go_import *im)
{
    return go_attr_real(im, "epsilon", 1e-12F);
}

/* What RMSNormalization multiplies `x` by, along the axes from `axis` on. */
static go_id inverse_root(go_import *im, go_id x, int64_t axis, double epsilon)
{
    const int rank = go_type_of(im->graph, x)->rank;
    const go_id mean = go_reduce(im->graph, GO_OP_REDUCE_MEAN, go_op2(im, GO_OP_MUL, x, x),
                                 go_axis_range(go_axis(axis, rank), rank));
    return GO_SPELL(im, "Reciprocal",
                    go_op1(im, GO_OP_SQRT, go_op_by(im, GO_OP_ADD, mean, epsilon)));
}

static void import_simplified(go_import *im)
{
    go_spelling *norm = GO_SPELLING(im, "RMSNormalization", go_in(im, 0), go_in(im, 1));
    go_out(im, 0, go_spell(go_with_own(norm, "axis epsilon stash_type")));
    if (!go_has_out(im, 1))
        return;
    const go_id inverse =
        inverse_root(im, go_as_precise_as(im, go_in_wide(im, 0), "stash_type"),
                     go_attr_int(im, "axis", -1), go_attr_real(im, "epsilon", 1e-5F));
    go_out(im, 1, go_cast(im->graph, inverse, go_attr_dtype(im, "stash_type", GO_F32)));
}

/* Over the last axis, with gamma in input `i` and beta, if it has one, in the next. */
static go_spelling *norm_of(go_import *im, go_id x, int i)
{
    const go_type *type = go_type_of(im->graph, x);
    const go_dim size = type->dim[type->rank - 1];
    const go_id gamma = go_in_vector(im, i, size, x);
    const bool centred = im->variant == CENTRED;
    const go_id beta = centred && go_has_in(im, i + 1) ? go_in_vector(im, i + 1, size, x) : GO_NONE;
    return go_with_real(
        GO_SPELLING(im, centred ? "LayerNormalization" : "RMSNormalization", x, gamma, beta),
        "epsilon", tiny_epsilon(im));
}

static void import_skip(go_import *im)
{
    enum { INPUT, SKIP, GAMMA };
    enum { OUTPUT, MEAN, INVERSE_DEVIATION, SUM };
    const go_type *type = go_in_ranked(im, INPUT, 2, 3);
    go_in_ranked(im, SKIP, 2, type->rank);
    const bool centred = im->variant == CENTRED;
    /* The bias comes first, as it does after the product that it was taken from. */
    const go_id biased = go_add_last(im, go_in_wide(im, INPUT), GAMMA + 1 + centred);
    const go_id sum = go_op2(im, GO_OP_ADD, biased, go_in_wide(im, SKIP));
    go_require_shape(im, INPUT, (go_attrs){ go_type_of(im->graph, sum)->dim, type->rank });
    go_out_narrow(im, SUM, sum);
    const bool moments = go_has_out(im, MEAN) || go_has_out(im, INVERSE_DEVIATION);
    const go_id *out = go_spell_outputs(norm_of(im, sum, GAMMA), centred && moments ? 3 : 1);
    go_out_narrow(im, OUTPUT, out[OUTPUT]);
    if (!moments)
        return;
    const go_id inverse =
        centred ? out[INVERSE_DEVIATION] : inverse_root(im, sum, -1, tiny_epsilon(im));
    const go_id none = go_expand(im->graph, go_like(im, inverse, 0),
                                 go_type_of(im->graph, inverse)->dim, type->rank);
    go_out(im, MEAN, centred ? out[MEAN] : none);
    go_out(im, INVERSE_DEVIATION, inverse);
}

/* The rows of the table in input `i`. An id does not count from the end. */
static go_id embedded(go_import *im, int i, go_id ids)
{
    const go_dim rows = go_in_ranked(im, i, 2, 2)->dim[0];
    ids = go_cast(im->graph, ids, GO_I64);
    const go_id negative = go_op_by(im, GO_OP_LT, ids, 0);
    ids = go_where(im->graph, negative, go_dims_const(im, &rows, 1), ids);
    return go_gather(im, go_in_wide(im, i), ids, 0);
}

static void import_embed(go_import *im)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
    enum { OUTPUT, LENGTHS, SUM };
    const go_attrs shape = { go_in_ranked(im, IDS, 2, 2)->dim, 2 };
    go_id places = go_iota(im, shape.at[1]);
    if (go_has_in(im, POSITION_IDS)) {
        const bool shared = go_in_ranked(im, POSITION_IDS, 2, 2)->dim[0] == 1;
        go_require_shape(im, POSITION_IDS, GO_ATTRS(shared ? 1 : shape.at[0], shape.at[1]));
        places = go_in(im, POSITION_IDS);
    }
    const go_id words = embedded(im, WORDS, go_in(im, IDS));
    go_id sum = go_op2(im, GO_OP_ADD, words, embedded(im, POSITIONS, places));
    if (go_has_in(im, SEGMENT_IDS) || go_has_in(im, SEGMENTS)) {
        go_require_shape(im, SEGMENT_IDS, shape);
        sum = go_op2(im, GO_OP_ADD, sum, embedded(im, SEGMENTS, go_in(im, SEGMENT_IDS)));
    }
    const go_dtype dtype = go_in_type(im, WORDS)->dtype;
    go_out(im, OUTPUT, go_narrow(im, go_spell(norm_of(im, sum, GAMMA)), dtype));
    go_out(im, SUM, go_narrow(im, sum, dtype));

    go_ignore_attr(im, "mask_index_type"); /* It says whether the next output may be left out. */
    go_id lengths = go_expand(im->graph, go_scalar(im->graph, GO_I32, 0), shape.at, 1);
    if (go_has_in(im, MASK)) {
        go_require_shape(im, MASK, shape);
        const go_id ones = go_convert(im, go_op_by(im, GO_OP_EQ, go_in(im, MASK), 1), lengths);
        lengths = go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, ones, 1U << 1), 1U << 1);
    }
    go_out(im, LENGTHS, lengths);
}

GO_IMPORTERS(microsoft_norm) = {
    { "SimplifiedLayerNormalization", import_simplified, .attrs = "axis epsilon stash_type",
      .inputs = "X scale" },
    { "com.microsoft.EmbedLayerNormalization", import_embed, CENTRED,
      .attrs = "epsilon mask_index_type",
      .inputs = "input_ids segment_ids word_embedding position_embedding segment_embedding gamma "
                "beta mask position_ids" },
    { "com.microsoft.SkipLayerNormalization", import_skip, CENTRED, .attrs = "epsilon",
      .inputs = "input skip gamma beta bias" },
    { "com.microsoft.SkipSimplifiedLayerNormalization", import_skip, SIMPLIFIED, .attrs = "epsilon",
      .inputs = "input skip gamma bias" },
    { NULL },
};
