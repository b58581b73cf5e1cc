/* Protobuf written by hand, for files that no writer would make. */
#ifndef GO_TESTS_ONNX_BYTES_H
#define GO_TESTS_ONNX_BYTES_H

#include <string.h>

#include "base/file.h"
#include "base/text.h"

#define BYTES(literal) ((go_bytes){ (const uint8_t *)(literal), sizeof(literal) - 1 })

static inline void add_varint(go_text *text, uint64_t value)
{
    do
        go_text_add_bytes(text, &(uint8_t){ (value & 127) | (value > 127 ? 128 : 0) }, 1);
    while (value >>= 7);
}

static inline go_bytes bytes_in(const go_text *text)
{
    return (go_bytes){ (const uint8_t *)go_text_string(text), (size_t)text->length };
}

static inline go_bytes number_field(go_arena *arena, int number, int64_t value)
{
    go_text text = { .arena = arena };
    add_varint(&text, (uint64_t)number << 3);
    add_varint(&text, (uint64_t)value);
    return bytes_in(&text);
}

static inline go_bytes join(go_arena *arena, const go_bytes *parts, int count)
{
    go_text text = { .arena = arena };
    for (int i = 0; i < count; i++)
        go_text_add_bytes(&text, parts[i].at, parts[i].size);
    return bytes_in(&text);
}

static inline go_bytes bytes_field(go_arena *arena, int number, go_bytes payload)
{
    go_text text = { .arena = arena };
    add_varint(&text, (uint64_t)number << 3 | 2);
    add_varint(&text, payload.size);
    go_text_add_bytes(&text, payload.at, payload.size);
    return bytes_in(&text);
}

/* These use the test's `arena`. */
#define JOIN(...) join(arena, (go_bytes[]){ __VA_ARGS__ }, GO_COUNT(((go_bytes[]){ __VA_ARGS__ })))
#define FIELD(number, ...) bytes_field(arena, number, JOIN(__VA_ARGS__))
#define NUMBER(number, value) number_field(arena, number, value)
#define TEXT(number, string)                                                                       \
    bytes_field(arena, number, (go_bytes){ (const uint8_t *)(string), strlen(string) })

/* A ModelProto at opset 17 around a graph's fields. */
#define MODEL(...) JOIN(NUMBER(1, 8), FIELD(7, __VA_ARGS__), FIELD(8, NUMBER(2, 17)))

#endif
