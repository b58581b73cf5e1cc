/* The micro-kernel that shorts.h describes. */
#include "backends/cpu/gemm/micro/shorts.h"

#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/gemm/micro/tile.h"

GO_ISA_DECLARE(go_micro_runner, go_shorts_run);

#if defined(GO_FOR_AVX2) || defined(GO_FOR_AVX512)
enum { MOST_VECTORS = GO_BYTE_VECTORS(VEC_REGISTERS), MIDDLE = 0x80 };

typedef ivec tile_sums[GO_NARROW_BYTE_ROWS][MOST_VECTORS];

/* The tiles find the rest from the call. */
typedef struct short_call {
    go_micro_call call;
    const go_packed_shorts *a;
    const char *rows;
    vec_shorts centre;
} short_call;

VEC_INLINE ivec word_at(const void *at)
{
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return ivec_splat(word);
}

VEC_INLINE void add_halves(ivec *total, ivec halves, ivec ones)
{
    __asm__ volatile("vpmaddwd %2, %0, %0\n\tvpaddd %1, %0, %0\n\tvmovaps %0, %1"
                     : "+v"(halves), "+m"(*total)
                     : "v"(ones));
}

VEC_INLINE void store_halves(ivec *total, ivec halves, ivec ones)
{
    __asm__ volatile("vpmaddwd %2, %0, %0\n\tvmovaps %0, %1"
                     : "+v"(halves), "=m"(*total)
                     : "v"(ones));
}

VEC_INLINE ivec widened(const short_call *s, const char *b, int half)
{
    return (ivec)(go_unsigned_pair(ivec_load(b), half) - s->centre);
}

/* A row's total so far stays in registers, since adding to it in memory would take twice as long.
 */
VEC_INLINE void add_outliers(int vectors, const short_call *s, int64_t row, int64_t end, ivec *sums)
{
    static const ivec nothing[MOST_VECTORS];
    const char *const weights = s->call.b;
    const go_outlier *const stop = s->a->outliers + s->a->first_outlier[end];
    ivec total[MOST_VECTORS] = { 0 };
    for (const go_outlier *o = s->a->outliers + s->a->first_outlier[row]; o != stop; o++) {
        const char *b = weights + o->step * (vectors * VEC_BYTES);
        const ivec first = word_at(o->value), second = word_at(o->value + 2),
                   follows = word_at(&o->follows);
        ivec *to = sums + (int64_t)(uint16_t)(o->row - row) * vectors;
        const ivec *const starts[] = { to, nothing }, *start = starts[o->follows & 1];
        VEC_EACH (v, vectors) {
            ivec more = start[v];
            go_dot_shorts(&more, first, widened(s, b + v * VEC_BYTES, 0));
            go_dot_shorts(&more, second, widened(s, b + v * VEC_BYTES, 1));
            to[v] = total[v] = (total[v] & follows) + more;
        }
    }
}

VEC_INLINE void narrow_tile(int rows, int vectors, const short_call *s, int64_t row, ivec *sums,
                            go_fetch fetch)
{
    const char *a[GO_NARROW_BYTE_ROWS];
    uint8_t level = GO_BLOCK_LEVELS - 1;
    VEC_EACH (r, rows) {
        a[r] = s->rows + (row + r) * s->a->pitch_bytes;
        __asm__("" : "+r"(a[r]));
        level = s->a->level[row + r] < level ? s->a->level[row + r] : level;
    }
    const char *b = s->call.b;
    const int64_t block_bytes = GO_LEAST_BLOCK * GO_WORD_BYTES << level, end = s->call.depth;
    int64_t k = 0, start = s->a->starts_at[level];
    do {
        tile_sums sum;
        VEC_EACH (r, rows)
            VEC_EACH (v, vectors)
                sum[r][v] = word_at(a[r] + start);
        start += GO_WORD_BYTES;
        const int64_t stop = go_min(k + block_bytes, end);
        do {
            __asm__("" : "+r"(k)); /* One index for all rows. */
            go_fetch_next(&fetch);
            ivec weight[MOST_VECTORS];
            VEC_EACH (v, vectors)
                weight[v] = ivec_load(b + v * VEC_BYTES);
            b += vectors * VEC_BYTES;
            VEC_EACH (r, rows) {
                const ivec word = word_at(a[r] + k);
                VEC_EACH (v, vectors)
                    go_add_pairs(&sum[r][v], weight[v], word);
            }
        } while ((k += GO_WORD_BYTES) != stop);
        static const uint32_t two_ones = 0x00010001;
        const ivec ones = word_at(go_afresh(&two_ones)); /* No register is free to keep them. */
        __asm__("" : "+r"(sums));                        /* Nor for each sum's address. */
        if (k <= block_bytes)
            VEC_EACH (i, rows * vectors)
                store_halves(&sums[i], sum[i / vectors][i % vectors], ones);
        else
            VEC_EACH (i, rows * vectors)
                add_halves(&sums[i], sum[i / vectors][i % vectors], ones);
    } while (k != end);
}

