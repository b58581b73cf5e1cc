// What CUDA C++ has built in, for a kernel that is compiled for the host. It includes no header, as
// NVRTC has none. fibers.c is the other half.

#define VISIBLE __attribute__((visibility("default")))
#define __global__ static
#define __device__
#define __shared__ VISIBLE
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// At -O0 these save a call, and the compiler a function.
#define BUILT_IN static inline __attribute__((always_inline, no_sanitize("address", "undefined")))

struct AnyPointer {
    void *address;
    template <class T> operator T *() const { return static_cast<T *>(address); }
};

struct uint3 {
    unsigned x, y, z;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

extern "C" {
extern VISIBLE uint3 threadIdx, blockIdx, blockDim, gridDim;
VISIBLE void go_double_barrier(int line);
VISIBLE unsigned long long go_double_shuffle(unsigned mask, unsigned long long value,
                                             unsigned flipped);

#define UNARY(name)                                                                                \
    VISIBLE double name(double);                                                                   \
    VISIBLE float name##f(float);
#define BINARY(name)                                                                               \
    VISIBLE double name(double, double);                                                           \
    VISIBLE float name##f(float, float);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(log1p)
UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(fmax) BINARY(fmin)
VISIBLE float fmaf(float, float, float);
}

#define __syncthreads() go_double_barrier(__LINE__)

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = go_double_shuffle(mask, bits, unsigned(lane_mask));
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// One fiber runs at a time, so all see memory alike.
BUILT_IN void __threadfence() {}

template <class T> T __ldcg(const T *from)
{
    return *from;
}

inline unsigned atomicInc(unsigned *address, unsigned limit)
{
    const unsigned old = *address;
    *address = old >= limit ? 0 : old + 1;
    return old;
}

#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

// These are never fused with an addition.
template <class T> BUILT_IN T rounded(T x)
{
    asm("" : "+g"(x));
    return x;
}

#define __fmul_rn(a, b) rounded(float(a) * float(b))
#define __dmul_rn(a, b) rounded(double(a) * double(b))
