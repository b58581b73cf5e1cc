/* The plug-in, inside a real ONNX Runtime. */
#include <onnxruntime_c_api.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/text.h"
#include "support/api.h"
#include "support/model_text.h"

static const OrtApi *ort;
static OrtEnv *env;
static atomic_int n_computes, n_warnings;

#define MUST(call)                                                                                 \
    do {                                                                                           \
        const OrtStatus *failure = (call);                                                         \
        ck_assert_msg(!failure, "%s", ort->GetErrorMessage(failure));                              \
    } while (0)

static void count_messages(void *user, OrtLoggingLevel level, const char *category, const char *id,
                           const char *place, const char *message)
{
    (void)user, (void)category, (void)id, (void)place;
    n_computes += !strcmp(message, "graphopt computes a group");
    n_warnings += level == ORT_LOGGING_LEVEL_WARNING && strstr(message, "graphopt leaves");
}

static void release_env(void *all)
{
    ort->ReleaseEnv(all);
}

static void release_session(void *session)
{
    ort->ReleaseSession(session);
}

static const OrtEpDevice *start(go_arena *arena)
{
    ort = OrtGetApiBase()->GetApi(23);
    ck_assert_ptr_nonnull(ort);
    MUST(ort->CreateEnvWithCustomLogger(count_messages, NULL, ORT_LOGGING_LEVEL_VERBOSE, "test",
                                        &env));
    go_arena_defer(arena, release_env, env);
    MUST(ort->RegisterExecutionProviderLibrary(env, "graphopt", PLUGIN_PATH));
    const OrtEpDevice *const *devices;
    size_t count;
    MUST(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), "graphopt"))
            return devices[i];
    go_fail(GRAPHOPT_ERR_DEVICE, "the plug-in offers no device");
}

/* With no device, ONNX Runtime alone. `key` is one more option, set to 1, or NULL. */
static OrtStatus *try_open(go_bytes model, const OrtEpDevice *device, bool fallback,
                           const char *key, OrtSession **session)
{
    const char *const keys[] = { "threads", "cache", key };
    const char *const values[] = { "2", "", "1" };
    OrtSessionOptions *options;
    MUST(ort->CreateSessionOptions(&options));
    MUST(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_VERBOSE));
    MUST(ort->SetIntraOpNumThreads(options, 1));
    if (!fallback)
        MUST(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
    if (device)
        MUST(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &device, 1, keys, values,
                                                           key ? 3 : 2));
    OrtStatus *status = ort->CreateSessionFromArray(env, model.at, model.size, options, session);
    ort->ReleaseSessionOptions(options);
    return status;
}

static OrtSession *open_session(go_arena *arena, go_bytes model, const OrtEpDevice *device,
                                bool fallback)
{
    OrtSession *session;
    MUST(try_open(model, device, fallback, NULL, &session));
    go_arena_defer(arena, release_session, session);
    return session;
}

