/* The products that blocks.c needs beside those of dot.h. `a` has the same word in each lane. */
#ifndef GO_CPU_GEMM_MICRO_BLOCKS_DOT_H
#define GO_CPU_GEMM_MICRO_BLOCKS_DOT_H

#include "backends/cpu/gemm/micro/dot.h"

#define GO_BF16_FEATURE(isa)                                                                       \
    ((isa) == GO_ISA_AVX512 ? GO_AVX512_BF16 : (isa) == GO_ISA_NEON ? GO_NEON_BF16 : 0)

/* So many products of a nibble and a signed byte fit each half of a lane. */
enum { GO_NIBBLES_IN_A_SHORT = 16 };

/* go_dot_bytes() twice, for nibbles that have a byte each, with no dot product of bytes. What it
 * leaves in `partial` is a sum only once go_add_partial() has had it. */
VEC_INLINE void go_dot_nibbles_widely(ivec *partial, const ivec *nibbles, const ivec *a)
{
#if defined(GO_FOR_AVX512) || defined(GO_FOR_AVX2)
    go_add_pairs(partial, nibbles[0], a[0]);
    go_add_pairs(partial, nibbles[1], a[1]);
#elif defined(GO_FOR_NEON)
    const int8x16_t w0 = (int8x16_t)nibbles[0], w1 = (int8x16_t)nibbles[1];
    const int8x16_t a0 = (int8x16_t)a[0], a1 = (int8x16_t)a[1];
    const int16x8_t low =
        vmlal_s8(vmull_s8(vget_low_s8(w0), vget_low_s8(a0)), vget_low_s8(w1), vget_low_s8(a1));
    const int16x8_t high = vmlal_high_s8(vmull_high_s8(w0, a0), w1, a1);
    *partial = (ivec)vpadalq_s16((int32x4_t)*partial, vpaddq_s16(low, high));
#else
    go_dot_bytes(partial, nibbles[0], a[0]);
    go_dot_bytes(partial, nibbles[1], a[1]);
#endif
}

VEC_INLINE void go_add_partial(ivec *sum, ivec partial)
{
#if defined(GO_FOR_AVX512)
    *sum += (ivec)_mm512_madd_epi16((__m512i)partial, _mm512_set1_epi16(1));
#elif defined(GO_FOR_AVX2)
    *sum += (ivec)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
#else
    *sum += partial;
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
