/* Loading, running, failing and cleaning up, on the doubles. */
#include <math.h>
#include <pthread.h>

#include "backends/cuda/runtime/device.h"
#include "base/file.h"
#include "cuda/subject.h"
#include "support/folder.h"

#define BOTH_LIBRARIES                                                                             \
    "(float[1,4,5,5] x) => (y) { W = float[4,4,3,3] B = float[4] V = float[36,8]"                  \
    "c = Conv(x, W, B) f = Flatten(c) h = MatMul(f, V) y = Softmax(h) }"

static const struct {
    const char *setting, *value, *device, *cause;
} obstacles[] = {
    { "GO_DOUBLE_DRIVER", "11080", "cuda", "driver is too old: it serves CUDA 11.8" },
    { "GO_DOUBLE_DEVICES", "0", "cuda", "finds no device" },
    { "GO_DOUBLE_DEVICES", "2", "cuda:2", "no such device 'cuda:2'" },
    { "GO_DOUBLE_ARCH", "70", "cuda", "too old: it is sm_70" },
};

GO_TEST_EACH(an_unusable_gpu_is_an_error_that_names_the_cause, GO_COUNT(obstacles))
{
    go_test_load_doubles();
    setenv(obstacles[i].setting, obstacles[i].value, true);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_DEVICE, obstacles[i].cause,
                    go_target_open(arena, &(go_target_options){ obstacles[i].device }));
}

/* The second takes an older CUBIN, and the third, which NVRTC does not know, takes PTX. */
GO_TEST_EACH(each_gpu_gets_an_image_that_it_can_load, 3)
{
    go_test_load_doubles();
    setenv("GO_DOUBLE_ARCH", (const char *[]){ "75", "87", "120" }[i], true);
    setenv("GO_DOUBLE_DEVICES", "2", true);
    setenv("GO_DOUBLE_SKIP_NVRTC", "0", true);
    const subject s =
        start("(float[5] x) => (y) { y = Neg(x) }",
              go_target_open(arena, &(go_target_options){ "cuda:1" }), (go_engine_options){ 0 });
    run_on(s, NULL);
    stop(s);
}

GO_TEST(large_inputs_arrive_whole)
{
    const subject s =
        start_plainly("(float[70001] a, float[1] b, float[2,70001] c) => (y) { y = Sum(a, b, c) }");
    const go_tensor *x = go_test_feeds(arena, s.model, NULL);
    go_test_assert_close(go_session_run(s.session, x, 3, NULL),
                         go_reference_run(arena, s.model, x, 3, NULL));
    stop(s);
}

GO_TEST(plans_come_and_go_while_memory_grows)
{
    const subject s = start(MLP, NULL, (go_engine_options){ .most_plans = 1 });
    for (int run = 0; run < 5; run++)
        run_on(s, run % 2 ? "float[40,8]" : "float[2,8]");
    stop(s);
}

GO_TEST(compiled_kernels_are_kept_and_a_damaged_one_is_made_again)
{
    const go_double_state *state = go_test_load_doubles();
    const char *folder = go_test_folder(arena), *kept = go_format(arena, "%s/cuda", folder);
    const go_target *target =
        go_target_open(arena, &(go_target_options){ "cuda", .cache_folder = folder });
    for (int turn = 0; turn < 4; turn++) {
        if (turn == 2)
            go_file_write(go_format(arena, "%s/%s", kept, go_test_listing(arena, kept)),
                          GO_NEW(arena, char, 99), 99);
        if (turn == 3)
            setenv("GO_DOUBLE_ARCH", "90", true);
        const subject s =
            start("(float[5] x) => (y) { y = Neg(x) }", target, (go_engine_options){ 0 });
        run_on(s, NULL);
        stop(s);
        ck_assert_int_eq(state->nvrtc_compilations, turn ? turn : 1);
    }
}

static void note(void *text, const char *message)
{
    go_text_add(text, "%s\n", message);
}

GO_TEST_EACH(where_a_library_refuses_a_generated_kernel_serves_and_the_log_says_so, 3)
{
    const go_double_state *state = go_test_load_doubles();
    setenv("GO_DOUBLE_REFUSE", go_format(arena, "%d", i), true);
    go_text log = { .arena = arena };
    const go_host host = { &log, .log = note };
    go_frame frame;
    GO_TRY (&frame, &host)
        run_on(start(BOTH_LIBRARIES, with_cheap_libraries(arena), (go_engine_options){ 0 }), NULL);
    ck_assert_int_eq(go_leave(&frame), GRAPHOPT_OK);
    ck_assert_int_eq(state->library_calls > 0, i == 0);
    ck_assert_int_eq(strstr(go_text_string(&log), "cuBLASLt refuses") != NULL, i > 0);
    ck_assert_int_eq(strstr(go_text_string(&log), "cuDNN refuses") != NULL, i > 0);
    go_test_gpu_is_clean();
}

