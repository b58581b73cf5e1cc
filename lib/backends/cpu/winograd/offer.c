/* Pricing Winograd's algorithm. It multiplies less, but its weights are 1.8 or 4 times as large,
 * and a block's transforms must wait somewhere. */
#include <math.h>

#include "backends/cpu/runtime/body.h"
#include "backends/cpu/winograd/winograd.h"

enum { MOST_SCRATCH_FLOATS = 1 << 22, LEAST_TILES_OF_FIVE = 16 };

typedef struct candidate {
    go_winograd_cut cut;
    go_cpu_work work;
    double cost_ns, scratch_floats;
} candidate;

typedef struct question {
    const go_cpu_query *query;
    go_product product;
    int micro_number;
    const go_micro *micro;
    go_cpu_work common;
} question;

static void count_traffic(const question *q, go_winograd_cut cut, const go_winograd_shape *s,
                          double block_users, go_cpu_work *work)
{
    const go_cpu_machine *machine = q->query->machine;
    const double channels = (double)q->product.channels, points = (double)s->points,
                 tiles = (double)s->tiles;
    const double columns = (double)(s->gemm.panels.vectors * s->gemm.panels.lanes);
    const double chunks = (double)go_ceil_div(s->gemm.panels.count, cut.chunk_panels);
    const double weight_bytes = points * channels * columns * sizeof(float);
    const double input_bytes = (double)s->input_floats * sizeof(float);
    const double product_bytes = (double)(cut.chunk_panels * s->product_floats) * sizeof(float);
    const double users = fmin(cut.n_blocks, machine->threads / block_users);

    work->weight_bytes +=
        weight_bytes * users - 9 * channels * (double)q->product.columns * sizeof(float);
    work->reread_bytes[go_max(go_cpu_level_of(machine, 2 * weight_bytes / machine->threads),
                              GO_L3)] +=
        weight_bytes * (cut.n_blocks - users) *
        go_l2_missed(machine, weight_bytes + input_bytes + product_bytes);

    /* What the weights push out of L2 comes back behind the products, but not behind a transform.
     */
    const double pushed_out =
        go_l2_missed(machine, input_bytes + product_bytes + weight_bytes / chunks);
    const double all_inputs = points * tiles * channels * sizeof(float);
    const double all_products = points * tiles * columns * sizeof(float);
    work->reread_bytes[GO_L3] += pushed_out * (all_inputs * chunks + all_products);
    work->count[GO_TERM_WINOGRAD_SPILL] +=
        pushed_out * (all_inputs * block_users + all_products) / GO_CACHE_LINE_BYTES;
    work->count[GO_TERM_COLD_LINE] += machine->threads *
                                      (double)(s->block_tiles * cut.size * cut.size) * channels *
                                      sizeof(float) / GO_CACHE_LINE_BYTES;
}

static void consider(const question *q, go_winograd_cut cut, candidate *best)
{
    const go_cpu_machine *machine = q->query->machine;
    const go_winograd_shape s = go_winograd_shape_of(&q->product, cut);
    const int64_t chunks = go_ceil_div(s.gemm.panels.count, cut.chunk_panels);
    const int64_t scratch_floats =
        s.input_floats + cut.chunk_panels * s.product_floats + s.result_floats;
    if (scratch_floats > MOST_SCRATCH_FLOATS)
        return;
    const double block_users =
        fmin((double)chunks, fmax((double)machine->threads / cut.n_blocks, 1));
    const double points = (double)s.points * (double)s.tiles;
    const double weight = (cut.size + 4) / 8.0; /* Larger tiles take more work for each point. */

    go_cpu_work work = q->common;
    const double rows = (double)s.tiles / cut.n_blocks, products = (double)s.points * cut.n_blocks;
    q->micro->count(&work, machine, &s.gemm, rows, products, block_users);
    work.count[GO_TERM_WINOGRAD_IN] +=
        weight * block_users * points * (double)go_ceil_div(q->product.channels, machine->lanes);
    work.count[GO_TERM_WINOGRAD_OUT] += weight * points * (double)s.gemm.panels.vectors;
    work.count[GO_TERM_BLOCK] += block_users * cut.n_blocks;
    work.count[GO_TERM_POINTER] += block_users * points;
    count_traffic(q, cut, &s, block_users, &work);
    work.n_tasks = cut.n_blocks * chunks;
    const double cost_ns = go_cpu_cost_ns(q->query, &work);
    if (cost_ns < best->cost_ns)
        *best = (candidate){ cut, work, cost_ns, (double)scratch_floats };
}

