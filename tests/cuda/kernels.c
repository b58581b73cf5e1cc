/* Each kernel against the reference. */
#include "cuda/cases.h"
#include "cuda/gpu.h"

GO_TEST_EACH(every_kernel_gives_the_reference_answer, GO_TEST_CUDA_GROUPS)
{
    go_arena *own = go_arena_new();
    const go_target *gpu = go_test_gpu(own, false);
    const go_test_cuda_cases cases = go_test_cuda_group(own, gpu, i);
    int n_kernels = 0, n_wrong = 0;
    for (const go_test_cuda_case *test = cases.at; test < cases.at + cases.count; test++)
        for (int k = 0; k < test->kernels.count; k++)
            go_test_foresee(&test->kernels.at[k]);
    for (const go_test_cuda_case *test = cases.at; test < cases.at + cases.count; test++)
        for (const go_kernel *k = test->kernels.at; k < test->kernels.at + test->kernels.count;
             k++) {
            /* One unit in a half's last place. Winograd and the FFT are cuDNN's to choose. */
            const go_dtype dtype = go_cuda_last_stage(k)->out.type.dtype;
            const double tolerance = dtype == GO_BF16                    ? 0x1p-7
                                     : dtype == GO_F16                   ? 0x1p-10
                                     : k->algorithm[0].id == GO_CUDA_DNN ? 1e-4
                                                                         : 1e-5;
            const double error = go_test_cuda_error(gpu, test->body, k);
            n_kernels++;
            if (error <= tolerance)
                continue;
            n_wrong++;
            fprintf(stderr, "%s by %s, variant %d, is off by %g\n", test->name,
                    k->algorithm[0].name, k->algorithm[0].param[0], error);
        }
    fprintf(stderr, "%d kernels, from %s on\n", n_kernels, cases.at[0].name);
    ck_assert_int_eq(n_wrong, 0);
    go_arena_free(own);
    go_test_gpu_is_clean();
}

/* The doubles always round where they may. A real library need not. */
GO_TEST_EACH(only_tf32_lets_a_library_round_its_operands, 2)
{
    const go_target *gpu = go_test_gpu(arena, true);
    const go_test_cuda_cases cases =
        go_test_cuda_group(arena, gpu, i ? GO_TEST_CUDA_CONVOLUTIONS : GO_TEST_CUDA_MATMULS);
    for (const go_test_cuda_case *test = cases.at; test < cases.at + cases.count; test++)
        for (const go_kernel *k = test->kernels.at; k < test->kernels.at + test->kernels.count;
             k++) {
            if (k->algorithm[0].id < GO_CUDA_BLAS)
                continue;
            const double error = go_test_cuda_error(gpu, test->body, k);
            ck_assert_msg(error < 5e-3 && (go_test_gpu_is_real() || error > 1e-4),
                          "%s by %s is off by %g", test->name, k->algorithm[0].name, error);
        }
}
