/* Matrix products through cuBLASLt. */
#include "backends/cuda/runtime/library.h"

#include <pthread.h>
#include <stdio.h>

#include "config.h"

#if HAVE_CUBLASLT_H
#include <cublasLt.h>

// clang-format off
#define CALLS(X)                                                                                   \
    X(cublasLtGetVersion) X(cublasLtGetStatusName) X(cublasLtCreate) X(cublasLtDestroy)            \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)     \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)                                   \
    X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceCreate)                          \
    X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute)                     \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
// clang-format on

static struct {
    CALLS(GO_CUDA_MEMBER)
} lt;

static go_cuda_loaded loaded;

#define LT(name, ...) check(lt.name(__VA_ARGS__), #name)

static void check(cublasStatus_t status, const char *call)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return;
    const bool refused = status == CUBLAS_STATUS_NOT_SUPPORTED ||
                         status == CUBLAS_STATUS_INVALID_VALUE ||
                         status == CUBLAS_STATUS_ARCH_MISMATCH;
    go_fail(refused                                ? GRAPHOPT_ERR_UNSUPPORTED
            : status == CUBLAS_STATUS_ALLOC_FAILED ? GRAPHOPT_ERR_NOMEM
                                                   : GRAPHOPT_ERR_DEVICE,
            "%s failed (%s)", call, lt.cublasLtGetStatusName(status));
}

static void load_once(void)
{
    static const char *const symbols[] = { CALLS(GO_CUDA_SYMBOL) NULL };
    loaded.usable = go_cuda_bind("libcublasLt", go_cuda_newest_major(), GO_CUDA_OLDEST_MAJOR,
                                 symbols, &lt, &loaded);
    if (loaded.usable) {
        const size_t version = lt.cublasLtGetVersion();
        snprintf(loaded.detail.str, sizeof loaded.detail.str, "%zu.%zu.%zu", version / 10000,
                 version / 100 % 100, version % 100);
    }
}

static const go_cuda_loaded *load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return &loaded;
}

static void destroy_handle(void *object)
{
    const cublasLtHandle_t *handle = object;
    if (*handle)
        (void)lt.cublasLtDestroy(*handle);
}

static void *new_handle(go_arena *arena, const go_cuda_device *device)
{
    cublasLtHandle_t *handle = GO_NEW(arena, cublasLtHandle_t, 1), made;
    go_cuda_defer(arena, device, destroy_handle, handle);
    LT(cublasLtCreate, &made);
    return *handle = made;
}

/* The operation's descriptor holds the address of the bias, so each launch makes its own. */
typedef struct descriptors {
    const go_cuda_call *call;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    cublasLtMatrixLayout_t layout[GO_CUDA_BIAS];
    cublasLtMatmulAlgo_t algorithm;
} descriptors;

static void destroy_descriptors(void *object)
{
    const descriptors *held = object;
    if (held->operation)
        (void)lt.cublasLtMatmulDescDestroy(held->operation);
    if (held->preference)
        (void)lt.cublasLtMatmulPreferenceDestroy(held->preference);
    for (int role = 0; role < GO_CUDA_BIAS; role++)
        if (held->layout[role])
            (void)lt.cublasLtMatrixLayoutDestroy(held->layout[role]);
}

