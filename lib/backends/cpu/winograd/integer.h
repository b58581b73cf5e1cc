/* 3x3 convolution of bytes by Winograd's algorithm, with the very sums of the direct one.
 *
 * A thread transforms a block of tiles into its scratch. Then it takes each panel in passes of a
 * few channels, whose sums points.h can always recover, so nothing needs a guard. The weights stay
 * bytes, an eighth of what their points would take: each row of points is made just before it is
 * multiplied. */
#ifndef GO_CPU_WINOGRAD_INTEGER_H
#define GO_CPU_WINOGRAD_INTEGER_H

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/runtime/partition.h"
#include "backends/cpu/winograd/points.h"

typedef struct go_integer_shape {
    go_product product;
    go_gemm gemm; /* Of the weights, which are packed as `widened_bytes` packs them. */
    int64_t tiles, mr;
    int64_t vector_bytes, channel_vectors, passes;
    bool fused;
} go_integer_shape;

/* False unless the algorithm can run the stage. */
bool go_integer_shape_of(const go_stage *stage, go_features features, go_integer_shape *shape);

/* The rows are tiles, and the columns are panels. */
go_cpu_space go_integer_space_of(const go_integer_shape *shape);

/* What a thread holds for a block, in bytes. */
typedef struct go_integer_room {
    int64_t input_point, weight_point; /* Of one point, in one pass. */
    int64_t inputs, weights, products, sums;
} go_integer_room;

go_integer_room go_integer_room_for(const go_integer_shape *shape, int64_t block_tiles);

const void *go_integer_winograd_prepare(go_cpu_setup *setup, const go_kernel *kernel);
void go_integer_winograd_run(const void *argument, const go_cpu_worker *caller);

#endif
