/* Packing B into strips. Weights may lie unaligned in a file, so every read is a memcpy(). */
#include "backends/cpu/gemm/micro/strips.h"
#include "graph/element.h"

enum { STEPS = 128, WORD_BYTES = sizeof(uint32_t) }; /* So many steps are read at a time. */

/* One strip's columns of a matrix. Those past B's last repeat it. */
typedef struct columns {
    const go_matrix *matrix;
    int64_t at[VEC_LANES];
    bool adjoin;
} columns;

static columns columns_of(const go_matrix *matrix, int64_t column, int64_t count)
{
    columns c = { matrix, .adjoin = true };
    go_nest_list(&matrix->across, column, count, c.at);
    for (int64_t j = 1; j < VEC_LANES; j++) {
        c.at[j] = c.at[go_min(j, count - 1)];
        c.adjoin &= c.at[j] == c.at[0] + j;
    }
    return c;
}

/* An element for each lane, from `offset` elements down each column. */
VEC_INLINE ivec read_step(const columns *c, int64_t offset, int64_t item_bytes)
{
    const char *base = go_moved_bytes(c->matrix->base, offset * item_bytes);
    if (c->adjoin) {
        const void *from = go_moved_bytes(base, c->at[0] * item_bytes);
        return item_bytes == 1   ? ivec_load_bytes(from, VEC_LANES)
               : item_bytes == 2 ? ivec_load_shorts(from)
                                 : ivec_load(from);
    }
    uint32_t items[VEC_LANES];
    for (int j = 0; j < VEC_LANES; j++) {
        uint32_t item = 0;
        memcpy(&item, go_moved_bytes(base, c->at[j] * item_bytes), (size_t)item_bytes);
        items[j] = item;
    }
    return ivec_load(items);
}

/* STEPS steps from `first` on, with zeros past `count` of them. Each lane's word has as many steps
 * as fit. */
VEC_INLINE void read_words(const columns *c, int64_t first, int64_t count, int64_t item_bytes,
                           ivec *words)
{
    const go_nest *steps = &c->matrix->steps;
    const int64_t each = WORD_BYTES / item_bytes, run = go_nest_run(steps);
    if (first % run + count <= run) {
        const int64_t start = go_nest_locate(steps, first), size_bytes = count * item_bytes;
        for (int64_t done = 0; done < size_bytes; done += VEC_BYTES, words += VEC_LANES) {
            vec square[VEC_LANES];
            for (int j = 0; j < VEC_LANES; j++)
                square[j] = (vec)ivec_load_part(
                    go_moved_bytes(c->matrix->base, (start + c->at[j]) * item_bytes + done),
                    go_min(size_bytes - done, VEC_BYTES));
            vec_transpose(square);
            memcpy(words, square, sizeof square);
        }
        return;
    }
    int64_t offset[STEPS];
    go_nest_list(steps, first, count, offset);
    for (int64_t k = 0; k < count; k++)
        words[k / each] |= read_step(c, offset[k], item_bytes) << (k % each * item_bytes * 8);
}

typedef struct strip {
    const go_coded_b *b;
    go_dtype dtype;
    bool rounds; /* To bfloat16. */
    columns values, zeros, scales;
} strip;

/* What makes a signed number unsigned, if it flips this bit. */
static uint32_t sign_bit(const strip *s)
{
    return s->dtype == GO_I8 ? 1U << (s->b->coding.bits - 1) : 0;
}

static ivec zeros_at(const strip *s, int64_t step)
{
    if (!s->b->zeros.base)
        return ivec_splat(sign_bit(s));
    const ivec bytes = read_step(&s->zeros, go_nest_locate(&s->b->zeros.steps, step), 1);
    return (bytes + sign_bit(s)) & UINT8_MAX;
}

static char *put_header(const strip *s, int64_t step, char *to)
{
    const go_coding *coding = &s->b->coding;
    vec scales = vec_splat(1);
    if (s->b->scales.base)
        scales =
            (vec)read_step(&s->scales, go_nest_locate(&s->b->scales.steps, step), sizeof(float));
    if (!coding->half_scales)
        ivec_store(to, (ivec)scales);
    for (int64_t j = 0; j < VEC_LANES && coding->half_scales; j++) {
        const uint16_t half = go_half_from_real(GO_F16, scales[j]);
        memcpy(to + j * (int64_t)sizeof half, &half, sizeof half);
    }
    if (coding->zeros == GO_BLOCK_ZEROS)
        ivec_store_bytes((uint8_t *)to + go_scale_bytes(coding) * VEC_LANES, zeros_at(s, step),
                         VEC_LANES);
    return to + go_block_header_bytes(coding) * VEC_LANES;
}

