/* Scatters, and gathers by coordinates. Each index or list of them names a block, which is moved
 * between operands as they lie. One thread does that in order, since two may name the same. */
#include <string.h>

#include "backends/cpu/program/lower.h"
#include "backends/cpu/program/strided.h"

enum { DATA, INDICES, UPDATES };

typedef struct coordinates {
    const go_stage *stage;
    const go_operand *indexed, *listed; /* The second has the blocks one after another. */
    int batch_axes, depth;              /* The indexed axes, and those before them. */
    int64_t n_blocks, block_size, item_bytes;
    go_access indices, block, list; /* As matrices, with a row for each block. */
    bool adds;
    const go_cpu_mover *mover;
} coordinates;

/* A row of a matrix. */
typedef struct line {
    char *start;
    const go_access *matrix;
} line;

static bool plan(const go_kernel *kernel, coordinates *self)
{
    const go_stage *stage = kernel->stage[0];
    const bool gathers = stage->anchor == GO_OP_GATHER_ND;
    const bool singly = stage->anchor == GO_OP_SCATTER_ELEMENTS;
    if (kernel->n_stages > 1 || stage->n_instrs > 1 ||
        (!gathers && !singly && stage->anchor != GO_OP_SCATTER_ND))
        return false;
    const go_type *x = &stage->operand[DATA].type, *indices = &stage->operand[INDICES].type;
    const int64_t mode = gathers ? GO_SCATTER_SET : stage->attrs.at[0];
    if (!go_type_count(x) || !go_type_count(indices) || !go_dtype_bytes(x->dtype) ||
        (mode != GO_SCATTER_SET && (mode != GO_SCATTER_ADD || x->dtype != GO_F32)))
        return false;
    const int listing_axes = indices->rank - !singly;
    *self = (coordinates){ stage,
                           gathers ? &stage->operand[DATA] : &stage->out,
                           gathers ? &stage->out : &stage->operand[UPDATES],
                           gathers ? (int)stage->attrs.at[0] : 0,
                           singly ? x->rank : (int)indices->dim[listing_axes],
                           .item_bytes = (int64_t)go_dtype_bytes(x->dtype),
                           .adds = mode == GO_SCATTER_ADD };
    const uint32_t block_axes = ~0U << (self->batch_axes + self->depth);
    self->n_blocks = go_cpu_extent(indices, ~(~0U << listing_axes));
    self->block_size = go_cpu_extent(x, block_axes);
    self->indices = go_cpu_matrix(&stage->operand[INDICES].access, ~0U << listing_axes);
    self->block = go_cpu_matrix(&self->indexed->access, block_axes);
    self->list = go_cpu_matrix(&self->listed->access, ~0U << listing_axes);
    return true;
}

static line line_of(const coordinates *self, const go_cpu_worker *worker, const go_operand *operand,
                    const go_access *matrix, int64_t offset)
{
    return (line){
        (char *)worker->base[operand->buffer] + (matrix->offset + offset) * self->item_bytes, matrix
    };
}

static void move(const coordinates *self, line to, line from, int64_t count, bool adds)
{
    const int64_t item_bytes = self->item_bytes;
    for (int64_t done = 0, n; done < count; done += n) {
        const go_cpu_run a = go_cpu_run_at(to.matrix, 1, done);
        const go_cpu_run b = go_cpu_run_at(from.matrix, 1, done);
        n = go_min(go_min(a.length, b.length), count - done);
        void *target = to.start + a.offset * item_bytes,
             *source = from.start + b.offset * item_bytes;
        if (adds)
            for (int64_t i = 0; i < n; i++)
                ((float *)target)[i * a.stride] += ((const float *)source)[i * b.stride];
        else if (n == 1 && item_bytes == sizeof(float))
            memcpy(target, source, sizeof(float));
        else if (n == 1 || (a.stride == 1 && b.stride == 1))
            memcpy(target, source, (size_t)(n * item_bytes));
        else
            self->mover->copy(&(go_cpu_block){ target, 0, a.stride },
                              &(go_cpu_block){ source, 0, b.stride }, 1, n, (size_t)item_bytes);
    }
}

