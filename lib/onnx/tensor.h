/* Between TensorProto, in all its forms, and the one form that the rest of the library sees. */
#ifndef GO_ONNX_TENSOR_H
#define GO_ONNX_TENSOR_H

#include "onnx/model.h"
#include "onnx/wire.h"

/* Raw data is borrowed; `raw_is_mapped` says where it lies, if it is not external. */
go_onnx_tensor go_onnx_read_tensor(go_arena *arena, const Onnx__TensorProto *proto,
                                   bool raw_is_mapped);

/* The dense form takes its size out of `budget_bytes`, and fails if that runs out. */
go_onnx_tensor go_onnx_read_sparse(go_arena *arena, const Onnx__SparseTensorProto *proto,
                                   size_t *budget_bytes);

/* The message borrows the tensor's data. */
Onnx__TensorProto *go_onnx_tensor_message(go_arena *arena, const go_onnx_tensor *tensor);

#endif
