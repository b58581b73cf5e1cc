#include "backends/cpu/program/strided.h"

#include "backends/cpu/simd/vec_halves.h"
#include "backends/cpu/simd/vec_shuffle.h"

enum {
    BYTE_SIDE = 16, /* Of the squares that bytes are transposed in. */
    LINE_FLOATS = GO_CACHE_LINE_BYTES / sizeof(float),
    WORD_BYTES = 8,
    STAGED_BYTES = 4096
};

static void copy_rows(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                      int64_t n_columns)
{
    const go_cpu_block a = *from, b = *to;
    const int64_t tail = n_columns & (VEC_LANES - 1), whole = n_columns - tail;
    for (int64_t row = 0; row < n_rows; row++) {
        const float *in = (const float *)a.at + row * a.row_stride;
        float *out = (float *)b.at + row * b.row_stride;
        for (int64_t i = 0; i < whole; i += VEC_LANES)
            vec_store(out + i, vec_load(in + i));
        if (tail)
            vec_store_part(out + whole, vec_load_part(in + whole, tail), tail);
    }
}

static void fill_rows(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                      int64_t n_columns)
{
    const go_cpu_block a = *from, b = *to;
    const int64_t tail = n_columns & (VEC_LANES - 1), whole = n_columns - tail;
    for (int64_t row = 0; row < n_rows; row++) {
        float value;
        memcpy(&value, (const float *)a.at + row * a.row_stride, sizeof value);
        const vec v = vec_splat(value);
        float *out = (float *)b.at + row * b.row_stride;
        for (int64_t i = 0; i < whole; i += VEC_LANES)
            vec_store(out + i, v);
        if (tail)
            vec_store_part(out + whole, v, tail);
    }
}

