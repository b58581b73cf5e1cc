/* Weights that stay encoded: the kernels that decode strips, and those that sum them by blocks. */
#include <math.h>

#include "backends/cpu/gemm/micro/table.h"
#include "graph/element.h"
#include "support/cpu.h"

typedef enum spread { NONE, BY_TENSOR, BY_COLUMN, BY_BLOCK } spread;
typedef enum left { FLOATS, ROUNDED, BYTES_BY_BLOCK, BYTES_BY_ROW } left;

typedef struct weights {
    go_dtype dtype;
    uint8_t bits;
    spread zero, scale;
    bool half_scales;
} weights;

typedef struct product {
    int64_t rows, depth, columns, block;
    bool transposed; /* B lies column after column. */
    left a;
} product;

static const weights encodings[] = {
    { GO_U8, 4, BY_TENSOR, BY_BLOCK },
    { GO_I8, 4, BY_BLOCK, BY_BLOCK, true },
    { GO_I8, 4, NONE, BY_COLUMN },
    { GO_U8, 0, BY_BLOCK, BY_BLOCK },
    { GO_I8, 0, NONE, BY_BLOCK, true },
    { GO_I8, 0, BY_COLUMN, BY_TENSOR },
    { GO_F16 },
    { GO_BF16 },
    { GO_BF16, 0, NONE, BY_BLOCK },
};
enum { N_INTEGER_ENCODINGS = 6 };

static go_tensor *data_of(go_body *body, go_operand operand)
{
    return &body->data.at[operand.buffer];
}

static go_operand with_bits(go_body *body, go_operand operand, int bits)
{
    go_tensor *data = data_of(body, operand);
    for (int64_t i = 0; bits && i < go_type_count(&data->type); i++)
        go_tensor_set_int(data, i,
                          (go_tensor_int(data, i) & ((1 << bits) - 1)) -
                              (data->type.dtype == GO_I8 ? 1 << (bits - 1) : 0));
    return operand;
}

static go_operand in_halves(go_body *body, go_operand operand)
{
    go_tensor *data = data_of(body, operand);
    for (int64_t i = 0; i < go_type_count(&data->type); i++)
        go_tensor_set_real(
            data, i, go_half_to_real(GO_F16, go_half_from_real(GO_F16, go_tensor_real(data, i))));
    return operand;
}

/* Gives a matmul's operand `i` a parameter, which is returned. */
static go_operand add_parameter(go_body *body, int i, go_dtype dtype, spread how, int64_t block)
{
    const go_type shape = body->operand[i].type;
    const int64_t depth = shape.dim[!i];
    const go_type type = *GO_TYPE(dtype, how == BY_TENSOR ? 1 : shape.dim[i],
                                  how == BY_BLOCK ? (depth + block - 1) / block : 1, 1);
    const go_operand parameter =
        i ? go_body_weight(body, &type) : go_body_input(body, &type, GO_ROW_MAJOR);
    go_body_block_parameter(body, i, parameter, how == BY_BLOCK ? block : depth);
    return parameter;
}

static go_body *matmul_of(go_arena *arena, const weights *w, product p)
{
    go_body *body = go_body_new(arena);
    go_operand in[] = {
        go_body_input(body, GO_TYPE(p.a > ROUNDED ? GO_I8 : GO_F32, p.rows, p.depth), GO_ROW_MAJOR),
        with_bits(body, go_body_weight(body, GO_TYPE(w->dtype, p.depth, p.columns)), w->bits)
    };
    if (p.transposed)
        in[1].access = go_access_strided(&in[1].type, (int64_t[]){ 1, p.depth });
    in[0].rounding = p.a == ROUNDED ? (uint16_t)p.block : 0;
    in[1].bits = w->bits;
    in[1].half_scales = w->half_scales;
    go_body_contraction(body, GO_OP_MATMUL, GO_NO_ATTRS, in);
    if (p.a > ROUNDED)
        add_parameter(body, 0, GO_F32, p.a == BYTES_BY_ROW ? BY_COLUMN : BY_BLOCK, p.block);
    if (w->zero)
        with_bits(body, add_parameter(body, 1, w->dtype, w->zero, p.block), w->bits);
    if (w->scale)
        in_halves(body, add_parameter(body, 1, GO_F32, w->scale, p.block));
    return body;
}

static void check(go_body *body, const char *algorithm)
{
    const go_type domain = body->stage->domain;
    const int y = go_body_op(body, GO_OP_ADD, 0,
                             go_body_load(body, go_body_input(body, &domain, GO_ROW_MAJOR)));
    go_body_unary(body, GO_OP_RELU, y);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, algorithm, 1e-5);
}

