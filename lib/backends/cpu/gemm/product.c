#include "backends/cpu/gemm/product.h"

#include <string.h>

enum {
    MOST_TAPS = 1 << 16,
    MOST_PAIRED_DEPTH = 1 << 15, /* Each thread keeps a packed block of whole rows. */
    MOST_STAGED_FLOATS = 1 << 22,
    FEW_CHANNELS = 8, /* So few that a pointer for each tap would cost more than a padded copy. */
};

/* The axis of a matmul's operand that goes with the domain's leading `axis`, or -1 if it is
 * broadcast. */
static int leading_axis(const go_stage *stage, const go_operand *operand, int axis)
{
    const int own = axis - (stage->domain.rank - operand->type.rank);
    return own >= 0 && operand->type.dim[own] > 1 ? own : -1;
}

static void add_leading(go_nest *nest, const go_stage *stage, const go_operand *operand, int axis)
{
    const int own = leading_axis(stage, operand, axis);
    if (own < 0)
        go_nest_add(nest, stage->domain.dim[axis], 0);
    else
        go_nest_add_axis(nest, &operand->access, own);
}

/* Batches that share one B and follow each other are just more rows. */
static void find_batches(const go_stage *stage, go_product *p)
{
    for (int axis = 0; axis < stage->domain.rank - 2; axis++)
        add_leading(&p->b_batches, stage, &stage->operand[1], axis);
    if (go_nest_inner(&p->b_batches).stride == 0)
        p->rows *= p->b_batches.loop[--p->b_batches.count].size;
    p->b_forms = p->b_batches;
    for (int i = p->b_forms.count - 1; i >= 0; i--) {
        go_factor *loop = &p->b_forms.loop[i];
        p->batches *= loop->size;
        if (loop->stride) {
            loop->stride = p->n_b_forms;
            p->n_b_forms *= loop->size;
        }
    }
}

static bool matmul_product(const go_stage *stage, go_product *p)
{
    const go_operand *a = &stage->operand[0], *b = &stage->operand[1];
    const int rank = stage->domain.rank;
    p->rows = stage->domain.dim[rank - 2];
    p->columns = stage->domain.dim[rank - 1];
    p->column_axes = 1U << (rank - 1);
    find_batches(stage, p);
    for (int axis = 0; axis < rank - 2; axis++)
        add_leading(&p->a_rows, stage, a, axis);
    go_nest_add_axis(&p->a_rows, &a->access, a->type.rank - 2);
    go_nest_add_axis(&p->a_sum, &a->access, a->type.rank - 1);

    p->b.depth = a->type.dim[a->type.rank - 1];
    go_nest_add_axis(&p->b.from, &b->access, b->type.rank - 2);
    go_nest_add(&p->b.to, p->b.depth, 1);
    go_nest_add_axis(&p->b.columns, &b->access, b->type.rank - 1);
    p->depth = go_nest_run(&p->a_sum);
    return true;
}

static int64_t reach_of(const go_sweep *s, int64_t n_out)
{
    return (n_out - 1) * s->stride + (s->kernel - 1) * s->dilation + 1;
}

/* The sum runs over channels innermost where they are neighbours, and else outermost. */
static bool channels_innermost(const go_product *p)
{
    return p->channel_step == 1 && p->channels > 1;
}

int64_t go_product_channel_spread(const go_product *p)
{
    return channels_innermost(p) ? 1 : p->b.depth / (p->channels / p->groups);
}

/* For an input whose axes step by `step` and `channel_step`. */
static void window_nests(const go_product *p, const int64_t *step, int64_t channel_step,
                         go_nest *rows, go_nest *sum)
{
    if (!channels_innermost(p))
        go_nest_add(sum, p->channels / p->groups, channel_step);
    for (int i = 0; i < GO_MAX_SPATIAL; i++) {
        const go_sweep *s = &p->sweep[i];
        go_nest_add(rows, s->out, s->out > 1 ? s->stride * step[i] : 0);
        go_nest_add(sum, s->kernel, s->kernel > 1 ? s->dilation * step[i] : 0);
    }
    if (channels_innermost(p))
        go_nest_add(sum, p->channels / p->groups, 1);
}

