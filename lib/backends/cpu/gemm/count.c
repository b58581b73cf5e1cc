/* The work of the direct algorithm, in the terms that prices are made of. */
#include <math.h>

#include "backends/cpu/gemm/contraction.h"

enum {
    FEW_ROWS = 4,
    MOST_SUM_STEPS = 512, /* Longer runs of one sum lose digits. */
    LEAST_SUMS_IN_FLIGHT = 8,
    ROW_VECTORS = 8, /* Finding a row's scale takes as long as packing this many. */
};

go_algorithm go_tiling_algorithm(const go_stage *stage, const go_product *product, go_tiling tiling)
{
    const char *name = product->multiplier == GO_PAIRED                             ? "paired"
                       : product->multiplier == GO_LANEWISE                         ? "grouped"
                       : product->gather == GO_GATHER_STAGED                        ? "staged"
                       : product->rows <= FEW_ROWS && stage->anchor == GO_OP_MATMUL ? "few-rows"
                                                                                    : "direct";
    return (go_algorithm){ .name = name,
                           .param = { tiling.vectors, tiling.block_rows, tiling.chunk_panels,
                                      tiling.sum_steps, product->multiplier },
                           .changes_rounding = product->multiplier == GO_PAIRED,
                           .may_overwrite = go_finish_may_overwrite(stage) };
}

go_tiling go_tiling_of(const go_algorithm *algorithm)
{
    const int *param = algorithm->param;
    return (go_tiling){ param[0], param[1], param[2], param[3], param[4] };
}

/* Two stretches of B, the one in use and the one on its way, share L2 with a block of A. Paired
 * tiles have so few rows that theirs must stay in L1. */
int go_sum_steps(const go_cpu_machine *machine, const go_product *product, int vectors)
{
    const double row_bytes = (double)vectors * machine->lanes * sizeof(float);
    if (product->multiplier == GO_PAIRED)
        return (int)go_within((int64_t)(0.6 * machine->cache_bytes[GO_L1] / row_bytes), 32, 1024);
    const int64_t most =
        go_within((int64_t)(machine->cache_bytes[GO_L2] / 6 / row_bytes), 64, MOST_SUM_STEPS);
    return (int)go_min(product->b.depth, most);
}

double go_l2_missed(const go_cpu_machine *machine, double bytes)
{
    return fmin(fmax(bytes / machine->cache_bytes[GO_L2] - 0.7, 0), 1);
}

double go_first_stretch_bytes(const go_cpu_machine *machine, const go_product *product)
{
    const int vectors = go_product_most_vectors(product, machine->isa);
    return (double)go_sum_steps(machine, product, vectors) *
           (double)go_min(product->columns, vectors * machine->lanes) * sizeof(float);
}

static void count_panel(go_cpu_work *work, const go_cpu_machine *machine, int64_t vectors,
                        double rows, double taps, double steps, double count)
{
    const int most_rows = GO_TILE_ROWS(go_isas[machine->isa].registers, vectors);
    const double tiles = ceil(rows / most_rows), tile_rows = rows / tiles,
                 sums = tile_rows * (double)vectors;
    /* In the time of one multiply-add: a step's loads, B's way from L2, and the adder's latency. */
    const double needed =
        fmax(fmax(1.5 * (tile_rows + (double)vectors), 5 * (double)vectors), LEAST_SUMS_IN_FLIGHT);
    work->count[GO_TERM_FMA] += count * tiles * steps * sums;
    work->count[GO_TERM_STARVED] += count * tiles * steps * fmax(needed - sums, 0);
    work->count[GO_TERM_TILE_SUM] += count * tiles * sums;
    work->count[GO_TERM_TAP_ROW] += count * rows * taps;
    work->count[GO_TERM_STRIP] += count;
}

void go_count_strips(go_cpu_work *work, const go_cpu_machine *machine, const go_panels *panels,
                     double rows, double taps, double steps, double count)
{
    const int64_t narrow = panels->vectors / panels->count,
                  n_wide = panels->vectors % panels->count;
    count_panel(work, machine, narrow, rows, taps, steps, count * (double)(panels->count - n_wide));
    if (n_wide)
        count_panel(work, machine, narrow + 1, rows, taps, steps, count * (double)n_wide);
}

