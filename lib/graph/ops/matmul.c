/* Matrix products and determinants. */
#include <math.h>

#include "graph/ops/family.h"

static go_type leading_axes(const go_type *type)
{
    go_type leading = *type;
    leading.rank -= 2;
    return leading;
}

GO_INFER(matmul)
{
    go_need_attrs(op, attrs, 0);
    go_need_same_dtype(op, &in[0], &in[1]);
    const go_type *a = &in[0], *b = &in[1], other = leading_axes(b);
    go_type out = leading_axes(a);
    GO_REQUIRE(a->rank >= 2 && b->rank >= 2 &&
                   go_dim_unify(dims, a->dim[a->rank - 1], b->dim[b->rank - 2]) &&
                   go_broadcast(dims, &out, &other),
               "matmul: want [..., m, k] and [..., k, n], got %s and %s", go_type_text(dims, a).str,
               go_type_text(dims, b).str);
    out.dim[out.rank++] = a->dim[a->rank - 2];
    out.dim[out.rank++] = b->dim[b->rank - 1];
    return out;
}

typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));

void go_multiply_panel(const double *a, int64_t m, int64_t k, const double *panel, double *out)
{
    go_poll();
    /* Two rows at a time keep enough sums in flight. An odd last row is done twice. */
    for (int64_t row = 0; row < m; row += 2) {
        const int64_t rows[] = { row, go_min(row + 1, m - 1) };
        pair sum[2][GO_PANEL / 2] = { { { 0 } } };
        for (int64_t i = 0; i < k; i++) {
#pragma GCC unroll 8
            for (int j = 0; j < GO_PANEL; j++)
                sum[j % 2][j / 2] +=
                    a[rows[j % 2] * k + i] * ((const pair *)(panel + i * GO_PANEL))[j / 2];
        }
#pragma GCC unroll 8
        for (int j = 0; j < GO_PANEL; j++)
            ((pair *)(out + rows[j % 2] * GO_PANEL))[j / 2] = sum[j % 2][j / 2];
    }
}

/* One product. `at` has the first elements of a, b and out. */
typedef struct product {
    int64_t m, k, n, at[3];
} product;

static void multiply_reals(go_arena *arena, const product *p, const go_tensor *in, go_tensor *out)
{
    double *a = go_alloc_data(arena, (size_t)(p->m * p->k) * sizeof *a);
    double *panel = go_alloc(arena, (size_t)p->k, GO_PANEL * sizeof *panel);
    double *sums = go_alloc(arena, (size_t)p->m, GO_PANEL * sizeof *sums);
    go_load_reals(&in[0], p->at[0], 1, p->m * p->k, a);
    for (int64_t column = 0; column < p->n; column += GO_PANEL) {
        const int64_t width = go_min(GO_PANEL, p->n - column);
        for (int64_t i = 0; i < p->k; i++)
            go_load_reals(&in[1], p->at[1] + i * p->n + column, 1, width, panel + i * GO_PANEL);
        go_multiply_panel(a, p->m, p->k, panel, sums);
        for (int64_t row = 0; row < p->m; row++)
            go_store_reals(out, p->at[2] + row * p->n + column, width, sums + row * GO_PANEL);
    }
}

static void multiply_integers(go_arena *arena, const product *p, const go_tensor *in,
                              go_tensor *out)
{
    int64_t *a = GO_NEW(arena, int64_t, p->m * p->k), *b = GO_NEW(arena, int64_t, p->k);
    go_load_ints(&in[0], p->at[0], 1, p->m * p->k, a);
    for (int64_t column = 0; column < p->n; column++) {
        go_poll();
        go_load_ints(&in[1], p->at[1] + column, p->n, p->k, b);
        for (int64_t row = 0; row < p->m; row++) {
            uint64_t sum = 0;
            for (int64_t i = 0; i < p->k; i++)
                sum += (uint64_t)a[row * p->k + i] * (uint64_t)b[i];
            go_tensor_set_int(out, p->at[2] + row * p->n + column, (int64_t)sum);
        }
    }
}

GO_REFERENCE(matmul)
{
    const go_type batch = leading_axes(&out->type);
    const go_type a = leading_axes(&in[0].type), b = leading_axes(&in[1].type);
    const go_strided views[] = { go_strided_broadcast(&a, &batch),
                                 go_strided_broadcast(&b, &batch) };
    product p = { out->type.dim[batch.rank], in[1].type.dim[b.rank],
                  out->type.dim[batch.rank + 1] };
    for (go_walk walk = go_walk_start(views, 2); walk.done < walk.total; go_walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i++) {
            p.at[0] = (walk.at[0] + i * walk.step[0]) * p.m * p.k;
            p.at[1] = (walk.at[1] + i * walk.step[1]) * p.k * p.n;
            p.at[2] = (walk.done + i) * p.m * p.n;
            go_arena *arena = go_arena_new();
            if (go_dtype_is_float(out->type.dtype))
                multiply_reals(arena, &p, in, out);
            else
                multiply_integers(arena, &p, in, out);
            go_arena_free(arena);
        }
}

GO_INFER(det)
{
    go_need_attrs(op, attrs, 0);
    GO_REQUIRE(in->rank >= 2 && go_dim_unify(dims, in->dim[in->rank - 1], in->dim[in->rank - 2]),
               "det: %s is not square", go_type_text(dims, in).str);
    return leading_axes(in);
}

/* By elimination with partial pivoting, which overwrites the matrix. */
static double determinant(double *a, int64_t n)
{
    double result = 1;
    for (int64_t i = 0; i < n && result != 0; i++) {
        go_poll();
        int64_t pivot = i;
        for (int64_t row = i + 1; row < n; row++)
            pivot = fabs(a[row * n + i]) > fabs(a[pivot * n + i]) ? row : pivot;
        for (int64_t j = i; j < n; j++) {
            const double held = a[i * n + j];
            a[i * n + j] = a[pivot * n + j];
            a[pivot * n + j] = held;
        }
        result *= pivot == i ? a[i * n + i] : -a[i * n + i];
        for (int64_t row = i + 1; row < n && result != 0; row++)
            for (int64_t j = n - 1; j >= i; j--)
                a[row * n + j] -= a[row * n + i] / a[i * n + i] * a[i * n + j];
    }
    return result;
}

GO_REFERENCE(det)
{
    const int64_t n = in->type.dim[in->type.rank - 1], size = n * n;
    go_arena *arena = go_arena_new();
    double *matrix = GO_NEW(arena, double, size);
    for (int64_t i = 0; i < go_type_count(&out->type); i++) {
        go_load_reals(in, i * size, 1, size, matrix);
        go_tensor_set_real(out, i, determinant(matrix, n));
    }
    go_arena_free(arena);
}
