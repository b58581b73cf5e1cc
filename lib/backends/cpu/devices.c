/* The processor, as a device that can be found, measured and opened. */
#include "plan/devices.h"

#include "backends/cpu/cpu.h"
#include "backends/cpu/runtime/executor.h"

static int or_default(int threads)
{
    return threads ? threads : go_cpu_default_threads();
}

static go_findings survey(go_arena *arena)
{
    const int threads = go_cpu_default_threads();
    const char *detail =
        go_format(arena, "%s, %s, %d thread%s", go_cpu_processor().str,
                  go_features_name(go_cpu_features()).str, threads, threads == 1 ? "" : "s");
    go_findings findings = { 0 };
    GO_PUSH(arena, &findings, (go_finding){ "cpu", true, true, detail });
    return findings;
}

/* An instruction set's name stands for a typical machine that has it. */
static const char *profile_name(int index)
{
    return index < GO_N_ISAS ? go_isas[index].name : NULL;
}

static const go_profile *builtin_profile(go_arena *arena, const char *name, int threads)
{
    go_features features;
    if (!go_features_named(name, &features))
        return NULL;
    return go_cpu_estimate_with(arena, features, or_default(threads));
}

static const go_profile *estimate(go_arena *arena, const go_device *device)
{
    return go_cpu_estimate_with(arena, go_cpu_features(), or_default(device->options->threads));
}

static const go_profile *calibrate(go_arena *arena, const go_device *device, bool in_full)
{
    return go_cpu_calibrate(arena, device->options->threads,
                            in_full ? GO_PROFILE_FULL : GO_PROFILE_QUICK);
}

static const char *profile_file_name(go_arena *arena, const go_device *device)
{
    return go_strdup(arena,
                     go_cpu_profile_file_name(go_cpu_features(), device->options->threads).str);
}

static const char *former_file_name(go_arena *arena, const go_device *device)
{
    const go_features bare = go_isas[go_isa_chosen()].feature;
    return go_strdup(arena, go_cpu_profile_file_name(bare, device->options->threads).str);
}

static bool is_current(go_arena *arena, const go_device *device, const go_profile *profile)
{
    (void)arena;
    return go_cpu_profile_is_current(profile, or_default(device->options->threads));
}

static go_target open_target(go_arena *arena, const go_device *device, const go_profile *profile)
{
    const go_target target = go_cpu_target(arena, profile, device->options->threads);
    go_cpu_machine *machine = &go_cpu_state_of(&target)->machine;
    if (device->options->bf16 && go_cpu_has_bf16(machine->features))
        machine->rounds_to = GO_BF16;
    else if (device->options->bf16)
        go_log(
            "bf16 needs AVX512-BF16 or Arm's BF16, which '%s' lacks, so products stay in float32",
            go_features_name(machine->features).str);
    return target;
}

const go_devices go_cpu_devices = {
    .measured_when_first_used = true,
    .survey = survey,
    .profile_name = profile_name,
    .builtin_profile = builtin_profile,
    .estimate = estimate,
    .calibrate = calibrate,
    .profile_file_name = profile_file_name,
    .former_file_name = former_file_name,
    .is_current = is_current,
    .open = open_target,
};
