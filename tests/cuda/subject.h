/* A model, ready to run on the doubles. */
#ifndef GO_TESTS_CUDA_SUBJECT_H
#define GO_TESTS_CUDA_SUBJECT_H

#include "backends/cuda/machine.h"
#include "cuda/gpu.h"
#include "support/answers.h"

#define OK(name, ...) ck_assert_int_eq(GO_DOUBLE(name)(__VA_ARGS__), CUDA_SUCCESS)

#define MLP "(float[n,8] x) => (y) { W = float[8,12] h = MatMul(x, W) y = Softmax(h) }"

typedef struct subject {
    go_arena *arena;
    const go_onnx_model *model;
    go_engine *engine;
    go_session *session;
} subject;

static inline subject start(const char *text, const go_target *target, go_engine_options options)
{
    subject s = { go_arena_new() };
    s.model = go_test_model(s.arena, "%s", text);
    s.engine = go_engine_new(s.arena, s.model, target ? target : go_test_gpu(s.arena, false),
                             GO_COPY(s.arena, &options, 1));
    s.session = go_session_new(s.arena, s.engine, NULL);
    return s;
}

static inline subject start_plainly(const char *text)
{
    return start(text, NULL, (go_engine_options){ 0 });
}

static inline void stop(subject s)
{
    go_arena_free(s.arena);
    go_test_gpu_is_clean();
}

static inline void run_on(subject s, const char *feed)
{
    const go_tensor *x = go_test_feeds(s.arena, s.model, (const char *[]){ feed, NULL });
    go_test_assert_close(go_session_run(s.session, x, 1, NULL),
                         go_reference_run(s.arena, s.model, x, 1, NULL));
}

static inline const go_target *with_cheap_libraries(go_arena *arena)
{
    const go_target *target = go_test_gpu(arena, false);
    go_cuda_machine *machine = &((go_cuda_options *)target->user)->machine;
    machine->fixed_ns[GO_CUDA_BLAS] = machine->fixed_ns[GO_CUDA_DNN] = 0;
    return target;
}

#endif
