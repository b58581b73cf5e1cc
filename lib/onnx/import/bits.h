/* Codes that share bytes or words. */
#ifndef GO_ONNX_IMPORT_BITS_H
#define GO_ONNX_IMPORT_BITS_H

#include "onnx/import/import.h"

/* The last axis of `x` is a stream of `from` bits for each element, with the lowest first. Returns
 * its first `count` pieces of `to` bits, in an unsigned type. Zeros follow the stream's end. */
go_id go_recut_bits(go_import *im, go_id x, int from, int to, int64_t count);

#endif
