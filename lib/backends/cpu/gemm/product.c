#include "backends/cpu/gemm/product.h"

#include "backends/cpu/gemm/coding.h"

enum {
    MOST_TAPS = 1 << 16,
    MOST_STAGED_ITEMS = 1 << 22,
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

go_nest go_matmul_rows(const go_stage *stage, const go_operand *operand)
{
    go_nest rows = { 0 };
    for (int axis = 0; axis < stage->domain.rank - 2; axis++)
        add_leading(&rows, stage, operand, axis);
    go_nest_add_axis(&rows, &operand->access, operand->type.rank - 2);
    return rows;
}

static bool matmul_product(const go_stage *stage, go_product *p)
{
    const go_operand *a = &stage->operand[0], *b = &stage->operand[1];
    const int rank = stage->domain.rank;
    p->rows = stage->domain.dim[rank - 2];
    p->columns = stage->domain.dim[rank - 1];
    p->column_axes = 1U << (rank - 1);
    find_batches(stage, p);
    p->a_rows = go_matmul_rows(stage, a);
    go_nest_add_axis(&p->a_sum, &a->access, a->type.rank - 1);

    p->b.k = a->type.dim[a->type.rank - 1];
    go_nest_add_axis(&p->b.from, &b->access, b->type.rank - 2);
    go_nest_add(&p->b.to, p->b.k, 1);
    go_nest_add_axis(&p->b.columns, &b->access, b->type.rank - 1);
    p->depth = go_nest_run(&p->a_sum);
    return true;
}

static int64_t reach_of(const go_conv_axis *s, int64_t n_out)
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
    return channels_innermost(p) ? 1 : p->b.k / (p->channels / p->groups);
}

/* For an input whose axes step by `step` and `channel_step`. */
static void window_nests(const go_product *p, const int64_t *step, int64_t channel_step,
                         go_nest *rows, go_nest *sum)
{
    if (!channels_innermost(p))
        go_nest_add(sum, p->channels / p->groups, channel_step);
    for (int i = 0; i < GO_MAX_SPATIAL; i++) {
        const go_conv_axis *s = &p->axis[i];
        go_nest_add(rows, s->out, s->out > 1 ? s->stride * step[i] : 0);
        go_nest_add(sum, s->kernel, s->kernel > 1 ? s->dilation * step[i] : 0);
    }
    if (channels_innermost(p))
        go_nest_add(sum, p->channels / p->groups, 1);
}

go_staging go_staging_of(const go_product *p, int64_t block_rows)
{
    go_staging staging = { .channels_last = channels_innermost(p) };
    staging.items = staging.channels_last ? p->channels : 1;
    /* A block need not start where a line of outputs does. */
    const int64_t lines = go_ceil_div(block_rows - 1, p->axis[1].out * p->axis[2].out) + 1;
    for (int i = GO_MAX_SPATIAL - 1; i >= 0; i--) {
        const go_conv_axis *s = &p->axis[i];
        staging.extent[i] = reach_of(s, i == 0 ? go_min(lines, s->out) : s->out);
        staging.step[i] = staging.items;
        staging.items *= staging.extent[i];
    }
    staging.channel_step = staging.channels_last ? 1 : staging.items;
    staging.items *= staging.channels_last ? 1 : p->channels;
    window_nests(p, staging.step, staging.channel_step, &staging.rows, &staging.sum);
    return staging;
}

static bool staging_is_small(const go_product *p)
{
    double items = (double)p->channels;
    for (int i = 0; i < GO_MAX_SPATIAL; i++)
        items *= (double)reach_of(&p->axis[i], i == 0 ? go_min(2, p->axis[i].out) : p->axis[i].out);
    return items <= MOST_STAGED_ITEMS;
}

