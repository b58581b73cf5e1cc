/* The diagrams, the e-graph's dump, and the GPU's source. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "command/harness.h"
#include "support/folder.h"
#include "support/model_text.h"

/* Each test needs a build that draws. */
static void enter_studio(go_arena *arena)
{
    enter_sandbox(arena);
    if (graphopt(arena, "mlp.onnx @ --dump-dot=-").status == 4)
        go_test_skip("this build has no Graphviz");
}

/* What dot makes of the file. It must have nothing to complain of. */
static const char *drawn(go_arena *arena, const char *path)
{
    const outcome result = run_program(arena, (const char *[]){ "dot", "-Tsvg", path, NULL });
    if (result.status == 127)
        go_test_skip("there is no dot");
    ck_assert_str_eq(result.err, "");
    return printed(result);
}

static int boxes_in(go_arena *arena, const char *options)
{
    return count_of(printed(graphopt(arena, "%s @ --dump-dot=-", options)), "tooltip=\"Kernel ");
}

GO_TEST(diagrams_go_to_a_folder_named_after_the_model)
{
    enter_studio(arena);
    ASSERT_HAS(printed(graphopt(arena, "mlp.onnx @ --dump-dot")), "Wrote mlp-dot/plan.dot");
    ck_assert_str_eq(go_test_listing(arena, "mlp-dot"), "input.dot plan.dot");
    ASSERT_HAS(drawn(arena, "mlp-dot/plan.dot"), "MatMul + Add + Relu");
    ASSERT_HAS(drawn(arena, "mlp-dot/input.dot"), "Relu_y");
    printed(graphopt(arena, "mlp.onnx @ --dump-dot=-out --render svg"));
    ASSERT_HAS(read_text(arena, "-out/plan.svg"), "1×8");
}

GO_TEST(repeated_blocks_fold_unless_detail_is_asked_for)
{
    enter_studio(arena);
    const int n_kernels =
        LENGTH(printed_json(arena, graphopt(arena, "net.onnx @ -O0 --json")), "kernels");
    ck_assert_int_eq(boxes_in(arena, "net.onnx -O0 --unfold"), n_kernels);
    ck_assert_int_le(boxes_in(arena, "net.onnx -O0"), n_kernels - 10);
    ASSERT_HAS(printed(graphopt(arena, "net.onnx @ -O0 --dump-dot=-")), "blocks of");
    ck_assert_int_eq(boxes_in(arena, "net.onnx -O0 --focus Tanh_b1 --radius 0"), 1);
    ck_assert_int_eq(boxes_in(arena, "net.onnx -O0 --focus Tanh_b1 --radius 1"), 3);
}

GO_TEST(a_large_model_has_one_box_for_the_nodes_of_each_kernel)
{
    enter_studio(arena);
    go_text text = { .arena = arena };
    go_text_add(&text, "(float[8,8] v0) => (v100) { W = float[8,8] ");
    for (int k = 0; k < 100; k++)
        go_text_add(&text, "t%d = MatMul(v%d, W) u%d = Tanh(t%d) v%d = Abs(u%d) ", k, k, k, k,
                    k + 1, k);
    save_model(arena, "m.onnx", go_format(arena, "%s}", go_text_string(&text)));
    printed(graphopt(arena, "m.onnx @ --dump-dot=out --unfold --disable chain"));
    const char *svg = drawn(arena, "out/input.dot");
    ck_assert_int_eq(count_of(svg, "MatMul, Tanh, Abs"), 100);
    ASSERT_HAS(svg, "Tanh_u57");
}

GO_TEST(a_batch_in_pieces_shows_each_kernel_once)
{
    enter_studio(arena);
    const char *options = "net.onnx --dim batch=1024";
    const int n_launches =
        LENGTH(printed_json(arena, graphopt(arena, "%s @ --json", options)), "kernels");
    const char *words = strstr(printed(graphopt(arena, "%s @", options)), "for each of ");
    ck_assert_ptr_nonnull(words);
    const int pieces = (int)strtol(words + strlen("for each of "), NULL, 10);
    ck_assert_int_eq(boxes_in(arena, go_format(arena, "%s --unfold", options)) * pieces,
                     n_launches);
}

GO_TEST(names_stay_text)
{
    static const char *const names[][2] = { { "a\"b", "a&quot;b" },
                                            { "ends\\", "ends\\" },
                                            { "<script>x</script>", "&lt;script&gt;x" },
                                            { "{a|b}&amp;", "{a|b}&amp;amp;" },
                                            { "\\N", "\\N" },
                                            { "層/é", "層/é" },
                                            { "\x01\xff", "\\x01\\xff" } };
    enter_studio(arena);
    go_onnx_model *model =
        go_test_model(arena, "(float[4] a) => (i) { b = Tanh(a) c = Relu(b) d = Sqrt(c) e = Erf(d) "
                             "f = Sigmoid(e) g = Neg(f) h = Exp(g) i = Abs(h) }");
    for (int k = 0; k < GO_COUNT(names); k++)
        model->graph.nodes.at[k].name = names[k][0];
    model->graph.nodes.at[GO_COUNT(names)].name = go_format(arena, "%020000d", 0);
    go_onnx_save(model, "m.onnx");
    printed(graphopt(arena, "m.onnx @ --dump-dot=out --dump-egraph=out"));
    static const char *const files[] = { "out/input.dot", "out/plan.dot", "out/egraph.dot" };
    for (int f = 0; f < GO_COUNT(files); f++) {
        const char *svg = drawn(arena, files[f]);
        ASSERT_LACKS(svg, "<script");
        for (int k = 0; k < GO_COUNT(names); k++)
            ASSERT_HAS(svg, names[k][1]);
    }
}

