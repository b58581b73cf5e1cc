/* Pack and Unpack: small codes as the digits of numbers, and those as a stream of bits. */
#include "onnx/import/bits.h"

#include <limits.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

static go_dtype type_for(int bits)
{
    return bits <= 8 ? GO_U8 : bits <= 32 ? GO_U32 : GO_U64;
}

/* `x` with `count` rows of `width` for its last axis, which is cut or filled with zeros to fit. */
static go_id in_rows(go_import *im, go_id x, int64_t count, int64_t width)
{
    go_type type = *go_type_of(im->graph, x);
    const int last = type.rank - 1;
    const int64_t size = go_checked_mul(count, width);
    x = go_pad_axis(im, x, last, 0, go_max(size - type.dim[last], 0), 0);
    x = go_unsqueeze(im, go_slice_of(im, x, last, 0, size), 1U << type.rank);
    type.dim[last] = count;
    type.dim[last + 1] = width;
    return go_reshape(im->graph, x, type.dim, type.rank + 1);
}

/* The first `count` elements of the last two axes, as one. */
static go_id out_of_rows(go_import *im, go_id x, int64_t count)
{
    go_type type = *go_type_of(im->graph, x);
    const int last = type.rank - 2;
    type.dim[last] = go_checked_mul(type.dim[last], type.dim[last + 1]);
    return go_slice_of(im, go_reshape(im->graph, x, type.dim, last + 1), last, 0, count);
}

/* A byte is looked up whole, and gives all its pieces along a new axis. */
static go_id looked_up(go_import *im, go_id bytes, int bits)
{
    const int each = CHAR_BIT / bits;
    uint8_t table[256 * CHAR_BIT];
    for (int i = 0; i < 256 * each; i++)
        table[i] = (uint8_t)((i / each >> i % each * bits) % (1 << bits));
    return go_gather(im, go_const(im->graph, &(go_type){ GO_U8, 2, { 256, each } }, table), bytes,
                     0);
}

go_id go_recut_bits(go_import *im, go_id x, int from, int to, int64_t count)
{
    const go_type *type = go_type_of(im->graph, x);
    if (from == CHAR_BIT && to < from && from % to == 0 && type->dtype == GO_U8 &&
        type->rank < GO_MAX_RANK && count <= type->dim[type->rank - 1] * (from / to))
        return out_of_rows(im, looked_up(im, x, to), count);

    /* The pattern repeats after `period` bits. */
    int period = from;
    while (period % to)
        period += from;
    const int n_from = period / from, n_to = period / to;
    const go_dtype dtype = type_for(from > to ? from : to);
    const int axis = go_type_of(im->graph, x)->rank;
    x = in_rows(im, go_cast(im->graph, x, dtype), go_ceil_div(count, n_to), n_from);

    /* Each turn adds to every piece the next element that reaches into it, if there is one. */
    go_id pieces = GO_NONE;
    for (int turn = 0;; turn++) {
        enum { MOST = 64 };
        int64_t place[MOST], right[MOST], left[MOST], mask[MOST];
        bool any = false;
        for (int j = 0; j < n_to; j++) {
            const int at = j * to / from + turn, lead = at * from - j * to;
            const bool reaches = lead < to;
            place[j] = reaches ? at : 0;
            right[j] = go_max(-lead, 0);
            left[j] = reaches ? go_max(lead, 0) : 0;
            mask[j] = reaches ? INT64_MAX >> (63 - to) : 0;
            any |= reaches;
        }
        if (!any)
            return out_of_rows(im, pieces, count);
        go_id part = n_from == 1 ? x : go_gather(im, x, go_dims_const(im, place, n_to), axis);
        if (!turn)
            part = go_op2(im, GO_OP_SHR, part, go_convert(im, go_dims_const(im, right, n_to), x));
        else
            part = go_op2(im, GO_OP_SHL, part, go_convert(im, go_dims_const(im, left, n_to), x));
        part = go_op2(im, GO_OP_AND, part, go_convert(im, go_dims_const(im, mask, n_to), x));
        pieces = turn ? go_op2(im, GO_OP_OR, pieces, part) : part;
    }
}

