/* Comparing a model's plan with the reference interpreter, and finding what is to blame. */
#ifndef GO_SESSION_CHECK_H
#define GO_SESSION_CHECK_H

#include "session/hostile.h"

/* Errors are as go_tensor_error() gives them. */
typedef struct go_verdict {
    bool agrees; /* Every output is within the tolerance; or, if `by_kernel`, every kernel. */
    /* The model quantises. One value that rounds the other way then changes all that follows, so
     * its outputs say little. */
    bool by_kernel;
    double tolerance;
    int n_outputs;
    const double *output_error;
    int n_kernels, n_compared; /* The kernels that ran, and those whose value could be compared. */
    double worst_kernel_error;
    /* Unless it agrees: the first kernel whose value is wrong, or NULL if none could be blamed...
     */
    const go_plan *plan;
    const go_step *bad_step;
    double bad_error;
    /* ...and the rule, fusion step or algorithm without which it agrees, or NULL. */
    const char *guilty;
    /* If `hostile.feeds` is set, all the above is about those and not the given ones. */
    go_hostile_result hostile;
} go_verdict;

/* Checks the plans that a session with these options would run. The result lies in `arena`. A
 * negative tolerance means 2e-4, or eight roundings of the coarsest type that a kernel stores or
 * multiplies in if that is more. If they agree, hostile values are tried in place of the feeds that
 * are `made_up`, which may be NULL. */
go_verdict go_check(go_arena *arena, const go_onnx_model *model, const go_tensor *feeds,
                    const bool *made_up, int n_feeds, const go_target *target,
                    const go_engine_options *options, double tolerance);

#endif
