/* Gather and pad: copies whose source is looked up. The result is seen as rows along the axis that
 * is densest in `out`. Each row is found by its coordinates, and copied in runs. */
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/body.h"
#include "backends/cpu/lower.h"
#include "backends/cpu/strided.h"

enum { PARAM_TASKS, TILE_FLOATS = 3072 };

typedef struct indexed {
    const go_stage *stage;
    int across; /* The domain's axis that rows run along. */
    int64_t n_rows, n_columns, item_bytes;
    go_access out;
    int axis, n_index_axes; /* Gather: the indices' axes take the place of `axis`. */
    const go_cpu_mover *mover;
    const go_cpu_program *program; /* NULL if there is no epilogue. */
    int64_t n_tasks;
} indexed;

/* Where one row's results go. */
typedef struct row_job {
    const indexed *self;
    const go_cpu_worker *worker;
    int64_t coordinate[GO_MAX_RANK];
    int64_t column, n_columns;
    char *to; /* For `column`. */
    int64_t to_stride;
} row_job;

static indexed plan_of(const go_stage *stage)
{
    indexed self = { stage, stage->domain.rank - 1,
                     .item_bytes = (int64_t)go_dtype_bytes(stage->domain.dtype) };
    int64_t least = INT64_MAX;
    for (int axis = 0; axis < stage->domain.rank; axis++) {
        const int64_t stride = llabs(go_cpu_innermost(&stage->out.access, axis).stride);
        if (stride && stride < least) {
            least = stride;
            self.across = axis;
        }
    }
    self.n_rows = go_cpu_extent(&stage->domain, ~(1U << self.across));
    self.n_columns = stage->domain.dim[self.across];
    self.out = go_cpu_matrix(&stage->out.access, 1U << self.across);
    if (stage->anchor == GO_OP_GATHER) {
        self.axis = (int)stage->attrs.at[0];
        self.n_index_axes = stage->operand[1].type.rank;
    }
    return self;
}

static bool runs_along_indices(const indexed *self)
{
    return self->across >= self->axis && self->across < self->axis + self->n_index_axes;
}

static const char *element(const row_job *job, int operand, int64_t offset, int64_t item_bytes)
{
    const go_operand *from = &job->self->stage->operand[operand];
    return (const char *)job->worker->base[from->buffer] +
           (from->access.offset + offset) * item_bytes;
}

static void put(const row_job *job, int64_t column, int64_t count, const char *from, int64_t stride)
{
    const int64_t item_bytes = job->self->item_bytes;
    char *to = job->to + (column - job->column) * job->to_stride * item_bytes;
    if (count == 1 && item_bytes == sizeof(float))
        memcpy(to, from, sizeof(float));
    else
        job->self->mover->copy(&(go_cpu_block){ to, 0, job->to_stride },
                               &(go_cpu_block){ (char *)from, 0, stride }, 1, count,
                               (size_t)item_bytes);
}

/* Copies `count` elements along an axis of the first operand, from number `index`. */
static void put_along(const row_job *job, int64_t column, int64_t count, int64_t offset, int axis,
                      int64_t index)
{
    for (int64_t done = 0, n; done < count; done += n) {
        const go_cpu_run run =
            go_cpu_run_at(&job->self->stage->operand[0].access, axis, index + done);
        n = go_min(run.length, count - done);
        put(job, column + done, n, element(job, 0, offset + run.offset, job->self->item_bytes),
            run.stride);
    }
}

/* How far along the gathered axis the index at this offset points. */
static int64_t picked_offset(const row_job *job, int64_t index_offset)
{
    const go_operand *x = &job->self->stage->operand[0];
    int64_t index;
    memcpy(&index, element(job, 1, index_offset, sizeof index), sizeof index);
    const int axis = job->self->axis;
    return go_cpu_run_at(&x->access, axis, index < 0 ? index + x->type.dim[axis] : index).offset;
}

/* Whether single floats are picked, by indices and from places that both lie at even steps. */
static bool picks_floats(const indexed *self)
{
    const go_access *x = &self->stage->operand[0].access;
    const go_access *indices = &self->stage->operand[1].access;
    const int along = self->across - self->axis;
    return self->item_bytes == sizeof(float) &&
           x->first[self->axis + 1] - x->first[self->axis] < 2 &&
           indices->first[along + 1] - indices->first[along] < 2;
}

