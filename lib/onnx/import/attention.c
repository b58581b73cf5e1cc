/* Attention and rotary embeddings, in the form that exporters spell them out in. */
#include "onnx/import/attention.h"

#include <float.h>
#include <math.h>

#include "onnx/import/state.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_LENGTHS };
enum { RAW_SCORES, CAPPED_SCORES, MASKED_SCORES, PROBABILITIES };

go_id go_split_heads(go_import *im, go_id x, go_dim count)
{
    const go_dim *dim = go_type_of(im->graph, x)->dim;
    x = GO_RESHAPE(im, x, dim[0], dim[1], count, go_dim_div(im->dims, dim[2], count));
    return GO_TRANSPOSE(im, x, 0, 2, 1, 3);
}

go_id go_join_heads(go_import *im, go_id y)
{
    const go_dim *dim = go_type_of(im->graph, y)->dim;
    return GO_RESHAPE(im, GO_TRANSPOSE(im, y, 0, 2, 1, 3), dim[0], dim[2],
                      go_dim_mul(im->dims, dim[1], dim[3]));
}

go_id go_repeat_heads(go_import *im, go_id x, go_dim heads)
{
    const go_dim *dim = go_type_of(im->graph, x)->dim;
    if (dim[1] == 1 || go_dim_equal(im->dims, dim[1], heads))
        return x;
    const go_dim wide[] = { dim[0], dim[1], go_dim_div(im->dims, heads, dim[1]), dim[2], dim[3] };
    x = go_expand(im->graph, go_unsqueeze(im, x, 1U << 2), wide, GO_COUNT(wide));
    return GO_RESHAPE(im, x, dim[0], heads, dim[2], dim[3]);
}

go_id go_weigh_values(go_import *im, go_id weights, go_id values, go_dtype stored)
{
    weights = go_convert(im, go_narrow(im, weights, stored), values);
    return go_op2(im, GO_OP_MATMUL, weights, values);
}

/* Input `i` as [batch, heads, sequence, size]. With rank 3, `heads` names their number. */
static go_id split_heads(go_import *im, int i, const char *heads)
{
    const go_type *type = go_in_ranked(im, i, 3, 4);
    if (type->rank == 4) {
        go_ignore_attr(im, heads);
        return go_in(im, i);
    }
    return go_split_heads(im, go_in(im, i), go_attr_size(im, heads, 0, 1));
}

/* Back to the rank of input 0. */
static go_id join_heads(go_import *im, go_id y)
{
    return go_in_type(im, 0)->rank == 4 ? y : go_join_heads(im, y);
}

/* The keys or the values, after those of the past, with a copy for each query head. */
static go_id memory(go_import *im, int i, go_id query)
{
    go_id x = split_heads(im, i, "kv_num_heads");
    if (go_has_in(im, i - KEY + PAST_KEY))
        x = go_append(im, (go_id[]){ go_in(im, i - KEY + PAST_KEY), x }, 2, 2);
    go_out(im, i, x);
    return go_repeat_heads(im, go_convert(im, x, query), go_type_of(im->graph, query)->dim[1]);
}

go_id go_bias_of(go_import *im, go_id allowed, go_id scores)
{
    return go_mask(im, allowed, go_like(im, scores, 0), -INFINITY);
}

go_id go_order_places(go_import *im, go_op op, go_id a, go_id b, go_dim n_keys)
{
    /* Such keys' places are exact in float32, and rounding moves no other number past them. */
    if (!go_dim_nonnegative(im->dims, go_dim_sub(im->dims, (go_dim)1 << FLT_MANT_DIG, n_keys)))
        return go_op2(im, op, a, b);
    a = go_cast(im->graph, a, GO_F32);
    return go_op2(im, op, a, go_cast(im->graph, b, GO_F32));
}

/* How many keys a query sees on one side of its own place, or -1 for all. */
static int64_t window(const go_import *im, const char *side)
{
    return go_attr_size(im, side, -1, -1);
}

/* These two are for scores of the shape `dim`, and are of the type of `keys`. */
static go_id key_ends(go_import *im, const go_dim *dim, go_id keys)
{
    return go_along_axis(im, go_in_vector(im, KEY_LENGTHS, dim[0], keys), 0, 4);
}

