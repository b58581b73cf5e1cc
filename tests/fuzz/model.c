/* Fuzzes the ONNX reader, the writer, and lowering with symbolic and with known dimensions. */
#include "fuzz/fuzz.h"
#include "onnx/import/lower.h"

static void parse(go_arena *arena, go_bytes bytes)
{
    go_onnx_parse(arena, bytes, NULL);
}

static void lower(go_arena *arena, const go_onnx_model *model, bool symbolic)
{
    go_graph *graph = go_graph_new(arena);
    const go_onnx_values inputs = model->graph.inputs;
    go_type *types = GO_NEW(arena, go_type, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        types[i] = go_declared_type(graph->dims, &inputs.at[i]);
        for (int axis = 0; !symbolic && axis < types[i].rank; axis++)
            if (!go_dim_known(types[i].dim[axis]))
                types[i].dim[axis] = 2;
    }
    go_lower(graph, model, types, inputs.count);
}

static void read_write_and_lower(go_arena *arena, go_bytes bytes)
{
    const go_onnx_model *model = go_onnx_parse(arena, bytes, NULL);
    if (go_fuzz_try(parse, go_onnx_serialize(arena, model)) == GRAPHOPT_ERR_INVALID)
        abort(); /* What we write, we must read. */
    lower(arena, model, bytes.size % 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    go_fuzz_try(read_write_and_lower, (go_bytes){ data, size });
    return 0;
}
