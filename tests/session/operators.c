/* Element-wise, shape and indexing operators, against answers worked out from their definitions. */
#include "support/answers.h"

#define SIX "float[2,3] {1,2,3,4,5,6}"

static const go_test_case elementwise[] = {
    { "opset 6 (float[2,3] x) => (y) { B = float[2] {10,20} y = Add<broadcast=1, axis=0>(x, B) }",
      { SIX },
      { "float[2,3] {11,12,13,24,25,26}" } },
    { "(int32[2] x) => (y) { P = float {0.5} y = Pow(x, P) }",
      { "int32[2] {9,17}" },
      { "int32[2] {3,4}" } },
    { "(int64[2] x) => (a, b) { K = int64 {3} a = Mod(x, K) b = Mod<fmod=1>(x, K) }",
      { "int64[2] {-4,4}" },
      { "int64[2] {2,1}", "int64[2] {-1,1}" } },
    { "(float[3] x) => (a, b) { K = float {2} a = Greater(x, K) b = GreaterOrEqual(x, K) }",
      { "float[3] {1,2,3}" },
      { "bool[3] {0,0,1}", "bool[3] {0,1,1}" } },
    { "(float[3] x) => (a, b) { a = IsInf(x) b = IsInf<detect_positive=0>(x) }",
      { "float[3] {inf,-inf,nan}" },
      { "bool[3] {1,1,0}", "bool[3] {0,1,0}" } },
    { "(float[2] x) => (y) { A = float[2] {2,2} B = float {6} y = Mean(x, A, B) }",
      { "float[2] {1,4}" },
      { "float[2] {3,4}" } },
    { "(uint8[2] x) => (y) { K = uint8 {2} y = BitShift<direction=\"RIGHT\">(x, K) }",
      { "uint8[2] {255,4}" },
      { "uint8[2] {63,1}" } },
    { "opset 26 (float16[2] x) => (y) { t = Neg(x) y = BitCast<to=4>(t) }",
      { "float16[2] {-1,2}" },
      { "uint16[2] {15360,49152}" } },
    { "(float[2] x) => (y) { t = Cast<to=10>(x) y = Cast<to=1>(t) }",
      { "float[2] {2049,1e-9}" },
      { "float[2] {2048,0}" } },
    { "opset 6 (float[3] x) => (y) { y = Clip<min=0.0, max=6.0>(x) }",
      { "float[3] {-1,3,7}" },
      { "float[3] {0,3,6}" } },
    { "(float[3] x) => (y) { H = float {2} y = Clip(x, , H) }",
      { "float[3] {-9,nan,7}" },
      { "float[3] {-9,nan,2}" } },
    { "opset 20 (float[2] x) => (a, b) { a = Gelu(x) b = Gelu<approximate=\"tanh\">(x) }",
      { "float[2] {-1,2}" },
      { "float[2] {-0.15865525,1.9544997}", "float[2] {-0.158808,1.9545977}" } },
    { "(float[2] x) => (a, b, c) { a = Elu<alpha=2.0>(x) b = HardSwish(x) c = Softsign(x) }",
      { "float[2] {-1,100}" },
      { "float[2] {-1.2642411,100}", "float[2] {-0.3333333,100}", "float[2] {-0.5,0.990099}" } },
    { "opset 6 (float[1,2,2] x) => (y) { S = float[2] {2,3} y = PRelu(x, S) }",
      { "float[1,2,2] {-1,1,-1,-2}" },
      { "float[1,2,2] {-2,1,-3,-6}" } },
    { "(float[4] x) => (y) { S = float {2} Z = int8 {-1} y = QuantizeLinear(x, S, Z) }",
      { "float[4] {1,3,999,-999}" },
      { "int8[4] {-1,1,127,-128}" } },
    { "opset 21 (uint8[1,3] x) => (y) { S = float[1,2] {2,10} Z = uint8[1,2] {1,0} "
      "y = DequantizeLinear<axis=1, block_size=2>(x, S, Z) }",
      { "uint8[1,3] {0,3,4}" },
      { "float[1,3] {-2,4,40}" } },
    { "(float[3] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }",
      { "float[3] {-10,0,500}" },
      { "uint8[3] {0,5,255}", "float {2}", "uint8 {5}" } },
    { "(float[2] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }",
      { "float[2] {0,0}" },
      { "uint8[2] {0,0}", "float {1}", "uint8 {0}" } },
};

GO_TEST_EACH(elementwise_operators_give_their_defined_answers, GO_COUNT(elementwise))
{
    go_test_answers(arena, &elementwise[i]);
}

