/* The double of cuBLASLt. The real one keeps the descriptors, and the product is computed from what
 * it says that they hold: D = epilogue(alpha op(A) op(B) + beta C), with float32 sums. */
#include <cublasLt.h>

#include "cuda/doubles/elements.h"

#define REAL_LIBRARY GO_DOUBLE_TOOLKIT "/libcublasLt.so." GO_DOUBLE_MAJOR

#define WORKSPACE_BYTES 4096 /* What the algorithm uses, if it is allowed to. */

#define REQUIRE(condition)                                                                         \
    if (!(condition))                                                                              \
    return go_double_misuse("cuBLASLt: not so that %s", #condition), CUBLAS_STATUS_INVALID_VALUE

// clang-format off
FORWARD(const char *, cublasLtGetStatusName, (cublasStatus_t status), status)
FORWARD(cublasStatus_t, cublasLtMatmulDescCreate, (cublasLtMatmulDesc_t *matmulDesc,
        cublasComputeType_t computeType, cudaDataType_t scaleType),
        matmulDesc, computeType, scaleType)
FORWARD(cublasStatus_t, cublasLtMatmulDescDestroy, (cublasLtMatmulDesc_t matmulDesc), matmulDesc)
FORWARD(cublasStatus_t, cublasLtMatmulDescSetAttribute, (cublasLtMatmulDesc_t matmulDesc,
        cublasLtMatmulDescAttributes_t attr, const void *buf, size_t sizeInBytes),
        matmulDesc, attr, buf, sizeInBytes)
FORWARD(cublasStatus_t, cublasLtMatrixLayoutCreate, (cublasLtMatrixLayout_t *matLayout,
        cudaDataType type, uint64_t rows, uint64_t cols, int64_t ld),
        matLayout, type, rows, cols, ld)
FORWARD(cublasStatus_t, cublasLtMatrixLayoutDestroy, (cublasLtMatrixLayout_t matLayout), matLayout)
FORWARD(cublasStatus_t, cublasLtMatrixLayoutSetAttribute, (cublasLtMatrixLayout_t matLayout,
        cublasLtMatrixLayoutAttribute_t attr, const void *buf, size_t sizeInBytes),
        matLayout, attr, buf, sizeInBytes)
FORWARD(cublasStatus_t, cublasLtMatmulPreferenceCreate, (cublasLtMatmulPreference_t *pref), pref)
FORWARD(cublasStatus_t, cublasLtMatmulPreferenceDestroy, (cublasLtMatmulPreference_t pref), pref)
FORWARD(cublasStatus_t, cublasLtMatmulPreferenceSetAttribute, (cublasLtMatmulPreference_t pref,
        cublasLtMatmulPreferenceAttributes_t attr, const void *buf, size_t sizeInBytes),
        pref, attr, buf, sizeInBytes)
// clang-format on

/* The real library takes a fifth of a second to load, so this does without it. */
size_t cublasLtGetVersion(void)
{
    return CUBLAS_VERSION;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    *lightHandle = go_double_new_handle();
    return *lightHandle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    return go_double_free_handle(lightHandle) ? CUBLAS_STATUS_SUCCESS
                                              : CUBLAS_STATUS_NOT_INITIALIZED;
}

enum { MA, MB, MC, MD, N_MATRICES };

/* After op(), element (i, j) of batch b is at b * batch_stride + i * down + j * across. */
typedef struct matrix {
    const void *address;
    int64_t rows, columns, down, across, batch_stride;
    int32_t batches;
    element_type type;
} matrix;

/* What an algorithm was chosen for. It is kept in the opaque cublasLtMatmulAlgo_t. */
typedef struct assumptions {
    uint64_t shape, workspace_bytes;
    uint32_t alignment[N_MATRICES], bias_alignment;
    bool splits; /* Each sum has two parts, and the first is kept in the result's type. */
} assumptions;

typedef struct product {
    matrix of[N_MATRICES];
    const void *bias, *workspace;
    uint32_t epilogue;
    bool tf32, splits;
    float alpha, beta;
    size_t workspace_bytes;
} product;

#define GET(kind, from, attribute, into)                                                           \
    REQUIRE(!REAL(cublasLt##kind##GetAttribute)(from, CUBLASLT_##attribute, &(into), sizeof(into), \
                                                &(size_t){ 0 }))

static cublasStatus_t read_matrix(cublasLtMatrixLayout_t layout, int32_t operation, matrix *m)
{
    uint32_t type;
    int32_t order;
    int64_t leading;
    GET(MatrixLayout, layout, MATRIX_LAYOUT_TYPE, type);
    GET(MatrixLayout, layout, MATRIX_LAYOUT_ORDER, order);
    GET(MatrixLayout, layout, MATRIX_LAYOUT_ROWS, m->rows);
    GET(MatrixLayout, layout, MATRIX_LAYOUT_COLS, m->columns);
    GET(MatrixLayout, layout, MATRIX_LAYOUT_LD, leading);
    GET(MatrixLayout, layout, MATRIX_LAYOUT_BATCH_COUNT, m->batches);
    GET(MatrixLayout, layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m->batch_stride);
    const element_type known = type == CUDA_R_32F    ? FLOAT32
                               : type == CUDA_R_16F  ? FLOAT16
                               : type == CUDA_R_16BF ? BFLOAT16
                                                     : UNKNOWN;
    if (!known || order != CUBLASLT_ORDER_COL)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    REQUIRE(m->rows > 0 && m->columns > 0 && m->batches > 0);
    REQUIRE(leading >= m->rows && m->batch_stride >= 0);
    *m = operation == CUBLAS_OP_N
             ? (matrix){ NULL, m->rows, m->columns, 1, leading, m->batch_stride, m->batches }
             : (matrix){ NULL, m->columns, m->rows, leading, 1, m->batch_stride, m->batches };
    m->type = known;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t read_product(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                   const cublasLtMatrixLayout_t *layouts, product *p)
{
    int32_t turned[N_MATRICES] = { 0 }, compute_type, scale_type, pointer_mode, bias_type;
    if (!go_double_is_handle(handle))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    GET(MatmulDesc, operation, MATMUL_DESC_COMPUTE_TYPE, compute_type);
    GET(MatmulDesc, operation, MATMUL_DESC_SCALE_TYPE, scale_type);
    GET(MatmulDesc, operation, MATMUL_DESC_POINTER_MODE, pointer_mode);
    GET(MatmulDesc, operation, MATMUL_DESC_TRANSA, turned[MA]);
    GET(MatmulDesc, operation, MATMUL_DESC_TRANSB, turned[MB]);
    GET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE, p->epilogue);
    GET(MatmulDesc, operation, MATMUL_DESC_BIAS_POINTER, p->bias);
    GET(MatmulDesc, operation, MATMUL_DESC_BIAS_DATA_TYPE, bias_type);
    p->tf32 = compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    if ((compute_type != CUBLAS_COMPUTE_32F && !p->tf32) || scale_type != CUDA_R_32F ||
        pointer_mode != CUBLASLT_POINTER_MODE_HOST ||
        (p->epilogue != CUBLASLT_EPILOGUE_DEFAULT && p->epilogue != CUBLASLT_EPILOGUE_BIAS))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    for (int m = 0; m < N_MATRICES; m++) {
        const cublasStatus_t status = read_matrix(layouts[m], turned[m], &p->of[m]);
        if (status != CUBLAS_STATUS_SUCCESS)
            return status;
        REQUIRE(p->of[m].batches == p->of[MA].batches);
    }
    const matrix *a = &p->of[MA], *b = &p->of[MB], *c = &p->of[MC], *d = &p->of[MD];
    REQUIRE(a->columns == b->rows && a->rows == d->rows && b->columns == d->columns);
    REQUIRE(c->rows == d->rows && c->columns == d->columns);
    /* By default, the bias has the result's type. */
    if (a->type != b->type || c->type != d->type || (d->type != a->type && d->type != FLOAT32) ||
        (p->tf32 && a->type != FLOAT32) || bias_type != -1)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return CUBLAS_STATUS_SUCCESS;
}

static uint64_t shape_of(const product *p)
{
    uint64_t hash = p->epilogue * 2 + p->tf32;
    for (const matrix *m = p->of; m < p->of + N_MATRICES; m++) {
        const int64_t words[] = {
            m->rows, m->columns, m->down, m->across, m->batch_stride, m->type
        };
        for (int i = 0; i < 6; i++)
            hash = hash * 1000003 + (uint64_t)words[i];
    }
    return hash;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    product p;
    const cublasStatus_t status = read_product(
        lightHandle, operationDesc, (cublasLtMatrixLayout_t[]){ Adesc, Bdesc, Cdesc, Ddesc }, &p);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status;
    REQUIRE(requestedAlgoCount > 0);
    assumptions chosen = { shape_of(&p) };
    GET(MatmulPreference, preference, MATMUL_PREF_MAX_WORKSPACE_BYTES, chosen.workspace_bytes);
    GET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, chosen.alignment[MA]);
    GET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, chosen.alignment[MB]);
    GET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, chosen.alignment[MC]);
    GET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, chosen.alignment[MD]);
    uint32_t schemes;
    GET(MatmulPreference, preference, MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    chosen.splits = p.of[MD].type != FLOAT32 && schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    chosen.bias_alignment = 1U << __builtin_ctzll((uintptr_t)p.bias | 256);
    if (chosen.workspace_bytes > WORKSPACE_BYTES)
        chosen.workspace_bytes = WORKSPACE_BYTES;
    *returnAlgoCount = go_double_setting("GO_DOUBLE_REFUSE", 0) != 1;
    if (!*returnAlgoCount)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    *heuristicResultsArray =
        (cublasLtMatmulHeuristicResult_t){ .workspaceSize = chosen.workspace_bytes };
    memcpy(&heuristicResultsArray->algo, &chosen, sizeof chosen);
    return CUBLAS_STATUS_SUCCESS;
}

