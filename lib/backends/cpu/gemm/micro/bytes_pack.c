/* Packing for the micro-kernels in bytes.c. */
#include "backends/cpu/gemm/micro/bytes.h"
#include "backends/cpu/gemm/micro/dot.h"

/* Every byte is 1, or every 16 bits. */
VEC_INLINE ivec ones(bool wide)
{
    return ivec_splat(wide ? 0x00010001 : 0x01010101);
}

/* go_dot_bytes(), where one side is all ones. On x86 it needs no extension. */
VEC_INLINE void add_bytes(ivec *sum, ivec a, ivec b)
{
#if defined(GO_FOR_AVX512) || defined(GO_FOR_AVX2)
    go_dot_shorts(sum, ones(true), go_dot_pairs(a, b));
#else
    go_dot_bytes(sum, a, b);
#endif
}

/* Of one vector of columns. */
VEC_INLINE ivec sum_columns(int64_t kr, const char *at, int64_t steps, int64_t step_bytes)
{
    ivec sum = { 0 }, second = { 0 }, joined = { 0 };
    for (; steps > 0; steps--, at += step_bytes) {
        if (kr < GO_WORD_BYTES)
            go_dot_shorts(&sum, ones(true), go_load_byte_pairs(at));
        else
            add_bytes(&sum, ones(false), ivec_load(at));
        if (kr == GO_MATRIX_BYTES)
            add_bytes(&second, ones(false), ivec_load(at + VEC_BYTES));
    }
    if (kr != GO_MATRIX_BYTES)
        return sum;
    for (int i = 0; i < VEC_LANES; i += 2) {
        joined[i / 2] = sum[i] + sum[i + 1];
        joined[(VEC_LANES + i) / 2] = second[i] + second[i + 1];
    }
    return joined;
}

void GO_ISA_NAME(go_sum_byte_columns)(const go_gemm *gemm, void *b, void *scratch)
{
    (void)scratch;
    const int64_t kr = gemm->micro->kr, steps = go_byte_steps(&gemm->shape, kr);
    for (int64_t i = 0; i < gemm->shape.groups * gemm->panels.count; i++) {
        const int64_t group = i / gemm->panels.count, panel = i % gemm->panels.count;
        const int64_t width = go_panel_width(&gemm->panels, panel);
        for (int64_t column = 0; column < width; column += VEC_LANES) {
            const char *at = (char *)b + go_gemm_rows_at(gemm, group, panel) + column * kr;
            ivec_store((char *)b + go_gemm_panel_at(gemm, group, panel) + column * GO_WORD_BYTES,
                       sum_columns(kr, at, steps, width * kr));
        }
    }
}

/* How a byte of A becomes what is multiplied: its sign bit may flip, and one that is widened then
 * loses its zero point. */
typedef struct recoding {
    bool wide;
    uint8_t flip;
    int16_t zero;
} recoding;

VEC_INLINE int recoded(recoding how, uint8_t byte)
{
    const int bits = byte ^ how.flip, is_signed = how.wide || DOT_A == GO_I8;
    return (is_signed && bits > INT8_MAX ? bits - 256 : bits) - how.zero;
}

/* `count` bytes, and then zeros, as one vector. */
VEC_INLINE ivec load_recoded(recoding how, const uint8_t *from, int64_t count)
{
    if (!how.wide)
        return ivec_load_part(from, count) ^ how.flip * 0x01010101U;
    vec_short_bytes bytes;
    if (count == sizeof bytes) {
        memcpy(&bytes, from, sizeof bytes);
    } else {
        const ivec some = ivec_load_part(from, count);
        memcpy(&bytes, &some, sizeof bytes);
    }
    return (ivec)(__builtin_convertvector(bytes ^ (int8_t)how.flip, vec_shorts) - how.zero);
}

VEC_INLINE ivec sums_of(bool wide, ivec words)
{
    ivec sums = { 0 };
    if (wide)
        return (ivec)(((vec_signed)(words << 16) >> 16) + ((vec_signed)words >> 16));
    add_bytes(&sums, words, ones(false));
    return sums;
}

/* All bits are set in `count` bytes from `first` on. */
static ivec byte_mask(int64_t first, int64_t count)
{
    uint8_t mask[sizeof(ivec)] = { 0 };
    memset(mask + first, UINT8_MAX, (size_t)count);
    return ivec_load(mask);
}

VEC_INLINE uint32_t total_of(ivec sum)
{
    VEC_UNROLL
    for (int distance = VEC_LANES / 2; distance; distance /= 2)
        sum += (ivec)vec_swap((vec)sum, distance);
    return sum[0];
}

