/* Small arithmetic. Sizes that come from a file go through the checked functions. */
#ifndef GO_BASE_NUMBER_H
#define GO_BASE_NUMBER_H

#include "base/error.h"

static inline int64_t go_checked_add(int64_t a, int64_t b)
{
    int64_t sum;
    GO_REQUIRE(!__builtin_add_overflow(a, b, &sum), "a size overflows 64 bits");
    return sum;
}

static inline int64_t go_checked_mul(int64_t a, int64_t b)
{
    int64_t product;
    GO_REQUIRE(!__builtin_mul_overflow(a, b, &product), "a size overflows 64 bits");
    return product;
}

static inline int64_t go_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t go_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t go_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

static inline int64_t go_round_up(int64_t a, int64_t b)
{
    return go_ceil_div(a, b) * b;
}

/* The next of a seeded sequence of 64 random bits (SplitMix64). */
static inline uint64_t go_random(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

#endif