static const go_test_case shapes[] = {
    { "(float[2,3] x) => (y) { S = int64[3] {0,-1,1} y = Reshape(x, S) }",
      { SIX },
      { "float[2,3,1] {1,2,3,4,5,6}" } },
    { "(float[0,6] x) => (y) { S = int64[3] {0,2,-1} y = Reshape(x, S) }",
      { NULL },
      { "float[0,2,3]" } },
    { "(float[2,3] x) => (y) { S = int64[1] {-1} E = int64[1] {-9223372036854775807} "
      "A = int64[1] {1} T = int64[1] {-2} y = Slice(x, S, E, A, T) }",
      { SIX },
      { "float[2,2] {3,1,6,4}" } },
    { "opset 9 (float[2,3] x) => (y, z) { y = Slice<starts=[1,-2], ends=[9,99]>(x) "
      "z = Slice<starts=[2], ends=[1], axes=[1]>(x) }",
      { SIX },
      { "float[1,2] {5,6}", "float[2,0]" } },
    { "opset 18 (float[2,3] x) => (a, b) { a, b = Split<axis=1, num_outputs=2>(x) }",
      { SIX },
      { "float[2,2] {1,2,4,5}", "float[2,1] {3,6}" } },
    { "(float[2,3] x) => (y) { P = int64[4] {-1,1,0,-1} V = float {9} y = Pad(x, P, V) }",
      { SIX },
      { "float[1,3] {9,4,5}" } },
    { "opset 18 (float[2,3] x) => (y) { P = int64[2] {2,0} A = int64[1] {-1} "
      "y = Pad<mode=\"reflect\">(x, P, , A) }",
      { SIX },
      { "float[2,5] {3,2,1,2,3,6,5,4,5,6}" } },
    { "(float[2,1] x) => (y) { R = int64[2] {2,2} y = Tile(x, R) }",
      { "float[2,1] {1,2}" },
      { "float[4,2] {1,1,2,2,1,1,2,2}" } },
    { "(float[2,1] x) => (y) { S = int64[3] {1,1,2} y = Expand(x, S) }",
      { "float[2,1] {1,2}" },
      { "float[1,2,2] {1,1,2,2}" } },
    { "(float[2,3] x) => (y) { A = int64[2] {-1,0} t = Unsqueeze(x, A) u = Transpose(t) y = "
      "Squeeze(u) }",
      { SIX },
      { "float[3,2] {1,4,2,5,3,6}" } },
    { "(float[1,8,1,1] x) => (a, b, c) { a = DepthToSpace<blocksize=2>(x) "
      "b = DepthToSpace<blocksize=2, mode=\"CRD\">(x) c = SpaceToDepth<blocksize=2>(a) }",
      { "float[1,8,1,1] {0,1,2,3,4,5,6,7}" },
      { "float[1,2,2,2] {0,2,4,6,1,3,5,7}", "float[1,2,2,2] {0,1,2,3,4,5,6,7}",
        "float[1,8,1,1] {0,1,2,3,4,5,6,7}" } },
    { "() => (a, b) { S = int64 {7} L = int64 {0} D = int64 {-3} a = Range(S, L, D) "
      "P = float {0} Q = float {0.3} R = float {0.1} b = Range(P, Q, R) }",
      { NULL },
      { "int64[3] {7,4,1}", "float[3] {0,0.1,0.2}" } },
    { "(float[2,3] x) => (a, b) { K = int64 {1} a = Trilu(x, K) b = EyeLike<k=-1, dtype=6>(x) }",
      { SIX },
      { "float[2,3] {0,2,3,0,0,6}", "int32[2,3] {0,0,0,1,0,0}" } },
    { "(float[2,3] x) => (y, m, x) { y, m = Dropout(x) }", { SIX }, { SIX, "bool[2,3] {1}", SIX } },
};

GO_TEST_EACH(shape_operators_give_their_defined_answers, GO_COUNT(shapes))
{
    go_test_answers(arena, &shapes[i]);
}

