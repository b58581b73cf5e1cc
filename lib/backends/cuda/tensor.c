/* Matmul and convolution on the tensor cores, by single warps or by groups of four. */
#include <inttypes.h>

#include "backends/cuda/halo.h"
#include "backends/cuda/window.h"
#include "base/number.h"

typedef struct tile {
    int m, n, warps_m, warps_n;
    bool groups;
} tile;

/* The variant picks one of a family's tiles, the stages and the splits. Each list ends with zeros.
 */
static const tile *const tiles[GO_CUDA_N_FAMILIES] = {
    [GO_CUDA_WARP_TENSOR] = (const tile[]){ { 16, 32, 1, 2 },
                                            { 32, 16, 2, 1 },
                                            { 32, 32, 2, 2 },
                                            { 32, 64, 2, 2 },
                                            { 64, 16, 4, 1 },
                                            { 64, 32, 4, 1 },
                                            { 64, 64, 2, 2 },
                                            { 128, 32, 4, 1 },
                                            { 128, 64, 4, 1 },
                                            { 64, 128, 2, 4 },
                                            { 128, 128, 2, 4 },
                                            { 0 } },
    [GO_CUDA_GROUP_TENSOR] = (const tile[]){ { 64, 32, 4, 1, true },
                                             { 64, 64, 4, 1, true },
                                             { 64, 96, 4, 1, true },
                                             { 64, 128, 4, 2, true },
                                             { 128, 32, 8, 1, true },
                                             { 128, 64, 8, 1, true },
                                             { 128, 64, 4, 1, true },
                                             { 128, 96, 8, 1, true },
                                             { 128, 128, 8, 1, true },
                                             { 128, 192, 8, 1, true },
                                             { 128, 256, 8, 1, true },
                                             { 256, 64, 8, 1, true },
                                             { 256, 128, 8, 1, true },
                                             { 0 } },
    [GO_CUDA_HALO_TENSOR] = (const tile[]){ { 32, 16, 2, 1 },
                                            { 32, 32, 2, 2 },
                                            { 64, 16, 4, 1 },
                                            { 64, 32, 4, 1 },
                                            { 128, 32, 4, 1 },
                                            { 128, 64, 4, 1 },
                                            { 64, 32, 4, 1, true },
                                            { 64, 64, 4, 1, true },
                                            { 128, 32, 8, 1, true },
                                            { 128, 64, 8, 1, true },
                                            { 128, 128, 8, 1, true },
                                            { 256, 32, 8, 1, true },
                                            { 256, 64, 8, 1, true },
                                            { 256, 128, 8, 1, true },
                                            { 0 } },
};
static const int stage_choices[] = { 3, 4, 6, 11 };
static const int split_choices[] = { 1, 2, 3, 4, 6, 8, 12, 16, 32 };
enum { FOR_EACH_TILE = GO_COUNT(stage_choices) * GO_COUNT(split_choices) };

/* It points into itself, so it is never copied. */
typedef struct form {
    go_cuda_family_id family;
    go_cuda_product product;
    go_dtype dtype;
    go_cuda_halo halo; /* All zeros but in that family. */
    int64_t steps;
} form;

typedef struct schedule {
    const tile *tile;
    int stages, splits, threads;
    int lag;        /* Steps that a group's products may still be reading. */
    int run, width; /* Neighbouring columns that a thread holds, and that it finishes at once. */
    int64_t tiles, share;
} schedule;

static bool form_of(const go_kernel *body, go_cuda_family_id family, form *f)
{
    go_cuda_product *product = &f->product;
    if (!go_cuda_product_in(body, GO_CUDA_WEIGHTS_ALONG_K, product) ||
        go_cuda_is_depthwise(product->stage))
        return false;
    f->family = family;
    f->halo = (go_cuda_halo){ 0 };
    f->dtype = go_cuda_operand_type(product->stage);
    go_cuda_chunk_product(product, f->dtype);
    f->steps = go_ceil_div(product->depth * (int64_t)go_dtype_bytes(f->dtype), GO_CUDA_LINE_BYTES);
    if (family == GO_CUDA_HALO_TENSOR)
        return go_cuda_halo_of(product, &f->halo);
    /* A group reads its columns where they lie, so floats are rounded on the way in. */
    go_cuda_side *columns = &product->operand[product->columns - product->operand];
    if (family == GO_CUDA_GROUP_TENSOR && f->dtype == GO_F32 && !columns->tensor.in_tf32 &&
        columns->copied) {
        columns->copied = false;
        return product->merged == 1;
    }
    return true;
}

