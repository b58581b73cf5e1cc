#include "backends/cpu/winograd/integer.h"

#include <string.h>

#include "backends/cpu/gemm/micro/bytes.h"
#include "backends/cpu/runtime/packing.h"
#include "backends/cpu/winograd/tiles.h"

enum { SIZE = GO_WHOLE_SIZE, SIDE = GO_WHOLE_SIDE, MOST_BLOCK_TILES = 144 };

bool go_integer_shape_of(const go_stage *stage, go_features features, go_integer_shape *s)
{
    go_product *p = &s->product;
    if (stage->domain.rank != 4 || !go_has_tiles(stage, features, p) || go_is_dilated(p) ||
        !go_product_use(p, GO_MICRO_widened_bytes))
        return false;
    const bool has_zeros = go_needs_row_sums(&p->shape);
    if (has_zeros && p->channels % 2) /* The weights that fill up a pair would not be 0. */
        return false;
    go_gemm_shape shape = p->shape;
    shape.taps = 9;
    shape.depth = p->b.run = p->channels;
    s->gemm = go_gemm_of(p->micro, &shape, GO_WHOLE_VECTORS, p->b.k);
    s->tiles = go_tile_count(p, SIZE);
    s->mr = GO_WHOLE_ROWS(go_isas[go_isa_of(features)].registers);
    s->vector_bytes = (int64_t)p->micro->lanes * GO_WORD_BYTES;
    const int64_t each = 2L * p->micro->lanes;
    s->channel_vectors = go_ceil_div(p->channels, each);
    s->passes = go_ceil_div(s->channel_vectors, GO_WHOLE_CHANNELS / (1 + has_zeros) / each);
    s->fused = features & (go_isa_of(features) == GO_ISA_AVX512 ? GO_AVX512_VNNI : GO_AVX_VNNI);
    return true;
}

go_cpu_space go_integer_space_of(const go_integer_shape *s)
{
    return (go_cpu_space){ { [GO_ROWS] = { s->tiles, 1, .ladder = { MOST_BLOCK_TILES, 4, 0.75 } },
                             [GO_COLUMNS] = { s->gemm.panels.count, 1, .ladder = { 1, 1 } } } };
}

/* So that the points do not fight over one set of a cache. */
static int64_t in_odd_lines(int64_t size_bytes)
{
    return (go_ceil_div(size_bytes, GO_CACHE_LINE_BYTES) | 1) * GO_CACHE_LINE_BYTES;
}

go_integer_room go_integer_room_for(const go_integer_shape *s, int64_t block_tiles)
{
    const int64_t pass_bytes = go_ceil_div(s->channel_vectors, s->passes) * s->vector_bytes;
    const int64_t panel_bytes = GO_WHOLE_VECTORS * s->vector_bytes;
    go_integer_room room = { in_odd_lines(block_tiles * pass_bytes),
                             in_odd_lines(pass_bytes / GO_WORD_BYTES * panel_bytes) };
    room.inputs = s->passes * GO_WHOLE_POINTS * room.input_point;
    room.weights = SIDE * room.weight_point;
    room.products = block_tiles * GO_WHOLE_POINTS * panel_bytes;
    room.sums = block_tiles * SIZE * SIZE * panel_bytes;
    return room;
}

typedef struct prepared {
    const go_stage *stage;
    go_integer_shape shape;
    go_integer_room room;
    go_cpu_grid grid;
    go_epilogue epilogue;
    const go_whole_steps *steps;
    go_requantise_runner *requantise;
    go_cpu_packed bytes;
    size_t memo_at, padding_at, inputs_at, weights_at, products_at, sums_at, floats_at;
} prepared;

typedef struct memo {
    go_ahead ahead;
    int64_t block; /* The one whose inputs are in scratch. */
} memo;

static int64_t columns_of(const go_panels *panels, int64_t panel)
{
    return go_min(go_panel_width(panels, panel), panels->columns - go_panel_start(panels, panel));
}

static void pack_panel(const go_cpu_pack_job *job, int64_t panel)
{
    const go_integer_shape *s = job->context;
    s->gemm.micro->pack_b(&s->product.b, job->base, job->operand->access.offset,
                          go_panel_start(&s->gemm.panels, panel),
                          columns_of(&s->gemm.panels, panel),
                          go_moved_bytes(job->packed, go_gemm_rows_at(&s->gemm, 0, panel)));
}

