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
    if (algorithm->form)
        return go_hash(weight->fingerprint, &algorithm->form, sizeof algorithm->form);
    const char *name = algorithm->changes_rounding ? algorithm->name : "";
    return go_hash(weight->fingerprint, name, strlen(name));
}

int go_step_results(const go_step *step)
{
    return step->kernel.n_stages - go_first_stored(&step->kernel);
}

go_id go_step_value(const go_step *step, int result)
{
    return result ? step->further[result - 1].value : step->value;
}

go_operand go_step_whole(const go_step *step, int result)
{
    if (!result || step->whole.buffer < 0)
        return step->whole;
    const go_result *made = &step->further[result - 1];
    const go_operand *out = &step->kernel.stage[result]->out;
    go_operand whole = { out->buffer, false, made->type,
                         go_access_dense(&made->type, made->order) };
    whole.access.offset = out->access.offset;
    return whole;
}
