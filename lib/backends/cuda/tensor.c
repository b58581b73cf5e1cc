/* Matmul and implicit-GEMM convolution on the tensor cores, by single warps or by groups of four.
 */
#include <inttypes.h>

#include "backends/cuda/chunks.h"
#include "backends/cuda/window.h"
#include "base/number.h"

typedef struct tile {
    int m, n, warps_m, warps_n;
} tile;

/* The variant picks one of a family's tiles, the stages and the splits. */
static const tile warp_tiles[] = {
    { 16, 32, 1, 2 },  { 32, 16, 2, 1 },  { 32, 32, 2, 2 },   { 32, 64, 2, 2 },
    { 64, 16, 4, 1 },  { 64, 32, 4, 1 },  { 64, 64, 2, 2 },   { 128, 32, 4, 1 },
    { 128, 64, 4, 1 }, { 64, 128, 2, 4 }, { 128, 128, 2, 4 },
};
static const tile group_tiles[] = {
    { 64, 32, 4, 1 },   { 64, 64, 4, 1 },   { 64, 96, 4, 1 },   { 64, 128, 4, 2 },
    { 128, 32, 8, 1 },  { 128, 64, 8, 1 },  { 128, 64, 4, 1 },  { 128, 96, 8, 1 },
    { 128, 128, 8, 1 }, { 128, 192, 8, 1 }, { 128, 256, 8, 1 }, { 256, 64, 8, 1 },
    { 256, 128, 8, 1 },
};
static const int stage_choices[] = { 3, 4, 6, 8 };
static const int split_choices[] = { 1, 2, 3, 4, 6, 8, 12, 16, 32 };
enum { FOR_EACH_TILE = GO_COUNT(stage_choices) * GO_COUNT(split_choices) };

typedef struct schedule {
    const tile *tile;
    bool groups;
    int stages, splits, threads;
    int lag;        /* Steps that a group's products may still be reading. */
    int run, width; /* Neighbouring columns that a thread holds, and that it finishes at once. */
    int64_t tiles, steps, share;
} schedule;

static bool product_in(const go_kernel *body, bool groups, go_cuda_product *product,
                       go_dtype *dtype)
{
    if (!go_cuda_product_in(body, GO_CUDA_WEIGHTS_ALONG_K, product) ||
        go_cuda_is_depthwise(product->stage))
        return false;
    *dtype = go_cuda_operand_type(product->stage);
    go_cuda_chunk_product(product, *dtype);
    /* A group takes its columns straight from shared memory, so floats are rounded on the way in.
     */
    go_cuda_side *columns = &product->operand[product->columns - product->operand];
    if (groups && *dtype == GO_F32 && !columns->tensor.in_tf32 && columns->copied) {
        columns->copied = false;
        return product->merged == 1;
    }
    return true;
}

static schedule schedule_of(const go_cuda_product *product, go_dtype dtype, bool groups,
                            int variant)
{
    const tile *t = &(groups ? group_tiles : warp_tiles)[variant / FOR_EACH_TILE];
    schedule s = { t, groups, stage_choices[variant % FOR_EACH_TILE / GO_COUNT(split_choices)],
                   split_choices[variant % GO_COUNT(split_choices)], 32 * t->warps_m * t->warps_n };
    s.lag = groups && dtype != GO_F32 && s.stages > 3;
    s.run = (int)go_min(go_dtype_bytes(product->stage->out.type.dtype) < 4 ? 8 : 4,
                        t->n / t->warps_n / 4);
    for (s.width = s.run; product->columns->extent % s.width;)
        s.width /= 2;
    s.tiles = product->batches * go_ceil_div(product->rows->extent, t->m) *
              go_ceil_div(product->columns->extent, t->n);
    s.steps = go_ceil_div(product->depth * (int64_t)go_dtype_bytes(dtype), GO_CUDA_LINE_BYTES);
    s.share = go_ceil_div(s.steps, s.splits);
    return s;
}

/* Leaves out tiles that are mostly empty, and stages and splits that would have nothing to do. */
static bool is_sensible(const go_cuda_product *product, const schedule *s)
{
    const int least_m = s->groups ? 64 : 16, least_n = s->groups ? 32 : 16;
    return s->tile->m <= 2 * go_max(least_m, product->rows->extent) &&
           s->tile->n <= 2 * go_max(least_n, product->columns->extent) &&
           (s->stages == stage_choices[0] || s->stages <= s->share + 2) &&
           (s->splits == 1 || (s->tiles * s->splits <= GO_CUDA_MOST_SPLIT_TILES &&
                               s->share * (s->splits - 1) < s->steps));
}