/* Each query's place among the keys: after the past, or at the end of a fixed cache's contents. */
static go_id query_places(go_import *im, const go_dim *dim, go_id keys)
{
    const go_dim past = go_has_in(im, PAST_KEY) ? go_in_type(im, PAST_KEY)->dim[2] : 0;
    const go_id first =
        go_has_in(im, KEY_LENGTHS) && !go_has_in(im, PAST_KEY)
            ? go_op2(im, GO_OP_SUB, key_ends(im, dim, keys), go_dims_const(im, &dim[2], 1))
            : go_dims_const(im, &past, 1);
    return go_op2(im, GO_OP_ADD, go_positions(im, dim[2], keys, 0, 2), first);
}

/* What to add to the scores, or GO_NONE. */
static go_id attention_bias(go_import *im, go_id scores)
{
    const go_dim *dim = go_type_of(im->graph, scores)->dim;
    const go_id keys = go_iota(im, dim[3]);
    go_id bias = GO_NONE;
    if (go_has_in(im, MASK)) {
        const go_type *mask = go_in_ranked(im, MASK, 1, 4);
        bias = mask->dtype == GO_BOOL ? go_bias_of(im, go_in(im, MASK), scores)
                                      : go_convert(im, go_in(im, MASK), scores);
        /* A mask that is too short hides the rest, unless it is broadcast. */
        const go_dim length = mask->dim[mask->rank - 1];
        if (im->opset >= 24 && length != 1 && !go_dim_equal(im->dims, length, dim[3]))
            bias = go_pad_axis(im, bias, mask->rank - 1, 0, go_dim_sub(im->dims, dim[3], length),
                               -INFINITY);
    }
    const int64_t before = window(im, "left_window_size");
    const int64_t right = window(im, "right_window_size");
    const int64_t after = go_attr_int(im, "is_causal", 0) ? 0 : right;
    if (before >= 0) {
        const go_id first = go_op_by(im, GO_OP_SUB, query_places(im, dim, keys), (double)before);
        const go_id allowed = go_order_places(im, GO_OP_LE, first, keys, dim[3]);
        bias = go_accumulate(im, bias, go_bias_of(im, allowed, scores));
    }
    if (after >= 0) {
        const go_id now = query_places(im, dim, keys);
        const go_id last = after ? go_op_by(im, GO_OP_ADD, now, (double)after) : now;
        const go_id allowed = go_order_places(im, GO_OP_LE, keys, last, dim[3]);
        bias = go_accumulate(im, bias, go_bias_of(im, allowed, scores));
    }
    if (go_has_in(im, KEY_LENGTHS)) {
        const go_id allowed = go_op2(im, GO_OP_LT, keys, key_ends(im, dim, keys));
        bias = go_accumulate(im, bias, go_bias_of(im, allowed, scores));
    }
    return bias;
}

go_id go_soft_cap(go_import *im, go_id scores)
{
    const double cap = go_attr_real(im, "softcap", 0);
    if (!(cap > 0))
        return scores;
    const go_id squashed = go_op1(im, GO_OP_TANH, go_op_by(im, GO_OP_DIV, scores, cap));
    return go_op_by(im, GO_OP_MUL, squashed, cap);
}

/* `x` has a row for each query. That of one which may see no key is 0, not a softmax's NaN. */
static go_id zero_blind_rows(go_import *im, go_id bias, go_id x)
{
    if (!go_has_in(im, MASK) && !go_has_in(im, KEY_LENGTHS) && window(im, "left_window_size") < 0)
        return x; /* Every query sees the first key. */
    const uint32_t keys = 1U << (go_type_of(im->graph, bias)->rank - 1);
    const go_id most = go_reduce(im->graph, GO_OP_REDUCE_MAX, bias, keys);
    return go_where(im->graph, go_op_by(im, GO_OP_EQ, most, -INFINITY), go_like(im, x, 0), x);
}

