// softmax(score(Q K')) V on the tensor cores, KEYS keys at a time. Each warp has 16 queries. The
// scores never leave its registers: each row keeps its largest score so far, and rescales its sums
// when that grows. Shared memory holds two steps of keys and values.

// Rows of WIDE elements. The spare chunk puts eight neighbouring rows in different banks.
template <class T, unsigned ROWS, unsigned WIDE> struct Sheet {
    static constexpr unsigned CHUNKS = WIDE / IN_CHUNK<T>;
    Chunk<T> at[ROWS][CHUNKS + 1];

    // The rows run ALONG_DEPTH, and are a side's i from `first` on; or else they are its k.
    template <class Side, bool ALONG_DEPTH, class Body>
    INLINE void fill(const Body &body, Index b, Index first)
    {
        constexpr Index DOWN = ALONG_DEPTH ? Side::EXTENT : Side::DEPTH;
        constexpr Index ACROSS = ALONG_DEPTH ? Side::DEPTH : Side::EXTENT;
        constexpr unsigned TURNS = (ROWS * CHUNKS + Body::THREADS - 1) / Body::THREADS;
        constexpr int AT_ONCE = Side::COPIED ? TURNS : 2;
#pragma unroll AT_ONCE
        for (unsigned turn = 0; turn < TURNS; turn++) {
            const unsigned own = turn * Body::THREADS + threadIdx.x % Body::THREADS;
            const Index down = first + own / CHUNKS, across = own % CHUNKS * IN_CHUNK<T>;
            const Index i = ALONG_DEPTH ? down : across, k = ALONG_DEPTH ? across : down;
            if (!within<ROWS * CHUNKS, Body::THREADS>(own))
                break;
            Chunk<T> &to = at[own / CHUNKS][own % CHUNKS];
            if constexpr (Side::COPIED)
                copy_chunk<Side>(body, shared_address(&to), b, i, k,
                                 within<DOWN, ROWS>(down) && within<ACROSS, WIDE>(across));
            else
                to = gather_chunk<T, Side, ALONG_DEPTH>(body, b, i, k);
        }
    }

    INLINE unsigned address(unsigned row, unsigned chunk) const
    {
        return shared_address(&at[row][chunk]);
    }
};

template <class T> INLINE unsigned pair_of(float low, float high)
{
    return convert<T>(low).bits | unsigned(convert<T>(high).bits) << 16;
}

// What a thread knows of two queries, eight apart. Four neighbouring threads share them.
template <class Body, unsigned KEYS, unsigned COLUMNS> struct Softmax {
    typedef typename Body::Operand T;
    float largest[2], total[2], result[COLUMNS / 2];

    // Turns products into weights. fmaxf() skips a NaN, which still reaches `total` through its own
    // weight.
    template <bool RAGGED>
    INLINE void weigh(const Body &body, Index b, Index query, Index key, unsigned h,
                      float (&score)[KEYS / 2])
    {
        constexpr unsigned WIDTH = Body::SCORE_WIDTH;
        constexpr float LOG2_E = 1.44269504f;
        float now = largest[h];
#pragma unroll
        for (unsigned own = 0; own < KEYS / 4; own += WIDTH) {
            const unsigned at = own / 2 * 4 + h * 2 + own % 2;
            const Index n = key + own / 2 * 8 + own % 2;
            Pack<float, WIDTH> done = splat<WIDTH>(-infinity());
            if (!RAGGED || n < Body::Keys::EXTENT)
                done = body.score(b, query, n, part_of<WIDTH>(score, at));
#pragma unroll
            for (unsigned l = 0; l < WIDTH; l++)
                now = fmaxf(now, score[at + l] = done.at[l]);
        }
        now = fmaxf(now, __shfl_xor_sync(0xffffffffu, now, 1));
        now = fmaxf(now, __shfl_xor_sync(0xffffffffu, now, 2));
        const float base = now == -infinity() ? 0 : now;
        const float shrink = quick_exp2((largest[h] - base) * LOG2_E);
        largest[h] = now;
        total[h] *= shrink;
#pragma unroll
        for (unsigned own = 0; own < COLUMNS / 4; own++)
            result[own / 2 * 4 + h * 2 + own % 2] *= shrink;
#pragma unroll
        for (unsigned own = 0; own < KEYS / 4; own++) {
            float &weight = score[own / 2 * 4 + h * 2 + own % 2];
            total[h] += weight = quick_exp2((weight - base) * LOG2_E);
        }
    }

    INLINE void add(const float (&weight)[KEYS / 2], const Sheet<T, KEYS, COLUMNS> &values,
                    unsigned lane)
    {
#pragma unroll
        for (unsigned key = 0; key < KEYS; key += 2 * IN_CHUNK<T>) {
            const float *w = &weight[key / 2];
            if constexpr (same<T, float>) {
                // A thread has keys 2t and 2t + 1 where the instruction expects t and t + 4, so it
                // takes those of the values too.
                const unsigned a[4] = { round_to_tf32(__float_as_uint(w[0])),
                                        round_to_tf32(__float_as_uint(w[2])),
                                        round_to_tf32(__float_as_uint(w[1])),
                                        round_to_tf32(__float_as_uint(w[3])) };
#pragma unroll
                for (unsigned j = 0; j < COLUMNS; j += 16) {
                    unsigned v[4];
#pragma unroll
                    for (unsigned e = 0; e < 4; e++)
                        v[e] = __float_as_uint(
                            values.at[key + lane % 4 * 2 + e % 2][j / 4 + e / 2 * 2 + lane / 16]
                                .at[lane / 4 % 4]);
                    round_fragment<T, typename Body::Values>(v);
                    warp_multiply<T>(&result[j / 2], a, v[0], v[1]);
                    warp_multiply<T>(&result[j / 2 + 4], a, v[2], v[3]);
                }
            } else {
                const unsigned a[4] = { pair_of<T>(w[0], w[1]), pair_of<T>(w[2], w[3]),
                                        pair_of<T>(w[4], w[5]), pair_of<T>(w[6], w[7]) };
#pragma unroll
                for (unsigned j = 0; j < COLUMNS; j += 16) {
                    unsigned v[4];
                    load_matrices<true>(v, values.address(key + lane % 16, j / 8 + lane / 16));
                    warp_multiply<T>(&result[j / 2], a, v[0], v[1]);
                    warp_multiply<T>(&result[j / 2 + 4], a, v[2], v[3]);
                }
            }
        }
    }

    INLINE void finish(const Body &body, Index b, Index query, bool live, unsigned h, unsigned lane)
    {
        constexpr unsigned WIDTH = Body::WIDTH;
        total[h] += __shfl_xor_sync(0xffffffffu, total[h], 1);
        total[h] += __shfl_xor_sync(0xffffffffu, total[h], 2);
        const bool zero = Body::NAN_IS_ZERO && !(total[h] > 0);
        const float scale = quick_inverse(total[h]);
#pragma unroll
        for (unsigned own = 0; own < COLUMNS / 4; own += WIDTH) {
            const Index column = own / 2 * 8 + lane % 4 * 2 + own % 2;
            Pack<float, WIDTH> given;
#pragma unroll
            for (unsigned l = 0; l < WIDTH; l++)
                given.at[l] = zero ? 0 : result[own / 2 * 4 + h * 2 + own % 2 + l] * scale;
            if (live && within<Body::Values::EXTENT, COLUMNS>(column))
                body.finish(b, query, column, given);
        }
    }
};

