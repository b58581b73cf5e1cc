/* Primitives as standard ONNX operators. */
#ifndef GO_EXPORT_FORM_H
#define GO_EXPORT_FORM_H

#include "graph/graph.h"
#include "onnx/model.h"

/* One operator over values of a graph. Its node has a type and attributes, and no names yet. */
typedef struct go_form {
    go_onnx_node node;
    go_ints in;
} go_form;

typedef struct go_exporter {
    go_arena *arena;
    go_graph *graph; /* It gains the constants that operators take as inputs. */
    int64_t opset;
} go_exporter;

go_form *go_form_new(const go_exporter *ex, const char *op_type, const go_id *in, int n_in);
void go_form_int(const go_exporter *ex, go_form *form, const char *name, int64_t value);

/* NULL where no one operator of the opset does it with constant parameters, in a type that runtimes
 * commonly have kernels for. What was lowered from ONNX can always go back as it came. */
go_form *go_primitive_form(const go_exporter *ex, go_id id);

/* What a valid Reshape of `x` to symbolic `sizes` that have a -1 does, even to an empty tensor, but
 * with a constant shape. NULL unless each symbol is the size that `x` has in that place. */
go_form *go_reshape_form(const go_exporter *ex, go_id x, const go_tensor *sizes);

#endif
