/* Depthwise convolution and pooling as kernels of their own. */
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/threads.h"
#include "backends/cpu/window/window.h"

enum {
    PARAM_TASKS,
    GROUP_CHANNELS = 32, /* Threads share out channels in pairs of cache lines. */
    BAND_KERNELS = 3     /* A band is this many kernels high, or it would be mostly overlap. */
};

/* Each image is cut into bands of rows, and only then into groups of channels: the kernels before
 * and after tend to share out rows, and a thread then finds its own rows in its cache. */
typedef struct cutting {
    int64_t n_images, height, n_channels;
    int64_t n_bands, n_groups;
} cutting;

typedef struct window_launch {
    const go_cpu_window *window;
    cutting cut;
} window_launch;

static cutting cut_into(const go_stage *stage, int64_t n_tasks)
{
    const go_window *window = (const go_window *)stage->attrs.at;
    const int64_t *dim = stage->domain.dim;
    const int64_t down = go_max(window->rank - 2, 0);
    cutting c = { dim[0] * (down ? dim[2] : 1), window->rank > 1 ? dim[2 + down] : 1, dim[1] };
    const int64_t pieces = go_ceil_div(n_tasks, c.n_images);
    const int64_t overlap =
        (window->kernel[down] - 1) * window->dilation[down] / window->stride[down];
    const int64_t most_groups = go_ceil_div(c.n_channels, GROUP_CHANNELS);
    c.n_bands = go_min(pieces, go_max(c.height / go_max(BAND_KERNELS * overlap, 1), 1));
    while (pieces % c.n_bands && pieces / c.n_bands < most_groups)
        c.n_bands--;
    c.n_groups = go_min(go_ceil_div(pieces, c.n_bands), most_groups);
    return c;
}

static int64_t n_tasks_of(const cutting *c)
{
    return c->n_images * c->n_bands * c->n_groups;
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    if (body->n_stages > 1 || !go_cpu_window_fits(stage))
        return;
    const int threads = query->machine->threads;
    const cutting usual = cut_into(stage, threads > 1 ? 2 * threads : 1);
    const cutting finest = cut_into(stage, INT32_MAX);
    go_cpu_work work = { 0 };
    go_cpu_count_window(&work, query->machine, stage, go_ceil_div(usual.height, usual.n_bands));
    const go_algorithm algorithm = { stage->anchor == GO_OP_CONV ? "depthwise" : "vector-pool" };
    go_cpu_accept_split(query, body, algorithm, &work, go_min(n_tasks_of(&finest), 2L * threads));
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    window_launch *launch = GO_NEW(setup->arena, window_launch, 1);
    launch->window = go_cpu_window_new(setup, kernel->stage[0]);
    launch->cut =
        cut_into(kernel->stage[0],
                 go_cpu_brief_tasks(setup, kernel, kernel->algorithm[0].param[PARAM_TASKS]));
    return launch;
}

static void run_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const window_launch *launch = argument;
    const cutting *c = &launch->cut;
    const int64_t group = index % c->n_groups, rows = index / c->n_groups % c->n_bands;
    const int64_t units = go_ceil_div(c->n_channels, GROUP_CHANNELS);
    const int64_t end = go_share(units, c->n_groups, group + 1) * GROUP_CHANNELS;
    go_cpu_band band = { .image = index / c->n_groups / c->n_bands,
                         .y = go_share(c->height, c->n_bands, rows),
                         .channel = go_share(units, c->n_groups, group) * GROUP_CHANNELS };
    band.n_rows = go_share(c->height, c->n_bands, rows + 1) - band.y;
    band.n_channels = go_min(end, c->n_channels) - band.channel;
    go_cpu_window_run(launch->window, &band, worker);
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const window_launch *launch = prepared;
    go_cpu_parallel(caller, n_tasks_of(&launch->cut), run_task, launch);
}

static bool probe(go_body *body, int index)
{
    static const struct {
        go_op op;
        int64_t channels, side, kernel, stride;
    } probes[] = {
        { GO_OP_CONV, 160, 24, 3, 1 },    { GO_OP_CONV, 320, 16, 7, 1 },
        { GO_OP_MAX_POOL, 48, 96, 3, 2 }, { GO_OP_CONV, 80, 96, 3, 2 },
        { GO_OP_CONV, 800, 8, 3, 1 },     { GO_OP_AVG_POOL, 192, 40, 2, 2 },
        { GO_OP_CONV, 112, 64, 3, 1 },    { GO_OP_CONV, 96, 48, 7, 1 },
        { GO_OP_CONV, 400, 20, 5, 2 },    { GO_OP_MAX_POOL, 256, 20, 5, 1 },
        { GO_OP_CONV, 768, 12, 7, 1 },
    };
    if (index >= GO_COUNT(probes))
        return false;
    const int64_t c = probes[index].channels, side = probes[index].side, k = probes[index].kernel;
    const bool convolves = probes[index].op == GO_OP_CONV;
    const go_window window =
        go_body_window(k, probes[index].stride, (k - 1) / 2, convolves ? c : 1);
    const go_operand in[] = { go_body_input(body, GO_SHAPE(1, c, side, side), GO_CHANNELS_LAST),
                              go_body_weight(body, GO_SHAPE(c, 1, k, k)) };
    go_body_anchor(body, probes[index].op, GO_ATTRS_OF(&window), in, convolves ? 2 : 1);
    go_body_store(body, GO_CHANNELS_LAST);
    return true;
}

const go_cpu_family go_cpu_window_family = { offer, prepare, run, probe };
