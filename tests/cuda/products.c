/* The cases of matrix products, convolutions and attention. */
#include <math.h>

#include "cuda/gpu.h"
#include "cuda/listing.h"

void go_test_list_matmuls(go_test_listing *list)
{
    enum { ACTIVATION, WEIGHT, TURNED, PROLOGUE };
    static const struct {
        int64_t batches, m, k, n;
        int first, second, epilogue;
        bool blas;
    } tests[] = {
        { 1, 130, 36, 132, ACTIVATION, WEIGHT, BIAS | RELU, true },
        { 1, 17, 270, 33, ACTIVATION, WEIGHT, BIAS | RESIDUAL, true },
        { 3, 20, 19, 24, TURNED, TURNED, 0, true },
        { 2, 31, 32, 16, ACTIVATION, ACTIVATION, RESIDUAL, true },
        { 2, 9, 64, 40, ACTIVATION, WEIGHT, BIAS | GELU, false },
        { 1, 1, 100, 70, ACTIVATION, WEIGHT, BIAS, true },
        { 2, 64, 16, 1, WEIGHT, ACTIVATION, 0, true },
        { 1, 33, 48, 20, PROLOGUE, WEIGHT, BIAS, false },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        go_body *body = go_body_new(list->arena);
        go_operand in[2];
        for (int s = 0; s < 2; s++) {
            const int64_t b = tests[i].batches, down = s ? tests[i].k : tests[i].m;
            const int64_t across = s ? tests[i].n : tests[i].k;
            const int kind = s ? tests[i].second : tests[i].first;
            in[s] = kind == WEIGHT ? go_body_weight(body, GO_SHAPE(down, across))
                    : kind == TURNED
                        ? go_test_view(body, go_body_input(body, GO_SHAPE(b, across, down), ROW),
                                       GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1))
                        : go_body_input(body, GO_SHAPE(b, down, across), ROW);
            if (kind == PROLOGUE) {
                go_body_domain(body, &in[s].type, 0);
                go_body_gelu(body, go_body_load(body, in[s]));
                in[s] = go_body_hand_on(body, ROW);
            }
        }
        go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        go_test_finish(body, tests[i].epilogue, 0, ROW);
        go_test_add_case(list, body, FAMILY(MATMUL) | (tests[i].blas ? FAMILY(BLAS) : 0), "matmul");
    }
}

void go_test_list_convolutions(go_test_listing *list)
{
    enum { TILED = FAMILY(CONV), DNN = TILED | FAMILY(DNN), DIRECT = FAMILY(DIRECT) };
    enum { TRANSPOSED = 1, PROLOGUE = 2, DILATED = 4 };
    static const struct {
        int rank, channels, filters, side, taps, stride, pad, groups;
        go_order from, to;
        int epilogue, twist;
        unsigned families;
    } tests[] = {
        { 2, 8, 20, 6, 3, 1, 1, 1, LAST, LAST, BIAS | RESIDUAL | RELU, 0, DNN },
        { 2, 3, 8, 11, 5, 2, 2, 1, ROW, LAST, BIAS | RELU, 0, TILED | DIRECT },
        { 2, 5, 7, 7, 2, 1, 0, 1, ROW, ROW, BIAS, DILATED, DNN },
        { 2, 24, 12, 5, 1, 1, 0, 1, LAST, LAST, BIAS | RELU, 0, DNN | FAMILY(BLAS) },
        { 2, 8, 16, 5, 3, 2, 1, 2, LAST, LAST, 0, 0, DNN | DIRECT },
        { 2, 6, 9, 4, 3, 2, 1, 3, ROW, ROW, BIAS, TRANSPOSED, TILED | DIRECT },
        { 2, 4, 8, 3, 2, 2, 0, 1, LAST, LAST, GELU, TRANSPOSED, TILED },
        { 2, 4, 6, 5, 3, 1, 1, 1, ROW, ROW, 0, PROLOGUE, TILED },
        { 1, 6, 10, 21, 3, 2, 1, 1, ROW, ROW, BIAS | RELU, 0, DNN },
        { 3, 2, 4, 3, 2, 1, 1, 1, LAST, ROW, 0, 0, TILED },
        { 2, 8, 8, 9, 3, 1, 1, 8, LAST, LAST, BIAS | RELU, 0, FAMILY(DEPTHWISE) | DIRECT },
        { 2, 5, 5, 10, 5, 2, 2, 5, LAST, ROW, RESIDUAL, 0, FAMILY(DEPTHWISE) },
        { 2, 12, 12, 8, 3, 1, 2, 12, LAST, LAST, GELU, DILATED, FAMILY(DEPTHWISE) },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        const int rank = tests[i].rank, c = tests[i].channels, m = tests[i].filters;
        const int groups = tests[i].groups, transposed = tests[i].twist & TRANSPOSED;
        go_type x = { GO_F32, rank + 2, { 2, c } };
        go_type w = { GO_F32, rank + 2, { transposed ? c : m, (transposed ? m : c) / groups } };
        go_window window = { rank, groups };
        for (int s = 0; s < rank; s++) {
            x.dim[2 + s] = tests[i].side + s;
            w.dim[2 + s] = window.kernel[s] = tests[i].taps;
            window.stride[s] = tests[i].stride;
            window.dilation[s] = tests[i].twist & DILATED ? 2 : 1;
            window.pad_before[s] = window.pad_after[s] = tests[i].pad;
        }
        go_body *body = go_body_new(list->arena);
        go_operand in[] = { go_body_input(body, &x, tests[i].from), go_body_weight(body, &w) };
        if (tests[i].twist & PROLOGUE) {
            go_body_domain(body, &x, 0);
            go_body_unary(body, GO_OP_SIGMOID, go_body_load(body, in[0]));
            in[0] = go_body_hand_on(body, ROW);
        }
        go_body_anchor(body, transposed ? GO_OP_CONV_TRANSPOSE : GO_OP_CONV, GO_ATTRS_OF(&window),
                       in, 2);
        go_test_finish(body, tests[i].epilogue, rank, tests[i].to);
        go_test_add_case(list, body, tests[i].families, "convolution");
    }
}

