/* The tables through which the micro-kernel reads the rows of A. */
#include <string.h>

#include "backends/cpu/gemm/product.h"

void go_gather_direct(const go_nest *rows, const float *a, int64_t row, int64_t n_rows,
                      const float **table)
{
    const go_factor inner = go_nest_inner(rows);
    for (int64_t i = 0; i < n_rows;) {
        const int64_t end = go_min(n_rows, i + inner.size - (row + i) % inner.size);
        for (int64_t at = go_nest_locate(rows, row + i); i < end; at += inner.stride)
            table[i++] = go_moved(a, at);
    }
}

/* The first output of an axis whose tap, `shift` past the window's start, is not before `limit`. */
static int64_t first_reaching(const go_sweep *s, int64_t shift, int64_t limit)
{
    const int64_t distance = limit + s->pad - shift;
    return distance <= 0 ? 0 : s->stride == 1 ? distance : go_ceil_div(distance, s->stride);
}

/* One tap of `count` outputs that follow each other along axis `along`, from `out` on. */
static void point_line(const go_product *p, const float *image, const float *zeros, int along,
                       const int64_t *out, const int64_t *tap, int64_t count, const float **table)
{
    int64_t offset = 0;
    bool inside = true;
    for (int i = 0; i <= along; i++) {
        const go_sweep *s = &p->sweep[i];
        const int64_t at = out[i] * s->stride + tap[i] * s->dilation - s->pad;
        inside &= i == along || (at >= 0 && at < s->in);
        offset += at * s->step;
    }
    const go_sweep *s = &p->sweep[along];
    const int64_t shift = tap[along] * s->dilation;
    const int64_t first = first_reaching(s, shift, 0) - out[along];
    const int64_t end = inside ? first_reaching(s, shift, s->in) - out[along] : 0;
    for (int64_t i = 0; i < count; i++, offset += s->stride * s->step)
        table[i] = i >= first && i < end ? go_moved(image, offset) : zeros;
}

void go_gather_indirect(const go_product *p, const float *a, const float *zeros, int64_t row,
                        int64_t n_rows, const float **table)
{
    int along = GO_MAX_SPATIAL - 1;
    while (along > 0 && p->sweep[along].in == 1 && p->sweep[along].out == 1 &&
           p->sweep[along].kernel == 1 && p->sweep[along].pad == 0)
        along--;
    for (int64_t done = 0, count; done < n_rows; done += count) {
        int64_t out[GO_MAX_SPATIAL], tap[GO_MAX_SPATIAL], image = row + done;
        for (int i = GO_MAX_SPATIAL - 1; i >= 0; i--) {
            out[i] = image % p->sweep[i].out;
            image /= p->sweep[i].out;
        }
        count = go_min(n_rows - done, p->sweep[along].out - out[along]);
        int64_t place = done;
        for (tap[0] = 0; tap[0] < p->sweep[0].kernel; tap[0]++)
            for (tap[1] = 0; tap[1] < p->sweep[1].kernel; tap[1]++)
                for (tap[2] = 0; tap[2] < p->sweep[2].kernel; tap[2]++, place += n_rows)
                    point_line(p, go_moved(a, image * p->image_step), zeros, along, out, tap, count,
                               table + place);
    }
}

/* One axis of a padded copy: `extent` places, for the input's elements from `start` on. */
typedef struct level {
    int64_t extent, start, size, from_step, to_step;
} level;

static void copy_padded(const level *axis, int n_axes, const float *from, float *to)
{
    const int64_t first = go_min(go_max(-axis->start, 0), axis->extent);
    const int64_t end = go_max(go_min(axis->size - axis->start, axis->extent), first);
    memset(to, 0, (size_t)(first * axis->to_step) * sizeof *to);
    memset(to + end * axis->to_step, 0,
           (size_t)((axis->extent - end) * axis->to_step) * sizeof *to);
    from = go_moved(from, axis->start * axis->from_step);
    if (n_axes == 1 && axis->from_step == 1 && end > first) {
        memcpy(to + first, go_moved(from, first), (size_t)(end - first) * sizeof *to);
        return;
    }
    for (int64_t i = first; i < end; i++)
        if (n_axes == 1)
            to[i] = *go_moved(from, i * axis->from_step);
        else
            copy_padded(axis + 1, n_axes - 1, go_moved(from, i * axis->from_step),
                        to + i * axis->to_step);
}

/* An axis with no padding joins the one outside it, if the input has no gap between them. */
static void add_level(level *axis, int *n_axes, level next)
{
    level *outer = *n_axes ? &axis[*n_axes - 1] : NULL;
    if (outer && next.start == 0 && next.extent == next.size &&
        (next.size == 1 || outer->from_step == next.size * next.from_step))
        *outer =
            (level){ outer->extent * next.size, outer->start * next.size, outer->size * next.size,
                     next.size == 1 ? outer->from_step : next.from_step, next.to_step };
    else
        axis[(*n_axes)++] = next;
}

void go_gather_staged(const go_product *p, const go_staging *staging, const float *a, int64_t row,
                      int64_t n_rows, float *copy, const float **table)
{
    const int64_t line_rows = p->sweep[1].out * p->sweep[2].out, line = row % p->rows / line_rows;
    const level channels = { p->channels, 0, p->channels, p->channel_step, staging->channel_step };
    level axis[GO_MAX_SPATIAL + 1];
    int n_axes = 0;
    if (!staging->channels_last)
        add_level(axis, &n_axes, channels);
    for (int i = 0; i < GO_MAX_SPATIAL; i++) {
        const go_sweep *s = &p->sweep[i];
        const int64_t start = (i == 0 ? line * s->stride : 0) - s->pad;
        add_level(axis, &n_axes,
                  (level){ staging->extent[i], start, s->in, s->step, staging->step[i] });
    }
    if (staging->channels_last)
        add_level(axis, &n_axes, channels);
    copy_padded(axis, n_axes, go_moved(a, row / p->rows * p->image_step), copy);
    go_gather_direct(&staging->rows, copy, row % line_rows, n_rows, table);
}