static const go_test_case indexing[] = {
    { "(float[2,3] x) => (a, b, c) { I = int64 {-1} J = int32[2] {2,0} K = int64[3] {-1,0,1} "
      "a = Gather<axis=1>(x, I) b = Gather<axis=1>(x, J) c = Gather<axis=1>(x, K) }",
      { SIX },
      { "float[2] {3,6}", "float[2,2] {3,1,6,4}", "float[2,3] {3,1,2,6,4,5}" } },
    { "(float[2,3] x, int64[1,2] i) => (y) { y = GatherElements(x, i) }",
      { SIX, "int64[1,2] {-1,0}" },
      { "float[1,2] {4,2}" } },
    { "(float[2,3] x, int64[2,1] i) => (a, b) { a = GatherND(x, i) b = GatherND<batch_dims=1>(x, "
      "i) }",
      { SIX, "int64[2,1] {1,0}" },
      { "float[2,3] {4,5,6,1,2,3}", "float[2] {2,4}" } },
    { "(float[2,3] x) => (y) { I = int64[1,2] {1,1} U = float[1,2] {10,20} "
      "y = ScatterElements<axis=1, reduction=\"add\">(x, I, U) }",
      { SIX },
      { "float[2,3] {1,32,3,4,5,6}" } },
    { "(float[2,3] x) => (y) { I = int64[1,1] {-1} U = float[1,3] {7,8,9} y = ScatterND(x, I, U) }",
      { SIX },
      { "float[2,3] {1,2,3,7,8,9}" } },
    { "(int64[3] x) => (y) { D = int64 {2} V = float[2] {5,7} y = OneHot<axis=0>(x, D, V) }",
      { "int64[3] {0,-1,2}" },
      { "float[2,3] {7,5,5,5,7,5}" } },
    { "(float[2,3] x) => (y) { L = int64[2] {2,3} y = ReverseSequence<batch_axis=0, "
      "time_axis=1>(x, L) }",
      { SIX },
      { "float[2,3] {2,1,3,6,5,4}" } },
    { "(float[2,2] x) => (y) { y = NonZero(x) }",
      { "float[2,2] {0,3,-1,0}" },
      { "int64[2,2] {0,1,1,0}" } },
    { "(float[2,2] x) => (y) { y = NonZero(x) }", { "float[2,2] {0}" }, { "int64[2,0]" } },
    { "(float[2,3] x, bool[3] c) => (y) { y = Compress<axis=1>(x, c) }",
      { SIX, "bool[3] {1,0,1}" },
      { "float[2,2] {1,3,4,6}" } },
    { "(int32[5] x) => (y, f, k, n) { y, f, k, n = Unique(x) }",
      { "int32[5] {4,1,4,3,1}" },
      { "int32[3] {1,3,4}", "int64[3] {1,3,0}", "int64[5] {2,0,2,1,0}", "int64[3] {2,1,2}" } },
    { "(float[2,3] x) => (y, k) { y, f, k = Unique<axis=1, sorted=0>(x) }",
      { "float[2,3] {2,1,2,0,0,0}" },
      { "float[2,2] {2,1,0,0}", "int64[3] {0,1,0}" } },
    { "(float[2,3] x) => (y, n) { s = SplitToSequence<axis=1, keepdims=0>(x) P = int64 {0} "
      "t = SequenceAt(s, P) u = SequenceErase(s, P) v = SequenceInsert(u, t) "
      "y = ConcatFromSequence<axis=1, new_axis=1>(v) n = SequenceLength(u) }",
      { SIX },
      { "float[2,3] {2,3,1,5,6,4}", "int64 {2}" } },
};

GO_TEST_EACH(indexing_operators_give_their_defined_answers, GO_COUNT(indexing))
{
    go_test_answers(arena, &indexing[i]);
}

static const struct {
    const char *body, *words;
} invalid[] = {
    { "S = int64[2] {-1,-1} y = Reshape(x, S)", "more than one -1" },
    { "S = int64[1] {5} y = Reshape(x, S)", "node 'Reshape_y' (Reshape)" },
    { "I = int64 {2} y = Gather(x, I)", "out of range" },
    { "I = int64[1,1] {3} y = GatherElements<axis=1>(x, I)", "index 3 is out of range" },
    { "I = int64[1,2] {0,-4} U = float[1] y = ScatterND(x, I, U)", "index -4 is out of range" },
    { "y, z = Split<axis=1>(x)", "do not add up" },
    { "y = Concat<axis=2>(x, x)", "axis 2 is out of range" },
    { "y = Transpose<perm=1>(x)", "'perm' must be a list" },
    { "Z = int64 {0} y = Range(Z, Z, Z)", "the step is 0" },
    { "y = Add(x)", "input 2 is missing" },
};

GO_TEST_EACH(an_invalid_node_is_an_error, GO_COUNT(invalid))
{
    const go_onnx_model *model =
        go_test_model(arena, "(float[2,3] x) => (y) { %s }", invalid[i].body);
    const go_tensor *feeds = go_test_feeds(arena, model, NULL);
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, invalid[i].words,
                    go_reference_run(arena, model, feeds, 1, NULL));
}

static double mean_of_power(const go_tensor *x, int power)
{
    double sum = 0;
    for (int64_t i = 0; i < go_type_count(&x->type); i++)
        sum += power == 1 ? go_tensor_real(x, i) : go_tensor_real(x, i) * go_tensor_real(x, i);
    return sum / (double)go_type_count(&x->type);
}

GO_TEST(seeded_noise_has_the_stated_moments_and_repeats)
{
    const go_onnx_model *model = go_test_model(
        arena, "() => (u, n) { u = RandomUniform<shape=[9999], low=2.0, high=4.0, seed=1.0>() "
               "n = RandomNormal<shape=[9999], scale=2.0, seed=2.0>() }");
    const go_tensor *first = go_reference_run(arena, model, NULL, 0, NULL);
    ck_assert_double_eq_tol(mean_of_power(&first[0], 1), 3, 0.05);
    ck_assert_double_eq_tol(mean_of_power(&first[1], 1), 0, 0.1);
    ck_assert_double_eq_tol(mean_of_power(&first[1], 2), 4, 0.3);
    go_test_assert_close(&go_reference_run(arena, model, NULL, 0, NULL)[1], &first[1]);
}
