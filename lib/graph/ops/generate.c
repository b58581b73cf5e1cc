/* Counting, noise, and bits read as another type. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "graph/ops/family.h"

GO_INFER(iota)
{
    go_need_attrs(op, attrs, 1);
    GO_REQUIRE(in->dtype == GO_I64 && in->rank == 0, "iota: want an int64 scalar, got %s",
               go_type_text(dims, in).str);
    return (go_type){ GO_I64, 1, { attrs.at[0] } };
}

GO_REFERENCE(iota)
{
    uint64_t *numbers = out->data, next = (uint64_t)go_tensor_int(in, 0);
    for (int64_t i = 0; i < out->type.dim[0]; i++)
        numbers[i] = next++;
}

enum { NORMAL, REPEATS, SEED, FIRST_DIM };

GO_INFER(random)
{
    GO_REQUIRE(attrs.count >= FIRST_DIM && attrs.count <= FIRST_DIM + GO_MAX_RANK,
               "random: %d is a wrong number of attributes", attrs.count);
    GO_REQUIRE(in->dtype == GO_F32 || in->dtype == GO_F64, "random: cannot draw %s",
               go_dtype_name(in->dtype));
    go_type out = { in->dtype, attrs.count - FIRST_DIM };
    memcpy(out.dim, attrs.at + FIRST_DIM, (size_t)out.rank * sizeof *out.dim);
    return out;
}

/* In [0, 1), with so few bits that rounding to the result's type cannot give 1. */
static double uniform(uint64_t *state, int bits)
{
    return (double)(go_random(state) >> (64 - bits)) / (double)(UINT64_C(1) << bits);
}

GO_REFERENCE(random)
{
    static atomic_uint_fast64_t draws;
    uint64_t state = (uint64_t)attrs.at[SEED];
    if (!attrs.at[REPEATS]) {
        uint64_t serial = atomic_fetch_add(&draws, 1);
        state ^= go_random(&serial) ^ (uint64_t)go_now_ns();
    }
    state = go_random(&state);
    const int64_t count = go_type_count(&out->type);
    for (int64_t i = 0; i < count; i++) {
        double value = uniform(&state, out->type.dtype == GO_F32 ? 24 : 53);
        if (attrs.at[NORMAL]) /* Box and Muller. */
            value = sqrt(-2 * log(1 - uniform(&state, 53))) * cos(2 * M_PI * value);
        go_tensor_set_real(out, i, value);
    }
}

GO_INFER(bit_cast)
{
    go_need_attrs(op, attrs, 1);
    go_type out = *in;
    out.dtype = attrs.at[0] > 0 && attrs.at[0] <= GO_BF16 ? (go_dtype)attrs.at[0] : GO_NO_DTYPE;
    GO_REQUIRE(go_dtype_bytes(out.dtype) == go_dtype_bytes(in->dtype),
               "bit_cast: %s and %s differ in size", go_dtype_name(in->dtype),
               go_dtype_name(out.dtype));
    return out;
}

GO_REFERENCE(bit_cast)
{
    const size_t size_bytes = go_type_bytes(&out->type);
    uint8_t *bytes = memcpy(out->data, in->data, size_bytes);
    for (size_t i = 0; i < size_bytes && out->type.dtype == GO_BOOL; i++)
        bytes[i] = bytes[i] != 0;
}
