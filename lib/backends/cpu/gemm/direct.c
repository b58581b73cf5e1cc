/* One matmul or convolution as a kernel: how it is cut into tasks, and which cut is cheapest.
 *
 * A task is a block of rows and a chunk of panels. Tasks go through one block's chunks before the
 * next block's, so threads split the rows where there are many, and the columns where not. */
#include <math.h>

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/direct.h"
#include "backends/cpu/runtime/body.h"

enum {
    BLOCKS_PARAM = GO_TILING_PARAMS,
    ALONE_PARAM,
    MOST_BLOCK_ROWS = 1024,
    MOST_PACKED_A_BYTES = 4 << 20,
    TASK_FMAS = 20000, /* Enough that a task's own cost is lost in them. */
};

typedef struct cut {
    go_tiling tiling;
    int64_t n_blocks; /* Of each batch. */
    bool alone;       /* Too small to share among threads. */
} cut;

typedef struct candidate {
    cut cut;
    go_cpu_work work;
    double cost_ns;
} candidate;

typedef struct question {
    const go_cpu_query *query;
    const go_stage *stage;
    go_product product;
    go_cpu_work common; /* What no cut changes. */
    double a_bytes;
} question;

static void count_traffic(const question *q, const cut *c, double block_users, double b_users,
                          double chunks, go_cpu_work *work)
{
    const go_cpu_machine *machine = q->query->machine;
    const go_product *p = &q->product;
    const double l2_bytes = machine->cache_bytes[GO_L2], threads = c->alone ? 1 : machine->threads;
    const double columns = (double)(p->groups * go_round_up(p->columns, machine->lanes));
    const double b_bytes = go_product_b_bytes(p);
    const double blocks = (double)p->batches * (double)c->n_blocks;

    /* Every thread that uses a B fetches it from where it rests, and again for each later block. */
    const double passes = blocks / (double)p->n_b_forms;
    if (q->stage->operand[1].constant)
        work->weight_bytes += b_bytes * (double)p->n_b_forms * (fmin(passes, b_users) - 1);
    if (b_bytes > l2_bytes / 2)
        work->reread_bytes[go_max(go_cpu_level_of(machine, b_bytes / threads), GO_L3)] +=
            b_bytes * (double)p->n_b_forms * fmax(passes - b_users, 0);

    const double window = (double)(p->axis[0].kernel * p->axis[1].kernel * p->axis[2].kernel);
    const double in_bytes =
        fmin(q->a_bytes, (double)c->tiling.block_rows * (double)(p->a_row_items * p->a_item_bytes) /
                             fmax(window / 2, 1));
    const double reads = in_bytes > l2_bytes / 2 ? chunks : block_users;
    work->reread_bytes[GO_L3] += blocks * in_bytes * (reads - 1);

    /* Nothing runs ahead of a thread's first block, nor of one that is too large to wait in L2. */
    const double out_bytes = c->tiling.block_rows * columns * sizeof(float);
    const double cold_bytes =
        threads * go_first_pass_bytes(machine, p) +
        in_bytes * (in_bytes > l2_bytes / 5 ? blocks * reads : threads) +
        out_bytes * (out_bytes > l2_bytes / 8 ? blocks : fmin(blocks, threads));
    work->count[GO_TERM_COLD_LINE] += cold_bytes / GO_CACHE_LINE_BYTES;
}

static void consider(const question *q, const go_cpu_work *common, cut c, candidate *best)
{
    const go_cpu_machine *machine = q->query->machine;
    const go_product *p = &q->product;
    const int64_t panels =
        p->groups * go_panels_of(p->columns, p->micro->lanes, c.tiling.vectors).count;
    const int64_t chunks = go_ceil_div(panels, c.tiling.chunk_panels),
                  blocks = p->batches * c.n_blocks;
    const double threads = c.alone ? 1 : machine->threads;
    const double block_users = fmin((double)chunks, fmax(threads / (double)blocks, 1));
    const double b_users =
        fmin((double)c.n_blocks, fmax(threads / (double)p->n_b_forms / block_users, 1));
    c.tiling.chunk_panels = (int)go_ceil_div(panels, chunks);

    go_cpu_work work = *common;
    go_count_contraction(&work, machine, q->stage, p, c.tiling, c.n_blocks, block_users, b_users);
    count_traffic(q, &c, block_users, b_users, (double)chunks, &work);
    work.n_tasks = c.alone ? 1 : blocks * chunks;
    work.count[GO_TERM_PASS] += (double)(blocks * chunks);
    const double cost_ns = go_cpu_cost_ns(q->query, &work);
    if (cost_ns < best->cost_ns)
        *best = (candidate){ c, work, cost_ns };
}