/* Each store may run on past its run, into what is written next. */
VEC_INLINE void pack_summing(const go_micro_call *given, recoding how, bool summed)
{
    const go_micro_call call = *given; /* Which no store can change. */
    const go_packed_bytes packed = go_packed_bytes_at(call.gemm, call.n_rows, call.packed_a);
    const int64_t item = how.wide ? 2 : 1, each = VEC_BYTES / item,
                  groups = call.gemm->shape.groups;
    const int64_t run_bytes = go_round_up(call.depth * item, go_byte_step(call.gemm->micro));
    const int64_t tail = call.depth % each, whole = call.depth - tail;
    /* Without masks, part of a vector is far slower to load than all of one. So a run's last vector
     * overlaps the one before it, if there is one. */
    const int64_t last = go_max(call.depth - each, 0);
    const ivec fresh = byte_mask(whole ? (each - tail) * item : 0, tail * item);
    const ivec zeros = ivec_splat(call.a_zero * 0x01010101U),
               padding = load_recoded(how, (const uint8_t *)&zeros, each);
    const uint32_t excess = (uint32_t)(call.gemm->k * recoded(how, call.a_zero));
    for (int64_t group = 0, i = 0; group < groups; group++)
        for (int64_t row = 0; row < call.n_rows; row++, i++) {
            char *to = packed.words + i * packed.pitch_bytes;
            packed.rows[i] = to;
            ivec sum = { 0 };
            for (int64_t tap = 0; tap < call.taps; tap++, to += run_bytes) {
                const uint8_t *from = go_moved_bytes(call.a[tap * call.a_step + row],
                                                     call.offset[tap] + group * call.group_step);
                for (int64_t k = 0; k < whole; k += each) {
                    const ivec words = load_recoded(how, from + k, each);
                    ivec_store(to + k * item, words);
                    if (summed)
                        sum += sums_of(how.wide, words);
                }
                if (!tail)
                    continue;
                if (whole)
                    ivec_store(to + call.depth * item, padding);
                const ivec words = load_recoded(how, from + last, whole ? each : tail);
                ivec_store(to + last * item, whole ? words : (words & fresh) | (padding & ~fresh));
                if (summed)
                    sum += sums_of(how.wide, words & fresh);
            }
            if (summed)
                packed.sums[i] = total_of(sum) - excess;
        }
}

VEC_INLINE void pack_rows(const go_micro_call *call, recoding how)
{
    if (go_needs_row_sums(&call->gemm->shape))
        pack_summing(call, how, true);
    else
        pack_summing(call, how, false);
}

void GO_ISA_NAME(go_pack_byte_rows)(const go_micro_call *call, const void *b, void *scratch)
{
    (void)b, (void)scratch;
    const go_dtype dtype = call->gemm->shape.a;
    if (!go_widens_bytes(call->gemm->micro)) {
        pack_rows(call, (recoding){ false, dtype == DOT_A ? 0 : 0x80 });
        return;
    }
    recoding how = { true, dtype == GO_I8 ? 0 : 0x80 };
    how.zero = (int16_t)recoded(how, call->a_zero);
    pack_rows(call, how);
}

#ifdef GO_FOR_C
enum { STEPS = 256 }; /* Of k at a time. */

VEC_INLINE void pack_bytes(int64_t kr, const go_panel_source *source, const uint8_t *b,
                           int64_t column, int64_t n_columns, int64_t lanes, uint8_t *panel)
{
    const int64_t step_bytes = go_round_up(n_columns, lanes) * kr, run = source->run;
    const int64_t run_bytes = go_ceil_div(run, kr) * step_bytes;
    const uint8_t flip = source->dtype == GO_U8 ? 0x80 : 0;
    const bool along_columns = go_nest_run(&source->columns) > 1;
    int64_t from[STEPS], to[STEPS], across[GO_MAX_PANEL_COLUMNS];
    go_nest_list(&source->columns, column, n_columns, across);
    memset(panel, 0, (size_t)(source->k / run * run_bytes));
    for (int64_t first = 0; first < source->k; first += STEPS) {
        const int64_t count = go_min(STEPS, source->k - first);
        go_nest_list(&source->from, first, count, from);
        go_nest_list(&source->to, first, count, to);
        for (int64_t k = 0; k < count; k++) {
            const int64_t tap = to[k] < run ? 0 : to[k] / run, place = to[k] - tap * run;
            to[k] = tap * run_bytes + place / kr * step_bytes + place % kr;
        }
        for (int64_t k = 0; k < count && along_columns; k++) {
            const uint8_t *in = b + from[k];
            uint8_t *out = panel + to[k];
            for (int64_t j = 0; j < n_columns; j++)
                out[j * kr] = in[across[j]] ^ flip;
        }
        for (int64_t j = 0; j < n_columns && !along_columns; j++) {
            const uint8_t *in = b + across[j];
            uint8_t *out = panel + j * kr;
            for (int64_t k = 0; k < count; k++)
                out[to[k]] = in[from[k]] ^ flip;
        }
    }
}

void go_pack_byte_octets(const go_panel_source *source, const void *base, int64_t offset,
                         int64_t column, int64_t n_columns, void *panel)
{
    pack_bytes(8, source, (const uint8_t *)base + offset, column, n_columns, source->lanes, panel);
}

void go_pack_byte_quads(const go_panel_source *source, const void *base, int64_t offset,
                        int64_t column, int64_t n_columns, void *panel)
{
    pack_bytes(4, source, (const uint8_t *)base + offset, column, n_columns, source->lanes, panel);
}

void go_pack_byte_pairs(const go_panel_source *source, const void *base, int64_t offset,
                        int64_t column, int64_t n_columns, void *panel)
{
    pack_bytes(2, source, (const uint8_t *)base + offset, column, n_columns, source->lanes, panel);
}
#endif
