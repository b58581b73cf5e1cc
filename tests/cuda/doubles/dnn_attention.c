/* The double of cuDNN's graph API, for a graph that is one attention. The real library judges the
 * descriptors that it can make with no GPU, and a table here judges every attribute. */
#include "cuda/doubles/dnn.h"

/* With an older header graphopt asks for no attention, but it still looks up these functions. */
#if CUDNN_VERSION < 91301
#define CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR 41
#define CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC 2800
#define CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC 2801
#define CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC 2802
#define CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC 2803
#define CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC 2805
#endif

#define MOST_VALUES 8
#define WORKSPACE_BYTES 4096

/* Best first: the heuristic counts one more than it gives, one will not build, and one has a huge
 * workspace. */
enum { BROKEN_ENGINE, GREEDY_ENGINE, GOOD_ENGINE, N_ENGINES };

// clang-format off
/* Each row has the descriptor, the attribute, its type and count (0 for any), and for a descriptor
 * the kind that it must be. */
#define ATTRIBUTES(X)                                                                              \
    X(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE, 1, TENSOR)                                              \
    X(TENSOR, TENSOR_DIMENSIONS, INT64, 4, TENSOR)                                                 \
    X(TENSOR, TENSOR_STRIDES, INT64, 4, TENSOR)                                                    \
    X(TENSOR, TENSOR_UNIQUE_ID, INT64, 1, TENSOR)                                                  \
    X(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64, 1, TENSOR)                                             \
    X(TENSOR, TENSOR_IS_BY_VALUE, BOOLEAN, 1, TENSOR)                                              \
    X(OPERATION_SDPA_FWD, OPERATION_SDPA_FWD_QDESC, BACKEND_DESCRIPTOR, 1, TENSOR)                 \
    X(OPERATION_SDPA_FWD, OPERATION_SDPA_FWD_KDESC, BACKEND_DESCRIPTOR, 1, TENSOR)                 \
    X(OPERATION_SDPA_FWD, OPERATION_SDPA_FWD_VDESC, BACKEND_DESCRIPTOR, 1, TENSOR)                 \
    X(OPERATION_SDPA_FWD, OPERATION_SDPA_FWD_ODESC, BACKEND_DESCRIPTOR, 1, TENSOR)                 \
    X(OPERATION_SDPA_FWD, OPERATION_SDPA_FWD_SCALEDESC, BACKEND_DESCRIPTOR, 1, TENSOR)             \
    X(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, OPERATION_SDPA_FWD)               \
    X(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE, 1, TENSOR)                                    \
    X(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, OPERATIONGRAPH)               \
    X(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE, 1, TENSOR)                                           \
    X(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, ENGINECFG)              \
    X(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE, 1, TENSOR)                                    \
    X(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, TENSOR)                                   \
    X(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 0, TENSOR)                               \
    X(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64, 0, TENSOR)
// clang-format on

#define KIND(name) CUDNN_BACKEND_##name##_DESCRIPTOR
#define AS_NUMBER(owner, name, type, count, kind) name,
#define AS_RULE(owner, name, type, count, kind)                                                    \
    { KIND(owner), CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, KIND(kind) },

enum { ATTRIBUTES(AS_NUMBER) N_ATTRIBUTES };

static const struct rule {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int count;
    cudnnBackendDescriptorType_t kind;
} rules[] = { ATTRIBUTES(AS_RULE) };

typedef union values {
    int64_t number[MOST_VALUES];
    void *address[MOST_VALUES];
    const struct record *descriptor;
    cudnnHandle_t handle;
    cudnnDataType_t type;
    bool flag;
} values;

/* It points to those that it was made from, which must therefore outlive it. */
typedef struct record {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendDescriptor_t real; /* Or NULL. */
    bool finalised;
    int64_t count[N_ATTRIBUTES];
    values of[N_ATTRIBUTES];
    int engine; /* Of an engine's configuration, with the operation that it runs. */
    const struct record *operation;
} record;

