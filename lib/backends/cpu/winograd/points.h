/* The steps of F(4x4, 3x3) in whole numbers, at the points 0, +-1, +-2 and infinity.
 *
 * Both transforms are left unscaled, so they fit 16 bits. Their products are summed modulo 2^32,
 * and the output transform makes up to 576 = 9 * 2^6 times the true sum. Nine has an inverse, so
 * that sum is known modulo 2^26, which is all of it while it is under 2^25 in size. */
#ifndef GO_CPU_WINOGRAD_POINTS_H
#define GO_CPU_WINOGRAD_POINTS_H

#include "backends/cpu/gemm/micro/micro.h"

enum {
    GO_WHOLE_SIZE = 4,
    GO_WHOLE_SIDE = GO_WHOLE_SIZE + 2,
    GO_WHOLE_POINTS = GO_WHOLE_SIDE * GO_WHOLE_SIDE,
    GO_WHOLE_VECTORS = 2,    /* Across a panel. */
    GO_WHOLE_CHANNELS = 224, /* The most in one sum; half as many if weights have zero points. */
};

_Static_assert(9L * GO_WHOLE_CHANNELS * INT8_MIN * INT8_MIN < 1L << 25,
               "no sum of signed bytes may be too large to recover");

/* A block's tiles, in groups that are multiplied together. The first `n_tall` have one more. */
typedef struct go_tile_groups {
    int64_t count, tiles, n_tall;
} go_tile_groups;

/* The most tiles in a group, on a machine with so many vector registers. */
#define GO_WHOLE_ROWS(registers) ((registers) >= 32 ? 12 : 6)

static inline int64_t go_group_tiles(go_tile_groups groups, int64_t group)
{
    return groups.tiles + (group < groups.n_tall);
}

/* One row of points, for a block and a panel.
 *
 * inputs    For each point, group and vector of channels: a vector for each tile.
 * weights   For each point and pair of channels: GO_WHOLE_VECTORS vectors.
 * products  For each tile, and each of all its points: as many. */
typedef struct go_point_row {
    go_tile_groups groups;
    int64_t pairs;
    const char *inputs, *weights;
    int64_t input_bytes, weight_bytes; /* From one point to the next. */
    char *products;
    bool fused; /* The machine has go_dot_shorts_fused(). */
} go_point_row;

typedef struct go_whole_steps {
    /* From `channels` of a tile's pixels, from `first` on, to vectors that lie `vector_bytes` apart
     * and points that lie `point_bytes` apart. It takes each byte, xor `flip`, less 128. */
    void (*input)(const void *const *pixel, int64_t first, int64_t channels, uint8_t flip,
                  char *inputs, int64_t vector_bytes, int64_t point_bytes);
    /* Makes one row of points from `pairs` steps of each tap of a panel of `vectors`, as
     * go_pack_byte_pairs() leaves it. `zeros` is one more such step, and is taken off each. */
    void (*weights)(int64_t row, const char *bytes, const int8_t *zeros, int64_t tap_bytes,
                    int64_t pairs, int64_t vectors, char *weights, int64_t point_bytes);
    void (*multiply)(const go_point_row *row, go_ahead *ahead);
    /* From a tile's products to the sums of its 4 x 4 pixels, each of `vectors`, in lines that lie
     * `line_bytes` apart. They may be added to what is there. */
    void (*output)(const char *products, int64_t vectors, bool adds, char *sums,
                   int64_t line_bytes);
} go_whole_steps;

GO_ISA_DECLARE(extern const go_whole_steps, go_whole_steps_4);

#endif
