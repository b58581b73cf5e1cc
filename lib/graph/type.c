#include "graph/type.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "graph/element.h"

typedef struct dtype_info {
    const char *name;
    size_t bytes;
    bool is_float, is_signed;
} dtype_info;

static dtype_info info_of(go_dtype dtype)
{
    static const dtype_info table[] = {
        { "undefined" },
        { "float32", 4, true, true },
        { "uint8", 1 },
        { "int8", 1, false, true },
        { "uint16", 2 },
        { "int16", 2, false, true },
        { "int32", 4, false, true },
        { "int64", 8, false, true },
        { "string" },
        { "bool", 1 },
        { "float16", 2, true, true },
        { "float64", 8, true, true },
        { "uint32", 4 },
        { "uint64", 8 },
        { "complex64" },
        { "complex128" },
        { "bfloat16", 2, true, true },
        { "float8e4m3fn" },
        { "float8e4m3fnuz" },
        { "float8e5m2" },
        { "float8e5m2fnuz" },
        { "uint4" },
        { "int4" },
        { "float4e2m1" },
        { "float8e8m0" },
        { "uint2" },
        { "int2" },
        { "float6e2m3" },
        { "float6e3m2" },
    };
    return (unsigned)dtype < GO_COUNT(table) ? table[dtype] : (dtype_info){ "unknown" };
}

size_t go_dtype_bytes(go_dtype dtype)
{
    return info_of(dtype).bytes;
}

const char *go_dtype_name(go_dtype dtype)
{
    return info_of(dtype).name;
}

bool go_dtype_is_float(go_dtype dtype)
{
    return info_of(dtype).is_float;
}

bool go_dtype_is_signed(go_dtype dtype)
{
    return info_of(dtype).is_signed;
}

bool go_type_known(const go_type *type)
{
    for (int i = 0; i < type->rank; i++)
        if (!go_dim_known(type->dim[i]))
            return false;
    return true;
}

bool go_same_shape(const go_type *a, const go_type *b)
{
    return a->rank == b->rank && !memcmp(a->dim, b->dim, (size_t)a->rank * sizeof *a->dim);
}

bool go_same_type(const go_type *a, const go_type *b)
{
    return a->dtype == b->dtype && go_same_shape(a, b);
}

int64_t go_type_count(const go_type *type)
{
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++) {
        GO_REQUIRE(type->dim[i] >= 0, "a size of %s is negative or not known",
                   go_type_text(NULL, type).str);
        count = go_checked_mul(count, type->dim[i]);
    }
    return count;
}

size_t go_type_bytes(const go_type *type)
{
    return (size_t)go_checked_mul(go_type_count(type), (int64_t)go_dtype_bytes(type->dtype));
}

go_short_text go_type_text(const go_dims *dims, const go_type *type)
{
    go_short_text text;
    const int room = (int)sizeof text.str - 1; /* The closing bracket always fits. */
    int length = snprintf(text.str, (size_t)room, "%s[", go_dtype_name(type->dtype));
    for (int i = 0; i < type->rank && length < room - 1; i++)
        length += snprintf(text.str + length, (size_t)(room - length), "%s%s", i ? "," : "",
                           go_dim_text(dims, type->dim[i]).str);
    memcpy(text.str + go_min(length, room - 1), "]", 2);
    return text;
}

go_tensor go_tensor_new(go_arena *arena, const go_type *type)
{
    return (go_tensor){ *type, go_alloc_data(arena, go_type_bytes(type)) };
}

double go_tensor_real(const go_tensor *tensor, int64_t index)
{
    double value;
    go_load_reals(tensor, index, 1, 1, &value);
    return value;
}

int64_t go_tensor_int(const go_tensor *tensor, int64_t index)
{
    int64_t value;
    go_load_ints(tensor, index, 1, 1, &value);
    return value;
}

void go_tensor_set_real(go_tensor *tensor, int64_t index, double value)
{
    go_store_reals(tensor, index, 1, &value);
}

void go_tensor_set_int(go_tensor *tensor, int64_t index, int64_t value)
{
    go_store_ints(tensor, index, 1, &value);
}

void go_tensor_randomise(go_tensor *tensor, uint64_t seed)
{
    const bool real = go_dtype_is_float(tensor->type.dtype);
    const int64_t count = go_type_count(&tensor->type);
    double block[GO_BLOCK];
    for (int64_t at = 0; at < count; at += GO_BLOCK) {
        const int64_t n = go_min(GO_BLOCK, count - at);
        for (int64_t i = 0; i < n; i++) {
            const uint64_t bits = go_random(&seed);
            block[i] = real ? (double)(int64_t)(bits >> 40) * 0x1p-23 - 1 : (double)(bits >> 63);
        }
        go_store_reals(tensor, at, n, block);
    }
}

double go_tensor_error(const go_tensor *got, const go_tensor *want)
{
    if (!go_same_type(&got->type, &want->type))
        return INFINITY;
    const int64_t count = go_type_count(&want->type);
    if (!go_dtype_is_float(want->type.dtype))
        return count && memcmp(got->data, want->data, go_type_bytes(&want->type)) ? INFINITY : 0;
    double largest = 0, worst = 0, a[GO_BLOCK], b[GO_BLOCK];
    for (int64_t at = 0; at < count; at += GO_BLOCK) {
        const int64_t n = go_min(GO_BLOCK, count - at);
        go_load_reals(got, at, 1, n, a);
        go_load_reals(want, at, 1, n, b);
        for (int64_t i = 0; i < n; i++)
            if (isfinite(a[i]) && isfinite(b[i])) {
                largest = fmax(largest, fabs(b[i]));
                worst = fmax(worst, fabs(a[i] - b[i]));
            } else if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]))) {
                return INFINITY;
            }
    }
    return largest > 0 ? worst / largest : worst;
}
