/* Recurrences against the reference. */
#include <math.h>

#include "graph/recurrence.h"
#include "support/cpu.h"

static const go_recurrence cells[] = {
    { GO_RNN, .backwards = true },
    { GO_GRU, .has_lengths = true },
    { GO_GRU, .linear = true, .has_extra = true },
    { GO_LSTM },
    { GO_LSTM, .has_extra = true, .has_lengths = true, .coupled = true },
};

/* Every number of rows in a tile, and units under, at and over a chunk of each instruction set. */
static const go_recur_shape shapes[] = {
    { 1, 1, 1, 1 },  { 4, 1, 2, 131 }, { 3, 2, 1, 64 },  { 2, 3, 2, 17 },
    { 3, 9, 1, 33 }, { 4, 6, 2, 15 },  { 3, 13, 1, 65 },
};

static go_recurrence with_usual_activations(go_recurrence cell)
{
    cell.clip = go_bits_of(INFINITY);
    for (int d = 0; d < GO_MAX_DIRECTIONS; d++)
        for (int k = cell.gates != GO_RNN; k < GO_MAX_ACTIVATIONS; k++)
            cell.activation[d][k].function = GO_GATE_TANH;
    return cell;
}

static go_body *body_of(go_arena *arena, const go_recurrence *cell, go_recur_shape n, bool varies)
{
    go_body *body = go_body_new(arena);
    body->weights_vary = varies;
    const int64_t width = cell->gates * n.hidden, extra = cell->gates == GO_LSTM ? 3 : 1;
    go_operand in[GO_N_RECUR_OPERANDS];
    in[GO_RECUR_INPUTS] =
        go_body_input(body, GO_SHAPE(n.steps, n.batch, n.directions, width), GO_ROW_MAJOR);
    in[GO_RECUR_WEIGHTS] = go_body_weight(body, GO_SHAPE(n.directions, n.hidden, width));
    in[GO_RECUR_H] = go_body_input(body, GO_SHAPE(n.directions, n.batch, n.hidden), GO_ROW_MAJOR);
    in[GO_RECUR_C] =
        go_body_input(body, GO_SHAPE(n.directions, n.batch, n.hidden), GO_CHANNELS_LAST);
    in[GO_RECUR_EXTRA] = go_body_weight(body, GO_SHAPE(n.directions, extra * n.hidden));
    in[GO_RECUR_LENGTHS] = go_body_input(body, GO_TYPE(GO_I32, n.batch), GO_ROW_MAJOR);
    /* Small weights keep one step's rounding from growing in the next. */
    go_tensor *weights = &body->data.at[in[GO_RECUR_WEIGHTS].buffer];
    for (int64_t k = 0; k < go_type_count(&weights->type); k++)
        go_tensor_set_real(weights, k, go_tensor_real(weights, k) / sqrt((double)n.hidden));
    for (int64_t item = 0; item < n.batch; item++)
        go_tensor_set_int(&body->data.at[in[GO_RECUR_LENGTHS].buffer], item,
                          (item + 2) % (n.steps + 1));
    go_body_anchor(body, GO_OP_RECUR, GO_ATTRS_OF(cell), in, GO_COUNT(in));
    go_body_store(body, GO_ROW_MAJOR);
    return body;
}

GO_TEST_EACH(each_cell_runs_at_each_shape, GO_COUNT(cells) * GO_COUNT(shapes))
{
    const go_recurrence cell = with_usual_activations(cells[i % GO_COUNT(cells)]);
    go_test_cpu_body(body_of(arena, &cell, shapes[i / GO_COUNT(cells)], i % 2), "rolled", 5e-6);
}

GO_TEST_EACH(any_grid_gives_the_same_bits_in_any_order, GO_COUNT(cells))
{
    const go_recurrence cell = with_usual_activations(cells[i]);
    go_test_cpu_grids(body_of(arena, &cell, (go_recur_shape){ 3, 5, 2, 130 }, false),
                      go_isa_chosen(), 5e-6);
}

GO_TEST_EACH(each_direction_has_its_own_activation, GO_N_GATE_FUNCTIONS)
{
    go_recurrence cell = { GO_RNN, .clip = go_bits_of(1.5F) };
    cell.activation[1][0] = (go_activation){ i, go_bits_of(0.7F), go_bits_of(0.4F) };
    go_test_cpu_body(body_of(arena, &cell, (go_recur_shape){ 2, 2, 2, 19 }, false), "rolled", 5e-6);
}

/* After one step nothing hangs on the last bit of what is rounded. */
GO_TEST(a_state_is_rounded_by_the_range_of_the_whole_batch)
{
    const go_recurrence cell = with_usual_activations((go_recurrence){ GO_LSTM, .rounds = true });
    const go_body *body = body_of(arena, &cell, (go_recur_shape){ 1, 7, 2, 70 }, false);
    go_test_cpu_body(body, "rolled", 5e-6);
    go_test_cpu_grids(body, go_isa_chosen(), 5e-6);
}

GO_TEST_EACH(a_nan_stays_in_its_item_and_direction, GO_COUNT(cells))
{
    const go_recurrence cell = with_usual_activations(cells[i]);
    go_body *body = body_of(arena, &cell, (go_recur_shape){ 3, 3, 2, 20 }, false);
    const int64_t second_step = cell.gates * 3 * 2 * 20;
    go_tensor_set_real(&body->data.at[body->kernel.stage[0]->operand->buffer], second_step, NAN);
    go_test_cpu_body(body, "rolled", 5e-6);
}
