/* Contractions of bytes: exact sums, and all that the requantiser does to them. Scales are powers
 * of two or have few digits, so that float32 is exact too and results must equal the reference's.
 */
#include <math.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/micro/table.h"
#include "backends/cpu/program/requantise.h"
#include "backends/cpu/runtime/executor.h"
#include "support/cpu.h"

typedef struct product {
    go_dtype a, b, sums;
    bool a_zero, b_zero, constant;
    int64_t side, channels, columns, kernel, stride, groups; /* A matmul has no kernel. */
    go_order order;
    bool unpadded;
} product;

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33);
}

/* Whole multiples of `unit`, from 1 to `most` of them. */
static go_operand with_multiples(go_body *body, go_operand operand, double unit, uint32_t most)
{
    go_tensor *data = &body->data.at[operand.buffer];
    for (int64_t i = 0; i < go_type_count(&data->type); i++)
        go_tensor_set_real(data, i, unit * (1 + next_random() % most));
    return operand;
}

static go_type by_column(const product *p, go_dtype dtype, int trailing)
{
    return (go_type){ dtype, p->kernel ? 1 + trailing : 1, { p->columns, 1, 1, 1 } };
}

static go_body *start(go_arena *arena, const product *p)
{
    go_body *body = go_body_new(arena);
    const go_window window =
        go_body_window(p->kernel, p->stride, p->unpadded ? 0 : p->kernel / 2, p->groups);
    const go_type x = p->kernel ? *GO_TYPE(p->a, 2, p->channels, p->side, p->side + 1)
                                : *GO_TYPE(p->a, p->side, p->channels);
    const go_type w =
        p->kernel ? *GO_TYPE(p->b, p->columns, p->channels / p->groups, p->kernel, p->kernel)
                  : *GO_TYPE(p->b, p->channels, p->columns);
    body->weights_vary = !p->constant;
    const go_operand in[] = { go_body_input(body, &x, p->order), go_body_weight(body, &w) };
    go_body_contraction(body, p->kernel ? GO_OP_CONV : GO_OP_MATMUL,
                        p->kernel ? GO_ATTRS_OF(&window) : GO_NO_ATTRS, in);
    body->instr[0].dtype = body->stage->domain.dtype = p->sums;
    const go_type zeros = by_column(p, p->b, 3);
    if (p->a_zero)
        go_body_parameter(body, 0, go_body_weight(body, GO_TYPE(p->a, 1)));
    if (p->b_zero)
        go_body_parameter(body, 1, go_body_weight(body, &zeros));
    return body;
}

static void store(go_body *body, const product *p)
{
    go_body_store(body, p->kernel ? GO_CHANNELS_LAST : GO_ROW_MAJOR);
}

static const product shapes[] = {
    { .side = 1, .channels = 64, .columns = 70 },
    { .side = 13, .channels = 1, .columns = 1 },
    { .side = 53, .channels = 131, .columns = 48 },
    { .side = 7, .channels = 2052, .columns = 33 },
    { .side = 150, .channels = 300, .columns = 26 },
    { .side = 9, .channels = 22, .columns = 20, 3, 1, 1, GO_CHANNELS_LAST },
    { .side = 5, .channels = 16, .columns = 64, 3, 1, 1, GO_CHANNELS_LAST },
    { .side = 6, .channels = 10, .columns = 19, 3, 2, 1, GO_CHANNELS_LAST },
    { .side = 9, .channels = 3, .columns = 32, 7, 2, 1, GO_ROW_MAJOR },
    { .side = 8, .channels = 3, .columns = 24, 3, 2, 1, GO_CHANNELS_LAST },
    { .side = 4, .channels = 24, .columns = 51, 3, 1, 3, GO_CHANNELS_LAST },
    { .side = 4, .channels = 36, .columns = 34, 3, 1, 2, GO_CHANNELS_LAST },
    { .side = 5, .channels = 6, .columns = 20, 1, 1, 1, GO_ROW_MAJOR },
};

GO_TEST_EACH(sums_are_exact_with_either_sign_and_any_zero_points, GO_COUNT(shapes))
{
    for (int form = 0; form < 8; form++) {
        product p = shapes[i];
        p.a = form & 1 ? GO_I8 : GO_U8;
        p.b = form & 2 && form != 7 ? GO_U8 : GO_I8;
        p.sums = GO_I32;
        p.a_zero = (form + i) % 3;
        p.b_zero = form & 4;
        p.constant = (form + i) % 5;
        go_body *body = start(arena, &p);
        store(body, &p);
        go_test_cpu_body(body, "int8", 0);
    }
}

