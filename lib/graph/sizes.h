/* The sizes that a range of plans holds for.
 *
 * A table of dimensions may follow an example: a number for each symbol. It then answers every
 * question about dimensions as the example does, and records the answer as a guard. So whatever is
 * made with that table is right for all sizes that pass the guards. */
#ifndef GO_GRAPH_SIZES_H
#define GO_GRAPH_SIZES_H

#include "base/table.h"
#include "graph/type.h"

#define GO_MAX_FORMULA_FACTORS 7

/* Adds to the value of handle `to` the product of the factors; or the first over the second. */
typedef struct go_formula {
    go_dim to;
    bool divides;
    int n_factors;
    go_dim factor[GO_MAX_FORMULA_FACTORS];
} go_formula;

typedef struct go_size_guard {
    go_dim a, b;
    int64_t equal; /* a == b if set, and otherwise a >= b. */
} go_size_guard;

typedef GO_VEC(int64_t) go_numbers;

/* An array of values has a number for each handle, as `example` has. Nothing here needs the table
 * of dimensions that filled it. */
typedef struct go_sizes {
    go_arena *arena;
    go_numbers example;
    GO_VEC(go_dim) symbols;
    GO_VEC(go_formula) formulas; /* In the order in which they can be worked out. */
    GO_VEC(go_size_guard) guards;
    /* The examples that get no symbol. If this has grown, something needed a symbol's number, and
     * what was made with the table is of no use. */
    go_numbers pinned;
    go_table guarded;
} go_sizes;

static inline int64_t go_size_in(const int64_t *values, go_dim dim)
{
    return go_dim_known(dim) ? dim : values[dim - GO_DIM_FIRST_HANDLE];
}

go_type go_type_in(const int64_t *values, const go_type *type);

/* Gives a symbol its value, or checks that a number, or a symbol that has one, is `size`. Values
 * start as zeros. */
bool go_size_match(int64_t *values, go_dim dim, int64_t size);

/* Works out the other values from the symbols', and says whether they pass the guards. */
bool go_sizes_solve(const go_sizes *sizes, int64_t *values);

/* How far apart the symbols' values and their examples are, as a product of ratios. */
double go_sizes_distance(const go_sizes *sizes, const int64_t *values);

/* Adds a guard, which the example must pass. */
void go_sizes_require(go_sizes *sizes, go_size_guard guard);

/* Adds a formula, and applies it to the example. */
void go_sizes_define(go_sizes *sizes, const go_formula *formula);

bool go_sizes_is_pinned(const go_sizes *sizes, int64_t example);

/* dim.c. Makes an empty table follow an example, and fill `sizes`, which has only its arena and
 * perhaps some pins. go_dims_sizes() is NULL for any other table. */
void go_dims_follow(go_dims *dims, go_sizes *sizes);
go_sizes *go_dims_sizes(const go_dims *dims);

/* The symbol that has this example. Nothing is learnt from a size of 0 or 1, so those stay numbers.
 * Equal sizes share a symbol, unless their `kind`s say that they are equal only by chance. */
go_dim go_dim_like(go_dims *dims, int64_t example, int64_t kind);

/* -1, 0 and 1 mean something special in shapes. This gives the number if the example is one of
 * those, and otherwise `dim`, which a guard then keeps clear of them. */
go_dim go_dim_settle(go_dims *dims, go_dim dim);

/* Notes that `dim` is needed as a number, by pinning its symbols. */
void go_dim_pin(go_dims *dims, go_dim dim);

#endif
