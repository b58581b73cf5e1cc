/* The micro-kernels for bytes: a word of A times a few vectors of B, with exact sums in int32.
 *
 * `bytes` reads A where it lies. `packed_bytes` copies it first, so it also takes the other sign,
 * ragged runs, and weights with zero points. `widened_bytes` needs no dot product of bytes. The
 * two with `matrix` in their names are the first two with the tiles of matrix.c. */
#include "backends/cpu/gemm/micro/bytes.h"

#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/gemm/micro/tile.h"

enum {
    MR = GO_BYTE_ROWS,
    NARROW_MR = GO_NARROW_BYTE_ROWS,
    MOST_VECTORS = GO_BYTE_VECTORS(VEC_REGISTERS),
    HELD_ROWS = 24, /* Whose sums wait in L1 to be requantised together. */
    B_LEAD_BYTES = 1024,
};

typedef ivec tile_sums[NARROW_MR][MOST_VECTORS];

VEC_INLINE const char *step(bool wide, int rows, int vectors, tile_sums sum, const char *const *a,
                            int64_t k, const char *b)
{
    const int64_t vector_bytes = wide ? VEC_BYTES / 2 : VEC_BYTES;
    ivec weight[MOST_VECTORS];
    VEC_EACH (v, vectors) {
        weight[v] =
            wide ? go_load_byte_pairs(b + v * vector_bytes) : ivec_load(b + v * vector_bytes);
        /* A wide panel outruns the hardware's own fetching from L2. */
        if (vector_bytes == GO_CACHE_LINE_BYTES && vectors > 2)
            __builtin_prefetch(go_moved_bytes(b, v * vector_bytes + B_LEAD_BYTES));
    }
    VEC_EACH (r, rows) {
        uint32_t word;
        memcpy(&word, a[r] + k, sizeof word);
        VEC_EACH (v, vectors)
            (wide ? go_dot_shorts : go_dot_word)(&sum[r][v], ivec_splat(word), weight[v]);
    }
    return b + vectors * vector_bytes;
}

VEC_INLINE void tiles(bool wide, int rows, int vectors, const go_micro_call *s, int64_t row,
                      int64_t end, uint32_t *sums, go_fetcher *fetcher)
{
    for (; row < end; row += rows) {
        s = go_afresh(s);
        go_fetch fetch = go_fetcher_take(fetcher);
        tile_sums sum;
        VEC_EACH (r, rows)
            VEC_EACH (v, vectors)
                sum[r][v] = ivec_splat(0);
        const char *b = s->b;
        const void *const *table = s->a + row;
        int64_t tap = 0;
        do {
            const char *a[NARROW_MR];
            VEC_EACH (r, rows)
                a[r] = table[r];
            int64_t k = s->offset[tap] + s->shift;
            const int64_t stop = k + s->depth;
            do {
                __asm__("" : "+r"(k)); /* One index for all rows. */
                go_fetch_next(&fetch);
                b = step(wide, rows, vectors, sum, a, k, b);
            } while ((k += GO_WORD_BYTES) != stop);
            s = go_afresh(s);
            table += s->a_step;
        } while (++tap != s->taps);
        VEC_EACH (r, rows)
            VEC_EACH (v, vectors)
                ivec_store(sums + (r * vectors + v) * VEC_LANES, sum[r][v]);
        sums += rows * vectors * VEC_LANES;
    }
}

GO_BYTE_TILES(GO_DEFINE_BYTE_TILES)

static go_byte_tiles *const runners[MOST_VECTORS][NARROW_MR][2] = { GO_BYTE_TILES(
    GO_LIST_BYTE_TILES) };

/* The type of A, as it is multiplied. */
static go_dtype multiplied_as(const go_gemm *gemm)
{
    return gemm->micro->pack_a ? DOT_A : gemm->shape.a;
}

static go_byte_tiles *tiles_for(const go_micro_call *call, int64_t height, int64_t vectors)
{
    const go_gemm *gemm = call->gemm;
#ifdef GO_FOR_NEON
    if (gemm->micro->kr == GO_MATRIX_BYTES)
        return go_matrix_tiles(multiplied_as(gemm) == GO_I8, height, vectors);
#endif
    return runners[vectors - 1][height - 1][go_widens_bytes(gemm->micro)];
}

