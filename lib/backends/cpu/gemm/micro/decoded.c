/* The micro-kernel for floats times weights that lie in strips. For a few rows it widens them in
 * registers. For more it decodes a piece at a time into L1, and runs the plain kernel on that. */
#include <float.h>

#include "backends/cpu/gemm/micro/plain.h"
#include "backends/cpu/gemm/micro/strips.h"

GO_ISA_DECLARE(go_micro_runner, go_decoded_run);

/* The most rows for which weights are widened in registers. With wide vectors, more of them still
 * wait for memory, which this path reads in order and without a pause. */
#define FEW_ROWS_FOR(lanes) ((lanes) >= 16 ? 8 : 4)

enum {
    FEW_ROWS = FEW_ROWS_FOR(VEC_LANES),
    MOST_VECTORS = GO_PLAIN_VECTORS(VEC_REGISTERS),
    MOST_CHAINS = 4,
    LONGEST_RUN = 1024, /* Of steps in one set of chains. Longer ones lose digits. */
};

/* Where a vector has 16 lanes, nibbles with one zero point look their numbers up in it. */
typedef enum element { NIBBLE, BYTE, F16, BF16, INDEX, N_ELEMENTS } element;

static element element_of(const go_gemm_shape *shape)
{
    if (VEC_LANES == 16 && shape->coding.bits == 4 && shape->coding.zeros == GO_ONE_ZERO)
        return INDEX;
    return shape->b == GO_F16 ? F16 : shape->b == GO_BF16 ? BF16 : shape->coding.bits / 8;
}

VEC_INLINE int64_t turn_bytes(element e)
{
    return (e == NIBBLE || e == INDEX ? 1 : e == BYTE ? 2 : 4) * VEC_BYTES;
}

/* The floats whose last bit, or whose fifth from last, counts 1. A whole number that is put there
 * needs no conversion, and loses them with its zero point. */
static const uint32_t low_host = 0x4b000000, high_host = 0x49000000;

typedef struct zeros {
    vec low, high; /* Or, for an index, the numbers in `low`. */
} zeros;

VEC_INLINE zeros zeros_of(element e, const go_coding *coding, const char *strip, const char *block)
{
    if (e == F16 || e == BF16)
        return (zeros){ 0 };
    if (e == INDEX) {
        ivec lane;
        VEC_EACH (j, VEC_LANES)
            lane[j] = (uint32_t)j;
        return (zeros){ vec_of_whole(lane - ivec_load(strip)) };
    }
    const ivec zero = go_block_zeros(coding, strip, block);
    return (zeros){ (vec)(zero | low_host), (vec)(zero << 4 | high_host) };
}

/* Before its scale. */
VEC_INLINE vec weight_of(element e, const char *turn, int step, zeros z)
{
    if (e == F16)
        return vec_load_f16(turn + step * VEC_BYTES / 2);
#ifdef GO_FOR_AVX512
    if (e == INDEX)
        return _mm512_permutexvar_ps((__m512i)(ivec_load(turn) >> (step % 4 * 8 + step / 4 * 4)),
                                     z.low);
#endif
    if (e == BF16) {
        const ivec pair = ivec_load(turn + step / 2 * VEC_BYTES);
        return (vec)(step % 2 ? pair & 0xffff0000 : pair << 16);
    }
    const ivec bits = ivec_load(turn + (e == BYTE ? step / 4 * VEC_BYTES : 0)) >> step % 4 * 8;
    if (e == NIBBLE && step >= 4)
        return (vec)((bits & 0xf0) | high_host) - z.high;
    return (vec)((bits & (e == BYTE ? 0xff : 0x0f)) | low_host) - z.low;
}

