// Where there are too few tiles to fill the GPU, SPLITS blocks share the depth of each.

// Adds up the blocks that share a tile, always in the same order. True for the last to arrive,
// which gets the total. The counter wraps to 0, ready for the next launch.
template <class Body, int COUNT>
INLINE bool join_splits(const Body &body, Index tile, Index split, float (&sum)[COUNT])
{
    constexpr Index PACKS = COUNT / 4, BLOCK = PACKS * Body::THREADS;
    constexpr int AT_ONCE = COUNT < 64 ? 64 / COUNT : 1;
    float4 *parts = (float4 *)body.scratch + tile * Body::SPLITS * BLOCK + threadIdx.x;
#pragma unroll
    for (Index p = 0; p < PACKS; p++) {
        const float *four = &sum[p * 4];
        parts[split * BLOCK + p * Body::THREADS] = { four[0], four[1], four[2], four[3] };
    }
    __syncthreads();
    bool &last = shared_as<bool, Body::SHARED_BYTES>();
    if (threadIdx.x == 0)
        last = count_arrival(body.control + 1 + tile, Body::SPLITS - 1) == Body::SPLITS - 1;
    __syncthreads();
    if (!last)
        return false;
#pragma unroll
    for (Index p = 0; p < COUNT; p++)
        sum[p] = 0;
#pragma unroll AT_ONCE
    for (Index from = 0; from < Body::SPLITS; from++) {
#pragma unroll
        for (Index p = 0; p < PACKS; p++) {
            const float4 part = __ldcg(parts + from * BLOCK + p * Body::THREADS);
            float *four = &sum[p * 4];
            four[0] += part.x, four[1] += part.y, four[2] += part.z, four[3] += part.w;
        }
    }
    return true;
}
