/* The driver's double: starting, devices, contexts, and the objects in them. */
#include "cuda/doubles/driver.h"

#include <pthread.h>
#include <stdarg.h>

#define MOST_DEVICES 4
#define MOST_PUSHED 16

go_double_state go_double;
object *objects;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool started;
static struct CUctx_st contexts[MOST_DEVICES];
static _Thread_local CUcontext pushed[MOST_PUSHED];
static _Thread_local int n_pushed;
static int depth; /* Entry points call one another. */

void go_double_misuse(const char *format, ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "double: %s\n", line);
    __atomic_add_fetch(&go_double.misuses, 1, __ATOMIC_RELAXED);
}

CUcontext current_context(void)
{
    return n_pushed ? pushed[n_pushed - 1] : NULL;
}

CUresult enter(const char *call, int rules)
{
    pthread_mutex_lock(&lock);
    go_double.calls += depth++ == 0;
    if (go_double.disturbed)
        lose_captures();
    const bool in_context = (rules & IN_CONTEXT) == IN_CONTEXT;
    if (rules & STARTED && !started)
        return go_double_misuse("%s before cuInit", call), CUDA_ERROR_NOT_INITIALIZED;
    if (in_context && (!current_context() || !current_context()->retains))
        return go_double_misuse("%s with no context", call), CUDA_ERROR_INVALID_CONTEXT;
    if (rules & UNSAFE && spoil_captures())
        return go_double_misuse("%s in a capture", call), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (rules & FALLIBLE && ++go_double.fallible == go_double.fail_at)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return in_context ? current_context()->fault : CUDA_SUCCESS;
}

void leave(const CUresult *unused)
{
    (void)unused;
    depth--;
    pthread_mutex_unlock(&lock);
}

void *new_object(kind which, size_t size_bytes, void (*clear)(object *))
{
    static uintptr_t serial = 16; /* Streams 1 and 2 have meanings. */
    object *made = calloc(1, size_bytes);
    if (!made)
        abort();
    *made = (object){ objects, which, (void *)serial++, current_context(), clear };
    go_double.objects++;
    return objects = made;
}

void *find_object(kind which, const void *handle)
{
    object *found = objects;
    while (found && found->handle != handle)
        found = found->next;
    return found && found->kind == which && found->context == current_context() ? found : NULL;
}

void free_object(void *dead)
{
    object **link = &objects, *gone = dead;
    while (*link != gone)
        link = &(*link)->next;
    *link = gone->next;
    if (gone->clear)
        gone->clear(gone);
    free(gone);
    go_double.objects--;
}

CUresult destroy_object(kind which, const void *handle)
{
    CALL(IN_CONTEXT);
    object *dead = find_object(which, handle);
    REQUIRE(dead, CUDA_ERROR_INVALID_HANDLE);
    free_object(dead);
    return CUDA_SUCCESS;
}

static CUresult new_handle(void **handle)
{
    CALL(IN_CONTEXT | FALLIBLE | UNSAFE);
    *handle = ((object *)new_object(HANDLE, sizeof(object), NULL))->handle;
    return CUDA_SUCCESS;
}

static CUresult use_handle(const void *handle, bool last_time)
{
    CALL(STARTED);
    object *found = find_object(HANDLE, handle);
    REQUIRE(found, CUDA_ERROR_INVALID_HANDLE);
    if (last_time)
        free_object(found);
    return CUDA_SUCCESS;
}

void *go_double_new_handle(void)
{
    void *handle = NULL;
    new_handle(&handle);
    return handle;
}

bool go_double_is_handle(const void *handle)
{
    return use_handle(handle, false) == CUDA_SUCCESS;
}

bool go_double_free_handle(void *handle)
{
    return use_handle(handle, true) == CUDA_SUCCESS;
}

static int device_count(void)
{
    const int count = go_double_setting("GO_DOUBLE_DEVICES", 1);
    return count < MOST_DEVICES ? count : MOST_DEVICES;
}

static bool is_device(CUdevice device)
{
    return device >= 0 && device < device_count();
}

int device_arch(void)
{
    return go_double_setting("GO_DOUBLE_ARCH", 80);
}

int most_shared_bytes(void)
{
    const int arch = device_arch();
    return (arch < 80 ? 64 : arch == 80 ? 163 : arch == 90 || arch == 100 ? 227 : 99) << 10;
}

CUresult cuInit(unsigned Flags)
{
    CALL(0);
    REQUIRE(Flags == 0, CUDA_ERROR_INVALID_VALUE);
    started = device_count() > 0;
    return started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = go_double_setting("GO_DOUBLE_DRIVER", CUDA_VERSION);
    return CUDA_SUCCESS;
}

