/* Unpacking protobuf messages that cannot be trusted. protobuf-c has no limit on depth or on
 * memory, and copies every weight, so the bytes are walked first. */
#ifndef GO_ONNX_WIRE_H
#define GO_ONNX_WIRE_H

#include "base/file.h"
#include "onnx/onnx.pb-c.h"

/* The message lives in the arena. Each tensor's `raw_data` points into `bytes`. */
void *go_wire_unpack(go_arena *arena, const ProtobufCMessageDescriptor *kind, go_bytes bytes);

/* Calls `visit` on every tensor within a message, at any depth. */
void go_wire_each_tensor(ProtobufCMessage *message, void (*visit)(Onnx__TensorProto *, void *),
                         void *context);

/* Fields that are newer than some schemas, by number. These work whether or not the schema that we
 * were built with has the field. An absent string is "". */
typedef GO_VEC(void *) go_wire_list;
const char *go_wire_string(go_arena *arena, const ProtobufCMessage *message, unsigned number);
go_wire_list go_wire_messages(go_arena *arena, const ProtobufCMessage *message, unsigned number,
                              const ProtobufCMessageDescriptor *kind);

/* Packs a message straight into a file, without a copy of its weights. */
void go_wire_append(go_file *file, const ProtobufCMessage *message);

#endif
