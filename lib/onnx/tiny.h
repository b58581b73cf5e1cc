/* The tiny types: floats of up to 8 bits, and integers of fewer. No primitive computes in them. */
#ifndef GO_ONNX_TINY_H
#define GO_ONNX_TINY_H

#include "graph/type.h"

/* The numbers are those of ONNX. */
enum { GO_FIRST_TINY = 17, GO_LAST_TINY = 28 };

typedef enum go_tiny_kind {
    GO_TINY_UNSIGNED,
    GO_TINY_SIGNED,
    GO_TINY_FINITE,   /* A float whose every code is a number. */
    GO_TINY_LAST_NAN, /* Its largest code of each sign is NaN. */
    GO_TINY_ONE_ZERO, /* What would be -0 is NaN. */
    GO_TINY_IEEE,     /* Its largest exponent is for infinities and NaN. */
    GO_TINY_POWER     /* An exponent alone, whose largest code is NaN. */
} go_tiny_kind;

/* A tensor's codes are one stream of bits, with the lowest first. */
typedef struct go_tiny {
    int bits;
    go_tiny_kind kind;
    double lowest, highest; /* Of its finite numbers. */
    int fraction_bits, bias;
} go_tiny;

const go_tiny *go_tiny_of(go_dtype dtype);           /* NULL for any other type. */
float go_tiny_number(const go_tiny *type, int code); /* It is exact. */

#endif
