#include "backends/cpu/program/requantise.h"

#include <math.h>

#include "backends/cpu/program/strided.h"
#include "backends/cpu/simd/vec_bytes.h"

enum { MOST_VECTORS = 4 };

#define EACH_VECTOR(v) VEC_UNROLL for (int v = 0; v < vectors; v++)

static const char *element_at(const go_operand *operand, int64_t index, const go_cpu_worker *worker)
{
    const int64_t item_bytes = go_dtype_is_byte(operand->type.dtype) ? 1 : sizeof(float);
    return (const char *)worker->base[operand->buffer] +
           (operand->access.offset + index) * item_bytes;
}

/* The bits of an operand of 32-bit elements, for `count` columns from `column` on. */
VEC_INLINE ivec words_by_column(const go_stage *stage, go_by_column by, int64_t column,
                                int64_t count, const go_cpu_worker *worker)
{
    const char *at = element_at(&stage->operand[by.operand], column * by.stride, worker);
    if (by.stride == 1)
        return ivec_load_part(at, count * (int64_t)sizeof(uint32_t));
    uint32_t word[VEC_LANES] = { 0 };
    for (int64_t i = 0; i < (by.stride ? count : 1); i++)
        memcpy(&word[i], at + i * by.stride * (int64_t)sizeof *word, sizeof *word);
    return by.stride ? ivec_load(word) : ivec_splat(word[0]);
}

/* Either kind of weight is multiplied as a signed one. */
static void find_b_zeros(go_requantising *r, const go_cpu_tile *tile, const go_cpu_worker *worker)
{
    const go_stage *stage = r->form->stage;
    const go_by_column by = r->form->b_zero;
    const int flip = stage->operand[1].type.dtype == GO_I8 ? 0x80 : 0;
    for (int64_t i = 0; i < tile->n_columns; i += VEC_LANES) {
        const int64_t count = go_min(tile->n_columns - i, VEC_LANES);
        ivec bytes = { 0 };
        if (by.operand >= 0) {
            const uint8_t *at = (const uint8_t *)element_at(&stage->operand[by.operand],
                                                            (tile->column + i) * by.stride, worker);
            bytes = by.stride == 1 ? ivec_load_bytes(at, count) : ivec_splat(*at);
            for (int64_t k = 1; k < count && by.stride != 0 && by.stride != 1; k++)
                bytes[k] = at[k * by.stride];
        }
        ivec_store(r->b_zero + i, (bytes ^ flip) - 0x80);
    }
}

static void find_columns(go_requantising *r, const go_cpu_tile *tile, const go_cpu_worker *worker)
{
    const go_requantiser *form = r->form;
    for (int64_t i = 0; i < tile->n_columns; i += VEC_LANES) {
        const int64_t column = tile->column + i, count = go_min(tile->n_columns - i, VEC_LANES);
        vec scale = vec_splat(1), bias = vec_splat(-0.0F);
        bool biased = false;
        for (const go_column_step *s = form->step; s < form->step + form->n_steps; s++) {
            const vec x = s->by.operand < 0
                              ? (vec)vec_splat(s->by.value)
                              : (vec)words_by_column(form->stage, s->by, column, count, worker);
            if (s->op == GO_OP_ADD || s->op == GO_OP_SUB) {
                bias += s->op == GO_OP_ADD ? x : -x;
                biased = true;
                continue;
            }
            scale = s->op == GO_OP_MUL ? scale * x : scale / x;
            bias = !biased ? bias : s->op == GO_OP_MUL ? bias * x : bias / x;
        }
        vec_store(r->scale + i, scale);
        vec_store(r->bias + i, bias);
        ivec_store(r->offset + i,
                   form->whole_bias.operand < 0
                       ? ivec_splat((uint32_t)(int32_t)form->whole_bias.value)
                       : words_by_column(form->stage, form->whole_bias, column, count, worker));
    }
}

void GO_ISA_NAME(go_requantise_start)(go_requantising *r, const go_requantiser *form,
                                      const go_cpu_tile *tile, const go_cpu_worker *worker)
{
    const go_stage *stage = form->stage;
    r->form = form;
    r->n_columns = tile->n_columns;
    r->residual = form->residual < 0
                      ? NULL
                      : element_at(&stage->operand[form->residual],
                                   tile->row * form->residual_stride + tile->column, worker);
    r->out = tile->out ? (char *)tile->out
                       : (char *)element_at(&stage->out,
                                            tile->row * form->out_stride + tile->column, worker);
    r->out_stride = tile->out ? tile->out_stride : form->out_stride;
    r->out_dtype = tile->out ? GO_F32 : stage->out.type.dtype;
    find_b_zeros(r, tile, worker);
    find_columns(r, tile, worker);
}

