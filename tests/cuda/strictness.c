/* The doubles catch the mistakes that they are there to catch. */
#include <math.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/cases.h"
#include "cuda/gpu.h"

#define OK(name, ...) ck_assert_int_eq(GO_DOUBLE(name)(__VA_ARGS__), CUDA_SUCCESS)
#define REFUSED(error, name, ...) ck_assert_int_eq(GO_DOUBLE(name)(__VA_ARGS__), CUDA_ERROR_##error)

/* All the barriers but the first of split.cuh, which orders one block against another. The
 * double runs one block at a time. */
static const struct {
    int group, test;
    go_cuda_family_id family;
    int variant, barrier;
} barriers[] = {
    { GO_TEST_CUDA_MAPS, 0, GO_CUDA_TRANSPOSE, 0, 1 },
    { GO_TEST_CUDA_ROWS, 0, GO_CUDA_ROW, 7, 1 },
    { GO_TEST_CUDA_ROWS, 0, GO_CUDA_ROW, 7, 2 },
    { GO_TEST_CUDA_MATMULS, 1, GO_CUDA_MATMUL, 43, 2 },
    { GO_TEST_CUDA_MATMULS, 1, GO_CUDA_MATMUL, 43, 3 },
    { GO_TEST_CUDA_ATTENTIONS, 0, GO_CUDA_ATTENTION, 0, 1 },
    { GO_TEST_CUDA_ATTENTIONS, 0, GO_CUDA_ATTENTION, 0, 2 },
    { GO_TEST_CUDA_ATTENTIONS, 0, GO_CUDA_ATTENTION, 0, 3 },
    { GO_TEST_CUDA_ATTENTIONS, 0, GO_CUDA_ATTENTION, 0, 4 },
};

GO_TEST_EACH(a_deleted_barrier_gives_a_wrong_answer, GO_COUNT(barriers))
{
    go_test_load_doubles();
    const go_target *gpu = go_test_gpu(arena, false);
    const go_test_cuda_case *test =
        &go_test_cuda_group(arena, gpu, barriers[i].group).at[barriers[i].test];
    const go_test_cuda_variant *sampled = test->variants.at;
    while (sampled->kernel.algorithm[0].id != (int)barriers[i].family || sampled->rank)
        sampled++;
    go_kernel kernel = sampled->kernel;
    kernel.algorithm[0].param[GO_CUDA_VARIANT] = barriers[i].variant;
    const double tolerance = go_test_cuda_tolerance(&kernel);
    ck_assert_double_le(go_test_cuda_error(test->target, test->body, &kernel), tolerance);
    setenv("GO_DOUBLE_DELETE", go_format(arena, "%d", barriers[i].barrier), true);
    ck_assert_double_gt(go_test_cuda_error(test->target, test->body, &kernel), 100 * tolerance);
}

static CUstream start(void)
{
    CUcontext context;
    CUstream stream;
    OK(cuInit, 0);
    OK(cuDevicePrimaryCtxRetain, &context, 0);
    OK(cuCtxPushCurrent, context);
    OK(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static CUfunction function_of(go_arena *arena, const char *statement)
{
    const char *source =
        go_format(arena,
                  "extern __shared__ __align__(16) float shared[];\n"
                  "extern \"C\" __global__ void __launch_bounds__(128) f(float *p)\n"
                  "{ %s }",
                  statement);
    go_double_image *image = go_alloc(arena, 1, sizeof *image + strlen(source) + 1);
    *image = (go_double_image){ GO_DOUBLE_MAGIC, 80, .is_ptx = true };
    memcpy(image->source, source, strlen(source) + 1);
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData, &module, image);
    OK(cuModuleGetFunction, &function, module, "f");
    return function;
}

/* For 64 threads, with 64 floats at `p` and 64 shared. The first is right. */
static const struct {
    const char *statement;
    bool needs_asan;
} statements[] = {
    { "shared[threadIdx.x] = ((float4 *)p)[15].w; __syncthreads();" },
    { "if (threadIdx.x < 32) __syncthreads();" },
    { "if (threadIdx.x % 2) p[0] = __shfl_xor_sync(0xffffffffu, p[1], 1);" },
    { "float4 four = *(float4 *)(p + 2); p[0] = four.x;" },
    { "p[0] = p[threadIdx.x + 1];", true },
    { "shared[threadIdx.x + 1] = 0;", true },
};

GO_TEST_EACH(a_kernel_that_a_gpu_would_not_forgive_fails, GO_COUNT(statements))
{
    CUstream stream = start();
    if (statements[i].needs_asan && !dlsym(RTLD_DEFAULT, "__asan_init"))
        go_test_skip("the compiler has no AddressSanitizer");
    CUdeviceptr memory;
    OK(cuMemAlloc, &memory, 256);
    OK(cuLaunchKernel, function_of(arena, statements[i].statement), 1, 1, 1, 64, 1, 1, 256, stream,
       (void *[]){ &memory }, NULL);
    __typeof__(cuStreamSynchronize) *finish = GO_DOUBLE(cuStreamSynchronize);
    const pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        _exit(finish(stream) != CUDA_SUCCESS);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status == 0, i == 0);
}

