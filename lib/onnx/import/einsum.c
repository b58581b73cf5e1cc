/* Einsum, as matrix products of its operands from left to right. */
#include <string.h>

#include "onnx/import/numeric.h"

/* The axes of an ellipsis come first, aligned at their end, then A to Z and a to z. That is also
 * the order of a result that the equation leaves out. */
enum { N_LETTERS = 26, N_LABELS = GO_MAX_RANK + 2 * N_LETTERS };

typedef uint64_t labels; /* A bit for each. */

typedef struct term {
    go_id value;
    int rank;
    int label[GO_MAX_RANK];
} term;

static labels bit(int label)
{
    return UINT64_C(1) << label;
}

static labels labels_of(const term *t)
{
    labels all = 0;
    for (int i = 0; i < t->rank; i++)
        all |= bit(t->label[i]);
    return all;
}

static void add_label(go_import *im, term *t, int label)
{
    if (t->rank == GO_MAX_RANK)
        go_unsupported(im, "more than %d axes", GO_MAX_RANK);
    t->label[t->rank++] = label;
}

/* Reads up to the next comma or arrow. An ellipsis stands for `spare` axes. */
static term parse_term(go_import *im, const char **text, int spare)
{
    term t = { GO_NONE };
    for (const char *at = *text; *at && *at != ',' && *at != '-'; *text = ++at)
        if (!strncmp(at, "...", 3)) {
            for (; spare > 0; spare--)
                add_label(im, &t, GO_MAX_RANK - spare);
            at += 2;
        } else if (*at >= 'A' && *at <= 'Z') {
            add_label(im, &t, GO_MAX_RANK + *at - 'A');
        } else if (*at != ' ') {
            GO_REQUIRE(*at >= 'a' && *at <= 'z', "the equation has a label that is not a letter");
            add_label(im, &t, GO_MAX_RANK + N_LETTERS + *at - 'a');
        }
    return t;
}

static term parse_operand(go_import *im, const char **text, int i)
{
    const go_type *type = go_in_type(im, i);
    const char *trial = *text;
    term t = parse_term(im, text, type->rank - parse_term(im, &trial, 0).rank);
    GO_REQUIRE(t.rank == type->rank, "the equation has %d labels for input %d, which is %s", t.rank,
               i, go_type_text(im->dims, type).str);
    t.value = go_in_wide(im, i);
    return t;
}

/* Fills `operands`, and returns the result's labels. */
static term parse(go_import *im, term *operands)
{
    GO_REQUIRE(go_has_attr(im, "equation") && im->n_in, "it needs an equation and an input");
    const char *text = go_attr_string(im, "equation", "");
    labels seen = 0, repeated = 0;
    for (int i = 0; i < im->n_in; i++) {
        operands[i] = parse_operand(im, &text, i);
        GO_REQUIRE((*text == ',') == (i + 1 < im->n_in), "the equation is not for %d inputs",
                   im->n_in);
        text += *text == ',';
        for (const int *l = operands[i].label; l < operands[i].label + operands[i].rank; l++) {
            repeated |= seen & bit(*l);
            seen |= bit(*l);
        }
    }
    term result = { GO_NONE };
    if (!strncmp(text, "->", 2)) {
        text += 2;
        result = parse_term(im, &text, __builtin_popcountll(seen & (bit(GO_MAX_RANK) - 1)));
    } else {
        for (int label = 0; label < N_LABELS; label++)
            if ((seen & bit(label)) && (label < GO_MAX_RANK || !(repeated & bit(label))))
                add_label(im, &result, label);
    }
    GO_REQUIRE(!*text && __builtin_popcountll(labels_of(&result) & seen) == result.rank,
               "the equation's result must name labels of the inputs, each at most once");
    return result;
}

static int axis_of(const term *t, int label)
{
    int axis = 0;
    while (axis < t->rank && t->label[axis] != label)
        axis++;
    return axis;
}

static void drop_label(term *t, int axis)
{
    memmove(t->label + axis, t->label + axis + 1, (size_t)(--t->rank - axis) * sizeof *t->label);
}

/* Where a label repeats, the diagonal is every (n + 1)th element of the two axes joined. */
static void take_diagonals(go_import *im, term *t)
{
    for (int i = t->rank - 1; i > 0; i--) {
        const int first = axis_of(t, t->label[i]);
        if (first == i)
            continue;
        go_type joined = *go_ask_type(im, t->value);
        const int64_t n = joined.dim[i];
        GO_REQUIRE(joined.dim[first] == n, "the axes of a diagonal differ in size");
        memmove(joined.dim + i, joined.dim + i + 1, (size_t)(--joined.rank - i) * sizeof(go_dim));
        joined.dim[first] = n * n;
        const go_id x =
            go_reshape(im->graph, go_move_axis(im, t->value, i, first), joined.dim, joined.rank);
        t->value = go_slice_axis(im->graph, x, (go_slice){ first, 0, n + 1, n });
        drop_label(t, i);
    }
}

