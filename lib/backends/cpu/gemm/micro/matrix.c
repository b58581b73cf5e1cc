/* Tiles of bytes for NEON's matrix instructions, which multiply two rows by two columns. */
#include "backends/cpu/gemm/micro/bytes.h"

#ifdef GO_FOR_NEON
#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/gemm/micro/tile.h"

enum { MOST_PAIRS = 4, MOST_VECTORS = 4 };

/* By pairs of rows, and pairs of columns. */
typedef ivec tile_sums[MOST_PAIRS][2 * MOST_VECTORS];

VEC_INLINE void step(bool is_signed, int pairs, int vectors, tile_sums sum, const char *const *a,
                     int64_t k, const char *b)
{
    ivec rows[MOST_PAIRS];
    VEC_EACH (r, pairs)
        rows[r] = (ivec)vcombine_u8(vld1_u8((const uint8_t *)a[2 * r] + k),
                                    vld1_u8((const uint8_t *)a[2 * r + 1] + k));
    VEC_EACH (v, 2 * vectors) {
        const ivec columns = ivec_load(b + v * VEC_BYTES);
        VEC_EACH (r, pairs)
            go_dot_matrices(is_signed, &sum[r][v], rows[r], columns);
    }
}

VEC_INLINE void store(int pairs, int vectors, tile_sums sum, uint32_t *sums)
{
    VEC_EACH (r, pairs)
        VEC_EACH (v, vectors) {
            const uint64x2_t left = (uint64x2_t)sum[r][2 * v],
                             right = (uint64x2_t)sum[r][2 * v + 1];
            ivec_store(sums + (2 * r * vectors + v) * VEC_LANES, (ivec)vzip1q_u64(left, right));
            ivec_store(sums + ((2 * r + 1) * vectors + v) * VEC_LANES,
                       (ivec)vzip2q_u64(left, right));
        }
}

VEC_INLINE void tiles(bool is_signed, int pairs, int vectors, const go_micro_call *s, int64_t row,
                      int64_t end, uint32_t *sums, go_fetcher *fetcher)
{
    const int rows = 2 * pairs;
    for (; row < end; row += rows, sums += rows * vectors * VEC_LANES) {
        s = go_afresh(s);
        go_fetch fetch = go_fetcher_take(fetcher);
        tile_sums sum;
        VEC_EACH (r, pairs)
            VEC_EACH (v, 2 * vectors)
                sum[r][v] = ivec_splat(0);
        const char *b = s->b;
        const void *const *table = s->a + row;
        const int64_t last = go_min(rows, end - row) - 1; /* It stands in for one that lacks. */
        int64_t tap = 0;
        do {
            const char *a[2 * MOST_PAIRS];
            VEC_EACH (r, rows)
                a[r] = table[r + 1 < rows ? r : last];
            int64_t k = s->offset[tap] + s->shift;
            const int64_t stop = k + s->depth;
            do {
                __asm__("" : "+r"(k)); /* One index for all rows. */
                go_fetch_next(&fetch);
                step(is_signed, pairs, vectors, sum, a, k, b);
                b += 2 * vectors * VEC_BYTES;
            } while ((k += GO_MATRIX_BYTES) != stop);
            s = go_afresh(s);
            table += s->a_step;
        } while (++tap != s->taps);
        store(pairs, vectors, sum, sums);
    }
}

#define UP_TO_3(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors)
#define UP_TO_4(X, vectors) UP_TO_3(X, vectors) X(4, vectors)
#define TILES(X) UP_TO_4(X, 1) UP_TO_4(X, 2) UP_TO_4(X, 3) UP_TO_3(X, 4)

TILES(GO_DEFINE_BYTE_TILES)

go_byte_tiles *go_matrix_tiles(bool a_is_signed, int64_t rows, int64_t vectors)
{
    static go_byte_tiles *const runners[MOST_VECTORS][MOST_PAIRS][2] = { TILES(
        GO_LIST_BYTE_TILES) };
    return runners[vectors - 1][rows / 2 - 1][a_is_signed];
}
#endif
