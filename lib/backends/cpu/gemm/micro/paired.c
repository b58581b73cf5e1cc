#include "backends/cpu/gemm/micro/paired_layout.h"

enum { MOST_VECTORS = GO_PAIRED_VECTORS(VEC_REGISTERS), FETCHES = GO_PAIRED_FETCHES(VEC_LANES) };

typedef vec tile_sums[ROWS][MOST_VECTORS];

/* One spell of a strip. */
typedef struct spell {
    const go_strip *strip;
    const tile_notes *notes;
    const float *a, *b;
    float *sums;
    int64_t rounds, tail;
    bool first;
} spell;

#define EACH_SUM(r, v)                                                                             \
    VEC_EACH (r, ROWS)                                                                             \
        VEC_EACH (v, vectors)

VEC_INLINE void plain_step(int vectors, tile_sums sum, const float *a, const float *b)
{
    VEC_EACH (v, vectors) {
        const vec weight = vec_load(b + v * VEC_LANES);
        VEC_EACH (r, ROWS)
            go_add_product(&sum[r][v], vec_splat(a[r * ROUND_STEPS]), weight);
    }
}

#ifdef GO_FOR_AVX2
#include "backends/cpu/gemm/micro/paired_avx2.h"
#else
/* A round's first step reads all its lines of A at once, which the hardware does not foresee. */
enum { A_LEAD_FLOATS = 4 * ROUND_FLOATS };

VEC_INLINE void paired_step(int vectors, tile_sums sum, const float *a, const float *b)
{
    VEC_EACH (v, vectors) {
        vec x = vec_load(b + (VEC_LANES * vectors + v) * VEC_LANES),
            y = vec_load(b + v * VEC_LANES);
        VEC_EACH (r, ROWS) {
            x += vec_splat(a[r * ROUND_STEPS]);
            y += vec_splat(a[r * ROUND_STEPS + VEC_LANES]);
            go_add_product(&sum[r][v], x, y);
        }
    }
}

/* At least one round, from `a` up to `end`. */
VEC_INLINE void go_paired_rounds(int vectors, tile_sums sum, const float *a, const float *end,
                                 const float *b, go_fetch fetch)
{
    const int64_t width = (int64_t)vectors * VEC_LANES;
    const float *later = go_moved(a, A_LEAD_FLOATS);
    for (; a != end; a += ROUND_FLOATS - VEC_LANES, b += 2 * width * VEC_LANES)
        for (const float *last = a + VEC_LANES; a != last; a++, b += width) {
            __asm__("" : "+r"(a), "+r"(b)); /* Or the whole round is unrolled. */
            __builtin_prefetch(later);
            later = go_moved(later, ROUND_FLOATS / VEC_LANES);
            VEC_EACH (i, FETCHES)
                go_fetch_next(&fetch);
            paired_step(vectors, sum, a, b);
            plain_step(vectors, sum, a + ROUND_STEPS - VEC_LANES, b + 2 * width * VEC_LANES);
        }
}
#endif

/* Steps within one round. */
VEC_INLINE void plain_steps(int vectors, tile_sums sum, const float *a, const float *b,
                            int64_t count)
{
    for (const float *end = a + count; a != end; a++, b += vectors * VEC_LANES)
        plain_step(vectors, sum, a, b);
}

/* A plain tile's rows may be near overflow, so their scales go in after the columns'. */
VEC_INLINE void finish(int vectors, tile_sums sum, const go_strip *s, int64_t row,
                       const tile_notes *notes)
{
    const int64_t width = (int64_t)vectors * VEC_LANES,
                  last_lanes = s->n_columns - width + VEC_LANES;
    const float *scales = s->b + COLUMN_SCALES * width;
    const bool paired = is_paired(notes);
    if (__builtin_expect(paired, 1))
        EACH_SUM (r, v)
            sum[r][v] = vec_fma(sum[r][v], vec_splat(notes->scale[r]), vec_splat(notes->term[r]));
    else
        EACH_SUM (r, v)
            sum[r][v] = sum[r][v] * vec_load(scales + v * VEC_LANES) * notes->term[r];
    VEC_EACH (v, vectors) {
        const vec scale = paired ? vec_load(scales + v * VEC_LANES) : vec_zero() + 1;
        const vec bias =
            s->start.at ? go_load_of_row(s->start.at, v, vectors, last_lanes) : vec_zero();
        VEC_EACH (r, ROWS)
            sum[r][v] = vec_fma(sum[r][v], scale, bias);
    }
    if (row + ROWS <= s->n_rows) {
        go_store_tile(ROWS, vectors, sum[0], MOST_VECTORS, s, row, last_lanes);
        return;
    }
    VEC_EACH (r, ROWS - 1)
        if (row + r < s->n_rows)
            go_store_tile(1, vectors, sum[r], MOST_VECTORS, s, row + r, last_lanes);
}