static void run_tiles(go_byte_tiles *runner, uint32_t height, const go_micro_call *call,
                      int64_t row, int64_t end, const uint32_t *row_sums, go_fetcher *fetcher)
{
    _Alignas(GO_CACHE_LINE_BYTES) uint32_t sums[HELD_ROWS * MOST_VECTORS * VEC_LANES];
    for (const int64_t held = HELD_ROWS - HELD_ROWS % height; row < end; row += held) {
        const int64_t count = go_min(held, end - row);
        runner(call, row, row + count, sums, fetcher);
        GO_ISA_NAME(go_requantise)(call->requantising, row, count, sums, row_sums);
    }
}

void GO_ISA_NAME(go_run_byte_tiles)(const go_micro_call *call, go_tiles_finder *find,
                                    const uint32_t *row_sums, go_ahead *ahead)
{
    const bool in_pairs = call->gemm->micro->kr == GO_MATRIX_BYTES; /* Of rows. */
    const uint32_t vectors = (uint32_t)(call->n_columns + VEC_LANES - 1) / VEC_LANES;
    const uint32_t n_rows = (uint32_t)call->n_rows, unit = 1 + in_pairs,
                   most_rows = vectors == MOST_VECTORS ? MR : NARROW_MR;
    const uint32_t n_tiles = (n_rows + most_rows - 1) / most_rows,
                   n_units = (n_rows + in_pairs) >> in_pairs;
    const uint32_t low = n_units / n_tiles * unit, tall = low + unit,
                   tall_rows = n_units % n_tiles * tall;
    go_fetcher fetcher =
        go_fetcher_start(ahead, call->taps * call->depth / GO_WORD_BYTES >> in_pairs, n_tiles);
    if (tall_rows)
        run_tiles(find(call, tall, vectors), tall, call, 0, tall_rows, row_sums, &fetcher);
    run_tiles(find(call, low, vectors), low, call, tall_rows, n_rows, row_sums, &fetcher);
    go_fetcher_stop(&fetcher);
}

/* A's zero point goes with the sums of B's columns, unless packing has taken it off. */
static void subtract_a_zero(const go_micro_call *call, int64_t vectors)
{
    const go_dtype dtype = multiplied_as(call->gemm);
    const uint8_t bits = call->a_zero ^ (call->gemm->shape.a == dtype ? 0 : 0x80);
    const uint32_t zero = dtype == GO_I8 && bits > INT8_MAX ? bits - 256U : bits;
    uint32_t *offset = call->requantising->offset;
    for (int64_t v = 0; v < vectors; v++, offset += VEC_LANES)
        ivec_store(offset,
                   ivec_load(offset) - zero * ivec_load((const char *)call->b + v * VEC_BYTES));
}

void GO_ISA_NAME(go_bytes_run)(const go_micro_call *given, go_ahead *ahead)
{
    static const int64_t no_offset = 0;
    const go_gemm *gemm = given->gemm;
    const int64_t step_bytes = go_byte_step(gemm->micro);
    const uint32_t vectors = (uint32_t)(given->n_columns + VEC_LANES - 1) / VEC_LANES;
    const uint32_t *row_sums = NULL;
    go_micro_call call = *given;
    call.depth = (call.depth + step_bytes - 1) & -step_bytes;
    if (gemm->micro->pack_a) {
        const go_packed_bytes packed = go_packed_bytes_at(gemm, call.n_rows, call.packed_a);
        const int64_t first = call.column / gemm->shape.columns * call.n_rows;
        call.a = packed.rows + first;
        call.offset = &no_offset;
        call.a_step = call.shift = 0;
        call.taps = 1;
        call.depth = packed.n_words * GO_WORD_BYTES;
        row_sums = go_needs_row_sums(&gemm->shape) ? packed.sums + first : NULL;
    }
    if (!go_widens_bytes(gemm->micro))
        subtract_a_zero(&call, vectors);
    call.b = go_moved_bytes(call.b, vectors * VEC_BYTES);
    GO_ISA_NAME(go_run_byte_tiles)(&call, tiles_for, row_sums, ahead);
}

#ifdef GO_FOR_C
static bool fits_in_place(const go_micro *micro, const go_gemm_shape *shape)
{
    return (shape->a == micro->a || micro->kr == GO_MATRIX_BYTES) && !go_needs_row_sums(shape) &&
           (shape->depth % micro->kr == 0 || shape->a_has_slack);
}

