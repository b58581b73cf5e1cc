// One tile of a product on the tensor cores. A block makes TILE_M by TILE_N results with WARPS_M by
// WARPS_N warps, which multiply alone or as GROUPS.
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

    // Sends for this block's share of `count` steps of weights, of which number s is step
    // `step_of(s)`. It is number `sharer` of the `sharers` that read them.
    template <class Step>
    INLINE void foresee(Index count, Step step_of, Index sharer, Index sharers) const
    {
        if constexpr (Side::WEIGHT && Side::COPIED) {
#pragma unroll 1
            for (Index at = sharer * THREADS + threadIdx.x; at < count * LINES;
                 at += sharers * THREADS) {
                const Index i = first + at % LINES;
                bool wanted = within<Side::EXTENT, LINES>(i);
                const auto *address = body.locate(Side(), b, i, step_of(at / LINES) * STEP, wanted);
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

    unsigned lane, row, column;
    float sum[M * N / 2];

    INLINE unsigned band(unsigned i) const
    {
        return row + i * Body::WARPS_M * 16;
    }

    static INLINE Warp own()
    {
        const unsigned number = warp_number();
        return { threadIdx.x % 32, number % Body::WARPS_M * 16,
                 number / Body::WARPS_M % Body::WARPS_N * N };
    }

    // These add the first `used` slices of a step. `rows(i, slice)` is the address that this lane
    // gives load_matrices() for band i, and `columns` is that of a tile.
    template <class Address>
    INLINE void multiply_alone(Address rows, unsigned columns, unsigned used)
    {
#pragma unroll
        for (unsigned slice = 0; slice < SLICES; slice++) {
            if (slice >= used)
                break;
            unsigned a[M][4], b[4];
#pragma unroll
            for (unsigned i = 0; i < M; i++) {
                load_matrices<false>(a[i], rows(i, slice));
                round_fragment<T, Rows>(a[i]);
            }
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

    // The products read `a` until they have been waited for.
    typedef unsigned Fragments[M * SLICES][4];
    template <class Address>
    INLINE void start_in_group(Fragments &a, Address rows, unsigned columns, unsigned used)
    {
#pragma unroll
        for (unsigned at = 0; at < M * SLICES; at++)
            if (at < M * used) {
                load_matrices<false>(a[at], rows(at % M, at / M));
                round_fragment<T, Rows>(a[at]);
            }
        open_products();
#pragma unroll
        for (unsigned at = 0; at < M * SLICES; at++)
            if (at < M * used)
                group_multiply<T, N>(&sum[at % M * N / 2], a[at],
                                     columns / 16 + column * 8 + at / M * 2);
        commit_products();
    }

    // Rows that lie in a tile, and need no rounding, do not go through registers.
    INLINE void start_from_tiles(unsigned rows, unsigned columns, unsigned used)
    {
        open_products();
#pragma unroll
        for (unsigned at = 0; at < M * SLICES; at++)
            if (at < M * used)
                group_multiply<T, N>(&sum[at % M * N / 2],
                                     rows / 16 + band(at % M) / 64 * 512 + at / M * 2,
                                     columns / 16 + column * 8 + at / M * 2);
        commit_products();
    }
};

// Which tile a block has, and which of the blocks that share its depth it is.
template <class Body> struct Block {
    static constexpr Index DOWN = (Body::Rows::EXTENT + Body::TILE_M - 1) / Body::TILE_M;
    static constexpr Index ACROSS = (Body::Columns::EXTENT + Body::TILE_N - 1) / Body::TILE_N;
    const Index tile = blockIdx.x / Body::SPLITS, split = blockIdx.x % Body::SPLITS;
    const Index b = tile / ACROSS / DOWN, down = tile / ACROSS % DOWN, across = tile % ACROSS;
};