GO_TEST_EACH(floats_meet_each_encoding_in_few_rows_and_many, GO_COUNT(encodings))
{
    static const product products[] = {
        { 1, 96, 70, 32, true }, { 2, 77, 17, 16 },         { 3, 1100, 20, 1104, true },
        { 4, 40, 33, 8 },        { 5, 301, 49, 128, true }, { 6, 45, 64, 16 },
        { 7, 1099, 65, 1104 },   { 8, 203, 70, 32, true },  { 9, 301, 49, 128, true },
        { 14, 600, 81, 24 },
    };
    for (int k = 0; k < GO_COUNT(products); k++)
        check(matmul_of(arena, &encodings[i], products[k]), "decoded");
}

GO_TEST_EACH(bytes_meet_each_encoding_block_by_block, N_INTEGER_ENCODINGS)
{
    for (int64_t rows = 1; rows <= 9; rows++) {
        const left a = ROUNDED + (rows + i) % 3;
        const int64_t block = a == ROUNDED ? 16 << rows % 3 : 8 + rows % 4 * 8;
        const int64_t depth = block * (rows % 2 ? 3 : 18) - (a == ROUNDED ? 0 : rows % 5);
        const product p = { rows == 9 ? 21 : rows, depth, 7 + 11 * rows, block, rows % 2, a };
        check(matmul_of(arena, &encodings[i], p), "blocks");
    }
}

/* Without a dot product of bytes, the obvious instructions saturate here. */
GO_TEST_EACH(the_largest_products_are_summed_exactly, 2)
{
    const weights w = { GO_U8, i ? 4 : 0 };
    go_body *body = matmul_of(arena, &w, (product){ 6, 256, 40, 128, .a = BYTES_BY_BLOCK });
    memset(body->data.at[0].data, INT8_MIN, 6UL * 256);
    memset(body->data.at[1].data, i ? 15 : UINT8_MAX, 256UL * 40);
    for (int64_t k = 0; k < 6L * 2; k++)
        go_tensor_set_real(&body->data.at[2], k, 1);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "blocks-widened", 0);
}

GO_TEST(rounding_takes_ties_to_even_and_keeps_nan_to_its_row)
{
    const weights w = { GO_I8, 4 };
    go_body *body = matmul_of(arena, &w, (product){ 5, 64, 20, 32, .a = ROUNDED });
    float *a = body->data.at[0].data;
    for (int k = 0; k < 5 * 64; k++)
        a[k] = k / 32 == 3 ? 0 : k % 32 ? (float)(k % 61) - 30.5F : -127;
    a[2 * 64 + 7] = NAN;
    a[3 * 64 + 40] = INFINITY;
    go_body_store(body, GO_ROW_MAJOR);
    const go_tensor want = go_test_cpu_reference(body);
    for (int row = 0; row < 5; row++)
        ck_assert_int_eq(isnan(go_tensor_real(&want, row * 20L)) != 0, row == 2 || row == 3);
    go_test_cpu_body(body, "blocks", 0);
}

GO_TEST_EACH(every_half_is_widened_exactly, 2)
{
    const weights w = { GO_F16 };
    go_body *body = matmul_of(arena, &w, (product){ i ? 9 : 1, 1, 1 << 16 });
    for (int k = 0; k < 1 << 16; k++)
        ((uint16_t *)body->data.at[1].data)[k] = (uint16_t)k;
    for (int row = 0; row < (i ? 9 : 1); row++)
        go_tensor_set_real(&body->data.at[0], row, 1);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "decoded", 0);
}

GO_TEST_EACH(floats_that_a_half_type_holds_are_packed_exactly, 4)
{
    const go_dtype half = i % 2 ? GO_F16 : GO_BF16;
    const product p = { i / 2 ? 9 : 1, 1, 1 << 16 };
    go_body *body = matmul_of(arena, &(weights){ GO_F32 }, p);
    body->operand[1].bits = half == GO_F16 ? GO_F16_FRACTION : GO_BF16_FRACTION;
    for (int k = 0; k < p.columns; k++) {
        const double value = go_half_to_real(half, (uint16_t)k);
        go_tensor_set_real(&body->data.at[1], k, isnormal((float)value) ? value : 0);
    }
    for (int row = 0; row < p.rows; row++)
        go_tensor_set_real(&body->data.at[0], row, 1);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "decoded", 0);
}

