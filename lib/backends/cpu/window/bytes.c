/* A band is made a tile at a time, each tile a few vectors of channels at a time, and those row by
 * row, by byte_taps.h's loops. */
#include "backends/cpu/window/bytes.h"

#include <string.h>

#include "backends/cpu/gemm/micro/ahead.h"
#include "backends/cpu/gemm/micro/dot.h"
#include "backends/cpu/program/strided.h"
#include "backends/cpu/runtime/packing.h"
#include "backends/cpu/window/byte_taps.h"
#include "backends/cpu/window/side.h"

enum {
    CHANNEL_AXES = 1U << 1,
    MOST_VECTORS = 4,
    MOST_TAPS = 1 << 14, /* So that no sum wraps. */
    MOST_REACH = 1 << 10,
    MOST_SLAB_QUADS = 1 << 14,
    SLAB_BYTES = 16 << 10,         /* Aimed at, so that it stays in L1 with the sums. */
    TILE_BYTES = 128 << 10,        /* Of the input, which waits in L2 for the later channels. */
    LEAST_TILE_PIXELS = 128,       /* They share the start of a few vectors of channels. */
    HELD_PIXELS = 8 * GO_CPU_STRIP /* Whose results are finished together. */
};

typedef struct geometry {
    go_side z, y, x;
    int64_t channels, lanes, group, n_lines;
    bool convolves, wide;
    int64_t n_quads, n_words, pitch;
    int64_t tile_rows, tile_pixels, held_rows;
} geometry;

struct go_byte_window {
    const go_stage *stage;
    geometry g;
    const go_byte_tappers *tappers;
    const go_cpu_mover *mover;
    go_byte_taps taps;
    int64_t in_end; /* Past the last byte that the input's access reaches. */
    go_cpu_packed weights;
    go_requantiser requantiser;
    go_requantise_starter *start_requantising;
    go_requantise_runner *requantise;
    const go_cpu_program *program; /* NULL where nothing is left for it. */
    int64_t out_stride;            /* A pool's, if it has no program. */
    size_t lines_at, padding_at, weights_at, slab_at, held_at, floats_at;
};

static int64_t vector_bytes(const geometry *g)
{
    return g->lanes * GO_QUAD;
}

/* What the slab holds of one pixel. */
static int64_t slab_pixel_bytes(const geometry *g)
{
    return MOST_VECTORS * g->n_quads * (1 + g->wide) * vector_bytes(g);
}

static geometry geometry_of(const go_stage *stage, go_features features)
{
    const int64_t rank = go_window_of(stage)->rank;
    const go_isa isa = go_isa_of(features);
    geometry g = { go_side_of(stage, rank - 3), go_side_of(stage, rank - 2),
                   go_side_of(stage, rank - 1), stage->domain.dim[1],
                   go_isas[isa].lanes,          .convolves = stage->anchor == GO_OP_CONV };
    g.group = g.convolves ? stage->operand[1].type.dim[1] : 1;
    g.n_lines = g.z.kernel * g.y.kernel;
    g.wide = g.convolves && (!go_features_have(features, GO_DOT_FEATURE(isa)) ||
                             stage->operand[1].zero || stage->operand[1].type.dtype == GO_U8);
    g.n_quads = go_ceil_div(g.n_lines * g.group, GO_QUAD);
    g.n_words = g.wide ? 2 * g.n_quads - (g.n_lines * g.group % GO_QUAD == 1) : g.n_quads;

    const int64_t fitting = SLAB_BYTES / slab_pixel_bytes(&g) / g.x.stride;
    const int64_t most = go_within(go_max(fitting, go_side_reach(&g.x, 1)), 1, HELD_PIXELS);
    g.tile_pixels = GO_CPU_STRIP *
                    go_evenly(go_ceil_div(g.x.out, GO_CPU_STRIP), go_ceil_div(most, GO_CPU_STRIP));
    g.pitch = go_side_reach(&g.x, g.tile_pixels);
    const int64_t row_bytes = go_max(g.y.stride * g.x.in * g.channels, 1);
    g.tile_rows = go_max(TILE_BYTES / row_bytes, go_ceil_div(LEAST_TILE_PIXELS, g.x.out));
    g.held_rows = g.tile_pixels >= g.x.out ? HELD_PIXELS / g.x.out : 1;
    return g;
}