static char *elements_of(const matrix *m)
{
    const int64_t last =
        (m->batches - 1) * m->batch_stride + (m->rows - 1) * m->down + (m->columns - 1) * m->across;
    return go_double_bytes(m->address, (size_t)(last + 1) * bytes_of(m->type));
}

static void gather(const product *p, float *to, const void *from, int64_t first, int64_t step)
{
    for (int64_t k = 0; k < p->of[MA].columns; k++) {
        const float value = load(p->of[MA].type, from, first + k * step);
        to[k] = p->tf32 ? go_double_tf32(value) : value;
    }
}

static void multiply(const product *p, char *const *at, const void *bias, float *rows)
{
    const matrix *a = &p->of[MA], *b = &p->of[MB], *c = &p->of[MC], *d = &p->of[MD];
    const int64_t depth = a->columns, part = p->splits ? depth / 2 : 0;
    float *column = rows + a->rows * depth;
    for (int64_t i = 0; i < a->rows; i++)
        gather(p, rows + i * depth, at[MA], i * a->down, a->across);
    for (int64_t j = 0; j < d->columns; j++) {
        gather(p, column, at[MB], j * b->across, b->down);
        for (int64_t i = 0; i < d->rows; i++) {
            const float *row = rows + i * depth;
            float y = rounded(d->type, go_double_dot(row, column, part));
            y = p->alpha * (y + go_double_dot(row + part, column + part, depth - part));
            y += p->beta != 0 ? p->beta * load(c->type, at[MC], i + j * c->across) : 0;
            y += bias ? load(d->type, bias, i) : 0;
            store(d->type, at[MD], i + j * d->across, y);
        }
    }
}

