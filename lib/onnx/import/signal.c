/* Fourier transforms as products with tables of sines, and the windows and filters beside them. */
#include <math.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

/* A transform longer than this is split in two where its length allows. */
enum { LONGEST_DIRECT = 256 };

static go_id reals_up_to(go_import *im, int64_t count, int axis, int rank)
{
    return go_positions(im, count, go_scalar(im->graph, GO_F64, 0), axis, rank);
}

/* For j below `rows` and k below `columns`, the 2x2 matrix that multiplies a complex row vector
 * by e^(sign 2 pi i j k / n), as float64 [rows, parts, columns, 2]. A real input has 1 part. */
static go_id rotations(go_import *im, int64_t rows, int64_t parts, int64_t columns, int64_t n,
                       double sign)
{
    go_need_table(im, (double)rows * (double)columns);
    const go_id j = reals_up_to(im, rows, 0, 4), k = reals_up_to(im, columns, 2, 4);
    const go_id turns = go_op_by(im, GO_OP_MOD, go_op2(im, GO_OP_MUL, j, k), (double)n);
    const go_id angle = go_op_by(im, GO_OP_MUL, turns, sign * 2 * M_PI / (double)n);
    /* The sine of half a turn must be 0, or a real signal's last bin gets a phase of either sign.
     */
    const go_id oblique = go_op1(im, GO_OP_NOT, go_op_by(im, GO_OP_EQ, turns, (double)n / 2));
    const go_id cosine = go_op1(im, GO_OP_COS, angle);
    const go_id sine = go_mask(im, oblique, go_op1(im, GO_OP_SIN, angle), 0);
    const go_id of_real = go_join(im, cosine, sine, 3);
    if (parts == 1)
        return of_real;
    return go_join(im, of_real, go_join(im, go_op1(im, GO_OP_NEG, sine), cosine, 3), 1);
}

/* x [batch, rows, parts] times table [rows, parts, columns, parts of the result]. */
static go_id apply_table(go_import *im, go_id x, go_id table)
{
    const go_dim batch = go_type_of(im->graph, x)->dim[0], *dim = go_type_of(im->graph, table)->dim;
    const go_id matrix = GO_RESHAPE(im, go_convert(im, table, x), dim[0] * dim[1], dim[2] * dim[3]);
    const go_id y = go_op2(im, GO_OP_MATMUL, GO_RESHAPE(im, x, batch, dim[0] * dim[1]), matrix);
    return GO_RESHAPE(im, y, batch, dim[2], dim[3]);
}

/* The first `bins` of the transform of x [batch, n, parts], as [batch, bins, 2]. */
static go_id transform(go_import *im, go_id x, int64_t bins, double sign)
{
    const go_dim *dim = go_type_of(im->graph, x)->dim, batch = dim[0];
    const int64_t n = dim[1], parts = dim[2];
    int64_t a = n > LONGEST_DIRECT ? (int64_t)sqrt((double)n) : 1;
    while (n % a)
        a--;
    if (a == 1)
        return apply_table(im, x, rotations(im, n, parts, bins, n, sign));
    /* One step of Cooley and Tukey's: b transforms of length a, a twist, and a of length b. */
    const int64_t b = n / a;
    x = GO_TRANSPOSE(im, GO_RESHAPE(im, x, batch, a, b, parts), 0, 2, 1, 3);
    x = transform(im, GO_RESHAPE(im, x, go_dim_mul(im->dims, batch, b), a, parts), a, sign);
    x = GO_RESHAPE(im, x, batch, b, a, 2);
    const go_id twist = go_convert(im, rotations(im, b, 2, a, n, sign), x);
    go_id sum = GO_NONE;
    for (int i = 0; i < 2; i++) {
        const go_id half = go_slice_of(im, x, 3, i, 1);
        sum = go_accumulate(im, sum, go_op2(im, GO_OP_MUL, half, go_index_of(im, twist, 1, i)));
    }
    x = GO_RESHAPE(im, GO_TRANSPOSE(im, sum, 0, 2, 1, 3), go_dim_mul(im->dims, batch, a), b, 2);
    x = GO_TRANSPOSE(im, GO_RESHAPE(im, transform(im, x, b, sign), batch, a, b, 2), 0, 2, 1, 3);
    return go_slice_of(im, GO_RESHAPE(im, x, batch, n, 2), 1, 0, bins);
}

