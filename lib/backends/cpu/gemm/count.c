/* The work of the direct algorithm, in the terms that prices are made of. */
#include <math.h>

#include "backends/cpu/gemm/contraction.h"

enum { FEW_ROWS = 4 };

/* The first micro-kernel's algorithms are named for how it comes by A. */
go_algorithm go_tiling_algorithm(const go_stage *stage, const go_product *product, go_tiling tiling)
{
    const char *name = go_micros[product->micro_number].name[0];
    if (product->micro_number == 0 && product->gather == GO_GATHER_STAGED)
        name = "staged";
    else if (product->micro_number == 0 && product->rows <= FEW_ROWS &&
             stage->anchor == GO_OP_MATMUL)
        name = "few-rows";
    return (go_algorithm){ .name = name,
                           .param = { tiling.vectors, tiling.block_rows, tiling.chunk_panels,
                                      tiling.kc, product->micro_number },
                           .changes_rounding = product->micro->changes_rounding,
                           .may_overwrite = go_epilogue_may_overwrite(stage) };
}

go_tiling go_tiling_of(const go_algorithm *algorithm)
{
    const int *param = algorithm->param;
    return (go_tiling){ param[0], param[1], param[2], param[3], param[4] };
}

int go_product_kc(const go_cpu_machine *machine, const go_product *product, int vectors)
{
    return product->micro->kc(machine, product->b.k, (int64_t)vectors * product->micro->lanes);
}

double go_l2_missed(const go_cpu_machine *machine, double bytes)
{
    return fmin(fmax(bytes / machine->cache_bytes[GO_L2] - 0.7, 0), 1);
}

double go_first_pass_bytes(const go_cpu_machine *machine, const go_product *product)
{
    const go_micro *micro = product->micro;
    const int kc = go_product_kc(machine, product, go_micro_vectors(micro));
    return (double)(go_micro_sum_bytes(micro, 1, kc) * go_min(product->columns, micro->nr));
}

static void count_packing(go_cpu_work *work, const go_product *p, const go_panels *panels,
                          double times)
{
    const double vectors = times * (double)p->groups * (double)panels->vectors * (double)p->b.k;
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
    const go_gemm gemm = go_gemm_of(p->micro, &p->shape, tiling.vectors, tiling.kc);
    const double blocks = (double)p->batches * (double)n_blocks,
                 rows = (double)p->rows / (double)n_blocks;
    p->micro->count(work, machine, &gemm, rows, blocks, block_users);
    work->count[GO_TERM_BLOCK] += blocks * block_users;
    const double entries = rows * (p->gather == GO_GATHER_INDIRECT ? (double)p->taps : 1);
    work->count[GO_TERM_POINTER] += blocks * block_users * entries;
    if (p->gather == GO_GATHER_STAGED) {
        const go_staging staging = go_staging_of(p, tiling.block_rows);
        const double items = blocks * block_users * (double)staging.items;
        const int64_t run =
            go_max(go_max(staging.step[0], staging.extent[0]) / staging.extent[2], 1);
        work->count[GO_TERM_COPY] +=
            items * (double)p->a_item_bytes / sizeof(float) / machine->lanes;
        work->count[GO_TERM_COPY_RUN] += 3 * items / (double)run;
    } else if (p->depth < 4 && p->taps > 64) {
        /* Each step reads a line of its own, which the next tile seldom finds still in L1. */
        work->count[GO_TERM_COLD_LINE] +=
            blocks * (double)(p->groups * gemm.panels.count) * (double)p->taps * rows / 8;
    }
    if (!stage->operand[1].constant)
        count_packing(work, p, &gemm.panels, (double)p->batches * b_users);
}

void go_count_epilogue(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                       uint32_t column_axes, int64_t tile_rows, int64_t tile_columns)
{
    const go_register_epilogue registers = go_register_epilogue_of(stage, column_axes);
    if (!registers.complete)
        go_cpu_count_program(work, machine, stage, column_axes, registers.last, tile_rows,
                             tile_columns);
}
