#include "backends/cuda/runtime/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "config.h"

struct go_cuda_driver go_cu;
struct go_cuda_nvrtc go_nvrtc;
#if GO_CUDA_HAS_EDGE_DATA
__typeof__(cuGraphAddDependencies_v2) *go_cuda_add_edges;
#endif

static go_cuda_loaded driver, nvrtc;

#define SAY(loaded, ...) snprintf((loaded)->detail.str, sizeof(loaded)->detail.str, __VA_ARGS__)

static bool fill(void *library, const char *const *symbols, void *table, go_cuda_loaded *loaded)
{
    for (int i = 0; symbols[i]; i++) {
        void *address = dlsym(library, symbols[i]);
        if (!address) {
            SAY(loaded, "it has no %s", symbols[i]);
            return false;
        }
        memcpy((char *)table + i * sizeof address, &address, sizeof address);
    }
    return true;
}

bool go_cuda_bind(const char *stem, int newest, int oldest, const char *const *symbols, void *table,
                  go_cuda_loaded *loaded)
{
    static const char *const folders[] = { "", GO_CUDA_LIBDIR "/" };
    for (int f = 0; f < GO_COUNT(folders); f++)
        for (int major = newest; major >= oldest; major--) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s%s.so.%d", folders[f], stem, major);
            void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
            if (library)
                return fill(library, symbols, table, loaded);
            if (f == 0 && major == newest)
                SAY(loaded, "%.180s; install it, or add its folder to LD_LIBRARY_PATH", dlerror());
        }
    return false;
}

go_short_text go_cuda_error_text(CUresult result)
{
    const char *name, *meaning;
    go_short_text text;
    if (go_cu.cuGetErrorName(result, &name) || go_cu.cuGetErrorString(result, &meaning))
        snprintf(text.str, sizeof text.str, "CUDA error %d", (int)result);
    else
        snprintf(text.str, sizeof text.str, "%s: %s", name, meaning);
    return text;
}

void go_cuda_check(CUresult result, const char *call)
{
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        go_fail(GRAPHOPT_ERR_NOMEM, "not enough memory for the GPU: %s failed", call);
    if (result != CUDA_SUCCESS)
        go_fail(GRAPHOPT_ERR_DEVICE, "%s failed (%s)", call, go_cuda_error_text(result).str);
}

static void load_driver(void)
{
    static const char *const symbols[] = { GO_CUDA_DRIVER_CALLS(GO_CUDA_SYMBOL) NULL };
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        SAY(&driver, "no NVIDIA driver is installed (%.200s)", dlerror());
        return;
    }
    int version = 0;
    const bool whole = fill(library, symbols, &go_cu, &driver);
    if (go_cu.cuDriverGetVersion && go_cu.cuDriverGetVersion(&version) != CUDA_SUCCESS)
        version = 0;
    driver.major = version / 1000;
    driver.minor = version % 1000 / 10;
    if (version && driver.major < GO_CUDA_OLDEST_MAJOR) {
        SAY(&driver, "the NVIDIA driver is too old: it serves CUDA %d.%d, and %d.0 is needed",
            driver.major, driver.minor, GO_CUDA_OLDEST_MAJOR);
        return;
    }
    if (!whole) {
        const go_short_text lack = driver.detail;
        SAY(&driver, "the NVIDIA driver is too old: %.200s", lack.str);
        return;
    }
#if GO_CUDA_HAS_EDGE_DATA
    void *add_edges = version >= 12030 ? dlsym(library, "cuGraphAddDependencies_v2") : NULL;
    memcpy(&go_cuda_add_edges, &add_edges, sizeof add_edges);
#endif
    const CUresult result = go_cu.cuInit(0);
    driver.usable = result == CUDA_SUCCESS;
    if (driver.usable)
        SAY(&driver, "CUDA %d.%d", driver.major, driver.minor);
    else if (result == CUDA_ERROR_NO_DEVICE)
        SAY(&driver, "the NVIDIA driver finds no device; check CUDA_VISIBLE_DEVICES");
    else if (result == CUDA_ERROR_STUB_LIBRARY)
        SAY(&driver, "libcuda.so.1 is the toolkit's stub, and no driver; check LD_LIBRARY_PATH");
    else
        SAY(&driver, "the NVIDIA driver does not start (%.200s)", go_cuda_error_text(result).str);
}

const go_cuda_loaded *go_cuda_load_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return &driver;
}

int go_cuda_newest_major(void)
{
    const int built_with = CUDA_VERSION / 1000;
    return go_cuda_load_driver()->usable && driver.major < built_with ? driver.major : built_with;
}

/* NVRTC opens its built-ins by name, which fails where its own folder is not searched. */
static void load_builtins(void)
{
    Dl_info info;
    void *address;
    memcpy(&address, &go_nvrtc.nvrtcVersion, sizeof address);
    const char *slash = dladdr(address, &info) ? strrchr(info.dli_fname, '/') : NULL;
    if (!slash)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - info.dli_fname),
             info.dli_fname, nvrtc.major, nvrtc.minor);
    (void)dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static void load_nvrtc(void)
{
    static const char *const symbols[] = { GO_CUDA_NVRTC_CALLS(GO_CUDA_SYMBOL) NULL };
    if (!go_cuda_bind("libnvrtc", go_cuda_newest_major(), GO_CUDA_OLDEST_MAJOR, symbols, &go_nvrtc,
                      &nvrtc))
        return;
    nvrtc.usable = go_nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor) == NVRTC_SUCCESS;
    if (nvrtc.usable) {
        SAY(&nvrtc, "%d.%d", nvrtc.major, nvrtc.minor);
        load_builtins();
    } else {
        SAY(&nvrtc, "it does not give its version");
    }
}

const go_cuda_loaded *go_cuda_load_nvrtc(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_nvrtc);
    return &nvrtc;
}
