/* The cases of matrix products, convolutions and attention. */
#include <math.h>

#include "cuda/gpu.h"
#include "cuda/listing.h"

/* What is not finite must reach just the results that read it, and so must never meet the zeros
 * that fill out a tile. */
static void spoil(go_body *body, go_operand operand, bool with_infinities)
{
    go_tensor *data = &body->data.at[operand.buffer];
    const int64_t last = go_type_count(&data->type) - 1;
    go_tensor_set_real(data, 0, NAN);
    if (with_infinities) {
        go_tensor_set_real(data, last / 2 + 3, -INFINITY);
        go_tensor_set_real(data, last, INFINITY);
    }
}

/* Matrix products */

typedef enum factor { ACTIVATION, WEIGHT, TURNED, TURNED_WEIGHT, SHIFTED, MAPPED, SPOILT } factor;

typedef struct matmul {
    int64_t batches, m, k, n;
    factor first, second;
    int epilogue;
    unsigned families;
} matmul;

static go_operand factor_of(go_body *body, factor kind, int64_t batches, int64_t down,
                            int64_t across)
{
    if (kind == WEIGHT)
        return go_body_weight(body, GO_SHAPE(down, across));
    if (kind == TURNED_WEIGHT)
        return go_test_view(body, go_body_weight(body, GO_SHAPE(across, down)), GO_OP_TRANSPOSE,
                            GO_ATTRS(1, 0));
    if (kind == TURNED)
        return go_test_view(body, go_body_input(body, GO_SHAPE(batches, across, down), ROW),
                            GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1));
    if (kind == SHIFTED)
        return go_test_view(body, go_body_input(body, GO_SHAPE(batches, down, across + 8), ROW),
                            GO_OP_SLICE, GO_ATTRS(2, 2, 1, across));
    const go_operand plain = go_body_input(body, GO_SHAPE(batches, down, across), ROW);
    if (kind == SPOILT)
        spoil(body, plain, true);
    if (kind != MAPPED)
        return plain;
    go_body_domain(body, &plain.type, 0);
    go_body_gelu(body, go_body_load(body, plain));
    return go_body_hand_on(body, ROW);
}

static void add_matmuls(go_test_listing *list, const matmul *tests, int count)
{
    for (const matmul *t = tests; t < tests + count; t++) {
        go_body *body = go_body_new(list->arena);
        go_operand in[2];
        in[0] = factor_of(body, t->first, t->batches, t->m, t->k);
        in[1] = factor_of(body, t->second, t->batches, t->k, t->n);
        go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        go_test_finish(body, t->epilogue, 0, ROW);
        go_test_add_case(list, body, t->families,
                         go_format(list->arena, "matmul %dx%dx%dx%d", (int)t->batches, (int)t->m,
                                   (int)t->k, (int)t->n));
    }
}

void go_test_list_matmuls(go_test_listing *list)
{
    enum { TILED = FAMILY(MATMUL), BLAS = TILED | FAMILY(BLAS) };
    static const matmul tests[] = {
        { 1, 130, 36, 132, ACTIVATION, WEIGHT, BIAS | RELU, TILED },
        { 1, 17, 270, 33, ACTIVATION, WEIGHT, BIAS | RESIDUAL, BLAS },
        { 3, 20, 19, 24, TURNED, TURNED, 0, BLAS },
        { 2, 31, 32, 16, ACTIVATION, ACTIVATION, RESIDUAL, BLAS },
        { 2, 9, 64, 40, ACTIVATION, WEIGHT, BIAS | GELU, TILED },
        { 1, 1, 100, 70, ACTIVATION, WEIGHT, BIAS, BLAS },
        { 2, 64, 16, 1, WEIGHT, ACTIVATION, 0, BLAS },
        { 1, 33, 48, 20, MAPPED, WEIGHT, BIAS, TILED },
        { 2, 10, 21, 12, SPOILT, SPOILT, BIAS, TILED },
        { 1, 19, 24, 12, SHIFTED, TURNED_WEIGHT, RELU, TILED },
    };
    add_matmuls(list, tests, GO_COUNT(tests));
}

/* Convolutions */

