/* When a fast algorithm may stand in for a plain sum.
 *
 * A plain sum's error is small against the sum of |w| |x| over the inputs that it reads. That of
 * Winograd's algorithm is small only against the norm of its whole tile, and a paired product's
 * against that of its whole row. The guard passes a tile or a row only where the two are alike:
 *
 * - Each weight is near its column's size times its channel's. One far below that is "faint".
 * - Each output reads several inputs that are not far below the norm, with every input scaled by
 *   its channel's size. They are more than any column has faint weights.
 *
 * For the second, inputs are capped at a share of the norm and summed. That sum, the "mass", must
 * reach `count` caps, so no one large input can vouch for an output. What fails is summed plainly.
 */
#ifndef GO_CPU_GEMM_MICRO_GUARD_H
#define GO_CPU_GEMM_MICRO_GUARD_H

#include "backends/cpu/gemm/micro/micro.h"

#define GO_GUARD_LEAST_DEPTH 12 /* No weights are trusted in a shorter sum. */

/* What a survey found in one B. It is packed with the weights. */
typedef struct go_guard {
    /* 0 for weights that are not finite, dense and of mixed sign, or have a column of whole
     * numbers, whose sums a model may count on being exact. Nothing else is then set. */
    int32_t trusted;
    float cap_share, count;
    int64_t length;
    /* Each channel's size, over and over for `length` floats, and then zeros for a vector or more.
     * After them come the "credits": the same, but 0 for channels with many faint weights. */
    _Alignas(GO_CACHE_LINE_BYTES) float size[];
} go_guard;

static inline int64_t go_guard_pitch(int64_t length)
{
    return go_round_up(length, GO_MAX_LANES) + GO_MAX_LANES;
}

static inline size_t go_guard_bytes(int64_t length)
{
    return sizeof(go_guard) + 2 * (size_t)go_guard_pitch(length) * sizeof(float);
}

static inline const float *go_guard_credits(const go_guard *guard)
{
    return guard->size + go_guard_pitch(guard->length);
}

/* A packed B of one group, whose rows are as go_panel_pack() makes them. Step k of the sum reads
 * channel k / spread % channels. */
typedef struct go_surveyed {
    const go_gemm *gemm;
    const void *b;
    int64_t channels, spread;
} go_surveyed;

static inline int64_t go_survey_scratch_bytes(const go_gemm *gemm, int64_t channels)
{
    return gemm->panels.vectors * 2 * GO_MAX_LANES * (int64_t)sizeof(float) +
           gemm->k * (int64_t)sizeof(int64_t) +
           channels * (GO_MAX_LANES + 1) * (int64_t)sizeof(float);
}

/* Writes all go_guard_bytes() of the guard. `length` is a multiple of the channels. */
typedef void go_surveyor(const go_surveyed *b, int64_t length, go_guard *guard, void *scratch);
GO_ISA_DECLARE(go_surveyor, go_guard_survey);

#endif