static void pick_floats(const row_job *job, int64_t offset, int64_t index_offset, int along)
{
    const go_operand *x = &job->self->stage->operand[0], *indices = x + 1;
    const int64_t size = x->type.dim[job->self->axis], count = job->n_columns;
    const int64_t stride = go_cpu_innermost(&x->access, job->self->axis).stride;
    const int64_t step = go_cpu_innermost(&indices->access, along).stride, to_step = job->to_stride;
    const int64_t *index =
        (const int64_t *)element(job, 1, index_offset + job->column * step, sizeof *index);
    const float *from = (const float *)element(job, 0, offset, sizeof *from);
    float *to = (float *)job->to;
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = index[i * step];
        memcpy(&to[i * to_step], &from[(at < 0 ? at + size : at) * stride], sizeof *to);
    }
}

static void gather_row(const row_job *job)
{
    const indexed *self = job->self;
    const go_access *x = &self->stage->operand[0].access,
                    *indices = &self->stage->operand[1].access;
    int64_t offset = 0, index_offset = 0;
    int along = 0;
    for (int axis = 0; axis < self->stage->domain.rank; axis++) {
        const bool picks = axis >= self->axis && axis < self->axis + self->n_index_axes;
        const int own =
            picks ? axis - self->axis : axis + (axis < self->axis ? 0 : 1 - self->n_index_axes);
        if (axis == self->across)
            along = own;
        else if (picks)
            index_offset += go_cpu_run_at(indices, own, job->coordinate[axis]).offset;
        else
            offset += go_cpu_run_at(x, own, job->coordinate[axis]).offset;
    }
    if (!runs_along_indices(self)) {
        put_along(job, job->column, job->n_columns, offset + picked_offset(job, index_offset),
                  along, job->column);
        return;
    }
    if (picks_floats(self)) {
        pick_floats(job, offset, index_offset, along);
        return;
    }
    for (int64_t i = job->column; i < job->column + job->n_columns; i++) {
        const int64_t picked =
            picked_offset(job, index_offset + go_cpu_run_at(indices, along, i).offset);
        put(job, i, 1, element(job, 0, offset + picked, self->item_bytes), 0);
    }
}

/* The operand's coordinate for one of the result's, or -1 for the constant. */
static int64_t pad_source(const go_stage *stage, int axis, int64_t coordinate)
{
    const int64_t size = stage->operand[0].type.dim[axis],
                  at = coordinate - stage->attrs.at[1 + axis];
    if (at >= 0 && at < size)
        return at;
    const int64_t period = go_max(2 * size - 2, 1);
    switch (size ? stage->attrs.at[0] : GO_PAD_CONSTANT) {
    case GO_PAD_EDGE:
        return at < 0 ? 0 : size - 1;
    case GO_PAD_WRAP:
        return (at % size + size) % size;
    case GO_PAD_REFLECT:
        return go_min(llabs(at) % period, period - llabs(at) % period);
    default:
        return -1;
    }
}

static void pad_row(const row_job *job)
{
    const indexed *self = job->self;
    const go_stage *stage = self->stage;
    const char *constant = element(job, 1, 0, self->item_bytes);
    int64_t offset = 0;
    for (int axis = 0; axis < stage->domain.rank; axis++) {
        if (axis == self->across)
            continue;
        const int64_t source = pad_source(stage, axis, job->coordinate[axis]);
        if (source < 0) {
            put(job, job->column, job->n_columns, constant, 0);
            return;
        }
        offset += go_cpu_run_at(&stage->operand[0].access, axis, source).offset;
    }
    const int64_t start = stage->attrs.at[1 + self->across];
    const int64_t stop = start + stage->operand[0].type.dim[self->across];
    for (int64_t i = job->column, end = i + job->n_columns, n; i < end; i += n) {
        const int64_t source = pad_source(stage, self->across, i);
        n = go_min(i < start ? start : i < stop ? stop : end, end) - i;
        if (source < 0) {
            put(job, i, n, constant, 0);
        } else {
            n = i >= start && i < stop ? n : 1;
            put_along(job, i, n, offset, self->across, source);
        }
    }
}

static void make_row(row_job *job, int64_t row)
{
    const go_stage *stage = job->self->stage;
    for (int axis = stage->domain.rank - 1; axis >= 0; axis--)
        if (axis != job->self->across) {
            job->coordinate[axis] = row % stage->domain.dim[axis];
            row /= stage->domain.dim[axis];
        }
    (stage->anchor == GO_OP_GATHER ? gather_row : pad_row)(job);
}

