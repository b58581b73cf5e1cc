/* The micro-kernel for groups so small that several share a vector. */
#include "backends/cpu/gemm/micro/tile.h"

enum { MOST_ROWS = GO_LANEWISE_ROWS(VEC_REGISTERS), SUMS = GO_LANEWISE_SUMS };

#define EACH_SUM(r, v)                                                                             \
    VEC_EACH (r, rows)                                                                             \
        VEC_EACH (v, SUMS)

/* Adds the products with SUMS rows of each tap's B, from row `k` on, to one vector of each row. */
VEC_INLINE void accumulate(int rows, vec *total, const go_strip *s, int64_t row, int64_t column,
                           int64_t k)
{
    vec sum[MOST_ROWS][SUMS];
    EACH_SUM (r, v)
        sum[r][v] = vec_zero();
    const float *b = s->b + (column * s->taps * s->depth + k * VEC_LANES), *const *table =
                                                                               s->a + row;
    const int64_t *offset = s->offset;
    do {
        vec x[MOST_ROWS];
        const int64_t at = *offset + s->shift + column;
        VEC_EACH (r, rows)
            x[r] = vec_load(table[r] + at);
        VEC_EACH (v, SUMS) {
            const vec weight = vec_load(b + v * VEC_LANES);
            VEC_EACH (r, rows)
                go_add_product(&sum[r][v], x[r], weight);
        }
        b += s->depth * VEC_LANES;
        table += s->a_step;
    } while (++offset != s->offset + s->taps);
    VEC_EACH (r, rows) {
        vec part =
            sum[r][0] + vec_swap(sum[r][1], 1) + vec_swap(sum[r][2] + vec_swap(sum[r][3], 1), 2);
        VEC_UNROLL
        for (int distance = SUMS; distance < VEC_LANES; distance *= 2)
            if (k & distance)
                part = vec_swap(part, distance);
        total[r] = k ? total[r] + part : part;
    }
}

VEC_INLINE void tiles(int rows, const go_strip *given, int64_t row, int64_t end,
                      go_fetcher *fetcher)
{
    go_strip s = *given; /* Which no store can change. */
    for (; row < end; row += rows) {
        go_fetch_far(given, row, rows);
        go_fetch fetch = go_fetcher_take(fetcher);
        for (int64_t column = 0; column < s.n_columns; column += VEC_LANES) {
            VEC_EACH (r, MOST_ROWS)
                go_fetch_next(&fetch);
            vec total[MOST_ROWS];
            accumulate(rows, total, &s, row, column, 0);
            for (int64_t k = SUMS; k < s.depth; k += SUMS)
                accumulate(rows, total, &s, row, column, k);
            if (s.start.at)
                VEC_EACH (r, rows)
                    total[r] += vec_load(s.start.at + (row + r) * s.start.stride + column);
            s.residual = go_rows_from(given->residual, 0, column);
            s.c = go_rows_from(given->c, 0, column);
            go_store_tile(rows, 1, total, 1, &s, row, VEC_LANES);
        }
    }
}

void GO_ISA_NAME(go_lanewise_run)(const go_strip *strip, go_ahead *ahead)
{
    const int64_t whole_rows = strip->n_rows / MOST_ROWS * MOST_ROWS;
    go_fetcher fetcher = go_fetcher_start(ahead, strip->n_columns / VEC_LANES * MOST_ROWS,
                                          go_ceil_div(strip->n_rows, MOST_ROWS));
    tiles(MOST_ROWS, strip, 0, whole_rows, &fetcher);
    tiles(1, strip, whole_rows, strip->n_rows, &fetcher);
    go_fetcher_stop(&fetcher);
}