GO_TEST(rendering_without_dot_says_what_to_install_and_keeps_the_source)
{
    enter_studio(arena);
    setenv("PATH", "/nowhere", 1);
    ASSERT_EXITS(graphopt(arena, "mlp.onnx @ --dump-dot=out --render png"), 6, "install Graphviz");
    ck_assert_str_eq(go_test_listing(arena, "out"), "input.dot");
}

GO_TEST(a_measured_diagram_has_both_times)
{
    enter_studio(arena);
    const char *dot = printed(graphopt(arena, "profile mlp.onnx @ --runs 1 --dump-dot=-"));
    ASSERT_HAS(dot, "Measured ");
    ASSERT_HAS(dot, "Predicted ");
    save_model(arena, "m.onnx",
               "(float[64] x) => (y) { r = Relu(x) n = NonZero(r) f = Cast<to=1>(n) y = Sqrt(f) }");
    printed(graphopt(arena, "profile m.onnx @ --runs 1 --dump-dot=parts"));
    ASSERT_HAS(drawn(arena, "parts/input.dot"), "Input x");
    ASSERT_HAS(drawn(arena, "parts/plan.dot"), "Sqrt");
}

/* Walks down from a class of kernels as an extractor would, and pays for each class once. */
static double chosen_cost(const json_t *egraph, const char *class, json_t *paid)
{
    if (json_object_get(paid, class))
        return 0;
    json_object_set_new(paid, class, json_true());
    json_t *nodes = member(egraph, "nodes"), *node, *chosen = NULL;
    const char *id;
    json_object_foreach(nodes, id, node)
    {
        if (!strcmp(STRING(node, "eclass"), class) && json_object_get(node, "chosen")) {
            ck_assert_ptr_null(chosen);
            chosen = node;
        }
    }
    ck_assert_ptr_nonnull(chosen);
    double cost_ns = NUMBER(chosen, "cost");
    for (int k = 0; k < LENGTH(chosen, "children"); k++) {
        const char *child = json_string_value(json_array_get(member(chosen, "children"), k));
        cost_ns += chosen_cost(egraph, STRING(member(nodes, child), "eclass"), paid);
    }
    return cost_ns;
}

GO_TEST_EACH(the_chosen_nodes_of_the_egraph_cost_what_the_plan_does, 2)
{
    enter_studio(arena);
    const json_t *plan = printed_json(
        arena, graphopt(arena, "net.onnx @ --json --dump-egraph=out %s", i ? "-O0" : ""));
    const json_t *egraph =
        printed_json(arena, (outcome){ .out = read_text(arena, "out/egraph.json") });
    json_t *paid = printed_json(arena, (outcome){ .out = "{}" });
    ck_assert_double_eq_tol(chosen_cost(egraph, STRING(egraph, "root_eclasses/0"), paid),
                            1e6 * NUMBER(plan, "predicted_ms"), 1);
    const char *id;
    json_t *nodes = member(egraph, "nodes"), *node;
    json_object_foreach(nodes, id, node)
    {
        member(member(egraph, "class_data"), STRING(node, "eclass"));
        for (int k = 0; k < LENGTH(node, "children"); k++)
            member(nodes, json_string_value(json_array_get(member(node, "children"), k)));
    }
}

GO_TEST(the_egraph_is_drawn_near_the_node_that_is_explained)
{
    enter_studio(arena);
    const char *near = printed(graphopt(arena, "explain net.onnx Conv_a1 @ --dump-egraph=-"));
    ASSERT_HAS(near, "near Conv_a1");
    ASSERT_HAS(near, "conv direct(v");
    ASSERT_LACKS(near, "Conv_a3");
    ASSERT_HAS(printed(graphopt(arena, "net.onnx @ --dump-egraph=-")), "Conv_a3");
}

GO_TEST(a_gpu_is_planned_for_and_its_source_written_on_any_machine)
{
    enter_sandbox(arena);
    const char *summary = printed(graphopt(arena, "net.onnx --target h100 --dump-cuda out"));
    ASSERT_HAS(summary, "cuda");
    const char *listing = go_test_listing(arena, "out");
    ASSERT_HAS(read_text(arena, go_format(arena, "out/%.*s", (int)strcspn(listing, " "), listing)),
               "__global__");
    ASSERT_HAS(printed(graphopt(arena, "explain net.onnx Conv_a0 --target h100")), "chosen");
}

/* This `dot` sends the signal while the picture is open. */
GO_TEST_EACH(a_signal_ends_the_command_and_leaves_no_part_of_a_file, 2)
{
    const int number = i ? SIGTERM : SIGINT;
    enter_studio(arena);
    save_text("dot", go_format(arena, "#!/bin/sh\nkill -%d $PPID\n", number));
    ck_assert_int_eq(chmod("dot", 0700), 0);
    setenv("PATH", ".", 1);
    signal(number, SIG_DFL);
    ck_assert_int_eq(graphopt(arena, "mlp.onnx @ --dump-dot=out --render svg").status,
                     128 + number);
    ck_assert_str_eq(go_test_listing(arena, "out"), "input.dot");
}
