/* This thread's floating-point control register. Subnormal numbers make many processors a hundred
 * times slower, so kernels flush them. Every mode here rounds to nearest and traps nothing. */
#ifndef GO_CPU_SIMD_FLOAT_MODE_H
#define GO_CPU_SIMD_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t go_float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { GO_FLOAT_EXACT = 0x1f80, GO_FLOAT_FLUSH_RESULTS = 0x9f80, GO_FLOAT_FLUSH_ALL = 0x9fc0 };

static inline go_float_mode go_float_mode_get(void)
{
    return _mm_getcsr();
}

static inline void go_float_mode_set(go_float_mode mode)
{
    _mm_setcsr((unsigned)mode);
}

#elif defined(__aarch64__)

/* Arm cannot flush results alone, and has little need to. */
enum { GO_FLOAT_EXACT = 0, GO_FLOAT_FLUSH_RESULTS = 0, GO_FLOAT_FLUSH_ALL = 1 << 24 };

static inline go_float_mode go_float_mode_get(void)
{
    go_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void go_float_mode_set(go_float_mode mode)
{
    if (mode != go_float_mode_get())
        __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else
#include <fenv.h>

enum {
    GO_FLOAT_EXACT = FE_TONEAREST,
    GO_FLOAT_FLUSH_RESULTS = FE_TONEAREST,
    GO_FLOAT_FLUSH_ALL = FE_TONEAREST
};

static inline go_float_mode go_float_mode_get(void)
{
    return (go_float_mode)fegetround();
}

static inline void go_float_mode_set(go_float_mode mode)
{
    fesetround((int)mode);
}

#endif
#endif
