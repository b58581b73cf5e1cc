/* Damage that a checksum does not hide, for the tests and the fuzzer of plan files. */
#ifndef GO_TESTS_SEALED_H
#define GO_TESTS_SEALED_H

#include <string.h>

#include "backends/cpu/cpu.h"
#include "plan/file_format.h"
#include "plan/range.h"
#include "session/declared.h"

/* A copy with the length and the checksum that its bytes call for. */
static inline go_bytes go_test_seal(go_arena *arena, go_bytes file)
{
    uint8_t *copy = go_copy(arena, file.at, file.size);
    if (file.size >= sizeof(go_plan_header) + sizeof(uint64_t)) {
        const uint64_t size = file.size;
        memcpy(copy + offsetof(go_plan_header, file_bytes), &size, sizeof size);
        const uint64_t sum = go_summed_sum((go_bytes){ copy, file.size });
        memcpy(copy + file.size - sizeof sum, &sum, sizeof sum);
    }
    return (go_bytes){ copy, file.size };
}

/* Runs a bound plan on seeded inputs, and returns its outputs. */
static inline go_tensor *go_test_run_plan(go_arena *arena, const go_plan *plan,
                                          const go_target *target)
{
    const go_backend *backend = target->backend;
    const void **inputs = GO_NEW(arena, const void *, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        go_tensor input = go_tensor_new(arena, &plan->inputs.at[i]);
        go_tensor_randomise(&input, (uint64_t)i);
        inputs[i] = input.data;
    }
    go_tensor *results = GO_NEW(arena, go_tensor, plan->outputs.count);
    void **outputs = GO_NEW(arena, void *, plan->outputs.count);
    for (int i = 0; i < plan->outputs.count; i++) {
        results[i] = go_tensor_new(arena, &plan->outputs.at[i]);
        outputs[i] = results[i].data;
    }
    const go_executable *executable =
        backend->compile(arena, target, plan, backend->new_weights(arena, target));
    backend->run(backend->new_runner(arena, target, NULL), executable, inputs, outputs, 0,
                 plan->steps.count, NULL);
    return results;
}

/* Whatever the bytes are, this returns or calls go_fail(). A valid plan may take any time, so only
 * a short one is run. */
static inline void go_test_read_and_run(go_arena *arena, go_bytes file)
{
    const go_target target = go_cpu_target(arena, NULL, 1);
    const go_plan *read = go_plan_read(arena, go_test_seal(arena, file), false)->plan;
    const go_plan *plan = go_plan_bind(arena, read, &target);
    if (plan->range) {
        go_type *inputs = GO_COPY(arena, plan->inputs.at, plan->inputs.count);
        for (int i = 0; i < plan->inputs.count; i++)
            for (int axis = 0; axis < inputs[i].rank; axis++)
                inputs[i].dim[axis] += !go_dim_known(plan->range->inputs[i].dim[axis]);
        plan = go_plan_for_inputs(arena, plan, inputs, &target);
    }
    if (plan->predicted_ns < 1e7)
        go_test_run_plan(arena, plan, &target);
}

#endif
