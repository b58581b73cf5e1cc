/* A processor's features, and the instruction sets that vector code is compiled for.
 *
 * A file in Makefile.inc's `cpu_isa_sources` is compiled once for each set, and names what it
 * exports with vec.h's GO_ISA_NAME(). Other files reach those with the macros below. */
#ifndef GO_CPU_SIMD_ISA_H
#define GO_CPU_SIMD_ISA_H

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

typedef enum go_feature {
    /* Each of these is an instruction set... */
    GO_NEON = 1 << 0,
    GO_AVX2 = 1 << 1,   /* With FMA and F16C. */
    GO_AVX512 = 1 << 2, /* F, DQ, BW and VL. */
    /* ...and each of these extends one. */
    GO_DOTPROD = 1 << 3,
    GO_I8MM = 1 << 4,
    GO_NEON_BF16 = 1 << 5,
    GO_AVX_VNNI = 1 << 6,
    GO_AVX512_VNNI = 1 << 7,
    GO_AVX512_BF16 = 1 << 8,
} go_feature;

typedef uint32_t go_features;

/* X(set, name, feature, floats in a vector, vector registers), from the least to the best. */
#define GO_ISAS(X)                                                                                 \
    X(GO_ISA_C, "c", 0, 4, 16)                                                                     \
    X(GO_ISA_NEON, "neon", GO_NEON, 4, 32)                                                         \
    X(GO_ISA_AVX2, "avx2", GO_AVX2, 8, 16)                                                         \
    X(GO_ISA_AVX512, "avx512", GO_AVX512, 16, 32)

#define GO_ISA_ENUMERATOR(isa, ...) isa,
typedef enum go_isa { GO_ISAS(GO_ISA_ENUMERATOR) GO_N_ISAS } go_isa;

#define GO_MAX_LANES 16

typedef struct go_isa_info {
    const char *name;
    go_features feature;
    int lanes, registers;
} go_isa_info;

extern const go_isa_info go_isas[GO_N_ISAS];

static inline bool go_features_have(go_features features, go_features needs)
{
    return (features & needs) == needs;
}

static inline bool go_cpu_has_bf16(go_features features)
{
    return features & (GO_AVX512_BF16 | GO_NEON_BF16);
}

go_isa go_isa_of(go_features features); /* The best among them. */

/* Those of the features that are this set or extend it. */
go_features go_features_within(go_features features, go_isa isa);

/* A set and its extensions are named as "avx2" or "avx512+vnni+bf16" are. The first returns false
 * for an unknown name. */
bool go_features_named(const char *name, go_features *features);
go_short_text go_features_name(go_features features);

go_features go_features_here(void); /* All that this processor has. */

/* The best set that this processor has with all its extensions, or what GRAPHOPT_ISA names. Fails
 * if that is unknown or missing. */
go_features go_features_chosen(void);

static inline bool go_isa_available(go_isa isa)
{
    return go_features_have(go_features_here(), go_isas[isa].feature);
}

static inline go_isa go_isa_chosen(void)
{
    return go_isa_of(go_features_chosen());
}

/* GO_ISA_DECLARE(extern const table, name) declares name_c, name_avx2 and so on; with a function
 * type it declares functions. GO_ISA_PICK(isa, name) is the address of one, and a constant if `isa`
 * is. */
#define GO_ISA_DECLARE(type, name) type name##_c, name##_neon, name##_avx2, name##_avx512

#if defined(__x86_64__)
#define GO_ISA_PICK(isa, name)                                                                     \
    ((isa) == GO_ISA_AVX512 ? &name##_avx512 : (isa) == GO_ISA_AVX2 ? &name##_avx2 : &name##_c)
#elif defined(__aarch64__)
#define GO_ISA_PICK(isa, name) ((isa) == GO_ISA_NEON ? &name##_neon : &name##_c)
#else
#define GO_ISA_PICK(isa, name) ((isa) == GO_ISA_C ? &name##_c : &name##_c)
#endif

#endif
