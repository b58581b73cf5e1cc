/* What the micro-kernels for bytes share with their packing.
 *
 * A step of the sum is a 32-bit word of A, which is four bytes or two that are widened; or for a
 * matrix instruction it is two words. A panel of B has, for each step and column, as many signed
 * bytes. Its header is the sum of each column. */
#ifndef GO_CPU_GEMM_MICRO_BYTES_H
#define GO_CPU_GEMM_MICRO_BYTES_H

#include "backends/cpu/gemm/micro/micro.h"

enum { GO_WORD_BYTES = 4, GO_MATRIX_BYTES = 8 };

/* A tile's rows and vectors, at most; and the rows of one with fewer vectors. */
enum { GO_BYTE_ROWS = 6, GO_NARROW_BYTE_ROWS = 8 };
#define GO_BYTE_VECTORS(registers) ((registers) >= 32 ? 4 : 2)

// clang-format off
#if defined(GO_FOR_AVX512) || defined(GO_FOR_NEON)
#define GO_BYTE_TILES(X) GO_UP_TO_8(X, 1) GO_UP_TO_8(X, 2) GO_UP_TO_8(X, 3) GO_UP_TO_6(X, 4)
#else
#define GO_BYTE_TILES(X) GO_UP_TO_8(X, 1) GO_UP_TO_6(X, 2)
#endif
// clang-format on

static inline int64_t go_byte_steps(const go_gemm_shape *shape, int64_t kr)
{
    return shape->taps * go_ceil_div(shape->depth, kr);
}

static inline bool go_widens_bytes(const go_micro *micro)
{
    return micro->kr < GO_WORD_BYTES;
}

/* What a step takes of A, as it is multiplied. */
static inline int64_t go_byte_step(const go_micro *micro)
{
    return go_max(micro->kr, GO_WORD_BYTES);
}

/* Long rows take an odd number of lines, so that they do not fight over one set of a cache. */
static inline int64_t go_byte_pitch(int64_t row_bytes)
{
    return row_bytes < 8L * GO_CACHE_LINE_BYTES
               ? row_bytes
               : (go_ceil_div(row_bytes, GO_CACHE_LINE_BYTES) | 1) * GO_CACHE_LINE_BYTES;
}

/* A packed A has, for each group and row: an address, a sum, and its words. Runs are filled up
 * with the zero point. */
typedef struct go_packed_bytes {
    const void **rows;
    uint32_t *sums; /* Of the elements, each less the zero point. */
    char *words;
    int64_t n_words, pitch_bytes; /* Of one row. */
    int64_t size_bytes;
} go_packed_bytes;

static inline go_packed_bytes go_packed_bytes_at(const go_gemm *gemm, int64_t n_rows, void *base)
{
    const int64_t count = gemm->shape.groups * n_rows;
    const int64_t n_words =
        go_byte_steps(&gemm->shape, gemm->micro->kr) * go_byte_step(gemm->micro) / GO_WORD_BYTES;
    const int64_t sums_at = count * (int64_t)sizeof(void *);
    const int64_t words_at = go_round_up(sums_at + count * GO_WORD_BYTES, GO_CACHE_LINE_BYTES);
    const int64_t pitch = go_byte_pitch(n_words * GO_WORD_BYTES);
    return (go_packed_bytes){ base,
                              go_moved_bytes(base, sums_at),
                              go_moved_bytes(base, words_at),
                              n_words,
                              pitch,
                              words_at + count * pitch + GO_CACHE_LINE_BYTES };
}

/* Whether B, once it is signed, may have a zero point other than 0. */
static inline bool go_needs_row_sums(const go_gemm_shape *shape)
{
    return shape->b_has_zero || shape->b == GO_U8;
}

/* Leaves the sums of the tiles, all of one height, from `row` up to `end`. Here the call's `depth`
 * is in bytes of A, and its `b` is past the header. */
struct go_fetcher;
typedef void go_byte_tiles(const go_micro_call *call, int64_t row, int64_t end, uint32_t *sums,
                           struct go_fetcher *fetcher);

/* Both kinds of a go_byte_tiles, from the file's own tiles(), and their entry in a table. */
#define GO_DEFINE_BYTE_TILES_OF(kind, height, vectors)                                             \
    static void tiles_##kind##_##height##x##vectors(                                               \
        const go_micro_call *s, int64_t row, int64_t end, uint32_t *sums, go_fetcher *fetcher)     \
    {                                                                                              \
        tiles(kind, height, vectors, s, row, end, sums, fetcher);                                  \
    }
#define GO_DEFINE_BYTE_TILES(height, vectors)                                                      \
    GO_DEFINE_BYTE_TILES_OF(0, height, vectors) GO_DEFINE_BYTE_TILES_OF(1, height, vectors)
#define GO_LIST_BYTE_TILES(height, vectors)                                                        \
    [(vectors)-1][(height)-1] = { tiles_0_##height##x##vectors, tiles_1_##height##x##vectors },

/* Those of matrix.c, for NEON alone. `rows` is even, and the last tile may lack one. */
go_byte_tiles *go_matrix_tiles(bool a_is_signed, int64_t rows, int64_t vectors);

/* Runs the tiles that `find` gives over all the rows of such a call, and requantises their sums. */
typedef go_byte_tiles *go_tiles_finder(const go_micro_call *call, int64_t rows, int64_t vectors);
typedef void go_tiles_runner(const go_micro_call *call, go_tiles_finder *find,
                             const uint32_t *row_sums, go_ahead *ahead);
GO_ISA_DECLARE(go_tiles_runner, go_run_byte_tiles);
GO_ISA_DECLARE(go_micro_runner, go_bytes_run);

/* A micro-kernel's count(), for a copy of A if it has pack_a(), and one `term` for each step. */
void go_count_byte_tiles(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                         go_cpu_term term, double rows, double blocks, double users);

int go_whole_sum(const go_cpu_machine *machine, int64_t k, int64_t panel_columns);

/* What the rows of these kernels have in common. */
#define GO_BYTE_MICRO(isa, floats, registers, steps)                                               \
    .a = GO_DOT_A(isa), .b = GO_I8, .sums = GO_I32, .lanes = (floats), .mr = GO_BYTE_ROWS,         \
    .nr = GO_BYTE_VECTORS(registers) * (floats), .narrow_mr = GO_NARROW_BYTE_ROWS, .kr = (steps),  \
    .kr_bytes = (steps), .header_bytes = GO_WORD_BYTES, .whole_sum = true, .kc = go_whole_sum

go_panel_packer go_pack_byte_octets, go_pack_byte_quads, go_pack_byte_pairs;
GO_ISA_DECLARE(go_micro_b_finisher, go_sum_byte_columns);
GO_ISA_DECLARE(go_micro_a_packer, go_pack_byte_rows);

#endif
