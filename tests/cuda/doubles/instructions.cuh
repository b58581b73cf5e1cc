// What kernels/instructions.cuh writes in PTX, for a kernel that is compiled for the host.
// instructions.c is the other half.

enum Format { FORMAT_HALF, FORMAT_BFLOAT, FORMAT_TF32 };

extern "C" {
VISIBLE unsigned go_double_shared_address(const void *pointer);
VISIBLE void go_double_start_copy(unsigned to, const void *chunk);
VISIBLE void go_double_commit_copies();
VISIBLE void go_double_await_copies(unsigned left);
VISIBLE void go_double_load_matrices(unsigned *to, unsigned from, bool turned);
VISIBLE unsigned go_double_round_to_tf32(unsigned bits);
VISIBLE void go_double_warp_multiply(Format type, float *sum, const unsigned *a, unsigned b0,
                                     unsigned b1);
VISIBLE void go_double_group_multiply(Format type, int columns, float *sum,
                                      const unsigned *registers, unsigned a, unsigned b);
VISIBLE void go_double_publish();
VISIBLE void go_double_open_products();
VISIBLE void go_double_commit_products();
VISIBLE void go_double_await_products(unsigned left);
}

#define shared_address go_double_shared_address
#define commit_copies go_double_commit_copies
#define round_to_tf32 go_double_round_to_tf32
#define publish_to_groups go_double_publish
#define open_products go_double_open_products
#define commit_products go_double_commit_products

// The prelude, which comes later, names the halves. They differ in how they write 1.
template <class T> Format format_of()
{
    if constexpr (sizeof(T) == 4)
        return FORMAT_TF32;
    else
        return widen(T{ 0x3c00 }) == 1 ? FORMAT_HALF : FORMAT_BFLOAT;
}

inline unsigned warp_number()
{
    return __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
}

// The source is read here, where ASan and the alignment check see it.
template <bool AGAIN> void start_copy(unsigned to, const void *from, bool wanted)
{
    if (reinterpret_cast<unsigned long>(from) % 16)
        __builtin_trap();
    float4 chunk = {};
    if (wanted)
        chunk = *static_cast<const float4 *>(from);
    go_double_start_copy(to, &chunk);
}

template <int LEFT> void await_copies()
{
    static_assert(LEFT >= 0);
    go_double_await_copies(LEFT);
}

inline void prefetch(const void *address)
{
    const char byte = *static_cast<const char *>(address);
    asm volatile("" ::"r"(byte));
}

template <bool TURNED> void load_matrices(unsigned (&to)[4], unsigned from)
{
    go_double_load_matrices(to, from, TURNED);
}

template <class T> void warp_multiply(float *sum, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
    go_double_warp_multiply(format_of<T>(), sum, a, b0, b1);
}

template <class T, int N, class A> void group_multiply(float *sum, const A &a, unsigned b)
{
    static_assert(N == 32 || N == 64 || N == 96 || N == 128 || N == 192 || N == 256,
                  "the real one does nothing at any other width");
    if constexpr (sizeof(A) == sizeof(unsigned[4]))
        go_double_group_multiply(format_of<T>(), N, sum, a, 0, b);
    else
        go_double_group_multiply(format_of<T>(), N, sum, nullptr, a, b);
}

template <int LEFT, int COUNT> void await_products(float (&)[COUNT])
{
    static_assert(LEFT >= 0);
    go_double_await_products(LEFT);
}
