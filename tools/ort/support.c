#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

OrtStatus *plugin_status(graphopt_status status)
{
    if (status == GRAPHOPT_OK)
        return NULL;
    const OrtErrorCode code = status == GRAPHOPT_ERR_UNSUPPORTED ? ORT_NOT_IMPLEMENTED
                              : status <= GRAPHOPT_ERR_INVALID   ? ORT_INVALID_ARGUMENT
                                                                 : ORT_EP_FAIL;
    return ort->CreateStatus(code, graphopt_last_error());
}

OrtStatus *plugin_no_memory(void)
{
    return ort->CreateStatus(ORT_EP_FAIL, "graphopt: not enough memory");
}

void plugin_log(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    ort->ReleaseStatus(ort->Logger_LogMessage(logger, level, text, "graphopt", 0, ""));
}

struct pool_block {
    struct pool_block *next;
    max_align_t items[];
};

void *pool_take(pool *from, size_t count, size_t item_bytes)
{
    struct pool_block *block =
        count < SIZE_MAX / 2 / item_bytes ? calloc(1, sizeof *block + count * item_bytes) : NULL;
    if (!block)
        return NULL;
    block->next = from->blocks;
    from->blocks = block;
    return block->items;
}

void pool_free(pool *all)
{
    while (all->blocks) {
        struct pool_block *block = all->blocks;
        all->blocks = block->next;
        free(block);
    }
}

OrtStatus *node_values(pool *memory, const OrtNode *node, value_role role, value_list *out)
{
    TRY((role == NODE_INPUTS    ? ort->Node_GetNumInputs
         : role == NODE_OUTPUTS ? ort->Node_GetNumOutputs
                                : ort->Node_GetNumImplicitInputs)(node, &out->count));
    TAKE(memory, out->at, out->count);
    return (role == NODE_INPUTS    ? ort->Node_GetInputs
            : role == NODE_OUTPUTS ? ort->Node_GetOutputs
                                   : ort->Node_GetImplicitInputs)(node, out->at, out->count);
}

OrtStatus *graph_nodes(pool *memory, const OrtGraph *graph, const OrtNode ***nodes, size_t *count)
{
    TRY(ort->Graph_GetNumNodes(graph, count));
    TAKE(memory, *nodes, *count);
    return ort->Graph_GetNodes(graph, *nodes, *count);
}

static OrtStatus *read_type(const OrtTensorTypeAndShapeInfo *type, int64_t *shape,
                            graphopt_tensor *out)
{
    ONNXTensorElementDataType dtype;
    size_t rank;
    TRY(ort->GetTensorElementType(type, &dtype));
    TRY(ort->GetDimensionsCount(type, &rank));
    if (rank > MOST_AXES)
        return ort->CreateStatus(ORT_NOT_IMPLEMENTED, "a tensor has too many axes");
    *out = (graphopt_tensor){ .dtype = (graphopt_dtype)dtype, .rank = (int)rank, .shape = shape };
    return ort->GetDimensions(type, shape, rank);
}

OrtStatus *tensor_of_value(const OrtValue *value, int64_t *shape, graphopt_tensor *out)
{
    OrtTensorTypeAndShapeInfo *type;
    TRY(ort->GetTensorTypeAndShape(value, &type));
    OrtStatus *status = read_type(type, shape, out);
    ort->ReleaseTensorTypeAndShapeInfo(type);
    return status ? status : ort->GetTensorData(value, (const void **)&out->data);
}

OrtStatus *tensor_of_declaration(const OrtValueInfo *value, int64_t *shape, graphopt_tensor *out)
{
    const OrtTypeInfo *info;
    const OrtTensorTypeAndShapeInfo *type = NULL;
    TRY(ort->GetValueInfoTypeInfo(value, &info));
    if (info)
        TRY(ort->CastTypeInfoToTensorInfo(info, &type));
    if (!type)
        return ort->CreateStatus(ORT_NOT_IMPLEMENTED, "one of its values is not a tensor");
    TRY(read_type(type, shape, out));
    if (!graphopt_tensor_bytes(&(graphopt_tensor){ .dtype = out->dtype }))
        return ort->CreateStatus(ORT_NOT_IMPLEMENTED, "graphopt lacks one of its element types");
    return ort->GetValueInfoName(value, &out->name);
}
