#include "backends/cpu/steps.h"

#include "backends/cpu/vec_math.h"

#define MAYBE_UNUSED __attribute__((unused))

/* Independent running results, which hide the latency of an addition. */
enum { CHAINS = 4 };

VEC_INLINE vec truth(vec_mask mask)
{
    return vec_select(mask, vec_splat(1), vec_zero());
}

VEC_INLINE vec sign_of(vec x)
{
    return vec_select(vec_lt(vec_zero(), vec_abs(x)), vec_with_sign(vec_splat(1), x), x);
}

/* The loops below are inlined into each step, and its formula into them. */
typedef vec map_formula(vec a, vec b, vec c, vec j, vec k);
typedef vec reduce_formula(vec r, vec a, vec b);

VEC_INLINE void map_block(map_formula *formula, int n_args, const go_cpu_step *step,
                          const go_cpu_view *view, int64_t n_rows, int64_t n_columns)
{
    const go_cpu_view x = view[step->arg[0]], out = view[step->result];
    const go_cpu_view y = n_args > 1 ? view[step->arg[1]] : x;
    const go_cpu_view z = n_args > 2 ? view[step->arg[2]] : x;
    const vec j = vec_splat(step->j), k = vec_splat(step->k);
    const int64_t tail = n_columns & (VEC_LANES - 1);
    for (int64_t row = 0; row < n_rows; row++) {
        const float *a = x.at + row * x.row_stride, *b = y.at + row * y.row_stride;
        const float *c = z.at + row * z.row_stride;
        float *to = out.at + row * out.row_stride;
        for (const float *end = to + (n_columns - tail); to < end; to += VEC_LANES) {
            vec_store(to, formula(vec_load(a), vec_load(b), vec_load(c), j, k));
            a += x.advance;
            b += y.advance;
            c += z.advance;
        }
        if (tail) {
            const vec last_a = vec_load_part(a, tail), last_b = vec_load_part(b, tail);
            vec_store_part(to, formula(last_a, last_b, vec_load_part(c, tail), j, k), tail);
        }
    }
}

