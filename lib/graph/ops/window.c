/* Convolutions and pools. Integers go through double, which is exact up to 2^53. */
#include <math.h>
#include <string.h>

#include "graph/ops/family.h"

/* Keeps the arithmetic on positions far from overflow. */
static bool in_range(int64_t value, int64_t least)
{
    return value >= least && value <= INT32_MAX;
}

static const go_window *need_window(go_dims *dims, go_op op, go_attrs attrs, const go_type *x)
{
    const char *name = go_ops[op].name;
    go_need_attrs(op, attrs, sizeof(go_window) / sizeof(int64_t));
    const go_window *window = (const go_window *)attrs.at;
    GO_REQUIRE(window->rank >= 1 && window->rank <= GO_MAX_SPATIAL && x->rank == window->rank + 2,
               "%s: the window's rank does not fit %s", name, go_type_text(dims, x).str);
    GO_REQUIRE(in_range(window->groups, 1), "%s: the number of groups is out of range", name);
    const int64_t least_pad = op == GO_OP_CONV_TRANSPOSE ? -INT32_MAX : 0;
    for (int i = 0; i < window->rank; i++) {
        GO_REQUIRE(in_range(window->kernel[i], 1) && in_range(window->stride[i], 1) &&
                       in_range(window->dilation[i], 1),
                   "%s: kernel sizes, strides and dilations must be from 1 to 2^31 - 1", name);
        const go_dim before = window->pad_before[i], after = window->pad_after[i];
        GO_REQUIRE((!go_dim_known(before) || in_range(before, least_pad)) &&
                       (!go_dim_known(after) || in_range(after, least_pad)),
                   "%s: a pad is out of range", name);
    }
    return window;
}

static go_type slide(go_dims *dims, go_op op, const go_window *window, const go_type *x)
{
    go_type out = *x;
    for (int i = 0; i < window->rank; i++) {
        const int64_t span = (window->kernel[i] - 1) * window->dilation[i] + 1;
        const int64_t stride = window->stride[i];
        const go_dim pads = go_dim_add(dims, window->pad_before[i], window->pad_after[i]);
        const go_dim size = x->dim[2 + i];
        go_dim *result = &out.dim[2 + i];
        if (op == GO_OP_CONV_TRANSPOSE) {
            const go_dim spread = go_dim_mul(dims, size, stride);
            *result = go_dim_sub(dims, go_dim_add(dims, spread, span - stride), pads);
        } else {
            const int64_t extra = stride - span + (window->ceil_mode ? stride - 1 : 0);
            *result =
                go_dim_div(dims, go_dim_add(dims, go_dim_add(dims, size, pads), extra), stride);
        }
        if (window->ceil_mode) { /* No window starts in the padding after the input. */
            const go_dim starts = go_dim_add(dims, size, window->pad_before[i]);
            *result = go_dim_min(dims, *result,
                                 go_dim_div(dims, go_dim_add(dims, starts, stride - 1), stride));
        }
        GO_REQUIRE(!go_dim_known(*result) || *result > 0 || (!size && !*result),
                   "%s: the window and its pads do not fit axis %d of %s", go_ops[op].name, 2 + i,
                   go_type_text(dims, x).str);
    }
    return out;
}

static go_type convolution_infer(go_dims *dims, go_op op, go_attrs attrs, const go_type *in)
{
    const go_type *x = &in[0], *w = &in[1];
    const go_window *window = need_window(dims, op, attrs, x);
    go_need_same_dtype(op, x, w);
    bool fits = w->rank == x->rank && (!go_dim_known(w->dim[0]) || !(w->dim[0] % window->groups));
    for (int i = 0; fits && i < window->rank; i++)
        fits = go_dim_unify(dims, w->dim[2 + i], window->kernel[i]);
    const go_dim grouped = fits ? go_dim_mul(dims, w->dim[1], window->groups) : 0;
    GO_REQUIRE(fits && go_dim_unify(dims, x->dim[1], op == GO_OP_CONV ? grouped : w->dim[0]),
               "%s: weights %s do not fit input %s with this kernel shape and %d group(s)",
               go_ops[op].name, go_type_text(dims, w).str, go_type_text(dims, x).str,
               (int)window->groups);
    go_type out = slide(dims, op, window, x);
    out.dim[1] = op == GO_OP_CONV ? w->dim[0] : grouped;
    return out;
}

