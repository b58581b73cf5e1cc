/* Changes a model as a model. Changed bytes seldom get past the reader, and these reach the
 * importers with odd shapes, types, attributes and constant inputs. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "fuzz/fuzz.h"
#include "onnx/import/lower.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

typedef struct mutator {
    go_arena *arena;
    go_onnx_model *model;
    go_onnx_node *node;
    go_onnx_value *input;
    uint64_t state;
} mutator;

static int below(mutator *m, int bound)
{
    return (int)(go_random(&m->state) % (uint64_t)bound);
}

static int64_t some_integer(mutator *m)
{
    static const int64_t edges[] = {
        INT32_MAX,        INT32_MIN,           INT64_MAX, INT64_MIN, INT64_C(1) << 32,
        INT64_C(1) << 61, GO_DIM_FIRST_HANDLE, 33,        64,        1000
    };
    return below(m, 8) ? below(m, 8) - 2 : edges[below(m, GO_COUNT(edges))];
}

static float some_real(mutator *m)
{
    static const float edges[] = { NAN, INFINITY, -INFINITY, 1e30F, 1e-30F, 0.5F };
    return below(m, 3) ? (float)some_integer(m) : edges[below(m, GO_COUNT(edges))];
}

static void change_input(mutator *m)
{
    go_onnx_value *input = m->input;
    input->origin = NULL;
    for (int axis = input->rank > 0 ? input->rank : 0; axis < GO_MAX_RANK; axis++)
        input->dim[axis] = (go_onnx_dim){ 1, "" };
    if (!below(m, 6))
        input->dtype = (go_dtype)(1 + below(m, GO_BF16));
    else if (input->rank <= 0 || !below(m, 4))
        input->rank = below(m, GO_MAX_RANK + 1);
    else
        input->dim[below(m, input->rank)] =
            (go_onnx_dim){ some_integer(m), below(m, 2) ? "n" : "" };
}

/* Importers look into what is constant. */
static void make_input_constant(mutator *m)
{
    go_type type = { m->input->dtype, m->input->rank > 0 ? m->input->rank : 0 };
    for (int axis = 0; axis < type.rank; axis++)
        type.dim[axis] = go_max(m->input->dim[axis].size, 0);
    GO_REQUIRE(go_dtype_bytes(type.dtype) && go_type_count(&type) <= 256, "too large");
    go_tensor tensor = go_tensor_new(m->arena, &type);
    for (int64_t i = 0; i < go_type_count(&type); i++)
        if (go_dtype_is_float(type.dtype))
            go_tensor_set_real(&tensor, i, some_real(m));
        else
            go_tensor_set_int(&tensor, i, some_integer(m));
    go_onnx_graph *graph = &m->model->graph;
    go_onnx_add_initializer(m->arena, graph, m->input->name, &type, tensor.data);
    *m->input = graph->inputs.at[--graph->inputs.count];
}

static void change_attr(mutator *m)
{
    GO_REQUIRE(m->node->attrs.count, "none to change");
    const go_onnx_attr old = m->node->attrs.at[below(m, m->node->attrs.count)];
    GO_REQUIRE(old.ints || old.floats, "not numbers");
    const int count = old.kind < GO_ONNX_FLOATS || below(m, 3) ? old.count : below(m, 12);
    int64_t *ints = GO_NEW(m->arena, int64_t, count);
    float *floats = GO_NEW(m->arena, float, count);
    for (int i = 0; i < count; i++) {
        const bool keep = i < old.count && below(m, count);
        ints[i] = keep && old.ints ? old.ints[i] : some_integer(m);
        floats[i] = keep && old.floats ? old.floats[i] : some_real(m);
    }
    go_onnx_set_attr(m->arena, m->node, old.name, old.kind, old.ints ? (void *)ints : floats,
                     count);
}

static void change_operator(mutator *m)
{
    const go_onnx_names known = go_supported_ops(m->arena);
    const char *name = known.at[below(m, known.count)], *dot = strrchr(name, '.');
    m->node->op_type = dot ? dot + 1 : name;
    m->node->domain = go_format(m->arena, "%.*s", dot ? (int)(dot - name) : 0, name);
    if (dot)
        go_onnx_set_opset(m->model, m->node->domain, 1);
}

static void rewire(mutator *m)
{
    go_onnx_names *inputs = &m->node->inputs;
    const int place = below(m, inputs->count + 1);
    if (place == inputs->count)
        GO_PUSH(m->arena, inputs, m->input->name);
    else if (below(m, 4))
        inputs->at[place] = below(m, 4) ? m->input->name : "";
    else
        inputs->count = place;
}

/* Most seeds have one node, and rewrite rules need several. */
static void append_node(mutator *m)
{
    static const char *const op_types[] = { "Add",    "Mul",    "Sub",       "Div", "Pow",
                                            "MatMul", "Expand", "Transpose", "Neg", "Shape" };
    enum { BINARY = 7 };
    go_onnx_graph *graph = &m->model->graph;
    GO_REQUIRE(graph->outputs.count, "nothing to follow");
    go_onnx_value *output = &graph->outputs.at[below(m, graph->outputs.count)];
    const char *in[] = { output->name, m->input->name };
    const char *name = go_format(m->arena, "v%d", below(m, 1000));
    if (below(m, 2)) {
        const go_type type = { GO_F32, below(m, 2), { 1 + below(m, 3) } };
        const float values[] = { (float)below(m, 4), 0.5F, -2 };
        in[1] = go_format(m->arena, "%s_weight", name);
        go_onnx_add_initializer(m->arena, graph, in[1], &type, values);
    }
    const int op = below(m, GO_COUNT(op_types));
    go_onnx_add_node(m->arena, graph, op_types[op], NULL, in, op < BINARY ? 2 : 1, &name, 1);
    *output = (go_onnx_value){ name, "", .rank = -1 };
}

static void change_opset(mutator *m)
{
    go_onnx_set_opset(m->model, "", 1 + below(m, 26));
}

static go_bytes mutated(go_bytes bytes, go_arena *arena, unsigned seed)
{
    static void (*const changes[])(mutator *) = {
        change_input, change_input, make_input_constant, make_input_constant, change_attr,
        change_attr,  rewire,       change_operator,     change_opset,        append_node,
    };
    mutator m = { arena, go_onnx_copy(arena, go_onnx_parse(arena, bytes, NULL)), .state = seed };
    const go_onnx_graph *graph = &m.model->graph;
    GO_REQUIRE(graph->nodes.count && graph->inputs.count, "nothing to change");
    m.node = &graph->nodes.at[below(&m, graph->nodes.count)];
    m.input = &graph->inputs.at[below(&m, graph->inputs.count)];
    changes[below(&m, GO_COUNT(changes))](&m);
    return go_onnx_serialize(arena, m.model);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    volatile size_t changed = 0;
    go_frame frame;
    GO_TRY (&frame, &go_fuzz_host) {
        GO_REQUIRE(seed % 4, "the bytes' turn");
        const go_bytes bytes = mutated((go_bytes){ data, size }, go_arena_new(), seed);
        GO_REQUIRE(bytes.size <= most, "too long");
        memcpy(data, bytes.at, bytes.size);
        changed = bytes.size;
    }
    return go_leave(&frame) == GRAPHOPT_OK ? changed : LLVMFuzzerMutate(data, size, most);
}
