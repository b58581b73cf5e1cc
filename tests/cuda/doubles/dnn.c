/* The double of cuDNN. The real one keeps and judges the descriptors, and the convolution is
 * computed from what it says that they hold: y = act(alpha1 conv(x, w) + alpha2 z + bias). */
#include "cuda/doubles/dnn.h"

#define DESCRIPTOR(Kind, name)                                                                     \
    FORWARD(cudnnStatus_t, cudnnCreate##Kind##Descriptor, (cudnn##Kind##Descriptor_t * name),      \
            name)                                                                                  \
    FORWARD(cudnnStatus_t, cudnnDestroy##Kind##Descriptor, (cudnn##Kind##Descriptor_t name), name)

// clang-format off
DESCRIPTOR(Tensor, tensorDesc)
DESCRIPTOR(Filter, filterDesc)
DESCRIPTOR(Convolution, convDesc)
DESCRIPTOR(Activation, activationDesc)
FORWARD(const char *, cudnnGetErrorString, (cudnnStatus_t status), status)
FORWARD(cudnnStatus_t, cudnnSetTensor4dDescriptor, (cudnnTensorDescriptor_t tensorDesc,
        cudnnTensorFormat_t format, cudnnDataType_t dataType, int n, int c, int h, int w),
        tensorDesc, format, dataType, n, c, h, w)
FORWARD(cudnnStatus_t, cudnnSetFilter4dDescriptor, (cudnnFilterDescriptor_t filterDesc,
        cudnnDataType_t dataType, cudnnTensorFormat_t format, int k, int c, int h, int w),
        filterDesc, dataType, format, k, c, h, w)
FORWARD(cudnnStatus_t, cudnnSetConvolution2dDescriptor, (cudnnConvolutionDescriptor_t convDesc,
        int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w,
        cudnnConvolutionMode_t mode, cudnnDataType_t computeType),
        convDesc, pad_h, pad_w, u, v, dilation_h, dilation_w, mode, computeType)
FORWARD(cudnnStatus_t, cudnnSetConvolutionGroupCount, (cudnnConvolutionDescriptor_t convDesc,
        int groupCount), convDesc, groupCount)
FORWARD(cudnnStatus_t, cudnnSetConvolutionMathType, (cudnnConvolutionDescriptor_t convDesc,
        cudnnMathType_t mathType), convDesc, mathType)
FORWARD(cudnnStatus_t, cudnnSetActivationDescriptor, (cudnnActivationDescriptor_t activationDesc,
        cudnnActivationMode_t mode, cudnnNanPropagation_t reluNanOpt, double coef),
        activationDesc, mode, reluNanOpt, coef)
// clang-format on

size_t cudnnGetVersion(void)
{
    return CUDNN_VERSION;
}

size_t cudnnGetCudartVersion(void)
{
    return CUDA_VERSION;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    void *token = go_double_new_handle();
    if (!token || !(*handle = calloc(1, sizeof **handle)))
        return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    (*handle)->token = token;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    REQUIRE(go_double_free_handle(handle->token));
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    REQUIRE(go_double_is_handle(handle->token));
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

enum { N, C, H, W };

typedef struct tensor {
    const void *address;
    int dim[4], stride[4];
    element_type type;
} tensor;

enum { X, FILTERS, Y, Z, BIAS, N_TENSORS };

typedef struct convolution {
    tensor of[N_TENSORS]; /* One that is left out has no address. */
    int pad[2], step[2], dilation[2], groups;
    bool flips, tf32, relu, keeps_nan, transforms;
    float alpha1, alpha2;
    void *workspace;
    size_t workspace_bytes;
} convolution;

static bool read_tensor(cudnnTensorDescriptor_t descriptor, tensor *t)
{
    cudnnDataType_t type;
    if (REAL(cudnnGetTensor4dDescriptor)(descriptor, &type, &t->dim[N], &t->dim[C], &t->dim[H],
                                         &t->dim[W], &t->stride[N], &t->stride[C], &t->stride[H],
                                         &t->stride[W]))
        return false;
    t->type = element_type_of(type);
    return t->type != UNKNOWN;
}

static bool read_filters(cudnnFilterDescriptor_t descriptor, tensor *t)
{
    cudnnDataType_t type;
    cudnnTensorFormat_t format;
    if (REAL(cudnnGetFilter4dDescriptor)(descriptor, &type, &format, &t->dim[N], &t->dim[C],
                                         &t->dim[H], &t->dim[W]))
        return false;
    const int *fastest =
        format == CUDNN_TENSOR_NHWC ? (int[]){ C, W, H, N } : (int[]){ W, H, C, N };
    for (int i = 0, stride = 1; i < 4; stride *= t->dim[fastest[i++]])
        t->stride[fastest[i]] = stride;
    t->type = element_type_of(type);
    return t->type != UNKNOWN;
}

static cudnnStatus_t read_all(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                              cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t descriptor,
                              cudnnTensorDescriptor_t y, convolution *c)
{
    cudnnConvolutionMode_t mode;
    cudnnDataType_t type;
    cudnnMathType_t math;
    int made[4];
    REQUIRE(go_double_is_handle(handle->token));
    REQUIRE(read_tensor(x, &c->of[X]) && read_filters(w, &c->of[FILTERS]) &&
            read_tensor(y, &c->of[Y]));
    REQUIRE(!REAL(cudnnGetConvolution2dDescriptor)(descriptor, &c->pad[0], &c->pad[1], &c->step[0],
                                                   &c->step[1], &c->dilation[0], &c->dilation[1],
                                                   &mode, &type));
    REQUIRE(!REAL(cudnnGetConvolutionGroupCount)(descriptor, &c->groups));
    REQUIRE(!REAL(cudnnGetConvolutionMathType)(descriptor, &math));
    REQUIRE(!REAL(cudnnGetConvolution2dForwardOutputDim)(descriptor, x, w, &made[N], &made[C],
                                                         &made[H], &made[W]));
    REQUIRE(type == CUDNN_DATA_FLOAT && !memcmp(made, c->of[Y].dim, sizeof made));
    REQUIRE(c->of[FILTERS].dim[C] * c->groups == c->of[X].dim[C] && made[C] % c->groups == 0);
    REQUIRE(c->of[FILTERS].type == c->of[X].type && c->of[Y].type == c->of[X].type);
    /* Halves that are kept off the tensor cores give right answers, at a fraction of the speed. */
    REQUIRE(c->of[X].type == FLOAT32 || math != CUDNN_FMA_MATH);
    c->flips = mode == CUDNN_CONVOLUTION;
    c->tf32 = math != CUDNN_FMA_MATH;
    return CUDNN_STATUS_SUCCESS;
}

/* Best first: one that is never supported, one that transforms its input, one whose workspace is
 * huge, and two that will do. */
static const struct {
    cudnnConvolutionFwdAlgo_t algorithm;
    cudnnStatus_t status;
    size_t workspace_bytes;
} algorithms[] = {
    { CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, CUDNN_STATUS_NOT_SUPPORTED },
    { CUDNN_CONVOLUTION_FWD_ALGO_FFT, CUDNN_STATUS_SUCCESS, 4096 },
    { CUDNN_CONVOLUTION_FWD_ALGO_GEMM, CUDNN_STATUS_SUCCESS, (size_t)1 << 32 },
    { CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_STATUS_SUCCESS, 0 },
    { CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_STATUS_SUCCESS, 4096 },
};
enum { N_ALGORITHMS = sizeof algorithms / sizeof *algorithms };

static cudnnStatus_t workspace_of(cudnnConvolutionFwdAlgo_t algorithm, size_t *size_bytes)
{
    for (int i = 0; i < N_ALGORITHMS && go_double_setting("GO_DOUBLE_REFUSE", 0) != 1; i++)
        if (algorithms[i].algorithm == algorithm) {
            *size_bytes = algorithms[i].workspace_bytes;
            return algorithms[i].status;
        }
    return CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t srcDesc, cudnnFilterDescriptor_t filterDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t destDesc, int requestedAlgoCount,
    int *returnedAlgoCount, cudnnConvolutionFwdAlgoPerf_t *perfResults)
{
    REQUIRE(!read_all(handle, srcDesc, filterDesc, convDesc, destDesc, &(convolution){ 0 }));
    REQUIRE(requestedAlgoCount > 0);
    *returnedAlgoCount = requestedAlgoCount < N_ALGORITHMS ? requestedAlgoCount : N_ALGORITHMS;
    for (int i = 0; i < *returnedAlgoCount; i++) {
        perfResults[i] = (cudnnConvolutionFwdAlgoPerf_t){ algorithms[i].algorithm };
        perfResults[i].status = workspace_of(algorithms[i].algorithm, &perfResults[i].memory);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnFilterDescriptor_t wDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t yDesc,
    cudnnConvolutionFwdAlgo_t algo, size_t *sizeInBytes)
{
    REQUIRE(!read_all(handle, xDesc, wDesc, convDesc, yDesc, &(convolution){ 0 }));
    return workspace_of(algo, sizeInBytes);
}

static int64_t place(const tensor *t, int64_t n, int64_t c, int64_t h, int64_t w)
{
    return n * t->stride[N] + c * t->stride[C] + h * t->stride[H] + w * t->stride[W];
}

/* Gathers what one filter's taps cover, from channel `first` and position (`top`, `left`). */
static void gather(const convolution *c, int which, const void *from, int n, int first, int top,
                   int left, float *to)
{
    const tensor *t = &c->of[which];
    const int *taps = c->of[FILTERS].dim;
    for (int tap = 0; tap < taps[H] * taps[W]; tap++) {
        const int turned = which == FILTERS && c->flips ? taps[H] * taps[W] - 1 - tap : tap;
        const int h = top + turned / taps[W] * (which == X ? c->dilation[0] : 1);
        const int w = left + turned % taps[W] * (which == X ? c->dilation[1] : 1);
        const bool inside = h >= 0 && h < t->dim[H] && w >= 0 && w < t->dim[W];
        for (int k = 0; k < taps[C]; k++) {
            const float value = inside ? load(t->type, from, place(t, n, first + k, h, w)) : 0;
            *to++ = c->tf32 ? go_double_tf32(value) : value;
        }
    }
}

/* A transform's error is in proportion to all that it mixes, which for an FFT is a whole plane. */
static float mixed_in(const convolution *c, const void *x, int n)
{
    const tensor *t = &c->of[X];
    float sum = 0;
    for (int i = 0; c->transforms && i < t->dim[H] * t->dim[W]; i++)
        sum += fabsf(load(t->type, x, place(t, n, 0, i / t->dim[W], i % t->dim[W])));
    return sum;
}

/* The fused call reads z even when its factor is 0, since nothing promises otherwise. */
static void convolve(const convolution *c, void *const *at, float *filters, int64_t depth)
{
    const int *dim = c->of[Y].dim, in_group = dim[C] / c->groups;
    const element_type type = c->of[Y].type;
    float *patch = filters + dim[C] * depth;
    for (int m = 0; m < dim[C]; m++)
        gather(c, FILTERS, at[FILTERS], m, 0, 0, 0, filters + m * depth);
    for (int64_t pixel = 0; pixel < (int64_t)dim[N] * dim[H] * dim[W]; pixel++) {
        const int w = pixel % dim[W], h = pixel / dim[W] % dim[H], n = pixel / dim[W] / dim[H];
        const float mixed = mixed_in(c, at[X], n);
        for (int m = 0; m < dim[C]; m++) {
            if (m % in_group == 0)
                gather(c, X, at[X], n, m / in_group * c->of[FILTERS].dim[C],
                       h * c->step[0] - c->pad[0], w * c->step[1] - c->pad[1], patch);
            float y =
                c->alpha1 * (go_double_dot(patch, filters + m * depth, depth) + mixed - mixed);
            y += at[Z] ? c->alpha2 * load(type, at[Z], place(&c->of[Z], n, m, h, w)) : 0;
            y += at[BIAS] ? load(type, at[BIAS], place(&c->of[BIAS], 0, m, 0, 0)) : 0;
            if (c->relu && !(c->keeps_nan && isnan(y)))
                y = fmaxf(y, 0);
            store(type, at[Y], place(&c->of[Y], n, m, h, w), y);
        }
    }
}

static bool compute(const void *data)
{
    const convolution *c = data;
    void *at[N_TENSORS] = { 0 };
    for (int i = 0; i < N_TENSORS; i++) {
        const tensor *t = &c->of[i];
        const int64_t last = place(t, t->dim[N] - 1, t->dim[C] - 1, t->dim[H] - 1, t->dim[W] - 1);
        if (t->address && !(at[i] = go_double_bytes(t->address, (last + 1) * bytes_of(t->type))))
            return false;
    }
    if (c->workspace_bytes) {
        void *workspace = go_double_bytes(c->workspace, c->workspace_bytes);
        if (!workspace)
            return false;
        memset(workspace, 0xff, c->workspace_bytes);
    }
    const int64_t depth = c->of[FILTERS].stride[N];
    float *filters = malloc((size_t)((c->of[Y].dim[C] + 1) * depth) * sizeof(float));
    if (!filters)
        return false;
    go_double.library_calls++;
    if (go_double_computes())
        convolve(c, at, filters, depth);
    free(filters);
    return true;
}

/* `c` has its addresses, and the size of the workspace that was given. */
static cudnnStatus_t submit(cudnnHandle_t handle, convolution *c, cudnnConvolutionFwdAlgo_t algo)
{
    const size_t given_bytes = c->workspace_bytes;
    if (go_double_setting("GO_DOUBLE_REFUSE", 0) || workspace_of(algo, &c->workspace_bytes))
        return CUDNN_STATUS_NOT_SUPPORTED;
    c->transforms = algo == CUDNN_CONVOLUTION_FWD_ALGO_FFT;
    REQUIRE(given_bytes >= c->workspace_bytes);
    REQUIRE(c->of[X].address && c->of[FILTERS].address && c->of[Y].address);
    for (int i = 0; i < N_TENSORS; i++)
        REQUIRE((uintptr_t)c->of[i].address % 16 == 0);
    return enqueue(handle, compute, c, sizeof *c);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t xDesc, const void *x,
                                      cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc,
                                      cudnnConvolutionFwdAlgo_t algo, void *workSpace,
                                      size_t workSpaceSizeInBytes, const void *beta,
                                      cudnnTensorDescriptor_t yDesc, void *y)
{
    convolution c = { .of = { [X] = { x }, [FILTERS] = { w }, [Y] = { y } },
                      .alpha1 = *(const float *)alpha,
                      .alpha2 = *(const float *)beta,
                      .workspace = workSpace,
                      .workspace_bytes = workSpaceSizeInBytes };
    REQUIRE(!read_all(handle, xDesc, wDesc, convDesc, yDesc, &c));
    if (c.alpha2 != 0)
        c.of[Z] = c.of[Y];
    return submit(handle, &c, algo);
}

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void *alpha1, cudnnTensorDescriptor_t xDesc, const void *x,
    cudnnFilterDescriptor_t wDesc, const void *w, cudnnConvolutionDescriptor_t convDesc,
    cudnnConvolutionFwdAlgo_t algo, void *workSpace, size_t workSpaceSizeInBytes,
    const void *alpha2, cudnnTensorDescriptor_t zDesc, const void *z,
    cudnnTensorDescriptor_t biasDesc, const void *bias, cudnnActivationDescriptor_t activationDesc,
    cudnnTensorDescriptor_t yDesc, void *y)
{
    convolution c = { .of = { { x }, { w }, { y }, { z }, { bias } },
                      .alpha1 = *(const float *)alpha1,
                      .alpha2 = *(const float *)alpha2,
                      .workspace = workSpace,
                      .workspace_bytes = workSpaceSizeInBytes };
    cudnnActivationMode_t mode;
    cudnnNanPropagation_t nan;
    REQUIRE(!read_all(handle, xDesc, wDesc, convDesc, yDesc, &c));
    REQUIRE(z && bias && read_tensor(zDesc, &c.of[Z]) && read_tensor(biasDesc, &c.of[BIAS]));
    REQUIRE(!memcmp(c.of[Z].dim, c.of[Y].dim, sizeof c.of[Y].dim) &&
            !memcmp(c.of[Z].stride, c.of[Y].stride, sizeof c.of[Y].stride));
    REQUIRE(c.of[Z].type == c.of[Y].type && c.of[BIAS].type == c.of[Y].type);
    REQUIRE(!memcmp(c.of[BIAS].dim, (int[]){ 1, c.of[Y].dim[C], 1, 1 }, sizeof c.of[BIAS].dim));
    REQUIRE(!REAL(cudnnGetActivationDescriptor)(activationDesc, &mode, &nan, &(double){ 0 }));
    c.relu = mode == CUDNN_ACTIVATION_RELU;
    c.keeps_nan = nan == CUDNN_PROPAGATE_NAN;
    REQUIRE(c.relu || (mode == CUDNN_ACTIVATION_IDENTITY &&
                       algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM));
    return submit(handle, &c, algo);
}