static int64_t offset_along(const coordinates *self, int axis, int64_t index)
{
    const int64_t size = self->indexed->type.dim[axis];
    GO_REQUIRE(index >= -size && index < size,
               "%s: index %lld is out of range for an axis of size %lld",
               go_ops[self->stage->anchor].name, (long long)index, (long long)size);
    return go_cpu_run_at(&self->indexed->access, axis, index < 0 ? index + size : index).offset;
}

/* Where a block lies in the indexed tensor. `place` is its own among the indices. */
static int64_t offset_of(const coordinates *self, const int64_t *indices, const int64_t *place)
{
    const bool singly = self->stage->anchor == GO_OP_SCATTER_ELEMENTS;
    int64_t offset = 0;
    for (int axis = 0; axis < self->batch_axes + self->depth; axis++) {
        const int along = singly ? 0 : axis - self->batch_axes;
        const bool given = singly ? axis == self->stage->attrs.at[1] : along >= 0;
        offset += offset_along(self, axis,
                               given ? indices[go_cpu_run_at(&self->indices, 1, along).offset]
                                     : place[axis]);
    }
    return offset;
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const coordinates *self = prepared;
    const go_stage *stage = self->stage;
    const bool gathers = stage->anchor == GO_OP_GATHER_ND;
    if (!gathers) {
        const go_access to = go_cpu_matrix(&stage->out.access, ~0U);
        const go_access from = go_cpu_matrix(&stage->operand[DATA].access, ~0U);
        move(self, line_of(self, caller, &stage->out, &to, 0),
             line_of(self, caller, &stage->operand[DATA], &from, 0), go_type_count(&stage->domain),
             false);
    }
    const go_operand *indices = &stage->operand[INDICES];
    const int64_t *first = (const int64_t *)caller->base[indices->buffer] + self->indices.offset;
    const int last = indices->type.rank - 1 - (stage->anchor != GO_OP_SCATTER_ELEMENTS);
    int64_t place[GO_MAX_RANK] = { 0 };
    for (int64_t i = 0; i < self->n_blocks; i++) {
        const int64_t offset =
            offset_of(self, first + go_cpu_run_at(&self->indices, 0, i).offset, place);
        const line there = line_of(self, caller, self->indexed, &self->block, offset);
        const line here = line_of(self, caller, self->listed, &self->list,
                                  go_cpu_run_at(&self->list, 0, i).offset);
        move(self, gathers ? here : there, gathers ? there : here, self->block_size, self->adds);
        for (int axis = last; axis >= 0 && ++place[axis] == indices->type.dim[axis]; axis--)
            place[axis] = 0;
    }
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    coordinates self;
    if (!plan(body, &self))
        return;
    const go_stage *stage = self.stage;
    const int lanes = query->machine->lanes;
    const double blocks = (double)self.n_blocks;
    go_cpu_work work = { 0 };
    go_cpu_count_stage(&work, stage);
    work.count[GO_TERM_SCALAR] = blocks * (self.batch_axes + self.depth) * 2;
    go_cpu_count_move(&work, lanes, stage->domain.dtype, blocks * (double)self.block_size,
                      self.block_size, 0, self.adds ? -1 : go_cpu_innermost(&self.block, 1).stride);
    if (stage->anchor != GO_OP_GATHER_ND) {
        const go_access from = go_cpu_matrix(&stage->operand[DATA].access, ~0U);
        const go_access to = go_cpu_matrix(&stage->out.access, ~0U);
        const go_factor a = go_cpu_innermost(&from, 1), b = go_cpu_innermost(&to, 1);
        go_cpu_count_move(&work, lanes, stage->domain.dtype, (double)go_type_count(&stage->domain),
                          go_min(a.size, b.size), 0, go_max(a.stride, b.stride));
    }
    go_kernel kernel = *body;
    kernel.algorithm[0] = (go_algorithm){ "indexed-copy" };
    go_cpu_accept(query, &kernel, &work);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    coordinates *self = GO_NEW(setup->arena, coordinates, 1);
    GO_REQUIRE(plan(kernel, self), "the plan's algorithm does not fit its kernel");
    self->mover = GO_ISA_PICK(setup->isa, go_cpu_mover);
    for (int i = 0; i < self->stage->n_operands; i++)
        go_cpu_use_plain(setup, &self->stage->operand[i]);
    return self;
}

const go_cpu_family go_cpu_coordinates_family = { offer, prepare, run };