static _Thread_local const char *last_error;

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    snprintf(message, max_size, "%s", last_error ? last_error : "");
    last_error = NULL;
}

static cudnnStatus_t refuse(const char *reason)
{
    last_error = reason;
    return CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    cudnnBackendDescriptor_t real = NULL;
    if (descriptorType == KIND(TENSOR) || descriptorType == KIND(OPERATION_SDPA_FWD) ||
        descriptorType == KIND(VARIANT_PACK))
        REQUIRE(!REAL(cudnnBackendCreateDescriptor)(descriptorType, &real));
    record *d = *descriptor = malloc(sizeof *d);
    if (!d)
        abort();
    *d = (record){ descriptorType, real };
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    record *d = descriptor;
    REQUIRE(!d->real || !REAL(cudnnBackendDestroyDescriptor)(d->real));
    free(d);
    return CUDNN_STATUS_SUCCESS;
}

static size_t value_bytes(cudnnBackendAttributeType_t type)
{
    return type == CUDNN_TYPE_BOOLEAN                                     ? sizeof(bool)
           : type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_HEUR_MODE ? sizeof(int)
                                                                          : sizeof(int64_t);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements)
{
    record *d = descriptor;
    int a = 0;
    while (a < N_ATTRIBUTES && rules[a].name != attributeName)
        a++;
    REQUIRE(a < N_ATTRIBUTES && rules[a].owner == d->kind && !d->finalised);
    REQUIRE(attributeType == rules[a].type && elementCount > 0 && elementCount <= MOST_VALUES);
    REQUIRE(!rules[a].count || elementCount == rules[a].count);
    d->count[a] = elementCount;
    memcpy(&d->of[a], arrayOfElements, (size_t)elementCount * value_bytes(attributeType));
    if (attributeType == CUDNN_TYPE_HANDLE)
        REQUIRE(go_double_is_handle(d->of[a].handle->token));
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const record *part = d->of[a].descriptor;
        REQUIRE(part->kind == rules[a].kind && part->finalised);
        arrayOfElements = &part->real;
    }
    REQUIRE(!d->real || !REAL(cudnnBackendSetAttribute)(d->real, attributeName, attributeType,
                                                        elementCount, arrayOfElements));
    return CUDNN_STATUS_SUCCESS;
}

enum { Q, K, V, O, SCALE, N_TENSORS };
enum { BATCH, HEAD, TOKEN, CHANNEL };

typedef struct tensor {
    const void *address;
    int64_t dim[4], stride[4];
} tensor;

typedef struct attention {
    tensor of[SCALE];
    element_type type;
    float scale;
    void *workspace;
} attention;

static const values *tensor_of(const record *operation, int which)
{
    return operation->of[OPERATION_SDPA_FWD_QDESC + which].descriptor->of;
}

