/* Packing for the micro-kernel in shorts.c: the bounds of B, and an A that keeps within them. */
#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/gemm/micro/shorts.h"

#ifdef GO_FOR_AVX2
enum { MOST_PAIR = INT16_MAX / UINT8_MAX, MIDDLE = 0x80 };

VEC_INLINE __m256i load(const void *from)
{
    return _mm256_loadu_si256(from);
}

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
    uint8_t mean;
    __m256i last_words; /* The mask of a row's last vector. */
} packer;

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

/* Lists the words of `*x` in which `marks` has any bit, and clears them. */
VEC_INLINE go_outlier *take_out(const packer *p, __m256i *x, __m256i marks, const uint8_t *row,
                                int64_t step, go_outlier *next)
{
    const __m256i kept = _mm256_cmpeq_epi32(marks, _mm256_setzero_si256());
    *x &= kept;
    for (uint32_t left = UINT8_MAX ^ (uint32_t)_mm256_movemask_ps((__m256)kept); left;
         left &= left - 1, next++) {
        const int64_t at = step + __builtin_ctz(left);
        const __m128i values = _mm_cvtepu8_epi16(_mm_loadu_si32(row + at * GO_WORD_BYTES));
        _mm_storeu_si64(next->value, _mm_sub_epi16(values, _mm_set1_epi16(p->mean)));
        next->step = (uint16_t)at;
    }
    return next;
}

/* Returns the end of the row's outliers. */
VEC_INLINE go_outlier *pack_row(const packer *p, const uint8_t *from, char *to, uint8_t *level,
                                go_outlier *next)
{
    const __m256i ones = _mm256_set1_epi8(1), mean = _mm256_set1_epi8((char)(p->mean ^ MIDDLE));
    const __m256i most = _mm256_set1_epi16((int16_t)p->bounds.most_energy[0]);
    uint32_t *starts[GO_BLOCK_LEVELS];
    for (int i = 0; i < GO_BLOCK_LEVELS; i++)
        starts[i] = go_moved_bytes(to, p->packed.starts_at[i]);
    __m128i largest[GO_BLOCK_LEVELS] = { 0 }, long_energy = { 0 }, long_start = { 0 };
    for (int64_t step = 0, i = 0; step < p->packed.steps; step += GO_SURVEYED_STEPS, i++) {
        const __m256i bytes = load(from + step * GO_WORD_BYTES) ^ _mm256_set1_epi8(INT8_MIN);
        __m256i x = _mm256_max_epi8(_mm256_subs_epi8(bytes, mean), _mm256_set1_epi8(-INT8_MAX));
        __m256i clipped = x ^ _mm256_sub_epi8(bytes, mean);
        if (step + GO_SURVEYED_STEPS > p->packed.steps) {
            x &= p->last_words;
            clipped &= p->last_words;
        }
        __m256i pairs = _mm256_maddubs_epi16(ones, x), energy = block_sums(energies(x));
        __m256i marks =
            clipped | _mm256_cmpgt_epi16(_mm256_abs_epi16(pairs), _mm256_set1_epi16(MOST_PAIR));
        while (__builtin_expect(_mm256_movemask_epi8(_mm256_cmpeq_epi8(
                                    marks | _mm256_cmpgt_epi16(energy, most),
                                    _mm256_setzero_si256())) != -1,
                                0)) {
            if (_mm256_testz_si256(marks, marks))
                marks = _mm256_cmpgt_epi16(energy, most) &
                        _mm256_cmpeq_epi16(energies(x), block_maxima(energies(x)));
            next = take_out(p, &x, marks, from, step, next);
            pairs = _mm256_maddubs_epi16(ones, x);
            energy = block_sums(energies(x));
            marks = _mm256_setzero_si256();
        }
        ivec_store(to + step * GO_WORD_BYTES, (ivec)x);

        const __m256i start =
            _mm256_mullo_epi16(block_sums(pairs), _mm256_set1_epi16((int16_t)-p->bounds.centre));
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
    *level = 0;
    for (int i = 1; i < GO_BLOCK_LEVELS; i++) {
        const uint32_t halves = (uint32_t)_mm_cvtsi128_si32(largest[i]);
        fits &= go_max(halves >> 16, halves & UINT16_MAX) <= p->bounds.most_energy[i];
        *level += fits;
    }
    return next;
}

static void widen_row(const packer *p, const uint8_t *from, char *to)
{
    for (int64_t k = 0; k < p->packed.steps * GO_WORD_BYTES; k += VEC_BYTES / 2) {
        const __m256i values = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(from + k)));
        ivec_store(to + 2 * k, (ivec)((vec_shorts)values - (int16_t)p->mean));
    }
}

