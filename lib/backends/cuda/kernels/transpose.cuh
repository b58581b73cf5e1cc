// A map with an operand that is contiguous along y, while the result is contiguous along x. A block
// turns a square of that operand in shared memory, so that reads and writes both coalesce.

template <class Body> INLINE void run(const Body &body)
{
    await_inputs(body.p0);
    constexpr unsigned SIDE = 32, STEP = Body::THREADS / SIDE;
    constexpr Index ACROSS = (Body::X + SIDE - 1) / SIDE, DOWN = (Body::Y + SIDE - 1) / SIDE;
    typedef decltype(body.fetch(0, 0, 0)) Element;
    struct Square {
        Element at[SIDE][SIDE + 1]; // The extra column puts a column's elements in different banks.
    };
    auto &square = shared_as<Square, Body::SHARED_BYTES>();
    const Index block = blockIdx.x, b = block / ACROSS / DOWN;
    const Index x0 = block % ACROSS * SIDE, y0 = block / ACROSS % DOWN * SIDE;
    const unsigned lane = threadIdx.x % SIDE, first = threadIdx.x / SIDE;

#pragma unroll
    for (unsigned turn = 0; turn < SIDE / STEP; turn++) {
        const unsigned x = first + turn * STEP;
        if (within<Body::X, SIDE>(x0 + x) && within<Body::Y, SIDE>(y0 + lane))
            square.at[x][lane] = body.fetch(b, y0 + lane, x0 + x);
    }
    __syncthreads();
#pragma unroll
    for (unsigned turn = 0; turn < SIDE / STEP; turn++) {
        const unsigned y = first + turn * STEP;
        if (within<Body::X, SIDE>(x0 + lane) && within<Body::Y, SIDE>(y0 + y))
            body.finish(b, y0 + y, x0 + lane, square.at[lane][y]);
    }
}
