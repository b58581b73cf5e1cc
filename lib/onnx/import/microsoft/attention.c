/* Attention with a mask for padding, and rotary embeddings. */
#include "onnx/import/attention.h"

#include <math.h>

#include "onnx/import/microsoft/microsoft.h"

go_id go_scores(go_import *im, go_id queries, go_id keys)
{
    double scale = go_attr_real(im, "scale", 0);
    if (scale == 0)
        scale = 1 / sqrt((double)go_ask_known(im, go_type_of(im->graph, queries)->dim[3]));
    const go_id products = go_op2(im, GO_OP_MATMUL, queries, GO_TRANSPOSE(im, keys, 0, 1, 3, 2));
    return go_op_by(im, GO_OP_MUL, products, scale);
}

typedef struct attention {
    go_id queries, keys, values; /* Heads, after those of the past. */
    go_dim past;
    int mask;       /* The input that hides keys. */
    go_id bias;     /* Or GO_NONE. */
    go_dtype dtype; /* Of the results. */
} attention;

/* Which keys the mask in input `i` allows, for scores of the shape `dim`. A vector has each
 * sequence's end, and may then have each one's start. */
static go_id allowed_keys(go_import *im, int i, const go_dim *dim)
{
    const go_type *type = go_in_ranked(im, i, 1, 4);
    const go_id mask = go_in(im, i);
    if (type->rank == 4)
        go_unsupported(im, "a mask of rank 4");
    if (type->rank == 3) {
        go_require_shape(im, i, GO_ATTRS(dim[0], dim[2], dim[3]));
        return go_unsqueeze(im, go_op2(im, GO_OP_LT, go_like(im, mask, 0), mask), 1U << 1);
    }
    if (type->rank == 2) {
        if (type->dim[1] == 1 && dim[3] != 1)
            return go_scalar(im->graph, GO_BOOL, 1); /* It is the same for every key. */
        go_require_shape(im, i, GO_ATTRS(dim[0], dim[3]));
        return go_unsqueeze(im, go_op2(im, GO_OP_LT, go_like(im, mask, 0), mask), 3U << 1);
    }
    const bool with_starts = !go_dim_equal(im->dims, type->dim[0], dim[0]);
    if (with_starts && go_ask_known(im, type->dim[0]) != 2 * go_ask_known(im, dim[0]))
        go_unsupported(im, "a mask that has neither one nor two values for each sequence");
    const go_id keys = go_positions(im, dim[3], mask, 0, 1);
    const go_id ends = go_along_axis(im, go_slice_of(im, mask, 0, 0, dim[0]), 0, 4);
    const go_id before_end = go_op2(im, GO_OP_LT, keys, ends);
    if (!with_starts)
        return before_end;
    const go_id starts = go_along_axis(im, go_slice_of(im, mask, 0, dim[0], dim[0]), 0, 4);
    return go_op2(im, GO_OP_AND, before_end, go_op2(im, GO_OP_LE, starts, keys));
}

/* What to add to the scores, or GO_NONE. */
static go_id score_bias(go_import *im, const attention *a, go_id scores)
{
    const go_dim *dim = go_type_of(im->graph, scores)->dim;
    const double filter = go_attr_real(im, "mask_filter_value", -10000);
    go_id bias = GO_NONE;
    if (go_has_in(im, a->mask))
        bias = go_mask(im, allowed_keys(im, a->mask, dim), go_like(im, scores, 0), filter);
    /* A lone query sees every key. */
    if (go_attr_int(im, "unidirectional", 0) && dim[2] != 1) {
        const go_dim fresh = go_dim_sub(im->dims, dim[3], a->past);
        if (go_dim_known(fresh) && go_dim_known(dim[2]) && fresh != dim[2])
            go_unsupported(im, "'unidirectional' and a 'key' that is not as long as the 'query'");
        const go_id keys = go_iota(im, dim[3]);
        const go_id now = go_op2(im, GO_OP_ADD, go_positions(im, dim[2], keys, 0, 2),
                                 go_dims_const(im, &a->past, 1));
        const go_id allowed = go_order_places(im, GO_OP_LE, keys, now, dim[3]);
        bias = go_accumulate(im, bias, go_bias_of(im, allowed, scores));
    }
    return a->bias == GO_NONE ? bias : go_accumulate(im, bias, a->bias);
}

