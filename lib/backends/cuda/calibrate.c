/* Measures a GPU. Copies give the bandwidths. Then small graphs are planned, every kernel that is
 * offered for their steps is timed, and each family's two coefficients are fitted to those times.
 */
#include <math.h>

#include "backends/cuda/cuda.h"
#include "backends/cuda/machine.h"
#include "base/clock.h"
#include "base/number.h"
#include "rewrite/search.h"

#define REPEATS 32 /* Of a kernel in one graph, so that the graph's own launch hardly counts. */
#define TRIES 7

/* Sums for a least-squares line through (modelled, measured), weighted to relative error. */
typedef struct line_fit {
    double w, x, y, xx, xy;
} line_fit;

typedef struct bench {
    go_target target; /* Its coefficients are neutral, so a price is what the model says. */
    go_weights *weights;
    go_runner *runner;
    double overhead_ns; /* Of a run that does nothing. */
    const go_plan *plan;
    go_arena *arena; /* The probe's. */
    GO_VEC(go_kernel) offered;
    line_fit fit[GO_CUDA_N_FITS];
} bench;

static go_type floats(go_attrs shape)
{
    go_type type = { GO_F32, shape.count };
    for (int axis = 0; axis < shape.count; axis++)
        type.dim[axis] = shape.at[axis];
    return type;
}

static go_id input(go_graph *graph, go_attrs shape)
{
    const go_type type = floats(shape);
    return go_input(graph, &type);
}

static go_id weight(go_graph *graph, go_attrs shape)
{
    const go_type type = floats(shape);
    go_tensor value = go_tensor_new(graph->arena, &type);
    go_tensor_randomise(&value, (uint64_t)graph->nodes.count);
    return go_const_borrowed(graph, &type, value.data, false);
}

static go_id conv(go_graph *graph, go_id x, int64_t filters, int64_t side, int64_t groups)
{
    const int64_t channels = go_type_of(graph, x)->dim[1], pad = side / 2;
    const go_window window = { 2,        groups,       { side, side }, { 1, 1 },
                               { 1, 1 }, { pad, pad }, { pad, pad } };
    const go_id in[] = { x, weight(graph, GO_ATTRS(filters, channels / groups, side, side)) };
    const go_id sum =
        go_binary(graph, GO_OP_ADD, go_emit(graph, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2),
                  weight(graph, GO_ATTRS(filters, 1, 1)));
    return go_unary(graph, GO_OP_RELU, sum);
}

static go_id softmax(go_graph *graph, go_id x)
{
    const uint32_t last = 1U << (go_type_of(graph, x)->rank - 1);
    const go_id largest = go_reduce(graph, GO_OP_REDUCE_MAX, x, last);
    const go_id e = go_unary(graph, GO_OP_EXP, go_binary(graph, GO_OP_SUB, x, largest));
    return go_binary(graph, GO_OP_DIV, e, go_reduce(graph, GO_OP_REDUCE_SUM, e, last));
}

/* Each probe's work grows with `size`. */
static void probe_images(go_graph *graph, int64_t size)
{
    const go_window pool = { 2, 1, { 2, 2 }, { 2, 2 }, { 1, 1 } };
    go_id x = conv(graph, input(graph, GO_ATTRS(size, 128, 30, 30)), 128, 3, 1);
    x = conv(graph, conv(graph, x, 128, 5, 128), 192, 1, 1);
    x = go_emit(graph, GO_OP_MAX_POOL, GO_ATTRS_OF(&pool), &x, 1);
    go_output(graph, conv(graph, conv(graph, x, 192, 3, 1), 64, 1, 1));
}

static void probe_tokens(go_graph *graph, int64_t size)
{
    const go_id x = input(graph, GO_ATTRS(size * 96, 640));
    const go_id wide = go_binary(graph, GO_OP_MATMUL, x, weight(graph, GO_ATTRS(640, 1920)));
    go_output(graph, go_binary(graph, GO_OP_MATMUL, softmax(graph, wide),
                               weight(graph, GO_ATTRS(1920, 640))));
    const go_id y = input(graph, GO_ATTRS(size * 96, 2560));
    go_output(graph, go_transpose(graph, y, (const int64_t[]){ 1, 0 }));
    go_output(graph, go_unary(graph, GO_OP_SIGMOID, y));
    go_output(graph, go_emit(graph, GO_OP_TOP_K, GO_ATTRS(1, 3, true), &y, 1));
}

static void probe_attention(go_graph *graph, int64_t size)
{
    const go_id q = input(graph, GO_ATTRS(size * 6, 160, 64));
    const go_id k = go_transpose(graph, input(graph, GO_ATTRS(size * 6, 160, 64)),
                                 (const int64_t[]){ 0, 2, 1 });
    const go_id v = input(graph, GO_ATTRS(size * 6, 160, 64));
    const go_id mixed =
        go_binary(graph, GO_OP_MATMUL, softmax(graph, go_binary(graph, GO_OP_MATMUL, q, k)), v);
    go_output(graph, go_emit(graph, GO_OP_TOP_K, GO_ATTRS(2, 1, true), &mixed, 1));
}