/* Each row of `out` gets `n_stored` floats. */
VEC_INLINE void transpose_tile(float *out, int64_t out_stride, const float *in, int64_t in_stride,
                               int64_t n_rows, int64_t n_columns, int64_t n_stored)
{
    vec v[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        v[i] = i < n_columns ? vec_load_part(in + i * in_stride, n_rows) : vec_zero();
    vec_transpose(v);
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        if (i < n_rows)
            vec_store_part(out + i * out_stride, v[i], n_stored);
}

VEC_INLINE void transpose_part(float *out, int64_t out_stride, const float *in, int64_t in_stride,
                               int64_t n_rows, int64_t n_columns)
{
    for (int64_t row = 0; row < n_rows; row += VEC_LANES)
        for (int64_t column = 0; column < n_columns; column += VEC_LANES) {
            float *to = out + row * out_stride + column;
            const float *from = in + column * in_stride + row;
            const int64_t width = go_min(n_columns - column, VEC_LANES);
            if (row + VEC_LANES <= n_rows && width == VEC_LANES)
                transpose_tile(to, out_stride, from, in_stride, VEC_LANES, VEC_LANES, VEC_LANES);
            else
                transpose_tile(to, out_stride, from, in_stride, go_min(n_rows - row, VEC_LANES),
                               width, width);
        }
}

/* The rows of `out` are contiguous, and the columns of `in`. It goes by squares of whole cache
 * lines, since lines that lie a power of two apart do not stay in a cache. */
static void transpose(float *out, int64_t out_stride, const float *in, int64_t in_stride,
                      int64_t n_rows, int64_t n_columns)
{
    int64_t row = 0;
    /* Narrow rows with no gaps, such as an image's colours: each store runs on into the next. */
    if (n_columns < VEC_LANES && out_stride == n_columns)
        for (; row + 2L * VEC_LANES <= n_rows; row += VEC_LANES)
            transpose_tile(out + row * out_stride, out_stride, in + row, in_stride, VEC_LANES,
                           n_columns, VEC_LANES);
    for (; row < n_rows; row += LINE_FLOATS)
        for (int64_t column = 0; column < n_columns; column += LINE_FLOATS)
            transpose_part(out + row * out_stride + column, out_stride,
                           in + column * in_stride + row, in_stride,
                           go_min(n_rows - row, LINE_FLOATS),
                           go_min(n_columns - column, LINE_FLOATS));
}

/* Row r of the result lies at r % BYTE_SIDE vectors and r / BYTE_SIDE sides. */
static void transpose_squares(uint8_t *squares, const uint8_t *in, int64_t in_stride,
                              int64_t n_rows, int64_t n_columns)
{
    ivec v[2][BYTE_SIDE];
    VEC_UNROLL
    for (int i = 0; i < BYTE_SIDE; i++)
        v[0][i] = i < n_columns ? ivec_load_part(in + i * in_stride, n_rows) : ivec_splat(0);
    VEC_UNROLL
    for (int round = 0; round < 4; round++) {
        const ivec *was = v[round % 2];
        VEC_UNROLL
        for (int i = 0; i < BYTE_SIDE; i++)
            v[!(round % 2)][i] = ivec_zip_bytes(was[i / 2], was[(i + BYTE_SIDE) / 2], i % 2);
    }
    VEC_UNROLL
    for (int i = 0; i < BYTE_SIDE; i++)
        ivec_store(squares + i * VEC_BYTES, v[0][i]);
}

/* One row of several squares. Its last store may be a whole side if it `runs_on`. */
VEC_INLINE void store_sides(uint8_t *to, const uint8_t *from, int64_t width, bool runs_on)
{
    for (; width > BYTE_SIDE; width -= BYTE_SIDE, to += BYTE_SIDE, from += BYTE_SIDE * VEC_BYTES)
        memcpy(to, from, BYTE_SIDE);
    if (width == BYTE_SIDE || runs_on)
        memcpy(to, from, BYTE_SIDE);
    else
        memcpy(to, from, (size_t)width);
}

/* As transpose(), for bytes. A cache line of `out` is written at once, since rows that lie a power
 * of two apart do not stay in L1. */
static void transpose_bytes(uint8_t *out, int64_t out_stride, const uint8_t *in, int64_t in_stride,
                            int64_t n_rows, int64_t n_columns)
{
    _Alignas(vec) uint8_t squares[GO_CACHE_LINE_BYTES * VEC_BYTES];
    const int64_t running_on =
        n_columns < BYTE_SIDE && out_stride == n_columns ? n_rows - BYTE_SIDE / n_columns : 0;
    for (int64_t row = 0; row < n_rows; row += VEC_BYTES)
        for (int64_t column = 0; column < n_columns; column += GO_CACHE_LINE_BYTES) {
            const int64_t height = go_min(n_rows - row, VEC_BYTES);
            const int64_t width = go_min(n_columns - column, GO_CACHE_LINE_BYTES);
            for (int64_t i = 0; i < width; i += BYTE_SIDE)
                transpose_squares(squares + i * VEC_BYTES, in + (column + i) * in_stride + row,
                                  in_stride, height, go_min(width - i, BYTE_SIDE));
            uint8_t *to = out + row * out_stride + column;
            for (int64_t first = 0; first < height; first += BYTE_SIDE) {
                const uint8_t *from = squares + first;
                const int64_t count = go_min(height - first, BYTE_SIDE);
                if (row + first + BYTE_SIDE <= running_on) {
                    VEC_UNROLL
                    for (int r = 0; r < BYTE_SIDE; r++, to += out_stride)
                        memcpy(to, from + r * VEC_BYTES, BYTE_SIDE);
                    continue;
                }
                for (int64_t r = 0; r < count; r++, to += out_stride)
                    store_sides(to, from + r * VEC_BYTES, width, row + first + r < running_on);
            }
        }
}

VEC_INLINE void copy_items(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns,
                           int64_t item_bytes)
{
    for (int64_t row = 0; row < n_rows; row++) {
        char *out = (char *)to.at + row * to.row_stride * item_bytes;
        const char *in = (const char *)from.at + row * from.row_stride * item_bytes;
        if (to.column_stride == 1 && from.column_stride == 1)
            memcpy(out, in, (size_t)(n_columns * item_bytes));
        else
            for (int64_t i = 0; i < n_columns; i++)
                memcpy(out + i * to.column_stride * item_bytes,
                       in + i * from.column_stride * item_bytes, (size_t)item_bytes);
    }
}

static go_cpu_block turned(const go_cpu_block *block)
{
    return (go_cpu_block){ block->at, block->column_stride, block->row_stride };
}

static void copy(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                 int64_t n_columns, size_t item_bytes)
{
    if (n_rows > 1 && (n_columns == 1 || (to->row_stride == 1 && to->column_stride > 1))) {
        const go_cpu_block turned_to = turned(to), turned_from = turned(from);
        copy(&turned_to, &turned_from, n_columns, n_rows, item_bytes);
        return;
    }
    const bool in_vectors = item_bytes == sizeof(float) && to->column_stride == 1;
    if (in_vectors && from->column_stride == 1)
        copy_rows(to, from, n_rows, n_columns);
    else if (in_vectors && from->column_stride == 0)
        fill_rows(to, from, n_rows, n_columns);
    else if (in_vectors && from->row_stride == 1 && n_rows > 2 && n_columns > 2)
        transpose(to->at, to->row_stride, from->at, from->column_stride, n_rows, n_columns);
    else if (item_bytes == 1 && to->column_stride == 1 && from->column_stride != 1 &&
             from->row_stride == 1 && n_rows >= BYTE_SIDE / 2 && n_columns > 2)
        transpose_bytes(to->at, to->row_stride, from->at, from->column_stride, n_rows, n_columns);
    else if (item_bytes == 1)
        copy_items(*to, *from, n_rows, n_columns, 1);
    else if (item_bytes == 2)
        copy_items(*to, *from, n_rows, n_columns, 2);
    else if (item_bytes == 4)
        copy_items(*to, *from, n_rows, n_columns, 4);
    else
        copy_items(*to, *from, n_rows, n_columns, 8);
}

#define CONVERT(to_type, from_type)                                                                \
    for (int64_t row = 0; row < n_rows; row++)                                                     \
        for (int64_t i = 0; i < n_columns; i++)                                                    \
    ((to_type *)b.at)[row * b.row_stride + i * b.column_stride] =                                  \
        (to_type)((const from_type *)a.at)[row * a.row_stride + i * a.column_stride]

#define INTEGER_TYPES(X)                                                                           \
    X(GO_U16, uint16_t)                                                                            \
    X(GO_I16, int16_t) X(GO_U32, uint32_t) X(GO_I32, int32_t) X(GO_U64, uint64_t) X(GO_I64, int64_t)

/* Masks, images and quantised values are large enough to deserve vectors. */
static void bytes_to_floats(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns,
                            go_dtype dtype)
{
    const int sign = dtype == GO_I8 ? 0x80 : 0;
    const int64_t tail = n_columns & (VEC_LANES - 1), whole = n_columns - tail;
    for (int64_t row = 0; row < n_rows; row++) {
        const uint8_t *in = (const uint8_t *)from.at + row * from.row_stride;
        float *out = (float *)to.at + row * to.row_stride;
        if (from.column_stride != 1 || to.column_stride != 1) {
            for (int64_t i = 0; i < n_columns; i++)
                out[i * to.column_stride] = (float)((in[i * from.column_stride] ^ sign) - sign);
            continue;
        }
        for (int64_t i = 0; i < whole; i += VEC_LANES)
            vec_store(out + i, vec_of_whole((ivec_load_bytes(in + i, VEC_LANES) ^ sign) - sign));
        if (tail)
            vec_store_part(out + whole,
                           vec_of_whole((ivec_load_bytes(in + whole, tail) ^ sign) - sign), tail);
    }
}

/* So are the sums of integer products. The columns are neighbours on both sides. */
static void sums_to_floats(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns)
{
    const int64_t tail = n_columns & (VEC_LANES - 1), whole = n_columns - tail;
    for (int64_t row = 0; row < n_rows; row++) {
        const int32_t *in = (const int32_t *)from.at + row * from.row_stride;
        float *out = (float *)to.at + row * to.row_stride;
        for (int64_t i = 0; i < whole; i += VEC_LANES)
            vec_store(out + i, vec_of_whole(ivec_load(in + i)));
        if (tail)
            vec_store_part(out + whole,
                           vec_of_whole(ivec_load_part(in + whole, tail * (int64_t)sizeof *in)),
                           tail);
    }
}

static void halves_to_floats(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns,
                             go_dtype dtype)
{
    for (int64_t row = 0; row < n_rows; row++)
        for (int64_t first = 0; first < n_columns; first += VEC_LANES) {
            const uint16_t *in =
                (const uint16_t *)from.at + row * from.row_stride + first * from.column_stride;
            float *out = (float *)to.at + row * to.row_stride + first * to.column_stride;
            const int64_t count = go_min(n_columns - first, VEC_LANES);
            const bool whole = count == VEC_LANES && from.column_stride == 1;
            uint16_t some[VEC_LANES] = { 0 };
            for (int64_t i = 0; i < count && !whole; i++)
                some[i] = in[i * from.column_stride];
            in = whole ? in : some;
            const vec floats = dtype == GO_F16 ? vec_load_f16(in) : vec_load_bf16(in);
            if (to.column_stride == 1)
                vec_store_part(out, floats, count);
            for (int64_t i = 0; i < count && to.column_stride != 1; i++)
                out[i * to.column_stride] = floats[i];
        }
}

static void floats_to_bytes(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns)
{
    const int64_t tail = n_columns & (VEC_LANES - 1), whole = n_columns - tail;
    for (int64_t row = 0; row < n_rows; row++) {
        const float *in = (const float *)from.at + row * from.row_stride;
        uint8_t *out = (uint8_t *)to.at + row * to.row_stride;
        if (from.column_stride != 1 || to.column_stride != 1) {
            for (int64_t i = 0; i < n_columns; i++)
                out[i * to.column_stride] = (uint8_t)(int)in[i * from.column_stride];
            continue;
        }
        int64_t i = 0;
        for (; i + 2L * VEC_LANES <= whole; i += 2L * VEC_LANES)
            ivec_store_two_bytes(out + i, vec_nearest_whole(vec_load(in + i)),
                                 vec_nearest_whole(vec_load(in + i + VEC_LANES)), 0);
        if (i < whole)
            ivec_store_bytes(out + i, vec_nearest_whole(vec_load(in + i)), VEC_LANES);
        if (tail)
            ivec_store_bytes(out + whole, vec_nearest_whole(vec_load_part(in + whole, tail)), tail);
    }
}

/* Bytes whose rows are neighbours are transposed by themselves, a piece at a time. */
static void convert_bytes(bool loads, go_cpu_block floats, go_cpu_block bytes, int64_t n_rows,
                          int64_t n_columns, go_dtype dtype)
{
    _Alignas(vec) uint8_t staged[STAGED_BYTES];
    const bool turns = bytes.row_stride == 1 && bytes.column_stride != 1 && n_rows > 2 &&
                       floats.column_stride == 1;
    const int64_t height = turns ? go_min(n_rows, VEC_BYTES) : n_rows;
    const int64_t width = turns ? STAGED_BYTES / height & -VEC_BYTES : n_columns;
    for (int64_t row = 0; row < n_rows; row += height)
        for (int64_t column = 0; column < n_columns; column += width) {
            const int64_t rows = go_min(n_rows - row, height),
                          columns = go_min(n_columns - column, width);
            go_cpu_block near = floats, far = bytes;
            near.at = (float *)floats.at + (row * floats.row_stride + column);
            far.at = (uint8_t *)bytes.at + (row + column * bytes.column_stride);
            const go_cpu_block between = turns ? (go_cpu_block){ staged, columns, 1 } : far;
            if (turns && loads)
                copy(&between, &far, rows, columns, 1);
            if (loads)
                bytes_to_floats(near, between, rows, columns, dtype);
            else
                floats_to_bytes(between, near, rows, columns);
            if (turns && !loads)
                copy(&far, &between, rows, columns, 1);
        }
}

static void floats_to_halves(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns,
                             go_dtype dtype)
{
    for (int64_t row = 0; row < n_rows; row++)
        for (int64_t first = 0; first < n_columns; first += VEC_LANES) {
            const float *in =
                (const float *)from.at + row * from.row_stride + first * from.column_stride;
            uint16_t *out = (uint16_t *)to.at + row * to.row_stride + first * to.column_stride;
            const int64_t count = go_min(n_columns - first, VEC_LANES);
            vec floats = vec_load_part(in, from.column_stride == 1 ? count : 1);
            for (int64_t i = 1; i < count && from.column_stride != 1; i++)
                floats[i] = in[i * from.column_stride];
            const ivec bits = dtype == GO_F16 ? vec_f16_bits(floats) : (ivec)floats >> 16;
            if (count == VEC_LANES && to.column_stride == 1)
                ivec_store_shorts(out, bits);
            else
                for (int64_t i = 0; i < count; i++)
                    out[i * to.column_stride] = (uint16_t)bits[i];
        }
}

static void to_floats(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                      int64_t n_columns, go_dtype dtype)
{
    const go_cpu_block a = *from, b = *to;
    if (dtype == GO_I32 && a.column_stride == 1 && b.column_stride == 1) {
        sums_to_floats(b, a, n_rows, n_columns);
        return;
    }
    switch (dtype) {
#define FROM_INTEGER(name, type)                                                                   \
    case name:                                                                                     \
        CONVERT(float, type);                                                                      \
        break;
        INTEGER_TYPES(FROM_INTEGER)
    case GO_F32:
        copy(to, from, n_rows, n_columns, sizeof(float));
        break;
    case GO_F16:
    case GO_BF16:
        halves_to_floats(b, a, n_rows, n_columns, dtype);
        break;
    default:
        convert_bytes(true, b, a, n_rows, n_columns, dtype);
    }
}

/* A program's integers are in range, and its halves are rounded. */
static void from_floats(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                        int64_t n_columns, go_dtype dtype)
{
    const go_cpu_block a = *from, b = *to;
    switch (dtype) {
#define TO_INTEGER(name, type)                                                                     \
    case name:                                                                                     \
        CONVERT(type, float);                                                                      \
        break;
        INTEGER_TYPES(TO_INTEGER)
    case GO_F32:
        copy(to, from, n_rows, n_columns, sizeof(float));
        break;
    case GO_F16:
    case GO_BF16:
        floats_to_halves(b, a, n_rows, n_columns, dtype);
        break;
    default:
        convert_bytes(false, a, b, n_rows, n_columns, dtype);
    }
}

/* Too few for a call to pay. */
VEC_INLINE void copy_few(uint8_t *to, const uint8_t *from, int64_t count)
{
    for (; count >= WORD_BYTES; count -= WORD_BYTES, to += WORD_BYTES, from += WORD_BYTES) {
        memcpy(to, from, WORD_BYTES);
        __asm__("" : "+r"(count));
    }
    for (; count > 0; count--) {
        *to++ = *from++;
        __asm__("" : "+r"(count));
    }
}

/* Rows of less than a vector, which are looked up together. */
static void translate_ends(go_cpu_block to, go_cpu_block from, int64_t n_rows, int64_t n_columns,
                           const uint8_t *table)
{
    _Alignas(vec) uint8_t staged[STAGED_BYTES];
    for (int64_t row = 0; row < n_rows; row += STAGED_BYTES / VEC_BYTES) {
        const int64_t rows = go_min(n_rows - row, STAGED_BYTES / VEC_BYTES);
        ivec_store(staged + (rows * n_columns & -VEC_BYTES), ivec_splat(0));
        for (int64_t i = 0; i < rows; i++)
            copy_few(staged + i * n_columns, (uint8_t *)from.at + (row + i) * from.row_stride,
                     n_columns);
        for (int64_t i = 0; i < rows * n_columns; i += VEC_BYTES)
            ivec_store(staged + i, ivec_look_up(table, ivec_load(staged + i)));
        for (int64_t i = 0; i < rows; i++)
            copy_few((uint8_t *)to.at + (row + i) * to.row_stride, staged + i * n_columns,
                     n_columns);
    }
}

static void translate(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                      int64_t n_columns, const uint8_t *table)
{
    const go_cpu_block a = *from, b = *to;
    if (a.row_stride == n_columns && b.row_stride == n_columns) {
        n_columns *= n_rows;
        n_rows = 1;
    }
    const int64_t tail = n_columns & (VEC_BYTES - 1), whole = n_columns - tail;
    const bool has_masks = VEC_LANES == GO_MAX_LANES;
    for (int64_t row = 0; row < n_rows; row++) {
        const uint8_t *in = (const uint8_t *)a.at + row * a.row_stride;
        uint8_t *out = (uint8_t *)b.at + row * b.row_stride;
        for (int64_t i = 0; i < whole; i += VEC_BYTES)
            ivec_store(out + i, ivec_look_up(table, ivec_load(in + i)));
        if (tail && has_masks)
            ivec_store_part(out + whole, ivec_look_up(table, ivec_load_part(in + whole, tail)),
                            tail);
    }
    if (tail && !has_masks)
        translate_ends((go_cpu_block){ (uint8_t *)b.at + whole, b.row_stride },
                       (go_cpu_block){ (uint8_t *)a.at + whole, a.row_stride }, n_rows, tail,
                       table);
}

const go_cpu_mover GO_ISA_NAME(go_cpu_mover) = { copy, to_floats, from_floats, translate };
