/* One GPU's primary context, and things in it that die with an arena. */
#ifndef GO_BACKENDS_CUDA_DEVICE_H
#define GO_BACKENDS_CUDA_DEVICE_H

#include "backends/cuda/family.h"
#include "backends/cuda/runtime/loader.h"

#define GO_CUDA_ALIGNMENT_BYTES 256 /* What cuMemAlloc() gives, and what workspaces need. */

typedef struct go_cuda_device {
    CUdevice handle;
    CUcontext context;
    int arch; /* 90 for sm_90. */
} go_cuda_device;

/* Retains the context until the arena is freed. Fails with the cause if the GPU cannot be used. */
const go_cuda_device *go_cuda_open(go_arena *arena, int ordinal);

/* Calls `work` with the context current, and puts back the caller's, even on failure. Arenas that
 * `work` makes die when it returns, unless it gives them away. */
void go_cuda_within(const go_cuda_device *device, void (*work)(void *), void *argument);

/* Calls `release(object)` with the context current, when the arena is freed. The arena must die no
 * later than the one that the device was opened in. */
void go_cuda_defer(go_arena *arena, const go_cuda_device *device, void (*release)(void *),
                   void *object);

/* These need the context to be current. A stream does not wait for the default stream. */
CUdeviceptr go_cuda_alloc(go_arena *arena, const go_cuda_device *device, size_t size_bytes);
void *go_cuda_alloc_pinned(go_arena *arena, const go_cuda_device *device, size_t size_bytes);
CUstream go_cuda_new_stream(go_arena *arena, const go_cuda_device *device);
CUevent go_cuda_new_event(go_arena *arena, const go_cuda_device *device, unsigned flags);
CUmodule go_cuda_new_module(go_arena *arena, const go_cuda_device *device, const void *image);
CUgraph go_cuda_new_graph(go_arena *arena, const go_cuda_device *device);
CUgraphExec go_cuda_instantiate(go_arena *arena, const go_cuda_device *device, CUgraph graph);

static inline void *go_cuda_address(CUdeviceptr pointer)
{
    return (void *)(uintptr_t)pointer;
}

#endif
