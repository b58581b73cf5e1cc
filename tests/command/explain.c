/* Why a plan is what it is, and who is to blame when it is wrong. */
#include "command/harness.h"
#include "onnx/tensor_file.h"
#include "support/model_text.h"

static const struct {
    const char *options, *node;
} questions[] = {
    { "net.onnx", "Conv_a1" },
    { "net.onnx", "Relu_v4" },
    { "net.onnx --force Conv_c1=conv/direct/channels-last/1", "Conv_a1" },
    { "mlp.onnx -O0", "MatMul_t" },
    { "net.onnx --dim batch=1024", "Conv_a2" }, /* Large enough to run in pieces. */
};

GO_TEST_EACH(forcing_an_alternative_gives_the_cost_that_was_stated, GO_COUNT(questions))
{
    enter_sandbox(arena);
    const char *options = questions[i].options, *node = questions[i].node;
    const json_t *why =
        printed_json(arena, graphopt(arena, "explain %s %s @ --json", options, node));
    ck_assert(json_is_true(member(why, "alternatives/0/chosen")));
    ck_assert_double_eq_tol(NUMBER(why, "alternatives/0/plan_ms") / NUMBER(why, "predicted_ms"), 1,
                            1e-7);
    const int count = LENGTH(why, "alternatives");
    for (int k = 0; k < count; k += 1 + count / 8) {
        const json_t *listed = member(why, go_format(arena, "alternatives/%d", k));
        const json_t *plan = printed_json(arena, graphopt(arena, "%s @ --json --force %s=%s",
                                                          options, node, STRING(listed, "name")));
        ck_assert_double_eq_tol(NUMBER(plan, "predicted_ms") / NUMBER(listed, "plan_ms"), 1, 1e-7);
    }
}

GO_TEST(a_forced_plan_uses_the_alternative_and_is_still_right)
{
    enter_sandbox(arena);
    const json_t *why = printed_json(arena, graphopt(arena, "explain net.onnx Conv_a1 @ --json"));
    ck_assert_int_gt(LENGTH(why, "alternatives"), 3);
    const char *name = STRING(why, "alternatives/3/name");
    const json_t *forced = printed_json(
        arena, graphopt(arena, "explain net.onnx Conv_a1 @ --json --force Conv_a1=%s", name));
    ck_assert_str_eq(go_format(arena, "%s/%s/%s/%d", STRING(forced, "kernels/0/kind"),
                               STRING(forced, "kernels/0/algorithm"),
                               STRING(forced, "kernels/0/layout"),
                               LENGTH(forced, "kernels/0/nodes")),
                     name);
    printed(graphopt(arena, "check net.onnx @ --force Conv_a1=%s", name));
    ASSERT_EXITS(graphopt(arena, "net.onnx @ --force Conv_a1=conv/magic"), 2, "'conv/magic'");
}

GO_TEST(an_alternative_is_forced_in_the_part_that_has_its_node)
{
    enter_sandbox(arena);
    save_model(arena, "m.onnx",
               "(float[8,8] x) => (y) { W = float[8,8] t = MatMul(x, W) r = Relu(t) n = NonZero(r) "
               "f = Cast<to=1>(n) y = Sqrt(f) }");
    const char *line = "profile m.onnx @ --runs 1 --json";
    ck_assert_int_eq(LENGTH(printed_json(arena, graphopt(arena, "%s", line)), "kernels/0/nodes"),
                     2);
    const json_t *forced =
        printed_json(arena, graphopt(arena, "%s --force t=matmul/direct/row-major/1", line));
    ck_assert_int_eq(LENGTH(forced, "kernels/0/nodes"), 1);
}

static const struct {
    const char *model, *options, *reason, *words;
} partings[] = {
    { "(float[8,8] x) => (y, z) { W = float[8,8] t = MatMul(x, W) y = Tanh(t) z = Exp(t) }", "",
      "second-reader", "'Exp_z' reads the value too" },
    { "(float[8,8] x) => (y, t) { W = float[8,8] t = MatMul(x, W) y = Tanh(t) }", "", "output",
      "an output of the graph" },
    { "(float[8,8] x) => (y) { W = float[8,8] t = MatMul(x, W) y = Tanh(t) }", "-O0", "option",
      "-O0" },
    { "(float[8,8] x) => (y) { W = float[8,8] t = MatMul(x, W) y = Tanh(t) }",
      "--disable epilogue@Tanh_y", "option", "--disable" },
    { "(float[8,8] x) => (y) { W = double[8,8] d = Cast<to=11>(x) t = Mod<fmod=1>(d, W) y = "
      "Tanh(t) }",
      "", "guard", "cannot be part of a fused program" },
};

GO_TEST_EACH(explain_says_why_two_nodes_are_apart, GO_COUNT(partings))
{
    enter_sandbox(arena);
    save_model(arena, "m.onnx", partings[i].model);
    const json_t *why =
        printed_json(arena, graphopt(arena, "explain m.onnx y @ --json %s", partings[i].options));
    ck_assert_int_eq(LENGTH(why, "not_fused"), 1);
    ck_assert_str_eq(STRING(why, "not_fused/0/reader"), "Tanh_y");
    ck_assert_str_eq(STRING(why, "not_fused/0/reason"), partings[i].reason);
    ASSERT_HAS(printed(graphopt(arena, "explain m.onnx y @ %s", partings[i].options)),
               partings[i].words);
}

