/* Windows on bytes, and tables. Scales are powers of two, so results must equal the reference's. */
#include "backends/cpu/program/requantise.h"
#include "support/cpu.h"

typedef struct shape {
    int64_t channels, size[GO_MAX_SPATIAL], kernel[GO_MAX_SPATIAL], stride, dilation, pad, group;
} shape;

static const shape shapes[] = {
    { 16, { 7, 7 }, { 3, 3 }, 1, 1, 1, 1 },  { 70, { 9, 6 }, { 3, 3 }, 2, 1, 1, 1 },
    { 33, { 4, 61 }, { 5, 5 }, 1, 1, 2, 1 }, { 129, { 8, 5 }, { 7, 2 }, 1, 1, 3, 1 },
    { 5, { 14, 12 }, { 2, 3 }, 3, 2, 5, 1 }, { 1, { 3, 120 }, { 4, 4 }, 2, 1, 1, 1 },
    { 20, { 150 }, { 17 }, 1, 3, 20, 1 },    { 48, { 4, 3, 9 }, { 3, 2, 3 }, 2, 1, 1, 1 },
    { 36, { 5, 9 }, { 3, 3 }, 1, 1, 1, 4 },  { 72, { 6, 8 }, { 3, 3 }, 2, 1, 1, 8 },
    { 48, { 3, 4 }, { 2, 3 }, 1, 1, 1, 16 },
};

static go_window window_of(const shape *s, int64_t groups)
{
    go_window w = { .groups = groups };
    for (; w.rank < GO_MAX_SPATIAL && s->size[w.rank]; w.rank++) {
        w.kernel[w.rank] = s->kernel[w.rank];
        w.stride[w.rank] = s->stride;
        w.dilation[w.rank] = s->dilation;
        w.pad_before[w.rank] = s->pad;
        w.pad_after[w.rank] = s->pad + (w.rank == 0);
    }
    return w;
}

static go_type type_of(go_dtype dtype, int64_t first, int64_t second, const int64_t *rest, int rank)
{
    return (go_type){ dtype, 2 + rank, { first, second, rest[0], rest[1], rest[2] } };
}

static go_operand by_channel(go_body *body, go_dtype dtype, int64_t channels, int trailing)
{
    const go_operand operand =
        go_body_weight(body, &(go_type){ dtype, 1 + trailing, { channels, 1, 1, 1, 1 } });
    for (int64_t c = 0; dtype == GO_F32 && c < channels; c++)
        go_tensor_set_real(&body->data.at[operand.buffer], c, 0x1p-9 * (double)(1 + c % 2));
    return operand;
}

/* `form` has a bit for each operand's sign and zero point, and for weights that vary. */
static go_body *convolution(go_arena *arena, const shape *s, int form, go_dtype sums)
{
    const go_window w = window_of(s, s->channels / s->group);
    const go_dtype a = form & 1 ? GO_I8 : GO_U8, b = form & 2 ? GO_U8 : GO_I8;
    const go_type x = type_of(a, 2, s->channels, s->size, (int)w.rank),
                  filters = type_of(b, s->channels, s->group, s->kernel, (int)w.rank);
    go_body *body = go_body_new(arena);
    body->weights_vary = form & 16;
    const go_operand in[] = { go_body_input(body, &x, GO_CHANNELS_LAST),
                              go_body_weight(body, &filters) };
    go_body_contraction(body, GO_OP_CONV, GO_ATTRS_OF(&w), in);
    body->instr[0].dtype = body->stage->domain.dtype = sums;
    if (form & 4)
        go_body_parameter(body, 0, go_body_weight(body, GO_TYPE(a, 1)));
    if (form & 8)
        go_body_parameter(body, 1, by_channel(body, b, s->channels, filters.rank - 1));
    if (sums == GO_F32)
        go_body_parameter(body, 1, by_channel(body, GO_F32, s->channels, filters.rank - 1));
    return body;
}

GO_TEST_EACH(sums_are_exact_with_either_sign_and_any_zero_points, GO_COUNT(shapes))
{
    static const int forms[] = { 0, 4, 5 + 16, 2 + 4 + 8, 1 + 8, 1 + 2 + 4 + 16 };
    for (int k = 0; k < GO_COUNT(forms); k++) {
        go_body *body = convolution(arena, &shapes[i], forms[k], GO_I32);
        go_body_store(body, GO_CHANNELS_LAST);
        go_test_cpu_body(body, "int8-window", 0);
    }
}