/* The real NVRTC asks for the driver's cache this way. */
CUresult cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId)
{
    (void)pExportTableId;
    *ppExportTable = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    // clang-format off
#define NAME(name) case CUDA_ERROR_##name: *pStr = "CUDA_ERROR_" #name; return CUDA_SUCCESS;
    switch (error) {
    NAME(INVALID_VALUE) NAME(OUT_OF_MEMORY) NAME(NOT_INITIALIZED) NAME(NO_DEVICE)
    NAME(INVALID_DEVICE) NAME(INVALID_IMAGE) NAME(INVALID_CONTEXT) NAME(NO_BINARY_FOR_GPU)
    NAME(INVALID_HANDLE) NAME(ILLEGAL_STATE) NAME(NOT_FOUND) NAME(NOT_READY) NAME(LAUNCH_FAILED)
    NAME(LAUNCH_OUT_OF_RESOURCES) NAME(CAPTURED_EVENT) NAME(STREAM_CAPTURE_UNSUPPORTED)
    NAME(STREAM_CAPTURE_INVALIDATED) NAME(STREAM_CAPTURE_ISOLATION)
    NAME(STREAM_CAPTURE_WRONG_THREAD)
            // clang-format on
            default : *pStr = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    const CUresult result = cuGetErrorName(error, pStr);
    if (result == CUDA_SUCCESS)
        *pStr = "from the test double";
    return result;
}

CUresult cuDeviceGetCount(int *count)
{
    CALL(STARTED);
    *count = device_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CALL(STARTED);
    REQUIRE(is_device(ordinal), CUDA_ERROR_INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    CALL(STARTED);
    REQUIRE(is_device(dev), CUDA_ERROR_INVALID_DEVICE);
    snprintf(name, (size_t)len, "Test double (not a GPU)");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    CALL(STARTED);
    REQUIRE(is_device(dev), CUDA_ERROR_INVALID_DEVICE);
    *bytes = (size_t)go_double_setting("GO_DOUBLE_MEMORY_MIB", 4096) << 20;
    return CUDA_SUCCESS;
}

/* The sizes are those of an H100 from sm_90 on, and otherwise of an A100. */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    CALL(STARTED);
    REQUIRE(is_device(dev), CUDA_ERROR_INVALID_DEVICE);
    const bool h100 = device_arch() >= 90;
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = device_arch() / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = device_arch() % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = h100 ? 132 : 108,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = h100 ? 1980000 : 1410000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = h100 ? 2619000 : 1215000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = (h100 ? 50 : 40) << 20,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MOST_THREADS,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = DEFAULT_SHARED_BYTES,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = most_shared_bytes(),
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = most_shared_bytes() + 1024,
    };
    REQUIRE(attrib > 0 && attrib < CU_DEVICE_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE);
    *pi = values[attrib];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    CALL(STARTED | FALLIBLE);
    REQUIRE(is_device(dev), CUDA_ERROR_INVALID_DEVICE);
    *pctx = &contexts[dev];
    contexts[dev].retains++;
    go_double.objects++;
    return CUDA_SUCCESS;
}

/* The last release destroys what is left. Unless a fault kept it from being freed, it leaked. */
CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    CALL(STARTED);
    REQUIRE(is_device(dev), CUDA_ERROR_INVALID_DEVICE);
    CUcontext context = &contexts[dev];
    REQUIRE(context->retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    go_double.objects--;
    if (--context->retains)
        return CUDA_SUCCESS;
    for (object *left = objects, *next; left; left = next) {
        next = left->next;
        if (left->context != context)
            continue;
        if (left->handle == context->legacy)
            go_double.objects++;
        else if (!context->fault)
            go_double_misuse("an object of kind %d outlives its context", (int)left->kind);
        free_object(left);
    }
    *context = (struct CUctx_st){ 0 };
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    CALL(STARTED);
    REQUIRE(ctx && ctx->retains > 0 && n_pushed < MOST_PUSHED, CUDA_ERROR_INVALID_CONTEXT);
    pushed[n_pushed++] = ctx;
    if (!ctx->legacy) {
        ctx->legacy = new_legacy_stream();
        go_double.objects--; /* It is not the caller's to destroy. */
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    CALL(STARTED);
    REQUIRE(n_pushed > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (pctx)
        *pctx = current_context();
    n_pushed--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    CALL(STARTED);
    *pctx = current_context();
    return CUDA_SUCCESS;
}
