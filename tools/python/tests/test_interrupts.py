import signal
import time

import numpy as np
import onnx.parser
import pytest

import graphopt

HEADER = '<ir_version: 8, opset_import: ["": 18]>'
LOOP = """loop (float[4] x, int64 n) => (float[4] y) <bool T = {1}> {
    y = Loop<body = b (int64 i, bool c, float[4] v) => (bool d, float[4] o) {
        d = Identity(c)
        o = Neg(v)
    }>(n, T, x)
}"""
# Each is one kernel of several seconds.
PRODUCT = """product (float[n, 1024] x) => (float[n, 1] y) <int64[1] A = {1}> {
    t = Transpose(x)
    m = MatMul(x, t)
    y = ReduceMax(m, A)
}"""
PAIRS = """pairs (float[n, 1] x) => (float[n, 1] y) <int64[1] A = {1}> {
    t = Transpose(x)
    d = Sub(x, t)
    s = Sin(d)
    y = ReduceSum(s, A)
}"""
POOL = """pool (float[1, 16, n, n] x) => (float[1, 16, h, w] y) {
    y = MaxPool<kernel_shape = [11, 200]>(x)
}"""


def session_of(text):
    model = onnx.parser.parse_model(HEADER + text)
    return graphopt.Session(model.SerializeToString(), threads=1, cache="")


@pytest.fixture
def alarm():
    """Has a handler run soon, as a signal does."""
    before = signal.getsignal(signal.SIGALRM)

    def start(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)

    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def time_out(*_):
    raise TimeoutError


@pytest.mark.parametrize(
    ("handler", "raised"),
    [(signal.default_int_handler, KeyboardInterrupt), (time_out, TimeoutError)],
)
def test_a_handlers_exception_ends_an_endless_run(alarm, handler, raised):
    session, x = session_of(LOOP), np.ones(4, "float32")
    for _ in range(2):
        alarm(handler)
        with pytest.raises(raised):
            session.run([x, np.array(10**15)])
        np.testing.assert_array_equal(session.run([x, np.array(3)])[0], -x)


@pytest.mark.parametrize(
    ("text", "shape"),
    [(PRODUCT, (20000, 1024)), (PAIRS, (100000, 1)), (POOL, (1, 16, 1600, 1600))],
    ids=["product", "pairs", "pool"],
)
def test_an_interrupt_ends_one_long_kernel(alarm, text, shape):
    session, x = session_of(text), np.ones(shape, "float32")
    start = time.thread_time()
    alarm(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        session.run([x])
    assert time.thread_time() - start < 1.5
