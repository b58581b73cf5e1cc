/* Walking over strided tensors. The reference keeps clear of go_access, so that it can judge it. */
#include <string.h>

#include "graph/ops/family.h"

int64_t go_extent(const go_type *type, int first, int end)
{
    int64_t count = 1;
    for (int i = first; i < end; i++)
        count = go_checked_mul(count, type->dim[i]);
    return count;
}

go_strided go_strided_broadcast(const go_type *type, const go_type *shape)
{
    go_strided view = { .type = *shape };
    view.type.dtype = type->dtype;
    int64_t stride = 1;
    for (int i = type->rank - 1; i >= 0; i--) {
        view.stride[i + shape->rank - type->rank] = type->dim[i] == 1 ? 0 : stride;
        stride = go_checked_mul(stride, type->dim[i]);
    }
    return view;
}

/* Shares out each run of evenly spaced elements among the new axes, from the last. */
static bool reshape(const go_strided *from, go_strided *to)
{
    int64_t left = 1, stride = 1;
    int next = from->type.rank - 1;
    for (int i = to->type.rank - 1; i >= 0; i--) {
        const int64_t size = to->type.dim[i];
        if (!size)
            return false;
        for (; left % size; next--) {
            if (from->type.dim[next] == 1)
                continue;
            if (left == 1)
                stride = from->stride[next];
            else if (from->stride[next] != stride * left)
                return false;
            left *= from->type.dim[next];
        }
        to->stride[i] = size == 1 ? 0 : stride;
        stride *= size;
        left /= size;
    }
    return true;
}

bool go_strided_view(go_strided *view, go_op op, go_attrs attrs, const go_type *out)
{
    go_strided result = { .type = *out, .offset = view->offset };
    if (op == GO_OP_RESHAPE) {
        if (!reshape(view, &result))
            return false;
    } else {
        const int added = out->rank - view->type.rank;
        for (int i = added; i < out->rank; i++) {
            const int64_t from = op == GO_OP_TRANSPOSE ? attrs.at[i] : i - added;
            result.stride[i] = view->type.dim[from] == 1 ? 0 : view->stride[from];
        }
    }
    if (op == GO_OP_SLICE) {
        const go_slice *slice = (const go_slice *)attrs.at;
        result.offset += slice->start * result.stride[slice->axis];
        result.stride[slice->axis] *= slice->count > 1 ? slice->step : 0;
    }
    *view = result;
    return true;
}

go_walk go_walk_start(const go_strided *views, int count)
{
    const go_type *shape = &views->type;
    go_walk walk = { .total = go_type_count(shape) };
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dim[i] == 1)
            continue;
        bool joins = walk.rank > 0;
        for (int v = 0; v < count && joins; v++)
            joins = walk.stride[walk.rank - 1][v] == views[v].stride[i] * shape->dim[i];
        if (!joins)
            walk.size[walk.rank++] = 1;
        walk.size[walk.rank - 1] *= shape->dim[i];
        for (int v = 0; v < count; v++)
            walk.stride[walk.rank - 1][v] = views[v].stride[i];
    }
    const bool single = !walk.rank;
    walk.length = single ? 1 : walk.size[--walk.rank];
    for (int v = 0; v < count; v++) {
        walk.at[v] = views[v].offset;
        walk.step[v] = single ? 1 : walk.stride[walk.rank][v];
    }
    return walk;
}

void go_walk_next(go_walk *walk)
{
    walk->done += walk->length;
    for (int i = walk->rank - 1; i >= 0; i--) {
        const bool wraps = ++walk->index[i] == walk->size[i];
        for (int v = 0; v < GO_MAX_WALKED; v++)
            walk->at[v] += walk->stride[i][v] * (wraps ? 1 - walk->size[i] : 1);
        if (!wraps)
            return;
        walk->index[i] = 0;
    }
}

bool go_strided_is_dense(const go_strided *view)
{
    const go_walk walk = go_walk_start(view, 1);
    return !walk.rank && walk.step[0] == 1;
}

enum { TILE = 16 };

/* Copies `rows` rows together, a tile at a time, so that a transpose uses whole cache lines. */
static inline __attribute__((always_inline)) void
copy_rows(const go_walk *walk, int64_t rows, const char *from, char *to, int64_t item)
{
    const int64_t across = rows > 1 ? walk->stride[walk->rank - 1][0] * item : 0;
    const int64_t along = walk->step[0] * item, length = walk->length;
    for (int64_t first = 0; first < length; first += TILE) {
        const int64_t end = go_min(first + TILE, length);
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = first; i < end; i++)
                memcpy(to + (row * length + i) * item, from + row * across + i * along,
                       (size_t)item);
    }
}

void go_strided_read(const go_strided *view, const void *buffer, void *dense)
{
    const int64_t item = (int64_t)go_dtype_bytes(view->type.dtype);
    for (go_walk walk = go_walk_start(view, 1); walk.done < walk.total;) {
        const char *from = (const char *)buffer + walk.at[0] * item;
        char *to = (char *)dense + walk.done * item;
        const int last = walk.rank - 1;
        int64_t rows = last < 0 ? 1 : go_min(TILE, walk.size[last] - walk.index[last]);
        if (walk.step[0] == 1) {
            rows = 1;
            memcpy(to, from, (size_t)(walk.length * item));
        } else if (item == 4) {
            copy_rows(&walk, rows, from, to, 4);
        } else if (item == 2) {
            copy_rows(&walk, rows, from, to, 2);
        } else {
            copy_rows(&walk, rows, from, to, item);
        }
        while (rows--)
            go_walk_next(&walk);
    }
}
