/* A packed A, for the micro-kernels in blocks.c: notes for each block of the sum and each row, and
 * then the rows, in signed bytes or in bfloat16, with zeros up to a whole turn. A row that is
 * widened has its even steps in 16 bits each, and in its second half the odd ones. */
#ifndef GO_CPU_GEMM_MICRO_BLOCKS_H
#define GO_CPU_GEMM_MICRO_BLOCKS_H

#include "backends/cpu/gemm/micro/strips.h"

typedef struct go_block_note {
    float scale;
    /* Minus the sum of the block's elements; and times B's zero point, if that has only one. */
    uint32_t correction;
} go_block_note;

typedef struct go_packed_blocks {
    go_block_note *notes;
    char *rows;
    int64_t n_blocks, pitch_bytes, size_bytes;
} go_packed_blocks;

static inline bool go_widens_rows(const go_gemm *gemm)
{
    return gemm->micro->kr == 2 && gemm->shape.coding.bits == 8;
}

static inline go_packed_blocks go_packed_blocks_at(const go_gemm *gemm, int64_t n_rows, void *base)
{
    const int64_t n_blocks = go_ceil_div(gemm->k, gemm->shape.coding.block);
    const int64_t rows_at =
        go_round_up(n_blocks * n_rows * (int64_t)sizeof(go_block_note), GO_CACHE_LINE_BYTES);
    /* An odd number of lines, so that rows do not fight over one set of a cache. */
    const int64_t item_bytes = gemm->micro->form == GO_BF16_STRIPS ? 2 : 1;
    const int64_t pitch = (go_ceil_div(gemm->k * item_bytes, GO_CACHE_LINE_BYTES) | 1) *
                          GO_CACHE_LINE_BYTES * (1 + go_widens_rows(gemm));
    return (go_packed_blocks){ base, go_moved_bytes(base, rows_at), n_blocks, pitch,
                               rows_at + n_rows * pitch };
}

/* What is taken off B's elements and zero points for a dot product of bytes. Arm's are signed. */
VEC_INLINE uint32_t go_weight_bias(bool dots_bytes)
{
#ifdef GO_FOR_NEON
    return dots_bytes ? 0x80 : 0;
#else
    (void)dots_bytes;
    return 0;
#endif
}

GO_ISA_DECLARE(go_micro_a_packer, go_pack_block_rows);
GO_ISA_DECLARE(go_micro_a_packer, go_pack_bf16_rows);

#endif