VEC_INLINE void wide_tile(int rows, int vectors, const short_call *s, int64_t row, ivec *sums,
                          go_fetch fetch)
{
    tile_sums sum;
    const char *a[GO_NARROW_BYTE_ROWS];
    VEC_EACH (r, rows) {
        a[r] = s->rows + (row + r) * s->a->wide_pitch_bytes;
        __asm__("" : "+r"(a[r]));
        VEC_EACH (v, vectors)
            sum[r][v] = ivec_splat(0);
    }
    const char *b = s->call.b;
    for (int64_t k = 0, end = 2 * s->call.depth; k != end; k += 2L * GO_WORD_BYTES) {
        go_fetch_next(&fetch);
        VEC_EACH (half, 2) {
            __asm__("" : "+r"(k), "+r"(b), "+r"(s)); /* Nor is one free for B or its centre. */
            ivec weight[MOST_VECTORS];
            VEC_EACH (v, vectors)
                weight[v] = widened(s, b + v * VEC_BYTES, half);
            VEC_EACH (r, rows) {
                const ivec word = word_at(a[r] + k + (int64_t)half * GO_WORD_BYTES);
                VEC_EACH (v, vectors)
                    go_dot_shorts(&sum[r][v], word, weight[v]);
            }
        }
        b += vectors * VEC_BYTES;
    }
    VEC_EACH (r, rows)
        VEC_EACH (v, vectors)
            sums[r * vectors + v] = sum[r][v];
}

VEC_INLINE void tiles(bool wide, int rows, int vectors, const go_micro_call *call, int64_t row,
                      int64_t end, uint32_t *words, go_fetcher *fetcher)
{
    ivec *sums = (void *)words;
    for (int64_t at = row; at < end; at += rows, sums += (int64_t)rows * vectors)
        (wide ? wide_tile : narrow_tile)(rows, vectors, go_afresh(call), at, sums,
                                         go_fetcher_take(fetcher));
    if (!wide)
        add_outliers(vectors, go_afresh(call), row, end, (void *)words);
}

GO_BYTE_TILES(GO_DEFINE_BYTE_TILES)

static go_byte_tiles *const runners[MOST_VECTORS][GO_NARROW_BYTE_ROWS][2] = { GO_BYTE_TILES(
    GO_LIST_BYTE_TILES) };

static go_byte_tiles *tiles_for(const go_micro_call *call, int64_t rows, int64_t vectors)
{
    return runners[vectors - 1][rows - 1][((const short_call *)call)->a->wide];
}

static void multiply_means(short_call *s, int64_t vectors, ivec *sums)
{
    go_ahead nothing = { 0 };
    go_fetcher fetcher = go_fetcher_start(&nothing, 1, 1);
    s->rows = s->a->wide_means;
    runners[vectors - 1][0][true](&s->call, 0, 1, (void *)sums, &fetcher);
}

