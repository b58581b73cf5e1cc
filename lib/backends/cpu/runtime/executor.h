/* Making a plan ready, and running it in one block of memory. */
#ifndef GO_CPU_RUNTIME_EXECUTOR_H
#define GO_CPU_RUNTIME_EXECUTOR_H

#include "backends/cpu/runtime/family.h"

/* A target's `user`. */
typedef struct go_cpu_state {
    go_cpu_machine machine; /* What is priced. */
    go_features features;   /* What is run. */
    struct go_cpu_packed_file *packed_file;
} go_cpu_state;

static inline go_cpu_state *go_cpu_state_of(const go_target *target)
{
    return target->user;
}

const go_cpu_worker *go_cpu_caller(go_runner *runner);

/* The executor's part of the backend's table. */
go_executable *go_cpu_compile(go_arena *arena, const go_target *target, const go_plan *plan,
                              go_weights *weights);
go_executable *go_cpu_compile_like(go_arena *arena, const go_target *target, const go_plan *plan,
                                   const go_executable *like);
go_runner *go_cpu_new_runner(go_arena *arena, const go_target *target, const go_lent_threads *lent);
void go_cpu_run_steps(go_runner *runner, const go_executable *executable, const void *const *inputs,
                      void *const *outputs, int first, int end, double *step_ns);
void go_cpu_read_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes, void *to);
void go_cpu_write_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes,
                        const void *from);
go_mappings go_cpu_files_of(const go_executable *executable);

#endif
