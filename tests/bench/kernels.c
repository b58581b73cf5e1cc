/* `make bench`: each kind of CPU kernel against this machine's measured limits.
 *
 *     kernels [-a] [-r] [-k ALGORITHM] [-s INDEX=VALUE,...] [-t THREADS] [-p PROFILE] [WORD...]
 *
 * It times the cheapest offer for each case whose name has one of the words: with -a every offer,
 * and with -k those of one algorithm. -s tries each value for one of the algorithm's parameters.
 * Those from 12 on are the grid's: the team, the parts of the rows, the depth and the columns, and
 * whether packing is shared.
 * Each micro-kernel of the table is a case too, named "micro" and its algorithm.
 * A case runs on many copies of its weights in turn, so they are as cold as a model's. With -r they
 * arrive at run time instead. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/cpu/calibrate/stress.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/micro/table.h"
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/partition.h"
#include "base/clock.h"
#include "bench/cases.h"
#include "cost/fit.h"

enum { MOST_COPIES = 48, TURNS = 7, COLD_BYTES = 80 << 20, TURN_NS = 6000000, PEAK_ROUNDS = 50000 };

/* The share of the timings that are faster than the one reported. */
static const double fast_share = 0.15;

typedef struct offers {
    go_arena *arena;
    GO_VEC(go_kernel) kernels;
} offers;

static void accept(const go_request *request, const go_kernel *kernel)
{
    offers *list = request->user;
    GO_PUSH(list->arena, &list->kernels, *kernel);
}

static int by_price(const void *a, const void *b)
{
    const double x = ((const go_kernel *)a)->price.cost_ns,
                 y = ((const go_kernel *)b)->price.cost_ns;
    return (x > y) - (x < y);
}

/* Adds a step like the first, with weights that the store takes for others. */
static void add_copy(go_arena *arena, const go_body *body, go_plan *plan, float *const *data)
{
    go_step step = plan->steps.at[0];
    for (int s = 0; s < step.kernel.n_stages; s++) {
        go_stage *stage = GO_COPY(arena, step.kernel.stage[s], 1);
        go_operand *operand = GO_COPY(arena, stage->operand, stage->n_operands);
        for (int i = 0; i < stage->n_anchor_operands; i++) {
            if (!operand[i].constant)
                continue;
            go_buffer buffer = plan->buffers.at[operand[i].buffer];
            buffer.index =
                go_const_borrowed(plan->constants, &body->data.at[operand[i].buffer].type,
                                  data[operand[i].buffer] + plan->steps.count, false);
            operand[i].buffer = plan->buffers.count;
            GO_PUSH(arena, &plan->buffers, buffer);
            plan->weight_bytes += buffer.size_bytes;
        }
        stage->operand = operand;
        step.kernel.stage[s] = stage;
    }
    GO_PUSH(arena, &plan->steps, step);
}

static float *const *longer_weights(go_arena *arena, const go_body *body)
{
    float **data = GO_NEW(arena, float *, body->data.count);
    for (int i = 0; i < body->data.count; i++)
        if (body->plan.buffers.at[i].kind == GO_BUFFER_CONSTANT) {
            /* Floats that were read as halves would not pass the guard. */
            const go_type *type = &body->data.at[i].type;
            const go_dtype dtype = go_dtype_is_half(type->dtype) ? type->dtype : GO_F32;
            go_tensor longer =
                go_tensor_new(arena, GO_TYPE(dtype, go_type_count(type) + 2L * MOST_COPIES));
            go_tensor_randomise(&longer, 1);
            data[i] = longer.data;
        }
    return data;
}

static void multiply_add(const void *stress, int64_t index, const go_cpu_worker *worker)
{
    (void)index, (void)worker;
    ((const go_cpu_stress *)stress)->multiply_add(PEAK_ROUNDS, 0.5F);
}

static double peak_flops_per_ns(const go_target *target, go_runner *runner)
{
    const go_isa isa = go_isa_of(go_cpu_state_of(target)->features);
    const double start_ns = go_now_ns();
    go_cpu_parallel(go_cpu_caller(runner), target->threads, multiply_add,
                    GO_ISA_PICK(isa, go_cpu_stress));
    return 2.0 * PEAK_ROUNDS * GO_STRESS_CHAINS * go_isas[isa].lanes * target->threads /
           (go_now_ns() - start_ns);
}

