/* LinearAttention. Each token decays a state S [keys, values] and adds k u^T to it, where u is the
 * token's value v, or by the delta rule beta (v - S^T k).
 *
 * The tokens are cut into chunks. Given the state before it, a chunk is a few matrix products, and
 * it maps that state to the next as S -> P S + Q. Such maps compose, so the states before all the
 * chunks come from a tree. The graph thus grows only with the logarithm of the length.
 *
 * Tensors are [batch * heads, chunks, rows, columns]. */
#include <math.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA };
enum { GATED = 1, DELTA = 2 }; /* The bits of an update rule's place in the list of them. */

/* The work for a token grows with its chunk, and much faster where each key element decays. */
enum { CHUNK = 64, GATED_CHUNK = 32, KEY_GATED_CHUNK = 16 };

typedef struct cut {
    go_import *im;
    go_dim batch, lanes;     /* A lane is one head of one sequence. */
    int64_t heads, length;   /* The heads are those of the state. */
    int64_t n_chunks, chunk; /* The last chunk is filled with tokens that change nothing. */
} cut;

static go_id product(go_import *im, go_id a, go_id b)
{
    return go_op2(im, GO_OP_MATMUL, a, b);
}

static go_id flipped(go_import *im, go_id x)
{
    return go_move_axis(im, x, -1, -2);
}

/* `factor` may be GO_NONE. */
static go_id times(go_import *im, go_id x, go_id factor)
{
    return factor == GO_NONE ? x : go_op2(im, GO_OP_MUL, x, factor);
}

static go_dim size_of(go_import *im, go_id x, int axis)
{
    return go_type_of(im->graph, x)->dim[axis];
}

static int64_t head_width(go_import *im, int i, int64_t heads)
{
    const int64_t all = go_ask_known(im, go_in_ranked(im, i, 3, 3)->dim[2]);
    GO_REQUIRE(all > 0 && all % heads == 0, "input %d is %s, which is not %lld heads", i + 1,
               go_type_text(im->dims, go_in_type(im, i)).str, (long long)heads);
    return all / heads;
}

/* Input `i`, whose `own` heads are repeated to make those of the state. */
static go_id in_chunks(const cut *c, int i, int64_t own)
{
    go_import *im = c->im;
    const int64_t width = head_width(im, i, own);
    const go_type *type = go_in_type(im, i);
    GO_REQUIRE(go_dim_unify(im->dims, type->dim[0], c->batch) &&
                   go_dim_unify(im->dims, type->dim[1], c->length),
               "input %d is %s, and lacks the query's batch or length", i + 1,
               go_type_text(im->dims, type).str);
    go_id x = go_cast(im->graph, go_in(im, i), GO_F32);
    x = go_pad_axis(im, x, 1, 0, c->n_chunks * c->chunk - c->length, 0);
    x = GO_RESHAPE(im, x, c->batch, c->n_chunks, c->chunk, own, 1, width);
    const go_dim all[] = { c->batch, own, c->heads / own, c->n_chunks, c->chunk, width };
    x = go_expand(im->graph, GO_TRANSPOSE(im, x, 0, 3, 4, 1, 2, 5), all, GO_COUNT(all));
    return GO_RESHAPE(im, x, c->lanes, c->n_chunks, c->chunk, width);
}

/* Constant masks [chunk, chunk] of a row's token i against a column's token j. */
static go_id token_mask(const cut *c, go_op compare, int64_t run)
{
    go_import *im = c->im;
    const go_id j = go_op_by(im, GO_OP_DIV, go_iota(im, c->chunk), (double)run);
    return go_op2(im, compare, j, go_unsqueeze(im, j, 2));
}

/* A triangle's zeros would carry a NaN or an infinity back to the tokens before it. So products
 * with triangles take only what is finite. */
static go_id is_finite(go_import *im, go_id x)
{
    return go_op_by(im, GO_OP_LT, go_op1(im, GO_OP_ABS, x), INFINITY);
}

static go_id finite_part(go_import *im, go_id x)
{
    return go_mask(im, is_finite(im, x), x, 0);
}

/* triangle * x, with NaN in each column from the first row in which `x` is not finite. */
static go_id causal_product(const cut *c, go_id triangle, go_id x)
{
    go_import *im = c->im;
    const go_id rows = go_positions(im, c->chunk, x, 2, 4);
    const go_id spoilt = go_where(im->graph, is_finite(im, x), go_like(im, x, INFINITY), rows);
    const go_id first = go_reduce(im->graph, GO_OP_REDUCE_MIN, spoilt, 1U << 2);
    return go_mask(im, go_op2(im, GO_OP_LT, rows, first), product(im, triangle, finite_part(im, x)),
                   NAN);
}