static void consider_blocks(const question *q, int size, int vectors, candidate *best)
{
    const int threads = q->query->machine->threads;
    go_winograd_cut cut = { size, vectors, 1, 1, .micro_number = q->micro_number };
    if (q->micro->whole_sum)
        cut.kc = q->micro->kc(q->query->machine, q->product.channels,
                              (int64_t)vectors * q->micro->lanes);
    const go_winograd_shape s = go_winograd_shape_of(&q->product, cut);
    const int64_t row_tiles = go_ceil_div(s.tiles, s.mr);
    int64_t tried = 0;
    for (int64_t most = 144 / s.mr; most >= 1 && row_tiles <= INT32_MAX; most = most * 3 / 4) {
        int64_t n_blocks = go_ceil_div(row_tiles, most);
        if (n_blocks > 1 && 2 * n_blocks > threads)
            n_blocks = go_min(go_round_up(n_blocks, threads), row_tiles);
        cut.n_blocks = (int)n_blocks;
        for (int64_t chunks = s.gemm.panels.count; n_blocks != tried && chunks; chunks /= 2) {
            cut.chunk_panels = (int)go_ceil_div(s.gemm.panels.count, chunks);
            consider(q, cut, best);
        }
        tried = n_blocks;
    }
}

static void offer_size(const question *q, const go_kernel *body, int size)
{
    const go_cpu_machine *machine = q->query->machine;
    const int widest = go_micro_vectors(q->micro);
    candidate best = { .cost_ns = INFINITY };
    consider_blocks(q, size, widest, &best);
    if (widest > 2)
        consider_blocks(q, size, widest - 1, &best);
    go_kernel kernel = *body;
    kernel.algorithm[0] = (go_algorithm){
        .name = go_micros[q->micro_number].name[size == 2 ? 1 : size - 2],
        .param = { size, best.cut.vectors, best.cut.n_blocks, best.cut.chunk_panels, best.cut.kc,
                   q->micro_number },
        .changes_rounding = true,
        .may_overwrite = go_epilogue_may_overwrite(body->stage[0]),
    };
    kernel.scratch_bytes = (size_t)best.scratch_floats * sizeof(float) * (size_t)machine->threads;
    if (isfinite(best.cost_ns))
        go_cpu_accept(q->query, &kernel, &best.work);
}

static double tiles_of(const go_product *p, int64_t size)
{
    const int64_t height = p->axis[0].out, width = p->axis[1].out;
    const int64_t images = p->rows / (height * width);
    return (double)(images * go_ceil_div(height, size) * go_ceil_div(width, size));
}

/* F(5x5) doubles the error, which is taken on only where its tiles also fit much better. That
 * leaves out a network's large first images, whose errors all later layers magnify. Few tiles
 * cannot hide the fetching of its larger weights. */
static bool five_may_pay(const go_product *p)
{
    return tiles_of(p, 5) >= LEAST_TILES_OF_FIVE && 49 * tiles_of(p, 5) < 0.8 * 36 * tiles_of(p, 4);
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    const go_cpu_machine *machine = query->machine;
    question q;
    q.query = query;
    if (body->n_stages != 1 || query->request->plain ||
        !go_winograd_fits(stage, machine->features, &q.product) || stage->operand[1].patterned ||
        !go_cpu_program_fits(stage))
        return;
    for (q.micro_number = 0; q.micro_number < GO_N_MICROS; q.micro_number++) {
        q.micro = go_winograd_micro(&q.product, q.micro_number);
        if (!q.micro)
            continue;
        q.common = (go_cpu_work){ 0 };
        go_cpu_count_stage(&q.common, stage);
        go_count_epilogue(&q.common, machine, stage, q.product.column_axes, q.product.axis[1].out,
                          go_min(q.product.columns, q.micro->nr));
        offer_size(&q, body, 2);
        offer_size(&q, body, 4);
        if (five_may_pay(&q.product))
            offer_size(&q, body, 5);
    }
}

static bool probe(go_body *body, int index)
{
    static const struct {
        int64_t images, side, channels, columns;
    } shapes[] = { { 1, 48, 64, 64 },   { 1, 40, 96, 32 },   { 1, 48, 16, 96 },
                   { 2, 24, 160, 128 }, { 1, 16, 192, 256 }, { 1, 96, 32, 32 } };
    if (index >= GO_COUNT(shapes))
        return false;
    const int64_t side = shapes[index].side, channels = shapes[index].channels;
    const go_window window = go_body_window(3, 1, 1, 1);
    const go_operand in[] = {
        go_body_input(body, GO_SHAPE(shapes[index].images, channels, side, side), GO_CHANNELS_LAST),
        go_body_weight(body, GO_SHAPE(shapes[index].columns, channels, 3, 3))
    };
    go_body_unary(body, GO_OP_RELU, go_body_anchor(body, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2));
    go_body_store(body, GO_CHANNELS_LAST);
    return true;
}

const go_cpu_family go_cpu_winograd_family = { offer, go_winograd_prepare, go_winograd_run, probe };
