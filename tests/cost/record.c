/* `make record-costs`: writes the recordings that tests/cost/regression.c holds the cost model to.
 *
 *     record FOLDER [THREADS | --prices]
 *
 * It calibrates this machine and times the known plans on it, unless only prices are wanted. Other
 * machines' recordings keep their measurements and get new predictions, or are removed if the
 * kernels have changed too much. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/number.h"
#include "cost/fit.h"
#include "cost/recording.h"

enum { WEIGHT_FLOATS = 8 << 20, MOST_ROUNDS = 40 };
static const double timing_ns = 1e10, most_loss = 0.03;

typedef struct runnable {
    const go_plan *plan;
    const go_executable *executable;
    void *input, *output;
    double ns[MOST_ROUNDS];
} runnable;

static float *ordinary_weights(go_arena *arena)
{
    go_tensor all = go_tensor_new(arena, &(go_type){ GO_F32, 1, { WEIGHT_FLOATS } });
    go_tensor_randomise(&all, 1);
    float *weights = all.data;
    for (int i = 0; i < WEIGHT_FLOATS; i++)
        weights[i] /= 16;
    return weights;
}

/* The plans take turns, so that a slow spell of the machine falls on all alike. Each runs twice in
 * its turn, since a model that fits the last cache is timed warm. */
static void measure(go_arena *arena, go_profile *profile, const float *weights)
{
    const go_target target = go_cpu_target(arena, profile, 0);
    const go_backend *cpu = target.backend;
    go_weights *store = cpu->new_weights(arena, &target);
    runnable *all = GO_NEW(arena, runnable, go_n_known_plans);
    for (int i = 0; i < go_n_known_plans; i++) {
        const go_plan *plan = go_known_plan(arena, i, &target, weights);
        all[i] = (runnable){ plan, cpu->compile(arena, &target, plan, store), (void *)weights,
                             go_tensor_new(arena, plan->outputs.at).data };
    }
    go_runner *runner = cpu->new_runner(arena, &target, NULL);
    int rounds = 0;
    for (const double end_ns = go_now_ns() + timing_ns;
         rounds < MOST_ROUNDS && go_now_ns() < end_ns; rounds++)
        for (int turn = 0; turn < 2 * go_n_known_plans; turn++) {
            runnable *r = &all[turn / 2];
            const double start_ns = go_now_ns();
            cpu->run(runner, r->executable, (const void *[]){ r->input }, &r->output, 0,
                     r->plan->steps.count, NULL);
            r->ns[rounds] = go_now_ns() - start_ns;
        }
    for (int i = 0; i < go_n_known_plans; i++)
        go_profile_set(arena, profile, go_known_measure(arena, i, "measured"),
                       round(go_quantile(all[i].ns, rounds, 0.25)));
}

/* Returns whether every prediction is near enough to its measurement. */
static bool predict_and_save(go_arena *arena, go_profile *profile, const char *path,
                             const float *weights)
{
    const go_target target = go_cpu_target(arena, profile, 0);
    bool near = true;
    printf("%s\n", path);
    for (int i = 0; i < go_n_known_plans; i++) {
        const double predicted_ns = round(go_known_plan(arena, i, &target, weights)->predicted_ns);
        const char *name = go_known_measure(arena, i, "predicted");
        const double before_ns = go_profile_get(profile, name, predicted_ns);
        const double measured_ns =
            go_profile_get(profile, go_known_measure(arena, i, "measured"), 0);
        printf("  %-44s %8.3f ms", name, predicted_ns / 1e6);
        if (before_ns != predicted_ns)
            printf(", %+5.1f%% on the last recording", 100 * (predicted_ns / before_ns - 1));
        if (measured_ns > 0) {
            printf(", %+5.1f%% on the clock", 100 * (predicted_ns / measured_ns - 1));
            near &= fabs(predicted_ns / measured_ns - 1) <= GO_MOST_ERROR;
        }
        printf("\n");
        go_profile_set(arena, profile, name, predicted_ns);
    }
    go_profile_save(profile, path);
    return near;
}

static const char *path_for(go_arena *arena, const char *folder, const go_profile *profile)
{
    go_text name = { .arena = arena };
    for (const char *c = profile->processor; *c; c++)
        if (isalnum((unsigned char)*c))
            go_text_add(&name, "%c%s", tolower((unsigned char)*c),
                        isalnum((unsigned char)c[1]) ? "" : "-");
    return go_format(arena, "%s/%s%s-%d.json", folder, go_text_string(&name), profile->isa,
                     profile->threads);
}

static bool is_usable(go_arena *arena, const go_profile *profile)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        go_cpu_target(arena, profile, 0);
    return go_leave(&frame) == GRAPHOPT_OK;
}

static bool refresh(go_arena *arena, const char *path, const float *weights)
{
    go_profile *profile = go_profile_load(arena, path);
    if (profile->grade == GO_PROFILE_ESTIMATED)
        profile =
            go_cpu_estimate_with(arena, go_cpu_machine_of(profile, 1).features, profile->threads);
    if (is_usable(arena, profile))
        return predict_and_save(arena, profile, path, weights);
    printf("%s is removed; record it again on its machine: %s\n", path, go_last_error());
    return remove(path) == 0;
}

/* Each searched plan is followed by its -O0 plan. */
static void require_the_search_to_win(go_arena *arena, const go_profile *profile)
{
    for (int i = 0; i < go_n_known_plans; i += 2) {
        const char *name = go_known_measure(arena, i, "measured");
        const char *plain = go_known_measure(arena, i + 1, "measured");
        const double loss =
            go_profile_get(profile, name, NAN) / go_profile_get(profile, plain, NAN) - 1;
        GO_REQUIRE(loss <= most_loss,
                   "%s is %.0f%% slower than with no search; nothing is recorded", name,
                   100 * loss);
    }
}

/* Writes this machine's measurements, and returns where. */
static const char *record_own(go_arena *arena, const char *folder, int threads,
                              const float *weights)
{
    go_profile *own = go_cpu_calibrate(arena, threads, GO_PROFILE_FULL);
    if (own->busy)
        printf("other work disturbed the measurement, and the recording says so\n");
    measure(arena, own, weights);
    require_the_search_to_win(arena, own);
    const char *path = path_for(arena, folder, own);
    go_profile_save(own, path);
    return path;
}

static void record(const char *folder, const char *how)
{
    go_arena *arena = go_arena_new();
    const float *weights = ordinary_weights(arena);
    if (strcmp(how, "--prices") != 0)
        printf("measured %s\n", record_own(arena, folder, (int)strtol(how, NULL, 10), weights));
    bool near = true;
    for (const char *const *path = go_recordings(arena, folder); *path; path++)
        near &= refresh(arena, *path, weights);
    GO_REQUIRE(near, "a prediction is more than %.0f%% off, so the tests will fail",
               100 * GO_MOST_ERROR);
}

int main(int argc, char **argv)
{
    go_frame frame;
    GO_TRY (&frame, NULL) {
        GO_REQUIRE(argc == 2 || argc == 3, "usage: record FOLDER [THREADS | --prices]");
        record(argv[1], argc == 3 ? argv[2] : "0");
    }
    if (go_leave(&frame) == GRAPHOPT_OK)
        return EXIT_SUCCESS;
    (void)fprintf(stderr, "%s\n", go_last_error());
    return EXIT_FAILURE;
}
