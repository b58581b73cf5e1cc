#include <math.h>

#include "support/cpu.h"

/* Every third element is one of the extremes of its type. None is 0. */
static go_operand integers(go_body *body, const go_type *type, go_order order)
{
    static const int64_t extremes[] = { INT64_MAX, -1, INT64_MIN + 1, INT32_MIN, INT32_MAX };
    const go_operand x = go_body_input(body, type, order);
    for (int64_t i = 0; i < go_type_count(type); i++)
        go_tensor_set_int(&body->data.at[x.buffer], i,
                          i % 3 ? i * 14 % 38 - 19 : extremes[i / 3 % GO_COUNT(extremes)]);
    return x;
}

static go_operand indices_below(go_body *body, const go_type *type, int64_t size)
{
    const go_operand x = go_body_input(body, type, GO_ROW_MAJOR);
    for (int64_t i = 0; i < go_type_count(type); i++)
        go_tensor_set_int(&body->data.at[x.buffer], i, (i * i + i / 2) % (2 * size) - size);
    return x;
}

static void check_exactly(const go_body *body, const char *algorithm)
{
    const go_tensor want = go_test_cpu_reference(body);
    const go_tensor got = go_test_cpu_run(body, algorithm, go_isa_chosen(), 3);
    ck_assert_mem_eq(got.data, want.data, go_type_bytes(&want.type));
}

static const go_op maps[] = { GO_OP_NEG, GO_OP_ABS,  GO_OP_ADD, GO_OP_SUB, GO_OP_MUL, GO_OP_DIV,
                              GO_OP_MOD, GO_OP_FMOD, GO_OP_MAX, GO_OP_MIN, GO_OP_AND, GO_OP_OR,
                              GO_OP_XOR, GO_OP_EQ,   GO_OP_LT,  GO_OP_LE };

GO_TEST_EACH(integer_maps_wrap_as_the_reference_does, 2 * GO_COUNT(maps))
{
    const go_dtype dtype = i % 2 ? GO_I32 : GO_I64;
    const go_op op = maps[i / 2];
    go_body *body = go_body_new(arena);
    go_body_domain(body, GO_TYPE(dtype, 13, 65), 0);
    const int a = go_body_load(body, integers(body, GO_TYPE(dtype, 65), GO_ROW_MAJOR));
    const int b = go_body_load(body, integers(body, GO_TYPE(dtype, 13, 1), GO_ROW_MAJOR));
    const int y = i < 4 ? go_body_unary(body, op, a) : go_body_op(body, op, a, b);
    if (op == GO_OP_LT)
        go_body_where(body, y, b, a);
    else
        go_body_cast(body, y, i % 3 ? GO_I64 : GO_I32);
    go_body_store(body, GO_ROW_MAJOR);
    check_exactly(body, "integer-map");
}

GO_TEST_EACH(integers_are_summed_and_reduced_along_any_axis, 4 * 2)
{
    static const go_op ops[] = { GO_OP_REDUCE_SUM, GO_OP_REDUCE_MAX, GO_OP_REDUCE_MIN };
    const go_type *type = GO_TYPE(GO_I64, 3, 130);
    go_body *body = go_body_new(arena);
    const go_operand x = integers(body, type, GO_ROW_MAJOR);
    if (i / 2 == GO_COUNT(ops)) {
        go_body_anchor(body, GO_OP_CUM_SUM, GO_ATTRS(i % 2), &x, 1);
        go_body_store(body, GO_ROW_MAJOR);
    } else {
        go_type reduced = *type;
        reduced.dim[i % 2] = 1;
        go_body_domain(body, type, 1U << i % 2);
        go_body_unary(body, ops[i / 2], go_body_load(body, x));
        go_body_store_to(body, go_body_output(body, &reduced, GO_ROW_MAJOR));
    }
    check_exactly(body, "integer-map");
}

GO_TEST(iota_counts_on_from_its_operand)
{
    go_body *body = go_body_new(arena);
    const go_operand first = integers(body, &(go_type){ GO_I64 }, GO_ROW_MAJOR);
    go_body_anchor(body, GO_OP_IOTA, GO_ATTRS(150), &first, 1);
    go_body_store(body, GO_ROW_MAJOR);
    check_exactly(body, "integer-map");
}

GO_TEST_EACH(coordinates_gather_blocks_of_any_layout, 3 * 2 * 2)
{
    const int batch_axes = i / 2 % 2, depth = 1 + i / 4;
    go_body *body = go_body_new(arena);
    const go_operand in[] = { integers(body, GO_TYPE(i % 3 ? GO_I32 : GO_I8, 4, 5, 4, 6), i % 2),
                              indices_below(body, GO_TYPE(GO_I64, 4, 3, depth), 4) };
    go_body_anchor(body, GO_OP_GATHER_ND, GO_ATTRS(batch_axes), in, 2);
    go_body_store(body, GO_ROW_MAJOR);
    check_exactly(body, "indexed-copy");
}

/* Some indices repeat, so the order matters. */
GO_TEST_EACH(scatters_set_and_add_in_order, 4 * 2 * 2)
{
    const int mode = i % 2 ? GO_SCATTER_ADD : GO_SCATTER_SET, way = i / 4;
    const go_type *updates[] = { GO_SHAPE(9, 4, 6), GO_SHAPE(9), GO_SHAPE(3, 7, 2, 5),
                                 GO_SHAPE(4, 5, 4, 9) };
    go_type indices = way < 2 ? *GO_SHAPE(9, 2 + 2 * way) : *updates[way];
    indices.dtype = GO_I64;
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_input(body, GO_SHAPE(4, 5, 4, 6), i / 2 % 2),
                              indices_below(body, &indices, 4),
                              go_body_input(body, updates[way], GO_ROW_MAJOR) };
    if (way < 2)
        go_body_anchor(body, GO_OP_SCATTER_ND, GO_ATTRS(mode), in, 3);
    else
        go_body_anchor(body, GO_OP_SCATTER_ELEMENTS, GO_ATTRS(mode, 2 * way - 3), in, 3);
    go_body_store(body, i % 3 == 0);
    check_exactly(body, "indexed-copy");
}

GO_TEST_EACH(top_k_orders_ties_zeros_and_nan_as_the_reference_does, 3 * 2 * 2)
{
    static const int64_t ks[] = { 1, 7, 40 };
    static const float odd[] = { 0.0F, NAN, -0.0F, 1e-42F, INFINITY, -1e-42F, 1, -INFINITY, 1 };
    go_body *body = go_body_new(arena);
    const go_operand x = go_body_input(body, GO_SHAPE(40, 50), GO_ROW_MAJOR);
    float *data = body->data.at[x.buffer].data;
    for (int k = 0; k < 1500; k += 1 + k % 7)
        data[k] = odd[k % GO_COUNT(odd)];
    go_body_anchor(body, GO_OP_TOP_K, GO_ATTRS(i % 2, ks[i / 4], i / 2 % 2), &x, 1);
    go_body_store(body, GO_ROW_MAJOR);
    check_exactly(body, "heap-select");
}