/* Sets the first output, and returns the scores. */
static go_id attend(go_import *im, const attention *a)
{
    go_id scores = go_scores(im, a->queries, a->keys);
    scores = go_accumulate(im, score_bias(im, a, scores), scores);
    const go_id y = go_weigh_values(im, go_softmax(im, scores, 1U << 3), a->values, a->dtype);
    go_out(im, 0, go_narrow(im, go_join_heads(im, y), a->dtype));
    return scores;
}

static go_id bias_in(go_import *im, int i)
{
    if (!go_has_in(im, i))
        return GO_NONE;
    go_in_ranked(im, i, 4, 4);
    return go_in_wide(im, i);
}

static go_id heads_of(go_import *im, go_id x)
{
    return go_split_heads(im, x, go_attr_size(im, "num_heads", 0, 1));
}

/* For queries, keys and values that lie side by side. Input `past` and output 1 stack the last two.
 */
static void attend_to_self(go_import *im, go_id joined, int past, attention a)
{
    const go_dim width = go_type_of(im->graph, joined)->dim[2],
                 third = go_dim_div(im->dims, width, 3);
    go_attrs sizes = go_attr_ints(im, "qkv_hidden_sizes");
    const go_dim thirds[] = { third, third, third };
    sizes = sizes.count ? sizes : (go_attrs){ thirds, 3 };
    GO_REQUIRE(sizes.count == 3, "'qkv_hidden_sizes' must have 3 values");
    go_id *parts[] = { &a.queries, &a.keys, &a.values };
    go_dim start = 0;
    for (int i = 0; i < 3; start = go_dim_add(im->dims, start, sizes.at[i++]))
        *parts[i] = heads_of(im, go_slice_of(im, joined, 2, start, sizes.at[i]));
    GO_REQUIRE(go_dim_unify(im->dims, start, width),
               "the weights have %s columns, but the queries, keys and values take %s",
               go_dim_text(im->dims, width).str, go_dim_text(im->dims, start).str);
    if (go_has_in(im, past)) {
        const go_dim *dim = go_type_of(im->graph, a.keys)->dim;
        a.past = go_in_ranked(im, past, 5, 5)->dim[3];
        go_require_shape(im, past, GO_ATTRS(2, dim[0], dim[1], a.past, dim[3]));
        a.keys = go_join(im, go_index_of(im, go_in_wide(im, past), 0, 0), a.keys, 2);
        a.values = go_join(im, go_index_of(im, go_in_wide(im, past), 0, 1), a.values, 2);
    }
    if (go_has_out(im, 1)) {
        const go_id keys = go_unsqueeze(im, a.keys, 1);
        go_out(im, 1, go_narrow(im, go_join(im, keys, go_unsqueeze(im, a.values, 1), 0), a.dtype));
    }
    attend(im, &a);
}

static void import_attention(go_import *im)
{
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    const go_dtype dtype = go_in_ranked(im, INPUT, 3, 3)->dtype;
    go_in_ranked(im, WEIGHTS, 2, 2);
    const go_id joined = GO_SPELL(im, "MatMul", go_in_wide(im, INPUT), go_in(im, WEIGHTS));
    go_ignore_attr(im, "rotary_embedding_dim"); /* Nothing is rotated. */
    const attention a = { .mask = MASK, .bias = bias_in(im, SCORE_BIAS), .dtype = dtype };
    attend_to_self(im, go_add_last(im, joined, BIAS), PAST, a);
}

static void import_quantised_attention(go_import *im)
{
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    go_in_ranked(im, INPUT, 3, 3);
    go_in_ranked(im, WEIGHTS, 2, 2);
    go_in_ranked(im, WEIGHT_SCALE, 0, 1);
    const go_quantised x = { go_in(im, INPUT),
                             go_cast(im->graph, go_in_single(im, INPUT_SCALE), GO_F32),
                             go_in_single_or_none(im, INPUT_ZERO) };
    const go_quantised weights = { go_in(im, WEIGHTS), go_in_wide(im, WEIGHT_SCALE),
                                   go_in_or_none(im, WEIGHT_ZERO) };
    const attention a = { .mask = MASK, .bias = GO_NONE, .dtype = go_in_type(im, BIAS)->dtype };
    attend_to_self(im, go_add_last(im, go_scaled_product(im, x, weights), BIAS), PAST, a);
}

enum { QUERY, KEY, VALUE, JOINED_BIAS, PADDING, ATTENTION_BIAS, PAST_KEY, PAST_VALUE };

