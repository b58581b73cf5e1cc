#include "backends/cpu/taps.h"

#include <math.h>

#include "backends/cpu/vec.h"

enum { WIDEST_UNROLLED = 7, PREFETCH_BYTES = 128 };

typedef enum kind { CONVOLVE, LARGEST, AVERAGE } kind;

/* One kernel row of known width and stride. Each pixel is loaded once for all its taps. */
VEC_INLINE void convolve_row(vec *sum, const float *in, const float *weights, int width, int stride)
{
    vec weight[WIDEST_UNROLLED];
    VEC_UNROLL
    for (int k = 0; k < width; k++)
        weight[k] = vec_load(weights + (int64_t)k * VEC_LANES);
    VEC_UNROLL
    for (int x = 0; x < (GO_CPU_STRIP - 1) * stride + width; x++) {
        const vec pixel = vec_load(in + (int64_t)x * VEC_LANES);
        VEC_UNROLL
        for (int i = 0; i < GO_CPU_STRIP; i++)
            if (x >= i * stride && x < i * stride + width)
                sum[i] = vec_fma(pixel, weight[x - i * stride], sum[i]);
    }
}

VEC_INLINE void tap_row(kind what, const go_cpu_taps *t, vec *sum, const float *in,
                        const float *weights)
{
    const int64_t step = t->stride[1] * VEC_LANES;
    for (int64_t k = 0; k < t->kernel[1]; k++, in += t->dilation[1] * VEC_LANES) {
        VEC_UNROLL
        for (int i = 0; i < GO_CPU_STRIP; i++) {
            const vec pixel = vec_load(in + i * step);
            if (what == CONVOLVE)
                sum[i] = vec_fma(pixel, vec_load(weights + k * VEC_LANES), sum[i]);
            else
                sum[i] = what == LARGEST ? vec_max(sum[i], pixel) : sum[i] + pixel;
        }
    }
}

VEC_INLINE void store_strip(const go_cpu_taps *t, const vec *sum, float *out, int64_t n_pixels)
{
    const vec low = vec_splat(t->low), high = vec_splat(t->high);
    if (n_pixels >= GO_CPU_STRIP && t->n_channels == VEC_LANES) {
        VEC_UNROLL
        for (int i = 0; i < GO_CPU_STRIP; i++)
            vec_store(out + i * t->out_pixel, vec_clamp(sum[i], low, high));
        return;
    }
    VEC_UNROLL
    for (int i = 0; i < GO_CPU_STRIP; i++)
        if (i < n_pixels)
            vec_store_part(out + i * t->out_pixel, vec_clamp(sum[i], low, high), t->n_channels);
}

/* A `width` of 0 stands for any width, stride and dilation. */
VEC_INLINE void run_taps(kind what, const go_cpu_taps *taps, int width, int stride)
{
    const go_cpu_taps t = *taps;
    const vec bias = t.bias ? vec_load_part(t.bias, t.n_channels) : vec_zero();
    const vec empty = vec_splat(what == LARGEST ? -INFINITY : 0);
    const vec start = what == CONVOLVE ? bias : empty;
    for (int64_t y = 0; y < t.n_rows; y++)
        for (int64_t x = 0; x < t.n_pixels; x += GO_CPU_STRIP) {
            const float *in = t.slab + y * t.stride[0] * t.slab_row + x * t.stride[1] * VEC_LANES;
            vec sum[GO_CPU_STRIP];
            VEC_UNROLL
            for (int i = 0; i < GO_CPU_STRIP; i++)
                sum[i] = start;
            for (int64_t k = 0; k < t.kernel[0]; k++) {
                const float *row = in + k * t.dilation[0] * t.slab_row;
                const float *weights = what ? NULL : t.weights + k * t.kernel[1] * VEC_LANES;
                if (width)
                    convolve_row(sum, row, weights, width, stride);
                else
                    tap_row(what, &t, sum, row, weights);
            }
            VEC_UNROLL
            for (int i = 0; i < GO_CPU_STRIP; i++)
                if (what != CONVOLVE)
                    sum[i] =
                        bias + (what == LARGEST ? sum[i]
                                                : sum[i] * (t.row_scale[y] * t.pixel_scale[x + i]));
            store_strip(&t, sum, t.out + y * t.out_row + x * t.out_pixel, t.n_pixels - x);
        }
}

static void convolve(const go_cpu_taps *taps)
{
#define UNROLLED(width, step)                                                                      \
    if (taps->kernel[1] == (width) && taps->stride[1] == (step) && taps->dilation[1] == 1) {       \
        run_taps(CONVOLVE, taps, width, step);                                                     \
        return;                                                                                    \
    }
    UNROLLED(3, 1)
    UNROLLED(3, 2)
    UNROLLED(5, 1)
    UNROLLED(5, 2)
    UNROLLED(7, 1)
    run_taps(CONVOLVE, taps, 0, 0);
}

static void largest(const go_cpu_taps *taps)
{
    run_taps(LARGEST, taps, 0, 0);
}

static void average(const go_cpu_taps *taps)
{
    run_taps(AVERAGE, taps, 0, 0);
}

/* The processor cannot guess that each pixel's later channels come next, so it is told. */
static void load(const go_cpu_patch *patch)
{
    const go_cpu_patch p = *patch;
    for (int64_t y = 0; y < p.n_rows; y++) {
        const float *from = p.from + y * p.row_stride;
        float *to = p.to + y * p.slab_row;
        for (int64_t x = 0; x < p.n_pixels; x++) {
            const float *pixel = from + x * p.pixel_stride;
            __builtin_prefetch((const char *)pixel + PREFETCH_BYTES, 0, 2);
            vec_store(to + x * VEC_LANES, p.n_channels == VEC_LANES
                                              ? vec_load(pixel)
                                              : vec_load_part(pixel, p.n_channels));
        }
    }
}

const go_cpu_tappers GO_ISA_NAME(go_cpu_tappers) = { convolve, largest, average, load };