/* Some real engines give wrong answers, and no error, for strides that are not aligned. */
static cudnnStatus_t read_attention(const record *operation, attention *a)
{
    const values *scale = tensor_of(operation, SCALE);
    REQUIRE(scale[TENSOR_IS_BY_VALUE].flag && scale[TENSOR_DATA_TYPE].type == CUDNN_DATA_FLOAT);
    a->type = element_type_of(tensor_of(operation, Q)[TENSOR_DATA_TYPE].type);
    REQUIRE(a->type == FLOAT16 || a->type == BFLOAT16);
    for (int i = 0; i < SCALE; i++) {
        const values *of = tensor_of(operation, i);
        tensor *t = &a->of[i];
        memcpy(t->dim, &of[TENSOR_DIMENSIONS], sizeof t->dim);
        memcpy(t->stride, &of[TENSOR_STRIDES], sizeof t->stride);
        REQUIRE(element_type_of(of[TENSOR_DATA_TYPE].type) == a->type);
        REQUIRE(!of[TENSOR_IS_BY_VALUE].flag && of[TENSOR_BYTE_ALIGNMENT].number[0] == 16);
        REQUIRE(t->dim[BATCH] == a->of[Q].dim[BATCH] && t->dim[HEAD] == a->of[Q].dim[HEAD]);
        REQUIRE(t->stride[CHANNEL] == 1 && t->dim[CHANNEL] % 8 == 0 && t->dim[CHANNEL] <= 256);
        for (int axis = 0; axis < CHANNEL; axis++)
            REQUIRE(t->stride[axis] > 0 && t->stride[axis] % 8 == 0);
    }
    const int64_t *q = a->of[Q].dim, *k = a->of[K].dim, *v = a->of[V].dim, *o = a->of[O].dim;
    REQUIRE(q[CHANNEL] == k[CHANNEL] && k[TOKEN] == v[TOKEN]);
    REQUIRE(o[TOKEN] == q[TOKEN] && o[CHANNEL] == v[CHANNEL]);
    return CUDNN_STATUS_SUCCESS;
}