static void import_attention(go_import *im)
{
    const int64_t shown = go_attr_int(im, "qk_matmul_output_mode", RAW_SCORES);
    GO_REQUIRE(shown >= RAW_SCORES && shown <= PROBABILITIES,
               "'qk_matmul_output_mode' must be from 0 to 3");
    const go_id query =
        go_convert(im, split_heads(im, QUERY, "q_num_heads"), go_in_wide(im, QUERY));
    const go_id keys = memory(im, KEY, query), values = memory(im, VALUE, query);
    const double scale =
        go_has_attr(im, "scale")
            ? go_attr_real(im, "scale", 1)
            : 1 / sqrt((double)go_ask_known(im, go_type_of(im->graph, query)->dim[3]));
    go_id step[PROBABILITIES + 1];
    const go_id products = go_op2(im, GO_OP_MATMUL, query, GO_TRANSPOSE(im, keys, 0, 1, 3, 2));
    const go_id bias = attention_bias(im, products);
    step[RAW_SCORES] = go_op_by(im, GO_OP_MUL, products, scale);
    step[CAPPED_SCORES] = go_soft_cap(im, step[RAW_SCORES]);
    step[MASKED_SCORES] = go_accumulate(im, bias, step[CAPPED_SCORES]);
    const go_id scores = go_as_precise_as(im, step[MASKED_SCORES], "softmax_precision");
    const go_id softmax = go_convert(im, go_softmax(im, scores, 1U << 3), query);
    step[PROBABILITIES] = zero_blind_rows(im, bias, softmax);
    const go_id y = go_weigh_values(im, softmax, values, go_in_type(im, QUERY)->dtype);
    go_out_narrow(im, 0, join_heads(im, zero_blind_rows(im, bias, y)));
    go_out_narrow(im, 3, step[shown]);
}

/* The cosines or the sines, as [batch, 1, sequence, pairs]. */
static go_id angles(go_import *im, int i, go_id x, go_dim pairs)
{
    go_id table = go_in_like(im, i, go_has_in(im, 3) ? 2 : 3, x);
    if (go_has_in(im, 3)) {
        go_in_ranked(im, 3, 2, 2);
        table = go_gather(im, table, go_in(im, 3), 0);
    }
    GO_REQUIRE(go_dim_unify(im->dims, go_type_of(im->graph, table)->dim[2], pairs),
               "input %d must have a value for each of the %s rotated pairs", i,
               go_dim_text(im->dims, pairs).str);
    return go_unsqueeze(im, table, 1U << 1);
}

static void import_rotary_embedding(go_import *im)
{
    const go_id x = go_convert(im, split_heads(im, 0, "num_heads"), go_in_wide(im, 0));
    const go_dim *dim = go_type_of(im->graph, x)->dim;
    const int64_t stated = go_attr_size(im, "rotary_embedding_dim", 0, 0);
    const go_dim pairs = go_dim_div(im->dims, stated ? stated : dim[3], 2);
    const go_dim rotated = go_dim_mul(im->dims, pairs, 2),
                 rest = go_dim_sub(im->dims, dim[3], rotated);
    const bool interleaved = go_attr_int(im, "interleaved", 0);
    const go_id cosine = angles(im, 1, x, pairs), sine = angles(im, 2, x, pairs);
    const go_id a = go_slice_axis(im->graph, x, (go_slice){ 3, 0, 1 + interleaved, pairs });
    const go_id b = go_slice_axis(im->graph, x,
                                  (go_slice){ 3, interleaved ? 1 : pairs, 1 + interleaved, pairs });
    const go_id products[] = { go_op2(im, GO_OP_MUL, a, cosine), go_op2(im, GO_OP_MUL, b, sine),
                               go_op2(im, GO_OP_MUL, a, sine), go_op2(im, GO_OP_MUL, b, cosine) };
    const uint32_t pair_axis = interleaved ? 1U << 4 : 0;
    const go_id real = go_unsqueeze(im, go_op2(im, GO_OP_SUB, products[0], products[1]), pair_axis);
    const go_id imaginary =
        go_unsqueeze(im, go_op2(im, GO_OP_ADD, products[2], products[3]), pair_axis);
    go_id y = GO_RESHAPE(im, go_join(im, real, imaginary, 3 + interleaved), dim[0], dim[1], dim[2],
                         rotated);
    if (rest)
        y = go_join(im, y, go_slice_of(im, x, 3, rotated, rest), 3);
    go_out_narrow(im, 0, join_heads(im, y));
}

GO_IMPORTERS(attention) = {
    { "Attention", import_attention,
      .attrs = "is_causal kv_num_heads left_window_size>=25 q_num_heads qk_matmul_output_mode "
               "right_window_size>=25 scale softcap softmax_precision" },
    { "RotaryEmbedding", import_rotary_embedding,
      .attrs = "interleaved num_heads rotary_embedding_dim" },
    { NULL },
};
