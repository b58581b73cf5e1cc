/* Depthwise convolution and pooling as kernels of their own. */
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/partition.h"
#include "backends/cpu/window/window.h"

enum {
    GROUP_CHANNELS = 32, /* Threads share out channels in pairs of cache lines. */
    BAND_KERNELS = 3,    /* A band is this many kernels high, or it would be mostly overlap. */
    MOST_WAVES = 2
};

typedef struct window_launch {
    const go_cpu_window *window;
    int64_t n_channels;
    go_cpu_grid grid;
} window_launch;

/* Images, each in bands of rows and groups of channels. Overlap costs less than an idle thread. */
static go_cpu_space space_of(const go_stage *stage, int threads)
{
    const go_window *window = (const go_window *)stage->attrs.at;
    const int64_t *dim = stage->domain.dim;
    const int64_t down = go_max(window->rank - 2, 0);
    const int64_t images = dim[0] * (down ? dim[2] : 1),
                  height = window->rank > 1 ? dim[2 + down] : 1,
                  groups = go_ceil_div(dim[1], GROUP_CHANNELS);
    const int64_t overlap =
        (window->kernel[down] - 1) * window->dilation[down] / window->stride[down];
    const int64_t least = go_min(BAND_KERNELS * overlap, images * height * groups / threads);
    return (go_cpu_space){ { [GO_BATCH] = { images, 1 },
                             [GO_ROWS] = { height, 1, least },
                             [GO_COLUMNS] = { groups, 1 } },
                           MOST_WAVES };
}

typedef struct question {
    const go_cpu_machine *machine;
    const go_stage *stage;
} question;

static go_cpu_fit count(const void *context, const go_cpu_grid *grid, go_cpu_work *work)
{
    const question *q = context;
    go_cpu_count_window(work, q->machine, q->stage, go_cpu_part_most(&grid->axis[GO_ROWS]));
    return GO_FITS;
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    if (body->n_stages > 1 || !go_cpu_window_fits(stage))
        return;
    const question q = { query->machine, stage };
    go_cpu_space space = space_of(stage, query->machine->threads);
    space.count = count;
    space.context = &q;
    const go_algorithm algorithm = { stage->anchor == GO_OP_CONV ? "depthwise" : "vector-pool" };
    go_cpu_offer_space(query, body, algorithm, &space, &(go_cpu_work){ 0 });
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    const go_cpu_space space = space_of(stage, setup->threads);
    window_launch *launch = GO_NEW(setup->arena, window_launch, 1);
    *launch = (window_launch){ go_cpu_window_new(setup, stage), stage->domain.dim[1],
                               go_cpu_grid_of(kernel, space.axis, setup->threads) };
    return launch;
}

static void run_task(const void *argument, const go_cpu_cell *cell, const go_cpu_worker *worker)
{
    const window_launch *launch = argument;
    const go_interval groups = cell->range[GO_COLUMNS];
    go_cpu_band band = { .image = cell->part[GO_BATCH],
                         .y = cell->range[GO_ROWS].first,
                         .n_rows = go_cpu_cell_size(cell, GO_ROWS),
                         .channel = groups.first * GROUP_CHANNELS };
    band.n_channels = go_min(groups.end * GROUP_CHANNELS, launch->n_channels) - band.channel;
    go_cpu_window_run(launch->window, &band, worker);
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const window_launch *launch = prepared;
    go_cpu_run_grid(caller, &launch->grid, NULL, run_task, launch);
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
