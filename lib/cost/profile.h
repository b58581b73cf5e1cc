/* A machine profile: which machine was measured, and named numbers that its backend prices kernels
 * with. The names are the backend's own, and end in their unit. */
#ifndef GO_COST_PROFILE_H
#define GO_COST_PROFILE_H

#include "base/arena.h"

#define GO_PROFILE_FORMAT_VERSION 1

typedef enum go_profile_grade {
    GO_PROFILE_ESTIMATED, /* Built in; nothing was timed. */
    GO_PROFILE_QUICK,     /* The short measurement of a first use. */
    GO_PROFILE_FULL
} go_profile_grade;

typedef struct go_measure {
    const char *name;
    double value; /* Finite, and not negative. */
} go_measure;

typedef struct go_profile {
    const char *backend;   /* "cpu" or "cuda". */
    const char *processor; /* As it names itself. */
    const char *isa;       /* "avx2", "sm_90". */
    int threads;
    int kernel_version; /* The backend's; it rises when old measurements stop holding. */
    go_profile_grade grade;
    bool busy; /* Other work disturbed the measurement. */
    GO_VEC(go_measure) measures;
} go_profile;

/* An estimated profile with no measures. The strings are copied. */
go_profile *go_profile_new(go_arena *arena, const char *backend, const char *processor,
                           const char *isa);

void go_profile_set(go_arena *arena, go_profile *profile, const char *name, double value);
double go_profile_get(const go_profile *profile, const char *name, double otherwise);

const char *go_profile_grade_name(go_profile_grade grade); /* "estimated", "quick" or "full". */

/* Equal for profiles that give the same prices. */
uint64_t go_profile_fingerprint(const go_profile *profile);

/* As JSON. Reading fails with GRAPHOPT_ERR_INVALID and a message that starts with `origin`, or the
 * path. Saving replaces the file whole or not at all. */
const char *go_profile_text(go_arena *arena, const go_profile *profile);
go_profile *go_profile_parse(go_arena *arena, const char *text, size_t size_bytes,
                             const char *origin);
go_profile *go_profile_load(go_arena *arena, const char *path);
void go_profile_save(const go_profile *profile, const char *path);

#endif
