/* The work of the direct algorithm, in the terms that prices are made of. */
#include <math.h>

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/padding.h"
#include "backends/cpu/runtime/packing.h"

enum {
    FEW_ROWS = 4,
    FAR_WAITS = 2,       /* A line from past L2 with no arithmetic to hide behind, in cold lines. */
    FINISHING_STEPS = 6, /* Light ones, for each vector of a B that one task finishes. */
    JOINING_STEPS = 8,   /* Scalar ones for each step of a survey's sum, while the team waits. */
};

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
                           .form = product->micro->form,
                           .changes_rounding = product->micro->changes_rounding,
                           .epsilon = go_half_epsilon(product->micro->rounds_to),
                           .may_overwrite = go_epilogue_may_overwrite(stage) };
}

go_tiling go_tiling_of(const go_algorithm *algorithm)
{
    const int *param = algorithm->param;
    return (go_tiling){ param[0], param[1], param[2], param[3], param[4] };
}

int go_product_kc(const go_cpu_machine *machine, const go_product *product, int vectors)
{
    const int64_t most = go_skips_padding(product) ? product->depth : product->b.k;
    return product->micro->kc(machine, most, (int64_t)vectors * product->micro->lanes);
}

double go_first_pass_bytes(const go_cpu_machine *machine, const go_product *product)
{
    const go_micro *micro = product->micro;
    const int kc = go_product_kc(machine, product, go_micro_vectors(micro));
    return (double)(go_micro_sum_bytes(micro, 1, kc) * go_min(product->columns, micro->nr));
}

void go_count_far_packing(go_cpu_work *work, const go_cpu_machine *machine, double bytes,
                          double times)
{
    work->count[GO_TERM_COLD_LINE] +=
        FAR_WAITS * times * go_l2_missed(machine, bytes) * bytes / GO_CACHE_LINE_BYTES;
}

void go_count_finish_b(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                       const go_gemm *gemm, int64_t count)
{
    const double bytes = (double)count * (double)gemm->b_bytes;
    go_cpu_work step = { .read_bytes = bytes, .n_tasks = count };
    step.count[GO_TERM_LIGHT] = FINISHING_STEPS * bytes / sizeof(float) / machine->lanes;
    go_cpu_count_packing(work, machine, &stage->operand[1], step);
}

void go_count_packed_b(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                       const go_product *p, go_tiling tiling)
{
    if (stage->operand[1].constant)
        return;
    const go_gemm gemm = go_gemm_of(p->micro, &p->shape, tiling.vectors, tiling.kc);
    const double bytes = (double)p->n_b_forms * (double)gemm.b_bytes;
    go_cpu_work step = { .read_bytes = bytes,
                         .written_bytes = bytes,
                         .n_tasks = p->n_b_forms * p->groups * gemm.panels.count };
    /* A micro-kernel's lanes may be several vectors', but it packs one at a time. */
    const go_panels vectors = go_panels_of(gemm.panels.columns, machine->lanes, 1);
    go_count_panel_pack(&step, &p->b, &vectors, (double)(p->n_b_forms * p->groups));
    go_count_far_packing(&step, machine, (double)gemm.b_bytes, 2 * (double)p->n_b_forms);
    const int n_rounds = go_survey_rounds(p, tiling);
    if (n_rounds) {
        step.count[GO_TERM_LIGHT] += (double)(n_rounds * gemm.k * gemm.panels.vectors) / 2;
        step.count[GO_TERM_SCALAR] += (double)(JOINING_STEPS * gemm.k * machine->threads);
        step.n_barriers = (n_rounds - 1) / 2;
    }
    go_cpu_count_packing(work, machine, &stage->operand[1], step);
    if (p->micro->finish_b && !n_rounds)
        go_count_finish_b(work, machine, stage, &gemm, p->n_b_forms);
}

void go_count_contraction(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                          const go_product *p, go_tiling tiling, int64_t n_blocks,
                          double block_users, double b_users)
{
    const bool splits = tiling.sum_parts > 1;
    const int64_t kc =
        splits ? go_min(tiling.kc, go_ceil_div(p->b.k, tiling.sum_parts)) : tiling.kc;
    const go_gemm gemm = go_gemm_of(p->micro, &p->shape, tiling.vectors, kc);
    const double blocks = (double)p->batches * (double)n_blocks,
                 rows = (double)p->rows / (double)n_blocks;
    if (go_skips_padding(p))
        go_count_skipping(work, machine, p, &gemm, rows, blocks);
    else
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
    if (go_packs_b_first(stage, p, tiling)) {
        go_count_packed_b(work, machine, stage, p, tiling);
        return;
    }
    const double times = (double)p->batches * (splits ? (double)n_blocks : b_users);
    go_count_panel_pack(work, &p->b, &gemm.panels, times * (double)p->groups);
    /* Panels that are kept for later blocks leave L2 too. */
    go_count_far_packing(work, machine, (double)gemm.b_bytes,
                         !splits && (double)n_blocks > b_users ? 2 * times : times);
}

void go_count_epilogue(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                       uint32_t column_axes, int64_t tile_rows, int64_t tile_columns)
{
    const go_register_epilogue registers = go_register_epilogue_of(stage, column_axes);
    if (!registers.complete)
        go_cpu_count_program(work, machine, stage, column_axes, registers.last, tile_rows,
                             tile_columns);
}

void go_count_product_epilogue(go_cpu_work *work, const go_cpu_machine *machine,
                               const go_stage *stage, const go_product *p, int64_t tile_rows,
                               int64_t tile_columns)
{
    go_requantiser r;
    if (p->micro->sums != GO_I32 || !go_requantiser_of(stage, p->column_axes, &r)) {
        go_count_epilogue(work, machine, stage, p->column_axes, tile_rows, tile_columns);
        return;
    }
    go_count_requantising(work, &r, machine->lanes,
                          (double)(p->batches * p->rows * p->groups) *
                              (double)go_ceil_div(p->columns, machine->lanes));
    if (!r.complete)
        go_cpu_count_program(work, machine, stage, p->column_axes, r.last, tile_rows, tile_columns);
}
