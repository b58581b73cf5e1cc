/* A softmax in a stage's program, where it is spelled out in primitives. Each function looks at
 * instruction `i`, and those that give an instruction give -1 if it is not of their form. */
#ifndef GO_PLAN_SOFTMAX_H
#define GO_PLAN_SOFTMAX_H

#include "plan/kernel.h"

/* The x of exp(x - max x). */
int go_shifted_exp_of(const go_stage *stage, int i);

/* The p of where(isnan(p), c, p), with a constant c. Exported attention so replaces the NaNs of a
 * row that has nothing to attend to. */
int go_nan_replaced_in(const go_stage *stage, int i);

typedef struct go_softmax {
    int logit;        /* The instruction whose softmax is taken. */
    bool nan_is_zero; /* Its NaNs are replaced by 0. */
} go_softmax;

/* Whether it is a whole softmax in float32. */
bool go_softmax_at(const go_stage *stage, int i, go_softmax *softmax);

#endif