/* The decay of a chunk's tokens. Each is GO_NONE if the rule has none. */
typedef struct decays {
    go_id from_start; /* Up to and with each token. */
    go_id to_end;     /* After each token. */
    go_id between;    /* [..., i, j, width]: after token j, up to and with token i. */
} decays;

/* Each span is summed by itself: a difference of running sums would lose it behind a steep decay.
 */
static decays decays_of(const cut *c, go_id logs)
{
    go_import *im = c->im;
    const int64_t n = c->chunk;
    if (n == 1)
        return (decays){ go_op1(im, GO_OP_EXP, logs), GO_NONE, GO_NONE };
    logs = go_op_by(im, GO_OP_MAX, logs, -1e30); /* The masks' zeros must not meet an infinity. */
    const go_id up_to = go_convert(im, token_mask(c, GO_OP_LE, 1), logs);
    const go_id after = flipped(im, go_convert(im, token_mask(c, GO_OP_LT, 1), logs));
    const go_id spans = GO_RESHAPE(im, times(im, go_unsqueeze(im, up_to, 2), after), n * n, n);
    const go_id between = go_op1(im, GO_OP_EXP, product(im, spans, finite_part(im, logs)));
    return (decays){ go_op1(im, GO_OP_EXP, causal_product(c, up_to, logs)),
                     go_op1(im, GO_OP_EXP, product(im, after, logs)),
                     GO_RESHAPE(im, between, c->lanes, c->n_chunks, n, n, size_of(im, logs, 3)) };
}

/* The product of each row i of `x` with each key j, as it has decayed by then. */
static go_id affinities(go_import *im, go_id x, go_id keys, go_id between)
{
    if (between == GO_NONE)
        return product(im, x, flipped(im, keys));
    if (size_of(im, between, 4) == 1)
        return times(im, product(im, x, flipped(im, keys)), go_squeeze(im, between, 1U << 4));
    const go_id decayed = times(im, go_unsqueeze(im, keys, 1U << 2), between);
    const uint32_t last = 1U << go_type_of(im->graph, x)->rank;
    const go_id terms = times(im, go_unsqueeze(im, x, last >> 1), decayed);
    return go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, terms, last), last);
}

/* The inverse of the identity plus what `x` has below its diagonal. The inverses of the blocks on
 * the diagonal give those of blocks twice as large. */
static go_id triangle_inverse(const cut *c, go_id x)
{
    go_import *im = c->im;
    go_id inverse = go_convert(im, token_mask(c, GO_OP_EQ, 1), x);
    for (int64_t run = 1; run < c->chunk; run *= 2) {
        const go_id joining =
            go_op2(im, GO_OP_AND, token_mask(c, GO_OP_LT, run), token_mask(c, GO_OP_EQ, 2 * run));
        go_id corners = go_mask(im, joining, x, 0);
        if (run > 1)
            corners = product(im, product(im, inverse, corners), inverse);
        inverse = go_op2(im, GO_OP_SUB, inverse, corners);
    }
    return inverse;
}

/* S -> P S + Q. P is a matrix, a column that holds its diagonal, or GO_NONE for the identity. */
typedef struct affine {
    go_id p, q;
} affine;

static go_id apply_linear(go_import *im, go_id p, go_id x)
{
    return p == GO_NONE || size_of(im, p, 3) == 1 ? times(im, x, p) : product(im, p, x);
}

static go_id apply(go_import *im, affine map, go_id state)
{
    return go_op2(im, GO_OP_ADD, apply_linear(im, map.p, state), map.q);
}

static affine every_other(go_import *im, affine maps, int64_t first, int64_t count)
{
    const go_slice slice = { 1, first, 2, count };
    return (affine){ maps.p == GO_NONE ? GO_NONE : go_slice_axis(im->graph, maps.p, slice),
                     go_slice_axis(im->graph, maps.q, slice) };
}

/* The state before each of `count` chunks. The last chunk's map is not needed, nor read. */
static go_id states_before(go_import *im, affine maps, go_id first, int64_t count)
{
    if (count == 1)
        return first;
    const int64_t n_odd = count / 2, n_even = count - n_odd;
    go_id even = first;
    if (n_even > 1) {
        const affine a = every_other(im, maps, 0, n_even - 1);
        const affine b = every_other(im, maps, 1, n_even - 1);
        const affine both = { a.p == GO_NONE ? GO_NONE : apply_linear(im, b.p, a.p),
                              apply(im, b, a.q) };
        even = states_before(im, both, first, n_even);
    }
    go_id odd = apply(im, every_other(im, maps, 0, n_odd), go_slice_of(im, even, 1, 0, n_odd));
    odd = go_pad_axis(im, odd, 1, 0, n_even - n_odd, 0);
    go_type type = *go_type_of(im->graph, even);
    type.dim[1] *= 2;
    const go_id pairs = go_join(im, even, odd, 2);
    return go_slice_of(im, go_reshape(im->graph, pairs, type.dim, type.rank), 1, 0, count);
}

