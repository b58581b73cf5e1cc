/* The rounds of a paired tile for AVX2, as paired.c has them in C. They take all 16 registers and
 * nearly all of a core's dispatch, so what a compiler spills or copies would cost the whole gain.
 */
#ifndef GO_CPU_GEMM_MICRO_PAIRED_AVX2_H
#define GO_CPU_GEMM_MICRO_PAIRED_AVX2_H

#include "backends/cpu/gemm/micro/tile.h"

// clang-format off
/* Step \i of a turn, for column `v` of the tile's %[n]. */
#define GO_AVX2_COLUMN(v, text) ".if " #v " < %c[n]\n" text ".endif\n"
#define GO_AVX2_B(third, v) "32 * ((8 * " #third " + \\i) * %c[n] + " #v ")(%[b])"
#define GO_AVX2_A(row, third, to)                                                                  \
    "vbroadcastss 4 * (24 * " #row " + 8 * " #third " + \\i)(%[a]), %%ymm" #to "\n"

#define GO_AVX2_PAIRED(v) GO_AVX2_COLUMN(v,                                                        \
    "vaddps " GO_AVX2_B(1, v) ", %%ymm10, %%ymm14\n"                                               \
    "vaddps " GO_AVX2_B(0, v) ", %%ymm11, %%ymm15\n"                                               \
    "vfmadd231ps %%ymm14, %%ymm15, %[upper" #v "]\n"                                               \
    "vaddps %%ymm12, %%ymm14, %%ymm14\n"                                                           \
    "vaddps %%ymm13, %%ymm15, %%ymm15\n"                                                           \
    "vfmadd231ps %%ymm14, %%ymm15, %[lower" #v "]\n")

#define GO_AVX2_PLAIN(v) GO_AVX2_COLUMN(v,                                                         \
    "vmovups " GO_AVX2_B(2, v) ", %%ymm14\n"                                                       \
    "vfmadd231ps %%ymm10, %%ymm14, %[upper" #v "]\n"                                               \
    "vfmadd231ps %%ymm11, %%ymm14, %[lower" #v "]\n")

#define GO_AVX2_ALL(X) X(0) X(1) X(2) X(3) X(4)
#define GO_AVX2_SUMS(v) [upper##v] "+x"(sum[0][v]), [lower##v] "+x"(sum[1][v]),

#define GO_AVX2_ROUNDS(vectors)                                                                    \
    __asm__ volatile(                                                                              \
        "1: lea 32(%[a]), %%rax\n"                                                                 \
        ".p2align 5\n"                                                                             \
        "2: prefetcht1 (%[at])\n"                                                                  \
        "prefetcht1 (%[at], %[step])\n"                                                            \
        "lea (%[at], %[step], 2), %[at]\n"                                                         \
        ".irp i, 0, 1\n"                                                                           \
        GO_AVX2_A(0, 0, 10) GO_AVX2_A(0, 1, 11) GO_AVX2_A(1, 0, 12) GO_AVX2_A(1, 1, 13)            \
        GO_AVX2_ALL(GO_AVX2_PAIRED)                                                                \
        GO_AVX2_A(0, 2, 10) GO_AVX2_A(1, 2, 11)                                                    \
        GO_AVX2_ALL(GO_AVX2_PLAIN)                                                                 \
        ".endr\n"                                                                                  \
        "add $8, %[a]\n"                                                                           \
        "add $64 * %c[n], %[b]\n"                                                                  \
        "cmp %[a], %%rax\n"                                                                        \
        "jne 2b\n"                                                                                 \
        "add $160, %[a]\n"                                                                         \
        "add $512 * %c[n], %[b]\n"                                                                 \
        "cmp %[a], %[end]\n"                                                                       \
        "jne 1b"                                                                                   \
        : GO_AVX2_ALL(GO_AVX2_SUMS) [a] "+&r"(a), [b] "+&r"(b), [at] "+&r"(fetch.at)               \
        : [end] "r"(end), [step] "r"(fetch.step_bytes), [n] "i"(vectors)                           \
        : "rax", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory")
// clang-format on

VEC_INLINE void go_paired_rounds(int vectors, vec sum[2][5], const float *a, const float *end,
                                 const float *b, go_fetch fetch)
{
    /* The count must be a constant even where nothing is optimised. */
    if (vectors == 1)
        GO_AVX2_ROUNDS(1);
    else if (vectors == 2)
        GO_AVX2_ROUNDS(2);
    else if (vectors == 3)
        GO_AVX2_ROUNDS(3);
    else if (vectors == 4)
        GO_AVX2_ROUNDS(4);
    else
        GO_AVX2_ROUNDS(5);
}

#endif
