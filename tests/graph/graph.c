#include "graph/graph.h"

#include <math.h>

#include "graph/evaluate.h"
#include "graph/halves.h"
#include "graph/sample.h"
#include "support/test.h"

static go_id vector(go_graph *graph, int count, const int64_t *values)
{
    return go_const(graph, &(go_type){ GO_I64, 1, { count } }, values);
}

GO_TEST(equal_terms_are_one_node_with_every_source)
{
    go_graph *graph = go_graph_new(arena);
    const go_id two = go_scalar(graph, GO_F32, 2);
    const go_id x = go_input(graph, &(go_type){ GO_F32, 1, { 3 } });
    graph->sources = go_set_of(arena, 0);
    const go_id product = go_binary(graph, GO_OP_MUL, two, x);
    const go_set first = go_node_of(graph, product)->sources;
    for (int source = 1; source < 100; source++) {
        graph->sources = go_set_of(arena, source ^ (source > 50));
        ck_assert_int_eq(go_binary(graph, GO_OP_MUL, x, go_scalar(graph, GO_F32, 2)), product);
    }
    ck_assert_int_eq(go_node_of(graph, product)->in[1], two);
    ck_assert_int_eq(go_node_of(graph, product)->sources.count, 99);
    ck_assert(go_set_has(go_node_of(graph, product)->sources, 98));
    ck_assert(first.count == 1 && first.at[0] == 0);
    ck_assert_int_ne(go_scalar(graph, GO_F32, 0.0), go_scalar(graph, GO_F32, -0.0));
    ck_assert_int_ne(go_input(graph, go_type_of(graph, x)), x);
}

GO_TEST(what_changes_nothing_is_its_operand)
{
    go_graph *graph = go_graph_new(arena);
    const go_id x = go_input(graph, &(go_type){ GO_F32, 2, { 3, 3 } });
    ck_assert_int_eq(go_cast(graph, x, GO_F32), x);
    ck_assert_int_eq(go_expand(graph, x, (go_dim[]){ 1 }, 1), x);
    ck_assert_int_eq(go_slice_axis(graph, x, (go_slice){ 0, 0, 1, 3 }), x);
    ck_assert_int_ne(go_slice_axis(graph, x, (go_slice){ 0, 2, -1, 3 }), x);
    ck_assert_int_ne(go_transpose(graph, x, (int64_t[]){ 1, 0 }), x);
    ck_assert(go_node_of(graph, go_slice_axis(graph, x, (go_slice){ 0, 0, 1, 0 }))->constant);
}

GO_TEST(operands_that_do_not_fit_are_named)
{
    go_graph *graph = go_graph_new(arena);
    const go_id x = go_input(graph, &(go_type){ GO_F32, 2, { 2, 3 } });
    const graphopt_status invalid = GRAPHOPT_ERR_INVALID;
    GO_ASSERT_FAILS(invalid, "float32[2,3]", go_binary(graph, GO_OP_MATMUL, x, x));
    GO_ASSERT_FAILS(invalid, "int64", go_binary(graph, GO_OP_ADD, x, go_scalar(graph, GO_I64, 1)));
    GO_ASSERT_FAILS(invalid, "float32[5]", go_reshape(graph, x, (go_dim[]){ 5 }, 1));
    GO_ASSERT_FAILS(invalid, "negative", go_reshape(graph, x, (go_dim[]){ -2, -3 }, 2));
    GO_ASSERT_FAILS(invalid, "twice", go_transpose(graph, x, (int64_t[]){ 1, 1 }));
    GO_ASSERT_FAILS(invalid, "1 to 3", go_slice_axis(graph, x, (go_slice){ 1, 1, 2, 2 }));
    GO_ASSERT_FAILS(invalid, "overflows", go_expand(graph, x, (go_dim[]){ INT64_MAX, 2, 3 }, 3));
}

