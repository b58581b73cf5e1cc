/* Encoded weights stay encoded, from the file to the kernel. */
#include "base/number.h"
#include "plan/file.h"
#include "support/answers.h"
#include "support/folder.h"

#define NBITS "com.microsoft.MatMulNBits<block_size=32,"
#define X64 "(float[1,n,64] x) => "
#define Q64 " Q = uint8[40,2,16] S = float[40,2] "
#define IDS "opset 21 (int64[1,n] x) => (y) {"

static const struct {
    const char *model, *algorithms; /* Of its contractions. */
    bool rounds;                    /* They do that for themselves. */
} cases[] = {
    { X64 "(y) {" Q64 "y = " NBITS "K=64, N=40, accuracy_level=4>(x, Q, S) }", "blocks", true },
    { X64 "(y) {" Q64 "Z = uint8[40,1] y = " NBITS "K=64, N=40>(x, Q, S, Z) }", "decoded" },
    /* Siblings with zero points of their own. */
    { X64 "(y) {" Q64 "P = uint8[40,2,16] T = float[40,2] Z = uint8[40,1] U = uint8[40,1]"
          " a = " NBITS "K=64, N=40, accuracy_level=4>(x, Q, S, Z)"
          " b = " NBITS "K=64, N=40, accuracy_level=4>(x, P, T, U) y = Add(a, b) }",
      "blocks", true },
    /* A short last block. */
    { "(float[1,n,50] x) => (y) {" Q64 "y = " NBITS "K=50, N=40, accuracy_level=4>(x, Q, S) }",
      "blocks" },
    { "opset 21 (float[1,n,50] x) => (y) { Q = int8[50,40] S = float[2,40] Z = int8[2,40]"
      " w = DequantizeLinear<axis=0, block_size=32>(Q, S, Z) y = MatMul(x, w) }",
      "decoded" },
    /* Not the rounding that a kernel does: the step is the largest magnitude over 100. */
    { "opset 21 " X64 "(y) { Q = int8[64,40] S = float[2,40] H = float {100} A = int64[1] {2}"
      " w = DequantizeLinear<axis=0, block_size=32>(Q, S) a = Abs(x) m = ReduceMax(a, A) s = "
      "Div(m, H)"
      " q = QuantizeLinear<axis=2, block_size=64, output_dtype=3>(x, s)"
      " d = DequantizeLinear<axis=2, block_size=64>(q, s) y = MatMul(d, w) }",
      "blocks" },
    /* A scale on the way in must not move into the weights. */
    { X64 "(y) { W = float16[64,40] G = float[64] w = Cast<to=1>(W) g = Mul(x, G)"
          " y = MatMul(g, w) }",
      "decoded" },
    { "opset 21 " X64 "(y) { F8 = int8[64,40] S = float[40] w = DequantizeLinear(F8, S)"
      " y = MatMul(x, w) }",
      "decoded" },
    { IDS " I4 = int8[600,128] S = float[600,4]"
          " y = com.microsoft.GatherBlockQuantized<block_size=32>(I4, x, S) }",
      "" },
    { IDS " W = float16[600,128] w = Cast<to=1>(W) y = Gather(w, x) }", "" },
    { IDS " W = bfloat16[600,128] g = Gather(W, x) y = Cast<to=1>(g) }", "" },
    { IDS " Q = int8[600,128] S = float[600,4] Z = int8[600,4]"
          " w = DequantizeLinear<block_size=32>(Q, S, Z) y = Gather(w, x) }",
      "" },
};

/* Bytes take any value. The names I4 and F8 make them int4 and float8e4m3fnuz. */
static go_onnx_model *model_of(go_arena *arena, const char *text)
{
    go_onnx_model *model = go_test_model(arena, "%s", text);
    uint64_t seed = 1;
    for (int i = 0; i < model->graph.initializers.count; i++) {
        go_onnx_tensor *tensor = &model->graph.initializers.at[i];
        for (size_t k = 0; go_dtype_is_byte(tensor->type.dtype) && k < tensor->size_bytes; k++)
            ((uint8_t *)tensor->data)[k] = (uint8_t)(go_random(&seed) >> 40);
        if (!strcmp(tensor->name, "I4")) {
            tensor->type.dtype = 22;
            tensor->size_bytes = (tensor->size_bytes + 1) / 2;
        } else if (!strcmp(tensor->name, "F8")) {
            tensor->type.dtype = 18;
        }
    }
    return model;
}

