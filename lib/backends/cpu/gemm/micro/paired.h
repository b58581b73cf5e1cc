/* A matrix product with a third fewer multiplications, for cores whose adders work beside their
 * multiply-add units, as AMD's do. It rests on Winograd's identity for inner products:
 *
 *     a0 b0 + a1 b1  =  (a0 + b1) (a1 + b0)  -  a0 a1  -  b0 b1
 *
 * The last two terms are summed once for each row of A and once for each column of B. Of every
 * three steps of the sum two are paired so, which keeps both kinds of unit equally busy.
 *
 * The sums a + b lose the smaller operand's digits, so both are first brought to a root mean square
 * near 1, by powers of two: B's columns, then B's rows against A's columns, then A's rows. A
 * result's error is then a few times the plain product's, measured against the size of its row and
 * column. A tile is multiplied plainly if the guard does not pass all its rows, and every tile is
 * if the guard does not trust B. */
#ifndef GO_CPU_GEMM_MICRO_PAIRED_H
#define GO_CPU_GEMM_MICRO_PAIRED_H

#include "backends/cpu/gemm/micro/guard.h"

/* A tile's sums, two values of A for each row, and two factors fill the registers. */
#define GO_PAIRED_ROWS(registers) ((registers) >= 32 ? 4 : 2)
#define GO_PAIRED_VECTORS(registers) ((registers) >= 32 ? 4 : 5)

/* The lines that a tile fetches ahead for each pair. */
#define GO_PAIRED_FETCHES(lanes) ((lanes) >= 16 ? 2 : 1)

/* The sum goes in "rounds" of three vectors' worth of steps, and then a tail of plain steps. Rounds
 * are taken in `spells`, during each of which a panel's part stays in L1. */
typedef struct go_pairing {
    int64_t depth, round_steps, rounds, spells;
    int64_t least_rounds, long_spells; /* The first so many spells have one round more. */
    int64_t tile_rows;
} go_pairing;

static inline go_pairing go_pairing_of(int64_t depth, int64_t spell_steps, go_isa isa)
{
    const int64_t round_steps = 3 * (int64_t)go_isas[isa].lanes, rounds = depth / round_steps;
    const int64_t spells = go_max(go_ceil_div(rounds, go_max(spell_steps / round_steps, 1)), 1);
    return (go_pairing){ depth,
                         round_steps,
                         rounds,
                         spells,
                         rounds / spells,
                         rounds % spells,
                         GO_PAIRED_ROWS(go_isas[isa].registers) };
}

/* A packed B is a preface, and then its panels, each with this many rows before those of the sum.
 */
#define GO_PAIRED_EXTRA_ROWS 2

static inline int64_t go_paired_preface_floats(const go_pairing *pairing)
{
    return go_round_up(pairing->depth, GO_MAX_LANES);
}

/* Where the panel that starts at `column` lies in a packed B. */
static inline int64_t go_paired_panel_at(const go_pairing *pairing, int64_t column)
{
    return go_paired_preface_floats(pairing) + column * (pairing->depth + GO_PAIRED_EXTRA_ROWS);
}

/* The room that a packed block of A takes. */
static inline int64_t go_paired_block_floats(const go_pairing *pairing, int64_t n_rows)
{
    const int64_t rows = go_round_up(n_rows, pairing->tile_rows);
    return go_round_up(2 * rows, GO_MAX_LANES) +
           rows * go_round_up(pairing->depth, pairing->round_steps);
}

/* The room for two tiles' rows, where they must be made whole first. */
static inline int64_t go_paired_staging_floats(const go_pairing *pairing)
{
    return 2 * pairing->tile_rows * (go_round_up(pairing->depth, GO_MAX_LANES) + GO_MAX_LANES);
}

/* A block of A, packed for one B. */
typedef struct go_paired_block {
    const go_pairing *pairing;
    float *at;
    int64_t n_rows;
} go_paired_block;

typedef struct go_paired_packers {
    /* Each panel of `b` holds what go_panel_pack() makes, after its extra rows. This finishes them.
     * Unless B is trusted, nothing is scaled. */
    void (*weights)(const go_pairing *pairing, const go_panels *panels, float *b, bool trusted);

    /* Packs the block from the rows of a strip's A. There is no guard where the rows are Winograd's
     * points, whose tiles have been through one. */
    void (*rows)(const go_paired_block *block, const go_strip *rows, const float *b,
                 const go_guard *guard, float *staging);
} go_paired_packers;

GO_ISA_DECLARE(extern const go_paired_packers, go_paired_pack);

/* As go_strip_run(), with A taken from `block`. The strip's `b` is a panel, and all rows of `start`
 * are one. `sums` holds the unfinished tiles, and may be where `c` is. Each spell fetches the next,
 * and the last the start of span GO_AHEAD_B. */
typedef void go_paired_runner(const go_paired_block *block, const go_strip *strip, float *sums,
                              go_ahead *ahead);
GO_ISA_DECLARE(go_paired_runner, go_paired_run);

#endif
