/* Copying a block of rows and columns between any two strided forms. */
#ifndef GO_CPU_PROGRAM_STRIDED_H
#define GO_CPU_PROGRAM_STRIDED_H

#include "backends/cpu/runtime/family.h"

/* Strides are in elements. */
typedef struct go_cpu_block {
    void *at;
    int64_t row_stride, column_stride;
} go_cpu_block;

/* Each byte becomes its entry in a table of 256. Columns are neighbours, and the blocks may be the
 * same. */
typedef void go_cpu_translator(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                               int64_t n_columns, const uint8_t *table);

typedef struct go_cpu_mover {
    /* Elements of 1, 2, 4 or 8 bytes, bit for bit. The blocks do not overlap. */
    void (*copy)(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                 int64_t n_columns, size_t item_bytes);
    /* Between floats and another type, as the cast primitive converts. */
    void (*to_floats)(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                      int64_t n_columns, go_dtype dtype);
    void (*from_floats)(const go_cpu_block *to, const go_cpu_block *from, int64_t n_rows,
                        int64_t n_columns, go_dtype dtype);
    go_cpu_translator *translate;
} go_cpu_mover;

GO_ISA_DECLARE(extern const go_cpu_mover, go_cpu_mover);

/* Adds the terms of copying `count` elements in blocks `n_columns` wide, between a dense block and
 * one with these strides. */
void go_cpu_count_move(go_cpu_work *work, int lanes, go_dtype dtype, double count,
                       int64_t n_columns, int64_t row_stride, int64_t column_stride);

/* Adds the terms of translating `count` bytes in rows of `n_columns`. */
void go_cpu_count_translation(go_cpu_work *work, int lanes, double count, int64_t n_columns);

/* The elements from number `index` of one axis of an access that lie one stride apart. */
typedef struct go_cpu_run {
    int64_t offset, stride, length;
} go_cpu_run;

static inline go_cpu_run go_cpu_run_at(const go_access *access, int axis, int64_t index)
{
    const int first = access->first[axis], last = access->first[axis + 1] - 1;
    if (last < first)
        return (go_cpu_run){ 0, 0, INT64_MAX };
    const go_factor *factor = access->factor;
    go_cpu_run run = { 0, factor[last].stride, INT64_MAX };
    for (int i = last; i > first; i--) {
        const int64_t digit = index % factor[i].size;
        if (i == last)
            run.length = factor[i].size - digit;
        run.offset += digit * factor[i].stride;
        index /= factor[i].size;
    }
    run.offset += index * factor[first].stride;
    return run;
}

#endif