/* Whether a pool's results go straight to `out`. */
static bool stores_as_it_is(const go_stage *stage, int64_t *out_stride)
{
    return stage->n_instrs == 1 && go_cpu_is_rows(stage, &stage->out, CHANNEL_AXES, out_stride);
}

bool go_byte_window_fits(const go_stage *stage)
{
    const go_operand *x = &stage->operand[0];
    if ((stage->anchor != GO_OP_CONV && stage->anchor != GO_OP_MAX_POOL) ||
        !go_dtype_is_byte(x->type.dtype) || !go_type_count(&x->type) ||
        !go_window_is_plain(stage, MOST_REACH) || x->type.dim[1] != stage->domain.dim[1] ||
        (x->type.dim[1] > 1 && go_cpu_innermost(&x->access, 1).stride != 1))
        return false;
    const geometry g = geometry_of(stage, 0);
    if (g.n_lines * g.group * g.x.kernel > MOST_TAPS)
        return false;
    if (!g.convolves)
        return go_cpu_program_fits_without(stage, 1);
    go_requantiser requantiser;
    return (g.group == 1 || g.group == 4 || g.group == 8 || g.group == 16) &&
           go_side_reach(&g.x, HELD_PIXELS) * g.n_quads <= MOST_SLAB_QUADS &&
           go_requantiser_of(stage, CHANNEL_AXES, &requantiser);
}

/* The packed weights of one vector of channels. */
static int64_t filter_bytes(const geometry *g)
{
    return g->n_quads * g->x.kernel * vector_bytes(g);
}

static void pack_filters(const go_cpu_pack_job *job, int64_t vector)
{
    const geometry *g = job->context;
    const go_access *access = &job->operand->access;
    const uint8_t *base = job->base, flip = job->operand->type.dtype == GO_U8 ? 0x80 : 0;
    uint8_t *packed = (uint8_t *)job->packed + vector * filter_bytes(g);
    const int64_t n_lanes = go_min(g->channels - vector * g->lanes, g->lanes);
    int64_t filter[GO_MAX_LANES];
    for (int64_t lane = 0; lane < n_lanes; lane++)
        filter[lane] = access->offset + go_access_locate(access, 0, 1, vector * g->lanes + lane);
    memset(packed, 0, (size_t)filter_bytes(g));
    for (int64_t i = 0; i < g->group * g->n_lines * g->x.kernel; i++) {
        const int64_t from = go_access_locate(access, 1, access->rank, i), row = i / g->x.kernel;
        const int64_t place = row % g->n_lines * g->group + row / g->n_lines;
        uint8_t *to = packed + (place / GO_QUAD * g->x.kernel + i % g->x.kernel) * vector_bytes(g);
        for (int64_t lane = 0; lane < n_lanes; lane++)
            to[lane * GO_QUAD + place % GO_QUAD] = base[filter[lane] + from] ^ flip;
    }
}

static void prepare_convolution(go_cpu_setup *setup, go_byte_window *w, size_t *used)
{
    const geometry *g = &w->g;
    const int64_t vectors = go_ceil_div(g->channels, g->lanes), n_taps = g->n_words * g->x.kernel;
    const go_cpu_packing packing = { pack_filters, .n_packs = vectors, .param = { g->lanes },
                                     .size_bytes = (size_t)(vectors * filter_bytes(g)),
                                     .context = g };
    w->weights = go_cpu_pack(setup, &w->stage->operand[1], &packing);
    go_requantiser_of(w->stage, CHANNEL_AXES, &w->requantiser);
    go_requantiser_prepare(setup, &w->requantiser);
    w->start_requantising = GO_ISA_PICK(setup->isa, go_requantise_start);
    w->requantise = GO_ISA_PICK(setup->isa, go_requantise);
    if (!w->requantiser.complete)
        w->program = go_cpu_program_new(setup, w->stage, CHANNEL_AXES, w->requantiser.last);

    int64_t *tap_at = GO_NEW(setup->arena, int64_t, n_taps);
    for (int64_t i = 0; i < n_taps; i++)
        tap_at[i] =
            (i / g->x.kernel * g->pitch + i % g->x.kernel * g->x.dilation) * vector_bytes(g);
    w->taps.tap_at = tap_at;
    w->padding_at = go_scratch_take(used, vector_bytes(g), 1);
    w->weights_at = go_scratch_take(used, MOST_VECTORS * n_taps * vector_bytes(g) * g->wide, 1);
    w->slab_at = go_scratch_take(used, g->pitch * slab_pixel_bytes(g), 1);
}

