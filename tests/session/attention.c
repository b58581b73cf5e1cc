/* Whole models of attention: what their plans store, and their answers. */
#include "support/answers.h"

#define SPELLED "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"

static const char *const forms[] = {
    SPELLED,
    "y = Attention<is_causal=1>(q, k, v)",
    "y = Attention<is_causal=1, softcap=20.0>(q, k, v)",
    "y = Attention<left_window_size=40, right_window_size=3>(q, k, v)",
    "a = Attention<is_causal=1>(q, k, v) y = Attention<is_causal=1>(a, k, v)",
};

static const char *text_of(go_arena *arena, const char *form, int length)
{
    const char *type = go_format(arena, "float[1,2,%d,8]", length);
    return go_format(arena, "opset 25 (%s q, %s k, %s v) => (y) { %s }", type, type, type, form);
}

GO_TEST_EACH(attention_stores_no_scores_and_no_mask, 2 * GO_COUNT(forms))
{
    const int length = i % 2 ? 2048 : 32768;
    const go_onnx_model *model = go_test_model(arena, "%s", text_of(arena, forms[i / 2], length));
    go_session *session =
        go_session_new(arena, go_engine_new(arena, model, go_test_target(arena), NULL), NULL);
    const go_plan *plan = go_session_prepare(session, go_test_feeds(arena, model, NULL), 3).plan;
    ck_assert_uint_lt(plan->arena_bytes + plan->weight_bytes + plan->scratch_bytes,
                      (size_t)length * 1024);
}

GO_TEST_EACH(attention_with_computed_masks_is_right, GO_COUNT(forms))
{
    go_test_answers(arena, &(go_test_case){ text_of(arena, forms[i], 270) });
}
