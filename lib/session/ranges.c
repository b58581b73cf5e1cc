#include "session/ranges.h"

#include <string.h>

#include "base/number.h"
#include "rewrite/range.h"

enum { REACH = 8 }; /* Each size may be this many times larger or smaller than its example. */

static bool read_matches(const go_read *read, const go_tensor *slot, int64_t *values)
{
    const go_type *type = &slot->type;
    if (read->type.dtype != type->dtype || type->dtype == GO_NO_DTYPE)
        return read->type.dtype == type->dtype;
    bool matches = read->type.rank == type->rank;
    for (int axis = 0; matches && axis < type->rank; axis++)
        matches = go_size_match(values, read->type.dim[axis], type->dim[axis]);
    if (!matches || !(read->bytes || read->sizes))
        return matches;
    matches = slot->data && (!read->bytes || !memcmp(read->bytes, slot->data, go_type_bytes(type)));
    for (int64_t i = 0; matches && read->sizes && i < go_type_count(type); i++)
        matches = go_size_match(values, read->sizes[i], go_tensor_int(slot, i));
    return matches;
}

bool go_part_matches(const go_part *part, const go_tensor *slots, int64_t *values)
{
    for (const go_read *read = part->reads.at; read < part->reads.at + part->reads.count; read++)
        if (!read_matches(read, &slots[read->slot], values))
            return false;
    return true;
}

go_sizes *go_lower_open(go_arena *arena, go_arena *scratch, const go_rest *rest,
                        const go_tensor *slots, const go_part_options *options, go_part *part)
{
    for (go_numbers pinned = { 0 };;) {
        go_arena *kept = go_arena_new(), *work = go_arena_new();
        go_sizes *sizes = GO_NEW(kept, go_sizes, 1);
        *sizes = (go_sizes){ kept, .pinned = pinned };
        sizes->pinned.capacity = pinned.count;
        go_graph *graph = go_graph_new(work);
        go_dims_follow(graph->dims, sizes);
        go_frame frame;
        GO_TRY (&frame, NULL)
            *part = go_lower_part(kept, graph, rest, slots, options);
        const graphopt_status status = go_leave(&frame);
        if (sizes->pinned.count == pinned.count) {
            if (status != GRAPHOPT_OK)
                go_fail(status, "%s", go_last_error());
            sizes->pinned = (go_numbers){ 0 };
            go_arena_give(kept, arena);
            go_arena_give(work, scratch);
            return sizes->symbols.count ? sizes : NULL;
        }
        if (status == GRAPHOPT_ERR_NOMEM || status == GRAPHOPT_ERR_CANCELLED)
            go_fail(status, "%s", go_last_error());
        pinned.count = sizes->pinned.count;
        pinned.at = GO_COPY(scratch, sizes->pinned.at, pinned.count);
        go_arena_free(work);
        go_arena_free(kept);
    }
}

void go_limit_range(go_sizes *sizes)
{
    for (int i = 0; i < sizes->symbols.count; i++) {
        const go_dim symbol = sizes->symbols.at[i];
        const int64_t example = go_size_in(sizes->example.at, symbol);
        go_sizes_require(sizes, (go_size_guard){ symbol, go_ceil_div(example, REACH) });
        go_sizes_require(sizes, (go_size_guard){ example * REACH, symbol });
    }
}

const int64_t *go_range_values(go_arena *arena, const go_compiled *range, const go_tensor *slots)
{
    int64_t *values = GO_NEW(arena, int64_t, range->sizes->example.count);
    return go_part_matches(&range->part, slots, values) && go_sizes_solve(range->sizes, values)
               ? values
               : NULL;
}

void go_bind_part(go_compiled *bound, go_compiled *range, const int64_t *values,
                  const go_target *target)
{
    go_arena *arena = bound->arena;
    go_part *part = &bound->part;
    *part = range->part;
    part->reads.at = GO_COPY(arena, part->reads.at, part->reads.count);
    part->writes.at = GO_COPY(arena, part->writes.at, part->writes.count);
    for (go_read *read = part->reads.at; read < part->reads.at + part->reads.count; read++) {
        read->type = go_type_in(values, &read->type);
        if (!read->sizes)
            continue;
        go_dim *sizes = GO_NEW(arena, go_dim, go_type_count(&read->type));
        for (int64_t i = 0; i < go_type_count(&read->type); i++)
            sizes[i] = go_size_in(values, read->sizes[i]);
        read->sizes = sizes;
    }
    for (int i = 0; i < part->writes.count; i++)
        part->writes.at[i].type = go_type_in(values, &part->writes.at[i].type);
    bound->range = range;
    bound->pieces = 1;
    if (range->plan)
        bound->plan = go_range_bind(arena, range->plan, values, target);
}
