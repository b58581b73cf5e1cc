/* What becomes of an integer contraction's sums, in one pass: its zero points and scales, and as
 * much of its epilogue as has this form. Any part may be missing.
 *
 *     t = settle(float(sum + whole_bias) * scale + bias)
 *     t = settle((t * factor + (residual - zero) * residual_scale + addend) / divisor)
 *
 * To settle is to clamp, to round, and to add a zero point. So the first line is a convolution with
 * its bias, ReLU and quantiser, and the second is a quantised residual sum. Where the rest
 * of the epilogue makes a byte of nothing but the byte `t`, that is looked up in a table. */
#ifndef GO_CPU_PROGRAM_REQUANTISE_H
#define GO_CPU_PROGRAM_REQUANTISE_H

#include "backends/cpu/program/program.h"

#define GO_REQUANTISE_COLUMNS (4 * GO_MAX_LANES)

/* A number for each column: the elements of an operand, or where that is -1 always `value`. */
typedef struct go_by_column {
    int operand;
    int64_t stride;
    float value;
} go_by_column;

/* A map that goes into the scale and the bias. */
typedef struct go_column_step {
    go_op op;
    go_by_column by;
} go_column_step;

typedef struct go_settling {
    float low, high, zero;
    bool rounds;
} go_settling;

typedef struct go_requantiser {
    const go_stage *stage;
    go_by_column whole_bias, b_zero;
    int n_steps;
    go_column_step step[8];
    go_settling first, second;
    bool goes_on; /* To the second line. */
    float factor, addend, divisor;
    int residual; /* An operand of bytes or floats, or -1. */
    int64_t residual_stride;
    float residual_zero, residual_scale;
    int last;        /* The instruction that this computes. */
    bool translates; /* From `last` to the result. */
    const uint8_t *table;
    /* Nothing is left for a program, and `out` has neighbouring columns. */
    bool complete;
    int64_t out_stride;
} go_requantiser;

/* False unless the stage is a contraction of bytes whose first operand has one zero point and
 * scale, whose second has one for each column, and whose program can be run. */
bool go_requantiser_of(const go_stage *stage, uint32_t column_axes, go_requantiser *requantiser);

/* Calls go_cpu_use_plain() for all that it reads, zero points and scales included, and makes the
 * table. */
void go_requantiser_prepare(go_cpu_setup *setup, go_requantiser *requantiser);

/* Adds the terms for so many vectors of sums. */
void go_count_requantising(go_cpu_work *work, const go_requantiser *requantiser, int lanes,
                           double vectors);

/* The byte that stands for 0 in a contraction's first operand. */
static inline uint8_t go_zero_byte(const go_stage *stage, const go_cpu_worker *worker)
{
    const go_operand *zero = &stage->operand[stage->operand[0].zero];
    return stage->operand[0].zero
               ? ((const uint8_t *)worker->base[zero->buffer])[zero->access.offset]
               : 0;
}

/* A requantiser for some rows, and up to four vectors of columns, in one run. */
typedef struct go_requantising {
    /* The true sum is sum + offset - b_zero * row_sum, for weights that are made signed. A kernel
     * adds to `offset` what the first operand's zero point calls for. */
    _Alignas(GO_CACHE_LINE_BYTES) uint32_t offset[GO_REQUANTISE_COLUMNS];
    uint32_t b_zero[GO_REQUANTISE_COLUMNS];
    float scale[GO_REQUANTISE_COLUMNS], bias[GO_REQUANTISE_COLUMNS];
    const go_requantiser *form;
    int64_t n_columns;
    const char *residual;
    char *out;
    int64_t out_stride;
    go_dtype out_dtype;
} go_requantising;

/* Sets it for the tile, whose `in` means nothing. Its `out` is needed unless the form is complete,
 * and takes floats. */
typedef void go_requantise_starter(go_requantising *r, const go_requantiser *form,
                                   const go_cpu_tile *tile, const go_cpu_worker *worker);

/* Finishes `n_rows` rows from `row` of the tile on. Each has whole vectors in `sums`, with no gap.
 * `row_sums` may be NULL where no column has a zero point. */
typedef void go_requantise_runner(const go_requantising *r, int64_t row, int64_t n_rows,
                                  const uint32_t *sums, const uint32_t *row_sums);

GO_ISA_DECLARE(go_requantise_starter, go_requantise_start);
GO_ISA_DECLARE(go_requantise_runner, go_requantise);

#endif