static void sum_columns(const go_cpu_pack_job *job, int64_t index)
{
    const go_integer_shape *s = job->context;
    (void)index;
    s->gemm.micro->finish_b(&s->gemm, job->packed, job->scratch);
}

const void *go_integer_winograd_prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    prepared *w = GO_NEW(setup->arena, prepared, 1);
    const go_stage *stage = w->stage = kernel->stage[0];
    const go_integer_shape *s = &w->shape;
    GO_REQUIRE(go_integer_shape_of(stage, setup->features, &w->shape),
               "the plan's algorithm does not fit its kernel");
    const go_cpu_space space = go_integer_space_of(s);
    w->grid = go_cpu_grid_of(kernel, space.axis, setup->threads);
    go_cpu_division *rows = &w->grid.axis[GO_ROWS];
    rows->parts = go_max(rows->parts, go_ceil_div(s->tiles, MOST_BLOCK_TILES));
    w->room = go_integer_room_for(s, go_cpu_part_most(rows));
    w->steps = GO_ISA_PICK(setup->isa, go_whole_steps_4);
    w->requantise = GO_ISA_PICK(setup->isa, go_requantise);
    w->epilogue = go_epilogue_of_integers(setup, stage, s->product.column_axes);
    go_cpu_use_plain(setup, &stage->operand[0]);
    const go_cpu_packing packing = { pack_panel,           sum_columns,
                                     s->gemm.panels.count, 1,
                                     { setup->lanes },     .size_bytes = (size_t)s->gemm.b_bytes,
                                     .context = s };
    w->bytes = go_cpu_pack(setup, &stage->operand[1], &packing);

    size_t used = 0;
    w->memo_at = go_scratch_take(&used, 1, sizeof(memo));
    w->padding_at = go_scratch_take(&used, s->product.channels, 1);
    w->inputs_at = go_scratch_take(&used, w->room.inputs, 1);
    w->weights_at = go_scratch_take(&used, w->room.weights, 1);
    w->products_at = go_scratch_take(&used, w->room.products, 1);
    w->sums_at = go_scratch_take(&used, w->room.sums, 1);
    w->floats_at = go_scratch_take(&used, w->epilogue.program ? w->room.sums / SIZE : 0, 1);
    if (setup->thread_bytes < used)
        setup->thread_bytes = used;
    return w;
}

/* One task. */
typedef struct job {
    const prepared *w;
    const go_cpu_worker *worker;
    go_interval tiles;
    go_tile_groups groups;
    go_ahead *ahead;
} job;

static go_interval channels_of(const go_integer_shape *s, int64_t pass)
{
    const int64_t each = s->vector_bytes / 2;
    return (go_interval){ go_cut(s->channel_vectors, s->passes, pass) * each,
                          go_min(go_cut(s->channel_vectors, s->passes, pass + 1) * each,
                                 s->product.channels) };
}

static char *inputs_of(const job *j, int64_t pass, int64_t point)
{
    return (char *)go_scratch_at(j->worker, j->w->inputs_at) +
           (pass * GO_WHOLE_POINTS + point) * j->w->room.input_point;
}

static const char *first_input(const job *j)
{
    const go_operand *in = &j->w->stage->operand[0];
    return go_moved_bytes(j->worker->base[in->buffer], in->access.offset);
}

/* What makes an input unsigned. */
static uint8_t flip_of(const prepared *w)
{
    return w->shape.product.shape.a == GO_I8 ? 0x80 : 0;
}

static void transform_inputs(const job *j, int64_t pass)
{
    const prepared *w = j->w;
    const go_integer_shape *s = &w->shape;
    const go_interval channels = channels_of(s, pass);
    const int64_t count = channels.end - channels.first;
    const void *in = first_input(j), *padding = go_scratch_at(j->worker, w->padding_at);
    go_corner at = go_corner_of(&s->product, SIZE, j->tiles.first);
    char *to = inputs_of(j, pass, 0);
    for (int64_t group = 0; group < j->groups.count; group++) {
        const int64_t tiles = go_group_tiles(j->groups, group);
        for (int64_t i = 0; i < tiles; i++, go_corner_move_on(&s->product, SIZE, &at)) {
            const void *pixel[GO_WHOLE_POINTS];
            go_tile_pixels(&s->product, SIZE, at, 0, in, padding, pixel);
            w->steps->input(pixel, channels.first, count, flip_of(w), to + i * s->vector_bytes,
                            tiles * s->vector_bytes, w->room.input_point);
        }
        to += tiles * go_round_up(2 * count, s->vector_bytes);
    }
}

