// A convolution whose result has as many pixels as its input, on the tensor cores. Every tap of a
// tile's pixels then reads the same stretch of the input, moved along a little. So a block loads
// that stretch once for each bundle of channels, and only the weights stream.
//
// A bundle is BUNDLE slices of channels: one step's worth, or else all that there are. Tap t reads
// body.shift(t) pixels on from the stretch's start, which is BEFORE pixels before the tile's.

template <class Body> struct Halo {
    typedef typename Body::Operand T;
    typedef typename Body::Rows Rows;
    static constexpr unsigned PIXELS = Body::TILE_M + Body::shift(Body::TAPS - 1),
                              CHUNKS = 2 * Body::BUNDLE;

    // The last pixel is zeros, for taps in the padding. The spare chunk puts eight neighbouring
    // pixels in different banks.
    Chunk<T> at[PIXELS + 1][CHUNKS + 1];

    INLINE void fill(const Body &body, const Block<Body> &block, Index bundle)
    {
        constexpr unsigned AT_ONCE = Body::THREADS / CHUNKS;
        const unsigned own = threadIdx.x % Body::THREADS / CHUNKS, chunk = threadIdx.x % CHUNKS;
#pragma unroll
        for (unsigned done = 0; done <= PIXELS; done += AT_ONCE) {
            const Index pixel = block.down * Body::TILE_M + done + own - Body::BEFORE;
            if (done + own <= PIXELS)
                start_copy<false>(shared_address(&at[done + own][chunk]),
                                  body.pixel(pixel, block.b * (Rows::DEPTH / Body::TAPS) +
                                                        (bundle * CHUNKS + chunk) * IN_CHUNK<T>),
                                  done + own < PIXELS && pixel < Rows::EXTENT);
        }
    }

    // A bit for each tap of a pixel that is not in the padding.
    static INLINE unsigned taps_inside(const Body &body, Index pixel)
    {
        unsigned taps = 0;
#pragma unroll
        for (unsigned tap = 0; tap < Body::TAPS; tap++) {
            bool inside = true;
            body.locate(Rows(), 0, pixel, tap * (Rows::DEPTH / Body::TAPS), inside);
            taps |= unsigned(inside) << tap;
        }
        return taps;
    }
};

template <class Body> INLINE void run(const Body &body)
{
    constexpr unsigned TILE_N = Body::TILE_N, STAGES = Body::STAGES, M = Warp<Body>::M;
    constexpr unsigned LAG = Body::LAG, AHEAD = STAGES - 1 - LAG;
    // A bundle has DEEP slices over all its taps, in STEPS steps. A block has SHARE bundles.
    constexpr unsigned DEEP = Body::TAPS * Body::BUNDLE, STEPS = (DEEP + SLICES - 1) / SLICES;
    constexpr Index BUNDLES = Body::Rows::DEPTH * sizeof(typename Body::Operand) / 32 / DEEP;
    constexpr Index SHARE = BUNDLES / Body::SPLITS;
    constexpr unsigned FILLED = SHARE * STEPS < STAGES ? SHARE * STEPS : STAGES;
    static_assert(SHARE == 1 || AHEAD <= STEPS, "the next bundle would come too late");
    struct Shared {
        unsigned char columns[FILLED * TILE_N * LINE_BYTES];
        Halo<Body> halo[SHARE > 1 ? 2 : 1];
    };
    auto &shared = shared_as<Shared, Body::SHARED_BYTES>();

    const Block<Body> block;
    const Index first = block.split * SHARE;
    auto warp = Warp<Body>::own();
    Feeder<Body, typename Body::Columns, TILE_N, Body::RUN> columns = { body, block.b,
                                                                        block.across * TILE_N,
                                                                        shared.columns };
    // A filter has all the channels of one tap together.
    const auto step_of = [&](Index turn, Index step) {
        return step % STEPS * BUNDLES + first + turn + step / STEPS;
    };
#pragma unroll
    for (unsigned stage = 0; stage < AHEAD && stage < FILLED; stage++)
        columns.start(step_of(0, stage), stage);
    columns.foresee(
        SHARE * STEPS > AHEAD ? SHARE * STEPS - AHEAD : 0,
        [&](Index s) { return step_of(0, AHEAD + s); }, block.down, block.DOWN);
    unsigned inside[M];
#pragma unroll
    for (unsigned i = 0; i < M; i++)
        inside[i] = Halo<Body>::taps_inside(body, block.down * Body::TILE_M + warp.band(i) +
                                                      warp.lane % 16);
    await_inputs(body.p0);
    shared.halo[0].fill(body, block, first);
#pragma unroll
    for (unsigned stage = 0; stage < AHEAD; stage++)
        commit_copies();
    Finisher<Body> finisher = { body, warp, block };
    finisher.load_early();

    typename Warp<Body>::Fragments fragments[2];
    unsigned stage = 0, vacant = AHEAD;
#pragma unroll 1
    for (Index turn = 0; turn < SHARE; turn++) {
        const Halo<Body> &halo = shared.halo[turn % 2];
#pragma unroll
        for (unsigned step = 0; step < STEPS; step++) {
            // Where all the weights came with the halo, there is nothing more to wait for.
            if (step == 0 || SHARE * STEPS > AHEAD) {
                await_copies<AHEAD - 1>();
                if constexpr (Body::GROUPS)
                    publish_to_groups();
                __syncthreads();
            }
            const auto in_halo = [&](unsigned i, unsigned slice) {
                const unsigned tap = (step * SLICES + slice) / Body::BUNDLE;
                const unsigned pixel = inside[i] >> tap & 1
                                           ? warp.band(i) + warp.lane % 16 + Body::shift(tap)
                                           : halo.PIXELS;
                return shared_address(&halo.at[pixel][slice % Body::BUNDLE * 2 + warp.lane / 16]);
            };
            const unsigned c = shared_address(columns.tile(stage)),
                           used = step + 1 < STEPS ? SLICES : DEEP - step * SLICES;
            if constexpr (Body::GROUPS)
                warp.start_in_group(fragments[step % 2], in_halo, c, used);
            if (step == 0 && turn + 1 < SHARE)
                shared.halo[(turn + 1) % 2].fill(body, block, first + turn + 1);
            if (turn + (step + AHEAD) / STEPS < SHARE)
                columns.start(step_of(turn, step + AHEAD), vacant);
            commit_copies();
            if constexpr (!Body::GROUPS)
                warp.multiply_alone(in_halo, c, used);
            else if (step + 1 < STEPS)
                await_products<LAG>(warp.sum);
            else
                await_products<0>(warp.sum);
            stage = stage + 1 < STAGES ? stage + 1 : 0;
            vacant = vacant + 1 < STAGES ? vacant + 1 : 0;
        }
    }
    finisher.finish();
}
