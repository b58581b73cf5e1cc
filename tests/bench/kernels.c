/* `make bench`: each kind of CPU kernel against this machine's measured limits.
 *
 *     kernels [-a] [-t THREADS] [-p PROFILE] [WORD...]
 *
 * It times the cheapest offer for each case whose name has one of the words, or with -a every
 * offer. A case runs on many copies of its weights in turn, so they are as cold as a model's. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/cpu/body.h"
#include "backends/cpu/machine.h"
#include "base/clock.h"
#include "bench/cases.h"

enum { MOST_COPIES = 48, MOST_TIMES = 256, COLD_BYTES = 80 << 20, SAMPLE_NS = 30000000 };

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

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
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
            go_tensor longer =
                go_tensor_new(arena, GO_SHAPE(go_type_count(&body->data.at[i].type) + MOST_COPIES));
            go_tensor_randomise(&longer, 1);
            data[i] = longer.data;
        }
    return data;
}

/* The median time of one launch. */
static double time_kernel(const go_target *target, const go_body *body, const go_kernel *kernel,
                          float *const *data)
{
    go_arena *arena = go_arena_new();
    go_body_launch *launch = go_body_launch_new(arena, body, kernel);
    go_plan *plan = &launch->plan;
    plan->buffers.capacity = plan->buffers.count; /* So that they grow away from the body's. */
    while (plan->weight_bytes && plan->weight_bytes < COLD_BYTES &&
           plan->steps.count < MOST_COPIES &&
           plan->steps.count * kernel->price.cost_ns < SAMPLE_NS / 2.0)
        add_copy(arena, body, plan, data);

    const go_backend *cpu = target->backend;
    const go_executable *executable =
        cpu->compile(arena, target, plan, cpu->new_weights(arena, target));
    go_runner *runner = cpu->new_runner(arena, target, NULL);
    const int steps = plan->steps.count;
    double times_ns[MOST_TIMES];
    cpu->run(runner, executable, launch->inputs, launch->outputs, 0, steps, NULL);
    int count = 0;
    for (const double start_ns = go_now_ns();
         count + steps <= MOST_TIMES && (count < 3 || go_now_ns() - start_ns < SAMPLE_NS);
         count += steps)
        cpu->run(runner, executable, launch->inputs, launch->outputs, 0, steps, times_ns + count);
    go_arena_free(arena);
    qsort(times_ns, (size_t)count, sizeof *times_ns, by_value);
    return times_ns[count / 2];
}

static void run_case(const go_target *target, const go_bench_case *test, bool all)
{
    go_arena *arena = go_arena_new();
    go_body *body = go_body_new(arena);
    test->build(body, test->size);
    offers list = { arena };
    const size_t weight_bytes =
        (size_t)fmin(COLD_BYTES, (double)body->plan.weight_bytes * MOST_COPIES);
    const go_request request = { target, .weight_bytes = weight_bytes, .accept = accept,
                                 .user = &list };
    target->backend->offer(&request, &body->kernel);
    GO_REQUIRE(list.kernels.count, "nothing runs '%s'", test->name);
    qsort(list.kernels.at, (size_t)list.kernels.count, sizeof(go_kernel), by_price);

    const go_cpu_machine *machine = &go_cpu_state_of(target)->machine;
    float *const *data = longer_weights(arena, body);
    for (int i = 0; i < (all ? list.kernels.count : 1); i++) {
        const go_kernel *kernel = &list.kernels.at[i];
        const double ns = time_kernel(target, body, kernel, data);
        const double flops = kernel->price.flops / ns, bytes = kernel->price.bytes / ns;
        printf("%-34s %9.1f %9.1f %7.0f %4.0f%% %6.1f %4.0f%%  %s", i ? "" : test->name, ns / 1e3,
               kernel->price.cost_ns / 1e3, flops,
               100 * flops / go_profile_get(target->profile, "peak_gflops", NAN), bytes,
               100 * bytes / (machine->bytes_per_ns[GO_DRAM] * machine->threads),
               go_kernel_algorithm(kernel).str);
        for (int k = 0; all && k < 6; k++)
            printf(" %d",
                   kernel->n_stages > 1 ? kernel->schedule[k] : kernel->algorithm[0].param[k]);
        printf("\n");
        (void)fflush(stdout);
    }
    go_arena_free(arena);
}

static void run_cases(int argc, char **argv)
{
    go_arena *arena = go_arena_new();
    const go_profile *profile = NULL;
    bool all = false;
    int threads = 0;
    for (int option; (option = getopt(argc, argv, "at:p:")) != -1;) {
        GO_REQUIRE(option != '?', "usage: kernels [-a] [-t THREADS] [-p PROFILE] [WORD...]");
        all |= option == 'a';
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
    for (const go_bench_case *test = go_bench_cases; test->name; test++) {
        bool wanted = optind == argc;
        for (int i = optind; i < argc; i++)
            wanted |= strstr(test->name, argv[i]) != NULL;
        if (wanted)
            run_case(&target, test, all);
    }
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