GO_TEST(shape_arithmetic_keeps_its_symbols)
{
    go_graph *graph = go_graph_new(arena);
    const go_dim batch = go_dim_symbol(graph->dims, "batch");
    const go_id shape = vector(graph, 2, (go_dim[]){ batch, 6 });
    const go_id minus_one = go_scalar(graph, GO_I64, -1);
    const go_id kept =
        go_where(graph, go_binary(graph, GO_OP_EQ, shape, minus_one), minus_one, shape);
    const go_id half = go_binary(graph, GO_OP_DIV, go_reduce(graph, GO_OP_REDUCE_PROD, kept, 1),
                                 go_scalar(graph, GO_I64, 2));
    ck_assert(go_node_of(graph, half)->symbolic && !go_node_of(graph, half)->constant);
    ck_assert_int_eq(go_tensor_int(go_graph_value(graph, half), 0),
                     go_dim_mul(graph->dims, batch, 3));
    ck_assert_ptr_null(go_graph_value(graph, go_cast(graph, shape, GO_F32)));
    ck_assert_ptr_null(
        go_graph_value(graph, go_binary(graph, GO_OP_LT, shape, go_scalar(graph, GO_I64, 4))));

    const go_id width = go_emit(graph, GO_OP_GATHER, GO_ATTRS(0), (go_id[]){ shape, minus_one }, 2);
    double value;
    ck_assert(go_graph_scalar(graph, go_cast(graph, width, GO_F32), &value));
    ck_assert_double_eq(value, 6);
    ck_assert(!go_node_of(graph, go_expand(graph, width, &batch, 1))->constant);
}

GO_TEST(a_recipe_has_one_fingerprint_in_every_graph)
{
    const go_type type = { GO_F32, 1, { 1000 } };
    const float *weights = GO_NEW(arena, float, 2000);
    uint64_t fingerprint[3];
    for (int n = 0; n < 3; n++) {
        go_graph *graph = go_graph_new(arena);
        if (n)
            go_scalar(graph, GO_F32, 2);
        const go_id w = go_const_borrowed(graph, &type, n == 2 ? weights + 1000 : weights, false);
        const go_id scaled = go_binary(graph, GO_OP_MUL, w, go_scalar(graph, GO_F32, 2));
        fingerprint[n] = go_node_of(graph, scaled)->fingerprint;
    }
    ck_assert(fingerprint[0] == fingerprint[1] && fingerprint[0] != fingerprint[2]);
}

GO_TEST(a_deep_graph_is_copied_and_evaluated)
{
    go_graph *from = go_graph_new(arena), *to = go_graph_new(arena);
    go_id sum = go_input(from, &(go_type){ GO_I64 });
    for (int n = 0; n < 50000; n++)
        sum = go_binary(from, GO_OP_ADD, sum, go_scalar(from, GO_I64, 1));
    go_id *copies = GO_NEW(arena, go_id, from->nodes.count);
    for (int n = 0; n < from->nodes.count; n++)
        copies[n] = n ? GO_NONE : go_scalar(to, GO_I64, 7);
    double value;
    ck_assert(go_graph_scalar(to, go_graph_copy(to, from, sum, copies), &value));
    ck_assert_double_eq(value, 50007);
}

static const struct {
    float seen, hidden;
    bool causal;
} triangles[] = { { 0, -INFINITY, true }, { 0, -1e4F, true }, { 1, 0, true },
                  { 0, 1, true },         { 0, 0, false },    { 0.5F, -3, false } };

GO_TEST_EACH(a_sample_tells_a_causal_mask_from_a_bias, GO_COUNT(triangles))
{
    enum { ROWS = 20, COLUMNS = 24 };
    float mask[ROWS][COLUMNS];
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            mask[row][column] =
                column > row + COLUMNS - ROWS ? triangles[i].hidden : triangles[i].seen;
    go_graph *graph = go_graph_new(arena);
    const go_id stored = go_const(graph, &(go_type){ GO_F32, 2, { ROWS, COLUMNS } }, mask);
    const go_id padding = go_input(graph, &(go_type){ GO_F32, 3, { 2, 1, COLUMNS } });
    ck_assert(go_graph_looks_causal(graph, go_binary(graph, GO_OP_ADD, padding, stored)) ==
              triangles[i].causal);
}

