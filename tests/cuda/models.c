/* Whole models on the GPU, against their stored answers or the reference. */
#include "backends/cuda/machine.h"
#include "cuda/gpu.h"
#include "cuda/networks.h"
#include "support/answers.h"
#include "support/conformance.h"
#include "support/random_graph.h"

static void onnx_tests(go_arena *arena, const go_target *target)
{
    go_test_conformance(arena, target, go_test_gpu_is_real() && !go_test_is_thorough() ? 11 : 1);
}

GO_TEST(onnx_s_own_tests_pass)
{
    go_test_on_gpu(onnx_tests);
}

static void random_graphs(go_arena *arena, const go_target *target)
{
    (void)arena;
    for (uint64_t seed = 0; seed < (go_test_is_thorough() ? 120 : 12); seed++)
        go_test_random_plans(target, seed * 7, 2);
}

GO_TEST(random_graphs_give_the_reference_answer)
{
    go_test_on_gpu(random_graphs);
}

/* Plain, searched, and with the libraries made so cheap that they win wherever they fit. */
static void networks(go_arena *arena, const go_target *target)
{
    go_cuda_options cheap = *go_cuda_options_of(target);
    cheap.machine.fixed_ns[GO_CUDA_BLAS] = cheap.machine.fixed_ns[GO_CUDA_DNN] = 0;
    go_target *with_libraries = GO_COPY(arena, target, 1);
    with_libraries->user = GO_COPY(arena, &cheap, 1);
    for (int i = 0; i < 6; i++) {
        const go_onnx_model *model =
            go_test_model(arena, "%s", i % 2 ? GO_TEST_SMALL_TRANSFORMER : GO_TEST_SMALL_RESNET);
        const int n_feeds = go_feed_count(&model->graph);
        const go_tensor *feeds = go_test_feeds(arena, model, NULL);
        const go_tensor *want = go_reference_run(arena, model, feeds, n_feeds, NULL);
        const go_engine_options options = { .search.plain = i < 2 };
        go_engine *engine = go_engine_new(arena, model, i < 4 ? target : with_libraries,
                                          GO_COPY(arena, &options, 1));
        go_session *session = go_session_new(arena, engine, NULL);
        for (int run = 0; run < 2; run++)
            ck_assert_double_le(
                go_tensor_error(go_session_run(session, feeds, n_feeds, NULL), want), 1e-4);
    }
}

GO_TEST(a_resnet_and_a_transformer_give_the_reference_answer)
{
    go_test_on_gpu(networks);
    ck_assert(go_test_gpu_is_real() || go_test_load_doubles()->library_calls > 0);
}