static void probe_negation(go_graph *graph, int64_t size)
{
    go_output(graph, go_unary(graph, GO_OP_NEG, input(graph, GO_ATTRS(size))));
}

/* A probe is fused as far as it can be, so that no family goes unmeasured for being guessed dear.
 */
static double fewest_launches(void *user, const go_kernel *kernel)
{
    (void)user;
    return kernel->price.cost_ns + 1e7;
}

/* The same graph as a model in float16 gives. */
static go_graph *in_halves(go_arena *arena, const go_graph *graph)
{
    go_graph *halves = go_graph_new(arena);
    go_id *copies = GO_NEW(arena, go_id, graph->nodes.count);
    for (go_id id = 0; id < graph->nodes.count; id++)
        copies[id] = GO_NONE;
    for (int i = 0; i < graph->inputs.count; i++) {
        go_type type = *go_type_of(graph, graph->inputs.at[i]);
        type.dtype = GO_F16;
        copies[graph->inputs.at[i]] = go_cast(halves, go_input(halves, &type), GO_F32);
    }
    for (int i = 0; i < graph->outputs.count; i++)
        go_output(halves, go_graph_copy(halves, graph, graph->outputs.at[i], copies));
    for (go_id id = 0; id < halves->nodes.count; id++)
        if (go_type_of(halves, id)->dtype == GO_F32)
            halves->nodes.at[id]->encoding = GO_F16;
    return halves;
}

typedef void probe_maker(go_graph *graph, int64_t size);

static void plan_probe(go_arena *arena, bench *b, probe_maker *probe, int64_t size, bool halves)
{
    go_graph *graph = go_graph_new(arena);
    probe(graph, size);
    const go_search *search = go_search_run(arena, halves ? in_halves(arena, graph) : graph,
                                            &b->target, &(go_search_options){ 0 });
    b->plan = go_search_plan_at(arena, search, fewest_launches, NULL);
}

/* A plan of some kernels, each `repeats` times. The probe's inputs and outputs become arena
 * buffers, so that nothing is copied. */
static const go_executable *compile(go_arena *arena, const bench *b, const go_kernel *kernels,
                                    int count, int repeats)
{
    go_plan *plan = GO_NEW(arena, go_plan, 1);
    plan->constants = b->plan->constants;
    plan->arena_bytes = (size_t)go_round_up((int64_t)b->plan->arena_bytes, GO_CACHE_LINE_BYTES);
    for (int i = 0; i < b->plan->buffers.count; i++) {
        go_buffer buffer = b->plan->buffers.at[i];
        if (buffer.kind == GO_BUFFER_INPUT || buffer.kind == GO_BUFFER_OUTPUT) {
            buffer = (go_buffer){ GO_BUFFER_ARENA, 0, plan->arena_bytes, buffer.size_bytes };
            plan->arena_bytes +=
                (size_t)go_round_up((int64_t)buffer.size_bytes, GO_CACHE_LINE_BYTES);
        }
        GO_PUSH(arena, &plan->buffers, buffer);
    }
    for (int i = 0; i < count * repeats; i++)
        GO_PUSH(arena, &plan->steps, (go_step){ .kernel = kernels[i / repeats] });
    return go_cuda_backend.compile(arena, &b->target, plan, b->weights);
}

/* The least time of a run that repeats `kernel`. */
static double run_ns(const bench *b, const go_kernel *kernel, int repeats)
{
    go_arena *arena = go_arena_new();
    const go_executable *executable = compile(arena, b, kernel, 1, repeats);
    double least_ns = INFINITY;
    for (int i = 0; i <= TRIES; i++) {
        const double start_ns = go_now_ns();
        go_cuda_backend.run(b->runner, executable, NULL, NULL, 0, repeats, NULL);
        least_ns = fmin(least_ns, go_now_ns() - start_ns);
    }
    go_arena_free(arena);
    return least_ns;
}

static double kernel_ns(const bench *b, const go_kernel *kernel)
{
    return fmax(1, (run_ns(b, kernel, REPEATS) - b->overhead_ns) / REPEATS);
}

static double negation_ns(bench *b, double size_bytes)
{
    go_arena *arena = go_arena_new();
    plan_probe(arena, b, probe_negation, go_round_up((int64_t)size_bytes / 8, 4), false);
    const go_kernel *kernel = &b->plan->steps.at[0].kernel;
    if (b->overhead_ns == 0) {
        const double once_ns = run_ns(b, kernel, 1), often_ns = run_ns(b, kernel, 1 + 4 * REPEATS);
        b->overhead_ns = fmax(1, once_ns - (often_ns - once_ns) / (4 * REPEATS));
    }
    const double ns = kernel_ns(b, kernel);
    go_arena_free(arena);
    return ns;
}