GO_TEST(a_program_that_is_too_long_is_a_budget)
{
    enter_sandbox(arena);
    go_text text = { .arena = arena };
    go_text_add(&text, "(float[64] v0) => (v150) { ");
    for (int k = 0; k < 150; k++)
        go_text_add(&text, "v%d = Tanh(v%d) ", k + 1, k);
    save_model(arena, "m.onnx", go_format(arena, "%s}", go_text_string(&text)));
    const json_t *why = printed_json(arena, graphopt(arena, "explain m.onnx v150 @ --json"));
    ck_assert_str_eq(STRING(why, "not_fused/0/reason"), "budget");
}

GO_TEST(a_reorder_is_explained_beside_its_reader)
{
    enter_sandbox(arena);
    const char *line = "explain net.onnx Conv_c3 @ --force Relu_v4=conv/direct/channels-last/3";
    const json_t *why = printed_json(arena, graphopt(arena, "%s --json", line));
    ck_assert_int_ge(LENGTH(why, "reorders"), 1);
    ASSERT_HAS(printed(graphopt(arena, "%s", line)), "to row-major, for output 'v4'; no plan does");
}

static const struct {
    const char *node, *reason;
} removals[] = { { "Exp_unread", "dead" }, { "Neg_k", "constant" }, { "Transpose_u", "view" } };

GO_TEST_EACH(explain_says_why_a_node_needs_no_kernel, GO_COUNT(removals))
{
    enter_sandbox(arena);
    save_model(arena, "m.onnx",
               "(float[8,8] x) => (y) { W = float[8,8] unread = Exp(x) k = Neg(W) u = Transpose(x) "
               "y = MatMul(u, k) }");
    const json_t *why =
        printed_json(arena, graphopt(arena, "explain m.onnx %s @ --json", removals[i].node));
    ck_assert_str_eq(STRING(why, "removed/reason"), removals[i].reason);
    ck_assert_int_eq(LENGTH(why, "kernels"), 0);
}

GO_TEST(with_no_node_it_names_what_costs_most_and_what_options_cost)
{
    enter_sandbox(arena);
    const json_t *why = printed_json(arena, graphopt(arena, "explain net.onnx @ --json -O0"));
    ck_assert_int_eq(LENGTH(why, "dearest"), 3);
    ck_assert_str_eq(STRING(why, "dearest/0/name"), "Conv_a0");
    ck_assert_double_ge(NUMBER(why, "dearest/1/total_ms"), NUMBER(why, "dearest/2/total_ms"));
    ck_assert_double_eq(
        NUMBER(why, "unrestrained_ms"),
        NUMBER(printed_json(arena, graphopt(arena, "net.onnx @ --json")), "predicted_ms"));
    ASSERT_HAS(printed(graphopt(arena, "explain net.onnx @")), "the cheapest plan among");
    ASSERT_HAS(printed(graphopt(arena, "explain odd.onnx y @")), "Frobnicate");
}

/* The rule holds for the small numbers that it is tried on, and not for these inputs. */
GO_TEST(check_finds_a_false_rule_among_true_ones)
{
    enter_sandbox(arena);
    save_text("mine.rules", "twice: (neg (neg ?x)) => ?x\n"
                            "no-cap: (min (abs ?x) 100000) => (abs ?x)\n"
                            "even: (abs (neg ?x)) => (abs ?x)\n");
    save_model(arena, "m.onnx",
               "(float[4,8] x) => (y, z) { W = float[8,8] C = float {100000} z = Neg(x) a = Abs(x) "
               "m = Min(a, C) y = MatMul(m, W) }");
    const go_tensor large = go_test_tensor(arena, "float[4,8] {1e6}");
    go_tensor_save(&large, "x", GO_TENSOR_NPY, "x.npy");
    const char *line = "check m.onnx @ --input x.npy --rules mine.rules";
    const outcome result = graphopt(arena, "%s --json", line);
    ck_assert_int_eq(result.status, 1);
    const json_t *verdict = printed_json(arena, (outcome){ .out = result.out });
    ck_assert_str_eq(STRING(verdict, "guilty_rule"), "no-cap");
    ASSERT_HAS(graphopt(arena, "%s", line).out, "\n  MatMul_y\n");
    printed(graphopt(arena, "%s --disable no-cap", line));
}

GO_TEST(a_rule_that_is_plainly_false_is_refused_with_an_example)
{
    enter_sandbox(arena);
    save_text("mine.rules", "\nwrong: (relu ?x) => ?x\n");
    const outcome result = graphopt(arena, "mlp.onnx @ --rules mine.rules");
    ASSERT_EXITS(result, 3, "line 2");
    ASSERT_HAS(result.err, "it is false");
}

GO_TEST(exact_and_disable_leave_an_algorithm_out)
{
    enter_sandbox(arena);
    save_model(arena, "m.onnx",
               "(float[1,64,28,28] x) => (y) { U = float[64,64,3,3] V = float[64,64,3,3] "
               "t = Conv<pads=[1,1,1,1]>(x, U) y = Conv<pads=[1,1,1,1]>(t, V) }");
    ck_assert_int_eq(count_of(printed(graphopt(arena, "m.onnx @ --json")), "winograd"), 2);
    ASSERT_LACKS(printed(graphopt(arena, "m.onnx @ --json --exact")), "winograd");
    const char *name = STRING(printed_json(arena, graphopt(arena, "explain m.onnx y @ --json")),
                              "kernels/0/algorithm");
    const char *line = go_format(arena, "@ --json --disable %s@y", name);
    ck_assert_str_ne(STRING(printed_json(arena, graphopt(arena, "explain m.onnx y %s", line)),
                            "kernels/0/algorithm"),
                     name);
    ASSERT_HAS(printed(graphopt(arena, "m.onnx %s", line)), name);
}
