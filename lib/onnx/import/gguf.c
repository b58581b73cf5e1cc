/* DequantizePacked: the block formats of GGUF files. A decoder reads all the blocks at once, as
 * uint8 [blocks, bytes], and gives float32 [blocks, elements]. Offsets and sizes are in bytes. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

typedef struct blocks {
    go_import *im;
    go_id bytes;
    int64_t count;
} blocks;

static go_id bytes_at(const blocks *b, int at, int size)
{
    return go_slice_of(b->im, b->bytes, 1, at, size);
}

static go_id real(const blocks *b, go_id x)
{
    return go_cast(b->im->graph, x, GO_F32);
}

/* One little-endian float16 or float32. */
static go_id number_at(const blocks *b, int at, go_dtype dtype)
{
    go_import *im = b->im;
    go_id word = GO_NONE;
    for (int i = 0; i < (int)go_dtype_bytes(dtype); i++) {
        const go_id byte =
            go_cast(im->graph, bytes_at(b, at + i, 1), dtype == GO_F16 ? GO_U16 : GO_U32);
        word = go_accumulate(im, word, go_op_by(im, GO_OP_SHL, byte, 8 * i));
    }
    return real(b, go_emit(im->graph, GO_OP_BIT_CAST, GO_ATTRS(dtype), &word, 1));
}

static go_id half_at(const blocks *b, int at)
{
    return number_at(b, at, GO_F16);
}

static go_id signed_at(const blocks *b, int at, int size)
{
    return real(b, go_cast(b->im->graph, bytes_at(b, at, size), GO_I8));
}

/* Codes of `bits` bits. Each `run` of bytes gives all its lowest codes, then all the next, ... */
static go_id codes_at(const blocks *b, int at, int size, int bits, int run)
{
    go_import *im = b->im;
    const go_id runs = GO_RESHAPE(im, bytes_at(b, at, size), b->count, size / run, 1, run);
    const go_id shifts = go_op_by(im, GO_OP_MUL, go_positions(im, 8 / bits, runs, 2, 4), bits);
    const go_id codes =
        go_op_by(im, GO_OP_AND, go_op2(im, GO_OP_SHR, runs, shifts), (1 << bits) - 1);
    return GO_RESHAPE(im, codes, b->count, size * 8 / bits);
}

/* Codes whose bits from `low_bits` up are kept elsewhere. */
static go_id joined(const blocks *b, go_id low, int low_bits, go_id high)
{
    return go_op2(b->im, GO_OP_OR, low, go_op_by(b->im, GO_OP_SHL, high, low_bits));
}

static go_id less(const blocks *b, go_id codes, int zero)
{
    return go_op_by(b->im, GO_OP_SUB, real(b, codes), zero);
}

/* x OP y, where each column of `y` serves an equal share of those of `x`. */
static go_id by_groups(const blocks *b, go_op op, go_id x, go_id y)
{
    go_import *im = b->im;
    const int64_t size = go_type_of(im->graph, x)->dim[1], n = go_type_of(im->graph, y)->dim[1];
    x = GO_RESHAPE(im, real(b, x), b->count, n, size / n);
    return GO_RESHAPE(im, go_op2(im, op, x, go_unsqueeze(im, y, 1U << 2)), b->count, size);
}

static go_id scaled(const blocks *b, go_id x, go_id scales)
{
    return by_groups(b, GO_OP_MUL, x, scales);
}

static go_id looked_up(const blocks *b, const float *table, int size, go_id codes)
{
    return go_gather(b->im, go_const(b->im->graph, &(go_type){ GO_F32, 1, { size } }, table), codes,
                     0);
}

static go_id nibbles_at(const blocks *b, int at)
{
    return codes_at(b, at, 16, 4, 16);
}

static go_id five_bits_at(const blocks *b, int at)
{
    return joined(b, nibbles_at(b, at + 4), 4, codes_at(b, at, 4, 1, 1));
}

static go_id q4_0(const blocks *b)
{
    return scaled(b, less(b, nibbles_at(b, 2), 8), half_at(b, 0));
}

static go_id q4_1(const blocks *b)
{
    return by_groups(b, GO_OP_ADD, scaled(b, nibbles_at(b, 4), half_at(b, 0)), half_at(b, 2));
}

static go_id q5_0(const blocks *b)
{
    return scaled(b, less(b, five_bits_at(b, 2), 16), half_at(b, 0));
}

static go_id q5_1(const blocks *b)
{
    return by_groups(b, GO_OP_ADD, scaled(b, five_bits_at(b, 4), half_at(b, 0)), half_at(b, 2));
}

static go_id q8_0(const blocks *b)
{
    return scaled(b, signed_at(b, 2, 32), half_at(b, 0));
}

static go_id q8_1(const blocks *b)
{
    return scaled(b, signed_at(b, 4, 32), half_at(b, 0));
}

static go_id q8_k(const blocks *b)
{
    return scaled(b, signed_at(b, 4, 256), number_at(b, 0, GO_F32));
}

