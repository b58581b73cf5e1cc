/* graphopt devices */
#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "command.h"
#include "report/format.h"

int command_devices(go_arena *arena, const options *given)
{
    go_cuda_findings found = { 0 };
    const char *cpu =
        go_format(arena, "%s, %s, %s", go_cpu_processor().str, go_isas[go_isa_chosen()].name,
                  go_count_text(go_cpu_default_threads(), "thread").str);
    GO_PUSH(arena, &found, (go_cuda_finding){ "cpu", true, true, cpu });
    const go_cuda_findings cuda = go_cuda_survey(arena);
    for (int i = 0; i < cuda.count; i++)
        GO_PUSH(arena, &found, cuda.at[i]);

    json_t *root = go_json_new(arena);
    json_t *devices = go_json_put(root, "devices", json_array());
    json_t *libraries = go_json_put(root, "libraries", json_array());
    go_grid grid = { arena, "lll" };
    for (int i = 0; i < found.count; i++) {
        const go_cuda_finding *finding = &found.at[i];
        json_t *entry = go_json_put(finding->is_device ? devices : libraries, NULL, json_object());
        go_json_put_string(entry, "name", finding->name);
        go_json_put(entry, "usable", json_boolean(finding->usable));
        go_json_put_string(entry, "detail", finding->detail);
        GO_GRID_ROW(&grid, finding->name, finding->usable ? "usable" : "not usable",
                    finding->detail);
    }
    go_text out = { .arena = arena };
    go_grid_print(&out, &grid, 0);
    json_t *targets = go_json_put(root, "targets", json_array());
    go_text_add(&out, "\nAny machine can plan for these, with --target:");
    for (const char *const *name = go_cuda_profile_names; *name; name++) {
        go_json_put_string(targets, NULL, *name);
        go_text_add(&out, " %s", *name);
    }
    go_text_add(&out, "\n");
    print(given->json ? go_json_text(arena, root) : go_text_string(&out));
    return 0;
}
