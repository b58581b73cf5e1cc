/* The reference against answers worked out by other means. */
#include <math.h>

#include "base/number.h"
#include "graph/element.h"
#include "graph/evaluate.h"
#include "support/test.h"

#define VALUES(...) (const double[]){ __VA_ARGS__ }, GO_COUNT(((const double[]){ __VA_ARGS__ }))

static go_id tensor(go_graph *graph, go_type type, const double *values, int count)
{
    go_tensor made = go_tensor_new(graph->arena, &type);
    go_store_reals(&made, 0, count, values);
    return go_const(graph, &type, made.data);
}

static go_id list(go_graph *graph, go_dtype dtype, const double *values, int count)
{
    return tensor(graph, (go_type){ dtype, 1, { count } }, values, count);
}

static go_id random_tensor(go_graph *graph, go_type type)
{
    go_tensor made = go_tensor_new(graph->arena, &type);
    go_tensor_randomise(&made, (uint64_t)graph->nodes.count);
    return go_const(graph, &type, made.data);
}

static void assert_values(go_graph *graph, go_id id, const double *want, int count)
{
    const go_tensor *got = go_graph_value(graph, id);
    ck_assert_int_eq(go_type_count(&got->type), count);
    for (int i = 0; i < count; i++) {
        const double value = go_tensor_real(got, i);
        ck_assert_msg(value == want[i] || (isnan(value) && isnan(want[i])), "%s[%d] is %g, not %g",
                      go_ops[go_node_of(graph, id)->op].name, i, value, want[i]);
    }
}

GO_TEST_EACH(halves_round_to_nearest_even, 2)
{
    const go_dtype dtype = i ? GO_BF16 : GO_F16;
    const uint16_t infinity = go_half_from_real(dtype, INFINITY);
    int wrong = 0;
    for (uint16_t bits = 0; bits + 1 < infinity; bits++) {
        const double value = go_half_to_real(dtype, bits);
        const double middle = (value + go_half_to_real(dtype, bits + 1)) / 2;
        wrong += go_half_from_real(dtype, -value) != (bits | 0x8000);
        wrong += go_half_from_real(dtype, middle) != bits + bits % 2;
        wrong += go_half_from_real(dtype, nextafter(middle, 0)) != bits;
        wrong += go_half_from_real(dtype, nextafter(middle, INFINITY)) != bits + 1;
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_eq(go_half_from_real(dtype, 1), i ? 0x3f80 : 0x3c00);
    ck_assert_int_eq(go_half_from_real(dtype, 1e39), infinity);
    ck_assert(isnan(go_half_to_real(dtype, go_half_from_real(dtype, NAN))));
}

GO_TEST(integer_maps_wrap_and_round_as_stated)
{
    go_graph *g = go_graph_new(arena);
    const go_id a = list(g, GO_I8, VALUES(-7, 7, -128)), b = list(g, GO_I8, VALUES(2, -2, -1));
    assert_values(g, go_binary(g, GO_OP_DIV, a, b), VALUES(-3, -3, -128));
    assert_values(g, go_binary(g, GO_OP_MOD, a, b), VALUES(1, -1, 0));
    assert_values(g, go_binary(g, GO_OP_FMOD, a, b), VALUES(-1, 1, 0));
    assert_values(g, go_binary(g, GO_OP_ADD, a, b), VALUES(-5, 5, 127));
    assert_values(g, go_binary(g, GO_OP_POW, a, b), VALUES(49, 0, 0));
    const go_id huge = list(g, GO_U64, VALUES(0x1p63, 1));
    assert_values(g, go_binary(g, GO_OP_LT, go_scalar(g, GO_U64, 2), huge), VALUES(1, 0));
    assert_values(g, go_cast(g, huge, GO_F32), VALUES(0x1p63, 1));
    assert_values(g, go_cast(g, list(g, GO_F32, VALUES(0.5, 0, NAN)), GO_BOOL), VALUES(1, 0, 1));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "division by zero",
                    go_graph_value(g, go_binary(g, GO_OP_DIV, a, go_scalar(g, GO_I8, 0))));
}