/* What it takes to bring one chunk of a side into shared memory. */
static go_cuda_side_work chunk_work(const go_kernel *body, const go_cuda_side *side, go_dtype dtype)
{
    if (side->copied)
        return (go_cuda_side_work){ side->kind == GO_CUDA_PATCHES ? 9 : 3, GO_CUDA_CHUNK_BYTES };
    const go_cuda_side_work one = go_cuda_side_work_of(body, side);
    const double count = GO_CUDA_CHUNK_BYTES / (double)go_dtype_bytes(dtype);
    return (go_cuda_side_work){ count * one.instructions, count * one.bytes };
}

static void list_tensor(const go_kernel *body, bool groups, go_cuda_launches *launches)
{
    go_cuda_product product;
    go_dtype dtype;
    if (!product_in(body, groups, &product, &dtype))
        return;
    const go_cuda_side_work rows = chunk_work(body, product.rows, dtype),
                            columns = chunk_work(body, product.columns, dtype);
    const bool gathers = !product.rows->copied || !product.columns->copied;
    const double chunks =
        (double)go_ceil_div(product.depth * (int64_t)go_dtype_bytes(dtype), GO_CUDA_CHUNK_BYTES);
    go_cuda_launch pack = { 0 };
    go_cuda_add_program_work(&pack, product.stage, &product.result, GO_CUDA_COLUMNS, 1, -1);

    const int count = (groups ? GO_COUNT(group_tiles) : GO_COUNT(warp_tiles)) * FOR_EACH_TILE;
    for (int variant = 0; variant < count; variant++) {
        const schedule s = schedule_of(&product, dtype, groups, variant);
        const tile *t = s.tile;
        const int own = t->m * t->n / s.threads, bands = t->m / t->warps_m / 16;
        const int held =
            32 * (t->m * !product.rows->copied + t->n * !product.columns->copied) / s.threads;
        if (!is_sensible(&product, &s) || own + held > 128)
            continue;
        const double share = (double)s.share, blocks = (double)s.tiles * s.splits;
        const double multiplying =
            (dtype == GO_F32 ? 20 * bands : 0) +
            (groups ? 12 * bands : own + 4 * bands + t->n / t->warps_n / 4.0);
        const double per_step =
            20 + multiplying +
            8 * (t->m * rows.instructions + t->n * columns.instructions) / s.threads;
        const double scratch_bytes = s.splits > 1 ? blocks * t->m * t->n * sizeof(float) : 0;
        go_cuda_add_launch(
            launches,
            (go_cuda_launch){
                .variant = variant,
                .blocks = s.tiles * s.splits,
                .threads = s.threads,
                .shared_bytes = (int)go_min(s.stages, s.share) * (t->m + t->n) * GO_CUDA_LINE_BYTES,
                .scratch_bytes = (size_t)scratch_bytes,
                .least_arch = 80,
                .only_arch = groups ? 90 : 0,
                .operand = dtype,
                .tensor_flops =
                    2 * share * t->m * t->n * GO_CUDA_LINE_BYTES / (double)go_dtype_bytes(dtype),
                .registers = 64 + own + held,
                .instructions = 120 + share * per_step + (s.splits > 1 ? 1.5 * own * s.splits : 0) +
                                pack.instructions * own / product.result.width,
                .waits = 2 + share * (gathers ? 1 : 0.25 + 0.5 / (s.stages - 1 - s.lag)) +
                         (s.splits > 1 ? 4 + s.splits * own / 64.0 : 0),
                .cache_bytes = pack.cache_bytes + 2 * scratch_bytes +
                               (double)s.tiles * chunks *
                                   ((double)go_min(t->m, product.rows->extent) * rows.bytes +
                                    (double)go_min(t->n, product.columns->extent) * columns.bytes),
            });
    }
}

/* Whether an instruction loads something that differs from row to row, or else something that does
 * not. */
static bool loads(const go_stage *stage, const go_cuda_space *space, int i, bool by_point)
{
    if (stage->instr[i].op != GO_OP_INPUT)
        return false;
    const go_cuda_tensor tensor = go_cuda_as_is(&stage->operand[stage->instr[i].arg[0]]);
    int64_t stride;
    return by_point == (!go_cuda_even_step(&tensor, space, GO_CUDA_ROWS, &stride) || stride != 0);
}

