/* An LSTM whose weights are quantised. */
#ifndef GO_ONNX_IMPORT_RECURRENT_H
#define GO_ONNX_IMPORT_RECURRENT_H

#include "onnx/import/numeric.h"

/* 1 or 2, from the attribute 'direction'. */
int go_recurrent_directions(go_import *im);

/* Lowers a node whose other inputs, attributes and outputs are those of LSTM, and which quantises
 * its state at each step. `inputs` is X times W, [steps, batch, directions * 4 * hidden], and
 * `weights` is R in floats, [directions, hidden, 4 * hidden]. */
void go_lower_quantised_lstm(go_import *im, go_id inputs, go_id weights);

#endif
