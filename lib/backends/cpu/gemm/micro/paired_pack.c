/* Scaling and packing the operands of a paired product. */
#include "backends/cpu/gemm/micro/guard_vec.h"
#include "backends/cpu/gemm/micro/paired_layout.h"
#include "base/arena.h"

/* Taken out of a huge row of a plain tile, whose sums with the scaled B might overflow. */
static const float huge_row_scale = 0x1p32F;

/* The power of two nearest to the root of `square`, which is normal. */
static float root_power(float square)
{
    uint32_t bits;
    memcpy(&bits, &square, sizeof bits);
    bits = (((bits >> 23) + 128) >> 1) << 23;
    memcpy(&square, &bits, sizeof bits);
    return square;
}

static float inverse_power(float power)
{
    uint32_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits = (254U << 23) - bits;
    memcpy(&power, &bits, sizeof bits);
    return power;
}

static void scale_panel(const go_pairing *pairing, float *panel, int64_t width, float *tally)
{
    const int64_t depth = pairing->depth;
    for (float *top = panel; top < panel + width; top += VEC_LANES) {
        float *b = top + GO_PAIRED_EXTRA_ROWS * width;
        vec largest = vec_splat(0x1p-100F), squares = vec_zero(), scale = vec_splat(1);
        for (int64_t k = 0; k < depth; k++)
            largest = vec_at_least(vec_abs(vec_load(b + k * width)), largest);
        for (int j = 0; j < VEC_LANES; j++)
            scale[j] = ldexpf(1, ilogbf(largest[j]));
        vec shrink = 1.0F / scale;
        for (int64_t k = 0; k < depth; k++) {
            const vec x = vec_load(b + k * width) * shrink;
            squares = vec_fma(x, x, squares);
        }
        for (int j = 0; j < VEC_LANES; j++)
            if (squares[j] >= 1)
                scale[j] *= root_power(squares[j] / (float)depth);
        shrink = 1.0F / scale;
        for (int64_t k = 0; k < depth; k++) {
            const vec x = vec_load(b + k * width) * shrink;
            vec_store(b + k * width, x);
            vec_store(tally + k * VEC_LANES, vec_fma(x, x, vec_load(tally + k * VEC_LANES)));
        }
        /* What is left in a column of zeros is all error. */
        vec_store(top + COLUMN_SCALES * width,
                  vec_select(vec_eq(squares, vec_zero()), vec_zero(), scale));
    }
}

/* The preface holds the factor for each column of A. */
static void choose_factors(const go_pairing *pairing, int64_t columns, const float *tally,
                           float *preface)
{
    uint64_t seed = 1;
    for (int64_t k = 0; k < pairing->depth; k++) {
        const float square = vec_sum(vec_load(tally + k * VEC_LANES)) / (float)columns;
        /* Mixed signs keep the sum of a0 a1 small where A is all positive, as after a ReLU. */
        preface[k] = root_power(fmaxf(square, 0x1p-60F)) * (go_random(&seed) >> 63 ? -1.0F : 1.0F);
    }
}

/* A column's term is in every row's result, so its error would not average out in later layers. */
static void sum_column_terms(const go_pairing *pairing, float *panel, int64_t width)
{
    double sum[GO_PAIRED_VECTORS(VEC_REGISTERS) * VEC_LANES] = { 0 };
    const float *row = panel + GO_PAIRED_EXTRA_ROWS * width;
    for (int64_t round = 0; round < pairing->rounds; round++, row += ROUND_STEPS * width)
        for (int64_t j = 0; j < width; j += VEC_LANES) {
            const float *b = row + j;
            vec part = vec_zero();
            for (int k = 0; k < VEC_LANES; k++, b += width)
                part = vec_fma(vec_load(b), vec_load(b + VEC_LANES * width), part);
            for (int i = 0; i < VEC_LANES; i++)
                sum[j + i] += part[i];
        }
    for (int64_t j = 0; j < width; j++)
        panel[COLUMN_TERMS * width + j] = (float)-sum[j];
}

static void balance_panel(const go_pairing *pairing, const float *preface, float *panel,
                          int64_t width)
{
    float *row = panel + GO_PAIRED_EXTRA_ROWS * width;
    for (int64_t k = 0; k < pairing->depth; k++, row += width) {
        const vec factor = vec_splat(1 / preface[k]);
        for (int64_t j = 0; j < width; j += VEC_LANES)
            vec_store(row + j, vec_load(row + j) * factor);
    }
    sum_column_terms(pairing, panel, width);
}

