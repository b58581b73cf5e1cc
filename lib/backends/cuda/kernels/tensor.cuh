// A batch of matrix products, or a convolution seen as one, on the tensor cores. A block makes
// TILE_M by TILE_N results with WARPS_M by WARPS_N warps, which multiply alone or as GROUPS.
//
// A step is 128 bytes of depth, and shared memory holds STAGES of them. Each line of a tile is
// those bytes of one row or column. Chunk c of line r lies at place c ^ r % 8, so that no two of
// eight neighbouring lines have it in the same banks.

constexpr unsigned LINE_BYTES = 128, SLICES = 4;

INLINE unsigned chunk_offset(unsigned line, unsigned chunk)
{
    return line * LINE_BYTES + (chunk ^ line % 8) * 16;
}

// A thread holds two neighbouring sums in every eight lines. Columns are dealt out to the lines so
// that those are RUN neighbouring columns, which one instruction can store.
template <unsigned RUN> INLINE unsigned column_of_line(unsigned line)
{
    return line / (4 * RUN) * (4 * RUN) + line % 8 / 2 * RUN + line % (4 * RUN) / 8 * 2 + line % 2;
}

// Fills one side's tiles. A side that is not COPIED goes through registers.
template <class Body, class Side, unsigned LINES, unsigned RUN> struct Feeder {
    typedef typename Body::Operand T;
    static constexpr unsigned THREADS = Body::THREADS, STEP = 8 * IN_CHUNK<T>;
    static constexpr unsigned TURNS = LINES * 8 / THREADS;
    static_assert(LINES * 8 % THREADS == 0, "the threads do not share the tile evenly");

    const Body &body;
    Index b, first;
    unsigned char *tiles;
    Chunk<T> held[Side::COPIED ? 1 : TURNS];

    // Neighbouring threads go the way that memory does.
    static INLINE void place(unsigned turn, unsigned &line, unsigned &chunk)
    {
        const unsigned thread = threadIdx.x % THREADS;
        if constexpr (Side::ALONG_DEPTH) {
            line = thread / 8 + turn * (THREADS / 8);
            chunk = thread % 8;
        } else {
            line = (thread + turn * THREADS) % LINES;
            chunk = (thread + turn * THREADS) / LINES;
        }
    }

    INLINE unsigned char *tile(unsigned stage) const
    {
        return tiles + stage * LINES * LINE_BYTES;
    }

    INLINE void start(Index step, unsigned stage)
    {
#pragma unroll
        for (unsigned turn = 0; turn < TURNS; turn++) {
            unsigned line, chunk;
            place(turn, line, chunk);
            const Index i = first + column_of_line<RUN>(line),
                        k = step * STEP + chunk * IN_CHUNK<T>;
            if constexpr (Side::COPIED)
                copy_chunk<Side>(body, shared_address(tile(stage)) + chunk_offset(line, chunk), b,
                                 i, k,
                                 within<Side::EXTENT, LINES>(i) && within<Side::DEPTH, STEP>(k));
            else
                held[turn] = gather_chunk<T, Side, true>(body, b, i, k);
        }
    }

    INLINE void land(unsigned stage) const
    {
#pragma unroll
        for (unsigned turn = 0; turn < (Side::COPIED ? 0 : TURNS); turn++) {
            unsigned line, chunk;
            place(turn, line, chunk);
            store(reinterpret_cast<T *>(tile(stage) + chunk_offset(line, chunk)), held[turn]);
        }
    }

    // Sends for this block's share of the weights that the pipeline does not hold yet: it is
    // number `sharer` of the `sharers` that read them.
    INLINE void foresee(Index step, Index end, Index sharer, Index sharers) const
    {
        if constexpr (Side::WEIGHT && Side::COPIED) {
            const Index count = step < end ? (end - step) * LINES : 0;
#pragma unroll 1
            for (Index at = sharer * THREADS + threadIdx.x; at < count; at += sharers * THREADS) {
                const Index i = first + at % LINES;
                bool wanted = within<Side::EXTENT, LINES>(i);
                const auto *address = body.locate(Side(), b, i, (step + at / LINES) * STEP, wanted);
                if (wanted)
                    prefetch(address);
            }
        }
    }
};

