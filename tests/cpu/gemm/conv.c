#include "support/cpu.h"

typedef struct shape {
    const char *algorithm;
    int64_t images, channels, columns, groups;
    int64_t size[GO_MAX_SPATIAL]; /* 0 past the rank. */
    int64_t kernel, stride, dilation, before, after;
    bool row_major_in, row_major_out;
    unsigned flat_axes; /* A bit for each along which the kernel is 1, with no padding. */
} shape;

typedef enum ending { BARE, HEAD, PROGRAM, N_ENDINGS } ending;

typedef enum source { CONSTANT, ROW_MAJOR_INPUT, CHANNELS_LAST_INPUT } source;

static void check(go_arena *arena, go_op op, const shape *s, ending end, source weights)
{
    go_window window = { .groups = s->groups };
    go_type x = *GO_SHAPE(s->images, s->channels), bias = *GO_SHAPE(s->columns);
    go_type w = op == GO_OP_CONV ? *GO_SHAPE(s->columns, s->channels / s->groups)
                                 : *GO_SHAPE(s->channels, s->columns / s->groups);
    for (int i = 0; i < GO_MAX_SPATIAL && s->size[i]; i++, window.rank++) {
        x.dim[x.rank++] = s->size[i];
        const bool flat = s->flat_axes >> i & 1;
        w.dim[w.rank++] = window.kernel[i] = flat ? 1 : s->kernel;
        bias.dim[bias.rank++] = 1;
        window.stride[i] = s->stride;
        window.dilation[i] = s->dilation;
        window.pad_before[i] = flat ? 0 : s->before;
        window.pad_after[i] = flat ? 0 : s->after;
    }
    const go_order out_order = s->row_major_out ? GO_ROW_MAJOR : GO_CHANNELS_LAST;
    go_body *body = go_body_new(arena);
    body->weights_vary = weights != CONSTANT;
    const go_operand in[] = {
        go_body_input(body, &x, s->row_major_in ? GO_ROW_MAJOR : GO_CHANNELS_LAST),
        weights == CHANNELS_LAST_INPUT ? go_body_input(body, &w, GO_CHANNELS_LAST)
                                       : go_body_weight(body, &w)
    };
    int y = go_body_anchor(body, op, GO_ATTRS_OF(&window), in, 2);
    /* So that some tiles go to the direct algorithm, and some do not. */
    if (end != BARE && strstr(s->algorithm, "winograd") && go_type_count(&x) > 500)
        go_tensor_set_real(&body->data.at[in[0].buffer], go_type_count(&x) / 3, __builtin_nan(""));
    if (end != BARE) {
        y = go_body_op(body, GO_OP_ADD, y, go_body_load(body, go_body_weight(body, &bias)));
        y = go_body_op(body, GO_OP_ADD, y,
                       go_body_load(body, go_body_input(body, &body->stage->domain, out_order)));
        y = go_body_unary(body, GO_OP_RELU, y);
    }
    if (end == PROGRAM)
        go_body_op(body, GO_OP_MUL, y, go_body_unary(body, GO_OP_SIGMOID, y));
    go_body_store(body, out_order);
    go_test_cpu_body(body, s->algorithm, 1e-5);
}

