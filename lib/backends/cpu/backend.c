/* The CPU backend's table, and its families. */
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/direct.h"
#include "backends/cpu/gemm/micro/table.h"
#include "backends/cpu/program/joint.h"
#include "backends/cpu/program/lower.h"
#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/packed_file.h"
#include "backends/cpu/runtime/phase.h"
#include "backends/cpu/runtime/weights.h"
#include "backends/cpu/winograd/families.h"

extern const go_cpu_family go_cpu_general_family;
extern const go_cpu_family go_cpu_copy_family;
extern const go_cpu_family go_cpu_map_family;
extern const go_cpu_family go_cpu_window_family;
extern const go_cpu_family go_cpu_indexed_family;
extern const go_cpu_family go_cpu_transposed_family;
extern const go_cpu_family go_cpu_chain_family;
extern const go_cpu_family go_cpu_recurrent_family;
extern const go_cpu_family go_cpu_attention_family;
extern const go_cpu_family go_cpu_integer_family;
extern const go_cpu_family go_cpu_coordinates_family;
extern const go_cpu_family go_cpu_top_k_family;
extern const go_cpu_family go_cpu_window_phases_family;
extern const go_cpu_family go_cpu_outer_family;
extern const go_cpu_family go_cpu_joint_family;
extern const go_cpu_family go_cpu_by_group_family;

/* New families go at the end. They are asked from last to first, so that the general one knows
 * whether it is needed. */
// clang-format off
const go_cpu_family *const go_cpu_families[] = {
    &go_cpu_general_family,
    &go_cpu_copy_family,
    &go_cpu_map_family,
    &go_cpu_window_family,
    &go_cpu_indexed_family,
    &go_cpu_direct_family,
    &go_cpu_winograd_family,
    &go_cpu_transposed_family,
    &go_cpu_chain_family,
    &go_cpu_winograd_1d_family,
    &go_cpu_integer_winograd_family,
    &go_cpu_recurrent_family,
    &go_cpu_attention_family,
    &go_cpu_integer_family,
    &go_cpu_coordinates_family,
    &go_cpu_top_k_family,
    &go_cpu_window_phases_family,
    &go_cpu_outer_family,
    &go_cpu_joint_family,
    &go_cpu_by_group_family,
};

const int go_cpu_n_families = GO_COUNT(go_cpu_families);

#define MICRO_NAMES(name, ...) __VA_ARGS__,
static const char *const algorithms[] = {
    "general",
    "tiled-copy",
    "vector-map",
    "vector-rows",
    "vector-pool",
    "depthwise",
    "indexed-copy",
    "staged",
    "phases",
    "depthwise-phases",
    "few-rows",
    "int8-window",
    "int8-pool",
    "table",
    "int8-winograd",
    "rolled",
    "online-softmax",
    "paired-online-softmax",
    "integer-map",
    "heap-select",
    "outer",
    "outer-lanewise",
    "outer-winograd-2x2",
    "outer-winograd-4x4",
    "outer-winograd-5x5",
    "column-totals",
    GO_MICROS(MICRO_NAMES) // NOLINT(bugprone-suspicious-missing-comma): it joins prefixes
    NULL
};
// clang-format on

/* A plan that was saved for a GPU may have halves anywhere. Only the general family takes those. */
static bool has_stray_halves(const go_stage *stage)
{
    bool has = stage->out.type.dtype != stage->instr[stage->n_instrs - 1].dtype;
    const int first = go_is_contraction(stage->anchor) ? stage->n_anchor_operands : 0;
    for (int i = first; i < stage->n_operands && !has; i++)
        has =
            go_dtype_is_half(stage->operand[i].type.dtype) && go_stage_reads_as(stage, i) == GO_F32;
    return has;
}

static void ask_families(go_cpu_query query, const go_kernel *body)
{
    int n_offered = 0;
    query.n_offered = &n_offered;
    bool stray = false, decodes = false;
    for (int s = 0; s < body->n_stages; s++) {
        stray |= has_stray_halves(body->stage[s]);
        decodes |= go_stage_decodes(body->stage[s]);
    }
    if (go_is_joint(body)) {
        query.family = 0;
        while (go_cpu_families[query.family] != &go_cpu_joint_family)
            query.family++;
        go_cpu_joint_family.offer(&query, body);
        return;
    }
    if (query.request->like && query.request->like->algorithm[0].id > 0 && !stray) {
        query.family = query.request->like->algorithm[0].id;
        if (!decodes || go_cpu_families[query.family]->decodes)
            go_cpu_families[query.family]->offer(&query, body);
        if (n_offered)
            return;
    }
    for (query.family = stray ? 0 : go_cpu_n_families - 1; query.family >= 0; query.family--)
        if (!decodes || go_cpu_families[query.family]->decodes)
            go_cpu_families[query.family]->offer(&query, body);
}

/* Families are shown a body with sole phases, and what they offer is for the body as it came. */
typedef struct relay {
    go_request request;
    const go_cpu_query *query;
    const go_kernel *body;
} relay;

static void pass_on(const go_cpu_query *inner, const go_kernel *kernel, const go_cpu_work *work)
{
    const relay *r = (const relay *)inner->request;
    go_kernel restored = *kernel;
    memcpy(restored.stage, r->body->stage, sizeof restored.stage);
    if (r->query->take)
        r->query->take(r->query, &restored, work);
    else
        r->query->request->accept(r->query->request, &restored);
}

void go_cpu_offer_all(go_cpu_query query, const go_kernel *body)
{
    go_phase phase[GO_MAX_STAGES];
    go_kernel shown = *body;
    for (int s = 0; s < body->n_stages; s++)
        if (go_sole_phase_of(body->stage[s], &phase[s]))
            shown.stage[s] = &phase[s].stage;
    if (memcmp(shown.stage, body->stage, sizeof shown.stage) == 0) {
        ask_families(query, body);
        return;
    }
    const relay r = { *query.request, &query, body };
    ask_families((go_cpu_query){ &r.request, query.machine, .take = pass_on }, &shown);
}

static void offer(const go_request *request, const go_kernel *body)
{
    go_cpu_offer_all((go_cpu_query){ request, &go_cpu_state_of(request->target)->machine }, body);
}

static const char *faster_arithmetic(const go_kernel *kernel)
{
    (void)kernel;
    return "more cores";
}

static const char *math_name(const go_kernel *kernel)
{
    for (int s = 0; s < kernel->n_stages; s++)
        if (kernel->algorithm[s].epsilon > 0)
            return "bfloat16";
    return NULL;
}

const go_backend go_cpu_backend = {
    .name = "cpu",
    .fuses = go_cpu_fuses,
    .offer = offer,
    .algorithms = algorithms,
    .decodes = true,
    .recurs = true,
    .confines_outliers = true,
    .new_weights = go_cpu_new_weights,
    .compile = go_cpu_compile,
    .new_runner = go_cpu_new_runner,
    .run = go_cpu_run_steps,
    .read_arena = go_cpu_read_arena,
    .write_arena = go_cpu_write_arena,
    .files_of = go_cpu_files_of,
    .devices = &go_cpu_devices,
    .uses_threads = true,
    .gains_from_pieces = true,
    .joins = go_cpu_joins,
    .compile_like = go_cpu_compile_like,
    .save_packed = go_cpu_packed_file_save,
    .open_packed = go_cpu_packed_file_open,
    .math_name = math_name,
    .faster_arithmetic = faster_arithmetic,
};
