/* Checking a plan against the reference, and finding what is to blame. */
#include "session/check.h"

#include <math.h>

#include "base/text.h"
#include "rewrite/egraph/rule.h"
#include "support/answers.h"

#define NET                                                                                        \
    "(float[4,8] x) => (y) { A = float[8,8] B = float[8,8] C = float[8,3] a = MatMul(x, A) "       \
    "b = MatMul(a, B) e = Exp(b) t = Tanh(e) y = MatMul(t, C) }"

static go_verdict check(go_arena *arena, const char *text, const go_target *target,
                        const go_engine_options *options)
{
    const go_onnx_model *model = go_test_model(arena, "%s", text);
    return go_check(arena, model, go_test_feeds(arena, model, NULL), &(bool){ true }, 1, target,
                    options, 1e-4);
}

GO_TEST(a_sound_plan_agrees_at_every_kernel)
{
    const go_verdict verdict = check(arena, NET, go_test_target(arena), NULL);
    ck_assert(verdict.agrees && !verdict.bad_step && !verdict.guilty);
    ck_assert_int_gt(verdict.n_kernels, 0);
    ck_assert_int_eq(verdict.n_compared, verdict.n_kernels);
    ck_assert_double_lt(verdict.worst_kernel_error, 1e-5);
}

GO_TEST(stages_and_random_numbers_can_be_checked)
{
    const go_verdict verdict = check(
        arena,
        "(float[9] x) => (y) { r = RandomNormalLike(x) s = Relu(r) t = NonZero(s) y = Neg(t) }",
        go_test_target(arena), NULL);
    ck_assert(verdict.agrees);
}

GO_TEST(a_false_rule_is_found)
{
    static const go_rule rules[] = {
        { "twice-negated", "mine", "(neg (neg ?x))", NULL, "?x" },
        { "squash-is-relu", "mine", "(tanh (exp ?x))", NULL, "(relu ?x)" },
        { "twice-rectified", "mine", "(relu (relu ?x))", NULL, "(relu ?x)" },
    };
    const go_engine_options options = { .search = { .rules = rules, .n_rules = GO_COUNT(rules) } };
    const go_verdict verdict = check(arena, NET, go_test_target(arena), &options);
    ck_assert(!verdict.agrees && verdict.output_error[0] > 1e-2);
    ck_assert_pstr_eq(verdict.guilty, "squash-is-relu");
    ck_assert(verdict.bad_step && go_set_has(verdict.bad_step->sources, 3));
}

/* Each is true of noise. */
GO_TEST_EACH(a_rule_that_is_false_of_hostile_values_is_found, 4)
{
    static const struct {
        const char *body, *inputs;
        go_rule rule;
    } cases[] = {
        { "a = Abs(x) t = Sign(a) y = Add(t, x)",
          "zeros and ones",
          { "false", "mine", "(add (sign (abs ?x)) ?x)", NULL, "(add ?x 1)" } },
        { "K = float {1e-9} a = Abs(x) t = Add(a, K) y = Log(t)",
          "zeros and ones",
          { "false", "mine", "(log (add ?x !k))", NULL, "(log ?x)" } },
        { "K = float {100} a = Abs(x) y = Min(a, K)",
          "huge values",
          { "false", "mine", "(min (abs ?x) !k)", NULL, "(abs ?x)" } },
        { "e = Equal(x, x) n = Neg(x) K = float {1} y = Where(e, n, K)",
          "a NaN",
          { "false", "mine", "(where (eq ?x ?x) ?a ?b)", NULL, "?a" } },
    };
    const go_engine_options options = { .search = { .rules = &cases[i].rule, .n_rules = 1 } };
    const char *text = go_format(arena, "(float[4,16] x) => (y) { %s }", cases[i].body);
    const go_verdict verdict = check(arena, text, go_test_target(arena), &options);
    ck_assert(!verdict.agrees && verdict.hostile.feeds);
    ck_assert_pstr_eq(verdict.hostile.tried[verdict.hostile.n_tried - 1], cases[i].inputs);
    ck_assert_pstr_eq(verdict.guilty, "false");
    ck_assert_int_eq(check(arena, text, go_test_target(arena), NULL).hostile.n_tried, 4);
}