go_staging go_staging_of(const go_product *p, int64_t block_rows)
{
    go_staging staging = { .channels_last = channels_innermost(p) };
    staging.floats = staging.channels_last ? p->channels : 1;
    /* A block need not start where a line of outputs does. */
    const int64_t lines = go_ceil_div(block_rows - 1, p->sweep[1].out * p->sweep[2].out) + 1;
    for (int i = GO_MAX_SPATIAL - 1; i >= 0; i--) {
        const go_sweep *s = &p->sweep[i];
        staging.extent[i] = reach_of(s, i == 0 ? go_min(lines, s->out) : s->out);
        staging.step[i] = staging.floats;
        staging.floats *= staging.extent[i];
    }
    staging.channel_step = staging.channels_last ? 1 : staging.floats;
    staging.floats *= staging.channels_last ? 1 : p->channels;
    window_nests(p, staging.step, staging.channel_step, &staging.rows, &staging.sum);
    return staging;
}

static bool staging_is_small(const go_product *p)
{
    double floats = (double)p->channels;
    for (int i = 0; i < GO_MAX_SPATIAL; i++)
        floats *=
            (double)reach_of(&p->sweep[i], i == 0 ? go_min(2, p->sweep[i].out) : p->sweep[i].out);
    return floats <= MOST_STAGED_FLOATS;
}

static bool find_sweeps(const go_stage *stage, go_product *p, bool *padded)
{
    const go_operand *x = &stage->operand[0];
    const go_window *window = (const go_window *)stage->attrs.at;
    for (int i = 0; i < GO_MAX_SPATIAL; i++) {
        go_sweep *s = &p->sweep[i];
        *s = (go_sweep){ 1, 1, 1, 1, 1, 0, 0 };
        if (i >= window->rank)
            continue;
        *s = (go_sweep){ x->type.dim[2 + i],
                         stage->domain.dim[2 + i],
                         window->kernel[i],
                         window->stride[i],
                         window->dilation[i],
                         window->pad_before[i],
                         0 };
        if (!go_access_stride(&x->access, 2 + i, 3 + i, &s->step) ||
            go_max(go_max(s->stride, s->dilation), go_max(s->pad, -s->pad)) > INT16_MAX)
            return false;
        *padded |= s->pad != 0 || reach_of(s, s->out) > s->in;
        p->rows *= s->out;
    }
    return go_access_stride(&x->access, 0, 1, &p->image_step) &&
           go_access_stride(&x->access, 1, 2, &p->channel_step);
}

static void conv_weights(const go_operand *w, go_product *p)
{
    const int64_t channels = w->type.dim[1];
    p->b.depth = go_type_count(&w->type) / w->type.dim[0];
    for (int axis = 1; axis < w->type.rank; axis++)
        go_nest_add_axis(&p->b.from, &w->access, axis);
    go_nest_add_axis(&p->b.columns, &w->access, 0);
    const int64_t window = p->b.depth / channels;
    go_nest_add(&p->b.to, channels, channels_innermost(p) ? 1 : window);
    go_nest_add(&p->b.to, window, channels_innermost(p) ? channels : 1);
}

static bool conv_product(const go_stage *stage, go_product *p)
{
    const int64_t images = stage->domain.dim[0];
    p->groups = ((const go_window *)stage->attrs.at)->groups;
    p->columns = stage->domain.dim[1] / p->groups;
    p->column_axes = 1U << 1;
    p->channels = stage->operand[0].type.dim[1];
    bool padded = false;
    if (!find_sweeps(stage, p, &padded))
        return false;
    conv_weights(&stage->operand[1], p);

    const int64_t per_group = p->channels / p->groups;
    const int64_t step[] = { p->sweep[0].step, p->sweep[1].step, p->sweep[2].step };
    go_nest_add(&p->a_rows, images, p->image_step);
    window_nests(p, step, p->channel_step, &p->a_rows, &p->a_sum);
    p->a_group_step = per_group * p->channel_step;
    if (padded && (!channels_innermost(p) || p->channels < FEW_CHANNELS)) {
        if (!staging_is_small(p))
            return false;
        p->gather = GO_GATHER_STAGED;
        p->batches = images;
        /* A run that is contiguous for the longest block is so for any other. */
        const go_staging staging = go_staging_of(p, p->rows);
        p->depth = go_nest_run(&staging.sum);
        return true;
    }
    p->gather = padded ? GO_GATHER_INDIRECT : GO_GATHER_DIRECT;
    p->rows *= images;
    p->depth = padded ? per_group : go_nest_run(&p->a_sum);
    return true;
}

