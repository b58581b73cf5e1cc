/* The backend's table, and its answers to the search. */
#include <math.h>

#include "backends/cuda/cuda.h"
#include "backends/cuda/library.h"
#include "backends/cuda/machine.h"
#include "backends/cuda/runtime.h"

/* Variants of one family that are offered, so that tuning has rivals to time. */
#define RIVALS 3

/* What the reference interpreter takes, roughly. */
#define HOST_NS_PER_FLOP 2.0
#define HOST_NS_PER_BYTE 1.0

static bool fuses(const go_target *target, go_op op, go_dtype from, go_dtype to)
{
    (void)target, (void)op, (void)from, (void)to;
    return true;
}

bool go_cuda_allows_tf32(const go_cuda_options *options, const go_stage *stage)
{
    const unsigned own = stage->anchor == GO_OP_MATMUL ? GO_CUDA_TF32_MATMUL : GO_CUDA_TF32_CONV;
    return options->machine.tf32_gflops > 0 && options->math & (own | GO_CUDA_BF16);
}

static go_kernel kernel_of(const go_kernel *body, go_cuda_family_id family,
                           const go_cuda_launch *launch, go_price price)
{
    go_kernel kernel = { .n_stages = body->n_stages,
                         .scratch_bytes = launch->scratch_bytes,
                         .price = price };
    for (int s = 0; s < body->n_stages; s++) {
        /* The id is that of the whole kernel, but a prologue is named as the map that it is. */
        const bool prologue = family != GO_CUDA_ATTENTION && s < body->n_stages - 1;
        const go_cuda_family_id named = prologue ? GO_CUDA_MAP : family;
        kernel.stage[s] = body->stage[s];
        kernel.algorithm[s] = (go_algorithm){ .name = go_cuda_algorithms[named],
                                              .id = (int)family,
                                              .param = { launch->variant },
                                              .general = launch->general };
    }
    return kernel;
}

/* Moves the cheapest of the launches from `first` on to `first`, and returns its price. */
static go_price bring_forward(const go_cuda_machine *machine, go_cuda_family_id family,
                              go_cuda_launches *launches, int first, const go_cuda_traffic *traffic)
{
    go_price least = { .cost_ns = INFINITY };
    int best = first;
    for (int i = first; i < launches->count; i++) {
        const go_price price = go_cuda_price(machine, family, &launches->at[i], traffic);
        if (price.cost_ns < least.cost_ns) {
            least = price;
            best = i;
        }
    }
    const go_cuda_launch cheapest = launches->at[best];
    launches->at[best] = launches->at[first];
    launches->at[first] = cheapest;
    return least;
}

/* A library is priced as the best tiled kernel is, with coefficients of its own. That kernel is
 * also the one that serves if the library will not. */
static void offer_library(const go_request *request, const go_kernel *body,
                          go_cuda_family_id family, go_cuda_launch launch,
                          const go_cuda_traffic *traffic)
{
    const go_cuda_options *options = go_cuda_options_of(request->target);
    const go_cuda_machine *machine = &options->machine;
    const bool tf32 = go_cuda_allows_tf32(options, body->stage[0]);
    go_cuda_call call;
    if (machine->scale[family] == 0 || !go_cuda_call_of(family, body, tf32, &call))
        return;
    if (tf32) {
        const double gflops = 2 * machine->multiprocessors * machine->lanes * machine->clock_ghz;
        launch.instructions *= fmin(1, gflops / (0.6 * machine->tf32_gflops));
        launch.cache_bytes *= 0.6;
        launch.waits *= 0.5;
    }
    if (launch.scratch_bytes < GO_CUDA_WORKSPACE_BYTES)
        launch.scratch_bytes = GO_CUDA_WORKSPACE_BYTES;
    go_kernel kernel =
        kernel_of(body, family, &launch, go_cuda_price(machine, family, &launch, traffic));
    kernel.algorithm[0].param[1] = tf32;
    /* cuDNN may choose Winograd or an FFT. cuBLASLt does not promise that its ReLU passes NaN. */
    kernel.algorithm[0].changes_rounding = tf32 || family == GO_CUDA_DNN || call.relu;
    request->accept(request, &kernel);
}

static void offer_host(const go_request *request, const go_kernel *body,
                       const go_cuda_traffic *traffic)
{
    const go_cuda_machine *machine = &go_cuda_options_of(request->target)->machine;
    const go_price price = {
        .cost_ns = machine->fixed_ns[GO_CUDA_HOST] + HOST_NS_PER_FLOP * traffic->flops +
                   traffic->bytes * (HOST_NS_PER_BYTE + 2 / machine->link_gbps),
        .flops = traffic->flops,
        .bytes = traffic->bytes,
        .bound = GO_BOUND_MEMORY,
    };
    const go_kernel kernel =
        kernel_of(body, GO_CUDA_HOST, &(go_cuda_launch){ .general = true }, price);
    request->accept(request, &kernel);
}

static void offer(const go_request *request, const go_kernel *body)
{
    const go_cuda_machine *machine = &go_cuda_options_of(request->target)->machine;
    const go_cuda_traffic traffic = go_cuda_traffic_of(request, body);
    bool any = false;
    for (go_cuda_family_id family = 0; family < GO_CUDA_BLAS; family++) {
        go_cuda_launches launches;
        go_cuda_list(family, body, &launches);
        for (int i = 0; i < launches.count && i < RIVALS; i++) {
            const go_price price = bring_forward(machine, family, &launches, i, &traffic);
            const go_kernel kernel = kernel_of(body, family, &launches.at[i], price);
            request->accept(request, &kernel);
            any = true;
        }
        if (launches.count && (family == GO_CUDA_MATMUL || family == GO_CUDA_CONV)) {
            offer_library(request, body, GO_CUDA_BLAS, launches.at[0], &traffic);
            offer_library(request, body, GO_CUDA_DNN, launches.at[0], &traffic);
        }
    }
    if (!any && body->n_stages == 1)
        offer_host(request, body, &traffic);
}

const go_backend go_cuda_backend = {
    .name = "cuda",
    .fuses = fuses,
    .offer = offer,
    .algorithms = go_cuda_algorithms,
    .new_weights = go_cuda_new_weights,
    .compile = go_cuda_compile,
    .new_runner = go_cuda_new_runner,
    .run = go_cuda_run,
    .read_arena = go_cuda_read_arena,
};

go_target go_cuda_target(go_arena *arena, const go_profile *profile, int ordinal, unsigned math,
                         const char *cache_folder)
{
    go_cuda_options *options = GO_NEW(arena, go_cuda_options, 1);
    *options = (go_cuda_options){ go_cuda_machine_of(profile), ordinal, math,
                                  cache_folder ? go_strdup(arena, cache_folder) : NULL };
    return (go_target){ &go_cuda_backend, profile, 1, options };
}

const char *go_cuda_math_name(const go_target *target)
{
    const go_cuda_options *options = go_cuda_options_of(target);
    return options->math && options->machine.tf32_gflops > 0 ? "tf32" : "float32";
}