/* A copy of all that a row needs, which no store can change. */
typedef struct finishing {
    const go_requantising *r;
    go_requantiser form;
    go_dtype residual, out;
    int64_t last_lanes;
    bool divides_quickly;
} finishing;

VEC_INLINE int64_t lanes_of(const finishing *f, int v, int vectors)
{
    return v < vectors - 1 ? VEC_LANES : f->last_lanes;
}

VEC_INLINE void clamp(int vectors, vec *t, go_settling s)
{
    EACH_VECTOR (v)
        t[v] = vec_clamp(t[v], vec_splat(s.low), vec_splat(s.high));
}

VEC_INLINE void round_off(int vectors, vec *t, go_settling s)
{
    if (s.rounds)
        EACH_VECTOR (v)
            t[v] = vec_round(t[v]) + s.zero;
}

/* With a fused multiply-add, one correction of the product by the reciprocal gives the quotient
 * itself, rounded to nearest. */
VEC_INLINE void divide(const finishing *f, int vectors, vec *t, vec reciprocal)
{
    const vec divisor = vec_splat(f->form.divisor);
    if (f->divides_quickly)
        EACH_VECTOR (v) {
            const vec guess = t[v] * reciprocal;
            t[v] = vec_fma(vec_fma(guess, -divisor, t[v]), reciprocal, guess);
        }
    else if (f->form.divisor != 1)
        EACH_VECTOR (v)
            t[v] /= divisor;
}

VEC_INLINE void add_residual(const finishing *f, int vectors, vec *t, const char *residual)
{
    const vec scale = vec_splat(f->form.residual_scale);
    if (f->residual == GO_F32) {
        EACH_VECTOR (v) {
            const vec x = (vec)ivec_load_part(residual + v * VEC_BYTES,
                                              lanes_of(f, v, vectors) * (int64_t)sizeof(float));
            t[v] = vec_fma(x - f->form.residual_zero, scale, t[v]);
        }
    } else if (f->residual) {
        const int flip = f->residual == GO_I8 ? 0x80 : 0, zero = (int)f->form.residual_zero + flip;
        EACH_VECTOR (v) {
            const ivec x =
                ivec_load_bytes((const uint8_t *)residual + v * VEC_LANES, lanes_of(f, v, vectors));
            t[v] = vec_fma(vec_of_whole((x ^ flip) - zero), scale, t[v]);
        }
    }
}

VEC_INLINE void store_words(const finishing *f, int vectors, const vec *t, char *out)
{
    EACH_VECTOR (v)
        if (lanes_of(f, v, vectors) == VEC_LANES)
            vec_store((float *)(void *)out + v * VEC_LANES, t[v]);
        else
            vec_store_part((float *)(void *)out + v * VEC_LANES, t[v], f->last_lanes);
}

VEC_INLINE void store_bytes(const finishing *f, int vectors, const vec *t, int zero, uint8_t *out)
{
    EACH_VECTOR (v) {
        const int second = v | 1;
        if (second >= vectors || lanes_of(f, second, vectors) < VEC_LANES)
            ivec_store_bytes(out + v * VEC_LANES, vec_nearest_whole(t[v]) + zero,
                             lanes_of(f, v, vectors));
        else if (v != second)
            ivec_store_two_bytes(out + v * VEC_LANES, vec_nearest_whole(t[v]),
                                 vec_nearest_whole(t[second]), zero);
    }
}

