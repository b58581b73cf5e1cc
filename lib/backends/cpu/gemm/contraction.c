#include "backends/cpu/gemm/contraction.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/runtime/weights.h"

enum { MOST_KEPT_B_FLOATS = 1 << 21 };

/* A stretch of the sum: `taps` runs, or part of one. */
typedef struct stretch {
    int64_t tap, taps, skipped, depth;
    int64_t step; /* Its first row of B. */
} stretch;

/* Where things lie in a thread's scratch. */
typedef struct layout {
    size_t memo, table, sums, staged, b, paired, whole_rows;
    int64_t b_slots; /* Panels of a B that is packed during the run. */
} layout;

/* Where a panel lies among the columns, and in a packed B. */
typedef struct panel_place {
    int64_t group, column, n_columns, width, packed_at;
} panel_place;

struct go_contraction {
    const go_stage *stage;
    go_product product;
    go_tiling tiling;
    go_panels panels;
    panel_place *place;
    go_finish finish;
    go_staging staging;
    layout at;
    go_strip_runner *run_strip;
    go_panel_packer *pack;
    go_surveyor *survey;
    const go_paired_packers *paired; /* NULL for another micro-kernel. */
    go_paired_runner *run_paired;
    go_pairing pairing;
    const float *b, *zeros;
    const go_guard *guard; /* It lies after a packed B. */
    const int64_t *offset;
    int64_t group_step;
    GO_VEC(stretch) stretches;
    bool b_stays;                     /* In L2, from one block to the next. */
    bool fetches_in, fetches_results; /* Of the next block, which fit in L2 beside this one's. */
};

/* What a thread's earlier blocks have left. */
typedef struct memo {
    go_ahead ahead;
    int64_t row, n_rows;       /* The block that the table is for. */
    int64_t form;              /* That block's B... */
    bool b_near, results_near; /* ...and what was fetched for it. */
    int64_t aimed_row;
    int64_t held[]; /* The panel in each slot for B. */
} memo;

static int64_t panel_floats(const go_product *p, go_tiling tiling, int lanes)
{
    return p->b.depth * go_min(tiling.vectors * lanes, go_round_up(p->columns, lanes));
}

static layout lay_out(const go_stage *stage, const go_product *p, go_tiling tiling, go_isa isa,
                      size_t *used)
{
    layout at = { 0 };
    const int lanes = go_isas[isa].lanes;
    int64_t sum_rows = tiling.block_rows;
    if (p->multiplier == GO_PAIRED) {
        const go_pairing pairing = go_pairing_of(p->b.depth, tiling.sum_steps, isa);
        sum_rows = go_round_up(sum_rows, pairing.tile_rows);
        at.paired =
            go_scratch_take(used, go_paired_block_floats(&pairing, sum_rows), sizeof(float));
        at.whole_rows = go_scratch_take(used, go_paired_staging_floats(&pairing), sizeof(float));
        tiling.chunk_panels = 1;
    }
    const int64_t panels = p->groups * go_panels_of(p->columns, lanes, tiling.vectors).count;
    const int64_t open = p->b.depth > tiling.sum_steps ? go_min(tiling.chunk_panels, panels) : 1;
    if (!stage->operand[1].constant) {
        const bool kept = p->batches * p->rows > p->n_b_forms * tiling.block_rows &&
                          panels * panel_floats(p, tiling, lanes) <= MOST_KEPT_B_FLOATS;
        at.b_slots = kept ? panels : open;
    }
    const int64_t pointers = tiling.block_rows * (p->gather == GO_GATHER_INDIRECT ? p->taps : 1);
    at.memo = go_scratch_take(used, 1, sizeof(memo) + (size_t)at.b_slots * sizeof(int64_t));
    at.table = go_scratch_take(used, pointers, sizeof(float *));
    at.sums = go_scratch_take(used, open * sum_rows * tiling.vectors * lanes, sizeof(float));
    at.b = go_scratch_take(used, at.b_slots * panel_floats(p, tiling, lanes), sizeof(float));
    if (p->gather == GO_GATHER_STAGED)
        at.staged =
            go_scratch_take(used, go_staging_of(p, tiling.block_rows).floats, sizeof(float));
    return at;
}

