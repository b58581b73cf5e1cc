/* Copies against the reference. */
#include <float.h>
#include <math.h>

#include "graph/element.h"
#include "support/cpu.h"

static const go_dtype dtypes[] = { GO_F32, GO_U8, GO_F16, GO_I32, GO_I64 };

static const struct {
    int64_t dim[3], from[3], to[3]; /* Strides. */
} copies[] = {
    { { 2, 3, 5 }, { 15, 5, 1 }, { 20, 6, 1 } },       /* Into a wider home. */
    { { 2, 16, 16 }, { 256, 1, 16 }, { 256, 16, 1 } }, /* Transposed. */
    { { 2, 17, 15 }, { 255, 1, 17 }, { 255, 15, 1 } },
    { { 70, 3, 131 }, { 1, 70, 210 }, { 393, 131, 1 } },
    { { 2, 900, 3 }, { 2700, 1, 900 }, { 2700, 3, 1 } },
    { { 2, 3, 900 }, { 2700, 1, 3 }, { 2700, 900, 1 } },
    { { 4, 5, 33 }, { 1, 0, 0 }, { 165, 33, 1 } },     /* Broadcast. */
    { { 4, 5, 33 }, { 400, 70, -2 }, { 165, 33, 1 } }, /* Backwards. */
    { { 4, 5, 33 }, { 165, 33, 1 }, { 400, 70, 2 } },
    { { 2, 2, 5000 }, { 5000, 10000, 1 }, { 10000, 5000, 1 } },
};

static go_operand strided(go_operand whole, const go_type *type, const int64_t *stride)
{
    whole.type = *type;
    whole.access = go_access_strided(type, stride);
    whole.access.offset = 67;
    return whole;
}

GO_TEST_EACH(copies_move_any_type_between_any_strides, GO_COUNT(copies) * GO_COUNT(dtypes))
{
    const go_dtype dtype = dtypes[i % GO_COUNT(dtypes)];
    const int64_t *n = copies[i / GO_COUNT(dtypes)].dim;
    const go_type *domain = GO_TYPE(dtype, n[0], n[1], n[2]);
    const go_type *home = GO_TYPE(dtype, 2000 + go_type_count(domain));
    go_body *body = go_body_new(arena);
    const go_operand in =
        i % 2 ? go_body_weight(body, home) : go_body_input(body, home, GO_ROW_MAJOR);
    go_body_domain(body, domain, 0);
    go_body_load(body, strided(in, domain, copies[i / GO_COUNT(dtypes)].from));
    go_body_store_to(body, strided(go_body_output(body, home, GO_ROW_MAJOR), domain,
                                   copies[i / GO_COUNT(dtypes)].to));
    go_test_cpu_body(body, "tiled-copy", 0);
}

GO_TEST(a_scalar_is_copied)
{
    go_body *body = go_body_new(arena);
    const go_type scalar = { GO_F64 };
    go_body_domain(body, &scalar, 0);
    go_body_load(body, go_body_input(body, &scalar, GO_ROW_MAJOR));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "tiled-copy", 0);
}

static void finish(go_body *body, int form)
{
    if (form == 2)
        go_body_gelu(body, 0);
    go_body_store(body, form == 1 ? GO_CHANNELS_LAST : GO_ROW_MAJOR);
    go_test_cpu_body(body, "indexed-copy", form == 2 ? 1e-6 : 0);
}

/* They count from both ends of an axis of `size`. */
static go_operand indices(go_body *body, const go_type *type, int64_t size)
{
    const go_operand operand = go_body_input(body, type, GO_ROW_MAJOR);
    for (int64_t k = 0; k < go_type_count(type); k++)
        go_tensor_set_int(&body->data.at[operand.buffer], k,
                          (k * 7 + operand.buffer) % (2 * size) - size);
    return operand;
}

GO_TEST_EACH(gathers_pick_along_any_axis, 3 * 3 * 3)
{
    const int form = i % 3, axis = i / 3 % 3;
    const go_type index_type = { GO_I64, i / 9, { 4, 3 } };
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_weight(body, GO_TYPE(form ? GO_F32 : GO_I64, 5, 6, 19)),
                              indices(body, &index_type, 5) };
    go_body_anchor(body, GO_OP_GATHER, GO_ATTRS(axis), in, 2);
    finish(body, form);
}

