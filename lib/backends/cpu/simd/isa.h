/* Instruction sets. A file in Makefile.inc's `cpu_isa_sources` is compiled once for each, and names
 * what it exports with vec.h's GO_ISA_NAME(). Other files reach those with the macros below. */
#ifndef GO_CPU_SIMD_ISA_H
#define GO_CPU_SIMD_ISA_H

#include <stdbool.h>

typedef enum go_isa { GO_ISA_C, GO_ISA_NEON, GO_ISA_AVX2, GO_ISA_AVX512, GO_N_ISAS } go_isa;

#define GO_MAX_LANES 16

typedef struct go_isa_info {
    const char *name;
    int lanes, registers; /* Floats in a vector; vector registers. */
} go_isa_info;

extern const go_isa_info go_isas[GO_N_ISAS];

go_isa go_isa_named(const char *name); /* GO_N_ISAS if there is none. */
bool go_isa_available(go_isa isa);     /* This processor has it. */

/* The best that this processor has, or the one that GRAPHOPT_ISA names. Fails if that is unknown
 * or missing. */
go_isa go_isa_chosen(void);

/* GO_ISA_DECLARE(extern const table, name) declares name_c, name_avx2 and so on; with a function
 * type it declares functions. GO_ISA_PICK(isa, name) is the address of one. */
#define GO_ISA_DECLARE(type, name) type name##_c, name##_neon, name##_avx2, name##_avx512

#if defined(__x86_64__)
#define GO_ISA_PICK(isa, name)                                                                     \
    ((isa) == GO_ISA_AVX512 ? &name##_avx512 : (isa) == GO_ISA_AVX2 ? &name##_avx2 : &name##_c)
#elif defined(__aarch64__)
#define GO_ISA_PICK(isa, name) ((isa) == GO_ISA_NEON ? &name##_neon : &name##_c)
#else
#define GO_ISA_PICK(isa, name) ((void)(isa), &name##_c)
#endif

#endif