// clang-format off
static const shape convolutions[] = {
    { "direct", 2, 12, 20, 1, { 5, 7 }, 1, 1, 1, 0, 0 },
    { "direct", 2, 12, 20, 1, { 7, 6 }, 1, 2, 1, 0, 0 },
    { "direct", 2, 9, 33, 1, { 9, 8 }, 3, 2, 1, 1, 1 },
    { "direct", 1, 8, 5, 1, { 7, 9 }, 3, 1, 2, 2, 1 },
    { "direct", 1, 8, 5, 1, { 2, 1 }, 2, 1, 1, 3, 4 },
    { "direct", 2, 10, 17, 1, { 31 }, 5, 2, 1, 2, 0 },
    { "direct", 1, 8, 17, 1, { 4, 3, 5 }, 3, 1, 1, 1, 1 },
    { "direct", 1, 30, 21, 3, { 6, 5 }, 3, 1, 1, 1, 1 },
    { "direct", 1, 8, 16, 8, { 6, 5 }, 3, 2, 1, 1, 1 },
    { "direct", 1, 300, 9, 1, { 4, 5 }, 3, 2, 1, 1, 1 },
    { "direct", 2, 3, 40, 1, { 16, 24 }, 8, 8, 1, 0, 0, true },
    { "direct", 1, 12, 20, 2, { 5, 7 }, 1, 1, 1, 0, 0, true, true },
    { "direct", 1, 9, 20, 1, { 5, 7 }, 2, 1, 1, 1, 0, false, true },
    { "staged", 2, 3, 18, 1, { 29, 23 }, 7, 2, 1, 3, 3, true },
    { "staged", 2, 3, 18, 1, { 13, 12 }, 3, 2, 1, 1, 1 },
    { "staged", 1, 1, 6, 1, { 1400 }, 4, 1, 3, 5, 2 },
    { "staged", 1, 4, 6, 2, { 4, 5, 3 }, 2, 1, 1, 0, 1, true, true },
    { "staged", 1, 3, 6, 1, { 1, 1 }, 1, 3, 1, 1, 0, true },
    { "paired", 2, 64, 50, 1, { 7, 6 }, 1, 2, 1, 0, 0 },
    { "paired", 2, 19, 33, 1, { 9, 8 }, 3, 2, 1, 1, 1 },
    { "paired", 2, 3, 41, 1, { 15, 13 }, 7, 2, 1, 3, 3, true },
    { "grouped", 2, 80, 80, 20, { 4, 7 }, 3, 1, 1, 1, 1 },
    { "grouped", 1, 32, 32, 8, { 7, 8 }, 3, 2, 1, 0, 0 },
    { "direct", 1, 48, 48, 6, { 3, 6 }, 3, 1, 1, 1, 1 },
    { "direct", 1, 32, 32, 2, { 3, 3 }, 3, 1, 1, 1, 1 },
    { "winograd-1d", 2, 3, 18, 1, { 29, 39 }, 7, 2, 1, 3, 3, true },
    { "winograd-1d", 1, 9, 70, 1, { 6, 28 }, 3, 2, 1, 1, 1 },
    { "winograd-1d", 1, 5, 7, 1, { 9, 13 }, 5, 1, 1, 0, 2, false, true },
    { "winograd-1d", 2, 17, 9, 1, { 700 }, 11, 1, 5, 25, 25 },
    { "winograd-1d", 1, 5, 33, 1, { 401 }, 3, 1, 3, 0, 9, true, true },
    { "winograd-1d", 1, 1, 8, 1, { 300 }, 16, 3, 1, 2, 0 },
    { "paired-winograd-1d", 1, 27, 83, 1, { 5, 28 }, 3, 2, 1, 1, 1 },
    { "paired-winograd-1d", 1, 176, 45, 1, { 700 }, 3, 2, 1, 0, 0, false, true },
    { "paired-winograd-1d", 2, 25, 9, 1, { 90 }, 7, 1, 3, 9, 9, true },
    { "winograd-4x4", 1, 16, 16, 1, { 4, 4 }, 3, 1, 1, 1, 1 },
    { "winograd-2x2", 3, 9, 70, 1, { 5, 7 }, 3, 1, 1, 1, 1 },
    { "winograd-4x4", 1, 19, 3, 1, { 3, 11 }, 3, 1, 1, 0, 0 },
    { "winograd-4x4", 1, 8, 17, 1, { 1, 2 }, 3, 1, 1, 3, 2, false, true },
    { "paired-winograd-4x4", 2, 53, 45, 1, { 9, 11 }, 3, 1, 1, 1, 1 },
    { "paired-winograd-2x2", 1, 272, 83, 1, { 3, 5 }, 3, 1, 1, 1, 1 },
    { "winograd-5x5", 8, 19, 21, 1, { 5, 9 }, 3, 1, 1, 1, 1 },
    { "paired-winograd-5x5", 2, 50, 9, 1, { 14, 13 }, 3, 1, 1, 1, 1 },
    { "winograd-4x4", 2, 8, 8, 1, { 30, 35 }, 3, 1, 1, 1, 1 },
    /* Dilated, with whole and partial runs of interleaved tiles. */
    { "winograd-4x4", 2, 9, 17, 1, { 17, 27 }, 3, 1, 2, 2, 2 },
    { "winograd-2x2", 1, 8, 5, 1, { 4, 23 }, 3, 1, 5, 7, 4, false, true },
    { "paired-winograd-5x5", 1, 48, 9, 1, { 15, 29 }, 3, 1, 3, 3, 3 },
    /* In three dimensions. Some planes of the last read only padding. */
    { "winograd-4x4", 2, 11, 17, 1, { 3, 7, 9 }, 3, 1, 1, 1, 1 },
    { "winograd-4x4", 2, 16, 9, 1, { 3, 6, 5 }, 3, 1, 1, 1, 1, .flat_axes = 1 },
    { "paired-winograd-4x4", 1, 19, 45, 1, { 5, 6, 9 }, 3, 1, 2, 2, 1, false, true },
    { "winograd-2x2", 1, 9, 5, 1, { 2, 3, 4 }, 3, 1, 1, 3, 4 },
    /* Along each axis. */
    { "winograd-1d", 2, 9, 21, 1, { 19, 5 }, 7, 1, 1, 3, 3, .flat_axes = 2 },
    { "winograd-1d", 1, 5, 9, 1, { 41, 37 }, 5, 2, 1, 2, 1, true, true, 2 },
    { "winograd-1d", 1, 8, 9, 1, { 35, 3 }, 3, 1, 3, 3, 3, .flat_axes = 2 },
    { "winograd-1d", 2, 12, 17, 1, { 11, 3, 7 }, 3, 1, 1, 1, 1, .flat_axes = 6 },
    { "winograd-1d", 2, 12, 17, 1, { 2, 13, 4 }, 3, 1, 1, 1, 1, .flat_axes = 5 },
    { "winograd-1d", 2, 3, 18, 1, { 4, 9, 39 }, 7, 2, 1, 3, 3, true, .flat_axes = 1 },
    /* A group at a time. */
    { "winograd-4x4", 2, 34, 38, 2, { 7, 9 }, 3, 1, 1, 1, 1 },
    { "winograd-2x2", 1, 48, 51, 3, { 3, 5, 4 }, 3, 1, 2, 2, 1, false, true },
    { "winograd-1d", 1, 64, 64, 4, { 150 }, 7, 1, 1, 3, 3, true },
    { "paired", 1, 128, 90, 2, { 5, 6 }, 1, 1, 1, 0, 0 },
    /* Mostly padding, which is skipped. */
    { "direct", 2, 64, 18, 1, { 7, 11 }, 3, 1, 5, 5, 5 },
    { "direct", 1, 600, 5, 1, { 3, 4 }, 3, 2, 6, 6, 6 },
    { "direct", 1, 130, 6, 2, { 21 }, 2, 1, 9, 15, 8 },
};

