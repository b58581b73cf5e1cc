/* vec.h for 64-bit Arm. */
#ifndef GO_CPU_SIMD_VEC_NEON_H
#define GO_CPU_SIMD_VEC_NEON_H

#include <arm_neon.h>

#define VEC_LANES 4
#define VEC_REGISTERS 32
#define GO_ISA_NAME(name) name##_neon

typedef float32x4_t vec;
typedef uint32x4_t vec_mask;

#define vec_splat vdupq_n_f32
#define vec_fma(a, b, c) vfmaq_f32(c, a, b)
#define vec_sqrt vsqrtq_f32
#define vec_sum vaddvq_f32
#define vec_at_least vmaxq_f32
#define vec_at_most vminq_f32
#define vec_lt vcltq_f32
#define vec_le vcleq_f32
#define vec_eq vceqq_f32
#define vec_any(mask) (vmaxvq_u32(mask) != 0)
#define vec_select vbslq_f32
#define vec_floor vrndmq_f32
#define vec_ceil vrndpq_f32
#define vec_round vrndnq_f32
#define vec_reciprocal(x) vdivq_f32(vec_splat(1), x)

VEC_INLINE vec vec_load_part(const float *from, int64_t n)
{
    if (n == VEC_LANES)
        return vld1q_f32(from);
    return (vec){ n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, 0 };
}

VEC_INLINE void vec_store_part(float *to, vec v, int64_t n)
{
    if (n == VEC_LANES) {
        vst1q_f32(to, v);
        return;
    }
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES - 1; i++)
        if (i < n)
            to[i] = v[i];
}

VEC_INLINE vec vec_swap(vec v, int distance)
{
    return distance == 2 ? vextq_f32(v, v, 2) : vrev64q_f32(v);
}

VEC_INLINE void vec_transpose(vec *row)
{
    const vec a = vzip1q_f32(row[0], row[2]), b = vzip2q_f32(row[0], row[2]);
    const vec c = vzip1q_f32(row[1], row[3]), d = vzip2q_f32(row[1], row[3]);
    row[0] = vzip1q_f32(a, c);
    row[1] = vzip2q_f32(a, c);
    row[2] = vzip1q_f32(b, d);
    row[3] = vzip2q_f32(b, d);
}

#endif
