/* TfIdfVectorizer, of integers. The pool is a trie with a sorted table for each depth. Every place
 * in the input walks down it at once, by binary searches. */
#include <stdlib.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

/* Distinct numbers in order. */
typedef struct sorted {
    int64_t *at;
    int count;
} sorted;

static int by_value(const void *a, const void *b)
{
    const int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static sorted sort(go_import *im, const int64_t *values, int count)
{
    sorted s = { GO_COPY(im->arena, values, count) };
    qsort(s.at, (size_t)count, sizeof *s.at, by_value);
    for (int i = 0; i < count; i++)
        if (!s.count || s.at[i] != s.at[s.count - 1])
            s.at[s.count++] = s.at[i];
    return s;
}

static int64_t place_of(sorted s, int64_t value)
{
    return (int64_t *)bsearch(&value, s.at, (size_t)s.count, sizeof value, by_value) - s.at;
}

/* The place of each element of `x`, or the count where it has none. */
static go_id search(go_import *im, sorted s, go_id x)
{
    const go_id table = go_dims_const(im, s.at, s.count);
    go_id place = go_like(im, x, 0);
    for (int left = s.count; left > 1; left -= left / 2) {
        const int half = left / 2;
        const go_id probe = go_op_by(im, GO_OP_ADD, place, half);
        place = go_where(im->graph, go_op2(im, GO_OP_LE, go_gather(im, table, probe, 0), x), probe,
                         place);
    }
    return go_mask(im, go_op2(im, GO_OP_EQ, go_gather(im, table, place, 0), x), place, s.count);
}

typedef struct ngram {
    const int64_t *tokens;
    int length;
    int64_t column; /* Of the output. */
    int64_t node;   /* Of the trie, at the depth that has been reached. */
} ngram;

typedef struct pool {
    ngram *at; /* The shorter ones first. */
    int count;
    int64_t n_columns;
} pool;

static pool read_pool(go_import *im, go_attrs tokens)
{
    const go_attrs starts = go_attr_ints(im, "ngram_counts");
    const go_attrs columns = go_attr_ints(im, "ngram_indexes");
    pool p = { GO_NEW(im->arena, ngram, columns.count) };
    for (int length = 1; length <= starts.count; length++) {
        const int64_t start = starts.at[length - 1];
        const int64_t end = length < starts.count ? starts.at[length] : tokens.count;
        GO_REQUIRE(start >= 0 && start <= end && end <= tokens.count && (end - start) % length == 0,
                   "'ngram_counts' does not divide the pool into n-grams");
        for (int64_t at = start; at < end; at += length) {
            GO_REQUIRE(p.count < columns.count, "'ngram_indexes' is shorter than the pool");
            p.at[p.count] = (ngram){ tokens.at + at, length, columns.at[p.count] };
            p.count++;
        }
    }
    GO_REQUIRE(p.count, "the pool is empty");
    for (int i = 0; i < columns.count; i++) {
        GO_REQUIRE(columns.at[i] >= 0 && columns.at[i] < INT32_MAX,
                   "'ngram_indexes' has an index out of range");
        p.n_columns = go_max(p.n_columns, columns.at[i] + 1);
    }
    return p;
}

/* Takes the n-grams from `first` on one token deeper. An edge is a node and a token's place. */
static sorted descend(go_import *im, pool *p, int first, sorted vocabulary, int depth)
{
    int64_t *edges = GO_NEW(im->arena, int64_t, p->count - first);
    for (int i = first; i < p->count; i++)
        edges[i - first] =
            p->at[i].node * (vocabulary.count + 1) + place_of(vocabulary, p->at[i].tokens[depth]);
    const sorted level = sort(im, edges, p->count - first);
    for (int i = first; i < p->count; i++)
        p->at[i].node = place_of(level, edges[i - first]);
    return level;
}

/* Adds 1 in the column of each of `nodes` [rows, skips, places]. */
static go_id tally(go_import *im, go_id counts, go_id columns, go_id nodes)
{
    const go_type *type = go_type_of(im->graph, nodes);
    const go_dim shape[] = { type->dim[0], go_dim_product(im, type, 1, 3) };
    const go_id in[] = { counts, go_reshape(im->graph, go_gather(im, columns, nodes, 0), shape, 2),
                         go_expand(im->graph, go_like(im, counts, 1), shape, 2) };
    return go_emit(im->graph, GO_OP_SCATTER_ELEMENTS, GO_ATTRS(GO_SCATTER_ADD, 1), in, 3);
}

/* `x` is int64 [rows, places]. What is not in the pool is counted in a last column, and dropped. */
static go_id count_ngrams(go_import *im, go_id x, pool *p, sorted vocabulary)
{
    const int64_t least = go_attr_size(im, "min_gram_length", 0, 1);
    const int64_t most = go_attr_size(im, "max_gram_length", 0, least);
    const go_type *type = go_type_of(im->graph, x);
    const int64_t length = go_ask_known(im, type->dim[1]);
    const int64_t n_skips = go_min(go_attr_size(im, "max_skip_count", -1, 0), length) + 1;
    const go_id tokens =
        go_pad_axis(im, search(im, vocabulary, x), 1, 0, 1, vocabulary.count); /* Ends with none. */
    const go_id strides = go_op_by(im, GO_OP_ADD, go_positions(im, n_skips, x, 0, 2), 1);
    go_id counts = go_expand(im->graph, go_scalar(im->graph, GO_F32, 0),
                             (go_dim[]){ type->dim[0], p->n_columns + 1 }, 2);
    go_id places = GO_RESHAPE(im, go_iota(im, length), 1, length), nodes = go_like(im, x, 0);
    for (int n = 1, first = 0; n <= go_min(most, length) && first < p->count; n++) {
        const sorted level = descend(im, p, first, vocabulary, n - 1);
        const go_id next =
            go_gather(im, tokens, go_op_by(im, GO_OP_MIN, places, (double)length), 1);
        nodes = go_op2(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, nodes, vocabulary.count + 1), next);
        nodes = search(im, level, nodes);
        places = go_op2(im, GO_OP_ADD, places, strides);

        int64_t *columns = GO_NEW(im->arena, int64_t, level.count + 1);
        for (int i = 0; i <= level.count; i++)
            columns[i] = p->n_columns;
        for (; first < p->count && p->at[first].length == n; first++)
            columns[p->at[first].node] = p->at[first].column;
        if (n >= least)
            counts = tally(im, counts, go_dims_const(im, columns, level.count + 1), nodes);
    }
    return go_slice_of(im, counts, 1, 0, p->n_columns);
}

