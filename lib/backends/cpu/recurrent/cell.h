/* One step of a recurrence, for some items and some units. */
#ifndef GO_CPU_RECURRENT_CELL_H
#define GO_CPU_RECURRENT_CELL_H

#include "backends/cpu/runtime/grid.h"
#include "backends/cpu/simd/isa.h"
#include "graph/recurrence.h"

/* Units are taken in chunks of so many vectors. A direction's weights are packed as [chunk, gate,
 * hidden, units of a chunk], with zeros past the last unit, and aligned to a vector. */
#define GO_CPU_CHUNK_VECTORS 4

/* The most items that share one reading of the weights. */
#define GO_CPU_CELL_ROWS(registers) ((registers) >= 32 ? 6 : 3)

/* A GRU that resets its state before a product takes two passes. */
static inline int go_cpu_cell_passes(const go_recurrence *cell)
{
    return 1 + (cell->gates == GO_GRU && !cell->linear);
}

/* One direction at one time. Pointers are to the first item and unit of all. Only the given rows
 * and chunks are written, but whole rows of `seen` are read; in a second pass, of `reset_h`. */
typedef struct go_cpu_turn {
    const go_recurrence *cell;
    const go_activation *activation;
    int64_t hidden, time;
    int pass;
    go_interval rows, chunks;
    bool descends; /* It takes the last chunk first, which changes no result. */
    const float *weights, *extra;
    const int32_t *lengths;
    const float *x;
    float *y;
    int64_t x_row, y_row;
    /* These have rows of `hidden`. `seen` is h as the product takes it. Between a GRU's passes, `c`
     * holds its update gate. */
    const float *h, *seen;
    float *next_h, *c, *reset_h;
} go_cpu_turn;

typedef struct go_cpu_stepper {
    void (*step)(const go_cpu_turn *turn);
    void (*round_state)(const float *h, int64_t count, float *to); /* See go_recurrence. */
} go_cpu_stepper;

GO_ISA_DECLARE(extern const go_cpu_stepper, go_cpu_stepper);

#endif