static void fill(float *to, int64_t count, float value)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = value;
}

static void pack_weights(const go_pairing *pairing, const go_panels *panels, float *b, bool trusted)
{
    go_arena *arena = go_arena_new();
    float *tally = GO_NEW(arena, float, (pairing->depth * VEC_LANES));
    fill(b, go_paired_preface_floats(pairing), 0);
    fill(b, pairing->depth, 1);
    for (int64_t i = 0; i < panels->count; i++) {
        const int64_t column = go_panel_start(panels, i);
        const int64_t width = go_panel_start(panels, i + 1) - column;
        float *panel = b + go_paired_panel_at(pairing, column);
        fill(panel, GO_PAIRED_EXTRA_ROWS * width, 1);
        if (trusted)
            scale_panel(pairing, panel, width, tally);
    }
    if (trusted)
        choose_factors(pairing, panels->columns, tally, b);
    for (int64_t i = 0; trusted && i < panels->count; i++) {
        const int64_t column = go_panel_start(panels, i);
        balance_panel(pairing, b, b + go_paired_panel_at(pairing, column),
                      go_panel_start(panels, i + 1) - column);
    }
    go_arena_free(arena);
}

/* A row of the strip's A as one run of whole vectors, which is a copy unless it lies so. */
VEC_INLINE const float *whole_row(const go_strip *s, int64_t row, float *copy)
{
    if (s->taps == 1 && s->depth % VEC_LANES == 0)
        return s->a[row] + s->offset[0] + s->shift;
    const int64_t depth = s->depth, whole = depth / VEC_LANES * VEC_LANES;
    float *to = copy;
    for (int64_t tap = 0; tap < s->taps; tap++, to += depth) {
        const float *from = s->a[tap * s->a_step + row] + s->offset[tap] + s->shift;
        for (int64_t k = 0; k < whole; k += VEC_LANES)
            vec_store(to + k, vec_load(from + k));
        if (whole < depth)
            vec_store(to + whole, vec_load_part(from + whole, depth - whole));
    }
    if (whole < depth)
        vec_store(to, vec_zero());
    return copy;
}

/* The guard on a tile's rows. Ordinary ones have the mass in their first round. */
VEC_INLINE bool rows_have_mass(const go_guard *guard, const float *const *row, int64_t depth,
                               const float *cap)
{
    const float *credits = go_guard_credits(guard);
    vec mass[ROWS];
    VEC_EACH (r, ROWS)
        mass[r] = vec_zero();
    for (int64_t k = 0, end = ROUND_STEPS; k < depth; end = go_min(2 * end, depth)) {
        for (; k < end; k += VEC_LANES)
            VEC_EACH (r, ROWS)
                mass[r] =
                    go_add_mass(mass[r], vec_load(row[r] + k), credits + k, vec_splat(cap[r]));
        bool enough = true;
        VEC_EACH (r, ROWS)
            enough &= vec_sum(mass[r]) >= guard->count * cap[r];
        if (enough)
            return true;
    }
    return false;
}

/* What packing a block works out once. */
typedef struct gauge {
    const go_guard *guard; /* Or NULL. */
    float mean;            /* Of a row, from its sum. */
    float cap_share;       /* Of a row's scale. */
} gauge;

