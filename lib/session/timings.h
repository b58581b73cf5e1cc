/* The measured times of kernels and plans on one machine, by fingerprint. */
#ifndef GO_SESSION_TIMINGS_H
#define GO_SESSION_TIMINGS_H

#include "plan/backend.h"

/* Equal for plans with the same kernels in the same order. */
uint64_t go_plan_fingerprint(const go_plan *plan);

typedef struct go_timings go_timings;

/* With a folder, starts from what was saved there for this target. A damaged file counts as none.
 */
go_timings *go_timings_open(go_arena *arena, const go_target *target, const char *folder);

double go_timings_get(const go_timings *timings, uint64_t fingerprint); /* Negative if unknown. */
void go_timings_set(go_timings *timings, uint64_t fingerprint, double time_ns);

/* Keeps the newest, if there is a folder and anything is new. A folder that cannot be written is
 * logged, and is no error. */
void go_timings_save(go_timings *timings);

/* A cached profile, or NULL if the file is missing or damaged; and the way that it is saved. */
const go_profile *go_cache_load(go_arena *arena, const char *path);
void go_cache_save(const go_profile *profile, const char *folder, const char *path);

#endif