/* The first loses all its digits on huge values, and the second makes an index of them. */
GO_TEST_EACH(what_the_model_itself_cannot_bear_raises_no_alarm, 2)
{
    static const char *const models[] = {
        "(float[4,16] x) => (y) { W = float[16,8] S = float[8] m = MatMul(x, W) t = Mul(m, S) "
        "y = Sin(t) }",
        "(float[4,16] x) => (y) { T = float[3] a = Abs(x) k = Cast<to=7>(a) y = Gather(T, k) }",
    };
    const go_verdict verdict = check(arena, models[i], go_test_target(arena), NULL);
    ck_assert(verdict.agrees && !verdict.hostile.feeds);
    ck_assert_int_eq(verdict.hostile.n_tried, 4);
}

static const go_backend *sound;

/* Spoils the last kernel's result. */
static void run_badly(go_runner *runner, const go_executable *executable, const void *const *inputs,
                      void *const *outputs, int first, int end, double *step_ns)
{
    float *y = outputs[0];
    y[0] = 0;
    sound->run(runner, executable, inputs, outputs, first, end, step_ns);
    y[0] += 100;
}

GO_TEST(a_bad_kernel_is_named_and_no_rule_is_blamed)
{
    go_target target = *go_test_target(arena);
    go_backend backend = *(sound = target.backend);
    backend.run = run_badly;
    target.backend = &backend;
    const go_verdict verdict = check(arena, NET, &target, NULL);
    ck_assert(!verdict.agrees && !verdict.guilty);
    ck_assert(verdict.bad_step && go_set_has(verdict.bad_step->sources, 4));
}

/* With one scale throughout, every other average is a tie, which K just breaks. */
#define QUANTISED                                                                                  \
    "(float[1,8,12,12] x) => (y) { S = float {0.0123} Z = uint8 {128} W = float[8,8,3,3] "         \
    "K = float {1.000002} q = QuantizeLinear(x, S, Z) a = DequantizeLinear(q, S, Z) "              \
    "p = AveragePool<kernel_shape=[1,2]>(a) k = Mul(p, K) r = QuantizeLinear(k, S, Z) "            \
    "b = DequantizeLinear(r, S, Z) c = Conv(b, W) t = Tanh(c) e = Exp(t) u = Tanh(e) "             \
    "y = QuantizeLinear(u, S, Z) }"

GO_TEST(ties_that_round_the_other_way_raise_no_alarm)
{
    static const go_rule rule = { "nearly", "mine", "(mul (avg_pool:p ?x) !k)", NULL,
                                  "(avg_pool:p ?x)" };
    const go_engine_options options = { .search = { .rules = &rule, .n_rules = 1 } };
    const go_verdict verdict = check(arena, QUANTISED, go_test_target(arena), &options);
    ck_assert(verdict.agrees && verdict.by_kernel && !verdict.hostile.feeds);
    ck_assert(verdict.output_error[0] > 0);
    ck_assert_int_eq(verdict.hostile.n_tried, 4);
}

GO_TEST(a_false_rule_is_found_in_a_quantised_model)
{
    static const go_rule rule = { "false", "mine", "(tanh (exp ?x))", NULL, "(relu ?x)" };
    const go_engine_options options = { .search = { .rules = &rule, .n_rules = 1 } };
    const go_verdict verdict = check(arena, QUANTISED, go_test_target(arena), &options);
    ck_assert(!verdict.agrees && verdict.by_kernel && verdict.bad_step);
    ck_assert_pstr_eq(verdict.guilty, "false");
}

static int spoiled;

static void add_a_step(go_runner *runner, const go_executable *executable,
                       const void *const *inputs, void *const *outputs, int first, int end,
                       double *step_ns)
{
    sound->run(runner, executable, inputs, outputs, first, end, step_ns);
    ((uint8_t *)outputs[0])[spoiled]++;
}

/* Only the first of these is next to a tie, and it rounds down. */
GO_TEST_EACH(one_step_in_one_element_is_an_error_unless_it_is_at_a_tie, 3)
{
    go_target target = *go_test_target(arena);
    go_backend backend = *(sound = target.backend);
    backend.run = add_a_step;
    target.backend = &backend;
    spoiled = i;
    const go_onnx_model *model =
        go_test_model(arena, "(float[3] x) => (y) { S = float {0.5} y = QuantizeLinear(x, S) }");
    const go_tensor x = go_test_tensor(arena, "float[3] {10.2499, 10.2, 100}");
    const go_verdict verdict = go_check(arena, model, &x, NULL, 1, &target, NULL, -1);
    ck_assert(verdict.by_kernel && isinf(verdict.output_error[0]));
    ck_assert(i ? !verdict.agrees && verdict.bad_step : verdict.agrees);
}
