/* A route carries an access from the shape of a stored value to the domain of a stage, through the
 * views and broadcasts that lie between them. NULL is the route that changes nothing. */
#ifndef GO_REWRITE_FUSION_ROUTE_H
#define GO_REWRITE_FUSION_ROUTE_H

#include "graph/access.h"

/* One view; or, with a `probe`, the undoing of some. The probe is what they made of a dense value
 * with the dimensions in `attrs`, and `shape` is the shape that it then had. */
typedef struct go_route {
    go_op view;
    go_attrs attrs;
    const go_access *probe;
    const go_type *shape;
    const struct go_route *next;
} go_route;

static inline go_attrs go_dims_of(const go_type *type)
{
    return (go_attrs){ type->dim, type->rank };
}

const go_route *go_route_view(go_arena *arena, go_op view, go_attrs attrs, const go_route *next);

const go_route *go_route_copy(go_arena *arena, const go_route *views); /* It undoes none. */

/* Returns false if no access can say the result. */
bool go_route_follow(const go_route *route, go_access *access);

/* The same for a zero point or a scale. An axis whose last block is short keeps all of it, and so
 * comes out too long. */
bool go_route_follow_blocks(const go_route *route, go_access *access);

/* The stride of an axis that has at most one factor. */
static inline int64_t go_axis_stride(const go_access *access, int axis)
{
    return access->first[axis] < access->first[axis + 1]
               ? access->factor[access->first[axis]].stride
               : 0;
}

/* Transposes `count` refined accesses, and `shape`, so that the strides of `by` fall. */
void go_sort_axes(go_access *access, int count, go_type *shape, const go_access *by);

#endif
