/* Every family of kernels on a team of threads: any grid gives the right answer, and the same bits
 * whichever thread takes which task. The sizes are small, for ThreadSanitizer's sake. */
#include <math.h>

#include "backends/cpu/runtime/grid.h"
#include "support/cpu.h"

static const double tolerance = 2e-5;

static void check(const go_body *body)
{
    go_test_cpu_grids(body, go_isa_of(go_features_here()), tolerance);
}

GO_TEST(a_cut_covers_everything_in_nearly_equal_parts)
{
    static const int64_t counts[] = { 0, 1, 7, 64, 1000003, INT64_MAX };
    for (int k = 0; k < GO_COUNT(counts); k++)
        for (int64_t n_parts = 1; n_parts < 70; n_parts += 3) {
            bool even = go_cut(counts[k], n_parts, 0) == 0;
            for (int64_t j = 0; j < n_parts; j++) {
                const int64_t size =
                    go_cut(counts[k], n_parts, j + 1) - go_cut(counts[k], n_parts, j);
                even &= size == counts[k] / n_parts || size == go_ceil_div(counts[k], n_parts);
            }
            ck_assert(even && go_cut(counts[k], n_parts, n_parts) == counts[k]);
        }
}

static go_operand matrix(go_body *body, int64_t batches, int64_t rows, int64_t columns,
                         bool constant, bool transposed)
{
    const go_type *type = GO_SHAPE(batches, rows, columns);
    const go_type *stored = transposed ? GO_SHAPE(batches, columns, rows) : type;
    go_operand operand =
        constant ? go_body_weight(body, stored) : go_body_input(body, stored, GO_ROW_MAJOR);
    ck_assert(!transposed || go_access_view(&operand.access, GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1)));
    operand.type = *type;
    return operand;
}

/* A bias, a residual and a clamp, which must each be applied once however the sum is split; and
 * perhaps a program after them. */
static void finish(go_body *body, int x, const go_type *bias, go_order order, bool program)
{
    x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, go_body_weight(body, bias)));
    x = go_body_op(body, GO_OP_ADD, x,
                   go_body_load(body, go_body_input(body, &body->stage->domain, order)));
    x = go_body_unary(body, GO_OP_RELU, x);
    if (program)
        go_body_gelu(body, x);
    go_body_store(body, order);
}

GO_TEST_EACH(a_matmul_may_be_cut_along_any_axis, 8)
{
    go_body *body = go_body_new(arena);
    const int64_t batches = i & 4 ? 2 : 1, rows = i == 0 ? 1 : 14, depth = i == 1 ? 2700 : 470;
    const go_operand in[] = { matrix(body, batches, rows, depth, false, i % 3 == 2),
                              matrix(body, batches, depth, 70, !(i & 1), i & 2) };
    finish(body, go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2), GO_SHAPE(70), GO_ROW_MAJOR,
           i & 2);
    check(body);
}

GO_TEST_EACH(a_split_sum_is_joined_on_every_instruction_set, GO_N_ISAS)
{
    if (!go_isa_available((go_isa)i))
        go_test_skip("this processor lacks the instruction set");
    go_body *body = go_body_new(arena);
    const go_operand in[] = { matrix(body, 1, 3, 400, false, false),
                              matrix(body, 1, 400, 83, true, false) };
    go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_grids(body, (go_isa)i, tolerance);
}

/* Such sums are exact, in whatever parts they are made. */
GO_TEST(a_split_sum_of_whole_numbers_is_exact)
{
    go_body *body = go_body_new(arena);
    const go_operand in[] = { matrix(body, 1, 5, 3000, false, false),
                              matrix(body, 1, 3000, 20, true, false) };
    for (const go_tensor *t = body->data.at; t < body->data.at + body->data.count; t++)
        for (int64_t k = 0; k < go_type_count(&t->type); k++)
            ((float *)t->data)[k] = rintf(((float *)t->data)[k] * 40);
    go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
    go_body_store(body, GO_ROW_MAJOR);
    go_test_cpu_grids(body, go_isa_of(go_features_here()), 0);
}

