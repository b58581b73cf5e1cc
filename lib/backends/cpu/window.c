/* A band of results is made tile by tile. For each vector of channels, the pixels that a tile needs
 * are copied into a slab, and taps.h's loops do the rest. */
#include "backends/cpu/window.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/lower.h"
#include "backends/cpu/strided.h"
#include "backends/cpu/taps.h"
#include "backends/cpu/weights.h"

enum {
    CHANNEL_AXES = 1U << 1,
    MOST_STRIPS = 4,       /* Across a tile. */
    SLAB_BYTES = 28 << 10, /* Aimed at, so that it stays in L1. */
    MOST_SLAB_PIXELS = 1 << 16,
    EPILOGUE_CHANNELS = 64 /* A program gets this many at once. */
};

/* One spatial axis. A window of rank 1 has a single row. */
typedef struct side {
    int64_t in, out, kernel, stride, dilation, before, after;
    int64_t in_stride;
} side;

typedef struct geometry {
    side y, x;
    int64_t channels, channel_stride;
    int64_t tile_rows, tile_pixels; /* The latter is whole strips. */
} geometry;

struct go_cpu_window {
    const go_stage *stage;
    geometry g;
    int64_t lanes;
    go_cpu_head head;
    const go_cpu_program *program; /* What follows the head. */
    const go_cpu_tappers *tappers;
    const go_cpu_mover *mover;
    go_cpu_taps_function *function;
    const float *weights, *row_scale, *pixel_scale;
    int64_t slab_at, results_at; /* In the slots, after the program's. */
};

static const go_window *window_of(const go_stage *stage)
{
    return (const go_window *)stage->attrs.at;
}

static side side_of(const go_stage *stage, int64_t i)
{
    if (i < 0)
        return (side){ 1, 1, 1, 1, 1 };
    const go_window *w = window_of(stage);
    const go_operand *x = &stage->operand[0];
    return (side){ x->type.dim[2 + i], stage->domain.dim[2 + i],
                   w->kernel[i],       w->stride[i],
                   w->dilation[i],     w->pad_before[i],
                   w->pad_after[i],    go_cpu_innermost(&x->access, 2 + (int)i).stride };
}

/* The inputs that `count` neighbouring results span. */
static int64_t reach(const side *s, int64_t count)
{
    return (count - 1) * s->stride + (s->kernel - 1) * s->dilation + 1;
}

static int64_t evenly(int64_t count, int64_t most)
{
    return go_ceil_div(count, go_ceil_div(count, most));
}

static geometry geometry_of(const go_stage *stage, int64_t lanes)
{
    const int64_t rank = window_of(stage)->rank;
    geometry g = { side_of(stage, rank - 2), side_of(stage, rank - 1), stage->domain.dim[1],
                   go_cpu_innermost(&stage->operand[0].access, 1).stride };
    const int64_t most_strips = g.y.out > 1 ? go_max(MOST_STRIPS / g.x.stride, 1) : 8 * MOST_STRIPS;
    g.tile_pixels = GO_CPU_STRIP * evenly(go_ceil_div(g.x.out, GO_CPU_STRIP), most_strips);
    const int64_t rows = SLAB_BYTES / (reach(&g.x, g.tile_pixels) * lanes * (int64_t)sizeof(float));
    const int64_t fitting = (rows - reach(&g.y, 1)) / g.y.stride + 1;
    g.tile_rows = evenly(g.y.out, go_max(fitting, go_min(g.y.kernel, GO_CPU_STRIP)));
    return g;
}

bool go_cpu_window_fits(const go_stage *stage)
{
    if (stage->anchor != GO_OP_CONV && stage->anchor != GO_OP_MAX_POOL &&
        stage->anchor != GO_OP_AVG_POOL)
        return false;
    const go_window *w = window_of(stage);
    const go_operand *x = &stage->operand[0];
    if (stage->anchor == GO_OP_CONV &&
        (w->groups != x->type.dim[1] || w->groups != stage->domain.dim[1] ||
         !stage->operand[1].constant))
        return false;
    if (w->rank < 1 || w->rank > 2 || !go_type_count(&stage->domain) || !go_cpu_program_fits(stage))
        return false;
    for (int axis = 1; axis < x->access.rank; axis++)
        if (x->access.first[axis + 1] - x->access.first[axis] > 1)
            return false;
    for (int i = 0; i < w->rank; i++)
        if (go_max(go_max(w->kernel[i], w->stride[i]), w->dilation[i]) > MOST_SLAB_PIXELS)
            return false;
    const geometry g = geometry_of(stage, go_isas[GO_ISA_C].lanes);
    return reach(&g.y, g.tile_rows) <= MOST_SLAB_PIXELS / reach(&g.x, g.tile_pixels);
}

