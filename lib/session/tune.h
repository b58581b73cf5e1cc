/* Choosing among a search's kernels by their measured times. */
#ifndef GO_SESSION_TUNE_H
#define GO_SESSION_TUNE_H

#include "session/session.h"

/* Times the planned kernels and their closest rivals, and extracts again with those times. Returns
 * that plan, or the one with no search, if it measures faster than `planned->plan`, and otherwise
 * that one. Where the graph cannot run on generated inputs, it says so and tunes nothing. */
go_plan *go_tune(go_arena *arena, const go_planned *planned, const go_target *target,
                 const go_engine_options *options);

#endif
