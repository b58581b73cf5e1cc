#include "backends/cuda/runtime/device.h"

#include <stdio.h>

#include "backends/cuda/cuda.h"
#include "backends/cuda/machine.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/runtime/library.h"

#define NAME_BYTES 128

static int attribute(CUdevice handle, CUdevice_attribute which)
{
    int value;
    GO_CU(cuDeviceGetAttribute, &value, which, handle);
    return value;
}

static int arch_of(CUdevice handle)
{
    return 10 * attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

static const char *name_of(go_arena *arena, CUdevice handle)
{
    char *name = GO_NEW(arena, char, NAME_BYTES + 1);
    GO_CU(cuDeviceGetName, name, NAME_BYTES, handle);
    return name;
}

/* Fails unless there is such a GPU, and kernels can be compiled for it. */
static CUdevice find(int ordinal)
{
    const go_cuda_loaded *driver = go_cuda_load_driver();
    if (!driver->usable)
        go_fail(GRAPHOPT_ERR_DEVICE, "cannot use a GPU: %s", driver->detail.str);
    int count;
    GO_CU(cuDeviceGetCount, &count);
    if (ordinal < 0 || ordinal >= count)
        go_fail(GRAPHOPT_ERR_DEVICE, "no such device 'cuda:%d': the driver finds %d", ordinal,
                count);
    CUdevice handle;
    GO_CU(cuDeviceGet, &handle, ordinal);
    if (arch_of(handle) < GO_CUDA_OLDEST_ARCH)
        go_fail(GRAPHOPT_ERR_DEVICE,
                "the GPU 'cuda:%d' is too old: it is sm_%d, and sm_%d is needed", ordinal,
                arch_of(handle), GO_CUDA_OLDEST_ARCH);
    const go_cuda_loaded *nvrtc = go_cuda_load_nvrtc();
    if (!nvrtc->usable && driver->major < CUDA_VERSION / 1000)
        go_fail(GRAPHOPT_ERR_DEVICE,
                "cannot use a GPU: the driver, for CUDA %d.%d, is too old for NVRTC %d, and no "
                "older NVRTC is found (%s)",
                driver->major, driver->minor, CUDA_VERSION / 1000, nvrtc->detail.str);
    if (!nvrtc->usable)
        go_fail(GRAPHOPT_ERR_DEVICE, "cannot use a GPU without NVRTC: %s", nvrtc->detail.str);
    return handle;
}

const go_profile *go_cuda_device_profile(go_arena *arena, int ordinal)
{
    const CUdevice handle = find(ordinal);
    const int arch = arch_of(handle);
    go_cuda_machine machine = {
        .multiprocessors = attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .clock_ghz = attribute(handle, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e6,
        .lanes = arch <= 80 ? 64 : 128,
        .threads = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
        .shared_bytes = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .l2_bytes = attribute(handle, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
        .memory_gbps = 2 * (attribute(handle, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1e6) *
                       attribute(handle, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
    };
    /* Integrated and virtual GPUs may give no clocks. */
    if (machine.clock_ghz <= 0)
        machine.clock_ghz = 1.5;
    if (machine.memory_gbps <= 0)
        machine.memory_gbps = 8 * machine.multiprocessors;
    const double tf32_per_clock = arch < 80                  ? 0
                                  : arch == 80               ? 1024
                                  : arch % 10 || arch >= 120 ? 256
                                                             : 2048;
    machine.tf32_gflops = tf32_per_clock * machine.multiprocessors * machine.clock_ghz;
    go_cuda_estimate(&machine);
    return go_cuda_profile_of(arena, &machine, name_of(arena, handle),
                              go_format(arena, "sm_%d", arch));
}

bool go_cuda_has_library(go_cuda_family_id family)
{
    return go_cuda_library_of(family)->load()->usable;
}

static const char *describe(go_arena *arena, int ordinal)
{
    const CUdevice handle = find(ordinal);
    size_t size_bytes;
    GO_CU(cuDeviceTotalMem, &size_bytes, handle);
    return go_format(arena, "%s, sm_%d, %d multiprocessors, %zu MiB", name_of(arena, handle),
                     arch_of(handle), attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                     size_bytes >> 20);
}

static go_finding survey_device(go_arena *arena, int ordinal)
{
    const char *name = go_format(arena, "cuda:%d", ordinal), *volatile detail = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        detail = describe(arena, ordinal);
    const bool usable = go_leave(&frame) == GRAPHOPT_OK;
    return (go_finding){ name, true, usable, usable ? detail : go_strdup(arena, go_last_error()) };
}

go_findings go_cuda_survey(go_arena *arena)
{
    go_findings findings = { 0 };
    const go_cuda_loaded *driver = go_cuda_load_driver();
    int count = 0;
    if (driver->usable && go_cu.cuDeviceGetCount(&count) != CUDA_SUCCESS)
        count = 0;
    for (int ordinal = 0; ordinal < (count ? count : 1); ordinal++) {
        const go_finding finding = survey_device(arena, ordinal);
        GO_PUSH(arena, &findings, finding);
    }
    const char *const names[] = { "driver", "NVRTC", go_cuda_blas.name, go_cuda_dnn.name };
    const go_cuda_loaded *loaded[] = { driver, go_cuda_load_nvrtc(), go_cuda_blas.load(),
                                       go_cuda_dnn.load() };
    for (int i = 0; i < GO_COUNT(names); i++)
        GO_PUSH(arena, &findings,
                (go_finding){ names[i], false, loaded[i]->usable, loaded[i]->detail.str });
    return findings;
}

/* A release cannot fail. If the context is lost, so is all that was in it. */
static void release_context(void *object)
{
    const go_cuda_device *device = object;
    if (device->context)
        (void)go_cu.cuDevicePrimaryCtxRelease(device->handle);
}

const go_cuda_device *go_cuda_open(go_arena *arena, int ordinal)
{
    go_cuda_device *device = GO_NEW(arena, go_cuda_device, 1);
    device->handle = find(ordinal);
    device->arch = arch_of(device->handle);
    go_arena_defer(arena, release_context, device);
    CUcontext context;
    GO_CU(cuDevicePrimaryCtxRetain, &context, device->handle);
    device->context = context;
    return device;
}

void go_cuda_within(const go_cuda_device *device, void (*work)(void *), void *argument)
{
    GO_CU(cuCtxPushCurrent, device->context);
    go_frame frame;
    GO_TRY (&frame, NULL)
        work(argument);
    const graphopt_status status = go_leave(&frame);
    CUcontext popped;
    const CUresult result = go_cu.cuCtxPopCurrent(&popped);
    if (status != GRAPHOPT_OK)
        go_fail(status, "%s", go_last_error());
    go_cuda_check(result, "cuCtxPopCurrent");
}

typedef struct deferred {
    CUcontext context;
    void (*release)(void *);
    void *object;
} deferred;

static void release_within(void *object)
{
    const deferred *call = object;
    CUcontext popped;
    if (go_cu.cuCtxPushCurrent(call->context) != CUDA_SUCCESS)
        return;
    call->release(call->object);
    (void)go_cu.cuCtxPopCurrent(&popped);
}

void go_cuda_defer(go_arena *arena, const go_cuda_device *device, void (*release)(void *),
                   void *object)
{
    const deferred call = { device->context, release, object };
    go_arena_defer(arena, release_within, GO_COPY(arena, &call, 1));
}

/* At most one member is set. It is registered before it is made, so that nothing can leak. */
typedef struct resource {
    CUdeviceptr memory;
    void *pinned;
    CUstream stream;
    CUevent event;
    CUmodule module;
    CUgraph graph;
    CUgraphExec ready;
} resource;

static void release_resource(void *object)
{
    const resource *held = object;
    if (held->memory)
        (void)go_cu.cuMemFree(held->memory);
    if (held->pinned)
        (void)go_cu.cuMemFreeHost(held->pinned);
    if (held->stream)
        (void)go_cu.cuStreamDestroy(held->stream);
    if (held->event)
        (void)go_cu.cuEventDestroy(held->event);
    if (held->module)
        (void)go_cu.cuModuleUnload(held->module);
    if (held->graph)
        (void)go_cu.cuGraphDestroy(held->graph);
    if (held->ready)
        (void)go_cu.cuGraphExecDestroy(held->ready);
}

static resource *new_resource(go_arena *arena, const go_cuda_device *device)
{
    resource *held = GO_NEW(arena, resource, 1);
    go_cuda_defer(arena, device, release_resource, held);
    return held;
}

CUdeviceptr go_cuda_alloc(go_arena *arena, const go_cuda_device *device, size_t size_bytes)
{
    resource *held = new_resource(arena, device);
    CUdeviceptr memory;
    const CUresult result = go_cu.cuMemAlloc(&memory, size_bytes ? size_bytes : 1);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        go_fail(GRAPHOPT_ERR_NOMEM, "not enough memory on the GPU: cannot allocate %zu bytes",
                size_bytes);
    go_cuda_check(result, "cuMemAlloc");
    return held->memory = memory;
}

void *go_cuda_alloc_pinned(go_arena *arena, const go_cuda_device *device, size_t size_bytes)
{
    resource *held = new_resource(arena, device);
    void *memory;
    GO_CU(cuMemAllocHost, &memory, size_bytes);
    return held->pinned = memory;
}

CUstream go_cuda_new_stream(go_arena *arena, const go_cuda_device *device)
{
    resource *held = new_resource(arena, device);
    CUstream stream;
    GO_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return held->stream = stream;
}

CUevent go_cuda_new_event(go_arena *arena, const go_cuda_device *device, unsigned flags)
{
    resource *held = new_resource(arena, device);
    CUevent event;
    GO_CU(cuEventCreate, &event, flags);
    return held->event = event;
}

CUmodule go_cuda_new_module(go_arena *arena, const go_cuda_device *device, const void *image)
{
    resource *held = new_resource(arena, device);
    CUmodule module;
    GO_CU(cuModuleLoadData, &module, image);
    return held->module = module;
}

CUgraph go_cuda_new_graph(go_arena *arena, const go_cuda_device *device)
{
    resource *held = new_resource(arena, device);
    CUgraph graph;
    GO_CU(cuGraphCreate, &graph, 0);
    return held->graph = graph;
}

CUgraphExec go_cuda_instantiate(go_arena *arena, const go_cuda_device *device, CUgraph graph)
{
    resource *held = new_resource(arena, device);
    CUgraphExec ready;
    GO_CU(cuGraphInstantiateWithFlags, &ready, graph, 0);
    return held->ready = ready;
}
