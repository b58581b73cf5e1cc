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
    Warp<Body> &warp;
    const Block<Body> &block;
    OfColumn of_column[ACROSS];
    OfPoint of_point[ACROSS][DOWN];

    INLINE Index row(unsigned i) const
    {
        return block.down * Body::TILE_M + warp.band(i / 2) + i % 2 * 8 + warp.lane / 4;
    }

    INLINE Index column(unsigned j) const
    {
        const unsigned own = j * WIDTH;
        return block.across * Body::TILE_N + warp.column + own / RUN * 4 * RUN +
               warp.lane % 4 * RUN + own % RUN;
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
            of_column[j] = body.of_column(block.b, 0, n);
#pragma unroll
        for (unsigned i = 0; i < DOWN; i++)
            if (EARLY_POINTS == early)
                of_point[j][i] = body.of_point(block.b, has_row(i) ? row(i) : 0, n);
    }

    INLINE void load_early()
    {
#pragma unroll
        for (unsigned j = 0; j < ACROSS; j++)
            load_piece(j, true);
    }

    INLINE void finish()
    {
        if constexpr (Body::SPLITS > 1)
            if (!join_splits(body, block.tile, block.split, warp.sum))
                return;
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
                    body.finish(block.b, row(i), column(j), given, of_column[j], of_point[j][i]);
            }
        }
        if constexpr (Body::MERGED > 1)
            redo_if_tainted();
    }

    template <class Side> INLINE float element(Index i, Index k) const
    {
        bool wanted = true;
        const auto *at = body.locate(Side(), block.b, i, k, wanted);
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
            body.finish(block.b, m, n, given, body.of_column(block.b, m, n),
                        body.of_point(block.b, m, n));
        }
    }
};