GO_INFER(conv)
{
    return convolution_infer(dims, op, attrs, in);
}

GO_INFER(conv_transpose)
{
    return convolution_infer(dims, op, attrs, in);
}

GO_INFER(pool)
{
    return slide(dims, op, need_window(dims, op, attrs, in), in);
}

/* A window as one of three axes, which slides over `image` and stops at each point of `grid`. */
typedef struct sweep {
    go_window window;
    int64_t image[GO_MAX_SPATIAL], grid[GO_MAX_SPATIAL];
    int64_t n_pixels, n_points, n_taps;
} sweep;

static sweep sweep_of(go_attrs attrs, const go_type *image, const go_type *grid)
{
    sweep s = { .window = *(const go_window *)attrs.at, .n_taps = 1 };
    for (int i = 0; i < GO_MAX_SPATIAL; i++) {
        const bool real = i < s.window.rank;
        s.image[i] = real ? image->dim[2 + i] : 1;
        s.grid[i] = real ? grid->dim[2 + i] : 1;
        if (!real)
            s.window.kernel[i] = s.window.stride[i] = s.window.dilation[i] = 1;
        s.n_taps = go_checked_mul(s.n_taps, s.window.kernel[i]);
    }
    s.n_pixels = go_extent(image, 2, image->rank);
    s.n_points = go_extent(grid, 2, grid->rank);
    return s;
}

/* Writes the pixel under each tap of the window at `point`, or -1, `step` entries apart. Returns
 * how many taps lie in the image or its padding. */
static int64_t locate_taps(const sweep *s, int64_t point, int64_t *pixel, int64_t step)
{
    const go_window *w = &s->window;
    int64_t start[GO_MAX_SPATIAL], padded = 1;
    for (int i = GO_MAX_SPATIAL - 1; i >= 0; point /= s->grid[i--]) {
        start[i] = point % s->grid[i] * w->stride[i] - w->pad_before[i];
        const int64_t room = go_max(0, s->image[i] + w->pad_after[i] - start[i]);
        padded *= go_min(w->kernel[i], go_ceil_div(room, w->dilation[i]));
    }
    for (int64_t i = 0, x = start[0]; i < w->kernel[0]; i++, x += w->dilation[0])
        for (int64_t j = 0, y = start[1]; j < w->kernel[1]; j++, y += w->dilation[1])
            for (int64_t k = 0, z = start[2]; k < w->kernel[2]; k++, z += w->dilation[2]) {
                const bool inside = x >= 0 && x < s->image[0] && y >= 0 && y < s->image[1] &&
                                    z >= 0 && z < s->image[2];
                *pixel = inside ? (x * s->image[1] + y) * s->image[2] + z : -1;
                pixel += step;
            }
    return padded;
}

/* The same for a panel of points from `first`, as pixel[tap][point]. Returns the panel's width. */
static int64_t locate_panel(const sweep *s, int64_t first, int64_t *pixel)
{
    const int64_t width = go_min(GO_PANEL, s->n_points - first);
    for (int64_t i = 0; i < GO_PANEL; i++)
        locate_taps(s, first + go_min(i, width - 1), pixel + i, GO_PANEL);
    return width;
}

static double *load_reals(go_arena *arena, const go_tensor *tensor, int64_t first, int64_t count)
{
    double *values = go_alloc_data(arena, (size_t)go_checked_mul(count, sizeof *values));
    go_load_reals(tensor, first, 1, count, values);
    return values;
}

