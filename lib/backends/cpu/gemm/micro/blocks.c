/* The micro-kernels that multiply strips as they lie. Each block of the sum has a sum of its own,
 * which is then scaled and added to a float.
 *
 * `blocks` takes A in signed bytes, or rounds it to those, and its blocks' sums are exact.
 * `widened_blocks` gives the same with no dot product of bytes. `bf16` rounds both operands. */
#include "backends/cpu/gemm/micro/blocks.h"

#include "backends/cpu/gemm/micro/blocks_dot.h"

GO_ISA_DECLARE(go_micro_runner, go_blocks_run);

#define MR(registers) ((registers) >= 32 ? 8 : 4)

enum {
    MOST_ROWS = MR(VEC_REGISTERS),
    /* So few rows wait for memory, and take one strip at a time. More take two. */
    FEW_ROWS = MOST_ROWS / 2,
    PANEL_VECTORS = 4,
    ROUND_BYTES = 8, /* Of each row of A: two words. */
    FETCHES = 2,     /* In each round. */
};

typedef enum product { NIBBLES, BYTES, WIDE_NIBBLES, WIDE_BYTES, BF16, N_PRODUCTS } product;

typedef struct tile {
    go_coding coding;
    const char *a, *strip;
    const go_block_note *notes;
    int64_t pitch_bytes, notes_step;
    int64_t row_bytes, block_bytes; /* Of A. */
    int64_t strip_step;             /* 0 takes one strip twice. */
    vec *sums;                      /* Rows are PANEL_VECTORS apart. */
    go_fetch fetch;
} tile;

/* For two strips; or, with few rows, for each word of a round. */
typedef ivec tile_sums[MOST_ROWS][2];

#define EACH_SUM(r, v)                                                                             \
    VEC_EACH (r, rows)                                                                             \
        VEC_EACH (v, strips)

VEC_INLINE bool has_nibbles(product p)
{
    return p == NIBBLES || p == WIDE_NIBBLES;
}

VEC_INLINE ivec weights_of(product p, const char *b, int word)
{
    if (has_nibbles(p))
        return ivec_load(b) >> 4 * word & 0x0f0f0f0f;
    return ivec_load(b + word * VEC_BYTES) ^ go_weight_bias(p == BYTES) * 0x01010101U;
}

VEC_INLINE ivec word_at(const char *a)
{
    uint32_t word;
    memcpy(&word, a, sizeof word);
    return ivec_splat(word);
}

VEC_INLINE void add_round(product p, int rows, int strips, tile_sums sum, const char *const *a,
                          int64_t at, const char *b, int64_t strip_step)
{
    ivec weights[2][2];
    if (p == WIDE_NIBBLES) {
        VEC_EACH (v, strips)
            VEC_EACH (i, 2)
                weights[v][i] = weights_of(p, b + v * strip_step, i);
        VEC_EACH (r, rows) {
            const ivec words[] = { word_at(a[r] + at), word_at(a[r] + at + 4) };
            VEC_EACH (v, strips)
                go_dot_nibbles_widely(&sum[r][v], weights[v], words);
        }
        return;
    }
    VEC_EACH (i, 2) {
        VEC_EACH (v, strips)
            weights[v][i] = weights_of(p, b + v * strip_step, i);
        VEC_EACH (r, rows) {
            const ivec word = word_at(a[r] + at + 4 * i);
            VEC_EACH (v, strips) {
                ivec *to = &sum[r][strips > 1 ? v : i];
                if (p == BF16)
                    go_dot_bf16(to, weights[v][i], word);
                else
                    go_dot_bytes(to, weights[v][i], word);
            }
        }
    }
}