static go_cpu_head head_of(const go_stage *stage)
{
    const go_cpu_head head = go_cpu_head_of(stage, CHANNEL_AXES);
    return head.residual < 0 ? head : (go_cpu_head){ -1, -1, .low = -INFINITY, .high = INFINITY };
}

/* For each vector of channels, a vector for each tap. */
static void pack(const go_cpu_packing *packing, const go_operand *operand, const void *base,
                 void *packed)
{
    const go_access *access = &operand->access;
    const int64_t lanes = packing->param[0], n_taps = go_cpu_extent(&operand->type, ~1U);
    memset(packed, 0, packing->size_bytes);
    for (int64_t tap = 0; tap < n_taps; tap++) {
        const int64_t tap_at = access->offset + go_access_locate(access, 1, access->rank, tap);
        for (int64_t c = 0; c < operand->type.dim[0]; c++) {
            const int64_t at = tap_at + go_cpu_run_at(access, 0, c).offset;
            memcpy((float *)packed + (c / lanes * n_taps + tap) * lanes + c % lanes,
                   (const char *)base + at * (int64_t)sizeof(float), sizeof(float));
        }
    }
}

/* For each result along one side, 1 over the taps that count in its average. */
static const float *scales(go_arena *arena, const side *s, bool count_pad)
{
    float *scale = GO_NEW(arena, float, s->out + GO_CPU_STRIP);
    const int64_t first = count_pad ? -s->before : 0, end = s->in + (count_pad ? s->after : 0);
    for (int64_t i = 0; i < s->out; i++) {
        int count = 0;
        for (int64_t k = 0; k < s->kernel; k++) {
            const int64_t at = i * s->stride - s->before + k * s->dilation;
            count += at >= first && at < end;
        }
        scale[i] = count ? 1.0F / (float)count : NAN;
    }
    return scale;
}

static void prepare_taps(go_cpu_setup *setup, go_cpu_window *w)
{
    const go_stage *stage = w->stage;
    const geometry *g = &w->g;
    if (stage->anchor == GO_OP_CONV) {
        const int64_t floats = go_round_up(g->channels, w->lanes) * g->y.kernel * g->x.kernel;
        const go_cpu_packing packing = { pack, { w->lanes }, (size_t)floats * sizeof(float) };
        w->weights = go_cpu_load_packed(setup->loader, &stage->operand[1], &packing);
        w->function = w->tappers->convolve;
    } else if (stage->anchor == GO_OP_AVG_POOL) {
        w->row_scale = scales(setup->arena, &g->y, window_of(stage)->count_pad);
        w->pixel_scale = scales(setup->arena, &g->x, window_of(stage)->count_pad);
        w->function = w->tappers->average;
    } else {
        w->function = w->tappers->largest;
    }
}

const go_cpu_window *go_cpu_window_new(go_cpu_setup *setup, const go_stage *stage)
{
    go_cpu_window *w = GO_NEW(setup->arena, go_cpu_window, 1);
    *w = (go_cpu_window){ stage,
                          geometry_of(stage, setup->lanes),
                          setup->lanes,
                          head_of(stage),
                          .tappers = GO_ISA_PICK(setup->isa, go_cpu_tappers),
                          .mover = GO_ISA_PICK(setup->isa, go_cpu_mover) };
    prepare_taps(setup, w);
    go_cpu_use_plain(setup, &stage->operand[0]);
    if (w->head.bias >= 0)
        go_cpu_use_plain(setup, &stage->operand[w->head.bias]);

    const geometry *g = &w->g;
    const int64_t others_bytes = (int64_t)setup->slot_bytes;
    setup->slot_bytes = 0;
    w->program = go_cpu_program_new(setup, stage, CHANNEL_AXES, w->head.last);
    w->slab_at = go_round_up((int64_t)(setup->slot_bytes / sizeof(float)), GO_MAX_LANES);
    w->results_at =
        w->slab_at + reach(&g->y, g->tile_rows) * reach(&g->x, g->tile_pixels) * w->lanes;
    const int64_t end = w->results_at + g->tile_rows * g->tile_pixels * EPILOGUE_CHANNELS;
    setup->slot_bytes = (size_t)go_max(others_bytes, end * (int64_t)sizeof(float));
    return w;
}

/* One tile of a band, on its way through the channels. */
typedef struct tile {
    int64_t y, x;
    go_cpu_taps taps;
    go_cpu_patch patch;
    const float *in; /* The band's first channel of the patch's first pixel. */
    int64_t channel_stride;
} tile;

