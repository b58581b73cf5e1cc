/* Primitives that go through an axis in order: running totals, and selections by rank. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops/family.h"

/* The first element of the `lane`th run along `axis`, whose elements lie `*stride` apart. */
static int64_t lane_start(const go_type *type, int axis, int64_t lane, int64_t *stride)
{
    *stride = go_extent(type, axis + 1, type->rank);
    return lane / *stride * *stride * type->dim[axis] + lane % *stride;
}

static int64_t lane_count(const go_type *type, int axis)
{
    return go_extent(type, 0, axis) * go_extent(type, axis + 1, type->rank);
}

GO_INFER(running)
{
    go_need_attrs(op, attrs, 1);
    go_need_axis(op, attrs.at[0], in);
    return *in;
}

GO_REFERENCE(running)
{
    const int axis = (int)attrs.at[0];
    const bool sum = op == GO_OP_CUM_SUM, real = go_dtype_is_float(in->type.dtype);
    for (int64_t lane = 0, stride; lane < lane_count(&in->type, axis); lane++) {
        int64_t at = lane_start(&in->type, axis, lane, &stride);
        double total = !sum;
        uint64_t whole = !sum;
        for (int64_t i = 0; i < in->type.dim[axis]; i++, at += stride)
            if (real) {
                const double x = go_tensor_real(in, at);
                total = sum ? total + x : total * x;
                go_tensor_set_real(out, at, total);
            } else {
                const uint64_t x = (uint64_t)go_tensor_int(in, at);
                whole = sum ? whole + x : whole * x;
                go_tensor_set_int(out, at, (int64_t)whole);
            }
    }
}

/* The lower key comes first, and of equal keys the lower index. */
typedef struct ranked {
    uint64_t key;
    int64_t index;
} ranked;

static int compare_ranked(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* A key that rises with the element. NaN is above everything, and the two zeros are equal. */
static uint64_t key_of(const go_tensor *tensor, int64_t at)
{
    const uint64_t sign = UINT64_C(1) << 63;
    if (!go_dtype_is_float(tensor->type.dtype))
        return (uint64_t)go_tensor_int(tensor, at) ^
               (go_dtype_is_signed(tensor->type.dtype) ? sign : 0);
    const union {
        double real;
        uint64_t bits;
    } x = { go_tensor_real(tensor, at) + 0.0 };
    return isnan(x.real) ? UINT64_MAX : x.bits & sign ? ~x.bits : x.bits | sign;
}

GO_INFER(top_k)
{
    go_need_attrs(op, attrs, 3);
    const int axis = go_need_axis(op, attrs.at[0], in);
    GO_REQUIRE(!go_dim_known(in->dim[axis]) || attrs.at[1] <= in->dim[axis],
               "top_k: axis %d of %s has fewer than %s elements", axis, go_type_text(dims, in).str,
               go_dim_text(dims, attrs.at[1]).str);
    go_type out = *in;
    out.dtype = GO_I64;
    out.dim[axis] = attrs.at[1];
    return out;
}

GO_REFERENCE(top_k)
{
    const int axis = (int)attrs.at[0];
    const int64_t k = attrs.at[1], size = in->type.dim[axis];
    const uint64_t flip = attrs.at[2] ? UINT64_MAX : 0;
    go_arena *arena = go_arena_new();
    ranked *best = GO_NEW(arena, ranked, 2 * k);
    for (int64_t lane = 0, stride; k && lane < lane_count(&in->type, axis); lane++) {
        const int64_t first = lane_start(&in->type, axis, lane, &stride);
        /* Whenever 2k are held, the worse half goes, and sets the bar for the rest. */
        int64_t held = 0;
        for (int64_t i = 0; i < size; i++) {
            const uint64_t key = key_of(in, first + i * stride) ^ flip;
            if (i < 2 * k || key < best[k - 1].key)
                best[held++] = (ranked){ key, i };
            if (held == 2 * k || i == size - 1) {
                qsort(best, (size_t)held, sizeof *best, compare_ranked);
                held = k;
            }
        }
        int64_t *to = (int64_t *)out->data + lane_start(&out->type, axis, lane, &stride);
        for (int64_t i = 0; i < k; i++)
            to[i * stride] = best[i].index;
    }
    go_arena_free(arena);
}

GO_INFER(suppress)
{
    go_need_attrs(op, attrs, 1);
    const go_type *boxes = &in[0], *scores = &in[1];
    GO_REQUIRE(boxes->rank == 3 && scores->rank == 3 && go_dim_unify(dims, boxes->dim[2], 4) &&
                   go_dim_unify(dims, boxes->dim[0], scores->dim[0]) &&
                   go_dim_unify(dims, boxes->dim[1], scores->dim[2]),
               "suppress: want boxes [batch, n, 4] and scores [batch, classes, n], got %s and %s",
               go_type_text(dims, boxes).str, go_type_text(dims, scores).str);
    GO_REQUIRE(!in[2].rank && !in[3].rank, "suppress: the thresholds must be scalars");
    const go_dim each = go_dim_min(dims, attrs.at[0], boxes->dim[1]);
    const go_dim most = go_dim_mul(dims, go_dim_mul(dims, scores->dim[0], scores->dim[1]), each);
    return (go_type){ GO_I64, 2, { go_dim_add(dims, most, 1), 3 } };
}

typedef struct box {
    float low[2], high[2];
} box;

static box box_at(const go_tensor *boxes, int64_t index)
{
    double x[4];
    go_load_reals(boxes, 4 * index, 1, 4, x);
    return (box){ { (float)fmin(x[0], x[2]), (float)fmin(x[1], x[3]) },
                  { (float)fmax(x[0], x[2]), (float)fmax(x[1], x[3]) } };
}

static float area(const box *b)
{
    return (b->high[0] - b->low[0]) * (b->high[1] - b->low[1]);
}

/* In float32, as the threshold is, so that an overlap exactly at it is kept. */
static bool overlaps(const box *a, const box *b, float threshold)
{
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        const float low = a->low[i] > b->low[i] ? a->low[i] : b->low[i];
        const float high = a->high[i] < b->high[i] ? a->high[i] : b->high[i];
        if (high <= low)
            return false;
        shared *= high - low;
    }
    return shared / (area(a) + area(b) - shared) > threshold;
}