/* `size` digits make a number of `bits` bits. */
typedef struct grouping {
    int64_t radix, size;
    int bits;
    go_id powers; /* Of the radix, for each digit. */
} grouping;

static grouping read_grouping(go_import *im)
{
    const bool plain = go_has_attr(im, "bits");
    GO_REQUIRE(plain != go_has_attr(im, "radix") && plain != go_has_attr(im, "group_size"),
               "it needs either 'bits', or both 'radix' and 'group_size'");
    const int64_t given = go_attr_size(im, plain ? "bits" : "radix", 0, plain ? 1 : 2);
    GO_REQUIRE(given <= (plain ? 8 : 256), "a code must fit in a byte");
    grouping g = { plain ? 1 << given : given, plain ? 1 : go_attr_size(im, "group_size", 0, 1) };
    int64_t powers[64], power = 1;
    for (int i = 0; i < g.size; i++) {
        powers[i] = power;
        GO_REQUIRE(!__builtin_mul_overflow(power, g.radix, &power), "a group must fit in 63 bits");
    }
    g.bits = 64 - __builtin_clzll((uint64_t)power - 1);
    g.powers = go_cast(im->graph, go_dims_const(im, powers, (int)g.size), type_for(g.bits));
    return g;
}

static int word_bits(go_dtype dtype)
{
    GO_REQUIRE(dtype == GO_U8 || dtype == GO_U32, "words must be uint8 or uint32, not %s",
               go_dtype_name(dtype));
    return dtype == GO_U8 ? 8 : 32;
}

static int64_t count_words(const grouping *g, int64_t n_codes, int bits)
{
    return go_ceil_div(go_checked_mul(go_ceil_div(n_codes, g->size), g->bits), bits);
}

static void import_pack(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    GO_REQUIRE(type->dtype == GO_U8, "codes must be uint8, not %s", go_dtype_name(type->dtype));
    const int axis = go_axis(go_attr_int(im, "axis", -1), type->rank);
    const int64_t count = go_ask_known(im, type->dim[axis]);
    const go_dtype dtype = go_attr_dtype(im, "output_type", GO_U8);
    const grouping g = read_grouping(im);
    go_id x = go_move_axis(im, go_in(im, 0), axis, -1);
    if (g.size > 1) {
        const uint32_t digits = 1U << type->rank;
        x = in_rows(im, go_convert(im, x, g.powers), go_ceil_div(count, g.size), g.size);
        x = go_reduce(im->graph, GO_OP_REDUCE_SUM, go_op2(im, GO_OP_MUL, x, g.powers), digits);
        x = go_squeeze(im, x, digits);
    }
    x = go_recut_bits(im, x, g.bits, word_bits(dtype), count_words(&g, count, word_bits(dtype)));
    go_out(im, 0, go_move_axis(im, go_cast(im->graph, x, dtype), -1, axis));
}

static void import_unpack(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int axis = go_axis(go_attr_int(im, "axis", -1), type->rank);
    const int bits = word_bits(type->dtype);
    const grouping g = read_grouping(im);
    const int64_t count = go_ask_int(im, 1);
    GO_REQUIRE(count >= 0, "the count is negative");
    const int64_t n_words = count_words(&g, count, bits);
    GO_REQUIRE(go_ask_known(im, type->dim[axis]) == n_words, "%lld codes take %lld words, not %lld",
               (long long)count, (long long)n_words, (long long)type->dim[axis]);
    go_id x = go_move_axis(im, go_in(im, 0), axis, -1);
    x = go_recut_bits(im, x, bits, g.bits, go_ceil_div(count, g.size));
    if (g.size > 1) {
        x = go_unsqueeze(im, go_convert(im, x, g.powers), 1U << type->rank);
        x = go_op_by(im, GO_OP_MOD, go_op2(im, GO_OP_DIV, x, g.powers), (double)g.radix);
        x = out_of_rows(im, x, count);
    }
    go_out(im, 0, go_move_axis(im, go_cast(im->graph, x, GO_U8), -1, axis));
}

GO_IMPORTERS(bits) = {
    { "Pack", import_pack, .attrs = "axis bits group_size output_type radix" },
    { "Unpack", import_unpack, .attrs = "axis bits group_size radix" },
    { NULL },
};
