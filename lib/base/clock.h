/* The clock for measurements. Nothing that decides a plan may read it. */
#ifndef GO_BASE_CLOCK_H
#define GO_BASE_CLOCK_H

#include <time.h>

static inline double go_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

/* Right to a few milliseconds, and several times as quick to read. */
static inline double go_coarse_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

#endif
