/* Measuring this machine into a profile. */
#include <math.h>
#include <string.h>

#include "backends/cpu/calibrate/rig.h"
#include "backends/cpu/runtime/memory.h"
#include "base/clock.h"

typedef struct effort {
    double budget_ns;
    int most_probes; /* Of each family. */
    int most_networks, most_plain;
    int64_t most_flood_bytes;
} effort;

static const effort quick = { 1.6e9, 14, 6, 0, 96 << 20 }, full = { 16e9, 64, 64, 12, 384 << 20 };

/* The pattern's length is prime. Or a column of weights might be a few values over and over, which
 * the fast algorithms' guard would not trust. */
enum { LEAST_FLOOD_BYTES = 48 << 20, PATTERN_FLOATS = 16381 };

static void report(const go_host *host, double fraction)
{
    if (host->progress && !host->progress(host->user, "measuring this machine", fraction))
        go_fail(GRAPHOPT_ERR_CANCELLED, "cancelled while measuring this machine");
}

bool go_rig_has_time(const go_rig *rig, double fraction)
{
    const double used = (go_now_ns() - rig->start_ns) / rig->budget_ns;
    report(rig->host, fmin(used, 0.99));
    return used < fraction;
}

/* Processors spend less power on zeros, and may then run faster. */
static void *ordinary_floats(const go_rig *rig, int64_t size_bytes)
{
    float *memory = go_cpu_huge_memory(rig->arena, (size_t)size_bytes);
    uint64_t seed = 1;
    for (int i = 0; i < PATTERN_FLOATS; i++)
        memory[i] = (float)(go_random(&seed) >> 40) * 0x1p-26F - 0.125F;
    const int64_t count = size_bytes / (int64_t)sizeof(float);
    for (int64_t i = PATTERN_FLOATS; i < count; i += PATTERN_FLOATS)
        memcpy(memory + i, memory, (size_t)go_min(PATTERN_FLOATS, count - i) * sizeof(float));
    return memory;
}

static void take_topology(go_cpu_machine *machine)
{
    const go_cpu_topology topology = go_cpu_own_topology();
    machine->l3_count = fmin(topology.l3_count, machine->threads);
    for (go_cpu_level level = GO_L1; level < GO_DRAM; level++)
        if (topology.cache_bytes[level] > 0)
            machine->cache_bytes[level] =
                topology.cache_bytes[level] * (level == GO_L3 ? machine->l3_count : 1);
}

static go_profile *calibrate(go_arena *arena, int threads, const effort *e, const go_host *host)
{
    go_rig rig = { go_arena_new(),
                   .host = host,
                   .start_ns = go_now_ns(),
                   .budget_ns = e->budget_ns,
                   .start_used_ns = go_rig_thread_ns(),
                   .full = e == &full };
    rig.target = go_cpu_target(rig.arena, NULL, threads);
    rig.machine = &go_cpu_state_of(&rig.target)->machine;
    rig.runner = go_cpu_new_runner(rig.arena, &rig.target, NULL);
    rig.stress = GO_ISA_PICK(rig.machine->isa, go_cpu_stress);
    take_topology(rig.machine);
    const double *cache_bytes = rig.machine->cache_bytes;
    const int64_t cached = (int64_t)(cache_bytes[GO_L3] + cache_bytes[GO_L2] * rig.target.threads);
    rig.flood_bytes =
        go_min(go_max(go_round_up(2 * cached, 4 << 20), LEAST_FLOOD_BYTES), e->most_flood_bytes);
    rig.flood = ordinary_floats(&rig, rig.flood_bytes);
    rig.bytes = GO_NEW(rig.arena, float, GO_STRESS_PATTERN_FLOATS);
    go_ordinary_bytes(rig.bytes, sizeof(float[GO_STRESS_PATTERN_FLOATS]));
    rig.activations = ordinary_floats(&rig, GO_RIG_ACTIVATION_BYTES);

    const double peak_per_ns = go_rig_measure_hardware(&rig);
    const double memory_per_ns = rig.machine->bytes_per_ns[GO_DRAM] * rig.target.threads;
    go_rig_add_probes(&rig, e->most_probes);
    go_rig_add_networks(&rig, e->most_networks, e->most_plain);
    const go_trial_summary summary = go_rig_run_trials(&rig);

    go_profile *profile = go_cpu_profile_of(arena, rig.machine, go_cpu_processor().str);
    profile->grade = rig.full ? GO_PROFILE_FULL : GO_PROFILE_QUICK;
    profile->busy = summary.busy;
    go_profile_set(arena, profile, "peak_gflops", round(10 * peak_per_ns) / 10);
    go_profile_set(arena, profile, "peak_dram_bytes_per_ns", round(10 * memory_per_ns) / 10);
    go_profile_set(arena, profile, "probe_error_share", round(1000 * summary.fit_error) / 1000);
    report(host, 1);
    return profile;
}

go_profile *go_cpu_calibrate(go_arena *arena, int threads, go_profile_grade grade)
{
    const go_host *host = go_current_host();
    go_host without_progress = *host;
    without_progress.progress = NULL;
    go_profile *volatile profile = NULL;
    go_frame frame;
    GO_TRY (&frame, &without_progress)
        profile = calibrate(arena, threads, grade == GO_PROFILE_FULL ? &full : &quick, host);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK)
        go_fail(status, "%s", go_last_error());
    return profile;
}
