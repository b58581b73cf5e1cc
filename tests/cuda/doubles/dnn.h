/* What the two halves of cuDNN's double share. */
#ifndef GO_TESTS_DOUBLES_DNN_H
#define GO_TESTS_DOUBLES_DNN_H

#include <cudnn.h>

#include "cuda/doubles/elements.h"

#define REAL_LIBRARY GO_DOUBLE_CUDNN

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    return go_double_misuse("cuDNN: not so that %s", #condition), CUDNN_STATUS_BAD_PARAM

struct cudnnContext {
    void *token;
    cudaStream_t stream;
};

static inline element_type element_type_of(cudnnDataType_t type)
{
    return type == CUDNN_DATA_FLOAT      ? FLOAT32
           : type == CUDNN_DATA_HALF     ? FLOAT16
           : type == CUDNN_DATA_BFLOAT16 ? BFLOAT16
                                         : UNKNOWN;
}

static inline cudnnStatus_t enqueue(cudnnHandle_t handle, go_double_work *work, const void *data,
                                    size_t size_bytes)
{
    const CUresult result = go_double_enqueue(handle->stream, work, data, size_bytes);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
           : result                           ? CUDNN_STATUS_EXECUTION_FAILED
                                              : CUDNN_STATUS_SUCCESS;
}

#endif
