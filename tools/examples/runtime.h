/* A small runtime with naive float32 kernels of its own, which has graphopt plan for them. */
#ifndef EXAMPLES_RUNTIME_H
#define EXAMPLES_RUNTIME_H

#include <graphopt.h>

/* What the runtime says that its kernels cost, in nanoseconds. */
typedef struct runtime_costs {
    double launch, element;
    double channels_first_multiply, channels_last_multiply; /* In a convolution. */
    double matmul_multiply;
} runtime_costs;

extern const runtime_costs runtime_usual_costs;

/* For graphopt_plan_for_backend(). It borrows `costs`. */
graphopt_backend runtime_backend(const runtime_costs *costs);

/* Runs a plan that was made for that backend. Returns false if memory runs out. */
bool runtime_run(graphopt_plan *plan, float *const *inputs, float *const *outputs);

#endif
