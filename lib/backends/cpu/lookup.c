#include "backends/cpu/lookup.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/gemm/micro/ahead.h"
#include "backends/cpu/program/lower.h"

bool go_cpu_looks_up(const go_stage *stage)
{
    return stage->domain.rank && (stage->anchor == GO_OP_GATHER || stage->anchor == GO_OP_PAD ||
                                  stage->anchor == GO_OP_GATHER_ELEMENTS);
}

go_cpu_lookup go_cpu_lookup_of(const go_stage *stage, int across)
{
    int down = stage->domain.rank - 1;
    while (down >= 0 && (down == across || stage->domain.dim[down] == 1))
        down--;
    return (go_cpu_lookup){ stage,
                            across,
                            down,
                            (int64_t)go_dtype_bytes(stage->domain.dtype),
                            .axis = stage->anchor == GO_OP_PAD ? 0 : (int)stage->attrs.at[0],
                            .n_index_axes =
                                stage->anchor == GO_OP_GATHER ? stage->operand[1].type.rank : 0 };
}

static bool is_index_axis(const go_cpu_lookup *self, int axis)
{
    return axis >= self->axis && axis < self->axis + self->n_index_axes;
}

static bool runs_along_indices(const go_cpu_lookup *self)
{
    return is_index_axis(self, self->across);
}

/* Which axis of a gather's indices, or else of its operand, one of the domain's is. */
static int own_axis(const go_cpu_lookup *self, int axis)
{
    return is_index_axis(self, axis) ? axis - self->axis
                                     : axis + (axis < self->axis ? 0 : 1 - self->n_index_axes);
}

static const char *element(const go_cpu_row *row, int operand, int64_t offset, int64_t item_bytes)
{
    const go_operand *from = &row->lookup->stage->operand[operand];
    return (const char *)row->worker->base[from->buffer] +
           (from->access.offset + offset) * item_bytes;
}

static void put(const go_cpu_row *row, int64_t column, int64_t count, const char *from,
                int64_t stride)
{
    const int64_t item_bytes = row->lookup->item_bytes;
    char *to = row->to + (column - row->column) * row->to_stride * item_bytes;
    if (count == 1 && item_bytes == sizeof(float))
        memcpy(to, from, sizeof(float));
    else
        row->lookup->mover->copy(&(go_cpu_block){ to, 0, row->to_stride },
                                 &(go_cpu_block){ (char *)from, 0, stride }, 1, count,
                                 (size_t)item_bytes);
}

/* Copies `count` elements along an axis of the first operand, from number `index`. */
static void put_along(const go_cpu_row *row, int64_t column, int64_t count, int64_t offset,
                      int axis, int64_t index)
{
    for (int64_t done = 0, n; done < count; done += n) {
        const go_cpu_run run =
            go_cpu_run_at(&row->lookup->stage->operand[0].access, axis, index + done);
        n = go_min(run.length, count - done);
        put(row, column + done, n, element(row, 0, offset + run.offset, row->lookup->item_bytes),
            run.stride);
    }
}

/* How far along the gathered axis the index at this offset points. */
static int64_t picked_offset(const go_cpu_row *row, int64_t index_offset)
{
    const go_operand *x = &row->lookup->stage->operand[0];
    int64_t index;
    memcpy(&index, element(row, 1, index_offset, sizeof index), sizeof index);
    const int axis = row->lookup->axis;
    return go_cpu_run_at(&x->access, axis, index < 0 ? index + x->type.dim[axis] : index).offset;
}

static bool is_even(const go_access *access, int axis)
{
    return access->first[axis + 1] - access->first[axis] < 2;
}

/* Whether single floats are picked, by indices and from places that both lie at even steps. */
static bool picks_floats(const go_cpu_lookup *self)
{
    const go_operand *x = &self->stage->operand[0], *indices = x + 1;
    if (self->item_bytes != sizeof(float) || !is_even(&x->access, self->axis))
        return false;
    return self->stage->anchor == GO_OP_GATHER
               ? is_even(&indices->access, self->across - self->axis)
               : is_even(&indices->access, self->across) && is_even(&x->access, self->across);
}

/* Each column also moves on by `drift` in the operand. The indices run along their axis `along`. */
static void pick_floats(const go_cpu_row *row, int64_t offset, int64_t drift, int64_t index_offset,
                        int along)
{
    const go_operand *x = &row->lookup->stage->operand[0], *indices = x + 1;
    const int64_t size = x->type.dim[row->lookup->axis], count = row->n_columns;
    const int64_t stride = go_cpu_innermost(&x->access, row->lookup->axis).stride;
    const int64_t step = go_cpu_innermost(&indices->access, along).stride, to_step = row->to_stride;
    const int64_t *index =
        (const int64_t *)element(row, 1, index_offset + row->column * step, sizeof *index);
    const float *from = (const float *)element(row, 0, offset + row->column * drift, sizeof *from);
    float *to = (float *)row->to;
    for (int64_t i = 0; i < count; i++) {
        const int64_t at = index[i * step];
        memcpy(&to[i * to_step], &from[(at < 0 ? at + size : at) * stride + i * drift], sizeof *to);
    }
}

