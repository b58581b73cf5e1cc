#include "backends/cpu/winograd/points.h"

#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/gemm/micro/tile.h"

enum {
    SIZE = GO_WHOLE_SIZE,
    SIDE = GO_WHOLE_SIDE,
    VECTORS = GO_WHOLE_VECTORS,
    MOST_ROWS = GO_WHOLE_ROWS(VEC_REGISTERS),
    CHANNELS = 2 * VEC_LANES, /* In a vector. */
};

#define PANEL_BYTES (VECTORS * VEC_BYTES)

/* Unsigned, so that they may wrap. */
typedef uint16_t shorts __attribute__((vector_size(sizeof(vec))));
typedef uint8_t short_bytes __attribute__((vector_size(sizeof(vec) / 2)));

/* Cheaper than the spilled table of offsets that gcc would make. */
VEC_INLINE char *moved(const char *from, int64_t bytes)
{
    char *to = go_moved_bytes(from, bytes);
    __asm__("" : "+r"(to));
    return to;
}

VEC_INLINE shorts load_channels(const char *from, int64_t count, uint8_t flip)
{
    short_bytes bytes;
    if (count == CHANNELS) {
        memcpy(&bytes, from, sizeof bytes);
    } else {
        const ivec some = ivec_load_part(from, count);
        memcpy(&bytes, &some, sizeof bytes);
    }
    bytes ^= flip;
#if defined(GO_FOR_AVX512)
    return (shorts)_mm512_cvtepu8_epi16((__m256i)bytes);
#elif defined(GO_FOR_AVX2)
    return (shorts)_mm256_cvtepu8_epi16((__m128i)bytes);
#elif defined(GO_FOR_NEON)
    return (shorts)vmovl_u8((uint8x8_t)bytes);
#else
    return __builtin_convertvector(bytes, shorts);
#endif
}

VEC_INLINE void input_line(const shorts *d, shorts *v)
{
    const shorts even_1 = d[4] - (d[2] << 2), odd_1 = d[3] - (d[1] << 2);
    const shorts even_2 = d[4] - d[2], odd_2 = (d[3] - d[1]) << 1;
    v[0] = ((d[0] - d[2]) << 2) + even_2;
    v[1] = even_1 + odd_1;
    v[2] = even_1 - odd_1;
    v[3] = even_2 + odd_2;
    v[4] = even_2 - odd_2;
    v[5] = d[5] - d[3] - (odd_2 << 1);
}

VEC_INLINE void input_vector(const void *const *pixel, int64_t channel, int64_t count, uint8_t flip,
                             char *to, int64_t point_bytes)
{
    shorts column[SIDE][SIDE], in[SIDE], out[SIDE];
    VEC_EACH (x, SIDE) {
        VEC_EACH (y, SIDE)
            in[y] = load_channels((const char *)pixel[SIDE * y + x] + channel, count, flip);
        input_line(in, column[x]);
    }
    VEC_EACH (y, SIDE) {
        VEC_EACH (x, SIDE)
            in[x] = column[x][y];
        input_line(in, out);
        if (y == 1) /* The only point that a constant changes. */
            out[1] -= 36 * 128;
        VEC_EACH (x, SIDE) {
            ivec_store(to, (ivec)out[x]);
            to = moved(to, point_bytes);
        }
    }
}

static void input(const void *const *pixel, int64_t first, int64_t channels, uint8_t flip,
                  char *inputs, int64_t vector_bytes, int64_t point_bytes)
{
    for (; channels >= CHANNELS; channels -= CHANNELS, first += CHANNELS, inputs += vector_bytes)
        input_vector(pixel, first, CHANNELS, flip, inputs, point_bytes);
    if (channels)
        input_vector(pixel, first, channels % CHANNELS, flip, inputs, point_bytes);
}