/* What the chunks do to the state. A chunk that finds S adds keys^T (values - erasers S). */
typedef struct writes {
    go_id kept;    /* The column by which a whole chunk decays S, or GO_NONE. */
    go_id keys;    /* Transposed, and as they have decayed by the chunk's end. */
    go_id values;  /* What the tokens write if S is 0. */
    go_id erasers; /* GO_NONE without the delta rule. */
} writes;

static writes writes_of(const cut *c, go_id keys, const decays *decay, bool delta)
{
    go_import *im = c->im;
    writes w = { GO_NONE, flipped(im, times(im, keys, decay->to_end)),
                 in_chunks(c, VALUE, c->heads), GO_NONE };
    if (decay->from_start != GO_NONE)
        w.kept = flipped(im, go_slice_of(im, decay->from_start, 2, c->chunk - 1, 1));
    if (!delta)
        return w;
    const int64_t n_rates = head_width(im, BETA, 1);
    GO_REQUIRE(n_rates == 1 || n_rates == c->heads,
               "beta must have one rate, or one for each head");
    const go_id beta = in_chunks(c, BETA, n_rates);
    w.values = times(im, w.values, beta);
    w.erasers = times(im, times(im, keys, decay->from_start), beta);
    if (c->chunk > 1) { /* Each token also erases what those before it in the chunk wrote. */
        const go_id erased = times(im, affinities(im, keys, keys, decay->between), beta);
        const go_id inverse = triangle_inverse(c, finite_part(im, erased));
        w.values = causal_product(c, inverse, w.values);
        w.erasers = causal_product(c, inverse, w.erasers);
    }
    return w;
}

static affine maps_of(go_import *im, const writes *w)
{
    affine maps = { w->kept, product(im, w->keys, w->values) };
    if (w->erasers != GO_NONE) {
        const go_id j = go_iota(im, size_of(im, w->keys, 2));
        const go_id identity =
            go_convert(im, go_op2(im, GO_OP_EQ, j, go_unsqueeze(im, j, 2)), maps.q);
        maps.p =
            go_op2(im, GO_OP_SUB, times(im, identity, w->kept), product(im, w->keys, w->erasers));
    }
    return maps;
}

/* The states after the chunks from `first` on. */
static go_id states_after(const cut *c, const writes *w, go_id before, go_id written, int64_t first)
{
    go_import *im = c->im;
    go_id x[] = { before, w->kept, w->keys, written };
    for (int i = 0; i < GO_COUNT(x); i++)
        x[i] = x[i] == GO_NONE ? GO_NONE : go_slice_of(im, x[i], 1, first, c->n_chunks - first);
    const go_id added = c->chunk == 1 ? times(im, x[2], x[3]) : product(im, x[2], x[3]);
    return go_op2(im, GO_OP_ADD, times(im, x[0], x[1]), added);
}

static go_id first_state(const cut *c, int64_t key_width, int64_t value_width)
{
    go_import *im = c->im;
    const go_dim shape[] = { c->batch, c->heads, key_width, value_width };
    for (int i = 0; go_has_in(im, PAST) && i < 4; i++)
        GO_REQUIRE(go_dim_unify(im->dims, go_in_ranked(im, PAST, 4, 4)->dim[i], shape[i]),
                   "the past state is %s, which does not fit the heads",
                   go_type_text(im->dims, go_in_type(im, PAST)).str);
    const go_id state = go_has_in(im, PAST)
                            ? go_cast(im->graph, go_in(im, PAST), GO_F32)
                            : go_expand(im->graph, go_scalar(im->graph, GO_F32, 0), shape, 4);
    return GO_RESHAPE(im, state, c->lanes, 1, key_width, value_width);
}