/* Groups have a scale and an offset, which are multiples of the two halves at `at`. */
static go_id two_levels(const blocks *b, go_id codes, go_id scales, go_id offsets, int at)
{
    return by_groups(b, GO_OP_SUB, scaled(b, codes, scaled(b, scales, half_at(b, at))),
                     scaled(b, offsets, half_at(b, at + 2)));
}

static go_id q2_k(const blocks *b)
{
    const go_id both = nibbles_at(b, 0);
    return two_levels(b, codes_at(b, 16, 64, 2, 32), go_slice_of(b->im, both, 1, 0, 16),
                      go_slice_of(b->im, both, 1, 16, 16), 80);
}

static go_id q3_k(const blocks *b)
{
    const go_id codes = joined(b, codes_at(b, 32, 64, 2, 32), 2, codes_at(b, 0, 32, 1, 32));
    const go_id scales = joined(b, codes_at(b, 96, 8, 4, 8), 4, codes_at(b, 104, 4, 2, 4));
    return scaled(b, less(b, codes, 4), scaled(b, less(b, scales, 32), half_at(b, 108)));
}

/* The eight 6-bit scales (0) or offsets (1) of Q4_K and Q5_K. Four have a byte each, whose spare
 * bits top up the nibbles of the other four. */
static go_id six_bits(const blocks *b, int which)
{
    go_import *im = b->im;
    const go_id first = bytes_at(b, 4 + 4 * which, 4);
    const go_id low = go_slice_of(im, codes_at(b, 12, 4, 4, 4), 1, which ? 4 : 0, 4);
    return go_join(im, go_op_by(im, GO_OP_AND, first, 63),
                   joined(b, low, 4, go_op_by(im, GO_OP_SHR, first, 6)), 1);
}

static go_id q4_k(const blocks *b)
{
    return two_levels(b, codes_at(b, 16, 128, 4, 32), six_bits(b, 0), six_bits(b, 1), 0);
}

static go_id q5_k(const blocks *b)
{
    const go_id codes = joined(b, codes_at(b, 48, 128, 4, 32), 4, codes_at(b, 16, 32, 1, 32));
    return two_levels(b, codes, six_bits(b, 0), six_bits(b, 1), 0);
}

static go_id q6_k(const blocks *b)
{
    const go_id codes = joined(b, codes_at(b, 0, 128, 4, 64), 4, codes_at(b, 128, 64, 2, 32));
    return scaled(b, less(b, codes, 32), scaled(b, signed_at(b, 192, 16), half_at(b, 208)));
}

static go_id uneven(const blocks *b, go_id codes)
{
    static const float levels[] = { -127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113 };
    return looked_up(b, levels, GO_COUNT(levels), codes);
}

static go_id iq4_nl(const blocks *b)
{
    return scaled(b, uneven(b, nibbles_at(b, 2)), half_at(b, 0));
}

static go_id iq4_xs(const blocks *b)
{
    const go_id scales = joined(b, codes_at(b, 4, 4, 4, 1), 4, codes_at(b, 2, 2, 2, 1));
    return scaled(b, uneven(b, codes_at(b, 8, 128, 4, 16)),
                  scaled(b, less(b, scales, 32), half_at(b, 0)));
}

/* A byte is a fraction of 256, and these are its first ternary digits: the first of every byte,
 * then the second, ... */
static go_id trits_at(const blocks *b, int at, int size, int n_digits)
{
    go_import *im = b->im;
    static const uint8_t powers[] = { 1, 3, 9, 27, 81 };
    const go_id shifts = go_const(im->graph, &(go_type){ GO_U8, 2, { n_digits, 1 } }, powers);
    const go_id rest = go_op2(im, GO_OP_MUL, go_unsqueeze(im, bytes_at(b, at, size), 2), shifts);
    const go_id digits = go_op1(im, GO_OP_FLOOR, go_op_by(im, GO_OP_MUL, real(b, rest), 3.0 / 256));
    return GO_RESHAPE(im, digits, b->count, (go_dim)size * n_digits);
}

static go_id tq1_0(const blocks *b)
{
    const go_id parts[] = { trits_at(b, 0, 32, 5), trits_at(b, 32, 16, 5), trits_at(b, 48, 4, 4) };
    return scaled(b, less(b, go_concat(b->im->graph, parts, 3, 1), 1), half_at(b, 52));
}

static go_id tq2_0(const blocks *b)
{
    return scaled(b, less(b, codes_at(b, 0, 64, 2, 32), 1), half_at(b, 64));
}

/* Twice the float4e2m1 numbers, so their scales are halved. */
static go_id doubled_float4(const blocks *b, go_id codes)
{
    static const float levels[] = { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 };
    return looked_up(b, levels, GO_COUNT(levels), codes);
}

static go_id mxfp4(const blocks *b)
{
    float scales[256];
    for (int i = 0; i < 256; i++)
        scales[i] = ldexpf(1, i - 128);
    return scaled(b, doubled_float4(b, nibbles_at(b, 1)),
                  looked_up(b, scales, 256, bytes_at(b, 0, 1)));
}

