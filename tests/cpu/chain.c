#include <math.h>

#include "support/cpu.h"

static const double tolerance = 2e-5;

static int multiply(go_body *body, go_operand a, go_operand b)
{
    return go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, (go_operand[]){ a, b }, 2);
}

static void convolve(go_body *body, go_operand x, int64_t columns, int64_t kernel, int64_t stride,
                     int64_t groups)
{
    const go_window window = go_body_window(kernel, stride, kernel / 2, groups);
    const go_operand in[] = { x, go_body_weight(body, GO_SHAPE(columns, x.type.dim[1] / groups,
                                                               kernel, kernel)) };
    const int y = go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2);
    const int bias = go_body_load(body, go_body_weight(body, GO_SHAPE(columns, 1, 1)));
    go_body_unary(body, GO_OP_RELU, go_body_op(body, GO_OP_ADD, y, bias));
}

static go_operand reshaped(go_operand operand, const go_type *type)
{
    ck_assert(go_access_view(&operand.access, GO_OP_RESHAPE, (go_attrs){ type->dim, type->rank }));
    operand.type = *type;
    return operand;
}

static go_operand transposed(go_operand operand, int a, int b)
{
    int64_t order[] = { 0, 1, 2, 3 };
    order[a] = b;
    order[b] = a;
    ck_assert(
        go_access_view(&operand.access, GO_OP_TRANSPOSE, (go_attrs){ order, operand.type.rank }));
    const int64_t size = operand.type.dim[a];
    operand.type.dim[a] = operand.type.dim[b];
    operand.type.dim[b] = size;
    return operand;
}

GO_TEST_EACH(attention_is_one_kernel, 4)
{
    static const int64_t sizes[][4] = {
        { 1, 1, 5, 3 }, { 3, 13, 17, 8 }, { 2, 50, 70, 20 }, { 1, 190, 260, 4 }
    };
    const int64_t heads = sizes[i][0], queries = sizes[i][1], keys = sizes[i][2],
                  depth = sizes[i][3];
    go_body *body = go_body_new(arena);
    const go_operand q =
        transposed(go_body_input(body, GO_SHAPE(queries, heads, depth), GO_ROW_MAJOR), 0, 1);
    const go_operand k =
        transposed(go_body_input(body, GO_SHAPE(heads, keys, depth), GO_ROW_MAJOR), 1, 2);
    const int raw = multiply(body, q, k);
    const int scaled = go_body_op(body, GO_OP_MUL, raw, go_body_const(body, 0.25));
    go_body_op(body, GO_OP_ADD, scaled,
               go_body_load(body, go_body_input(body, GO_SHAPE(queries, keys), GO_ROW_MAJOR)));
    const go_operand scores =
        reshaped(go_body_hand_on(body, GO_ROW_MAJOR), GO_SHAPE(heads * queries, keys));
    go_body_domain(body, &scores.type, 2);
    go_body_softmax(body, go_body_load(body, scores));
    const go_operand weights =
        reshaped(go_body_hand_on(body, GO_ROW_MAJOR), GO_SHAPE(heads, queries, keys));
    multiply(body, weights, go_body_input(body, GO_SHAPE(heads, keys, depth), GO_ROW_MAJOR));
    go_body_store_to(
        body,
        transposed(go_body_output(body, GO_SHAPE(queries, heads, depth), GO_ROW_MAJOR), 0, 1));
    go_test_cpu_body(body, "+", tolerance);
}

GO_TEST(normalisation_goes_before_and_after_two_matmuls)
{
    go_body *body = go_body_new(arena);
    go_body_domain(body, GO_SHAPE(77, 21), 2);
    go_body_normalise(body,
                      go_body_load(body, go_body_input(body, GO_SHAPE(77, 21), GO_ROW_MAJOR)));
    go_operand x = go_body_hand_on(body, GO_ROW_MAJOR);
    go_body_gelu(body, multiply(body, x, go_body_weight(body, GO_SHAPE(21, 150))));
    x = go_body_hand_on(body, GO_ROW_MAJOR);
    multiply(body, x, go_body_weight(body, GO_SHAPE(150, 21)));
    x = go_body_hand_on(body, GO_ROW_MAJOR);
    go_body_domain(body, &x.type, 2);
    go_body_normalise(body, go_body_load(body, x));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "+", tolerance);
}

