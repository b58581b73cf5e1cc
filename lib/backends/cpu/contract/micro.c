#include "backends/cpu/contract/tile.h"

enum {
    MOST_ROWS = 9,
    MOST_VECTORS = GO_PANEL_VECTORS(VEC_REGISTERS),
    LINE_FLOATS = GO_CACHE_LINE_BYTES / sizeof(float),
    /* With few registers a step is short, and the loop's own instructions need spreading. */
    STEPS_PER_TURN = VEC_REGISTERS >= 32 ? 1 : 2,
    B_LEAD_BYTES = 1024,
};

typedef vec tile_sums[MOST_ROWS][MOST_VECTORS];
typedef void tile_runner(const go_strip *s, int64_t row, go_fetch fetch);

VEC_INLINE void step(int rows, int vectors, tile_sums sum, const float *const *a, int64_t k,
                     const float *b)
{
    vec weight[MOST_VECTORS];
    VEC_EACH (v, vectors) {
        weight[v] = vec_load(b + v * VEC_LANES);
        /* A wide panel outruns the hardware's own fetching from L2. */
        if (VEC_LANES == LINE_FLOATS && vectors > 2)
            __builtin_prefetch((const void *)((uintptr_t)(b + v * VEC_LANES) + B_LEAD_BYTES));
    }
    VEC_EACH (r, rows) {
        const vec x = vec_splat(a[r][k]);
        VEC_EACH (v, vectors)
            sum[r][v] = vec_fma(x, weight[v], sum[r][v]);
    }
}

VEC_INLINE void accumulate(int rows, int vectors, tile_sums sum, const go_strip *s, int64_t row,
                           go_fetch fetch)
{
    const float *b = s->b;
    for (int64_t tap = 0; tap < s->taps; tap++) {
        const float *a[MOST_ROWS];
        VEC_EACH (r, rows)
            a[r] = s->a[tap * s->a_step + row + r];
        int64_t k = s->offset[tap] + s->shift;
        const int64_t end = k + s->depth;
        if (s->depth % STEPS_PER_TURN) {
            step(rows, vectors, sum, a, k++, b);
            b += vectors * VEC_LANES;
        }
        for (; k != end; k += STEPS_PER_TURN) {
            __asm__("" : "+r"(k)); /* One index for all rows, and not a pointer to move for each. */
            go_fetch_next(&fetch);
            VEC_EACH (i, STEPS_PER_TURN) {
                step(rows, vectors, sum, a, k + i, b);
                b += vectors * VEC_LANES;
            }
        }
    }
}

#define EACH_SUM(r, v)                                                                             \
    VEC_UNROLL for (int r = 0; r < rows; r++) VEC_UNROLL for (int v = 0; v < vectors; v++)

VEC_INLINE void tile(int rows, int vectors, const go_strip *s, int64_t row, go_fetch fetch)
{
    const int64_t last_lanes = s->n_columns - (vectors - 1) * VEC_LANES;
    tile_sums sum;
    if (s->start.at) {
        EACH_SUM (r, v)
            sum[r][v] =
                go_load_of_row(s->start.at + (row + r) * s->start.stride, v, vectors, last_lanes);
    } else {
        EACH_SUM (r, v)
            sum[r][v] = vec_zero();
    }

    accumulate(rows, vectors, sum, s, row, fetch);

    /* A copy, which no store can change. */
    const go_strip ending = { .residual = s->residual, .c = s->c, .low = s->low, .high = s->high };
    VEC_EACH (r, rows)
        go_store_row(vectors, sum[r], &ending, row + r, last_lanes);
}

/* Adds the products with GO_LANEWISE_SUMS rows of each tap's B, from row `k` on. */
VEC_INLINE void accumulate_lanewise(int rows, vec *total, const go_strip *s, int64_t row,
                                    int64_t column, int64_t k, go_fetch *fetch)
{
    const int vectors = GO_LANEWISE_SUMS;
    vec sum[MOST_ROWS][GO_LANEWISE_SUMS];
    EACH_SUM (r, v)
        sum[r][v] = vec_zero();
    const float *b = s->b + k * s->n_columns + column;
    for (int64_t tap = 0; tap < s->taps; tap++) {
        const int64_t offset = s->offset[tap] + s->shift + column;
        go_fetch_next(fetch);
        EACH_SUM (r, v)
            sum[r][v] = vec_fma(vec_load(s->a[tap * s->a_step + row + r] + offset),
                                vec_load(b + (tap * s->depth + v) * s->n_columns), sum[r][v]);
    }
    VEC_EACH (r, rows) {
        vec part =
            sum[r][0] + vec_swap(sum[r][1], 1) + vec_swap(sum[r][2] + vec_swap(sum[r][3], 1), 2);
        VEC_UNROLL
        for (int distance = GO_LANEWISE_SUMS; distance < VEC_LANES; distance *= 2)
            if (k & distance)
                part = vec_swap(part, distance);
        total[r] += part;
    }
}