static void consider_blocks(const question *q, const go_cpu_work *common, const go_gemm *gemm,
                            int vectors, int64_t n_blocks, candidate *best)
{
    const go_cpu_machine *machine = q->query->machine;
    const go_product *p = &q->product;
    const int64_t rows = go_block_most(p->rows, go_product_mr(p, vectors), n_blocks);
    if (rows > MOST_BLOCK_ROWS || go_gemm_packed_a_bytes(gemm, rows) > MOST_PACKED_A_BYTES)
        return;
    cut c = { { vectors, (int)rows, 1, (int)gemm->kc, p->micro_number }, n_blocks };
    /* Small tasks let an idle thread take work from one that is held up. */
    const double panel_fmas = (double)rows * vectors * (double)p->b.k;
    c.tiling.chunk_panels = (int)ceil(TASK_FMAS / panel_fmas);
    consider(q, common, c, best);
    if (c.tiling.chunk_panels > 1 && p->batches * n_blocks < machine->threads) {
        c.alone = true;
        consider(q, common, c, best);
        c.alone = false;
    }
    /* A block that L2 cannot hold is read again for each chunk, so wide ones may pay. */
    const double sums_bytes = (double)rows * vectors * machine->lanes * sizeof(float);
    if ((double)rows * (double)(p->b.k * p->a_item_bytes) > machine->cache_bytes[GO_L2] / 2)
        for (c.tiling.chunk_panels = 2;
             c.tiling.chunk_panels <= 32 &&
             c.tiling.chunk_panels * sums_bytes <= machine->cache_bytes[GO_L2] / 4;
             c.tiling.chunk_panels *= 2)
            consider(q, common, c, best);
}

static void offer_with(const question *q, const go_kernel *body, int vectors)
{
    const go_cpu_machine *machine = q->query->machine;
    const go_product *p = &q->product;
    go_cpu_work common = q->common;
    go_count_epilogue(&common, machine, q->stage, p->column_axes, go_min(p->rows, 64),
                      go_min(p->columns, vectors * machine->lanes));

    candidate best = { .cost_ns = INFINITY };
    const int64_t mr = go_product_mr(p, vectors), tiles = go_ceil_div(p->rows, mr);
    const go_gemm gemm =
        go_gemm_of(p->micro, &p->shape, vectors, go_product_kc(machine, p, vectors));
    int64_t tried = 0;
    for (int64_t block_tiles = 576 / mr; block_tiles >= 1; block_tiles = block_tiles * 2 / 3) {
        int64_t n_blocks = go_ceil_div(tiles, block_tiles);
        if (n_blocks > 1 && p->batches % machine->threads && 2 * n_blocks > machine->threads)
            n_blocks = go_min(go_round_up(n_blocks, machine->threads), tiles);
        if (n_blocks != tried)
            consider_blocks(q, &common, &gemm, vectors, n_blocks, &best);
        tried = n_blocks;
    }

    go_kernel kernel = *body;
    kernel.algorithm[0] = go_tiling_algorithm(q->stage, p, best.cut.tiling);
    kernel.algorithm[0].param[BLOCKS_PARAM] = (int)best.cut.n_blocks;
    kernel.algorithm[0].param[ALONE_PARAM] = best.cut.alone;
    kernel.scratch_bytes =
        (size_t)machine->threads * go_contraction_scratch_bytes(q->stage, p, best.cut.tiling);
    if (isfinite(best.cost_ns))
        go_cpu_accept(q->query, &kernel, &best.work);
}

/* Narrower panels make taller tiles, which pass over B less often, or share out more evenly. */
static void offer_widths(const question *q, const go_kernel *body)
{
    const go_micro *micro = q->product.micro;
    const int widest = go_micro_vectors(micro);
    offer_with(q, body, widest);
    if (widest > 2 && micro->narrow_mr &&
        go_panels_of(q->product.columns, micro->lanes, widest - 1).count >
            go_panels_of(q->product.columns, micro->lanes, widest).count)
        offer_with(q, body, widest - 1);
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    if (body->n_stages != 1)
        return;
    question q;
    q.query = query;
    q.stage = body->stage[0];
    if (!go_product_of(q.stage, query->machine->features, &q.product) ||
        !go_cpu_program_fits(q.stage) || q.product.rows > INT32_MAX)
        return;
    q.common = (go_cpu_work){ 0 };
    go_cpu_count_stage(&q.common, q.stage);
    q.a_bytes =
        (double)go_access_footprint(&q.stage->operand[0].access) * (double)q.product.a_item_bytes;

    offer_widths(&q, body);
    for (int number = q.product.micro_number + 1; number < GO_N_MICROS && !query->request->plain;
         number++)
        if (go_product_use(&q.product, number))
            offer_widths(&q, body);
}