/* While a block multiplies, the lines of the result that it starts are fetched, and the lines of
 * the input that the next block starts. */
static void aim(const job *j)
{
    const prepared *w = j->w;
    const go_product *p = &w->shape.product;
    const int64_t after = go_min(2 * j->tiles.end - j->tiles.first, w->shape.tiles);
    const int64_t row = go_row_after_tile(p, SIZE, j->tiles.first),
                  next = go_row_after_tile(p, SIZE, j->tiles.end),
                  end = go_row_after_tile(p, SIZE, after);
    *j->ahead = (go_ahead){ .passes_left = SIDE * w->shape.passes * w->shape.gemm.panels.count };
    if (w->grid.axis[GO_ROWS].parts >= w->grid.team && w->epilogue.out_stride <= p->columns &&
        w->epilogue.registers.residual_stride <= p->columns) {
        const go_epilogue_places places = go_epilogue_places_of(&w->epilogue, j->worker);
        go_epilogue_aim(&places, row, next - row, j->ahead);
    }
    if (end > next && p->axis[1].step <= 2 * p->channels) {
        int64_t first, last;
        go_product_reach(p, next, end - next, &first, &last);
        j->ahead->span[GO_AHEAD_IN] = go_span_of_bytes(first_input(j), first, last - first);
    }
}

static void multiply(const job *j, int64_t panel, const int8_t *zeros, int64_t pass)
{
    const prepared *w = j->w;
    const go_integer_shape *s = &w->shape;
    const go_gemm *gemm = &s->gemm;
    const go_interval channels = channels_of(s, pass);
    const int64_t width = go_panel_width(&gemm->panels, panel);
    const char *packed = go_cpu_packed_at(j->worker, w->bytes);
    const char *bytes = packed + go_gemm_rows_at(gemm, 0, panel) + channels.first * width;
    const int64_t next = (panel + 1) % gemm->panels.count, start = go_gemm_panel_at(gemm, 0, next);
    const int64_t share =
        go_ceil_div(go_gemm_panel_at(gemm, 0, next + 1) - start, SIDE * s->passes);
    char *weights = go_scratch_at(j->worker, w->weights_at);
    go_point_row row = { j->groups,
                         go_ceil_div(channels.end - channels.first, 2),
                         .weights = weights,
                         .input_bytes = w->room.input_point,
                         .weight_bytes = w->room.weight_point,
                         .products = go_scratch_at(j->worker, w->products_at),
                         .fused = s->fused };
    for (int64_t y = 0; y < SIDE; y++) {
        w->steps->weights(y, bytes, zeros, go_round_up(s->product.channels, 2) * width, row.pairs,
                          width / gemm->panels.lanes, weights, row.weight_bytes);
        j->ahead->span[GO_AHEAD_B] =
            go_span_of_bytes(packed, start + (pass * SIDE + y) * share, share);
        row.inputs = inputs_of(j, pass, SIDE * y);
        w->steps->multiply(&row, j->ahead);
        row.products += SIDE * s->vector_bytes * GO_WHOLE_VECTORS;
    }
}

/* The sums are of inputs less the middle of their type, and the true ones less their zero point. */
static void start_requantising(const job *j, int64_t panel, go_cpu_tile *tile, go_requantising *r)
{
    const prepared *w = j->w;
    const go_gemm *gemm = &w->shape.gemm;
    tile->column = go_panel_start(&gemm->panels, panel);
    tile->n_columns = columns_of(&gemm->panels, panel);
    w->epilogue.start_requantising(r, w->epilogue.requantiser, tile, j->worker);
    const uint32_t *column_sums =
        go_moved_bytes(go_cpu_packed_at(j->worker, w->bytes), go_gemm_panel_at(gemm, 0, panel));
    const uint32_t excess = 128U - (go_zero_byte(w->stage, j->worker) ^ flip_of(w));
    for (int64_t i = 0; i < tile->n_columns; i++)
        r->offset[i] += excess * (column_sums[i] - r->b_zero[i] * (uint32_t)gemm->k);
}

/* The weights' zero points, as a step of the panel. */
static void find_zeros(const job *j, int64_t panel, int8_t *zeros)
{
    go_cpu_tile tile = { 0 };
    go_requantising r;
    start_requantising(j, panel, &tile, &r);
    for (int64_t i = 0; i < 2 * tile.n_columns; i++)
        zeros[i] = (int8_t)r.b_zero[i / 2];
}