void go_count_paired(go_cpu_work *work, const go_cpu_machine *machine, const go_panels *panels,
                     const go_pairing *pairing, double rows, double count, double users)
{
    const double tile_rows = (double)pairing->tile_rows, vectors = (double)panels->vectors;
    const double all_rows = count * ceil(rows / tile_rows) * tile_rows, sums = all_rows * vectors;
    const double paired = (double)(pairing->rounds * pairing->round_steps);
    /* A step is bound by its loads, so a narrow panel saves less than its share. */
    const double widest = GO_PAIRED_VECTORS(go_isas[machine->isa].registers);
    work->count[GO_TERM_PAIRED] += all_rows * paired *
                                   (vectors + tile_rows * (double)panels->count) * widest /
                                   (widest + tile_rows);
    /* Few tiles cannot fetch the next spell in time. */
    const double least_tiles = 3 * widest * machine->lanes * sizeof(float) / GO_CACHE_LINE_BYTES /
                               GO_PAIRED_FETCHES(machine->lanes);
    work->count[GO_TERM_STARVED] +=
        fmax(count * least_tiles * tile_rows - all_rows, 0) * vectors * paired;
    work->count[GO_TERM_REFILL] += count * vectors * (double)(machine->lanes * pairing->depth) *
                                   sizeof(float) / GO_CACHE_LINE_BYTES;
    work->count[GO_TERM_FMA] += sums * ((double)pairing->depth - paired);
    work->count[GO_TERM_TILE_SUM] += sums * (double)(pairing->spells + 1);
    work->count[GO_TERM_STRIP] += count * (double)(panels->count * pairing->spells);
    work->count[GO_TERM_PAIRED_PACK] +=
        users * all_rows * (double)(go_ceil_div(pairing->depth, machine->lanes) + ROW_VECTORS);
}

static void count_lanewise(go_cpu_work *work, const go_cpu_machine *machine, const go_product *p,
                           const go_panels *panels, double blocks, double rows)
{
    const double passes = blocks * (double)panels->vectors * (double)p->depth / GO_LANEWISE_SUMS;
    const double tiles = ceil(rows / GO_LANEWISE_ROWS(go_isas[machine->isa].registers));
    work->count[GO_TERM_LANEWISE] +=
        passes * (rows + tiles / 2) * GO_LANEWISE_SUMS * (double)(p->taps + 2);
    work->count[GO_TERM_TILE_SUM] += blocks * rows * (double)panels->vectors;
    work->count[GO_TERM_STRIP] += blocks * (double)panels->count;
}

static void count_packing(go_cpu_work *work, const go_product *p, const go_panels *panels,
                          double times)
{
    const double vectors = times * (double)p->groups * (double)panels->vectors * (double)p->b.depth;
    if (go_nest_run(&p->b.columns) >= go_min(p->columns, panels->lanes) && p->columns > 1)
        work->count[GO_TERM_PACK] += vectors / 2;
    else if (2 * go_nest_run(&p->b.from) >= panels->lanes)
        work->count[GO_TERM_PACK] += vectors;
    else
        work->count[GO_TERM_SCALAR] += vectors * (double)panels->lanes;
}

void go_count_contraction(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                          const go_product *p, go_tiling tiling, int64_t n_blocks,
                          double block_users, double b_users)
{
    const go_panels panels = go_panels_of(p->columns, machine->lanes, tiling.vectors);
    const double blocks = (double)p->batches * (double)n_blocks,
                 rows = (double)p->rows / (double)n_blocks;
    const double stretches = (double)go_ceil_div(p->b.depth, tiling.sum_steps);
    const go_pairing pairing = go_pairing_of(p->b.depth, tiling.sum_steps, machine->isa);
    if (p->multiplier == GO_PAIRED)
        go_count_paired(work, machine, &panels, &pairing, rows, blocks, block_users);
    else if (p->multiplier == GO_LANEWISE)
        count_lanewise(work, machine, p, &panels, blocks, rows);
    else
        go_count_strips(work, machine, &panels, rows, fmax((double)p->taps / stretches, 1),
                        (double)p->b.depth / stretches, blocks * stretches * (double)p->groups);

    if (p->multiplier == GO_PAIRED && (p->taps > 1 || p->depth % machine->lanes)) {
        const double runs = blocks * block_users * rows * (double)p->taps;
        work->count[GO_TERM_COPY_RUN] += runs / 2;
        work->count[GO_TERM_COPY] += runs * (double)go_ceil_div(p->depth, machine->lanes);
    }
    work->count[GO_TERM_BLOCK] += blocks * block_users;
    const double entries = rows * (p->gather == GO_GATHER_INDIRECT ? (double)p->taps : 1);
    work->count[GO_TERM_POINTER] += blocks * block_users * entries;
    if (p->gather == GO_GATHER_STAGED) {
        const go_staging staging = go_staging_of(p, tiling.block_rows);
        const double floats = blocks * block_users * (double)staging.floats;
        const int64_t run =
            go_max(go_max(staging.step[0], staging.extent[0]) / staging.extent[2], 1);
        work->count[GO_TERM_COPY] += floats / machine->lanes;
        work->count[GO_TERM_COPY_RUN] += 3 * floats / (double)run;
    } else if (p->depth < 4 && p->taps > 64) {
        /* Each step reads a line of its own, which the next tile seldom finds still in L1. */
        work->count[GO_TERM_COLD_LINE] +=
            blocks * (double)(p->groups * panels.count) * (double)p->taps * rows / 8;
    }
    if (!stage->operand[1].constant)
        count_packing(work, p, &panels, (double)p->batches * b_users);
}

void go_count_finish(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                     uint32_t column_axes, int64_t tile_rows, int64_t tile_columns)
{
    const go_cpu_head head = go_cpu_head_of(stage, column_axes);
    if (!head.complete)
        go_cpu_count_program(work, machine, stage, column_axes, head.last, tile_rows, tile_columns);
}
