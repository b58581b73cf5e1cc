/* Numbers of a few bits: the tiny types, Pack and Unpack, and GGUF's blocks. */
#include "export/export.h"
#include "support/answers.h"

static const go_test_case cases[] = {
    /* Ties go to even, also among the subnormal numbers. */
    { "opset 21 (float[7] x) => (y, z) { a = Cast<to=17>(x) y = Cast<to=1>(a) "
      "b = Cast<to=17, saturate=0>(x) z = Cast<to=1>(b) }",
      { "float[7] {17,19,-464,465,inf,nan,0.3}" },
      { "float[7] {16,20,-448,448,448,nan,0.3125}", "float[7] {16,20,-448,nan,nan,nan,0.3125}" } },
    { "opset 21 (float[3] x) => (y) { a = Cast<to=17>(x) y = Cast<to=1>(a) }",
      { "float[3] {0x1p-10,0x3p-10,0x1.01p-10}" },
      { "float[3] {0,0x1p-8,0x1p-9}" } },
    { "opset 21 (float[3] x) => (y, z) { a = Cast<to=19, saturate=0>(x) y = Cast<to=1>(a) "
      "b = Cast<to=20>(x) z = Cast<to=1>(b) }",
      { "float[3] {61439,-61440,inf}" },
      { "float[3] {57344,-inf,inf}", "float[3] {57344,-57344,nan}" } },
    { "opset 21 (int32[3] x) => (y) { a = Cast<to=22>(x) y = Cast<to=3>(a) }",
      { "int32[3] {7,8,-9}" },
      { "int8[3] {7,-8,7}" } },
    { "opset 23 (float[4] x) => (y, z) { S = float {2} a = QuantizeLinear<output_dtype=22>(x, S) "
      "y = DequantizeLinear(a, S) b = QuantizeLinear<output_dtype=23>(x, S) "
      "z = DequantizeLinear(b, S) }",
      { "float[4] {1,10,99,-99}" },
      { "float[4] {0,10,14,-16}", "float[4] {1,8,12,-12}" } },
    /* The type survives views, and the wait for a shape that only a run gives. */
    { "opset 21 (float[2,2] x, int64[1] s) => (y) { F = float[1] {3.3} a = Cast<to=19>(x) "
      "b = Transpose(a) c = Reshape(b, s) d = CastLike(F, c) e = Cast<to=1>(d) "
      "y = DequantizeLinear(c, e) }",
      { "float[2,2] {1,2,9,4}", "int64[1] {4}" },
      { "float[4] {3.5,28,7,14}" } },
    { "opset 29 (uint8[2,3] x) => (y, z) { y = Pack<bits=5>(x) "
      "z = Pack<bits=5, axis=0, output_type=12>(x) }",
      { "uint8[2,3] {1,2,3,31,0,16}" },
      { "uint8[2,2] {65,12,31,64}", "uint32[1,3] {993,2,515}" } },
    { "opset 29 (uint8[7] x) => (y, z) { N = int64 {7} y = Pack<radix=3, group_size=5>(x) "
      "z = Unpack<radix=3, group_size=5>(y, N) }",
      { "uint8[7] {0,1,2,0,1,1,2}" },
      { "uint8[2] {102,7}", "uint8[7] {0,1,2,0,1,1,2}" } },
    { "opset 29 (uint8[9] x) => (z) { N = int64 {9} "
      "y = Pack<radix=200, group_size=8, output_type=12>(x) "
      "z = Unpack<radix=200, group_size=8>(y, N) }",
      { "uint8[9] {199,198,1,0,199,7,199,199,199}" },
      { "uint8[9] {199,198,1,0,199,7,199,199,199}" } },
    { "opset 29 (uint8[1] x, int64 n) => (y) { y = Unpack<bits=3>(x, n) }",
      { "uint8[1] {255}", "int64 {2}" },
      { "uint8[2] {7,7}" } },
    /* The scale is -2, and the first byte holds elements 0 and 16. */
    { "opset 29 (float[1,32] x) => (y) { B = uint8[18] {0,192,240,136,136,136,136,136,136,136,136,"
      "136,136,136,136,136,136,137} w = DequantizePacked<format=\"gguf:q4_0\", shape=[1,32]>(B) "
      "y = Gemm<transB=1>(x, w) }",
      { "float[1,32] {1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,10,100,0,0,0,0,0,0,0,0,0,0,0,0,0,0,5}" },
      { "float[1,1] {-1404}" } },
};

GO_TEST_EACH(codes_give_their_defined_answers, GO_COUNT(cases))
{
    go_test_answers(arena, &cases[i]);
}

static const struct {
    int dtype;
    const char *bytes, *numbers;
} weights[] = {
    { 17, "[5] {1,56,126,127,254}", "0x1p-9,1,448,nan,-448" },
    { 18, "[5] {1,64,127,128,255}", "0x1p-10,1,240,nan,-240" },
    { 19, "[5] {60,61,124,125,252}", "1,1.25,inf,nan,-inf" },
    { 20, "[5] {64,65,127,128,255}", "1,1.25,57344,nan,-57344" },
    { 21, "[3] {33,248,7}", "1,2,8,15,7" },
    { 22, "[3] {33,248,7}", "1,2,-8,-1,7" },
    { 23, "[3] {33,247,5}", "0.5,1,6,-6,3" },
    { 24, "[5] {120,126,127,130,255}", "0x1p-7,0.5,1,8,nan" },
    { 25, "[2] {228,3}", "0,1,2,3,3" },
    { 26, "[2] {228,3}", "0,1,-2,-1,-1" },
    { 27, "[4] {1,242,253,9}", "0.125,1,7.5,-7.5,1.125" },
    { 28, "[4] {1,242,253,9}", "0.0625,0.5,28,-28,0.625" },
};

