/* Measuring this machine into a profile. */
#include <math.h>
#include <string.h>

#include "backends/cpu/calibrate/rig.h"
#include "base/clock.h"

typedef struct effort {
    double budget_ns;
    int most_probes; /* Of each family. */
    int64_t most_flood_bytes;
} effort;

static const effort quick = { 1.1e9, 12, 96 << 20 }, full = { 8e9, 64, 384 << 20 };

enum { LEAST_FLOOD_BYTES = 48 << 20, PATTERN_FLOATS = 4096 };

/* A machine counts as busy past these. */
static const double most_spread = 0.25, least_share_of_core = 0.85;

bool go_rig_has_time(const go_rig *rig, double fraction)
{
    const double used = (go_now_ns() - rig->start_ns) / rig->budget_ns;
    go_progress("measuring this machine", fmin(used, 0.99));
    return used < fraction;
}

/* Processors spend less power on zeros, and may then run faster. */
float *go_rig_memory(const go_rig *rig, int64_t size_bytes)
{
    float *memory = go_cpu_huge_memory(rig->arena, (size_t)size_bytes);
    uint64_t seed = 1;
    for (int i = 0; i < PATTERN_FLOATS; i++)
        memory[i] = (float)(go_random(&seed) >> 40) * 0x1p-26F - 0.125F;
    for (int64_t i = PATTERN_FLOATS; i < size_bytes / (int64_t)sizeof(float); i += PATTERN_FLOATS)
        memcpy(memory + i, memory, sizeof(float[PATTERN_FLOATS]));
    return memory;
}

static double thread_time_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return 1e9 * (double)used.tv_sec + (double)used.tv_nsec;
}

static void take_cache_sizes(go_cpu_machine *machine)
{
    for (go_cpu_level level = GO_L1; level < GO_DRAM; level++) {
        const double size_bytes = go_cpu_cache_bytes(level);
        if (size_bytes > 0)
            machine->cache_bytes[level] = size_bytes;
    }
}

/* The guesses are in cycles of a core that starts two vector multiply-adds in each. */
static void scale_guesses(go_cpu_machine *machine, double peak_per_ns)
{
    const double cycle_ns = 4.0 * machine->lanes * machine->threads / peak_per_ns;
    const go_cpu_machine guess = go_cpu_typical_machine(machine->isa, machine->threads, cycle_ns);
    memcpy(machine->term_ns, guess.term_ns, sizeof guess.term_ns);
}

go_profile *go_cpu_calibrate(go_arena *arena, int threads, go_profile_grade grade)
{
    const effort *e = grade == GO_PROFILE_FULL ? &full : &quick;
    go_rig rig = { go_arena_new(), .start_ns = go_now_ns(), .budget_ns = e->budget_ns };
    rig.target = go_cpu_target(rig.arena, NULL, threads);
    rig.machine = &go_cpu_state_of(&rig.target)->machine;
    rig.runner = go_cpu_new_runner(rig.arena, &rig.target, NULL);
    rig.stress = GO_ISA_PICK(rig.machine->isa, go_cpu_stress);
    take_cache_sizes(rig.machine);
    const double *cache_bytes = rig.machine->cache_bytes;
    const int64_t cached = (int64_t)(cache_bytes[GO_L3] + cache_bytes[GO_L2] * rig.target.threads);
    rig.flood_bytes = go_min(go_round_up(2 * cached, LEAST_FLOOD_BYTES), e->most_flood_bytes);
    rig.flood = go_rig_memory(&rig, rig.flood_bytes);

    const double ready_ns = go_now_ns(), ready_used_ns = thread_time_ns();
    const double peak_per_ns = go_rig_measure_hardware(&rig);
    scale_guesses(rig.machine, peak_per_ns);
    const go_probe_summary summary = go_rig_fit_probes(&rig, e->most_probes);
    const double share_of_core = (thread_time_ns() - ready_used_ns) / (go_now_ns() - ready_ns);

    go_profile *profile = go_cpu_profile_of(arena, rig.machine, go_cpu_processor().str);
    profile->grade = grade == GO_PROFILE_FULL ? GO_PROFILE_FULL : GO_PROFILE_QUICK;
    profile->busy = summary.spread > most_spread || share_of_core < least_share_of_core;
    go_profile_set(arena, profile, "peak_gflops", round(10 * peak_per_ns) / 10);
    go_profile_set(arena, profile, "probe_error_share", round(1000 * summary.fit_error) / 1000);
    go_arena_free(rig.arena);
    go_progress("measuring this machine", 1);
    return profile;
}
