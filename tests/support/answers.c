#include "support/answers.h"

const go_target *go_test_target(go_arena *arena)
{
    return go_target_open(arena, &(go_target_options){ .threads = 2 });
}

go_tensor *go_test_feeds(go_arena *arena, const go_onnx_model *model, const char *const *texts)
{
    const int count = go_feed_count(&model->graph);
    go_tensor *feeds =
        go_generate_feeds(arena, go_feed_types(arena, model, NULL, NULL, NULL), count);
    for (int i = 0; texts && i < count && i < GO_TEST_MOST_TENSORS && texts[i]; i++)
        feeds[i] = go_test_tensor(arena, texts[i]);
    return feeds;
}

static const char *tensor_text(const go_tensor *tensor)
{
    go_text text = { .arena = go_arena_new() };
    go_text_add(&text, "%s", go_type_text(NULL, &tensor->type).str);
    for (int64_t i = 0; i < go_type_count(&tensor->type) && i < 24; i++)
        go_text_add(&text, " %g", go_tensor_real(tensor, i));
    return go_text_string(&text);
}

static void assert_close(const char *how, const go_tensor *got, const go_tensor *want)
{
    const double tolerance = go_dtype_bytes(want->type.dtype) == 2 ? 2e-3 : 1e-5;
    const double error = go_tensor_error(got, want);
    if (!(error <= tolerance))
        ck_abort_msg("%s is off by %g: got %s, want %s", how, error, tensor_text(got),
                     tensor_text(want));
}

void go_test_assert_close(const go_tensor *got, const go_tensor *want)
{
    assert_close("the answer", got, want);
}

void go_test_answers(go_arena *arena, const go_test_case *test)
{
    const go_onnx_model *model = go_test_model(arena, "%s", test->model);
    const int n_feeds = go_feed_count(&model->graph), n_outputs = model->graph.outputs.count;
    const go_tensor *feeds = go_test_feeds(arena, model, test->feeds);
    go_tensor *want = go_reference_run(arena, model, feeds, n_feeds, NULL);
    for (int i = 0; test->want[0] && i < n_outputs; i++) {
        const go_tensor stated = go_test_tensor(arena, test->want[i]);
        assert_close("the reference", &want[i], &stated);
        want[i] = stated;
    }
    for (int plain = 0; plain < 2; plain++) {
        const go_engine_options options = { .search.plain = plain };
        go_engine *engine = go_engine_new(arena, model, go_test_target(arena), &options);
        const go_tensor *got =
            go_session_run(go_session_new(arena, engine, NULL), feeds, n_feeds, NULL);
        for (int i = 0; i < n_outputs; i++)
            assert_close(plain ? "the plain plan" : "the searched plan", &got[i], &want[i]);
    }
}