VEC_INLINE void run_spell(int vectors, bool last, const spell *given, go_ahead *ahead)
{
    const spell s = *given;
    const go_strip strip = *s.strip; /* Which no store can change. */
    const int64_t n_rows = s.strip->n_rows, width = (int64_t)vectors * VEC_LANES;
    const int64_t turns = s.rounds * VEC_LANES * FETCHES;
    const float *from = s.first ? s.strip->b + COLUMN_TERMS * width : s.sums, *a = s.a;
    const int64_t from_stride = s.first ? 0 : width;
    const tile_notes *notes = s.notes;
    go_fetcher fetcher = go_fetcher_start(ahead, turns, tiles_of(n_rows));
    for (int64_t row = 0; row < n_rows; row += ROWS, notes++, from += ROWS * from_stride) {
        if (last && (strip.far[0].at || strip.far[1].at))
            go_fetch_far(s.strip, row, go_min(ROWS, n_rows - row));
        const float *end = a + s.rounds * ROUND_FLOATS;
        tile_sums sum = { 0 };
        const bool paired = is_paired(notes);
        if (__builtin_expect(paired, 1)) {
            go_paired_rounds(vectors, sum, a, end, s.b, go_fetcher_take(&fetcher));
        } else {
            go_fetch fetch = go_fetcher_take(&fetcher);
            for (const float *b = s.b; a != end; a += ROUND_FLOATS, b += ROUND_STEPS * width) {
                VEC_EACH (j, VEC_LANES * FETCHES)
                    go_fetch_next(&fetch);
                plain_steps(vectors, sum, a, b, ROUND_STEPS);
            }
        }
        a = end;
        if (last && s.tail) {
            plain_steps(vectors, sum, a, s.b + s.rounds * ROUND_STEPS * width, s.tail);
            a += ROUND_FLOATS;
        }
        /* Each spell is summed from zero, which rounds less than going on from the last. */
        if (paired || !s.first)
            EACH_SUM (r, v)
                sum[r][v] += vec_load(from + r * from_stride + v * VEC_LANES);
        if (!last) {
            EACH_SUM (r, v)
                vec_store(s.sums + (row + r) * width + v * VEC_LANES, sum[r][v]);
            continue;
        }
        finish(vectors, sum, &strip, row, notes);
    }
    go_fetcher_stop(&fetcher);
}

#if VEC_REGISTERS >= 32
#define WIDTHS(X) X(1) X(2) X(3) X(4)
#else
#define WIDTHS(X) X(1) X(2) X(3) X(4) X(5)
#endif

#define DEFINE_SPELLS(vectors)                                                                     \
    static void early_##vectors(const spell *s, go_ahead *ahead)                                   \
    {                                                                                              \
        run_spell(vectors, false, s, ahead);                                                       \
    }                                                                                              \
    static void last_##vectors(const spell *s, go_ahead *ahead)                                    \
    {                                                                                              \
        run_spell(vectors, true, s, ahead);                                                        \
    }
WIDTHS(DEFINE_SPELLS)

#define LIST_SPELLS(vectors) { early_##vectors, last_##vectors },
static void (*const spells[][2])(const spell *, go_ahead *) = { WIDTHS(LIST_SPELLS) };

void GO_ISA_NAME(go_paired_run)(const go_paired_block *block, const go_strip *strip, float *sums,
                                go_ahead *ahead)
{
    const go_pairing *pairing = block->pairing;
    const int64_t vectors = (strip->n_columns + VEC_LANES - 1) / VEC_LANES,
                  width = vectors * VEC_LANES;
    spell s = { strip, (const tile_notes *)block->at, spells_of(block),
                strip->b + GO_PAIRED_EXTRA_ROWS * width };
    s.sums = sums;
    const go_span next = ahead->span[GO_AHEAD_B];
    for (int64_t i = 0; i < pairing->spells; i++) {
        const bool last = i + 1 == pairing->spells;
        s.first = i == 0;
        s.rounds = rounds_in(pairing, i);
        s.tail = tail_in(pairing, i);
        const float *after = s.b + s.rounds * ROUND_STEPS * width;
        const int64_t coming = last ? 0 : i + 1;
        const int64_t steps = rounds_in(pairing, coming) * ROUND_STEPS + tail_in(pairing, coming);
        const uintptr_t bytes =
            (uintptr_t)((steps + GO_PAIRED_EXTRA_ROWS) * MOST_VECTORS) * sizeof(vec);
        ahead->span[GO_AHEAD_B] = !last ? go_span_of(after, 0, steps * width)
                                  : next.end > next.at + bytes
                                      ? (go_span){ next.at, next.at + bytes }
                                      : next;
        spells[vectors - 1][last](&s, ahead);
        s.a += tiles_of(block->n_rows) * s.rounds * ROUND_FLOATS;
        s.b = after;
    }
}
