/* Every primitive that has an exporter means the same once it is written and read again. */
#include "export/form.h"
#include "onnx/import/lower.h"
#include "session/session.h"
#include "support/model_text.h"
#include "support/test.h"

static const char *name_of(go_arena *arena, go_id id)
{
    return go_format(arena, "v%d", id);
}

/* Writes a value and all that it needs, each as its own primitive. False if one has no form. */
static bool write_value(const go_exporter *ex, go_onnx_graph *out, go_table *done, go_id id)
{
    int *seen = go_table_at(ex->arena, done, &id, sizeof id);
    const go_node *node = go_node_of(ex->graph, id);
    if (++*seen || node->op == GO_OP_INPUT)
        return true;
    const char *name = name_of(ex->arena, id);
    if (node->constant) {
        go_onnx_add_initializer(ex->arena, out, name, &node->type,
                                go_graph_value(ex->graph, id)->data);
        return true;
    }
    go_form *form = go_primitive_form(ex, id);
    if (!form)
        return false;
    for (int i = 0; i < form->in.count; i++) {
        if (!write_value(ex, out, done, form->in.at[i]))
            return false;
        GO_PUSH(ex->arena, &form->node.inputs, name_of(ex->arena, form->in.at[i]));
    }
    GO_PUSH(ex->arena, &form->node.outputs, name);
    GO_PUSH(ex->arena, &out->nodes, form->node);
    return true;
}

/* NULL if the opset cannot say it. */
static const go_onnx_model *as_primitives(go_arena *arena, const go_onnx_model *model, int opset)
{
    const go_exporter ex = { arena, go_graph_new(arena), opset };
    const go_onnx_values inputs = model->graph.inputs;
    go_type *types = GO_NEW(arena, go_type, inputs.count);
    for (int i = 0; i < inputs.count; i++)
        types[i] = go_declared_type(ex.graph->dims, &inputs.at[i]);
    go_lower(ex.graph, model, types, inputs.count);

    go_onnx_model *out = go_onnx_new(arena, "forms", opset);
    for (int i = 0; i < inputs.count; i++)
        go_onnx_add_value(arena, &out->graph.inputs, name_of(arena, ex.graph->inputs.at[i]),
                          inputs.at[i].dtype, inputs.at[i].rank, inputs.at[i].dim);
    const go_id result = ex.graph->outputs.at[0];
    go_onnx_add_value(arena, &out->graph.outputs, name_of(arena, result), GO_NO_DTYPE, -1, NULL);
    if (!write_value(&ex, &out->graph, &(go_table){ 0 }, result))
        return NULL;
    go_onnx_check(out);
    return go_onnx_parse(arena, go_onnx_serialize(arena, out), NULL);
}

/* `since` is the first opset that can say it, or 0 for none. */
static void assert_round_trip(go_arena *arena, const char *text, int since)
{
    const go_onnx_model *model = go_test_model(arena, "opset 19 %s", text);
    const go_onnx_values inputs = model->graph.inputs;
    go_tensor *feeds = GO_NEW(arena, go_tensor, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        go_type type = { inputs.at[i].dtype, inputs.at[i].rank };
        for (int axis = 0; axis < type.rank; axis++)
            type.dim[axis] = inputs.at[i].dim[axis].size < 0 ? 7 : inputs.at[i].dim[axis].size;
        feeds[i] = go_tensor_new(arena, &type);
        go_tensor_randomise(&feeds[i], i);
    }
    const go_tensor *want = go_reference_run(arena, model, feeds, inputs.count, NULL);
    for (int opset = 6; opset <= GO_NEWEST_OPSET; opset++) {
        const go_onnx_model *written = as_primitives(arena, model, opset);
        ck_assert_msg(!written == (!since || opset < since), "opset %d: %s", opset, text);
        const go_tensor *got =
            written ? go_reference_run(arena, written, feeds, inputs.count, NULL) : want;
        ck_assert_msg(go_tensor_error(got, want) == 0, "opset %d changes: %s", opset, text);
    }
}

static const struct {
    const char *op_types, *signature;
    int since;
} maps[] = {
    { "Neg Abs Relu Sqrt Exp Log Tanh Sigmoid Softplus Floor Ceil Sin Cos Tan Asin Acos Atan"
      " Cast<to=6>",
      "float[n] a", 7 },
    { "Sign Erf Sinh Cosh Asinh Acosh Atanh IsNaN", "float[n] a", 9 },
    { "Expm1 Log1p", "float[n] a", 29 },
    { "Round", "double[n] a", 11 },
    { "Not", "bool[n] a", 7 },
    { "BitwiseNot", "int32[n] a", 18 },
    { "Add Sub Mul Div Pow Less Greater", "float[n] a, float[3,1] b", 7 },
    { "Max Min", "float[n] a, float[3,1] b", 8 },
    { "Max Min LessOrEqual GreaterOrEqual", "int64[n] a, int64[3,1] b", 12 },
    { "Mod<fmod=1>", "float[n] a, float[3,1] b", 10 },
    { "Equal And Or Xor", "bool[n] a, bool[3,1] b", 7 },
    { "BitwiseAnd BitwiseOr BitwiseXor", "uint8[n] a, uint8[3,1] b", 18 },
    { "BitShift<direction=\"LEFT\"> BitShift<direction=\"RIGHT\">", "uint8[n] a, uint8[3,1] b",
      11 },
    { "Add", "bfloat16[n] a, bfloat16[n] b", 0 },
};

