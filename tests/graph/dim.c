#include "graph/dim.h"

#include "base/number.h"
#include "support/test.h"

#define ASSERT_TEXT(dim, text)                                                                     \
    do {                                                                                           \
        const go_short_text shown = go_dim_text(dims, dim);                                        \
        ck_assert_str_eq(shown.str, text);                                                         \
    } while (0)

GO_TEST(equal_polynomials_have_one_handle)
{
    go_dims *dims = go_dims_new(arena);
    const go_dim a = go_dim_symbol(dims, "a"), b = go_dim_symbol(dims, "b");
    const go_dim sum = go_dim_add(dims, a, b), difference = go_dim_sub(dims, a, b);
    const go_dim squares = go_dim_sub(dims, go_dim_mul(dims, a, a), go_dim_mul(dims, b, b));
    ck_assert_int_eq(go_dim_mul(dims, sum, difference), squares);
    ck_assert_int_eq(go_dim_div(dims, squares, sum), difference);
    ck_assert_int_eq(go_dim_sub(dims, sum, b), a);
    ck_assert_int_eq(go_dim_sub(dims, sum, sum), 0);
    ck_assert_int_ne(go_dim_unknown(dims), go_dim_unknown(dims));
    ASSERT_TEXT(squares, "a * a - b * b");
}

GO_TEST(strided_sizes_are_canonical)
{
    go_dims *dims = go_dims_new(arena);
    const go_dim height = go_dim_symbol(dims, "height");
    const go_dim half = go_dim_add(dims, go_dim_div(dims, go_dim_sub(dims, height, 1), 2), 1);
    ASSERT_TEXT(half, "(height + 1) / 2");
    ASSERT_TEXT(go_dim_div(dims, go_dim_add(dims, half, 1), 2), "(height + 3) / 4");
    ASSERT_TEXT(go_dim_mul(dims, half, 2), "2 * ((height + 1) / 2)");
    ck_assert_int_eq(go_dim_div(dims, go_dim_add(dims, go_dim_mul(dims, height, 4), 3), 4), height);
    ck_assert_int_eq(go_dim_min(dims, height, INT64_MAX), height);
    ck_assert_int_eq(go_dim_max(dims, height, INT64_MIN), height);
    ASSERT_TEXT(go_dim_min(dims, height, 512), "min(height, 512)");
}

GO_TEST(recorded_equalities_reach_into_products)
{
    go_dims *dims = go_dims_new(arena);
    const go_dim a = go_dim_symbol(dims, "a"), b = go_dim_symbol(dims, "b");
    ck_assert(!go_dim_equal(dims, a, b));
    ck_assert(go_dim_unify(dims, a, b));
    ck_assert(go_dim_equal(dims, go_dim_mul(dims, a, 12), go_dim_mul(dims, b, 12)));
    ck_assert(!go_dim_unify(dims, a, go_dim_add(dims, b, 1)));
    ck_assert(go_dim_unify(dims, b, 3));
    ck_assert(!go_dim_unify(dims, a, 4));
}

GO_TEST(arithmetic_on_numbers_is_checked)
{
    ck_assert_int_eq(go_dim_div(NULL, -7, 2), -4);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "overflows", go_dim_mul(NULL, INT64_MAX, 2));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "overflows", go_dim_div(NULL, INT64_MIN, -1));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "zero", go_dim_div(NULL, 1, 0));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "out of range",
                    go_dim_add(go_dims_new(arena), GO_DIM_FIRST_HANDLE + 5, 1));
}

/* Builds random expressions beside their values at one point. */
GO_TEST_EACH(whatever_is_proven_holds_for_numbers, 20)
{
    enum { COUNT = 300 };
    go_dim (*const operations[])(go_dims *, go_dim, go_dim) = { go_dim_add, go_dim_sub, go_dim_mul,
                                                                go_dim_div, go_dim_div, go_dim_min,
                                                                go_dim_max };
    go_dims *dims = go_dims_new(arena);
    uint64_t seed = (uint64_t)i;
    go_dim dim[COUNT] = { go_dim_symbol(dims, "a"), go_dim_symbol(dims, "b"), 1, 2, 3, -4 };
    int64_t value[COUNT] = { i, (7 * i + 3) % 11, 1, 2, 3, -4 };
    for (int n = 6; n < COUNT;) {
        const uint64_t pick = go_random(&seed) % GO_COUNT(operations);
        const uint64_t a = go_random(&seed) % (uint64_t)n;
        const uint64_t b = go_random(&seed) % (uint64_t)(n % 2 ? n : 6);
        if (!value[b] || value[a] * value[a] > 10000 || value[b] * value[b] > 10000)
            continue;
        dim[n] = operations[pick](dims, dim[a], dim[b]);
        value[n] = operations[pick](dims, value[a], value[b]);
        ck_assert(!go_dim_known(dim[n]) || dim[n] == value[n]);
        ck_assert(!go_dim_nonnegative(dims, dim[n]) || value[n] >= 0);
        bool consistent = true;
        for (int earlier = 0; earlier < n; earlier++)
            consistent &= dim[earlier] != dim[n] || value[earlier] == value[n];
        ck_assert_msg(consistent, "%s", go_dim_text(dims, dim[n]).str);
        n++;
    }
}

GO_TEST(sizes_do_not_broadcast_to_their_maximum)
{
    go_dims *dims = go_dims_new(arena);
    const go_dim a = go_dim_symbol(dims, "a"), b = go_dim_symbol(dims, "b");
    const go_dim both = go_dim_broadcast(dims, a, b), longer = go_dim_add(dims, a, 1);
    ck_assert_str_eq(go_dim_text(dims, both).str, "broadcast(a, b)");
    ck_assert(!go_dim_nonnegative(dims, go_dim_sub(dims, both, a)));
    ck_assert_int_ne(go_dim_broadcast(dims, longer, a), longer);
    ck_assert_int_eq(go_dim_broadcast(dims, b, a), both);
    ck_assert_int_eq(go_dim_broadcast(dims, a, both), both);
    ck_assert_int_eq(go_dim_broadcast(dims, go_dim_min(dims, a, 512), a), a);
}