/* Where a gather's row starts in its operand, but for the gathered axis. Sets the same for its
 * indices. */
static int64_t offset_of_row(const go_cpu_row *row, int64_t *index_offset)
{
    const go_cpu_lookup *self = row->lookup;
    int64_t offset[2] = { 0 };
    for (int axis = 0; axis < self->stage->domain.rank; axis++) {
        const bool picks = is_index_axis(self, axis);
        if (axis != self->across)
            offset[picks] += go_cpu_run_at(&self->stage->operand[picks].access,
                                           own_axis(self, axis), row->coordinate[axis])
                                 .offset;
    }
    *index_offset = offset[1];
    return offset[0];
}

/* Whether a gather's rows are runs, which lie at even steps or have indices that do. */
static bool gathers_runs(const go_cpu_lookup *self)
{
    const go_operand *x = self->stage->operand;
    return self->stage->anchor == GO_OP_GATHER && self->down >= 0 && !runs_along_indices(self) &&
           is_even(&x->access, own_axis(self, self->across)) && is_even(&x->access, self->axis) &&
           is_even(&x[is_index_axis(self, self->down)].access, own_axis(self, self->down));
}

static void gather_runs(const go_cpu_row *first)
{
    const go_cpu_lookup *self = first->lookup;
    const go_operand *x = self->stage->operand;
    const bool picks = is_index_axis(self, self->down);
    const int64_t item_bytes = self->item_bytes, count = first->n_columns,
                  stride = go_cpu_innermost(&x->access, own_axis(self, self->across)).stride,
                  step = go_cpu_innermost(&x[picks].access, own_axis(self, self->down)).stride;
    int64_t index_offset;
    const char *from =
        element(first, 0, offset_of_row(first, &index_offset) + first->column * stride, item_bytes);
    go_cpu_block to = { first->to, first->to_row_stride, first->to_stride };
    if (!picks) {
        from += picked_offset(first, index_offset) * item_bytes;
        self->mover->copy(&to, &(go_cpu_block){ (char *)from, step, stride }, first->n_rows, count,
                          (size_t)item_bytes);
        return;
    }
    const int64_t size = x->type.dim[self->axis],
                  picked_bytes = go_cpu_innermost(&x->access, self->axis).stride * item_bytes;
    const int64_t *index = (const int64_t *)element(first, 1, index_offset, sizeof *index);
    for (int64_t i = 0, n_rows = first->n_rows; i < n_rows; i++) {
        const int64_t at = index[i * step];
        char *run = (char *)from + (at < 0 ? at + size : at) * picked_bytes;
        if (stride == 1 && to.column_stride == 1)
            memcpy(to.at, run, (size_t)(count * item_bytes));
        else
            self->mover->copy(&to, &(go_cpu_block){ run, 0, stride }, 1, count, (size_t)item_bytes);
        to.at = go_moved_bytes(to.at, to.row_stride * item_bytes);
    }
}

static void gather_row(const go_cpu_row *row)
{
    const go_cpu_lookup *self = row->lookup;
    const go_access *indices = &self->stage->operand[1].access;
    const int along = own_axis(self, self->across);
    int64_t index_offset;
    const int64_t offset = offset_of_row(row, &index_offset);
    if (!runs_along_indices(self)) {
        put_along(row, row->column, row->n_columns, offset + picked_offset(row, index_offset),
                  along, row->column);
        return;
    }
    if (picks_floats(self)) {
        pick_floats(row, offset, 0, index_offset, along);
        return;
    }
    for (int64_t i = row->column; i < row->column + row->n_columns; i++) {
        const int64_t picked =
            picked_offset(row, index_offset + go_cpu_run_at(indices, along, i).offset);
        put(row, i, 1, element(row, 0, offset + picked, self->item_bytes), 0);
    }
}

