/* What a CPU target holds, and what the parts of the backend's table share. */
#ifndef GO_CPU_MACHINE_H
#define GO_CPU_MACHINE_H

#include "backends/cpu/family.h"

/* A target's `user`. */
typedef struct go_cpu_state {
    go_cpu_machine machine; /* What is priced. */
    go_isa isa;             /* What is run. */
    struct go_cpu_packed_file *packed_file;
} go_cpu_state;

static inline go_cpu_state *go_cpu_state_of(const go_target *target)
{
    return target->user;
}

/* A typical machine, whose terms take `cycle_ns` for each cycle of their guess. */
go_cpu_machine go_cpu_typical_machine(go_isa isa, int threads, double cycle_ns);

/* An estimated profile that holds the machine's numbers. */
go_profile *go_cpu_profile_of(go_arena *arena, const go_cpu_machine *machine,
                              const char *processor);

/* The size of one of this processor's data caches, or 0 if the system does not say. */
double go_cpu_cache_bytes(go_cpu_level level);

/* The quota in the text of a cgroup's cpu.max, in cores, rounded up; 0 for none. */
int go_cpu_parse_quota(const char *text);

/* What a run reads between two uses of one weight. */
size_t go_cpu_model_bytes(const go_request *request);

go_price go_cpu_price(const go_cpu_machine *machine, const go_cpu_work *work, size_t model_bytes);

/* Asks every family about `body`. */
void go_cpu_offer_all(go_cpu_query query, const go_kernel *body);

/* Memory that starts on a page; where it is large, in huge pages if the system allows. */
void *go_cpu_huge_memory(go_arena *arena, size_t size_bytes);

const go_cpu_worker *go_cpu_caller(go_runner *runner);

/* The executor's part of the backend's table. */
go_executable *go_cpu_compile(go_arena *arena, const go_target *target, const go_plan *plan,
                              go_weights *weights);
go_runner *go_cpu_new_runner(go_arena *arena, const go_target *target, const go_lent_threads *lent);
void go_cpu_run_steps(go_runner *runner, const go_executable *executable, const void *const *inputs,
                      void *const *outputs, int first, int end, double *step_ns);
void go_cpu_read_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes, void *to);
go_mappings go_cpu_files_of(const go_executable *executable);

#endif
