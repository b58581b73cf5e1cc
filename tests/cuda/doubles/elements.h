/* The element types that the doubles of the libraries read and write. */
#ifndef GO_TESTS_DOUBLES_ELEMENTS_H
#define GO_TESTS_DOUBLES_ELEMENTS_H

#include <math.h>

#include "cuda/doubles/double.h"

typedef enum element_type { UNKNOWN, FLOAT32, FLOAT16, BFLOAT16 } element_type;

static inline size_t bytes_of(element_type type)
{
    return type == FLOAT32 ? 4 : 2;
}

/* To the nearest, and to the even one of two. */
static inline float rounded(element_type type, float x)
{
    if (type == FLOAT32 || !isfinite(x))
        return x;
    const int digits = type == FLOAT16 ? 11 : 8, least = type == FLOAT16 ? -24 : -133;
    int exponent;
    frexpf(x, &exponent);
    const int unit = exponent - digits > least ? exponent - digits : least;
    const float y = ldexpf(nearbyintf(ldexpf(x, -unit)), unit);
    return type == FLOAT16 && fabsf(y) > 65504 ? copysignf(INFINITY, y) : y;
}

/* A finite float16 has the bits of the float32 that is 2^112 times smaller, but for 13 zeros. */
static inline float load(element_type type, const void *from, int64_t i)
{
    if (type == FLOAT32)
        return ((const float *)from)[i];
    const uint32_t half = ((const uint16_t *)from)[i];
    const uint32_t special = (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    const uint32_t bits =
        type == BFLOAT16 ? half << 16 : (half & 0x8000) << 16 | (half & 0x7fff) << 13 | special;
    float x;
    memcpy(&x, &bits, sizeof x);
    return type == FLOAT16 ? x * 0x1p112F : x;
}

static inline void store(element_type type, void *to, int64_t i, float x)
{
    x = isnan(x) ? NAN : rounded(type, x) * (type == FLOAT16 ? 0x1p-112F : 1);
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    if (type == FLOAT32)
        ((float *)to)[i] = x;
    else if (type == BFLOAT16)
        ((uint16_t *)to)[i] = (uint16_t)(bits >> 16);
    else
        ((uint16_t *)to)[i] = (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
}

#endif
