// The tensor cores' instructions, and those that feed them. They need sm_80, and those of a group,
// which is four warps, need sm_90a. T is Half, Bfloat, or float for TF32. Shared memory is
// addressed by shared_address(). A slice is 32 bytes of depth: 16 halves, or 8 floats.
#ifdef __CUDA_ARCH__

INLINE unsigned shared_address(const void *pointer)
{
    return unsigned(__cvta_generic_to_shared(pointer));
}

// The compiler then knows that it is the same in every lane.
INLINE unsigned warp_number()
{
    return __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
}

// Starts a copy of 16 bytes, or of zeros if it is not `wanted`. AGAIN keeps them in the L1 cache.
template <bool AGAIN> INLINE void start_copy(unsigned to, const void *from, bool wanted)
{
    if constexpr (AGAIN)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(wanted ? 16 : 0));
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(wanted ? 16 : 0));
}

// Makes a batch of this thread's copies since the last.
INLINE void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the latest LEFT batches.
template <int LEFT> INLINE void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

INLINE void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Loads four matrices of 8 rows of 16 bytes. Lane l gives the address of row l % 8 of matrix l / 8,
// and gets word l % 4 of row l / 4 of each. TURNED transposes each, as a matrix of halves.
template <bool TURNED> INLINE void load_matrices(unsigned (&to)[4], unsigned from)
{
    if constexpr (TURNED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(from)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(from)
                     : "memory");
}

// The tensor cores would drop the last 13 bits, which makes every product too small.
INLINE unsigned round_to_tf32(unsigned bits)
{
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
    return bits;
}

// clang-format off
#define SUMS_4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define WARP_MULTIPLY(shape, type)                                                                 \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "          \
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                            \
        : SUMS_4(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// Adds a slice of 16 rows times 8 columns. Lane l has the sums of columns 2 (l % 4) and the next,
// in row l / 4 and then in row l / 4 + 8. The operands are as load_matrices() gives them: `a` is
// both halves of the rows for the slice's first 16 bytes, and then for its second.
template <class T>
INLINE void warp_multiply(float *sum, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
    if constexpr (same<T, Half>)
        WARP_MULTIPLY("m16n8k16", "f16");
    else if constexpr (same<T, Bfloat>)
        WARP_MULTIPLY("m16n8k16", "bf16");
    else
        WARP_MULTIPLY("m16n8k8", "tf32");
}

#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_FOR_32 SUMS_16(0)
#define SUMS_FOR_64 SUMS_FOR_32, SUMS_16(16)
#define SUMS_FOR_96 SUMS_FOR_64, SUMS_16(32)
#define SUMS_FOR_128 SUMS_FOR_96, SUMS_16(48)
#define SUMS_FOR_192 SUMS_FOR_128, SUMS_16(64), SUMS_16(80)
#define SUMS_FOR_256 SUMS_FOR_192, SUMS_16(96), SUMS_16(112)
#define TEN(d) "%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9,"
#define NAMES_FOR_32 TEN() "%10,%11,%12,%13,%14,%15"
#define NAMES_FOR_64 TEN() TEN(1) TEN(2) "%30,%31"
#define NAMES_FOR_96 TEN() TEN(1) TEN(2) TEN(3) "%40,%41,%42,%43,%44,%45,%46,%47"
#define SIXTY TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
#define NAMES_FOR_128 SIXTY "%60,%61,%62,%63"
#define NAMES_FOR_192 SIXTY TEN(6) TEN(7) TEN(8) "%90,%91,%92,%93,%94,%95"
#define NAMES_FOR_256 SIXTY TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"
#define GROUP_MULTIPLY(n, depth, type, operands, ...)                                              \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k" #depth ".f32." type "." type " {"      \
                 NAMES_FOR_##n "}, " operands ";" : SUMS_FOR_##n : __VA_ARGS__)
#define FOR_TYPE(n, Type, depth, type, flags, p, q, r, s, t)                                       \
    if constexpr (N == n && same<T, Type> && !same<A, unsigned>)                                   \
        GROUP_MULTIPLY(n, depth, type, "{%" #p ", %" #q ", %" #r ", %" #s "}, %" #t flags,         \
                       "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(tile_at(b)));               \
    if constexpr (N == n && same<T, Type> && same<A, unsigned>)                                    \
        GROUP_MULTIPLY(n, depth, type, "%" #p ", %" #q flags ", 0",                                \
                       "l"(tile_at(a)), "l"(tile_at(b)));
#define FOR_WIDTH(n, ...)                                                                          \
    FOR_TYPE(n, Half, 16, "f16", ", 1, 1, 1, 0", __VA_ARGS__)                                      \
    FOR_TYPE(n, Bfloat, 16, "bf16", ", 1, 1, 1, 0", __VA_ARGS__)                                   \
    FOR_TYPE(n, float, 8, "tf32", ", 1, 1, 1", __VA_ARGS__)

// Rows of 128 bytes, swizzled in eights.
INLINE ULong tile_at(unsigned chunk)
{
    ULong descriptor;
    asm("mov.b64 %0, {%1, 0x40000040};" : "=l"(descriptor) : "r"(chunk));
    return descriptor;
}

// Starts adding a slice of 64 rows times N columns. Each warp has 16 of the rows, and holds their
// sums as N / 8 calls of warp_multiply() would. `b` is the address, over 16, of the slice in the
// first row of a swizzled tile. So may `a` be, for halves; or else it is as for warp_multiply().
template <class T, int N, class A> INLINE void group_multiply(float *sum, const A &a, unsigned b)
{
    FOR_WIDTH(32, 16, 17, 18, 19, 20)
    FOR_WIDTH(64, 32, 33, 34, 35, 36)
    FOR_WIDTH(96, 48, 49, 50, 51, 52)
    FOR_WIDTH(128, 64, 65, 66, 67, 68)
    FOR_WIDTH(192, 96, 97, 98, 99, 100)
    FOR_WIDTH(256, 128, 129, 130, 131, 132)
} // clang-format on

// Lets a group's products see what this thread has put in shared memory.
INLINE void publish_to_groups()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// These bracket a batch of group_multiply().
INLINE void open_products()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void commit_products()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest LEFT batches. The compiler must not read the sums any earlier.
template <int LEFT, int COUNT> INLINE void await_products(float (&sum)[COUNT])
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
#pragma unroll
    for (int i = 0; i < (LEFT ? 0 : COUNT); i++)
        asm volatile("" : "+f"(sum[i])::"memory");
}

#endif