/* ONNX's text gives a weight to each n-gram, and its reference and ONNX Runtime to each column. */
static go_id weighted(go_import *im, go_id counts, const pool *p)
{
    const go_reals given = go_attr_reals(im, "weights");
    if (!given.count)
        return counts;
    GO_REQUIRE(given.count >= p->count, "'weights' is shorter than the pool");
    go_need_table(im, (double)p->n_columns);
    float *weights = GO_NEW(im->arena, float, p->n_columns);
    for (int i = 0; i < p->count; i++) {
        const int64_t column = p->at[i].column;
        weights[column] = (float)given.at[column < given.count ? column : i];
    }
    return go_op2(im, GO_OP_MUL, counts,
                  go_const(im->graph, &(go_type){ GO_F32, 1, { p->n_columns } }, weights));
}

static void import_tf_idf(go_import *im)
{
    if (go_has_attr(im, "pool_strings"))
        go_unsupported(im, "the type string");
    GO_REQUIRE(go_has_attr(im, "mode"), "attribute 'mode' is missing");
    enum { TF, IDF };
    const int mode = go_attr_choice(im, "mode", GO_CHOICES("TF", "IDF", "TFIDF"));
    const go_type *type = go_in_ranked(im, 0, 1, 2);
    GO_REQUIRE(type->dtype == GO_I32 || type->dtype == GO_I64, "the input must be int32 or int64");
    const go_attrs tokens = go_attr_ints(im, "pool_int64s");
    pool p = read_pool(im, tokens);
    const uint32_t added = type->rank == 1;
    const go_id x = go_unsqueeze(im, go_cast(im->graph, go_in(im, 0), GO_I64), added);
    go_id y = count_ngrams(im, x, &p, sort(im, tokens.at, tokens.count));
    if (mode == TF)
        go_ignore_attr(im, "weights");
    else
        y = weighted(im, mode == IDF ? go_op_by(im, GO_OP_MIN, y, 1) : y, &p);
    go_out(im, 0, go_squeeze(im, y, added));
}

GO_IMPORTERS(ngrams) = {
    { "TfIdfVectorizer", import_tf_idf,
      .attrs = "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
               "pool_int64s pool_strings weights" },
    { NULL },
};
