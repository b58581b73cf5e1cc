/* Tensors of the tiny types. The graph holds their numbers, as float32, and the type goes with the
 * value's name. So only the importers that ask through these functions see them. */
#ifndef GO_ONNX_IMPORT_TINY_H
#define GO_ONNX_IMPORT_TINY_H

#include "onnx/import/import.h"
#include "onnx/model.h"
#include "onnx/tiny.h"

/* Input `i` of any type, tiny or not: its numbers, and its type in the model. */
go_id go_in_numbers(const go_import *im, int i);
go_dtype go_in_dtype(const go_import *im, int i);

/* go_attr_dtype(), which also takes a tiny type. */
go_dtype go_attr_any_dtype(go_import *im, const char *name, go_dtype otherwise);

/* Sets an output to `x`, converted to a tiny type as Cast does it, by the node's `saturate`. */
void go_out_tiny(go_import *im, int i, go_id x, go_dtype dtype);

/* The numbers of a stored tensor, as a recipe that reads its bytes. */
go_id go_decode_tiny(go_import *im, const go_onnx_tensor *tensor);

#endif
