/* Dimensions: numbers, or interned expressions over named symbols.
 *
 * Both are an int64_t. A known dimension is its own value, so code that runs after shapes are fixed
 * uses plain arithmetic. An expression is a handle, in a range that no size or index reaches. It is
 * kept in a canonical form, so equal handles mean equal values. Unequal handles prove nothing. */
#ifndef GO_GRAPH_DIM_H
#define GO_GRAPH_DIM_H

#include "base/text.h"

typedef int64_t go_dim;
typedef struct go_dims go_dims; /* The table that gives handles their meaning. */

#define GO_DIM_FIRST_HANDLE (-(INT64_C(3) << 61))

static inline bool go_dim_known(go_dim dim)
{
    return dim < GO_DIM_FIRST_HANDLE || dim > GO_DIM_FIRST_HANDLE + INT32_MAX;
}

go_dims *go_dims_new(go_arena *arena);

/* Whether `dim` is a handle that this table gave out. `dims` may be NULL. */
bool go_dim_exists(const go_dims *dims, go_dim dim);

/* A symbol stands for a size, so it is never negative. One name is one symbol. */
go_dim go_dim_symbol(go_dims *dims, const char *name);
go_dim go_dim_unknown(go_dims *dims); /* A new symbol with no name, equal only to itself. */

/* On numbers these fail on overflow and on division by zero. Division rounds down. */
go_dim go_dim_add(go_dims *dims, go_dim a, go_dim b);
go_dim go_dim_sub(go_dims *dims, go_dim a, go_dim b);
go_dim go_dim_mul(go_dims *dims, go_dim a, go_dim b);
go_dim go_dim_div(go_dims *dims, go_dim a, go_dim b);
go_dim go_dim_min(go_dims *dims, go_dim a, go_dim b);
go_dim go_dim_max(go_dims *dims, go_dim a, go_dim b);

/* The size that two broadcast to. It is not their maximum: 0 and 1 give 0. */
go_dim go_dim_broadcast(go_dims *dims, go_dim a, go_dim b);

/* Whether dim >= 0 whatever the symbols are. False means that it is not proven. */
bool go_dim_nonnegative(const go_dims *dims, go_dim dim);

/* Records that a valid run needs a == b. Returns false if they are known to differ. */
bool go_dim_unify(go_dims *dims, go_dim a, go_dim b);

/* Whether a == b follows from their form and from what has been recorded. */
bool go_dim_equal(const go_dims *dims, go_dim a, go_dim b);

/* Its value if every symbol is 64: for comparing costs while sizes are unknown. */
double go_dim_typical(const go_dims *dims, go_dim dim);

/* "224", "batch", "(height + 1) / 2" or "?". `dims` may be NULL where every dimension is known. */
go_short_text go_dim_text(const go_dims *dims, go_dim dim);

#endif