size_t go_contraction_scratch_bytes(const go_stage *stage, const go_product *product,
                                    go_tiling tiling, go_isa isa)
{
    size_t used = 0;
    lay_out(stage, product, tiling, isa, &used);
    return used;
}

static panel_place place_of(const go_contraction *c, int64_t panel)
{
    const go_product *p = &c->product;
    const int64_t group = panel / c->panels.count, index = panel % c->panels.count;
    const int64_t start = go_panel_start(&c->panels, index),
                  end = go_panel_start(&c->panels, index + 1);
    return (panel_place){ group, group * p->columns + start, go_min(end, p->columns) - start,
                          end - start,
                          c->paired ? go_paired_panel_at(&c->pairing, start)
                                    : (group * c->panels.vectors * c->panels.lanes + start) *
                                          p->b.depth };
}

static int64_t form_floats(const go_contraction *c)
{
    const int64_t columns = c->product.groups * c->panels.vectors * c->panels.lanes;
    return c->paired ? go_paired_panel_at(&c->pairing, columns) : columns * c->product.b.depth;
}

/* A paired product scales each step of the sum on its own, so to its guard each is a channel. */
static int64_t guard_length(const go_contraction *c)
{
    return c->paired ? c->product.b.depth : c->tiling.guard_pixels * c->product.channels;
}

static size_t guard_offset_bytes(const go_contraction *c)
{
    return (size_t)go_round_up(c->product.n_b_forms * form_floats(c), GO_MAX_LANES) * sizeof(float);
}

/* There is one B, of one group. */
static void pack_guarded(const go_cpu_packing *packing, const go_operand *operand, const void *base,
                         void *packed)
{
    const go_contraction *c = packing->context;
    const go_product *p = &c->product;
    const char *b = (const char *)base + operand->access.offset * (int64_t)sizeof(float);
    go_arena *arena = go_arena_new();
    const float **tops = GO_NEW(arena, const float *, c->panels.count);
    for (int64_t panel = 0; panel < c->panels.count; panel++) {
        const panel_place place = c->place[panel];
        float *to = (float *)packed + place.packed_at +
                    (c->paired ? GO_PAIRED_EXTRA_ROWS * place.width : 0);
        c->pack(&p->b, b, place.column, place.n_columns, to);
        tops[panel] = to;
    }
    go_guard *guard = (go_guard *)((char *)packed + guard_offset_bytes(c));
    const go_surveyed surveyed = { &c->panels, tops, p->b.depth,
                                   c->paired ? p->b.depth : p->channels,
                                   c->paired ? 1 : go_product_channel_spread(p) };
    c->survey(&surveyed, guard_length(c), guard);
    if (c->paired)
        c->paired->weights(&c->pairing, &c->panels, packed, guard->trusted);
    go_arena_free(arena);
}

static void pack_weights(const go_cpu_packing *packing, const go_operand *operand, const void *base,
                         void *packed)
{
    const go_contraction *c = packing->context;
    const go_product *p = &c->product;
    for (int64_t batch = 0, form = 0; form < p->n_b_forms; batch++) {
        if (go_nest_locate(&p->b_forms, batch) != form)
            continue;
        const char *b =
            (const char *)base + (operand->access.offset + go_nest_locate(&p->b_batches, batch)) *
                                     (int64_t)sizeof(float);
        for (int64_t panel = 0; panel < go_contraction_panels(c); panel++) {
            const panel_place place = c->place[panel];
            float *to = (float *)packed + form * form_floats(c) + place.packed_at;
            if (p->multiplier != GO_LANEWISE) {
                c->pack(&p->b, b, place.column, place.n_columns, to);
                continue;
            }
            for (int64_t j = 0, lanes = c->panels.lanes; j < place.width; j += lanes) {
                c->pack(&p->b, b, place.column + j, lanes, to + j * p->b.depth);
                go_panel_make_lanewise(to + j * p->b.depth, p->taps, p->depth, lanes);
            }
        }
        form++;
    }
}