VEC_INLINE ivec bf16_pair(vec first, vec second)
{
    return vec_nearest_bf16(first) | vec_nearest_bf16(second) << 16;
}

static char *put_turn(const strip *s, const ivec *words, char *to)
{
    const uint32_t flip = sign_bit(s) * 0x01010101U, nibbles = 0x0f0f0f0f;
    if (s->b->coding.bits == 4) {
        ivec_store(to, ((words[0] ^ flip) & nibbles) | ((words[1] ^ flip) & nibbles) << 4);
        return to + VEC_BYTES;
    }
    const int64_t n_words = s->b->coding.bits == 8 ? 2 : 4;
    for (int64_t i = 0; i < n_words; i++, to += VEC_BYTES) {
        if (s->dtype == GO_F32 && s->b->held == GO_F16 && !s->rounds) {
            ivec_store_shorts(to, vec_f16_bits((vec)words[2 * i]));
            ivec_store_shorts(to + VEC_BYTES / 2, vec_f16_bits((vec)words[2 * i + 1]));
        } else if (s->dtype == GO_F32) {
            ivec_store(to, bf16_pair((vec)words[2 * i], (vec)words[2 * i + 1]));
        } else if (s->dtype != GO_F16) {
            ivec_store(to, words[i] ^ flip);
        } else {
            ivec_store_shorts(to, words[i]);
            ivec_store_shorts(to + VEC_BYTES / 2, words[i] >> 16);
            if (s->rounds)
                ivec_store(to, bf16_pair(vec_load_f16(to), vec_load_f16(to + VEC_BYTES / 2)));
        }
    }
    return to;
}

static char *put_strip(const strip *s, int64_t k, char *to)
{
    const int64_t item_bytes = (int64_t)go_dtype_bytes(s->dtype);
    ivec_store(to, zeros_at(s, 0));
    to += VEC_BYTES;
    for (int64_t first = 0, next_block = 0; first < k; first += STEPS) {
        const int64_t count = go_min(STEPS, k - first);
        ivec words[STEPS];
        memset(words, 0, (size_t)(STEPS * item_bytes / WORD_BYTES) * sizeof *words);
        if (item_bytes == 1)
            read_words(&s->values, first, count, 1, words);
        else if (item_bytes == sizeof(uint16_t))
            read_words(&s->values, first, count, sizeof(uint16_t), words);
        else
            read_words(&s->values, first, count, sizeof(float), words);
        for (int64_t step = 0; step < count; step += GO_TURN_STEPS) {
            if (first + step == next_block) {
                to = put_header(s, next_block, to);
                next_block += s->b->coding.block;
            }
            to = put_turn(s, words + step * item_bytes / WORD_BYTES, to);
        }
    }
    return to;
}

static void pack(const go_panel_source *source, int64_t column, int64_t n_columns, bool rounds,
                 char *to)
{
    const go_coded_b *b = source->coded;
    for (int64_t j = column; j < column + n_columns; j += VEC_LANES) {
        const int64_t count = go_min(column + n_columns - j, VEC_LANES);
        const strip s = { b,
                          source->dtype,
                          rounds,
                          columns_of(&b->values, j, count),
                          columns_of(&b->zeros, j, count),
                          columns_of(&b->scales, j, count) };
        to = put_strip(&s, source->k, to);
    }
}

void GO_ISA_NAME(go_pack_strips)(const go_panel_source *source, const void *base, int64_t offset,
                                 int64_t column, int64_t n_columns, void *panel)
{
    (void)base, (void)offset;
    pack(source, column, n_columns, false, panel);
}

void GO_ISA_NAME(go_pack_bf16_strips)(const go_panel_source *source, const void *base,
                                      int64_t offset, int64_t column, int64_t n_columns,
                                      void *panel)
{
    (void)base, (void)offset;
    pack(source, column, n_columns, true, panel);
}

#ifdef GO_FOR_C
int64_t go_strip_column_bytes(const go_gemm_shape *shape)
{
    const go_coding *coding = &shape->coding;
    const int64_t k = shape->taps * shape->depth;
    return WORD_BYTES + go_ceil_div(k, coding->block) * go_block_header_bytes(coding) +
           go_ceil_div(k, GO_TURN_STEPS) * go_min(coding->bits, 16);
}
#endif
