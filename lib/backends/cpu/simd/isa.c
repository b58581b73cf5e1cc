#include "backends/cpu/simd/isa.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define ISA_INFO(isa, ...) [isa] = { __VA_ARGS__ },
const go_isa_info go_isas[GO_N_ISAS] = { GO_ISAS(ISA_INFO) };

static const struct {
    go_feature feature;
    go_isa isa;
    const char *name;
} extensions[] = {
    { GO_DOTPROD, GO_ISA_NEON, "dotprod" },    { GO_I8MM, GO_ISA_NEON, "i8mm" },
    { GO_NEON_BF16, GO_ISA_NEON, "bf16" },     { GO_AVX_VNNI, GO_ISA_AVX2, "vnni" },
    { GO_AVX512_VNNI, GO_ISA_AVX512, "vnni" }, { GO_AVX512_BF16, GO_ISA_AVX512, "bf16" },
};

go_isa go_isa_of(go_features features)
{
    go_isa best = GO_N_ISAS - 1;
    while (!go_features_have(features, go_isas[best].feature))
        best--;
    return best;
}

go_features go_features_within(go_features features, go_isa isa)
{
    go_features own = go_isas[isa].feature;
    for (int i = 0; i < GO_COUNT(extensions); i++)
        if (extensions[i].isa == isa)
            own |= extensions[i].feature;
    return features & own;
}

/* Whether `text` has this word up to its end or a plus sign. */
static bool starts_with(const char *text, const char *word)
{
    return strcspn(text, "+") == strlen(word) && strncasecmp(text, word, strlen(word)) == 0;
}

bool go_features_named(const char *name, go_features *features)
{
    go_isa isa = GO_ISA_C;
    while (!starts_with(name, go_isas[isa].name))
        if (++isa == GO_N_ISAS)
            return false;
    *features = go_isas[isa].feature;
    for (const char *plus = strchr(name, '+'); plus; plus = strchr(plus + 1, '+')) {
        int i = 0;
        while (extensions[i].isa != isa || !starts_with(plus + 1, extensions[i].name))
            if (++i == GO_COUNT(extensions))
                return false;
        *features |= extensions[i].feature;
    }
    return true;
}

go_short_text go_features_name(go_features features)
{
    const go_isa isa = go_isa_of(features);
    go_short_text name;
    (void)snprintf(name.str, sizeof name.str, "%s", go_isas[isa].name);
    for (int i = 0; i < GO_COUNT(extensions); i++) {
        const size_t length = strlen(name.str);
        if (extensions[i].isa == isa && features & extensions[i].feature)
            (void)snprintf(name.str + length, sizeof name.str - length, "+%s", extensions[i].name);
    }
    return name;
}

#if defined(__x86_64__)
/* The compiler's checks cover the system's saving of the registers, but older compilers do not know
 * the extensions. */
static go_features detect(void)
{
    unsigned eax[2] = { 0 }, ecx[2] = { 0 }, ebx, edx;
    for (unsigned leaf = 0; leaf < 2; leaf++)
        __get_cpuid_count(7, leaf, &eax[leaf], &ebx, &ecx[leaf], &edx);
    go_features found = 0;
    unsigned basic = 0, unused;
    __get_cpuid(1, &unused, &ebx, &basic, &edx);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && basic & bit_F16C)
        found |= GO_AVX2 | (eax[1] >> 4 & 1 ? GO_AVX_VNNI : 0);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        found |= GO_AVX512 | (ecx[0] >> 11 & 1 ? GO_AVX512_VNNI : 0) |
                 (eax[1] >> 5 & 1 ? GO_AVX512_BF16 : 0);
    return found;
}
#elif defined(__aarch64__)
/* Older C libraries have no names for these bits. */
static go_features detect(void)
{
    const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    return GO_NEON | (first >> 20 & 1 ? GO_DOTPROD : 0) | (second >> 13 & 1 ? GO_I8MM : 0) |
           (second >> 14 & 1 ? GO_NEON_BF16 : 0);
}
#else
static go_features detect(void)
{
    return 0;
}
#endif

/* Asking is slow in a virtual machine, so the answer is kept. */
go_features go_features_here(void)
{
    static _Atomic go_features kept = UINT32_MAX;
    if (kept == UINT32_MAX)
        kept = detect();
    return kept;
}

go_features go_features_chosen(void)
{
    const go_features here = go_features_here();
    const char *forced = getenv("GRAPHOPT_ISA");
    if (!forced || !*forced)
        return go_features_within(here, go_isa_of(here));
    go_features named;
    if (!go_features_named(forced, &named))
        go_fail(GRAPHOPT_ERR_USAGE, "GRAPHOPT_ISA is '%s'; it must be avx512, avx2, neon or c",
                go_name_text(forced).str);
    if (!go_features_have(here, named))
        go_fail(GRAPHOPT_ERR_DEVICE, "GRAPHOPT_ISA asks for '%s', which this processor lacks",
                go_features_name(named).str);
    return named;
}
