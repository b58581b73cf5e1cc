/* A processor's features, and their names. */
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "support/test.h"

static const struct {
    const char *name;
    go_features features;
} named[] = {
    { "c", 0 },
    { "neon", GO_NEON },
    { "avx2", GO_AVX2 },
    { "avx512", GO_AVX512 },
    { "avx2+vnni", GO_AVX2 | GO_AVX_VNNI },
    { "avx512+vnni+bf16", GO_AVX512 | GO_AVX512_VNNI | GO_AVX512_BF16 },
    { "neon+dotprod+i8mm+bf16", GO_NEON | GO_DOTPROD | GO_I8MM | GO_NEON_BF16 },
};

GO_TEST_EACH(features_keep_their_name_through_a_profile, GO_COUNT(named))
{
    go_features features;
    ck_assert(go_features_named(named[i].name, &features));
    ck_assert_uint_eq(features, named[i].features);
    const go_profile *profile = go_cpu_estimate_with(arena, features, 1);
    ck_assert_str_eq(profile->isa, named[i].name);
    ck_assert_uint_eq(go_cpu_machine_of(profile, 1).features, features);
}

GO_TEST(a_name_has_one_set_and_only_its_own_extensions)
{
    static const char *const wrong[] = { "",     "avx",         "avx2+", "avx2+dotprod",
                                         "vnni", "avx2+avx512", "c+vnni" };
    go_features features;
    for (int j = 0; j < GO_COUNT(wrong); j++)
        ck_assert_msg(!go_features_named(wrong[j], &features), "'%s' is taken", wrong[j]);
}

GO_TEST(the_best_set_is_chosen_with_its_own_extensions)
{
    const go_features all = GO_AVX2 | GO_AVX_VNNI | GO_AVX512 | GO_AVX512_BF16;
    ck_assert_int_eq(go_isa_of(all), GO_ISA_AVX512);
    ck_assert_uint_eq(go_features_within(all, GO_ISA_AVX512), GO_AVX512 | GO_AVX512_BF16);
    ck_assert_uint_eq(go_features_within(all, GO_ISA_AVX2), GO_AVX2 | GO_AVX_VNNI);
}

GO_TEST(a_set_that_is_asked_for_has_no_extensions)
{
    const go_isa_info *best = &go_isas[go_isa_of(go_features_here())];
    setenv("GRAPHOPT_ISA", best->name, 1);
    const go_features chosen = go_features_chosen();
    unsetenv("GRAPHOPT_ISA");
    ck_assert_uint_eq(chosen, best->feature);
}
