/* Files that hold one tensor: NumPy's .npy, and ONNX's TensorProto (.pb). */
#ifndef GO_ONNX_TENSOR_FILE_H
#define GO_ONNX_TENSOR_FILE_H

#include "base/file.h"
#include "graph/type.h"

typedef enum go_tensor_format { GO_TENSOR_NPY, GO_TENSOR_PB } go_tensor_format;

/* Reads either format, which it tells by the first bytes. The result is a row-major copy in this
 * machine's byte order. A bad file fails with GRAPHOPT_ERR_INVALID, and an element type that we
 * cannot compute in with GRAPHOPT_ERR_UNSUPPORTED. */
go_tensor go_tensor_load(go_arena *arena, const char *path);
go_tensor go_tensor_parse(go_arena *arena, go_bytes bytes);

/* Writes the file whole or not at all. Only a .pb keeps `name`. NumPy has no bfloat16, so a .npy
 * gets those values as float32. */
void go_tensor_save(const go_tensor *tensor, const char *name, go_tensor_format format,
                    const char *path);

#endif
