/* Attention on the tensor cores. */
#include "backends/cuda/attention.h"
#include "backends/cuda/chunks.h"
#include "base/number.h"

#define MOST_SUMS 160 /* That one thread holds, of scores and of results. */

/* The variant picks the warps to a block, and the keys to a step. */
static const int warp_choices[] = { 1, 2, 4, 8 };
static const int key_choices[] = { 16, 32, 64, 80, 128 };

static bool form_of(const go_kernel *body, go_cuda_attention_form *form, go_dtype *dtype)
{
    if (!go_cuda_attention_of(body, form))
        return false;
    *dtype = go_cuda_operand_type(body->stage[0]);
    if (go_cuda_operand_type(body->stage[2]) != *dtype)
        *dtype = GO_F32;
    go_cuda_chunk_side(&form->scores, &form->scores.operand[0], *dtype, true);
    go_cuda_chunk_side(&form->scores, &form->scores.operand[1], *dtype, true);
    go_cuda_chunk_side(&form->result, &form->result.operand[1], *dtype, false);
    return form->scores.depth <= 1024 && form->result.columns->extent <= 1024;
}

static int width_of(const go_cuda_product *product)
{
    return product->columns->extent % 2 ? 1 : 2;
}

static double chunk_instructions(const go_cuda_side *side)
{
    return side->copied ? 5 : 8 * go_cuda_side_instructions(side);
}

static void list_attention(const go_kernel *body, go_cuda_launches *launches)
{
    go_cuda_attention_form form;
    go_dtype dtype;
    if (!form_of(body, &form, &dtype))
        return;
    const go_cuda_side *queries = form.scores.rows, *keys = form.scores.columns,
                       *values = form.result.columns;
    const int item_bytes = (int)go_dtype_bytes(dtype),
              columns = (int)go_round_up(values->extent, 16);
    const int key_bytes = (int)go_round_up(form.scores.depth * item_bytes, 32),
              value_bytes = columns * item_bytes;
    go_cuda_space rows = go_cuda_score_space(form.row), scores = form.scores.result,
                  result = form.result.result;
    rows.width = scores.width = width_of(&form.scores);
    result.width = width_of(&form.result);
    go_cuda_launch score = { 0 }, finish = { 0 };
    /* Only the logits' part of the row's program runs as it is written. */
    go_stage logits = *form.row;
    logits.n_instrs = form.logit + 1;
    go_cuda_add_program_work(&score, body->stage[0], &scores, GO_CUDA_COLUMNS, 1.0 / rows.width,
                             -1);
    go_cuda_add_program_work(&score, &logits, &rows, 1, 1.0 / rows.width, -1);
    go_cuda_add_program_work(&finish, body->stage[2], &result, GO_CUDA_COLUMNS,
                             columns / 2.0 / result.width, -1);

    for (int variant = 0; variant < GO_COUNT(warp_choices) * GO_COUNT(key_choices); variant++) {
        const int threads = 32 * warp_choices[variant / GO_COUNT(key_choices)], m = threads / 2;
        const int count = key_choices[variant % GO_COUNT(key_choices)];
        if ((count + columns) / 2 > MOST_SUMS || m > 2 * go_max(8, queries->extent) ||
            count > 2 * go_max(8, keys->extent))
            continue;
        const int64_t blocks = form.scores.batches * go_ceil_div(queries->extent, m);
        const double steps = (double)go_ceil_div(keys->extent, count);
        const double moving =
            count *
            (key_bytes * chunk_instructions(keys) + value_bytes * chunk_instructions(values)) /
            GO_CUDA_CHUNK_BYTES / threads;
        const double multiplying =
            count * (key_bytes + value_bytes) / 256.0 * (dtype == GO_F32 ? 5 : 2.5);
        const bool copied = keys->copied && values->copied;
        go_cuda_add_launch(
            launches,
            (go_cuda_launch){
                .variant = variant,
                .blocks = blocks,
                .threads = threads,
                .shared_bytes = m * (key_bytes + GO_CUDA_CHUNK_BYTES) +
                                (steps > 1 ? 2 : 1) * count *
                                    (key_bytes + value_bytes + 2 * GO_CUDA_CHUNK_BYTES),
                .least_arch = 80,
                .operand = dtype,
                .tensor_flops = 2 * steps * m * count * (key_bytes + value_bytes) / item_bytes,
                .registers = 48 + (count + columns) / 2,
                .instructions = 100 + finish.instructions +
                                steps * (40 + moving + multiplying + columns / 2.0 +
                                         count / 2.0 * (6 + score.instructions)),
                .waits = 2 + steps * (copied ? 0.5 : 3),
                .cache_bytes = score.cache_bytes + finish.cache_bytes +
                               go_cuda_operand_bytes(queries->tensor.operand) +
                               (double)blocks * (double)keys->extent *
                                   (key_bytes * go_cuda_side_waste(keys) +
                                    value_bytes * go_cuda_side_waste(values)),
            });
    }
}

static void print_attention(go_cuda_printer *printer, const go_kernel *body, int variant)
{
    go_cuda_attention_form form;
    go_dtype dtype;
    GO_REQUIRE(form_of(body, &form, &dtype), "an attention kernel has no softmax");
    go_cuda_say(printer, "typedef %s Operand;", go_cuda_type_name(dtype));
    go_cuda_say_int(printer, "KEYS", key_choices[variant % GO_COUNT(key_choices)]);
    go_cuda_say_chunked_side(printer, &form.scores, form.scores.rows, "Queries", dtype, NULL);
    go_cuda_say_chunked_side(printer, &form.scores, form.scores.columns, "Keys", dtype, NULL);
    go_cuda_say_chunked_side(printer, &form.result, form.result.columns, "Values", dtype, NULL);
    go_cuda_say_score(printer, body, &form, width_of(&form.scores));
    go_cuda_say_product_finish(printer, &form.result, width_of(&form.result));
}

const go_cuda_family go_cuda_tensor_attention = { list_attention,
                                                  print_attention,
                                                  { "instructions", "chunk", "tensor_attention" } };
