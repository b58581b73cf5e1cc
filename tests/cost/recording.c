#include "cost/recording.h"

#include <glob.h>

#include "backends/cpu/calibrate/networks.h"
#include "rewrite/search.h"

/* Calibration runs none of these sizes. Each is planned with the search and without. */
static const go_network known[] = {
    { GO_RESIDUAL, 1, 224, 64 }, { GO_RESIDUAL, 1, 224, 64, 1 },  { GO_RESIDUAL, 4, 160, 32, 32 },
    { GO_INVERTED, 1, 224, 24 }, { GO_DENSE, 1, 224, 32 },        { GO_MIXER, 1, 224, 96 },
    { GO_DENOISER, 1, 32, 128 }, { GO_ENCODER, 1, 197, 768, 64 }, { GO_ENCODER, 8, 128, 384, 32 },
};

const int go_n_known_plans = 2 * GO_COUNT(known);

const go_plan *go_known_plan(go_arena *arena, int index, const go_target *target,
                             const float *weights)
{
    go_arena *scratch = go_arena_new();
    go_graph *graph = go_network_graph(scratch, &known[index / 2], weights);
    const go_search_options options = { .plain = index % 2 };
    const go_plan *plan = go_search_plan(arena, go_search_run(scratch, graph, target, &options));
    go_arena_free(scratch);
    return plan;
}

const char *go_known_measure(go_arena *arena, int index, const char *what)
{
    return go_format(arena, "%s%s_%s_ns", go_network_name(arena, &known[index / 2]),
                     index % 2 ? "-O0" : "", what);
}

static void release_paths(void *paths)
{
    globfree(paths);
}

const char *const *go_recordings(go_arena *arena, const char *folder)
{
    glob_t *paths = GO_NEW(arena, glob_t, 1);
    if (glob(go_format(arena, "%s/*.json", folder), 0, NULL, paths) != 0)
        return GO_NEW(arena, const char *, 1);
    go_arena_defer(arena, release_paths, paths);
    return (const char *const *)paths->gl_pathv;
}
