/* vec.h for any processor. The compiler maps its vector types to whatever there is. */
#ifndef GO_CPU_SIMD_VEC_C_H
#define GO_CPU_SIMD_VEC_C_H

#include <math.h>

#define GO_FOR_C /* For what a file defines only once. */
#define VEC_LANES 4
#define VEC_REGISTERS 16
#define GO_ISA_NAME(name) name##_c

typedef float vec __attribute__((vector_size(16)));
typedef int32_t vec_mask __attribute__((vector_size(16)));

#define vec_fma(a, b, c) ((a) * (b) + (c))
#define vec_lt(a, b) ((a) < (b))
#define vec_le(a, b) ((a) <= (b))
#define vec_eq(a, b) ((a) == (b))
#define vec_sqrt(x) vec_each(sqrtf, x)
#define vec_floor(x) vec_each(floorf, x)
#define vec_ceil(x) vec_each(ceilf, x)
#define vec_round(x) vec_each(nearbyintf, x)
#define vec_reciprocal(x) (1.0F / (x))

VEC_INLINE vec vec_each(float (*function)(float), vec x)
{
    return (vec){ function(x[0]), function(x[1]), function(x[2]), function(x[3]) };
}

VEC_INLINE vec vec_splat(float x)
{
    return (vec){ x, x, x, x };
}

VEC_INLINE vec vec_select(vec_mask mask, vec a, vec b)
{
    return (vec)((mask & (vec_mask)a) | (~mask & (vec_mask)b));
}

VEC_INLINE vec vec_at_least(vec x, vec low)
{
    return vec_select(x < low, low, x);
}

VEC_INLINE vec vec_at_most(vec x, vec high)
{
    return vec_select(high < x, high, x);
}

VEC_INLINE vec vec_load_part(const float *from, int64_t n)
{
    return (vec){ n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0,
                  n > 3 ? from[3] : 0 };
}

VEC_INLINE void vec_store_part(float *to, vec v, int64_t n)
{
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        if (i < n)
            to[i] = v[i];
}

VEC_INLINE float vec_sum(vec v)
{
    return (v[0] + v[2]) + (v[1] + v[3]);
}

VEC_INLINE vec vec_swap(vec v, int distance)
{
    return (vec){ v[distance], v[1 ^ distance], v[2 ^ distance], v[3 ^ distance] };
}

VEC_INLINE void vec_transpose(vec *row)
{
    const vec a = row[0], b = row[1], c = row[2], d = row[3];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        row[i] = (vec){ a[i], b[i], c[i], d[i] };
}

#endif
