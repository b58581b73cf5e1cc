#include "onnx/wire.h"

#include <string.h>

#include "base/text.h"
#include "onnx/model.h"

enum {
    MAX_DEPTH = 3 * GO_ONNX_MAX_NESTING + 16, /* A subgraph is a node, an attribute and a graph. */
    /* Structs may take this much, plus so many times their size in the file. Real models stay under
     * 20 times; a file of empty attributes would reach 140. */
    FREE_UNPACKED_BYTES = 16 << 20,
    MAX_GROWTH = 48,
    LENGTH_BYTES = 5, /* A varint padded to this size can be filled in later. */
    RAW_DATA = 9,
};

/* Makes a copy of the file in which each `raw_data` is replaced by its go_bytes. It runs twice:
 * with a NULL `out` to check and to measure, and then to write. */
typedef struct walk {
    go_bytes file;
    uint8_t *out;
    size_t size, unpacked_bytes;
    size_t room; /* In `out`. */
} walk;

typedef struct field {
    const uint8_t *start;
    uint64_t number;
    unsigned wire_type;
    go_bytes payload; /* Of a length-prefixed field. */
} field;

static _Noreturn void damaged(const walk *w, const uint8_t *at)
{
    go_fail(GRAPHOPT_ERR_INVALID, "it is damaged or is not ONNX: byte %zu makes no sense",
            (size_t)(at - w->file.at));
}

static const uint8_t *take(const walk *w, go_bytes *rest, uint64_t size)
{
    const uint8_t *at = rest->at;
    if (size > rest->size) {
        GO_REQUIRE(at + rest->size != w->file.at + w->file.size,
                   "it is truncated or is not ONNX: the field at byte %zu runs past the end, at "
                   "byte %zu; if it was downloaded, download it again",
                   (size_t)(at - w->file.at), w->file.size);
        damaged(w, at);
    }
    rest->at += size;
    rest->size -= size;
    return at;
}

static uint64_t take_varint(const walk *w, go_bytes *rest)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const uint8_t byte = *take(w, rest, 1);
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return value;
    }
    damaged(w, rest->at);
}

static field take_field(const walk *w, go_bytes *rest)
{
    field f = { .start = rest->at };
    const uint64_t tag = take_varint(w, rest);
    f.number = tag >> 3;
    f.wire_type = tag & 7;
    if (f.number == 0 || tag > UINT32_MAX)
        damaged(w, f.start);
    switch (f.wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        take_varint(w, rest);
        break;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        take(w, rest, 4);
        break;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        take(w, rest, 8);
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        f.payload.size = take_varint(w, rest);
        f.payload.at = take(w, rest, f.payload.size);
        break;
    default:
        damaged(w, f.start);
    }
    return f;
}

static void put(walk *w, const void *bytes, size_t size)
{
    if (w->out) {
        GO_REQUIRE(size <= w->room - w->size, "it changed while it was read");
        memcpy(w->out + w->size, bytes, size);
    }
    w->size += size;
}

/* Writes a tag and leaves room for a length. Returns where the payload starts. */
static size_t open_field(walk *w, uint64_t number)
{
    for (uint64_t tag = number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED; tag; tag >>= 7)
        put(w, &(uint8_t){ (tag & 127) | (tag > 127 ? 128 : 0) }, 1);
    put(w, (uint8_t[LENGTH_BYTES]){ 0 }, LENGTH_BYTES);
    return w->size;
}

static void close_field(walk *w, size_t start)
{
    size_t length = w->size - start;
    for (int i = 0; w->out && i < LENGTH_BYTES; i++, length >>= 7)
        w->out[start - LENGTH_BYTES + i] = (length & 127) | (i < LENGTH_BYTES - 1 ? 128 : 0);
}

/* protobuf-c ends a string at its first zero, which would make two names one. */
static bool hides_text(const ProtobufCFieldDescriptor *known, go_bytes payload)
{
    return known->type == PROTOBUF_C_TYPE_STRING && memchr(payload.at, 0, payload.size) &&
           strcmp(known->name, "doc_string") != 0 && strcmp(known->name, "value") != 0;
}

static void walk_message(walk *w, const ProtobufCMessageDescriptor *kind, go_bytes rest, int depth)
{
    GO_REQUIRE(depth < MAX_DEPTH, "its graphs or types are nested more than %d deep",
               GO_ONNX_MAX_NESTING);
    w->unpacked_bytes += kind->sizeof_message;
    uint64_t seen = 0;
    while (rest.size) {
        const field f = take_field(w, &rest);
        const ProtobufCFieldDescriptor *known =
            f.payload.at ? protobuf_c_message_descriptor_get_field(kind, (unsigned)f.number) : NULL;
        if (known && known->type == PROTOBUF_C_TYPE_MESSAGE) {
            /* Merging repeats takes protobuf-c quadratic time, and no writer makes them. */
            const uint64_t bit = UINT64_C(1) << (known - kind->fields) % 64;
            GO_REQUIRE(known->label == PROTOBUF_C_LABEL_REPEATED || !(seen & bit),
                       "it is damaged: one %s has two '%s' fields", kind->short_name, known->name);
            seen |= bit;
            const size_t start = open_field(w, f.number);
            walk_message(w, known->descriptor, f.payload, depth + 1);
            close_field(w, start);
        } else if (known && kind == &onnx__tensor_proto__descriptor && f.number == RAW_DATA) {
            const size_t start = open_field(w, f.number);
            put(w, &f.payload, sizeof f.payload);
            close_field(w, start);
        } else {
            if (known && hides_text(known, f.payload))
                damaged(w, memchr(f.payload.at, 0, f.payload.size));
            put(w, f.start, (size_t)(rest.at - f.start));
        }
    }
}

