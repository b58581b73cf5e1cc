/* Judging each kernel of a plan by itself, on the inputs that the reference interpreter has. */
#ifndef GO_SESSION_JUDGE_H
#define GO_SESSION_JUDGE_H

#include "session/engine.h"

/* It may gather several plans. Start with the first three members. */
typedef struct go_judgement {
    const go_backend *backend;
    double tolerance;
    bool raises_tolerance; /* To eight roundings of the coarsest type that a kernel has. */
    bool quantises;        /* Some kernel rounds to whole numbers. */
    int n_kernels, n_compared;
    double worst_error;
    /* The first kernel that is off by more than the tolerance, or NULL. */
    const go_plan *plan;
    const go_step *bad_step;
    double bad_error;
} go_judgement;

/* Runs a part that has kept its graph, one kernel at a time. Each result is compared, and then
 * replaced by the reference's; so that is what the outputs hold afterwards. Returns those of the
 * last piece as the reference computes them, in `arena`. */
const go_tensor *go_judge_kernels(go_arena *arena, go_judgement *judgement,
                                  const go_compiled *compiled, go_runner *runner,
                                  const void *const *inputs, void *const *outputs);

#endif
