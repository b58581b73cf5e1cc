/* The attributes that convolutions, pools and their kin share. */
#ifndef GO_ONNX_IMPORT_WINDOW_H
#define GO_ONNX_IMPORT_WINDOW_H

#include "onnx/import/numeric.h"

/* From strides, dilations, pads, auto_pad and group, for a window that slides over `x`. The kernel
 * has the spatial shape of `weights`, or, if that is NULL, the kernel_shape attribute's. */
go_window go_attr_window(go_import *im, const go_type *x, const go_type *weights);

/* Convolves as the node's attributes say. */
go_id go_convolve(go_import *im, go_id x, go_id weights);

/* Adds input `i`, if there is one, to each channel of `y`. */
go_id go_add_bias(go_import *im, go_id y, int i);

#endif