enum { SIDE_BY_SIDE = 4 };
typedef float edges __attribute__((vector_size(SIDE_BY_SIDE * sizeof(float))));

typedef struct some_boxes {
    edges low[2], high[2];
} some_boxes;

static void keep(some_boxes *kept, int64_t index, const box *b)
{
    for (int i = 0; i < 2; i++) {
        kept[index / SIDE_BY_SIDE].low[i][index % SIDE_BY_SIDE] = b->low[i];
        kept[index / SIDE_BY_SIDE].high[i][index % SIDE_BY_SIDE] = b->high[i];
    }
}

/* Most pairs do not even touch, which is seen for several at once. */
static bool overlaps_any(const some_boxes *kept, int64_t count, const box *b, float threshold)
{
    for (; count > 0; count -= SIDE_BY_SIDE, kept++) {
        const __auto_type touch = (kept->high[0] > b->low[0]) & (kept->low[0] < b->high[0]) &
                                  (kept->high[1] > b->low[1]) & (kept->low[1] < b->high[1]);
        uint64_t halves[2];
        memcpy(halves, &touch, sizeof halves);
        for (int k = 0; (halves[0] | halves[1]) && k < go_min(count, SIDE_BY_SIDE); k++) {
            const box a = { { kept->low[0][k], kept->low[1][k] },
                            { kept->high[0][k], kept->high[1][k] } };
            if (touch[k] && overlaps(&a, b, threshold))
                return true;
        }
    }
    return false;
}

GO_REFERENCE(suppress)
{
    const int64_t classes = in[1].type.dim[1], n = in[1].type.dim[2];
    const float overlap = (float)go_tensor_real(&in[2], 0);
    const double least = go_tensor_real(&in[3], 0);
    go_arena *arena = go_arena_new();
    ranked *order = GO_NEW(arena, ranked, n);
    some_boxes *kept = GO_NEW(arena, some_boxes, go_ceil_div(n, SIDE_BY_SIDE));
    int64_t(*rows)[3] = out->data, n_rows = 0;
    for (int64_t list = 0; list < in[1].type.dim[0] * classes; list++) {
        int64_t count = 0, n_kept = 0;
        for (int64_t i = 0; i < n; i++)
            if (go_tensor_real(&in[1], list * n + i) > least || least == -INFINITY)
                order[count++] = (ranked){ ~key_of(&in[1], list * n + i), i };
        qsort(order, (size_t)count, sizeof *order, compare_ranked);
        for (int64_t i = 0; i < count && n_kept < attrs.at[0]; i++) {
            const box b = box_at(&in[0], list / classes * n + order[i].index);
            if (overlaps_any(kept, n_kept, &b, overlap))
                continue;
            keep(kept, n_kept++, &b);
            rows[n_rows][0] = list / classes;
            rows[n_rows][1] = list % classes;
            rows[n_rows++][2] = order[i].index;
        }
    }
    for (int64_t i = 3 * n_rows; i < go_type_count(&out->type); i++)
        go_tensor_set_int(out, i, n_rows);
    go_arena_free(arena);
}
