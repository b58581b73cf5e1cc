/* The spatial axes of a window's stage. */
#ifndef GO_CPU_WINDOW_SIDE_H
#define GO_CPU_WINDOW_SIDE_H

#include "backends/cpu/program/lower.h"

/* A window of rank 2 has a single plane, and one of rank 1 a single row. */
typedef struct go_side {
    int64_t in, out, kernel, stride, dilation, before, after;
    int64_t in_stride;
} go_side;

static inline const go_window *go_window_of(const go_stage *stage)
{
    return (const go_window *)stage->attrs.at;
}

/* Spatial axis `i`, which is negative for one that the window lacks. */
static inline go_side go_side_of(const go_stage *stage, int64_t i)
{
    if (i < 0)
        return (go_side){ 1, 1, 1, 1, 1 };
    const go_window *w = go_window_of(stage);
    const go_operand *x = &stage->operand[0];
    return (go_side){ x->type.dim[2 + i], stage->domain.dim[2 + i],
                      w->kernel[i],       w->stride[i],
                      w->dilation[i],     w->pad_before[i],
                      w->pad_after[i],    go_cpu_innermost(&x->access, 2 + (int)i).stride };
}

/* The inputs that `count` neighbouring results span. */
static inline int64_t go_side_reach(const go_side *s, int64_t count)
{
    return (count - 1) * s->stride + (s->kernel - 1) * s->dilation + 1;
}

/* The size of the fewest equal parts, of `most` at most, that `count` is cut into. */
static inline int64_t go_evenly(int64_t count, int64_t most)
{
    return go_ceil_div(count, go_ceil_div(count, most));
}

/* Whether the stage has results, the window's numbers are `most` at most, and each of the input's
 * channels and spatial axes has one stride. */
static inline bool go_window_is_plain(const go_stage *stage, int64_t most)
{
    const go_window *w = go_window_of(stage);
    const go_access *x = &stage->operand[0].access;
    for (int axis = 1; axis < x->rank; axis++)
        if (x->first[axis + 1] - x->first[axis] > 1)
            return false;
    for (int i = 0; i < w->rank; i++)
        if (go_max(go_max(w->kernel[i], w->stride[i]), w->dilation[i]) > most)
            return false;
    return w->rank >= 1 && go_type_count(&stage->domain);
}

#endif
