/* Lowering a whole model: symbols, opaque nodes, sources, and the choice of input types. */
#include "onnx/import/part.h"
#include "session/shapes.h"
#include "session/widen.h"
#include "support/model_text.h"
#include "support/test.h"

static const go_lowered *lower(go_arena *arena, const char *text, bool symbolic)
{
    const go_onnx_model *model = go_test_model(arena, "%s", text);
    go_graph *graph = go_graph_new(arena);
    const go_type *types = go_feed_types(arena, model, NULL, symbolic ? graph->dims : NULL, NULL);
    return go_lower(graph, model, types, go_feed_count(&model->graph));
}

static const char *type_of(const go_lowered *lowered, const char *name)
{
    const go_graph *graph = lowered->graph;
    const go_type *type = go_type_of(graph, go_lowered_value(lowered, name));
    return go_strdup(graph->arena, go_type_text(graph->dims, type).str);
}

GO_TEST(symbols_pass_through_shape_arithmetic)
{
    const go_lowered *lowered = lower(
        arena,
        "(float[b,n,8] x) => (y, r, e) { s = Shape(x) Z = int64[1] {0} O = int64[1] {1} "
        "T = int64[1] {2} lead = Slice(s, Z, T) H = int64[2] {2,-1} to = Concat<axis=0>(lead, H) "
        "y = Reshape(x, to) I = int64 {1} S = int64 {0} count = Gather(s, I) r = Range(S, count, "
        "I) "
        "E = int64[1] {9223372036854775807} e = Slice(x, Z, E, O) }",
        true);
    ck_assert_str_eq(type_of(lowered, "y"), "float32[b,n,2,4]");
    ck_assert_str_eq(type_of(lowered, "r"), "int64[n]");
    ck_assert_str_eq(type_of(lowered, "e"), "float32[b,n,8]");
}

static const char *const layers_of_halves[] = {
    "BatchNormalization(x, C, C, C, C)",
    "InstanceNormalization(x, C, C)",
    "GroupNormalization<num_groups=2>(x, C, C)",
    "LayerNormalization(x, C, C)",
    "RMSNormalization(x, C)",
    "Softmax(x)",
    "Gelu(x)",
    "Gelu<approximate=\"tanh\">(x)",
    "HardSwish(x)",
    "Attention<is_causal=1>(x, x, x)",
};

GO_TEST_EACH(a_layer_of_halves_rounds_nothing_within, GO_COUNT(layers_of_halves))
{
    const char *text =
        go_format(arena, "opset 23 (float16[2,4,3,4] x) => (y) { C = float16[4] y = %s }",
                  layers_of_halves[i]);
    const go_lowered *lowered = lower(arena, text, false);
    ck_assert_str_eq(type_of(lowered, "y"), "float16[2,4,3,4]");
    for (go_id id = 0; id < lowered->graph->nodes.count; id++) {
        const go_node *node = go_node_of(lowered->graph, id);
        if (node->type.dtype == GO_F16 && go_ops[node->op].kind != GO_LEAF)
            ck_assert_msg(node->op == GO_OP_CAST && node->attrs.count == 2, "%s in float16",
                          go_ops[node->op].name);
    }
    const go_graph *wide = go_widen(arena, lowered->graph, true);
    for (go_id id = 0; id < wide->nodes.count; id++)
        for (int j = 0; j < 2 && go_node_of(wide, id)->op == GO_OP_MATMUL; j++)
            ck_assert_int_eq(go_node_of(wide, go_node_of(wide, id)->in[j])->encoding, GO_F16);
}

GO_TEST(a_cast_may_only_give_its_type)
{
    const go_lowered *lowered =
        lower(arena,
              "(float[2] x) => (a, b) { a = Cast<to=10>(x) b = Cast<to=10, graphopt_rounds=0>(x) }",
              false);
    ck_assert_int_eq(go_node_of(lowered->graph, go_lowered_value(lowered, "a"))->attrs.count, 1);
    ck_assert_int_eq(go_node_of(lowered->graph, go_lowered_value(lowered, "b"))->attrs.count, 2);
}

GO_TEST(an_unknown_operator_takes_its_declared_type)
{
    const go_lowered *lowered =
        lower(arena, "(float[n,3] x) => (float[n,5] t, y) { t = mine.Odd(x) y = Relu(t) }", false);
    ck_assert_int_eq(lowered->fate[0], GO_UNSUPPORTED);
    ck_assert_str_eq(lowered->why[0], "the operator 'mine.Odd'");
    ck_assert_int_eq(lowered->fate[1], GO_LOWERED);
    ck_assert_str_eq(type_of(lowered, "y"), "float32[1,5]");
}