const go_byte_window *go_byte_window_new(go_cpu_setup *setup, const go_stage *stage)
{
    const go_operand *x = &stage->operand[0];
    const geometry g = geometry_of(stage, setup->features);
    go_byte_window *w = GO_NEW(setup->arena, go_byte_window, 1);
    *w = (go_byte_window){ stage,
                           g,
                           GO_ISA_PICK(setup->isa, go_byte_tappers),
                           GO_ISA_PICK(setup->isa, go_cpu_mover),
                           { g.x.kernel, g.x.stride, g.x.dilation, g.x.in, g.n_lines,
                             .is_signed = x->type.dtype == GO_I8, .group = g.group, .wide = g.wide,
                             .n_quads = g.n_quads, .n_words = g.n_words, .pitch = g.pitch },
                           x->access.offset + 1 };
    for (int i = 0; i < x->access.first[x->access.rank]; i++)
        w->in_end += go_max((x->access.factor[i].size - 1) * x->access.factor[i].stride, 0);
    go_cpu_use_plain(setup, x);

    size_t used = 0;
    if (g.convolves)
        prepare_convolution(setup, w, &used);
    else if (!stores_as_it_is(stage, &w->out_stride))
        w->program = go_cpu_program_new(setup, stage, CHANNEL_AXES, 0);
    const int64_t held_bytes = (HELD_PIXELS + GO_CPU_STRIP) * MOST_VECTORS * vector_bytes(&g);
    w->lines_at = go_scratch_take(&used, g.n_lines + GO_QUAD, sizeof(go_byte_line));
    w->held_at = go_scratch_take(&used, held_bytes, 1);
    w->floats_at = go_scratch_take(&used, w->program ? held_bytes : 0, 1);
    setup->thread_bytes = (size_t)go_max((int64_t)setup->thread_bytes, (int64_t)used);
    return w;
}

/* Some channels of some rows of a band. */
typedef struct job {
    const go_byte_window *w;
    const go_cpu_worker *worker;
    go_byte_taps taps;
    go_byte_line *lines;
    const uint8_t *image; /* Its first channel. */
    int64_t front, pixel; /* The plane where its windows start; the number of its image's first. */
    int64_t channel;
    go_requantising requantising;
} job;

static void find_lines(job *j, int64_t row)
{
    const geometry *g = &j->w->g;
    go_byte_line *line = j->lines;
    for (int64_t i = 0, z = j->front; i < g->z.kernel; i++, z += g->z.dilation)
        for (int64_t k = 0, y = row * g->y.stride - g->y.before; k < g->y.kernel;
             k++, y += g->y.dilation)
            if (z >= 0 && z < g->z.in && y >= 0 && y < g->y.in)
                *line++ = (go_byte_line){ j->image + (z * g->z.in_stride + y * g->y.in_stride +
                                                      j->channel),
                                          g->x.in_stride };
            else if (g->convolves)
                *line++ = (go_byte_line){ j->taps.padding };
    j->taps.n_lines = line - j->lines;
}

/* The results that follow each other from `pixel` of the image on, as floats, go to the program. */
static void run_program(const job *j, int64_t pixel, int64_t count)
{
    const go_cpu_tile tile = { j->pixel + pixel,
                               count,
                               j->channel,
                               j->taps.n_channels,
                               go_scratch_at(j->worker, j->w->floats_at),
                               vector_bytes(&j->w->g) };
    go_cpu_program_run(j->w->program, &tile, j->worker);
}

