/* Moving bytes and words about within vectors. */
#ifndef GO_CPU_SIMD_VEC_SHUFFLE_H
#define GO_CPU_SIMD_VEC_SHUFFLE_H

#include <stdbool.h>

#include "backends/cpu/simd/vec_bytes.h"

typedef uint8_t vec_all_bytes __attribute__((vector_size(sizeof(vec))));

VEC_INLINE ivec ivec_lane_numbers(void)
{
    static const uint32_t numbers[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };
    return ivec_load(numbers);
}

/* Lane i gets lane index[i] of `v`. */
VEC_INLINE ivec ivec_permute(ivec v, ivec index)
{
#if defined(GO_FOR_AVX512)
    return (ivec)_mm512_permutexvar_epi32((__m512i)index, (__m512i)v);
#elif defined(GO_FOR_AVX2)
    return (ivec)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)index);
#elif defined(GO_FOR_NEON)
    return (ivec)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)(index * 0x04040404 + 0x03020100));
#else
    return (ivec){ v[index[0]], v[index[1]], v[index[2]], v[index[3]] };
#endif
}

/* Within each 16 bytes: those of `a` and `b` in turn, from the `high` half or the low. */
VEC_INLINE ivec ivec_zip_bytes(ivec a, ivec b, bool high)
{
#if defined(GO_FOR_AVX512)
    return (ivec)(high ? _mm512_unpackhi_epi8((__m512i)a, (__m512i)b)
                       : _mm512_unpacklo_epi8((__m512i)a, (__m512i)b));
#elif defined(GO_FOR_AVX2)
    return (ivec)(high ? _mm256_unpackhi_epi8((__m256i)a, (__m256i)b)
                       : _mm256_unpacklo_epi8((__m256i)a, (__m256i)b));
#elif defined(GO_FOR_NEON)
    return (ivec)(high ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b)
                       : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
#else
    vec_all_bytes both = { 0 };
    VEC_UNROLL
    for (int i = 0; i < VEC_BYTES; i++)
        both[i] = ((vec_all_bytes)(i % 2 ? b : a))[i / 2 + high * VEC_BYTES / 2];
    return (ivec)both;
#endif
}

/* Four vectors of bytes become four of words, in order: word n has byte n of each. */
VEC_INLINE void ivec_interleave_bytes(ivec v[4])
{
    VEC_UNROLL
    for (int i = 0; i < 4 && VEC_LANES > 4; i++) {
        const ivec lane = ivec_lane_numbers();
        v[i] = ivec_permute(v[i], lane % 4 * (VEC_LANES / 4) + lane / 4);
    }
    VEC_UNROLL
    for (int round = 0; round < 2; round++) {
        const ivec was[] = { v[0], v[1], v[2], v[3] };
        VEC_UNROLL
        for (int i = 0; i < 4; i++)
            v[i] = ivec_zip_bytes(was[i / 2], was[i / 2 + 2], i % 2);
    }
}

/* Of unsigned bytes. */
VEC_INLINE ivec ivec_max_bytes(ivec a, ivec b)
{
#if defined(GO_FOR_AVX512)
    return (ivec)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(GO_FOR_AVX2)
    return (ivec)_mm256_max_epu8((__m256i)a, (__m256i)b);
#elif defined(GO_FOR_NEON)
    return (ivec)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
#else
    return b ^ ((a ^ b) & (ivec)((vec_all_bytes)a > (vec_all_bytes)b));
#endif
}

/* Each byte of `v` is an index into 256. */
VEC_INLINE ivec ivec_look_up(const uint8_t *table, ivec v)
{
#if defined(GO_FOR_AVX512)
    /* As 128 pairs of bytes, first for the even bytes and then for the odd. */
    const __m512i part[] = { _mm512_loadu_si512(table), _mm512_loadu_si512(table + 64),
                             _mm512_loadu_si512(table + 128), _mm512_loadu_si512(table + 192) };
    __m512i found[2];
    VEC_UNROLL
    for (int odd = 0; odd < 2; odd++) {
        const __m512i index = (__m512i)(v >> (8 * odd + 1));
        const __mmask32 upper = _mm512_movepi16_mask((__m512i)(odd ? v : v << 8));
        const __m512i pair =
            _mm512_mask_blend_epi16(upper, _mm512_permutex2var_epi16(part[0], index, part[1]),
                                    _mm512_permutex2var_epi16(part[2], index, part[3]));
        found[odd] = _mm512_srlv_epi16(pair, (__m512i)((odd ? v >> 5 : v << 3) & 0x00080008));
    }
    return ((ivec)found[0] & 0x00ff00ff) | ((ivec)found[1] << 8 & 0xff00ff00);
#elif defined(GO_FOR_AVX2)
    /* Sixteen entries at a time. Any index but theirs gets its top bit set, which gives 0. */
    ivec found = { 0 };
    VEC_UNROLL
    for (int first = 0; first < 256; first += 16, v = (ivec)((vec_all_bytes)v - 16)) {
        __asm__("" : "+x"(v)); /* One constant, and not sixteen. */
        const __m128i part = _mm_loadu_si128((const void *)(table + first));
        found |= (ivec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(part),
                                           _mm256_adds_epu8((__m256i)v, _mm256_set1_epi8(0x70)));
    }
    return found;
#elif defined(GO_FOR_NEON)
    uint8x16_t found = vdupq_n_u8(0);
    VEC_UNROLL
    for (int first = 0; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first),
                           vsubq_u8((uint8x16_t)v, vdupq_n_u8((uint8_t)first)));
    return (ivec)found;
#else
    uint8_t bytes[VEC_BYTES];
    ivec_store(bytes, v);
    for (int i = 0; i < VEC_BYTES; i++)
        bytes[i] = table[bytes[i]];
    return ivec_load(bytes);
#endif
}

#endif