VEC_INLINE void add_widened_round(int rows, int strips, tile_sums sum, const char *const *a,
                                  const int64_t *at, const char *b, int64_t strip_step)
{
    VEC_EACH (i, 2)
        VEC_EACH (odd, 2) {
            ivec weights[2];
            VEC_EACH (v, strips)
                weights[v] = go_alternate_bytes(weights_of(WIDE_BYTES, b + v * strip_step, i), odd);
            VEC_EACH (r, rows) {
                const ivec word = word_at(a[r] + at[odd] + 4 * i);
                VEC_EACH (v, strips)
                    go_dot_shorts(&sum[r][strips > 1 ? v : odd], word, weights[v]);
            }
        }
}

VEC_INLINE void start_block(product p, int rows, int strips, tile_sums sum, const tile *t,
                            const go_block_note *notes, const char *block)
{
    VEC_EACH (r, rows)
        sum[r][0] = sum[r][1] = ivec_splat(0);
    if (p == BF16)
        return;
    if (t->coding.zeros == GO_ONE_ZERO) {
        EACH_SUM (r, v)
            sum[r][v] = ivec_splat(notes[r].correction);
        return;
    }
    VEC_EACH (v, strips) {
        const int64_t step = v * t->strip_step;
        const ivec zeros =
            go_block_zeros(&t->coding, t->strip + step, block + step) - go_weight_bias(p == BYTES);
        VEC_EACH (r, rows)
            sum[r][v] = zeros * notes[r].correction;
    }
}

VEC_INLINE void end_block(product p, int rows, int strips, tile_sums sum, const tile *t,
                          const go_block_note *notes, const char *block)
{
    vec scales[2], *sums = t->sums;
    VEC_EACH (v, strips)
        scales[v] = go_block_scales(&t->coding, block + v * t->strip_step);
    VEC_EACH (r, rows) {
        const vec scale = vec_splat(p == BF16 ? 1 : notes[r].scale);
        VEC_EACH (v, strips) {
            const ivec other = strips > 1 ? ivec_splat(0) : sum[r][1];
            vec *to = &sums[r * PANEL_VECTORS + v];
            if (p == BF16)
                *to = vec_fma(strips > 1 ? (vec)sum[r][v] : (vec)sum[r][v] + (vec)other, scales[v],
                              *to);
            else
                *to = vec_fma(vec_of_whole(sum[r][v] + other) * scales[v], scale, *to);
        }
    }
}

/* A sum that is read as another type after its loop would otherwise be copied in every round. */
VEC_INLINE void settle(ivec *sum)
{
#if defined(GO_FOR_AVX512) || defined(GO_FOR_AVX2)
    __asm__ volatile("" : "+v"(*sum));
#elif defined(GO_FOR_NEON)
    __asm__ volatile("" : "+w"(*sum));
#else
    (void)sum;
#endif
}

/* Where a tile is in its sum. */
typedef struct cursor {
    const char *a[MOST_ROWS], *b;
    int64_t at, strip_step;
    go_fetch fetch;
} cursor;

VEC_INLINE void add_rounds(product p, int rows, int strips, tile_sums sum, const tile *t, cursor *c,
                           int64_t stop)
{
    const int64_t round_bytes = has_nibbles(p) ? VEC_BYTES : 2 * VEC_BYTES;
    do {
        __asm__("" : "+r"(c->at)); /* One index for all rows. */
        if (strips == 1)
            go_fetch_strip(c->b, round_bytes);
        else
            VEC_EACH (i, FETCHES)
                go_fetch_next(&c->fetch);
        int64_t halves[] = { c->at, c->at + t->pitch_bytes / 2 };
        if (p == WIDE_BYTES) {
            __asm__("" : "+r"(halves[1]));
            add_widened_round(rows, strips, sum, c->a, halves, c->b, c->strip_step);
        } else {
            add_round(p, rows, strips, sum, c->a, c->at, c->b, c->strip_step);
        }
        c->b += round_bytes;
    } while ((c->at += ROUND_BYTES) != stop);
}