static int64_t ask_length(go_import *im, int i)
{
    const int64_t length = go_ask_int(im, i);
    GO_REQUIRE(length > 0 && length <= INT32_MAX, "input %d must be from 1 to 2^31 - 1", i);
    return length;
}

static int64_t complex_parts(go_import *im, const go_type *type)
{
    const int64_t parts = go_ask_known(im, type->dim[type->rank - 1]);
    GO_REQUIRE(parts == 1 || parts == 2, "the last axis of %s must have size 1 or 2",
               go_type_text(im->dims, type).str);
    return parts;
}

/* Cuts or pads axis 1 to `length`. */
static go_id fit(go_import *im, go_id x, int64_t length)
{
    const int64_t size = go_type_of(im->graph, x)->dim[1], kept = go_min(size, length);
    return go_pad_axis(im, go_slice_of(im, x, 1, 0, kept), 1, 0, length - kept, 0);
}

/* Half of a real signal's spectrum: each bin with a mirror image counts for both. */
static go_id count_mirrors(go_import *im, go_id x, int64_t n)
{
    const go_id bin = reals_up_to(im, n / 2 + 1, 0, 2);
    const go_id first = go_op_by(im, GO_OP_EQ, bin, 0);
    const go_id alone = go_op2(im, GO_OP_OR, first, go_op_by(im, GO_OP_EQ, bin, (double)n / 2));
    return go_op2(im, GO_OP_MUL, fit(im, x, n / 2 + 1), go_mask(im, alone, go_like(im, x, 1), 2));
}

static void import_dft(go_import *im)
{
    const go_type *type = go_in_ranked(im, 0, 2, GO_MAX_RANK);
    const int rank = type->rank;
    const int64_t stated =
        im->opset < 20 ? go_attr_int(im, "axis", 1) : (go_has_in(im, 2) ? go_ask_int(im, 2) : -2);
    const int axis = go_axis(stated, rank);
    GO_REQUIRE(axis < rank - 1, "the last axis holds the parts of a number, and is not a signal");
    const bool inverse = go_attr_int(im, "inverse", 0), onesided = go_attr_int(im, "onesided", 0);
    const bool to_real = inverse && onesided;
    const int64_t size = go_ask_known(im, type->dim[axis]), parts = complex_parts(im, type);
    const int64_t n = go_has_in(im, 1) ? ask_length(im, 1) : to_real ? 2 * (size - 1) : size;
    GO_REQUIRE(n > 0, "the signal is empty");
    go_need_table(im, (double)n);
    go_id x = go_move_axis(im, go_in_wide(im, 0), axis, rank - 2);
    go_type result = *go_type_of(im->graph, x);
    x = GO_RESHAPE(im, x, go_dim_product(im, &result, 0, rank - 2), size, parts);
    result.dim[rank - 2] = onesided && !inverse ? n / 2 + 1 : n;
    result.dim[rank - 1] = to_real ? 1 : 2;
    x = fit(im, to_real ? count_mirrors(im, x, n) : x, n);
    x = transform(im, x, result.dim[rank - 2], inverse ? 1 : -1);
    x = go_slice_of(im, x, 2, 0, result.dim[rank - 1]);
    x = inverse ? go_op_by(im, GO_OP_DIV, x, (double)n) : x;
    go_out_narrow(im, 0,
                  go_move_axis(im, go_reshape(im->graph, x, result.dim, rank), rank - 2, axis));
}

/* A convolution whose filters are the windowed sines. */
static void import_stft(go_import *im)
{
    const go_type *type = go_in_ranked(im, 0, 2, 3);
    const int64_t parts = type->rank == 2 ? 1 : complex_parts(im, type);
    const go_id x = GO_RESHAPE(im, go_in_wide(im, 0), type->dim[0], type->dim[1], parts);
    const int64_t n = go_has_in(im, 3)   ? ask_length(im, 3)
                      : go_has_in(im, 2) ? go_ask_known(im, go_in_ranked(im, 2, 1, 1)->dim[0])
                                         : go_ask_known(im, type->dim[1]);
    const int64_t bins = go_attr_int(im, "onesided", 1) ? n / 2 + 1 : n;
    go_id filters = go_convert(im, rotations(im, n, parts, bins, n, -1), x);
    if (go_has_in(im, 2))
        filters =
            go_op2(im, GO_OP_MUL, filters, go_along_axis(im, go_in_vector(im, 2, n, x), 0, 4));
    filters = GO_RESHAPE(im, GO_TRANSPOSE(im, filters, 2, 3, 1, 0), 2 * bins, parts, n);
    const go_window window = { 1, 1, { n }, { ask_length(im, 1) }, { 1 } };
    const go_id in[] = { GO_TRANSPOSE(im, x, 0, 2, 1), filters };
    const go_id y = go_emit(im->graph, GO_OP_CONV, GO_ATTRS_OF(&window), in, 2);
    go_out_narrow(im, 0,
                  GO_RESHAPE(im, GO_TRANSPOSE(im, y, 0, 2, 1), type->dim[0],
                             go_type_of(im->graph, y)->dim[2], bins, 2));
}

