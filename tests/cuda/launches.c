/* Graphs, streams and the caller's device memory, on the doubles. */
#include "cuda/subject.h"
#include "support/api.h"

/* Each softmax is along another axis than the last, so no two share a kernel. */
#define SOFTMAXES                                                                                  \
    "a = Softmax<axis=0>(h) b = Softmax<axis=1>(a) c = Softmax<axis=0>(b) y = Softmax<axis=1>(c)"
#define CHAIN "(float[n,8] x) => (y) { W = float[8] h = Mul(x, W) " SOFTMAXES " }"
#define EMBEDDED "(int64[2] x) => (y) { W = float[3,8] h = Gather(W, x) " SOFTMAXES " }"

GO_TEST(a_repeated_run_is_one_graph_and_uploads_only_its_input)
{
    const go_double_state *state = go_test_load_doubles();
    const subject s = start_plainly(CHAIN);
    run_on(s, "float[2,8]");
    const go_double_state first = *state;
    run_on(s, "float[2,8] {3}");
    ck_assert_int_eq(state->instantiations, 1);
    ck_assert_int_eq(state->graph_launches, 2);
    ck_assert_int_eq(state->objects, first.objects);
    ck_assert_int_le(state->calls - first.calls, 6); /* In, up, launch, down, wait and out. */
    ck_assert_uint_eq(state->uploaded_bytes - first.uploaded_bytes, 256);
    run_on(s, "float[8,8]"); /* Another plan, with the same weights. */
    ck_assert_uint_eq(state->uploaded_bytes - first.uploaded_bytes, 512);
    stop(s);
}

GO_TEST(a_wait_for_the_whole_context_in_another_thread_fails_no_run)
{
    go_double_state *state = go_test_load_doubles();
    state->disturbed = true;
    const subject s = start_plainly(CHAIN);
    run_on(s, "float[2,8]");
    ck_assert_int_eq(state->graph_launches, 1);
    stop(s);
}

GO_TEST(the_host_is_called_between_graphs)
{
    const go_double_state *state = go_test_load_doubles();
    const subject s =
        start_plainly("(float[2,3,3,3] x) => (y) { p = Softmax<axis=0>(x) q = Softmax<axis=3>(p) "
                      "r = Softmax<axis=1>(q) h = Det(r) " SOFTMAXES " }");
    run_on(s, NULL);
    ck_assert_int_eq(state->graph_launches, 2);
    stop(s);
}

/* The first kernel of a graph has no edge. One that is launched by itself may follow any other. */
GO_TEST_EACH(kernels_start_early_from_sm_90_on, 4)
{
    const go_double_state *state = go_test_load_doubles();
    const bool is_new = i & 1, in_a_graph = i & 2;
    setenv("GO_DOUBLE_ARCH", is_new ? "90" : "80", true);
    const subject s = start_plainly(in_a_graph ? CHAIN : "(float[2,8] x) => (y) { y = Neg(x) }");
    run_on(s, "float[2,8]");
    ck_assert_int_eq(state->graph_launches, in_a_graph);
    ck_assert_int_eq(state->early_launches, is_new ? state->launches - in_a_graph : 0);
    stop(s);
}

static void count_timed(void *count, const go_plan *plan, const double *step_ns)
{
    for (int i = 0; i < plan->steps.count; i++)
        *(int *)count += step_ns[i] > 0;
}

GO_TEST_EACH(events_time_each_step_apart_from_the_others_and_from_the_copies, 2)
{
    const go_double_state *state = go_test_load_doubles();
    setenv("GO_DOUBLE_ARCH", "90", true);
    const subject s = start_plainly(i ? EMBEDDED : CHAIN);
    const go_tensor x = go_test_tensor(arena, i ? "int64[2] {2,0}" : "float[2,8]");
    int n_timed = 0;
    go_session_run(s.session, &x, 1, &(go_run_options){ &n_timed, .timed = count_timed });
    const go_ready ready = go_session_prepare(s.session, &x, 1);
    double upload_ns, download_ns;
    go_cuda_copy_times(ready.runner, &upload_ns, &download_ns);
    ck_assert(n_timed == ready.plan->steps.count && upload_ns > 0 && download_ns > 0);
    ck_assert_int_eq(state->graph_launches, 1 + i);
    ck_assert_int_eq(state->early_launches, 0);
    stop(s);
}

/* A session through the API, with the context current, as a framework has it. */
typedef struct caller {
    go_arena *arena;
    graphopt_model *model;
    graphopt_engine *engine;
    graphopt_session *session;
    CUstream stream;
    CUdeviceptr memory;
} caller;