static go_cpu_packing packing_of(const go_contraction *c)
{
    const int64_t length = guard_length(c);
    return (go_cpu_packing){
        .pack = length ? pack_guarded : pack_weights,
        .param = { c->stage->anchor, c->panels.lanes, c->panels.count, c->product.groups,
                   c->product.b.to.count, c->product.multiplier, length },
        .size_bytes = length ? guard_offset_bytes(c) + go_guard_bytes(length)
                             : (size_t)(c->product.n_b_forms * form_floats(c)) * sizeof(float),
        .context = c,
    };
}

/* A panel's width changes no bit of the result, and little of the time. So weights that the plan
 * for another shape has packed are used as they are, and not held twice. */
static void cut_panels(const go_cpu_setup *setup, go_contraction *c)
{
    const go_operand *b = &c->stage->operand[1];
    const int widest = go_product_most_vectors(&c->product, setup->isa);
    const int widths[] = { c->tiling.vectors, widest, (int)go_max(widest - 1, 1) };
    for (int i = 0; b->constant && i < GO_COUNT(widths); i++) {
        c->panels = go_panels_of(c->product.columns, setup->lanes, widths[i]);
        const go_cpu_packing packing = packing_of(c);
        if (go_cpu_holds_packed(setup->loader, b, &packing)) {
            c->tiling.vectors = widths[i];
            break;
        }
    }
    c->panels = go_panels_of(c->product.columns, setup->lanes, c->tiling.vectors);
    c->place = GO_NEW(setup->arena, panel_place, go_contraction_panels(c));
    for (int64_t panel = 0; panel < go_contraction_panels(c); panel++)
        c->place[panel] = place_of(c, panel);
}

static void load_operands(go_cpu_setup *setup, go_contraction *c)
{
    const go_operand *b = &c->stage->operand[1];
    const go_cpu_packing packing = packing_of(c);
    go_cpu_use_plain(setup, &c->stage->operand[0]);
    if (b->constant)
        c->b = go_cpu_load_packed(setup->loader, b, &packing);
    if (guard_length(c))
        c->guard = (const go_guard *)((const char *)c->b + guard_offset_bytes(c));
}

static void list_taps(go_arena *arena, go_contraction *c)
{
    const go_product *p = &c->product;
    const go_nest *sum = &p->a_sum;
    int64_t *offset = GO_NEW(arena, int64_t, p->taps);
    c->offset = offset;
    c->group_step = p->a_group_step;
    if (p->gather == GO_GATHER_INDIRECT) {
        c->zeros = GO_NEW(arena, float, p->channels);
        return;
    }
    if (p->gather == GO_GATHER_STAGED) {
        c->staging = go_staging_of(p, c->tiling.block_rows);
        c->group_step = p->channels / p->groups * c->staging.channel_step;
        sum = &c->staging.sum;
    }
    for (int64_t tap = 0; tap < p->taps; tap++)
        offset[tap] = go_nest_locate(sum, tap * p->depth);
}

static void cut_sum(go_arena *arena, go_contraction *c)
{
    const go_product *p = &c->product;
    const int64_t most = c->paired ? p->b.depth : c->tiling.sum_steps;
    if (p->depth <= most) {
        const int64_t parts = go_ceil_div(p->taps, most / p->depth);
        for (int64_t i = 0; i < parts; i++) {
            const int64_t tap = go_share(p->taps, parts, i), end = go_share(p->taps, parts, i + 1);
            GO_PUSH(arena, &c->stretches, (stretch){ tap, end - tap, 0, p->depth, tap * p->depth });
        }
        return;
    }
    const int64_t parts = go_ceil_div(p->depth, most);
    for (int64_t tap = 0; tap < p->taps; tap++)
        for (int64_t i = 0; i < parts; i++) {
            const int64_t k = go_share(p->depth, parts, i), end = go_share(p->depth, parts, i + 1);
            GO_PUSH(arena, &c->stretches, (stretch){ tap, 1, k, end - k, tap * p->depth + k });
        }
}

