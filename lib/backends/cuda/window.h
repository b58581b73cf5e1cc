/* What the kernels for convolutions and pools share. */
#ifndef GO_BACKENDS_CUDA_WINDOW_H
#define GO_BACKENDS_CUDA_WINDOW_H

#include "backends/cuda/print.h"

int64_t go_cuda_taps(const go_window *window);

/* A convolution of each channel by itself, to one channel; and its weights, channel fastest. */
bool go_cuda_is_depthwise(const go_stage *stage);
go_cuda_tensor go_cuda_depthwise_weights(const go_stage *stage);

/* From the result's coordinates i2, i3, ... and the tap t2, t3, ..., declares the input's, j2, j3,
 * ... Returns the condition that they lie inside it. */
const char *go_cuda_say_tap(go_cuda_printer *printer, const go_stage *stage);

#endif