/* As many rounds at a time as partial sums can take. */
VEC_INLINE void add_partly(int rows, int strips, tile_sums sum, const tile *t, cursor *c,
                           int64_t stop)
{
    do {
        tile_sums partial;
        EACH_SUM (r, v)
            partial[r][v] = ivec_splat(0);
        add_rounds(WIDE_NIBBLES, rows, strips, partial, t, c,
                   go_min(c->at + 2L * GO_NIBBLES_IN_A_SHORT, stop));
        EACH_SUM (r, v) {
            settle(&partial[r][v]);
            go_add_partial(&sum[r][v], partial[r][v]);
        }
    } while (c->at != stop);
}

VEC_INLINE void run_tile(product p, int rows, const tile *t)
{
    const int strips = rows > FEW_ROWS ? 2 : 1;
    cursor c = { .b = t->strip + VEC_BYTES, .strip_step = t->strip_step, .fetch = t->fetch };
    VEC_EACH (r, rows)
        c.a[r] = t->a + r * t->pitch_bytes;
    for (const go_block_note *notes = t->notes; c.at != t->row_bytes; notes += t->notes_step) {
        const char *block = c.b;
        c.b += go_block_header_bytes(&t->coding) * VEC_LANES;
        tile_sums sum;
        start_block(p, rows, strips, sum, t, notes, block);
        const int64_t stop = go_min(c.at + t->block_bytes, t->row_bytes);
        if (p == WIDE_NIBBLES) {
            add_partly(rows, strips, sum, t, &c, stop);
        } else {
            add_rounds(p, rows, strips, sum, t, &c, stop);
            VEC_EACH (r, rows)
                VEC_EACH (v, 2)
                    settle(&sum[r][v]);
        }
        end_block(p, rows, strips, sum, t, notes, block);
    }
}

#if VEC_REGISTERS >= 32
#define HEIGHTS(X, p) X(p, 1) X(p, 2) X(p, 3) X(p, 4) X(p, 5) X(p, 6) X(p, 7) X(p, 8)
#else
#define HEIGHTS(X, p) X(p, 1) X(p, 2) X(p, 3) X(p, 4)
#endif
#define TILES(X)                                                                                   \
    HEIGHTS(X, NIBBLES)                                                                            \
    HEIGHTS(X, BYTES) HEIGHTS(X, WIDE_NIBBLES) HEIGHTS(X, WIDE_BYTES) HEIGHTS(X, BF16)

#define DEFINE_TILE(p, rows)                                                                       \
    static void tile_##p##_##rows(const tile *t)                                                   \
    {                                                                                              \
        run_tile(p, rows, t);                                                                      \
    }
TILES(DEFINE_TILE)

#define LIST_TILE(p, rows) [p][(rows)-1] = tile_##p##_##rows,
static void (*const runners[N_PRODUCTS][MOST_ROWS])(const tile *) = { TILES(LIST_TILE) };

static product product_of(const go_gemm *gemm)
{
    const bool wide = gemm->micro->kr == 2;
    return gemm->micro->form == GO_BF16_STRIPS ? BF16
           : gemm->shape.coding.bits == 4      ? (wide ? WIDE_NIBBLES : NIBBLES)
                                               : (wide ? WIDE_BYTES : BYTES);
}

