#include "backends/cuda/runtime/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "backends/cuda/runtime/finder.h"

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
    void *library = go_cuda_find(stem, newest, oldest, &loaded->detail);
    return library && fill(library, symbols, table, loaded);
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
    return go_cuda_load_driver()->usable ? driver.major : CUDA_VERSION / 1000;
}

/* NVRTC opens its built-ins by name, which fails where its own folder is not searched. */
static void *find_nvrtc(int newest, int oldest, go_cuda_loaded *loaded)
{
    static const char *const symbols[] = { "nvrtcVersion", NULL };
    __typeof__(nvrtcVersion) *version;
    void *library = go_cuda_find("libnvrtc", newest, oldest, &loaded->detail);
    if (!library || !fill(library, symbols, (void *)&version, loaded))
        return NULL;
    if (version(&loaded->major, &loaded->minor) != NVRTC_SUCCESS) {
        SAY(loaded, "it does not give its version");
        return NULL;
    }
    char name[64], file[PATH_MAX];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", loaded->major, loaded->minor);
    if (go_cuda_beside(library, name, file, sizeof file))
        (void)dlopen(file, RTLD_NOW | RTLD_LOCAL);
    return library;
}

static void load_nvrtc(void)
{
    static const char *const symbols[] = { GO_CUDA_NVRTC_CALLS(GO_CUDA_SYMBOL) NULL };
    void *library = find_nvrtc(go_cuda_newest_major(), GO_CUDA_OLDEST_MAJOR, &nvrtc);
    nvrtc.usable = library && fill(library, symbols, &go_nvrtc, &nvrtc);
    if (nvrtc.usable)
        SAY(&nvrtc, "%d.%d", nvrtc.major, nvrtc.minor);
}

const go_cuda_loaded *go_cuda_load_nvrtc(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_nvrtc);
    return &nvrtc;
}

/* A part beside the library is of the same release, so no other is looked for. */
static bool has_dnn_part(void *library, const char *stem, int major, go_cuda_loaded *loaded)
{
    char name[64], file[PATH_MAX];
    go_short_text why;
    snprintf(name, sizeof name, "%s.so.%d", stem, major);
    if (!go_cuda_beside(library, name, file, sizeof file)) {
        if (go_cuda_find(stem, major, major, &why))
            return true;
    } else if (dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
        return true;
    } else {
        snprintf(why.str, sizeof why.str, "%s", dlerror());
    }
    SAY(loaded, "a part of it cannot be loaded: %.220s", why.str);
    return false;
}

/* cuDNN opens all of these by name when it first needs them, and then finds them in the process. */
void go_cuda_bind_dnn(int major, const char *const *symbols, void *table, go_cuda_loaded *loaded)
{
    static const char *const parts[] = {
        "libcudnn_graph",
        "libcudnn_ops",
        "libcudnn_cnn",
        "libcudnn_heuristic",
        "libcudnn_engines_precompiled",
        "libcudnn_engines_runtime_compiled",
    };
    static const char *const askers[] = { "cudnnGetVersion", "cudnnGetCudartVersion", NULL };
    struct {
        size_t (*version)(void), (*cuda_version)(void);
    } ask;
    void *library = go_cuda_find("libcudnn", major, major, &loaded->detail);
    if (!library || !fill(library, askers, &ask, loaded) || !fill(library, symbols, table, loaded))
        return;
    for (int i = 0; i < GO_COUNT(parts); i++)
        if (!has_dnn_part(library, parts[i], major, loaded))
            return;
    const int version = (int)ask.version(), cuda = (int)(ask.cuda_version() / 1000);
    const int minor = version / 100 % 100, patch = version % 100;
    loaded->major = version / 10000;
    loaded->minor = minor;
    go_cuda_loaded other = { 0 };
    if (go_cuda_load_driver()->usable && cuda > driver.major) {
        SAY(loaded, "%d.%d.%d, which needs a newer driver", loaded->major, minor, patch);
    } else if (!go_cuda_find("libcublasLt", cuda, cuda, &other.detail) ||
               !find_nvrtc(cuda, cuda, &other)) {
        SAY(loaded, "%d.%d.%d, which needs cuBLASLt and NVRTC of CUDA %d: %.170s", loaded->major,
            minor, patch, cuda, other.detail.str);
    } else {
        SAY(loaded, "%d.%d.%d", loaded->major, minor, patch);
        loaded->usable = true;
    }
}
