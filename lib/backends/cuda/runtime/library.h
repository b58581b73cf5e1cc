/* cuBLASLt and cuDNN behind one table. All but load() need the context to be current. */
#ifndef GO_BACKENDS_CUDA_RUNTIME_LIBRARY_H
#define GO_BACKENDS_CUDA_RUNTIME_LIBRARY_H

#include "backends/cuda/library.h"
#include "backends/cuda/runtime/device.h"

typedef struct go_cuda_library {
    const char *name;
    const go_cuda_loaded *(*load)(void);
    /* A handle is for one thread at a time. */
    void *(*new_handle)(go_arena *arena, const go_cuda_device *device);
    /* Descriptors and an algorithm, which never change, so that threads may share them. `call` must
     * last as long. `at` has an address for each role, aligned no better than later ones will be.
     * Fails with GRAPHOPT_ERR_UNSUPPORTED if the library refuses. */
    const void *(*prepare)(go_arena *arena, void *handle, const go_cuda_call *call,
                           const CUdeviceptr *at);
    /* Queues the call. A refusal may come as late as this. */
    void (*launch)(void *handle, const void *prepared, const CUdeviceptr *at, CUdeviceptr workspace,
                   CUstream stream);
} go_cuda_library;

/* The last two load the same library, and can use each other's handles. */
extern const go_cuda_library go_cuda_blas, go_cuda_dnn, go_cuda_dnn_attention;

static inline const go_cuda_library *go_cuda_library_of(go_cuda_family_id family)
{
    return family == GO_CUDA_BLAS  ? &go_cuda_blas
           : family == GO_CUDA_DNN ? &go_cuda_dnn
                                   : &go_cuda_dnn_attention;
}

#endif