GO_TEST_EACH(maps_survive, GO_COUNT(maps))
{
    char *rest = go_strdup(arena, maps[i].op_types);
    for (const char *op; (op = strsep(&rest, " "));)
        assert_round_trip(arena,
                          go_format(arena, "(%s) => (y) { y = %s(%s) }", maps[i].signature, op,
                                    strstr(maps[i].signature, "] b") ? "a, b" : "a"),
                          maps[i].since);
}

#define SLICE(size, start, end, step)                                                              \
    "(float[2," size "] x) => (y) { S = int64[1] {" start "} E = int64[1] {" end "}"               \
    " A = int64[1] {1} T = int64[1] {" step "} y = Slice(x, S, E, A, T) }"
#define RESHAPE(from, count, to)                                                                   \
    "(float[" from "] x) => (y) { S = int64[" count "] {" to "} y = Reshape(x, S) }"
#define IMAGE(body) "(float[n,4,h,6] x) => (y) {" body "}"

static const struct {
    const char *model;
    int since;
} others[] = {
    { "(bool[n] c, float[n] a, float b) => (y) { y = Where(c, a, b) }", 9 },
    { "(int32[n] a) => (y) { K = int32 {-2} y = Mod(a, K) }", 10 },
    { RESHAPE("n,s,6", "4", "0, 0, 2, 3"), 7 },
    { RESHAPE("n,s,6", "2", "-1, 3"), 7 },
    { "(float[n,s] x) => (y) { A = int64[1] {0} y = Unsqueeze(x, A) }", 0 },
    { "(float[n,1] x) => (y) { S = int64[3] {2, 1, 3} y = Expand(x, S) }", 8 },
    { "(float[n,2,3] x) => (y) { y = Transpose<perm=[1,2,0]>(x) }", 7 },
    { SLICE("7", "2", "5", "1"), 7 },
    { SLICE("7", "1", "99", "2"), 10 },
    { SLICE("7", "-1", "-99", "-1"), 10 },
    { SLICE("7", "5", "1", "-3"), 10 },
    { IMAGE("A = int64[2] {1, -1} y = ReduceSum(x, A)"), 7 },
    { IMAGE("A = int64[1] {2} y = ReduceMean(x, A)"), 7 },
    { IMAGE("a = ReduceMax(x) b = ReduceMin(x) c = ReduceProd(x) y = Concat<axis=1>(a, b, c)"), 7 },
    { IMAGE("W = float[6,3] y = MatMul(x, W)"), 7 },
    { IMAGE("W = float[6,2,2,3] y = Conv<group=2, pads=[0,1,2,3], strides=[2,1], "
            "dilations=[1,2]>(x, W)"),
      7 },
    { IMAGE("W = float[4,4,3,3] y = Conv<auto_pad=\"SAME_UPPER\", strides=[2,2]>(x, W)"), 0 },
    { IMAGE("W = float[4,3,3,3] y = ConvTranspose<group=2, pads=[1,0,1,2], strides=[2,2]>(x, W)"),
      7 },
    { IMAGE("W = float[4,3,3,3] y = ConvTranspose<output_padding=[1,1], strides=[2,2]>(x, W)"), 0 },
    { IMAGE("y = MaxPool<kernel_shape=[2,3], pads=[1,0,0,2]>(x)"), 7 },
    { IMAGE("y = AveragePool<kernel_shape=[2,3], pads=[1,0,0,2], count_include_pad=1>(x)"), 7 },
    { IMAGE("y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)"), 19 },
    { IMAGE("P = int64[8] {0,0,1,2,0,1,0,3} K = float {2} y = Pad(x, P, K)"), 11 },
    { IMAGE("P = int64[8] {0,0,0,2,0,0,0,3} y = Pad<mode=\"reflect\">(x, P)"), 11 },
    { IMAGE("P = int64[8] {0,0,0,2,0,0,0,3} y = Pad<mode=\"wrap\">(x, P)"), 19 },
    { "(float[n,4] x, int64[5] k) => (y) { y = Gather<axis=1>(x, k) }", 11 },
};

GO_TEST_EACH(views_reductions_and_contractions_survive, GO_COUNT(others))
{
    assert_round_trip(arena, others[i].model, others[i].since);
}
