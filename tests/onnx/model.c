/* A model's structure, and writing it. */
#include <signal.h>
#include <sys/resource.h>

#include "support/folder.h"
#include "support/model_text.h"
#include "support/test.h"

static const char *const broken[][2] = {
    { "(x) => (y) { y = Add(x, nowhere) }", "node 'Add_y' reads 'nowhere'" },
    { "(x) => (y) { t = Relu(x) }", "output 'y'" },
    { "(x) => (y) { t = Relu(y) y = Relu(t) }", "cycle" },
    { "(x) => (y) { y = If<g = () => (y) {}>(x) }", "cycle" },
    { "(x) => (y) { y = Relu(x) y = Neg(x) }", "'y' is defined twice" },
    { "(x, x) => (x) {}", "'x' is defined twice" },
    { "(x) => (y) { y = If<g = () => (p) { p = Neg(q) }>(x) }", "'q'" },
    { "(x) => (y) { y = Elu<alpha=@a>(x) }", "not in a function" },
    { "(x) => (x) {} m.F(a) => (b) { b = Neg(x) }", "reads 'x'" },
    { "(x) => (x) {} m.F(a) => (b) { b = m.G(a) } m.G(a) => (b) { b = m.F(a) }", "calls itself" },
    { "(x) => (x) {} m.F(a) => (a) {} m.F(a) => (a) {}", "'F' is defined twice" },
};

GO_TEST_EACH(a_broken_structure_is_explained, GO_COUNT(broken))
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, broken[i][1], go_test_model(arena, "%s", broken[i][0]));
}

GO_TEST(functions_that_double_at_each_level_are_refused)
{
    go_text text = { .arena = arena };
    for (int f = 0; f < 40; f++)
        go_text_add(&text, "m.F%d(a) => (c) { b = m.F%d(a) c = m.F%d(b) }", f, f + 1, f + 1);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "written out",
                    go_test_model(arena, "(x) => (x) {} %s", go_text_string(&text)));
}

GO_TEST(nodes_follow_what_they_read_and_capture)
{
    const go_onnx_model *model =
        go_test_model(arena, "(x, c) => (y) { y = If<g = (own) => (p, t) { p = Sum(own, u, t) }>(c)"
                             " u = Neg(t) t = Relu(x) z = Abs(x) }");
    ck_assert_str_eq(go_test_op_types(arena, &model->graph), "Relu Neg If Abs");
    const go_onnx_names captures = model->graph.nodes.at[2].captures;
    ck_assert_int_eq(captures.count, 2);
    ck_assert_str_eq(captures.at[0], "u");
    ck_assert_str_eq(captures.at[1], "t");
}

GO_TEST(a_model_survives_writing_and_reading)
{
    const go_onnx_model *built = go_test_model(
        arena, "(float[n,?,3] x, float[2] w, int64[*] k) => (float y) { w = float[2] {1, 2}"
               " y = m.Op<f=0.5, fs=[1.0,2.0], i=-3, is=[4,5], s=\"a\", ss=[\"b\",\"\"],"
               " t=int8[1] {7}, g = () => (p) { p = Neg(x) }>(x, , w) }"
               " m.Op(a) => (b) { b = Elu<alpha=@f>(a) }");
    const go_bytes bytes = go_onnx_serialize(arena, built);
    const go_onnx_model *model = go_onnx_parse(arena, bytes, NULL);
    const go_onnx_graph *graph = &model->graph;
    ck_assert_int_eq(graph->inputs.count, 2);
    ck_assert_str_eq(graph->inputs.at[0].dim[0].name, "n");
    ck_assert_int_eq(graph->inputs.at[0].dim[1].size, -1);
    ck_assert_int_eq(graph->inputs.at[0].dim[2].size, 3);
    ck_assert_int_eq(graph->inputs.at[1].rank, -1);
    ck_assert_int_eq(graph->defaults.at[0].place, 1);
    ck_assert_int_eq(graph->outputs.at[0].rank, 0);

    const go_onnx_node *node = graph->nodes.at;
    ck_assert_str_eq(node->inputs.at[1], "");
    ck_assert_float_eq(go_onnx_find_attr(node, "f")->floats[0], 0.5F);
    ck_assert_float_eq(go_onnx_find_attr(node, "fs")->floats[1], 2);
    ck_assert_int_eq(go_onnx_find_attr(node, "i")->ints[0], -3);
    ck_assert_int_eq(go_onnx_find_attr(node, "is")->ints[1], 5);
    ck_assert_str_eq(go_onnx_find_attr(node, "s")->strings[0], "a");
    ck_assert_str_eq(go_onnx_find_attr(node, "ss")->strings[1], "");
    ck_assert_mem_eq(go_onnx_find_attr(node, "t")->tensor->data, "\7", 1);
    ck_assert_str_eq(go_test_op_types(arena, go_onnx_find_attr(node, "g")->graphs), "Neg");
    const go_onnx_node *inner = go_onnx_find_function(model, node)->body.nodes.at;
    ck_assert_str_eq(inner->attrs.at[0].refers_to, "f");

    const go_bytes again = go_onnx_serialize(arena, model);
    ck_assert_uint_eq(again.size, bytes.size);
    ck_assert_mem_eq(again.at, bytes.at, bytes.size);
}

#define HEAVY "(x) => (y) { A = float[300] B = float[2] C = float[5000] y = Sum(x, A, B, C) }"

static void assert_same_weights(const go_onnx_model *got, const go_onnx_model *want)
{
    ck_assert_int_eq(got->graph.initializers.count, want->graph.initializers.count);
    for (int i = 0; i < want->graph.initializers.count; i++)
        ck_assert_mem_eq(got->graph.initializers.at[i].data, want->graph.initializers.at[i].data,
                         want->graph.initializers.at[i].size_bytes);
}

GO_TEST(weights_go_beside_a_large_model_and_never_over_its_own)
{
    const char *folder = go_test_folder(arena), *path = go_format(arena, "%s/m.onnx", folder);
    const go_onnx_model *built = go_test_model(arena, HEAVY);
    go_onnx_save(built, path);
    ck_assert_str_eq(go_test_listing(arena, folder), "m.onnx");

    go_onnx_save_within(go_onnx_load(arena, path), path, 1000);
    ck_assert_str_eq(go_test_listing(arena, folder), "m.onnx m.onnx.data");
    const go_onnx_model *split = go_onnx_load(arena, path);
    ck_assert_uint_lt(split->file.size, 1000);
    assert_same_weights(split, built);

    go_onnx_save_within(split, path, 1000);
    ck_assert_str_eq(go_test_listing(arena, folder), "m.onnx m.onnx.1.data m.onnx.data");
    assert_same_weights(go_onnx_load(arena, path), built);
}

GO_TEST_EACH(a_full_disk_leaves_the_old_file_alone, 2)
{
    const char *folder = go_test_folder(arena), *path = go_format(arena, "%s/m.onnx", folder);
    const go_onnx_model *built = go_test_model(arena, HEAVY);
    go_onnx_save(built, path);
    const go_onnx_model *loaded = go_onnx_load(arena, path);

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 10000, usual.rlim_max });
    go_frame frame;
    GO_TRY (&frame, NULL)
        go_onnx_save_within(loaded, path, i ? 1000 : 100000);
    setrlimit(RLIMIT_FSIZE, &usual); /* Before any assertion, which Check writes to a file. */
    const graphopt_status status = go_leave(&frame);
    ck_assert_int_eq(status, GRAPHOPT_ERR_WRITE);
    ck_assert_str_eq(go_test_listing(arena, folder), "m.onnx");
    assert_same_weights(go_onnx_load(arena, path), built);
}