GO_TEST_EACH(elements_are_picked_along_any_axis, 3 * 3)
{
    const int form = i % 3, axis = i / 3;
    const go_type *type = GO_TYPE(form ? GO_F32 : GO_I64, 5, 6, 19);
    go_type index_type = *GO_TYPE(GO_I64, 4, 6, 17);
    index_type.dim[axis] = 23;
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_input(body, type, GO_ROW_MAJOR),
                              indices(body, &index_type, type->dim[axis]) };
    go_body_anchor(body, GO_OP_GATHER_ELEMENTS, GO_ATTRS(axis), in, 2);
    finish(body, form);
}

/* Rows are shorter and longer than a tile, and run along the indices or across them. */
GO_TEST_EACH(the_taps_of_an_interpolation_are_one_chain, 3 * 2 * 2)
{
    const int taps = 2 + i % 3;
    const go_order order = i / 3 % 2 ? GO_CHANNELS_LAST : GO_ROW_MAJOR;
    const int64_t length = i / 6 ? 3100 : 33;
    go_body *body = go_body_new(arena);
    const go_operand x = go_body_input(body, GO_SHAPE(2, 5, 3, 9), order);
    go_operand sum;
    for (int tap = 0; tap < taps; tap++) {
        if (tap)
            sum = go_body_hand_on(body, order);
        const go_operand in[] = { x, indices(body, GO_TYPE(GO_I64, length), 9) };
        int y = go_body_anchor(body, GO_OP_GATHER, GO_ATTRS(3), in, 2);
        if (tap || taps > 2)
            y = go_body_op(body, GO_OP_MUL, y,
                           go_body_load(body, go_body_weight(body, GO_SHAPE(length))));
        if (tap)
            go_body_op(body, GO_OP_SUB, go_body_load(body, sum), y);
    }
    go_body_store(body, order);
    go_test_cpu_body(body, "indexed-copy+indexed-copy", 1e-6);
}

GO_TEST_EACH(pads_fill_in_every_mode, 4 * 3)
{
    const go_type scalar = { i % 3 ? GO_F32 : GO_U8 };
    go_body *body = go_body_new(arena);
    const go_operand in[] = { go_body_input(body, GO_TYPE(scalar.dtype, 1, 3, 4, 18),
                                            GO_CHANNELS_LAST),
                              go_body_weight(body, &scalar) };
    go_body_anchor(body, GO_OP_PAD, GO_ATTRS(i / 3, 1, 2, 0, 3, 0, 1, 9, 2), in, 2);
    finish(body, i % 3);
}

/* Every half; and the floats halfway to the next, and on either side of that. */
GO_TEST_EACH(casts_to_and_from_halves_are_the_references, 4)
{
    const go_dtype half = i % 2 ? GO_F16 : GO_BF16;
    const bool widens = i / 2;
    go_body *body = go_body_new(arena);
    const go_type *shape = GO_SHAPE(4 * 65536 + 3);
    go_body_domain(body, shape, 0);
    const int x = go_body_load(body, go_body_input(body, shape, GO_ROW_MAJOR));
    float *floats = body->data.at[0].data;
    for (int bits = 0; bits < 65536; bits++, floats += 4) {
        const double own = go_half_to_real(half, (uint16_t)bits);
        const double next = go_half_to_real(half, (uint16_t)(bits + 1));
        const double before = go_half_to_real(half, (uint16_t)(bits - 1));
        floats[0] = (float)own;
        floats[1] = (float)(own + (isinf(next) ? own - before : next - own) / 2);
        floats[2] = nextafterf(floats[1], 0);
        floats[3] = nextafterf(floats[1], 2 * floats[1]);
    }
    floats[0] = FLT_MAX;
    const int narrow = go_body_cast(body, x, half);
    if (widens)
        go_body_cast(body, narrow, GO_F32);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "vector-map", 0);
}
