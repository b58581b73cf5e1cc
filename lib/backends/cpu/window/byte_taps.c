#include "backends/cpu/window/byte_taps.h"

#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/simd/vec_shuffle.h"

enum { MOST_VECTORS = 4 };

static const uint32_t sign_bits = 0x80808080U, even_bytes = 0x00ff00ffU;

/* The first `count` bytes; the others may be anything. */
VEC_INLINE ivec load_pixel(const uint8_t *from, int64_t count, const uint8_t *end)
{
    return __builtin_expect((uintptr_t)from + VEC_BYTES <= (uintptr_t)end, 1)
               ? ivec_load(from)
               : ivec_load_part(from, count);
}

/* Adds two products of signed 16-bit numbers to each lane. */
VEC_INLINE void dot_pairs(ivec *sum, ivec a, ivec b)
{
#if defined(GO_FOR_NEON)
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    *sum += (ivec)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
    go_dot_shorts(sum, a, b);
#endif
}

VEC_INLINE void dot(bool wide, ivec *sum, ivec a, ivec b)
{
    (wide ? dot_pairs : go_dot_bytes)(sum, a, b);
}

/* What turns four bytes of the input into the kind that is multiplied. */
VEC_INLINE uint32_t flip_of(bool wide, const go_byte_taps *t)
{
    return t->is_signed == (!wide && DOT_A == GO_I8) ? 0 : sign_bits;
}

VEC_INLINE int64_t vectors_of(const go_byte_taps *t)
{
    return (t->n_channels + VEC_LANES - 1) / VEC_LANES;
}

/* Word `half` of a quad of signed bytes. */
VEC_INLINE vec_shorts signed_pairs(ivec quad, int64_t half)
{
    return (vec_shorts)(half ? quad : quad << 8) >> 8;
}

static void widen_weights(go_byte_taps *t, const uint32_t *zeros)
{
    char *to = t->wide_weights;
    for (int64_t v = 0; v < vectors_of(t); v++) {
        const ivec zero = ivec_load(zeros + v * VEC_LANES) & 0xffff;
        for (int64_t word = 0; word < t->n_words; word++) {
            const int64_t left = t->n_lines * t->group - word / 2 * GO_QUAD - word % 2;
            const vec_shorts centre = (vec_shorts)(left > 2 ? zero | zero << 16 : zero);
            const char *from = t->weights + (v * t->n_quads + word / 2) * t->kernel * VEC_BYTES;
            for (int64_t k = 0; k < t->kernel; k++, to += VEC_BYTES)
                ivec_store(
                    to, (ivec)(signed_pairs(ivec_load(from + k * VEC_BYTES), word % 2) - centre));
        }
    }
    t->weights = t->wide_weights;
}

/* A window of nothing but padding must come to 0. */
static void start(go_byte_taps *t, go_requantising *r)
{
    if (t->wide)
        widen_weights(t, r->b_zero);
    const ivec quad = ivec_load(t->padding) ^ flip_of(t->wide, t);
    const char *weight = t->weights;
    for (int64_t v = 0; v < vectors_of(t); v++) {
        ivec sum = { 0 };
        for (int64_t i = 0; i < t->n_words * t->kernel; i++, weight += VEC_BYTES)
            if (t->wide)
                dot_pairs(&sum, quad & even_bytes, ivec_load(weight));
            else
                go_dot_bytes(&sum, quad, ivec_load(weight));
        ivec_store(r->offset + v * VEC_LANES, ivec_load(r->offset + v * VEC_LANES) - sum);
    }
}

/* The places of a slab, in bytes, and those of its `count` pixels that are inside the image. */
typedef struct filling {
    int64_t word_bytes, quad_bytes, vector_bytes;
    int64_t column, first, end, count;
} filling;

VEC_INLINE void put(bool wide, const filling *f, char *to, ivec quad)
{
    ivec_store(to, wide ? quad & even_bytes : quad);
    if (wide)
        ivec_store(to + f->word_bytes, quad >> 8 & even_bytes);
}