VEC_INLINE void weights_line(const shorts *g, shorts *u)
{
    const shorts even_1 = g[0] + g[2], even_2 = g[0] + (g[2] << 2), odd_2 = g[1] + g[1];
    u[0] = g[0];
    u[1] = even_1 + g[1];
    u[2] = even_1 - g[1];
    u[3] = even_2 + odd_2;
    u[4] = even_2 - odd_2;
    u[5] = g[2];
}

VEC_INLINE void weights_row(int row, const char *bytes, const shorts *zeros, int64_t tap_bytes,
                            int64_t count, int64_t step_bytes, char *to, int64_t point_bytes)
{
    shorts excess[VECTORS][SIDE];
    VEC_EACH (v, VECTORS)
        weights_line((const shorts[]){ zeros[v], zeros[v], zeros[v] }, excess[v]);
    shorts here = excess[0][row];
    const shorts other = here ^ excess[1][row];
    for (; count > 0; count--, here ^= other, bytes += VEC_BYTES / 2, to += step_bytes) {
        shorts in[3], across[3], out[SIDE];
        const char *top = moved(bytes, 0);
        VEC_EACH (x, 3) {
            VEC_EACH (y, 3)
                in[y] = (shorts)go_load_byte_pairs(top + 3 * y * tap_bytes);
            weights_line(in, out);
            across[x] = out[row] - here;
            top = moved(top, tap_bytes);
        }
        weights_line(across, out);
        char *const half[] = { moved(to, 0), moved(to, 3 * point_bytes) };
        VEC_EACH (x, SIDE)
            ivec_store(half[x / 3] + x % 3 * point_bytes, (ivec)out[x]);
    }
}

static void weights(int64_t row, const char *bytes, const int8_t *zeros, int64_t tap_bytes,
                    int64_t pairs, int64_t vectors, char *to, int64_t point_bytes)
{
    const int64_t step_bytes = vectors == VECTORS ? VEC_BYTES : PANEL_BYTES;
    const shorts wide_zeros[VECTORS] = { (shorts)go_load_byte_pairs(zeros),
                                         (shorts)go_load_byte_pairs(zeros + (vectors - 1) *
                                                                                VEC_BYTES / 2) };
    VEC_EACH (y, SIDE)
        if (row == y)
            weights_row(y, bytes, wide_zeros, tap_bytes, pairs * vectors, step_bytes, to,
                        point_bytes);
}

VEC_INLINE void multiply_rows(bool fused, int rows, const char *a, const char *b, int64_t pairs,
                              char *c, go_fetch fetch)
{
    ivec sum[MOST_ROWS][VECTORS];
    VEC_EACH (r, rows)
        VEC_EACH (v, VECTORS)
            sum[r][v] = ivec_splat(0);
    const char *const end = b + pairs * PANEL_BYTES;
    do {
        for (int at = 0; at < rows * VEC_BYTES; at += GO_CACHE_LINE_BYTES)
            __builtin_prefetch(go_moved_bytes(a, rows * VEC_BYTES + at));
        const char *const stop = b + go_min(end - b, VEC_LANES * PANEL_BYTES);
        do {
            go_fetch_next(&fetch);
            ivec weight[VECTORS];
            VEC_EACH (v, VECTORS)
                weight[v] = ivec_load(b + v * VEC_BYTES);
            VEC_EACH (r, rows) {
                uint32_t word;
                memcpy(&word, a + r * VEC_BYTES, sizeof word);
                VEC_EACH (v, VECTORS)
                    (fused ? go_dot_shorts_fused : go_dot_shorts)(&sum[r][v], ivec_splat(word),
                                                                  weight[v]);
            }
            a += sizeof(uint32_t);
        } while ((b += PANEL_BYTES) != stop);
        a += (rows - 1) * VEC_BYTES;
    } while (b != end);
    VEC_EACH (r, rows)
        VEC_EACH (v, VECTORS)
            ivec_store(c + r * GO_WHOLE_POINTS * PANEL_BYTES + v * VEC_BYTES, sum[r][v]);
}

typedef void group_runner(const char *a, const char *b, int64_t pairs, char *c, go_fetch fetch);

