/* The CPU backend: its table, its targets and its profiles. */
#ifndef GO_CPU_CPU_H
#define GO_CPU_CPU_H

#include "backends/cpu/cost/machine.h"
#include "backends/cpu/runtime/system.h"
#include "base/text.h"
#include "cost/profile.h"
#include "plan/backend.h"

extern const go_backend go_cpu_backend;
extern const go_devices go_cpu_devices;

/* Those of go_features_chosen() that some kernel uses. Profiles name no others, so processors that
 * run the same kernels share them. */
go_features go_cpu_features(void);

/* A target that prices kernels from `profile`, which it borrows, and runs them with
 * go_cpu_features(). A NULL profile means an estimate with those. 0 threads means the
 * profile's number, or with no profile the default. Fails if the profile is another backend's or
 * kernel version's. */
go_target go_cpu_target(go_arena *arena, const go_profile *profile, int threads);

/* A profile of a typical machine with this instruction set, or these features. It is the same
 * everywhere. */
go_profile *go_cpu_estimate(go_arena *arena, go_isa isa, int threads);
go_profile *go_cpu_estimate_with(go_arena *arena, go_features features, int threads);

/* Measures this machine: within 3 seconds for GO_PROFILE_QUICK, and 30 for GO_PROFILE_FULL. Reports
 * through go_progress(), and sets `busy` if other work got in the way. Writes no file. 0 threads
 * means the default, here and below. */
go_profile *go_cpu_calibrate(go_arena *arena, int threads, go_profile_grade grade);

/* Whether `profile` is a complete measurement of this processor, with this instruction set, these
 * kernels and these threads. A full one is worth keeping even if some measures must be guessed. */
bool go_cpu_profile_is_current(const go_profile *profile, int threads);

/* A file name, without a folder, for caching this machine's profile with these features. */
go_short_text go_cpu_profile_file_name(go_features features, int threads);

#endif
