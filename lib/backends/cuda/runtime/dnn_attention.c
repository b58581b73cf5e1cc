/* Fused attention through cuDNN's graph API: a graph of one operation, and a plan that runs it. */
#include "backends/cuda/runtime/library.h"

#include <pthread.h>

#include "config.h"

#if HAVE_CUDNN_H
#include "backends/cuda/runtime/dnn.h"
#endif

#define OLDEST_VERSION 91301 /* That has the operation. */

static const go_cuda_loaded *load(void)
{
    return go_cuda_dnn.load();
}

static void *new_handle(go_arena *arena, const go_cuda_device *device)
{
    return go_cuda_dnn.new_handle(arena, device);
}

#if HAVE_CUDNN_H && CUDNN_VERSION >= OLDEST_VERSION

/* The operation's tensors are those of the roles up to the values, and then the scale. */
enum { SCALE = GO_CUDA_VALUES + 1, N_TENSORS };
static const int64_t unique_ids[N_TENSORS] = { 1, 2, 3, 4, 5 };

typedef cudnnBackendDescriptor_t descriptor;

#define SET(object, attribute, type, count, values)                                                \
    go_cudnn_check(go_cudnn->cudnnBackendSetAttribute(object, CUDNN_ATTR_##attribute,              \
                                                      CUDNN_TYPE_##type, count, values),           \
                   "setting CUDNN_ATTR_" #attribute)

typedef struct attention {
    const go_cuda_call *call;
    descriptor plan;
    pthread_mutex_t *lock; /* Nothing promises that two threads may queue one plan at once. */
} attention;

static void destroy_descriptor(void *object)
{
    (void)go_cudnn->cudnnBackendDestroyDescriptor(object);
}

static descriptor new_descriptor(go_arena *arena, cudnnBackendDescriptorType_t type)
{
    descriptor made;
    GO_CUDNN(cudnnBackendCreateDescriptor, type, &made);
    go_arena_defer(arena, destroy_descriptor, made);
    return made;
}

static descriptor finalised(descriptor object, const char *step)
{
    go_cudnn_check(go_cudnn->cudnnBackendFinalize(object), step);
    return object;
}

static descriptor new_tensor(go_arena *arena, const go_cuda_call *call, int which)
{
    static const go_cuda_heads scalar = { { 1, 1, 1, 1 }, { 1, 1, 1, 1 } };
    const bool by_value = which == SCALE;
    const go_cuda_heads *heads = by_value ? &scalar : &call->heads[which];
    const cudnnDataType_t type = go_cudnn_type(by_value ? GO_F32 : call->dtype);
    const int64_t alignment_bytes = GO_CUDA_LIBRARY_ALIGNMENT_BYTES;
    descriptor tensor = new_descriptor(arena, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    SET(tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, &type);
    SET(tensor, TENSOR_DIMENSIONS, INT64, 4, heads->dim);
    SET(tensor, TENSOR_STRIDES, INT64, 4, heads->stride);
    SET(tensor, TENSOR_UNIQUE_ID, INT64, 1, &unique_ids[which]);
    SET(tensor, TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment_bytes);
    if (by_value)
        SET(tensor, TENSOR_IS_BY_VALUE, BOOLEAN, 1, &by_value);
    return finalised(tensor, "describing a tensor");
}

static descriptor new_graph(go_arena *arena, cudnnHandle_t handle, const go_cuda_call *call)
{
    descriptor tensor[N_TENSORS];
    for (int i = 0; i < N_TENSORS; i++)
        tensor[i] = new_tensor(arena, call, i);
    descriptor operation = new_descriptor(arena, CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
    SET(operation, OPERATION_SDPA_FWD_QDESC, BACKEND_DESCRIPTOR, 1, &tensor[GO_CUDA_FIRST]);
    SET(operation, OPERATION_SDPA_FWD_KDESC, BACKEND_DESCRIPTOR, 1, &tensor[GO_CUDA_SECOND]);
    SET(operation, OPERATION_SDPA_FWD_VDESC, BACKEND_DESCRIPTOR, 1, &tensor[GO_CUDA_VALUES]);
    SET(operation, OPERATION_SDPA_FWD_ODESC, BACKEND_DESCRIPTOR, 1, &tensor[GO_CUDA_RESULT]);
    SET(operation, OPERATION_SDPA_FWD_SCALEDESC, BACKEND_DESCRIPTOR, 1, &tensor[SCALE]);
    finalised(operation, "describing attention");
    descriptor graph = new_descriptor(arena, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &operation);
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle);
    return finalised(graph, "making a graph of attention");
}

/* The engines' configurations, best first. The second count leaves out those that cannot run. */
static descriptor *rank_engines(go_arena *arena, descriptor graph, int64_t *count)
{
    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    descriptor heuristic = new_descriptor(arena, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    finalised(heuristic, "ranking the engines");
    GO_CUDNN(cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
             CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, count, NULL);
    descriptor *ranked = GO_NEW(arena, descriptor, *count);
    for (int i = 0; i < *count; i++)
        ranked[i] = new_descriptor(arena, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    if (*count)
        GO_CUDNN(cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                 CUDNN_TYPE_BACKEND_DESCRIPTOR, *count, count, ranked);
    return ranked;
}

/* This is where cuDNN compiles its kernel. */
static void build_plan(descriptor plan, cudnnHandle_t handle, descriptor engine)
{
    int64_t workspace_bytes;
    SET(plan, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &engine);
    SET(plan, EXECUTION_PLAN_HANDLE, HANDLE, 1, &handle);
    finalised(plan, "building a plan");
    GO_CUDNN(cudnnBackendGetAttribute, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
             CUDNN_TYPE_INT64, 1, NULL, &workspace_bytes);
    if (workspace_bytes > (int64_t)GO_CUDA_WORKSPACE_BYTES)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "its plan needs too large a workspace");
}

/* If it does not, go_last_error() says why. */
static bool plan_builds(descriptor plan, cudnnHandle_t handle, descriptor engine)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        build_plan(plan, handle, engine);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK && status != GRAPHOPT_ERR_UNSUPPORTED)
        go_fail(status, "%s", go_last_error());
    return status == GRAPHOPT_OK;
}

static descriptor first_plan(go_arena *arena, cudnnHandle_t handle, descriptor graph)
{
    int64_t count;
    const descriptor *ranked = rank_engines(arena, graph, &count);
    for (int i = 0; i < count; i++) {
        descriptor plan = new_descriptor(arena, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        if (plan_builds(plan, handle, ranked[i]))
            return plan;
    }
    if (count == 0)
        go_cudnn_check(CUDNN_STATUS_NOT_SUPPORTED, "finding an engine for attention");
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "%s", go_last_error());
}

static void destroy_lock(void *lock)
{
    pthread_mutex_destroy(lock);
}

static const void *prepare(go_arena *arena, void *handle, const go_cuda_call *call,
                           const CUdeviceptr *at)
{
    (void)at;
    if (go_cudnn->cudnnGetVersion() < OLDEST_VERSION)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "its fused attention needs version 9.13.1");
    attention *held = GO_NEW(arena, attention, 1);
    held->call = call;
    held->plan = first_plan(arena, handle, new_graph(arena, handle, call));
    held->lock = GO_NEW(arena, pthread_mutex_t, 1);
    pthread_mutex_init(held->lock, NULL);
    go_arena_defer(arena, destroy_lock, held->lock);
    return held;
}

static void launch(void *handle, const void *prepared, const CUdeviceptr *at, CUdeviceptr workspace,
                   CUstream stream)
{
    const attention *held = prepared;
    _Alignas(GO_CUDA_LIBRARY_ALIGNMENT_BYTES) float scale = held->call->scale;
    void *addresses[N_TENSORS] = { [SCALE] = &scale }, *scratch = go_cuda_address(workspace);
    for (int role = 0; role < SCALE; role++)
        addresses[role] = go_cuda_address(at[role]);
    go_arena *arena = go_arena_new();
    descriptor pack = new_descriptor(arena, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &scratch);
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, N_TENSORS, addresses);
    SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, N_TENSORS, unique_ids);
    finalised(pack, "giving attention its addresses");
    GO_CUDNN(cudnnSetStream, handle, stream);
    pthread_mutex_lock(held->lock);
    const cudnnStatus_t status = go_cudnn->cudnnBackendExecute(handle, held->plan, pack);
    pthread_mutex_unlock(held->lock);
    go_cudnn_check(status, "cudnnBackendExecute");
    go_arena_free(arena);
}

const go_cuda_library go_cuda_dnn_attention = { "cuDNN", load, new_handle, prepare, launch };

#else

static const void *prepare(go_arena *arena, void *handle, const go_cuda_call *call,
                           const CUdeviceptr *at)
{
    (void)arena, (void)handle, (void)call, (void)at;
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "graphopt was built with a cudnn.h older than 9.13.1");
}

const go_cuda_library go_cuda_dnn_attention = { "cuDNN", load, new_handle, prepare };

#endif
