/* Trying a model's plan on inputs that are not noise. */
#ifndef GO_SESSION_HOSTILE_H
#define GO_SESSION_HOSTILE_H

#include "session/session.h"

#define GO_N_HOSTILE_KINDS 4

typedef struct go_hostile_result {
    int n_tried;
    const char *tried[GO_N_HOSTILE_KINDS]; /* "zeros and ones", for example. */
    const go_tensor *feeds;                /* The last of those, if the plan is wrong on them. */
} go_hostile_result;

typedef struct go_hostile_test {
    double tolerance;
    /* May be NULL. Judges an engine in place of a comparison of its outputs. */
    bool (*agrees)(const void *user, go_engine *engine, const go_tensor *feeds);
    const void *user;
} go_hostile_test;

/* `engine` was made by go_engine_inspecting() with `options`. Of the feeds that are `made_up`, the
 * large ones of floats are replaced by each kind of hostile values in turn.
 *
 * A model may itself magnify rounding on such values. So the plan counts as wrong only if it is off
 * by more than the tolerance, and far further from the reference than the plan with no search is;
 * or if it fails the test's own judgement, which that plan passes. The result lies in `arena`. */
go_hostile_result go_try_hostile(go_arena *arena, go_engine *engine,
                                 const go_engine_options *options, const go_tensor *feeds,
                                 const bool *made_up, int n_feeds, go_hostile_test test);

#endif