#define SLOT_BYTES 256 /* Of the caller's memory, for each tensor. */

static caller start_calling(go_arena *arena, const char *text)
{
    caller c = { arena, go_test_api_model(arena, text) };
    CUcontext context;
    go_test_load_doubles();
    GO_ASSERT_OK(graphopt_engine_new(c.model, GO_OPTIONS("device=cuda"), &c.engine));
    GO_ASSERT_OK(graphopt_session_new(c.engine, &c.session));
    OK(cuDevicePrimaryCtxRetain, &context, 0);
    OK(cuCtxPushCurrent, context);
    OK(cuStreamCreate, &c.stream, CU_STREAM_NON_BLOCKING);
    OK(cuMemAlloc, &c.memory, 8 * (size_t)SLOT_BYTES);
    return c;
}

static void stop_calling(caller c)
{
    OK(cuMemFree, c.memory);
    OK(cuStreamDestroy, c.stream);
    OK(cuCtxPopCurrent, NULL);
    OK(cuDevicePrimaryCtxRelease, 0);
    graphopt_session_free(c.session);
    graphopt_engine_free(c.engine);
    go_test_gpu_is_clean();
}

/* One run, whose result is float[2,8]. */
typedef struct call {
    go_tensor x;
    CUdeviceptr in, out;
    CUstream stream;
} call;

static call upload(caller c, const char *input, size_t in_at, size_t out_at, CUstream stream)
{
    const call made = { go_test_tensor(c.arena, input), c.memory + in_at, c.memory + out_at,
                        stream };
    OK(cuMemcpyHtoDAsync, made.in, made.x.data, go_type_bytes(&made.x.type), stream);
    return made;
}

static graphopt_status enqueue(caller c, call run)
{
    const go_tensor x = { run.x.type, (void *)run.in };
    const go_tensor y = { *GO_TYPE(GO_F32, 2, 8), (void *)run.out };
    const graphopt_tensor in = go_test_public("x", &x), out = go_test_public("y", &y);
    return graphopt_session_enqueue(c.session, &in, 1, &out, 1, run.stream);
}

static void assert_right(caller c, call run)
{
    const go_tensor want = go_test_api_reference(c.arena, c.model, &run.x);
    const go_tensor got = go_tensor_new(c.arena, &want.type);
    OK(cuMemcpyDtoHAsync, got.data, run.out, go_type_bytes(&got.type), run.stream);
    OK(cuStreamSynchronize, run.stream);
    go_test_assert_close(&got, &want);
}

/* Two runs are queued, on the default stream and on the caller's, before either is waited for. */
GO_TEST_EACH(device_tensors_are_copied_only_if_misaligned_and_nothing_waits, 4)
{
    const go_double_state *state = go_test_load_doubles();
    const caller c = start_calling(arena, CHAIN);
    const size_t in_at = i & 1 ? 4 : 16, out_at = SLOT_BYTES + (i & 2 ? 8 : 16);
    const call first = upload(c, "float[2,8]", in_at, out_at, NULL);
    const call second = upload(c, "float[2,8] {-1}", in_at + 2 * (size_t)SLOT_BYTES,
                               out_at + 2 * (size_t)SLOT_BYTES, c.stream);
    GO_ASSERT_OK(enqueue(c, first));
    GO_ASSERT_OK(enqueue(c, second));
    ck_assert_int_eq(state->launches, 0);
    ck_assert_int_eq(state->device_copies, 2 * __builtin_popcount((unsigned)i));
    assert_right(c, second);
    const int launched = state->launches;
    assert_right(c, first);
    ck_assert_int_eq(state->launches, launched); /* The second waited: they share memory. */
    stop_calling(c);
}

GO_TEST(a_new_stream_with_the_handle_of_a_destroyed_one_waits_for_the_last_run)
{
    const go_double_state *state = go_test_load_doubles();
    caller c = start_calling(arena, CHAIN);
    const call first = upload(c, "float[2,8]", 0, SLOT_BYTES, c.stream);
    GO_ASSERT_OK(enqueue(c, first));
    OK(cuStreamDestroy, c.stream);
    OK(cuStreamCreate, &c.stream, CU_STREAM_NON_BLOCKING);
    ck_assert(c.stream == first.stream && state->launches == 0);
    const call second =
        upload(c, "float[2,8] {-1}", 2 * (size_t)SLOT_BYTES, 3 * (size_t)SLOT_BYTES, c.stream);
    GO_ASSERT_OK(enqueue(c, second));
    assert_right(c, second);
    assert_right(c, first);
    stop_calling(c);
}

