/* NumPy's .npy format, versions 1.0 to 3.0. */
#ifndef GO_ONNX_NPY_H
#define GO_ONNX_NPY_H

#include "base/file.h"
#include "graph/type.h"

bool go_is_npy(go_bytes bytes);
go_tensor go_npy_parse(go_arena *arena, go_bytes bytes);
void go_npy_append(go_arena *scratch, go_file *file, const go_tensor *tensor);

#endif
