#include "support/conformance.h"

#include <fnmatch.h>
#include <stdio.h>

#include "onnx/tensor_file.h"
#include "support/test.h"

#define MODELS "/usr/share/libonnx-testdata/data/*/test_*/model.onnx"

// clang-format off
/* Patterns of the tests that must be refused as unsupported. */
static const char *const refused[] = {
    /* Training. */
    "test_adagrad*", "test_adam*", "test_gradient_*", "test_momentum*",
    "test_nesterov_momentum",
    /* Text. */
    "test_cast*STRING*", "test_strnorm*",
    /* A sequence or an optional as the model's input or output. */
    "test_identity_opt", "test_identity_sequence", "test_if_opt", "test_if_seq", "test_loop1?_seq*",
    "test_optional_*", "test_sequence_insert_*", "test_sequence_map_*"
};

/* Patterns of the tests whose stored answers cannot be matched. */
static const char *const not_comparable[] = {
    /* They draw random numbers. */
    "test_bernoulli*", "test_training_dropout*",
    /* Their data is stored as uint16, and truncated where ONNX now rounds. */
    "test_cast*BFLOAT16*",
    /* ONNX has since corrected their data. */
    "test_maxunpool_export_with_output_shape", "test_resize_downsample_scales_*_align_corners"
};
// clang-format on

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

static void open_sizes(go_onnx_values *inputs)
{
    for (go_onnx_value *input = inputs->at; input < inputs->at + inputs->count; input++)
        for (int axis = 0; axis < input->rank; axis++)
            input->dim[axis].size = -1;
}

static void run(go_arena *arena, const char *folder, const go_target *target, bool open)
{
    go_onnx_model *model = go_onnx_load(arena, go_format(arena, "%s/model.onnx", folder));
    if (open)
        open_sizes(&model->graph.inputs);
    const go_engine_options options = { .first_search = open ? GO_FIRST_RANGE : GO_FIRST_SIZES };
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

static graphopt_status outcome(const char *folder, const go_target *target, bool open)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        run(go_arena_new(), folder, target, open);
    return go_leave(&frame);
}

static void free_glob(void *found)
{
    globfree(found);
}

glob_t *go_test_conformance_models(go_arena *arena)
{
    glob_t *found = GO_NEW(arena, glob_t, 1);
    go_arena_defer(arena, free_glob, found);
    if (glob(MODELS, 0, NULL, found))
        go_test_skip("libonnx-testdata is not installed");
    return found;
}

static void conform(go_arena *arena, const go_target *target, int stride, bool open)
{
    const glob_t *found = go_test_conformance_models(arena);
    int n_passed = 0, n_refused = 0, n_faults = 0;
    for (size_t n = 0; n < found->gl_pathc; n += (size_t)stride) {
        char *folder = found->gl_pathv[n];
        *strrchr(folder, '/') = '\0';
        const char *name = strrchr(folder, '/') + 1;
        if (matches(name, not_comparable, GO_COUNT(not_comparable)))
            continue;
        const graphopt_status status = outcome(folder, target, open);
        const bool listed = matches(name, refused, GO_COUNT(refused));
        if (status == (listed ? GRAPHOPT_ERR_UNSUPPORTED : GRAPHOPT_OK)) {
            ++*(listed ? &n_refused : &n_passed);
            continue;
        }
        (void)fprintf(stderr, "%s: %s\n", name, status ? go_last_error() : "no longer refused");
        n_faults++;
    }
    (void)fprintf(stderr, "ONNX's tests on the %s: %d passed, %d known refusals, %d failed\n",
                  target ? target->backend->name : "reference", n_passed, n_refused, n_faults);
    ck_assert_int_eq(n_faults, 0);
    ck_assert_int_gt(n_passed, 0);
}

void go_test_conformance(go_arena *arena, const go_target *target, int stride)
{
    conform(arena, target, stride, false);
}

void go_test_conformance_of_ranges(go_arena *arena, const go_target *target)
{
    conform(arena, target, 1, true);
}