/* One strip for a few rows, whose sums go MOST_VECTORS apart. */
VEC_INLINE void multiply_strip(element e, int rows, const go_gemm *gemm, const float *const *row,
                               const char *strip, vec *sums)
{
    const int chains = rows > 2 ? 2 : MOST_CHAINS;
    const go_coding coding = gemm->shape.coding;
    const int64_t end = go_round_up(gemm->k, GO_TURN_STEPS);
    const int64_t block_steps = go_round_up(coding.block, GO_TURN_STEPS);
    const int64_t header_bytes = go_block_header_bytes(&coding) * VEC_LANES;
    const char *b = strip + VEC_BYTES;
    const float *a[FEW_ROWS];
    vec total[FEW_ROWS], scales = vec_zero();
    zeros z = zeros_of(e, &coding, strip, b);
    VEC_EACH (r, rows) {
        a[r] = row[r];
        total[r] = vec_zero();
    }
    for (int64_t k = 0, block_end = 0; k != end;) {
        if (__builtin_expect(k == block_end, 1)) {
            if (e != INDEX && coding.zeros == GO_BLOCK_ZEROS)
                z = zeros_of(e, &coding, strip, b);
            scales = go_block_scales(&coding, b);
            b += header_bytes;
            block_end = go_min(k + block_steps, end);
        }
        vec sum[FEW_ROWS][MOST_CHAINS];
        VEC_EACH (r, rows)
            VEC_EACH (i, chains)
                sum[r][i] = vec_zero();
        const int64_t stop = go_min(k + LONGEST_RUN, block_end);
        do {
            __asm__("" : "+r"(k), "+r"(b)); /* Or their last values are worked out afresh. */
            go_fetch_strip(b, turn_bytes(e));
            VEC_EACH (i, GO_TURN_STEPS) {
                const int step = i / 2 + i % 2 * 4; /* Both nibbles of a byte share a shift. */
                const vec weight = weight_of(e, b, step, z);
                VEC_EACH (r, rows)
                    go_add_product(&sum[r][i % chains], vec_splat(a[r][k + step]), weight);
            }
            b += turn_bytes(e);
        } while ((k += GO_TURN_STEPS) != stop);
        VEC_EACH (r, rows) {
            const vec some = sum[r][0] + sum[r][1];
            total[r] =
                vec_fma(chains > 2 ? some + (sum[r][2] + sum[r][3]) : some, scales, total[r]);
        }
    }
    VEC_EACH (r, rows)
        sums[r * MOST_VECTORS] = total[r];
}

VEC_INLINE void decode(element e, bool factors, const go_micro_call *call, const go_decoding *given)
{
    const go_decoding d = *given; /* Copies, which no store can change. */
    const go_coding coding = call->gemm->shape.coding;
    const int64_t width = go_round_up(call->n_columns, VEC_LANES), end = d.first + d.count;
    const int64_t first = d.first & -GO_TURN_STEPS, first_block = first / coding.block;
    const int64_t header_bytes = go_block_header_bytes(&coding) * VEC_LANES;
    for (int64_t j = 0; j < width; j += VEC_LANES) {
        const char *strip = (const char *)call->b + j * call->gemm->column_bytes;
        float *to = d.room + j;
        for (int64_t k = first, index = first_block; k < end; index++) {
            const char *turns = strip + VEC_BYTES + (index + 1) * header_bytes;
            const char *block =
                turns - header_bytes + index * coding.block / GO_TURN_STEPS * turn_bytes(e);
            const zeros z = zeros_of(e, &coding, strip, block);
            vec scales = go_block_scales(&coding, block);
            if (factors) /* A block of zeros may have any scale. */
                scales = vec_clamp(scales * vec_load(d.by_column + j), vec_splat(-FLT_MAX),
                                   vec_splat(FLT_MAX));
            const char *b = turns + k / GO_TURN_STEPS * turn_bytes(e);
            for (const int64_t stop = go_min((index + 1) * coding.block, end); k < stop;
                 k += GO_TURN_STEPS, b += turn_bytes(e)) {
                vec weight[GO_TURN_STEPS];
                go_fetch_strip(b, turn_bytes(e));
                VEC_EACH (i, GO_TURN_STEPS)
                    weight[i] = weight_of(e, b, i, z) * scales;
                VEC_EACH (i, GO_TURN_STEPS) {
                    vec_store(to, factors ? weight[i] * d.by_step[k + i] : weight[i]);
                    to = go_row_below(to, width);
                }
            }
        }
    }
}

typedef void strip_multiplier(const go_gemm *gemm, const float *const *row, const char *strip,
                              vec *sums);

#define DEFINE_ROWS(e, rows)                                                                       \
    static void multiply_##e##_##rows(const go_gemm *gemm, const float *const *row,                \
                                      const char *strip, vec *sums)                                \
    {                                                                                              \
        multiply_strip(e, rows, gemm, row, strip, sums);                                           \
    }
