/* Bringing a model to a later version of the standard opset. */
#ifndef GO_EXPORT_OPSET_H
#define GO_EXPORT_OPSET_H

#include "onnx/import/lower.h"

/* Rewrites each node whose operator changed its meaning or its signature on the way, also in
 * subgraphs and functions. A few changes need a type, which `lowered` has for the main graph. Where
 * the meaning cannot be kept, it fails with GRAPHOPT_ERR_UNSUPPORTED and names the node. */
void go_raise_opset(go_onnx_model *model, const go_lowered *lowered, int64_t opset);

#endif
