#include "backends/cpu/cost/machine.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

#include "base/table.h"
#include "base/text.h"

typedef struct field {
    const char *name;
    size_t offset;
    bool divisor; /* It may not be 0. */
} field;

#define TERM_FIELD(NAME, name, cycles)                                                             \
    { #name "_ns", offsetof(go_cpu_machine, term_ns[GO_TERM_##NAME]) },

static const field fields[] = {
    { "l1_bytes", offsetof(go_cpu_machine, cache_bytes[GO_L1]), true },
    { "l2_bytes", offsetof(go_cpu_machine, cache_bytes[GO_L2]), true },
    { "l3_bytes", offsetof(go_cpu_machine, cache_bytes[GO_L3]), true },
    { "l1_bytes_per_ns", offsetof(go_cpu_machine, bytes_per_ns[GO_L1]), true },
    { "l2_bytes_per_ns", offsetof(go_cpu_machine, bytes_per_ns[GO_L2]), true },
    { "l3_bytes_per_ns", offsetof(go_cpu_machine, bytes_per_ns[GO_L3]), true },
    { "dram_bytes_per_ns", offsetof(go_cpu_machine, bytes_per_ns[GO_DRAM]), true },
    { "write_cost_ratio", offsetof(go_cpu_machine, write_cost) },
    { "launch_ns", offsetof(go_cpu_machine, launch_ns) },
    { "barrier_ns", offsetof(go_cpu_machine, barrier_ns) },
    { "straggling_share", offsetof(go_cpu_machine, straggling) },
    { "exposed_weights_share", offsetof(go_cpu_machine, exposed_weights) },
    { "exposed_activations_share", offsetof(go_cpu_machine, exposed_activations) },
    { "reread_cost_ratio", offsetof(go_cpu_machine, reread_cost) },
    { "hidden_cost_ratio", offsetof(go_cpu_machine, hidden_cost) },
    GO_CPU_TERMS(TERM_FIELD)
};

static const double least_divisor = 1e-6;

go_cpu_machine go_cpu_typical_machine(go_features features, int threads, double cycle_ns)
{
#define TERM_CYCLES(NAME, name, cycles) [GO_TERM_##NAME] = (cycles),
    static const double cycles[GO_N_TERMS] = { GO_CPU_TERMS(TERM_CYCLES) };
    const go_isa isa = go_isa_of(features);
    const int lanes = go_isas[isa].lanes;
    go_cpu_machine machine = {
        .features = features,
        .isa = isa,
        .lanes = lanes,
        .threads = threads,
        .cache_bytes = { 32 << 10, 1 << 20, 16 << 20 },
        .bytes_per_ns = { 16.0 * lanes, fmin(8.0 * lanes, 80), 22, fmin(11, 40.0 / threads) },
        .write_cost = 1,
        .launch_ns = 1000,
        .barrier_ns = 1000 + 50.0 * threads,
        .straggling = 0.05,
        .exposed_weights = 0.2,
        .exposed_activations = 0.4,
        .reread_cost = 1.5,
        .hidden_cost = 1.8,
    };
    for (int i = 0; i < GO_N_TERMS; i++)
        machine.term_ns[i] = cycles[i] * cycle_ns;
    return machine;
}

/* Six digits are more than any measurement has, and they survive being written as text. */
static double shortened(double value)
{
    if (value <= 0 || value >= 1e5)
        return round(value);
    const double scale = pow(10, 5 - floor(log10(value)));
    return round(value * scale) / scale;
}

go_profile *go_cpu_profile_of(go_arena *arena, const go_cpu_machine *machine, const char *processor)
{
    go_profile *profile = go_profile_new(arena, "cpu", processor, go_features_name(machine->features).str);
    profile->threads = machine->threads;
    profile->kernel_version = GO_CPU_KERNEL_VERSION;
    for (int i = 0; i < GO_COUNT(fields); i++) {
        double value;
        memcpy(&value, (const char *)machine + fields[i].offset, sizeof value);
        go_profile_set(arena, profile, fields[i].name, shortened(value));
    }
    return profile;
}

const char *go_cpu_profile_flaw(const go_profile *profile)
{
    for (int i = 0; i < GO_COUNT(fields); i++)
        if (go_profile_get(profile, fields[i].name, -1) < (fields[i].divisor ? least_divisor : 0))
            return fields[i].name;
    return NULL;
}

go_cpu_machine go_cpu_machine_of(const go_profile *profile, int threads)
{
    GO_REQUIRE(strcmp(profile->backend, "cpu") == 0, "the profile is for '%s', not for a CPU",
               go_name_text(profile->backend).str);
    GO_REQUIRE(profile->kernel_version == GO_CPU_KERNEL_VERSION,
               "the profile measured version %d of the kernels, and these are version %d; run "
               "'graphopt calibrate' on that machine again",
               profile->kernel_version, GO_CPU_KERNEL_VERSION);
    go_features features;
    GO_REQUIRE(go_features_named(profile->isa, &features), "the profile's instruction set '%s' is unknown",
               go_name_text(profile->isa).str);
    const char *flaw = go_cpu_profile_flaw(profile);
    GO_REQUIRE(!flaw, "the profile has no usable '%s'; run 'graphopt calibrate' again", flaw);
    const go_isa isa = go_isa_of(features);
    go_cpu_machine machine = { features, isa, go_isas[isa].lanes, threads };
    for (int i = 0; i < GO_COUNT(fields); i++) {
        const double value = go_profile_get(profile, fields[i].name, 0);
        memcpy((char *)&machine + fields[i].offset, &value, sizeof value);
    }
    return machine;
}

uint64_t go_cpu_hash_measures(uint64_t seed)
{
    for (int i = 0; i < GO_COUNT(fields); i++)
        seed = go_hash(seed, fields[i].name, strlen(fields[i].name));
    return seed;
}