/* The tiles leave the sums of (a - zero - mean) * (b - centre), for an unsigned b. */
void GO_ISA_NAME(go_shorts_run)(const go_micro_call *given, go_ahead *ahead)
{
    short_call s; /* An initialiser would first clear it, which takes longer than a small tile. */
    s.call = *given;
    s.a = given->packed_a;
    s.centre = (vec_shorts){ 0 } + (int16_t)s.a->centre;
    s.call.taps = 1;
    s.call.depth = s.a->steps * GO_WORD_BYTES;
    const uint32_t mean = (uint32_t)s.a->mean, shift = s.a->centre - MIDDLE;
    go_requantising *r = given->requantising;
    const int64_t vectors = go_ceil_div(given->n_columns, VEC_LANES);
    s.call.b = go_moved_bytes(given->b, vectors * VEC_BYTES);
    ivec of_means[MOST_VECTORS] = { 0 };
    if (s.a->has_means)
        multiply_means(&s, vectors, of_means);
    s.rows = s.a->rows;
    for (int64_t v = 0, j = 0; v < vectors; v++, j += VEC_LANES) {
        const ivec column_sums =
            ivec_load(go_moved_bytes(given->b, v * VEC_BYTES)) - shift * (uint32_t)s.call.depth;
        ivec_store(r->offset + j, ivec_load(r->offset + j) + of_means[v] + mean * column_sums);
        ivec_store(r->b_zero + j, ivec_load(r->b_zero + j) - shift);
    }
    GO_ISA_NAME(go_run_byte_tiles)
    (&s.call, tiles_for, go_needs_row_sums(&given->gemm->shape) ? s.a->sums : NULL, ahead);
}
#endif

#ifdef GO_FOR_C
static bool fits(const go_micro *micro, const go_gemm_shape *shape)
{
    return shape->groups == 1 && go_byte_steps(shape, micro->kr) <= UINT16_MAX;
}

static void lay_out(go_gemm *gemm)
{
    gemm->preface_bytes = GO_CACHE_LINE_BYTES;
    gemm->b_bytes += gemm->preface_bytes;
    gemm->scratch_bytes = go_packed_bytes_at(gemm, GO_SURVEYED_ROWS, NULL).size_bytes;
}

static int64_t packed_a_bytes(const go_gemm *gemm, int64_t n_rows)
{
    return go_packed_shorts_at(gemm, n_rows, NULL).size_bytes;
}

/* A step takes as long as a widened one, which has half the products. The ends of blocks and the
 * outliers are as many as trained networks have: more where weights fill their bytes. */
static void count(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                  double rows, double blocks, double users)
{
    enum { SURVEY_DOTS = 12, ROW_DOTS = 24 };
    const int64_t steps = go_byte_steps(&gemm->shape, GO_WORD_BYTES);
    const double more_steps = 0.5 + (gemm->shape.b_is_large ? 0.3 : 0.12) * (double)steps;
    go_count_byte_tiles(work, machine, gemm, GO_TERM_WIDE_DOT, rows, blocks, users);
    work->count[GO_TERM_WIDE_DOT] +=
        blocks * (rows + 2 * (rows >= GO_ROWS_FOR_MEANS)) *
        ((double)gemm->panels.vectors * more_steps +
         users * (double)(ROW_DOTS + SURVEY_DOTS * go_ceil_div(steps, GO_SURVEYED_STEPS)));
}

/* Other processors plan with these rows, and never run them. */
#ifdef __x86_64__
#define ON_X86(isa, name, stand_in) GO_ISA_PICK(isa, name)
#else
#define ON_X86(isa, name, stand_in) GO_ISA_PICK(isa, stand_in)
#endif

// clang-format off
#define SHORTS(isa, feature, floats, registers) [isa] = {                                          \
    .needs = (feature), GO_BYTE_MICRO(isa, floats, registers, GO_WORD_BYTES), .fits = fits,        \
    .lay_out = lay_out, .packed_a_bytes = packed_a_bytes, .count = count,                          \
    .pack_b = go_pack_byte_quads,                                                                  \
    .finish_b = ON_X86(GO_ISA_AVX2, go_bound_byte_columns, go_sum_byte_columns),                   \
    .pack_a = ON_X86(GO_ISA_AVX2, go_pack_short_rows, go_pack_byte_rows),                          \
    .run = ON_X86(isa, go_shorts_run, go_bytes_run) }
// clang-format on

const go_micro go_micro_short_bytes[GO_N_ISAS] = { SHORTS(GO_ISA_AVX2, GO_AVX2, 8, 16),
                                                   SHORTS(GO_ISA_AVX512, GO_AVX512, 16, 32) };
#endif
