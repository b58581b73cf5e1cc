/* What planning takes, in memory, of long and wide graphs and of huge constants. */
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "session/session.h"
#include "support/model_text.h"
#include "support/test.h"

/* It counts all that is ever allocated, and refuses what a test machine might not survive. */
static void *allocate(void *total_bytes, size_t size_bytes)
{
    *(double *)total_bytes += (double)size_bytes;
    return size_bytes > 64 << 20 ? NULL : malloc(size_bytes);
}

static void release(void *total_bytes, void *memory)
{
    (void)total_bytes;
    free(memory);
}

static double bytes_to_plan(go_arena *arena, const go_onnx_model *model, bool plain)
{
    static double total_bytes;
    total_bytes = 0;
    const go_target target = go_cpu_target(arena, NULL, 1);
    const go_type *types = go_feed_types(arena, model, &(go_shape_options){ 0 }, NULL, NULL);
    const go_host host = { &total_bytes, allocate, release };
    go_frame frame;
    GO_TRY (&frame, &host)
        go_plan_model(go_arena_new(), model, types, go_feed_count(&model->graph), &target,
                      &(go_engine_options){ .search.plain = plain });
    ck_assert_msg(go_leave(&frame) == GRAPHOPT_OK, "%s", go_last_error());
    return total_bytes;
}

static const go_onnx_model *views(go_arena *arena, int count)
{
    go_text body = { .arena = arena };
    for (int k = 0; k < count; k++)
        go_text_add(&body, " t%d = Transpose<perm=[1,2,0]>(v%d) v%d = Reshape(t%d, S)", k, k, k + 1,
                    k);
    return go_test_model(arena, "(float[4,6,10] v0) => (v%d) { S = int64[3] {4, 6, 10} %s }", count,
                         go_text_string(&body));
}

static const go_onnx_model *wide_concat(go_arena *arena, int count)
{
    go_onnx_model *model = go_test_model(arena, "(float[4,8] x) => (y) { y = Concat<axis=1>(x) }");
    go_onnx_names *parts = &model->graph.nodes.at->inputs;
    while (parts->count < count)
        GO_PUSH(arena, parts, "x");
    return model;
}

GO_TEST(a_chain_of_views_takes_linear_memory)
{
    ck_assert_double_le(bytes_to_plan(arena, views(arena, 160), false),
                        6 * bytes_to_plan(arena, views(arena, 40), false));
}

GO_TEST(a_wide_concat_takes_linear_memory)
{
    ck_assert_double_le(bytes_to_plan(arena, wide_concat(arena, 8000), true),
                        11 * bytes_to_plan(arena, wide_concat(arena, 1000), true));
}

/* A scalar, a scale, indices and a shape, each with a step of 128 MiB or of 4 TB behind it. */
GO_TEST_EACH(planning_computes_no_huge_constant, 7)
{
    static const char *const uses[] = {
        "y = Add(x, m)",
        "W = float[4,4] t = MatMul(x, W) y = Mul(t, m)",
        "k = Cast<to=7>(m) y = Gather(x, k)",
        "k = Cast<to=7>(m) A = int64[1] {0} s = Unsqueeze(k, A) y = Expand(x, s)",
    };
    const go_onnx_model *model =
        go_test_model(arena,
                      "(float[4,4] x) => (float[4,4] y) { S = int64[2] {%d} c = ConstantOfShape(S)"
                      " e = Sin(c) m = ReduceSum<keepdims=0>(e) %s }",
                      i % 2 ? 5800 : 1000000, uses[i / 2]);
    ck_assert_double_le(bytes_to_plan(arena, model, false), 8 << 20);
}

GO_TEST_EACH(what_is_past_the_budget_is_left_to_the_run, 2)
{
    /* The product is past the budget for arithmetic, unless the weights that it reads are stored.
     */
    go_graph *graph = go_graph_new(arena);
    const go_type type = { GO_F32, 2, { 2048, 2048 } };
    const go_id w =
        i ? go_const_borrowed(graph, &type, go_alloc(arena, go_type_bytes(&type), 1), false)
          : go_expand(graph, go_scalar(graph, GO_F32, 1), type.dim, 2);
    const go_id product = go_binary(graph, GO_OP_MATMUL, w, w);
    ck_assert_int_eq(go_node_of(graph, product)->constant, i);
    ck_assert(!go_graph_is_cheap(graph, product));
}

GO_TEST(a_run_computes_what_was_not_folded)
{
    const go_onnx_model *model = go_test_model(
        arena,
        "(float[1] x) => (y) { S = int64[2] {8200} c = ConstantOfShape<value=float[1] {-2}>(S)"
        " e = Abs(c) m = ReduceMax<axes=[1]>(e) s = ReduceSum(m) y = Add(x, s) }");
    const go_target target = go_cpu_target(arena, NULL, 1);
    go_session *session = go_session_new(arena, go_engine_new(arena, model, &target, NULL), NULL);
    const go_tensor x = go_test_tensor(arena, "float[1] {1}");
    ck_assert_uint_le(go_session_prepare(session, &x, 1).plan->weight_bytes, 64);
    ck_assert_double_eq(go_tensor_real(go_session_run(session, &x, 1, NULL), 0), 16401);
}