enum { TRANSPOSED = 1, PROLOGUE = 2, DILATED = 4, COMPUTED = 8, NOT_FINITE = 16, LOPSIDED = 32 };

typedef struct convolution {
    int rank, channels, filters, side, taps, stride, pad, groups;
    go_order from, to;
    int epilogue, twist;
    unsigned families;
} convolution;

static go_body *convolution_body(go_arena *arena, const convolution *t)
{
    const int c = t->channels, m = t->filters, transposed = t->twist & TRANSPOSED;
    go_type x = { GO_F32, t->rank + 2, { 2, c } };
    go_type w = { GO_F32, t->rank + 2, { transposed ? c : m, (transposed ? m : c) / t->groups } };
    go_window window = { t->rank, t->groups };
    for (int s = 0; s < t->rank; s++) {
        x.dim[2 + s] = t->side + s * (t->taps == t->stride ? t->stride : 1);
        w.dim[2 + s] = window.kernel[s] = t->taps;
        window.stride[s] = t->stride;
        window.dilation[s] = t->twist & DILATED ? 2 : 1;
        window.pad_before[s] = t->twist & LOPSIDED ? s * t->pad : t->pad;
        window.pad_after[s] = t->pad;
    }
    go_body *body = go_body_new(arena);
    go_operand in[2];
    in[0] = go_body_input(body, &x, t->from);
    in[1] = t->twist & COMPUTED ? go_body_input(body, &w, t->from) : go_body_weight(body, &w);
    if (t->twist & NOT_FINITE)
        spoil(body, in[0], true);
    if (t->twist & PROLOGUE) {
        go_body_domain(body, &x, 0);
        go_body_unary(body, GO_OP_SIGMOID, go_body_load(body, in[0]));
        in[0] = go_body_hand_on(body, ROW);
    }
    go_body_anchor(body, transposed ? GO_OP_CONV_TRANSPOSE : GO_OP_CONV, GO_ATTRS_OF(&window), in,
                   2);
    go_test_finish(body, t->epilogue, t->rank, t->to);
    return body;
}

static void add_convolutions(go_test_listing *list, const convolution *tests, int count)
{
    for (const convolution *t = tests; t < tests + count; t++)
        go_test_add_case(list, convolution_body(list->arena, t), t->families,
                         go_format(list->arena, "convolution %d>%d, %d taps, %d groups",
                                   t->channels, t->filters, t->taps, t->groups));
}

void go_test_list_convolutions(go_test_listing *list)
{
    enum { TILED = FAMILY(CONV), DNN = TILED | FAMILY(DNN), DIRECT = FAMILY(DIRECT) };
    static const convolution tests[] = {
        { 2, 8, 20, 6, 3, 1, 1, 1, LAST, LAST, BIAS | RESIDUAL | RELU, 0, DNN },
        { 2, 3, 8, 11, 5, 2, 2, 1, ROW, LAST, BIAS | RELU, 0, TILED | DIRECT },
        { 2, 5, 7, 7, 2, 1, 0, 1, ROW, ROW, BIAS, DILATED, DNN },
        { 2, 24, 12, 5, 1, 1, 0, 1, LAST, LAST, BIAS, 0, DNN | FAMILY(BLAS) },
        { 2, 8, 16, 5, 3, 2, 1, 2, LAST, LAST, 0, 0, DNN | DIRECT },
        { 2, 6, 9, 4, 3, 2, 1, 3, ROW, ROW, BIAS, TRANSPOSED, TILED | DIRECT },
        { 2, 4, 8, 3, 2, 2, 0, 1, LAST, LAST, GELU, TRANSPOSED, TILED },
        { 2, 4, 6, 5, 3, 1, 1, 1, ROW, ROW, 0, PROLOGUE, TILED },
        { 1, 6, 10, 21, 3, 2, 1, 1, ROW, ROW, BIAS | RELU, 0, DNN },
        { 3, 2, 4, 3, 2, 1, 1, 1, LAST, ROW, 0, 0, TILED },
        { 2, 8, 8, 9, 3, 1, 1, 8, LAST, LAST, BIAS | RELU, 0, FAMILY(DEPTHWISE) | DIRECT },
        { 2, 5, 5, 10, 5, 2, 2, 5, LAST, ROW, RESIDUAL, 0, FAMILY(DEPTHWISE) },
        { 2, 12, 12, 8, 3, 1, 2, 12, LAST, LAST, GELU, DILATED, FAMILY(DEPTHWISE) },
        { 2, 8, 8, 6, 3, 1, 1, 2, LAST, LAST, BIAS, NOT_FINITE, TILED | DIRECT },
        { 2, 16, 16, 7, 3, 2, 1, 16, LAST, LAST, BIAS, NOT_FINITE, FAMILY(DEPTHWISE) },
        { 2, 4, 8, 6, 3, 2, 1, 1, LAST, LAST, BIAS, COMPUTED | LOPSIDED, TILED },
    };
    add_convolutions(list, tests, GO_COUNT(tests));
}