VEC_INLINE void measure_rows(const go_pairing *pairing, const float *const *row,
                             const float *preface, const gauge *g, tile_notes *notes)
{
    vec squares[ROWS][2], term[ROWS];
    VEC_EACH (r, ROWS)
        squares[r][0] = squares[r][1] = term[r] = vec_zero();
    int64_t k = 0;
    for (; k < pairing->rounds * ROUND_STEPS; k += ROUND_STEPS)
        VEC_EACH (r, ROWS) {
            vec x[3];
            VEC_EACH (i, 3) {
                x[i] = vec_load(row[r] + k + i * VEC_LANES) * vec_load(preface + k + i * VEC_LANES);
                squares[r][i % 2] = vec_fma(x[i], x[i], squares[r][i % 2]);
            }
            term[r] = vec_fma(x[0], x[1], term[r]);
        }
    for (; k < pairing->depth; k += VEC_LANES)
        VEC_EACH (r, ROWS) {
            const vec x = vec_load(row[r] + k) * vec_load(preface + k);
            squares[r][1] = vec_fma(x, x, squares[r][1]);
        }

    float square[ROWS], cap[ROWS];
    bool scalable = true;
    VEC_EACH (r, ROWS) {
        square[r] = vec_sum(squares[r][0] + squares[r][1]) * g->mean;
        scalable &= go_energy_is_sound(square[r]);
        notes->scale[r] = root_power(square[r]);
        notes->term[r] = -vec_sum(term[r]) * inverse_power(notes->scale[r]);
        cap[r] = g->cap_share * notes->scale[r];
    }
    const bool trusted = !g->guard || g->guard->trusted;
    if (scalable && trusted && (!g->guard || rows_have_mass(g->guard, row, pairing->depth, cap)))
        return;
    notes->scale[0] = 0;
    VEC_EACH (r, ROWS)
        notes->term[r] = !trusted || square[r] < 0x1p80F ? 1 : huge_row_scale;
}

VEC_INLINE void pack_vector(const float *const *row, const float *preface, const vec *shrink,
                            int64_t k, bool differences, float *to)
{
    const vec factor = vec_load(preface + k);
    vec above = vec_zero();
    VEC_EACH (r, ROWS) {
        const vec x = vec_load(row[r] + k) * shrink[r] * factor;
        vec_store(to + r * ROUND_STEPS, differences && r ? x - above : x);
        above = x;
    }
}

VEC_INLINE void pack_tile(const go_pairing *pairing, const go_paired_block *block, int64_t tile,
                          const float *const *rows, const float *preface, bool paired)
{
    const tile_notes *notes = (const tile_notes *)block->at + tile;
    const float *row[ROWS];
    vec shrink[ROWS];
    VEC_EACH (r, ROWS) {
        row[r] = rows[r];
        shrink[r] = vec_splat(inverse_power(paired ? notes->scale[r] : notes->term[r]));
    }

    float *spell = spells_of(block), *to = spell;
    int64_t k = 0;
    for (int64_t i = 0; i < pairing->spells; i++) {
        const int64_t rounds = rounds_in(pairing, i);
        const int64_t floats = (rounds + (tail_in(pairing, i) > 0)) * ROUND_FLOATS;
        to = spell + tile * floats;
        for (int64_t round = 0; round < rounds; round++, to += ROUND_FLOATS)
            VEC_EACH (j, 3) {
                pack_vector(row, preface, shrink, k, paired && j < 2, to + j * VEC_LANES);
                k += VEC_LANES;
            }
        spell += tiles_of(block->n_rows) * floats;
    }
    for (; k < pairing->depth; k += VEC_LANES, to += VEC_LANES)
        pack_vector(row, preface, shrink, k, false, to);
}

/* A tile is measured a turn before it is packed, since its scales take a while to come. */
static void pack(const go_paired_block *given, const go_strip *rows, const float *b,
                 const go_guard *guard, float *staging)
{
    const go_paired_block block = *given;
    const go_pairing pairing = *block.pairing;
    const int64_t pitch = go_round_up(pairing.depth, VEC_LANES) + VEC_LANES;
    const int64_t n_tiles = tiles_of(rows->n_rows);
    const gauge g = { guard, 1 / (float)pairing.depth,
                      guard ? guard->cap_share * sqrtf((float)pairing.depth) : 0 };
    tile_notes *notes = (tile_notes *)block.at;
    const float *row[2][ROWS];
    for (int64_t i = 0; i <= n_tiles; i++) {
        if (i < n_tiles) {
            const float **next = row[i & 1];
            VEC_EACH (r, ROWS)
                next[r] =
                    r && i * ROWS + r >= rows->n_rows
                        ? next[0]
                        : whole_row(rows, i * ROWS + r, staging + ((i & 1) * ROWS + r) * pitch);
            measure_rows(&pairing, next, b, &g, &notes[i]);
        }
        if (i > 0 && is_paired(&notes[i - 1]))
            pack_tile(&pairing, &block, i - 1, row[~i & 1], b, true);
        else if (i > 0)
            pack_tile(&pairing, &block, i - 1, row[~i & 1], b, false);
    }
}

const go_paired_packers GO_ISA_NAME(go_paired_pack) = { pack_weights, pack };