static void sum_out(go_import *im, term *t, labels kept)
{
    uint32_t axes = 0;
    for (int i = t->rank - 1; i >= 0; i--)
        if (!(kept & bit(t->label[i]))) {
            axes |= 1U << i;
            drop_label(t, i);
        }
    if (axes)
        t->value = go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, t->value, axes), axes);
}

static go_dim size_of(go_import *im, const term *t, int label)
{
    return go_type_of(im->graph, t->value)->dim[axis_of(t, label)];
}

/* The labels of an axis of size 1 that is broadcast against the other term. */
static labels broadcast_labels(go_import *im, const term *t, const term *other)
{
    labels found = 0;
    for (const int *l = t->label; l < t->label + t->rank; l++)
        if ((labels_of(other) & bit(*l)) && size_of(im, t, *l) == 1 && size_of(im, other, *l) != 1)
            found |= bit(*l);
    return found;
}

static term select_labels(const term *t, labels wanted)
{
    term part = { GO_NONE };
    for (int i = 0; i < t->rank; i++)
        if (wanted & bit(t->label[i]))
            part.label[part.rank++] = t->label[i];
    return part;
}

/* As [batch..., rows, columns], where the rows and the columns are each several labels joined. */
static go_id as_matrices(go_import *im, const term *t, const term *const groups[3])
{
    int64_t perm[GO_MAX_RANK];
    go_dim dim[GO_MAX_RANK + 2];
    int placed = 0, rank = 0;
    for (int g = 0; g < 3; g++) {
        if (g)
            dim[rank++] = 1;
        for (const int *l = groups[g]->label; l < groups[g]->label + groups[g]->rank; l++) {
            perm[placed++] = axis_of(t, *l);
            if (!g)
                dim[rank++] = 1;
            dim[rank - 1] = go_dim_mul(im->dims, dim[rank - 1], size_of(im, t, *l));
        }
    }
    return go_reshape(im->graph, go_transpose(im->graph, t->value, perm), dim, rank);
}

static term contract(go_import *im, term a, term b, labels needed)
{
    sum_out(im, &a, (needed | labels_of(&b)) & ~broadcast_labels(im, &a, &b));
    sum_out(im, &b, (needed | labels_of(&a)) & ~broadcast_labels(im, &b, &a));
    sum_out(im, &a, needed | labels_of(&b));
    const labels shared = labels_of(&a) & labels_of(&b);
    const term batch = select_labels(&a, shared & needed),
               inner = select_labels(&a, shared & ~needed);
    const term rows = select_labels(&a, ~shared), columns = select_labels(&b, ~shared);
    const go_id left = as_matrices(im, &a, (const term *const[]){ &batch, &rows, &inner });
    const go_id right = as_matrices(im, &b, (const term *const[]){ &batch, &inner, &columns });
    const go_id product = go_op2(im, inner.rank ? GO_OP_MATMUL : GO_OP_MUL, left, right);
    term result = batch;
    go_type type = *go_type_of(im->graph, product);
    for (int i = 0; i < rows.rank + columns.rank; i++) {
        const int label = i < rows.rank ? rows.label[i] : columns.label[i - rows.rank];
        add_label(im, &result, label);
        type.dim[result.rank - 1] = size_of(im, i < rows.rank ? &a : &b, label);
    }
    result.value = go_reshape(im->graph, product, type.dim, result.rank);
    return result;
}

static void import_einsum(go_import *im)
{
    term *operands = GO_NEW(im->arena, term, im->n_in);
    const term result = parse(im, operands);
    labels *needed_after = GO_NEW(im->arena, labels, im->n_in), later = labels_of(&result);
    for (int i = im->n_in - 1; i >= 0; i--) {
        take_diagonals(im, &operands[i]);
        needed_after[i] = later;
        later |= labels_of(&operands[i]);
    }
    term t = operands[0];
    for (int i = 1; i < im->n_in; i++)
        t = contract(im, t, operands[i], needed_after[i]);
    sum_out(im, &t, labels_of(&result));
    int64_t perm[GO_MAX_RANK];
    for (int i = 0; i < result.rank; i++)
        perm[i] = axis_of(&t, result.label[i]);
    go_out_narrow(im, 0, go_transpose(im->graph, t.value, perm));
}

GO_IMPORTERS(einsum) = {
    { "Einsum", import_einsum, .attrs = "equation" },
    { NULL },
};
