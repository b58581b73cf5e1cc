#include "backends/cpu/simd/isa.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"

const go_isa_info go_isas[GO_N_ISAS] = {
    [GO_ISA_C] = { "c", 4, 16 },
    [GO_ISA_NEON] = { "neon", 4, 32 },
    [GO_ISA_AVX2] = { "avx2", 8, 16 },
    [GO_ISA_AVX512] = { "avx512", 16, 32 },
};

go_isa go_isa_named(const char *name)
{
    go_isa isa = GO_ISA_C;
    while (isa < GO_N_ISAS && strcasecmp(name, go_isas[isa].name) != 0)
        isa++;
    return isa;
}

bool go_isa_available(go_isa isa)
{
#if defined(__x86_64__)
    if (isa == GO_ISA_AVX2)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == GO_ISA_AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (isa == GO_ISA_NEON)
        return true;
#endif
    return isa == GO_ISA_C;
}

go_isa go_isa_chosen(void)
{
    const char *forced = getenv("GRAPHOPT_ISA");
    if (!forced || !*forced) {
        go_isa best = GO_ISA_AVX512;
        while (!go_isa_available(best))
            best--;
        return best;
    }
    const go_isa isa = go_isa_named(forced);
    if (isa == GO_N_ISAS)
        go_fail(GRAPHOPT_ERR_USAGE, "GRAPHOPT_ISA is '%s'; it must be avx512, avx2, neon or c",
                go_name_text(forced).str);
    if (!go_isa_available(isa))
        go_fail(GRAPHOPT_ERR_DEVICE, "GRAPHOPT_ISA asks for '%s', which this processor lacks",
                go_isas[isa].name);
    return isa;
}