static void make_in_place(row_job *job, int64_t first, int64_t end)
{
    const indexed *self = job->self;
    for (int64_t row = first; row < end; row++) {
        const int64_t offset = self->out.offset + go_cpu_run_at(&self->out, 0, row).offset;
        for (job->column = 0; job->column < self->n_columns; job->column += job->n_columns) {
            const go_cpu_run run = go_cpu_run_at(&self->out, 1, job->column);
            job->n_columns = go_min(run.length, self->n_columns - job->column);
            job->to = (char *)job->worker->base[self->stage->out.buffer] +
                      (offset + run.offset) * self->item_bytes;
            job->to_stride = run.stride;
            make_row(job, row);
        }
    }
}

static void make_for_program(row_job *job, int64_t first, int64_t end)
{
    const indexed *self = job->self;
    float *scratch = job->worker->scratch;
    job->to_stride = 1;
    for (job->column = 0; job->column < self->n_columns; job->column += job->n_columns) {
        job->n_columns = go_min(self->n_columns - job->column, TILE_FLOATS);
        go_cpu_tile tile = { first, 0, job->column, job->n_columns, scratch, job->n_columns };
        for (; tile.row < end; tile.row += tile.n_rows) {
            tile.n_rows = go_min(end - tile.row, TILE_FLOATS / job->n_columns);
            for (int64_t i = 0; i < tile.n_rows; i++) {
                job->to = (char *)(scratch + i * job->n_columns);
                make_row(job, tile.row + i);
            }
            go_cpu_program_run(self->program, &tile, job->worker);
        }
    }
}

static void run_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const indexed *self = argument;
    row_job job = { self, worker };
    (self->program ? make_for_program
                   : make_in_place)(&job, go_cpu_cut(self->n_rows, self->n_tasks, index),
                                    go_cpu_cut(self->n_rows, self->n_tasks, index + 1));
}

static void check_indices(const indexed *self, const go_cpu_worker *caller)
{
    const go_operand *operand = &self->stage->operand[1];
    const go_access flat = go_cpu_matrix(&operand->access, 0);
    const int64_t *indices = (const int64_t *)caller->base[operand->buffer] + flat.offset;
    const int64_t size = self->stage->operand[0].type.dim[self->axis];
    for (int64_t i = 0, count = go_type_count(&operand->type); i < count; i++) {
        const int64_t index = indices[go_cpu_run_at(&flat, 0, i).offset];
        GO_REQUIRE(index >= -size && index < size,
                   "gather: the index %lld is out of range for an axis of size %lld",
                   (long long)index, (long long)size);
    }
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const indexed *self = prepared;
    if (self->stage->anchor == GO_OP_GATHER)
        check_indices(self, caller);
    go_cpu_parallel(caller, self->n_tasks, run_task, self);
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    if (body->n_stages > 1 || (stage->anchor != GO_OP_GATHER && stage->anchor != GO_OP_PAD) ||
        !stage->domain.rank || (stage->n_instrs > 1 && !go_cpu_program_fits(stage)))
        return;
    const indexed self = plan_of(stage);
    const double count = (double)go_type_count(&stage->domain);
    go_cpu_work work = { .count[GO_TERM_INDEXED_ROW] = (double)self.n_rows };
    const int along =
        self.across +
        (stage->anchor == GO_OP_GATHER && self.across >= self.axis ? 1 - self.n_index_axes : 0);
    if (runs_along_indices(&self))
        work.count[GO_TERM_SCALAR] += (picks_floats(&self) ? 1.25 : 8) * count;
    else if (count > 0)
        go_cpu_count_move(&work, query->machine->lanes, stage->domain.dtype, count, self.n_columns,
                          0, go_cpu_innermost(&stage->operand[0].access, along).stride);
    if (stage->n_instrs > 1)
        go_cpu_count_program(&work, query->machine, stage, 1U << self.across, 0, INT64_MAX,
                             TILE_FLOATS);
    go_cpu_accept_split(query, body, (go_algorithm){ "indexed-copy" }, &work, self.n_rows);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    indexed *self = GO_NEW(setup->arena, indexed, 1);
    *self = plan_of(stage);
    self->mover = GO_ISA_PICK(setup->isa, go_cpu_mover);
    self->n_tasks = go_min(go_max(kernel->algorithm[0].param[PARAM_TASKS], 1), self->n_rows);
    for (int i = 0; i < stage->n_anchor_operands; i++)
        go_cpu_use_plain(setup, &stage->operand[i]);
    if (stage->n_instrs > 1) {
        self->program = go_cpu_program_new(setup, stage, 1U << self->across, 0);
        setup->thread_bytes =
            (size_t)go_max((int64_t)setup->thread_bytes, sizeof(float[TILE_FLOATS]));
    }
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
