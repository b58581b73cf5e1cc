#include "rewrite/fusion/route.h"

#include <stdlib.h>

const go_route *go_route_view(go_arena *arena, go_op view, go_attrs attrs, const go_route *next)
{
    const go_route route = { view, attrs, .next = next };
    return GO_COPY(arena, &route, 1);
}

const go_route *go_route_copy(go_arena *arena, const go_route *views)
{
    return views
               ? go_route_view(arena, views->view, views->attrs, go_route_copy(arena, views->next))
               : NULL;
}

void go_sort_axes(go_access *access, int count, go_type *shape, const go_access *by)
{
    int64_t perm[GO_MAX_RANK] = { 0 };
    for (int axis = 0; axis < shape->rank; axis++) {
        int at = axis;
        for (; at > 0 &&
               llabs(go_axis_stride(by, (int)perm[at - 1])) < llabs(go_axis_stride(by, axis));
             at--)
            perm[at] = perm[at - 1];
        perm[at] = axis;
    }
    const go_type old = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dim[axis] = old.dim[perm[axis]];
    for (int i = 0; i < count; i++)
        go_access_view(&access[i], GO_OP_TRANSPOSE, (go_attrs){ perm, shape->rank });
}

/* Once the axes are split finely enough, the probe's strides say where each came from. */
static bool undo_views(const go_route *route, go_access *access)
{
    go_access both[] = { *route->probe, *access };
    go_type shape = *route->shape;
    int64_t stride;
    if (!go_access_stride(&both[0], 0, shape.rank, &stride)) {
        if (!go_access_refine(both, 2, &shape))
            return false;
        go_sort_axes(both, 2, &shape, &both[0]);
    }
    *access = both[1];
    return go_access_stride(&both[0], 0, shape.rank, &stride) && both[0].offset == 0 &&
           stride == (go_type_count(&shape) > 1) &&
           go_access_view(access, GO_OP_RESHAPE, route->attrs);
}

bool go_route_follow(const go_route *route, go_access *access)
{
    for (; route; route = route->next)
        if (route->probe ? !undo_views(route, access)
                         : !go_access_view(access, route->view, route->attrs))
            return false;
    return true;
}

bool go_route_follow_blocks(const go_route *route, go_access *access)
{
    bool too_long = false;
    for (; route; route = route->next) {
        if (route->probe ||
            (too_long && route->view != GO_OP_TRANSPOSE && route->view != GO_OP_EXPAND))
            return false;
        if (go_access_view(access, route->view, route->attrs))
            continue;
        const go_slice *slice = (const go_slice *)route->attrs.at;
        too_long = route->view == GO_OP_SLICE && slice->start == 0 && slice->step == 1;
        if (!too_long)
            return false;
    }
    return true;
}
