/* Packing A for the micro-kernels in blocks.c. */
#include "backends/cpu/gemm/micro/blocks.h"
#include "backends/cpu/gemm/micro/dot.h"

/* Of lanes whose highest bit is clear. */
VEC_INLINE ivec greater(ivec a, ivec b)
{
#if defined(GO_FOR_AVX512)
    return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(GO_FOR_AVX2)
    return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    const ivec takes_b = (ivec)((vec_signed)a < (vec_signed)b);
    return (a & ~takes_b) | (b & takes_b);
#endif
}

/* Lane i gets the greatest, or the sum, of the lanes of parts[i]. */
VEC_INLINE ivec fold(const ivec *parts, bool sums)
{
    vec square[VEC_LANES];
    VEC_EACH (i, VEC_LANES)
        square[i] = (vec)parts[i];
    vec_transpose(square);
    ivec all = (ivec)square[0];
    VEC_EACH (i, VEC_LANES - 1)
        all = sums ? all + (ivec)square[i + 1] : greater(all, (ivec)square[i + 1]);
    return all;
}

/* Up to a vector's worth of blocks in one row. Only the last block of a row may be short. */
typedef struct batch {
    int64_t count, block, steps;
    uint8_t *bytes;
    float scales[VEC_LANES];
    ivec sums[VEC_LANES];
} batch;

/* Magnitudes are compared by their bits, so that NaN is the greatest. */
static void round_blocks(batch *b, const float *x)
{
    const int64_t count = b->count, block = b->block;
    uint8_t *bytes = b->bytes;
    ivec most[VEC_LANES];
    for (int64_t i = 0; i < VEC_LANES; i++) {
        ivec size = { 0 };
        for (int64_t k = i * block; i < count && k < (i + 1) * block; k += VEC_LANES)
            size = greater(size, (ivec)vec_abs(vec_load(x + k)));
        most[i] = size;
    }
    const vec step = (vec)fold(most, false) / (float)INT8_MAX;
    vec_store(b->scales, vec_select(vec_eq(step, vec_zero()), vec_splat(1), step));
    for (int64_t i = 0; i < count; i++) {
        const vec scale = vec_splat(b->scales[i]);
        ivec sum = { 0 };
        for (int64_t k = i * block; k < (i + 1) * block; k += VEC_LANES) {
            const ivec whole = vec_nearest_whole(vec_load(x + k) / scale);
            ivec_store_bytes(bytes + k, whole, VEC_LANES);
            sum += whole;
        }
        b->sums[i] = sum;
    }
}

static void sum_blocks(batch *b)
{
    for (int64_t i = 0; i < b->count; i++) {
        const int64_t end = go_min((i + 1) * b->block, b->steps);
        ivec sum = { 0 };
        for (int64_t k = i * b->block; k < end; k += VEC_LANES)
            sum += (ivec_load_bytes(b->bytes + k, go_min(end - k, VEC_LANES)) ^ 0x80) - 0x80;
        b->sums[i] = sum;
    }
}

static void read_scales(batch *b, const go_matrix *scales, int64_t row, int64_t first)
{
    const int64_t start = go_nest_locate(&scales->across, row);
    for (int64_t i = 0; i < b->count; i++)
        b->scales[i] =
            !scales->base ? 1
                          : *go_moved(scales->base,
                                      start + go_nest_locate(&scales->steps, first + i * b->block));
}

static void widen_row(uint8_t *bytes, int64_t count, int64_t half_bytes)
{
    for (int64_t k = 0; k < count; k += VEC_BYTES) {
        const ivec words = ivec_load(bytes + k);
        ivec_store(bytes + k, (ivec)((vec_shorts)(words << 8) >> 8));
        ivec_store(bytes + half_bytes + k, (ivec)((vec_shorts)words >> 8));
    }
}

void GO_ISA_NAME(go_pack_block_rows)(const go_micro_call *call, const void *b, void *scratch)
{
    const go_gemm *gemm = call->gemm;
    const go_coding *coding = &gemm->shape.coding;
    const int64_t n_rows = call->n_rows;
    const go_packed_blocks packed = go_packed_blocks_at(gemm, n_rows, call->packed_a);
    const uint32_t zero =
        coding->zeros == GO_ONE_ZERO
            ? ivec_load(b)[0] - go_weight_bias(coding->bits == 8 && !go_widens_rows(gemm))
            : 1;
    batch some = { .block = coding->block };
    for (int64_t row = 0; row < n_rows; row++) {
        uint8_t *bytes = (uint8_t *)packed.rows + row * packed.pitch_bytes;
        const float *floats = gemm->shape.a_is_rounded ? go_whole_row(call, row, scratch) : NULL;
        if (!floats)
            go_copy_row(call, row, 1, bytes);
        for (int64_t block = 0; block < packed.n_blocks; block += VEC_LANES) {
            const int64_t first = block * some.block;
            some.count = go_min(packed.n_blocks - block, VEC_LANES);
            some.steps = gemm->k - first;
            some.bytes = bytes + first;
            if (floats) {
                round_blocks(&some, floats + first);
            } else {
                sum_blocks(&some);
                read_scales(&some, call->a_scales, call->row + row, first);
            }
            uint32_t corrections[VEC_LANES];
            ivec_store(corrections, fold(some.sums, true) * -zero);
            for (int64_t i = 0; i < some.count; i++)
                packed.notes[(block + i) * n_rows + row] =
                    (go_block_note){ some.scales[i], corrections[i] };
        }
        if (go_widens_rows(gemm))
            widen_row(bytes, gemm->k, packed.pitch_bytes / 2);
    }
}

/* A row's pitch is whole vectors. */
void GO_ISA_NAME(go_pack_bf16_rows)(const go_micro_call *call, const void *b, void *scratch)
{
    (void)b;
    const go_packed_blocks packed = go_packed_blocks_at(call->gemm, call->n_rows, call->packed_a);
    const int64_t steps = go_round_up(call->gemm->k, GO_TURN_STEPS);
    for (int64_t row = 0; row < call->n_rows; row++) {
        const float *x = go_whole_row(call, row, scratch);
        char *to = packed.rows + row * packed.pitch_bytes;
        int64_t k = 0;
        for (; k + VEC_LANES <= steps; k += VEC_LANES)
            ivec_store_shorts(to + 2 * k, vec_nearest_bf16(vec_load(x + k)));
        if (k < steps)
            ivec_store_shorts(to + 2 * k, vec_nearest_bf16(vec_load_part(x + k, steps - k)));
    }
}