/* One way to run a case. */
typedef struct entry {
    go_kernel kernel;
    const go_body_launch *launch;
    const go_executable *executable;
    GO_VEC(double) times_ns;
} entry;

static void make_ready(go_arena *arena, const go_target *target, const go_body *body,
                       go_weights *weights, float *const *data, entry *e)
{
    go_body_launch *launch = go_body_launch_new(arena, body, &e->kernel);
    go_plan *plan = &launch->plan;
    plan->buffers.capacity = plan->buffers.count; /* So that they grow away from the body's. */
    while (plan->weight_bytes && plan->weight_bytes < COLD_BYTES &&
           plan->steps.count < MOST_COPIES && plan->steps.count * e->kernel.price.cost_ns < TURN_NS)
        add_copy(arena, body, plan, data);
    e->launch = launch;
    e->executable = target->backend->compile(arena, target, plan, weights);
}

/* A machine's speed drifts, so the entries take turns, with each other and with the peak, which is
 * returned. */
static double time_entries(go_arena *arena, const go_target *target, entry *entries, int count)
{
    go_runner *runner = target->backend->new_runner(arena, target, NULL);
    double peaks[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        for (entry *e = entries; e < entries + count; e++) {
            const int steps = e->launch->plan.steps.count;
            GO_RESERVE(arena, &e->times_ns, e->times_ns.count + steps);
            target->backend->run(runner, e->executable, e->launch->inputs, e->launch->outputs, 0,
                                 steps, e->times_ns.at + e->times_ns.count);
            e->times_ns.count += steps;
        }
        peaks[turn] = peak_flops_per_ns(target, runner);
    }
    return go_quantile(peaks, TURNS, 1 - fast_share);
}

typedef struct choices {
    bool all, weights_vary;
    const char *algorithm, *sweep;
} choices;

static void report(const go_target *target, const char *name, const entry *e, double peak,
                   bool with_parameters)
{
    const go_kernel *kernel = &e->kernel;
    const go_cpu_machine *machine = &go_cpu_state_of(target)->machine;
    const double ns = go_quantile(e->times_ns.at, e->times_ns.count, fast_share),
                 flops = kernel->price.flops / ns, bytes = kernel->price.bytes / ns;
    printf("%-34s %9.1f %9.1f %7.0f %4.0f%% %6.1f %4.0f%%  %s", name, ns / 1e3,
           kernel->price.cost_ns / 1e3, flops, 100 * flops / peak, bytes,
           100 * bytes / (machine->bytes_per_ns[GO_DRAM] * machine->threads),
           go_kernel_algorithm(kernel).str);
    for (int k = 0; with_parameters && k < GO_TILING_PARAMS; k++)
        printf(" %d", kernel->algorithm[0].param[k]);
    for (int k = 0; with_parameters && k <= GO_SCHEDULE_SHARES; k++)
        printf("%s %d", k ? "" : ", grid", kernel->schedule[k]);
    printf("\n");
    (void)fflush(stdout);
}

typedef GO_VEC(entry) entries;

static void add_sweep(go_arena *arena, entries *all, go_kernel kernel, const char *text)
{
    char *rest;
    const long index = strtol(text, &rest, 10);
    GO_REQUIRE(*rest == '=' && index >= 0 && index < 2L * GO_MAX_PARAMS,
               "-s takes INDEX=VALUE,...");
    int *parameters = index < GO_MAX_PARAMS ? kernel.algorithm[0].param : kernel.schedule;
    do {
        parameters[index % GO_MAX_PARAMS] = (int)strtol(rest + 1, &rest, 10);
        GO_PUSH(arena, all, (entry){ kernel });
    } while (*rest == ',');
}

