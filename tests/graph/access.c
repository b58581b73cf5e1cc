/* Accesses against the reference: a random chain of views over the numbers 0, 1, 2, ... gives at
 * each position the offset that the access must give. */
#include "graph/access.h"
#include "base/number.h"
#include "graph/evaluate.h"
#include "support/test.h"

static int64_t below(uint64_t *seed, int64_t limit)
{
    return (int64_t)(go_random(seed) % (uint64_t)limit);
}

static go_id some_view(go_graph *graph, go_id x, uint64_t *seed)
{
    go_type type = *go_type_of(graph, x);
    const int axis = (int)below(seed, type.rank), other = (int)below(seed, type.rank);
    int64_t perm[] = { 0, 1, 2, 3 };
    switch (below(seed, 4)) {
    case 0:
        perm[axis] = other;
        perm[other] = axis;
        return go_transpose(graph, x, perm);
    case 1: {
        const int64_t factor = type.dim[axis] % 2 ? type.dim[axis] : 2;
        type.dim[axis] /= factor;
        type.dim[other] *= factor;
        return go_reshape(graph, x, type.dim, type.rank);
    }
    case 2: {
        const int64_t step = 1 + below(seed, 2), count = (type.dim[axis] + 1) / 2;
        return go_slice_axis(graph, x,
                             other % 2 ? (go_slice){ axis, 0, step, count }
                                       : (go_slice){ axis, type.dim[axis] - 1, -step, count });
    }
    default:
        type.dim[axis] = type.dim[axis] == 1 ? 3 : type.dim[axis];
        return go_expand(graph, x, type.dim, type.rank);
    }
}

GO_TEST(a_chain_of_views_is_one_access_or_is_declined)
{
    int taken = 0, declined = 0;
    for (uint64_t trial = 0; trial < 300; trial++) {
        uint64_t seed = trial;
        go_graph *graph = go_graph_new(arena);
        go_tensor numbers = go_tensor_new(arena, &(go_type){ GO_I64, 4, { 2, 6, 1, 4 } });
        for (int64_t k = 0; k < go_type_count(&numbers.type); k++)
            go_tensor_set_int(&numbers, k, k);
        go_id x = go_input(graph, &numbers.type);
        go_access access = go_access_dense(&numbers.type, GO_ROW_MAJOR);
        for (int step = 0; step < 6; step++) {
            const go_id y = some_view(graph, x, &seed);
            const go_node *view = go_node_of(graph, y);
            if (y == x || !go_access_view(&access, view->op, view->attrs)) {
                declined += y != x;
                continue;
            }
            go_tensor want, got = go_tensor_new(arena, &view->type);
            go_evaluate(arena, graph, &numbers, &y, 1, &want);
            go_access_read(&access, sizeof(int64_t), numbers.data, got.data);
            ck_assert(go_tensor_error(&got, &want) == 0);
            const int64_t last = go_type_count(&want.type) - 1;
            ck_assert_int_eq(access.offset + go_access_locate(&access, 0, access.rank, last),
                             go_tensor_int(&want, last));
            taken++;
            x = y;
        }
    }
    ck_assert_int_gt(taken, 5 * declined);
}

GO_TEST(a_transpose_and_its_inverse_give_the_access_back)
{
    const go_access dense = go_access_dense(&(go_type){ GO_F32, 3, { 2, 3, 4 } }, GO_ROW_MAJOR);
    go_access access = dense;
    ck_assert(go_access_view(&access, GO_OP_TRANSPOSE, GO_ATTRS(1, 2, 0)));
    ck_assert(!go_access_equal(&access, &dense));
    ck_assert(go_access_view(&access, GO_OP_TRANSPOSE, GO_ATTRS(2, 0, 1)));
    ck_assert(go_access_equal(&access, &dense));
}
