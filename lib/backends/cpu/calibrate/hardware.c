/* Measuring the processor apart from any kernel. Each thread counts only the time for which it had
 * a core. What disturbance is left only ever slows a measurement down, so each is the lower
 * quartile of several. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "backends/cpu/calibrate/rig.h"
#include "base/clock.h"
#include "cost/fit.h"

enum { LINE_FLOATS = 64, MOST_REPEATS = 15, LEAST_READ_BYTES = 4 << 20 };

static const double hardware_share = 0.25; /* Of the budget. */

typedef struct sweep {
    const go_rig *rig;
    float *at;
    int64_t floats_each, times;
    const float *pattern; /* What to write, if `times` is 0. */
    int team, shift;      /* Each thread takes the part that lies so many on from its own. */
} sweep;

static void sweep_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)worker;
    const sweep *s = argument;
    float *at = s->at + (index + s->shift) % s->team * s->floats_each;
    if (!s->times)
        s->rig->stress->fill(at, s->floats_each, s->pattern);
    for (int64_t i = 0; i < s->times; i++)
        s->rig->stress->read(at, s->floats_each);
}

double go_rig_thread_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return 1e9 * (double)used.tv_sec + (double)used.tv_nsec;
}

typedef struct timed {
    go_cpu_task *task;
    const void *argument;
    double *task_ns;
} timed;

static void timed_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const timed *t = argument;
    const double start_used_ns = go_rig_thread_ns(), start_ns = go_now_ns();
    t->task(t->argument, index, worker);
    const double wall_ns = go_now_ns() - start_ns, used_ns = go_rig_thread_ns() - start_used_ns;
    t->task_ns[index] = used_ns > 0 ? fmin(wall_ns, used_ns) : wall_ns;
}

/* Gives each thread of a team a task, and returns how long the usual one took. */
static double time_tasks(const go_rig *rig, int team, go_cpu_task *task, const void *argument)
{
    double task_ns[GO_CPU_MAX_THREADS];
    go_cpu_parallel(go_cpu_caller(rig->runner), team, timed_task,
                    &(timed){ task, argument, task_ns });
    return fmax(go_quantile(task_ns, team, 0.5), 1);
}

static int64_t floats_each(int team, int64_t size_bytes)
{
    return size_bytes / (int64_t)sizeof(float) / team / LINE_FLOATS * LINE_FLOATS;
}

static double sweep_by(const go_rig *rig, int team, float *at, int64_t size_bytes, int64_t times)
{
    return time_tasks(rig, team, sweep_task,
                      &(sweep){ rig, at, floats_each(team, size_bytes), times, rig->flood, team });
}

void go_rig_flood(const go_rig *rig)
{
    sweep_by(rig, rig->target.threads, rig->flood, rig->flood_bytes, 1);
}

void go_rig_fill(const go_rig *rig, const go_tensor *tensor)
{
    const int team = rig->target.threads;
    time_tasks(rig, team, sweep_task,
               &(sweep){ rig, tensor->data,
                         floats_each(team, (int64_t)go_type_bytes(&tensor->type)),
                         .pattern = tensor->type.dtype == GO_U8 ? rig->bytes : rig->flood, team });
}

/* What one thread takes for a byte, while a team is going round `size_bytes` between them. */
static double team_byte_ns(const go_rig *rig, int team, double size_bytes, int repeats)
{
    const int64_t size = go_min((int64_t)size_bytes, rig->flood_bytes);
    const int64_t each_bytes = go_max(floats_each(team, size), 1) * (int64_t)sizeof(float);
    const int64_t times = go_ceil_div(LEAST_READ_BYTES, each_bytes);
    double ns[MOST_REPEATS];
    sweep_by(rig, team, rig->flood, size, 2);
    int count = 0;
    do
        ns[count++] = sweep_by(rig, team, rig->flood, size, times);
    while (count < repeats && go_rig_has_time(rig, hardware_share));
    return go_quantile(ns, count, 0.25) / (double)(times * each_bytes);
}

static double byte_ns(const go_rig *rig, double size_bytes, int repeats)
{
    return team_byte_ns(rig, rig->target.threads, size_bytes, repeats);
}

/* Compares what a thread gets as one of all with what it gets as one of the smallest team. */
static void measure_filling(go_rig *rig, go_cpu_level level, double size_bytes, int repeats)
{
    go_cpu_machine *machine = rig->machine;
    const double pair_per_ns = machine->threads > GO_CPU_PAIR
                                   ? 1 / team_byte_ns(rig, GO_CPU_PAIR, size_bytes, repeats)
                                   : machine->bytes_per_ns[level];
    go_cpu_set_filling(machine, level, pair_per_ns);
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

/* A write of a byte that has left L2, after the thread that is `shift` away has read it. */
static double write_byte_ns(const go_rig *rig, int shift)
{
    const int team = rig->target.threads;
    const int64_t size_bytes =
        go_min((int64_t)(3 * rig->machine->cache_bytes[GO_L2]) * team, GO_RIG_ACTIVATION_BYTES);
    float *at = (float *)rig->activations;
    const sweep reading = { rig, at, floats_each(team, size_bytes), 1, NULL, team, shift };
    double ns[MOST_REPEATS];
    for (int i = 0; i < MOST_REPEATS; i++) {
        time_tasks(rig, team, sweep_task, &reading);
        ns[i] = sweep_by(rig, team, at, size_bytes, 0);
    }
    return go_quantile(ns, MOST_REPEATS, 0.25) /
           (double)(go_max(reading.floats_each, 1) * (int64_t)sizeof(float));
}

/* It is slow between cores that share no cache, which a virtual machine's topology does not tell.
 */
static void measure_handover(go_rig *rig)
{
    if (rig->target.threads > 1)
        rig->machine->handover_byte_ns =
            fmax(write_byte_ns(rig, rig->target.threads / 2) - write_byte_ns(rig, 0), 0);
}

enum {
    PEAK_ROUNDS = 50000,
    GLIMPSES = 100,
    GLIMPSE_ROUNDS = 1500,
    ROLL_CALL_ROUNDS = 4000,
    BARRIERS = 200,
    BARRIER_ROUNDS = 400
};

typedef struct arithmetic {
    go_stress_arithmetic *run;
    int64_t rounds;
    atomic_bool *stolen; /* Set if a thread runs another's task. */
} arithmetic;

static void arithmetic_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const arithmetic *a = argument;
    a->run(a->rounds, 0.5F);
    if (index != worker->thread)
        atomic_store(a->stolen, true);
}