/* For 128 threads, with zeros at `p`. */
static const struct {
    const char *statement;
    float result;
    const char *complaint;
} waits[] = {
    { "await_inputs(p); if (!threadIdx.x) p[0] += 2;", 2 },
    { "const float early = p[1]; await_inputs(p); if (!threadIdx.x) p[0] = early;", NAN },
    { "if (threadIdx.x != 77) await_inputs(p);", .complaint = "has_awaited" },
};

GO_TEST_EACH(memory_is_not_ready_until_a_kernel_awaits_it, GO_COUNT(waits))
{
    setenv("GO_DOUBLE_ARCH", "90", true);
    CUstream stream = start();
    CUdeviceptr memory;
    float result;
    OK(cuMemAlloc, &memory, 16);
    OK(cuMemsetD8Async, memory, 0, 16, stream);
    OK(cuLaunchKernel, function_of(arena, waits[i].statement), 1, 1, 1, 128, 1, 1, 0, stream,
       (void *[]){ &memory }, NULL);
    OK(cuMemcpyDtoHAsync, &result, memory, sizeof result, stream);
    FILE *log = tmpfile();
    ck_assert(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    const CUresult outcome = GO_DOUBLE(cuStreamSynchronize)(stream);
    char said[2048] = "";
    ck_assert_int_ge(pread(fileno(log), said, sizeof said - 1, 0), 0);
    ck_assert_int_eq(fclose(log), 0);
    if (waits[i].complaint) {
        ck_assert_msg(outcome && strstr(said, waits[i].complaint), "it said: %s", said);
        return;
    }
    ck_assert_msg(outcome == CUDA_SUCCESS, "%s", said);
    ck_assert_msg(isnan(waits[i].result) ? isnan(result) : result == waits[i].result, "it gave %g",
                  result);
}

GO_TEST(launches_have_limits_and_take_no_host_memory)
{
    CUstream stream = start();
    CUfunction f = function_of(arena, statements[0].statement);
    void *host = GO_NEW(arena, float, 64), **parameters = (void *[]){ &host };
    REFUSED(INVALID_VALUE, cuLaunchKernel, f, 0, 1, 1, 64, 1, 1, 256, stream, parameters, NULL);
    REFUSED(INVALID_VALUE, cuLaunchKernel, f, 1, 65536, 1, 64, 1, 1, 256, stream, parameters, NULL);
    REFUSED(INVALID_VALUE, cuLaunchKernel, f, 1, 1, 1, 129, 1, 1, 256, stream, parameters, NULL);
    REFUSED(INVALID_VALUE, cuLaunchKernel, f, 1, 1, 1, 64, 1, 1, 49153, stream, parameters, NULL);
    OK(cuFuncSetAttribute, f, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49153);
    OK(cuLaunchKernel, f, 1, 1, 1, 64, 1, 1, 49153, stream, parameters, NULL);
    REFUSED(LAUNCH_FAILED, cuStreamSynchronize, stream);
}

GO_TEST(work_is_not_done_until_something_waits_for_it)
{
    CUstream stream = start();
    CUdeviceptr memory;
    char byte = 0;
    OK(cuMemAlloc, &memory, 1);
    OK(cuMemsetD8Async, memory, 7, 1, stream);
    OK(cuMemcpyDtoHAsync, &byte, memory, 1, stream);
    ck_assert_int_eq(byte, 0);
    OK(cuStreamSynchronize, stream);
    ck_assert_int_eq(byte, 7);
    REFUSED(INVALID_VALUE, cuMemcpyDtoHAsync, &byte, memory, 2, stream);
}

GO_TEST(a_capture_forbids_allocating_and_waiting)
{
    CUstream stream = start();
    CUdeviceptr memory;
    CUgraph graph;
    REFUSED(STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture, NULL, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    REFUSED(STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc, &memory, 1);
    REFUSED(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture, stream, &graph);
    OK(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(cuMemAlloc, &memory, 1);
    REFUSED(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize, stream);
    REFUSED(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture, stream, &graph);
}
