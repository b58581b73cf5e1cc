#include "session/saved.h"

#include <sys/stat.h>

static const char *packed_path(go_arena *arena, const char *path)
{
    return go_format(arena, "%s.packed", path);
}

/* They are packed for the plan as it will be loaded, so it is read back. */
static void save_packed_weights(const go_target *target, const char *path)
{
    struct stat info;
    if (!target->backend->save_packed || stat(path, &info) || !S_ISREG(info.st_mode))
        return;
    go_arena *arena = go_arena_new();
    const go_saved_plan *saved = go_plan_read(arena, go_file_map(arena, path), true);
    target->backend->save_packed(target, go_plan_bind(arena, saved->plan, target), saved->checksum,
                                 packed_path(arena, path));
    go_arena_free(arena);
}

void go_save_plan(const go_saved_plan *saved, const go_target *target, const char *path)
{
    go_plan_save(saved, path);
    save_packed_weights(target, path);
}

static go_saved_plan *load(go_arena *arena, const char *path, go_bytes file,
                           go_target_options options, const go_target **target)
{
    go_saved_plan *saved = go_plan_read(arena, file, true);
    if (!options.device && !options.profile)
        options.device = saved->device;
    *target = go_target_open(arena, &options);
    saved->plan = go_plan_bind(arena, saved->plan, *target);
    if ((*target)->backend->open_packed)
        (*target)->backend->open_packed(arena, *target, saved->plan, saved->checksum,
                                        packed_path(arena, path));
    return saved;
}

const go_saved_plan *go_load_plan(go_arena *arena, const char *path,
                                  const go_target_options *options, const go_target **target)
{
    const go_bytes file = go_file_map(arena, path);
    const go_saved_plan *volatile saved = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL)
        saved = load(arena, path, file, *options, target);
    const graphopt_status status = go_leave(&frame);
    go_mapping_check(go_mapping_of(file.at));
    if (status != GRAPHOPT_OK)
        go_fail(status, "cannot load the plan '%s': %s", go_name_text(path).str, go_last_error());
    return saved;
}
