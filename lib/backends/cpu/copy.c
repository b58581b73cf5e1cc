/* Copies of any element type between any two accesses. Bytes may go through a table on the way. */
#include <stdlib.h>

#include "backends/cpu/program/lower.h"
#include "backends/cpu/program/strided.h"
#include "backends/cpu/program/tabulate.h"
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/partition.h"

enum {
    TILE_ITEMS = 4096,
    LEAST_PLANE_ROWS = 8,
    TURNED_TILE_SIDE = 64 /* Whole cache lines on both sides of a transposition. */
};

/* Planes, each of rows and columns cut into tiles. The columns are where `out` is densest; the rows
 * are where the operand is, if that is elsewhere. */
typedef struct copy_launch {
    const go_stage *stage;
    const go_cpu_mover *mover;
    const go_operand *operand;
    const uint8_t *table; /* Or NULL. */
    int64_t item_bytes;
    go_access from_planes, to_planes; /* Axis 0 of each counts the planes. */
    go_cpu_block from, to;            /* Strides alone. */
    int64_t n_rows, n_columns, tile_rows, tile_columns;
    int64_t n_down, n_across, n_tiles;
    go_cpu_grid grid;
} copy_launch;

static int64_t stride_of(const go_access *access, int axis)
{
    return axis < 0 ? 0 : go_cpu_innermost(access, axis).stride;
}

/* The axis, but for `taken`, with the smallest stride that is not 0; otherwise the last, or -1. */
static int densest_axis(const go_access *access, int taken)
{
    int best = -1;
    for (int axis = 0; axis < access->rank; axis++) {
        const int64_t stride = llabs(stride_of(access, axis)),
                      least = llabs(stride_of(access, best));
        if (axis != taken && (!least || (stride && stride <= least)))
            best = axis;
    }
    return best;
}

/* The instruction that loads what is copied or looked up, or -1 for a stage that is not ours. */
static int load_of(const go_stage *stage)
{
    const int key = stage->anchor ? -1 : go_cpu_is_copy(stage) ? 0 : go_cpu_table_key(stage);
    return key >= 0 && stage->instr[key].op == GO_OP_INPUT ? key : -1;
}

static copy_launch plan_copy(const go_stage *stage)
{
    const go_operand *operand = &stage->operand[stage->instr[load_of(stage)].arg[0]];
    const go_access *from = &operand->access, *to = &stage->out.access;
    const int across = densest_axis(to, -1);
    const bool turns = llabs(stride_of(from, across)) > 1;
    int down = densest_axis(turns ? from : to, across);
    const int64_t *dim = stage->domain.dim;
    /* A plane that is so small costs more to find than to copy. */
    for (int axis = stage->domain.rank - 1; axis >= 0 && !turns && down >= 0; axis--)
        if (axis != across && dim[axis] > dim[down] && dim[down] < LEAST_PLANE_ROWS &&
            dim[down] * dim[across] < TILE_ITEMS / LEAST_PLANE_ROWS)
            down = axis;
    const uint32_t plane_axes = (across < 0 ? 0 : 1U << across) | (down < 0 ? 0 : 1U << down);
    copy_launch c = { stage,
                      .operand = operand,
                      .item_bytes = (int64_t)go_dtype_bytes(stage->out.type.dtype),
                      .from_planes = go_cpu_matrix(from, plane_axes),
                      .to_planes = go_cpu_matrix(to, plane_axes),
                      .from = { NULL, stride_of(from, down), stride_of(from, across) },
                      .to = { NULL, stride_of(to, down), stride_of(to, across) },
                      .n_rows = down < 0 ? 1 : stage->domain.dim[down],
                      .n_columns = across < 0 ? 1 : stage->domain.dim[across] };
    const int64_t widest =
        turns ? TILE_ITEMS / go_max(go_min(c.n_rows, TURNED_TILE_SIDE), 1) : TILE_ITEMS;
    c.tile_columns = go_max(go_min(c.n_columns, go_round_up(widest, GO_MAX_LANES)), 1);
    c.tile_rows = go_round_up(go_ceil_div(TILE_ITEMS, c.tile_columns), turns ? GO_MAX_LANES : 1);
    c.n_down = go_ceil_div(c.n_rows, c.tile_rows);
    c.n_across = go_ceil_div(c.n_columns, c.tile_columns);
    c.n_tiles = go_cpu_extent(&stage->domain, ~plane_axes) * c.n_down * c.n_across;
    return c;
}