static const struct {
    int64_t images, channels, side, columns, kernel, stride, groups;
    go_order order;
    bool hole; /* A NaN, whose tiles the guard leaves to the direct algorithm. */
    bool weights_vary;
} convolutions[] = {
    { 1, 50, 7, 70, 3, 1, 1, GO_CHANNELS_LAST },
    { 2, 20, 9, 24, 3, 1, 1, GO_CHANNELS_LAST, true },
    { 1, 20, 9, 70, 3, 1, 1, GO_CHANNELS_LAST, true, true },
    { 2, 3, 20, 20, 7, 2, 1, GO_ROW_MAJOR },
    { 1, 150, 5, 20, 3, 2, 1, GO_CHANNELS_LAST, false, true },
    { 1, 80, 5, 40, 3, 1, 2, GO_CHANNELS_LAST },
    { 1, 64, 6, 64, 3, 1, 16, GO_CHANNELS_LAST },
    { 2, 70, 9, 70, 3, 1, 70, GO_CHANNELS_LAST },
};

GO_TEST_EACH(a_convolution_may_be_cut_along_any_axis, GO_COUNT(convolutions))
{
    go_body *body = go_body_new(arena);
    const int64_t channels = convolutions[i].channels, side = convolutions[i].side;
    const int64_t kernel = convolutions[i].kernel, columns = convolutions[i].columns;
    const go_window window =
        go_body_window(kernel, convolutions[i].stride, kernel / 2, convolutions[i].groups);
    const go_type *weights = GO_SHAPE(columns, channels / window.groups, kernel, kernel);
    const go_operand in[] = { go_body_input(body,
                                            GO_SHAPE(convolutions[i].images, channels, side, side),
                                            convolutions[i].order),
                              convolutions[i].weights_vary
                                  ? go_body_input(body, weights, GO_ROW_MAJOR)
                                  : go_body_weight(body, weights) };
    if (convolutions[i].hole)
        go_tensor_set_real(&body->data.at[in[0].buffer], 3, NAN);
    finish(body, go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2),
           GO_SHAPE(columns, 1, 1), GO_CHANNELS_LAST, i % 2);
    check(body);
}

GO_TEST(the_phases_of_a_transposed_convolution_share_a_grid)
{
    go_body *body = go_body_new(arena);
    const go_window window = go_body_window(3, 2, 1, 1);
    const go_operand in[] = { go_body_input(body, GO_SHAPE(1, 100, 4, 4), GO_CHANNELS_LAST),
                              go_body_weight(body, GO_SHAPE(100, 20, 3, 3)) };
    go_body_anchor(body, GO_OP_CONV_TRANSPOSE, GO_ATTRS_OF(&window), in, 2);
    go_body_store(body, GO_CHANNELS_LAST);
    check(body);
}

GO_TEST(a_chain_may_be_cut_anywhere)
{
    go_body *body = go_body_new(arena);
    go_operand in[] = { matrix(body, 2, 20, 16, false, false),
                        matrix(body, 2, 16, 30, false, true) };
    go_body_unary(body, GO_OP_TANH, go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2));
    in[0] = go_body_hand_on(body, GO_ROW_MAJOR);
    in[1] = matrix(body, 2, 30, 16, false, false);
    go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
    go_body_store(body, GO_ROW_MAJOR);
    check(body);
}

/* Along one long row, along two, and down a tall band; normalised, or summed. */
GO_TEST_EACH(a_reduction_may_be_split, 6)
{
    static const int64_t shapes[][3] = { { 1, 9001, 2 }, { 2, 8500, 2 }, { 200, 40, 1 } };
    const int64_t *shape = shapes[i / 2];
    go_body *body = go_body_new(arena);
    go_type type = *GO_SHAPE(shape[0], shape[1]);
    go_body_domain(body, &type, (uint32_t)shape[2]);
    const int x = go_body_load(body, go_body_input(body, &type, GO_ROW_MAJOR));
    if (i % 2) {
        go_body_normalise(body, x);
    } else {
        go_body_unary(body, GO_OP_REDUCE_SUM, go_body_unary(body, GO_OP_ABS, x));
        type.dim[shape[2] / 2] = 1;
    }
    go_body_store_to(body, go_body_output(body, &type, GO_ROW_MAJOR));
    check(body);
}
