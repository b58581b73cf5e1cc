/* Dot products of small integers, within each 32-bit lane. None saturates, so sums are exact.
 *
 * The instructions extend the set that the file is compiled for, so they are written in assembly.
 * Only a kernel that needs GO_DOT_FEATURE() may call go_dot_bytes(). */
#ifndef GO_CPU_GEMM_MICRO_DOT_H
#define GO_CPU_GEMM_MICRO_DOT_H

#include "backends/cpu/simd/isa.h"
#include "backends/cpu/simd/vec_bytes.h"

#define GO_DOT_FEATURE(isa)                                                                        \
    ((isa) == GO_ISA_AVX512 ? GO_AVX512_VNNI                                                       \
     : (isa) == GO_ISA_AVX2 ? GO_AVX_VNNI                                                          \
     : (isa) == GO_ISA_NEON ? GO_DOTPROD                                                           \
                            : 0)

/* The type of go_dot_bytes()'s `a`. Its `b` is always signed. */
#define GO_DOT_A(isa) ((isa) == GO_ISA_NEON ? GO_I8 : GO_U8)

#ifdef GO_FOR_NEON
#define DOT_A GO_I8
#else
#define DOT_A GO_U8
#endif

/* Lets the assembler take an extension, without losing those that the compiler was given. */
#ifdef __ARM_FEATURE_DOTPROD
#define ARM_EXTENSION(name) ".arch_extension " name "\n\t"
#else
#define ARM_EXTENSION(name) ".arch armv8.2-a+" name "\n\t"
#endif

typedef int16_t vec_shorts __attribute__((vector_size(sizeof(vec))));
typedef int8_t vec_short_bytes __attribute__((vector_size(sizeof(vec) / 2)));

/* Adds four products to each lane. */
VEC_INLINE void go_dot_bytes(ivec *sum, ivec a, ivec b)
{
#if defined(GO_FOR_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#elif defined(GO_FOR_AVX2)
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
#elif defined(GO_FOR_NEON)
    __asm__ volatile(ARM_EXTENSION("dotprod") "sdot %0.4s, %1.16b, %2.16b"
                     : "+w"(*sum)
                     : "w"(a), "w"(b));
#else
    VEC_UNROLL
    for (int shift = 0; shift < 32; shift += 8)
        *sum += (a >> shift & 0xff) * (ivec)((vec_signed)(b << (24 - shift)) >> 24);
#endif
}

#if defined(GO_FOR_AVX512) || defined(GO_FOR_AVX2)
/* Two products in each 16 bits. This alone does saturate. */
VEC_INLINE ivec go_dot_pairs(ivec a, ivec b)
{
    ivec pairs;
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
    return pairs;
}

/* Adds them to each 16 bits of `sum`, which wrap. */
VEC_INLINE void go_add_pairs(ivec *sum, ivec a, ivec b)
{
    ivec pairs;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+v"(*sum), "=&v"(pairs)
                     : "v"(a), "v"(b));
}

/* The first or the second two bytes of each lane, widened. */
VEC_INLINE vec_shorts go_unsigned_pair(ivec words, int half)
{
    enum { STEP = 0x00040004, ZEROS = 0x8000 };
    ivec order;
    VEC_UNROLL
    for (uint32_t i = 0; i < VEC_LANES; i++)
        order[i] = ZEROS * 0x00010001U + i % 4 * STEP + (half ? 0x00030002 : 0x00010000);
    vec_shorts pair;
    __asm__("vpshufb %2, %1, %0" : "=v"(pair) : "v"(words), "vm"(order));
    return pair;
}
#endif

/* go_dot_bytes(), where all lanes of `a` are the same. NEON then needs only the first. */
VEC_INLINE void go_dot_word(ivec *sum, ivec a, ivec b)
{
#ifdef GO_FOR_NEON
    __asm__ volatile(ARM_EXTENSION("dotprod") "sdot %0.4s, %2.16b, %1.4b[0]"
                     : "+w"(*sum)
                     : "w"(a[0]), "w"(b));
#else
    go_dot_bytes(sum, a, b);
#endif
}

#ifdef GO_FOR_NEON
/* Each operand is two rows of eight bytes. Adds the product of `a`'s row i and `b`'s row j to lane
 * 2i + j. Needs GO_I8MM. */
VEC_INLINE void go_dot_matrices(bool a_is_signed, ivec *sum, ivec a, ivec b)
{
    if (a_is_signed)
        __asm__ volatile(ARM_EXTENSION("i8mm") "smmla %0.4s, %1.16b, %2.16b"
                         : "+w"(*sum)
                         : "w"(a), "w"(b));
    else
        __asm__ volatile(ARM_EXTENSION("i8mm") "usmmla %0.4s, %1.16b, %2.16b"
                         : "+w"(*sum)
                         : "w"(a), "w"(b));
}
#endif

/* Two signed bytes for each lane, as go_dot_shorts() takes its `b`. */
VEC_INLINE ivec go_load_byte_pairs(const void *from)
{
    vec_short_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
#if defined(GO_FOR_AVX512)
    return (ivec)_mm512_cvtepi8_epi16((__m256i)bytes);
#elif defined(GO_FOR_AVX2)
    return (ivec)_mm256_cvtepi8_epi16((__m128i)bytes);
#elif defined(GO_FOR_NEON)
    return (ivec)vmovl_s8(vtbl1_s8((int8x8_t)bytes, (int8x8_t){ 0, 2, 4, 6, 1, 3, 5, 7 }));
#else
    return (ivec) __builtin_convertvector(bytes, vec_shorts);
#endif
}

/* Adds two products of signed 16-bit numbers to each lane. All lanes of `a` are the same. */
VEC_INLINE void go_dot_shorts(ivec *sum, ivec a, ivec b)
{
#if defined(GO_FOR_AVX512) || defined(GO_FOR_AVX2)
    ivec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(*sum), "=&v"(products)
                     : "v"(a), "v"(b));
#elif defined(GO_FOR_NEON)
    __asm__ volatile("smlal %0.4s, %2.4h, %1.h[0]\n\tsmlal2 %0.4s, %2.8h, %1.h[1]"
                     : "+&w"(*sum)
                     : "x"(a[0]), "w"(b));
#else
    *sum += (ivec)((vec_signed)(a << 16) >> 16) * (ivec)((vec_signed)(b << 16) >> 16) +
            (ivec)((vec_signed)a >> 16) * (ivec)((vec_signed)b >> 16);
#endif
}

/* The same, in one instruction where GO_DOT_FEATURE has one. */
VEC_INLINE void go_dot_shorts_fused(ivec *sum, ivec a, ivec b)
{
#if defined(GO_FOR_AVX512)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#elif defined(GO_FOR_AVX2)
    __asm__ volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
#else
    go_dot_shorts(sum, a, b);
#endif
}

#endif