// One warp's part of a tile: M bands of 16 rows, WARPS_M bands apart, by N neighbouring lines.
template <class Body> struct Warp {
    typedef typename Body::Operand T;
    typedef typename Body::Rows Rows;
    typedef typename Body::Columns Columns;
    static constexpr unsigned M = Body::TILE_M / Body::WARPS_M / 16,
                              N = Body::TILE_N / Body::WARPS_N;
    static constexpr unsigned DEEP = (Rows::DEPTH * sizeof(T) + 31) / 32;
    static constexpr unsigned USED = DEEP < SLICES ? DEEP : SLICES;

    unsigned lane, row, column;
    float sum[M * N / 2];

    INLINE unsigned band(unsigned i) const
    {
        return row + i * Body::WARPS_M * 16;
    }

    INLINE void load_rows(unsigned (&a)[4], unsigned rows, unsigned i, unsigned slice) const
    {
        load_matrices<false>(a, rows + chunk_offset(band(i) + lane % 16, 2 * slice + lane / 16));
        round_fragment<T, Rows>(a);
    }

    INLINE void multiply_alone(unsigned rows, unsigned columns)
    {
#pragma unroll
        for (unsigned slice = 0; slice < USED; slice++) {
            unsigned a[M][4], b[4];
#pragma unroll
            for (unsigned i = 0; i < M; i++)
                load_rows(a[i], rows, i, slice);
#pragma unroll
            for (unsigned j = 0; j < N; j += 16) {
                load_matrices<false>(b,
                                     columns + chunk_offset(column + j + lane / 16 * 8 + lane % 8,
                                                            2 * slice + lane / 8 % 2));
                round_fragment<T, Columns>(b);
#pragma unroll
                for (unsigned i = 0; i < M; i++) {
                    warp_multiply<T>(&sum[(i * N + j) / 2], a[i], b[0], b[1]);
                    warp_multiply<T>(&sum[(i * N + j) / 2 + 4], a[i], b[2], b[3]);
                }
            }
        }
    }

    // Rows of floats go through registers, to be rounded.
    INLINE void multiply_in_group(unsigned rows, unsigned columns)
    {
        unsigned a[M * USED][4];
#pragma unroll
        for (unsigned at = 0; at < (same<T, float> ? M * USED : 0); at++)
            load_rows(a[at], rows, at % M, at / M);
        open_products();
#pragma unroll
        for (unsigned at = 0; at < M * USED; at++) {
            const unsigned i = at % M, skipped = at / M * 2;
            const unsigned b = columns / 16 + column * 8 + skipped;
            if constexpr (same<T, float>)
                group_multiply<T, N>(&sum[i * N / 2], a[at], b);
            else
                group_multiply<T, N>(&sum[i * N / 2], rows / 16 + band(i) / 64 * 512 + skipped, b);
        }
        commit_products();
    }
};