VEC_INLINE void fill_edges(bool wide, const go_byte_taps *t, filling f)
{
    const ivec quad = ivec_load(t->padding) ^ flip_of(wide, t);
    char *const slab = t->slab;
    const int64_t n_rows = vectors_of(t) * t->n_quads;
    for (int64_t x = f.first ? 0 : f.end; x < f.count; x = x + 1 == f.first ? f.end : x + 1)
        for (int64_t i = 0; i < n_rows; i++)
            put(wide, &f, slab + i * f.quad_bytes + x * VEC_BYTES, quad);
}

/* A line that is left out has weights of 0. */
VEC_INLINE void fill_quad(bool wide, int n_lines, int vectors, const go_byte_taps *t, filling f,
                          int64_t quad)
{
    const uint32_t flip = flip_of(wide, t);
    const int64_t count = t->n_channels;
    const uint8_t *const end = t->end;
    go_byte_line line[GO_QUAD];
    VEC_UNROLL
    for (int i = 0; i < n_lines; i++) {
        line[i] = t->lines[quad * GO_QUAD + i];
        line[i].at += (f.column + f.first) * line[i].step;
    }
    char *to = t->slab + quad * f.quad_bytes + f.first * VEC_BYTES;
    for (int64_t x = f.first; x < f.end; x++, to += VEC_BYTES) {
        ivec pixel[GO_QUAD] = { { 0 } };
        VEC_UNROLL
        for (int i = 0; i < n_lines; i++) {
            pixel[i] = load_pixel(line[i].at, count, end) ^ flip;
            line[i].at += line[i].step;
        }
        ivec_interleave_bytes(pixel);
        VEC_UNROLL
        for (int v = 0; v < vectors; v++)
            put(wide, &f, to + v * f.vector_bytes, pixel[v]);
    }
}

VEC_INLINE void fill_from_lines(bool wide, int vectors, const go_byte_taps *t, filling f)
{
    for (int64_t quad = 0; quad < t->n_quads; quad++)
        if (t->n_lines - quad * GO_QUAD >= GO_QUAD)
            fill_quad(wide, GO_QUAD, vectors, t, f, quad);
        else
            fill_quad(wide, GO_QUAD - 1, vectors, t, f, quad);
}

VEC_INLINE void fill_from_groups(bool wide, const go_byte_taps *t, filling f)
{
    const uint32_t flip = flip_of(wide, t), per_line = (uint32_t)t->group / GO_QUAD;
    const int64_t count = t->n_channels;
    const uint8_t *const end = t->end;
    ivec first_word[MOST_VECTORS];
    VEC_UNROLL
    for (uint32_t v = 0; v < MOST_VECTORS; v++)
        first_word[v] = ((ivec_lane_numbers() + v * VEC_LANES) & -(uint32_t)t->group) / GO_QUAD;
    char *row = t->slab;
    for (int64_t i = 0; i < t->n_lines; i++)
        for (uint32_t k = 0; k < per_line; k++, row += f.quad_bytes) {
            const go_byte_line line = t->lines[i];
            const uint8_t *from = line.at + (f.column + f.first) * line.step;
            for (int64_t x = f.first; x < f.end; x++, from += line.step) {
                const ivec pixel = load_pixel(from, count, end) ^ flip;
                VEC_UNROLL
                for (uint32_t v = 0; v < MOST_VECTORS; v++)
                    put(wide, &f, row + v * f.vector_bytes + x * VEC_BYTES,
                        ivec_permute(pixel, first_word[v] + k));
            }
        }
}