enum { HANN, HAMMING, BLACKMAN };

static void import_window(go_import *im)
{
    static const double terms[][3] = { [HANN] = { 0.5, -0.5 },
                                       [HAMMING] = { 25.0 / 46, -21.0 / 46 },
                                       [BLACKMAN] = { 0.42, -0.5, 0.08 } };
    double weight[] = { terms[im->variant][0], terms[im->variant][1], terms[im->variant][2] };
    if (im->variant == HAMMING && im->opset >= 29) {
        weight[0] = go_attr_real(im, "alpha", 0.54F);
        weight[1] = -go_attr_real(im, "beta", 0.46F);
    }
    const int64_t size = ask_length(im, 0);
    const double period = (double)(size - !go_attr_int(im, "periodic", 1));
    const go_id places = reals_up_to(im, size, 0, 1);
    go_id sum = GO_NONE;
    for (int i = 0; i < 3; i++) {
        const go_id angle = go_op_by(im, GO_OP_MUL, places, 2 * M_PI * i / period);
        const go_id wave = go_op1(im, GO_OP_COS, angle);
        sum = go_accumulate(im, sum, go_op_by(im, GO_OP_MUL, wave, weight[i]));
    }
    go_out(im, 0, go_cast(im->graph, sum, go_attr_dtype(im, "output_datatype", GO_F32)));
}

static double mel_of(double hertz)
{
    return 2595 * log10(1 + hertz / 700);
}

/* Triangles whose corners are evenly spaced in mels, and rounded down to whole bins. */
static void import_mel_weight_matrix(go_import *im)
{
    const int64_t filters = ask_length(im, 0), n = ask_length(im, 1), bins = n / 2 + 1;
    const double rate = (double)ask_length(im, 2), lowest = mel_of(go_ask_real(im, 3));
    const double step = (mel_of(go_ask_real(im, 4)) - lowest) / (double)(filters + 2);
    go_need_table(im, (double)bins * (double)filters);
    const go_type type = { GO_F64, 2, { bins, filters } };
    double *weights = GO_NEW(im->arena, double, go_type_count(&type));
    for (int64_t filter = 0; filter < filters; filter++) {
        double corner[3];
        for (int i = 0; i < 3; i++) {
            const double hertz = 700 * (pow(10, (lowest + step * (double)(filter + i)) / 2595) - 1);
            corner[i] = floor((double)(n + 1) * hertz / rate);
        }
        for (int64_t bin = 0; bin < bins; bin++) {
            const double at = (double)bin, foot = corner[at < corner[1] ? 0 : 2];
            const bool inside = at > corner[0] && at < corner[2];
            weights[bin * filters + filter] = at == corner[1] ? 1
                                              : inside        ? (at - foot) / (corner[1] - foot)
                                                              : 0;
        }
    }
    const go_dtype dtype = go_attr_dtype(im, "output_datatype", GO_F32);
    go_out(im, 0, go_cast(im->graph, go_const(im->graph, &type, weights), dtype));
}

GO_IMPORTERS(signal) = {
    { "BlackmanWindow", import_window, BLACKMAN, .attrs = "output_datatype periodic" },
    { "DFT", import_dft, .attrs = "axis<20 inverse onesided" },
    { "HammingWindow", import_window, HAMMING,
      .attrs = "alpha>=29 beta>=29 output_datatype periodic" },
    { "HannWindow", import_window, HANN, .attrs = "output_datatype periodic" },
    { "MelWeightMatrix", import_mel_weight_matrix, .attrs = "output_datatype" },
    { "STFT", import_stft, .attrs = "onesided" },
    { NULL },
};
