/* Packing for the micro-kernel in shorts.c: the bounds of B, and an A that keeps within them. */
#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/gemm/micro/shorts.h"

#ifdef GO_FOR_AVX2
enum { MOST_PAIR = INT16_MAX / UINT8_MAX, MIDDLE = 0x80 };

static uint8_t mean_of_columns(const go_gemm *gemm, const void *b)
{
    int64_t total = 0;
    for (int64_t panel = 0; panel < gemm->panels.count; panel++) {
        const int32_t *sums = go_moved_bytes(b, go_gemm_panel_at(gemm, 0, panel));
        for (int64_t column = 0; column < go_panel_width(&gemm->panels, panel); column++)
            total += sums[column];
    }
    return (uint8_t)(MIDDLE + total / (gemm->k * gemm->shape.columns));
}

/* Makes a vector of columns unsigned, and raises `largest` to the energy of any of its blocks. */
static void measure_columns(char *at, int64_t steps, int64_t step_bytes, uint8_t centre,
                            __m256i *largest)
{
    ivec energy[GO_BLOCK_LEVELS][2] = { 0 };
    for (int64_t step = 1; step <= steps; step++, at += step_bytes) {
        const ivec words = ivec_load(at) ^ MIDDLE * 0x01010101U;
        ivec_store(at, words);
        VEC_UNROLL
        for (int half = 0; half < 2; half++) {
            const __m256i pair = (__m256i)(go_unsigned_pair(words, half) - (int16_t)centre);
            energy[0][half] += (ivec)_mm256_madd_epi16(pair, pair);
        }
        VEC_UNROLL
        for (int level = 0; level < GO_BLOCK_LEVELS; level++) {
            if (step % (GO_LEAST_BLOCK << level) && step < steps)
                break;
            VEC_UNROLL
            for (int half = 0; half < 2; half++) {
                largest[level] = _mm256_max_epi32(largest[level], (__m256i)energy[level][half]);
                if (level + 1 < GO_BLOCK_LEVELS)
                    energy[level + 1][half] += energy[level][half];
                energy[level][half] = ivec_splat(0);
            }
        }
    }
}

void GO_ISA_NAME(go_bound_byte_columns)(const go_gemm *gemm, void *b, void *scratch)
{
    GO_ISA_NAME(go_sum_byte_columns)(gemm, b, scratch);
    go_short_bounds *bounds = b;
    /* Any other centre is corrected by the sums of A's rows. */
    bounds->centre = go_needs_row_sums(&gemm->shape) ? mean_of_columns(gemm, b) : MIDDLE;
    __m256i largest[GO_BLOCK_LEVELS] = { 0 };
    for (int64_t panel = 0; panel < gemm->panels.count; panel++) {
        const int64_t step_bytes = go_panel_width(&gemm->panels, panel) * GO_WORD_BYTES;
        for (int64_t at = 0; at < step_bytes; at += VEC_BYTES)
            measure_columns(go_moved_bytes(b, go_gemm_rows_at(gemm, 0, panel) + at),
                            go_byte_steps(&gemm->shape, GO_WORD_BYTES), step_bytes, bounds->centre,
                            largest);
    }
    for (int level = 0; level < GO_BLOCK_LEVELS; level++) {
        int64_t energy = 1;
        for (int i = 0; i < VEC_LANES; i++)
            energy = go_max(energy, ((ivec)largest[level])[i]);
        /* A's energies are compared as signed numbers at first, and saturate later. */
        bounds->most_energy[level] = (uint16_t)go_min((int64_t)INT16_MAX * INT16_MAX / energy / 4,
                                                      level ? UINT16_MAX - 1 : INT16_MAX);
    }
}

/* All that a row's packing reads, which no store can change. */
typedef struct packer {
    go_packed_shorts packed;
    go_short_bounds bounds;
    bool copies;        /* Or rows are read where they lie. */
    uint8_t flip, zero; /* The first makes what is read unsigned, as the second is. */
    __m256i last_words; /* The mask of a row's last vector. */
} packer;

/* Some rows, each of which is one run of whole words. */
typedef struct some_rows {
    const void *const *at;
    int64_t offset, count;
} some_rows;

VEC_INLINE bool is_last(const packer *p, int64_t step)
{
    return step + GO_SURVEYED_STEPS > p->packed.steps;
}

