// Moves a tile of one side of a matrix product into shared memory, as at[k][i]. A Side has
//   EXTENT, DEPTH   how far i and k go; the tile is 0 beyond them
//   ALONG_DEPTH     whether memory is contiguous along k, and not along i
//   WIDTH           how many elements body.fetch(Side(), b, i, k) gives in that direction

template <int COUNT, int DEPTH> struct alignas(16) Tile {
    float at[DEPTH][COUNT + 4]; // The padding spreads a transposing store over the banks.
};

template <class Side, int COUNT, int DEPTH, int THREADS> struct TileMover {
    static constexpr unsigned WIDTH = Side::WIDTH, PACKS = COUNT * DEPTH / WIDTH;
    static constexpr unsigned TURNS = (PACKS + THREADS - 1) / THREADS;

    // Finds this thread's pack for one turn. False if it has none.
    static INLINE bool place(unsigned turn, unsigned &i, unsigned &k)
    {
        constexpr unsigned RUN = (DEPTH < 16 ? DEPTH : 16) / WIDTH, ACROSS = COUNT / WIDTH;
        const unsigned pack = turn * THREADS + threadIdx.x % THREADS;
        i = Side::ALONG_DEPTH ? pack / RUN % COUNT : pack % ACROSS * WIDTH;
        k = Side::ALONG_DEPTH ? (pack / RUN / COUNT * RUN + pack % RUN) * WIDTH : pack / ACROSS;
        return within<PACKS, THREADS>(pack);
    }

    template <class Body>
    static INLINE Pack<float, WIDTH> fetch(const Body &body, unsigned turn, Index b, Index i0,
                                           Index k0)
    {
        unsigned i, k;
        if (place(turn, i, k) && within<Side::EXTENT, COUNT>(i0 + i) &&
            within<Side::DEPTH, DEPTH>(k0 + k))
            return body.fetch(Side(), b, i0 + i, k0 + k);
        return {};
    }

    static INLINE void put(Tile<COUNT, DEPTH> &tile, unsigned turn, Pack<float, WIDTH> pack)
    {
        unsigned i, k;
        if (!place(turn, i, k))
            return;
        if constexpr (Side::ALONG_DEPTH) {
#pragma unroll
            for (unsigned l = 0; l < WIDTH; l++)
                tile.at[k + l][i] = pack.at[l];
        } else {
            store(&tile.at[k][i], pack);
        }
    }

    template <class Body>
    static INLINE void move(const Body &body, Tile<COUNT, DEPTH> &tile, Index b, Index i0, Index k0)
    {
#pragma unroll 8
        for (unsigned turn = 0; turn < TURNS; turn++)
            put(tile, turn, fetch(body, turn, b, i0, k0));
    }

    // The same in two halves, so that arithmetic can hide the wait for memory.
    Pack<float, WIDTH> held[TURNS];

    template <class Body> INLINE void start(const Body &body, Index b, Index i0, Index k0)
    {
#pragma unroll
        for (unsigned turn = 0; turn < TURNS; turn++)
            held[turn] = fetch(body, turn, b, i0, k0);
    }

    INLINE void land(Tile<COUNT, DEPTH> &tile) const
    {
#pragma unroll
        for (unsigned turn = 0; turn < TURNS; turn++)
            put(tile, turn, held[turn]);
    }
};