/* Fetching a block whole pays where little of it is skipped, and it fits. */
static void choose_fetches(const go_cpu_setup *setup, go_contraction *c)
{
    const go_product *p = &c->product;
    const int64_t room = (int64_t)setup->machine->cache_bytes[GO_L2] / (int64_t)sizeof(float);
    const int64_t rows = go_min(c->tiling.block_rows, p->rows), columns = p->groups * p->columns;
    int64_t first, end;
    go_product_reach(p, 0, rows, &first, &end);
    c->b_stays = form_floats(c) <= room / 3;
    c->fetches_in = c->stage->operand[0].buffer != GO_HANDED_ON && p->gather != GO_GATHER_STAGED &&
                    end - first <= go_min(room / 5, 2 * rows * p->a_row_floats);
    c->fetches_results = p->batches * p->rows >= setup->threads * rows &&
                         rows * columns <= room / 8 && c->finish.out_stride <= columns &&
                         c->finish.head.residual_stride <= columns;
}

const go_contraction *go_contraction_new(go_cpu_setup *setup, const go_stage *stage,
                                         go_tiling tiling, size_t *scratch_bytes)
{
    go_contraction *c = GO_NEW(setup->arena, go_contraction, 1);
    c->stage = stage;
    GO_REQUIRE(go_product_of(stage, &c->product), "the plan's algorithm does not fit its kernel");
    go_product_use(&c->product, stage, tiling.multiplier, setup->lanes);
    tiling.vectors =
        (int)go_within(tiling.vectors, 1, go_product_most_vectors(&c->product, setup->isa));
    tiling.chunk_panels = (int)go_max(tiling.chunk_panels, 1);
    tiling.sum_steps = (int)go_max(tiling.sum_steps,
                                   c->product.multiplier == GO_LANEWISE ? c->product.b.depth : 1);
    if (c->product.multiplier == GO_PAIRED) {
        c->paired = GO_ISA_PICK(setup->isa, go_paired_pack);
        c->run_paired = GO_ISA_PICK(setup->isa, go_paired_run);
        c->pairing = go_pairing_of(c->product.b.depth, tiling.sum_steps, setup->isa);
    }
    c->tiling = tiling;
    cut_panels(setup, c);
    c->at = lay_out(stage, &c->product, c->tiling, setup->isa, scratch_bytes);
    c->run_strip = c->product.multiplier == GO_LANEWISE ? GO_ISA_PICK(setup->isa, go_lanewise_run)
                                                        : GO_ISA_PICK(setup->isa, go_strip_run);
    c->pack = GO_ISA_PICK(setup->isa, go_panel_pack);
    c->survey = GO_ISA_PICK(setup->isa, go_guard_survey);
    c->finish = go_finish_new(setup, stage, c->product.column_axes);
    load_operands(setup, c);
    list_taps(setup->arena, c);
    cut_sum(setup->arena, c);
    choose_fetches(setup, c);
    return c;
}

const go_product *go_contraction_product(const go_contraction *contraction)
{
    return &contraction->product;
}

const go_guard *go_contraction_guard(const go_contraction *contraction)
{
    return contraction->guard;
}

int64_t go_contraction_panels(const go_contraction *contraction)
{
    return contraction->product.groups * contraction->panels.count;
}

void go_contraction_begin(const go_contraction *c, const go_cpu_worker *worker)
{
    memo *m = go_scratch_at(worker, c->at.memo);
    *m = (memo){ .row = -1, .form = -1, .aimed_row = -1 };
    for (int64_t i = 0; i < c->at.b_slots; i++)
        m->held[i] = -1;
}

/* One call of go_contraction_run(). */
typedef struct job {
    const go_contraction *c;
    const go_block *block;
    const go_cpu_worker *worker;
    memo *memo;
    go_finish_places places;
} job;

static int64_t form_of_row(const go_contraction *c, int64_t row)
{
    return go_nest_locate(&c->product.b_forms, row / c->product.rows);
}

