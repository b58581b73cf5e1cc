/* Between vectors and the half types. */
#ifndef GO_CPU_SIMD_VEC_HALVES_H
#define GO_CPU_SIMD_VEC_HALVES_H

#include <math.h>

#include "backends/cpu/simd/vec_bytes.h"

typedef uint16_t vec_lane_shorts __attribute__((vector_size(sizeof(vec) / 2)));

/* A float16 for each lane. Subnormal ones survive in any floating-point mode. */
VEC_INLINE vec vec_load_f16(const void *from)
{
    vec_lane_shorts halves;
    memcpy(&halves, from, sizeof halves);
#if defined(GO_FOR_AVX512)
    return _mm512_cvtph_ps((__m256i)halves);
#elif defined(GO_FOR_AVX2)
    vec floats;
    __asm__("vcvtph2ps %1, %0" : "=x"(floats) : "xm"(halves));
    return floats;
#elif defined(GO_FOR_NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16((uint16x4_t)halves));
#else
    const ivec bits = __builtin_convertvector(halves, ivec), size = bits & 0x7fff;
    const uint32_t bias = (127 - 15) << 23;
    const ivec normal = (size << 13) + bias + ((ivec)(size >= 0x7c00) & bias);
    const vec value = vec_select(size < 0x400, vec_of_whole(size) * 0x1p-24F, (vec)normal);
    return (vec)((ivec)value | (bits ^ size) << 16);
#endif
}

/* 16 bits for each lane. */
VEC_INLINE ivec ivec_load_shorts(const void *from)
{
    vec_lane_shorts shorts;
    memcpy(&shorts, from, sizeof shorts);
    return __builtin_convertvector(shorts, ivec);
}

VEC_INLINE vec vec_load_bf16(const void *from)
{
    return (vec)(ivec_load_shorts(from) << 16);
}

/* The lower 16 bits of each lane. */
VEC_INLINE void ivec_store_shorts(void *to, ivec v)
{
    const vec_lane_shorts shorts = __builtin_convertvector(v, vec_lane_shorts);
    memcpy(to, &shorts, sizeof shorts);
}

/* The bits of the nearest bfloat16, with ties to even. */
VEC_INLINE ivec vec_nearest_bf16(vec x)
{
    const ivec bits = (ivec)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (ivec)vec_select(vec_eq(x, x), (vec)rounded, (vec)(bits | 0x400000)) >> 16;
}

/* The nearest float16, as a float. Adding a large number rounds the spare digits away. */
VEC_INLINE vec vec_round_f16(vec x)
{
    const vec size = vec_abs(x);
    const vec power =
        vec_clamp((vec)((ivec)x & 0x7f800000), vec_splat(0x1p-14F), vec_splat(0x1p16F));
    const vec large = power * 0x1p13F, rounded = size + large - large;
    const vec held = vec_select(vec_lt(vec_splat(65504), rounded), vec_splat(INFINITY), rounded);
    return (vec)((ivec)held | ((ivec)x & 0x80000000));
}

/* The bits of a number that float16 holds. */
VEC_INLINE ivec vec_f16_bits(vec x)
{
    const vec size = vec_abs(x);
    const ivec normal = ((ivec)size >> 13) - ((127 - 15) << 10);
    const ivec finite = (ivec)vec_select(vec_lt(size, vec_splat(0x1p-14F)),
                                         (vec)vec_nearest_whole(size * 0x1p24F), (vec)normal);
    const ivec other =
        (ivec)vec_select(vec_eq(x, x), (vec)ivec_splat(0x7c00), (vec)ivec_splat(0x7e00));
    return (ivec)vec_select(vec_lt(size, vec_splat(INFINITY)), (vec)finite, (vec)other) |
           ((ivec)x >> 16 & 0x8000);
}

#endif
