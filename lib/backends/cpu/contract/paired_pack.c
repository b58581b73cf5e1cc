/* Scaling and packing the operands of a paired product. */
#include "backends/cpu/contract/paired_layout.h"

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
        vec fractions = vec_load(tally + depth * VEC_LANES);
        for (int64_t k = 0; k < depth; k++) {
            const vec x = vec_abs(vec_load(b + k * width));
            largest = vec_at_least(x, largest);
            fractions = vec_at_least(x - vec_floor(x), fractions);
        }
        vec_store(tally + depth * VEC_LANES, fractions);
        for (int j = 0; j < VEC_LANES; j++)
            if (largest[j] < INFINITY)
                scale[j] = ldexpf(1, ilogbf(largest[j]));
        vec shrink = 1.0F / scale;
        for (int64_t k = 0; k < depth; k++) {
            const vec x = vec_load(b + k * width) * shrink;
            squares = vec_fma(x, x, squares);
        }
        for (int j = 0; j < VEC_LANES; j++)
            if (squares[j] >= 1 && squares[j] < INFINITY)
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

/* The preface holds the factor for each column of A, and last 0, or NaN for plain products. */
static void choose_factors(const go_pairing *pairing, int64_t columns, const float *tally,
                           float *preface)
{
    const int64_t count = go_paired_preface_floats(pairing);
    memset(preface, 0, (size_t)count * sizeof *preface);
    if (vec_sum(vec_load(tally + pairing->depth * VEC_LANES)) == 0)
        preface[count - 1] = NAN;
    uint64_t seed = 1;
    for (int64_t k = 0; k < pairing->depth; k++) {
        const float square = vec_sum(vec_load(tally + k * VEC_LANES)) / (float)columns;
        if (!(square < INFINITY))
            preface[count - 1] = NAN;
        /* Mixed signs keep the sum of a0 a1 small where A is all positive, as after a ReLU. */
        preface[k] = (square < INFINITY ? root_power(fmaxf(square, 0x1p-60F)) : 1) *
                     (go_random(&seed) >> 63 ? -1.0F : 1.0F);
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

static void balance(const go_pairing *pairing, const go_panels *panels, float *b,
                    const float *tally)
{
    choose_factors(pairing, panels->columns, tally, b);
    for (int64_t i = 0; i < panels->count; i++) {
        const int64_t column = go_panel_start(panels, i);
        const int64_t width = go_panel_start(panels, i + 1) - column;
        float *panel = b + go_paired_panel_at(pairing, column);
        float *row = panel + GO_PAIRED_EXTRA_ROWS * width;
        for (int64_t k = 0; k < pairing->depth; k++, row += width) {
            const vec factor = vec_splat(1 / b[k]);
            for (int64_t j = 0; j < width; j += VEC_LANES)
                vec_store(row + j, vec_load(row + j) * factor);
        }
        sum_column_terms(pairing, panel, width);
    }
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

VEC_INLINE void measure_rows(const go_pairing *pairing, const float *const *row,
                             const float *preface, float mean, tile_notes *notes)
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

    const float poison = preface[go_paired_preface_floats(pairing) - 1];
    bool scalable = true;
    VEC_EACH (r, ROWS) {
        const float square = vec_sum(squares[r][0] + squares[r][1]) * mean + poison;
        scalable &= square > 0x1p-80F && square < 0x1p80F;
        notes->scale[r] = root_power(square);
        notes->term[r] = -vec_sum(term[r]) * inverse_power(notes->scale[r]);
    }
    if (!scalable)
        notes->scale[0] = 0;
}

VEC_INLINE void pack_vector(const float *const *row, const float *preface, const vec *shrink,
                            int64_t k, bool differences, float *to)
{
    const vec factor = vec_load(preface + k);
    vec above = vec_zero();
    VEC_EACH (r, ROWS) {
        const vec x = vec_load(row[r] + k) * factor * shrink[r];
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
        shrink[r] = vec_splat(paired ? inverse_power(notes->scale[r]) : 1);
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
static void pack(const go_paired_block *given, int64_t first, const go_strip *rows, const float *b,
                 float *staging)
{
    const go_paired_block block = *given;
    const go_pairing pairing = *block.pairing;
    const int64_t pitch = go_round_up(pairing.depth, VEC_LANES) + VEC_LANES;
    const int64_t n_tiles = tiles_of(rows->n_rows), first_tile = first / ROWS;
    const float mean = 1 / (float)pairing.depth;
    tile_notes *notes = (tile_notes *)block.at + first_tile;
    const float *row[2][ROWS];
    for (int64_t i = 0; i <= n_tiles; i++) {
        if (i < n_tiles) {
            const float **next = row[i & 1];
            VEC_EACH (r, ROWS)
                next[r] =
                    r && i * ROWS + r >= rows->n_rows
                        ? next[0]
                        : whole_row(rows, i * ROWS + r, staging + ((i & 1) * ROWS + r) * pitch);
            measure_rows(&pairing, next, b, mean, &notes[i]);
        }
        if (i > 0 && is_paired(&notes[i - 1]))
            pack_tile(&pairing, &block, first_tile + i - 1, row[~i & 1], b, true);
        else if (i > 0)
            pack_tile(&pairing, &block, first_tile + i - 1, row[~i & 1], b, false);
    }
}

const go_paired_packers GO_ISA_NAME(go_paired_pack) = { scale_panel, balance, pack };