/* The model as a file gives it, where W is 5 elements of a tiny type. */
static const go_onnx_model *with_weights(go_arena *arena, int dtype, const char *bytes)
{
    go_onnx_model *model = go_test_model(
        arena,
        "opset 28 (float[5] x) => (float[5] y, float[5] z) { W = uint8%s S = float {1} "
        "a = DequantizeLinear(W, S) y = Mul(a, x) b = Cast<to=1>(W) z = Mul(x, b) }",
        bytes);
    model->graph.initializers.at[0].type = (go_type){ (go_dtype)dtype, 1, { 5 } };
    model->graph.initializers.at[0].origin = NULL;
    return go_onnx_parse(arena, go_onnx_serialize(arena, model), NULL);
}

GO_TEST_EACH(tiny_weights_are_read_and_stay_tiny_when_written, GO_COUNT(weights))
{
    const go_onnx_model *model = with_weights(arena, weights[i].dtype, weights[i].bytes);
    const go_onnx_model *both[] = { model, go_export(arena, model, &(go_export_options){ 29 }) };
    const go_tensor ones = go_test_tensor(arena, "float[5] {1}");
    const go_tensor want =
        go_test_tensor(arena, go_format(arena, "float[5] {%s}", weights[i].numbers));
    for (int m = 0; m < 2; m++) {
        go_engine *engine = go_engine_new(arena, both[m], go_test_target(arena), NULL);
        const go_tensor *got = go_session_run(go_session_new(arena, engine, NULL), &ones, 1, NULL);
        ck_assert(go_tensor_error(&got[0], &want) == 0 && go_tensor_error(&got[1], &want) == 0);
    }
    bool kept = false;
    for (int k = 0; k < both[1]->graph.initializers.count; k++)
        kept |= (int)both[1]->graph.initializers.at[k].type.dtype == weights[i].dtype;
    ck_assert(kept);
}

GO_TEST(tiny_weights_must_have_all_their_bytes)
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "is int4[5], which takes 3 bytes, but it has 2",
                    with_weights(arena, 22, "[2] {1}"));
}

static const struct {
    const char *body;
    graphopt_status status;
    const char *words;
} refused[] = {
    { "y = Pack(x)", GRAPHOPT_ERR_INVALID, "either 'bits', or both" },
    { "y = Pack<bits=2, radix=4, group_size=1>(x)", GRAPHOPT_ERR_INVALID, "either 'bits'" },
    { "y = Pack<bits=9>(x)", GRAPHOPT_ERR_INVALID, "must fit in a byte" },
    { "y = Pack<radix=2, group_size=63>(x)", GRAPHOPT_ERR_INVALID, "must fit in 63 bits" },
    { "y = Pack<bits=2, output_type=4>(x)", GRAPHOPT_ERR_INVALID, "not uint16" },
    { "N = int64 {3} y = Unpack<bits=4>(x, N)", GRAPHOPT_ERR_INVALID, "take 2 words, not 18" },
    { "N = int64 {-1} y = Unpack<bits=4>(x, N)", GRAPHOPT_ERR_INVALID, "count is negative" },
    { "y = DequantizePacked<format=\"q4_0\", shape=[32]>(x)", GRAPHOPT_ERR_INVALID,
      "'format' cannot be 'q4_0'" },
    { "y = DequantizePacked<format=\"gguf:q4_0\", shape=[2,16]>(x)", GRAPHOPT_ERR_INVALID,
      "a multiple of 32" },
    { "y = DequantizePacked<format=\"gguf:q4_1\", shape=[32]>(x)", GRAPHOPT_ERR_INVALID,
      "must be uint8[20]" },
    { "y = DequantizePacked<format=\"gguf:iq2_s\", shape=[256]>(x)", GRAPHOPT_ERR_UNSUPPORTED,
      "DequantizePacked with the format gguf:iq2_s" },
    { "t = Cast<to=24>(x) y = Cast<to=1>(t)", GRAPHOPT_ERR_UNSUPPORTED,
      "Cast with a result of the type float8e8m0" },
    { "t = Cast<to=17>(x) u = Concat<axis=0>(t, t) y = Cast<to=1>(u)", GRAPHOPT_ERR_UNSUPPORTED,
      "Concat with an input of the type float8e4m3fn" },
};

GO_TEST_EACH(what_cannot_be_decoded_is_named, GO_COUNT(refused))
{
    const go_onnx_model *model =
        go_test_model(arena, "opset 29 (uint8[18] x) => (y) { %s }", refused[i].body);
    const go_tensor *feeds = go_test_feeds(arena, model, NULL);
    GO_ASSERT_FAILS(refused[i].status, refused[i].words,
                    go_reference_run(arena, model, feeds, 1, NULL));
}
