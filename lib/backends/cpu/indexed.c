/* Gathers and pads as kernels. The result is seen as rows along the axis that is densest in `out`.
 *
 * Several of one shape make a chain, if each one's epilogue takes the last one's result element by
 * element. So the taps of an interpolation, or several embeddings, are summed tile by tile. */
#include <stdlib.h>

#include "backends/cpu/lookup.h"
#include "backends/cpu/program/lower.h"
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/partition.h"

enum { TILE_FLOATS = 3072 };

typedef struct indexed {
    int n_stages;
    const go_stage *last;
    go_cpu_lookup lookup[GO_MAX_STAGES];
    const go_cpu_program *program[GO_MAX_STAGES]; /* NULL where there is no epilogue. */
    int across;
    int64_t n_rows, n_columns;
    go_cpu_grid grid;
    go_access out;
} indexed;

static int densest_axis(const go_stage *stage)
{
    int densest = stage->domain.rank - 1;
    int64_t least = INT64_MAX;
    for (int axis = 0; axis < stage->domain.rank; axis++) {
        const int64_t stride = llabs(go_cpu_innermost(&stage->out.access, axis).stride);
        if (stride && stride < least) {
            least = stride;
            densest = axis;
        }
    }
    return densest;
}

static bool follows(const go_stage *stage, const go_stage *before)
{
    for (int i = 0; i < stage->n_operands; i++)
        if (stage->operand[i].buffer == GO_HANDED_ON &&
            (i < stage->n_anchor_operands ||
             !go_access_equal(&stage->operand[i].access, &before->out.access)))
            return false;
    return stage->n_instrs > 1 && go_same_shape(&stage->domain, &before->domain) &&
           before->out.type.dtype == GO_F32;
}

static bool plan(const go_kernel *kernel, indexed *self)
{
    const go_stage *last = kernel->stage[kernel->n_stages - 1];
    for (int s = 0; s < kernel->n_stages; s++) {
        const go_stage *stage = kernel->stage[s];
        if (!go_cpu_looks_up(stage) || (stage->n_instrs > 1 && !go_cpu_program_fits(stage)) ||
            (s && !follows(stage, kernel->stage[s - 1])))
            return false;
    }
    const int across = densest_axis(last);
    *self = (indexed){ kernel->n_stages,
                       last,
                       .across = across,
                       .n_rows = go_cpu_extent(&last->domain, ~(1U << across)),
                       .n_columns = last->domain.dim[across],
                       .out = go_cpu_matrix(&last->out.access, 1U << across) };
    for (int s = 0; s < kernel->n_stages; s++)
        self->lookup[s] = go_cpu_lookup_of(kernel->stage[s], across);
    return true;
}

static void move_to(const indexed *self, go_cpu_row *row, int64_t number)
{
    const go_type *domain = &self->last->domain;
    for (int axis = domain->rank - 1; axis >= 0; axis--)
        if (axis != self->across) {
            row->coordinate[axis] = number % domain->dim[axis];
            number /= domain->dim[axis];
        }
}

/* Takes as many of `most` rows as are neighbours along `down`. */
static void take_rows(const indexed *self, go_cpu_row *row, int64_t most)
{
    const int down = row->lookup->down;
    row->n_rows = down < 0 ? 1 : go_min(most, self->last->domain.dim[down] - row->coordinate[down]);
}

/* Past the rows that were taken. */
static void move_on(const indexed *self, go_cpu_row *row)
{
    const go_type *domain = &self->last->domain;
    int64_t by = row->n_rows;
    for (int axis = row->lookup->down; axis >= 0; axis--)
        if (axis != self->across) {
            if ((row->coordinate[axis] += by) < domain->dim[axis])
                return;
            row->coordinate[axis] = 0;
            by = 1;
        }
}

static void make_in_place(const indexed *self, const go_cpu_worker *worker, int64_t first,
                          int64_t end)
{
    go_cpu_row row = { self->lookup, worker };
    move_to(self, &row, first);
    for (int64_t number = first; number < end; number += row.n_rows, move_on(self, &row)) {
        const go_cpu_run rows = go_cpu_run_at(&self->out, 0, number);
        const int64_t offset = self->out.offset + rows.offset;
        take_rows(self, &row, go_min(rows.length, end - number));
        row.to_row_stride = rows.stride;
        for (row.column = 0; row.column < self->n_columns; row.column += row.n_columns) {
            const go_cpu_run run = go_cpu_run_at(&self->out, 1, row.column);
            row.n_columns = go_min(run.length, self->n_columns - row.column);
            row.to = (char *)worker->base[self->last->out.buffer] +
                     (offset + run.offset) * self->lookup->item_bytes;
            row.to_stride = run.stride;
            go_cpu_look_up(&row);
        }
    }
}

