// A batch of matrix products, or a convolution seen as one, on the tensor cores. Both sides stream
// through shared memory.

template <class Body> INLINE void run(const Body &body)
{
    typedef typename Body::Operand T;
    typedef typename Body::Rows Rows;
    typedef typename Body::Columns Columns;
    constexpr unsigned TILE_M = Body::TILE_M, TILE_N = Body::TILE_N, STAGES = Body::STAGES;
    // A group's products of one step may still be reading it during the next.
    constexpr unsigned LAG = Body::LAG, AHEAD = STAGES - 1 - LAG;
    constexpr Index DEEP = (Rows::DEPTH * sizeof(T) + 31) / 32,
                    STEPS = (DEEP + SLICES - 1) / SLICES;
    constexpr Index SHARE = (STEPS + Body::SPLITS - 1) / Body::SPLITS;
    constexpr unsigned FILLED = SHARE < STAGES ? SHARE : STAGES, USED = STEPS > 1 ? SLICES : DEEP;
    struct Shared {
        unsigned char rows[FILLED * TILE_M * LINE_BYTES], columns[FILLED * TILE_N * LINE_BYTES];
    };
    auto &shared = shared_as<Shared, Body::SHARED_BYTES>();

    const Block<Body> block;
    const Index first = block.split * SHARE;
    const Index end = STEPS % SHARE == 0 || first + SHARE < STEPS ? first + SHARE : STEPS;
    auto warp = Warp<Body>::own();
    Feeder<Body, Rows, TILE_M, 2> rows = { body, block.b, block.down * TILE_M, shared.rows };
    Feeder<Body, Columns, TILE_N, Body::RUN> columns = { body, block.b, block.across * TILE_N,
                                                         shared.columns };

    // Weights set out while the kernel before this one is still running.
    const auto fill = [&](bool weights) {
#pragma unroll
        for (unsigned stage = 0; stage < AHEAD; stage++) {
            if (stage < SHARE && first + stage < end) {
                if (Rows::WEIGHT == weights)
                    rows.start(first + stage, stage), rows.land(stage);
                if (Columns::WEIGHT == weights)
                    columns.start(first + stage, stage), columns.land(stage);
            }
            if (!weights)
                commit_copies();
        }
    };
    fill(true);
    const Index later = first + AHEAD < end ? end - first - AHEAD : 0;
    const auto later_step = [&](Index s) { return first + AHEAD + s; };
    rows.foresee(later, later_step, block.across, block.ACROSS);
    columns.foresee(later, later_step, block.down, block.DOWN);
    await_inputs(body.p0);
    fill(false);
    Finisher<Body> finisher = { body, warp, block };
    finisher.load_early();

    typename Warp<Body>::Fragments fragments;
    unsigned stage = 0, vacant = AHEAD;
#pragma unroll 1
    for (Index step = first; step < end; step++) {
        await_copies<AHEAD - 1>();
        if constexpr (Body::GROUPS)
            publish_to_groups();
        __syncthreads();
        const unsigned a = shared_address(rows.tile(stage)),
                       c = shared_address(columns.tile(stage));
        const auto in_tile = [&](unsigned i, unsigned slice) {
            return a + chunk_offset(warp.band(i) + warp.lane % 16, 2 * slice + warp.lane / 16);
        };
        const bool more = SHARE > AHEAD && step + AHEAD < end;
        if constexpr (Body::GROUPS && same<T, float>)
            warp.start_in_group(fragments, in_tile, c, USED);
        else if constexpr (Body::GROUPS)
            warp.start_from_tiles(a, c, USED);
        if (more)
            rows.start(step + AHEAD, vacant), columns.start(step + AHEAD, vacant);
        commit_copies();
        if constexpr (!Body::GROUPS)
            warp.multiply_alone(in_tile, c, USED);
        if (more)
            rows.land(vacant), columns.land(vacant);
        if constexpr (Body::GROUPS)
            await_products<LAG>(warp.sum);
        stage = stage + 1 < STAGES ? stage + 1 : 0;
        vacant = vacant + 1 < STAGES ? vacant + 1 : 0;
    }
    if constexpr (Body::GROUPS)
        await_products<0>(warp.sum);
    finisher.finish();
}
