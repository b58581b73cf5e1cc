/* Convolutions through cuDNN 9. */
#include "backends/cuda/runtime/library.h"

#include <pthread.h>

#include "config.h"

#if HAVE_CUDNN_H
#include "backends/cuda/runtime/dnn.h"

#define CALLS GO_CUDNN_CALLS

static go_cudnn_calls dnn;
const go_cudnn_calls *const go_cudnn = &dnn;

static go_cuda_loaded loaded;

void go_cudnn_check(cudnnStatus_t status, const char *call)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return;
    const int category = CUDNN_STATUS_CATEGORY(status);
    const bool no_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                           status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    char reason[256] = "";
    dnn.cudnnGetLastErrorString(reason, sizeof reason);
    go_fail(no_memory                                   ? GRAPHOPT_ERR_NOMEM
            : category == CUDNN_STATUS_EXECUTION_FAILED ? GRAPHOPT_ERR_DEVICE
                                                        : GRAPHOPT_ERR_UNSUPPORTED,
            "%s failed (%s%s%s)", call, dnn.cudnnGetErrorString(status), *reason ? ": " : "",
            reason);
}

static void load_once(void)
{
    static const char *const symbols[] = { CALLS(GO_CUDA_SYMBOL) NULL };
    go_cuda_bind_dnn(CUDNN_MAJOR, symbols, &dnn, &loaded);
}

static const go_cuda_loaded *load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return &loaded;
}

static void destroy_handle(void *object)
{
    const cudnnHandle_t *handle = object;
    if (*handle)
        (void)dnn.cudnnDestroy(*handle);
}

static void *new_handle(go_arena *arena, const go_cuda_device *device)
{
    cudnnHandle_t *handle = GO_NEW(arena, cudnnHandle_t, 1), made;
    go_cuda_defer(arena, device, destroy_handle, handle);
    GO_CUDNN(cudnnCreate, &made);
    return *handle = made;
}

typedef struct descriptors {
    const go_cuda_call *call;
    cudnnTensorDescriptor_t x, y, bias;
    cudnnFilterDescriptor_t filters;
    cudnnConvolutionDescriptor_t convolution;
    cudnnActivationDescriptor_t activation;
    cudnnConvolutionFwdAlgo_t algorithm;
} descriptors;

static void destroy_descriptors(void *object)
{
    const descriptors *held = object;
    const cudnnTensorDescriptor_t tensors[] = { held->x, held->y, held->bias };
    for (int i = 0; i < GO_COUNT(tensors); i++)
        if (tensors[i])
            (void)dnn.cudnnDestroyTensorDescriptor(tensors[i]);
    if (held->filters)
        (void)dnn.cudnnDestroyFilterDescriptor(held->filters);
    if (held->convolution)
        (void)dnn.cudnnDestroyConvolutionDescriptor(held->convolution);
    if (held->activation)
        (void)dnn.cudnnDestroyActivationDescriptor(held->activation);
}

cudnnDataType_t go_cudnn_type(go_dtype dtype)
{
    return dtype == GO_F16    ? CUDNN_DATA_HALF
           : dtype == GO_BF16 ? CUDNN_DATA_BFLOAT16
                              : CUDNN_DATA_FLOAT;
}

static void describe_tensor(cudnnTensorDescriptor_t *tensor, cudnnTensorFormat_t format,
                            cudnnDataType_t type, const int *dim)
{
    GO_CUDNN(cudnnCreateTensorDescriptor, tensor);
    GO_CUDNN(cudnnSetTensor4dDescriptor, *tensor, format, type, dim[0], dim[1], dim[2], dim[3]);
}

