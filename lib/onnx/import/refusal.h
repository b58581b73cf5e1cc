/* Everything that stops a model from running, gathered into one message. */
#ifndef GO_ONNX_REFUSAL_H
#define GO_ONNX_REFUSAL_H

#include "base/table.h"
#include "onnx/model.h"

/* Start one as `go_refusal refusal = { .arena = arena }`. */
typedef struct go_refusal {
    go_arena *arena;
    go_table places; /* From a reason to its entry. */
    GO_VEC(struct go_reason) reasons;
} go_refusal;

/* `why` completes "cannot run ...". `node` may be NULL. */
void go_refuse(go_refusal *refusal, const char *why, const go_onnx_node *node);

/* Fails with GRAPHOPT_ERR_UNSUPPORTED if anything has been refused. */
void go_refusal_raise(const go_refusal *refusal);

#endif