GO_TEST(a_failure_of_any_call_leaks_nothing)
{
    go_double_state *state = go_test_load_doubles();
    const go_target *target = with_cheap_libraries(arena);
    setenv("GO_DOUBLE_SKIP_WORK", "1", true);
    for (state->fail_at = 1;; state->fail_at++) {
        state->fallible = 0;
        go_frame frame;
        GO_TRY (&frame, NULL) {
            const subject s = start(BOTH_LIBRARIES, target, (go_engine_options){ 0 });
            go_session_run(s.session, go_test_feeds(s.arena, s.model, NULL), 1, NULL);
        }
        const graphopt_status status = go_leave(&frame);
        go_test_gpu_is_clean();
        if (state->fallible < state->fail_at)
            break;
        ck_assert_msg(status == GRAPHOPT_ERR_NOMEM, "call %d: status %d, %s", state->fail_at,
                      status, go_last_error());
    }
    ck_assert_int_gt(state->fail_at, 30);
}

GO_TEST(a_session_outlives_a_lack_of_memory)
{
    setenv("GO_DOUBLE_MEMORY_MIB", "1", true);
    const subject s = start_plainly("(float[n] x) => (y) { y = Neg(x) }");
    run_on(s, "float[5]");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_NOMEM, "not enough memory on the GPU", run_on(s, "float[300000]"));
    run_on(s, "float[5]");
    stop(s);
}

GO_TEST_EACH(bad_data_fails_one_run_only, 2)
{
    const subject s = start_plainly(i ? "(int64[2] x) => (y) { K = int64 {6} y = Div(K, x) }"
                                      : "(int64[2] x) => (y) { W = float[3,4] y = Gather(W, x) }");
    const go_tensor bad = go_test_tensor(arena, "int64[2] {0,3}");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, i ? "division by zero" : "out of range",
                    go_session_run(s.session, &bad, 1, NULL));
    run_on(s, "int64[2] {2,-3}");
    stop(s);
}

static void *run_apart(void *shared)
{
    subject s = *(const subject *)shared;
    go_frame frame;
    GO_TRY (&frame, NULL) {
        s.arena = go_arena_new();
        s.session = go_session_new(s.arena, s.engine, NULL);
        for (int run = 0; run < 6; run++)
            run_on(s, run % 2 ? "float[40,8]" : "float[2,8]");
    }
    return go_leave(&frame) == GRAPHOPT_OK ? NULL : shared;
}

GO_TEST(threads_share_an_engine)
{
    subject s = start(MLP, NULL, (go_engine_options){ .most_plans = 1 });
    pthread_t threads[3];
    for (int t = 0; t < GO_COUNT(threads); t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, run_apart, &s), 0);
    for (int t = 0; t < GO_COUNT(threads); t++) {
        void *failed;
        ck_assert(pthread_join(threads[t], &failed) == 0 && !failed);
    }
    stop(s);
}

GO_TEST(tuning_times_rivals_and_keeps_the_answer)
{
    const go_double_state *state = go_test_load_doubles();
    const subject s = start(MLP, NULL, (go_engine_options){ .tune = true });
    run_on(s, "float[2,8]");
    ck_assert_int_gt(state->nvrtc_compilations, 2);
    stop(s);
}

/* The double's times mean nothing, so this shows only that a usable profile comes of them. */
GO_TEST(calibration_gives_a_profile_that_can_be_planned_with)
{
    go_test_load_doubles();
    setenv("GO_DOUBLE_SKIP_WORK", "1", true);
    setenv("GO_DOUBLE_SKIP_NVRTC", "1", true);
    setenv("GO_DOUBLE_ARCH", "90", true);
    const go_profile *profile = go_cuda_calibrate(arena, 0, NULL);
    ck_assert_int_eq(profile->grade, GO_PROFILE_FULL);
    const go_cuda_machine machine = go_cuda_machine_of(profile);
    for (int fit = 0; fit < GO_CUDA_N_FITS; fit++)
        ck_assert_msg(!machine.guessed[fit], "'%s' was not measured", go_cuda_fit_name(fit));
    go_test_gpu_is_clean();
}
