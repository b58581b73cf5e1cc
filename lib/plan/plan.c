#include "plan/plan.h"

#include <string.h>

#include "base/file.h"

void go_plan_check_files(const go_plan *plan)
{
    go_arena *scratch = go_arena_new();
    go_mappings files = { 0 };
    for (go_id id = 0; plan->constants && id < plan->constants->nodes.count; id++)
        if (go_node_of(plan->constants, id)->mapped)
            go_mappings_add(scratch, &files, go_node_of(plan->constants, id)->data);
    go_mappings_check(files);
    go_arena_free(scratch);
}

uint64_t go_weight_form(const go_node *weight, const go_algorithm *algorithm)
{
    const char *name = algorithm->changes_rounding ? algorithm->name : "";
    return go_hash(weight->fingerprint, name, strlen(name));
}