#define DEFINE_ELEMENT(e)                                                                          \
    ROW_COUNTS(DEFINE_ROWS, e)                                                                     \
    static void decode_##e(const go_micro_call *call, const go_decoding *d)                        \
    {                                                                                              \
        if (d->by_step)                                                                            \
            decode(e, true, call, d);                                                              \
        else                                                                                       \
            decode(e, false, call, d);                                                             \
    }
#define LIST_ROWS(e, rows) multiply_##e##_##rows,
#define LIST_ELEMENT(e) [e] = { decode_##e, { ROW_COUNTS(LIST_ROWS, e) } },
#ifdef GO_FOR_AVX512
#define ELEMENTS(X) X(NIBBLE) X(BYTE) X(F16) X(BF16) X(INDEX)
#define ROW_COUNTS(X, e) X(e, 1) X(e, 2) X(e, 3) X(e, 4) X(e, 5) X(e, 6) X(e, 7) X(e, 8)
#else
#define ELEMENTS(X) X(NIBBLE) X(BYTE) X(F16) X(BF16)
#define ROW_COUNTS(X, e) X(e, 1) X(e, 2) X(e, 3) X(e, 4)
#endif

ELEMENTS(DEFINE_ELEMENT)

static const struct {
    void (*decode)(const go_micro_call *call, const go_decoding *d);
    strip_multiplier *multiply[FEW_ROWS];
} elements[N_ELEMENTS] = { ELEMENTS(LIST_ELEMENT) };

const float *GO_ISA_NAME(go_decode_strips)(const go_micro_call *call, const go_decoding *decoding)
{
    elements[element_of(&call->gemm->shape)].decode(call, decoding);
    return decoding->room +
           decoding->first % GO_TURN_STEPS * go_round_up(call->n_columns, VEC_LANES);
}

static void run_few_rows(const go_micro_call *call)
{
    const go_gemm *gemm = call->gemm;
    strip_multiplier *multiply = elements[element_of(&gemm->shape)].multiply[call->n_rows - 1];
    const float *row[FEW_ROWS];
    for (int64_t r = 0; r < call->n_rows; r++)
        row[r] =
            go_whole_row(call, r, (float *)call->scratch + r * go_round_up(gemm->k, GO_TURN_STEPS));
    vec sums[FEW_ROWS * MOST_VECTORS];
    for (int64_t j = 0; j < call->n_columns; j += VEC_LANES)
        multiply(gemm, row, (const char *)call->b + j * gemm->column_bytes, sums + j / VEC_LANES);
    go_finish_rows(call, 0, call->n_rows, sums, MOST_VECTORS);
}

/* A pass is some whole runs of A, or a part of one. These are a go_gemm's `own`. */
enum { PASS_TAPS, PASS_DEPTH };

void GO_ISA_NAME(go_decoded_run)(const go_micro_call *call, go_ahead *ahead)
{
    if (call->n_rows <= FEW_ROWS) {
        run_few_rows(call);
        return;
    }
    const go_gemm *gemm = call->gemm;
    const go_span next = ahead->span[GO_AHEAD_B];
    const go_rows sums = { call->sums, go_round_up(call->n_columns, VEC_LANES) };
    for (int64_t i = 0, tap = 0, skipped = 0; i < gemm->passes; i++) {
        go_micro_call pass = *call;
        pass.a += tap * call->a_step;
        pass.offset += tap;
        pass.shift += skipped;
        pass.taps = go_min(gemm->own[PASS_TAPS], call->taps - tap);
        pass.depth = go_min(gemm->own[PASS_DEPTH], call->depth - skipped);
        pass.b = GO_ISA_NAME(go_decode_strips)(call, &(go_decoding){ tap * call->depth + skipped,
                                                                     pass.taps * pass.depth,
                                                                     .room = call->scratch });
        if (i) {
            pass.start = pass.far[GO_FAR_RESIDUAL] = (go_rows){ 0 };
            pass.residual = sums;
        }
        if (i + 1 < gemm->passes) {
            pass.c = sums;
            pass.far[GO_FAR_OUT] = (go_rows){ 0 };
            pass.low = -INFINITY;
            pass.high = INFINITY;
        }
        ahead->span[GO_AHEAD_B] = go_span_share(next, i, gemm->passes);
        GO_ISA_NAME(go_plain_run)(&pass, ahead);
        skipped = skipped + pass.depth < call->depth ? skipped + pass.depth : 0;
        tap += skipped ? 0 : pass.taps;
    }
}

