/* Saving and loading plans, with the packed weights that a backend may keep beside the file. */
#ifndef GO_SESSION_SAVED_H
#define GO_SESSION_SAVED_H

#include "plan/file.h"
#include "session/target.h"

void go_save_plan(const go_saved_plan *saved, const go_target *target, const char *path);

/* The result's plan is ready for `*target`. Where the options name no device and no profile, the
 * device is the one that the plan was made for. */
const go_saved_plan *go_load_plan(go_arena *arena, const char *path,
                                  const go_target_options *options, const go_target **target);

#endif