#define UP_TO_6(X) X(1) X(2) X(3) X(4) X(5) X(6)
#if VEC_REGISTERS >= 32
#define ROWS(X) UP_TO_6(X) X(7) X(8) X(9) X(10) X(11) X(12)
#else
#define ROWS(X) UP_TO_6(X)
#endif

#define DEFINE_KIND(fused, rows)                                                                   \
    static void rows_##fused##_##rows(const char *a, const char *b, int64_t pairs, char *c,        \
                                      go_fetch fetch)                                              \
    {                                                                                              \
        multiply_rows(fused, rows, a, b, pairs, c, fetch);                                         \
    }
#define DEFINE_ROWS(rows) DEFINE_KIND(0, rows) DEFINE_KIND(1, rows)
ROWS(DEFINE_ROWS)

#define LIST_ROWS(rows) { rows_0_##rows, rows_1_##rows },
static group_runner *const runners[MOST_ROWS][2] = { ROWS(LIST_ROWS) };

static void multiply(const go_point_row *row, go_ahead *ahead)
{
    const go_tile_groups groups = row->groups;
    const int64_t tile_bytes = go_ceil_div(row->pairs, VEC_LANES) * VEC_BYTES;
    go_fetcher fetcher = go_fetcher_start(ahead, row->pairs, SIDE * groups.count);
    for (int64_t x = 0; x < SIDE; x++) {
        const char *a = row->inputs + x * row->input_bytes;
        char *c = row->products + x * PANEL_BYTES;
        for (int64_t group = 0; group < groups.count; group++) {
            const int64_t tiles = go_group_tiles(groups, group);
            runners[tiles - 1][row->fused](a, row->weights + x * row->weight_bytes, row->pairs, c,
                                           go_fetcher_take(&fetcher));
            a += tiles * tile_bytes;
            c += tiles * GO_WHOLE_POINTS * PANEL_BYTES;
        }
    }
    go_fetcher_stop(&fetcher);
}

/* The four results are 3 << doublings[i] times too large. */
static const int doublings[SIZE] = { 3, 2, 1, 1 };

VEC_INLINE void output_line(const ivec *m, ivec *y)
{
    const ivec sum_1 = m[1] + m[2], difference_1 = m[1] - m[2];
    const ivec sum_2 = m[3] + m[4], difference_2 = m[3] - m[4];
    y[0] = m[0] * 6 + sum_2 - (sum_1 << 2);
    y[1] = difference_2 - (difference_1 << 1);
    y[2] = sum_2 - sum_1;
    y[3] = m[5] * 6 + (difference_2 << 1) - difference_1;
}

static void output(const char *products, int64_t vectors, bool adds, char *sums, int64_t line_bytes)
{
    const uint32_t ninth = 0x38e38e39; /* Modulo 2^32. */
    for (int64_t v = 0; v < vectors; v++, products += VEC_BYTES, sums += VEC_BYTES) {
        ivec column[SIDE][SIZE], in[SIDE], out[SIZE];
        VEC_EACH (x, SIDE) {
            VEC_EACH (y, SIDE)
                in[y] = ivec_load(products + (SIDE * y + x) * PANEL_BYTES);
            output_line(in, column[x]);
        }
        VEC_EACH (y, SIZE) {
            VEC_EACH (x, SIDE)
                in[x] = column[x][y];
            output_line(in, out);
            char *const line = sums + y * line_bytes;
            VEC_EACH (x, SIZE)
                out[x] = (ivec)((vec_signed)(out[x] * ninth) >> (doublings[y] + doublings[x]));
            if (adds)
                VEC_EACH (x, SIZE)
                    out[x] += ivec_load(line + x * vectors * VEC_BYTES);
            VEC_EACH (x, SIZE)
                ivec_store(line + x * vectors * VEC_BYTES, out[x]);
        }
    }
}

const go_whole_steps GO_ISA_NAME(go_whole_steps_4) = { input, weights, multiply, output };