/* Its scales are float8e4m3fn without a sign, and with 0 for NaN. */
static go_id nvfp4(const blocks *b)
{
    float scales[256];
    for (int i = 0; i < 256; i++) {
        const int exponent = i >> 3 & 15, digits = (i & 7) + (exponent ? 8 : 0);
        scales[i] = i == 127 ? 0 : ldexpf((float)digits, (exponent ? exponent : 1) - 11);
    }
    return scaled(b, doubled_float4(b, codes_at(b, 4, 32, 4, 8)),
                  looked_up(b, scales, 256, bytes_at(b, 0, 4)));
}

static go_id q1_0(const blocks *b)
{
    const go_id twice = go_op_by(b->im, GO_OP_SHL, codes_at(b, 2, 16, 1, 1), 1);
    return scaled(b, less(b, twice, 1), half_at(b, 0));
}

static go_id q2_0(const blocks *b)
{
    return scaled(b, less(b, codes_at(b, 2, 16, 2, 1), 1), half_at(b, 0));
}

/* Those with no decoder are defined by codebooks of hundreds of trained vectors. */
static const struct format {
    const char *name;
    int n_elements, size_bytes;
    go_id (*decode)(const blocks *b);
} formats[] = {
#define FORMAT(name, n_elements, size_bytes)                                                       \
    {                                                                                              \
        "gguf:" #name, n_elements, size_bytes, name                                                \
    }
    // clang-format off
    FORMAT(q1_0, 128, 18),  FORMAT(q2_0, 64, 18),   FORMAT(q4_0, 32, 18),   FORMAT(q4_1, 32, 20),
    FORMAT(q5_0, 32, 22),   FORMAT(q5_1, 32, 24),   FORMAT(q8_0, 32, 34),   FORMAT(q8_1, 32, 36),
    FORMAT(q2_k, 256, 84),  FORMAT(q3_k, 256, 110), FORMAT(q4_k, 256, 144), FORMAT(q5_k, 256, 176),
    FORMAT(q6_k, 256, 210), FORMAT(q8_k, 256, 292), FORMAT(iq4_nl, 32, 18), FORMAT(iq4_xs, 256, 136),
    FORMAT(tq1_0, 256, 54), FORMAT(tq2_0, 256, 66), FORMAT(mxfp4, 32, 17),  FORMAT(nvfp4, 64, 36),
    { "gguf:iq1_m" }, { "gguf:iq1_s" }, { "gguf:iq2_s" }, { "gguf:iq2_xs" }, { "gguf:iq2_xxs" },
    { "gguf:iq3_s" }, { "gguf:iq3_xxs" },
    // clang-format on
};

static const struct format *read_format(go_import *im)
{
    const char *name = go_attr_string(im, "format", "");
    for (int i = 0; i < GO_COUNT(formats); i++) {
        if (strcmp(formats[i].name, name) != 0)
            continue;
        if (!formats[i].decode)
            go_unsupported(im, "the format %s", name);
        return &formats[i];
    }
    go_fail(GRAPHOPT_ERR_INVALID, "attribute 'format' cannot be '%s'", go_name_text(name).str);
}

static void import_dequantize_packed(go_import *im)
{
    const struct format *format = read_format(im);
    const go_dtype dtype = go_attr_dtype(im, "output_dtype", GO_F32);
    GO_REQUIRE(go_dtype_is_float(dtype), "'output_dtype' cannot be %s", go_dtype_name(dtype));
    const go_attrs shape = go_attr_ints(im, "shape");
    if (shape.count > GO_MAX_RANK)
        go_unsupported(im, "more than %d axes", GO_MAX_RANK);
    GO_REQUIRE(shape.count && shape.at[shape.count - 1] % format->n_elements == 0,
               "'shape' must end with a multiple of %d", format->n_elements);
    int64_t count = 1;
    for (int i = 0; i < shape.count; i++) {
        GO_REQUIRE(shape.at[i] >= 0, "'shape' has a negative size");
        count = go_checked_mul(count, shape.at[i]);
    }
    count /= format->n_elements;
    const go_type *type = go_in_ranked(im, 0, 1, 1);
    const int64_t size_bytes = go_checked_mul(count, format->size_bytes);
    GO_REQUIRE(type->dtype == GO_U8 && go_dim_unify(im->dims, type->dim[0], size_bytes),
               "the input is %s, but must be uint8[%lld]", go_type_text(im->dims, type).str,
               (long long)size_bytes);
    const blocks b = { im, GO_RESHAPE(im, go_in(im, 0), count, format->size_bytes), count };
    const go_id y = go_reshape(im->graph, format->decode(&b), shape.at, shape.count);
    go_out(im, 0, go_cast(im->graph, y, dtype));
}

GO_IMPORTERS(gguf) = {
    { "DequantizePacked", import_dequantize_packed, .attrs = "format output_dtype shape" },
    { NULL },
};
