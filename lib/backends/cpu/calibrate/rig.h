/* What the parts of a calibration share: threads, memory, and a share of the time. */
#ifndef GO_CPU_CALIBRATE_RIG_H
#define GO_CPU_CALIBRATE_RIG_H

#include "backends/cpu/calibrate/stress.h"
#include "backends/cpu/machine.h"

typedef struct go_rig {
    go_arena *arena;
    go_target target;
    go_cpu_machine *machine; /* The target's, which is filled in as it is measured. */
    go_runner *runner;
    const go_cpu_stress *stress;
    float *flood; /* Reading all of it empties the caches. */
    int64_t flood_bytes;
    double start_ns, budget_ns;
} go_rig;

/* Reports progress, and says whether less than this fraction of the budget has gone. */
bool go_rig_has_time(const go_rig *rig, double fraction);

/* Memory in huge pages, holding ordinary floats. */
float *go_rig_memory(const go_rig *rig, int64_t size_bytes);

/* The threads share out `size_bytes` and read them `times` over; or, with 0 times, write them as a
 * kernel would have. Returns how long that took. */
double go_rig_sweep(const go_rig *rig, float *at, int64_t size_bytes, int64_t times);

/* Measures the caches and the barrier into the machine. Returns the peak, in operations per ns. */
double go_rig_measure_hardware(go_rig *rig);

typedef struct go_probe_summary {
    double fit_error; /* The median of the probes' relative errors. */
    double spread;    /* The median of how far a probe's slow times lie above its fast ones. */
} go_probe_summary;

/* Times up to `most` of each family's probes, and fits the machine's coefficients. */
go_probe_summary go_rig_fit_probes(go_rig *rig, int most);

#endif