static void measure_memory(bench *b, go_cuda_machine *machine)
{
    const double launch_ns = negation_ns(b, 1024);
    const double near_bytes = machine->l2_bytes / 3, far_bytes = 8 * machine->l2_bytes;
    /* Where the copy is too short to show beside the launch, the estimate stays. */
    const double near_ns = negation_ns(b, near_bytes) - launch_ns;
    const double far_ns = negation_ns(b, far_bytes) - launch_ns;
    if (far_ns > launch_ns / 4)
        machine->memory_gbps = far_bytes / far_ns;
    if (near_ns > launch_ns / 4)
        machine->l2_gbps = fmax(machine->memory_gbps, near_bytes / near_ns);
}

static void keep_offer(const go_request *request, const go_kernel *kernel)
{
    bench *b = request->user;
    if (!kernel->algorithm[0].general)
        GO_PUSH(b->arena, &b->offered, *kernel);
}

static void sample(bench *b, const go_kernel *kernel)
{
    const double x = kernel->price.cost_ns, y = kernel_ns(b, kernel), w = 1 / (y * y);
    line_fit *fit = &b->fit[go_cuda_fit_of(kernel)];
    *fit = (line_fit){ fit->w + w, fit->x + w * x, fit->y + w * y, fit->xx + w * x * x,
                       fit->xy + w * x * y };
}

static void sample_probe(bench *b, probe_maker *probe, int64_t size, bool halves)
{
    b->arena = go_arena_new();
    b->offered = (__typeof__(b->offered)){ 0 };
    plan_probe(b->arena, b, probe, size, halves);
    /* A repeated kernel finds its weights in the cache, so it is priced so. */
    const go_request request = { .target = &b->target, .accept = keep_offer, .user = b };
    for (int i = 0; i < b->plan->steps.count; i++)
        go_cuda_backend.offer(&request, &b->plan->steps.at[i].kernel);
    /* Together they compile on all the cores. */
    if (go_cuda_options_of(&b->target)->cache_folder)
        compile(b->arena, b, b->offered.at, b->offered.count, 1);
    for (int i = 0; i < b->offered.count; i++)
        sample(b, &b->offered.at[i]);
    go_arena_free(b->arena);
}

/* Where the samples do not give a rising line that starts above 0, only the scale is fitted. With
 * no samples it is 0, which records that. */
static void solve(const line_fit *fit, double *fixed_ns, double *scale)
{
    const double spread = fit->w * fit->xx - fit->x * fit->x;
    const double slope = (fit->w * fit->xy - fit->x * fit->y) / spread;
    const double intercept = (fit->y - slope * fit->x) / fit->w;
    if (spread > 1e-6 * fit->w * fit->xx && slope > 0 && intercept > 0) {
        *fixed_ns = intercept;
        *scale = slope;
    } else if (fit->w == 0) {
        *scale = 0;
    } else {
        *fixed_ns = fmin(*fixed_ns, fit->y / fit->w / 2);
        *scale = fmax(0.05, (fit->xy - *fixed_ns * fit->x) / fit->xx);
    }
}

const go_profile *go_cuda_calibrate(go_arena *arena, int ordinal, const char *cache_folder)
{
    static probe_maker *const probes[] = { probe_images, probe_tokens, probe_attention };
    static const int sizes[] = { 1, 4, 24 };
    go_arena *scratch = go_arena_new();
    const go_profile *estimate = go_cuda_device_profile(scratch, ordinal);
    go_cuda_machine machine = go_cuda_machine_of(estimate);
    bench b = { .target =
                    go_cuda_target(scratch, estimate, ordinal, GO_CUDA_AT_HAND, cache_folder) };
    b.weights = go_cuda_backend.new_weights(scratch, &b.target);
    b.runner = go_cuda_backend.new_runner(scratch, &b.target, NULL);
    measure_memory(&b, &machine);

    go_cuda_machine *neutral = &((go_cuda_options *)b.target.user)->machine;
    *neutral = machine;
    for (int fit = 0; fit < GO_CUDA_N_FITS; fit++) {
        neutral->fixed_ns[fit] = 0;
        neutral->scale[fit] = 1;
    }
    const int count = GO_COUNT(probes) * GO_COUNT(sizes);
    for (int i = 0; i < 2 * count; i++) {
        go_progress("calibrating", 0.5 * i / count);
        sample_probe(&b, probes[i % count / GO_COUNT(sizes)], sizes[i % GO_COUNT(sizes)],
                     i >= count);
    }
    for (int fit = 0; fit < GO_CUDA_N_FITS; fit++)
        if (fit != GO_CUDA_HOST)
            solve(&b.fit[fit], &machine.fixed_ns[fit], &machine.scale[fit]);
    go_profile *profile = go_cuda_profile_of(arena, &machine, estimate->processor, estimate->isa);
    profile->grade = GO_PROFILE_FULL;
    go_arena_free(scratch);
    return profile;
}
