/* A nest of loops over memory, counted through by one flat index. */
#ifndef GO_CPU_GEMM_MICRO_NEST_H
#define GO_CPU_GEMM_MICRO_NEST_H

#include "base/number.h"
#include "graph/access.h"

/* Outermost first. No loop has size 1, and loops that can be joined are. */
typedef struct go_nest {
    int count;
    go_factor loop[GO_MAX_FACTORS + GO_MAX_RANK];
} go_nest;

static inline void go_nest_add(go_nest *nest, int64_t size, int64_t stride)
{
    if (size == 1)
        return;
    if (nest->count && nest->loop[nest->count - 1].stride == size * stride)
        size *= nest->loop[--nest->count].size;
    nest->loop[nest->count++] = (go_factor){ size, stride };
}

static inline void go_nest_add_axis(go_nest *nest, const go_access *access, int axis)
{
    for (int i = access->first[axis]; i < access->first[axis + 1]; i++)
        go_nest_add(nest, access->factor[i].size, access->factor[i].stride);
}

static inline go_factor go_nest_inner(const go_nest *nest)
{
    return nest->count ? nest->loop[nest->count - 1] : (go_factor){ 1, 1 };
}

/* How many elements at a time are neighbours in memory. */
static inline int64_t go_nest_run(const go_nest *nest)
{
    return go_nest_inner(nest).stride == 1 ? go_nest_inner(nest).size : 1;
}

static inline int64_t go_nest_locate(const go_nest *nest, int64_t index)
{
    int64_t offset = 0;
    for (int i = nest->count - 1; i > 0; i--) {
        offset += index % nest->loop[i].size * nest->loop[i].stride;
        index /= nest->loop[i].size;
    }
    return nest->count ? offset + index * nest->loop[0].stride : 0;
}

/* Locates `count` indices from `first` on. */
static inline void go_nest_list(const go_nest *nest, int64_t first, int64_t count, int64_t *offset)
{
    const go_factor inner = go_nest_inner(nest);
    if (nest->count <= 1) {
        for (int64_t i = 0; i < count; i++)
            offset[i] = (first + i) * inner.stride;
        return;
    }
    for (int64_t i = 0; i < count;) {
        const int64_t end = go_min(count, i + inner.size - (first + i) % inner.size);
        for (int64_t at = go_nest_locate(nest, first + i); i < end; at += inner.stride)
            offset[i++] = at;
    }
}

#endif