GO_TEST_EACH(a_paired_product_is_as_it_would_be_on_widened_weights, 2)
{
    const product p = { 19, 411, 77, 32 };
    const weights *w = &encodings[i ? 6 : 4];
    go_body *encoded = matmul_of(arena, w, p), *identity = matmul_of(arena, w, p);
    go_body *wide = matmul_of(arena, &(weights){ GO_F32 }, p);
    identity->operand[0] = go_body_input(identity, GO_SHAPE(p.depth, p.depth), GO_ROW_MAJOR);
    identity->stage->domain.dim[0] = p.depth;
    for (int64_t k = 0; k < p.depth * p.depth; k++)
        go_tensor_set_real(data_of(identity, identity->operand[0]), k, k % (p.depth + 1) == 0);
    go_body *bodies[] = { encoded, identity, wide };
    for (int k = 0; k < GO_COUNT(bodies); k++)
        go_body_store(bodies[k], GO_ROW_MAJOR);
    const go_tensor b = go_test_cpu_reference(identity);
    memcpy(wide->data.at[1].data, b.data, go_type_bytes(&b.type));
    for (go_isa isa = GO_ISA_C; isa < GO_N_ISAS; isa++) {
        if (!go_isa_available(isa))
            continue;
        const go_tensor got = go_test_cpu_run(encoded, "paired-decoded", isa, 1);
        const go_tensor want = go_test_cpu_run(wide, "paired", isa, 1);
        ck_assert_double_eq(go_tensor_error(&got, &want), 0);
    }
}

GO_TEST_EACH(convolutions_keep_their_weights_encoded, 4)
{
    const int64_t groups = 1 + i / 2;
    const go_order order = i % 2 ? GO_CHANNELS_LAST : GO_ROW_MAJOR;
    const go_window window = go_body_window(3, 2, 1, groups);
    go_body *body = go_body_new(arena);
    go_operand in[] = { go_body_input(body, GO_SHAPE(2, 18 * groups, 5, 6), order),
                        with_bits(body, go_body_weight(body, GO_TYPE(GO_I8, 38, 18, 3, 3)), 4) };
    in[1].bits = 4;
    go_body_contraction(body, GO_OP_CONV, GO_ATTRS_OF(&window), in);
    go_body_parameter(body, 1,
                      with_bits(body, go_body_weight(body, GO_TYPE(GO_I8, 38, 1, 1, 1)), 4));
    go_body_parameter(body, 1, go_body_weight(body, GO_SHAPE(38, 1, 1, 1)));
    check(body, "decoded");
}

GO_TEST(each_of_a_batch_has_its_own_weights_and_scales)
{
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_input(body, GO_SHAPE(2, 3, 6, 20), GO_ROW_MAJOR),
                              go_body_weight(body, GO_TYPE(GO_I8, 3, 20, 18)) };
    go_body_contraction(body, GO_OP_MATMUL, GO_NO_ATTRS, in);
    go_body_parameter(body, 1, go_body_weight(body, GO_SHAPE(3, 1, 18)));
    check(body, "decoded");
}

/* Numbers that bfloat16 holds lose nothing, and any other goes to the nearest of those. */
GO_TEST_EACH(bfloat16_is_used_only_if_allowed_and_rounds_to_nearest, GO_N_ISAS)
{
    if (!go_isa_available(i) ||
        !go_micro_at(GO_MICRO_bf16, go_features_within(go_features_here(), i)))
        go_test_skip("this processor lacks what the kernel needs");
    static const go_dtype types[] = { GO_F32, GO_F16, GO_BF16 };
    for (int k = 0; k < GO_COUNT(types); k++) {
        const product p = { 3 + 5 * k, 45, 50, .transposed = k % 2 };
        go_body *bodies[2];
        for (int rounded = 0; rounded < 2; rounded++) {
            go_body *body = bodies[rounded] = matmul_of(arena, &(weights){ types[k] }, p);
            for (go_tensor *x = body->data.at; rounded && x < body->data.at + 2; x++)
                for (int64_t j = 0; j < go_type_count(&x->type); j++)
                    go_tensor_set_real(
                        x, j,
                        go_half_to_real(GO_BF16, go_half_from_real(GO_BF16, go_tensor_real(x, j))));
            go_body_store(body, GO_ROW_MAJOR);
        }
        ck_assert_int_eq(go_test_cpu_micro(bodies[0], GO_MICRO_bf16, i, 0), 0);
        bodies[0]->rounds_to = GO_BF16;
        const go_tensor got = go_test_cpu_run(bodies[0], "bf16", i, 1);
        const go_tensor want = go_test_cpu_reference(bodies[1]);
        ck_assert_double_le(go_tensor_error(&got, &want), 1e-5);
    }
}