/* A quantised sigmoid, and its quantised product with the byte `x`. */
static int gate(go_body *body, int x, go_dtype dtype)
{
    x = go_body_dequantise(body, x, 0.05, 100);
    const int curve =
        go_body_quantise(body, go_body_unary(body, GO_OP_SIGMOID, x), GO_U8, 0.004, 0);
    const int y = go_body_op(body, GO_OP_MUL, x, go_body_dequantise(body, curve, 0.004, 0));
    return go_body_quantise(body, y, dtype, 0.03, 9);
}

typedef enum ending { BYTES, TABLE, RESIDUAL, PROGRAM, ROW_MAJOR, N_ENDINGS } ending;

GO_TEST_EACH(a_convolution_takes_any_ending, N_ENDINGS * 3)
{
    const ending how = i % N_ENDINGS;
    go_body *body = convolution(arena, &shapes[i / N_ENDINGS], 4, GO_F32);
    int y = go_body_quantise(body, 0, GO_U8, 1, 120);
    if (how == TABLE)
        gate(body, y, i % 2 ? GO_I8 : GO_U8);
    if (how == RESIDUAL || how == PROGRAM) {
        go_type type = body->stage->domain;
        type.dtype = GO_U8;
        y = go_body_dequantise(body, y, 2, 120);
        const int other = go_body_load(body, go_body_input(body, &type, GO_CHANNELS_LAST));
        y = go_body_op(body, GO_OP_ADD, y, go_body_dequantise(body, other, 0.5, 7));
        go_body_quantise(body, how == PROGRAM ? go_body_unary(body, GO_OP_ABS, y) : y, GO_U8, 4, 3);
    }
    go_body_store(body, how == ROW_MAJOR ? GO_ROW_MAJOR : GO_CHANNELS_LAST);
    go_requantiser requantiser;
    ck_assert(go_requantiser_of(body->stage, 1U << 1, &requantiser));
    ck_assert_int_eq(requantiser.translates, how == TABLE);
    ck_assert_int_eq(requantiser.complete, how < PROGRAM);
    go_test_cpu_body(body, "int8-window", 0);
}

GO_TEST_EACH(maxima_are_of_what_is_inside, GO_COUNT(shapes))
{
    for (int form = 0; form < 4; form++) {
        go_window w = window_of(&shapes[i], 1);
        w.ceil_mode = form == 1;
        const go_type x =
            type_of(form % 2 ? GO_I8 : GO_U8, 2, shapes[i].channels, shapes[i].size, (int)w.rank);
        go_body *body = go_body_new(arena);
        const go_operand in = go_body_input(body, &x, GO_CHANNELS_LAST);
        go_body_anchor(body, GO_OP_MAX_POOL, GO_ATTRS_OF(&w), &in, 1);
        if (form == 2)
            go_body_dequantise(body, 0, 0.5, 3);
        go_body_store(body, form == 3 ? GO_ROW_MAJOR : GO_CHANNELS_LAST);
        go_test_cpu_body(body, "int8-pool", 0);
    }
}

GO_TEST_EACH(a_function_of_one_byte_is_a_table, 4)
{
    const go_type *domain = GO_TYPE(i % 2 ? GO_I8 : GO_U8, 37, 141);
    go_body *body = go_body_new(arena);
    go_operand in = go_body_input(body, domain, GO_ROW_MAJOR);
    if (i >= 2)
        in.access = go_access_strided(domain, (int64_t[]){ 1, 37 });
    go_body_domain(body, domain, 0);
    const int x = go_body_dequantise(body, go_body_load(body, in), 0.125, 11);
    go_body_quantise(body, go_body_op(body, GO_OP_MUL, x, x), GO_U8, 3, 1);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "table", 0);
}

GO_TEST_EACH(transposed_convolutions_multiply_bytes, 4)
{
    const go_window w = go_body_window(2 + i % 2 * 2, 2, i % 2, 1);
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_input(body, GO_TYPE(GO_U8, 2, 12, 4, 5), GO_CHANNELS_LAST),
                              go_body_weight(body,
                                             GO_TYPE(GO_I8, 12, 19, w.kernel[0], w.kernel[1])) };
    go_body_contraction(body, GO_OP_CONV_TRANSPOSE, GO_ATTRS_OF(&w), in);
    go_body_parameter(body, 0, go_body_weight(body, GO_TYPE(GO_U8, 1)));
    if (i >= 2)
        go_body_parameter(body, 1, by_channel(body, GO_I8, 19, 2));
    go_body_parameter(body, 1, by_channel(body, GO_F32, 19, 2));
    const int y =
        go_body_op(body, GO_OP_ADD, 0, go_body_load(body, by_channel(body, GO_F32, 19, 2)));
    go_body_quantise(body, y, GO_U8, 2, 128);
    go_body_store(body, GO_CHANNELS_LAST);
    go_test_cpu_body(body, "phases", 0);
}
