#include "support/cpu.h"

static const double tolerance = 1e-5;

static void view(go_operand *operand, go_op op, go_attrs attrs, const go_type *type)
{
    ck_assert(go_access_view(&operand->access, op, attrs));
    operand->type = *type;
}

static go_operand operand_of(go_body *body, const go_type *type, bool constant)
{
    return constant ? go_body_weight(body, type) : go_body_input(body, type, GO_ROW_MAJOR);
}

static go_operand matrix(go_body *body, int64_t rows, int64_t columns, bool constant,
                         bool transposed)
{
    if (!transposed)
        return operand_of(body, GO_SHAPE(rows, columns), constant);
    go_operand operand = operand_of(body, GO_SHAPE(columns, rows), constant);
    view(&operand, GO_OP_TRANSPOSE, GO_ATTRS(1, 0), GO_SHAPE(rows, columns));
    return operand;
}

static int multiply(go_body *body, go_operand a, go_operand b)
{
    return go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, (go_operand[]){ a, b }, 2);
}

static int add_operand(go_body *body, int x, const go_type *type, bool constant)
{
    return go_body_op(body, GO_OP_ADD, x, go_body_load(body, operand_of(body, type, constant)));
}

/* Every height of tile meets every width, whole and partly filled. */
GO_TEST_EACH(every_tile_is_right, 10)
{
    static const int64_t widths[] = { 1, 4, 7, 16, 17, 32, 45, 64, 67 };
    for (int j = 0; j < GO_COUNT(widths); j++) {
        go_body *body = go_body_new(arena);
        const int64_t m = i + 1, k = 2 + j % 3, n = widths[j];
        int x = multiply(body, matrix(body, m, k, false, false), matrix(body, k, n, true, false));
        x = add_operand(body, add_operand(body, x, GO_SHAPE(n), true), GO_SHAPE(m, n), false);
        x = go_body_op(body, GO_OP_MAX, x, go_body_const(body, -1));
        go_body_op(body, GO_OP_MIN, x, go_body_const(body, 2));
        go_body_store(body, GO_ROW_MAJOR);
        go_test_cpu_body(body, m <= 4 ? "few-rows" : "direct", tolerance);
    }
}

GO_TEST_EACH(either_operand_may_be_constant_or_transposed, 16)
{
    go_body *body = go_body_new(arena);
    multiply(body, matrix(body, 23, 70, i & 1, i & 2), matrix(body, 70, 83, i & 4, i & 8));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "direct", tolerance);
}

GO_TEST_EACH(a_long_sum_is_done_in_stretches, 4)
{
    go_body *body = go_body_new(arena);
    int x =
        multiply(body, matrix(body, 13, 2101, false, false), matrix(body, 2101, 70, i & 1, false));
    x = add_operand(body, x, GO_SHAPE(70), true);
    if (i & 2)
        go_body_gelu(body, x);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "direct", tolerance);
}

GO_TEST_EACH(many_rows_are_done_in_blocks, 2)
{
    go_body *body = go_body_new(arena);
    const int x =
        multiply(body, matrix(body, 1301, 9, false, false), matrix(body, 9, 70, i, false));
    go_body_unary(body, GO_OP_TANH, add_operand(body, x, GO_SHAPE(1301, 1), false));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "direct", tolerance);
}

/* Each of two leading axes is in A, in B, or in both. */
GO_TEST_EACH(leading_axes_broadcast, 18)
{
    go_body *body = go_body_new(arena);
    const int outer = i % 3, inner = i / 3 % 3;
    multiply(body, operand_of(body, GO_SHAPE(outer == 0 ? 1 : 2, inner == 0 ? 1 : 3, 7, 5), false),
             operand_of(body, GO_SHAPE(outer == 1 ? 1 : 2, inner == 1 ? 1 : 3, 5, 19), i >= 9));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "direct", tolerance);
}

GO_TEST(heads_are_split_and_joined_by_accesses)
{
    go_body *body = go_body_new(arena);
    go_operand a = operand_of(body, GO_SHAPE(2, 3, 11, 8), false);
    view(&a, GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1, 3), GO_SHAPE(2, 11, 3, 8));
    view(&a, GO_OP_RESHAPE, GO_ATTRS(2, 11, 24), GO_SHAPE(2, 11, 24));
    go_operand out = go_body_output(body, GO_SHAPE(2, 5, 11, 8), GO_ROW_MAJOR);
    view(&out, GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1, 3), GO_SHAPE(2, 11, 5, 8));
    view(&out, GO_OP_RESHAPE, GO_ATTRS(2, 11, 40), GO_SHAPE(2, 11, 40));
    add_operand(body, multiply(body, a, matrix(body, 24, 40, true, true)), GO_SHAPE(40), true);
    go_body_store_to(body, out);
    go_test_cpu_body(body, "direct", tolerance);
}

GO_TEST_EACH(operands_may_be_strided_backwards, 2)
{
    go_body *body = go_body_new(arena);
    go_operand a = matrix(body, 9, 41, false, false), b = matrix(body, 20, 63, i, false);
    view(&a, GO_OP_SLICE, GO_ATTRS(1, 39, -2, 20), GO_SHAPE(9, 20));
    view(&b, GO_OP_SLICE, GO_ATTRS(1, 62, -3, 21), GO_SHAPE(20, 21));
    multiply(body, a, b);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "direct", tolerance);
}

GO_TEST(a_nan_reaches_its_row_and_no_other)
{
    go_body *body = go_body_new(arena);
    const go_operand a = matrix(body, 8, 5, false, false);
    go_tensor_set_real(&body->data.at[a.buffer], 12, __builtin_nan(""));
    go_body_unary(body, GO_OP_RELU, multiply(body, a, matrix(body, 5, 21, true, false)));
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_body(body, "direct", tolerance);
}