GO_REFERENCE(conv)
{
    go_arena *arena = go_arena_new();
    const sweep s = sweep_of(attrs, &in[0].type, &out->type);
    const int64_t groups = s.window.groups, channels = in[1].type.dim[1];
    const int64_t m = out->type.dim[1] / groups, k = channels * s.n_taps;
    const double *x = load_reals(arena, &in[0], 0, go_type_count(&in[0].type));
    const double *w = load_reals(arena, &in[1], 0, go_type_count(&in[1].type));
    int64_t *pixel = go_alloc(arena, (size_t)s.n_taps, GO_PANEL * sizeof *pixel);
    double *panel = go_alloc(arena, (size_t)k, GO_PANEL * sizeof *panel);
    double *sums = go_alloc(arena, (size_t)m, GO_PANEL * sizeof *sums);
    for (int64_t point = 0; point < s.n_points; point += GO_PANEL) {
        const int64_t width = locate_panel(&s, point, pixel);
        for (int64_t part = 0; part < out->type.dim[0] * groups; part++) {
            double *next = panel;
            for (int64_t c = part * channels; c < (part + 1) * channels; c++)
                for (int64_t i = 0; i < s.n_taps * GO_PANEL; i++)
                    *next++ = pixel[i] < 0 ? 0 : x[c * s.n_pixels + pixel[i]];
            go_multiply_panel(w + part % groups * m * k, m, k, panel, sums);
            for (int64_t row = 0; row < m; row++)
                go_store_reals(out, (part * m + row) * s.n_points + point, width,
                               sums + row * GO_PANEL);
        }
    }
    go_arena_free(arena);
}

/* The adjoint of conv: the window slides over the result, and adds to it. */
GO_REFERENCE(conv_transpose)
{
    go_arena *arena = go_arena_new();
    const sweep s = sweep_of(attrs, &out->type, &in[0].type);
    const int64_t groups = s.window.groups, filters = in[1].type.dim[1];
    const int64_t m = filters * s.n_taps, k = in[0].type.dim[1] / groups;
    double *w = GO_NEW(arena, double, go_type_count(&in[1].type));
    for (int64_t row = 0; row < groups * m; row++)
        go_load_reals(&in[1], row / m * m * k + row % m, m, k, w + row * k);
    double *y = GO_NEW(arena, double, go_type_count(&out->type));
    int64_t *pixel = go_alloc(arena, (size_t)s.n_taps, GO_PANEL * sizeof *pixel);
    double *panel = go_alloc(arena, (size_t)k, GO_PANEL * sizeof *panel);
    double *sums = go_alloc(arena, (size_t)m, GO_PANEL * sizeof *sums);
    for (int64_t point = 0; point < s.n_points; point += GO_PANEL) {
        const int64_t width = locate_panel(&s, point, pixel);
        for (int64_t part = 0; part < out->type.dim[0] * groups; part++) {
            for (int64_t c = 0; c < k; c++)
                go_load_reals(in, (part * k + c) * s.n_points + point, 1, width,
                              panel + c * GO_PANEL);
            go_multiply_panel(w + part % groups * m * k, m, k, panel, sums);
            const double *next = sums;
            for (int64_t f = part * filters; f < (part + 1) * filters; f++)
                for (int64_t i = 0; i < s.n_taps * GO_PANEL; i++, next++)
                    if (pixel[i] >= 0 && i % GO_PANEL < width)
                        y[f * s.n_pixels + pixel[i]] += *next;
        }
    }
    go_store_reals(out, 0, go_type_count(&out->type), y);
    go_arena_free(arena);
}

GO_REFERENCE(pool)
{
    go_arena *arena = go_arena_new();
    const sweep s = sweep_of(attrs, &in->type, &out->type);
    const double *x = load_reals(arena, in, 0, go_type_count(&in->type));
    int64_t *pixel = GO_NEW(arena, int64_t, s.n_taps);
    for (int64_t point = 0; point < s.n_points; point++) {
        go_poll();
        const int64_t padded = locate_taps(&s, point, pixel, 1);
        for (int64_t plane = 0; plane < go_extent(&out->type, 0, 2); plane++) {
            double largest = -INFINITY, sum = 0, count = 0;
            for (int64_t i = 0; i < s.n_taps; i++) {
                if (pixel[i] < 0)
                    continue;
                const double value = x[plane * s.n_pixels + pixel[i]];
                largest = value > largest || isnan(value) ? value : largest;
                sum += value;
                count++;
            }
            const double mean = sum / (s.window.count_pad ? (double)padded : count);
            go_tensor_set_real(out, plane * s.n_points + point,
                               op == GO_OP_MAX_POOL ? largest : mean);
        }
    }
    go_arena_free(arena);
}
