/* How the operands of a paired product lie, for the files that pack and multiply them. */
#ifndef GO_CPU_GEMM_MICRO_PAIRED_LAYOUT_H
#define GO_CPU_GEMM_MICRO_PAIRED_LAYOUT_H

#include "backends/cpu/gemm/micro/paired.h"
#include "backends/cpu/gemm/micro/tile.h"

enum {
    ROWS = GO_PAIRED_ROWS(VEC_REGISTERS),
    ROUND_STEPS = 3 * VEC_LANES,
    ROUND_FLOATS = ROWS * ROUND_STEPS, /* Of a tile of A. */
};

/* A panel's extra rows: minus each column's sum of b0 b1, and the scale that was taken out of it.
 */
enum { COLUMN_TERMS, COLUMN_SCALES };

/* A block of A starts with one of these for each tile. Then come its spells, and in each the tiles,
 * their rounds, and their rows. Steps j and j + VEC_LANES of a round are a pair. There, a row holds
 * only its difference from the row above, so that a tile's factors are updated in place. */
typedef struct tile_notes {
    /* Minus the row's sum of a0 a1, times its scale. In a tile that is multiplied plainly, the
     * row's scale itself. */
    float term[ROWS];
    float scale[ROWS]; /* Taken out of the row; the first is 0 in a plain tile. */
} tile_notes;

VEC_INLINE bool is_paired(const tile_notes *notes)
{
    uint32_t bits;
    memcpy(&bits, notes->scale, sizeof bits);
    return bits != 0;
}

VEC_INLINE int64_t tiles_of(int64_t n_rows)
{
    return (n_rows + ROWS - 1) / ROWS;
}

VEC_INLINE float *spells_of(const go_paired_block *block)
{
    return block->at + go_round_up(tiles_of(block->n_rows) * 2 * ROWS, GO_MAX_LANES);
}

VEC_INLINE int64_t rounds_in(const go_pairing *pairing, int64_t spell)
{
    return pairing->least_rounds + (spell < pairing->long_spells);
}

VEC_INLINE int64_t tail_in(const go_pairing *pairing, int64_t spell)
{
    return spell + 1 == pairing->spells ? pairing->depth - pairing->rounds * ROUND_STEPS : 0;
}

#endif
