import gc
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest

import graphopt


def model_bytes(text):
    header = '<ir_version: 8, opset_import: ["": 18, "com.example": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


LAYER = model_bytes("""
    layer (float[batch, 2] x, float[2] bias) => (float[batch, 2] y, int64[batch] best)
    <float[2, 2] w = {1, -2, 3, 4}> {
        [product] p = MatMul(x, w)
        [sum] s = Add(p, bias)
        [relu] y = Relu(s)
        [best] best = ArgMax<axis = 1, keepdims = 0>(s)
    }""")
BIAS = np.float32([0.5, -0.5])


def batch(rows):
    return np.random.default_rng(rows).standard_normal((rows, 2), np.float32)


def assert_runs_layer(session, x):
    y, best = session.run({"bias": BIAS, "x": x})
    total = x @ np.float32([[1, -2], [3, 4]]) + BIAS
    np.testing.assert_allclose(y, np.maximum(total, 0), atol=1e-5)
    np.testing.assert_array_equal(best, total.argmax(1))


def test_a_session_follows_the_batch_size():
    session = graphopt.Session(LAYER, threads=2)
    for rows in (1, 5, 0, 1):
        assert_runs_layer(session, batch(rows))


def test_runs_at_one_shape_each_read_their_own_inputs():
    session = graphopt.Session(
        model_bytes("m (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    )
    for i in range(200):
        a, b = np.full((2, 1 + i % 2 * i), [[i], [3]], np.float32)
        feeds = [{"a": a, "b": b}, {"b": b, "a": a}, [a, b]][i % 3]
        np.testing.assert_array_equal(session.run(feeds)[0], a - b)
    with pytest.raises(graphopt.Error):
        session.run([np.ones(1), np.ones(1)])


def test_a_model_comes_from_a_path_or_any_bytes(tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(LAYER)
    for source in (path, str(path), bytearray(LAYER), memoryview(LAYER)):
        session = graphopt.Session(source)
        if isinstance(source, bytearray):
            source[:] = bytes(len(source))
        gc.collect()
        assert_runs_layer(session, batch(3))


@pytest.mark.parametrize("half", ["bf16", "f16", "f32"])
def test_weights_that_were_halves_are_held_so(half, tmp_path):
    random = np.random.default_rng(0)
    w = random.standard_normal((1024, 2048), np.float32).astype(np.float16).astype(np.float32)
    if half != "f16":
        w = (w.view(np.uint32) & 0xFFFF0000).view(np.float32)
    if half == "f32":
        w[-1, -1] = 1 + 2**-12
    scale = random.uniform(1, 2, 1024).astype(np.float32)
    model = onnx.load_from_string(
        model_bytes("m (float[n, 1024] x) => (float[n, 2048] y) { s = Mul(x, g) y = MatMul(s, w) }")
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (w, scale), "wg"))
    source = model.SerializeToString()
    rivals = [] if half == "f32" else ["few-rows", "paired", "strassen"]  # Whatever they cost here.
    plan = graphopt.optimize(source, dim={"n": 1}, disable=rivals)
    assert f"f32×{half}" in plan.details["kernels"][-1]["encoding"]
    plan.save(tmp_path / "plan")
    ranged = graphopt.Session(source, ranges="first")
    saved = graphopt.Session(graphopt.load_plan(tmp_path / "plan"))
    for session, rows in ((saved, 1), (ranged, 100), (ranged, 1), (ranged, 37)):
        x = np.eye(1024, dtype=np.float32)[-rows:]
        np.testing.assert_allclose(session.run([x])[0], (x * scale) @ w, rtol=2e-6, atol=1e-6)


def test_declarations():
    session = graphopt.Session(LAYER)
    assert session.inputs[0] == graphopt.Declaration("x", "float32", (None, 2))
    assert [each.name for each in session.outputs] == ["y", "best"]


def test_outputs_outlive_the_next_run():
    session = graphopt.Session(LAYER)
    first = session.run([batch(3), BIAS])[0]
    kept = first.copy()
    session.run([-batch(3), BIAS])
    del session
    np.testing.assert_array_equal(first, kept)


def test_inputs_in_any_layout():
    session, x = graphopt.Session(LAYER), batch(6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 2)
    for each in (x[::-2], np.asfortranarray(x), x.astype(">f4"), unaligned):
        assert_runs_layer(session, each)


def test_a_contiguous_input_is_not_copied():
    session = graphopt.Session(
        model_bytes("m (float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    )
    x = np.ones(1 << 20, np.float32)
    tracemalloc.start()
    (y,) = session.run([x])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.shape == () and y == x.size and peak_bytes < x.nbytes / 4


def test_a_shape_that_depends_on_data():
    session = graphopt.Session(model_bytes("m (float[4] x) => (int64[1, n] y) { y = NonZero(x) }"))
    assert session.run([np.float32([0, 2, 0, 3])])[0].tolist() == [[1, 3]]
    assert session.run([np.zeros(4, np.float32)])[0].shape == (1, 0)


def test_a_shape_that_an_input_gives():
    text = "m (float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    session = graphopt.Session(model_bytes(text))
    for shape in ((2, 3), (6, 1)):
        assert session.run([np.ones(6, np.float32), np.int64(shape)])[0].shape == shape


def test_threads_share_a_session():
    session = graphopt.Session(LAYER, threads=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: assert_runs_layer(session, batch(1 + i % 3)), range(200)))


def test_python_runs_while_the_model_does():
    """The loop ends only once Python has changed the input that it is reading in place."""
    session = graphopt.Session(
        model_bytes("""
        m (int64 most, float[1] flag) => (float[1] seen) <bool yes = {1}> {
            seen = Loop(most, yes, flag) <body = g (int64 i, bool on, float[1] last)
                    => (bool again, float[1] now) {
                now = Abs(flag)
                zero = Constant<value = float[1] {0}>()
                unset = Equal(now, zero)
                again = Squeeze(unset)
            }>
        }""")
    )
    flag = np.zeros(1, np.float32)
    session.run([np.int64(1), flag])
    threading.Timer(0.05, flag.fill, [1]).start()
    assert session.run([np.int64(30_000_000), flag])[0] == 1


@pytest.mark.parametrize(
    "feeds, error, message",
    [
        ({"x": batch(1)}, graphopt.UsageError, "'bias' is missing"),
        ({"x": batch(1), "bais": BIAS}, graphopt.UsageError, "no input 'bais'"),
        ([batch(1), BIAS, BIAS], graphopt.UsageError, "too many inputs"),
        (batch(1), graphopt.UsageError, "dictionary or a list"),
        ([batch(1).astype(np.float64), BIAS], graphopt.InvalidError, "'x'"),
        ([np.zeros((1, 3), np.float32), BIAS], graphopt.InvalidError, "'x'"),
        ({"x": ["text"], "bias": BIAS}, graphopt.UnsupportedError, "'x' has type"),
    ],
)
def test_bad_inputs_leave_the_session_usable(feeds, error, message):
    session = graphopt.Session(LAYER)
    with pytest.raises(error, match=message):
        session.run(feeds)
    assert_runs_layer(session, batch(2))


@pytest.mark.parametrize(
    "source, options, error, message",
    [
        ("absent.onnx", {}, graphopt.InvalidError, "absent.onnx"),
        ("a\0b", {}, graphopt.UsageError, "null"),
        (LAYER[:-9], {}, graphopt.InvalidError, "."),
        (None, {}, graphopt.UsageError, "NoneType"),
        (LAYER, {"thread": 2}, graphopt.UsageError, "no option 'thread'"),
        (LAYER, {"device": "cuda:99"}, graphopt.DeviceError, "."),
        (
            model_bytes("m (float[1] x) => (float[1] y) { y = com.example.Thing(x) }"),
            {},
            graphopt.UnsupportedError,
            "Thing",
        ),
    ],
    ids=range(7),
)
def test_bad_models_and_options(source, options, error, message):
    with pytest.raises(error, match=message):
        graphopt.Session(source, **options)


def test_a_session_refuses_to_be_pickled():
    with pytest.raises(TypeError, match="save the plan"):
        pickle.dumps(graphopt.Session(LAYER))


def test_a_plan_shows_itself():
    plan = graphopt.optimize(LAYER, shape={"x": (8, 2)})
    covered = {node for kernel in plan.kernels for node in kernel.nodes}
    assert covered == {"product", "sum", "relu", "best"}
    assert plan.predicted_ms > 0 and repr(plan) == plan.summary != ""
    assert "digraph" in plan.dot and "digraph" in plan.input_dot and plan.dot != plan.input_dot
    assert "<svg" in plan._repr_mimebundle_()["image/svg+xml"]
    assert len(graphopt.optimize(LAYER, dim={"batch": 8}, search=False).kernels) > len(plan.kernels)


def test_an_option_may_be_repeated():
    assert graphopt.optimize(LAYER, dim={"batch": 1}, disable=["winograd-4x4"]).kernels
    with pytest.raises(graphopt.UsageError, match="no-such-rule"):
        graphopt.optimize(LAYER, dim={"batch": 1}, disable=["winograd-4x4", "no-such-rule"])


def test_a_notebook_without_dot_gets_the_summary(monkeypatch):
    monkeypatch.setenv("PATH", "")
    shown = graphopt.optimize(LAYER, dim={"batch": 1})._repr_mimebundle_()
    assert list(shown) == ["text/plain"] and "needs Graphviz" in shown["text/plain"]


def test_an_assumption_is_logged(caplog):
    graphopt.optimize(LAYER)
    assert "assumed" in caplog.text


def test_a_plan_is_saved_and_run(tmp_path):
    plan = graphopt.optimize(LAYER, dim={"batch": 4})
    plan.save(tmp_path / "layer.plan")
    session = graphopt.Session(graphopt.load_plan(tmp_path / "layer.plan"))
    assert session.inputs[0].shape == (4, 2)
    assert_runs_layer(session, batch(4))
    with pytest.raises(graphopt.WriteError):
        plan.save(tmp_path / "absent" / "layer.plan")


RUNNING_SUM = model_bytes("""
    sums (float[batch, past, 2] seen, float[batch, fresh, 2] x, int64 pick)
        => (float[batch, all, 2] known, float[batch] y) <int64[1] axis = {1}> {
        known = Concat<axis = 1>(seen, x)
        total = ReduceSum<keepdims = 0>(known, axis)
        y = Gather<axis = 1>(total, pick)
    }""")


def test_state_is_kept_through_failures_until_it_is_reset():
    session = graphopt.Session(RUNNING_SUM, state={"seen": "known"})
    assert [each.name for each in session.inputs + session.outputs] == ["x", "pick", "y"]
    x = np.ones((3, 2, 2), np.float32)
    for turn in range(1, 4):
        with pytest.raises(graphopt.InvalidError, match="out of range"):
            session.run([x, np.int64(5)])
        (y,) = session.run([x, np.int64(0)])
        np.testing.assert_array_equal(y, [2 * turn] * 3)
    with pytest.raises(graphopt.UsageError, match="no input 'seen'"):
        session.run({"seen": x, "x": x, "pick": np.int64(0)})
    session.reset()
    np.testing.assert_array_equal(session.run([x[:1], np.int64(1)])[0], [2])


def test_state_that_is_copied_is_logged(caplog):
    doubling = model_bytes("""
        doubling (float[past] seen, float[2] x) => (float[all] known) {
            twice = Add(seen, seen)
            known = Concat<axis = 0>(twice, x)
        }""")
    with caplog.at_level("INFO", "graphopt"):
        kept = graphopt.Session(RUNNING_SUM, state={"seen": "known"})
        copied = graphopt.Session(doubling, state={"seen": "known"})
        for _ in range(2):
            kept.run([np.ones((1, 2, 2), np.float32), np.int64(0)])
        assert "in place" not in caplog.text
        for _ in range(2):
            assert copied.run([BIAS]) == []
    assert "state 'seen' cannot stay in place" in caplog.text
