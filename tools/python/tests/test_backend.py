"""The graphs that Dynamo makes: changing sizes and numbers, modes, threads and devices."""

import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_agree, assert_all_ran_in_graphopt, compiled, images, network, rows

import graphopt
from graphopt.torch._trial import Trial


def test_the_backend_is_found_by_its_name():
    assert torch._dynamo.lookup_backend("graphopt") is graphopt.torch.backend


def test_the_package_does_not_need_torch():
    code = "import sys, graphopt; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_changing_shapes_share_one_graph_and_its_weights(executors):
    model = network()
    fast = compiled(model, dynamic=True)
    for x in (images(2), images(5), images(4, 11), images(2)):
        assert_agree(fast(x), model(x))
    assert [row.calls for row in rows()] == [4] and len(executors) == 1
    assert_all_ran_in_graphopt()


def test_a_range_is_compared_with_eager_once(monkeypatch):
    checks, check = [], Trial.check
    monkeypatch.setattr(Trial, "check", lambda trial, timed: checks.append(check(trial, False)))
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Softmax(0))
    fast = compiled(model, {}, dynamic=True)
    for length in (*range(10, 40), 900):
        x = torch.randn(length, 8)
        assert_agree(fast(x), model(x))
    assert checks == [None, None] and [row.calls for row in rows()] == [30, 1]


@pytest.mark.parametrize("strict", [False, True])
def test_a_graph_tied_to_a_changing_size_is_compiled_at_its_second_call(executors, strict):
    def f(x, tied):
        return (x + torch.ones(4) if tied else x).sin()

    fast = compiled(f, {"check": False, "strict": strict})
    fast(torch.randn(3), False)
    x = torch.randn(4)
    assert_agree(fast(x, True), f(x, True))
    assert (rows()[1].executor, len(executors)) == (("graphopt", 2) if strict else ("pytorch", 1))
    assert_agree(fast(x, True), f(x, True))
    assert (rows()[-1].executor, rows()[-1].calls, len(executors)) == ("graphopt", 1 + strict, 2)


def test_a_graph_that_waits_may_write_and_may_take_a_changing_float():
    def f(x, scale, tied):
        return (x.add_(torch.ones(4)) if tied else x) * scale

    for scales in ([2.0] * 4, [2.0, 3.0, 3.0, 4.0, 4.0]):
        fast = compiled(f, {"check": False})
        fast(torch.randn(3), scales[0], False)
        for scale in scales[1:]:
            ours = torch.randn(4)
            eager = ours.clone()
            assert_agree((fast(ours, scale, True), ours), (f(eager, scale, True), eager))
        assert rows()[-1].executor == "graphopt"


def test_sizes_and_numbers_that_change():
    def f(x, start, scale):
        n = x.shape[0]
        return x[start : (n + 3) // 2] * scale / n + torch.arange(n * n).sum(), n * 2 + start

    fast = compiled(f)
    for n, start, scale in ((6, 1, 0.5), (8, 2, 1.5), (9, 3, 2.5), (12, 2, 2.5), (12, 4, 2.5)):
        x = torch.randn(n, 3)
        assert_agree(fast(x, start, scale), f(x, start, scale))
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("gradients", [False, True])
def test_a_float_that_changes_in_arithmetic_is_an_input(gradients):
    def f(x, beta):
        loss = beta * x.mean() + (1 - beta) ** 2 * x.amax() - math.sqrt(beta)
        return loss, (x / beta).mul_(-beta), x.bfloat16() * beta, x.double() + beta, x.long() * beta

    fast, x = compiled(f), torch.randn(4, 3, requires_grad=gradients)
    with torch.set_grad_enabled(gradients):
        for step in range(1, 12):
            ours, eager = fast(x, step / 13), f(x, step / 13)
            assert_agree(ours, eager)
            if gradients:
                assert_agree(*(torch.autograd.grad(each[0], x) for each in (ours, eager)))
    assert len({row.graph for row in rows()}) == 2
    assert_all_ran_in_graphopt()


def test_a_float_that_changes_elsewhere_is_a_constant():
    def f(x, beta):
        y = x * beta if beta > 1 else x - beta
        return y.clamp(max=beta), x.half().sum() * beta, x.long().half() * beta

    fast, x = compiled(f), torch.arange(4.0)
    for beta in (0.25, 0.5, 0.75, 1.5, 0.5):
        assert_agree(fast(x, beta), f(x, beta))
    assert_all_ran_in_graphopt()


def test_graph_breaks_and_several_outputs():
    def f(x):
        y = x.exp()
        if y.sum() > 4:
            y += 1
        return {"y": y * 2, "best": y.argmax(), "x": x}

    fast = compiled(f)
    for x in (torch.ones(3), -torch.rand(3)):
        assert_agree(fast(x), f(x))
    assert len({row.graph for row in rows()}) == 3
    assert_all_ran_in_graphopt()


def test_autocast():
    model, x = network(), images()
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=0, atol=0.02)
    assert_all_ran_in_graphopt()


def test_a_graph_that_enters_modes():
    def f(x):
        with torch.inference_mode(), torch.autocast("cpu"):
            y = torch.einsum("ji,jk", x, x)  # Autocast has a rule only for a part of it.
            y[0] += 1
        return y + 1

    x = torch.eye(3)
    assert_agree(compiled(f)(x), f(x))


@pytest.mark.parametrize("gradients", [False, True])
def test_a_random_number_that_is_not_used_is_still_drawn(gradients):
    def f(x):
        torch.rand([]), torch.empty(2).normal_()
        return x + torch.rand(3)

    results = []
    for call in (compiled(f), f):
        torch.manual_seed(1)
        with torch.set_grad_enabled(gradients):
            results.append((call(torch.ones(3, requires_grad=gradients)), torch.rand(())))
    assert_agree(*results)
    assert_all_ran_in_graphopt()


def test_it_runs_on_pytorchs_threads():
    model, x = network(), images(4, 64)
    expected = model(x)  # By now PyTorch has started its threads.
    fast = compiled(model)
    before = os.listdir("/proc/self/task")
    assert_agree(fast(x), expected)
    for _ in range(1000):  # The system lists a thread for a moment after it has been joined.
        if len(os.listdir("/proc/self/task")) <= len(before):
            break
        time.sleep(0.01)
    assert len(os.listdir("/proc/self/task")) <= len(before)


def test_threads_share_a_graph():
    model, inputs = network(), [images() for _ in range(40)]
    fast = torch.no_grad()(compiled(model))
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_agree(list(pool.map(fast, inputs)), [model(x) for x in inputs])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_tensors_on_a_gpu_run_there():
    model, x = network().cuda(), images().cuda()
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_agree(compiled(model)(x), model(x))
    assert [(row.executor, row.device) for row in rows()] == [("graphopt", "cuda:0")]