static const record *engine_of(const record *plan)
{
    return plan->of[EXECUTION_PLAN_ENGINE_CONFIG].descriptor;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    record *d = descriptor;
    REQUIRE(!d->finalised && d->kind != KIND(ENGINECFG));
    for (int a = 0; a < N_ATTRIBUTES; a++)
        REQUIRE(rules[a].owner != d->kind || d->count[a] || a == TENSOR_IS_BY_VALUE);
    REQUIRE(!d->real || !REAL(cudnnBackendFinalize)(d->real));
    if (d->kind == KIND(OPERATION_SDPA_FWD))
        REQUIRE(!read_attention(d, &(attention){ 0 }));
    if (d->kind == KIND(EXECUTION_PLAN) &&
        (engine_of(d)->engine == BROKEN_ENGINE || go_double_setting("GO_DOUBLE_REFUSE", 0) == 1))
        return refuse("the double's engine does not build");
    d->finalised = true;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t rank_engines(const record *heuristic, int64_t room, int64_t *count,
                                  record *const *ranked)
{
    const record *graph = heuristic->of[ENGINEHEUR_OPERATION_GRAPH].descriptor;
    REQUIRE(count);
    *count = !room ? N_ENGINES + 1 : room < N_ENGINES ? room : N_ENGINES;
    for (int i = 0; room && i < *count; i++) {
        REQUIRE(ranked[i] && ranked[i]->kind == KIND(ENGINECFG) && !ranked[i]->finalised);
        ranked[i]->engine = i;
        ranked[i]->operation = graph->of[OPERATIONGRAPH_OPS].descriptor;
        ranked[i]->finalised = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements)
{
    const record *d = descriptor;
    REQUIRE(d->finalised);
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        REQUIRE(d->kind == KIND(ENGINEHEUR) && attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR);
        return rank_engines(d, requestedElementCount, elementCount, arrayOfElements);
    }
    REQUIRE(attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    REQUIRE(d->kind == KIND(EXECUTION_PLAN) && attributeType == CUDNN_TYPE_INT64);
    REQUIRE(requestedElementCount == 1);
    *(int64_t *)arrayOfElements =
        engine_of(d)->engine == GREEDY_ENGINE ? INT64_C(1) << 32 : WORKSPACE_BYTES;
    if (elementCount)
        *elementCount = 1;
    return CUDNN_STATUS_SUCCESS;
}

static int64_t place(const tensor *t, int64_t b, int64_t h, int64_t token)
{
    return b * t->stride[BATCH] + h * t->stride[HEAD] + token * t->stride[TOKEN];
}

/* As on the tensor cores, the weights are rounded before they meet the values. The maximum is
 * taken before the scale is applied. */
static void attend(const attention *a, void *const *at, int64_t b, int64_t h, int64_t query,
                   float *weights)
{
    const tensor *of = a->of;
    const int64_t keys = of[K].dim[TOKEN];
    float most = -INFINITY, total = 0;
    for (int64_t n = 0; n < keys; n++) {
        weights[n] = 0;
        for (int64_t c = 0; c < of[K].dim[CHANNEL]; c++)
            weights[n] += load(a->type, at[Q], place(&of[Q], b, h, query) + c) *
                          load(a->type, at[K], place(&of[K], b, h, n) + c);
        most = fmaxf(most, weights[n]);
    }
    for (int64_t n = 0; n < keys; n++) {
        const float weight = expf((weights[n] - most) * a->scale);
        total += weight;
        weights[n] = rounded(a->type, weight);
    }
    for (int64_t c = 0; c < of[V].dim[CHANNEL]; c++) {
        float sum = 0;
        for (int64_t n = 0; n < keys; n++)
            sum += weights[n] * load(a->type, at[V], place(&of[V], b, h, n) + c);
        store(a->type, at[O], place(&of[O], b, h, query) + c, sum / total);
    }
}

static bool compute(const void *data)
{
    const attention *a = data;
    void *at[SCALE], *workspace = go_double_bytes(a->workspace, WORKSPACE_BYTES);
    if (!workspace)
        return false;
    memset(workspace, 0xff, WORKSPACE_BYTES);
    for (int i = 0; i < SCALE; i++) {
        const int64_t *dim = a->of[i].dim;
        const int64_t last = place(&a->of[i], dim[BATCH] - 1, dim[HEAD] - 1, dim[TOKEN] - 1);
        at[i] = go_double_bytes(a->of[i].address, (last + dim[CHANNEL]) * bytes_of(a->type));
        if (!at[i])
            return false;
    }
    float *weights = malloc((size_t)a->of[K].dim[TOKEN] * sizeof(float));
    if (!weights)
        return false;
    go_double.library_calls++;
    const int64_t *dim = a->of[Q].dim;
    for (int64_t head = 0; head < dim[BATCH] * dim[HEAD] && go_double_computes(); head++)
        for (int64_t query = 0; query < dim[TOKEN]; query++)
            attend(a, at, head / dim[HEAD], head % dim[HEAD], query, weights);
    free(weights);
    return true;
}

static const void *address_of(const record *pack, const values *described)
{
    for (int i = 0; i < pack->count[VARIANT_PACK_UNIQUE_IDS]; i++)
        if (pack->of[VARIANT_PACK_UNIQUE_IDS].number[i] == described[TENSOR_UNIQUE_ID].number[0])
            return pack->of[VARIANT_PACK_DATA_POINTERS].address[i];
    return NULL;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    const record *plan = executionPlan, *pack = variantPack;
    REQUIRE(go_double_is_handle(handle->token));
    REQUIRE(plan->kind == KIND(EXECUTION_PLAN) && plan->finalised);
    REQUIRE(pack->kind == KIND(VARIANT_PACK) && pack->finalised);
    REQUIRE(engine_of(plan)->engine == GOOD_ENGINE);
    REQUIRE(pack->count[VARIANT_PACK_UNIQUE_IDS] == pack->count[VARIANT_PACK_DATA_POINTERS]);
    if (go_double_setting("GO_DOUBLE_REFUSE", 0))
        return refuse("the double's engine does not run");
    const record *operation = engine_of(plan)->operation;
    attention a = { .workspace = pack->of[VARIANT_PACK_WORKSPACE].address[0] };
    REQUIRE(!read_attention(operation, &a));
    for (int i = 0; i < N_TENSORS; i++) {
        const void *address = address_of(pack, tensor_of(operation, i));
        REQUIRE(address && (uintptr_t)address % 16 == 0);
        if (i == SCALE)
            a.scale = *(const float *)address;
        else
            a.of[i].address = address;
    }
    return enqueue(handle, compute, &a, sizeof a);
}