bool go_product_of(const go_stage *stage, go_product *product)
{
    if (stage->anchor != GO_OP_MATMUL && stage->anchor != GO_OP_CONV)
        return false;
    for (int i = 0; i < 2; i++)
        if (stage->operand[i].type.dtype != GO_F32 || go_type_count(&stage->operand[i].type) == 0)
            return false;
    if (go_type_count(&stage->domain) == 0)
        return false;
    *product = (go_product){ .batches = 1, .rows = 1, .groups = 1, .n_b_forms = 1 };
    if (!(stage->anchor == GO_OP_MATMUL ? matmul_product : conv_product)(stage, product))
        return false;
    product->taps = product->b.depth / product->depth;
    product->a_row_floats = product->groups * product->b.depth;
    product->a_row_reach = (product->groups - 1) * product->a_group_step +
                           go_nest_locate(&product->a_sum, product->b.depth - 1) + 1;
    return product->gather != GO_GATHER_INDIRECT || product->taps <= MOST_TAPS;
}

static bool make_lanewise(go_product *p, int lanes)
{
    if (p->groups == 1 || p->gather == GO_GATHER_STAGED || !channels_innermost(p) ||
        p->depth != p->columns || p->depth * p->groups != p->channels ||
        p->depth % GO_LANEWISE_SUMS || lanes % p->depth || p->channels % lanes)
        return false;
    p->columns = p->channels;
    p->groups = 1;
    return true;
}

static bool can_pair(const go_product *p, int64_t lanes)
{
    return p->groups == 1 && p->n_b_forms == 1 && p->b.depth >= 3 * lanes &&
           p->b.depth <= MOST_PAIRED_DEPTH;
}

bool go_product_use(go_product *p, const go_stage *stage, go_multiplier multiplier, int lanes)
{
    const bool can =
        stage->operand[1].constant &&
        (multiplier == GO_PAIRED ? can_pair(p, lanes) && !stage->operand[1].patterned
                                 : multiplier == GO_LANEWISE && make_lanewise(p, lanes));
    if (can)
        p->multiplier = multiplier;
    return can || multiplier == GO_PLAIN;
}

int go_product_most_vectors(const go_product *p, go_isa isa)
{
    const int registers = go_isas[isa].registers;
    return p->multiplier == GO_PAIRED ? GO_PAIRED_VECTORS(registers) : GO_PANEL_VECTORS(registers);
}

int64_t go_product_tile_rows(const go_product *p, go_isa isa, int vectors)
{
    const int registers = go_isas[isa].registers;
    const go_panels panels = go_panels_of(p->columns, go_isas[isa].lanes, vectors);
    return p->multiplier == GO_PAIRED ? GO_PAIRED_ROWS(registers)
           : p->multiplier == GO_LANEWISE
               ? GO_LANEWISE_ROWS(registers)
               : GO_TILE_ROWS(registers, go_ceil_div(panels.vectors, panels.count));
}

void go_panel_make_lanewise(float *panel, int64_t taps, int64_t depth, int64_t width)
{
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t column = 0; column < width; column += depth) {
            float *group = panel + tap * depth * width + column, plain[GO_MAX_LANES][GO_MAX_LANES];
            for (int64_t in = 0; in < depth; in++)
                memcpy(plain[in], group + in * width, (size_t)depth * sizeof(float));
            for (int64_t k = 0; k < depth; k++)
                for (int64_t in = 0; in < depth; in++)
                    group[k * width + in] = plain[in][in ^ k];
        }
}

void go_product_reach(const go_product *p, int64_t row, int64_t n_rows, int64_t *first,
                      int64_t *end)
{
    int64_t before = 0;
    for (int i = 0; i < GO_MAX_SPATIAL; i++)
        before += p->sweep[i].pad * p->sweep[i].step;
    *first = go_nest_locate(&p->a_rows, row) - before;
    *end = go_nest_locate(&p->a_rows, row + n_rows - 1) - before + p->a_row_reach;
}