static void convolve(job *j, int64_t y, int64_t n_rows, int64_t x, int64_t n_pixels)
{
    const go_byte_window *w = j->w;
    const geometry *g = &w->g;
    uint32_t *sums = go_scratch_at(j->worker, w->held_at);
    const int64_t row_words = n_pixels * ((j->taps.n_channels + g->lanes - 1) & -g->lanes);
    for (int64_t i = 0; i < n_rows; i++) {
        find_lines(j, y + i);
        w->tappers->convolve(&j->taps, x * g->x.stride - g->x.before, n_pixels,
                             sums + i * row_words);
    }
    const int64_t pixel = y * g->x.out + x;
    if (!w->program) {
        w->requantise(&j->requantising, pixel, n_rows * n_pixels, sums, NULL);
        return;
    }
    /* The residual is found from the tile's row, and the floats from its start. */
    go_requantising *r = &j->requantising;
    r->out = go_moved_bytes(go_scratch_at(j->worker, w->floats_at),
                            -pixel * r->out_stride * (int64_t)sizeof(float));
    w->requantise(r, pixel, n_rows * n_pixels, sums, NULL);
    run_program(j, pixel, n_rows * n_pixels);
}

static void pool(job *j, int64_t y, int64_t n_rows, int64_t x, int64_t n_pixels)
{
    const go_byte_window *w = j->w;
    const geometry *g = &w->g;
    const go_operand *out = &w->stage->out;
    const int64_t pixel = y * g->x.out + x, step = w->program ? vector_bytes(g) : w->out_stride;
    uint8_t *to = w->program ? go_scratch_at(j->worker, w->held_at)
                             : (uint8_t *)j->worker->base[out->buffer] +
                                   (out->access.offset + (j->pixel + pixel) * step + j->channel);
    for (int64_t i = 0; i < n_rows; i++) {
        find_lines(j, y + i);
        w->tappers->largest(&j->taps, x * g->x.stride - g->x.before, n_pixels,
                            to + i * n_pixels * step, step);
    }
    if (!w->program)
        return;
    w->mover->to_floats(&(go_cpu_block){ go_scratch_at(j->worker, w->floats_at), step, 1 },
                        &(go_cpu_block){ to, step, 1 }, n_rows * n_pixels, j->taps.n_channels,
                        w->stage->operand[0].type.dtype);
    run_program(j, pixel, n_rows * n_pixels);
}

static void run_channels(job *j, int64_t first_row, int64_t end_row)
{
    const go_byte_window *w = j->w;
    const geometry *g = &w->g;
    if (g->convolves) {
        const go_cpu_tile tile = { j->pixel,
                                   0,
                                   j->channel,
                                   j->taps.n_channels,
                                   .out =
                                       w->program ? go_scratch_at(j->worker, w->floats_at) : NULL,
                                   .out_stride = vector_bytes(g) };
        w->start_requantising(&j->requantising, &w->requantiser, &tile, j->worker);
        j->taps.weights = (const char *)go_cpu_packed_at(j->worker, w->weights) +
                          j->channel / g->lanes * filter_bytes(g);
        w->tappers->start(&j->taps, &j->requantising);
    }
    for (int64_t y = first_row; y < end_row; y += g->held_rows)
        for (int64_t x = 0; x < g->x.out; x += g->tile_pixels)
            (g->convolves ? convolve : pool)(j, y, go_min(end_row - y, g->held_rows), x,
                                             go_min(g->x.out - x, g->tile_pixels));
}

