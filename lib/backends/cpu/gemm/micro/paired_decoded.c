/* The paired product for weights that lie in strips. Each pass decodes its part of a panel into L1,
 * scaled as paired.h says. The annex has all else of a paired B, as if the panels had no rows; and
 * then the inverses of its factors for each step, and of its scales for each column. */
#include "backends/cpu/gemm/micro/paired.h"
#include "backends/cpu/gemm/micro/strips.h"

GO_ISA_DECLARE(go_micro_annexer, go_paired_annex);
GO_ISA_DECLARE(go_micro_a_packer, go_paired_decoded_pack_a);
GO_ISA_DECLARE(go_micro_runner, go_paired_decoded_run);

static const go_micro *paired_for(const go_micro *micro)
{
    return &go_micro_paired[go_isa_of(micro->needs)];
}

static go_gemm in_floats(const go_gemm *gemm)
{
    return go_gemm_of(paired_for(gemm->micro), &gemm->shape,
                      (int)go_ceil_div(gemm->panels.vectors, gemm->panels.count), gemm->kc);
}

/* Where things lie in the annex, in bytes. */
typedef struct annex_layout {
    int64_t headers, guard, by_step, by_column, end;
} annex_layout;

static annex_layout annex_layout_of(const go_gemm *gemm)
{
    const int64_t column_bytes = gemm->panels.vectors * gemm->panels.lanes * (int64_t)sizeof(float);
    annex_layout at = { go_round_up(gemm->k, GO_MAX_LANES) * (int64_t)sizeof(float) };
    at.guard = go_round_up(at.headers + HEADER_ROWS * column_bytes, GO_CACHE_LINE_BYTES);
    at.by_step = at.guard + (int64_t)go_guard_bytes(gemm->k);
    at.by_column = at.by_step + at.headers;
    at.end = at.by_column + column_bytes;
    return at;
}

static void invert(float *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i] == 0 ? 0 : 1 / from[i];
}

/* Decoding the last panel runs on to a whole turn, perhaps past the guard. */
static int64_t spare_at(const go_gemm *floats)
{
    return go_round_up(floats->b_bytes + floats->micro->nr * (int64_t)sizeof(float[GO_TURN_STEPS]),
                       GO_CACHE_LINE_BYTES);
}

/* The scratch holds all of B as floats, and then a panel of strips or the survey's scratch. */
void GO_ISA_NAME(go_paired_annex)(const go_gemm *gemm, const go_panel_source *source, void *annex,
                                  void *scratch)
{
    const go_gemm floats = in_floats(gemm);
    const go_panels *panels = &gemm->panels;
    char *b = scratch, *spare = b + spare_at(&floats);
    for (int64_t i = 0; i < panels->count; i++) {
        const int64_t start = go_panel_start(panels, i), width = go_panel_width(panels, i);
        const int64_t n_columns = go_min(width, panels->columns - start);
        float *rows = go_moved_bytes(b, go_gemm_rows_at(&floats, 0, i));
        GO_ISA_NAME(go_pack_strips)(source, NULL, 0, start, n_columns, spare);
        GO_ISA_NAME(go_decode_strips)
        (&(go_micro_call){ .n_columns = n_columns, .b = spare, .gemm = gemm },
         &(go_decoding){ 0, gemm->k, .room = rows });
        for (int64_t k = 0; k < gemm->k && n_columns < width; k++)
            memset(rows + k * width + n_columns, 0, (size_t)(width - n_columns) * sizeof(float));
    }
    GO_ISA_NAME(go_paired_finish_b)(&floats, b, spare);

    const annex_layout at = annex_layout_of(gemm);
    memset(annex, 0, (size_t)at.end);
    memcpy(annex, b, (size_t)at.headers);
    memcpy(go_moved_bytes(annex, at.guard), b + guard_at(&floats), go_guard_bytes(gemm->k));
    invert(go_moved_bytes(annex, at.by_step), annex, gemm->k);
    float *headers = go_moved_bytes(annex, at.headers),
          *shrink = go_moved_bytes(annex, at.by_column);
    for (int64_t i = 0; i < panels->count; i++) {
        const int64_t start = go_panel_start(panels, i), width = go_panel_width(panels, i);
        const float *header = go_moved_bytes(b, go_gemm_panel_at(&floats, 0, i));
        memcpy(headers + HEADER_ROWS * start, header, (size_t)width * sizeof(float[HEADER_ROWS]));
        invert(shrink + start, header + COLUMN_SCALES * width, width);
    }
}

