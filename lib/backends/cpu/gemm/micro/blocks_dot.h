/* The products that blocks.c needs beside those of dot.h. `a` has the same word in each lane. */
#ifndef GO_CPU_GEMM_MICRO_BLOCKS_DOT_H
#define GO_CPU_GEMM_MICRO_BLOCKS_DOT_H

#include "backends/cpu/gemm/micro/dot.h"

#define GO_BF16_FEATURE(isa)                                                                       \
    ((isa) == GO_ISA_AVX512 ? GO_AVX512_BF16 : (isa) == GO_ISA_NEON ? GO_NEON_BF16 : 0)

#if defined(GO_FOR_AVX512)
#define X86(name, a, b) ((vec_shorts)_mm512_##name((__m512i)(a), (__m512i)(b)))
#elif defined(GO_FOR_AVX2)
#define X86(name, a, b) ((vec_shorts)_mm256_##name((__m256i)(a), (__m256i)(b)))
#endif

/* go_dot_bytes() twice, for nibbles that have a byte each, with no dot product of bytes. Four such
 * products fit 16 bits. */
VEC_INLINE void go_dot_nibbles_widely(ivec *sum, const ivec *nibbles, const ivec *a)
{
#if defined(X86)
    const vec_shorts fours =
        X86(maddubs_epi16, nibbles[0], a[0]) + X86(maddubs_epi16, nibbles[1], a[1]);
    go_dot_shorts(sum, ivec_splat(0x00010001), (ivec)fours);
#elif defined(GO_FOR_NEON)
    const int8x16_t w0 = (int8x16_t)nibbles[0], w1 = (int8x16_t)nibbles[1];
    const int8x16_t a0 = (int8x16_t)a[0], a1 = (int8x16_t)a[1];
    const int16x8_t low =
        vmlal_s8(vmull_s8(vget_low_s8(w0), vget_low_s8(a0)), vget_low_s8(w1), vget_low_s8(a1));
    const int16x8_t high = vmlal_high_s8(vmull_high_s8(w0, a0), w1, a1);
    *sum = (ivec)vpadalq_s16((int32x4_t)*sum, vpaddq_s16(low, high));
#else
    go_dot_bytes(sum, nibbles[0], a[0]);
    go_dot_bytes(sum, nibbles[1], a[1]);
#endif
}

/* The even or the odd bytes of each lane, unsigned, as go_dot_shorts() takes its `b`. */
VEC_INLINE ivec go_alternate_bytes(ivec bytes, int odd)
{
#if defined(GO_FOR_NEON)
    const uint8x16_t places = { 0, 16, 4, 16, 8, 16, 12, 16, 2, 16, 6, 16, 10, 16, 14, 16 };
    return (ivec)vqtbl1q_u8((uint8x16_t)bytes, places + (uint8_t)odd);
#else
    return bytes >> 8 * odd & 0x00ff00ff;
#endif
}

/* Adds two products of bfloat16 to each lane's float. It needs GO_BF16_FEATURE. */
VEC_INLINE void go_dot_bf16(ivec *sum, ivec b, ivec a)
{
#if defined(GO_FOR_AVX512)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(b), "v"(a));
#elif defined(GO_FOR_NEON)
    __asm__ volatile(".arch armv8.2-a+dotprod+bf16\n\tbfdot %0.4s, %1.8h, %2.8h"
                     : "+w"(*sum)
                     : "w"(b), "w"(a));
#else
    const vec odd = vec_fma((vec)(b & 0xffff0000), (vec)(a & 0xffff0000), (vec)*sum);
    *sum = (ivec)vec_fma((vec)(b << 16), (vec)(a << 16), odd);
#endif
}

#endif
