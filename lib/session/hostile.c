#include "session/hostile.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "session/engine.h"

enum { LEAST_ELEMENTS = 32 }; /* A smaller input is likely a size, a scale or a threshold. */

/* How many times a plain sum's error a fast algorithm may have. */
static const double fast_error_multiple = 4096;

/* Values change along the last axis, which runs across an image, a signal or a matrix's row. */
typedef struct spot {
    int64_t index, count; /* In the whole tensor. */
    int64_t x, width;
    double noise, huge;
} spot;

static double zeros_and_ones(spot s)
{
    return s.x / 8 % 2 == 0 && s.noise > 0.75;
}

static double falling_sizes(spot s)
{
    return s.noise * s.noise * pow(1e-10, (double)s.x / (double)s.width);
}

static double some_huge(spot s)
{
    return s.x == s.width * 3 / 4 ? s.noise * s.huge : s.noise;
}

static double one_nan(spot s)
{
    return s.index == s.count / 2 + s.width / 3 ? NAN : s.noise;
}

static const struct {
    const char *name;
    double (*value)(spot s);
    bool outliers;
} kinds[GO_N_HOSTILE_KINDS] = {
    { "zeros and ones", zeros_and_ones },
    { "falling sizes", falling_sizes },
    { "huge values", some_huge, true },
    { "a NaN", one_nan, true },
};

/* NULL if no feed can be replaced. */
static go_tensor *hostile_feeds(go_arena *arena, const go_tensor *feeds, const bool *made_up,
                                int n_feeds, int kind)
{
    go_tensor *hostile = GO_COPY(arena, feeds, n_feeds);
    bool any = false;
    for (int i = 0; i < n_feeds; i++) {
        const go_type *type = &feeds[i].type;
        if (!made_up[i] || !go_dtype_is_float(type->dtype) || go_type_count(type) < LEAST_ELEMENTS)
            continue;
        any = true;
        hostile[i] = go_tensor_new(arena, type);
        spot s = { .count = go_type_count(type),
                   .width = 1,
                   .huge = type->dtype == GO_F16 ? 1e3 : 1e6 };
        for (int axis = type->rank - 1; s.width == 1; axis--)
            s.width = type->dim[axis];
        for (; s.index < s.count; s.index++) {
            s.x = s.index % s.width;
            s.noise = go_tensor_real(&feeds[i], s.index);
            go_tensor_set_real(&hostile[i], s.index, kinds[kind].value(s));
        }
    }
    return any ? hostile : NULL;
}

typedef struct rivals {
    go_engine *searched, *plain, *reference;
    int n_feeds;
    go_hostile_test test;
} rivals;

/* A new session each time, so that all draw the same random numbers. These values are meant to set
 * off the guard, so the log does not hear of it. */
static const go_tensor *run(go_arena *arena, go_engine *engine, const go_tensor *feeds, int n_feeds)
{
    go_session *session = go_session_new(arena, engine, NULL);
    go_host *quiet = GO_COPY(arena, go_current_host(), 1);
    quiet->log = NULL;
    const go_tensor *volatile outputs = NULL;
    go_frame frame;
    GO_TRY (&frame, quiet)
        outputs = go_session_run(session, feeds, n_feeds, NULL);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK)
        go_fail(status, "%s", go_last_error());
    return outputs;
}

/* NULL where the model refuses these values, as when it makes an index of them. */
static const go_tensor *run_if_valid(go_arena *arena, go_engine *engine, const go_tensor *feeds,
                                     int n_feeds)
{
    go_session *session = go_session_new(arena, engine, NULL);
    const go_tensor *volatile outputs = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        outputs = go_session_run(session, feeds, n_feeds, NULL);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK && status != GRAPHOPT_ERR_INVALID)
        go_fail(status, "%s", go_last_error());
    return outputs;
}

/* The slow reference is asked only where the two plans differ. */
static bool is_wrong_on(go_arena *arena, const rivals *r, const go_tensor *feeds)
{
    const go_tensor *plain = run_if_valid(arena, r->plain, feeds, r->n_feeds), *want = NULL;
    const go_tensor *got = plain ? run(arena, r->searched, feeds, r->n_feeds) : NULL;
    for (int i = 0; plain && i < go_engine_output_count(r->plain); i++) {
        if (go_tensor_error(&got[i], &plain[i]) <= r->test.tolerance)
            continue;
        if (r->test.agrees)
            return !r->test.agrees(r->test.user, r->searched, feeds) &&
                   r->test.agrees(r->test.user, r->plain, feeds);
        want = want ? want : run_if_valid(arena, r->reference, feeds, r->n_feeds);
        if (!want)
            return false;
        const double excused =
            fast_error_multiple * fmax(go_tensor_error(&plain[i], &want[i]), FLT_EPSILON);
        if (go_tensor_error(&got[i], &want[i]) > fmax(r->test.tolerance, excused))
            return true;
    }
    return false;
}

/* One that runs until its values settle might never end on outliers. */
static bool has_loop(const go_onnx_model *model)
{
    for (int i = 0; i < model->graph.nodes.count; i++)
        if (!strcmp(model->graph.nodes.at[i].op_type, "Loop"))
            return true;
    return false;
}

go_hostile_result go_try_hostile(go_arena *arena, go_engine *engine,
                                 const go_engine_options *options, const go_tensor *feeds,
                                 const bool *made_up, int n_feeds, go_hostile_test test)
{
    const go_onnx_model *model = go_engine_model(engine);
    const go_target *target = go_engine_target(engine);
    go_arena *engines = go_arena_new();
    go_engine_options plain = *options;
    plain.search = (go_search_options){ .plain = true };
    plain.tune = false;
    const rivals r = { engine, go_engine_inspecting(engines, model, target, &plain),
                       go_engine_inspecting(engines, model, NULL, &plain), n_feeds, test };
    const bool with_outliers = target->backend->confines_outliers && !has_loop(model);
    go_hostile_result result = { 0 };
    for (int kind = 0; kind < GO_N_HOSTILE_KINDS && !result.feeds; kind++) {
        if (kinds[kind].outliers && !with_outliers)
            continue;
        go_arena *scratch = go_arena_new();
        const go_tensor *hostile = hostile_feeds(scratch, feeds, made_up, n_feeds, kind);
        if (hostile)
            result.tried[result.n_tried++] = kinds[kind].name;
        if (hostile && is_wrong_on(scratch, &r, hostile))
            result.feeds = hostile_feeds(arena, feeds, made_up, n_feeds, kind);
        go_arena_free(scratch);
    }
    go_arena_free(engines);
    return result;
}
