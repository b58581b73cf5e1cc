"""ONNX Runtime's own operators, against ONNX Runtime, over their attributes and optional inputs."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.capi import _pybind_state as runtime

import graphopt

Array = NDArray[Any]
Inputs = Sequence[Array | None]
each = pytest.mark.parametrize
EIGHT_BITS = [np.uint8, np.int8]


class Draw:
    """Seeded tensors."""

    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)

    def __call__(self, *shape: int) -> Array:
        return self.generator.normal(size=shape).astype(np.float32)

    def whole(self, dtype: Any, *shape: int, below: int | None = None) -> Array:
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max + 1) if below is None else (0, below)
        return np.asarray(self.generator.integers(low, high, shape)).astype(dtype)

    def weights(self, dtype: Any, *shape: int) -> Array:
        """Of 7 bits, since ONNX Runtime's sums of larger ones saturate on some processors."""
        return np.asarray(self.whole(dtype, *shape) // 2)

    def scales(self, *shape: int) -> Array:
        return np.asarray(self.generator.uniform(0.005, 0.02, shape), np.float32)


@pytest.fixture
def draw() -> Draw:
    return Draw()


def real(value: float) -> Array:
    return np.array(value, np.float32)


def int32(*values: Any) -> Array:
    return np.array(values, np.int32)


def halved(inputs: Inputs) -> Inputs:
    return [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in inputs]


def model_of(
    op: str, inputs: Inputs, fed: int, outputs: Sequence[int], attributes: dict[str, Any]
) -> tuple[bytes, dict[str, Array]]:
    """The first `fed` inputs are fed, unless their types are tiny. The rest are weights."""
    given = {f"x{i}": (i, x) for i, x in enumerate(inputs) if x is not None}
    feeds = {name: x for name, (i, x) in given.items() if i < fed and x.dtype.isbuiltin == 1}
    node = helper.make_node(
        op.removeprefix("ai.onnx."),
        [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)],
        [f"y{i}" if i in outputs else "" for i in range(max(outputs) + 1)],
        domain="" if op.startswith(("ai.onnx.", "Simplified")) else "com.microsoft",
        **attributes,
    )
    graph = helper.make_graph(
        [node],
        "one",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=f"y{i}") for i in outputs],
        [numpy_helper.from_array(x, name) for name, (_, x) in given.items() if name not in feeds],
    )
    if op == "MultiHeadAttention" and 3 in outputs:  # Nothing else settles the type of its scores.
        graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def theirs(
    op: str, inputs: Inputs, outputs: Sequence[int] = (0,), **attributes: Any
) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    model, feeds = model_of(op, inputs, 1, outputs, attributes)
    return list(onnxruntime.InferenceSession(model, options).run(None, feeds))


def ours(
    op: str, inputs: Inputs, outputs: Sequence[int] = (0,), **attributes: Any
) -> Iterator[list[Array]]:
    """With all but the first input as weights, and then with all of them as data."""
    for fed in sorted({1, len(inputs)}):
        model, feeds = model_of(op, inputs, fed, outputs, attributes)
        yield list(graphopt.Session(model, threads=1).run(feeds))


def assert_same(got: Array, want: Array) -> None:
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    share = 2e-3 if want.dtype == np.float16 else 1e-5
    largest = float(np.abs(want[np.isfinite(want)]).max())
    np.testing.assert_allclose(got, want, share, share * largest, equal_nan=False)


def check(op: str, inputs: Inputs, outputs: Sequence[int] = (0,), **attributes: Any) -> None:
    wanted = theirs(op, inputs, outputs, **attributes)
    for results in ours(op, inputs, outputs, **attributes):
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, want)


def refused(words: str, op: str, inputs: Inputs, **attributes: Any) -> None:
    with pytest.raises(graphopt.UnsupportedError, match=f"{op} with .*{words}"):
        next(ours(op, inputs, **attributes))


# ---- Activations, and products with them ----