/* One of the first three inputs as heads. Those that come as heads have had their bias. */
static go_id biased_heads(go_import *im, int i)
{
    const go_type *query = go_in_type(im, QUERY);
    const go_type *type = go_in_ranked(im, i, 3, i == QUERY ? 3 : 4);
    go_id x = go_in_wide(im, i);
    if (type->rank == 4)
        return x;
    if (go_has_in(im, JOINED_BIAS)) {
        const go_dim start = go_dim_mul(im->dims, query->dim[2], i);
        const go_id bias =
            go_slice_of(im, go_in_like(im, JOINED_BIAS, 1, x), 0, start, type->dim[2]);
        x = go_op2(im, GO_OP_ADD, x, bias);
    }
    return heads_of(im, x);
}

static go_id remembered(go_import *im, int i)
{
    go_id x = biased_heads(im, i);
    if (go_has_in(im, PAST_KEY) || go_has_in(im, PAST_VALUE)) {
        if (go_in_type(im, i)->rank == 4)
            go_unsupported(im, "both a 'past_key' and a 'key' that is split into heads");
        x = go_join(im, go_in_like(im, i - KEY + PAST_KEY, 4, x), x, 2);
    }
    go_out_narrow(im, i, x);
    return x;
}

static void import_multi_head(go_import *im)
{
    if (!go_has_in(im, KEY) || !go_has_in(im, VALUE))
        go_unsupported(im, "a 'key' or a 'value' that is packed into another input");
    attention a = { .mask = PADDING,
                    .bias = bias_in(im, ATTENTION_BIAS),
                    .dtype = go_in_type(im, QUERY)->dtype };
    a.queries = biased_heads(im, QUERY);
    a.keys = remembered(im, KEY);
    a.values = remembered(im, VALUE);
    a.past = go_has_in(im, PAST_KEY) ? go_in_type(im, PAST_KEY)->dim[2] : 0;
    go_out_narrow(im, 3, attend(im, &a));
}

/* One position stands for it and those after it. */
static void import_rotary_embedding(go_import *im)
{
    enum { INPUT, POSITIONS, COSINES, SINES };
    const go_type *type = go_in_ranked(im, INPUT, 3, 4);
    const go_dim rotated = go_dim_mul(im->dims, go_in_ranked(im, COSINES, 2, 2)->dim[1], 2);
    const int64_t stated = go_attr_size(im, "rotary_embedding_dim", 0, 0);
    if (stated && !go_dim_unify(im->dims, stated, rotated))
        go_unsupported(im, "a 'cos_cache' that is not half as wide as 'rotary_embedding_dim'");
    int64_t heads = go_attr_size(im, "num_heads", 0, 0);
    GO_REQUIRE(heads || !stated, "'rotary_embedding_dim' needs 'num_heads'");
    if (!stated && type->rank == 3)
        heads = go_ask_known(im, go_dim_div(im->dims, type->dim[2], rotated));
    const go_dim length = type->dim[type->rank - 2];
    go_id places = go_in(im, POSITIONS);
    if (go_in_type(im, POSITIONS)->rank < 2) {
        places = go_op2(im, GO_OP_ADD, go_iota(im, length), go_in_single(im, POSITIONS));
        places = go_unsqueeze(im, places, 1);
    } else {
        go_require_shape(im, POSITIONS, GO_ATTRS(type->dim[0], length));
    }
    go_spelling *rotary = GO_SPELLING(im, "RotaryEmbedding", go_in(im, INPUT), go_in(im, COSINES),
                                      go_in(im, SINES), places);
    go_with_own(go_with_int(rotary, "num_heads", heads), "interleaved rotary_embedding_dim");
    go_out(im, 0, go_spell(rotary));
}

#define MASKING "mask_filter_value num_heads scale unidirectional"

GO_IMPORTERS(microsoft_attention) = {
    { "com.microsoft.Attention", import_attention,
      .attrs = MASKING " do_rotary=0 past_present_share_buffer=0 qkv_hidden_sizes "
                       "rotary_embedding_dim",
      .inputs = "input weights bias mask_index past attention_bias -past_sequence_length" },
    { "com.microsoft.MultiHeadAttention", import_multi_head, .attrs = MASKING,
      .inputs = "query key value bias key_padding_mask attention_bias past_key past_value "
                "-past_sequence_length -cache_indirection" },
    { "com.microsoft.QAttention", import_quantised_attention,
      .attrs = MASKING " do_rotary=0 past_present_share_buffer=0",
      .inputs = "input weight bias input_scale weight_scale mask_index input_zero_point "
                "weight_zero_point past" },
    { "com.microsoft.RotaryEmbedding", import_rotary_embedding,
      .attrs = "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale=1",
      .inputs = "input position_ids cos_cache sin_cache" },
    { NULL },
};