/* Bytes near `middle`, of which one in `rarity` is anything. */
static void make_bell(go_tensor *tensor, int middle, uint32_t width, uint32_t rarity)
{
    const int least = tensor->type.dtype == GO_U8 ? 0 : INT8_MIN;
    for (int64_t i = 0; i < go_type_count(&tensor->type); i++) {
        const int near = middle + (int)(next_random() % width) - (int)(next_random() % width);
        const int64_t value = next_random() % rarity ? go_within(near, 0, UINT8_MAX)
                                                     : next_random() % (UINT8_MAX + 1);
        go_tensor_set_real(tensor, i, (double)(least + value));
    }
}

/* These reach each length of block in int8-shorts, its outliers, and its giving up. */
GO_TEST_EACH(sums_are_exact_however_bytes_are_spread, GO_COUNT(shapes))
{
    static const struct {
        int middle;
        uint32_t width, rarity;
    } spreads[] = { { 128, 8, 1000 }, { 0, 90, 1000 }, { 250, 20, 30 },
                    { 100, 45, 200 }, { 128, 70, 15 }, { 30, 3, 4 } };
    for (int k = 0; k < 2 * GO_COUNT(spreads); k++) {
        product p = shapes[i];
        p.a = (k + i) % 3 ? GO_U8 : GO_I8;
        p.b = (k + i) % 4 ? GO_I8 : GO_U8;
        p.sums = GO_I32;
        p.a_zero = k % 5;
        p.b_zero = (k + i) % 8 < 2;
        p.constant = k != i;
        go_body *body = start(arena, &p);
        const int a = k / 2, b = k % 2 ? 4 : (a + i) % GO_COUNT(spreads);
        make_bell(&body->data.at[0], spreads[a].middle, spreads[a].width, spreads[a].rarity);
        make_bell(&body->data.at[1], spreads[b].middle, spreads[b].width, spreads[b].rarity);
        store(body, &p);
        go_test_cpu_body(body, "int8", 0);
    }
}

/* One row of A is a multiple of B's columns, for which Cauchy-Schwarz is tight, and the others hold
 * the mean still. It grows by ones through what 16 bits hold of 2, 8, 16 and 32 products. */
static const int8_t equal_weights[] = { 127, -128, 64, -64, 32, 2 };

GO_TEST_EACH(no_sum_in_16_bits_overflows, 2 * GO_COUNT(equal_weights))
{
    const go_isa isa = go_isa_chosen();
    if (!go_micro_at(GO_MICRO_short_bytes, go_isas[isa].feature))
        go_test_skip("the kernel is for x86");
    const product p = { GO_U8, GO_I8, GO_I32, .constant = true, 12, 80, 2 };
    const int64_t used = i % 2 ? 2 : p.channels;
    go_body *body = start(arena, &p);
    store(body, &p);
    uint8_t *x = memset(body->data.at[0].data, 0x80, (size_t)(p.side * p.channels));
    memset(body->data.at[1].data, 0, (size_t)(p.channels * p.columns));
    memset(body->data.at[1].data, equal_weights[i / 2], (size_t)(used * p.columns));
    for (int value = 0; value <= UINT8_MAX; value++) {
        memset(x + (p.side - 1) * p.channels, value, (size_t)used);
        ck_assert_int_gt(go_test_cpu_micro(body, GO_MICRO_short_bytes, isa, 0), 0);
    }
}

typedef enum ending {
    FLOATS,
    RELU_TO_BYTES,
    SIGNED_BYTES,
    RESIDUAL_BYTES,
    RESIDUAL_WITH_ADDEND,
    RESIDUAL_FLOATS,
    LEFT_TO_A_PROGRAM,
    N_ENDINGS
} ending;

static int load_residual(go_body *body, const product *p, go_dtype dtype)
{
    go_type type = body->stage->domain;
    type.dtype = dtype;
    const go_operand x = go_body_input(body, &type, p->kernel ? GO_CHANNELS_LAST : GO_ROW_MAJOR);
    if (dtype == GO_F32)
        return go_body_load(body, with_multiples(body, x, 0.25, 100));
    return go_body_dequantise(body, go_body_load(body, x), 0.75, 9);
}

