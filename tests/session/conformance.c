/* ONNX's own backend tests, where the package libonnx-testdata is installed. */
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>

#include "onnx/tensor_file.h"
#include "support/answers.h"

#define MODELS "/usr/share/libonnx-testdata/data/*/test_*/model.onnx"

/* Patterns of the tests that must be refused as unsupported. */
static const char *const refused[] = {
    "zzz",
};

/* Patterns of the tests whose stored answers cannot be matched. */
static const char *const not_comparable[] = {
    "test_bernoulli*", "test_training_dropout*", /* They draw random numbers. */
};

static bool matches(const char *name, const char *const *patterns, int count)
{
    for (int i = 0; i < count; i++)
        if (!fnmatch(patterns[i], name, 0))
            return true;
    return false;
}

static go_tensor load(go_arena *arena, const char *folder, const char *role, int i)
{
    return go_tensor_load(arena, go_format(arena, "%s/test_data_set_0/%s_%d.pb", folder, role, i));
}

static void run(go_arena *arena, const char *folder, const go_target *target)
{
    const go_onnx_model *model = go_onnx_load(arena, go_format(arena, "%s/model.onnx", folder));
    const go_engine_options options = { 0 };
    go_session *session =
        go_session_new(arena, go_engine_new(arena, model, target, &options), NULL);
    const int n_feeds = model->graph.inputs.count;
    go_tensor *feeds = GO_NEW(arena, go_tensor, n_feeds);
    for (int i = 0; i < n_feeds; i++)
        feeds[i] = load(arena, folder, "input", i);
    const go_tensor *got = go_session_run(session, feeds, n_feeds, NULL);
    for (int i = 0; i < model->graph.outputs.count; i++) {
        const go_tensor want = load(arena, folder, "output", i);
        const double error = go_tensor_error(&got[i], &want);
        GO_REQUIRE(error <= (go_dtype_bytes(want.type.dtype) == 2 ? 1e-2 : 1e-4),
                   "output %d is off by %g", i, error);
    }
}

static graphopt_status outcome(const char *folder, const go_target *target)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        run(go_arena_new(), folder, target);
    return go_leave(&frame);
}

static void free_glob(void *found)
{
    globfree(found);
}

/* Once in the reference interpreter, and once as planned for the CPU. */
GO_TEST_EACH(each_test_passes_or_is_a_known_refusal, 2)
{
    glob_t *found = GO_NEW(arena, glob_t, 1);
    go_arena_defer(arena, free_glob, found);
    if (glob(MODELS, 0, NULL, found))
        go_test_skip("libonnx-testdata is not installed");
    const go_target *target = i ? go_test_target(arena) : NULL;
    int faults = 0;
    for (size_t n = 0; n < found->gl_pathc; n++) {
        char *folder = found->gl_pathv[n];
        *strrchr(folder, '/') = '\0';
        const char *name = strrchr(folder, '/') + 1;
        if (matches(name, not_comparable, GO_COUNT(not_comparable)))
            continue;
        const graphopt_status status = outcome(folder, target);
        const bool listed = matches(name, refused, GO_COUNT(refused));
        if (status == (listed ? GRAPHOPT_ERR_UNSUPPORTED : GRAPHOPT_OK))
            continue;
        (void)fprintf(stderr, "%s: %s\n", name, status ? go_last_error() : "no longer refused");
        faults++;
    }
    ck_assert_int_eq(faults, 0);
}
