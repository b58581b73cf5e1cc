/* A recording is a machine's profile with more measures: for each known plan, NAME_predicted_ns,
 * and on a real machine NAME_measured_ns. `make record-costs` writes them. */
#ifndef GO_TESTS_COST_RECORDING_H
#define GO_TESTS_COST_RECORDING_H

#include "backends/cpu/cpu.h"

/* How far a prediction may lie from what was measured. */
#define GO_MOST_ERROR 0.25

extern const int go_n_known_plans;

/* Plans number `index` for the target. `weights` is as for go_network_graph(). */
const go_plan *go_known_plan(go_arena *arena, int index, const go_target *target,
                             const float *weights);

/* The name of one of its measures; `what` is "predicted" or "measured". */
const char *go_known_measure(go_arena *arena, int index, const char *what);

/* The paths of the recordings in a folder, sorted, and ending with NULL. */
const char *const *go_recordings(go_arena *arena, const char *folder);

#endif