static const shape transposed[] = {
    { "phases", 2, 9, 18, 1, { 5, 4 }, 2, 2, 1, 0, 0 },
    { "phases", 1, 9, 5, 1, { 5, 4 }, 4, 2, 1, 1, 1 },
    { "phases", 1, 16, 6, 2, { 4, 5 }, 3, 2, 1, 1, 0 },
    { "phases", 1, 4, 6, 1, { 9, 8 }, 3, 1, 2, 5, 1, true, true },
    { "phases", 2, 9, 18, 1, { 5, 4 }, 1, 2, 1, 0, -1 },
    { "phases", 1, 8, 5, 1, { 4, 3 }, 3, 2, 2, 1, 0, true, true },
    { "phases", 1, 3, 4, 1, { 2, 3, 2 }, 2, 3, 1, 0, -1 },
    { "phases", 1, 3, 4, 1, { 1 }, 1, 4, 1, -1, 1 },
    { "phases", 1, 32, 32, 8, { 4, 5 }, 3, 2, 1, 1, 0 },
    { "depthwise-phases", 2, 37, 37, 37, { 5, 9 }, 3, 2, 1, 1, 0 },
    { "depthwise-phases", 1, 16, 16, 16, { 4, 8 }, 5, 2, 1, 2, 2, true, true },
    { "depthwise-phases", 1, 20, 20, 20, { 3, 4 }, 2, 3, 1, 0, -1 },
    { "depthwise-phases", 2, 16, 16, 16, { 1, 1 }, 3, 4, 1, 0, 0 },
    { "depthwise-phases", 1, 33, 33, 33, { 300 }, 4, 3, 2, 7, -2 },
    { "depthwise-phases", 1, 17, 17, 17, { 9, 8 }, 3, 1, 1, 3, 4 },
    { "staged", 1, 4, 6, 1, { 4, 5 }, 3, 1, 2, 0, 1, true, true },
    { "direct", 2, 20, 35, 1, { 5, 4 }, 1, 1, 1, 0, 0 },
    { "grouped", 1, 32, 32, 8, { 4, 5 }, 3, 1, 1, 1, 1 },
    { "depthwise", 1, 19, 19, 19, { 6, 9 }, 3, 1, 1, 1, 0 },
    { "winograd-4x4", 2, 19, 35, 1, { 6, 7 }, 3, 1, 1, 1, 1 },
    { "winograd-4x4", 1, 200, 70, 1, { 3, 5 }, 3, 1, 1, 1, 1 },
    { "winograd-1d", 1, 5, 7, 1, { 9, 13 }, 5, 1, 1, 2, 1 },
    { "phases", 1, 8, 6, 1, { 9 }, 5, 3, 2, 7, -1 },
    { "phases", 1, 3, 4, 1, { 2, 3, 2 }, 3, 2, 1, -1, 2, true },
};
// clang-format on

GO_TEST_EACH(convolution_matches_the_reference, N_ENDINGS *GO_COUNT(convolutions))
{
    check(arena, GO_OP_CONV, &convolutions[i / N_ENDINGS], i % N_ENDINGS, CONSTANT);
}

GO_TEST_EACH(transposed_convolution_matches_the_reference, N_ENDINGS *GO_COUNT(transposed))
{
    check(arena, GO_OP_CONV_TRANSPOSE, &transposed[i / N_ENDINGS], i % N_ENDINGS, CONSTANT);
}

