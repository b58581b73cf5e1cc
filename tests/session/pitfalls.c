/* Graphs that look like something which may be rewritten, and are not it. */
#include "support/answers.h"

#define NORM(c) "S = float[" c "] B = float[" c "] M = float[" c "] R = float[" c "] V = Exp(R) "
#define RIM "P = int64[8] {0,0,1,1,0,0,1,1} "

static const go_test_case cases[] = {
    /* Folding into weights. */
    { "(float[1,6,3,4] x) => (y) { W = float[6,4,2,2] " NORM(
        "8") "t = ConvTranspose<group=2, strides=[2,1]>(x, W) y = BatchNormalization(t, S, B, M, "
             "V) }" },
    { "(float[2,20,5,5] x) => (y) { W = float[40,10,1,1] C = float[2,40,5,5] "
      "t = Conv<group=2>(x, W) y = Add(C, t) }" },
    { "(float[1,4,4,4] x) => (y) { W = float[4,4,1,1] K = float[4] t = Conv(x, W) y = Mul(t, K) "
      "}" },
    { "(float[3,5] x) => (y) { W = float[6,5] C = float[3,1] " NORM(
        "6") "t = Gemm<alpha=3.0, beta=-0.5, transB=1>(x, W, C) y = BatchNormalization(t, S, B, M, "
             "V) }" },
    { "(float[1,3,6,6] x) => (y, z) { W = float[5,3,3,3] " NORM(
        "5") "t = Conv(x, W) y = BatchNormalization(t, S, B, M, V) z = BatchNormalization(t, B, S, "
             "M, V) }" },
    { "(float[1,3,6,6] x) => (y) { W = float[5,3,3,3] " NORM(
        "3") "t = BatchNormalization(x, S, B, M, V) y = Conv<pads=[1,1,1,1]>(t, W) }" },
    { "(float[1,2] x) => (y, z) { W = float[2,2] {1.5,3.5,1.5,-1.5} T = float[2] {2,0} "
      "S = float[2] {1,inf} m = MatMul(x, W) d = Div(m, T) y = Tanh(d) n = Neg(x) "
      "p = MatMul(n, W) e = Mul(p, S) z = Tanh(e) }",
      { "float[1,2] {1,1}" },
      { "float[1,2] {0.90514825,1}", "float[1,2] {-0.99505475,-1}" } },
    /* The sign of a product with zero, and a count that is divided. */
    { "(float[1,2] x) => (y) { W = float[2,2] {1.5,0.5,1.5,-1.5} S = float[2] {1,0} "
      "m = MatMul(x, W) t = Mul(m, S) r = Reciprocal(t) y = Tanh(r) }",
      { "float[1,2] {1,1}" },
      { "float[1,2] {0.32151273,-1}" } },
    { "(float[1,1,3,3] x) => (y) { W = float[1,1,3,3] {1} K = float {9} E = float {1} "
      "c = Conv(x, W) m = Div(c, K) y = Equal(m, E) }",
      { "float[1,1,3,3] {1}" },
      { "bool[1,1,1,1] {1}" } },
    /* Padding. */
    { "(float[1,1,2,2] x) => (y) { " RIM
      "t = Pad(x, P) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t) }",
      { "float[1,1,2,2] {-1,-2,3,-4}" },
      { "float[1,1,2,2] {0,0,3,0}" } },
    { "(float[1,1,1,1] x) => (y) { " RIM "t = Pad(x, P) y = AveragePool<kernel_shape=[3,3]>(t) }",
      { "float[1,1,1,1] {18}" },
      { "float[1,1,1,1] {2}" } },
    { "(float[1,2,5,5] x) => (y) { " RIM
      "K = float {1} W = float[3,2,3,3] t = Pad(x, P, K) y = Conv(t, W) }" },
    { "(float[1,2,5,5] x) => (y) { " RIM
      "W = float[3,2,3,3] t = Pad<mode=\"edge\">(x, P) y = Conv(t, W) }" },
    { "(float[1,2,7,7] x) => (y) { P = int64[8] {0,0,-2,1,0,0,0,-1} W = float[3,2,3,3] "
      "t = Pad(x, P) y = Conv<pads=[1,0,1,0]>(t, W) }" },
    { "opset 19 (float[1,1,1,3] x) => (y) { y = AveragePool<kernel_shape=[1,2], strides=[1,2], "
      "ceil_mode=1, count_include_pad=1>(x) }",
      { "float[1,1,1,3] {2,4,8}" },
      { "float[1,1,1,2] {3,8}" } },
    { "(float[1,9,2,2] x) => (y) { t = Sqrt(x) p = MaxPool<kernel_shape=[2,2]>(t) r = Relu(p) "
      "m = Max(r, t) n = IsNaN(m) y = Cast<to=1>(n) }" },
    /* Products. */
    { "(float[3,3] x) => (y) { W = float[3,2] t = Transpose<perm=[0,1]>(x) y = MatMul(t, W) }" },
    { "(float[2,5] x, float[2] v) => (y) { t = Transpose(x) y = MatMul(t, v) }" },
    { "(float[2,3] a, float[3,1] b, float[4,1,5] c) => (y) { t = MatMul(a, b) y = Add(t, c) }" },
    { "(float16[1,1] x) => (y) { W = float16[1,1] {30000} K = float16 {64} t = MatMul(x, W) y = "
      "Mul(t, K) }",
      { "float16[1,1] {0.0078125}" },
      { "float16[1,1] {15000}" } },
    /* Types. */
    { "(double[2] x) => (y) { K = double {1e-12} t = Add(x, K) u = Sub(t, x) y = Relu(u) }",
      { "double[2] {0,0}" },
      { "double[2] {1e-12,1e-12}" } },
    { "(float[3] x) => (y) { t = Cast<to=7>(x) y = Cast<to=9>(t) }",
      { "float[3] {0.9,-0.2,-1}" },
      { "bool[3] {0,0,1}" } },
    { "(int32[2] x) => (y) { K = int32 {2} t = Div(x, K) y = Mul(t, K) }",
      { "int32[2] {5,-7}" },
      { "int32[2] {4,-6}" } },
    { "(int64[1] x) => (y) { K = int64 {9007199254740993} y = Add(x, K) }",
      { "int64[1] {2}" },
      { "int64[1] {9007199254740995}" } },
    { "(float[2] x) => (y) { Z = float {0} y = Mul(x, Z) }",
      { "float[2] {inf,1}" },
      { "float[2] {nan,0}" } },
    { "(float[1] x) => (y) { K = float {1e-12} t = Add(x, K) y = Sqrt(t) }",
      { "float[1] {0}" },
      { "float[1] {1e-6}" } },
    { "(float[0,4] x) => (y) { S = int64[3] {2,0,0} y = Reshape<allowzero=1>(x, S) }",
      { NULL },
      { "float[2,0,0]" } },
    { "(float[3,0] a, float[0,2] b) => (y) { y = MatMul(a, b) }", { NULL }, { "float[3,2] {0}" } },
    { "(float[2,0] x, float[2,1] z) => (a, b) { t = Neg(x) a = ReduceSum<keepdims=0>(t) "
      "b = Concat<axis=1>(t, z, x) }",
      { "float[2,0]", "float[2,1] {3,4}" },
      { "float {0}", "float[2,1] {3,4}" } },
    /* Only a Cast rounds to a half type on the way. */
    { "(float16[1,2] x) => (y) { W = float16[2,1] {1} K = float16 {2048} t = MatMul(x, W) "
      "y = Sub(t, K) }",
      { "float16[1,2] {2048,1}" },
      { "float16[1,1] {1}" } },
    /* Quantised values. */
    { "(float[5] x) => (y) { S = float {2} Z = int8 {0} q = QuantizeLinear(x, S, Z) "
      "t = DequantizeLinear(q, S, Z) K = float {1} y = Div(K, t) }",
      { "float[5] {nan,-0.5,inf,-999,3}" },
      { "float[5] {inf,inf,0.003937008,-0.00390625,0.25}" } },
    { "(uint8[1,40000] x) => (y) { W = uint8[40000,1] {255} t = MatMulInteger(x, W) "
      "y = Cast<to=1>(t) }",
      { "uint8[1,40000] {255}" },
      { "float[1,1] {-1693967296}" } },
    { "(uint8[1,999] x, uint8[999,1] w) => (y, z) { W = uint8[999,1] {255} K = float {64959976} "
      "s = MatMulInteger(x, W) f = Cast<to=1>(s) y = Sub(f, K) "
      "t = MatMulInteger(x, w) g = Cast<to=1>(t) z = Sub(g, K) }",
      { "uint8[1,999] {255}", "uint8[999,1] {255}" },
      { "float[1,1] {0}", "float[1,1] {0}" } },
    { "(uint8[1,111,3,3] x) => (y) { W = uint8[1,111,3,3] {255} K = float {64959976} "
      "s = ConvInteger(x, W) f = Cast<to=1>(s) y = Sub(f, K) }",
      { "uint8[1,111,3,3] {255}" },
      { "float[1,1,1,1] {0}" } },
    /* Indices that name whole rows, and some that do not. */
    { "(float[2,2,2] x, int64[2,1,1] i) => (y) { S = int64[3] {2,1,2} e = Expand(i, S) "
      "y = GatherElements<axis=1>(x, e) }",
      { "float[2,2,2] {1,2,3,4,5,6,7,8}", "int64[2,1,1] {-1,0}" },
      { "float[2,1,2] {3,4,5,6}" } },
    { "(float[2,3] x, int64[1,1] i) => (y) { S = int64[2] {1,2} e = Expand(i, S) "
      "y = GatherElements(x, e) }",
      { "float[2,3] {1,2,3,4,5,6}", "int64[1,1] {1}" },
      { "float[1,2] {4,5}" } },
    { "(float[2,2] x, int64[2,1] i) => (y) { S = int64[2] {2,2} e = Expand(i, S) "
      "y = ScatterElements<reduction=\"add\">(x, e, x) }",
      { "float[2,2] {1,2,3,4}", "int64[2,1] {1,1}" },
      { "float[2,2] {1,2,7,10}" } },
    /* Look-alikes. */
    { "(float[5,5] x) => (y) { m = ReduceMean<axes=[1], keepdims=0>(x) y = Sub(x, m) }" },
    { "opset 12 (float[1,2,2] x) => (y) { y = Softmax(x) }",
      { "float[1,2,2] {7}" },
      { "float[1,2,2] {0.25}" } },
    { "(float[1,3] x) => (y) { y = Softmax(x) }",
      { "float[1,3] {-9000,-inf,-9000}" },
      { "float[1,3] {0.5,0,0.5}" } },
    /* The model's interface. */
    { "(float[3,9] x) => (s, y, s, x) { s = Sigmoid(x) y = Mul(x, s) }" },
    { "(float[1,2,3,3] x) => (t, y) { W = float[4,2,1,1] t = Conv(x, W) u = Concat<axis=1>(t, x, "
      "t) y = Relu(u) }" },
    { "(float[2] x) => (K, y) { K = float[2] y = Identity(x) }" },
    { "(float[99] x) => (y) { a = RandomNormalLike(x) b = RandomNormalLike(x) e = Equal(a, b) "
      "f = Cast<to=1>(e) y = ReduceMin<keepdims=0>(f) }",
      { NULL },
      { "float {0}" } },
};

GO_TEST_EACH(a_plan_keeps_the_answer, GO_COUNT(cases))
{
    go_test_answers(arena, &cases[i]);
}