GO_TEST(only_the_nodes_whose_tensors_have_moved_are_changed)
{
    const go_double_state *state = go_test_load_doubles();
    const caller c = start_calling(arena, CHAIN);
    static const struct {
        size_t in_slot, out_slot;
        int updates;
    } turns[] = { { 0, 1, 0 }, { 0, 1, 0 }, { 0, 2, 1 }, { 3, 2, 1 }, { 4, 5, 2 } };
    for (int t = 0; t < GO_COUNT(turns); t++) {
        const call run =
            upload(c, t % 2 ? "float[2,8]" : "float[2,8] {2}", turns[t].in_slot * SLOT_BYTES,
                   turns[t].out_slot * SLOT_BYTES, c.stream);
        const go_double_state before = *state;
        GO_ASSERT_OK(enqueue(c, run));
        ck_assert_int_eq(state->node_updates - before.node_updates, turns[t].updates);
        if (t > 0) /* In, ask about capture, follow the last run, launch, record and out. */
            ck_assert_int_le(state->calls - before.calls, 6 + turns[t].updates);
        assert_right(c, run);
    }
    ck_assert_int_eq(state->instantiations, 1);
    const go_tensor x = go_test_tensor(arena, "float[2,8] {7}");
    const go_tensor got = go_test_api_run(arena, c.session, &x);
    const go_tensor want = go_test_api_reference(arena, c.model, &x);
    go_test_assert_close(&got, &want);
    stop_calling(c);
}

GO_TEST(a_run_on_a_stream_waits_only_for_the_steps_that_may_fault)
{
    const go_double_state *state = go_test_load_doubles();
    const caller c = start_calling(arena, EMBEDDED);
    GO_ASSERT_STATUS(enqueue(c, upload(c, "int64[2] {0,3}", 0, SLOT_BYTES, c.stream)),
                     GRAPHOPT_ERR_INVALID, "out of range");
    const int before = state->launches;
    const call good = upload(c, "int64[2] {2,0}", 0, SLOT_BYTES, c.stream);
    GO_ASSERT_OK(enqueue(c, good));
    ck_assert_int_eq(state->launches - before, 1);
    assert_right(c, good);
    stop_calling(c);
}

GO_TEST(a_stream_that_is_being_captured_is_refused_and_the_capture_survives)
{
    const caller c = start_calling(arena, CHAIN);
    const call run = upload(c, "float[2,8]", 0, SLOT_BYTES, c.stream);
    CUgraph graph;
    GO_ASSERT_OK(enqueue(c, run));
    OK(cuStreamBeginCapture, c.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    GO_ASSERT_STATUS(enqueue(c, run), GRAPHOPT_ERR_UNSUPPORTED, "being captured");
    OK(cuStreamEndCapture, c.stream, &graph);
    OK(cuGraphDestroy, graph);
    GO_ASSERT_OK(enqueue(c, run));
    assert_right(c, run);
    stop_calling(c);
}

GO_TEST_EACH(the_double_loses_any_capture_to_a_wait_for_the_whole_context, 2)
{
    const caller c = start_calling(arena, CHAIN);
    CUgraph graph;
    OK(cuStreamBeginCapture, c.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (i)
        go_test_load_doubles()->disturbed = true;
    else
        ck_assert_int_eq(GO_DOUBLE(cuCtxSynchronize)(), CUDA_SUCCESS);
    ck_assert_int_eq(GO_DOUBLE(cuStreamEndCapture)(c.stream, &graph),
                     CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    stop_calling(c);
}

GO_TEST(a_failure_while_a_graph_is_built_or_changed_spoils_no_later_run)
{
    go_double_state *state = go_test_load_doubles();
    setenv("GO_DOUBLE_ARCH", "90", true);
    for (int fail_at = 1;; fail_at++) {
        const caller c = start_calling(arena, CHAIN);
        const call first = upload(c, "float[2,8]", 0, SLOT_BYTES, c.stream);
        const call second =
            upload(c, "float[2,8] {2}", 2 * (size_t)SLOT_BYTES, 3 * (size_t)SLOT_BYTES, c.stream);
        state->fail_at = state->fallible + fail_at;
        const bool failed = enqueue(c, first) != GRAPHOPT_OK || enqueue(c, second) != GRAPHOPT_OK;
        state->fail_at = 0;
        GO_ASSERT_OK(enqueue(c, second));
        assert_right(c, second);
        stop_calling(c);
        if (!failed) {
            ck_assert_int_gt(fail_at, 20);
            return;
        }
    }
}