/* Returns whether any offer is of the algorithm that was asked for. */
static bool run_body(const go_target *target, const char *name, const go_body *body,
                     const choices *asked)
{
    go_arena *arena = body->arena;
    offers list = { arena };
    if (body->data.at->type.dtype == GO_U8)
        go_ordinary_bytes(body->data.at->data, go_type_count(&body->data.at->type));
    const size_t weight_bytes =
        (size_t)fmin(COLD_BYTES, (double)body->plan.weight_bytes * MOST_COPIES);
    const go_request request = { target, .weight_bytes = weight_bytes, .accept = accept,
                                 .user = &list };
    target->backend->offer(&request, &body->kernel);
    GO_REQUIRE(list.kernels.count, "nothing runs '%s'", name);
    qsort(list.kernels.at, (size_t)list.kernels.count, sizeof(go_kernel), by_price);

    const bool many = asked->all || asked->algorithm;
    entries all = { 0 };
    for (int i = 0; i < (many ? list.kernels.count : 1); i++) {
        const go_kernel *kernel = &list.kernels.at[i];
        if (asked->algorithm && !strstr(go_kernel_algorithm(kernel).str, asked->algorithm))
            continue;
        GO_PUSH(arena, &all, (entry){ *kernel });
        if (asked->sweep)
            add_sweep(arena, &all, *kernel, asked->sweep);
    }
    float *const *data = longer_weights(arena, body);
    go_weights *weights = target->backend->new_weights(arena, target);
    for (int i = 0; i < all.count; i++)
        make_ready(arena, target, body, weights, data, &all.at[i]);
    const double peak = time_entries(arena, target, all.at, all.count);
    for (int i = 0; i < all.count; i++)
        report(target, i ? "" : name, &all.at[i], peak, many || asked->sweep);
    return all.count;
}

static void run_case(const go_target *target, const go_bench_case *test, const choices *asked)
{
    go_body *body = go_body_new(go_arena_new());
    body->weights_vary = asked->weights_vary;
    test->build(body, test->size);
    run_body(target, test->name, body, asked);
    go_arena_free(body->arena);
}

/* On the first of a few shapes that it fits. */
static void run_micro(const go_target *target, const char *name, int number, choices asked)
{
    const go_micro *micro = go_micro_at(number, go_cpu_state_of(target)->features);
    asked.algorithm = go_micros[number].name[0];
    go_cpu_state_of(target)->machine.rounds_to = micro ? micro->rounds_to : GO_NO_DTYPE;
    bool ran = false;
    for (int64_t group = 0; micro && !ran && group <= micro->lanes; group += 4) {
        go_body *body = go_body_new(go_arena_new());
        body->weights_vary = asked.weights_vary;
        go_bench_micro_body(body, micro, group);
        ran = run_body(target, name, body, &asked);
        go_arena_free(body->arena);
    }
    if (!ran)
        printf("%-34s skipped: %s\n", name, micro ? "no shape fits" : "not for this processor");
    go_cpu_state_of(target)->machine.rounds_to = GO_NO_DTYPE;
}

static bool is_wanted(const char *name, int n_words, char **words)
{
    for (int i = 0; i < n_words; i++)
        if (strstr(name, words[i]))
            return true;
    return !n_words;
}

static void run_cases(int argc, char **argv)
{
    go_arena *arena = go_arena_new();
    const go_profile *profile = NULL;
    choices asked = { 0 };
    int threads = 0;
    for (int option; (option = getopt(argc, argv, "ark:s:t:p:")) != -1;) {
        GO_REQUIRE(option != '?',
                   "usage: kernels [-a] [-r] [-k ALGORITHM] [-s INDEX=VALUE,...] [-t THREADS] "
                   "[-p PROFILE] [WORD...]");
        asked.all |= option == 'a';
        asked.weights_vary |= option == 'r';
        if (option == 'k')
            asked.algorithm = optarg;
        if (option == 's')
            asked.sweep = optarg;
        if (option == 't')
            threads = (int)strtol(optarg, NULL, 10);
        if (option == 'p')
            profile = go_profile_load(arena, optarg);
    }
    if (!profile)
        profile = go_cpu_calibrate(arena, threads, GO_PROFILE_QUICK);
    const go_target target = go_cpu_target(arena, profile, threads);
    printf("%s, %s, %d threads\n", profile->processor, profile->isa, target.threads);
    printf("%-34s %9s %9s %7s %5s %6s %5s  %s\n", "case", "us", "predicted", "GFLOP/s", "peak",
           "GB/s", "DRAM", "algorithm");
    for (int number = 0; number < GO_N_MICROS; number++) {
        const char *name = go_format(arena, "micro %s", go_micros[number].name[0]);
        if (is_wanted(name, argc - optind, argv + optind))
            run_micro(&target, name, number, asked);
    }
    for (const go_bench_case *test = go_bench_cases; test->name; test++)
        if (is_wanted(test->name, argc - optind, argv + optind))
            run_case(&target, test, &asked);
}

int main(int argc, char **argv)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        run_cases(argc, argv);
    if (go_leave(&frame) == GRAPHOPT_OK)
        return EXIT_SUCCESS;
    (void)fprintf(stderr, "%s\n", go_last_error());
    return EXIT_FAILURE;
}
