#include "onnx/npy.h"

#include <string.h>

#include "base/number.h"

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, MAX_HEADER_BYTES = 1 << 16, HEADER_ALIGNMENT = 64 };

static const char *const codes[] = {
    [GO_BOOL] = "b1", [GO_U8] = "u1",  [GO_U16] = "u2", [GO_U32] = "u4",
    [GO_U64] = "u8",  [GO_I8] = "i1",  [GO_I16] = "i2", [GO_I32] = "i4",
    [GO_I64] = "i8",  [GO_F16] = "f2", [GO_F32] = "f4", [GO_F64] = "f8",
};

typedef struct header {
    go_type type;
    bool big_endian, fortran_order;
} header;

bool go_is_npy(go_bytes bytes)
{
    return bytes.size >= MAGIC_BYTES && memcmp(bytes.at, MAGIC, MAGIC_BYTES) == 0;
}

/* The header is a Python dictionary. Returns the text after a key and its colon. */
static const char *value_of(const char *text, const char *key)
{
    const char *at = strstr(text, key);
    GO_REQUIRE(at, "its header has no '%s'", key);
    at += strlen(key);
    return at + strspn(at, "'\": ");
}

static void parse_dtype(const char *at, header *h)
{
    const char *code = at + (*at && strchr("<>|=", *at));
    h->big_endian = *at == '>';
    for (int dtype = 0; dtype < GO_COUNT(codes); dtype++)
        if (codes[dtype] && strncmp(code, codes[dtype], 2) == 0 &&
            (code[2] == '\'' || code[2] == '"'))
            h->type.dtype = (go_dtype)dtype;
    if (h->type.dtype)
        return;
    char shown[16] = { 0 };
    memcpy(shown, at, (size_t)go_min((int64_t)strcspn(at, "'\""), sizeof shown - 1));
    go_fail(GRAPHOPT_ERR_UNSUPPORTED,
            "its elements are '%s'; graphopt reads only bools, integers and floats",
            *at == '[' ? "records" : go_name_text(shown).str);
}

static void parse_shape(const char *at, go_type *type)
{
    GO_REQUIRE(*at == '(', "its header has a bad shape");
    int64_t most_bytes = sizeof(double); /* Strides must fit too, even with an empty axis. */
    for (at++; *(at += strspn(at, " ")) != ')'; at += *at == ',') {
        GO_REQUIRE(*at >= '0' && *at <= '9', "its header has a bad shape");
        if (type->rank == GO_MAX_RANK)
            go_fail(GRAPHOPT_ERR_UNSUPPORTED, "it has more than %d dimensions", GO_MAX_RANK);
        int64_t size = 0;
        for (; *at >= '0' && *at <= '9'; at++)
            size = go_checked_add(go_checked_mul(size, 10), *at - '0');
        most_bytes = go_checked_mul(most_bytes, go_max(size, 1));
        type->dim[type->rank++] = size;
        at += strspn(at, "L "); /* Python 2 marked long integers. */
    }
}

/* Leaves `bytes` at the data. */
static header parse_header(go_arena *arena, go_bytes *bytes)
{
    GO_REQUIRE(bytes->size >= MAGIC_BYTES + 6, "it is truncated in its header");
    const int version = bytes->at[MAGIC_BYTES];
    GO_REQUIRE(version >= 1 && version <= 3, "it has the unknown .npy version %d", version);
    const size_t length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes;
    uint32_t length = 0;
    memcpy(&length, bytes->at + MAGIC_BYTES + 2, length_bytes);
    GO_REQUIRE(length <= bytes->size - start, "it is truncated in its header");
    GO_REQUIRE(length <= MAX_HEADER_BYTES, "its header is longer than %d bytes", MAX_HEADER_BYTES);
    const char *text = memcpy(go_alloc(arena, length + 1, 1), bytes->at + start, length);
    bytes->at += start + length;
    bytes->size -= start + length;

    header h = { 0 };
    parse_dtype(value_of(text, "descr"), &h);
    parse_shape(value_of(text, "shape"), &h.type);
    const char *order = value_of(text, "fortran_order");
    h.fortran_order = strncmp(order, "True", 4) == 0;
    GO_REQUIRE(h.fortran_order || strncmp(order, "False", 5) == 0, "its header has a bad order");
    return h;
}

static void copy_from_fortran(const go_type *type, const uint8_t *from, uint8_t *to)
{
    const size_t element_bytes = go_dtype_bytes(type->dtype);
    const int64_t count = go_type_count(type);
    for (int64_t i = 0; i < count; i++) {
        int64_t rest = i, place = 0;
        for (int axis = 0; axis < type->rank; axis++) {
            place = place * type->dim[axis] + rest % type->dim[axis];
            rest /= type->dim[axis];
        }
        memcpy(to + place * element_bytes, from + i * element_bytes, element_bytes);
    }
}

static void swap_bytes(uint8_t *data, size_t size_bytes, size_t element_bytes)
{
    for (uint8_t *element = data; element < data + size_bytes; element += element_bytes)
        for (size_t low = 0, high = element_bytes - 1; low < high; low++, high--) {
            const uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
}

go_tensor go_npy_parse(go_arena *arena, go_bytes bytes)
{
    const header h = parse_header(arena, &bytes);
    const size_t size_bytes = go_type_bytes(&h.type);
    GO_REQUIRE(bytes.size == size_bytes, "it is %s: %s takes %zu bytes, and it has %zu",
               bytes.size < size_bytes ? "truncated" : "too long", go_type_text(NULL, &h.type).str,
               size_bytes, bytes.size);
    const go_tensor tensor = go_tensor_new(arena, &h.type);
    uint8_t *data = tensor.data;
    if (h.fortran_order)
        copy_from_fortran(&h.type, bytes.at, data);
    else if (size_bytes)
        memcpy(data, bytes.at, size_bytes);
    if (h.big_endian)
        swap_bytes(data, size_bytes, go_dtype_bytes(h.type.dtype));
    for (size_t i = 0; h.type.dtype == GO_BOOL && i < size_bytes; i++)
        data[i] = data[i] != 0;
    return tensor;
}

static go_tensor widened(go_arena *arena, const go_tensor *tensor)
{
    go_type type = tensor->type;
    type.dtype = GO_F32;
    go_tensor wide = go_tensor_new(arena, &type);
    for (int64_t i = 0, count = go_type_count(&type); i < count; i++)
        go_tensor_set_real(&wide, i, go_tensor_real(tensor, i));
    return wide;
}

void go_npy_append(go_arena *scratch, go_file *file, const go_tensor *tensor)
{
    const go_tensor plain = tensor->type.dtype == GO_BF16 ? widened(scratch, tensor) : *tensor;
    const go_type *type = &plain.type;
    go_text text = { .arena = scratch };
    go_text_add(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                go_dtype_bytes(type->dtype) == 1 ? '|' : '<', codes[type->dtype]);
    for (int axis = 0; axis < type->rank; axis++)
        go_text_add(&text, "%s%lld", axis ? ", " : "", (long long)type->dim[axis]);
    go_text_add(&text, "%s), }", type->rank == 1 ? "," : "");
    const int before = MAGIC_BYTES + 4;
    const int length = (int)go_round_up(before + text.length + 1, HEADER_ALIGNMENT) - before;
    go_text_add(&text, "%*s\n", length - text.length - 1, "");

    go_file_append(file, MAGIC, MAGIC_BYTES);
    go_file_append(file, (uint8_t[]){ 1, 0, length & 255, length >> 8 }, 4);
    go_file_append(file, text.bytes, (size_t)length);
    go_file_append(file, plain.data, go_type_bytes(type));
}