void GO_ISA_NAME(go_blocks_run)(const go_micro_call *call, go_ahead *ahead)
{
    const go_gemm *gemm = call->gemm;
    const product p = product_of(gemm);
    const go_packed_blocks packed = go_packed_blocks_at(gemm, call->n_rows, call->packed_a);
    const int64_t item_bytes = p == BF16 ? 2 : 1, strip_bytes = gemm->column_bytes * VEC_LANES;
    const int64_t vectors = go_ceil_div(call->n_columns, VEC_LANES);
    const int64_t n_tiles = go_ceil_div(call->n_rows, MOST_ROWS);
    const int64_t least_rows = call->n_rows / n_tiles, n_tall = call->n_rows % n_tiles;
    vec sums[MOST_ROWS * PANEL_VECTORS];
    tile t = { gemm->shape.coding, .pitch_bytes = packed.pitch_bytes, .notes_step = call->n_rows,
               .row_bytes = go_round_up(gemm->k, GO_TURN_STEPS) * item_bytes,
               .block_bytes = go_round_up(gemm->shape.coding.block, GO_TURN_STEPS) * item_bytes };
    go_fetcher fetcher =
        go_fetcher_start(ahead, t.row_bytes / ROUND_BYTES * FETCHES, n_tiles * ((vectors + 1) / 2));
    for (int64_t i = 0, row = 0; i < n_tiles; i++) {
        const int64_t rows = least_rows + (i < n_tall);
        for (int64_t r = 0; r < rows; r++) {
            go_fetch_far(call, row + r, 1, PANEL_VECTORS);
            VEC_EACH (v, PANEL_VECTORS)
                sums[r * PANEL_VECTORS + v] = vec_zero();
        }
        t.a = packed.rows + row * packed.pitch_bytes;
        t.notes = packed.notes + row;
        for (int64_t v = 0; v<vectors; v += rows> FEW_ROWS ? 2 : 1) {
            t.strip = (const char *)call->b + v * strip_bytes;
            t.strip_step = v + 1 < vectors ? strip_bytes : 0;
            t.sums = sums + v;
            if (rows > FEW_ROWS)
                t.fetch = go_fetcher_take(&fetcher);
            runners[p][rows - 1](&t);
        }
        go_finish_rows(call, row, rows, sums, PANEL_VECTORS);
        row += rows;
    }
    go_fetcher_stop(&fetcher);
}

#ifdef GO_FOR_C
enum { LONGEST_BLOCK = 1 << 16 }; /* Whose sum int32 holds. */

/* What a requantiser takes is left to the kernels for bytes, unless those would double B. */
static bool fits_blocks(const go_micro *micro, const go_gemm_shape *shape)
{
    (void)micro;
    const go_coding *coding = &shape->coding;
    return (shape->a_is_rounded ? coding->block % GO_MAX_LANES == 0 : shape->a == GO_I8) &&
           go_dtype_is_byte(shape->b) && shape->groups == 1 && coding->block <= LONGEST_BLOCK &&
           (!shape->requantised || coding->bits == 4);
}

static bool fits_bf16(const go_micro *micro, const go_gemm_shape *shape)
{
    (void)micro;
    return shape->a == GO_F32 && !shape->a_is_rounded && !go_dtype_is_byte(shape->b) &&
           shape->groups == 1;
}

/* The part of B that a thread starts on. */
static int first_strip(const go_cpu_machine *machine, int64_t k, int64_t panel_columns)
{
    (void)machine, (void)panel_columns;
    return (int)go_min(go_ceil_div(k, PANEL_VECTORS), INT32_MAX);
}

static void lay_out(go_gemm *gemm)
{
    gemm->scratch_bytes = go_round_up(gemm->k, GO_TURN_STEPS) * (int64_t)sizeof(float);
}

static int64_t packed_a_bytes(const go_gemm *gemm, int64_t n_rows)
{
    return go_packed_blocks_at(gemm, n_rows, NULL).size_bytes;
}