static descriptors *new_descriptors(go_arena *arena, const go_cuda_call *call)
{
    descriptors *held = GO_NEW(arena, descriptors, 1);
    go_arena_defer(arena, destroy_descriptors, held);
    held->call = call;
    LT(cublasLtMatmulDescCreate, &held->operation,
       call->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const int32_t turn_first = call->matrix[GO_CUDA_FIRST].transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t turn_second = call->matrix[GO_CUDA_SECOND].transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const uint32_t epilogue =
        call->tensor[GO_CUDA_BIAS].operand ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    LT(cublasLtMatmulDescSetAttribute, held->operation, CUBLASLT_MATMUL_DESC_TRANSA, &turn_first,
       sizeof turn_first);
    LT(cublasLtMatmulDescSetAttribute, held->operation, CUBLASLT_MATMUL_DESC_TRANSB, &turn_second,
       sizeof turn_second);
    LT(cublasLtMatmulDescSetAttribute, held->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
       sizeof epilogue);
    return held;
}

static void set_bias(const descriptors *held, CUdeviceptr address)
{
    const void *bias = go_cuda_address(address);
    if (held->call->tensor[GO_CUDA_BIAS].operand)
        LT(cublasLtMatmulDescSetAttribute, held->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
           &bias, sizeof bias);
}

/* What the address of every matrix in the batch is a multiple of. */
static uint32_t alignment_of(const go_cuda_matrix *matrix, go_dtype dtype)
{
    uint32_t bytes = GO_CUDA_LIBRARY_ALIGNMENT_BYTES;
    while ((matrix->batch_stride | matrix->leading) * go_dtype_bytes(dtype) % bytes != 0)
        bytes /= 2;
    return bytes;
}

static cudaDataType data_type(go_dtype dtype)
{
    return dtype == GO_F16 ? CUDA_R_16F : dtype == GO_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

static void describe_matrix(descriptors *held, go_cuda_role role)
{
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        [GO_CUDA_FIRST] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        [GO_CUDA_SECOND] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        [GO_CUDA_ADDED] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        [GO_CUDA_RESULT] = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    };
    const go_cuda_matrix *matrix = &held->call->matrix[role];
    const int32_t batches = held->call->batches;
    const go_dtype dtype = held->call->tensor[role == GO_CUDA_ADDED ? GO_CUDA_RESULT : role].dtype;
    const uint32_t alignment = alignment_of(matrix, dtype);
    LT(cublasLtMatrixLayoutCreate, &held->layout[role], data_type(dtype), (uint64_t)matrix->rows,
       (uint64_t)matrix->columns, matrix->leading);
    LT(cublasLtMatrixLayoutSetAttribute, held->layout[role], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
       &batches, sizeof batches);
    LT(cublasLtMatrixLayoutSetAttribute, held->layout[role],
       CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &matrix->batch_stride,
       sizeof matrix->batch_stride);
    LT(cublasLtMatmulPreferenceSetAttribute, held->preference, alignments[role], &alignment,
       sizeof alignment);
}

static const void *prepare(go_arena *arena, void *handle, const go_cuda_call *call,
                           const CUdeviceptr *at)
{
    descriptors *held = new_descriptors(arena, call);
    set_bias(held, at[GO_CUDA_BIAS]);
    const uint64_t workspace_bytes = GO_CUDA_WORKSPACE_BYTES;
    LT(cublasLtMatmulPreferenceCreate, &held->preference);
    LT(cublasLtMatmulPreferenceSetAttribute, held->preference,
       CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
    /* The other ways to split a sum keep its parts in the result's type. */
    const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    if (call->tensor[GO_CUDA_RESULT].dtype != GO_F32)
        LT(cublasLtMatmulPreferenceSetAttribute, held->preference,
           CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes);
    for (go_cuda_role role = 0; role < GO_CUDA_BIAS; role++)
        describe_matrix(held, role);
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    LT(cublasLtMatmulAlgoGetHeuristic, handle, held->operation, held->layout[GO_CUDA_FIRST],
       held->layout[GO_CUDA_SECOND], held->layout[GO_CUDA_ADDED], held->layout[GO_CUDA_RESULT],
       held->preference, 1, &best, &found);
    check(found ? best.state : CUBLAS_STATUS_NOT_SUPPORTED, "cublasLtMatmulAlgoGetHeuristic");
    held->algorithm = best.algo;
    return held;
}

static void launch(void *handle, const void *prepared, const CUdeviceptr *at, CUdeviceptr workspace,
                   CUstream stream)
{
    const descriptors *held = prepared;
    const bool adds = held->call->tensor[GO_CUDA_ADDED].operand;
    const float alpha = 1, beta = adds;
    go_arena *arena = go_arena_new();
    const descriptors *own = new_descriptors(arena, held->call);
    set_bias(own, at[GO_CUDA_BIAS]);
    LT(cublasLtMatmul, handle, own->operation, &alpha, go_cuda_address(at[GO_CUDA_FIRST]),
       held->layout[GO_CUDA_FIRST], go_cuda_address(at[GO_CUDA_SECOND]),
       held->layout[GO_CUDA_SECOND], &beta,
       go_cuda_address(at[adds ? GO_CUDA_ADDED : GO_CUDA_RESULT]),
       held->layout[adds ? GO_CUDA_ADDED : GO_CUDA_RESULT], go_cuda_address(at[GO_CUDA_RESULT]),
       held->layout[GO_CUDA_RESULT], &held->algorithm, go_cuda_address(workspace),
       GO_CUDA_WORKSPACE_BYTES, stream);
    go_arena_free(arena);
}

const go_cuda_library go_cuda_blas = { "cuBLASLt", load, new_handle, prepare, launch };

#else

static const go_cuda_loaded *load(void)
{
    static const go_cuda_loaded absent = { .detail = { "graphopt was built without cublasLt.h" } };
    return &absent;
}

const go_cuda_library go_cuda_blas = { "cuBLASLt", load };

#endif