/* Some rows from `row` on, as unsigned bytes with no gaps between their runs. */
static go_packed_bytes copy_rows(const go_micro_call *call, const packer *p, int64_t row,
                                 void *scratch)
{
    go_micro_call some = *call;
    some.a += row;
    some.n_rows = go_min(GO_SURVEYED_ROWS, call->n_rows - row);
    some.packed_a = scratch;
    GO_ISA_NAME(go_pack_byte_rows)(&some, NULL, NULL);
    const go_packed_bytes copy = go_packed_bytes_at(call->gemm, some.n_rows, scratch);
    if (go_needs_row_sums(&call->gemm->shape))
        memcpy(p->packed.sums + row, copy.sums, (size_t)some.n_rows * sizeof *copy.sums);
    return copy;
}

static uint8_t mean_of_rows(const packer *p, const go_packed_bytes *copy, int64_t n_rows)
{
    __m256i total = { 0 };
    for (int64_t row = 0; row < n_rows; row++)
        for (int64_t step = 0; step < copy->n_words; step += GO_SURVEYED_STEPS) {
            __m256i bytes = load(go_moved_bytes(copy->rows[row], step * GO_WORD_BYTES));
            if (step + GO_SURVEYED_STEPS > copy->n_words)
                bytes &= p->last_words;
            total += _mm256_sad_epu8(bytes, _mm256_setzero_si256());
        }
    return (uint8_t)((total[0] + total[1] + total[2] + total[3]) /
                     (n_rows * copy->n_words * GO_WORD_BYTES));
}

/* Returns false, as soon as that is likely, if there are too many outliers. */
static bool pack_narrow(const go_micro_call *call, const packer *given, go_packed_bytes copy,
                        void *scratch)
{
    const packer p = *given;
    const int64_t n_rows = call->n_rows;
    go_outlier *end = p.packed.outliers;
    p.packed.first_outlier[0] = 0;
    for (int64_t row = 0, i = 0; row < n_rows; row++, i++) {
        if (i == GO_SURVEYED_ROWS) {
            if (end - p.packed.outliers > 2 * row * p.packed.steps / GO_WORDS_AN_OUTLIER)
                return false;
            copy = copy_rows(call, given, row, scratch);
            i = 0;
        }
        go_outlier *const first = end;
        end = pack_row(&p, copy.rows[i], p.packed.rows + row * p.packed.pitch_bytes,
                       &p.packed.level[row], end);
        for (go_outlier *outlier = first; outlier != end; outlier++) {
            outlier->follows = outlier == first ? 0 : UINT32_MAX;
            outlier->row = (uint16_t)row;
        }
        if (end - p.packed.outliers > p.packed.most_outliers)
            return false;
        p.packed.first_outlier[row + 1] = (uint32_t)(end - p.packed.outliers);
    }
    return true;
}

void GO_ISA_NAME(go_pack_short_rows)(const go_micro_call *call, const void *b, void *scratch)
{
    packer p = { go_packed_shorts_at(call->gemm, call->n_rows, call->packed_a),
                 *(const go_short_bounds *)b };
    p.last_words = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(p.packed.steps % GO_SURVEYED_STEPS)),
                                      _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    go_packed_bytes copy = copy_rows(call, &p, 0, scratch);
    p.mean = mean_of_rows(&p, &copy, go_min(GO_SURVEYED_ROWS, call->n_rows));
    const uint8_t zero = call->a_zero ^ (call->gemm->shape.a == GO_U8 ? 0 : MIDDLE);
    *p.packed.summary =
        (go_short_summary){ !pack_narrow(call, &p, copy, scratch), p.mean - zero, p.bounds.centre };
    for (int64_t row = 0; row < call->n_rows && p.packed.summary->wide; row++) {
        if (row % GO_SURVEYED_ROWS == 0)
            copy = copy_rows(call, &p, row, scratch);
        widen_row(&p, copy.rows[row % GO_SURVEYED_ROWS],
                  p.packed.rows + row * p.packed.wide_pitch_bytes);
    }
}
#endif