GO_TEST_EACH(weights_may_arrive_at_run_time, GO_COUNT(convolutions) + GO_COUNT(transposed))
{
    const bool forward = i < GO_COUNT(convolutions);
    const shape *s = forward ? &convolutions[i] : &transposed[i - GO_COUNT(convolutions)];
    for (source weights = ROW_MAJOR_INPUT; weights <= CHANNELS_LAST_INPUT; weights++)
        check(arena, forward ? GO_OP_CONV : GO_OP_CONV_TRANSPOSE, s, (i + weights) % N_ENDINGS,
              weights);
}

/* The gradient of a depthwise convolution, and then of the 1x1 one before it. */
GO_TEST(transposed_convolutions_with_no_stride_are_chained)
{
    go_body *body = go_body_new(arena);
    body->weights_vary = true;
    const go_window depthwise = go_body_window(3, 1, 1, 40), pointwise = go_body_window(1, 1, 0, 1);
    const go_operand first[] = { go_body_input(body, GO_SHAPE(2, 40, 9, 8), GO_CHANNELS_LAST),
                                 go_body_weight(body, GO_SHAPE(40, 1, 3, 3)) };
    go_body_anchor(body, GO_OP_CONV_TRANSPOSE, GO_ATTRS_OF(&depthwise), first, 2);
    go_operand second[] = { go_body_hand_on(body, GO_CHANNELS_LAST), { 0 } };
    second[1] = go_body_weight(body, GO_SHAPE(40, 12, 1, 1));
    go_body_anchor(body, GO_OP_CONV_TRANSPOSE, GO_ATTRS_OF(&pointwise), second, 2);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "depthwise+direct", 1e-5);
}

GO_TEST_EACH(packing_has_a_price_only_at_run_time, 4)
{
    static const struct {
        int64_t channels, kernel, groups;
    } layers[] = { { 128, 3, 1 }, { 32, 5, 1 }, { 128, 3, 32 }, { 128, 7, 128 } };
    const int64_t channels = layers[i].channels, kernel = layers[i].kernel;
    const go_window window = go_body_window(kernel, 1, kernel / 2, layers[i].groups);
    double ratio[2];
    for (int large = 0; large < 2; large++) {
        double price_ns[2];
        for (int vary = 0; vary < 2; vary++) {
            go_body *body = go_body_new(arena);
            body->weights_vary = vary;
            const go_operand in[] = {
                go_body_input(body,
                              GO_SHAPE(large ? 8 : 1, channels, large ? 28 : 7, large ? 28 : 7),
                              GO_CHANNELS_LAST),
                go_body_weight(body, GO_SHAPE(channels, channels / window.groups, kernel, kernel))
            };
            go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2);
            go_body_store(body, GO_CHANNELS_LAST);
            price_ns[vary] = go_test_cpu_price(body, 1);
        }
        ratio[large] = price_ns[1] / price_ns[0];
    }
    /* It is paid once, however many the pixels. Without the same algorithm, each of these layers
     * would cost a good deal more. */
    ck_assert_double_gt(ratio[0], 1.05);
    ck_assert_double_lt(ratio[1], 1.1);
}

GO_TEST_EACH(input_and_result_may_be_some_channels_of_wider_buffers, 2)
{
    go_body *body = go_body_new(arena);
    go_operand in[] = { go_body_input(body, GO_SHAPE(2, 30, 6, 7), GO_CHANNELS_LAST),
                        go_body_weight(body, GO_SHAPE(19, 11, 3, 3)) };
    go_operand out = go_body_output(body, GO_SHAPE(2, 40, i ? 6 : 3, i ? 7 : 4), GO_CHANNELS_LAST);
    ck_assert(go_access_view(&in[0].access, GO_OP_SLICE, GO_ATTRS(1, 5, 1, 11)));
    ck_assert(go_access_view(&out.access, GO_OP_SLICE, GO_ATTRS(1, 7, 1, 19)));
    in[0].type.dim[1] = 11;
    out.type.dim[1] = 19;
    const go_window window = go_body_window(3, i ? 1 : 2, 1, 1);
    go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2);
    go_body_store_to(body, out);
    go_test_cpu_body(body, i ? "winograd" : "direct", 1e-5);
}

GO_TEST(an_infinity_stays_in_its_group)
{
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_input(body, GO_SHAPE(1, 16, 3, 3), GO_CHANNELS_LAST),
                              go_body_weight(body, GO_SHAPE(16, 4, 3, 3)) };
    go_tensor_set_real(&body->data.at[in[0].buffer], 5, __builtin_inf());
    const go_window window = go_body_window(3, 1, 1, 4);
    go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "grouped", 1e-5);
}