void go_byte_window_run(const go_byte_window *w, const go_cpu_band *band,
                        const go_cpu_worker *worker)
{
    const geometry *g = &w->g;
    const go_operand *x = &w->stage->operand[0];
    const uint8_t *base = worker->base[x->buffer];
    job j; /* The requantising is large, and set before it is read. */
    j.w = w;
    j.worker = worker;
    j.taps = w->taps;
    j.taps.lines = j.lines = go_scratch_at(worker, w->lines_at);
    j.taps.end = base + w->in_end;
    j.image =
        base + (x->access.offset + go_cpu_run_at(&x->access, 0, band->image / g->z.out).offset);
    j.front = band->image % g->z.out * g->z.stride - g->z.before;
    j.pixel = band->image * g->y.out * g->x.out;
    if (g->convolves) {
        j.taps.padding = memset(go_scratch_at(worker, w->padding_at),
                                go_zero_byte(w->stage, worker), (size_t)vector_bytes(g));
        j.taps.wide_weights = go_scratch_at(worker, w->weights_at);
        j.taps.slab = go_scratch_at(worker, w->slab_at);
        for (int i = 0; i < GO_QUAD; i++)
            j.lines[g->n_lines + i] = (go_byte_line){ j.taps.padding };
    }
    const int64_t at_once = g->convolves || w->program ? vector_bytes(g) : band->n_channels;
    const int64_t end_row = band->y + band->n_rows, end = band->channel + band->n_channels;
    const int64_t rows = go_evenly(band->n_rows, g->tile_rows);
    for (int64_t y = band->y; y < end_row; y += rows)
        for (j.channel = band->channel; j.channel < end; j.channel += at_once) {
            j.taps.n_channels = go_min(end - j.channel, at_once);
            run_channels(&j, y, go_min(y + rows, end_row));
        }
}

static void count_packing(go_cpu_work *work, const go_cpu_machine *machine, const geometry *g,
                          const go_operand *operand)
{
    const int64_t vectors = go_ceil_div(g->channels, g->lanes);
    const double bytes = (double)(vectors * filter_bytes(g));
    go_cpu_work step = { .read_bytes = bytes, .written_bytes = bytes, .n_tasks = vectors };
    step.count[GO_TERM_SCALAR] = 2 * bytes;
    go_cpu_count_packing(work, machine, operand, step);
}

void go_count_byte_window(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                          int64_t band_rows)
{
    const geometry g = geometry_of(stage, machine->features);
    const double images = (double)(stage->domain.dim[0] * g.z.out), rows = images * (double)g.y.out;
    const double vectors = (double)go_ceil_div(g.channels, g.lanes),
                 turns = (double)go_ceil_div(g.channels, vector_bytes(&g));
    const double across = (double)go_ceil_div(g.x.out, g.tile_pixels);
    const int64_t held = go_min(g.held_rows, band_rows) * go_min(g.x.out, g.tile_pixels);
    double *count = work->count;
    count[GO_TERM_BYTE_ROW] += rows * across * turns;
    if (!g.convolves) {
        int64_t out_stride;
        count[GO_TERM_BYTE_MAXIMUM] +=
            rows * (double)g.x.out * turns * (double)(g.n_lines * (g.x.kernel + 1) + GO_QUAD);
        if (stores_as_it_is(stage, &out_stride))
            return;
        count[GO_TERM_COPY] += rows * (double)g.x.out * vectors;
        go_cpu_count_program(work, machine, stage, CHANNEL_AXES, 0, held, vector_bytes(&g));
        return;
    }
    const int64_t tile_rows = go_evenly(go_min(band_rows, g.y.out), g.tile_rows);
    const double filled =
        (double)(g.x.out * g.x.stride) + across * (double)(go_side_reach(&g.x, 1) - g.x.stride);
    const double results = rows * (double)go_round_up(g.x.out, GO_CPU_STRIP) * vectors;
    count[GO_TERM_PASS] += images * (double)go_ceil_div(g.y.out, tile_rows) * turns;
    count[GO_TERM_QUAD] +=
        rows * filled * turns * MOST_VECTORS * (double)(g.n_quads * (1 + g.wide));
    count[g.wide ? GO_TERM_WIDE_TAP : GO_TERM_BYTE_TAP] +=
        results * (double)(g.n_words * g.x.kernel + 1);
    go_requantiser requantiser;
    go_requantiser_of(stage, CHANNEL_AXES, &requantiser);
    go_count_requantising(work, &requantiser, machine->lanes, rows * (double)g.x.out * vectors);
    if (!requantiser.complete)
        go_cpu_count_program(work, machine, stage, CHANNEL_AXES, requantiser.last, held,
                             vector_bytes(&g));
    if (!stage->operand[1].constant)
        count_packing(work, machine, &g, &stage->operand[1]);
}