GO_TEST(a_chain_is_offered_with_paired_products_and_without)
{
    go_body *body = go_body_new(arena);
    const go_operand x = go_body_input(body, GO_SHAPE(77, 200), GO_ROW_MAJOR);
    go_body_gelu(body, multiply(body, x, go_body_weight(body, GO_SHAPE(200, 310))));
    const go_operand hidden = go_body_hand_on(body, GO_ROW_MAJOR);
    multiply(body, hidden, go_body_weight(body, GO_SHAPE(310, 250)));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "paired+paired", tolerance);
    go_test_cpu_body(body, "direct+direct", tolerance);
}

GO_TEST(each_stage_may_have_weights_that_arrive_at_run_time)
{
    go_body *body = go_body_new(arena);
    body->weights_vary = true;
    convolve(body, go_body_input(body, GO_SHAPE(2, 10, 13, 9), GO_CHANNELS_LAST), 37, 1, 1, 1);
    convolve(body, go_body_hand_on(body, GO_CHANNELS_LAST), 37, 3, 1, 37);
    convolve(body, go_body_hand_on(body, GO_CHANNELS_LAST), 37, 5, 2, 37);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "direct+depthwise+depthwise", tolerance);
}

GO_TEST_EACH(a_map_goes_before_a_convolution, 4)
{
    go_body *body = go_body_new(arena);
    const go_type *domain = i & 1 ? GO_SHAPE(2 * 15 * 9, 20) : GO_SHAPE(2 * 15 * 9 * 20);
    go_body_domain(body, domain, 0);
    go_body_unary(body, GO_OP_ABS, go_body_load(body, go_body_input(body, domain, GO_ROW_MAJOR)));
    const go_operand x = reshaped(go_body_hand_on(body, GO_ROW_MAJOR), GO_SHAPE(2, 15, 9, 20));
    convolve(body, transposed(transposed(x, 1, 3), 2, 3), 18, i & 2 ? 3 : 1, 1, 1);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "+direct", tolerance);
}

/* With one group in the middle too, where the window is a contraction's. */
GO_TEST_EACH(lines_that_windows_share_are_kept, 8)
{
    go_body *body = go_body_new(arena);
    const int64_t wide = i & 4 ? 9 : 70;
    convolve(body, go_body_input(body, GO_SHAPE(2, 6, 23, 19), GO_CHANNELS_LAST), wide, 1, 1, 1);
    convolve(body, go_body_hand_on(body, GO_CHANNELS_LAST), wide, i & 2 ? 5 : 3, 1 + (i & 1),
             i & 4 ? 1 : wide);
    convolve(body, go_body_hand_on(body, GO_CHANNELS_LAST), 7, 1, 1, 1);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "direct+", tolerance);
}

GO_TEST_EACH(a_convolution_goes_into_pooling, 2)
{
    go_body *body = go_body_new(arena);
    convolve(body, go_body_input(body, GO_SHAPE(2, 3, 45, 38), GO_ROW_MAJOR), 20, 3, 2, 1);
    const go_operand x = go_body_hand_on(body, GO_CHANNELS_LAST);
    const go_window window = i ? go_body_window(3, 2, 1, 1) : go_body_window(2, 3, 0, 1);
    go_body_anchor(body, i ? GO_OP_MAX_POOL : GO_OP_AVG_POOL, GO_ATTRS_OF(&window), &x, 1);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "staged+", tolerance);
}

GO_TEST_EACH(a_stage_that_needs_all_of_the_one_before_is_declined, 3)
{
    go_body *body = go_body_new(arena);
    const go_operand square = go_body_input(body, GO_SHAPE(24, 24), GO_ROW_MAJOR);
    multiply(body, square, go_body_weight(body, GO_SHAPE(24, 24)));
    const go_operand x = go_body_hand_on(body, GO_ROW_MAJOR);
    if (i == 2) {
        go_body_domain(body, &x.type, 1);
        go_body_softmax(body, go_body_load(body, x));
    } else {
        multiply(body, i ? square : transposed(x, 0, 1), i ? x : square);
    }
    go_body_store(body, GO_ROW_MAJOR);
    ck_assert(isinf(go_test_cpu_price(body, 2)));
}