// Runs the program on a thread's sums. They lie in DOWN rows, each of ACROSS pieces of WIDTH.
template <class Body> struct Finisher {
    typedef typename Body::OfColumn OfColumn;
    typedef typename Body::OfPoint OfPoint;
    static constexpr Index ROWS = Body::Rows::EXTENT, COLUMNS = Body::Columns::EXTENT;
    static constexpr unsigned WIDTH = Body::WIDTH, RUN = Body::RUN, N = Warp<Body>::N;
    static constexpr unsigned DOWN = 2 * Warp<Body>::M, ACROSS = N / 4 / WIDTH;
    // Where registers allow, the program's loads come first, and the products hide the wait.
    static constexpr unsigned SPARE_BYTES = DOWN * N / 4 <= 64 ? 128 : 0;
    static constexpr bool EARLY_COLUMNS = ACROSS * sizeof(OfColumn) <= SPARE_BYTES;
    static constexpr bool EARLY_POINTS = DOWN * ACROSS * sizeof(OfPoint) <= SPARE_BYTES;
    static constexpr unsigned FIT = 256 / (sizeof(OfColumn) + DOWN * sizeof(OfPoint));
    static constexpr unsigned AT_ONCE = FIT < 1 ? 1 : FIT < 8 ? FIT : 8;

    const Body &body;
    const Warp<Body> &warp;
    Index b, first_row, first_column;
    OfColumn of_column[ACROSS];
    OfPoint of_point[ACROSS][DOWN];

    INLINE Index row(unsigned i) const
    {
        return first_row + warp.band(i / 2) + i % 2 * 8 + warp.lane / 4;
    }

    INLINE Index column(unsigned j) const
    {
        const unsigned own = j * WIDTH;
        return first_column + warp.column + own / RUN * 4 * RUN + warp.lane % 4 * RUN + own % RUN;
    }

    INLINE bool has_row(unsigned i) const
    {
        return within<ROWS, Body::TILE_M>(row(i));
    }
    INLINE bool has_column(unsigned j) const
    {
        return within<COLUMNS, Body::TILE_N>(column(j));
    }

    // Beyond the edges, it loads from the first row or column.
    INLINE void load_piece(unsigned j, bool early)
    {
        const Index n = has_column(j) ? column(j) : 0;
        if (EARLY_COLUMNS == early)
            of_column[j] = body.of_column(b, 0, n);
#pragma unroll
        for (unsigned i = 0; i < DOWN; i++)
            if (EARLY_POINTS == early)
                of_point[j][i] = body.of_point(b, has_row(i) ? row(i) : 0, n);
    }

    INLINE void load_early()
    {
#pragma unroll
        for (unsigned j = 0; j < ACROSS; j++)
            load_piece(j, true);
    }

    INLINE void finish()
    {
#pragma unroll
        for (unsigned j = 0; j < ACROSS; j++) {
#pragma unroll
            for (unsigned next = 0; next < AT_ONCE; next++)
                if (j % AT_ONCE == 0 && j + next < ACROSS)
                    load_piece(j + next, false);
#pragma unroll
            for (unsigned i = 0; i < DOWN; i++) {
                Pack<float, WIDTH> given;
#pragma unroll
                for (unsigned l = 0, own = j * WIDTH; l < WIDTH; l++, own++)
                    given.at[l] = warp.sum[i / 2 * N / 2 + own / 2 * 4 + i % 2 * 2 + own % 2];
                if (has_row(i) && has_column(j))
                    body.finish(b, row(i), column(j), given, of_column[j], of_point[j][i]);
            }
        }
    }

    template <class Side> INLINE float element(Index i, Index k) const
    {
        bool wanted = true;
        const auto *at = body.locate(Side(), b, i, k, wanted);
        return wanted ? widen(as_operand<typename Body::Operand>(*at)) : 0;
    }

    // The zeros between MERGED groups turn one group's infinity or NaN into a NaN in the others. A
    // thread that has any works its results out again, one product at a time.
    INLINE void redo_if_tainted() const
    {
        bool tainted = false;
#pragma unroll
        for (const float sum : warp.sum)
            tainted |= sum != sum;
#pragma unroll 1
        for (unsigned piece = 0; tainted && piece < DOWN * ACROSS; piece++) {
            const Index m = row(piece % DOWN), n = column(piece / DOWN);
            if (m >= ROWS || n >= COLUMNS)
                continue;
            Pack<float, WIDTH> given = {};
#pragma unroll 1
            for (Index k = 0; k < Body::Rows::DEPTH; k++) {
                const float a = element<typename Body::Rows>(m, k);
#pragma unroll
                for (unsigned l = 0; l < WIDTH; l++)
                    if (body.in_group(m, n + l, k))
                        given.at[l] =
                            fmaf(a, element<typename Body::Columns>(n + l, k), given.at[l]);
            }
            body.finish(b, m, n, given, body.of_column(b, m, n), body.of_point(b, m, n));
        }
    }
};