static bool compute(const void *data)
{
    const product *p = data;
    char *at[N_MATRICES];
    const void *bias = NULL;
    for (int m = 0; m < N_MATRICES; m++)
        if (!(at[m] = elements_of(&p->of[m])))
            return false;
    if (p->epilogue & CUBLASLT_EPILOGUE_BIAS &&
        !(bias = go_double_bytes(p->bias, (size_t)p->of[MD].rows * bytes_of(p->of[MD].type))))
        return false;
    if (p->workspace_bytes) {
        void *workspace = go_double_bytes(p->workspace, p->workspace_bytes);
        if (!workspace)
            return false;
        memset(workspace, 0xff, p->workspace_bytes < WORKSPACE_BYTES ? 0 : WORKSPACE_BYTES);
    }
    float *rows = malloc((size_t)((p->of[MA].rows + 1) * p->of[MA].columns) * sizeof(float));
    if (!rows)
        return false;
    go_double.library_calls++;
    for (int batch = 0; batch < p->of[MD].batches && go_double_computes(); batch++) {
        multiply(p, at, bias, rows);
        for (int m = 0; m < N_MATRICES; m++)
            at[m] += p->of[m].batch_stride * bytes_of(p->of[m].type);
    }
    free(rows);
    return true;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    product p = { .workspace = workspace,
                  .workspace_bytes = workspaceSizeInBytes,
                  .alpha = *(const float *)alpha,
                  .beta = *(const float *)beta };
    const cublasStatus_t status = read_product(
        lightHandle, computeDesc, (cublasLtMatrixLayout_t[]){ Adesc, Bdesc, Cdesc, Ddesc }, &p);
    if (status != CUBLAS_STATUS_SUCCESS)
        return status;
    if (!algo || go_double_setting("GO_DOUBLE_REFUSE", 0))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    assumptions chosen;
    memcpy(&chosen, algo, sizeof chosen);
    REQUIRE(chosen.shape == shape_of(&p));
    REQUIRE(C != D || Cdesc == Ddesc);
    REQUIRE(workspaceSizeInBytes >= chosen.workspace_bytes && (uintptr_t)workspace % 256 == 0);
    REQUIRE((uintptr_t)p.bias % chosen.bias_alignment == 0);
    p.splits = chosen.splits;
    const void *addresses[] = { A, B, C, D };
    for (int m = 0; m < N_MATRICES; m++) {
        p.of[m].address = addresses[m];
        const matrix *of = &p.of[m];
        const int64_t leading = of->down * of->across;
        const uintptr_t steps =
            (leading | (of->batches > 1 ? of->batch_stride : 0)) * bytes_of(of->type);
        REQUIRE(((uintptr_t)addresses[m] | steps) % chosen.alignment[m] == 0);
    }
    const CUresult result = go_double_enqueue(stream, compute, &p, sizeof p);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? CUBLAS_STATUS_ALLOC_FAILED
           : result                           ? CUBLAS_STATUS_EXECUTION_FAILED
                                              : CUBLAS_STATUS_SUCCESS;
}
