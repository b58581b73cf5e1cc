/* The guard on the inputs of a Winograd tile. */
#ifndef GO_CPU_WINOGRAD_GUARD_H
#define GO_CPU_WINOGRAD_GUARD_H

#include "backends/cpu/gemm/micro/guard.h"

/* Along one axis of a tile, output i reads `kernel` pixels from i * stride on. Pixels lie `step`
 * floats apart. Those from `first` up to `end` are the tile's inputs, and any others are zeros. */
typedef struct go_tile_axis {
    int64_t outputs, stride, kernel, step, first, end;
} go_tile_axis;

typedef struct go_guarded_tile {
    const float *at; /* Pixel (0, 0), whose channels lie side by side. */
    int64_t channels;
    go_tile_axis down, across;
    float energy; /* The sum of the inputs' squares, each scaled by its channel's size. */
} go_guarded_tile;

/* Whether Winograd's algorithm may make this tile. The guard is trusted. */
typedef bool go_tile_judge(const go_guard *guard, const go_guarded_tile *tile);
GO_ISA_DECLARE(go_tile_judge, go_guard_passes);

#endif