/* Returns whether each thread was there to take its own task. */
static bool share_arithmetic(const go_rig *rig, int64_t rounds)
{
    atomic_bool stolen = false;
    go_cpu_parallel(go_cpu_caller(rig->runner), rig->target.threads, arithmetic_task,
                    &(arithmetic){ rig->stress->multiply_add, rounds, &stolen });
    return !atomic_load(&stolen);
}

/* A thread that has only gone to sleep gets time to wake. */
bool go_rig_has_all_threads(const go_rig *rig)
{
    return share_arithmetic(rig, ROLL_CALL_ROUNDS) || share_arithmetic(rig, 4L * ROLL_CALL_ROUNDS);
}

static double time_arithmetic(const go_rig *rig, go_stress_arithmetic *run)
{
    atomic_bool stolen;
    return time_tasks(rig, rig->target.threads, arithmetic_task,
                      &(arithmetic){ run, PEAK_ROUNDS, &stolen }) /
           PEAK_ROUNDS;
}

/* Tasks so short that some fall between another thread's bursts. */
static double least_round_ns(go_stress_arithmetic *run)
{
    double least_ns = INFINITY;
    for (int i = 0; i < GLIMPSES; i++) {
        const double start_ns = go_now_ns();
        run(GLIMPSE_ROUNDS, 0.5F);
        least_ns = fmin(least_ns, fmax(go_now_ns() - start_ns, 1));
    }
    return least_ns / GLIMPSE_ROUNDS;
}

double go_rig_gauge_adders(go_rig *rig)
{
    const go_cpu_stress *stress = rig->stress;
    rig->least_alone_ns = fmin(rig->least_alone_ns, least_round_ns(stress->multiply_add));
    rig->least_beside_ns = fmin(rig->least_beside_ns, least_round_ns(stress->add_and_multiply_add));
    double *term_ns = rig->machine->term_ns;
    term_ns[GO_TERM_PAIRED] = go_rig_paired_ratio(rig) * term_ns[GO_TERM_FMA];
    return time_arithmetic(rig, stress->load_add_and_multiply_add) /
           time_arithmetic(rig, stress->multiply_add);
}

/* The guesses are in cycles of a core that starts two vector multiply-adds in each. Returns the
 * time of a round. */
static double scale_guesses(go_rig *rig)
{
    double ns[MOST_REPEATS];
    for (int i = 0; i < MOST_REPEATS; i++)
        ns[i] = time_arithmetic(rig, rig->stress->multiply_add);
    const double round_ns = go_quantile(ns, MOST_REPEATS, 0.25);
    go_cpu_machine *machine = rig->machine;
    const go_cpu_machine guess = go_cpu_typical_machine(machine->features, machine->threads,
                                                        2 * round_ns / GO_STRESS_CHAINS);
    memcpy(machine->term_ns, guess.term_ns, sizeof guess.term_ns);
    rig->least_alone_ns = rig->least_beside_ns = INFINITY;
    go_rig_gauge_adders(rig);
    return round_ns;
}

/* The guess stands if the threads are never all there. */
static void measure_barrier(go_rig *rig, double round_ns)
{
    double ns[BARRIERS];
    int count = 0;
    for (int i = 0; i < BARRIERS && go_rig_has_time(rig, hardware_share); i++) {
        const double start_ns = go_now_ns();
        if (share_arithmetic(rig, BARRIER_ROUNDS))
            ns[count++] = go_now_ns() - start_ns;
    }
    if (count >= BARRIERS / 10)
        rig->machine->barrier_ns =
            fmax(go_quantile(ns, count, 0.25) - BARRIER_ROUNDS * round_ns, 100);
}

double go_rig_measure_hardware(go_rig *rig)
{
    go_cpu_machine *machine = rig->machine;
    for (go_cpu_level level = GO_L1; level <= GO_L2; level++) {
        const double all_bytes = machine->cache_bytes[level] * machine->threads;
        machine->bytes_per_ns[level] = 1 / byte_ns(rig, all_bytes / 2, MOST_REPEATS);
    }
    const double round_ns = scale_guesses(rig);
    measure_barrier(rig, round_ns);
    const int repeats = rig->full ? MOST_REPEATS : 3;
    measure_last_cache(rig, repeats);
    measure_filling(rig, GO_L3, 3 * machine->cache_bytes[GO_L2] * GO_CPU_PAIR, MOST_REPEATS);
    measure_filling(rig, GO_DRAM, (double)rig->flood_bytes, repeats);
    measure_handover(rig);
    rig->target.ample_bytes = go_cpu_ample_bytes(machine);
    return 2.0 * GO_STRESS_CHAINS * machine->lanes * machine->threads / round_ns;
}
