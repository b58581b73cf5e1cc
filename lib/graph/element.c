#include "graph/element.h"

#include <math.h>
#include <string.h>

enum { HALF_SIGN = 0x8000, DOUBLE_FRACTION_BITS = 52, DOUBLE_BIAS = 1023 };

uint16_t go_half_from_real(go_dtype dtype, double value)
{
    const int fraction_bits = dtype == GO_F16 ? 10 : 7, bias = dtype == GO_F16 ? 15 : 127;
    const uint64_t infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint64_t sign = bits >> 48 & HALF_SIGN;
    if (isnan(value))
        return (uint16_t)(sign | infinity | UINT64_C(1) << (fraction_bits - 1));
    const int exponent = (int)(bits >> DOUBLE_FRACTION_BITS & 0x7ff) - DOUBLE_BIAS + bias;
    const int dropped = DOUBLE_FRACTION_BITS - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > DOUBLE_FRACTION_BITS + 1)
        return (uint16_t)sign;
    const uint64_t one = UINT64_C(1) << DOUBLE_FRACTION_BITS, exact = (bits & (one - 1)) | one;
    const uint64_t rounded =
        (exact + (UINT64_C(1) << (dropped - 1)) - 1 + (exact >> dropped & 1)) >> dropped;
    /* The leading one carries into the exponent. */
    const uint64_t half = rounded + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << fraction_bits);
    return (uint16_t)(sign | (half < infinity ? half : infinity));
}

double go_half_to_real(go_dtype dtype, uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    if (dtype == GO_F16) {
        const uint32_t exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
        if (!exponent)
            return (bits & HALF_SIGN ? -0x1p-24 : 0x1p-24) * fraction;
        wide = (wide & 0x80000000U) | (exponent == 0x1f ? 0xff : exponent + 127 - 15) << 23 |
               fraction << 13;
    }
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

static int64_t truncated(double x)
{
    return isnan(x) ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

static uint64_t truncated_unsigned(double x)
{
    return x >= 0x1p64 ? UINT64_MAX : x >= 0x1p63 ? (uint64_t)x : (uint64_t)truncated(x);
}

#define LOAD(dtype, stored, expression)                                                            \
    case dtype:                                                                                    \
        for (int64_t i = 0; i < count; i++) {                                                      \
            stored x;                                                                              \
            memcpy(&x, data + (first + i * stride) * (int64_t)sizeof x, sizeof x);                 \
            to[i] = (expression);                                                                  \
        }                                                                                          \
        break

#define LOAD_INTEGERS(wide)                                                                        \
    LOAD(GO_BOOL, uint8_t, x != 0);                                                                \
    LOAD(GO_U8, uint8_t, x);                                                                       \
    LOAD(GO_I8, uint8_t, x < 128 ? x : x - 256);                                                   \
    LOAD(GO_U16, uint16_t, x);                                                                     \
    LOAD(GO_I16, int16_t, x);                                                                      \
    LOAD(GO_U32, uint32_t, x);                                                                     \
    LOAD(GO_I32, int32_t, x);                                                                      \
    LOAD(GO_U64, uint64_t, (wide)x);                                                               \
    LOAD(GO_I64, int64_t, (wide)x)

static _Noreturn void unsupported(const go_tensor *tensor)
{
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "cannot compute in %s", go_dtype_name(tensor->type.dtype));
}

void go_load_reals(const go_tensor *from, int64_t first, int64_t stride, int64_t count, double *to)
{
    const char *data = from->data;
    switch (from->type.dtype) {
        LOAD(GO_F32, float, x);
        LOAD(GO_F64, double, x);
        LOAD(GO_F16, uint16_t, go_half_to_real(GO_F16, x));
        LOAD(GO_BF16, uint16_t, go_half_to_real(GO_BF16, x));
        LOAD_INTEGERS(double);
    default:
        unsupported(from);
    }
}

void go_load_ints(const go_tensor *from, int64_t first, int64_t stride, int64_t count, int64_t *to)
{
    const char *data = from->data;
    switch (from->type.dtype) {
        LOAD(GO_F32, float, truncated(x));
        LOAD(GO_F64, double, truncated(x));
        LOAD(GO_F16, uint16_t, truncated(go_half_to_real(GO_F16, x)));
        LOAD(GO_BF16, uint16_t, truncated(go_half_to_real(GO_BF16, x)));
        LOAD_INTEGERS(int64_t);
    default:
        unsupported(from);
    }
}

#define STORE(stored, expression)                                                                  \
    for (int64_t i = 0; i < count; i++) {                                                          \
        const stored y = (stored)(expression);                                                     \
        memcpy((char *)to->data + (first + i) * (int64_t)sizeof y, &y, sizeof y);                  \
    }                                                                                              \
    break

/* `integer` is from[i] as an integer. */
#define STORE_ANY(integer)                                                                         \
    switch (to->type.dtype) {                                                                      \
    case GO_F32:                                                                                   \
        STORE(float, from[i]);                                                                     \
    case GO_F64:                                                                                   \
        STORE(double, from[i]);                                                                    \
    case GO_F16:                                                                                   \
    case GO_BF16:                                                                                  \
        STORE(uint16_t, go_half_from_real(to->type.dtype, (double)from[i]));                       \
    case GO_BOOL:                                                                                  \
        STORE(uint8_t, from[i] != 0);                                                              \
    case GO_U8:                                                                                    \
    case GO_I8:                                                                                    \
        STORE(uint8_t, integer);                                                                   \
    case GO_U16:                                                                                   \
    case GO_I16:                                                                                   \
        STORE(uint16_t, integer);                                                                  \
    case GO_U32:                                                                                   \
    case GO_I32:                                                                                   \
        STORE(uint32_t, integer);                                                                  \
    case GO_U64:                                                                                   \
    case GO_I64:                                                                                   \
        STORE(uint64_t, integer);                                                                  \
    default:                                                                                       \
        unsupported(to);                                                                           \
    }

void go_store_reals(go_tensor *to, int64_t first, int64_t count, const double *from)
{
    const bool wide = to->type.dtype == GO_U64;
    STORE_ANY(wide ? truncated_unsigned(from[i]) : (uint64_t)truncated(from[i]))
}

void go_store_ints(go_tensor *to, int64_t first, int64_t count, const int64_t *from)
{
    STORE_ANY(from[i])
}
