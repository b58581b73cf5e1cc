/* Where the name of a device becomes a target. Nothing falls back to another device. */
#ifndef GO_SESSION_TARGET_H
#define GO_SESSION_TARGET_H

#include "plan/devices.h"

/* Fails with GRAPHOPT_ERR_USAGE on a name that means nothing, and with GRAPHOPT_ERR_DEVICE if the
 * device is needed for its profile and is not there. */
const go_target *go_target_open(go_arena *arena, const go_target_options *options);

/* Measures the device that the options name, in full; and the file in their cache folder where
 * go_target_open() looks for such a profile, or NULL. */
const go_profile *go_target_calibrate(go_arena *arena, const go_target_options *options);
const char *go_target_cache_path(go_arena *arena, const go_target_options *options);

#endif
