/* Between vectors and bytes. Loads and stores take a count, from 1 to what a vector holds, and
 * touch nothing past it. */
#ifndef GO_CPU_SIMD_VEC_BYTES_H
#define GO_CPU_SIMD_VEC_BYTES_H

#include "backends/cpu/simd/vec.h"

#define VEC_BYTES ((int64_t)sizeof(vec))

typedef int32_t vec_signed __attribute__((vector_size(sizeof(vec))));
typedef uint8_t vec_lane_bytes __attribute__((vector_size(VEC_LANES)));

VEC_INLINE ivec ivec_splat(uint32_t x)
{
    return (ivec){ 0 } + x;
}

VEC_INLINE ivec ivec_load(const void *from)
{
    ivec v;
    memcpy(&v, from, sizeof v);
    return v;
}

VEC_INLINE void ivec_store(void *to, ivec v)
{
    memcpy(to, &v, sizeof v);
}

/* The lanes are signed. */
VEC_INLINE vec vec_of_whole(ivec v)
{
    return __builtin_convertvector((vec_signed)v, vec);
}

/* To even, for numbers that int32 holds. */
VEC_INLINE ivec vec_nearest_whole(vec v)
{
#if defined(GO_FOR_AVX512)
    return (ivec)_mm512_cvtps_epi32(v);
#elif defined(GO_FOR_AVX2)
    return (ivec)_mm256_cvtps_epi32(v);
#elif defined(GO_FOR_NEON)
    return (ivec)vcvtnq_s32_f32(v);
#else
    const vec rounded = vec_round(v);
    const vec held = vec_select(vec_lt(vec_abs(rounded), vec_splat(0x1p31F)), rounded, vec_zero());
    return (ivec) __builtin_convertvector(held, vec_signed);
#endif
}

/* As they lie, and then zeros. */
VEC_INLINE ivec ivec_load_part(const void *from, int64_t n_bytes)
{
    if (n_bytes == VEC_BYTES)
        return ivec_load(from);
#if defined(GO_FOR_AVX512)
    return (ivec)_mm512_maskz_loadu_epi8(UINT64_MAX >> (VEC_BYTES - n_bytes), from);
#else
    ivec v = { 0 };
    memcpy(&v, from, (size_t)n_bytes);
    return v;
#endif
}

VEC_INLINE void ivec_store_part(void *to, ivec v, int64_t n_bytes)
{
    if (n_bytes == VEC_BYTES)
        ivec_store(to, v);
    else
#if defined(GO_FOR_AVX512)
        _mm512_mask_storeu_epi8(to, UINT64_MAX >> (VEC_BYTES - n_bytes), (__m512i)v);
#else
        memcpy(to, &v, (size_t)n_bytes);
#endif
}

/* An unsigned byte for each lane. */
VEC_INLINE ivec ivec_load_bytes(const uint8_t *from, int64_t count)
{
    vec_lane_bytes bytes = { 0 };
    if (__builtin_expect(count == VEC_LANES, 1))
        memcpy(&bytes, from, sizeof bytes);
    else
#if defined(GO_FOR_AVX512)
        bytes = (vec_lane_bytes)_mm_maskz_loadu_epi8((__mmask16)((1U << count) - 1), from);
    return (ivec)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif defined(GO_FOR_AVX2)
        memcpy(&bytes, from, (size_t)count);
    return (ivec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
#else
        memcpy(&bytes, from, (size_t)count);
    return __builtin_convertvector(bytes, ivec);
#endif
}

/* The lowest byte of each lane. */
VEC_INLINE void ivec_store_bytes(uint8_t *to, ivec v, int64_t count)
{
#if defined(GO_FOR_AVX512)
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
#elif defined(GO_FOR_AVX2)
    const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
    const __m128i bytes =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
#else
    const vec_lane_bytes bytes = __builtin_convertvector(v, vec_lane_bytes);
#endif
    if (__builtin_expect(count == VEC_LANES, 1))
        memcpy(to, &bytes, VEC_LANES);
    else
#if defined(GO_FOR_AVX512)
        _mm_mask_storeu_epi8(to, (__mmask16)((1U << count) - 1), bytes);
#else
        memcpy(to, &bytes, (size_t)count);
#endif
}

/* The lowest bytes of two whole vectors, each plus `zero`. */
VEC_INLINE void ivec_store_two_bytes(uint8_t *to, ivec first, ivec second, int zero)
{
#if defined(GO_FOR_AVX2)
    const __m256i lowest = _mm256_set1_epi32(0x0c080400);
    const __m256i halves = _mm256_blend_epi32(_mm256_shuffle_epi8((__m256i)first, lowest),
                                              _mm256_shuffle_epi8((__m256i)second, lowest), 0x22);
    const __m128i bytes =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    _mm_storeu_si128((void *)to, _mm_add_epi8(bytes, _mm_set1_epi8((char)zero)));
#else
    ivec_store_bytes(to, first + zero, VEC_LANES);
    ivec_store_bytes(to + VEC_LANES, second + zero, VEC_LANES);
#endif
}

#endif
