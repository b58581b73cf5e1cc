/* Whether a model is in a version of ONNX that the importers know, and a node has only attributes
 * that its operator has in that version. Neither needs a type or a value. */
#ifndef GO_ONNX_SCHEMA_H
#define GO_ONNX_SCHEMA_H

#include "onnx/import/import.h"
#include "onnx/model.h"

/* Fails with GRAPHOPT_ERR_UNSUPPORTED if the model or one of its functions has a standard opset
 * past GO_NEWEST_OPSET, in which any operator may mean something else. */
void go_require_known_opsets(const go_onnx_model *model);

/* Whether an attribute says nothing of the result, whatever its operator. */
bool go_is_annotation(const char *name, int64_t opset);

/* The name of an attribute that the node has and its operator lacks, or NULL. */
const char *go_stray_attr(const go_importer *importer, const go_onnx_node *node, int64_t opset);

/* What a node of an extension has that is not built, in words that complete "cannot run ...", or
 * NULL. */
const char *go_unbuilt(go_arena *arena, const go_importer *importer, const go_onnx_node *node,
                       const go_onnx_opsets *opsets);

/* Whether the attribute is built for one value alone, so that its importer need not read it. */
bool go_is_fixed_attr(const go_importer *importer, const char *name);

#endif
