/* vec.h for AVX-512 (F, DQ, BW and VL). */
#ifndef GO_CPU_SIMD_VEC_AVX512_H
#define GO_CPU_SIMD_VEC_AVX512_H

#include <immintrin.h>

#define VEC_LANES 16
#define VEC_REGISTERS 32
#define GO_ISA_NAME(name) name##_avx512

typedef float vec __attribute__((vector_size(64)));
typedef __mmask16 vec_mask;

#define vec_splat _mm512_set1_ps
#define vec_fma _mm512_fmadd_ps
#define vec_sqrt _mm512_sqrt_ps
#define vec_sum _mm512_reduce_add_ps
#define vec_at_least(x, low) _mm512_max_ps(low, x)
#define vec_at_most(x, high) _mm512_min_ps(high, x)
#define vec_lt(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ)
#define vec_le(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ)
#define vec_eq(a, b) _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ)
#define vec_any(mask) ((mask) != 0)
#define vec_select(mask, a, b) _mm512_mask_blend_ps(mask, b, a)
#define vec_floor(x) _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
#define vec_ceil(x) _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)
#define vec_round(x) _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)

VEC_INLINE vec vec_load_part(const float *from, int64_t n)
{
    return _mm512_maskz_loadu_ps((vec_mask)((1U << n) - 1), from);
}

VEC_INLINE void vec_store_part(float *to, vec v, int64_t n)
{
    _mm512_mask_storeu_ps(to, (vec_mask)((1U << n) - 1), v);
}

VEC_INLINE vec vec_reciprocal(vec x)
{
    const vec guess = _mm512_rcp14_ps(x);
    return vec_fma(_mm512_fnmadd_ps(x, guess, vec_splat(1)), guess, guess);
}

VEC_INLINE vec vec_swap(vec v, int distance)
{
    if (distance >= 4)
        return distance == 8 ? _mm512_shuffle_f32x4(v, v, 0x4e) : _mm512_shuffle_f32x4(v, v, 0xb1);
    return distance == 2 ? _mm512_permute_ps(v, 0x4e) : _mm512_permute_ps(v, 0xb1);
}

VEC_INLINE void vec_transpose(vec *row)
{
    vec t[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < 16; i += 4) {
        const vec a = _mm512_unpacklo_ps(row[i], row[i + 1]);
        const vec b = _mm512_unpackhi_ps(row[i], row[i + 1]);
        const vec c = _mm512_unpacklo_ps(row[i + 2], row[i + 3]);
        const vec d = _mm512_unpackhi_ps(row[i + 2], row[i + 3]);
        t[i] = _mm512_shuffle_ps(a, c, 0x44);
        t[i + 1] = _mm512_shuffle_ps(a, c, 0xee);
        t[i + 2] = _mm512_shuffle_ps(b, d, 0x44);
        t[i + 3] = _mm512_shuffle_ps(b, d, 0xee);
    }
    VEC_UNROLL
    for (int i = 0; i < 4; i++) {
        const vec a = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
        const vec b = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xdd);
        const vec c = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        const vec d = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xdd);
        row[i] = _mm512_shuffle_f32x4(a, c, 0x88);
        row[i + 4] = _mm512_shuffle_f32x4(b, d, 0x88);
        row[i + 8] = _mm512_shuffle_f32x4(a, c, 0xdd);
        row[i + 12] = _mm512_shuffle_f32x4(b, d, 0xdd);
    }
}

#endif