/* Heads lie side by side in each token, as a projection leaves them. */
static go_operand heads(go_body *body, int64_t tokens, int64_t width, bool turned)
{
    return go_test_view(body, go_body_input(body, GO_SHAPE(tokens, 2, width), ROW), GO_OP_TRANSPOSE,
                        turned ? GO_ATTRS(1, 2, 0) : GO_ATTRS(1, 0, 2));
}

void go_test_list_attentions(go_test_listing *list)
{
    enum { NONE, MASKED, BLIND };
    static const struct {
        int64_t queries, keys, depth, columns;
        int mask;
    } tests[] = {
        { 20, 132, 32, 64, MASKED }, { 9, 50, 10, 7, BLIND }, { 33, 64, 16, 32, NONE },
        { 1, 77, 40, 40, MASKED },   { 3, 5, 160, 96, NONE },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        const int64_t queries = tests[i].queries, keys = tests[i].keys;
        go_body *body = go_body_new(list->arena);
        go_operand in[] = { heads(body, queries, tests[i].depth, false),
                            heads(body, keys, tests[i].depth, true) };
        int x = go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        go_body_op(body, GO_OP_MUL, x, go_body_const(body, 0.3));
        const go_operand scores = go_body_hand_on(body, ROW);
        go_body_domain(body, &scores.type, 4);
        x = go_body_load(body, scores);
        if (tests[i].mask) {
            /* The first 66 scores are hidden: a whole step of keys, or a whole row. */
            const go_operand mask = go_body_input(body, GO_SHAPE(queries, keys), ROW);
            for (int k = 0; k < 66; k++)
                go_tensor_set_real(&body->data.at[mask.buffer], k, -INFINITY);
            x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, mask));
        }
        x = go_body_softmax(body, x);
        if (tests[i].mask == BLIND) {
            const int zero = go_body_const(body, 0);
            go_body_where(body, go_body_unary(body, GO_OP_ISNAN, x), zero, x);
        }
        in[0] = go_body_hand_on(body, ROW);
        in[1] = heads(body, keys, tests[i].columns, false);
        go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        go_body_store_to(
            body,
            go_test_view(body, go_body_output(body, GO_SHAPE(queries, 2, tests[i].columns), ROW),
                         GO_OP_TRANSPOSE, GO_ATTRS(1, 0, 2)));
        go_test_add_case(list, body, FAMILY(ATTENTION), "attention");
    }
}