#ifdef GO_FOR_C
enum { LEAST_KC = 64, MOST_KC = 512 };

static bool fits(const go_micro *micro, const go_gemm_shape *shape)
{
    (void)micro;
    return shape->a == GO_F32 && !shape->a_is_rounded && shape->b != GO_F32;
}

static int choose_kc(const go_cpu_machine *machine, int64_t k, int64_t panel_columns)
{
    const double fitting =
        0.7 * machine->cache_bytes[GO_L1] / (double)panel_columns / sizeof(float);
    return (int)go_min(k, go_within((int64_t)fitting / LEAST_KC * LEAST_KC, LEAST_KC, MOST_KC));
}

static void lay_out(go_gemm *gemm)
{
    const int64_t taps = gemm->shape.taps, depth = gemm->shape.depth;
    const int64_t kc = go_within(gemm->kc, LEAST_KC, MOST_KC);
    const int64_t pass_taps = gemm->own[PASS_TAPS] = go_within(kc / depth, 1, taps);
    const int64_t pass_depth = gemm->own[PASS_DEPTH] =
        go_round_up(go_ceil_div(depth, go_ceil_div(depth, kc)), GO_TURN_STEPS);
    gemm->passes = go_ceil_div(taps, pass_taps) * go_ceil_div(depth, pass_depth);
    const int64_t piece_floats =
        (go_round_up(kc, GO_TURN_STEPS) + GO_DECODING_SLACK) * gemm->micro->nr;
    const int64_t rows_floats =
        FEW_ROWS_FOR(gemm->micro->lanes) * go_round_up(gemm->k, GO_TURN_STEPS);
    gemm->scratch_bytes = go_max(piece_floats, rows_floats) * (int64_t)sizeof(float);
}

static double vectors_of_b(const go_gemm *gemm)
{
    return (double)(gemm->shape.groups * gemm->panels.vectors) * (double)gemm->k;
}

void go_count_decoding(go_cpu_work *work, const go_gemm *gemm, double times)
{
    work->count[GO_TERM_DECODE] += times * vectors_of_b(gemm);
}

static void count(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                  double rows, double blocks, double users)
{
    (void)machine, (void)users;
    if (rows > FEW_ROWS_FOR(gemm->micro->lanes)) {
        go_gemm seen = *gemm;
        seen.kc = go_ceil_div(gemm->k, gemm->passes);
        go_count_tiles(work, GO_TERM_FMA, &seen, rows, blocks);
        go_count_decoding(work, gemm, blocks);
        return;
    }
    const double vectors = blocks * vectors_of_b(gemm);
    work->multiply_adds += rows * vectors;
    work->count[GO_TERM_FMA] += rows * vectors;
    work->count[GO_TERM_PASS] += blocks * (double)(gemm->shape.groups * gemm->panels.count);
    go_count_decoding(work, gemm, blocks * (go_dtype_is_byte(gemm->shape.b) ? 0.5 : 0.25));
}

// clang-format off
#define ROW(isa, name, feature, floats, registers) [isa] = {                                       \
    .needs = (feature), .a = GO_F32, .b = GO_F16, .sums = GO_F32, .lanes = (floats),               \
    .mr = GO_PLAIN_MR, .nr = GO_PLAIN_VECTORS(registers) * (floats),                               \
    .narrow_mr = GO_PLAIN_NARROW_MR(registers), .kr = 1, .kr_bytes = 1,                            \
    .whole_sum = true, .form = GO_STRIPS, .fits = fits, .column_bytes = go_strip_column_bytes,     \
    .kc = choose_kc, .lay_out = lay_out, .count = count,                                           \
    .pack_b = GO_ISA_PICK(isa, go_pack_strips), .run = GO_ISA_PICK(isa, go_decoded_run) },
// clang-format on

const go_micro go_micro_decoded[GO_N_ISAS] = { GO_ISAS(ROW) };
#endif