typedef struct prepared {
    const go_contraction *contraction;
    int64_t rows, mr, n_blocks, all_blocks, panels, chunks;
    int threads;
    bool alone;
} prepared;

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_algorithm *algorithm = &kernel->algorithm[0];
    go_product p;
    GO_REQUIRE(go_product_of(kernel->stage[0], setup->features, &p),
               "the plan's algorithm does not fit its kernel");
    go_tiling tiling = go_tiling_of(algorithm);
    go_product_use(&p, tiling.micro_number);
    tiling.vectors = (int)go_within(tiling.vectors, 1, go_micro_vectors(p.micro));

    prepared *d = GO_NEW(setup->arena, prepared, 1);
    d->rows = p.rows;
    d->mr = go_product_mr(&p, tiling.vectors);
    d->n_blocks =
        go_within(algorithm->param[BLOCKS_PARAM], go_ceil_div(p.rows, MOST_BLOCK_ROWS), p.rows);
    d->all_blocks = p.batches * d->n_blocks;
    tiling.block_rows = (int)go_block_most(p.rows, d->mr, d->n_blocks);
    size_t scratch_bytes = 0;
    d->contraction = go_contraction_new(setup, kernel->stage[0], tiling, &scratch_bytes);
    d->panels = go_contraction_panels(d->contraction);
    d->chunks = go_ceil_div(d->panels, go_max(tiling.chunk_panels, 1));
    d->threads = setup->threads;
    d->alone = algorithm->param[ALONE_PARAM];
    if (setup->thread_bytes < scratch_bytes)
        setup->thread_bytes = scratch_bytes;
    return d;
}

static int64_t first_row(const prepared *d, int64_t block)
{
    return block / d->n_blocks * d->rows +
           go_block_start(d->rows, d->mr, d->n_blocks, block % d->n_blocks);
}

static void begin(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    (void)index;
    go_contraction_begin(((const prepared *)argument)->contraction, worker);
}

static void run_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const prepared *d = argument;
    const int64_t number = index / d->chunks, chunk = index % d->chunks;
    go_block block = { .row = first_row(d, number),
                       .panel = go_share(d->panels, d->chunks, chunk),
                       .end_panel = go_share(d->panels, d->chunks, chunk + 1),
                       .next_row = first_row(d, number + 1) };
    block.n_rows = block.next_row - block.row;
    if (number + 1 < d->all_blocks)
        block.next_n_rows = first_row(d, number + 2) - block.next_row;
    go_contraction_run(d->contraction, &block, worker);
}

static void run(const void *argument, const go_cpu_worker *caller)
{
    const prepared *d = argument;
    if (!d->alone) {
        go_parallel_keeping(caller, d->all_blocks * d->chunks, begin, run_task, d, d->threads);
        return;
    }
    begin(d, 0, caller);
    for (int64_t i = 0; i < d->all_blocks * d->chunks; i++)
        run_task(d, i, caller);
}

static bool probe(go_body *body, int index)
{
    /* A matmul has no window: `side` is then its rows, and `batches` says that B is not a weight.
     */
    static const struct {
        int64_t side, channels, columns, kernel, stride, batches, groups;
    } shapes[] = {
        { 96, 512, 384 },
        { 1500, 32, 192 },
        { 600, 256, 32 },
        { 24, 64, 64, 3, 1 },
        { 96, 64, 96, 0, 0, 8 },
        { 96, 3, 64, 5, 2 },
        { 1200, 128, 16 },
        { 16, 512, 512 },
        { 40, 160, 320, 1, 1 },
        { 128, 3, 32, 3, 2 },
        { 32, 96, 128, 3, 2 },
        { 200, 2048, 128 },
        { 4000, 16, 96 },
        { 2, 1024, 512 },
        { 20, 32, 20, 0, 0, 96 },
        { 40, 16, 32, 3, 1 },
        { 28, 128, 128, 3, 1, 0, 32 },
        { 20, 256, 256, 3, 1, 0, 32 },
    };
    if (index >= GO_COUNT(shapes))
        return false;
    const int64_t side = shapes[index].side, channels = shapes[index].channels;
    const int64_t columns = shapes[index].columns, kernel = shapes[index].kernel,
                  batches = shapes[index].batches;
    int x;
    if (kernel) {
        const int64_t groups = go_max(shapes[index].groups, 1);
        const go_window window = go_body_window(kernel, shapes[index].stride, kernel / 2, groups);
        const go_operand in[] = { go_body_input(body, GO_SHAPE(1, channels, side, side),
                                                channels > 4 ? GO_CHANNELS_LAST : GO_ROW_MAJOR),
                                  go_body_weight(
                                      body, GO_SHAPE(columns, channels / groups, kernel, kernel)) };
        x = go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2);
    } else {
        const go_operand in[] = {
            go_body_input(body, GO_SHAPE(go_max(batches, 1), side, channels), GO_ROW_MAJOR),
            batches ? go_body_input(body, GO_SHAPE(batches, channels, columns), GO_ROW_MAJOR)
                    : go_body_weight(body, GO_SHAPE(channels, columns))
        };
        x = go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
    }
    go_body_unary(body, GO_OP_RELU, x);
    go_body_store(body, kernel ? GO_CHANNELS_LAST : GO_ROW_MAJOR);
    return true;
}

const go_cpu_family go_cpu_direct_family = { offer, prepare, run, probe };
