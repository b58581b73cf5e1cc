/* What a kernel's work is counted in, and how a family offers it at a price. */
#ifndef GO_CPU_COST_PRICE_H
#define GO_CPU_COST_PRICE_H

#include "backends/cpu/cost/machine.h"
#include "base/number.h"
#include "plan/backend.h"

/* What one launch does, summed over all its threads. */
typedef struct go_cpu_work {
    double count[GO_N_TERMS];
    double weight_bytes;              /* As packed. Each is fetched once, from wherever it rests. */
    double read_bytes, written_bytes; /* Activations, likewise. */
    double reread_bytes[GO_N_LEVELS]; /* Further traffic, by the level that serves it. */
    /* The equal tasks that the work is cut into, for thread waves. 0 or 1 uses one thread. */
    int64_t n_tasks;
    int n_barriers;       /* Calls of go_cpu_parallel() after the first. */
    double multiply_adds; /* The micro-kernels' vectors, whichever terms they are counted in. */
    double flops;         /* For reports, as the plain algorithm would count them. */
} go_cpu_work;

typedef struct go_cpu_query go_cpu_query;
struct go_cpu_query {
    const go_request *request;
    const go_cpu_machine *machine;
    int family;
    int *n_offered; /* By all families so far, for this body. */
    /* If set, takes each offer in place of request->accept. */
    void (*take)(const go_cpu_query *query, const go_kernel *kernel, const go_cpu_work *work);
};

/* Prices `kernel` from `work`, and offers it. The family has set each stage's algorithm, and
 * scratch_bytes. algorithm[0].id is overwritten with the family's number. */
void go_cpu_accept(const go_cpu_query *query, go_kernel *kernel, const go_cpu_work *work);

/* What go_cpu_accept() would charge, for a family that offers only the best of many tilings. */
double go_cpu_cost_ns(const go_cpu_query *query, const go_cpu_work *work);

/* The time of the work's terms on one thread, with no traffic. */
double go_cpu_arithmetic_ns(const go_cpu_machine *machine, const go_cpu_work *work);

/* Adds the footprints of a stage's operands and result, but for those handed on, and its flops. */
void go_cpu_count_stage(go_cpu_work *work, const go_stage *stage);

/* The nearest level that holds `bytes` for each thread. */
go_cpu_level go_cpu_level_of(const go_cpu_machine *machine, double bytes);

/* Offers a body with `algorithm` for each stage, cut into as many tasks as suit, up to
 * `most_tasks`. That number goes in param[0]. The stages' bytes and flops are added to `work`. */
void go_cpu_accept_split(const go_cpu_query *query, const go_kernel *body, go_algorithm algorithm,
                         go_cpu_work *work, int64_t most_tasks);

/* What a run reads between two uses of one weight. */
size_t go_cpu_model_bytes(const go_request *request);

go_price go_cpu_price(const go_cpu_machine *machine, const go_cpu_work *work, size_t model_bytes);

#endif
