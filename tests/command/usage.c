/* Mistakes, help, and the documents that must keep up with it. */
#include "command/harness.h"

static const struct {
    const char *line;
    int status;
    const char *words;
} mistakes[] = {
    { "", 2, "usage: graphopt MODEL" },
    { "bnech mlp.onnx", 2, "did you mean 'bench'?" },
    { "mlp.onnx --dump-dott", 2, "did you mean '--dump-dot'?" },
    { "mlp.onnx --dump-dot out", 2, "--dump-dot=DIR" },
    { "mlp.onnx --threads", 2, "needs a value" },
    { "mlp.onnx --threads 0", 2, "whole number from 1" },
    { "mlp.onnx --threads 2x", 2, "'2x'" },
    { "mlp.onnx --json=yes", 2, "takes no value" },
    { "mlp.onnx --render gif", 2, "svg|png|pdf" },
    { "mlp.onnx --runs 3", 2, "'plan' does not take '--runs'" },
    { "mlp.onnx --json --dump-dot=-", 2, "standard output" },
    { "mlp.onnx --opset 20", 2, "needs '-o'" },
    { "mlp.onnx @ --shape x=2,8", 2, "'x=2,8'" },
    { "mlp.onnx @ --shape z=2x8", 2, "'z'" },
    { "mlp.onnx @ --dim bach=2", 2, "'bach'" },
    { "mlp.onnx @ --disable no-such-rule", 2, "'no-such-rule'" },
    { "mlp.onnx @ --disable epilogue@MatMul_u", 2, "did you mean 'MatMul_t'?" },
    { "mlp.onnx @ --force MatMul_t", 2, "NODE=ALTERNATIVE" },
    { "mlp.onnx @ --dump-cuda out", 2, "--target" },
    { "mlp.onnx --device tpu", 2, "'tpu'" },
    { "run mlp.onnx @", 2, "no data for 'x'" },
    { "bench mlp.onnx --runs 3 --seconds 1", 2, "not both" },
    { "bench mlp.onnx --max-error 15", 2, "'10%'" },
    { "bench mlp.onnx --max-slowdown 10%", 2, "needs '--baseline'" },
    { "bench mlp.onnx --compare --json", 2, "'--compare' takes" },
    { "bench mlp.onnx net.onnx @ --dim bach=2", 2, "none of the models" },
    { "missing.onnx", 3, "missing.onnx" },
    { "run mlp.onnx --input x=mlp.onnx", 3, "mlp.onnx" },
    { "mlp.onnx --target mlp.onnx", 3, "mlp.onnx" },
    { "bench mlp.onnx --baseline mlp.onnx", 3, "not a baseline" },
    { "diff mlp.onnx mlp.onnx", 3, "not a report" },
    { "run odd.onnx @", 4, "Frobnicate" },
    { "odd.onnx @ --save-plan odd.plan", 4, "Frobnicate" },
    { "check mlp.onnx --device cuda:999", 5, "graphopt: " },
    { "mlp.onnx -o mlp.onnx/out.onnx", 6, "mlp.onnx/out.onnx" },
    { "calibrate -o mlp.onnx/profile.json", 6, "profile.json" },
};

GO_TEST_EACH(a_mistake_gets_its_status_and_its_cause, GO_COUNT(mistakes))
{
    enter_sandbox(arena);
    const outcome result = graphopt(arena, "%s", mistakes[i].line);
    ASSERT_EXITS(result, mistakes[i].status, mistakes[i].words);
    ck_assert_str_eq(result.out, "");
}

static const char *const command_names[] = { "plan",    "run",     "check", "bench",
                                             "profile", "explain", "diff",  "calibrate",
                                             "devices", "rules",   "ops" };

GO_TEST_EACH(every_option_in_help_is_in_the_manual_and_the_reference, GO_COUNT(command_names))
{
    enter_sandbox(arena);
    const char *help = printed(graphopt(arena, "%s --help", command_names[i]));
    ASSERT_HAS(help, "Examples:\n  graphopt ");
    ASSERT_HAS(printed(graphopt(arena, "--help")), go_format(arena, "\n  %s ", command_names[i]));
    const char *reference = read_source(arena, "doc/cli.md");
    go_text manual = { .arena = arena };
    for (const char *at = read_source(arena, "doc/graphopt.1"); *at; at++)
        go_text_add_bytes(&manual, at, *at != '\\');
    ck_assert_int_ge(count_of(help, "\n  -"), 2);
    for (const char *line = help; (line = strstr(line, "\n  -")); line++) {
        const char *name = go_format(arena, "%.*s", (int)strcspn(line + 3, " ["), line + 3);
        ASSERT_HAS(reference, go_format(arena, "`%s", name));
        ASSERT_HAS(go_text_string(&manual), name);
    }
}

static const struct {
    const char *words, *completed;
} completions[] = {
    { "be", "bench" },
    { "bench --max-s", "--max-slowdown" },
    { "mlp.onnx --max-s", "" },
    { "mlp.onnx --render p", "png pdf" },
    { "mlp.onnx --render = s", "svg" },
    { "mlp.onnx --disable epil", "epilogue" },
    { "ml", "mlp.onnx" },
};

GO_TEST_EACH(bash_completes_commands_options_and_values, GO_COUNT(completions))
{
    enter_sandbox(arena);
    const char *script =
        go_format(arena,
                  "%s\nCOMP_WORDS=(graphopt %s); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))\n"
                  "_graphopt \"$0\"; echo -n \"${COMPREPLY[*]}\"",
                  read_source(arena, "tools/completion/graphopt"), completions[i].words);
    const outcome result =
        run_program(arena, (const char *[]){ "bash", "-c", script, command_path(arena), NULL });
    if (result.status == 127)
        go_test_skip("there is no bash");
    ck_assert_str_eq(printed(result), completions[i].completed);
}

GO_TEST(lists_come_from_the_tables)
{
    enter_sandbox(arena);
    ASSERT_HAS(printed(graphopt(arena, "--version")), "graphopt ");
    ASSERT_HAS(printed(graphopt(arena, "ops")), "\nConv\n");
    ck_assert_int_gt(LENGTH(printed_json(arena, graphopt(arena, "ops --json")), "operators"), 100);
    ck_assert_str_eq(
        STRING(printed_json(arena, graphopt(arena, "devices --json")), "devices/0/name"), "cpu");
    const json_t *rules = printed_json(arena, graphopt(arena, "rules --json"));
    printed(graphopt(arena, "mlp.onnx @ --disable %s --disable %s --disable %s",
                     STRING(rules, "rules/0/name"), STRING(rules, "rules/0/family"),
                     STRING(rules, "fusion_steps/0")));
    ASSERT_HAS(printed(graphopt(arena, "rules")), STRING(rules, "algorithms/cpu/0"));
}

GO_TEST(a_full_standard_output_is_a_failure)
{
    enter_sandbox(arena);
    const char *const arguments[] = { "sh", "-c", "\"$0\" ops > /dev/full", command_path(arena),
                                      NULL };
    ASSERT_EXITS(run_program(arena, arguments), 6, "standard output");
}
