/* A plan made ready for one GPU: its kernels loaded, its weights uploaded, its libraries asked. */
#ifndef GO_BACKENDS_CUDA_EXECUTABLE_H
#define GO_BACKENDS_CUDA_EXECUTABLE_H

#include <stdatomic.h>

#include "backends/cuda/runtime/library.h"
#include "plan/backend.h"

/* What a place is counted from: address 0, for a weight; the runner's memory; or one of a run's
 * tensors, which are its inputs and then its outputs. */
enum { GO_CUDA_ABSOLUTE, GO_CUDA_IN_RUNNER, GO_CUDA_IN_TENSORS };

typedef struct go_cuda_place {
    int base;
    CUdeviceptr offset;
} go_cuda_place;

/* Where a run's tensor is in the runner's memory, when it is not used where it lies. */
typedef struct go_cuda_slot {
    size_t at, size_bytes;
} go_cuda_slot;

/* Generated kernels that follow one another, or a single step of another kind. */
typedef struct go_cuda_segment {
    int first, end;
} go_cuda_segment;

/* It has a function or a library; or neither, and runs on the host. */
typedef struct go_cuda_step {
    const go_kernel *kernel;
    /* A function's parameters; a library's roles; or, for the host, where the buffers of the
     * operands and then of the result begin. */
    GO_VEC(go_cuda_place) places;
    CUfunction function;
    go_cuda_launch launch;
    bool overlaps; /* The function may be started before the kernel before it has ended. */
    int segment;
    const go_cuda_library *library;
    const void *prepared;
} go_cuda_step;

/* A runner's memory holds the control block, the outputs, the inputs, the plan's arena and the
 * scratch memory, in that order, so that one copy each way serves a run.
 *
 * Queued work may outlive the arena that an executable was compiled in. So each runner that has run
 * it holds a reference, and its modules stay loaded until the last is dropped. */
struct go_executable {
    go_arena *arena;
    const go_cuda_device *device;
    const go_plan *plan;
    go_cuda_step *steps;
    GO_VEC(go_cuda_segment) segments;
    int n_checked; /* No step from this one on may fault. A segment ends here. */
    go_cuda_slot *tensors;
    int n_tensors;
    size_t inputs_at, arena_at, scratch_at, memory_bytes;
    atomic_int *references;
    atomic_bool *retired; /* Its owner has let go, and `plan` may be gone. */
};

void go_cuda_drop(const go_executable *executable);

/* One handle for each library, made when it is first needed. */
typedef struct go_cuda_handles {
    void *blas, *dnn;
} go_cuda_handles;

void *go_cuda_handle(go_arena *arena, const go_cuda_device *device, go_cuda_handles *handles,
                     const go_cuda_library *library);

/* These need the context to be current, and may be called from several threads. */

/* The address of the buffer that holds a weight in the form that `tensor` asks for. */
CUdeviceptr go_cuda_upload(go_weights *weights, const go_plan *plan, const go_cuda_tensor *tensor);

/* Tries the call once, on memory of its own. Returns what the library prepared, which lasts as long
 * as `arena`; or NULL, having said why, if the library is missing or refuses. */
const void *go_cuda_try_library(go_arena *arena, go_weights *weights,
                                const go_cuda_library *library, const go_cuda_call *call);

#endif
