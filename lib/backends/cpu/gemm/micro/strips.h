/* B as strips: the form in which weights stay as small as the model has them.
 *
 * A strip is one vector of columns, for all of the sum. Strips follow each other, so the form suits
 * panels of any width, and one row of A can read all of B in order. A strip has
 *
 *     a word for each lane: the column's zero point, unless each block has its own
 *     for each block of the sum:
 *         a scale for each lane, in float32 or float16
 *         a byte for each lane: the zero point, if each block has its own
 *         its turns
 *
 * A turn is eight steps of the sum, and the last is filled up with finite numbers. Whole numbers
 * and their zero points are unsigned. Each lane's 32-bit word of a turn holds
 *
 *     4 bits      steps 0 to 3 in the low nibbles, and 4 to 7 in the high ones
 *     8 bits      four steps
 *     bfloat16    two steps
 *
 * but float16 lies step after step, which is how processors widen it. */
#ifndef GO_CPU_GEMM_MICRO_STRIPS_H
#define GO_CPU_GEMM_MICRO_STRIPS_H

#include "backends/cpu/gemm/micro/tile.h"
#include "backends/cpu/simd/vec_halves.h"

/* These are a go_micro's `form`. The second has any floats rounded to bfloat16. */
enum { GO_STRIPS = 1, GO_BF16_STRIPS };

GO_ISA_DECLARE(go_panel_packer, go_pack_strips);
GO_ISA_DECLARE(go_panel_packer, go_pack_bf16_strips);

int64_t go_strip_column_bytes(const go_gemm_shape *shape);

/* Some steps of one panel, as go_panel_pack() would make them of the decoded weights. */
typedef struct go_decoding {
    int64_t first, count;
    /* Both or neither: a further factor for each column, and for each step up to a whole turn. */
    const float *by_column, *by_step;
    float *room; /* For GO_DECODING_SLACK steps more. */
} go_decoding;

enum { GO_DECODING_SLACK = 2 * GO_TURN_STEPS };

/* Returns where step `first` is. */
typedef const float *go_strip_decoder(const go_micro_call *call, const go_decoding *decoding);
GO_ISA_DECLARE(go_strip_decoder, go_decode_strips);

/* Adds the terms of decoding all of B so many times. */
void go_count_decoding(go_cpu_work *work, const go_gemm *gemm, double times);

enum { STRIP_LEAD_BYTES = 4096 }; /* How far ahead a kernel fetches while it reads B in order. */

static inline int64_t go_scale_bytes(const go_coding *coding)
{
    return coding->half_scales ? sizeof(uint16_t) : sizeof(float);
}

/* What a block has before its turns, for each column. */
static inline int64_t go_block_header_bytes(const go_coding *coding)
{
    return go_scale_bytes(coding) + (coding->zeros == GO_BLOCK_ZEROS);
}

VEC_INLINE vec go_block_scales(const go_coding *coding, const char *block)
{
    return coding->half_scales ? vec_load_f16(block) : (vec)ivec_load(block);
}

VEC_INLINE ivec go_block_zeros(const go_coding *coding, const char *strip, const char *block)
{
    return coding->zeros == GO_BLOCK_ZEROS
               ? ivec_load_bytes((const uint8_t *)block + go_scale_bytes(coding) * VEC_LANES,
                                 VEC_LANES)
               : ivec_load(strip);
}

/* Fetches as much as a turn and its share of a header take. */
VEC_INLINE void go_fetch_strip(const char *turn, int64_t turn_bytes)
{
    VEC_EACH (i, turn_bytes / GO_CACHE_LINE_BYTES + 1)
        __builtin_prefetch(go_moved_bytes(turn, STRIP_LEAD_BYTES + i * GO_CACHE_LINE_BYTES));
}

/* Share `index` of `count` of a span. */
static inline go_span go_span_share(go_span span, int64_t index, int64_t count)
{
    const uintptr_t each = span.end > span.at ? (span.end - span.at) / (uintptr_t)count : 0;
    return (go_span){ span.at + (uintptr_t)index * each, span.at + (uintptr_t)(index + 1) * each };
}

/* Copies a row of the call's A into one run, with zeros up to a whole turn. */
VEC_INLINE void *go_copy_row(const go_micro_call *call, int64_t row, int64_t item_bytes, void *to)
{
    const size_t run_bytes = (size_t)(call->depth * item_bytes);
    char *at = to;
    for (int64_t tap = 0; tap < call->taps; tap++, at += run_bytes)
        memcpy(at,
               go_moved_bytes(call->a[tap * call->a_step + row],
                              (call->offset[tap] + call->shift) * item_bytes),
               run_bytes);
    memset(at, 0, (size_t)((-call->gemm->k & (GO_TURN_STEPS - 1)) * item_bytes));
    return to;
}

/* A row of floats as one run of whole turns, which is a copy unless it lies so. */
VEC_INLINE const float *go_whole_row(const go_micro_call *call, int64_t row, float *copy)
{
    return call->taps == 1 && call->depth % GO_TURN_STEPS == 0
               ? (const float *)call->a[row] + call->offset[0] + call->shift
               : go_copy_row(call, row, sizeof(float), copy);
}

/* Does the rest of the call for some rows, whose sums lie `pitch` vectors apart. */
VEC_INLINE void go_finish_rows(const go_micro_call *call, int64_t row, int64_t n_rows,
                               const vec *sums, int64_t pitch)
{
    const go_rows residual = go_rows_from(call->residual, row, 0),
                  c = go_rows_from(call->c, row, 0);
    const vec low = vec_splat(call->low), high = vec_splat(call->high);
    for (int64_t j = 0; j < call->n_columns; j += VEC_LANES, sums++) {
        const int64_t lanes = go_min(call->n_columns - j, VEC_LANES);
        const vec start = call->start.at ? vec_load_part(call->start.at + j, lanes) : vec_zero();
        for (int64_t r = 0; r < n_rows; r++) {
            vec sum = sums[r * pitch] + start;
            if (residual.at)
                sum += vec_load_part(residual.at + r * residual.stride + j, lanes);
            vec_store_part(c.at + r * c.stride + j, vec_clamp(sum, low, high), lanes);
        }
    }
}

#endif