template <class Body> INLINE void run(const Body &body)
{
    typedef typename Body::Rows Rows;
    typedef typename Body::Columns Columns;
    constexpr unsigned TILE_M = Body::TILE_M, TILE_N = Body::TILE_N, STAGES = Body::STAGES;
    constexpr unsigned N = Warp<Body>::N, RUN = Body::RUN;
    // A group's products of one step may still be reading it during the next.
    constexpr unsigned LAG = Body::LAG, AHEAD = STAGES - 1 - LAG;
    constexpr Index DOWN = (Rows::EXTENT + TILE_M - 1) / TILE_M;
    constexpr Index ACROSS = (Columns::EXTENT + TILE_N - 1) / TILE_N;
    constexpr Index STEPS =
        (Rows::DEPTH * sizeof(typename Body::Operand) + LINE_BYTES - 1) / LINE_BYTES;
    constexpr Index SHARE = (STEPS + Body::SPLITS - 1) / Body::SPLITS;
    constexpr unsigned FILLED = SHARE < STAGES ? SHARE : STAGES;
    struct Shared {
        unsigned char rows[FILLED * TILE_M * LINE_BYTES], columns[FILLED * TILE_N * LINE_BYTES];
    };
    auto &shared = shared_as<Shared, Body::SHARED_BYTES>();

    const Index tile = blockIdx.x / Body::SPLITS, split = blockIdx.x % Body::SPLITS;
    const Index b = tile / ACROSS / DOWN, down = tile / ACROSS % DOWN, across = tile % ACROSS;
    const Index first = split * SHARE;
    const Index end = STEPS % SHARE == 0 || first + SHARE < STEPS ? first + SHARE : STEPS;
    const unsigned number = warp_number();
    Warp<Body> warp = { threadIdx.x % 32, number % Body::WARPS_M * 16,
                        number / Body::WARPS_M % Body::WARPS_N * N };
    Feeder<Body, Rows, TILE_M, 2> rows = { body, b, down * TILE_M, shared.rows };
    Feeder<Body, Columns, TILE_N, RUN> columns = { body, b, across * TILE_N, shared.columns };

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
    rows.foresee(first + AHEAD, end, across, ACROSS);
    columns.foresee(first + AHEAD, end, down, DOWN);
    await_inputs(body.p0);
    fill(false);

    Finisher<Body> finisher = { body, warp, b, rows.first, columns.first };
    finisher.load_early();

    unsigned stage = 0, vacant = AHEAD;
#pragma unroll 1
    for (Index step = first; step < end; step++) {
        await_copies<AHEAD - 1>();
        if constexpr (Body::GROUPS)
            publish_to_groups();
        __syncthreads();
        const unsigned a = shared_address(rows.tile(stage)),
                       c = shared_address(columns.tile(stage));
        const bool more = SHARE > AHEAD && step + AHEAD < end;
        if constexpr (Body::GROUPS)
            warp.multiply_in_group(a, c);
        if (more)
            rows.start(step + AHEAD, vacant), columns.start(step + AHEAD, vacant);
        commit_copies();
        if constexpr (!Body::GROUPS)
            warp.multiply_alone(a, c);
        if (more)
            rows.land(vacant), columns.land(vacant);
        if constexpr (Body::GROUPS)
            await_products<LAG>(warp.sum);
        stage = stage + 1 < STAGES ? stage + 1 : 0;
        vacant = vacant + 1 < STAGES ? vacant + 1 : 0;
    }
    if constexpr (Body::GROUPS)
        await_products<0>(warp.sum);
    if constexpr (Body::SPLITS > 1)
        if (!join_splits(body, tile, split, warp.sum))
            return;

    finisher.finish();
    if constexpr (Body::MERGED > 1)
        finisher.redo_if_tainted();
}