static void count(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                  double rows, double blocks, double users)
{
    /* The instructions for a turn of one row, in their term; and those that unpack it, in dots. */
    static const struct {
        go_cpu_term term;
        double dots, unpacking;
    } costs[N_PRODUCTS] = {
        [NIBBLES] = { GO_TERM_DOT, 2, 2 },
        [BYTES] = { GO_TERM_DOT, 2, 1 },
        [WIDE_NIBBLES] = { GO_TERM_WIDE_DOT, 2.1, 2 },
        [WIDE_BYTES] = { GO_TERM_WIDE_DOT, 4, 2 },
        [BF16] = { GO_TERM_BF16_DOT, 4, 1 },
    };
    const product p = product_of(gemm);
    const go_panels *panels = &gemm->panels;
    const double tiles = ceil(rows / gemm->micro->mr);
    const int64_t narrow = panels->vectors / panels->count, wide = panels->vectors % panels->count;
    const int64_t n_odd = 2 * rows <= gemm->micro->mr ? 0
                          : narrow % 2                ? panels->count - wide
                                                      : wide;
    const double strips = blocks * (double)(panels->vectors + n_odd);
    const double turns = strips * (double)go_ceil_div(gemm->k, GO_TURN_STEPS);
    const double n_blocks = (double)go_ceil_div(gemm->k, gemm->shape.coding.block);
    work->multiply_adds += turns * rows * costs[p].dots;
    work->count[costs[p].term] += turns * (rows * costs[p].dots + tiles * costs[p].unpacking);
    work->count[GO_TERM_BLOCK_SUM] +=
        strips * rows * n_blocks * (gemm->shape.coding.zeros == GO_ONE_ZERO ? 1 : 1.5);
    work->count[GO_TERM_TILE_SUM] += 2 * strips * rows;
    work->count[GO_TERM_PASS] += blocks * (double)panels->count * (1 + tiles / 4);

    const double all_rows = blocks * users * rows;
    const double vectors = all_rows * (double)go_ceil_div(gemm->k, machine->lanes);
    work->count[gemm->shape.a_is_rounded ? GO_TERM_ROUND_ROW : GO_TERM_COPY] += vectors;
    if (!gemm->shape.a_is_rounded && p != BF16)
        work->count[GO_TERM_FOLD] += all_rows * n_blocks;
    if (gemm->shape.taps > 1) {
        work->count[GO_TERM_COPY_RUN] += all_rows * (double)gemm->shape.taps;
        work->count[GO_TERM_LIGHT] += vectors;
    }
}

// clang-format off
#define COMMON(isa, floats, registers)                                                             \
    .sums = GO_F32, .lanes = (floats), .mr = MR(registers), .nr = PANEL_VECTORS * (floats),        \
    .whole_sum = true, .column_bytes = go_strip_column_bytes, .kc = first_strip,                   \
    .lay_out = lay_out, .packed_a_bytes = packed_a_bytes, .count = count,                          \
    .run = GO_ISA_PICK(isa, go_blocks_run)
#define INTEGERS(isa, steps)                                                                       \
    .a = GO_I8, .b = GO_U8, .kr = (steps), .kr_bytes = (steps), .form = GO_STRIPS,                 \
    .fits = fits_blocks,                                                                           \
    .pack_b = GO_ISA_PICK(isa, go_pack_strips), .pack_a = GO_ISA_PICK(isa, go_pack_block_rows)

#define DOTS(isa, name, feature, floats, registers) [isa] = {                                      \
    .needs = (feature) | GO_DOT_FEATURE(isa), COMMON(isa, floats, registers), INTEGERS(isa, 4) },
#define WIDENED(isa, name, feature, floats, registers) [isa] = {                                   \
    .needs = (feature), COMMON(isa, floats, registers), INTEGERS(isa, 2) },
#define ROUNDED(isa, name, feature, floats, registers) [isa] = {                                   \
    .needs = (feature) | GO_BF16_FEATURE(isa), COMMON(isa, floats, registers),                     \
    .a = GO_F32, .b = GO_F32, .kr = 2, .kr_bytes = 4, .form = GO_BF16_STRIPS,                      \
    .changes_rounding = true, .rounds_to = GO_BF16, .fits = fits_bf16,                             \
    .pack_b = GO_ISA_PICK(isa, go_pack_bf16_strips),                                               \
    .pack_a = GO_ISA_PICK(isa, go_pack_bf16_rows) },
// clang-format on

const go_micro go_micro_blocks[GO_N_ISAS] = { GO_ISAS(DOTS) };
const go_micro go_micro_widened_blocks[GO_N_ISAS] = { GO_ISAS(WIDENED) };
const go_micro go_micro_bf16[GO_N_ISAS] = { GO_ISAS(ROUNDED) };
#endif
