/* Measuring the processor apart from any kernel. Disturbance only ever slows a measurement down, so
 * each is the lower quartile of several. */
#include <math.h>

#include "backends/cpu/calibrate/rig.h"
#include "base/clock.h"
#include "cost/fit.h"

enum { LINE_FLOATS = 64, MOST_REPEATS = 15, LEAST_READ_BYTES = 4 << 20 };

static const double hardware_share = 0.3; /* Of the budget. */

typedef struct sweep {
    const go_rig *rig;
    float *at;
    int64_t floats_each, times;
} sweep;

static void sweep_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)worker;
    const sweep *s = argument;
    float *at = s->at + index * s->floats_each;
    if (!s->times)
        s->rig->stress->rewrite(at, s->floats_each, 1);
    for (int64_t i = 0; i < s->times; i++)
        s->rig->stress->read(at, s->floats_each);
}

static double time_tasks(const go_rig *rig, go_cpu_task *task, const void *argument)
{
    const double start_ns = go_now_ns();
    go_cpu_parallel(go_cpu_caller(rig->runner), rig->target.threads, task, argument);
    return fmax(go_now_ns() - start_ns, 1);
}

static int64_t floats_each(const go_rig *rig, int64_t size_bytes)
{
    return size_bytes / (int64_t)sizeof(float) / rig->target.threads / LINE_FLOATS * LINE_FLOATS;
}

double go_rig_sweep(const go_rig *rig, float *at, int64_t size_bytes, int64_t times)
{
    return time_tasks(rig, sweep_task, &(sweep){ rig, at, floats_each(rig, size_bytes), times });
}

/* What one thread takes for a byte, while all are going round `size_bytes` between them. */
static double byte_ns(const go_rig *rig, double size_bytes, int repeats)
{
    const int64_t size = go_min((int64_t)size_bytes, rig->flood_bytes);
    const int64_t each_bytes = go_max(floats_each(rig, size), 1) * (int64_t)sizeof(float);
    const int64_t times = go_ceil_div(LEAST_READ_BYTES, each_bytes);
    double ns[MOST_REPEATS];
    go_rig_sweep(rig, rig->flood, size, 2);
    int count = 0;
    do
        ns[count++] = go_rig_sweep(rig, rig->flood, size, times);
    while (count < repeats && go_rig_has_time(rig, hardware_share));
    return go_quantile(ns, count, 0.25) / (double)(times * each_bytes);
}

/* The last cache is often shared with other machines, so what counts is not its size but where
 * reads are half way to the speed of memory. */
static void measure_last_cache(go_rig *rig, int repeats)
{
    go_cpu_machine *machine = rig->machine;
    const double dram_ns = byte_ns(rig, (double)rig->flood_bytes, repeats);
    double size = 3 * machine->cache_bytes[GO_L2] * machine->threads;
    const double near_ns = fmin(byte_ns(rig, size, MOST_REPEATS), dram_ns);
    const double half_way_ns = (near_ns + dram_ns) / 2, growth = 1.5;
    machine->bytes_per_ns[GO_L3] = 1 / near_ns;
    machine->bytes_per_ns[GO_DRAM] = 1 / dram_ns;
    for (double ns = near_ns; size * growth < (double)rig->flood_bytes / 1.5;) {
        const double next_ns = byte_ns(rig, size * growth, repeats);
        if (next_ns >= half_way_ns) {
            size *= next_ns > ns ? pow(growth, (half_way_ns - ns) / (next_ns - ns)) : 1;
            break;
        }
        ns = next_ns;
        size *= growth;
    }
    machine->cache_bytes[GO_L3] = size;
}

enum { PEAK_ROUNDS = 50000, BARRIERS = 40, BARRIER_ROUNDS = 400 };

typedef struct arithmetic {
    const go_cpu_stress *stress;
    int64_t rounds;
} arithmetic;

static void arithmetic_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)index, (void)worker;
    const arithmetic *a = argument;
    a->stress->multiply_add(a->rounds, 0.5F);
}

static double time_arithmetic(const go_rig *rig, int64_t rounds, int times)
{
    double ns[MOST_REPEATS] = { 0 };
    for (int i = 0; i < MOST_REPEATS; i++)
        for (int k = 0; k < times; k++)
            ns[i] += time_tasks(rig, arithmetic_task, &(arithmetic){ rig->stress, rounds }) / times;
    return go_quantile(ns, MOST_REPEATS, 0.25);
}

double go_rig_measure_hardware(go_rig *rig)
{
    go_cpu_machine *machine = rig->machine;
    for (go_cpu_level level = GO_L1; level <= GO_L2; level++) {
        const double all_bytes = machine->cache_bytes[level] * machine->threads;
        machine->bytes_per_ns[level] = 1 / byte_ns(rig, all_bytes / 2, MOST_REPEATS);
    }
    const double round_ns = time_arithmetic(rig, PEAK_ROUNDS, 1) / PEAK_ROUNDS;
    /* The tasks are long enough that each thread takes its own. */
    const double short_job_ns = time_arithmetic(rig, BARRIER_ROUNDS, BARRIERS);
    machine->barrier_ns = fmax(short_job_ns - BARRIER_ROUNDS * round_ns, 100);
    measure_last_cache(rig, rig->budget_ns > 3e9 ? MOST_REPEATS : 3);
    return 2.0 * GO_STRESS_CHAINS * machine->lanes * machine->threads / round_ns;
}
