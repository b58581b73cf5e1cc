/* The one micro-kernel under every matmul and convolution, and the form that it reads B in. */
#ifndef GO_CPU_GEMM_MICRO_MICRO_H
#define GO_CPU_GEMM_MICRO_MICRO_H

#include "backends/cpu/gemm/micro/nest.h"
#include "backends/cpu/simd/isa.h"

#define GO_MAX_PANEL_COLUMNS (4 * GO_MAX_LANES)

/* A tile's sums fill the registers: this many vectors across at most, and this many rows down. */
#define GO_PANEL_VECTORS(registers) ((registers) >= 32 ? 4 : 2)
#define GO_TILE_ROWS(registers, vectors)                                                           \
    ((vectors) == GO_PANEL_VECTORS(registers) ? 6 : (registers) >= 32 ? 9 : 8)

/* Lanewise tiles, see go_lanewise_run(), keep this many sums for each row, and so have few rows. */
#define GO_LANEWISE_SUMS 4
#define GO_LANEWISE_ROWS(registers) ((registers) >= 32 ? 5 : 3)

/* The micro-kernels. See go_lanewise_run() for the second, and paired.h for the third. */
typedef enum go_multiplier { GO_PLAIN, GO_LANEWISE, GO_PAIRED } go_multiplier;

/* Where part `index` starts when `total` things are cut into `parts` as evenly as can be. */
static inline int64_t go_share(int64_t total, int64_t parts, int64_t index)
{
    return total / parts * index + go_min(total % parts, index);
}

/* Worked out as a number, for an address that may lie outside any object on its way. */
static inline float *go_moved(const float *base, int64_t floats)
{
    return (float *)((uintptr_t)base + (uintptr_t)floats * sizeof(float));
}

/* Memory that will soon be needed. The micro-kernel fetches it into L2 behind its arithmetic. Any
 * address will do, so these are numbers and not pointers. */
typedef struct go_span {
    uintptr_t at, end;
} go_span;

static inline go_span go_span_of(const float *base, int64_t first, int64_t count)
{
    return (go_span){ (uintptr_t)go_moved(base, first), (uintptr_t)go_moved(base, first + count) };
}

/* Earlier spans go first. The urgent ones are wanted by the end of the next strip, and the others
 * by the end of `strips_left` strips. */
enum {
    GO_AHEAD_B,
    GO_AHEAD_A,
    GO_N_URGENT,
    GO_AHEAD_RESIDUAL = GO_N_URGENT,
    GO_AHEAD_OUT,
    GO_AHEAD_IN,
    GO_N_SPANS
};

typedef struct go_ahead {
    go_span span[GO_N_SPANS];
    int64_t strips_left;
} go_ahead;

/* Rows of floats that lie `stride` apart; or none, if `at` is NULL. */
typedef struct go_rows {
    float *at;
    int64_t stride;
} go_rows;

static inline go_rows go_rows_from(go_rows rows, int64_t row, int64_t column)
{
    return (go_rows){ rows.at ? rows.at + row * rows.stride + column : NULL, rows.stride };
}

/* C = clamp(start + A * B + residual), for any number of rows and one panel of columns.
 *
 * A row of A is `taps` runs of `depth` neighbouring floats, both at least 1. Run t of row r begins
 * at a[t * a_step + r] + offset[t] + shift, so a window over an image is never copied out.
 * B is taps * depth rows of whole vectors, just enough for n_columns.
 * Only n_rows by n_columns of `start`, `residual` and `c` are touched. The first two may be absent,
 * and either may be exactly where `c` is. */
typedef struct go_strip {
    int64_t n_rows, n_columns;
    const float *const *a;
    const int64_t *offset;
    int64_t a_step, shift, taps, depth;
    const float *b;
    go_rows start, residual, c;
    float low, high;
    /* Matrices of C's size that are about to be touched, and are not among the spans ahead. Each
     * tile's part is fetched as the tile starts. */
    go_rows far[2];
} go_strip;

typedef void go_strip_runner(const go_strip *strip, go_ahead *ahead);
GO_ISA_DECLARE(go_strip_runner, go_strip_run);

/* The same for groups of `depth` channels in and out, several to a vector, which n_columns fills.
 * Column j sums over its own group of A's run, which is n_columns long. B lies a vector of columns
 * after another, and row k of a tap holds in lane j the weight from input j to output j ^ k. So
 * nothing is shuffled until the end. */
GO_ISA_DECLARE(go_strip_runner, go_lanewise_run);

/* Where the elements of B lie. Step k of `from` is row to[k] of the packed form, so that B can be
 * read in its own order and multiplied in that of A. */
typedef struct go_panel_source {
    go_nest from, to, columns;
    int64_t depth;
} go_panel_source;

/* Packs `n_columns` columns from `column` on as one panel, with zeros to fill the last vector.
 * `base` need not be aligned. */
typedef void go_panel_packer(const go_panel_source *source, const void *base, int64_t column,
                             int64_t n_columns, float *panel);
GO_ISA_DECLARE(go_panel_packer, go_panel_pack);

/* Rearranges a packed panel of `taps` x `depth` rows, one vector wide, for a lanewise strip. */
void go_panel_make_lanewise(float *panel, int64_t taps, int64_t depth, int64_t width);

/* Columns cut into panels of whole vectors, whose widths differ by one vector at most. The first is
 * as wide as any, and the wide ones are spread out, so that threads get equal shares. */
typedef struct go_panels {
    int64_t columns, lanes, vectors, count;
} go_panels;

static inline go_panels go_panels_of(int64_t columns, int64_t lanes, int64_t most_vectors)
{
    const int64_t vectors = go_ceil_div(columns, lanes);
    return (go_panels){ columns, lanes, vectors, go_ceil_div(vectors, most_vectors) };
}

/* For index `count`, the columns rounded up to whole vectors. */
static inline int64_t go_panel_start(const go_panels *panels, int64_t index)
{
    return go_ceil_div(panels->vectors * index, panels->count) * panels->lanes;
}

#endif
