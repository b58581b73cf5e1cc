#include "backends/cpu/calibrate/stress.h"

#include "backends/cpu/simd/vec.h"

#if defined(__x86_64__)
#define IN_REGISTER "+x"
#elif defined(__aarch64__)
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+m"
#endif

VEC_INLINE float arithmetic(int64_t rounds, float factor, bool adds, bool loads)
{
    const vec a = vec_splat(factor), b = a * a;
    vec sum[GO_STRESS_CHAINS], x = a;
    volatile vec operand = a;
    VEC_UNROLL
    for (int i = 0; i < GO_STRESS_CHAINS; i++)
        sum[i] = vec_splat((float)i);
    for (int64_t round = 0; round < rounds; round++) {
        VEC_UNROLL
        for (int i = 0; i < GO_STRESS_CHAINS; i += 2) {
            if (loads)
                x = operand;
            else if (adds) /* Or the additions would be done once. */
                __asm__ volatile("" : IN_REGISTER(x));
            sum[i] = vec_fma(sum[i], a, adds ? x + a : a);
            sum[i + 1] = vec_fma(sum[i + 1], a, adds ? x + b : a);
        }
    }
    VEC_UNROLL
    for (int i = 1; i < GO_STRESS_CHAINS; i++)
        sum[0] += sum[i];
    return vec_sum(sum[0]);
}

static float multiply_add(int64_t rounds, float factor)
{
    return arithmetic(rounds, factor, false, false);
}

static float add_and_multiply_add(int64_t rounds, float factor)
{
    return arithmetic(rounds, factor, true, false);
}

static float load_add_and_multiply_add(int64_t rounds, float factor)
{
    return arithmetic(rounds, factor, true, true);
}

static float read_all(const float *at, int64_t count)
{
    ivec bits = { 0 };
    for (const float *end = at + count; at < end; at += 4L * VEC_LANES)
        bits |= ((ivec)vec_load(at) | (ivec)vec_load(at + VEC_LANES)) |
                ((ivec)vec_load(at + 2L * VEC_LANES) | (ivec)vec_load(at + 3L * VEC_LANES));
    return vec_sum((vec)bits);
}

static void fill(float *at, int64_t count, const float *pattern)
{
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store(at + i, vec_load(pattern + i % GO_STRESS_PATTERN_FLOATS));
}

const go_cpu_stress GO_ISA_NAME(go_cpu_stress) = { multiply_add, add_and_multiply_add,
                                                   load_add_and_multiply_add, read_all, fill };