/* From "input" to "output", both float32. */
static go_tensor run(go_arena *arena, OrtSession *session, const go_tensor *input)
{
    OrtMemoryInfo *memory;
    OrtValue *in, *out = NULL;
    OrtTensorTypeAndShapeInfo *info;
    MUST(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    MUST(ort->CreateTensorWithDataAsOrtValue(memory, input->data, go_type_bytes(&input->type),
                                             input->type.dim, (size_t)input->type.rank,
                                             ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &in));
    MUST(ort->Run(session, NULL, (const char *[]){ "input" }, (const OrtValue *[]){ in }, 1,
                  (const char *[]){ "output" }, 1, &out));
    go_tensor result = { .type = { .dtype = GO_F32 } };
    size_t rank;
    MUST(ort->GetTensorTypeAndShape(out, &info));
    MUST(ort->GetDimensionsCount(info, &rank));
    MUST(ort->GetDimensions(info, result.type.dim, rank));
    MUST(ort->GetTensorMutableData(out, &result.data));
    result.type.rank = (int)rank;
    result.data = go_copy(arena, result.data, go_type_bytes(&result.type));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    ort->ReleaseValue(out);
    ort->ReleaseValue(in);
    ort->ReleaseMemoryInfo(memory);
    return result;
}

/* Runs batches of 1, 3 and 1 with the plug-in and without. Returns the calls of Compute in each. */
static int compare(go_arena *arena, go_bytes model, const char *sizes, bool fallback)
{
    OrtSession *ours = open_session(arena, model, start(arena), fallback);
    OrtSession *theirs = open_session(arena, model, NULL, true);
    for (int i = 0; i < 3; i++) {
        const go_tensor input =
            go_test_tensor(arena, go_format(arena, "float[%d,%s]", i % 2 ? 3 : 1, sizes));
        const go_tensor got = run(arena, ours, &input), want = run(arena, theirs, &input);
        ck_assert_double_le(go_tensor_error(&got, &want), 1e-4);
    }
    ck_assert_int_eq(n_computes % 3, 0);
    return n_computes / 3;
}

static go_bytes from_text(go_arena *arena, const char *body)
{
    return go_onnx_serialize(
        arena, go_test_model(arena, "(float[n,4,4] input) => (float[*] output) { %s }", body));
}

GO_TEST_EACH(a_whole_network_is_one_group_and_follows_the_batch, 2)
{
    const go_bytes model = go_test_serialized(arena, go_test_network(arena, NULL, i));
    ck_assert_int_eq(compare(arena, model, i ? "9,64" : "3,32,32", false), 1);
    ck_assert_int_eq(n_warnings, 0);
}

static const struct {
    const char *body;
    int groups;
    bool whole;
} cases[] = {
    { "P = int64[6] {0,1,0,0,0,2}  a = Pad<mode=\"reflect\">(input, P)  s = Shape(a)"
      "  c = ConstantOfShape<value=float[1] {2}>(s)  b = LeakyRelu<alpha=0.3>(a)  K = float {1}"
      "  d = Clip(b, , K)  output = Mul(c, d)",
      1, true },
    /* A shape that depends on data. */
    { "a = Relu(input)  b = NonZero(a)  output = Cast<to=1>(b)", 1, true },
    /* ONNX Runtime's own operators, with their defaults written out. */
    { "W = float[4,12]  B = float[12]  G = float[4]  P = uint8[4,1,8] {57}  S = float[4]"
      "  a = com.microsoft.Attention<num_heads=2>(input, W, B)"
      "  b = com.microsoft.SkipLayerNormalization(a, input, G)"
      "  c = com.microsoft.MatMulNBits<K=4, N=4, block_size=16>(b, P, S)"
      "  d = com.microsoft.BiasGelu(c, G)  output = SimplifiedLayerNormalization(d, G)",
      1, true },
    /* One of them, in a form that is not built. */
    { "W = float[4,4]  a = Tanh(input)  b = Flatten<axis=2>(a)  output = com.microsoft.FusedGemm"
      "<activation=\"ScaledTanh\", activation_alpha=1.0, activation_beta=2.0>(b, W)",
      1 },
    /* What lies before and after a node that is left, and also joins around it, is two groups. */
    { "a = Tanh(input)  b = com.microsoft.Inverse(a)  c = Tanh(b)  output = Add(a, c)", 2 },
};

GO_TEST_EACH(it_claims_what_it_can_run_and_says_what_it_leaves, GO_COUNT(cases))
{
    const go_bytes model = from_text(arena, cases[i].body);
    ck_assert_int_eq(compare(arena, model, "4,4", !cases[i].whole), cases[i].groups);
    ck_assert_int_eq(n_warnings == 0, cases[i].whole);
}

/* Before ONNX had this operator, ONNX Runtime had one of the same name with other attributes. */
GO_TEST_EACH(a_node_with_an_attribute_that_is_not_followed_is_left, 2)
{
    const go_onnx_model *model =
        go_test_model(arena,
                      "opset 8 (float[%s] input) => (float[*] output) { a = Tanh(input)"
                      "  output = MeanVarianceNormalization<across_channels=1>(a) }",
                      i ? "*" : "n,2,4,4");
    ck_assert_int_eq(compare(arena, go_onnx_serialize(arena, model), "2,4,4", true), 1);
    ck_assert_int_gt(n_warnings, 0);
}

GO_TEST(the_branches_of_an_if_are_claimed_where_onnx_runtime_allows_it)
{
    const go_bytes model = from_text(
        arena, "Z = float {0}  a = Tanh(input)  m = ReduceMax<keepdims=0>(a)  c = Greater(m, Z)"
               "  output = If<then_branch = () => (float[*] p) { p = Mul(a, a) },"
               "              else_branch = () => (float[*] q) { q = Neg(a) }>(c)");
    const int groups = compare(arena, model, "4,4", true);
    ck_assert_int_eq(groups, strverscmp(OrtGetApiBase()->GetVersionString(), "1.25") < 0 ? 1 : 2);
    ck_assert_int_gt(n_warnings, 0);
}

GO_TEST(a_wrong_option_is_refused_by_name)
{
    OrtSession *session;
    OrtStatus *status =
        try_open(from_text(arena, "output = Relu(input)"), start(arena), false, "thredz", &session);
    ck_assert_ptr_nonnull(status);
    ck_assert_ptr_nonnull(strstr(ort->GetErrorMessage(status), "no option 'thredz'"));
    ort->ReleaseStatus(status);
}

typedef struct runner {
    OrtSession *session;
    go_tensor input, want;
    double worst;
} runner;

static void *run_many(void *argument)
{
    runner *mine = argument;
    go_frame frame;
    GO_TRY (&frame, NULL)
        for (int i = 0; i < 50; i++) {
            const go_tensor got = run(go_arena_new(), mine->session, &mine->input);
            mine->worst += go_tensor_error(&got, &mine->want);
        }
    return go_leave(&frame) == GRAPHOPT_OK ? NULL : argument;
}

GO_TEST(one_session_takes_runs_from_several_threads)
{
    const go_bytes model = go_test_serialized(arena, go_test_network(arena, NULL, 1));
    OrtSession *session = open_session(arena, model, start(arena), false);
    runner runners[3];
    pthread_t threads[GO_COUNT(runners)];
    for (int t = 0; t < GO_COUNT(runners); t++) {
        const go_tensor input = go_test_tensor(arena, go_format(arena, "float[%d,9,64]", t + 1));
        runners[t] = (runner){ session, input, run(arena, session, &input) };
    }
    for (int t = 0; t < GO_COUNT(runners); t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, run_many, &runners[t]), 0);
    for (int t = 0; t < GO_COUNT(runners); t++) {
        void *failed;
        pthread_join(threads[t], &failed);
        ck_assert_ptr_null(failed);
        ck_assert_double_eq(runners[t].worst, 0);
    }
}
