/* The double of NVRTC. The real one judges the source, but the image that comes back holds the
 * source itself, for the driver's double. */
#include <nvrtc.h>

#include "cuda/doubles/double.h"

#define REAL_LIBRARY GO_DOUBLE_TOOLKIT "/libnvrtc.so." GO_DOUBLE_MAJOR

struct _nvrtcProgram { // NOLINT: the header's name
    go_double_image *image;
    size_t size_bytes;
    char *log;
};

/* Its minor version is one that no real one has, so a cache never mixes their images. */
nvrtcResult nvrtcVersion(int *major, int *minor)
{
    *major = CUDA_VERSION / 1000;
    *minor = 99;
    return NVRTC_SUCCESS;
}

static const int archs[] = { 75, 80, 86, 89, 90 };

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs)
{
    *numArchs = sizeof archs / sizeof *archs;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs)
{
    memcpy(supportedArchs, archs, sizeof archs);
    return NVRTC_SUCCESS;
}

FORWARD(const char *, nvrtcGetErrorString, (nvrtcResult result), result)

static void delete_barrier(char *source, int which)
{
    static const char barrier[] = "__syncthreads()";
    for (; which > 0 && (source = strstr(source, barrier)); source++)
        if (--which == 0)
            memset(source, ' ', strlen(barrier));
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames)
{
    (void)name, (void)headers, (void)includeNames;
    if (!src || numHeaders != 0)
        return NVRTC_ERROR_INVALID_INPUT;
    const size_t size_bytes = sizeof(go_double_image) + strlen(src) + 1;
    if (!(*prog = calloc(1, sizeof **prog)) || !((*prog)->image = calloc(1, size_bytes)))
        abort();
    (*prog)->size_bytes = size_bytes;
    memcpy((*prog)->image->magic, GO_DOUBLE_MAGIC, sizeof GO_DOUBLE_MAGIC);
    memcpy((*prog)->image->source, src, strlen(src) + 1);
    delete_barrier((*prog)->image->source, go_double_setting("GO_DOUBLE_DELETE", 0));
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog)
{
    if (!*prog)
        return NVRTC_ERROR_INVALID_PROGRAM;
    free((*prog)->image);
    free((*prog)->log);
    free(*prog);
    *prog = NULL;
    return NVRTC_SUCCESS;
}

static nvrtcResult really_compile(nvrtcProgram prog, int count, const char *const *options)
{
    nvrtcProgram real;
    size_t size_bytes;
    nvrtcResult result = REAL(nvrtcCreateProgram)(&real, prog->image->source, NULL, 0, NULL, NULL);
    if (result != NVRTC_SUCCESS)
        return result;
    result = REAL(nvrtcCompileProgram)(real, count, options);
    if (REAL(nvrtcGetProgramLogSize)(real, &size_bytes) == NVRTC_SUCCESS &&
        (prog->log = calloc(1, size_bytes + 1)))
        REAL(nvrtcGetProgramLog)(real, prog->log);
    REAL(nvrtcDestroyProgram)(&real);
    return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options)
{
    static const char flag[] = "--gpu-architecture=";
    __atomic_add_fetch(&go_double.nvrtc_compilations, 1, __ATOMIC_RELAXED);
    prog->image->arch = archs[0];
    prog->image->is_ptx = true;
    for (int i = 0; i < numOptions; i++)
        if (!strncmp(options[i], flag, strlen(flag)) && strchr(options[i], '_')) {
            prog->image->is_ptx = strstr(options[i], "=compute_") != NULL;
            prog->image->arch = (int)strtol(strchr(options[i], '_') + 1, NULL, 10);
        }
    return go_double_setting("GO_DOUBLE_SKIP_NVRTC", 0) ? NVRTC_SUCCESS
                                                        : really_compile(prog, numOptions, options);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet)
{
    *logSizeRet = prog->log ? strlen(prog->log) + 1 : 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log)
{
    memcpy(log, prog->log ? prog->log : "", prog->log ? strlen(prog->log) + 1 : 1);
    return NVRTC_SUCCESS;
}

/* A virtual architecture has no CUBIN. */
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet)
{
    *cubinSizeRet = prog->image->is_ptx ? 0 : prog->size_bytes;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin)
{
    memcpy(cubin, prog->image, prog->image->is_ptx ? 0 : prog->size_bytes);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet)
{
    *ptxSizeRet = prog->size_bytes;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx)
{
    go_double_image *image = memcpy(ptx, prog->image, prog->size_bytes);
    image->is_ptx = true;
    return NVRTC_SUCCESS;
}
