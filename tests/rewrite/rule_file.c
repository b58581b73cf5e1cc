/* Users' rules: reading them, trying them, and searching with them. */
#include "base/text.h"
#include "rewrite/egraph/saturate.h"
#include "support/test.h"

static const go_rule *read_rules(go_arena *arena, const char *text, int *count)
{
    return go_rules_read(arena, "my.rules", text, strlen(text), count);
}

GO_TEST(a_true_rule_is_read_and_fires)
{
    go_search_options options = { 0 };
    options.rules = read_rules(arena, "abs-of-neg: (abs (neg ?x)) => (abs ?x)\n", &options.n_rules);
    ck_assert_int_eq(options.n_rules, 1);
    ck_assert(!options.rules[0].changes_rounding);
    go_graph *graph = go_graph_new(arena);
    const go_id x = go_input(graph, &(go_type){ GO_F32, 1, { 3 } });
    const go_id y = go_unary(graph, GO_OP_ABS, go_unary(graph, GO_OP_NEG, x));
    go_output(graph, y);
    go_egraph *egraph = go_egraph_new(arena, graph);
    go_saturate(egraph, &options);
    ck_assert_int_eq(go_egraph_find(egraph, go_unary(graph, GO_OP_ABS, x)), y);
}

static void keep_message(void *user, const char *message)
{
    go_text_add(user, "%s\n", message);
}

GO_TEST(a_rule_is_left_out_where_it_does_not_fit_and_the_log_says_so_once)
{
    go_search_options options = { 0 };
    options.rules = read_rules(
        arena, "pull: (matmul (mul ?a ?s:[1,1]) ?b) => (mul (matmul ?a ?b) ?s)", &options.n_rules);
    go_graph *graph = go_graph_new(arena);
    const go_id scale = go_input(graph, &(go_type){ GO_F32, 2, { 1, 1 } });
    const go_id matrix = go_input(graph, &(go_type){ GO_F32, 2, { 3, 3 } });
    for (int k = 0; k < 2; k++) {
        const go_id vector = go_input(graph, &(go_type){ GO_F32, 1, { 3 } });
        const go_id row = go_binary(graph, GO_OP_MUL, vector, scale);
        go_output(graph, go_binary(graph, GO_OP_MATMUL, row, matrix));
    }
    go_egraph *egraph = go_egraph_new(arena, graph);
    go_text *log = GO_COPY(arena, &(go_text){ .arena = arena }, 1);
    const go_host host = { log, .log = keep_message };
    go_frame frame;
    GO_TRY (&frame, &host)
        go_saturate(egraph, &options);
    ck_assert_int_eq(go_leave(&frame), GRAPHOPT_OK);
    ck_assert_str_eq(go_text_string(log),
                     "the rule 'pull' is left out where its right side does not fit: matmul: want "
                     "[..., m, k] and [..., k, n], got float32[3] and float32[3,3]\n");
}

GO_TEST(a_rule_that_rounds_differently_is_marked)
{
    int count;
    const go_rule *rule =
        read_rules(arena,
                   "factor: (add (matmul ?a:[m,k] !w:[k,n]) (matmul ?b:[m,k] !w)) => "
                   "(matmul (add ?a ?b) !w)",
                   &count);
    ck_assert(rule->changes_rounding);
}

GO_TEST(text_from_any_editor_reads_alike)
{
    int count;
    const go_rule *rules = read_rules(arena,
                                      "\xef\xbb\xbfversion 1\r\n# A comment\r\n\r\n"
                                      "\ta : (abs (neg ?x))=>(abs ?x) # and another\r"
                                      "b: (abs (abs ?x)) => (abs ?x)  ",
                                      &count);
    ck_assert_int_eq(count, 2);
    ck_assert_str_eq(rules[0].name, "a");
    ck_assert_str_eq(rules[1].to, "(abs ?x)");
}

static const struct {
    const char *text, *message;
} refused[] = {
    { "bad: (relu (add ?a ?b)) => (add (relu ?a) (relu ?b))", "rule 'bad': it is false: with ?a" },
    { "bad: (matmul ?a:[n,n] ?b:[n,n]) => (matmul ?b ?a)", "it is false" },
    { "bad: (sqrt (mul ?x ?x)) => ?x", "it is false" },
    { "\nbad: (neg ?x) => ?y", "line 2: rule 'bad': '?y' is on the right side and not" },
    { "bad: (negate ?x) => ?x", "negate" },
    { "bad: (neg ?x => ?x", "line 1" },
    { "bad: (neg ?x) ?x => ?x", "follows a whole pattern" },
    { "bad: (map:f ?x) => ?x", "name each primitive" },
    { "bad: ?x => (neg (neg ?x))", "must be a primitive" },
    { "bad: (transpose ?x) => ?x", "'transpose' needs its attributes" },
    { "bad: (matmul ?a:[2,3] ?b:[4,5]) => ?a", "no shapes were found" },
    { "(neg ?x) => ?x", "expected 'NAME: FROM => TO'" },
    { "a b: (neg (neg ?x)) => ?x", "a rule's name" },
    { "neg-twice: (neg (neg ?x)) => ?x", "already a rule 'neg-twice'" },
    { "version 2", "reads version 1" },
};

GO_TEST_EACH(a_bad_rule_is_refused_with_the_reason, GO_COUNT(refused))
{
    int count;
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, refused[i].message,
                    read_rules(arena, refused[i].text, &count));
}
