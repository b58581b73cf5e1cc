/* What the products of quantised tensors share. */
#ifndef GO_ONNX_IMPORT_PRODUCT_H
#define GO_ONNX_IMPORT_PRODUCT_H

#include "onnx/import/numeric.h"

/* round(sums * factor) + zero, held to an 8-bit type. `factor` is float32. */
go_id go_requantise(go_import *im, go_id sums, go_id factor, go_id zero, go_dtype dtype);

#endif
