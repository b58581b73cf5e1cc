/* Explanations, as a caller in the library gets them. tests/command/explain.c covers their words.
 */
#include "report/explain.h"

#include "support/answers.h"

typedef struct planned_model {
    go_planned planned;
    go_engine_options options;
    go_explained about;
} planned_model;

static const go_explained *planned(go_arena *arena, bool plain)
{
    const go_onnx_model *model = go_test_model(
        arena, "(float[8,16] x) => (y) { W = float[16,16] t = MatMul(x, W) y = Relu(t) }");
    const go_type *types = go_feed_types(arena, model, NULL, NULL, NULL);
    const go_target *target = go_test_target(arena);
    planned_model *p = GO_NEW(arena, planned_model, 1);
    p->options.search.plain = plain;
    p->planned = go_plan_model(arena, model, types, 1, target, &p->options);
    const go_report *report =
        go_report_new(arena, "net", model, p->planned.lowered, types, 1, p->planned.plan, target);
    p->about = (go_explained){ report, &p->planned, types, 1, &p->options.search };
    return &p->about;
}

GO_TEST(a_node_is_explained_in_text_and_in_json)
{
    const go_account account = go_explain(arena, planned(arena, true), 1, false);
    const json_t *boundary = json_array_get(json_object_get(account.json, "not_fused"), 0);
    ck_assert_str_eq(go_json_get_string(boundary, "reason", "it"), "option");
    ck_assert_ptr_nonnull(strstr(account.text, go_json_get_string(boundary, "text", "it")));
}

GO_TEST(only_the_caller_asks_for_colour)
{
    const go_explained *about = planned(arena, false);
    ck_assert_ptr_null(strchr(go_explain(arena, about, GO_NONE, false).text, '\033'));
    ck_assert_ptr_nonnull(strchr(go_explain(arena, about, GO_NONE, true).text, '\033'));
}
