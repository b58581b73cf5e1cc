#include "onnx/tensor.h"

#include <string.h>

#include "onnx/tiny.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw data is used as the file has it");

static go_type read_type(const char *name, int32_t dtype, const int64_t *dim, size_t rank)
{
    GO_REQUIRE(dtype > 0, "tensor '%s' has no element type", go_name_text(name).str);
    if (rank > GO_MAX_RANK)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "tensor '%s' has %zu dimensions, and the limit is %d",
                go_name_text(name).str, rank, GO_MAX_RANK);
    go_type type = { .dtype = (go_dtype)dtype, .rank = (int)rank };
    int64_t most_bytes = 16; /* Strides must fit too, so an empty axis excuses nothing. */
    for (size_t i = 0; i < rank; i++) {
        GO_REQUIRE(dim[i] >= 0, "tensor '%s' has a negative dimension", go_name_text(name).str);
        GO_REQUIRE(!dim[i] || !__builtin_mul_overflow(most_bytes, dim[i], &most_bytes),
                   "tensor '%s' has a size that overflows 64 bits", go_name_text(name).str);
        type.dim[i] = dim[i];
    }
    return type;
}

/* The typed list in which ONNX keeps an element type, and the size of one of its entries. */
typedef struct typed_list {
    const void *at;
    size_t count, entry_bytes;
} typed_list;

static typed_list list_of(const Onnx__TensorProto *proto)
{
    switch (proto->data_type) {
    case GO_F32:
        return (typed_list){ proto->float_data, proto->n_float_data, sizeof(float) };
    case GO_F64:
        return (typed_list){ proto->double_data, proto->n_double_data, sizeof(double) };
    case GO_I64:
        return (typed_list){ proto->int64_data, proto->n_int64_data, sizeof(int64_t) };
    case GO_U32:
    case GO_U64:
        return (typed_list){ proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t) };
    default:
        return (typed_list){ proto->int32_data, proto->n_int32_data, sizeof(int32_t) };
    }
}

static void read_list(go_arena *arena, const Onnx__TensorProto *proto, go_onnx_tensor *tensor)
{
    const typed_list list = list_of(proto);
    const size_t element_bytes = go_dtype_bytes(tensor->type.dtype);
    tensor->size_bytes = list.count * element_bytes;
    if (list.count && list.entry_bytes == element_bytes) {
        tensor->data = list.at;
        return;
    }
    char *narrow = go_alloc(arena, list.count, element_bytes);
    for (size_t i = 0; i < list.count; i++)
        memcpy(narrow + i * element_bytes, (const char *)list.at + i * list.entry_bytes,
               element_bytes);
    tensor->data = narrow;
}

/* An entry of the list is a byte of the stream, or one code if those do not fill a byte. */
static void read_tiny(go_arena *arena, const Onnx__TensorProto *proto, go_onnx_tensor *tensor)
{
    const size_t bits = (size_t)go_tiny_of(tensor->type.dtype)->bits;
    if (!tensor->size_bytes) {
        const size_t entry_bits = 8 % bits ? bits : 8;
        tensor->size_bytes = (proto->n_int32_data * entry_bits + 7) / 8;
        uint8_t *data = go_alloc(arena, tensor->size_bytes + 1, 1);
        for (size_t i = 0, at = 0; i < proto->n_int32_data; i++, at += entry_bits) {
            const unsigned entry = ((unsigned)proto->int32_data[i] % (1U << entry_bits)) << at % 8;
            data[at / 8] |= (uint8_t)entry;
            data[at / 8 + 1] = (uint8_t)(entry >> 8);
        }
        tensor->data = data;
        tensor->mapped = false;
    }
    const size_t size_bytes = ((size_t)go_type_count(&tensor->type) * bits + 7) / 8;
    GO_REQUIRE(tensor->size_bytes == size_bytes,
               "tensor '%s' is %s, which takes %zu bytes, but it has %zu",
               go_name_text(tensor->name).str, go_type_text(NULL, &tensor->type).str, size_bytes,
               tensor->size_bytes);
}

/* Any byte but 0 is true in a file; kernels rely on 1. */
static void normalise_bools(go_arena *arena, go_onnx_tensor *tensor)
{
    const uint8_t *given = tensor->data;
    uint8_t bits = 0;
    for (size_t i = 0; i < tensor->size_bytes; i++)
        bits |= given[i];
    if (bits <= 1)
        return;
    uint8_t *normal = go_alloc_data(arena, tensor->size_bytes);
    for (size_t i = 0; i < tensor->size_bytes; i++)
        normal[i] = given[i] != 0;
    tensor->data = normal;
    tensor->mapped = false;
}

