/* The inner loops of windows on bytes, for a few vectors of neighbouring channels.
 *
 * A line is a row of the input that a row of results reads. A convolution first turns its lines
 * into a slab of quads: words that hold, for one pixel and one result's channel, four of the bytes
 * that it sums. They are of four lines, or where a group has several channels, of four of those.
 * Each tap across is then one dot product for each quad. */
#ifndef GO_CPU_WINDOW_BYTE_TAPS_H
#define GO_CPU_WINDOW_BYTE_TAPS_H

#include "backends/cpu/program/requantise.h"
#include "backends/cpu/window/taps.h"

enum { GO_QUAD = 4 };

/* Pixel 0 of a line, and the bytes from each pixel to the next. */
typedef struct go_byte_line {
    const uint8_t *at;
    int64_t step;
} go_byte_line;

typedef struct go_byte_taps {
    int64_t kernel, stride, dilation, size; /* Across. */
    int64_t n_lines, n_channels;
    /* A convolution has three more, and those and any outside the image lead to `padding`. A pool
     * has only those inside. */
    const go_byte_line *lines;
    const uint8_t *end; /* Of the input. Whole vectors are read up to here. */
    bool is_signed;

    /* The rest is for a convolution. */
    int64_t group; /* 1, 4, 8 or 16: it lies within the least vector of bytes. */
    /* Each quad is split into two words of two 16-bit numbers, which need no dot product of bytes,
     * and hold a weight less its zero point. */
    bool wide;
    int64_t n_quads, n_words; /* Of one tap across. The last quad may need only its first word. */
    const uint8_t *padding;   /* A vector of the input's zero point. */
    const char *weights; /* For each vector of channels, word, and tap across; quads are signed. */
    char *wide_weights;  /* Room for the same. */
    /* For each vector of channels, and both words of each quad if it is wide, `pitch` vectors. */
    char *slab;
    int64_t pitch;
    const int64_t *tap_at; /* For each word and tap across, the bytes into a channel's slab. */
} go_byte_taps;

/* Both functions for a row take the column where its first window starts, which may lie outside. */
typedef struct go_byte_tappers {
    /* Given `weights` in quads, makes them ready, and takes both zero points into account. */
    void (*start)(go_byte_taps *taps, go_requantising *requantising);
    /* Writes whole vectors for each pixel, and whole strips of pixels. */
    void (*convolve)(const go_byte_taps *taps, int64_t column, int64_t n_pixels, uint32_t *sums);
    /* For any number of channels. A window with nothing in it gives 0. */
    void (*largest)(const go_byte_taps *taps, int64_t column, int64_t n_pixels, uint8_t *out,
                    int64_t out_step);
} go_byte_tappers;

GO_ISA_DECLARE(extern const go_byte_tappers, go_byte_tappers);

#endif
