/* What the parts of a calibration share: threads, memory, and a share of the time. */
#ifndef GO_CPU_CALIBRATE_RIG_H
#define GO_CPU_CALIBRATE_RIG_H

#include <math.h>

#include "backends/cpu/calibrate/stress.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/executor.h"

/* A plan that is timed step by step, once in each round. */
typedef struct go_trial {
    const char *name;
    const go_plan *plan;
    const go_cpu_work *work; /* Of each step. */
    const go_executable *executable;
    const void *const *inputs;
    void *const *outputs;
    const go_body *body; /* A probe's. Its activations are written just before it runs. */
    /* What is read between two uses of a weight; 0 if the weights are wholly cold. */
    size_t model_bytes;
    GO_VEC(double) step_ns; /* Of each run that nothing disturbed... */
    go_ints rounds;         /* ...and the round that it was in. */
} go_trial;

typedef struct go_rig {
    go_arena *arena;
    go_target target;
    go_cpu_machine *machine; /* The target's, which is filled in as it is measured. */
    go_runner *runner;
    const go_cpu_stress *stress;
    float *flood; /* Reading all of it empties the caches. */
    int64_t flood_bytes;
    void *bytes;       /* A pattern for quantised activations, as `flood` is for the others. */
    char *activations; /* GO_RIG_ACTIVATION_BYTES, for the inputs and outputs of one trial. */
    GO_VEC(go_trial) trials;
    double round_ns;     /* What the trials are expected to take together. */
    const go_host *host; /* The caller's, which hears of this progress and of no other. */
    double least_alone_ns, least_beside_ns; /* A round of multiply-adds; and with additions. */
    double start_ns, budget_ns;
    double start_used_ns; /* Of go_rig_thread_ns(). */
    bool full;            /* Or quick. */
} go_rig;

#define GO_RIG_ACTIVATION_BYTES (16 << 20)

/* Reports progress, and says whether less than this fraction of the budget has gone. */
bool go_rig_has_time(const go_rig *rig, double fraction);

/* The time that this thread has had a core for. */
double go_rig_thread_ns(void);

/* Whether every thread has a core at this moment. */
bool go_rig_has_all_threads(const go_rig *rig);

/* Returns how much loads and additions slow multiply-adds down at this moment, which is more while
 * the core's other hardware thread is in use. The least that additions alone have been seen to
 * cost sets the guess for paired products. */
double go_rig_gauge_adders(go_rig *rig);

static inline double go_rig_best_adders(const go_rig *rig)
{
    return fmax(rig->least_beside_ns / rig->least_alone_ns, 1);
}

/* A paired multiply-add over a plain one, on a core to itself. */
static inline double go_rig_paired_ratio(const go_rig *rig)
{
    return 0.78 * go_rig_best_adders(rig);
}

/* The threads empty their caches. */
void go_rig_flood(const go_rig *rig);

/* The threads share out a tensor and fill it with noise, as a kernel would have. */
void go_rig_fill(const go_rig *rig, const go_tensor *tensor);

/* Measures the caches and the barrier into the machine, and scales its terms to the clock. Returns
 * the peak, in operations per ns. */
double go_rig_measure_hardware(go_rig *rig);

/* These add trials: up to `most` of each family's probes; and the first `most` networks, each as
 * the search plans it and, for the first `most_plain`, with no search too. */
void go_rig_add_probes(go_rig *rig, int most);
void go_rig_add_networks(go_rig *rig, int most, int most_plain);

/* The `model_bytes` that cold weights are priced with. */
static inline size_t go_rig_cold_bytes(const go_rig *rig)
{
    return 4 * (size_t)rig->flood_bytes;
}

typedef struct go_trial_summary {
    double fit_error; /* The median of the steps' relative errors. */
    bool busy;
} go_trial_summary;

/* Times the trials for the rest of the budget, and fits the machine's coefficients to them. */
go_trial_summary go_rig_run_trials(go_rig *rig);

#endif
