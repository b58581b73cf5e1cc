/* NVIDIA's libraries, loaded with dlopen() when first needed and never unloaded. Each table of
 * functions is filled in once. The vendor's macros choose the version of each symbol. */
#ifndef GO_BACKENDS_CUDA_LOADER_H
#define GO_BACKENDS_CUDA_LOADER_H

#include <cuda.h>
#include <nvrtc.h>

#include "base/text.h"

/* Its second version is the same but for errors, and drivers before 12.8 lack it. */
#undef cuEventElapsedTime
CUresult CUDAAPI cuEventElapsedTime(float *, CUevent, CUevent); // NOLINT: older headers have it

#define GO_CUDA_OLDEST_MAJOR 12 /* Of the driver and the libraries. */
#define GO_CUDA_OLDEST_ARCH 75

// clang-format off
#define GO_CUDA_DRIVER_CALLS(X)                                                                    \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                          \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                  \
    X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                   \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent)                                                         \
    X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemsetD8Async)               \
    X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)                                 \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute)             \
    X(cuLaunchKernelEx) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize)                \
    X(cuStreamWaitEvent) X(cuStreamIsCapturing)                                                    \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize)                      \
    X(cuEventElapsedTime) X(cuGraphCreate) X(cuGraphAddKernelNode) X(cuGraphAddEventRecordNode)    \
    X(cuGraphExecKernelNodeSetParams)                                                              \
    X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)

#define GO_CUDA_NVRTC_CALLS(X)                                                                     \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)  \
    X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram)                            \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog)                                                \
    X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
// clang-format on

/* For a list of calls: the members of its table, and their symbols' names in the same order. */
#define GO_CUDA_MEMBER(name) __typeof__(name) *name;
#define GO_CUDA_QUOTED(name) #name
#define GO_CUDA_SYMBOL(name) GO_CUDA_QUOTED(name),

extern struct go_cuda_driver {
    GO_CUDA_DRIVER_CALLS(GO_CUDA_MEMBER)
} go_cu;

/* Edges that let one kernel start before another has ended. NULL with a driver before 12.3. */
#define GO_CUDA_HAS_EDGE_DATA (CUDA_VERSION >= 12030)
#if GO_CUDA_HAS_EDGE_DATA
extern __typeof__(cuGraphAddDependencies_v2) *go_cuda_add_edges;
#endif

extern struct go_cuda_nvrtc {
    GO_CUDA_NVRTC_CALLS(GO_CUDA_MEMBER)
} go_nvrtc;

/* How the search for a library ended. */
typedef struct go_cuda_loaded {
    bool usable;
    int major, minor;
    go_short_text detail; /* Its version, or why it cannot be used. */
} go_cuda_loaded;

/* A library's table may be used once it is found usable. These never fail. */
const go_cuda_loaded *go_cuda_load_driver(void);
const go_cuda_loaded *go_cuda_load_nvrtc(void);

/* Fills `table` from the library that go_cuda_find() gives. Returns whether it did. */
bool go_cuda_bind(const char *stem, int newest, int oldest, const char *const *symbols, void *table,
                  go_cuda_loaded *loaded);

/* The same for cuDNN, which aborts the process if it misses one of its parts, or the cuBLASLt of
 * its own CUDA version. So all that it needs is loaded first. It fills in all of `loaded`. */
void go_cuda_bind_dnn(int major, const char *const *symbols, void *table, go_cuda_loaded *loaded);

/* The newest major version of the toolkit that this machine's driver can serve. */
int go_cuda_newest_major(void);

/* "CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected" */
go_short_text go_cuda_error_text(CUresult result);

/* Calls the driver, and fails unless it succeeds. */
#define GO_CU(name, ...) go_cuda_check(go_cu.name(__VA_ARGS__), #name)
void go_cuda_check(CUresult result, const char *call);

#endif