GO_TEST(maps_broadcast_and_pass_nan_on)
{
    go_graph *g = go_graph_new(arena);
    const go_id row = list(g, GO_F32, VALUES(1, 2, NAN, -4, 5));
    const go_id column = tensor(g, (go_type){ GO_F32, 2, { 2, 1 } }, VALUES(2, 10));
    assert_values(g, go_binary(g, GO_OP_SUB, column, row),
                  VALUES(1, 0, NAN, 6, -3, 9, 8, NAN, 14, 5));
    assert_values(g, go_binary(g, GO_OP_MIN, row, column),
                  VALUES(1, 2, NAN, -4, 2, 1, 2, NAN, -4, 5));
    assert_values(g, go_unary(g, GO_OP_RELU, row), VALUES(1, 2, NAN, 0, 5));
    assert_values(g, go_reduce(g, GO_OP_REDUCE_MAX, row, 1), VALUES(NAN));
}

GO_TEST(reductions_keep_their_axes)
{
    go_graph *g = go_graph_new(arena);
    const go_id x = tensor(g, (go_type){ GO_I32, 2, { 2, 3 } }, VALUES(1, 2, 4, -4, -5, -7));
    assert_values(g, go_reduce(g, GO_OP_REDUCE_PROD, x, 1), VALUES(-4, -10, -28));
    assert_values(g, go_reduce(g, GO_OP_REDUCE_MEAN, x, 2), VALUES(2, -5));
    assert_values(g, go_reduce(g, GO_OP_REDUCE_MAX, x, 2), VALUES(4, -4));
    const go_id none = go_slice_axis(g, x, (go_slice){ 1, 0, 1, 0 });
    assert_values(g, go_reduce(g, GO_OP_REDUCE_MIN, none, 3), VALUES(INT32_MAX));
}

GO_TEST(pad_gather_and_concat_move_elements)
{
    go_graph *g = go_graph_new(arena);
    go_id in[] = { list(g, GO_I16, VALUES(1, 2, 3)), go_scalar(g, GO_I16, 9) };
    const double want[][8] = { { 9, 9, 9, 9, 1, 2, 3, 9 },
                               { 1, 2, 3, 2, 1, 2, 3, 2 },
                               { 1, 1, 1, 1, 1, 2, 3, 3 },
                               { 3, 1, 2, 3, 1, 2, 3, 1 } };
    for (int mode = 0; mode < 4; mode++)
        assert_values(g, go_emit(g, GO_OP_PAD, GO_ATTRS(mode, 4, 1), in, 2), want[mode], 8);
    in[1] = list(g, GO_I64, VALUES(-1, 0));
    in[1] = go_emit(g, GO_OP_GATHER, GO_ATTRS(0), in, 2);
    assert_values(g, go_concat(g, in, 2, 0), VALUES(1, 2, 3, 3, 1));
    in[1] = list(g, GO_I64, VALUES(3));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "index 3",
                    go_graph_value(g, go_emit(g, GO_OP_GATHER, GO_ATTRS(0), in, 2)));
}

static go_id random_view(go_graph *g, go_id x, uint64_t *seed)
{
    static const int64_t perms[][3] = { { 1, 0, 2 }, { 2, 0, 1 }, { 0, 2, 1 } };
    const go_dim *dim = go_type_of(g, x)->dim;
    const int64_t axis = (int64_t)(go_random(seed) % 3), *p = perms[axis];
    switch (go_random(seed) % 4) {
    case 0:
        return go_transpose(g, x, p);
    case 1:
        return go_reshape(g, x, (go_dim[]){ dim[p[0]], dim[p[1]], dim[p[2]] }, 3);
    case 2:
        return go_reshape(g, x, (go_dim[]){ dim[0] * dim[1], 1, dim[2] }, 3);
    default:
        return go_slice_axis(g, x, (go_slice){ axis, dim[axis] - 1, -2, (dim[axis] + 1) / 2 });
    }
}