VEC_INLINE void lanewise_tile(int rows, const go_strip *s, int64_t row, go_fetch fetch)
{
    for (int64_t column = 0; column < s->n_columns; column += VEC_LANES) {
        vec total[MOST_ROWS];
        VEC_EACH (r, rows)
            total[r] =
                s->start.at ? vec_load(go_rows_from(s->start, row + r, column).at) : vec_zero();
        for (int64_t k = 0; k < s->depth; k += GO_LANEWISE_SUMS)
            accumulate_lanewise(rows, total, s, row, column, k, &fetch);
        VEC_EACH (r, rows) {
            if (s->residual.at)
                total[r] += vec_load(go_rows_from(s->residual, row + r, column).at);
            vec_store(s->c.at + (row + r) * s->c.stride + column,
                      vec_clamp(total[r], vec_splat(s->low), vec_splat(s->high)));
        }
    }
}

// clang-format off
#define UP_TO_6(X, vectors)                                                                        \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define UP_TO_8(X, vectors) UP_TO_6(X, vectors) X(7, vectors) X(8, vectors)
#define UP_TO_9(X, vectors) UP_TO_8(X, vectors) X(9, vectors)
#if VEC_REGISTERS >= 32
#define LANEWISE_TILES(X) X(1) X(2) X(3) X(4) X(5)
#define TILES(X) UP_TO_9(X, 1) UP_TO_9(X, 2) UP_TO_9(X, 3) UP_TO_6(X, 4)
#else
#define LANEWISE_TILES(X) X(1) X(2)
#define TILES(X) UP_TO_8(X, 1) UP_TO_6(X, 2)
#endif
// clang-format on

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##x##vectors(const go_strip *s, int64_t row, go_fetch fetch)            \
    {                                                                                              \
        tile(rows, vectors, s, row, fetch);                                                        \
    }
TILES(DEFINE_TILE)

#define LIST_TILE(rows, vectors) [(vectors)-1][(rows)-1] = tile_##rows##x##vectors,
static tile_runner *const tiles[MOST_VECTORS][MOST_ROWS] = { TILES(LIST_TILE) };

#define DEFINE_LANEWISE_TILE(rows)                                                                 \
    static void lanewise_##rows(const go_strip *s, int64_t row, go_fetch fetch)                    \
    {                                                                                              \
        lanewise_tile(rows, s, row, fetch);                                                        \
    }
LANEWISE_TILES(DEFINE_LANEWISE_TILE)

#define LIST_LANEWISE_TILE(rows) lanewise_##rows,
static tile_runner *const lanewise_tiles[] = { LANEWISE_TILES(LIST_LANEWISE_TILE) };

void GO_ISA_NAME(go_strip_run)(const go_strip *strip, go_ahead *ahead)
{
    const int vectors = (int)(strip->n_columns + VEC_LANES - 1) / VEC_LANES;
    const int n_rows = (int)strip->n_rows, most_rows = strip->lanewise
                                                           ? GO_LANEWISE_ROWS(VEC_REGISTERS)
                                                           : GO_TILE_ROWS(VEC_REGISTERS, vectors);
    tile_runner *const *by_rows = strip->lanewise ? lanewise_tiles : tiles[vectors - 1];
    const int n_tiles = (n_rows + most_rows - 1) / most_rows;
    const int short_rows = n_rows / n_tiles, n_tall = n_rows % n_tiles;
    const int64_t turns = strip->taps * (strip->lanewise ? vectors * strip->depth / GO_LANEWISE_SUMS
                                                         : strip->depth / STEPS_PER_TURN);
    go_fetcher fetcher = go_fetcher_start(ahead, turns, n_tiles);
    for (int i = 0, row = 0; i < n_tiles; i++) {
        const int rows = short_rows + (i < n_tall);
        go_fetch_far(strip, row, rows);
        by_rows[rows - 1](strip, row, go_fetcher_take(&fetcher));
        row += rows;
    }
    go_fetcher_stop(&fetcher);
}