static void gather_elements_row(const go_cpu_row *row)
{
    const go_cpu_lookup *self = row->lookup;
    const go_access *x = &self->stage->operand[0].access,
                    *indices = &self->stage->operand[1].access;
    int64_t offset = 0, index_offset = 0;
    for (int axis = 0; axis < self->stage->domain.rank; axis++) {
        if (axis == self->across)
            continue;
        index_offset += go_cpu_run_at(indices, axis, row->coordinate[axis]).offset;
        if (axis != self->axis)
            offset += go_cpu_run_at(x, axis, row->coordinate[axis]).offset;
    }
    const bool moves = self->across != self->axis;
    if (picks_floats(self)) {
        pick_floats(row, offset, moves ? go_cpu_innermost(x, self->across).stride : 0, index_offset,
                    self->across);
        return;
    }
    for (int64_t i = row->column; i < row->column + row->n_columns; i++) {
        const int64_t picked =
            picked_offset(row, index_offset + go_cpu_run_at(indices, self->across, i).offset) +
            (moves ? go_cpu_run_at(x, self->across, i).offset : 0);
        put(row, i, 1, element(row, 0, offset + picked, self->item_bytes), 0);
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

static void pad_row(const go_cpu_row *row)
{
    const go_cpu_lookup *self = row->lookup;
    const go_stage *stage = self->stage;
    const char *constant = element(row, 1, 0, self->item_bytes);
    int64_t offset = 0;
    for (int axis = 0; axis < stage->domain.rank; axis++) {
        if (axis == self->across)
            continue;
        const int64_t source = pad_source(stage, axis, row->coordinate[axis]);
        if (source < 0) {
            put(row, row->column, row->n_columns, constant, 0);
            return;
        }
        offset += go_cpu_run_at(&stage->operand[0].access, axis, source).offset;
    }
    const int64_t start = stage->attrs.at[1 + self->across];
    const int64_t stop = start + stage->operand[0].type.dim[self->across];
    for (int64_t i = row->column, end = i + row->n_columns, n; i < end; i += n) {
        const int64_t source = pad_source(stage, self->across, i);
        n = go_min(i < start ? start : i < stop ? stop : end, end) - i;
        if (source < 0) {
            put(row, i, n, constant, 0);
        } else {
            n = i >= start && i < stop ? n : 1;
            put_along(row, i, n, offset, self->across, source);
        }
    }
}

void go_cpu_look_up(const go_cpu_row *first)
{
    const go_cpu_lookup *self = first->lookup;
    if (gathers_runs(self)) {
        gather_runs(first);
        return;
    }
    const go_op anchor = self->stage->anchor;
    for (go_cpu_row row = *first;; row.coordinate[self->down]++) {
        (anchor == GO_OP_GATHER ? gather_row
         : anchor == GO_OP_PAD  ? pad_row
                                : gather_elements_row)(&row);
        if (!--row.n_rows)
            return;
        row.to += row.to_row_stride * self->item_bytes;
    }
}

void go_cpu_check_indices(const go_cpu_lookup *lookup, const go_cpu_worker *caller)
{
    const go_stage *stage = lookup->stage;
    if (stage->anchor == GO_OP_PAD)
        return;
    const go_operand *operand = &stage->operand[1];
    const go_access flat = go_cpu_matrix(&operand->access, 0);
    const int64_t *indices = (const int64_t *)caller->base[operand->buffer] + flat.offset;
    const int64_t size = stage->operand[0].type.dim[lookup->axis];
    for (int64_t done = 0, n, count = go_type_count(&operand->type); done < count; done += n) {
        const go_cpu_run run = go_cpu_run_at(&flat, 0, done);
        n = go_min(run.length, count - done);
        for (int64_t i = 0; i < (run.stride ? n : 1); i++) {
            const int64_t index = indices[run.offset + i * run.stride];
            GO_REQUIRE(index >= -size && index < size,
                       "%s: the index %lld is out of range for an axis of size %lld",
                       go_ops[stage->anchor].name, (long long)index, (long long)size);
        }
    }
}

void go_cpu_count_lookup(go_cpu_work *work, const go_cpu_machine *machine,
                         const go_cpu_lookup *lookup)
{
    const go_stage *stage = lookup->stage;
    const double count = (double)go_type_count(&stage->domain);
    const int across = lookup->across;
    const double rows = (double)go_cpu_extent(&stage->domain, ~(1U << across));
    work->count[GO_TERM_INDEXED_ROW] +=
        gathers_runs(lookup) && count > 0 ? rows / (double)stage->domain.dim[lookup->down] : rows;
    if (stage->anchor == GO_OP_GATHER_ELEMENTS || runs_along_indices(lookup))
        work->count[GO_TERM_SCALAR] += (picks_floats(lookup) ? 1.25 : 8) * count;
    else if (count > 0)
        go_cpu_count_move(
            work, machine->lanes, stage->domain.dtype, count, stage->domain.dim[across], 0,
            go_cpu_innermost(&stage->operand[0].access,
                             stage->anchor == GO_OP_PAD ? across : own_axis(lookup, across))
                .stride);
    /* The indices are checked on one thread, while the others wait. */
    if (stage->anchor != GO_OP_PAD)
        work->count[GO_TERM_SCALAR] +=
            0.5 * machine->threads * (double)go_type_count(&stage->operand[1].type);
}