template <class Body> INLINE void run(const Body &body)
{
    typedef typename Body::Operand T;
    typedef typename Body::Queries Queries;
    typedef typename Body::Keys Keys;
    typedef typename Body::Values Values;
    constexpr unsigned TILE_M = Body::THREADS / 2, KEYS = Body::KEYS, SLICE = 2 * IN_CHUNK<T>;
    constexpr unsigned SLICES = (Queries::DEPTH + SLICE - 1) / SLICE;
    constexpr unsigned COLUMNS = (Values::EXTENT + 15) / 16 * 16;
    constexpr Index DOWN = (Queries::EXTENT + TILE_M - 1) / TILE_M;
    constexpr Index STEPS = (Keys::EXTENT + KEYS - 1) / KEYS;
    constexpr unsigned STAGES = STEPS > 1 ? 2 : 1;
    struct Shared {
        Sheet<T, TILE_M, SLICES * SLICE> queries;
        Sheet<T, KEYS, SLICES * SLICE> keys[STAGES];
        Sheet<T, KEYS, COLUMNS> values[STAGES];
    };
    auto &shared = shared_as<Shared, Body::SHARED_BYTES>();
    const Index b = blockIdx.x / DOWN, first = blockIdx.x % DOWN * TILE_M;
    const unsigned band = threadIdx.x / 32 * 16, lane = threadIdx.x % 32;
    const auto fill = [&](Index step) {
        shared.keys[step % STAGES].template fill<Keys, true>(body, b, step * KEYS);
        shared.values[step % STAGES].template fill<Values, false>(body, b, step * KEYS);
        commit_copies();
    };
    // Rows past the end redo the first, so that they still take part in the shuffles.
    Index query[2];
    bool live[2];
#pragma unroll
    for (unsigned h = 0; h < 2; h++) {
        live[h] = within<Queries::EXTENT, TILE_M>(first + band + h * 8 + lane / 4);
        query[h] = live[h] ? first + band + h * 8 + lane / 4 : 0;
    }
    Softmax<Body, KEYS, COLUMNS> softmax = { { -infinity(), -infinity() } };

    await_inputs(body.p0);
    shared.queries.template fill<Queries, true>(body, b, first);
    fill(0);
#pragma unroll 1
    for (Index step = 0; step < STEPS; step++) {
        await_copies<0>();
        __syncthreads();
        if (step + 1 < STEPS)
            fill(step + 1);
        float score[KEYS / 2] = {};
#pragma unroll
        for (unsigned slice = 0; slice < SLICES; slice++) {
            unsigned q[4], k[4];
            load_matrices<false>(q,
                                 shared.queries.address(band + lane % 16, 2 * slice + lane / 16));
            round_fragment<T, Queries>(q);
#pragma unroll
            for (unsigned j = 0; j < KEYS; j += 16) {
                load_matrices<false>(
                    k, shared.keys[step % STAGES].address(j + lane / 16 * 8 + lane % 8,
                                                          2 * slice + lane / 8 % 2));
                round_fragment<T, Keys>(k);
                warp_multiply<T>(&score[j / 2], q, k[0], k[1]);
                warp_multiply<T>(&score[j / 2 + 4], q, k[2], k[3]);
            }
        }
        const Index key = step * KEYS + lane % 4 * 2;
        if (Keys::EXTENT % KEYS == 0 || step + 1 < STEPS) {
            softmax.template weigh<false>(body, b, query[0], key, 0, score);
            softmax.template weigh<false>(body, b, query[1], key, 1, score);
        } else {
            softmax.template weigh<true>(body, b, query[0], key, 0, score);
            softmax.template weigh<true>(body, b, query[1], key, 1, score);
        }
        softmax.add(score, shared.values[step % STAGES], lane);
    }
    softmax.finish(body, b, query[0], live[0], 0, lane);
    softmax.finish(body, b, query[1], live[1], 1, lane);
}
