#include "onnx/tiny.h"

#include <math.h>

const go_tiny *go_tiny_of(go_dtype dtype)
{
    static const go_tiny types[GO_LAST_TINY - GO_FIRST_TINY + 1] = {
        { 8, GO_TINY_LAST_NAN, -448, 448, 3, 7 },        /* float8e4m3fn */
        { 8, GO_TINY_ONE_ZERO, -240, 240, 3, 8 },        /* float8e4m3fnuz */
        { 8, GO_TINY_IEEE, -57344, 57344, 2, 15 },       /* float8e5m2 */
        { 8, GO_TINY_ONE_ZERO, -57344, 57344, 2, 16 },   /* float8e5m2fnuz */
        { 4, GO_TINY_UNSIGNED, 0, 15 },                  /* uint4 */
        { 4, GO_TINY_SIGNED, -8, 7 },                    /* int4 */
        { 4, GO_TINY_FINITE, -6, 6, 1, 1 },              /* float4e2m1 */
        { 8, GO_TINY_POWER, 0x1p-127, 0x1p127, 0, 127 }, /* float8e8m0 */
        { 2, GO_TINY_UNSIGNED, 0, 3 },                   /* uint2 */
        { 2, GO_TINY_SIGNED, -2, 1 },                    /* int2 */
        { 6, GO_TINY_FINITE, -7.5, 7.5, 3, 1 },          /* float6e2m3 */
        { 6, GO_TINY_FINITE, -28, 28, 2, 3 },            /* float6e3m2 */
    };
    const int number = (int)dtype;
    return number >= GO_FIRST_TINY && number <= GO_LAST_TINY ? &types[number - GO_FIRST_TINY]
                                                             : NULL;
}

float go_tiny_number(const go_tiny *type, int code)
{
    const int sign = 1 << (type->bits - 1), one = 1 << type->fraction_bits;
    if (type->kind == GO_TINY_UNSIGNED || type->kind == GO_TINY_SIGNED)
        return (float)(type->kind == GO_TINY_SIGNED ? (code ^ sign) - sign : code);
    if (type->kind == GO_TINY_POWER)
        return code == 255 ? NAN : ldexpf(1, code - type->bias);
    if (type->kind == GO_TINY_ONE_ZERO && code == sign)
        return NAN;
    const int exponent = code % sign / one, fraction = code % one;
    float size = ldexpf((float)(exponent ? one + fraction : fraction),
                        (exponent ? exponent : 1) - type->bias - type->fraction_bits);
    if (size > type->highest)
        size = type->kind == GO_TINY_IEEE && !fraction ? INFINITY : NAN;
    return code & sign ? -size : size;
}
