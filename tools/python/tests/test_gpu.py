"""What the backend does for a GPU. Most of it is tried on tensors in the host's memory."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    FORCED,
    assert_agree,
    assert_all_ran_in_graphopt,
    compiled,
    images,
    network,
    rows,
    slow_down,
)
from test_weights import CHANGES, one_element_through_data
from torch import nn

import graphopt
from graphopt.torch import _compiled, _executor, _watch
from graphopt.torch._executor import Executor
from graphopt.torch._precision import Precision

GPU = torch.device("cuda")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    """On the CPU, weights are copied and runs are started as they are on a GPU."""
    if request.param == "cpu":
        monkeypatch.setattr(_executor, "is_remote", lambda _: True)
        queues = property(lambda _: True, lambda *_: None)
        monkeypatch.setattr(Executor, "only_queues", queues, raising=False)
    with flags(conv="ieee", matmul="ieee"), torch.device(request.param):
        yield request.param


@contextlib.contextmanager
def flags(conv, matmul):
    owners = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)
    before = [each.fp32_precision for each in owners]
    owners[0].fp32_precision, owners[1].fp32_precision = conv, matmul
    try:
        yield
    finally:
        owners[0].fp32_precision, owners[1].fp32_precision = before


def swapped(model):
    model[1].bias.data, model[1].weight.data = model[1].weight.data, model[1].bias.data


@pytest.mark.parametrize("change", [*CHANGES, swapped])
def test_any_change_to_a_marked_weight_is_noticed(change, device, executors):
    model, x = network(), images()
    fast = compiled(model)
    before = [fast(x) for _ in range(4)][-1]  # By now, a run starts before the check.
    change(model)
    for _ in range(2):
        assert_agree(fast(x), model(x))
    assert not torch.allclose(before, model(x), atol=1e-3) and len(executors) == 2


def test_a_write_through_an_alias_taken_earlier(device):
    model, x = network(), images()
    alias = model[0].weight.data.view(-1)
    fast = compiled(model)
    for step in range(1, 6):
        assert_agree(fast(x), model(x))
        alias[1] += step % 4 == 0


def test_a_weight_that_moves_within_its_memory(device):
    model, x, memory = network(), images(), torch.randn(10)
    model[5].bias.data = memory[:5]
    fast = compiled(model)
    fast(x)
    model[5].bias.data = memory[5:]
    assert_agree(fast(x), model(x))


def test_two_graphs_both_notice_one_write(device):
    model, x = network(), images()
    graphs = [compiled(lambda x: model(x)), compiled(lambda x: -model(x))]
    for _ in range(2):
        assert_agree([each(x) for each in graphs], [model(x), -model(x)])
        assert_agree([each(x) for each in graphs], [model(x), -model(x)])
        one_element_through_data(model)


def test_a_cleared_mark_alone_packs_nothing(device, executors):
    model, x = network(), images()
    fast = compiled(model)
    for _ in range(12):
        model[0].weight.data_ptr()
        assert_agree(fast(x), model(x))
    assert len(executors) == 1


def test_a_steady_call_starts_its_run_first_and_reads_no_weight(device, monkeypatch):
    model, x, events = network(), images(), []
    fast = compiled(model)
    for _ in range(3):
        fast(x)

    def record(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (events.append(name), original(*given))[1])

    for each in ((Executor, "run"), (Executor, "holds"), (_watch.Watch, "is_untouched")):
        record(*each)
    assert_agree(fast(x), model(x))
    assert events == ["run", "is_untouched"]


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_weight_that_cannot_be_marked_is_read_at_each_run(device):
    model, x, memory = network(), images(), np.zeros(5, np.float32)
    model[5].bias = nn.Parameter(torch.from_numpy(memory))
    fast = compiled(model)
    with pytest.warns(graphopt.FallbackWarning, match="1 weights in memory that PyTorch shares"):
        for _ in range(4):
            memory += 1
            assert_agree(fast(x), model(x))


@pytest.mark.parametrize(
    "conv, matmul, products, options, tf32, epsilon",
    [
        ("tf32", "ieee", ["conv", "matmul"], {}, "conv", 2**-10),
        ("ieee", "tf32", ["conv", "matmul"], {}, "matmul", 2**-10),
        ("tf32", "tf32", ["conv", "matmul"], {}, "1", 2**-10),
        ("ieee", "ieee", ["conv", "matmul"], {}, "0", 0),
        ("tf32", "ieee", ["matmul"], {}, "0", 0),
        ("tf32", "tf32", [], {"bf16": True}, "0", 0),
        ("tf32", "ieee", ["conv"], {"tf32": False}, "0", 2**-10),
        ("ieee", "ieee", ["conv"], {"tf32": True}, "1", 2**-10),
        ("ieee", "ieee", ["conv"], {"bf16": True}, "0", 2**-7),
    ],
)
def test_precision_follows_the_flags(conv, matmul, products, options, tf32, epsilon):
    precision = Precision(GPU, products, options)
    with flags(conv, matmul):
        assert (precision.tf32(), precision.epsilon()) == (tf32, epsilon)


def test_the_older_flags_are_followed_too():
    precision = Precision(GPU, ["conv", "matmul"], {})
    with flags("tf32", "ieee"):
        assert Precision(torch.device("cpu"), ["conv"], {}).tf32() == "0"
        try:
            torch.set_float32_matmul_precision("high")
            assert precision.tf32() == "1"
            torch.backends.cudnn.allow_tf32 = False
            assert precision.tf32() == "matmul"
        finally:
            torch.backends.cudnn.allow_tf32 = True
            torch.set_float32_matmul_precision("highest")


@pytest.fixture
def flags_of_a_gpu(monkeypatch):
    monkeypatch.setattr(_compiled, "Precision", lambda _, *rest: Precision(GPU, *rest))


def test_a_changed_flag_plans_again(flags_of_a_gpu, monkeypatch):
    given, make = [], Executor.__init__
    monkeypatch.setattr(
        Executor, "__init__", lambda *each: (given.append(each[-1]["tf32"]), make(*each))[1]
    )
    model, x = network(), images()
    fast = compiled(model)
    for conv in ("tf32", "ieee", "tf32"):
        with flags(conv, "ieee"):
            assert_agree(fast(x), model(x))
    assert given == ["conv", "0"]
    assert [(row.tf32, row.calls) for row in rows()] == [("conv", 2), ("0", 1)]


def test_the_check_allows_for_tf32_only_where_it_is_on(flags_of_a_gpu, monkeypatch):
    run = Executor.run
    monkeypatch.setattr(Executor, "run", lambda *given: [y * 1.002 for y in run(*given)])
    slow_down(monkeypatch, "eager")
    fast, x = compiled(network(), {"strict": True}), images()
    with flags("tf32", "ieee"):
        fast(x)
    assert_all_ran_in_graphopt()
    with flags("ieee", "ieee"), pytest.raises(graphopt.UnsupportedError, match="answer differs"):
        fast(x)


@pytest.mark.parametrize(
    "f",
    [lambda x: x * 1e5, lambda x: x / 1e-8, lambda x: (x + 1e-8) * 1e4, lambda x: 7e4 - x * 2e7],
)
def test_a_number_is_not_rounded_to_a_half(f):
    x = torch.tensor([3e-4, 5e-4], dtype=torch.float16)
    torch.testing.assert_close(compiled(f)(x), f(x.float()).half())


def test_a_cast_that_is_asked_for_rounds():
    x = torch.tensor([1.0001, 7e4])
    assert compiled(lambda x: x.half().float())(x).tolist() == [1, float("inf")]


def test_scores_need_not_fit_a_half(device):
    q, k, v = (torch.randn(1, 2, 5, 64).half() * each for each in (200, 200, 1))
    want = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), scale=1e-5).half()
    fast = compiled(lambda *given: F.scaled_dot_product_attention(*given, scale=1e-5))
    torch.testing.assert_close(fast(q, k, v), want, rtol=0, atol=4e-3)


def plan_for_h100(f, inputs, folder):
    compiled(f, {**FORCED, "save": folder})(*inputs)
    (path,) = folder.iterdir()
    return graphopt.optimize(path, target="h100")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_attention_in_halves_is_one_kernel(dtype, tmp_path):
    inputs = [torch.randn(4, 8, 256, 64, dtype=dtype) for _ in range(3)]
    plan = plan_for_h100(lambda *given: F.scaled_dot_product_attention(*given), inputs, tmp_path)
    assert [each.kind for each in plan.kernels] == ["matmul+row+matmul"]
    assert plan.kernels[0].algorithm.startswith("cudnn-softmax")


def test_a_batch_norm_in_halves_needs_no_kernel(tmp_path):
    model = nn.Sequential(nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU()).eval().half()
    x = torch.randn(2, 32, 16, 16).half().contiguous(memory_format=torch.channels_last)
    plan = plan_for_h100(model.to(memory_format=torch.channels_last), [x], tmp_path)
    assert [each.kind for each in plan.kernels] == ["conv"]
    assert "scale-into-conv" not in plan.details["kernels"][0]["rules"]


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(graphopt.UsageError, match="option 'save'"):
        compiled(network(), {"save": tmp_path / "file"})(images())
