/* Fuzzes the ONNX reader and writer, lowering, the reference interpreter and the rewritten model.
 */
#include <stdio.h>

#include "export/export.h"
#include "fuzz/fuzz.h"
#include "graph/evaluate.h"
#include "onnx/import/lower.h"

static void parse(go_arena *arena, go_bytes bytes)
{
    go_onnx_parse(arena, bytes, NULL);
}

static void must_read(go_bytes written)
{
    if (go_fuzz_try(parse, written) != GRAPHOPT_ERR_INVALID)
        return;
    (void)fprintf(stderr, "what was written cannot be read: %s\n", go_last_error());
    abort();
}

/* Every size that the model leaves open is 2. */
static go_graph *lower(go_arena *arena, const go_onnx_model *model)
{
    go_graph *graph = go_graph_new(arena);
    const go_onnx_values inputs = model->graph.inputs;
    go_type *types = GO_NEW(arena, go_type, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        types[i] = go_declared_type(graph->dims, &inputs.at[i]);
        for (int axis = 0; axis < types[i].rank; axis++)
            if (!go_dim_known(types[i].dim[axis]))
                types[i].dim[axis] = 2;
    }
    go_lower(graph, model, types, inputs.count);
    return graph;
}

/* A valid model may also ask for any amount of work. */
static void require_little_work(go_arena *arena, const go_graph *graph)
{
    double work = 0;
    for (go_id id = 0; id < graph->nodes.count; id++) {
        const go_node *node = go_node_of(graph, id);
        go_type *in = GO_NEW(arena, go_type, node->n_in);
        for (int i = 0; i < node->n_in; i++)
            in[i] = *go_type_of(graph, node->in[i]);
        work += (double)go_type_count(&node->type) +
                go_op_flops(node->op, node->attrs, in, node->n_in, &node->type);
    }
    GO_REQUIRE(work < 1e5 && graph->nodes.count < 2000, "too much work");
}

/* NULL where a part is unknown or random. */
static const go_tensor *answers(go_arena *arena, const go_graph *graph)
{
    for (go_id id = 0; id < graph->nodes.count; id++)
        if (go_node_of(graph, id)->op == GO_OP_OPAQUE || go_node_of(graph, id)->op == GO_OP_RANDOM)
            return NULL;
    go_tensor *in = GO_NEW(arena, go_tensor, graph->inputs.count);
    go_tensor *out = GO_NEW(arena, go_tensor, graph->outputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        in[i] = go_tensor_new(arena, go_type_of(graph, graph->inputs.at[i]));
        go_tensor_randomise(&in[i], (uint64_t)i);
    }
    go_evaluate(arena, graph, in, graph->outputs.at, graph->outputs.count, out);
    return out;
}

static void use_model(go_arena *arena, go_bytes bytes)
{
    const go_onnx_model *model = go_onnx_parse(arena, bytes, NULL);
    must_read(go_onnx_serialize(arena, model));
    const go_graph *graph = lower(arena, model);
    require_little_work(arena, graph);
    const go_tensor *want = answers(arena, graph);

    const go_export_options options = { .opset = bytes.size % 2 ? 23 : 0, .search.exact = true };
    const go_onnx_model *rewritten = go_export(arena, model, &options);
    must_read(go_onnx_serialize(arena, rewritten));
    const go_tensor *got = want ? answers(arena, lower(arena, rewritten)) : NULL;
    for (int i = 0; got && i < graph->outputs.count; i++)
        if (go_tensor_error(&got[i], &want[i]) > 1e-2) {
            (void)fprintf(stderr, "the rewritten model changes output %d\n", i);
            abort();
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    go_fuzz_try(use_model, (go_bytes){ data, size });
    return 0;
}