/* A failure unwinds through protobuf-c, which holds nothing but memory from this arena. */
static void *allocate(void *arena, size_t size_bytes)
{
    return go_alloc(arena, size_bytes, 1);
}

static void keep(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

static void point_at_file(Onnx__TensorProto *tensor, void *unused)
{
    (void)unused;
    if (!tensor->has_raw_data)
        return;
    go_bytes place;
    memcpy(&place, tensor->raw_data.data, sizeof place);
    tensor->raw_data = (ProtobufCBinaryData){ place.size, (uint8_t *)place.at };
}

void *go_wire_unpack(go_arena *arena, const ProtobufCMessageDescriptor *kind, go_bytes bytes)
{
    walk w = { .file = bytes };
    walk_message(&w, kind, bytes, 0);
    GO_REQUIRE(w.size < INT32_MAX, "it has more than 2 GiB that is not raw tensor data");
    GO_REQUIRE(w.unpacked_bytes <= FREE_UNPACKED_BYTES + MAX_GROWTH * bytes.size,
               "it is damaged: it has too many empty parts");

    go_arena *scratch = go_arena_new();
    w = (walk){ .file = bytes, .out = go_alloc_data(scratch, w.size), .room = w.size };
    walk_message(&w, kind, bytes, 0);
    ProtobufCAllocator allocator = { allocate, keep, arena };
    ProtobufCMessage *message = protobuf_c_message_unpack(kind, &allocator, w.size, w.out);
    go_arena_free(scratch);
    GO_REQUIRE(message, "it is damaged or is not ONNX: a field has the wrong type");
    go_wire_each_tensor(message, point_at_file, NULL);
    return message;
}

/* The messages that a known field holds. */
static go_wire_list members(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *known)
{
    const char *quantifier = (const char *)message + known->quantifier_offset;
    void **member = (void **)((char *)message + known->offset);
    if (known->label == PROTOBUF_C_LABEL_REPEATED)
        return (go_wire_list){ .at = *member, .count = (int)*(const size_t *)quantifier };
    if (known->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != known->id)
        return (go_wire_list){ 0 };
    return (go_wire_list){ .at = member, .count = *member != NULL };
}

void go_wire_each_tensor(ProtobufCMessage *message, void (*visit)(Onnx__TensorProto *, void *),
                         void *context)
{
    const ProtobufCMessageDescriptor *kind = message->descriptor;
    if (kind == &onnx__tensor_proto__descriptor) {
        visit((Onnx__TensorProto *)message, context);
        return;
    }
    for (unsigned f = 0; f < kind->n_fields; f++) {
        if (kind->fields[f].type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        const go_wire_list list = members(message, &kind->fields[f]);
        for (int i = 0; i < list.count; i++)
            go_wire_each_tensor(list.at[i], visit, context);
    }
}

/* NULL bytes unless it is a length-prefixed field of this number. */
static go_bytes unknown_payload(const ProtobufCMessageUnknownField *unknown, unsigned number)
{
    if (unknown->tag != number || unknown->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return (go_bytes){ 0 };
    go_bytes rest = { unknown->data, unknown->len };
    take_varint(&(walk){ .file = rest }, &rest);
    return rest;
}

const char *go_wire_string(go_arena *arena, const ProtobufCMessage *message, unsigned number)
{
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, number);
    const char *string = known ? *(char *const *)((const char *)message + known->offset) : NULL;
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        const go_bytes payload = unknown_payload(&message->unknown_fields[i], number);
        if (payload.at)
            string =
                go_format(arena, "%.*s", (int)payload.size, payload.size ? (char *)payload.at : "");
    }
    return string ? string : "";
}

go_wire_list go_wire_messages(go_arena *arena, const ProtobufCMessage *message, unsigned number,
                              const ProtobufCMessageDescriptor *kind)
{
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, number);
    if (known)
        return members(message, known);
    go_wire_list list = { 0 };
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        const go_bytes payload = unknown_payload(&message->unknown_fields[i], number);
        if (payload.at)
            GO_PUSH(arena, &list, go_wire_unpack(arena, kind, payload));
    }
    return list;
}

/* protobuf-c appends a few bytes at a time, so those are gathered. */
typedef struct file_buffer {
    ProtobufCBuffer base;
    go_file *file;
    size_t size;
    uint8_t pending[16 << 10];
} file_buffer;

/* A failure unwinds through protobuf-c, which holds nothing while it packs. */
static void append(ProtobufCBuffer *base, size_t size, const uint8_t *bytes)
{
    file_buffer *buffer = (file_buffer *)base;
    if (size > sizeof buffer->pending - buffer->size) {
        go_file_append(buffer->file, buffer->pending, buffer->size);
        go_file_append(buffer->file, bytes, size);
        buffer->size = 0;
    } else if (size) {
        memcpy(buffer->pending + buffer->size, bytes, size);
        buffer->size += size;
    }
}

void go_wire_append(go_file *file, const ProtobufCMessage *message)
{
    file_buffer buffer = { .base.append = append, .file = file };
    protobuf_c_message_pack_to_buffer(message, &buffer.base);
    go_file_append(file, buffer.pending, buffer.size);
}