static void aim_at_next_block(const job *j, const float *a)
{
    const go_contraction *c = j->c;
    const go_block *block = j->block;
    go_ahead *ahead = &j->memo->ahead;
    *ahead = (go_ahead){ .strips_left = go_contraction_panels(c) *
                                        (c->paired ? c->pairing.spells : c->stretches.count) };
    ahead->span[GO_AHEAD_IN] = block->ahead;
    if (!block->next_n_rows)
        return;
    if (c->fetches_in) {
        int64_t first, end, present_first, present_end;
        go_product_reach(&c->product, block->next_row, block->next_n_rows, &first, &end);
        go_product_reach(&c->product, block->row, block->n_rows, &present_first, &present_end);
        if (first >= present_first && first < present_end)
            first = present_end;
        ahead->span[GO_AHEAD_IN] = go_span_of(a, first, end - first);
    }
    if (c->fetches_results) {
        go_finish_aim(&j->places, block->next_row, block->next_n_rows, ahead);
        j->memo->aimed_row = block->next_row;
    }
}

static go_paired_block paired_block(const job *j)
{
    return (go_paired_block){ &j->c->pairing, go_scratch_at(j->worker, j->c->at.paired),
                              j->block->n_rows };
}

/* A strip with only its A set. */
static go_strip rows_of(const job *j, const stretch *s)
{
    const go_contraction *c = j->c;
    const int64_t a_step = c->product.gather == GO_GATHER_INDIRECT ? j->block->n_rows : 0;
    const float *const *table = go_scratch_at(j->worker, c->at.table);
    return (go_strip){ .n_rows = j->block->n_rows,
                       .a = table + s->tap * a_step,
                       .offset = c->offset + s->tap,
                       .a_step = a_step,
                       .shift = s->skipped,
                       .taps = s->taps,
                       .depth = s->depth };
}

static void enter_block(const job *j)
{
    const go_contraction *c = j->c;
    const go_product *p = &c->product;
    const go_operand *operand = &c->stage->operand[0];
    const int64_t row = j->block->row, n_rows = j->block->n_rows, form = form_of_row(c, row);
    const float *a = operand->buffer == GO_HANDED_ON ? go_moved(j->block->a, operand->access.offset)
                                                     : go_cpu_floats(j->worker, operand);
    const float **table = go_scratch_at(j->worker, c->at.table);
    if (p->gather == GO_GATHER_DIRECT)
        go_gather_direct(&p->a_rows, a, row, n_rows, table);
    else if (p->gather == GO_GATHER_INDIRECT)
        go_gather_indirect(p, a, c->zeros, row, n_rows, table);
    else
        go_gather_staged(p, &c->staging, a, row, n_rows, go_scratch_at(j->worker, c->at.staged),
                         table);
    if (c->paired) {
        const go_paired_block block = paired_block(j);
        const go_strip rows = rows_of(j, c->stretches.at);
        c->paired->rows(&block, &rows, c->b, c->guard, go_scratch_at(j->worker, c->at.whole_rows));
    }

    memo *m = j->memo;
    m->b_near = c->b_stays && m->form == form;
    m->results_near = m->aimed_row == row;
    m->row = row;
    m->n_rows = n_rows;
    m->form = form;
    aim_at_next_block(j, a);
}

/* A panel of B, or NULL if it has yet to be packed. */
static float *find_panel(const job *j, int64_t form, int64_t panel, const panel_place *place,
                         bool packing)
{
    const go_contraction *c = j->c;
    if (c->b)
        return (float *)c->b + form * form_floats(c) + place->packed_at;
    const int64_t slot = panel < c->at.b_slots ? panel : panel % c->at.b_slots,
                  tag = form * go_contraction_panels(c) + panel;
    float *packed = go_scratch_at(j->worker, c->at.b);
    packed += slot * panel_floats(&c->product, c->tiling, (int)c->panels.lanes);
    if (j->memo->held[slot] == tag)
        return packed;
    if (!packing)
        return NULL;
    const int64_t start = go_nest_locate(&c->product.b_batches, j->block->row / c->product.rows);
    c->pack(&c->product.b, go_cpu_floats(j->worker, &c->stage->operand[1]) + start, place->column,
            place->n_columns, packed);
    j->memo->held[slot] = tag;
    return packed;
}

