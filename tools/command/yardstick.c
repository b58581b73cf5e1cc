/* The fixed kernel that tells a slower machine from a slower plan. Baselines record its time, so a
 * change to it needs a new version of their format. */
#include <pthread.h>

#include "base/clock.h"
#include "base/number.h"
#include "timing.h"

/* A matrix that fits the second cache, and enough passes for about a millisecond. */
enum { SIDE = 256, PASSES = 96, SAMPLES = 3 };

typedef struct share {
    const float *matrix;
    float result;
    pthread_t thread;
    bool started;
} share;

static void *multiply(void *argument)
{
    share *work = argument;
    float sums[SIDE] = { 0 };
    for (int pass = 0; pass < PASSES; pass++)
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                sums[column] += work->matrix[row * SIDE + column] * (float)(row & 3);
    for (int column = 0; column < SIDE; column++)
        work->result += sums[column];
    return NULL;
}

static double time_once(share *shares, int threads)
{
    const double start_ns = go_now_ns();
    for (int i = 1; i < threads; i++)
        shares[i].started = pthread_create(&shares[i].thread, NULL, multiply, &shares[i]) == 0;
    multiply(&shares[0]);
    for (int i = 1; i < threads; i++) {
        if (shares[i].started)
            pthread_join(shares[i].thread, NULL);
        else
            multiply(&shares[i]);
    }
    return go_now_ns() - start_ns;
}

double time_yardstick(int threads)
{
    threads = (int)go_max(threads, 1);
    go_arena *scratch = go_arena_new();
    float *matrix = go_alloc_data(scratch, sizeof(float[SIDE][SIDE]));
    for (int i = 0; i < SIDE * SIDE; i++)
        matrix[i] = (float)(i % 7 - 3);
    share *shares = GO_NEW(scratch, share, threads);
    for (int i = 0; i < threads; i++)
        shares[i].matrix = matrix;
    double time_ns[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        time_ns[i] = time_once(shares, threads);
    go_arena_free(scratch);
    return quantile(time_ns, SAMPLES, 0.5);
}
