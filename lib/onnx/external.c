#include "onnx/external.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"

/* NULL, with errno set, if there is no such file. */
static char *real_path(go_arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? go_strdup(arena, resolved) : NULL;
}

go_external go_external_beside(go_arena *arena, const char *model_path)
{
    char *target = real_path(arena, model_path);
    return (go_external){
        .arena = arena,
        .folders = { dirname(go_strdup(arena, model_path)), target ? dirname(target) : NULL },
    };
}

static bool is_allowed(const go_external *external, const char *path)
{
    for (int i = 0; i < GO_COUNT(external->folders); i++) {
        char folder[PATH_MAX];
        if (!external->folders[i] || !realpath(external->folders[i], folder))
            continue;
        const size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
        if (strncmp(path, folder, length) == 0 && path[length] == '/')
            return true;
    }
    return false;
}

/* Whether a location leaves its folder on its face, whatever is or is not there. */
static bool climbs_out(const char *location)
{
    int depth = 0;
    for (const char *part = location; *part && depth >= 0; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.')
            depth--;
        else if (length != 1 || part[0] != '.')
            depth++;
        part += length;
    }
    return location[0] == '/' || depth < 0;
}

static const char *locate(const go_external *external, const char *tensor, const char *location)
{
    GO_REQUIRE(external->folders[0],
               "tensor '%s' has its data in the file '%s', and no folder was given to find that in",
               go_name_text(tensor).str, go_name_text(location).str);
    const char *path = NULL;
    if (!climbs_out(location)) {
        for (int i = 0; !path && i < GO_COUNT(external->folders) && external->folders[i]; i++)
            path = real_path(external->arena,
                             go_format(external->arena, "%s/%s", external->folders[i], location));
        const char *reason = path ? "" : strerror(errno);
        GO_REQUIRE(path, "cannot read '%s', which holds tensor '%s': %s; put it beside the model",
                   go_name_text(location).str, go_name_text(tensor).str, reason);
    }
    GO_REQUIRE(path && is_allowed(external, path),
               "tensor '%s' has its data in '%s', which is outside the model's folder; put the "
               "file beside the model",
               go_name_text(tensor).str, go_name_text(location).str);
    return path;
}

static go_bytes map_once(go_external *external, const char *path)
{
    int *index = go_table_at(external->arena, &external->index, path, strlen(path));
    if (*index < 0) {
        *index = external->files.count;
        GO_PUSH(external->arena, &external->files, go_file_map(external->arena, path));
        GO_PUSH(external->arena, &external->paths, path);
    }
    return external->files.at[*index];
}

static const char *entry(const Onnx__TensorProto *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (tensor->external_data[i]->key && strcmp(tensor->external_data[i]->key, key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

/* -1 if there is no such entry. */
static int64_t number_entry(const Onnx__TensorProto *tensor, const char *name, const char *key)
{
    const char *text = entry(tensor, key);
    if (!text)
        return -1;
    char *end;
    errno = 0;
    const int64_t value = strtoll(text, &end, 10);
    GO_REQUIRE(!errno && end != text && !*end && value >= 0, "tensor '%s' has a bad %s, '%s'",
               go_name_text(name).str, key, go_name_text(text).str);
    return value;
}

/* What the shape calls for, or -1 where that is not plain. The tensor's reader reports those. */
static int64_t implied_bytes(const Onnx__TensorProto *tensor)
{
    int64_t size = (int64_t)go_dtype_bytes((go_dtype)tensor->data_type);
    if (!size)
        return -1;
    for (size_t i = 0; i < tensor->n_dims; i++)
        if (tensor->dims[i] < 0 || __builtin_mul_overflow(size, tensor->dims[i], &size))
            return -1;
    return size;
}

static void attach(Onnx__TensorProto *tensor, void *context)
{
    if (tensor->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        return;
    const char *name = tensor->name ? tensor->name : "", *location = entry(tensor, "location");
    GO_REQUIRE(location && *location, "tensor '%s' has external data but names no file",
               go_name_text(name).str);
    const go_bytes file = map_once(context, locate(context, name, location));
    const int64_t offset = go_max(number_entry(tensor, name, "offset"), 0);
    int64_t length = number_entry(tensor, name, "length");
    if (length <= 0)
        length = implied_bytes(tensor);
    if (length < 0)
        length = go_max((int64_t)file.size - offset, 0);
    GO_REQUIRE(length <= (int64_t)file.size - offset,
               "'%s' is truncated: it has %zu bytes, and tensor '%s' needs %lld from byte %lld",
               go_name_text(location).str, file.size, go_name_text(name).str, (long long)length,
               (long long)offset);
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){ (size_t)length, (uint8_t *)file.at + offset };
    tensor->has_data_location = false;
    tensor->n_external_data = 0;
}

void go_external_attach(go_external *external, ProtobufCMessage *message)
{
    go_wire_each_tensor(message, attach, external);
}