static void add_ending(go_body *body, const product *p, int y, ending how)
{
    if (how == RELU_TO_BYTES)
        y = go_body_quantise(body, go_body_unary(body, GO_OP_RELU, y), GO_U8, 0.5, 3);
    else if (how == SIGNED_BYTES)
        y = go_body_quantise(body, y, GO_I8, 2, -7);
    else if (how == RESIDUAL_FLOATS)
        y = go_body_op(body, GO_OP_ADD, load_residual(body, p, GO_F32), y);
    if (how != RESIDUAL_BYTES && how != RESIDUAL_WITH_ADDEND && how != LEFT_TO_A_PROGRAM)
        return;
    y = go_body_dequantise(body, go_body_quantise(body, y, GO_U8, 1, 131), 1.5, 131);
    if (how == LEFT_TO_A_PROGRAM)
        y = go_body_unary(body, GO_OP_ABS, y);
    y = go_body_op(body, GO_OP_ADD, y,
                   load_residual(body, p, how == RESIDUAL_BYTES ? GO_U8 : GO_I8));
    y = how == RESIDUAL_WITH_ADDEND ? go_body_op(body, GO_OP_ADD, y, go_body_const(body, 3))
                                    : go_body_unary(body, GO_OP_RELU, y);
    go_body_quantise(body, y, GO_U8, 3, 5); /* Many quotients are ties. */
}

GO_TEST_EACH(each_ending_gives_what_its_maps_would, N_ENDINGS * 2)
{
    static const product small[] = {
        { .side = 31, .channels = 12, .columns = 85 },
        { .side = 4, .channels = 8, .columns = 48, 3, 1, 1, GO_CHANNELS_LAST },
        { .side = 3, .channels = 20, .columns = 9, 1, 1, 1, GO_CHANNELS_LAST },
    };
    const bool whole = i % 2;
    for (int k = 0; k < GO_COUNT(small); k++) {
        product p = small[k];
        p.a = GO_U8;
        p.b = GO_I8;
        p.sums = whole ? GO_I32 : GO_F32;
        p.a_zero = p.constant = true;
        go_body *body = start(arena, &p);
        const go_type scales = by_column(&p, GO_F32, whole ? 2 : 3);
        const go_type biases = by_column(&p, p.sums, 2);
        const go_operand scale = with_multiples(body, go_body_weight(body, &scales), 0x1p-10, 2);
        const go_operand bias = with_multiples(body, go_body_weight(body, &biases), 1, 50);
        if (!whole) {
            go_body_parameter(body, 0,
                              with_multiples(body, go_body_weight(body, GO_SHAPE(1)), 0.5, 2));
            go_body_parameter(body, 1, scale);
        }
        int y = go_body_op(body, GO_OP_ADD, 0, go_body_load(body, bias));
        if (whole)
            y = go_body_op(body, GO_OP_MUL, go_body_cast(body, y, GO_F32),
                           go_body_load(body, scale));
        add_ending(body, &p, y, i / 2);
        store(body, &p);
        go_requantiser requantiser;
        ck_assert(go_requantiser_of(body->stage, 1U << 1, &requantiser));
        ck_assert_int_eq(requantiser.complete, i / 2 != LEFT_TO_A_PROGRAM);
        go_test_cpu_body(body, "int8", 0);
    }
}

GO_TEST(a_count_over_nine_comes_to_one)
{
    const product p = { GO_U8, GO_I8, GO_I32, .constant = true, 40, 41, 16 };
    go_body *body = start(arena, &p);
    const int sums = go_body_cast(body, 0, GO_F32);
    go_body_op(body, GO_OP_DIV, sums, go_body_const(body, 9));
    store(body, &p);
    go_test_cpu_body(body, "int8", 0);
}

GO_TEST(sums_that_could_wrap_are_not_taken_for_floats)
{
    product p = { GO_U8, GO_U8, GO_F32, .constant = true, 1, 33100, 1 };
    go_body *body = start(arena, &p);
    for (int k = 0; k < 2; k++)
        memset(body->data.at[k].data, UINT8_MAX, (size_t)p.channels);
    store(body, &p);
    go_test_cpu_body(body, "general", 0);
}

static const product tiled[] = {
    { .side = 1, .channels = 16, .columns = 1 },
    { .side = 3, .channels = 33, .columns = 40 },
    { .side = 9, .channels = 17, .columns = 17 },
    { .side = 15, .channels = 16, .columns = 9 },
    { .side = 4, .channels = 227, .columns = 20 },
    { .side = 7, .channels = 5, .columns = 33, .unpadded = true },
};

