/* The inner loops of depthwise convolution and pooling, for one vector of channels.
 *
 * They read a slab: a small image with one vector to a pixel and its padding written out. So they
 * test no edges, and a wide tensor's pixels do not all fall into one set of the cache. */
#ifndef GO_CPU_TAPS_H
#define GO_CPU_TAPS_H

#include <stdint.h>

#include "backends/cpu/isa.h"

/* The results of one row that are computed together. With the weights of a kernel row as long, and
 * one pixel, they fill 15 registers. */
#define GO_CPU_STRIP 7

typedef struct go_cpu_taps {
    int64_t kernel[2], stride[2], dilation[2]; /* Down, then across. */
    const float *slab;                         /* Wide enough for whole strips. */
    int64_t slab_row;                          /* In floats, like the strides below. */
    int64_t n_rows, n_pixels, n_channels;      /* Of the result; 1 <= n_channels <= the lanes. */
    const float *weights;                      /* Convolution: a vector for each tap. */
    const float *row_scale, *pixel_scale;      /* Averages: the factors of 1 / count. */
    const float *bias;                         /* n_channels of them, or NULL. */
    float low, high;
    float *out;
    int64_t out_row, out_pixel;
} go_cpu_taps;

typedef void go_cpu_taps_function(const go_cpu_taps *taps);

/* Some pixels whose channels are neighbours, and where they go in a slab. */
typedef struct go_cpu_patch {
    float *to;
    const float *from;
    int64_t slab_row, row_stride, pixel_stride;
    int64_t n_rows, n_pixels, n_channels;
} go_cpu_patch;

typedef struct go_cpu_tappers {
    go_cpu_taps_function *convolve, *largest, *average;
    void (*load)(const go_cpu_patch *patch);
} go_cpu_tappers;

GO_ISA_DECLARE(extern const go_cpu_tappers, go_cpu_tappers);

#endif
