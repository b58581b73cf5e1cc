/* Timings are stored in the format of a machine profile, with a measure for each fingerprint. */
#include "session/timings.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "cost/profile.h"

enum { MOST_KEPT = 4096 };

typedef struct timing {
    uint64_t fingerprint;
    double time_ns;
} timing;

struct go_timings {
    go_arena *arena;
    const go_target *target;
    const char *folder, *path;
    go_table places;
    GO_VEC(timing) known;
    bool changed;
};

const go_profile *go_cache_load(go_arena *arena, const char *path)
{
    const go_profile *volatile profile = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        profile = go_profile_load(arena, path);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK && status != GRAPHOPT_ERR_INVALID)
        go_fail(status, "%s", go_last_error());
    return profile;
}

void go_cache_save(const go_profile *profile, const char *folder, const char *path)
{
    go_frame frame;
    GO_TRY (&frame, NULL) {
        go_make_folders(folder);
        go_profile_save(profile, path);
    }
    if (go_leave(&frame) != GRAPHOPT_OK)
        go_log("the measurements are not kept: %s", go_last_error());
}

uint64_t go_plan_fingerprint(const go_plan *plan)
{
    uint64_t hash = 0;
    for (int i = 0; i < plan->steps.count; i++) {
        const uint64_t kernel = go_kernel_fingerprint(&plan->steps.at[i].kernel);
        hash = go_hash(hash, &kernel, sizeof kernel);
    }
    return hash;
}

go_timings *go_timings_open(go_arena *arena, const go_target *target, const char *folder)
{
    go_timings *timings = GO_NEW(arena, go_timings, 1);
    *timings = (go_timings){ arena, target };
    if (!folder || !target->profile)
        return timings;
    /* A new calibration is a sign that the machine has changed, so it starts a new file. */
    const uint64_t machine =
        go_hash(go_profile_fingerprint(target->profile), &target->threads, sizeof target->threads);
    timings->folder = folder;
    timings->path = go_format(arena, "%s/timings-%016" PRIx64 ".json", folder, machine);
    const go_profile *saved = go_cache_load(arena, timings->path);
    for (int i = 0; saved && i < saved->measures.count; i++)
        go_timings_set(timings, strtoull(saved->measures.at[i].name, NULL, 16),
                       saved->measures.at[i].value);
    timings->changed = false;
    return timings;
}

double go_timings_get(const go_timings *timings, uint64_t fingerprint)
{
    const int place = go_table_get(&timings->places, &fingerprint, sizeof fingerprint);
    return place < 0 ? -1 : timings->known.at[place].time_ns;
}

void go_timings_set(go_timings *timings, uint64_t fingerprint, double time_ns)
{
    int *place = go_table_at(timings->arena, &timings->places, &fingerprint, sizeof fingerprint);
    if (*place < 0) {
        *place = timings->known.count;
        GO_PUSH(timings->arena, &timings->known, (timing){ fingerprint });
    }
    timings->known.at[*place].time_ns = time_ns;
    timings->changed = true;
}

void go_timings_save(go_timings *timings)
{
    if (!timings->path || !timings->changed)
        return;
    go_profile file = *timings->target->profile;
    file.measures.count = file.measures.capacity = 0;
    const int count = timings->known.count;
    for (int i = count > MOST_KEPT ? count - MOST_KEPT : 0; i < count; i++) {
        const timing *at = &timings->known.at[i];
        const char *name = go_format(timings->arena, "%016" PRIx64 "_ns", at->fingerprint);
        GO_PUSH(timings->arena, &file.measures, (go_measure){ name, at->time_ns });
    }
    go_cache_save(&file, timings->folder, timings->path);
}
