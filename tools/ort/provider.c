/* The two tables of functions that ONNX Runtime asks a plug-in for: the factory, and a provider for
 * each session. Many entries do nothing, but ONNX Runtime calls them without a test for NULL. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

#define NAME "graphopt"
#define OPTION_PREFIX "ep." NAME "." /* Where ONNX Runtime puts a provider's options. */
#define UNUSED __attribute__((unused))

const OrtApi *ort;
long ort_minor_version;

typedef struct provider {
    OrtEp ep;
    const OrtLogger *logger;
    pool memory;
    const char **options;
} provider;

static const char *provider_name(UNUSED const OrtEp *ep)
{
    return NAME;
}

static OrtStatus *get_capability(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *info)
{
    return claim_nodes(((provider *)ep)->logger, graph, info);
}

static void release_groups(UNUSED OrtEp *ep, OrtNodeComputeInfo **infos, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free_group(infos[i]);
        infos[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **infos, UNUSED OrtNode **context_nodes)
{
    const provider *p = (provider *)ep;
    for (size_t i = 0; i < count; i++) {
        OrtStatus *status = compile_group(p->logger, p->options, graphs[i], fused[i], &infos[i]);
        if (status) {
            release_groups(ep, infos, i);
            return status;
        }
    }
    return NULL;
}

static OrtStatus *take_options(provider *p, const OrtKeyValuePairs *entries)
{
    const char *const *keys, *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    TAKE(&p->memory, p->options, count + 1);
    for (size_t i = 0, taken = 0; i < count; i++) {
        if (strncmp(keys[i], OPTION_PREFIX, strlen(OPTION_PREFIX)))
            continue;
        const size_t room = strlen(keys[i]) + strlen(values[i]);
        char *option;
        TAKE(&p->memory, option, room);
        snprintf(option, room, "%s=%s", keys[i] + strlen(OPTION_PREFIX), values[i]);
        p->options[taken++] = option;
    }
    return NULL;
}

static void release_provider(UNUSED OrtEpFactory *factory, OrtEp *ep)
{
    if (ep)
        pool_free(&((provider *)ep)->memory);
    free(ep);
}

static OrtStatus *create_provider(OrtEpFactory *factory,
                                  UNUSED const OrtHardwareDevice *const *devices,
                                  UNUSED const OrtKeyValuePairs *const *metadata,
                                  UNUSED size_t n_devices, const OrtSessionOptions *options,
                                  const OrtLogger *logger, OrtEp **out)
{
    OrtKeyValuePairs *entries;
    TRY(ort->GetSessionOptionsConfigEntries(options, &entries));
    provider *p = calloc(1, sizeof *p);
    OrtStatus *status = p ? take_options(p, entries) : plugin_no_memory();
    ort->ReleaseKeyValuePairs(entries);
    if (status) {
        release_provider(factory, (OrtEp *)p);
        return status;
    }
    p->ep = (OrtEp){ .ort_version_supported = PLUGIN_API_VERSION,
                     .GetName = provider_name,
                     .GetCapability = get_capability,
                     .Compile = compile,
                     .ReleaseNodeComputeInfos = release_groups };
    p->logger = logger;
    *out = &p->ep;
    return NULL;
}

static const char *factory_name(UNUSED const OrtEpFactory *factory)
{
    return NAME;
}

static uint32_t vendor_id(UNUSED const OrtEpFactory *factory)
{
    return 0;
}

static const char *version(UNUSED const OrtEpFactory *factory)
{
    return graphopt_version();
}

/* Tensors cross in host memory, whichever device runs them, so the one device is the CPU. */
static OrtStatus *supported_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                                    size_t n_devices, OrtEpDevice **out, size_t room, size_t *count)
{
    *count = 0;
    for (size_t i = 0; i < n_devices && room && !*count; i++)
        if (ort->HardwareDevice_Type(devices[i]) == OrtHardwareDeviceType_CPU)
            TRY(ort->GetEpApi()->CreateEpDevice(factory, devices[i], NULL, NULL, &out[(*count)++]));
    return NULL;
}

static OrtStatus *no_allocator(UNUSED OrtEpFactory *factory, UNUSED const OrtMemoryInfo *memory,
                               UNUSED const OrtKeyValuePairs *options, OrtAllocator **out)
{
    *out = NULL;
    return NULL;
}

static void release_allocator(UNUSED OrtEpFactory *factory, UNUSED OrtAllocator *allocator)
{
}

static OrtStatus *no_data_transfer(UNUSED OrtEpFactory *factory, OrtDataTransferImpl **out)
{
    *out = NULL;
    return NULL;
}

static bool is_stream_aware(UNUSED const OrtEpFactory *factory)
{
    return false;
}

static OrtEpFactory the_factory = {
    .ort_version_supported = PLUGIN_API_VERSION,
    .GetName = factory_name,
    .GetVendor = factory_name,
    .GetSupportedDevices = supported_devices,
    .CreateEp = create_provider,
    .ReleaseEp = release_provider,
    .GetVendorId = vendor_id,
    .GetVersion = version,
    .CreateAllocator = no_allocator,
    .ReleaseAllocator = release_allocator,
    .CreateDataTransfer = no_data_transfer,
    .IsStreamAware = is_stream_aware,
};

/* The two names that the library exports. */
OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count);
OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

OrtStatus *CreateEpFactories(UNUSED const char *name, const OrtApiBase *base,
                             UNUSED const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                             size_t *count)
{
    *count = 0;
    ort = base->GetApi(PLUGIN_API_VERSION);
    if (!ort)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "graphopt needs ONNX Runtime 1.23 or later");
    const char *dot = strchr(base->GetVersionString(), '.');
    ort_minor_version = dot ? strtol(dot + 1, NULL, 10) : PLUGIN_API_VERSION;
    if (room)
        factories[(*count)++] = &the_factory;
    return NULL;
}

OrtStatus *ReleaseEpFactory(UNUSED OrtEpFactory *factory)
{
    return NULL;
}