static void find_input(const go_cpu_window *w, const go_cpu_band *band, const go_cpu_worker *worker,
                       int64_t y, int64_t x, tile *t)
{
    const geometry *g = &w->g;
    if (band->in) {
        t->patch.pixel_stride = band->in_stride;
        t->patch.row_stride = band->in_stride * g->x.in;
        t->channel_stride = 1;
        t->in = band->in + (y - band->in_y) * t->patch.row_stride + x * band->in_stride;
        return;
    }
    const go_operand *operand = &w->stage->operand[0];
    t->patch.pixel_stride = g->x.in_stride;
    t->patch.row_stride = g->y.in_stride;
    t->channel_stride = g->channel_stride;
    t->in = go_cpu_floats(worker, operand) +
            (go_cpu_run_at(&operand->access, 0, band->image).offset + y * g->y.in_stride +
             x * g->x.in_stride + band->channel * g->channel_stride);
}

/* Writes the padding, which then serves every channel, and settles where the rest comes from. */
static void open_slab(const go_cpu_window *w, const go_cpu_band *band, const go_cpu_worker *worker,
                      tile *t)
{
    const geometry *g = &w->g;
    const int64_t top = t->y * g->y.stride - g->y.before, left = t->x * g->x.stride - g->x.before;
    const int64_t height = reach(&g->y, t->taps.n_rows);
    const int64_t width = reach(&g->x, go_round_up(t->taps.n_pixels, GO_CPU_STRIP));
    const int64_t y = go_max(top, 0), x = go_max(left, 0);
    float *slab = worker->slots + w->slab_at;
    t->taps.slab = slab;
    t->taps.slab_row = width * w->lanes;
    t->patch = (go_cpu_patch){ .slab_row = t->taps.slab_row,
                               .n_rows = go_min(top + height, g->y.in) - y,
                               .n_pixels = go_min(left + width, g->x.in) - x };
    float padding = w->stage->anchor == GO_OP_MAX_POOL ? -INFINITY : 0;
    if (t->patch.n_rows < height || t->patch.n_pixels < width)
        w->mover->copy(&(go_cpu_block){ slab, 0, 1 }, &(go_cpu_block){ &padding }, 1,
                       height * t->taps.slab_row, sizeof(float));
    if (t->patch.n_rows <= 0 || t->patch.n_pixels <= 0)
        return;
    t->patch.to = slab + (y - top) * t->taps.slab_row + (x - left) * w->lanes;
    find_input(w, band, worker, y, x, t);
}

static void fill_slab(const go_cpu_window *w, tile *t, int64_t from_channel)
{
    go_cpu_patch *p = &t->patch;
    if (!p->to)
        return;
    p->from = t->in + from_channel * t->channel_stride;
    p->n_channels = t->taps.n_channels;
    if (t->channel_stride == 1) {
        w->tappers->load(p);
        return;
    }
    for (int64_t y = 0; y < p->n_rows; y++) {
        const go_cpu_block from = { (float *)p->from + y * p->row_stride, p->pixel_stride,
                                    t->channel_stride };
        w->mover->copy(&(go_cpu_block){ p->to + y * p->slab_row, w->lanes, 1 }, &from, p->n_pixels,
                       p->n_channels, sizeof(float));
    }
}

/* Computes the band's channels from `first` up to `end` into `out`, as far as the head goes. */
static void run_channels(const go_cpu_window *w, const go_cpu_band *band,
                         const go_cpu_worker *worker, tile *t, int64_t first, int64_t end,
                         float *out)
{
    go_cpu_taps *taps = &t->taps;
    for (int64_t c = first; c < end; c += w->lanes) {
        const int64_t channel = band->channel + c;
        taps->n_channels = go_min(end - c, w->lanes);
        taps->out = out + (c - first);
        if (w->weights)
            taps->weights = w->weights + channel * taps->kernel[0] * taps->kernel[1];
        if (w->head.bias >= 0)
            taps->bias = go_cpu_floats(worker, &w->stage->operand[w->head.bias]) + channel;
        fill_slab(w, t, c);
        w->function(taps);
    }
}

