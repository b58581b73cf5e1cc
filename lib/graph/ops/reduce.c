/* Reductions. Over no elements, a sum is 0, a product 1, a mean NaN, and a maximum or minimum the
 * far end of the type's range. */
#include <math.h>

#include "graph/ops/family.h"

GO_INFER(reduce)
{
    go_need_attrs(op, attrs, 1);
    GO_REQUIRE(!((uint64_t)attrs.at[0] >> in->rank), "%s: an axis is out of range for %s",
               go_ops[op].name, go_type_text(dims, in).str);
    go_type out = *in;
    for (int i = 0; i < out.rank; i++)
        out.dim[i] = attrs.at[0] >> i & 1 ? 1 : out.dim[i];
    return out;
}

/* Folds `count` elements into accumulators that lie `step` apart. */
static void fold_reals(go_op op, double *into, int64_t step, const double *x, int64_t count)
{
    for (int64_t i = 0; i < count; i++, into += step)
        if (op == GO_OP_REDUCE_SUM || op == GO_OP_REDUCE_MEAN)
            *into += x[i];
        else if (op == GO_OP_REDUCE_PROD)
            *into *= x[i];
        else if (isnan(x[i]) || (op == GO_OP_REDUCE_MAX ? x[i] > *into : x[i] < *into))
            *into = x[i];
}

static void reduce_reals(go_arena *arena, go_op op, const go_tensor *in, go_walk walk,
                         go_tensor *out)
{
    const int64_t count = go_type_count(&out->type);
    double *result = GO_NEW(arena, double, count), block[GO_BLOCK];
    for (int64_t i = 0; i < count; i++)
        result[i] = op == GO_OP_REDUCE_MAX   ? -INFINITY
                    : op == GO_OP_REDUCE_MIN ? INFINITY
                                             : (double)(op == GO_OP_REDUCE_PROD);
    for (; walk.done < walk.total; go_walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i += GO_BLOCK) {
            const int64_t n = go_min(GO_BLOCK, walk.length - i);
            go_load_reals(in, walk.done + i, 1, n, block);
            fold_reals(op, result + walk.at[0] + i * walk.step[0], walk.step[0], block, n);
        }
    for (int64_t i = 0; op == GO_OP_REDUCE_MEAN && i < count; i++)
        result[i] /= (double)walk.total / (double)count;
    go_store_reals(out, 0, count, result);
}

static uint64_t first_integer(go_op op, go_dtype dtype)
{
    const int bits = dtype == GO_BOOL ? 1 : 8 * (int)go_dtype_bytes(dtype);
    const uint64_t largest = UINT64_MAX >> (64 - bits + go_dtype_is_signed(dtype));
    if (op == GO_OP_REDUCE_MAX)
        return go_dtype_is_signed(dtype) ? ~largest : 0;
    return op == GO_OP_REDUCE_MIN ? largest : op == GO_OP_REDUCE_PROD;
}

static void fold_integers(go_op op, uint64_t sign, uint64_t *into, int64_t step, const uint64_t *x,
                          int64_t count)
{
    for (int64_t i = 0; i < count; i++, into += step)
        if (op == GO_OP_REDUCE_SUM || op == GO_OP_REDUCE_MEAN)
            *into += x[i];
        else if (op == GO_OP_REDUCE_PROD)
            *into *= x[i];
        else if (((x[i] ^ sign) > (*into ^ sign)) == (op == GO_OP_REDUCE_MAX))
            *into = x[i];
}

static void reduce_integers(go_arena *arena, go_op op, const go_tensor *in, go_walk walk,
                            go_tensor *out)
{
    const int64_t count = go_type_count(&out->type);
    const uint64_t sign = (uint64_t)go_dtype_is_signed(in->type.dtype) << 63;
    uint64_t *result = GO_NEW(arena, uint64_t, count), block[GO_BLOCK];
    for (int64_t i = 0; i < count; i++)
        result[i] = first_integer(op, in->type.dtype);
    for (; walk.done < walk.total; go_walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i += GO_BLOCK) {
            const int64_t n = go_min(GO_BLOCK, walk.length - i);
            go_load_ints(in, walk.done + i, 1, n, (int64_t *)block);
            fold_integers(op, sign, result + walk.at[0] + i * walk.step[0], walk.step[0], block, n);
        }
    for (int64_t i = 0; op == GO_OP_REDUCE_MEAN && walk.total && i < count; i++) {
        const int64_t terms = walk.total / count;
        result[i] = sign ? (uint64_t)((int64_t)result[i] / terms) : result[i] / (uint64_t)terms;
    }
    go_store_ints(out, 0, count, (const int64_t *)result);
}

GO_REFERENCE(reduce)
{
    go_arena *arena = go_arena_new();
    const go_strided target = go_strided_broadcast(&out->type, &in->type);
    if (go_dtype_is_float(in->type.dtype))
        reduce_reals(arena, op, in, go_walk_start(&target, 1), out);
    else
        reduce_integers(arena, op, in, go_walk_start(&target, 1), out);
    go_arena_free(arena);
}