/* The first fills a weight, and the second is its last element. */
static const struct {
    float most, last;
    go_dtype half;
} halved[] = {
    { 1.5F, 0x1.fep127F, GO_BF16 },
    { 1.5F, 0x1p-133F, GO_BF16 },
    { 1.5F, 65504, GO_F16 },
    { 1.5F, 0x1.002p0F, GO_NO_DTYPE },
    { 0x1.004p0F, -0.0F, GO_F16 },
    { 0x1.004p0F, -0x1.ff8p-15F, GO_F16 },
    { 0x1.004p0F, 0x1p-24F, GO_F16 },
    { 0x1.004p0F, 0x1.8p-24F, GO_NO_DTYPE },
    { 0x1.004p0F, 0x1p-25F, GO_NO_DTYPE },
    { 0x1.004p0F, 0x1.ffcp-15F, GO_NO_DTYPE },
    { 0x1.004p0F, 65536, GO_NO_DTYPE },
    { 0x1.004p0F, NAN, GO_NO_DTYPE },
    { 0.1F, 1, GO_NO_DTYPE },
};

GO_TEST_EACH(a_half_type_must_hold_every_element, GO_COUNT(halved))
{
    enum { COUNT = (1 << 20) + 3 };
    go_graph *graph = go_graph_new(arena);
    const go_tensor w = go_tensor_new(arena, &(go_type){ GO_F32, 2, { 1, COUNT } });
    for (int k = 0; k < COUNT; k++)
        ((float *)w.data)[k] = k < COUNT - 1 ? halved[i].most : halved[i].last;
    const go_id id = go_const_borrowed(graph, &w.type, w.data, false);
    const go_id parts[] = { go_expand(graph, go_scalar(graph, GO_F32, 2), w.type.dim, 2), id };
    ck_assert_int_eq(go_exact_half_of(graph, id), halved[i].half);
    ck_assert_int_eq(go_exact_half_of(graph, go_concat(graph, parts, 2, 0)), halved[i].half);
    ck_assert_int_eq(go_exact_half_of(graph, go_binary(graph, GO_OP_MUL, id, id)), GO_NO_DTYPE);
}

GO_TEST(a_sample_tells_patterned_weights_from_trained_ones)
{
    enum { COUNT = 4096 };
    go_graph *graph = go_graph_new(arena);
    go_tensor noise = go_tensor_new(arena, &(go_type){ GO_F32, 1, { COUNT } });
    go_tensor_randomise(&noise, 1);
    float *w = noise.data, positive[COUNT];
    int8_t coarse[COUNT];
    for (int k = 0; k < COUNT; k++) {
        positive[k] = fabsf(w[k]);
        coarse[k] = (int8_t)lrintf(2 * w[k]);
    }
    memset(w, 0, COUNT / 4 * sizeof *w); /* Filters that are switched off. */
    const go_id trained = go_const(graph, &noise.type, w), half = go_scalar(graph, GO_F32, 0.5);
    const go_id bytes = go_const(graph, &(go_type){ GO_I8, 1, { COUNT } }, coarse);
    const go_id centred =
        go_binary(graph, GO_OP_SUB, go_cast(graph, bytes, GO_F32), go_scalar(graph, GO_F32, 0));
    ck_assert_uint_eq(go_graph_looks(graph, trained), 0);
    ck_assert_uint_eq(go_graph_looks(graph, go_input(graph, &noise.type)), 0);
    ck_assert_uint_eq(go_graph_looks(graph, go_const(graph, &noise.type, positive)),
                      GO_LOOKS_ONE_SIGNED);
    ck_assert(!(go_graph_looks(graph, bytes) & GO_LOOKS_LARGE));
    ck_assert(go_graph_looks(graph, go_const(graph, &(go_type){ GO_U8, 1, { COUNT } }, coarse)) &
              GO_LOOKS_LARGE);
    ck_assert_uint_eq(go_graph_looks(graph, centred), GO_LOOKS_WHOLE | GO_LOOKS_SPARSE);
    ck_assert_uint_eq(go_graph_looks(graph, go_binary(graph, GO_OP_MUL, centred, half)),
                      GO_LOOKS_SPARSE);
}