static void import_linear_attention(go_import *im)
{
    const char *const *rules = GO_CHOICES("linear", "gated", "delta", "gated_delta");
    const int rule =
        go_has_attr(im, "update_rule") ? go_attr_choice(im, "update_rule", rules) : GATED | DELTA;
    GO_REQUIRE(go_has_in(im, DECAY) == !!(rule & GATED), "the rule '%s' %s decay", rules[rule],
               rule & GATED ? "needs a" : "takes no");
    GO_REQUIRE(go_has_in(im, BETA) == !!(rule & DELTA), "the rule '%s' %s beta", rules[rule],
               rule & DELTA ? "needs a" : "takes no");
    go_ignore_attr(im, "chunk_size");
    const int64_t q_heads = go_attr_size(im, "q_num_heads", 0, 1);
    const int64_t k_heads = go_attr_size(im, "kv_num_heads", 0, 1);
    const int64_t v_heads = go_attr_size(im, "v_num_heads", 0, 0);
    GO_REQUIRE(q_heads % k_heads == 0, "'q_num_heads' is not a multiple of 'kv_num_heads'");
    GO_REQUIRE(!v_heads || (q_heads == k_heads && v_heads % k_heads == 0),
               "'v_num_heads' must be a multiple of the other two, which must be equal");

    const go_type *query = go_in_ranked(im, QUERY, 3, 3);
    cut c = { im, query->dim[0], .heads = v_heads ? v_heads : k_heads };
    c.lanes = go_dim_mul(im->dims, c.batch, c.heads);
    c.length = go_ask_known(im, query->dim[1]);
    const int64_t key_width = head_width(im, KEY, k_heads), width = head_width(im, VALUE, c.heads);
    GO_REQUIRE(head_width(im, QUERY, q_heads) == key_width, "queries and keys differ in width");
    const int64_t n_decays = rule & GATED ? head_width(im, DECAY, c.heads) : 0;
    GO_REQUIRE(n_decays <= 1 || n_decays == key_width,
               "decay must have one value for each head, or for each element of its key");
    const bool every_state = go_has_out(im, 2);
    const int64_t most = every_state     ? 1
                         : !n_decays     ? CHUNK
                         : n_decays == 1 ? GATED_CHUNK
                                         : KEY_GATED_CHUNK;
    c.n_chunks = go_max(go_ceil_div(c.length, most), 1);
    c.chunk = go_max(go_ceil_div(c.length, c.n_chunks), 1);

    const go_id keys = in_chunks(&c, KEY, k_heads);
    const decays decay = n_decays ? decays_of(&c, in_chunks(&c, DECAY, c.heads))
                                  : (decays){ GO_NONE, GO_NONE, GO_NONE };
    const writes w = writes_of(&c, keys, &decay, rule & DELTA);
    go_id before = first_state(&c, key_width, width), written = w.values;
    if (c.n_chunks > 1)
        before = states_before(im, maps_of(im, &w), before, c.n_chunks);
    if (rule & DELTA)
        written = go_op2(im, GO_OP_SUB, written, product(im, w.erasers, before));
    const go_id after = states_after(&c, &w, before, written, c.chunk == 1 ? 0 : c.n_chunks - 1);

    /* The query heads that share a state are taken as one wide head, and told apart here. */
    const int64_t group = q_heads / k_heads;
    go_id queries = in_chunks(&c, QUERY, k_heads), y;
    queries = GO_RESHAPE(im, queries, c.lanes, c.n_chunks, c.chunk, group, key_width);
    if (c.chunk == 1) {
        y = product(im, go_squeeze(im, queries, 1U << 2), after);
    } else {
        queries = go_move_axis(im, queries, 3, 0);
        const go_id scores = affinities(im, queries, keys, decay.between);
        y = go_op2(
            im, GO_OP_ADD, product(im, times(im, queries, decay.from_start), before),
            causal_product(&c, go_mask(im, token_mask(&c, GO_OP_LE, 1), scores, 0), written));
        y = go_move_axis(im, y, 0, 3);
    }
    const double scale = go_attr_real(im, "scale", 0);
    y = go_op_by(im, GO_OP_MUL, y, scale != 0 ? scale : 1 / sqrt((double)key_width));
    y = GO_RESHAPE(im, y, c.batch, c.heads, c.n_chunks * c.chunk, group * width);
    y = go_move_axis(im, go_slice_of(im, y, 2, 0, c.length), 1, 2);
    go_out_narrow(im, 0, GO_RESHAPE(im, y, c.batch, c.length, c.heads * group * width));

    const go_dtype dtype = go_in_type(im, go_has_in(im, PAST) ? PAST : QUERY)->dtype;
    const go_id states = go_narrow(
        im, GO_RESHAPE(im, after, c.batch, c.heads, size_of(im, after, 1), key_width, width),
        dtype);
    go_out(im, 1, go_index_of(im, states, 2, size_of(im, after, 1) - 1));
    if (every_state)
        go_out(im, 2, go_move_axis(im, go_slice_of(im, states, 2, 0, c.length), 1, 2));
}

GO_IMPORTERS(linear_attention) = {
    { "LinearAttention", import_linear_attention,
      .attrs = "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads>=29" },
    { NULL },
};
