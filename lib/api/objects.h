/* The handles that more than one file of the public API looks into. */
#ifndef GO_API_OBJECTS_H
#define GO_API_OBJECTS_H

#include "api/handle.h"
#include "base/lock.h"
#include "report/report.h"
#include "session/settings.h"

typedef GO_VEC(graphopt_tensor) go_api_tensors;

struct graphopt_model {
    go_handle handle;
    const char *name;
    go_onnx_model *onnx;
    GO_VEC(go_host_op) host_ops;
    go_api_tensors inputs, outputs;
    go_long_lock lock; /* Held while finishing. */
    bool changed;      /* Since `onnx` was checked and `inputs` and `outputs` were made. */
    bool finished;     /* Nothing changes any more. */
};

struct graphopt_plan {
    go_handle handle;
    const go_report *report; /* The plan, its target and its names. */
    const char *cannot_run;  /* The reason, or NULL. */
    graphopt_plan_info info;
};

/* Checks a model that may have been changed, and forbids more changes. */
void go_api_finish(graphopt_model *model);

/* What a caller's options and the model's host kernels say. `model` may be NULL. */
go_settings *go_api_settings(go_arena *arena, graphopt_options options,
                             const graphopt_model *model);

/* The public view of a kernel's body, and of a whole plan. They point into what they describe. */
graphopt_kernel *go_api_kernel(go_arena *arena, const go_kernel *kernel);
graphopt_plan_info go_api_plan_info(go_arena *arena, const go_report *report);

/* A target whose kernels are those of a host. */
const go_target *go_api_target(go_arena *arena, const graphopt_backend *backend);

#endif
