#include "session/target.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "session/timings.h"

enum { BUSY_PROFILE_SECONDS = 1800 };

/* A first use on a busy machine gave little more than an estimate. It serves for a while only. */
static bool has_expired(const go_profile *profile, const char *path)
{
    struct stat file;
    return profile->busy && profile->grade == GO_PROFILE_QUICK && stat(path, &file) == 0 &&
           difftime(time(NULL), file.st_mtime) > BUSY_PROFILE_SECONDS;
}

static const go_profile *own_cpu_profile(go_arena *arena, const go_target_options *options)
{
    const int threads = options->threads ? options->threads : go_cpu_default_threads();
    if (!options->cache_folder)
        return go_cpu_estimate(arena, go_isa_chosen(), threads);
    const char *path = go_target_cache_path(arena, options);
    const go_profile *profile = go_cache_load(arena, path);
    if (profile && go_cpu_profile_is_current(profile, threads) && !has_expired(profile, path))
        return profile;
    go_log("measuring this machine, once; 'graphopt calibrate' makes a fuller profile");
    profile = go_cpu_calibrate(arena, threads, GO_PROFILE_QUICK);
    if (profile->busy)
        go_log("other work disturbed the measurement, so predictions are rough for now");
    go_cache_save(profile, options->cache_folder, path);
    return profile;
}

/* A GPU is measured only when the user asks. Until then, what it says of itself serves. */
static const go_profile *own_gpu_profile(go_arena *arena, const go_target_options *options, int gpu)
{
    const go_profile *estimate = go_cuda_device_profile(arena, gpu);
    const char *path = go_target_cache_path(arena, options);
    const go_profile *kept = path ? go_cache_load(arena, path) : NULL;
    return kept && !strcmp(kept->backend, estimate->backend) &&
                   !strcmp(kept->processor, estimate->processor) &&
                   kept->kernel_version == estimate->kernel_version
               ? kept
               : estimate;
}

/* An instruction set's name stands for a typical machine that has it. */
static const go_profile *named_profile(go_arena *arena, const go_target_options *options)
{
    const char *name = options->profile;
    if (access(name, F_OK) == 0 || strpbrk(name, "/."))
        return go_profile_load(arena, name);
    if (go_isa_named(name) != GO_N_ISAS)
        return go_cpu_estimate(arena, go_isa_named(name),
                               options->threads ? options->threads : go_cpu_default_threads());
    const go_profile *gpu = go_cuda_builtin_profile(arena, name);
    if (gpu)
        return gpu;
    go_text names = { .arena = arena };
    for (int isa = 0; isa < GO_N_ISAS; isa++)
        go_text_add(&names, "%s%s", isa ? ", " : "", go_isas[isa].name);
    for (const char *const *other = go_cuda_profile_names; *other; other++)
        go_text_add(&names, ", %s", *other);
    go_fail(GRAPHOPT_ERR_USAGE, "the target '%s' is neither a file nor one of: %s",
            go_name_text(name).str, go_text_string(&names));
}

/* The GPU that a device's name means, or -1 for the CPU. */
static int gpu_ordinal(const char *device)
{
    if (!strcmp(device, "cpu"))
        return -1;
    if (!strcmp(device, "cuda"))
        return 0;
    const char *number = strncmp(device, "cuda:", 5) == 0 ? device + 5 : "";
    if (!*number || strlen(number) > 6 || number[strspn(number, "0123456789")])
        go_fail(GRAPHOPT_ERR_USAGE, "there is no device '%s'; use 'cpu', 'cuda' or 'cuda:N'",
                go_name_text(device).str);
    return (int)strtol(number, NULL, 10);
}

static unsigned math_of(const go_target_options *options)
{
    return (options->tf32_matmul ? GO_CUDA_TF32_MATMUL : 0U) |
           (options->tf32_conv ? GO_CUDA_TF32_CONV : 0U) | (options->bf16 ? GO_CUDA_BF16 : 0U);
}

const go_target *go_target_open(go_arena *arena, const go_target_options *options)
{
    const go_profile *profile = options->profile ? named_profile(arena, options) : NULL;
    GO_REQUIRE(!profile || !strcmp(profile->backend, "cpu") || !strcmp(profile->backend, "cuda"),
               "%s: the profile's 'backend' must be cpu or cuda", options->profile);
    const char *device = options->device ? options->device : profile ? profile->backend : "cpu";
    const int gpu = gpu_ordinal(device);
    if (profile && strcmp(profile->backend, gpu < 0 ? "cpu" : "cuda") != 0)
        go_fail(GRAPHOPT_ERR_USAGE, "the target '%s' is not a profile for the device '%s'",
                go_name_text(options->profile).str, device);
    go_target *target = GO_NEW(arena, go_target, 1);
    if (gpu >= 0)
        *target = go_cuda_target(arena, profile ? profile : own_gpu_profile(arena, options, gpu),
                                 gpu, math_of(options) | (profile ? 0U : GO_CUDA_AT_HAND),
                                 options->cache_folder);
    else
        *target = go_cpu_target(arena, profile ? profile : own_cpu_profile(arena, options),
                                options->threads);
    return target;
}

const go_profile *go_target_calibrate(go_arena *arena, const go_target_options *options)
{
    if (options->device && gpu_ordinal(options->device) >= 0)
        return go_cuda_calibrate(arena, gpu_ordinal(options->device), options->cache_folder);
    return go_cpu_calibrate(arena, options->threads, GO_PROFILE_FULL);
}

const char *go_target_cache_path(go_arena *arena, const go_target_options *options)
{
    const int gpu = options->device ? gpu_ordinal(options->device) : -1;
    if (!options->cache_folder)
        return NULL;
    if (gpu >= 0)
        return go_format(arena, "%s/cuda-%d.json", options->cache_folder, gpu);
    return go_format(arena, "%s/%s", options->cache_folder,
                     go_cpu_profile_file_name(options->threads).str);
}