void GO_ISA_NAME(go_paired_decoded_pack_a)(const go_micro_call *call, const void *b, void *scratch)
{
    (void)b;
    go_gemm no_rows = *call->gemm;
    no_rows.preface_bytes = annex_layout_of(call->gemm).headers;
    no_rows.column_bytes = sizeof(float[HEADER_ROWS]);
    go_micro_call rows = *call;
    rows.gemm = &no_rows;
    GO_ISA_NAME(go_paired_pack_a)(&rows, call->annex, scratch);
}

void GO_ISA_NAME(go_paired_decoded_run)(const go_micro_call *call, go_ahead *ahead)
{
    const go_gemm *gemm = call->gemm;
    const annex_layout at = annex_layout_of(gemm);
    const go_span next = ahead->span[GO_AHEAD_B];
    go_micro_call paired = *call;
    paired.b = go_moved(go_moved_bytes(call->annex, at.headers), HEADER_ROWS * call->column);
    go_decoding piece = { .by_column =
                              go_moved(go_moved_bytes(call->annex, at.by_column), call->column),
                          .by_step = go_moved_bytes(call->annex, at.by_step),
                          .room = call->scratch };
    for (int64_t i = 0; i < gemm->passes; i++, piece.first += piece.count) {
        piece.count = rounds_in(gemm, i) * ROUND_STEPS + tail_in(gemm, i);
        ahead->span[GO_AHEAD_B] = go_span_share(next, i, gemm->passes);
        GO_ISA_NAME(go_paired_pass)(&paired, i, GO_ISA_NAME(go_decode_strips)(call, &piece), ahead);
    }
}

#ifdef GO_FOR_C
enum { MOST_WEIGHTS = 1 << 26 }; /* Making the annex holds them all as floats for a while. */

static bool fits(const go_micro *micro, const go_gemm_shape *shape)
{
    const go_micro *paired = paired_for(micro);
    return go_micro_decoded->fits(micro, shape) && paired->fits(paired, shape) &&
           shape->columns * shape->taps * shape->depth <= MOST_WEIGHTS;
}

static int choose_kc(const go_cpu_machine *machine, int64_t k, int64_t panel_columns)
{
    return go_micro_paired->kc(machine, k, panel_columns);
}

static void lay_out(go_gemm *gemm)
{
    const go_gemm floats = in_floats(gemm);
    const go_micro *micro = gemm->micro;
    const int64_t step_bytes = micro->nr * (int64_t)sizeof(float);
    gemm->passes = floats.passes;
    memcpy(gemm->own, floats.own, sizeof gemm->own);
    const int64_t steps = (gemm->own[LEAST_ROUNDS] + 2) * 3 * micro->lanes;
    gemm->scratch_bytes = go_max(floats.scratch_bytes, (steps + GO_DECODING_SLACK) * step_bytes);
    gemm->annex_bytes = annex_layout_of(gemm).end;
    gemm->annex_scratch_bytes =
        spare_at(&floats) + go_max(floats.finish_b_scratch_bytes, micro->nr * gemm->column_bytes);
}

static int64_t packed_a_bytes(const go_gemm *gemm, int64_t n_rows)
{
    return go_micro_paired->packed_a_bytes(gemm, n_rows);
}

/* A pass finds its part of B in L1. */
static void count(go_cpu_work *work, const go_cpu_machine *machine, const go_gemm *gemm,
                  double rows, double blocks, double users)
{
    const double refills = work->count[GO_TERM_REFILL];
    go_micro_paired->count(work, machine, gemm, rows, blocks, users);
    work->count[GO_TERM_REFILL] = refills;
    go_count_decoding(work, gemm, blocks);
}

// clang-format off
#define ROW(isa, name, feature, floats, registers) [isa] = {                                       \
    .needs = (feature), .a = GO_F32, .b = GO_F16, .sums = GO_F32, .lanes = (floats),               \
    .mr = GO_PAIRED_ROWS(registers), .nr = GO_PAIRED_VECTORS(registers) * (floats),                \
    .narrow_mr = GO_PAIRED_ROWS(registers), .kr = 1, .kr_bytes = 1,                                \
    .whole_sum = true, .changes_rounding = true, .form = GO_STRIPS,                                \
    .fits = fits, .column_bytes = go_strip_column_bytes, .kc = choose_kc, .lay_out = lay_out,      \
    .packed_a_bytes = packed_a_bytes, .count = count,                                              \
    .pack_b = GO_ISA_PICK(isa, go_pack_strips), .annex = GO_ISA_PICK(isa, go_paired_annex),        \
    .pack_a = GO_ISA_PICK(isa, go_paired_decoded_pack_a),                                          \
    .run = GO_ISA_PICK(isa, go_paired_decoded_run) },
// clang-format on

const go_micro go_micro_paired_decoded[GO_N_ISAS] = { GO_ISAS(ROW) };
#endif
