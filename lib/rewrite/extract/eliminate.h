/* Minimises a sum of tables over bits by variable elimination, in min-fill order. It takes
 * O(n * 2^width) time. Where a step would pass the width limit, its tables are minimised in groups
 * (mini-buckets), which gives a lower bound and a good guess instead of the optimum. */
#ifndef GO_REWRITE_EXTRACT_ELIMINATE_H
#define GO_REWRITE_EXTRACT_ELIMINATE_H

#include "base/arena.h"

#define GO_MAX_WIDTH 20

/* Bit i of an index into `value` is variable var[i]. */
typedef struct go_bit_table {
    int n_vars;
    int var[GO_MAX_WIDTH];
    double *value;
} go_bit_table;

typedef struct go_minimum {
    bool *bit;
    double bound; /* The minimum itself, if `exact`. */
    bool exact;
    int width;
} go_minimum;

go_minimum go_eliminate(go_arena *arena, int n_vars, const go_bit_table *tables, int n_tables,
                        int width_limit);

#endif