#define DEFINE_MAP(name, n_args, weight, formula)                                                  \
    VEC_INLINE vec name##_formula(vec a, MAYBE_UNUSED vec b, MAYBE_UNUSED vec c,                   \
                                  MAYBE_UNUSED vec j, MAYBE_UNUSED vec k)                          \
    {                                                                                              \
        return formula;                                                                            \
    }                                                                                              \
    static void name##_across(const go_cpu_step *step, const go_cpu_view *view, int64_t n_rows,    \
                              int64_t n_columns, MAYBE_UNUSED bool first)                          \
    {                                                                                              \
        map_block(name##_formula, n_args, step, view, n_rows, n_columns);                          \
    }
GO_CPU_MAP_STEPS(DEFINE_MAP)

static void libm_across(const go_cpu_step *step, const go_cpu_view *view, int64_t n_rows,
                        int64_t n_columns, MAYBE_UNUSED bool first)
{
    const go_cpu_view x = view[step->arg[0]], y = view[step->arg[1]], out = view[step->result];
    for (int64_t row = 0; row < n_rows; row++)
        for (int64_t i = 0; i < n_columns; i++)
            out.at[row * out.row_stride + i] =
                step->function(x.at[row * x.row_stride + (x.advance ? i : 0)],
                               y.at[row * y.row_stride + (y.advance ? i : 0)]);
}

typedef struct reducer {
    reduce_formula *next, *join;
    float empty;
} reducer;

VEC_INLINE vec reduce_row(reducer reduce, const float *a, int64_t a_advance, const float *b,
                          int64_t b_advance, int64_t count)
{
    static const float lane[GO_MAX_LANES] = {
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    };
    vec r[CHAINS];
    VEC_UNROLL
    for (int i = 0; i < CHAINS; i++)
        r[i] = vec_splat(reduce.empty);
    for (; count >= (int64_t)CHAINS * VEC_LANES; count -= (int64_t)CHAINS * VEC_LANES) {
        VEC_UNROLL
        for (int i = 0; i < CHAINS; i++, a += a_advance, b += b_advance)
            r[i] = reduce.next(r[i], vec_load(a), vec_load(b));
    }
    for (; count >= VEC_LANES; count -= VEC_LANES, a += a_advance, b += b_advance)
        r[0] = reduce.next(r[0], vec_load(a), vec_load(b));
    if (count)
        r[1] =
            vec_select(vec_lt(vec_load(lane), vec_splat((float)count)),
                       reduce.next(r[1], vec_load_part(a, count), vec_load_part(b, count)), r[1]);
    const vec left = reduce.join(r[0], r[1], r[1]), right = reduce.join(r[2], r[3], r[3]);
    vec all = reduce.join(left, right, right);
    VEC_UNROLL
    for (int distance = VEC_LANES / 2; distance; distance /= 2)
        all = reduce.join(all, vec_swap(all, distance), all);
    return all;
}

VEC_INLINE void reduce_across(reducer reduce, const go_cpu_step *step, const go_cpu_view *view,
                              int64_t n_rows, int64_t n_columns, bool first)
{
    const go_cpu_view x = view[step->arg[0]], y = view[step->arg[1]], out = view[step->result];
    for (int64_t row = 0; row < n_rows; row++) {
        const vec r = reduce_row(reduce, x.at + row * x.row_stride, x.advance,
                                 y.at + row * y.row_stride, y.advance, n_columns);
        float *to = out.at + row * out.row_stride;
        vec_store(to, first ? r : reduce.join(vec_load(to), r, r));
    }
}

/* Reduces `n` vectors' worth of columns, the last vector having `lanes`. */
VEC_INLINE void reduce_columns(reducer reduce, go_cpu_view x, go_cpu_view y, int64_t n_rows, int n,
                               int64_t lanes, float *to, bool first)
{
    vec r[CHAINS];
    VEC_UNROLL
    for (int i = 0; i < n; i++)
        r[i] = vec_splat(reduce.empty);
    for (int64_t row = 0; row < n_rows; row++) {
        const float *a = x.at + row * x.row_stride, *b = y.at + row * y.row_stride;
        VEC_UNROLL
        for (int i = 0; i < n; i++, a += x.advance, b += y.advance)
            r[i] = n == 1 ? reduce.next(r[i], vec_load_part(a, lanes), vec_load_part(b, lanes))
                          : reduce.next(r[i], vec_load(a), vec_load(b));
    }
    VEC_UNROLL
    for (int i = 0; i < n; i++, to += VEC_LANES)
        vec_store(to, first ? r[i] : reduce.join(vec_load(to), r[i], r[i]));
}

VEC_INLINE void reduce_down(reducer reduce, const go_cpu_step *step, const go_cpu_view *view,
                            int64_t n_rows, int64_t n_columns, bool first)
{
    go_cpu_view x = view[step->arg[0]], y = view[step->arg[1]];
    for (int64_t column = 0, n = 0; column < n_columns; column += n * VEC_LANES) {
        const int64_t left = n_columns - column;
        float *to = view[step->result].at + column;
        x.at += n * x.advance;
        y.at += n * y.advance;
        n = left >= (int64_t)CHAINS * VEC_LANES ? CHAINS : 1;
        if (n == CHAINS)
            reduce_columns(reduce, x, y, n_rows, CHAINS, VEC_LANES, to, first);
        else
            reduce_columns(reduce, x, y, n_rows, 1, left < VEC_LANES ? left : VEC_LANES, to, first);
    }
}

VEC_INLINE void fold(reduce_formula *join, float *at, int64_t count, int64_t group)
{
    for (int64_t start = 0; start < count; start += group) {
        vec r = vec_splat(at[start]);
        for (int64_t i = 1; i < group; i++)
            r = join(r, vec_splat(at[start + i]), r);
        for (int64_t i = 0; i < group; i++)
            at[start + i] = r[0];
    }
}

#define DEFINE_REDUCE(name, n_args, empty, next, join)                                             \
    VEC_INLINE vec name##_next(vec r, vec a, MAYBE_UNUSED vec b)                                   \
    {                                                                                              \
        return next;                                                                               \
    }                                                                                              \
    VEC_INLINE vec name##_join(vec r, vec a, MAYBE_UNUSED vec b)                                   \
    {                                                                                              \
        return join;                                                                               \
    }                                                                                              \
    static void name##_across(const go_cpu_step *step, const go_cpu_view *view, int64_t n_rows,    \
                              int64_t n_columns, bool first)                                       \
    {                                                                                              \
        const reducer reduce = { name##_next, name##_join, empty };                                \
        reduce_across(reduce, step, view, n_rows, n_columns, first);                               \
    }                                                                                              \
    static void name##_down(const go_cpu_step *step, const go_cpu_view *view, int64_t n_rows,      \
                            int64_t n_columns, bool first)                                         \
    {                                                                                              \
        const reducer reduce = { name##_next, name##_join, empty };                                \
        reduce_down(reduce, step, view, n_rows, n_columns, first);                                 \
    }                                                                                              \
    static void name##_fold(float *at, int64_t count, int64_t group)                               \
    {                                                                                              \
        fold(name##_join, at, count, group);                                                       \
    }
GO_CPU_REDUCE_STEPS(DEFINE_REDUCE)

#define ACROSS(name, ...) [GO_STEP_##name] = name##_across,
#define DOWN(name, ...) [GO_STEP_##name] = name##_down,
#define FOLD(name, ...) [GO_STEP_##name] = name##_fold,

const go_cpu_steps GO_ISA_NAME(go_cpu_steps) = {
    .across = { [GO_STEP_libm] = libm_across,
                GO_CPU_MAP_STEPS(ACROSS) GO_CPU_REDUCE_STEPS(ACROSS) },
    .down = { GO_CPU_REDUCE_STEPS(DOWN) },
    .fold = { GO_CPU_REDUCE_STEPS(FOLD) },
};
