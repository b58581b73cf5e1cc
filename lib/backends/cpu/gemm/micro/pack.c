/* Packing B into panels. Weights may lie unaligned in a file, so every read is a memcpy(). */
#include "backends/cpu/gemm/micro/pack.h"

#include "backends/cpu/simd/vec.h"

enum { STEPS = 64 }; /* Of k at a time. */

/* Some rows of one panel. */
typedef struct part {
    const char *base;
    int64_t n_steps, n_columns, width;
    int64_t from[STEPS], to[STEPS], column[GO_MAX_PANEL_COLUMNS];
    float *panel;
} part;

VEC_INLINE vec read_floats(const char *base, int64_t offset, int64_t count)
{
    const char *from = base + offset * (int64_t)sizeof(float);
    if (count < VEC_LANES && (uintptr_t)from % sizeof(float) == 0)
        return vec_load_part((const float *)(const void *)from, count);
    if (count < VEC_LANES) {
        float some[VEC_LANES] = { 0 };
        memcpy(some, from, (size_t)count * sizeof(float));
        return vec_load(some);
    }
    vec all;
    memcpy(&all, from, sizeof all);
    return all;
}

static void pack_along_columns(const part *p)
{
    const int64_t n_columns = p->n_columns, whole = n_columns / VEC_LANES * VEC_LANES;
    const int64_t n_steps = p->n_steps, width = p->width;
    const char *base = p->base + p->column[0] * (int64_t)sizeof(float);
    float *panel = p->panel;
    for (int64_t k = 0; k < n_steps; k++) {
        const int64_t from = p->from[k];
        float *to = panel + p->to[k] * width;
        for (int64_t j = 0; j < whole; j += VEC_LANES)
            vec_store(to + j, read_floats(base, from + j, VEC_LANES));
        if (whole < n_columns)
            vec_store(to + whole, read_floats(base, from + whole, n_columns - whole));
    }
}

/* Kept apart from the ragged edges, so that the square stays in registers. */
VEC_INLINE void transpose_square(const part *p, int64_t j, int64_t k)
{
    vec square[VEC_LANES];
    const char *base = p->base + p->from[k] * (int64_t)sizeof(float);
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        square[i] = read_floats(base, p->column[j + i], VEC_LANES);
    vec_transpose(square);
    float *panel = p->panel + j;
    const int64_t width = p->width;
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        vec_store(panel + p->to[k + i] * width, square[i]);
}

static void pack_transposing(const part *p)
{
    for (int64_t j = 0; j < p->n_columns; j += VEC_LANES)
        for (int64_t k = 0; k < p->n_steps; k += VEC_LANES) {
            const int64_t steps = p->n_steps - k, columns = p->n_columns - j;
            if (steps >= VEC_LANES && columns >= VEC_LANES) {
                transpose_square(p, j, k);
                continue;
            }
            vec square[VEC_LANES];
            for (int i = 0; i < VEC_LANES; i++)
                square[i] = i < columns ? read_floats(p->base, p->from[k] + p->column[j + i], steps)
                                        : vec_zero();
            vec_transpose(square);
            for (int i = 0; i < go_min(steps, VEC_LANES); i++)
                vec_store(p->panel + p->to[k + i] * p->width + j, square[i]);
        }
}

static void pack_one_by_one(const part *p)
{
    for (int64_t k = 0; k < p->n_steps; k++) {
        float *row = p->panel + p->to[k] * p->width;
        vec_store(row + p->width - VEC_LANES, vec_zero());
        for (int64_t j = 0; j < p->n_columns; j++)
            memcpy(row + j, p->base + (p->from[k] + p->column[j]) * (int64_t)sizeof(float),
                   sizeof(float));
    }
}

void GO_ISA_NAME(go_panel_pack)(const go_panel_source *source, const void *base, int64_t offset,
                                int64_t column, int64_t n_columns, void *panel)
{
    part p;
    p.base = (const char *)base + offset * (int64_t)sizeof(float);
    p.n_columns = n_columns;
    p.width = go_round_up(n_columns, VEC_LANES);
    p.panel = panel;
    go_nest_list(&source->columns, column, n_columns, p.column);

    const int64_t column_run = go_nest_run(&source->columns), run = go_nest_run(&source->from);
    const bool along_columns = column % column_run + n_columns <= column_run && n_columns > 1;
    const bool transposing = !along_columns && 2 * run >= VEC_LANES;
    for (int64_t k = 0; k < source->k; k += p.n_steps) {
        const int64_t step = source->skipped + k;
        p.n_steps = go_min(go_min(STEPS, source->k - k), transposing ? run - step % run : STEPS);
        go_nest_list(&source->from, step, p.n_steps, p.from);
        go_nest_list(&source->to, k, p.n_steps, p.to);
        if (along_columns)
            pack_along_columns(&p);
        else if (transposing)
            pack_transposing(&p);
        else
            pack_one_by_one(&p);
    }
}

#ifdef GO_FOR_C
void go_count_panel_pack(go_cpu_work *work, const go_panel_source *source, const go_panels *panels,
                         double times)
{
    const double vectors = times * (double)panels->vectors * (double)source->k;
    if (go_dtype_is_byte(source->dtype))
        work->count[GO_TERM_SCALAR] += vectors * (double)panels->lanes / 2;
    else if (go_nest_run(&source->columns) >= go_min(panels->columns, panels->lanes) &&
             panels->columns > 1)
        work->count[GO_TERM_PACK] += vectors / 2;
    else if (2 * go_nest_run(&source->from) >= panels->lanes)
        work->count[GO_TERM_PACK] += vectors;
    else
        work->count[GO_TERM_SCALAR] += vectors * (double)panels->lanes;
}
#endif
