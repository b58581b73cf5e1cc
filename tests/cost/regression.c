/* The cost model and the search against the recordings in recorded/. Nothing here is timed. */
#include <math.h>
#include <stdlib.h>

#include "cost/recording.h"
#include "support/test.h"

#define ADVICE "If that is meant, run 'make record-costs'"

enum { WEIGHT_FLOATS = 4096 };
static const double most_rise = 0.01, most_fall = 0.03;

static const char *const *recordings(go_arena *arena)
{
    const char *top = getenv("srcdir");
    const char *folder = go_format(arena, "%s/tests/cost/recorded", top ? top : ".");
    const char *const *paths = go_recordings(arena, folder);
    ck_assert_msg(*paths, "there are no recordings in '%s'; set srcdir", folder);
    return paths;
}

static void check_plan(go_arena *arena, const char *path, const go_profile *profile, int index)
{
    const go_target target = go_cpu_target(arena, profile, 0);
    go_tensor weights = go_tensor_new(arena, &(go_type){ GO_F32, 1, { WEIGHT_FLOATS } });
    go_tensor_randomise(&weights, 1);
    const go_plan *plan = go_known_plan(arena, index, &target, weights.data);
    const char *name = go_known_measure(arena, index, "predicted");
    const double change = plan->predicted_ns / go_profile_get(profile, name, NAN) - 1;
    ck_assert_msg(!isnan(change), "%s lacks %s. " ADVICE, path, name);
    ck_assert_msg(change <= most_rise, "%s: %s is %.1f%% dearer. " ADVICE, path, name,
                  100 * change);
    ck_assert_msg(change >= -most_fall, "%s: %s has fallen by %.1f%%. " ADVICE, path, name,
                  -100 * change);
    if (profile->grade == GO_PROFILE_ESTIMATED)
        return;
    const double measured_ns =
        go_profile_get(profile, go_known_measure(arena, index, "measured"), NAN);
    const double error = plan->predicted_ns / measured_ns - 1;
    ck_assert_msg(fabs(error) <= GO_MOST_ERROR, "%s: %s is %+.0f%% off what was measured", path,
                  name, 100 * error);
}

GO_TEST_EACH(known_plans_cost_what_was_recorded, go_n_known_plans)
{
    int n_measured = 0;
    for (const char *const *path = recordings(arena); *path; path++) {
        const go_profile *profile = go_profile_load(arena, *path);
        check_plan(arena, *path, profile, i);
        n_measured += profile->grade != GO_PROFILE_ESTIMATED;
    }
    ck_assert_msg(n_measured > 0, "no recording is of a real machine; run 'make record-costs'");
}
