/* Products of bytes for x86 without VNNI, which keep their sums in 16 bits for as long as those
 * provably fit. Four products then take one multiplication and one addition.
 *
 * B is the unsigned operand. A is signed, and is packed less its means. Each half of a 32-bit lane
 * adds up two products a step, and may wrap. It starts from -centre * (the sum of its values of A),
 * so after a block of steps it holds the sum of a * (b - centre), modulo 2^16. By Cauchy-Schwarz
 * that is the sum itself if |a| |b - centre| < 2^15, where the norms are those of the block.
 *
 * B knows its largest such norm. Packing takes out of A each word that would break the bound, or
 * would saturate a pair of products, and lists it as an outlier, which is multiplied in 32 bits. It
 * widens all of an A that has too many. So sums are exact for any values. */
#ifndef GO_CPU_GEMM_MICRO_SHORTS_H
#define GO_CPU_GEMM_MICRO_SHORTS_H

#include "backends/cpu/gemm/micro/bytes.h"

/* A block has GO_LEAST_BLOCK << level steps. */
enum { GO_LEAST_BLOCK = 4, GO_BLOCK_LEVELS = 3 };

enum {
    GO_SURVEYED_STEPS = 8,  /* Packing takes so many at a time. */
    GO_SURVEYED_ROWS = 16,  /* It fetches so many at a time, and samples as many. */
    GO_ROWS_FOR_MEANS = 48, /* Fewer would not pay for the product of a row of means. */
    GO_WORDS_AN_OUTLIER = 5 /* With more outliers than that, widening is faster. */
};

/* The preface of a packed B. */
typedef struct go_short_bounds {
    uint8_t centre;
    uint16_t
        most_energy[GO_BLOCK_LEVELS]; /* A quarter of the largest |a|^2 that a block may have. */
} go_short_bounds;

typedef struct go_outlier {
    int16_t value[GO_WORD_BYTES];
    uint32_t follows;   /* All ones if the outlier before it is in the same row. */
    uint16_t step, row; /* The latter wraps. */
} go_outlier;

/* A packed A, which starts with this. A row has its words, and then for each level the start of
 * each block. Or, if it is `wide`, it has two words of 16-bit numbers for each step. */
typedef struct go_packed_shorts {
    bool wide;
    bool has_means;          /* One for each place of the sum. Otherwise `mean` serves all of A. */
    uint8_t centre;          /* B's. */
    int32_t mean;            /* Less the zero point. */
    uint32_t *sums;          /* Of each row's elements, each less the zero point. */
    uint32_t *first_outlier; /* Of each row, and one more for the end. */
    uint8_t *level;          /* The highest that each row may have. */
    uint8_t *means;
    char *wide_means; /* The same as a wide row: less the zero point. */
    char *rows;
    go_outlier *outliers;
    int64_t steps, most_outliers;
    int64_t starts_at[GO_BLOCK_LEVELS], pitch_bytes, wide_pitch_bytes;
    int64_t size_bytes;
} go_packed_shorts;

static inline go_packed_shorts go_packed_shorts_at(const go_gemm *gemm, int64_t n_rows, void *base)
{
    go_packed_shorts p = { .steps = go_byte_steps(&gemm->shape, GO_WORD_BYTES) };
    const int64_t words = go_round_up(p.steps, GO_SURVEYED_STEPS);
    int64_t row_bytes = words * GO_WORD_BYTES;
    for (int level = 0; level < GO_BLOCK_LEVELS; level++) {
        p.starts_at[level] = row_bytes;
        row_bytes += go_ceil_div(words, GO_LEAST_BLOCK << level) * GO_WORD_BYTES;
    }
    p.pitch_bytes =
        go_byte_pitch(go_round_up(row_bytes, (int64_t)GO_SURVEYED_STEPS * GO_WORD_BYTES));
    p.wide_pitch_bytes = go_byte_pitch(2 * words * GO_WORD_BYTES);
    p.most_outliers = n_rows * p.steps / GO_WORDS_AN_OUTLIER;

    const int64_t first_at = (int64_t)sizeof p + n_rows * GO_WORD_BYTES,
                  level_at = first_at + (n_rows + 1) * GO_WORD_BYTES,
                  means_at = go_round_up(level_at + n_rows, GO_CACHE_LINE_BYTES),
                  rows_at = go_round_up(means_at + 3 * words * GO_WORD_BYTES, GO_CACHE_LINE_BYTES),
                  outliers_at = rows_at + n_rows * p.pitch_bytes;
    p.sums = go_moved_bytes(base, sizeof p);
    p.first_outlier = go_moved_bytes(base, first_at);
    p.level = go_moved_bytes(base, level_at);
    p.means = go_moved_bytes(base, means_at);
    p.wide_means = go_moved_bytes(p.means, words * GO_WORD_BYTES);
    p.rows = go_moved_bytes(base, rows_at);
    p.outliers = go_moved_bytes(base, outliers_at);
    /* Packing counts them after each row. */
    p.size_bytes = go_max(outliers_at + (p.most_outliers + words) * (int64_t)sizeof(go_outlier),
                          rows_at + n_rows * p.wide_pitch_bytes);
    return p;
}

/* Whether packing first makes each row one run of whole words, or finds its sum. */
static inline bool go_copies_short_rows(const go_gemm_shape *shape)
{
    return shape->taps > 1 || shape->depth % GO_WORD_BYTES || go_needs_row_sums(shape);
}

/* AVX2's serve AVX-512 too. */
GO_ISA_DECLARE(go_micro_b_finisher, go_bound_byte_columns);
GO_ISA_DECLARE(go_micro_a_packer, go_pack_short_rows);

#endif
