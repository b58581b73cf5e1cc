/* Depthwise convolution and pooling: windows that keep channels apart.
 * Chains run them a band of rows at a time. */
#ifndef GO_CPU_WINDOW_WINDOW_H
#define GO_CPU_WINDOW_WINDOW_H

#include "backends/cpu/runtime/family.h"

typedef struct go_cpu_window go_cpu_window;

/* Some whole rows of the result, for some channels of one image. In three dimensions, each plane
 * of the result counts as an image, and there is no `in`. */
typedef struct go_cpu_band {
    int64_t image, y, n_rows;
    int64_t channel, n_channels; /* `channel` is a multiple of the lanes. */
    /* NULL for the stage's own operand. Otherwise channel `channel` of the first pixel of input row
     * `in_y`, with pixels `in_stride` floats apart, row after row, as far as the windows reach. */
    const float *in;
    int64_t in_y, in_stride;
    /* NULL for the stage's own `out`. Otherwise likewise, from row `y`. */
    float *out;
    int64_t out_stride;
} go_cpu_band;

bool go_cpu_window_fits(const go_stage *stage);

/* It works in the worker's `slots`, and leaves `scratch` to the caller. */
const go_cpu_window *go_cpu_window_new(go_cpu_setup *setup, const go_stage *stage);

/* Runs the anchor and its epilogue, on the calling thread. */
void go_cpu_window_run(const go_cpu_window *window, const go_cpu_band *band,
                       const go_cpu_worker *worker);

/* Adds the terms of the whole stage, run in bands of `band_rows`. */
void go_cpu_count_window(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                         int64_t band_rows);

#endif