/* The stages take turns with two tiles of scratch. */
static void make_tile(const indexed *self, const go_cpu_worker *worker, go_cpu_tile tile)
{
    for (int s = 0; s < self->n_stages; s++) {
        float *own = (float *)worker->scratch + (s & 1 ? TILE_FLOATS : 0);
        go_cpu_row row = { &self->lookup[s],      worker,
                           .column = tile.column, .n_columns = tile.n_columns,
                           .to_stride = 1,        .to_row_stride = tile.n_columns };
        move_to(self, &row, tile.row);
        for (int64_t i = 0; i < tile.n_rows; i += row.n_rows, move_on(self, &row)) {
            take_rows(self, &row, tile.n_rows - i);
            row.to = (char *)(own + i * tile.n_columns);
            go_cpu_look_up(&row);
        }
        tile.handed_on = tile.in;
        tile.in = own;
        tile.out = s + 1 < self->n_stages ? own : NULL;
        tile.in_stride = tile.out_stride = tile.n_columns;
        if (self->program[s])
            go_cpu_program_run(self->program[s], &tile, worker);
    }
}

static void make_tiles(const indexed *self, const go_cpu_worker *worker, int64_t first, int64_t end)
{
    for (go_cpu_tile tile = { 0 }; tile.column < self->n_columns; tile.column += tile.n_columns) {
        tile.n_columns = go_min(self->n_columns - tile.column, TILE_FLOATS);
        for (tile.row = first; tile.row < end; tile.row += tile.n_rows) {
            tile.n_rows = go_min(end - tile.row, TILE_FLOATS / tile.n_columns);
            make_tile(self, worker, tile);
        }
    }
}

static void run_task(const void *argument, const go_cpu_cell *cell, const go_cpu_worker *worker)
{
    const indexed *self = argument;
    const go_interval rows = cell->range[GO_ROWS];
    (self->last->n_instrs > 1 ? make_tiles : make_in_place)(self, worker, rows.first, rows.end);
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const indexed *self = prepared;
    for (int s = 0; s < self->n_stages; s++)
        go_cpu_check_indices(&self->lookup[s], caller);
    go_cpu_run_grid(caller, &self->grid, NULL, run_task, self);
}

static go_cpu_space space_of(const indexed *self)
{
    return (go_cpu_space){ .axis[GO_ROWS] = { self->n_rows, 1 } };
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    indexed self;
    if (!plan(body, &self))
        return;
    go_cpu_work work = { 0 };
    for (int s = 0; s < body->n_stages; s++) {
        go_cpu_count_lookup(&work, query->machine, &self.lookup[s]);
        if (body->stage[s]->n_instrs > 1)
            go_cpu_count_program(&work, query->machine, body->stage[s], 1U << self.across, 0,
                                 INT64_MAX, TILE_FLOATS);
    }
    const go_cpu_space space = space_of(&self);
    go_cpu_offer_space(query, body, (go_algorithm){ "indexed-copy" }, &space, &work);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    indexed *self = GO_NEW(setup->arena, indexed, 1);
    GO_REQUIRE(plan(kernel, self), "the plan's algorithm does not fit its kernel");
    const go_cpu_space space = space_of(self);
    self->grid = go_cpu_grid_of(kernel, space.axis, setup->threads);
    for (int s = 0; s < kernel->n_stages; s++) {
        const go_stage *stage = kernel->stage[s];
        self->lookup[s].mover = GO_ISA_PICK(setup->isa, go_cpu_mover);
        for (int i = 0; i < stage->n_anchor_operands; i++)
            go_cpu_use_plain(setup, &stage->operand[i]);
        if (stage->n_instrs > 1)
            self->program[s] = go_cpu_program_new(setup, stage, 1U << self->across, 0);
    }
    setup->thread_bytes =
        (size_t)go_max((int64_t)setup->thread_bytes, sizeof(float[2][TILE_FLOATS]));
    return self;
}

static bool probe(go_body *body, int index)
{
    if (index > 0)
        return false;
    const go_type scalar = { GO_F32 };
    const go_operand in[] = { go_body_input(body, GO_SHAPE(1, 32, 60, 60), GO_CHANNELS_LAST),
                              go_body_weight(body, &scalar) };
    go_body_anchor(body, GO_OP_PAD, GO_ATTRS(GO_PAD_REFLECT, 0, 0, 1, 1, 0, 0, 1, 1), in,
                   GO_COUNT(in));
    go_body_store(body, GO_CHANNELS_LAST);
    return true;
}

const go_cpu_family go_cpu_indexed_family = { offer, prepare, run, probe };