static void check_plan(const go_plan *plan, const char *algorithms, bool rounds)
{
    int n_products = 0;
    for (const go_step *step = plan->steps.at; step < plan->steps.at + plan->steps.count; step++)
        for (int s = 0; s < step->kernel.n_stages; s++) {
            const go_stage *stage = step->kernel.stage[s];
            if (stage->anchor != GO_OP_MATMUL)
                continue;
            n_products++;
            ck_assert_ptr_nonnull(strstr(step->kernel.algorithm[s].name, algorithms));
            ck_assert_int_eq(stage->operand[0].rounding != 0, rounds);
        }
    ck_assert_int_eq(n_products > 0, *algorithms != 0);
    /* Scales are floats, but there is less than one for every 16 weights. */
    const int64_t weights = *algorithms ? 50 * 40 : 600 * 128;
    for (int i = 0; i < plan->buffers.count; i++) {
        const go_buffer *buffer = &plan->buffers.at[i];
        const go_type *type =
            buffer->kind == GO_BUFFER_CONSTANT ? go_type_of(plan->constants, buffer->index) : NULL;
        ck_assert(!type || type->dtype != GO_F32 || go_type_count(type) < weights / 8);
    }
}

/* The first run is planned for its sizes, and the later ones for a range. */
GO_TEST_EACH(weights_are_never_widened, GO_COUNT(cases))
{
    const go_onnx_model *model = model_of(arena, cases[i].model);
    go_session *session =
        go_session_new(arena, go_engine_new(arena, model, go_test_target(arena), NULL), NULL);
    const char *input = strchr(cases[i].model, '(') + 1;
    const bool takes_ids = *input == 'i';
    const int depth = takes_ids ? 0 : strstr(input, "50] x") ? 50 : 64;
    static const int rows[] = { 11, 1, 6, 7 };
    for (int k = 0; k < GO_COUNT(rows); k++) {
        go_tensor x = go_tensor_new(
            arena, &(go_type){ takes_ids ? GO_I64 : GO_F32, 3 - takes_ids, { 1, rows[k], depth } });
        go_tensor_randomise(&x, (uint64_t)k + 1);
        for (int row = 0; takes_ids && row < rows[k]; row++)
            go_tensor_set_int(&x, row, row * 97 - 600);
        check_plan(go_session_prepare(session, &x, 1).plan, cases[i].algorithms, cases[i].rounds);
        const go_tensor *want = go_reference_run(arena, model, &x, 1, NULL);
        ck_assert_double_le(go_tensor_error(go_session_run(session, &x, 1, NULL), want), 1e-5);
    }
}

GO_TEST_EACH(a_saved_plan_keeps_nibbles_packed, 2)
{
    const go_onnx_model *model = model_of(
        arena, i ? "opset 21 (float[3,999] x) => (y) { Q = uint8[63,32,16] S = float[63,32] "
                   "Z = uint8[63,16] y = " NBITS "K=999, N=63>(x, Q, S, Z) }"
                 : "opset 21 (float[3,999] x) => (y) { I4 = int8[999,63] S = float[32,63] "
                   "w = DequantizeLinear<axis=0, block_size=32>(I4, S) y = MatMul(x, w) }");
    const go_target *target = go_test_target(arena);
    go_tensor x = go_test_tensor(arena, "float[3,999]");
    const go_saved_plan saved = { .plan =
                                      go_plan_model(arena, model, &x.type, 1, target, NULL).plan,
                                  .name = "",
                                  .device = "cpu",
                                  .inputs = (const char *[]){ "x" },
                                  .outputs = (const char *[]){ "y" },
                                  .n_nodes = 2,
                                  .nodes = (go_saved_node[]){ { "", "", "" }, { "", "", "" } } };
    const char *path = go_format(arena, "%s/plan", go_test_folder(arena));
    go_plan_save(&saved, path);
    const go_bytes file = go_file_map(arena, path);
    ck_assert_uint_lt(file.size, 999 * 63 * 3 / 4);
    const go_plan *plan = go_plan_bind(arena, go_plan_read(arena, file, true)->plan, target);
    go_session *session = go_session_new(arena, go_engine_of_plan(arena, plan, target), NULL);
    ck_assert_double_le(go_tensor_error(go_session_run(session, &x, 1, NULL),
                                        go_reference_run(arena, model, &x, 1, NULL)),
                        1e-5);
}
