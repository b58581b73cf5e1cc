/* ONNX's own test models hold every primitive, type and odd shape. The reader must accept any plan
 * that the search makes of them, and it must give the same bits. */
#include <glob.h>
#include <stdio.h>

#include "api/handle.h"
#include "onnx/tensor_file.h"
#include "support/api.h"
#include "support/conformance.h"
#include "support/folder.h"

static void require(graphopt_status status)
{
    GO_REQUIRE(status == GRAPHOPT_OK, "%s", graphopt_last_error());
}

static void round_trip(go_arena *arena, graphopt_plan *made, const char *model, const char *path)
{
    graphopt_plan *loaded;
    require(graphopt_plan_load(NULL, path, GO_OPTIONS("threads=1"), &loaded));
    go_arena_defer(arena, go_handle_release, loaded);
    const graphopt_plan_info *info = graphopt_plan_describe(made);
    graphopt_tensor *feeds = GO_NEW(arena, graphopt_tensor, info->n_inputs);
    for (int i = 0; i < info->n_inputs; i++) {
        const int folder_length = (int)(strrchr(model, '/') - model);
        const go_tensor feed = go_tensor_load(
            arena, go_format(arena, "%.*s/test_data_set_0/input_%d.pb", folder_length, model, i));
        feeds[i] = info->inputs[i];
        feeds[i].data = feed.data;
        if (graphopt_tensor_bytes(&feeds[i]) != go_type_bytes(&feed.type))
            return; /* A size is open, and the plan assumed another. */
    }
    graphopt_session *before = go_test_plan_session(arena, made);
    graphopt_session *after = go_test_plan_session(arena, loaded);
    require(graphopt_session_run(before, feeds, info->n_inputs, NULL, 0));
    require(graphopt_session_run(after, feeds, info->n_inputs, NULL, 0));
    for (int i = 0; i < info->n_outputs; i++) {
        const graphopt_tensor *want = graphopt_session_output(before, i);
        GO_REQUIRE(!memcmp(graphopt_session_output(after, i)->data, want->data,
                           graphopt_tensor_bytes(want)),
                   "output %d differs", i);
    }
}

static bool draws_random_numbers(const graphopt_plan_info *info)
{
    for (int i = 0; i < info->n_kernels; i++)
        if (strstr(info->kernels[i]->kind, "random"))
            return true;
    return false;
}

/* Whether the model has a plan to save. */
static bool try_model(go_arena *arena, const char *file, const char *path)
{
    graphopt_model *model;
    graphopt_plan *plan = NULL;
    if (graphopt_model_load(NULL, file, &model) == GRAPHOPT_OK)
        graphopt_plan_new(model, GO_OPTIONS("threads=1"), &plan);
    graphopt_model_free(model);
    go_arena_defer(arena, go_handle_release, plan);
    if (!plan || draws_random_numbers(graphopt_plan_describe(plan)) ||
        graphopt_plan_save(plan, path) == GRAPHOPT_ERR_UNSUPPORTED)
        return false;
    round_trip(arena, plan, file, path);
    return true;
}

GO_TEST(every_plan_of_the_onnx_test_models_survives_a_file)
{
    const glob_t *found = go_test_conformance_models(arena);
    const char *path = go_format(arena, "%s/plan", go_test_folder(arena));
    volatile int n_saved = 0, n_faults = 0;
    for (size_t n = 0; n < found->gl_pathc; n++) {
        (void)remove(path); /* Replacing a file would wait for the disk. */
        go_frame frame;
        GO_TRY (&frame, NULL)
            n_saved += try_model(go_arena_new(), found->gl_pathv[n], path);
        if (go_leave(&frame) != GRAPHOPT_OK) {
            (void)fprintf(stderr, "%s: %s\n", found->gl_pathv[n], go_last_error());
            n_faults++;
        }
    }
    ck_assert_int_eq(n_faults, 0);
    ck_assert_int_gt(n_saved, found->gl_pathc / 2);
}
