/* The guard's two measures of inputs, for the files that are compiled for each instruction set. */
#ifndef GO_CPU_GEMM_MICRO_GUARD_VEC_H
#define GO_CPU_GEMM_MICRO_GUARD_VEC_H

#include "backends/cpu/gemm/micro/guard.h"
#include "backends/cpu/simd/vec.h"

/* Outside these, squares may have overflowed or been flushed. False for NaN. */
VEC_INLINE bool go_energy_is_sound(float energy)
{
    return energy > 0x1p-80F && energy < 0x1p80F;
}

/* The square of a small size would be flushed, so it is never formed. */
VEC_INLINE vec go_add_energy(vec energy, vec squares, vec size)
{
    return vec_fma(squares * size, size, energy);
}

VEC_INLINE vec go_add_mass(vec mass, vec x, const float *credits, vec cap)
{
    return mass + vec_at_most(vec_abs(x) * vec_load(credits), cap);
}

#endif
