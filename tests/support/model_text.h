/* Small ONNX models, written as text that is close to ONNX's own:
 *
 *     opset 13                                  optional; 17 otherwise
 *     (float[batch,3] x, bool c) => (float[batch,4] y, z) {
 *         W = float[3,4]                        an initializer, with seeded values
 *         S = int64[2] {0, -1}                  with these values; one value fills it
 *         t = Gemm<alpha=0.5, transB=0>(x, W)   the node is named "Gemm_t"
 *         a, b = Split<axis=1>(t)
 *         y = Clip(t, , K)                      an input left out
 *         z = If<then_branch = () => (p) { p = Relu(t) }, else_branch = ...>(c)
 *         u = mine.Act<slope=0.1>(t)            another domain, at version 1
 *     }
 *     mine.Act<slope=0.2> (a) => (b) { b = LeakyRelu<alpha=@slope>(a) }      a local function
 *
 * A type is `float` for a scalar, `float[?,n,4]`, or `float[*]` for an unknown rank, with ONNX's
 * names: double, float16, bfloat16, bool, int8, uint64 and so on. A value may have no type. An
 * attribute is 1, 1.0, "text", a list of those in brackets, a tensor, or a graph. */
#ifndef GO_TESTS_MODEL_TEXT_H
#define GO_TESTS_MODEL_TEXT_H

#include "onnx/model.h"

/* The model has passed go_onnx_check(). A mistake in the text is a go_fail(). */
go_onnx_model *go_test_model(go_arena *arena, const char *format, ...) GO_PRINTF(2);

/* A tensor in the form of an initializer: "float[2] {1, -inf}". */
go_tensor go_test_tensor(go_arena *arena, const char *text);

/* The operators of a graph in order, with spaces between: "MatMul Relu". */
const char *go_test_op_types(go_arena *arena, const go_onnx_graph *graph);

#endif
