/* What cuDNN's convolutions and its attention share. Only a build that has cudnn.h includes this.
 */
#ifndef GO_BACKENDS_CUDA_RUNTIME_DNN_H
#define GO_BACKENDS_CUDA_RUNTIME_DNN_H

#include <cudnn.h>

#include "backends/cuda/runtime/library.h"

/* For convolutions, the graph API needs ten times the code to reach the same kernels. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// clang-format off
#define GO_CUDNN_CALLS(X)                                                                          \
    X(cudnnGetVersion) X(cudnnGetCudartVersion) X(cudnnGetErrorString)                             \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream)                                               \
    X(cudnnCreateTensorDescriptor) X(cudnnSetTensor4dDescriptor) X(cudnnDestroyTensorDescriptor)   \
    X(cudnnCreateFilterDescriptor) X(cudnnSetFilter4dDescriptor) X(cudnnDestroyFilterDescriptor)   \
    X(cudnnCreateConvolutionDescriptor) X(cudnnSetConvolution2dDescriptor)                         \
    X(cudnnSetConvolutionGroupCount) X(cudnnSetConvolutionMathType)                                \
    X(cudnnDestroyConvolutionDescriptor) X(cudnnCreateActivationDescriptor)                        \
    X(cudnnSetActivationDescriptor) X(cudnnDestroyActivationDescriptor)                            \
    X(cudnnGetConvolutionForwardAlgorithm_v7) X(cudnnGetConvolutionForwardWorkspaceSize)           \
    X(cudnnConvolutionForward) X(cudnnConvolutionBiasActivationForward)                            \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendFinalize)       \
    X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendExecute)                 \
    X(cudnnGetLastErrorString)
// clang-format on

typedef struct go_cudnn_calls {
    GO_CUDNN_CALLS(GO_CUDA_MEMBER)
} go_cudnn_calls;

/* It may be used once go_cuda_dnn.load() has found the library usable. */
extern const go_cudnn_calls *const go_cudnn;

/* Calls cuDNN, and fails with its own account of why unless it succeeds. */
#define GO_CUDNN(name, ...) go_cudnn_check(go_cudnn->name(__VA_ARGS__), #name)
void go_cudnn_check(cudnnStatus_t status, const char *call);

cudnnDataType_t go_cudnn_type(go_dtype dtype);

#endif
