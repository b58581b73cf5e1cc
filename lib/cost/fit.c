#include "cost/fit.h"

#include <math.h>
#include <stdlib.h>

enum { SWEEPS = 40 };

/* The error that the model and the clock leave in a good sample. */
static const double noise = 0.06;

static int compare(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double go_quantile(double *values, int count, double fraction)
{
    qsort(values, (size_t)count, sizeof *values, compare);
    const double place = fraction * (count - 1);
    const int below = (int)place;
    return below + 1 < count ? values[below] + (place - below) * (values[below + 1] - values[below])
                             : values[below];
}

static double error_of(const go_fit *fit, int sample)
{
    return log(fit->predict(fit->user, sample) / fit->measured[sample]);
}

/* Quadratic for small errors, and linear for large. */
static double misfit(const go_fit *fit)
{
    double sum = 0;
    for (int i = 0; i < fit->n_samples; i++) {
        const double error = error_of(fit, i) / noise;
        sum += 2 * sqrt(1 + error * error);
    }
    return sum;
}

static double surprise(const go_coefficient *c, double guess)
{
    const double distance = log(*c->value / guess) / c->doubt;
    return distance * distance;
}

/* Tries a step either way, and keeps one that helps. A step that helps is followed by a longer. */
static void improve(const go_fit *fit, const go_coefficient *c, double guess, double *step,
                    double *current)
{
    const double before = *c->value, loss = *current + surprise(c, guess);
    for (int attempt = 0; attempt < 2; attempt++, *step = -*step) {
        *c->value = fmin(before * exp(*step), c->most);
        const double tried = misfit(fit);
        if (tried + surprise(c, guess) < loss) {
            *current = tried;
            *step *= 1.5;
            return;
        }
    }
    *c->value = before;
    *step = fabs(*step) > 0.004 ? *step / 2 : *step;
}

double go_fit_coefficients(const go_fit *fit)
{
    if (!fit->n_samples)
        return 0;
    go_arena *arena = go_arena_new();
    double *guess = GO_NEW(arena, double, fit->n_coefficients);
    double *step = GO_NEW(arena, double, fit->n_coefficients);
    for (int i = 0; i < fit->n_coefficients; i++) {
        guess[i] = *fit->coefficients[i].value;
        step[i] = fit->coefficients[i].doubt / 8;
    }
    double current = misfit(fit);
    for (int sweep = 0; sweep < SWEEPS; sweep++)
        for (int i = 0; i < fit->n_coefficients; i++)
            improve(fit, &fit->coefficients[i], guess[i], &step[i], &current);

    double *errors = GO_NEW(arena, double, fit->n_samples);
    for (int i = 0; i < fit->n_samples; i++)
        errors[i] = fabs(expm1(error_of(fit, i)));
    const double median = go_quantile(errors, fit->n_samples, 0.5);
    go_arena_free(arena);
    return median;
}