/* The part of B for a strip. A panel past the last means the first of the next block. */
static go_span span_of_b(const job *j, int64_t panel, const stretch *s)
{
    int64_t form = j->memo->form;
    if (panel == go_contraction_panels(j->c)) {
        if (!j->block->next_n_rows)
            return (go_span){ 0 };
        form = form_of_row(j->c, j->block->next_row);
        panel = 0;
    }
    if (j->memo->b_near && form == j->memo->form)
        return (go_span){ 0 };
    const panel_place place = j->c->place[panel];
    const float *b = find_panel(j, form, panel, &place, false);
    if (!b)
        return (go_span){ 0 };
    return go_span_of(b, s->step * place.width, s->taps * s->depth * place.width);
}

static void multiply(const job *j, const go_strip *strip, float *unfinished)
{
    if (j->c->paired) {
        const go_paired_block block = paired_block(j);
        j->c->run_paired(&block, strip, unfinished, &j->memo->ahead);
    } else {
        j->c->run_strip(strip, &j->memo->ahead);
    }
}

static void run_strip(const job *j, int64_t panel, const stretch *s, float *unfinished)
{
    const go_contraction *c = j->c;
    const go_block *block = j->block;
    const panel_place place = c->place[panel];
    const go_rows sums = { unfinished, place.width };
    go_strip strip = rows_of(j, s);
    strip.n_columns = place.n_columns;
    strip.shift +=
        c->product.multiplier == GO_LANEWISE ? place.column : place.group * c->group_step;
    strip.b = find_panel(j, j->memo->form, panel, &place, true) + s->step * place.width;
    /* Each stretch is summed from zero, which rounds less than going on from the last. */
    strip.residual = sums;
    if (s->step == 0) {
        strip.start = go_rows_from(j->places.bias, 0, place.column);
        strip.residual = go_rows_from(j->places.residual, block->row, place.column);
        strip.far[0] = j->memo->results_near ? (go_rows){ 0 } : strip.residual;
    }
    strip.c = sums;
    strip.low = -INFINITY;
    strip.high = INFINITY;
    if (s != &c->stretches.at[c->stretches.count - 1]) {
        multiply(j, &strip, unfinished);
        return;
    }

    const go_rows handed = go_rows_from(block->out, 0, place.column);
    const go_rows stored = go_rows_from(j->places.out, block->row, place.column);
    strip.low = c->finish.head.low;
    strip.high = c->finish.head.high;
    if (!c->finish.program)
        strip.c = handed.at ? handed : stored;
    if (!j->memo->results_near && stored.at != strip.residual.at)
        strip.far[1] = stored;
    multiply(j, &strip, unfinished);
    if (c->finish.program) {
        const go_cpu_tile tile = { block->row, block->n_rows, place.column, place.n_columns,
                                   sums.at,    sums.stride,   handed.at,    handed.stride };
        go_cpu_program_run(c->finish.program, &tile, j->worker);
    }
}

static void run_chunk(const job *j, int64_t first, int64_t end)
{
    const go_contraction *c = j->c;
    const stretch *stretches = c->stretches.at;
    const int count = c->stretches.count;
    const int64_t sums_floats =
        count > 1 ? c->tiling.block_rows * c->tiling.vectors * c->panels.lanes : 0;
    float *sums = go_scratch_at(j->worker, c->at.sums);
    for (int i = 0; i < count; i++)
        for (int64_t panel = first; panel < end; panel++) {
            j->memo->ahead.span[GO_AHEAD_B] =
                panel + 1 < end ? span_of_b(j, panel + 1, &stretches[i])
                : i + 1 < count ? span_of_b(j, first, &stretches[i + 1])
                                : span_of_b(j, end, stretches);
            run_strip(j, panel, &stretches[i], sums + (panel - first) * sums_floats);
        }
}

void go_contraction_run(const go_contraction *c, const go_block *block, const go_cpu_worker *worker)
{
    const job j = { c, block, worker, go_scratch_at(worker, c->at.memo),
                    go_finish_places_of(&c->finish, worker) };
    if (j.memo->row != block->row || j.memo->n_rows != block->n_rows || block->a)
        enter_block(&j);
    for (int64_t panel = block->panel; panel < block->end_panel; panel += c->tiling.chunk_panels)
        run_chunk(&j, panel, go_min(panel + c->tiling.chunk_panels, block->end_panel));
}
