/* The CPU backend's table, and its families. */
#include "backends/cpu/cpu.h"
#include "backends/cpu/gemm/direct.h"
#include "backends/cpu/gemm/micro/table.h"
#include "backends/cpu/program/lower.h"
#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/packed_file.h"
#include "backends/cpu/runtime/weights.h"

extern const go_cpu_family go_cpu_general_family;
extern const go_cpu_family go_cpu_copy_family;
extern const go_cpu_family go_cpu_map_family;
extern const go_cpu_family go_cpu_window_family;
extern const go_cpu_family go_cpu_indexed_family;
extern const go_cpu_family go_cpu_winograd_family;
extern const go_cpu_family go_cpu_transposed_family;
extern const go_cpu_family go_cpu_chain_family;
extern const go_cpu_family go_cpu_winograd_1d_family;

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
    "few-rows",
    "winograd-1d",
    GO_MICROS(MICRO_NAMES)
    NULL
};
// clang-format on

void go_cpu_offer_all(go_cpu_query query, const go_kernel *body)
{
    int n_offered = 0;
    query.n_offered = &n_offered;
    /* A plan that was saved for a GPU may have encoded values. Only the general family takes them.
     */
    bool encoded = false;
    for (int s = 0; s < body->n_stages; s++)
        encoded |= go_stage_is_encoded(body->stage[s]);
    for (query.family = encoded ? 0 : go_cpu_n_families - 1; query.family >= 0; query.family--)
        go_cpu_families[query.family]->offer(&query, body);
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

const go_backend go_cpu_backend = {
    .name = "cpu",
    .fuses = go_cpu_fuses,
    .offer = offer,
    .algorithms = algorithms,
    .confines_outliers = true,
    .new_weights = go_cpu_new_weights,
    .compile = go_cpu_compile,
    .new_runner = go_cpu_new_runner,
    .run = go_cpu_run_steps,
    .read_arena = go_cpu_read_arena,
    .files_of = go_cpu_files_of,
    .devices = &go_cpu_devices,
    .uses_threads = true,
    .gains_from_pieces = true,
    .save_packed = go_cpu_packed_file_save,
    .open_packed = go_cpu_packed_file_open,
    .faster_arithmetic = faster_arithmetic,
};