GO_TEST(what_reads_an_untyped_value_is_opaque)
{
    const go_lowered *lowered =
        lower(arena, "(float[3] x) => (y) { t = NonZero(x) y = Neg(t) }", false);
    ck_assert_int_eq(lowered->fate[0], GO_NEEDS_RUN);
    ck_assert_int_eq(lowered->fate[1], GO_NEEDS_RUN);
    ck_assert_int_eq(go_node_of(lowered->graph, lowered->graph->outputs.at[0])->op, GO_OP_OPAQUE);
}

GO_TEST(a_dead_node_is_not_looked_at)
{
    const go_lowered *lowered = lower(
        arena, "(float[3] x) => (y) { a = mine.Odd(x) b = Concat<axis=7>(x) y = Neg(x) }", false);
    ck_assert_int_eq(lowered->fate[0], GO_DEAD);
    ck_assert_int_eq(lowered->fate[1], GO_DEAD);
    ck_assert_int_eq(go_lowered_value(lowered, "a"), GO_NONE);
}

GO_TEST(a_function_counts_as_the_node_that_calls_it)
{
    const go_lowered *lowered = lower(arena,
                                      "(float[3] x) => (y) { t = Neg(x) y = mine.F(t) } "
                                      "mine.F (a) => (c) { b = Exp(a) c = Tanh(b) }",
                                      false);
    const go_node *last = go_node_of(lowered->graph, go_lowered_value(lowered, "y"));
    const go_node *inner = go_node_of(lowered->graph, last->in[0]);
    ck_assert(inner->op == GO_OP_EXP && inner->sources.count == 1 && inner->sources.at[0] == 1);
}

GO_TEST(an_error_in_a_function_names_both_nodes)
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "node 'Concat_b' (Concat), within node",
                    lower(arena,
                          "(float[3] x) => (y) { y = mine.F(x) } "
                          "mine.F (a) => (b) { b = Concat<axis=3>(a) }",
                          false));
}

GO_TEST(all_unknown_operators_are_listed_at_once)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(float[3] x) => (y) { a = mine.One(x) b = mine.One(a) y = mine.Two(b) d = mine.Dead(x) }");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "and 1 more); the operator 'mine.Two'",
                    go_require_supported(model, &(go_part_options){ 0 }));
    ck_assert_ptr_null(strstr(go_last_error(), "Dead"));
}

GO_TEST(no_operator_has_two_importers)
{
    const go_onnx_names names = go_supported_ops(arena);
    for (int j = 1; j < names.count; j++)
        ck_assert_str_lt(names.at[j - 1], names.at[j]);
}

#define OPEN_INPUTS "(float[b,3,h,w] image, int64[b,n] ids, int64[?,n] mask) => (image) { }"

GO_TEST(open_dimensions_are_assumed_once)
{
    go_text assumed = { .arena = arena };
    const go_type *types =
        go_feed_types(arena, go_test_model(arena, OPEN_INPUTS), NULL, NULL, &assumed);
    ck_assert_str_eq(go_text_string(&assumed), "b=1, h=224, w=224, n=128, mask[0]=1");
    ck_assert_str_eq(go_type_text(NULL, &types[2]).str, "int64[1,128]");
}

GO_TEST(a_given_shape_fixes_its_symbols_everywhere)
{
    const go_named_shape shape = { "ids", 2, { 4, 9 } }, dim = { "h", 1, { 32 } };
    const go_onnx_model *model = go_test_model(arena, OPEN_INPUTS);
    const go_type *types =
        go_feed_types(arena, model, &(go_shape_options){ &shape, &dim, 1, 1 }, NULL, NULL);
    ck_assert_str_eq(go_type_text(NULL, &types[0]).str, "float32[4,3,32,224]");
    ck_assert_str_eq(go_type_text(NULL, &types[2]).str, "int64[1,9]");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_USAGE, "no input 'h'; it has 'image', 'ids', 'mask'",
                    go_feed_types(arena, model, &(go_shape_options){ &dim, NULL, 1 }, NULL, NULL));
    GO_ASSERT_FAILS(
        GRAPHOPT_ERR_USAGE, "no dimension 'ids'; they have 'b', 'h', 'w', 'n'",
        go_feed_types(arena, model, &(go_shape_options){ NULL, &shape, 0, 1 }, NULL, NULL));
}