/* The flags are constants in the usual cases, so that their loops have no branch. */
VEC_INLINE void finish_rows(finishing f, int vectors, bool goes_on, bool gives_bytes, int64_t row,
                            int64_t n_rows, const uint32_t *sums, const uint32_t *row_sums)
{
    const go_requantising *r = f.r;
    const int64_t out_bytes = r->out_stride * (gives_bytes ? 1 : (int64_t)sizeof(float));
    const int64_t residual_bytes =
        f.form.residual_stride * (f.residual == GO_F32 ? (int64_t)sizeof(float) : 1);
    const go_settling final = goes_on ? f.form.second : f.form.first;
    const int zero = gives_bytes ? (int) final.zero : 0;
    const vec reciprocal = vec_splat(1 / f.form.divisor);
    char *const out = r->out;
    const char *const residual = r->residual;
    ivec offset[MOST_VECTORS];
    vec scale[MOST_VECTORS], bias[MOST_VECTORS];
    EACH_VECTOR (v) {
        offset[v] = ivec_load(r->offset + v * VEC_LANES);
        scale[v] = vec_load(r->scale + v * VEC_LANES);
        bias[v] = vec_load(r->bias + v * VEC_LANES);
    }
    for (const int64_t end = row + n_rows; row < end; row++, sums += vectors * VEC_LANES) {
        vec t[MOST_VECTORS];
        EACH_VECTOR (v)
            t[v] = (vec)(ivec_load(sums + v * VEC_LANES) + offset[v]);
        if (row_sums)
            EACH_VECTOR (v)
                t[v] = (vec)((ivec)t[v] - ivec_load(r->b_zero + v * VEC_LANES) * row_sums[row]);
        if (gives_bytes || goes_on || f.out != GO_I32) {
            EACH_VECTOR (v)
                t[v] = vec_fma(vec_of_whole((ivec)t[v]), scale[v], bias[v]);
            clamp(vectors, t, f.form.first);
        }
        if (goes_on) {
            round_off(vectors, t, f.form.first);
            EACH_VECTOR (v)
                t[v] *= f.form.factor;
            add_residual(&f, vectors, t, residual ? residual + row * residual_bytes : NULL);
            if (f.form.addend != 0)
                EACH_VECTOR (v)
                    t[v] += f.form.addend;
            divide(&f, vectors, t, reciprocal);
            clamp(vectors, t, final);
        }
        if (gives_bytes) {
            store_bytes(&f, vectors, t, zero, (uint8_t *)out + row * out_bytes);
            continue;
        }
        round_off(vectors, t, final);
        store_words(&f, vectors, t, out + row * out_bytes);
    }
}

VEC_INLINE void finish(const go_requantising *r, int vectors, bool whole, int64_t row,
                       int64_t n_rows, const uint32_t *sums, const uint32_t *row_sums)
{
    const go_requantiser *form = r->form;
    finishing f = { r, *form, r->residual ? form->stage->operand[form->residual].type.dtype : 0,
                    r->out_dtype,
                    whole ? VEC_LANES : r->n_columns - (int64_t)(vectors - 1) * VEC_LANES };
#ifndef GO_FOR_C
    f.divides_quickly = form->divisor != 1 && form->first.rounds && form->first.low >= -0x1p16F &&
                        form->first.high <= 0x1p16F && f.residual != GO_F32 &&
                        fabsf(form->residual_scale) <= 0x1p30F;
#endif
    const bool gives_bytes = go_dtype_is_byte(r->out_dtype);
    if (whole && gives_bytes && !form->goes_on)
        finish_rows(f, vectors, false, true, row, n_rows, sums, row_sums);
    else if (whole && gives_bytes)
        finish_rows(f, vectors, true, true, row, n_rows, sums, row_sums);
    else
        finish_rows(f, vectors, form->goes_on, gives_bytes, row, n_rows, sums, row_sums);
}

#define DEFINE_FINISH(vectors)                                                                     \
    static void finish_##vectors(const go_requantising *r, int64_t row, int64_t n_rows,            \
                                 const uint32_t *sums, const uint32_t *row_sums)                   \
    {                                                                                              \
        if (r->n_columns % VEC_LANES)                                                              \
            finish(r, vectors, false, row, n_rows, sums, row_sums);                                \
        else                                                                                       \
            finish(r, vectors, true, row, n_rows, sums, row_sums);                                 \
    }
DEFINE_FINISH(1)
DEFINE_FINISH(2)
DEFINE_FINISH(3)
DEFINE_FINISH(4)

void GO_ISA_NAME(go_requantise)(const go_requantising *r, int64_t row, int64_t n_rows,
                                const uint32_t *sums, const uint32_t *row_sums)
{
    static go_requantise_runner *const by_width[MOST_VECTORS] = { finish_1, finish_2, finish_3,
                                                                  finish_4 };
    by_width[(r->n_columns - 1) / VEC_LANES](r, row, n_rows, sums, row_sums);
    if (r->form->table) {
        const go_cpu_block bytes = { r->out + row * r->out_stride, r->out_stride, 1 };
        GO_ISA_NAME(go_cpu_mover).translate(&bytes, &bytes, n_rows, r->n_columns, r->form->table);
    }
}
