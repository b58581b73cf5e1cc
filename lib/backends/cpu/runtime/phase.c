#include "backends/cpu/runtime/phase.h"

#include <string.h>

#include "backends/cpu/runtime/grid.h"

enum { MOST_PHASES = 4096 };

static bool slice(go_operand *operand, go_slice part)
{
    operand->type.dim[part.axis] = part.count;
    return go_access_view(&operand->access, GO_OP_SLICE, GO_ATTRS_OF(&part));
}

/* From [c, m / groups, kernel...] to [m, c / groups, kernel...]. */
static bool swap_channels(go_operand *w, int64_t groups)
{
    const int rank = w->type.rank;
    int64_t split[GO_MAX_SPATIAL + 3] = { groups, w->type.dim[0] / groups };
    memcpy(split + 2, w->type.dim + 1, (size_t)(rank - 1) * sizeof *split);
    w->type.dim[0] = groups * split[2];
    w->type.dim[1] = split[1];
    return go_access_view(&w->access, GO_OP_RESHAPE, (go_attrs){ split, rank + 1 }) &&
           go_access_view(&w->access, GO_OP_TRANSPOSE,
                          (go_attrs){ (const int64_t[]){ 0, 2, 1, 3, 4, 5 }, rank + 1 }) &&
           go_access_view(&w->access, GO_OP_RESHAPE, (go_attrs){ w->type.dim, rank });
}

/* Keeps the outputs `remainder`, `remainder` + stride, ... of spatial axis `i`. */
static bool narrow_outputs(go_phase *p, int i, int64_t remainder)
{
    const int64_t stride = p->window.stride[i], axis = 2 + i;
    const go_slice outputs = { axis, remainder, stride,
                               go_ceil_div(p->stage.domain.dim[axis] - remainder, stride) };
    if (outputs.count == p->stage.domain.dim[axis])
        return true;
    p->stage.domain.dim[axis] = outputs.count;
    for (int k = p->stage.n_anchor_operands; k < p->stage.n_operands; k++)
        if (!slice(&p->operand[k], outputs))
            return false;
    return slice(&p->stage.out, outputs);
}

/* Then keeps the taps that reach those outputs. */
static go_phase_kind narrow_taps(go_phase *p, int i, int64_t remainder)
{
    go_window *window = &p->window;
    const int64_t stride = window->stride[i], dilation = window->dilation[i], axis = 2 + i;
    const int64_t reach = remainder + window->pad_before[i],
                  spacing = stride / go_gcd(stride, dilation);
    int64_t tap = window->kernel[i] - 1;
    while (tap >= 0 && (reach - tap * dilation) % stride)
        tap--;
    if (tap < 0)
        return GO_PHASE_EMPTY;
    window->kernel[i] = tap / spacing + 1;
    window->stride[i] = 1;
    window->dilation[i] = dilation * spacing / stride;
    window->pad_before[i] = (tap * dilation - reach) / stride;
    window->pad_after[i] = p->stage.domain.dim[axis] +
                           (window->kernel[i] - 1) * window->dilation[i] - window->pad_before[i] -
                           p->operand[0].type.dim[axis];

    const go_slice taps = { axis, tap, -spacing, window->kernel[i] };
    for (int k = 0; k < p->stage.n_anchor_operands; k++)
        if (go_is_of_weights(&p->stage, k) && !slice(&p->operand[k], taps))
            return GO_PHASE_UNFIT;
    return GO_PHASE_SUMS;
}

int64_t go_phases_along(const go_stage *stage, int i)
{
    return go_min(((const go_window *)stage->attrs.at)->stride[i], stage->domain.dim[2 + i]);
}

int64_t go_phase_count(const go_stage *stage)
{
    int64_t count = stage->anchor == GO_OP_CONV_TRANSPOSE && go_type_count(&stage->domain) &&
                    go_type_count(&stage->operand[1].type);
    for (int i = 0; count && i < stage->domain.rank - 2; i++)
        count *= go_phases_along(stage, i);
    return count <= MOST_PHASES ? count : 0;
}

go_phase_kind go_phase_of(const go_stage *whole, int64_t number, go_phase *p)
{
    p->window = *(const go_window *)whole->attrs.at;
    p->stage = *whole;
    p->stage.anchor = GO_OP_CONV;
    p->stage.attrs = GO_ATTRS_OF(&p->window);
    p->stage.operand =
        memcpy(p->operand, whole->operand, (size_t)whole->n_operands * sizeof *p->operand);
    for (int i = 0; i < p->window.rank; i++) {
        const int64_t remainder = number % go_phases_along(whole, i);
        number /= go_phases_along(whole, i);
        const go_phase_kind kind =
            narrow_outputs(p, i, remainder) ? narrow_taps(p, i, remainder) : GO_PHASE_UNFIT;
        if (kind != GO_PHASE_SUMS)
            return kind == GO_PHASE_EMPTY && number ? GO_PHASE_TAKEN_IN : kind;
    }
    for (int k = 0; k < p->stage.n_anchor_operands; k++)
        if (go_is_of_weights(whole, k) && !swap_channels(&p->operand[k], p->window.groups))
            return GO_PHASE_UNFIT;
    return GO_PHASE_SUMS;
}

bool go_sole_phase_of(const go_stage *stage, go_phase *phase)
{
    bool sole = go_phase_count(stage) == 1 && go_phase_of(stage, 0, phase) == GO_PHASE_SUMS;
    for (int i = 0; sole && i < phase->window.rank; i++)
        sole = go_min(phase->window.pad_before[i], phase->window.pad_after[i]) >= 0 &&
               go_max(phase->window.pad_before[i], phase->window.pad_after[i]) <= INT32_MAX;
    return sole;
}