/* The program's loads are apart from its arithmetic, so that they can set out early. */
static void print_finish(go_cuda_printer *printer, const go_cuda_product *product, int width)
{
    static const char *const types[] = { "OfColumn", "OfPoint" }, *const names[] = { "of_column",
                                                                                     "of_point" };
    const go_stage *stage = product->stage;
    go_cuda_space space = product->result;
    space.width = width;
    go_cuda_say_int(printer, "WIDTH", width);
    for (int by_point = 0; by_point < 2; by_point++) {
        go_text values = { .arena = printer->arena };
        go_cuda_say(printer, "struct %s {", types[by_point]);
        for (int i = 0; i < stage->n_instrs; i++)
            if (loads(stage, &space, i, by_point)) {
                const go_cuda_tensor tensor =
                    go_cuda_as_is(&stage->operand[stage->instr[i].arg[0]]);
                go_cuda_say(printer, "Pack<%s, WIDTH> x%d;", go_cuda_type_name(tensor.dtype), i);
                go_text_add(&values, " %s,", go_cuda_load(printer, &tensor, &space));
            }
        go_cuda_say(printer, "};");
        go_cuda_say(printer, "INLINE %s %s(Index b, Index m, Index n) const {", types[by_point],
                    names[by_point]);
        go_cuda_say_result_place(printer, product);
        go_cuda_say(printer, "return {%s };", go_text_string(&values));
        go_cuda_say(printer, "}");
    }
    go_cuda_say(printer, "INLINE void finish(Index b, Index m, Index n, Pack<float, WIDTH> given, "
                         "const OfColumn &column, const OfPoint &point) const {");
    go_cuda_say_result_place(printer, product);
    for (int i = 0; i < stage->n_instrs; i++)
        if (stage->instr[i].op == GO_OP_INPUT)
            go_cuda_say(printer, "const auto x%d = %s.x%d;", i,
                        loads(stage, &space, i, true) ? "point" : "column", i);
    go_cuda_say_arithmetic(printer, stage, width, stage->n_instrs - 1, -1);
    go_cuda_say_store(printer, stage, &space);
    go_cuda_say(printer, "}");
}

static void print_tensor(go_cuda_printer *printer, const go_kernel *body, bool groups, int variant)
{
    go_cuda_product product;
    go_dtype dtype;
    GO_REQUIRE(product_in(body, groups, &product, &dtype), "a tiled kernel has no contraction");
    const schedule s = schedule_of(&product, dtype, groups, variant);
    go_cuda_say(printer, "typedef %s Operand;", go_cuda_type_name(dtype));
    go_cuda_say(
        printer,
        "static constexpr int TILE_M = %d, TILE_N = %d, WARPS_M = %d, WARPS_N = %d, GROUPS = %d;",
        s.tile->m, s.tile->n, s.tile->warps_m, s.tile->warps_n, groups);
    go_cuda_say(printer, "static constexpr int STAGES = %d, LAG = %d, RUN = %d, MERGED = %d;",
                s.stages, s.lag, s.run, (int)product.merged);
    go_cuda_say_size(printer, "SPLITS", s.splits);
    go_cuda_say_chunked_side(printer, &product, product.rows, "Rows", dtype, body->stage[0]);
    go_cuda_say_chunked_side(printer, &product, product.columns, "Columns", dtype, body->stage[0]);
    if (product.merged > 1) {
        const go_cuda_side *filters = &product.operand[1];
        go_cuda_say(printer, "INLINE bool in_group(Index m, Index n, Index k) const {");
        go_cuda_say(printer, "return k / %" PRId64 " %% MERGED == %s / %" PRId64 ";",
                    product.operand[0].shape.dim[1] / product.batches / product.merged,
                    product.columns == filters ? "n" : "m", filters->extent / product.merged);
        go_cuda_say(printer, "}");
    }
    print_finish(printer, &product, s.width);
}

static void list_warp(const go_kernel *body, go_cuda_launches *launches)
{
    list_tensor(body, false, launches);
}

static void list_group(const go_kernel *body, go_cuda_launches *launches)
{
    list_tensor(body, true, launches);
}

static void print_warp(go_cuda_printer *printer, const go_kernel *body, int variant)
{
    print_tensor(printer, body, false, variant);
}

static void print_group(go_cuda_printer *printer, const go_kernel *body, int variant)
{
    print_tensor(printer, body, true, variant);
}

const go_cuda_family go_cuda_warp_tensor = { list_warp,
                                             print_warp,
                                             { "instructions", "chunk", "split", "tensor" } };
const go_cuda_family go_cuda_group_tensor = { list_group,
                                              print_group,
                                              { "instructions", "chunk", "split", "tensor" } };
