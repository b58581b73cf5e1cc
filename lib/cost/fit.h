/* Fitting a cost model's coefficients to measured times, and summing up noisy times. */
#ifndef GO_COST_FIT_H
#define GO_COST_FIT_H

#include "base/arena.h"

/* The value that `fraction` of the others lie below, interpolated. Sorts them. count >= 1. */
double go_quantile(double *values, int count, double fraction);

typedef struct go_coefficient {
    double *value; /* Positive. It holds the guess at first. */
    double doubt;  /* The guess's likely error, as a natural logarithm. */
    double most;
} go_coefficient;

typedef struct go_fit {
    const go_coefficient *coefficients;
    int n_coefficients, n_samples;
    const double *measured;
    const double *weights;                           /* 1 for a sample of the usual importance. */
    double (*predict)(const void *user, int sample); /* From the coefficients as they stand. */
    const void *user;
} go_fit;

/* Moves the coefficients to where relative errors are least. A wild sample has little pull, and a
 * coefficient that the samples say little about stays near its guess. Returns the median error. */
double go_fit_coefficients(const go_fit *fit);

#endif
