// A chunk is 16 bytes of one side of a product, in the type T that the tensor cores multiply.
// Beside what tile.cuh says of a Side, these use
//   WEIGHT   whether no kernel writes it. Its floats are rounded to TF32 already
//   COPIED   whether chunks lie in memory as they are needed, where body.locate() says
//   AGAIN    whether a block reads the same memory several times

template <class T> constexpr unsigned IN_CHUNK = 16 / sizeof(T);
template <class T> using Chunk = Pack<T, IN_CHUNK<T>>;

template <class T> INLINE T as_operand(float x)
{
    if constexpr (same<T, float>)
        return __uint_as_float(round_to_tf32(__float_as_uint(x)));
    else
        return convert<T>(x);
}

template <class T, class From> INLINE T as_operand(From x)
{
    return convert<T>(x);
}

// Rounds the floats that load_matrices() gave, unless that was done on their way in.
template <class T, class Side> INLINE void round_fragment(unsigned (&words)[4])
{
    if constexpr (same<T, float> && Side::COPIED && !Side::WEIGHT) {
#pragma unroll
        for (int w = 0; w < 4; w++)
            words[w] = round_to_tf32(words[w]);
    }
}

// The chunk that starts at (i, k), and runs along k or else along i. It is 0 beyond the side.
template <class T, class Side, bool ALONG_DEPTH, class Body>
INLINE Chunk<T> gather_chunk(const Body &body, Index b, Index i, Index k)
{
    constexpr unsigned WIDTH = Side::WIDTH;
    static_assert(WIDTH == 1 || Side::ALONG_DEPTH == ALONG_DEPTH, "packs run across the chunk");
    Chunk<T> chunk = {};
#pragma unroll
    for (unsigned at = 0; at < IN_CHUNK<T>; at += WIDTH) {
        const Index own_i = ALONG_DEPTH ? i : i + at, own_k = ALONG_DEPTH ? k + at : k;
        decltype(body.fetch(Side(), b, i, k)) pack = {};
        if (own_i < Side::EXTENT && own_k < Side::DEPTH)
            pack = body.fetch(Side(), b, own_i, own_k);
#pragma unroll
        for (unsigned l = 0; l < WIDTH; l++)
            chunk.at[at + l] = as_operand<T>(pack.at[l]);
    }
    return chunk;
}

template <class Side, class Body>
INLINE void copy_chunk(const Body &body, unsigned to, Index b, Index i, Index k, bool wanted)
{
    const auto *from = body.locate(Side(), b, i, k, wanted);
    start_copy<Side::AGAIN>(to, from, wanted);
}
