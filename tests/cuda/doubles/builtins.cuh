// What CUDA C++ has built in, for a kernel that is compiled for the host. It includes none of the
// system's headers, as NVRTC has none. fibers.c is the other half.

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
    template <class T> operator T *() const
    {
        return static_cast<T *>(address);
    }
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
VISIBLE void go_double_await_inputs();
VISIBLE unsigned long long go_double_shuffle(unsigned mask, unsigned long long value,
                                             unsigned source);

#define UNARY(name)                                                                                \
    VISIBLE double name(double);                                                                   \
    VISIBLE float name##f(float);
#define BINARY(name)                                                                               \
    VISIBLE double name(double, double);                                                           \
    VISIBLE float name##f(float, float);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(log1p)
UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(expm1)
BINARY(pow) BINARY(fmod) BINARY(fmax) BINARY(fmin)
VISIBLE float fmaf(float, float, float);
}

#define __syncthreads() go_double_barrier(__LINE__)

template <class T> T __shfl_sync(unsigned mask, T value, int source)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = go_double_shuffle(mask, bits, unsigned(source) % 32);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask)
{
    const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    if (unsigned(lane_mask) >= 32)
        __builtin_trap();
    return __shfl_sync(mask, value, int(thread % 32) ^ lane_mask);
}

// One fiber runs at a time, so all see memory alike.
BUILT_IN void __threadfence()
{
}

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

// What the prelude writes in PTX.
#define await_inputs(result) go_double_await_inputs()

inline unsigned count_arrival(unsigned *counter, unsigned most)
{
    const unsigned old = *counter;
    *counter = old >= most ? 0 : old + 1;
    return old;
}

BUILT_IN float flushed(float x)
{
    return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x;
}

inline float quick_inverse(float x)
{
    return flushed(1 / flushed(x));
}

inline float float_of_half(unsigned short bits)
{
    const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
    const float size = __uint_as_float(rest) * 0x1p112f;
    return __uint_as_float(sign | (size < 0x1p16f ? __float_as_uint(size) : rest | 0x7f800000u));
}

inline unsigned short half_of_float(float x)
{
    const unsigned sign = __float_as_uint(x) >> 16 & 0x8000u, rest = __float_as_uint(x) << 1 >> 1;
    const float size = __uint_as_float(rest);
    if (x != x)
        return 0x7fffu;
    if (size >= 0x1p16f)
        return sign | 0x7c00u;
    if (size < 0x1p-14f)
        return sign | unsigned(rintf(size * 0x1p24f));
    return sign | (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1u)) >> 13;
}

inline unsigned short bfloat_of_float(float x)
{
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}
