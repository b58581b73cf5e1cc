/* Pricing Winograd's algorithm along one axis. */
#include <math.h>

#include "backends/cpu/runtime/body.h"
#include "backends/cpu/winograd/winograd_1d.h"

enum { MOST_SCRATCH_FLOATS = 1 << 22, MOST_TILES = 48 };

static double scratch_floats(const go_winograd_1d_shape *s, const go_winograd_1d_cut *cut)
{
    return GO_1D_POINTS * (double)cut->point_stride +
           (double)(s->down.kernel * cut->pixels) * (double)s->product.channels +
           2 * GO_1D_POINTS * GO_MAX_PANEL_COLUMNS * (double)(cut->round_rows + s->across.dilation);
}

static void count(const go_cpu_machine *machine, const go_winograd_1d_shape *s,
                  const go_winograd_1d_cut *cut, go_cpu_work *work)
{
    work->n_tasks = s->images * cut->bands * cut->spans;
    const double tasks = (double)work->n_tasks, rounds = tasks * (double)cut->rounds;
    const double rows = (double)s->images * (double)s->down.out * (double)s->tiles;
    const double lines = tasks * (double)cut->in_lines;
    const double copied = lines * (double)cut->pixels * (double)s->product.channels;
    const int64_t vectors = go_ceil_div(s->run / s->chunks, machine->lanes) * s->chunks;
    s->gemm.micro->count(work, machine, &s->gemm, rows / rounds, GO_1D_POINTS * rounds, 1);
    if (s->product.channel_step == 1)
        work->count[GO_TERM_COPY] += copied / machine->lanes;
    else
        work->count[GO_TERM_SCALAR] += copied;
    work->count[GO_TERM_COPY_RUN] += 3 * lines;
    work->count[GO_TERM_WINOGRAD_LINE] += GO_1D_POINTS * (lines * (double)(cut->tiles * vectors) +
                                                          rows * (double)s->gemm.panels.vectors);
    work->count[GO_TERM_POINTER] += rows * (double)(4 + s->gemm.panels.count);

    const double weight_bytes = GO_1D_POINTS * (double)s->depth *
                                (double)(s->gemm.panels.vectors * s->gemm.panels.lanes) *
                                sizeof(float);
    const double input_bytes = GO_1D_POINTS * (double)cut->point_stride * sizeof(float);
    const double users = fmin(tasks, machine->threads);
    work->weight_bytes +=
        weight_bytes * users - (double)s->product.b.k * (double)s->product.columns * sizeof(float);
    work->reread_bytes[go_max(go_cpu_level_of(machine, 2 * weight_bytes / machine->threads),
                              GO_L3)] +=
        weight_bytes * (rounds - users) * go_l2_missed(machine, weight_bytes + input_bytes);
    work->count[GO_TERM_WINOGRAD_SPILL] += go_l2_missed(machine, 1.5 * input_bytes) * input_bytes *
                                           tasks * (double)(1 + s->gemm.panels.count) /
                                           GO_CACHE_LINE_BYTES;
    work->count[GO_TERM_COLD_LINE] += copied * sizeof(float) / GO_CACHE_LINE_BYTES;
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    const go_cpu_machine *machine = query->machine;
    go_winograd_1d_shape s;
    if (body->n_stages != 1 || query->request->plain ||
        !go_winograd_1d_shape_of(stage, machine->features, &s) || stage->operand[1].patterned ||
        s.product.b.k < GO_GUARD_LEAST_DEPTH || !go_cpu_program_fits(stage) ||
        go_max(s.tiles, s.down.out) > INT32_MAX)
        return;
    go_cpu_work common = { 0 }, best = { 0 };
    go_cpu_count_stage(&common, stage);
    go_count_epilogue(&common, machine, stage, s.product.column_axes,
                      go_min(s.across.out, MOST_TILES * s.size), go_panel_start(&s.gemm.panels, 1));
    go_kernel kernel = *body;
    double best_ns = INFINITY;
    for (int64_t tiles = MOST_TILES; tiles >= MOST_TILES / 4; tiles /= 2) {
        for (int64_t lines = 16; lines >= 1; lines /= 2) {
            const int64_t bands = go_ceil_div(s.down.out, lines),
                          spans = go_ceil_div(s.tiles, tiles);
            const go_winograd_1d_cut cut =
                bands > 1 || spans == 1
                    ? go_winograd_1d_cut_of(&s, go_round_up(bands, machine->threads), spans)
                    : go_winograd_1d_cut_of(&s, 1, go_round_up(spans, machine->threads));
            go_cpu_work work = common;
            count(machine, &s, &cut, &work);
            const double cost_ns = go_cpu_cost_ns(query, &work), floats = scratch_floats(&s, &cut);
            if (cost_ns >= best_ns || floats > MOST_SCRATCH_FLOATS)
                continue;
            best_ns = cost_ns;
            best = work;
            kernel.algorithm[0] =
                (go_algorithm){ .name = "winograd-1d",
                                .param = { (int)cut.bands, (int)cut.spans },
                                .changes_rounding = true,
                                .may_overwrite = go_epilogue_may_overwrite(stage) };
            kernel.scratch_bytes = (size_t)floats * sizeof(float) * (size_t)machine->threads;
        }
    }
    if (isfinite(best_ns))
        go_cpu_accept(query, &kernel, &best);
}

static bool probe(go_body *body, int index)
{
    static const struct {
        int64_t side, channels, columns, kernel, stride;
    } shapes[] = { { 128, 3, 48, 7, 2 }, { 32, 32, 64, 5, 1 } };
    if (index >= GO_COUNT(shapes))
        return false;
    const int64_t side = shapes[index].side, channels = shapes[index].channels;
    const int64_t kernel = shapes[index].kernel;
    const go_window window = go_body_window(kernel, shapes[index].stride, kernel / 2, 1);
    const go_operand in[] = {
        go_body_input(body, GO_SHAPE(1, channels, side, side), GO_CHANNELS_LAST),
        go_body_weight(body, GO_SHAPE(shapes[index].columns, channels, kernel, kernel))
    };
    go_body_unary(body, GO_OP_RELU, go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2));
    go_body_store(body, GO_CHANNELS_LAST);
    return true;
}

const go_cpu_family go_cpu_winograd_1d_family = { offer, go_winograd_1d_prepare, go_winograd_1d_run,
                                                  probe };