int go_whole_sum(const go_cpu_machine *machine, int64_t k, int64_t panel_columns)
{
    (void)machine, (void)panel_columns;
    return (int)go_min(k, INT32_MAX);
}

static int64_t packed_a_bytes(const go_gemm *gemm, int64_t n_rows)
{
    return go_packed_bytes_at(gemm, n_rows, NULL).size_bytes;
}

void go_count_byte_tiles(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                         go_cpu_term term, double rows, double blocks, double users)
{
    const go_micro *micro = gemm->micro;
    const go_gemm_shape *shape = &gemm->shape;
    go_gemm seen = *gemm;
    if (micro->pack_a) {
        const double runs = blocks * users * rows * (double)(shape->groups * shape->taps);
        const int64_t each = go_min(micro->kr, GO_WORD_BYTES) * machine->lanes;
        const double vectors = runs * (double)go_ceil_div(shape->depth, each);
        work->count[GO_TERM_POINTER] += runs;
        work->count[GO_TERM_COPY] += vectors;
        if (shape->depth < each && go_isa_of(machine->features) != GO_ISA_AVX512)
            work->count[GO_TERM_COPY_RUN] += 2 * runs; /* Part of a vector, with no mask. */
        if (go_needs_row_sums(shape)) {
            work->count[GO_TERM_REDUCE] += vectors;
            work->count[GO_TERM_FOLD] += runs / (double)shape->taps;
        }
        seen.shape.depth = shape->taps * go_round_up(shape->depth, micro->kr);
        seen.shape.taps = 1;
    }
    go_count_tiles(work, term, &seen, term == GO_TERM_MATRIX_DOT ? 2 * ceil(rows / 2) : rows,
                   blocks);
}

static void count(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                  double rows, double blocks, double users)
{
    const go_cpu_term term = go_widens_bytes(gemm->micro)       ? GO_TERM_WIDE_DOT
                             : gemm->micro->kr == GO_WORD_BYTES ? GO_TERM_DOT
                                                                : GO_TERM_MATRIX_DOT;
    go_count_byte_tiles(work, machine, gemm, term, rows, blocks, users);
}

// clang-format off
#define COMMON(isa, floats, registers, steps)                                                      \
    GO_BYTE_MICRO(isa, floats, registers, steps), .count = count,                                  \
    .run = GO_ISA_PICK(isa, go_bytes_run), .finish_b = GO_ISA_PICK(isa, go_sum_byte_columns)
#define PACKS(isa) .packed_a_bytes = packed_a_bytes, .pack_a = GO_ISA_PICK(isa, go_pack_byte_rows)

#define IN_PLACE(isa, name, feature, floats, registers) [isa] = {                                  \
    .needs = (feature) | GO_DOT_FEATURE(isa), COMMON(isa, floats, registers, 4),                   \
    .fits = fits_in_place, .pack_b = go_pack_byte_quads },
#define PACKED(isa, name, feature, floats, registers) [isa] = {                                    \
    .needs = (feature) | GO_DOT_FEATURE(isa), COMMON(isa, floats, registers, 4),                   \
    PACKS(isa), .pack_b = go_pack_byte_quads },
#define WIDENED(isa, name, feature, floats, registers) [isa] = {                                   \
    .needs = (feature), COMMON(isa, floats, registers, 2),                                         \
    PACKS(isa), .pack_b = go_pack_byte_pairs },
#define MATRIX                                                                                     \
    .needs = GO_NEON | GO_DOTPROD | GO_I8MM, COMMON(GO_ISA_NEON, 4, 32, GO_MATRIX_BYTES),          \
    .pack_b = go_pack_byte_octets
// clang-format on

const go_micro go_micro_bytes[GO_N_ISAS] = { GO_ISAS(IN_PLACE) };
const go_micro go_micro_packed_bytes[GO_N_ISAS] = { GO_ISAS(PACKED) };
const go_micro go_micro_widened_bytes[GO_N_ISAS] = { GO_ISAS(WIDENED) };
const go_micro go_micro_matrix_bytes[GO_N_ISAS] = { [GO_ISA_NEON] = { MATRIX,
                                                                      .fits = fits_in_place } };
const go_micro go_micro_packed_matrix_bytes[GO_N_ISAS] = { [GO_ISA_NEON] = { MATRIX,
                                                                             PACKS(GO_ISA_NEON) } };
#endif
