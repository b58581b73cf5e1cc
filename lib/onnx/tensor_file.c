#include "onnx/tensor_file.h"

#include <string.h>

#include "onnx/external.h"
#include "onnx/npy.h"
#include "onnx/tensor.h"

static go_tensor parse_pb(go_arena *arena, go_bytes bytes)
{
    go_arena *scratch = go_arena_new();
    Onnx__TensorProto *proto = go_wire_unpack(scratch, &onnx__tensor_proto__descriptor, bytes);
    GO_REQUIRE(proto->data_type, "it is neither a .npy file nor a TensorProto");
    go_external_attach(&(go_external){ .arena = scratch }, &proto->base);
    const go_onnx_tensor given = go_onnx_read_tensor(scratch, proto, false);
    if (!go_dtype_bytes(given.type.dtype))
        go_fail(GRAPHOPT_ERR_UNSUPPORTED, "its elements are %s, which graphopt cannot compute in",
                go_dtype_name(given.type.dtype));
    const go_tensor tensor = go_tensor_new(arena, &given.type);
    if (given.size_bytes)
        memcpy(tensor.data, given.data, given.size_bytes);
    go_arena_free(scratch);
    return tensor;
}

go_tensor go_tensor_parse(go_arena *arena, go_bytes bytes)
{
    GO_REQUIRE(bytes.size, "it is empty");
    GO_REQUIRE(bytes.size < 4 || memcmp(bytes.at, "PK\3\4", 4) != 0,
               "it is a zip archive, perhaps a .npz; save each array with numpy.save()");
    return go_is_npy(bytes) ? go_npy_parse(arena, bytes) : parse_pb(arena, bytes);
}

go_tensor go_tensor_load(go_arena *arena, const char *path)
{
    go_arena *scratch = go_arena_new();
    const go_bytes bytes = go_file_map(scratch, path);
    go_tensor tensor = { 0 };
    go_frame frame;
    GO_TRY (&frame, NULL)
        tensor = go_tensor_parse(arena, bytes);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK)
        go_fail(status, "cannot read '%s': %s", go_name_text(path).str, go_last_error());
    go_arena_free(scratch);
    return tensor;
}

void go_tensor_save(const go_tensor *tensor, const char *name, go_tensor_format format,
                    const char *path)
{
    go_arena *arena = go_arena_new();
    go_file *file = go_file_create(arena, path);
    if (format == GO_TENSOR_NPY) {
        go_npy_append(arena, file, tensor);
    } else {
        const go_onnx_tensor named = go_onnx_tensor_of(arena, name, &tensor->type, tensor->data);
        const Onnx__TensorProto *proto = go_onnx_tensor_message(arena, &named);
        if (protobuf_c_message_get_packed_size(&proto->base) > INT32_MAX)
            go_fail(GRAPHOPT_ERR_WRITE, "cannot write '%s': a .pb holds at most 2 GiB; use .npy",
                    go_name_text(path).str);
        go_wire_append(file, &proto->base);
    }
    go_file_commit(file);
    go_arena_free(arena);
}
