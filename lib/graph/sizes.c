#include "graph/sizes.h"

#include <math.h>

go_type go_type_in(const int64_t *values, const go_type *type)
{
    go_type known = *type;
    for (int axis = 0; axis < type->rank; axis++)
        known.dim[axis] = go_size_in(values, type->dim[axis]);
    return known;
}

bool go_size_match(int64_t *values, go_dim dim, int64_t size)
{
    if (go_dim_known(dim))
        return dim == size;
    int64_t *value = &values[dim - GO_DIM_FIRST_HANDLE];
    if (!*value)
        *value = size;
    return *value == size && size >= 2;
}

/* False if the result is no number. */
static bool apply(const go_formula *formula, int64_t *values)
{
    int64_t part = go_size_in(values, formula->factor[0]);
    for (int i = 1; i < formula->n_factors; i++) {
        const int64_t by = go_size_in(values, formula->factor[i]);
        if (!formula->divides) {
            if (__builtin_mul_overflow(part, by, &part))
                return false;
        } else if (!by || part == INT64_MIN) {
            return false;
        } else {
            part = part / by - (part % by != 0 && (part < 0) != (by < 0));
        }
    }
    int64_t *sum = &values[formula->to - GO_DIM_FIRST_HANDLE];
    return !__builtin_add_overflow(*sum, part, sum) && go_dim_known(*sum);
}

static bool passes(const go_size_guard *guard, const int64_t *values)
{
    const int64_t a = go_size_in(values, guard->a), b = go_size_in(values, guard->b);
    return guard->equal ? a == b : a >= b;
}

bool go_sizes_solve(const go_sizes *sizes, int64_t *values)
{
    for (int i = 0; i < sizes->formulas.count; i++)
        if (!apply(&sizes->formulas.at[i], values))
            return false;
    for (int i = 0; i < sizes->guards.count; i++)
        if (!passes(&sizes->guards.at[i], values))
            return false;
    return true;
}

double go_sizes_distance(const go_sizes *sizes, const int64_t *values)
{
    double distance = 1;
    for (int i = 0; i < sizes->symbols.count; i++) {
        const go_dim symbol = sizes->symbols.at[i];
        const double ratio =
            (double)go_size_in(values, symbol) / (double)go_size_in(sizes->example.at, symbol);
        distance *= fmax(ratio, 1 / ratio);
    }
    return distance;
}

void go_sizes_require(go_sizes *sizes, go_size_guard guard)
{
    GO_REQUIRE(passes(&guard, sizes->example.at), "a size is outside its range");
    if (guard.a == guard.b || (go_dim_known(guard.a) && go_dim_known(guard.b)))
        return;
    int *place = go_table_at(sizes->arena, &sizes->guarded, &guard, sizeof guard);
    if (*place < 0) {
        *place = sizes->guards.count;
        GO_PUSH(sizes->arena, &sizes->guards, guard);
    }
}

void go_sizes_define(go_sizes *sizes, const go_formula *formula)
{
    GO_REQUIRE(apply(formula, sizes->example.at), "a size overflows, or is divided by zero");
    GO_PUSH(sizes->arena, &sizes->formulas, *formula);
}

bool go_sizes_is_pinned(const go_sizes *sizes, int64_t example)
{
    for (int i = 0; i < sizes->pinned.count; i++)
        if (sizes->pinned.at[i] == example)
            return true;
    return false;
}