static bool find_axes(const go_stage *stage, go_product *p, bool *padded)
{
    const go_operand *x = &stage->operand[0];
    const go_window *window = (const go_window *)stage->attrs.at;
    for (int i = 0; i < GO_MAX_SPATIAL; i++) {
        go_conv_axis *s = &p->axis[i];
        *s = (go_conv_axis){ 1, 1, 1, 1, 1, 0, 0 };
        if (i >= window->rank)
            continue;
        *s = (go_conv_axis){ x->type.dim[2 + i],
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
    p->b.k = go_type_count(&w->type) / w->type.dim[0];
    const int64_t window = p->b.k / channels;
    const go_factor by_channel = { channels, channels_innermost(p) ? 1 : window },
                    by_tap = { window, channels_innermost(p) ? channels : 1 };
    /* Weights that are given channels last are read in that order. */
    int64_t step;
    const bool last = !w->constant && go_access_stride(&w->access, 1, 2, &step) && step == 1;
    for (int i = 1; i < w->type.rank; i++)
        go_nest_add_axis(&p->b.from, &w->access, last ? i % (w->type.rank - 1) + 1 : i);
    go_nest_add_axis(&p->b.columns, &w->access, 0);
    const go_factor outer = last ? by_tap : by_channel, inner = last ? by_channel : by_tap;
    go_nest_add(&p->b.to, outer.size, outer.stride);
    go_nest_add(&p->b.to, inner.size, inner.stride);
}

static bool conv_product(const go_stage *stage, go_product *p)
{
    const int64_t images = stage->domain.dim[0];
    p->groups = ((const go_window *)stage->attrs.at)->groups;
    p->columns = stage->domain.dim[1] / p->groups;
    p->column_axes = 1U << 1;
    p->channels = stage->operand[0].type.dim[1];
    bool padded = false;
    if (!find_axes(stage, p, &padded))
        return false;
    conv_weights(&stage->operand[1], p);

    const int64_t per_group = p->channels / p->groups;
    const int64_t step[] = { p->axis[0].step, p->axis[1].step, p->axis[2].step };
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

/* Numbers of a few bits are often zero, and bytes with no scale are whole. A window that comes at
 * run time, and is larger than the result's side, is a gradient rather than weights. */
static bool has_pattern(const go_stage *stage, const go_product *p)
{
    const go_operand *b = &stage->operand[1];
    if (stage->anchor == GO_OP_CONV && !b->constant && p->axis[0].kernel > p->axis[0].out)
        return true;
    return b->patterned || (go_dtype_is_byte(b->type.dtype) && (b->bits || !b->scale));
}

static go_gemm_shape shape_of(const go_stage *stage, const go_product *p)
{
    const go_operand *b = &stage->operand[1];
    go_requantiser requantiser;
    const bool wraps = p->b.k > INT32_MAX / UINT8_MAX /
                                    (b->zero || b->type.dtype == GO_U8 ? UINT8_MAX : -INT8_MIN);
    return (go_gemm_shape){
        .a = stage->operand[0].type.dtype,
        .b = go_held_dtype(b),
        .groups = p->groups,
        .columns = p->columns,
        .taps = p->taps,
        .depth = p->depth,
        .n_b = p->n_b_forms,
        .groups_adjoin = p->gather != GO_GATHER_STAGED && channels_innermost(p) &&
                         p->depth * p->groups == p->channels,
        .values = has_pattern(stage, p) ? GO_B_ANY : GO_B_NOISE,
        .requantised = (!wraps || stage->instr[0].dtype == GO_I32) &&
                       go_requantiser_of(stage, p->column_axes, &requantiser),
        .b_has_zero = b->zero != 0,
        .b_is_large = b->patterned || !b->constant,
        .a_is_rounded = stage->operand[0].rounding != 0,
        .a_has_slack = p->gather == GO_GATHER_STAGED,
    };
}

bool go_product_of(const go_stage *stage, go_features features, go_product *p)
{
    if (stage->anchor != GO_OP_MATMUL && stage->anchor != GO_OP_CONV)
        return false;
    if (!go_type_count(&stage->operand[0].type) || !go_type_count(&stage->operand[1].type) ||
        !go_type_count(&stage->domain))
        return false;
    *p = (go_product){ .batches = 1, .rows = 1, .groups = 1, .n_b_forms = 1, .features = features };
    if (!(stage->anchor == GO_OP_MATMUL ? matmul_product : conv_product)(stage, p))
        return false;
    p->b.run = p->depth;
    p->b.dtype = stage->operand[1].type.dtype;
    p->taps = p->b.k / p->depth;
    p->a_item_bytes = (int64_t)go_dtype_bytes(stage->operand[0].type.dtype);
    p->a_row_items = p->groups * p->b.k;
    p->a_row_reach = (p->groups - 1) * p->a_group_step + go_nest_locate(&p->a_sum, p->b.k - 1) + 1;
    p->shape = shape_of(stage, p);
    const bool program_fits = go_cpu_program_fits(stage);
    if ((p->gather == GO_GATHER_INDIRECT && p->taps > MOST_TAPS) ||
        !(p->shape.requantised || program_fits))
        return false;
    if (program_fits)
        p->shape.coding = go_coding_of(stage, p);
    for (int number = 0; number < GO_N_MICROS; number++)
        if (go_product_use(p, number))
            return true;
    return false;
}

bool go_product_use(go_product *p, int number)
{
    const go_micro *micro = go_micro_for(number, p->features, &p->shape);
    if (!micro)
        return false;
    p->micro = micro;
    p->micro_number = number;
    p->b.lanes = micro->lanes;
    p->groups = micro->joins_groups ? 1 : p->shape.groups;
    p->columns = p->shape.columns * (p->shape.groups / p->groups);
    return true;
}

int64_t go_product_mr(const go_product *p, int vectors)
{
    const go_panels panels = go_panels_of(p->columns, p->micro->lanes, vectors);
    return go_micro_mr(p->micro, go_ceil_div(panels.vectors, panels.count));
}

double go_product_b_bytes(const go_product *p)
{
    return (double)(p->groups * go_round_up(p->columns, p->micro->lanes)) *
           (double)go_micro_column_bytes(p->micro, &p->shape);
}

void go_product_reach(const go_product *p, int64_t row, int64_t n_rows, int64_t *first,
                      int64_t *end)
{
    int64_t before = 0;
    for (int i = 0; i < GO_MAX_SPATIAL; i++)
        before += p->axis[i].pad * p->axis[i].step;
    *first = go_nest_locate(&p->a_rows, row) - before;
    *end = go_nest_locate(&p->a_rows, row + n_rows - 1) - before + p->a_row_reach;
}