static schedule schedule_of(const form *f, int variant)
{
    const go_cuda_product *product = &f->product;
    const tile *t = &tiles[f->family][variant / FOR_EACH_TILE];
    schedule s = { t, stage_choices[variant % FOR_EACH_TILE / GO_COUNT(split_choices)],
                   split_choices[variant % GO_COUNT(split_choices)], 32 * t->warps_m * t->warps_n };
    /* Rows in registers can lag only where the steps are unrolled. */
    s.lag = t->groups && (f->dtype != GO_F32 || f->halo.taps) && s.stages > 3;
    s.run = (int)go_min(go_dtype_bytes(product->stage->out.type.dtype) < 4 ? 8 : 4,
                        t->n / t->warps_n / 4);
    for (s.width = s.run; product->columns->extent % s.width;)
        s.width /= 2;
    s.tiles = product->batches * go_ceil_div(product->rows->extent, t->m) *
              go_ceil_div(product->columns->extent, t->n);
    s.share = go_ceil_div(f->steps, s.splits);
    return s;
}

/* Leaves out tiles that are mostly empty, and stages and splits that would have nothing to do. */
static bool is_sensible(const form *f, const schedule *s)
{
    const tile *t = s->tile;
    const go_cuda_halo *halo = &f->halo;
    if (halo->taps && (halo->bundles % s->splits ||
                       (halo->bundles > s->splits && s->stages - 1 - s->lag > halo->taps)))
        return false;
    return t->m <= 2 * go_max(t->groups ? 64 : 16, f->product.rows->extent) &&
           t->n <= 2 * go_max(t->groups ? 32 : 16, f->product.columns->extent) &&
           (s->stages == stage_choices[0] || s->stages <= s->share + 2) &&
           (s->splits == 1 || (s->tiles * s->splits <= GO_CUDA_MOST_SPLIT_TILES &&
                               s->share * (s->splits - 1) < f->steps));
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

static int shared_bytes_of(const form *f, const schedule *s)
{
    const int lines =
        (int)go_min(s->stages, s->share) * (s->tile->n + (f->halo.taps ? 0 : s->tile->m));
    const int halos = (int)go_min(2, f->halo.bundles / s->splits);
    return lines * GO_CUDA_LINE_BYTES + halos * go_cuda_halo_bytes(&f->halo, s->tile->m);
}

static void list_tensor(const go_kernel *body, go_cuda_family_id family, go_cuda_launches *launches)
{
    form f;
    if (!form_of(body, family, &f))
        return;
    const go_cuda_product product = f.product;
    const go_dtype dtype = f.dtype;
    const go_cuda_side_work rows = chunk_work(body, product.rows, dtype),
                            columns = chunk_work(body, product.columns, dtype);
    const bool gathers = !product.rows->copied || !product.columns->copied;
    const double chunks =
        (double)go_ceil_div(product.depth * (int64_t)go_dtype_bytes(dtype), GO_CUDA_CHUNK_BYTES);
    go_cuda_launch pack = { 0 };
    go_cuda_add_program_work(&pack, product.stage, &product.result, GO_CUDA_COLUMNS, 1, -1);

    for (int variant = 0; tiles[family][variant / FOR_EACH_TILE].m; variant++) {
        const schedule s = schedule_of(&f, variant);
        const tile *t = s.tile;
        const int own = t->m * t->n / s.threads, bands = t->m / t->warps_m / 16;
        const int held =
            32 * (t->m * !product.rows->copied + t->n * !product.columns->copied) / s.threads;
        if (!is_sensible(&f, &s) || own + held > 128)
            continue;
        const double share = (double)s.share, blocks = (double)s.tiles * s.splits;
        const double reread = f.halo.taps ? (double)(t->m + f.halo.reach) / t->m / f.halo.taps : 1;
        const double multiplying =
            (dtype == GO_F32 ? 20 * bands : 0) +
            (t->groups ? 12 * bands : own + 4 * bands + t->n / t->warps_n / 4.0);
        const double per_step =
            20 + multiplying +
            8 * (t->m * reread * rows.instructions + t->n * columns.instructions) / s.threads;
        const double scratch_bytes = s.splits > 1 ? blocks * t->m * t->n * sizeof(float) : 0;
        go_cuda_add_launch(
            launches,
            (go_cuda_launch){
                .variant = variant,
                .blocks = s.tiles * s.splits,
                .threads = s.threads,
                .shared_bytes = shared_bytes_of(&f, &s),
                .scratch_bytes = (size_t)scratch_bytes,
                .least_arch = 80,
                .only_arch = t->groups ? 90 : 0,
                .operand = dtype,
                .tensor_flops =
                    2 * share * t->m * t->n * GO_CUDA_LINE_BYTES / (double)go_dtype_bytes(dtype),
                .registers = 64 + own + held,
                .instructions = 120 + share * per_step + (s.splits > 1 ? 1.5 * own * s.splits : 0) +
                                pack.instructions * own / product.result.width,
                .waits = 2 + share * (gathers ? 1 : 0.25 + 0.5 / (s.stages - 1 - s.lag)) +
                         (s.splits > 1 ? 4 + s.splits * own / 64.0 : 0),
                .cache_bytes =
                    pack.cache_bytes + 2 * scratch_bytes +
                    (double)s.tiles * chunks *
                        ((double)go_min(t->m, product.rows->extent) * rows.bytes * reread +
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

static void print_tensor(go_cuda_printer *printer, const go_kernel *body, go_cuda_family_id family,
                         int variant)
{
    form f;
    GO_REQUIRE(form_of(body, family, &f), "a tiled kernel has no contraction");
    const go_cuda_product *product = &f.product;
    const schedule s = schedule_of(&f, variant);
    go_cuda_say(printer, "typedef %s Operand;", go_cuda_type_name(f.dtype));
    go_cuda_say(
        printer,
        "static constexpr int TILE_M = %d, TILE_N = %d, WARPS_M = %d, WARPS_N = %d, GROUPS = %d;",
        s.tile->m, s.tile->n, s.tile->warps_m, s.tile->warps_n, s.tile->groups);
    go_cuda_say(printer, "static constexpr int STAGES = %d, LAG = %d, RUN = %d, MERGED = %d;",
                s.stages, s.lag, s.run, (int)product->merged);
    go_cuda_say_size(printer, "SPLITS", s.splits);
    go_cuda_say_chunked_side(printer, product, product->rows, "Rows", f.dtype, body->stage[0]);
    go_cuda_say_chunked_side(printer, product, product->columns, "Columns", f.dtype,
                             body->stage[0]);
    if (f.halo.taps)
        go_cuda_say_halo(printer, product, &f.halo);
    if (product->merged > 1) {
        const go_cuda_side *filters = &product->operand[1];
        go_cuda_say(printer, "INLINE bool in_group(Index m, Index n, Index k) const {");
        go_cuda_say(printer, "return k / %" PRId64 " %% MERGED == %s / %" PRId64 ";",
                    product->operand[0].shape.dim[1] / product->batches / product->merged,
                    product->columns == filters ? "n" : "m", filters->extent / product->merged);
        go_cuda_say(printer, "}");
    }
    print_finish(printer, product, s.width);
}

#define TENSOR_FAMILY(name, id, skeleton)                                                          \
    static void list_##name(const go_kernel *body, go_cuda_launches *launches)                     \
    {                                                                                              \
        list_tensor(body, id, launches);                                                           \
    }                                                                                              \
    static void print_##name(go_cuda_printer *printer, const go_kernel *body, int variant)         \
    {                                                                                              \
        print_tensor(printer, body, id, variant);                                                  \
    }                                                                                              \
    const go_cuda_family go_cuda_##name##_tensor = { list_##name,                                  \
                                                     print_##name,                                 \
                                                     { "instructions", "chunk", "split",           \
                                                       "tensor_tile", "finisher", skeleton } }

TENSOR_FAMILY(warp, GO_CUDA_WARP_TENSOR, "tensor");
TENSOR_FAMILY(group, GO_CUDA_GROUP_TENSOR, "tensor");
TENSOR_FAMILY(halo, GO_CUDA_HALO_TENSOR, "halo");