GO_TEST_EACH(a_chain_of_views_equals_its_steps, 30)
{
    const go_type type = { GO_F32, 3, { 6, 20, 18 } };
    go_tensor weights = go_tensor_new(arena, &type);
    go_tensor_randomise(&weights, 1);
    char *unaligned = (char *)go_alloc_data(arena, go_type_bytes(&type) + 1) + 1;
    memcpy(unaligned, weights.data, go_type_bytes(&type));
    const go_tensor *results[2];
    for (int stepwise = 0; stepwise < 2; stepwise++) {
        go_graph *g = go_graph_new(arena);
        go_id x = go_const_borrowed(g, &type, unaligned, false);
        uint64_t seed = (uint64_t)i;
        for (int n = 0; n < 6; n++) {
            x = random_view(g, x, &seed);
            x = stepwise ? go_binary(g, GO_OP_MUL, x, go_scalar(g, GO_F32, 1)) : x;
        }
        results[stepwise] = go_graph_value(g, x);
    }
    ck_assert_double_eq(go_tensor_error(results[0], results[1]), 0);
}

GO_TEST_EACH(matmul_is_a_sum_of_products, 2)
{
    go_graph *g = go_graph_new(arena);
    const go_dtype dtype = i ? GO_I32 : GO_F64;
    const go_id a = random_tensor(g, (go_type){ dtype, 4, { 2, 1, 5, 7 } });
    const go_id b = random_tensor(g, (go_type){ dtype, 3, { 3, 7, 11 } });
    const go_id products = go_binary(g, GO_OP_MUL, go_reshape(g, a, (go_dim[]){ 2, 1, 5, 7, 1 }, 5),
                                     go_reshape(g, b, (go_dim[]){ 3, 1, 7, 11 }, 4));
    const go_id sums = go_reshape(g, go_reduce(g, GO_OP_REDUCE_SUM, products, 1 << 3),
                                  (go_dim[]){ 2, 3, 5, 11 }, 4);
    ck_assert_double_le(go_tensor_error(go_graph_value(g, go_binary(g, GO_OP_MATMUL, a, b)),
                                        go_graph_value(g, sums)),
                        1e-14);
}

GO_TEST(windows_slide_over_padding)
{
    go_graph *g = go_graph_new(arena);
    const go_id in[] = { tensor(g, (go_type){ GO_F32, 3, { 1, 1, 5 } }, VALUES(-1, -2, 6, 4, 5)),
                         tensor(g, (go_type){ GO_F32, 3, { 1, 1, 3 } }, VALUES(1, 10, 100)) };
    go_window window = { 1, 1, { 3 }, { 2 }, { 1 }, { 1 }, { 0 } };
    const go_attrs attrs = GO_ATTRS_OF(&window);
    assert_values(g, go_emit(g, GO_OP_CONV, attrs, in, 2), VALUES(-210, 458));
    window.ceil_mode = 1;
    assert_values(g, go_emit(g, GO_OP_MAX_POOL, attrs, in, 1), VALUES(-1, 6, 5));
    window.count_pad = 1;
    assert_values(g, go_emit(g, GO_OP_AVG_POOL, attrs, in, 1), VALUES(-1, 8.0F / 3, 4.5));
}

static double dot(go_graph *g, go_id a, go_id b)
{
    double sum = NAN;
    go_graph_scalar(g, go_reduce(g, GO_OP_REDUCE_SUM, go_binary(g, GO_OP_MUL, a, b), 15), &sum);
    return sum;
}

GO_TEST(conv_transpose_is_the_adjoint_of_conv)
{
    go_graph *g = go_graph_new(arena);
    const go_window window = { 2, 2, { 3, 2 }, { 2, 1 }, { 1, 2 }, { 1, 0 }, { 1, 2 } };
    const go_id x = random_tensor(g, (go_type){ GO_F64, 4, { 2, 4, 7, 5 } });
    const go_id w = random_tensor(g, (go_type){ GO_F64, 4, { 6, 2, 3, 2 } });
    const go_id forth = go_emit(g, GO_OP_CONV, GO_ATTRS_OF(&window), (go_id[]){ x, w }, 2);
    const go_id y = random_tensor(g, *go_type_of(g, forth));
    const go_id back = go_emit(g, GO_OP_CONV_TRANSPOSE, GO_ATTRS_OF(&window), (go_id[]){ y, w }, 2);
    ck_assert_double_eq_tol(dot(g, forth, y), dot(g, x, back), 1e-12);
}
