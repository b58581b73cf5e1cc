/* B as panels: a few vectors of columns, with the rows of each one after another. */
#ifndef GO_CPU_GEMM_MICRO_PACK_H
#define GO_CPU_GEMM_MICRO_PACK_H

#include "backends/cpu/cost/price.h"
#include "backends/cpu/gemm/micro/nest.h"
#include "backends/cpu/runtime/grid.h"
#include "backends/cpu/simd/isa.h"

#define GO_MAX_PANEL_COLUMNS (4 * GO_MAX_LANES)

/* Columns cut into panels of whole vectors, whose widths differ by one vector at most. The first is
 * as wide as any. */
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
    return (panels->vectors - go_cut(panels->vectors, panels->count, panels->count - index)) *
           panels->lanes;
}

static inline int64_t go_panel_width(const go_panels *panels, int64_t index)
{
    return go_panel_start(panels, index + 1) - go_panel_start(panels, index);
}

enum { GO_TURN_STEPS = 8 };

typedef enum go_zeros { GO_ONE_ZERO, GO_COLUMN_ZEROS, GO_BLOCK_ZEROS } go_zeros;

/* How a product with sums in floats has its operands: B is a constant, and the sum is blocks, in
 * each of which a row of A has one scale, and a column of B one scale and one zero point. */
typedef struct go_coding {
    int bits;      /* Of an element of B: 4, 8, 16 or 32; or 0, if the product is not like that. */
    int64_t block; /* All of the sum, or whole turns of GO_TURN_STEPS. The last may be short. */
    go_zeros zeros;
    bool half_scales;
} go_coding;

/* Elements by their step of the sum and their column. `base` is NULL if there are none. */
typedef struct go_matrix {
    const void *base;
    go_nest steps, across;
} go_matrix;

typedef struct go_coded_b {
    go_coding coding;
    go_dtype held; /* The elements' type in a strip, unless they are rounded. */
    go_matrix values, zeros, scales;
} go_coded_b;

/* Where the elements of B lie. Step i of `from` is row to[i] of the packed form, so that B can be
 * read in its own order and multiplied in that of A. */
typedef struct go_panel_source {
    go_nest from, to, columns;
    int64_t k;   /* Its rows... */
    int64_t run; /* ...and how many of them meet one run of A. */
    go_dtype dtype;
    int lanes;       /* Of the micro-kernel that it is packed for. */
    int64_t skipped; /* Steps before those `k`, which are left out. Only where `to` is in order. */
    const go_coded_b *coded; /* The same with its parameters, for a shape that has a coding. */
} go_panel_source;

/* Packs `n_columns` columns from `column` on as one panel, with zeros to fill the last vector. B
 * starts `offset` elements past `base`, which need not be aligned. */
typedef void go_panel_packer(const go_panel_source *source, const void *base, int64_t offset,
                             int64_t column, int64_t n_columns, void *panel);

/* For floats, as they are. */
GO_ISA_DECLARE(go_panel_packer, go_panel_pack);

/* Adds the terms of packing all these panels, `times` over. */
void go_count_panel_pack(go_cpu_work *work, const go_panel_source *source, const go_panels *panels,
                         double times);

#endif