/* Attention */

typedef struct attention {
    int64_t queries, keys, depth, columns;
    /* BLIND makes 0 of a row that sees nothing, which is NaN if it is only MASKED. */
    enum { UNMASKED, MASKED, BLIND, CAUSAL } mask;
    bool with_nans;
} attention;

/* Heads lie side by side in each token, as a projection leaves them. */
static go_operand heads(go_body *body, int64_t tokens, int64_t width, bool turned)
{
    return go_test_view(body, go_body_input(body, GO_SHAPE(tokens, 2, width), ROW), GO_OP_TRANSPOSE,
                        turned ? GO_ATTRS(1, 2, 0) : GO_ATTRS(1, 0, 2));
}

/* Unless it is causal, it hides the first 66 scores: a whole step of keys, or a whole row. */
static go_operand mask_of(go_body *body, const attention *t)
{
    const go_operand mask = go_body_input(body, GO_SHAPE(t->queries, t->keys), ROW);
    for (int64_t k = 0; k < t->queries * t->keys; k++)
        if (t->mask == CAUSAL ? k % t->keys > k / t->keys : k < 66)
            go_tensor_set_real(&body->data.at[mask.buffer], k, -INFINITY);
    return mask;
}

static go_body *attention_body(go_arena *arena, const attention *t)
{
    go_body *body = go_body_new(arena);
    go_operand in[2];
    in[0] = heads(body, t->queries, t->depth, false);
    in[1] = heads(body, t->keys, t->depth, true);
    if (t->with_nans)
        spoil(body, in[0], false);
    int x = go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
    go_body_op(body, GO_OP_MUL, x, go_body_const(body, 0.3));
    const go_operand scores = go_body_hand_on(body, ROW);
    go_body_domain(body, &scores.type, 4);
    x = go_body_load(body, scores);
    if (t->mask)
        x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, mask_of(body, t)));
    x = go_body_softmax(body, x);
    if (t->mask == BLIND) {
        const int zero = go_body_const(body, 0);
        go_body_where(body, go_body_unary(body, GO_OP_ISNAN, x), zero, x);
    }
    in[0] = go_body_hand_on(body, ROW);
    in[1] = heads(body, t->keys, t->columns, false);
    if (t->with_nans)
        spoil(body, in[1], false);
    go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
    const go_operand out = go_body_output(body, GO_SHAPE(t->queries, 2, t->columns), ROW);
    go_body_store_to(body, go_test_view(body, out, GO_OP_TRANSPOSE, GO_ATTRS(1, 0, 2)));
    return body;
}

static void add_attentions(go_test_listing *list, const attention *tests, int count)
{
    for (const attention *t = tests; t < tests + count; t++)
        go_test_add_case(list, attention_body(list->arena, t), FAMILY(ATTENTION),
                         go_format(list->arena, "attention %dx%dx%dx%d", (int)t->queries,
                                   (int)t->keys, (int)t->depth, (int)t->columns));
}

void go_test_list_attentions(go_test_listing *list)
{
    static const attention tests[] = {
        { 20, 132, 32, 64, MASKED }, { 9, 50, 10, 7, BLIND },     { 33, 64, 16, 32, UNMASKED },
        { 1, 77, 40, 40, MASKED },   { 3, 5, 160, 96, UNMASKED }, { 7, 7, 12, 12, CAUSAL, true },
    };
    add_attentions(list, tests, GO_COUNT(tests));
}