static void run_tile(const go_cpu_window *w, const go_cpu_band *band, const go_cpu_worker *worker,
                     tile *t)
{
    go_cpu_taps *taps = &t->taps;
    const int64_t width = w->g.x.out, pixel = (band->image * w->g.y.out + t->y) * width + t->x;
    float *out =
        band->out ? band->out + ((t->y - band->y) * width + t->x) * band->out_stride : NULL;
    open_slab(w, band, worker, t);
    if (out ? w->head.last == w->stage->n_instrs - 1 : w->head.complete) {
        taps->out_pixel = out ? band->out_stride : w->head.out_stride;
        taps->out_row = taps->out_pixel * width;
        if (!out)
            out = go_cpu_floats(worker, &w->stage->out) + pixel * taps->out_pixel + band->channel;
        run_channels(w, band, worker, t, 0, band->n_channels, out);
        return;
    }
    float *results = worker->slots + w->results_at;
    taps->out_pixel = EPILOGUE_CHANNELS;
    taps->out_row = taps->out_pixel * taps->n_pixels;
    const int64_t rows_at_once = taps->n_pixels == width ? taps->n_rows : 1;
    for (int64_t c = 0; c < band->n_channels; c += EPILOGUE_CHANNELS) {
        const int64_t end = go_min(c + EPILOGUE_CHANNELS, band->n_channels);
        run_channels(w, band, worker, t, c, end, results);
        for (int64_t y = 0; y < taps->n_rows; y += rows_at_once) {
            const go_cpu_tile piece = { pixel + y * width,
                                        rows_at_once * taps->n_pixels,
                                        band->channel + c,
                                        end - c,
                                        results + y * taps->out_row,
                                        EPILOGUE_CHANNELS,
                                        out ? out + y * width * band->out_stride + c : NULL,
                                        band->out_stride };
            go_cpu_program_run(w->program, &piece, worker);
        }
    }
}

void go_cpu_window_run(const go_cpu_window *window, const go_cpu_band *band,
                       const go_cpu_worker *worker)
{
    const geometry *g = &window->g;
    tile t = { .taps = { { g->y.kernel, g->x.kernel },
                         { g->y.stride, g->x.stride },
                         { g->y.dilation, g->x.dilation },
                         .low = window->head.low,
                         .high = window->head.high } };
    const int64_t end = band->y + band->n_rows;
    for (t.y = band->y; t.y < end; t.y += t.taps.n_rows) {
        t.taps.n_rows = evenly(end - t.y, g->tile_rows);
        for (t.x = 0; t.x < g->x.out; t.x += g->tile_pixels) {
            t.taps.n_pixels = go_min(g->x.out - t.x, g->tile_pixels);
            if (window->row_scale) {
                t.taps.row_scale = window->row_scale + t.y;
                t.taps.pixel_scale = window->pixel_scale + t.x;
            }
            run_tile(window, band, worker, &t);
        }
    }
}

void go_cpu_count_window(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                         int64_t band_rows)
{
    const geometry g = geometry_of(stage, machine->lanes);
    const int64_t rows = evenly(go_min(band_rows, g.y.out), g.tile_rows);
    const double planes = (double)(stage->domain.dim[0] * go_ceil_div(g.channels, machine->lanes));
    const double tiles =
        planes * (double)(go_ceil_div(g.y.out, rows) * go_ceil_div(g.x.out, g.tile_pixels));
    const double results = planes * (double)(g.y.out * go_round_up(g.x.out, GO_CPU_STRIP));
    const double slab_rows = tiles * (double)go_min(reach(&g.y, rows), g.y.in);
    const int64_t slab_width = go_min(reach(&g.x, g.tile_pixels), g.x.in);
    const double loads = slab_rows * (double)slab_width;

    double *count = work->count;
    count[stage->anchor == GO_OP_CONV ? GO_TERM_DEPTHWISE_TAP : GO_TERM_POOL_TAP] +=
        results * (double)(g.y.kernel * g.x.kernel);
    count[GO_TERM_WINDOW_RESULT] += results;
    count[GO_TERM_WINDOW_TILE] += tiles;
    if (g.channel_stride == 1 || stage->operand[0].buffer == GO_HANDED_ON) {
        count[GO_TERM_WINDOW_LOAD] += loads;
    } else if (g.x.in_stride == 1) {
        count[GO_TERM_TRANSPOSE] += slab_rows * (double)go_round_up(slab_width, machine->lanes);
        count[GO_TERM_STEP] += slab_rows;
    } else {
        count[GO_TERM_SCALAR] += loads * (double)go_min(machine->lanes, g.channels);
    }
    const go_cpu_head head = head_of(stage);
    if (!head.complete)
        go_cpu_count_program(work, machine, stage, CHANNEL_AXES, head.last,
                             g.tile_pixels >= g.x.out ? rows * g.x.out : g.tile_pixels,
                             EPILOGUE_CHANNELS);
}
