/* vec.h for AVX2 with FMA. */
#ifndef GO_CPU_SIMD_VEC_AVX2_H
#define GO_CPU_SIMD_VEC_AVX2_H

#include <immintrin.h>

#define VEC_LANES 8
#define VEC_REGISTERS 16
#define GO_ISA_NAME(name) name##_avx2

typedef float vec __attribute__((vector_size(32)));
typedef vec vec_mask;

#define vec_splat _mm256_set1_ps
#define vec_fma _mm256_fmadd_ps
#define vec_sqrt _mm256_sqrt_ps
#define vec_at_least(x, low) _mm256_max_ps(low, x)
#define vec_at_most(x, high) _mm256_min_ps(high, x)
#define vec_lt(a, b) _mm256_cmp_ps(a, b, _CMP_LT_OQ)
#define vec_le(a, b) _mm256_cmp_ps(a, b, _CMP_LE_OQ)
#define vec_eq(a, b) _mm256_cmp_ps(a, b, _CMP_EQ_OQ)
#define vec_any(mask) (_mm256_movemask_ps(mask) != 0)
#define vec_select(mask, a, b) _mm256_blendv_ps(b, a, mask)
#define vec_floor(x) _mm256_floor_ps(x)
#define vec_ceil(x) _mm256_ceil_ps(x)
#define vec_round(x) _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define vec_reciprocal(x) _mm256_div_ps(vec_splat(1), x)

VEC_INLINE __m256i vec_first_lanes(int64_t n)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

VEC_INLINE vec vec_load_part(const float *from, int64_t n)
{
    return _mm256_maskload_ps(from, vec_first_lanes(n));
}

/* A masked store is very slow on AMD's processors. */
VEC_INLINE void vec_store_part(float *to, vec v, int64_t n)
{
    if (__builtin_expect(n == VEC_LANES, 1)) {
        _mm256_storeu_ps(to, v);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(v);
    if (n & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
    }
    if (n & 2) {
        _mm_storeu_si64(to + (n & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (n & 1)
        _mm_store_ss(to + (n & 6), rest);
}

VEC_INLINE float vec_sum(vec v)
{
    __m128 sum = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
}

VEC_INLINE vec vec_swap(vec v, int distance)
{
    if (distance == 4)
        return _mm256_permute2f128_ps(v, v, 1);
    return distance == 2 ? _mm256_permute_ps(v, 0x4e) : _mm256_permute_ps(v, 0xb1);
}

VEC_INLINE void vec_transpose(vec *row)
{
    vec t[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < 8; i += 4) {
        const vec a = _mm256_unpacklo_ps(row[i], row[i + 1]);
        const vec b = _mm256_unpackhi_ps(row[i], row[i + 1]);
        const vec c = _mm256_unpacklo_ps(row[i + 2], row[i + 3]);
        const vec d = _mm256_unpackhi_ps(row[i + 2], row[i + 3]);
        t[i] = _mm256_shuffle_ps(a, c, 0x44);
        t[i + 1] = _mm256_shuffle_ps(a, c, 0xee);
        t[i + 2] = _mm256_shuffle_ps(b, d, 0x44);
        t[i + 3] = _mm256_shuffle_ps(b, d, 0xee);
    }
    VEC_UNROLL
    for (int i = 0; i < 4; i++) {
        row[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        row[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

#endif