VEC_INLINE void fill(bool wide, const go_byte_taps *t, int64_t column, int64_t n_pixels)
{
    filling f = { .word_bytes = t->pitch * VEC_BYTES,
                  .column = column,
                  .count = (n_pixels - 1) * t->stride + (t->kernel - 1) * t->dilation + 1 };
    f.quad_bytes = (1 + wide) * f.word_bytes;
    f.vector_bytes = t->n_quads * f.quad_bytes;
    f.first = go_within(-column, 0, f.count);
    f.end = go_within(t->size - column, f.first, f.count);
    fill_edges(wide, t, f);
    if (t->group > 1)
        fill_from_groups(wide, t, f);
    else if (vectors_of(t) <= MOST_VECTORS / 2)
        fill_from_lines(wide, MOST_VECTORS / 2, t, f);
    else
        fill_from_lines(wide, MOST_VECTORS, t, f);
}

VEC_INLINE void add_up(bool wide, int64_t stride, const go_byte_taps *t, int64_t n_pixels,
                       uint32_t *sums)
{
    const int64_t vectors = vectors_of(t), n_taps = t->n_words * t->kernel;
    const int64_t vector_bytes = t->n_quads * (1 + wide) * t->pitch * VEC_BYTES;
    const int64_t *const tap_at = t->tap_at;
    const char *slab = t->slab, *weights = t->weights;
    for (int64_t v = 0; v < vectors; v++, slab += vector_bytes, weights += n_taps * VEC_BYTES) {
        uint32_t *to = sums + v * VEC_LANES;
        for (int64_t x = 0; x < n_pixels; x += GO_CPU_STRIP) {
            ivec sum[GO_CPU_STRIP];
            VEC_UNROLL
            for (int i = 0; i < GO_CPU_STRIP; i++)
                sum[i] = ivec_splat(0);
            int64_t tap = 0;
            do {
                const ivec weight = ivec_load(weights + tap * VEC_BYTES);
                const char *from = slab + x * stride * VEC_BYTES + tap_at[tap];
                VEC_UNROLL
                for (int i = 0; i < GO_CPU_STRIP; i++)
                    dot(wide, &sum[i], ivec_load(from + i * stride * VEC_BYTES), weight);
            } while (++tap < n_taps);
            VEC_UNROLL
            for (int i = 0; i < GO_CPU_STRIP; i++, to += vectors * VEC_LANES)
                ivec_store(to, sum[i]);
        }
    }
}

VEC_INLINE void convolve_as(bool wide, const go_byte_taps *t, int64_t column, int64_t n_pixels,
                            uint32_t *sums)
{
    fill(wide, t, column, n_pixels);
    if (t->stride == 1)
        add_up(wide, 1, t, n_pixels, sums);
    else
        add_up(wide, t->stride, t, n_pixels, sums);
}

static void convolve(const go_byte_taps *t, int64_t column, int64_t n_pixels, uint32_t *sums)
{
    if (t->wide)
        convolve_as(true, t, column, n_pixels, sums);
    else
        convolve_as(false, t, column, n_pixels, sums);
}

static void largest(const go_byte_taps *given, int64_t column, int64_t n_pixels, uint8_t *out,
                    int64_t out_step)
{
    const go_byte_taps t = *given; /* Which no store can change. */
    const uint32_t flip = t.is_signed ? sign_bits : 0;
    for (; n_pixels > 0; n_pixels--, column += t.stride, out += out_step) {
        const int64_t first = column >= 0 ? column : column + go_round_up(-column, t.dilation);
        const int64_t end = go_min(column + t.kernel * t.dilation, t.size);
        const uint32_t back = t.n_lines && first < end ? flip : 0;
        for (int64_t c = 0; c < t.n_channels; c += VEC_BYTES) {
            const int64_t count = go_min(t.n_channels - c, VEC_BYTES);
            ivec best = { 0 };
            for (const go_byte_line *line = t.lines; line < t.lines + t.n_lines; line++)
                for (int64_t x = first; x < end; x += t.dilation)
                    best = ivec_max_bytes(
                        best, load_pixel(line->at + x * line->step + c, count, t.end) ^ flip);
            ivec_store_part(out + c, best ^ back, count);
        }
    }
}

const go_byte_tappers GO_ISA_NAME(go_byte_tappers) = { start, convolve, largest };
