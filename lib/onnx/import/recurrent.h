/* An LSTM whose weights are not plain matrices. */
#ifndef GO_ONNX_IMPORT_RECURRENT_H
#define GO_ONNX_IMPORT_RECURRENT_H

#include "onnx/import/numeric.h"

/* `x` times one direction's share of an input, W or R, which is [directions, depth, 4 * hidden]. */
typedef go_id go_weigher(go_import *im, go_id x, int input, int direction);

/* Lowers a node whose other inputs, attributes and outputs are those of LSTM. */
void go_lower_lstm(go_import *im, go_weigher *weigh);

#endif