go_onnx_tensor go_onnx_read_tensor(go_arena *arena, const Onnx__TensorProto *proto,
                                   bool raw_is_mapped)
{
    go_onnx_tensor tensor = { .name = proto->name ? proto->name : "", .origin = proto };
    tensor.type = read_type(tensor.name, proto->data_type, proto->dims, proto->n_dims);
    const bool computable = go_dtype_bytes(tensor.type.dtype) != 0;
    if (proto->has_raw_data && (proto->raw_data.len || !list_of(proto).count)) {
        tensor.data = proto->raw_data.data;
        tensor.size_bytes = proto->raw_data.len;
        tensor.mapped =
            raw_is_mapped || proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    } else if (computable) {
        read_list(arena, proto, &tensor);
    }
    if (go_tiny_of(tensor.type.dtype))
        read_tiny(arena, proto, &tensor);
    if (!computable)
        return tensor;
    GO_REQUIRE(tensor.size_bytes == go_type_bytes(&tensor.type),
               "tensor '%s' is %s, which takes %zu bytes, but it has %zu",
               go_name_text(tensor.name).str, go_type_text(NULL, &tensor.type).str,
               go_type_bytes(&tensor.type), tensor.size_bytes);
    if (tensor.type.dtype == GO_BOOL)
        normalise_bools(arena, &tensor);
    return tensor;
}

/* Where a sparse tensor's value belongs. Its index is flat, or has an entry for each axis. */
static int64_t sparse_place(const go_onnx_tensor *dense, const go_onnx_tensor *indices, int64_t i)
{
    const bool flat = indices->type.rank == 1;
    const int entries = flat ? 1 : dense->type.rank;
    int64_t place = 0;
    for (int axis = 0; axis < entries; axis++) {
        const int64_t size = flat ? go_type_count(&dense->type) : dense->type.dim[axis];
        int64_t index;
        memcpy(&index, (const char *)indices->data + (i * entries + axis) * sizeof index,
               sizeof index);
        GO_REQUIRE(index >= 0 && index < size, "sparse tensor '%s' has an index out of range",
                   go_name_text(dense->name).str);
        place = place * size + index;
    }
    return place;
}

go_onnx_tensor go_onnx_read_sparse(go_arena *arena, const Onnx__SparseTensorProto *proto,
                                   size_t *budget_bytes)
{
    GO_REQUIRE(proto->values, "a sparse tensor has no values");
    const go_onnx_tensor values = go_onnx_read_tensor(arena, proto->values, false);
    go_onnx_tensor dense = { .name = values.name, .sparse_origin = proto };
    dense.type = read_type(dense.name, values.type.dtype, proto->dims, proto->n_dims);
    const size_t element_bytes = go_dtype_bytes(dense.type.dtype);
    if (!element_bytes)
        return dense;

    const int64_t count = go_type_count(&values.type);
    const go_onnx_tensor indices =
        proto->indices ? go_onnx_read_tensor(arena, proto->indices, false) : (go_onnx_tensor){ 0 };
    const go_type *shape = &indices.type;
    GO_REQUIRE(
        !count || (shape->dtype == GO_I64 && shape->dim[0] == count &&
                   (shape->rank == 1 || (shape->rank == 2 && shape->dim[1] == dense.type.rank))),
        "sparse tensor '%s' has indices that do not fit its values", go_name_text(dense.name).str);
    dense.size_bytes = go_type_bytes(&dense.type);
    GO_REQUIRE(dense.size_bytes <= *budget_bytes, "sparse tensor '%s' is too large to make dense",
               go_name_text(dense.name).str);
    *budget_bytes -= dense.size_bytes;
    char *data = go_alloc(arena, dense.size_bytes, 1);
    for (int64_t i = 0; i < count; i++)
        memcpy(data + sparse_place(&dense, &indices, i) * element_bytes,
               (const char *)values.data + i * element_bytes, element_bytes);
    dense.data = data;
    return dense;
}

Onnx__TensorProto *go_onnx_tensor_message(go_arena *arena, const go_onnx_tensor *tensor)
{
    Onnx__TensorProto *proto = GO_NEW(arena, Onnx__TensorProto, 1);
    if (tensor->origin) {
        *proto = *(const Onnx__TensorProto *)tensor->origin;
    } else {
        onnx__tensor_proto__init(proto);
        proto->n_dims = (size_t)tensor->type.rank;
        proto->dims = GO_COPY(arena, tensor->type.dim, tensor->type.rank);
        proto->has_data_type = proto->has_raw_data = true;
        proto->data_type = (int32_t)tensor->type.dtype;
        proto->raw_data.len = tensor->size_bytes;
        proto->raw_data.data = (uint8_t *)(tensor->size_bytes ? tensor->data : "");
    }
    proto->name = *tensor->name ? (char *)tensor->name : NULL;
    return proto;
}