static product three_by_three(product p, go_dtype a)
{
    return (product){ a,    GO_I8,  GO_I32,           true,      false,
                      true, p.side, p.channels,       p.columns, 3,
                      1,    1,      GO_CHANNELS_LAST, p.unpadded };
}

GO_TEST_EACH(winograd_gives_the_direct_sums, GO_COUNT(tiled))
{
    product p = three_by_three(tiled[i], i % 2 ? GO_I8 : GO_U8);
    p.constant = i != 2;
    go_body *body = start(arena, &p);
    store(body, &p);
    go_test_cpu_body(body, "int8-winograd", 0);
    if (i == 2)
        go_test_cpu_grids(body, go_isa_chosen(), 0);
}

GO_TEST_EACH(winograd_takes_off_the_weights_zero_points, GO_COUNT(tiled))
{
    product p = three_by_three(tiled[i], i % 2 ? GO_I8 : GO_U8);
    p.channels += p.channels % 2;
    p.b = i % 3 ? GO_U8 : GO_I8;
    p.b_zero = i != 1;
    go_body *body = start(arena, &p);
    store(body, &p);
    go_test_cpu_body(body, "int8-winograd", 0);
}

GO_TEST(winograd_is_exact_with_weights_as_far_as_can_be_from_their_zero_points)
{
    product p = three_by_three((product){ .side = 5, .channels = 224, .columns = 3 }, GO_U8);
    p.b = GO_U8;
    p.a_zero = false;
    go_body *body = start(arena, &p);
    for (int k = 0; k < 2; k++)
        memset(body->data.at[k].data, k * UINT8_MAX, go_type_bytes(&body->data.at[k].type));
    store(body, &p);
    go_test_cpu_body(body, "int8-winograd", 0);
}

GO_TEST(winograd_takes_a_group_at_a_time)
{
    product p = three_by_three((product){ .side = 6, .channels = 54, .columns = 51 }, GO_U8);
    p.groups = 3;
    p.b_zero = true;
    go_body *body = start(arena, &p);
    store(body, &p);
    go_test_cpu_body(body, "int8-winograd", 0);
}

static void keep_winograd(const go_request *request, const go_kernel *kernel)
{
    if (strcmp(kernel->algorithm[0].name, "int8-winograd") == 0)
        *(go_kernel *)request->user = *kernel;
}

GO_TEST_EACH(winograd_needs_no_extension, GO_N_ISAS)
{
    if (!go_isa_available(i))
        go_test_skip("this processor lacks the instruction set");
    const product p = three_by_three(tiled[2], GO_U8);
    go_body *body = start(arena, &p);
    store(body, &p);
    const go_target target = go_cpu_target(arena, go_cpu_estimate(arena, i, 1), 0);
    go_cpu_state_of(&target)->features = go_isas[i].feature;
    go_kernel kernel = { 0 };
    target.backend->offer(&(go_request){ &target, .accept = keep_winograd, .user = &kernel },
                          &body->kernel);
    ck_assert_int_eq(kernel.n_stages, 1);
    go_test_cpu_offer(body, &target, &kernel, 0);
}

/* The first image and the first two filters make the largest sums, and the others large points. */
GO_TEST_EACH(winograd_is_exact_at_the_ends_of_both_types, 4)
{
    product p = three_by_three((product){ .side = 5, .channels = 448 + i / 2, .columns = 3 },
                               i % 2 ? GO_I8 : GO_U8);
    go_body *body = start(arena, &p);
    uint8_t *x = body->data.at[0].data, *w = body->data.at[1].data;
    const int64_t image = p.side * (p.side + 1) * p.channels, filter = 9 * p.channels;
    for (int64_t k = 0; k < 2 * image; k++) {
        const int64_t pixel = k % image / p.channels, y = pixel / 6, across = pixel % 6;
        const bool high = k < image ? i / 2 : (y < 2) == (across < 2);
        x[k] = (uint8_t)((high ? UINT8_MAX : 0) ^ (p.a == GO_I8 ? 0x80 : 0));
    }
    for (int64_t k = 0; k < 3 * filter; k++)
        w[k] = (k < filter || (k >= 2 * filter && k % 9 % 2)) ? 0x80 : INT8_MAX;
    store(body, &p);
    go_test_cpu_body(body, "int8-winograd", 0);
}