static void describe(descriptors *held)
{
    const go_cuda_call *call = held->call;
    const cudnnTensorFormat_t format = call->channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    const cudnnDataType_t type = go_cudnn_type(call->dtype);
    const int *w = call->dim[GO_CUDA_SECOND];
    describe_tensor(&held->x, format, type, call->dim[GO_CUDA_FIRST]);
    describe_tensor(&held->y, format, type, call->dim[GO_CUDA_RESULT]);
    describe_tensor(&held->bias, format, type, (const int[]){ 1, w[0], 1, 1 });
    GO_CUDNN(cudnnCreateFilterDescriptor, &held->filters);
    GO_CUDNN(cudnnSetFilter4dDescriptor, held->filters, type, format, w[0], w[1], w[2], w[3]);
    GO_CUDNN(cudnnCreateConvolutionDescriptor, &held->convolution);
    GO_CUDNN(cudnnSetConvolution2dDescriptor, held->convolution, call->pad[0], call->pad[1],
             call->stride[0], call->stride[1], call->dilation[0], call->dilation[1],
             CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    GO_CUDNN(cudnnSetConvolutionGroupCount, held->convolution, call->groups);
    /* The default allows TF32. The type that is named for tensor cores is meant for halves. */
    GO_CUDNN(cudnnSetConvolutionMathType, held->convolution,
             call->dtype != GO_F32 ? CUDNN_TENSOR_OP_MATH
             : call->tf32          ? CUDNN_DEFAULT_MATH
                                   : CUDNN_FMA_MATH);
    GO_CUDNN(cudnnCreateActivationDescriptor, &held->activation);
    GO_CUDNN(cudnnSetActivationDescriptor, held->activation,
             call->relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY, CUDNN_PROPAGATE_NAN,
             0);
}

/* Winograd and the FFT mix a whole tile of the input into each output. So they spread NaN, and lose
 * small outputs beside large ones. */
static bool sums_plainly(cudnnConvolutionFwdAlgo_t algorithm)
{
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
           algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
           algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
}

static bool fits(const descriptors *held, cudnnHandle_t handle, cudnnConvolutionFwdAlgo_t algorithm)
{
    /* A bias without a ReLU is allowed with one algorithm only. */
    if (held->call->tensor[GO_CUDA_BIAS].operand && !held->call->relu &&
        algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM)
        return false;
    size_t size_bytes;
    return dnn.cudnnGetConvolutionForwardWorkspaceSize(handle, held->x, held->filters,
                                                       held->convolution, held->y, algorithm,
                                                       &size_bytes) == CUDNN_STATUS_SUCCESS &&
           size_bytes <= GO_CUDA_WORKSPACE_BYTES;
}

static const void *prepare(go_arena *arena, void *handle, const go_cuda_call *call,
                           const CUdeviceptr *at)
{
    (void)at;
    descriptors *held = GO_NEW(arena, descriptors, 1);
    go_arena_defer(arena, destroy_descriptors, held);
    held->call = call;
    describe(held);
    cudnnConvolutionFwdAlgoPerf_t ranked[2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT];
    int count = 0;
    GO_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7, handle, held->x, held->filters,
             held->convolution, held->y, GO_COUNT(ranked), &count, ranked);
    for (int i = 0; i < count; i++)
        if (ranked[i].status == CUDNN_STATUS_SUCCESS && sums_plainly(ranked[i].algo) &&
            fits(held, handle, ranked[i].algo)) {
            held->algorithm = ranked[i].algo;
            return held;
        }
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "it has no GEMM algorithm for that shape");
}

static void launch(void *handle, const void *prepared, const CUdeviceptr *at, CUdeviceptr workspace,
                   CUstream stream)
{
    const descriptors *held = prepared;
    const bool adds = held->call->tensor[GO_CUDA_ADDED].operand;
    const float one = 1, added = adds;
    const void *x = go_cuda_address(at[GO_CUDA_FIRST]), *w = go_cuda_address(at[GO_CUDA_SECOND]);
    void *y = go_cuda_address(at[GO_CUDA_RESULT]);
    GO_CUDNN(cudnnSetStream, handle, stream);
    if (!held->call->tensor[GO_CUDA_BIAS].operand) {
        GO_CUDNN(cudnnConvolutionForward, handle, &one, held->x, x, held->filters, w,
                 held->convolution, held->algorithm, go_cuda_address(workspace),
                 GO_CUDA_WORKSPACE_BYTES, &added, held->y, y);
        return;
    }
    /* The fused call must be given a tensor to add, and does not promise to leave it unread when
     * its factor is 0. What the result's memory held before may be NaN. */
    if (!adds)
        GO_CU(cuMemsetD8Async, at[GO_CUDA_RESULT], 0,
              go_type_bytes(&held->call->tensor[GO_CUDA_RESULT].operand->type), stream);
    GO_CUDNN(cudnnConvolutionBiasActivationForward, handle, &one, held->x, x, held->filters, w,
             held->convolution, held->algorithm, go_cuda_address(workspace),
             GO_CUDA_WORKSPACE_BYTES, &added, held->y,
             adds ? go_cuda_address(at[GO_CUDA_ADDED]) : y, held->bias,
             go_cuda_address(at[GO_CUDA_BIAS]), held->activation, held->y, y);
}

const go_cuda_library go_cuda_dnn = { "cuDNN", load, new_handle, prepare, launch };

#else

static const go_cuda_loaded *load(void)
{
    static const go_cuda_loaded absent = { .detail = { "graphopt was built without cudnn.h" } };
    return &absent;
}

const go_cuda_library go_cuda_dnn = { "cuDNN", load };

#endif
