/* Profiles as files, and the cache that keeps this machine's. No outcome depends on a time. */
#include <math.h>
#include <utime.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/runtime/executor.h"
#include "base/file.h"
#include "session/target.h"
#include "support/folder.h"
#include "support/test.h"

static const char *replaced(go_arena *arena, const char *text, const char *old, const char *new)
{
    const char *at = strstr(text, old);
    ck_assert_ptr_nonnull(at);
    return go_format(arena, "%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

static go_target target_of(go_arena *arena, const char *text)
{
    return go_cpu_target(arena, go_profile_parse(arena, text, strlen(text), "mine.json"), 0);
}

GO_TEST_EACH(a_profile_survives_being_written, 2)
{
    const go_profile *profile = go_cpu_estimate(arena, GO_ISA_NEON, 6);
    const char *byte_order_mark = i ? "\xef\xbb\xbf" : "";
    const go_target target = target_of(
        arena, go_format(arena, "%s%s", byte_order_mark, go_profile_text(arena, profile)));
    ck_assert(go_profile_fingerprint(target.profile) == go_profile_fingerprint(profile));
    ck_assert_int_eq(target.threads, 6);
    ck_assert_int_eq(go_cpu_state_of(&target)->machine.lanes, 4);
}

static const struct {
    const char *old, *new, *words;
} flaws[] = {
    { "{", "", "mine.json: not a profile: line" },
    { "graphopt-profile", "other", "'graphopt calibrate' makes one" },
    { "\"version\": 1", "\"version\": 2", "format is version 2" },
    { "\"kernel_version\": ", "\"kernel_version\": 99", "on that machine again" },
    { "\"threads\": 2", "\"threads\": 0", "'threads' must be a whole number" },
    { "\"avx2\"", "\"sse\"", "'sse' is unknown" },
    { "\"fma_ns\": ", "\"fma_ns\": -", "'fma_ns' must be a number" },
    { "\"fma_ns\"", "\"fma_us\"", "no usable 'fma_ns'" },
    { "\"l1_bytes\": 32768.0", "\"l1_bytes\": 0", "no usable 'l1_bytes'" },
};

GO_TEST_EACH(a_flawed_profile_is_refused_with_the_cause, GO_COUNT(flaws))
{
    const char *text = go_profile_text(arena, go_cpu_estimate(arena, GO_ISA_AVX2, 2));
    text = replaced(arena, text, flaws[i].old, flaws[i].new);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, flaws[i].words, target_of(arena, text));
}

GO_TEST(a_target_for_no_backend_is_a_bad_profile)
{
    go_profile *profile = go_cpu_estimate(arena, GO_ISA_AVX2, 2);
    profile->backend = "CPU";
    const go_target_options options = { .profile =
                                            go_format(arena, "%s/p", go_test_folder(arena)) };
    go_profile_save(profile, options.profile);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "must be cpu or cuda", go_target_open(arena, &options));
}

/* Stops a calibration at its first report, since only whether one starts is of interest. */
static bool refuse(void *user, const char *task, double fraction)
{
    (void)user, (void)task, (void)fraction;
    return false;
}

static bool measures_again(go_arena *arena, const go_target_options *options)
{
    go_frame frame;
    GO_TRY (&frame, &(go_host){ .progress = refuse })
        go_target_open(arena, options);
    const graphopt_status status = go_leave(&frame);
    ck_assert(status == GRAPHOPT_OK || status == GRAPHOPT_ERR_CANCELLED);
    return status == GRAPHOPT_ERR_CANCELLED;
}

typedef enum cached {
    SOUND,
    OLD,
    BUSY,
    BUSY_AND_OLD,
    DAMAGED,
    OTHER_KERNELS,
    OTHER_PROCESSOR
} cached;

GO_TEST_EACH(a_cached_profile_serves_unless_it_is_stale_or_damaged, OTHER_PROCESSOR + 1)
{
    const go_target_options options = { .cache_folder = go_test_folder(arena), .threads = 1 };
    const char *path = go_target_cache_path(arena, &options);
    go_profile *profile = go_cpu_estimate_with(arena, go_cpu_features(), 1);
    const go_short_text processor = go_cpu_processor();
    profile->processor = i == OTHER_PROCESSOR ? "an abacus" : processor.str;
    profile->grade = GO_PROFILE_QUICK;
    profile->busy = i == BUSY || i == BUSY_AND_OLD;
    profile->kernel_version += i == OTHER_KERNELS;
    const char *text = go_profile_text(arena, profile);
    go_file_write(path, text, strlen(text) / (i == DAMAGED ? 2 : 1));
    if (i == OLD || i == BUSY_AND_OLD)
        ck_assert_int_eq(utime(path, &(struct utimbuf){ 0 }), 0);
    ck_assert_int_eq(measures_again(arena, &options), i >= BUSY_AND_OLD);
}

GO_TEST_EACH(a_first_use_measures_and_keeps_the_profile_where_it_can, 2)
{
    const char *folder = go_test_folder(arena);
    const go_target_options options = { .cache_folder = go_format(arena, "%s/cache", folder),
                                        .threads = 2 };
    if (i) /* A file in the folder's place stops even a user who may write anywhere. */
        go_file_write(options.cache_folder, "", 0);
    const go_profile *profile = go_target_open(arena, &options)->profile;
    ck_assert(profile->grade == GO_PROFILE_QUICK && go_cpu_profile_is_current(profile, 2));
    for (int k = 0; k < profile->measures.count; k++)
        ck_assert(isfinite(profile->measures.at[k].value));
    ck_assert_int_eq(measures_again(arena, &options), i);
}

GO_TEST(a_quota_is_rounded_up_to_whole_cores)
{
    ck_assert_int_eq(go_cpu_parse_quota("150000 100000"), 2);
    ck_assert_int_eq(go_cpu_parse_quota("50000 100000"), 1);
    ck_assert_int_eq(go_cpu_parse_quota("max 100000"), 0);
    ck_assert_int_eq(go_cpu_parse_quota(""), 0);
}
