/* The real NVRTC compiles the kernels, and ptxas finds registers for all that they hold. */
#include "backends/cuda/runtime/compiler.h"
#include "backends/cuda/source.h"
#include "cuda/cases.h"
#include "cuda/gpu.h"

static const int archs[] = { 75, 80, 90 };

/* Unless the test is thorough, each kernel goes to one architecture. The primitives, which all have
 * one skeleton, are thinned further. */
static bool is_taken(int group, int kernel, int arch)
{
    const int stride = GO_COUNT(archs) * (group == GO_TEST_CUDA_PRIMITIVES ? 4 : 1);
    return go_test_is_thorough() || kernel % stride == arch;
}

GO_TEST_EACH(kernels_compile_with_no_spills, GO_TEST_CUDA_GROUPS *GO_COUNT(archs))
{
    const int group = i / GO_COUNT(archs), arch = i % GO_COUNT(archs);
    const go_target target =
        go_cuda_target(arena, go_cuda_builtin_profile(arena, "a100"), 0, false, NULL);
    const go_test_cuda_cases cases = go_test_cuda_group(arena, &target, group);
    GO_VEC(go_cuda_unit) units = { 0 };
    int seen = 0;
    for (const go_test_cuda_case *test = cases.at; test < cases.at + cases.count; test++)
        for (const go_kernel *k = test->kernels.at; k < test->kernels.at + test->kernels.count; k++)
            if (k->algorithm[0].id < GO_CUDA_BLAS && is_taken(group, seen++, arch)) {
                const char *name = go_format(arena, "%s by %s, variant %d", test->name,
                                             k->algorithm[0].name, k->algorithm[0].param[0]);
                const go_cuda_unit unit = { name, go_cuda_source_of(arena, k).text };
                GO_PUSH(arena, &units, unit);
            }
    ck_assert_int_gt(units.count, 0);
    go_cuda_compile_units(arena, units.at, units.count, archs[arch], NULL);
    int n_spilling = 0;
    for (const go_cuda_unit *unit = units.at; unit < units.at + units.count; unit++) {
        ck_assert(!memcmp(unit->image.at, "\177ELF", 4));
        if (strstr(unit->log, " 0 bytes spill stores, 0 bytes spill loads"))
            continue;
        fprintf(stderr, "%s: %s\n", unit->name, unit->log);
        n_spilling++;
    }
    ck_assert_int_eq(n_spilling, 0);
}
