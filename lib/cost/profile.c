#include "cost/profile.h"

#include <string.h>

#include "base/table.h"
#include "base/text.h"

go_profile *go_profile_new(go_arena *arena, const char *backend, const char *processor,
                           const char *isa)
{
    go_profile *profile = GO_NEW(arena, go_profile, 1);
    profile->backend = go_strdup(arena, backend);
    profile->processor = go_strdup(arena, processor);
    profile->isa = go_strdup(arena, isa);
    profile->threads = 1;
    return profile;
}

static go_measure *find(const go_profile *profile, const char *name)
{
    for (int i = 0; i < profile->measures.count; i++)
        if (strcmp(profile->measures.at[i].name, name) == 0)
            return &profile->measures.at[i];
    return NULL;
}

void go_profile_set(go_arena *arena, go_profile *profile, const char *name, double value)
{
    go_measure *measure = find(profile, name);
    if (measure)
        measure->value = value;
    else
        GO_PUSH(arena, &profile->measures, (go_measure){ go_strdup(arena, name), value });
}

double go_profile_get(const go_profile *profile, const char *name, double otherwise)
{
    const go_measure *measure = find(profile, name);
    return measure ? measure->value : otherwise;
}

const char *go_profile_grade_name(go_profile_grade grade)
{
    static const char *const names[] = { "estimated", "quick", "full" };
    return names[grade];
}

static uint64_t hash_string(uint64_t seed, const char *string)
{
    return go_hash(seed, string, strlen(string) + 1);
}

uint64_t go_profile_fingerprint(const go_profile *profile)
{
    uint64_t hash = hash_string(hash_string(profile->threads, profile->backend), profile->isa);
    for (int i = 0; i < profile->measures.count; i++) {
        const go_measure *measure = &profile->measures.at[i];
        /* A sum, because the order of the measures means nothing. */
        hash += go_hash(hash_string(0, measure->name), &measure->value, sizeof measure->value);
    }
    return hash;
}