@each("half", [False, True])
def test_gelu_family(draw: Draw, half: bool) -> None:
    inputs = [3 * draw(2, 3, 20), draw(20)]
    x, bias = halved(inputs) if half else inputs
    check("Gelu", [x])
    check("BiasGelu", [x, bias])
    check("FastGelu", [x])
    check("FastGelu", [x, bias])
    check("QuickGelu", [x])
    check("QuickGelu", [x], alpha=1.0)


@each(
    "attributes",
    [
        {},
        {"activation": "Relu", "pads": [1, 0, 2, 1], "strides": [2, 1]},
        {"activation": "Tanh", "auto_pad": "SAME_LOWER", "kernel_shape": [3, 2]},
        {"activation": "Sigmoid", "dilations": [2, 2], "group": 2},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [-0.5, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
    ids=str,
)
def test_fused_conv(draw: Draw, attributes: dict[str, Any]) -> None:
    x, weights, bias = draw(2, 4, 7, 8), draw(6, 4 // attributes.get("group", 1), 3, 2), draw(6)
    addend = draw(*theirs("FusedConv", [x, weights], **attributes)[0].shape)
    for rest in [], [bias], [bias, addend], [None, addend]:
        check("FusedConv", [x, weights, *rest], **attributes)


@each(
    ("activation", "values"),
    [
        *((name, {}) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, {"activation_alpha": 0.3}) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        ("HardSigmoid", {"activation_alpha": 0.1, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 0.7}),
    ],
)
def test_fused_gemm(draw: Draw, activation: str, values: dict[str, Any]) -> None:
    check("FusedGemm", [draw(3, 5), draw(5, 4)], activation=activation, **values)
    values = {**values, "transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}
    check("FusedGemm", [draw(5, 3), draw(4, 5), draw(4)], activation=activation, **values)


@each("flags", list(product([0, 1], repeat=4)), ids=str)
def test_fused_matmul(draw: Draw, flags: tuple[int, ...]) -> None:
    def stored(x: Array, transposed: int, batch_transposed: int) -> Array:
        x = x.swapaxes(-1, -2) if transposed else x
        return np.ascontiguousarray(np.moveaxis(x, -2, 0) if batch_transposed else x)

    inputs = [stored(draw(2, 3, 4, 5), *flags[:2]), stored(draw(2, 3, 5, 6), *flags[2:])]
    names = "transA", "transBatchA", "transB", "transBatchB"
    check("FusedMatMul", inputs, alpha=0.3, **dict(zip(names, flags, strict=True)))


def test_fused_matmul_broadcasts(draw: Draw) -> None:
    check("FusedMatMul", [draw(2, 3, 5), draw(4, 5)], transB=1)
    check("FusedMatMul", [draw(5), draw(5, 4)], transA=1)
    check("FusedMatMul", [draw(2, 3, 5), draw(5)], transB=1)


# ---- Norms ----


@each("skip", [(2, 3, 16), (1, 3, 16), (3, 16)])
@each("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norms(draw: Draw, op: str, skip: tuple[int, ...]) -> None:
    inputs = [draw(2, 3, 16), draw(*skip), draw(16)]
    for rest in product([None, draw(16)], repeat=1 if "Simplified" in op else 2):
        check(op, [*inputs, *rest], (0, 3), epsilon=0.1)
    check(op, inputs, (0, 1, 2, 3))
    check(op, halved([*inputs, draw(16)]), (0, 3))
    check(op, [1e-6 * draw(3, 16), 1e-6 * draw(3, 16), draw(16)])  # The default epsilon shows.


def test_simplified_norm(draw: Draw) -> None:
    op = "SimplifiedLayerNormalization"
    check(op, [3e-3 * draw(2, 3, 16), draw(16)], (0, 1))
    check(op, [draw(2, 3, 16), draw(3, 16)], (0, 1), axis=1, epsilon=0.1, stash_type=1)
    check(op, halved([draw(2, 3, 16), draw(16)]))


@each(("segments", "mask", "positions"), list(product([0, 1], [0, 1], [0, 1, 2])))
def test_embed_norm(draw: Draw, segments: int, mask: int, positions: int) -> None:
    inputs = [
        draw.whole(np.int32, 2, 4, below=9),
        draw.whole(np.int32, 2, 4, below=2) if segments else None,
        draw(9, 16),
        draw(6, 16),
        draw(2, 16) if segments else None,
        draw(16),
        draw(16),
        int32([1, 1, 1, 0], [1, 0, 1, 0]) if mask else None,
        draw.whole(np.int32, positions, 4, below=6) if positions else None,
    ]
    check("EmbedLayerNormalization", inputs, (0, 1, 2), epsilon=0.1)
    check("EmbedLayerNormalization", inputs, mask_index_type=0)


# ---- Attention ----


def masks(draw: Draw, total: int) -> list[Array | None]:
    """For 2 sequences of 3 queries."""
    return [
        None,
        int32(total, 2),
        int32(total, total - 1, 1, 0),
        draw.whole(np.int32, 2, total, below=2),
        draw.whole(np.int32, 2, 3, total, below=2),
    ]


@each(("past", "unidirectional"), list(product([0, 2], [0, 1])))
def test_attention(draw: Draw, past: int, unidirectional: int) -> None:
    """A mild filter shows that a hidden key is only outweighed."""
    inputs = [draw(2, 3, 6), draw(6, 24) / 2, draw(24)]
    before = draw(2, 2, 2, past, 4) if past else None
    shared = {"num_heads": 2, "unidirectional": unidirectional}
    for mask in masks(draw, past + 3):
        check("Attention", [*inputs, mask, before], (0, 1), mask_filter_value=-2.0, **shared)
    for shape in (2, 2), (1, 2), (2, 1):
        biased = [*inputs, int32(3, 2), None, draw(*shape, 3, 3)]
        check("Attention", biased, (0, 1), scale=0.2, **shared)


def test_attention_forms(draw: Draw) -> None:
    x = draw(2, 3, 6)
    check("Attention", [x, draw(6, 22), draw(22)], num_heads=2, qkv_hidden_sizes=[8, 8, 6])
    inputs = [x, draw(6, 24) / 2, draw(24)]
    check("Attention", [*inputs, int32([1], [0])], num_heads=2, mask_filter_value=-2.0)
    check("Attention", inputs, num_heads=1, scale=0.0, do_rotary=0, past_present_share_buffer=0)
    check("Attention", halved(inputs), num_heads=2)
    refused("rank 4", "Attention", [*inputs, np.ones((2, 1, 3, 3), np.int32)], num_heads=2)
    refused("'do_rotary'", "Attention", inputs, num_heads=2, do_rotary=1)


@each(("dtype", "columns"), list(product(EIGHT_BITS, [(), (24,)])))
def test_quantised_attention(draw: Draw, dtype: Any, columns: tuple[int, ...]) -> None:
    inputs = [draw.whole(np.uint8, 2, 3, 6), draw.weights(dtype, 6, 24), draw(24)]
    inputs += [draw.scales(), draw.scales(*columns) / 2]
    zeros = [draw.whole(np.uint8), draw.weights(dtype, *columns)]
    check("QAttention", inputs, num_heads=2, scale=0.1)
    check("QAttention", [*inputs, int32(3, 1), *zeros], num_heads=2, mask_filter_value=-2.0)
    remembering = [*inputs, None, *zeros, draw(2, 2, 2, 5, 4)]
    check("QAttention", remembering, (0, 1), num_heads=2, unidirectional=1)


@each(("past", "unidirectional"), list(product([0, 2], [0, 1])))
def test_multi_head_attention(draw: Draw, past: int, unidirectional: int) -> None:
    op, total = "MultiHeadAttention", past + 3
    inputs = [draw(2, 3, 8), draw(2, 3, 8), draw(2, 3, 8)]
    before = [draw(2, 2, past, 4), draw(2, 2, past, 4)] if past else []
    shared = {"num_heads": 2, "unidirectional": unidirectional}
    for mask in masks(draw, total):
        if mask is None or mask.shape != (4,):
            masked = [*inputs, draw(24), mask, None, *before]
            check(op, masked, (0, 1, 2), mask_filter_value=-2.0, **shared)
    biased = [*inputs, None, int32(total, 2), draw(1, 2, 3, total), *before]
    check(op, biased, (0, 1, 2), scale=0.2, **shared)


def test_multi_head_attention_forms(draw: Draw) -> None:
    op, query = "MultiHeadAttention", draw(2, 3, 8)
    across = [query, draw(2, 5, 8), draw(2, 5, 6), draw(22)]
    check(op, across, num_heads=2)
    check(op, halved(across), num_heads=2)
    check(op, [*across, int32(5, 2), draw(2, 1, 3, 5)], (0, 3), num_heads=2, mask_filter_value=-2.0)
    check(op, [query, draw(2, 2, 5, 4), draw(2, 2, 5, 4), draw(24)], num_heads=2)
    check(op, [draw(2, 1, 8), *across[1:]], num_heads=2, unidirectional=1)
    refused("'unidirectional'", op, across, num_heads=2, unidirectional=1)
    refused("packed", op, [draw(2, 3, 2, 3, 4)], num_heads=2)


@each(("interleaved", "rotated"), list(product([0, 1], [0, 4])))
def test_rotary_embedding(draw: Draw, interleaved: int, rotated: int) -> None:
    tables = [draw(9, (rotated or 8) // 2), draw(9, (rotated or 8) // 2)]
    attributes = {"rotary_embedding_dim": rotated, "num_heads": 2} if rotated else {}
    for x, places in product(
        [draw(2, 3, 16), draw(2, 2, 3, 8)], [np.array([4]), draw.whole(np.int64, 2, 3, below=9)]
    ):
        check("RotaryEmbedding", [x, places, *tables], interleaved=interleaved, **attributes)


def grouped_inputs(draw: Draw, length: int, room: int | None, totals: list[int]) -> list[Any]:
    batch = len(totals)
    return [
        *(draw(batch, length, 16 * heads) for heads in (4, 2, 2)),
        *(None if room is None else draw(batch, 2, room, 16) for _ in range(2)),
        int32(*totals) - 1,
        np.array(max(totals), np.int32),
    ]


STEPS = {
    "prompt": (5, None, [5, 5]),
    "prompt with an empty past": (5, 0, [5]),
    "prompt into spare room": (5, 8, [5, 5]),
    "token": (1, 4, [5, 5]),
    "tokens of two lengths": (1, 4, [5, 2]),
    "token into spare room": (1, 8, [3, 6]),
    "later prompt": (3, 4, [7]),
    "later prompt into spare room": (3, 9, [7]),
}


@each("step", STEPS)
@each(
    "attributes",
    [
        {},
        {"scale": 0.0, "softcap": 1.5, "smooth_softmax": 1},
        {"scale": 0.1, "local_window_size": 2, "smooth_softmax": 0},
        {"causal": 0},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
    ids=str,
)
def test_group_query_attention(draw: Draw, step: str, attributes: dict[str, Any]) -> None:
    inputs = grouped_inputs(draw, *STEPS[step])
    inputs += [draw(9, 8), draw(9, 8)] if "do_rotary" in attributes else []
    check("GroupQueryAttention", inputs, (0, 1, 2), num_heads=4, kv_num_heads=2, **attributes)


@each("attributes", [{}, {"local_window_size": 2}, {"causal": 0}, {"do_rotary": 1}], ids=str)
def test_a_padded_prompt(draw: Draw, attributes: dict[str, Any]) -> None:
    """What a padded query gives is not specified, but a NaN would spread in the next layer."""
    inputs = [*grouped_inputs(draw, 7, 0, [3, 7]), draw(9, 8), draw(9, 8)]
    attributes = {"num_heads": 4, "kv_num_heads": 2, **attributes}
    (want,) = theirs("GroupQueryAttention", inputs, **attributes)
    for (got,) in ours("GroupQueryAttention", inputs, **attributes):
        assert np.isfinite(got).all()
        assert_same(got[0, :3], want[0, :3])
        assert_same(got[1], want[1])


@each("step", STEPS)
def test_group_query_attention_inputs(draw: Draw, step: str) -> None:
    op, heads = "GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}
    length, _, totals = STEPS[step]
    inputs = grouped_inputs(draw, *STEPS[step])
    packed = [np.concatenate(inputs[:3], 2), None, None, *inputs[3:], draw(9, 8), draw(9, 8)]
    check(op, packed, (0, 1, 2), do_rotary=1, **heads)
    places = draw.whole(np.int64, len(totals), length, below=4)
    check(op, [*packed, places], (0, 1, 2), do_rotary=1, **heads)
    bias = draw(1, 4, length, max(totals))
    check(op, [*inputs, None, None, None, bias, draw(4)], (0, 1, 2), softcap=2.0, **heads)
    check(op, halved(inputs), (0, 1, 2), **heads)


# ---- Products of integers ----


@each(("dtype", "columns"), list(product(EIGHT_BITS, [(), (1,), (5,)])))
def test_integer_products(draw: Draw, dtype: Any, columns: tuple[int, ...]) -> None:
    b, scale, zero = draw.weights(dtype, 9, 5), draw.scales(*columns), draw.weights(dtype, *columns)
    for rest in [], [zero], [None, draw(5)], [zero, draw(5)]:
        check("DynamicQuantizeMatMul", [draw(2, 3, 9), b, scale, *rest])
    a = draw.whole(dtype, 2, 3, 9)
    for rest in [], [draw.whole(dtype)], [None, zero], [draw.whole(dtype), zero, draw(5)]:
        check("MatMulIntegerToFloat", [a, b, draw.scales(1), scale, *rest])


@each(("dtype", "columns", "transposed"), list(product(EIGHT_BITS, [(), (5,)], [0, 1])))
def test_qgemm(draw: Draw, dtype: Any, columns: tuple[int, ...], transposed: int) -> None:
    a, b = draw.whole(dtype, 3, 9), draw.weights(np.int8, 9, 5)
    inputs = [a.T.copy() if transposed else a, draw.scales(), draw.whole(dtype)]
    inputs += [b.T.copy() if transposed else b, draw.scales(*columns)]
    inputs += [draw.weights(np.int8, *columns)]
    addends = [None, *(draw.whole(np.int32, *shape, below=9999) for shape in [(5,), (3, 1)])]
    for c, result in product(addends, [[], [real(0.05), np.array(101, dtype)]]):
        check("QGemm", [*inputs, c, *result], alpha=0.7, transA=transposed, transB=transposed)


@each(("direction", "dtype"), list(product(["forward", "reverse", "bidirectional"], EIGHT_BITS)))
def test_dynamic_lstm(draw: Draw, direction: str, dtype: Any) -> None:
    op, n = "DynamicQuantizeLSTM", 1 + (direction == "bidirectional")
    weights = [draw.weights(dtype, n, 6, 16), draw.weights(dtype, n, 4, 16)]
    shared = {"direction": direction, "hidden_size": 4}
    zero = 32 if dtype == np.uint8 else 0

    def steps(*shape: int) -> list[Array]:
        return [x for _ in "WR" for x in (draw.scales(*shape), np.full(shape, zero, dtype))]

    check(op, [draw(3, 2, 6), *weights, *[None] * 5, *steps(n)], (0, 1, 2), **shared)
    options = [draw(n, 32), int32(3, 3), draw(n, 2, 4), draw(n, 2, 4), draw(n, 12)]
    inputs = [draw(3, 2, 6), *weights, *options, *steps(n, 16)]
    check(op, inputs, (0, 1, 2), **shared)
    functions = ["HardSigmoid", "Softsign", "Relu"] * n
    values = {"activation_alpha": [0.3] * n, "activation_beta": [0.4] * n}
    check(op, inputs, (1,), activations=functions, clip=0.9, input_forget=1, **values, **shared)
    padded = np.concatenate([draw(2, 1, 6), np.zeros((1, 1, 6), np.float32)])
    check(op, [padded, *weights, None, int32(2), *[None] * 3, *steps(n)], (0, 1, 2), **shared)


# ---- Weights in blocks ----


@each(("bits", "block", "depth"), list(product([2, 4, 8], [16, 32, 128], [128, 72])))
def test_matmul_nbits(draw: Draw, bits: int, block: int, depth: int) -> None:
    blocks = -(-depth // block)
    sizes = {"K": depth, "N": 5, "bits": bits, "block_size": block}
    a, b = draw(2, 3, depth), draw.whole(np.uint8, 5, blocks, block * bits // 8)
    scales, zeros = draw(5, blocks), draw.whole(np.uint8, 5, -(-blocks * bits // 8))
    check("MatMulNBits", [a, b, scales], **sizes)
    check("MatMulNBits", [a, b, scales.ravel(), zeros.ravel(), None, draw(5)], **sizes)
    check("MatMulNBits", halved([a, b, scales, zeros]), accuracy_level=1, **sizes)
    if bits == 4:
        groups = draw.whole(np.int32, depth, below=blocks)
        for rest in [8 + draw(5, blocks)], [None, groups]:
            check("MatMulNBits", [a, b, scales, *rest], accuracy_level=4, **sizes)
        # Beside groups, ONNX Runtime overlooks packed zero points.
        in_order = np.arange(depth, dtype=np.int32) // block
        for (got,) in ours("MatMulNBits", [a, b, scales, zeros, in_order], **sizes):
            assert_same(got, *theirs("MatMulNBits", [a, b, scales, zeros], **sizes))


@each(("block", "depth"), list(product([16, 32, 256], [256, 72])))
def test_matmul_nbits_rounds_its_input_at_level_4(draw: Draw, block: int, depth: int) -> None:
    blocks = -(-depth // block)
    a, b = draw(3, depth), draw.whole(np.uint8, 5, blocks, block // 2)
    a[1, :block] = 0
    for rest in [], [draw.whole(np.uint8, 5, -(-blocks // 2)), None, draw(5)]:
        inputs = [a, b, draw(5, blocks), *rest]
        check("MatMulNBits", inputs, K=depth, N=5, block_size=block, accuracy_level=4)


@each(("bits", "size"), list(product([2, 4, 8], [64, 40])))
def test_gather_block_quantised(draw: Draw, bits: int, size: int) -> None:
    op, blocks = "GatherBlockQuantized", -(-size // 16)
    data, scales = draw.whole(np.uint8, 6, size * bits // 8), draw(6, blocks)
    zeros = draw.whole(np.uint8, 6, -(-blocks * bits // 8))
    check(op, [data, np.array([[5, 0, -2], [6, -7, 1]]), scales], bits=bits, block_size=16)
    check(op, halved([data, int32(3, 4), scales, zeros]), bits=bits, block_size=16)
    inputs = [data.reshape(3, 2, -1), np.array(1), scales.reshape(3, 2, -1)]
    check(op, inputs, bits=bits, block_size=16, gather_axis=0, quantize_axis=-1)


@each("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
@each(("gathered", "blocked"), [(0, 1), (1, 0), (-1, -1)])
def test_gather_of_tiny_types(draw: Draw, dtype: Any, gathered: int, blocked: int) -> None:
    op, shape = "GatherBlockQuantized", (2, 40) if blocked == 0 else (20, 3)
    data = (draw.whole(np.int8, 20, 40, below=16) - 8).astype(dtype)
    inputs = [data, np.array([[19, 0, -2], [41, 17, 1]]), draw(*shape)]
    axes = {"gather_axis": gathered, "quantize_axis": blocked}
    check(op, inputs, block_size=16, **axes)
    if dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        zeros = draw.whole(np.int8, *shape, below=8).astype(dtype)
        check(op, halved([*inputs, zeros]), block_size=16, **axes)
    else:
        check(op, [*inputs[:2], draw(1, 1)], block_size=0, **axes)


# ---- Operators on 8-bit tensors ----


def stepped(draw: Draw, dtype: Any, scale: float, *shape: int) -> list[Any]:
    return [draw.whole(dtype, *shape), real(scale), draw.whole(dtype)]


def middles(dtype: Any) -> list[Array]:
    """An even and an odd zero point. With scales that are powers of 2, ties tell them apart."""
    return [np.array(np.iinfo(dtype).max - below, dtype) for below in (131, 126)]


@each("dtype", EIGHT_BITS)
@each(("op", "scale"), [("QLinearAdd", 0.5), ("QLinearMul", 2.0), ("QLinearAdd", 0.3713)])
def test_qlinear_binary(draw: Draw, dtype: Any, op: str, scale: float) -> None:
    a = stepped(draw, dtype, 0.25, 4, 8, 16)
    for shape, zero in product([(4, 8, 16), (8, 1), ()], middles(dtype)):
        check(op, [*a, *stepped(draw, dtype, 0.125, *shape), real(scale), zero])
    check(op, [*a, *stepped(draw, dtype, 0.125, 16), real(scale)])


@each("dtype", EIGHT_BITS)
def test_qlinear_activations(draw: Draw, dtype: Any) -> None:
    x = [np.arange(256).astype(dtype), real(0.0625), middles(dtype)[0]]
    for op, scale in ("QLinearSigmoid", 1 / 256), ("QLinearLeakyRelu", 0.125):
        for zero in middles(dtype):
            check(op, [*x, real(scale), zero])
        check(op, [*x[:2], None, real(scale), None])
    check("QLinearLeakyRelu", [*x, real(0.125), middles(dtype)[1]], alpha=0.25)


@each(("dtype", "opset", "axis"), list(product(EIGHT_BITS, [12, 13], [1, -1])))
def test_qlinear_softmax(draw: Draw, dtype: Any, opset: int, axis: int) -> None:
    result = [real(1 / 256), np.array(np.iinfo(dtype).min, dtype)]
    check("QLinearSoftmax", [*stepped(draw, dtype, 0.03, 2, 3, 4), *result], opset=opset, axis=axis)


@each(("dtype", "last"), list(product(EIGHT_BITS, [0, 1])))
def test_qlinear_pools(draw: Draw, dtype: Any, last: int) -> None:
    x = stepped(draw, dtype, 0.25, 2, 8, 8, 8)
    for zero in middles(dtype):
        inputs = [*x, real(0.5), zero]
        check("QLinearGlobalAveragePool", inputs, channels_last=last)
        check("QLinearAveragePool", inputs, channels_last=last, kernel_shape=[2, 2])
    for attributes in (
        {"pads": [1, 0, 1, 2], "strides": [2, 1]},
        {"pads": [1, 1, 1, 1], "count_include_pad": 1},
        {"strides": [2, 2], "ceil_mode": 1},
        {"strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
    ):
        inputs = [*x, real(0.3713), middles(dtype)[0]]
        check("QLinearAveragePool", inputs, channels_last=last, kernel_shape=[3, 3], **attributes)
    check("QLinearAveragePool", [*x, real(0.5)], channels_last=last, kernel_shape=[1, 2])


@each("dtype", EIGHT_BITS)
def test_qlinear_selections(draw: Draw, dtype: Any) -> None:
    a, b = stepped(draw, dtype, 0.25, 4, 16), stepped(draw, dtype, 0.37, 4, 16)
    for result in a[1:], *([real(0.5), zero] for zero in middles(dtype)):
        check("QLinearConcat", [*result, *a, *b], axis=-1)
        check("QLinearConcat", [*result, *a, *b, *a], axis=0)
        check("QLinearWhere", [draw(16) > 0, *a, *b, *result])


@each("last", [0, 1])
def test_qlinear_conv(draw: Draw, last: int) -> None:
    """ONNX Runtime has the operator only with its channels last, and otherwise the standard one."""
    x, *rest = stepped(draw, np.uint8, 0.01, 2, 4, 5, 6)
    rest += [draw.weights(np.int8, 6, 2, 3, 3), draw.scales(6), np.zeros(6, np.int8)]
    rest += [real(0.05), np.array(101, np.uint8), draw.whole(np.int32, 6, below=999)]
    window = {"group": 2, "pads": [1, 0, 1, 2], "strides": [1, 2]}
    if last:
        check("QLinearConv", [np.moveaxis(x, 1, -1).copy(), *rest], channels_last=1, **window)
        return
    for (got,) in ours("QLinearConv", [x, *rest], **window):
        assert_same(got, *theirs("ai.onnx.QLinearConv", [x, *rest], **window))


@each("keepdims", [0, 1])
def test_qlinear_reduce_mean(draw: Draw, keepdims: int) -> None:
    """ONNX Runtime has no kernel for it, but has one for the same mean as a pool."""
    inputs = [*stepped(draw, np.uint8, 0.25, 2, 3, 4, 4), real(0.1), np.array(101, np.uint8)]
    (want,) = theirs("QLinearGlobalAveragePool", inputs)
    for (got,) in ours("QLinearReduceMean", inputs, axes=[2, -1], keepdims=keepdims):
        assert_same(got, want if keepdims else want[:, :, 0, 0])


@each("dtype", [np.uint8, np.int16, np.uint16])
def test_conversions(draw: Draw, dtype: Any) -> None:
    for shape, attributes in ((), {}), ((3,), {}), ((4,), {"axis": -1}):
        steps = [draw.scales(*shape), draw.whole(dtype, *shape)]
        check("QuantizeLinear", [draw(2, 3, 4), *steps], **attributes)
        check("DequantizeLinear", [draw.whole(dtype, 2, 3, 4), *steps], **attributes)


def test_dequantising_four_bits(draw: Draw) -> None:
    x, zero = (
        draw.whole(np.int8, *shape, below=16).astype(ml_dtypes.int4) for shape in [(3, 4), (4,)]
    )
    check("DequantizeLinear", [x, draw.scales(4), zero], axis=1)


# ---- The table ----


def admit(op: str, n_inputs: int, attributes: dict[str, Any]) -> str:
    """Why a session cannot be opened, which looks at names alone; or nothing."""
    model, _ = model_of(op, [real(0)] * n_inputs, 0, (0,), attributes)
    try:
        graphopt.Session(model, threads=1)
    except graphopt.UnsupportedError as error:
        return str(error)
    return ""


def test_defaults_may_be_written_out_and_the_unknown_is_refused() -> None:
    """ONNX Runtime writes them out before it offers a node to the plug-in."""
    schemas = [
        schema
        for schema in runtime.get_all_operator_schema()
        if schema.domain == "com.microsoft" and "the operator" not in admit(schema.name, 1, {})
    ]
    assert len(schemas) == 34
    for schema in schemas:
        stored = (
            onnx.AttributeProto.FromString(a._default_value) for a in schema.attributes.values()
        )
        defaults = {a.name: helper.get_attribute_value(a) for a in stored if a.type}
        assert admit(schema.name, 1, defaults) == ""
        assert "'unheard_of'" in admit(schema.name, 1, {"unheard_of": 1})
        if schema.max_input == len(schema.inputs):
            assert "input" in admit(schema.name, schema.max_input + 1, {})
