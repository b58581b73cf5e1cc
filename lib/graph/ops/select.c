/* Primitives whose useful length depends on data. Each result is padded, and ends with its length.
 */
#include <math.h>
#include <string.h>

#include "graph/ops/family.h"

GO_INFER(find_true)
{
    go_need_attrs(op, attrs, 0);
    GO_REQUIRE(in->dtype == GO_BOOL && in->rank == 1, "find_true: want a vector of bool, got %s",
               go_type_text(dims, in).str);
    return (go_type){ GO_I64, 1, { go_dim_add(dims, in->dim[0], 1) } };
}

GO_REFERENCE(find_true)
{
    const uint8_t *mask = in->data;
    int64_t *places = memset(out->data, 0, go_type_bytes(&out->type)), count = 0;
    for (int64_t i = 0; i < in->type.dim[0]; i++)
        if (mask[i])
            places[count++] = i;
    places[in->type.dim[0]] = count;
}

GO_INFER(unique)
{
    go_need_attrs(op, attrs, 1);
    go_need_axis(op, 0, in);
    return (go_type){ GO_I64, 1, { go_dim_add(dims, go_dim_mul(dims, in->dim[0], 3), 1) } };
}

/* NaN is above every number, and equal to itself. */
static int compare_elements(const go_tensor *x, int64_t a, int64_t b)
{
    if (go_dtype_is_float(x->type.dtype)) {
        const double p = go_tensor_real(x, a), q = go_tensor_real(x, b);
        return isnan(p) || isnan(q) ? !!isnan(p) - !!isnan(q) : (p > q) - (p < q);
    }
    const int64_t flip = x->type.dtype == GO_U64 ? INT64_MIN : 0;
    const int64_t p = go_tensor_int(x, a) ^ flip, q = go_tensor_int(x, b) ^ flip;
    return (p > q) - (p < q);
}

static int compare_rows(const go_tensor *x, int64_t a, int64_t b)
{
    const int64_t length = go_extent(&x->type, 1, x->type.rank);
    int order = 0;
    for (int64_t i = 0; i < length && !order; i++)
        order = compare_elements(x, a * length + i, b * length + i);
    return order;
}

/* A stable merge sort of the rows' numbers, as qsort() is neither stable nor takes a context. */
static void sort_rows(const go_tensor *x, int64_t *rows, int64_t *spare, int64_t count)
{
    if (count < 2)
        return;
    const int64_t half = count / 2;
    sort_rows(x, rows, spare, half);
    sort_rows(x, rows + half, spare, count - half);
    for (int64_t i = 0, a = 0, b = half; i < count; i++)
        spare[i] = b == count || (a < half && compare_rows(x, rows[a], rows[b]) <= 0) ? rows[a++]
                                                                                      : rows[b++];
    memcpy(rows, spare, (size_t)count * sizeof *rows);
}

GO_REFERENCE(unique)
{
    const int64_t n = in->type.dim[0];
    int64_t *first = out->data, *kind = first + n, *size = kind + n;
    /* Until the end, `size` holds the rows in order, and `kind` the first row equal to each. */
    for (int64_t i = 0; i < n; i++)
        size[i] = i;
    sort_rows(in, size, kind, n);
    for (int64_t i = 0; i < n; i++)
        kind[size[i]] = i && !compare_rows(in, size[i - 1], size[i]) ? kind[size[i - 1]] : size[i];

    int64_t count = 0;
    memset(first, 0, (size_t)n * sizeof *first);
    for (int64_t i = 0; i < n; i++) {
        const int64_t row = attrs.at[0] ? size[i] : i;
        if (kind[row] == row)
            first[count++] = row;
    }
    for (int64_t i = 0; i < count; i++)
        size[first[i]] = i;
    for (int64_t i = 0; i < n; i++)
        kind[i] = size[kind[i]];
    memset(size, 0, (size_t)n * sizeof *size);
    for (int64_t i = 0; i < n; i++)
        size[kind[i]]++;
    size[n] = count;
}
