/* Fitting coefficients, on samples whose truth is known. */
#include "cost/fit.h"

#include <math.h>

#include "base/number.h"
#include "support/test.h"

enum { N_SAMPLES = 200 };

typedef struct roofline {
    double a, b, share, unused;
    double x[N_SAMPLES], y[N_SAMPLES], measured[N_SAMPLES], weights[N_SAMPLES];
} roofline;

static double predict(const void *user, int i)
{
    const roofline *r = user;
    return fmax(r->a * r->x[i], r->b * r->y[i]) + r->share * fmin(r->a * r->x[i], r->b * r->y[i]);
}

static roofline *measured_with(go_arena *arena, double a, double b, double share)
{
    roofline *r = GO_COPY(arena, (&(roofline){ a, b, share }), 1);
    uint64_t seed = 1;
    for (int i = 0; i < N_SAMPLES; i++) {
        r->x[i] = exp((double)(go_random(&seed) % 400) / 100);
        r->y[i] = exp((double)(go_random(&seed) % 400) / 100);
        r->measured[i] = predict(r, i);
        r->weights[i] = 1;
    }
    return r;
}

static double fit(roofline *r)
{
    r->a = r->b = r->unused = 1;
    r->share = 0.5;
    const go_coefficient all[] = { { &r->a, 0.5, INFINITY },
                                   { &r->b, 0.5, INFINITY },
                                   { &r->share, 0.7, 1 },
                                   { &r->unused, 0.5, INFINITY } };
    return go_fit_coefficients(
        &(go_fit){ all, GO_COUNT(all), N_SAMPLES, r->measured, r->weights, predict, r });
}

GO_TEST(a_fit_finds_the_truth_and_leaves_an_unused_guess)
{
    roofline *r = measured_with(arena, 2.5, 0.6, 0.2);
    ck_assert_double_lt(fit(r), 0.005);
    ck_assert_double_eq_tol(r->a, 2.5, 0.02);
    ck_assert_double_eq_tol(r->b, 0.6, 0.02);
    ck_assert_double_eq_tol(r->share, 0.2, 0.02);
    ck_assert_double_eq(r->unused, 1);
}

GO_TEST(wild_samples_have_little_pull)
{
    roofline *r = measured_with(arena, 2.5, 0.6, 0.2);
    for (int k = 0; k < N_SAMPLES; k += 10)
        r->measured[k] *= 20;
    fit(r);
    ck_assert_double_eq_tol(r->a, 2.5, 0.05);
}

GO_TEST(samples_of_no_weight_have_none)
{
    roofline *r = measured_with(arena, 2.5, 0.6, 0.2);
    for (int k = N_SAMPLES / 3; k < N_SAMPLES; k++) {
        r->measured[k] *= 2;
        r->weights[k] = 0;
    }
    fit(r);
    ck_assert_double_eq_tol(r->a, 2.5, 0.05);
}

GO_TEST(a_coefficient_stops_at_its_bound)
{
    roofline *r = measured_with(arena, 1, 1, 1.8);
    fit(r);
    ck_assert_double_eq_tol(r->share, 1, 1e-9);
}

GO_TEST(quantiles_interpolate)
{
    double values[] = { 40, 10, 30, 20 };
    ck_assert_double_eq(go_quantile(values, 4, 0), 10);
    ck_assert_double_eq(go_quantile(values, 4, 0.5), 25);
    ck_assert_double_eq(go_quantile(values, 4, 1), 40);
    ck_assert_double_eq(go_quantile(values, 1, 0.25), 10);
}