/* A vector of a row's bytes, made unsigned. Those past its end mean nothing. */
VEC_INLINE __m256i load_steps(const packer *p, const uint8_t *row, int64_t step)
{
    const void *at = row + step * GO_WORD_BYTES;
    return _mm256_set1_epi8((char)p->flip) ^
           (is_last(p, step) ? _mm256_maskload_epi32(at, p->last_words) : _mm256_loadu_si256(at));
}

/* Gives each word the sums, by halves, of its block of the lowest level. */
VEC_INLINE __m256i block_sums(__m256i x)
{
    x = _mm256_add_epi16(x, _mm256_shuffle_epi32(x, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm256_add_epi16(x, _mm256_shuffle_epi32(x, _MM_SHUFFLE(1, 0, 3, 2)));
}

VEC_INLINE __m256i block_maxima(__m256i x)
{
    x = _mm256_max_epi16(x, _mm256_shuffle_epi32(x, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm256_max_epi16(x, _mm256_shuffle_epi32(x, _MM_SHUFFLE(1, 0, 3, 2)));
}

/* A quarter of each pair's, rounded up. No byte is -128. */
VEC_INLINE __m256i energies(__m256i x)
{
    const __m256i size = _mm256_abs_epi8(x);
    return _mm256_srli_epi16(
        _mm256_add_epi16(_mm256_maddubs_epi16(size, size), _mm256_set1_epi16(3)), 2);
}

/* Clears the words of `*x` in which `marks` has any bit, and returns a bit for each. */
VEC_INLINE uint64_t take_out(__m256i *x, __m256i marks)
{
    const __m256i kept = _mm256_cmpeq_epi32(marks, _mm256_setzero_si256());
    *x &= kept;
    return UINT8_MAX ^ (uint32_t)_mm256_movemask_ps((__m256)kept);
}

/* Lists the words that have a bit in `taken`, which counts from `step`. */
VEC_INLINE go_outlier *list_outliers(const packer *p, const uint8_t *from, int64_t row,
                                     int64_t step, uint64_t taken, go_outlier *next)
{
    for (; taken; taken &= taken - 1, next++) {
        const int64_t at = step + __builtin_ctzll(taken);
        const __m128i bytes =
            _mm_loadu_si32(from + at * GO_WORD_BYTES) ^ _mm_set1_epi8((char)p->flip);
        _mm_storeu_si64(
            next->value,
            _mm_sub_epi16(_mm_cvtepu8_epi16(bytes),
                          _mm_cvtepu8_epi16(_mm_loadu_si32(p->packed.means + at * GO_WORD_BYTES))));
        next->follows = UINT32_MAX;
        next->step = (uint16_t)at;
        next->row = (uint16_t)row;
    }
    return next;
}

/* Returns the end of the row's outliers. */
VEC_INLINE go_outlier *pack_row(const packer *p, const uint8_t *from, int64_t row, go_outlier *next)
{
    enum { LISTED_STEPS = 64 };
    char *const to = p->packed.rows + row * p->packed.pitch_bytes;
    const __m256i ones = _mm256_set1_epi8(1), furthest = _mm256_set1_epi8(INT8_MAX),
                  most = _mm256_set1_epi16((int16_t)p->bounds.most_energy[0]);
    uint32_t *starts[GO_BLOCK_LEVELS];
    for (int i = 0; i < GO_BLOCK_LEVELS; i++)
        starts[i] = go_moved_bytes(to, p->packed.starts_at[i]);
    __m128i largest[GO_BLOCK_LEVELS] = { 0 }, long_energy = { 0 }, long_start = { 0 };
    uint64_t taken = 0;
    for (int64_t step = 0, i = 0; step < p->packed.steps; step += GO_SURVEYED_STEPS, i++) {
        const __m256i bytes = load_steps(p, from, step);
        const __m256i means = (__m256i)ivec_load(p->packed.means + step * GO_WORD_BYTES);
        __m256i x = _mm256_sub_epi8(bytes, means);
        __m256i marks = _mm256_subs_epu8(
            _mm256_subs_epu8(bytes, means) | _mm256_subs_epu8(means, bytes), furthest);
        if (is_last(p, step)) {
            x &= p->last_words;
            marks &= p->last_words;
        }
        marks |= _mm256_subs_epu16(_mm256_abs_epi16(_mm256_maddubs_epi16(ones, x)),
                                   _mm256_set1_epi16(MOST_PAIR));
        __m256i energy;
        for (;;) {
            taken |= take_out(&x, marks) << step % LISTED_STEPS;
            const __m256i each = energies(x);
            energy = block_sums(each);
            marks = _mm256_cmpgt_epi16(energy, most);
            if (__builtin_expect(!_mm256_movemask_epi8(marks), 1))
                break;
            marks &= _mm256_cmpeq_epi16(each, block_maxima(each));
        }
        if ((step + GO_SURVEYED_STEPS) % LISTED_STEPS == 0 ||
            step + GO_SURVEYED_STEPS >= p->packed.steps) {
            next = list_outliers(p, from, row, step & -LISTED_STEPS, taken, next);
            taken = 0;
        }
        ivec_store(to + step * GO_WORD_BYTES, (ivec)x);

        const __m256i start = _mm256_mullo_epi16(block_sums(_mm256_maddubs_epi16(ones, x)),
                                                 _mm256_set1_epi16((int16_t)-p->bounds.centre));
        const __m128i first = _mm256_castsi256_si128(start),
                      second = _mm256_extracti128_si256(start, 1),
                      both = _mm_add_epi16(first, second);
        const __m128i both_energy =
            _mm_add_epi16(_mm256_castsi256_si128(energy), _mm256_extracti128_si256(energy, 1));
        long_start = i % 2 ? _mm_add_epi16(long_start, both) : both;
        long_energy = i % 2 ? _mm_adds_epu16(long_energy, both_energy) : both_energy;
        _mm_storeu_si64(starts[0] + 2 * i, _mm_unpacklo_epi32(first, second));
        _mm_storeu_si32(starts[1] + i, both);
        _mm_storeu_si32(starts[2] + i / 2, long_start);
        largest[1] = _mm_max_epu16(largest[1], both_energy);
        largest[2] = _mm_max_epu16(largest[2], long_energy);
    }
    bool fits = true;
    uint8_t level = 0;
    for (int i = 1; i < GO_BLOCK_LEVELS; i++) {
        const uint32_t halves = (uint32_t)_mm_cvtsi128_si32(largest[i]);
        fits &= go_max(halves >> 16, halves & UINT16_MAX) <= p->bounds.most_energy[i];
        level += fits;
    }
    p->packed.level[row] = level;
    return next;
}

VEC_INLINE vec_shorts widened(__m256i bytes, int half)
{
    return (vec_shorts)_mm256_cvtepu8_epi16(half ? _mm256_extracti128_si256(bytes, 1)
                                                 : _mm256_castsi256_si128(bytes));
}

static void widen_row(const packer *p, const uint8_t *from, char *to)
{
    for (int64_t step = 0; step < p->packed.steps; step += GO_SURVEYED_STEPS) {
        const __m256i bytes = load_steps(p, from, step);
        for (int half = 0; half < 2; half++, to += VEC_BYTES)
            ivec_store(to, (ivec)(widened(bytes, half) - (int16_t)p->zero));
    }
}

static some_rows rows_from(const go_micro_call *call, const packer *p, int64_t row, int64_t most,
                           void *scratch)
{
    const int64_t count = go_min(most, call->n_rows - row);
    if (!p->copies)
        return (some_rows){ call->a + row, call->offset[0], count };
    go_micro_call some = *call;
    some.a += row;
    some.n_rows = count;
    some.packed_a = scratch;
    GO_ISA_NAME(go_pack_byte_rows)(&some, NULL, NULL);
    const go_packed_bytes copy = go_packed_bytes_at(call->gemm, count, scratch);
    if (go_needs_row_sums(&call->gemm->shape))
        memcpy(p->packed.sums + row, copy.sums, (size_t)count * sizeof *copy.sums);
    return (some_rows){ copy.rows, 0, count };
}

VEC_INLINE const uint8_t *row_at(some_rows rows, int64_t i)
{
    return go_moved_bytes(rows.at[i], rows.offset);
}

/* One mean for all, from the first rows. Returns it, less the zero point. */
static int32_t find_mean(const go_micro_call *call, const packer *p, void *scratch)
{
    const some_rows rows = rows_from(call, p, 0, GO_SURVEYED_ROWS / 4, scratch);
    const int64_t depth = p->packed.steps * GO_WORD_BYTES;
    __m256i total = { 0 };
    for (int64_t i = 0; i < rows.count; i++)
        for (int64_t step = 0; step < p->packed.steps; step += GO_SURVEYED_STEPS) {
            __m256i bytes = load_steps(p, row_at(rows, i), step);
            if (is_last(p, step))
                bytes &= p->last_words;
            total += _mm256_sad_epu8(bytes, _mm256_setzero_si256());
        }
    const int mean = (int)((total[0] + total[1] + total[2] + total[3]) / (rows.count * depth));
    memset(p->packed.means, mean, (size_t)go_round_up(depth, VEC_BYTES));
    return mean - p->zero;
}

/* A mean for each place of the sum, from rows all over A. */
static void find_means(const go_micro_call *call, const packer *p, void *scratch)
{
    vec_shorts *const totals = (void *)p->packed.wide_means;
    const int64_t vectors = go_ceil_div(p->packed.steps, GO_SURVEYED_STEPS);
    memset(totals, 0, 2 * (size_t)vectors * sizeof *totals);
    for (int64_t i = 0; i < GO_SURVEYED_ROWS; i++) {
        const int64_t row = (2 * i + 1) * call->n_rows / (2L * GO_SURVEYED_ROWS);
        const uint8_t *from = row_at(rows_from(call, p, row, 1, scratch), 0);
        for (int64_t v = 0; v < vectors; v++) {
            const __m256i bytes = load_steps(p, from, v * GO_SURVEYED_STEPS);
            totals[2 * v] += widened(bytes, 0);
            totals[2 * v + 1] += widened(bytes, 1);
        }
    }
    for (int64_t i = 0; i < 2 * vectors; i++) {
        const vec_shorts means = (totals[i] + GO_SURVEYED_ROWS / 2) / GO_SURVEYED_ROWS;
        const vec_short_bytes bytes = __builtin_convertvector(means, vec_short_bytes);
        memcpy(p->packed.means + (size_t)i * sizeof bytes, &bytes, sizeof bytes);
        totals[i] = means - (int16_t)p->zero;
    }
}

/* Returns false, as soon as that is likely, if there are too many outliers. */
static bool pack_narrow(const go_micro_call *call, const packer *given, void *scratch)
{
    some_rows rows = { 0 };
    const packer p = *given;
    const int64_t n_rows = call->n_rows;
    go_outlier *end = p.packed.outliers;
    p.packed.first_outlier[0] = 0;
    for (int64_t row = 0, i = 0; row < n_rows; row++, i++) {
        if (i == rows.count) {
            if (end - p.packed.outliers > (row + i / 2) * p.packed.steps / GO_WORDS_AN_OUTLIER)
                return false;
            rows = rows_from(call, given, row, GO_SURVEYED_ROWS, scratch);
            i = 0;
        }
        go_outlier *const first = end;
        end = pack_row(&p, row_at(rows, i), row, end);
        first->follows = 0; /* If the row has none, the next one's first goes there. */
        if (end - p.packed.outliers > p.packed.most_outliers)
            return false;
        p.packed.first_outlier[row + 1] = (uint32_t)(end - p.packed.outliers);
    }
    return true;
}

void GO_ISA_NAME(go_pack_short_rows)(const go_micro_call *call, const void *b, void *scratch)
{
    const uint8_t flip = call->gemm->shape.a == GO_U8 ? 0 : MIDDLE;
    packer p = { go_packed_shorts_at(call->gemm, call->n_rows, call->packed_a),
                 *(const go_short_bounds *)b, go_copies_short_rows(&call->gemm->shape) };
    p.flip = p.copies ? 0 : flip;
    p.zero = call->a_zero ^ flip;
    p.last_words = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(p.packed.steps % GO_SURVEYED_STEPS)),
                                      _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    go_packed_shorts *const header = call->packed_a;
    *header = p.packed;
    header->centre = p.bounds.centre;
    header->has_means = call->n_rows >= GO_ROWS_FOR_MEANS;
    if (header->has_means)
        find_means(call, &p, scratch);
    else
        header->mean = find_mean(call, &p, scratch);
    if (pack_narrow(call, &p, scratch))
        return;
    *header = p.packed;
    header->centre = p.bounds.centre;
    header->wide = true;
    for (int64_t row = 0; row < call->n_rows;) {
        const some_rows rows = rows_from(call, &p, row, GO_SURVEYED_ROWS, scratch);
        for (int64_t i = 0; i < rows.count; i++, row++)
            widen_row(&p, row_at(rows, i), p.packed.rows + row * p.packed.wide_pitch_bytes);
    }
}
#endif