static go_cpu_space space_of(const copy_launch *c)
{
    return (go_cpu_space){ .axis[GO_ROWS] = { c->n_tiles, 1 } };
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    if (body->n_stages > 1 || load_of(stage) < 0)
        return;
    const copy_launch c = plan_copy(stage);
    const bool translates = !go_cpu_is_copy(stage);
    if (translates && c.to.column_stride != 1 && c.n_columns > 1)
        return;
    const int lanes = query->machine->lanes;
    go_cpu_work work = { .count[GO_TERM_STEP] = (double)c.n_tiles };
    const bool in_vectors = c.to.column_stride == 1 && (c.from.column_stride <= 1 || c.n_rows > 2);
    double count = (double)go_type_count(&stage->domain);
    if (translates)
        go_cpu_count_translation(&work, lanes, count, c.tile_columns);
    if (in_vectors && c.from.column_stride > 1 && c.from.row_stride == 1)
        count *= (double)go_round_up(c.n_rows, lanes) / (double)c.n_rows;
    if (translates && c.from.column_stride == 1)
        work.count[GO_TERM_STEP_ROW] += count / (double)c.tile_columns;
    else
        go_cpu_count_move(&work, lanes, stage->out.type.dtype, count, c.tile_columns,
                          in_vectors ? c.from.row_stride : -1,
                          in_vectors ? c.from.column_stride : -1);
    const go_cpu_space space = space_of(&c);
    go_cpu_offer_space(query, body, (go_algorithm){ translates ? "table" : "tiled-copy" }, &space,
                       &work);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    GO_REQUIRE(load_of(stage) >= 0, "the plan's algorithm does not fit its kernel");
    copy_launch *c = GO_NEW(setup->arena, copy_launch, 1);
    *c = plan_copy(stage);
    if (!go_cpu_is_copy(stage))
        c->table = go_cpu_tabulate(setup->arena, stage, load_of(stage));
    c->mover = GO_ISA_PICK(setup->isa, go_cpu_mover);
    const go_cpu_space space = space_of(c);
    c->grid = go_cpu_grid_of(kernel, space.axis, setup->threads);
    go_cpu_use_plain(setup, c->operand);
    return c;
}

static go_cpu_block tile_at(go_cpu_block block, void *base, const go_access *planes, int64_t plane,
                            int64_t row, int64_t column, int64_t item_bytes)
{
    const int64_t offset = planes->offset + go_cpu_run_at(planes, 0, plane).offset +
                           row * block.row_stride + column * block.column_stride;
    block.at = (char *)base + offset * item_bytes;
    return block;
}

static void run_task(const void *argument, const go_cpu_cell *cell, const go_cpu_worker *worker)
{
    const copy_launch *c = argument;
    void *in = worker->base[c->operand->buffer];
    void *out = worker->base[c->stage->out.buffer];
    for (int64_t tile = cell->range[GO_ROWS].first; tile < cell->range[GO_ROWS].end; tile++) {
        const int64_t column = tile % c->n_across * c->tile_columns, band = tile / c->n_across;
        const int64_t row = band % c->n_down * c->tile_rows, plane = band / c->n_down;
        const go_cpu_block from =
            tile_at(c->from, in, &c->from_planes, plane, row, column, c->item_bytes);
        const go_cpu_block to =
            tile_at(c->to, out, &c->to_planes, plane, row, column, c->item_bytes);
        const int64_t n_rows = go_min(c->tile_rows, c->n_rows - row),
                      n_columns = go_min(c->tile_columns, c->n_columns - column);
        const bool copies = !c->table || from.column_stride != 1;
        if (copies)
            c->mover->copy(&to, &from, n_rows, n_columns, (size_t)c->item_bytes);
        if (c->table)
            c->mover->translate(&to, copies ? &to : &from, n_rows, n_columns, c->table);
    }
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const copy_launch *c = prepared;
    go_cpu_run_grid(caller, &c->grid, NULL, run_task, c);
}

static bool probe(go_body *body, int index)
{
    static const struct {
        int64_t rows, columns, row_stride, column_stride;
        bool translates;
    } probes[] = {
        { 400, 250, 1, 400 },   { 3000, 32, 96, 1 },   { 200, 500, 512, 1 },
        { 300, 200, 400, 2 },   { 3000, 96, 1, 3000 }, { 2000, 300, 320, 1 },
        { 40000, 3, 1, 40000 }, { 96, 900, 1, 96 },    { 2000, 256, 256, 1, true },
    };
    if (index >= GO_COUNT(probes))
        return false;
    const go_dtype dtype = probes[index].translates ? GO_U8 : GO_F32;
    const go_type *domain = GO_TYPE(dtype, probes[index].rows, probes[index].columns);
    const int64_t stride[] = { probes[index].row_stride, probes[index].column_stride };
    const int64_t span = domain->dim[0] * stride[0] + domain->dim[1] * stride[1];
    go_operand from = go_body_input(body, GO_TYPE(dtype, span), GO_ROW_MAJOR);
    from.type = *domain;
    from.access = go_access_strided(domain, stride);
    go_body_domain(body, domain, 0);
    const int x = go_body_load(body, from);
    if (probes[index].translates)
        go_body_unary(body, GO_OP_NOT, x);
    go_body_store(body, GO_ROW_MAJOR);
    return true;
}

const go_cpu_family go_cpu_copy_family = { offer, prepare, run, probe };