/* Finishes some rows in a run. Without a program, `r` is for all rows. */
static void finish(const job *j, int64_t panel, go_requantising *r, int64_t row, int64_t n_rows,
                   const void *sums)
{
    const prepared *w = j->w;
    if (!w->epilogue.program) {
        w->requantise(r, row, n_rows, sums, NULL);
        return;
    }
    go_cpu_tile tile = { row, n_rows, .out = go_scratch_at(j->worker, w->floats_at),
                         .out_stride = go_panel_width(&w->shape.gemm.panels, panel) };
    start_requantising(j, panel, &tile, r);
    w->requantise(r, 0, n_rows, sums, NULL);
    const go_cpu_tile floats = {
        row, n_rows, tile.column, tile.n_columns, tile.out, tile.out_stride
    };
    go_cpu_program_run(w->epilogue.program, &floats, j->worker);
}

/* It goes by tiles that lie side by side. */
static void transform_outputs(const job *j, int64_t panel, int64_t pass)
{
    const prepared *w = j->w;
    const go_integer_shape *s = &w->shape;
    const go_product *p = &s->product;
    const int64_t vectors = go_panel_width(&s->gemm.panels, panel) / s->gemm.panels.lanes;
    const int64_t across_bytes = SIZE * vectors * s->vector_bytes;
    const bool last = pass + 1 == s->passes;
    go_requantising r;
    if (last && !w->epilogue.program)
        start_requantising(j, panel, &(go_cpu_tile){ 0 }, &r);
    const char *products = go_scratch_at(j->worker, w->products_at);
    char *sums = go_scratch_at(j->worker, w->sums_at);
    for (int64_t tile = j->tiles.first, count; tile < j->tiles.end; tile += count) {
        const go_corner at = go_corner_of(p, SIZE, tile);
        const int64_t pixels = go_min((j->tiles.end - tile) * SIZE, p->axis[1].out - at.x);
        count = go_ceil_div(pixels, SIZE);
        for (int64_t i = 0; i < count; i++) {
            w->steps->output(products, vectors, pass > 0, sums + i * across_bytes,
                             count * across_bytes);
            products += s->vector_bytes * GO_WHOLE_POINTS * GO_WHOLE_VECTORS;
        }
        for (int64_t y = 0; last && y < go_min(SIZE, p->axis[0].out - at.y); y++)
            finish(j, panel, &r, go_corner_row(p, at) + y * p->axis[1].out, pixels,
                   sums + y * count * across_bytes);
        if (s->passes > 1)
            sums += SIZE * count * across_bytes;
    }
}

static void begin(const void *argument, const go_cpu_worker *worker)
{
    const prepared *w = argument;
    *(memo *)go_scratch_at(worker, w->memo_at) = (memo){ .block = -1 };
    memset(go_scratch_at(worker, w->padding_at), go_zero_byte(w->stage, worker),
           (size_t)w->shape.product.channels);
}

static void run_task(const void *argument, const go_cpu_cell *cell, const go_cpu_worker *worker)
{
    const prepared *w = argument;
    memo *m = go_scratch_at(worker, w->memo_at);
    const int64_t tiles = go_cpu_cell_size(cell, GO_ROWS), groups = go_ceil_div(tiles, w->shape.mr);
    const job j = {
        w, worker, cell->range[GO_ROWS], { groups, tiles / groups, tiles % groups }, &m->ahead
    };
    if (m->block != cell->part[GO_ROWS]) {
        m->block = cell->part[GO_ROWS];
        for (int64_t pass = 0; pass < w->shape.passes; pass++)
            transform_inputs(&j, pass);
        aim(&j);
    }
    const go_interval panels = cell->range[GO_COLUMNS];
    int8_t zeros[2 * GO_WHOLE_VECTORS * GO_MAX_LANES] = { 0 };
    for (int64_t panel = panels.first; panel < panels.end; panel++) {
        if (go_needs_row_sums(&w->shape.gemm.shape))
            find_zeros(&j, panel, zeros);
        for (int64_t pass = 0; pass < w->shape.passes; pass++) {
            multiply(&j, panel, zeros, pass);
            transform_outputs(&j, panel, pass);
        }
    }
}

void go_integer_winograd_run(const void *argument, const go_cpu_worker *caller)
{
    const prepared *w = argument;
    go_cpu_run_grid(caller, &w->grid, begin, run_task, w);
}
