import copy
import ctypes
import gc
import math
import os
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support import FORCED, assert_agree, assert_all_ran_in_graphopt, compiled, rows
from torch import nn
from torch.autograd import forward_ad

import graphopt
from graphopt.torch._executor import Executor
from graphopt.torch._trial import Trial


def network():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    model[1].running_mean.normal_()
    return model.eval()


def images(count=2, side=8):
    return torch.randn(count, 3, side, side)


@pytest.fixture
def executors(monkeypatch):
    """A weak reference to each one made: that is, to each packing of the weights."""
    made, make = [], Executor.__init__

    def record(self, *arguments):
        made.append(weakref.ref(self))
        make(self, *arguments)

    monkeypatch.setattr(Executor, "__init__", record)
    return made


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


def test_layouts_are_those_of_eager():
    model = network()[:3].to(memory_format=torch.channels_last)
    fast = compiled(model, dynamic=False)
    for x in (images().to(memory_format=torch.channels_last), images(2, 16)[:, :, ::2, 1:9]):
        assert_agree(fast(x), model(x))
        assert fast(x).stride() == model(x).stride()


def test_results_share_memory_as_in_eager():
    def f(x):
        x[0] += 1
        y = x * 2
        return y, y.T[1:], x[1:]

    x = torch.randn(4, 3)
    ours, eager = x.clone()[1:], x.clone()[1:]
    results = [(*compiled(f)(ours), ours), (*f(eager), eager)]
    for each in results:
        each[1].add_(10)
        each[2].mul_(3)
    assert_agree(*results)
    assert_all_ran_in_graphopt()


def idle_dropout(x):
    y = x * 2
    nn.functional.dropout(x, 0.2, training=False).relu_()
    return y, nn.functional.dropout(y, 0.2, training=False)[1:], x + 1


def gaps(x):
    padded = torch.empty_strided((3, 4), (8, 1)).copy_(x * 2)
    return padded, padded[1], (x + 1)[:, ::2], (x - 1).unfold(1, 2, 1)


def repeats(x):
    return x.sum(0).expand(5, 4), (x * 2)[:, None]


def written_in_another_order(x):
    y = x.T.contiguous().T
    y += x
    y[1].lerp_(x[0], 0.5)
    y.diagonal().neg_()
    y[-2:, -1] = 7
    return y, *y.T.chunk(2), *(x * 3).unbind(1)


@pytest.mark.parametrize("f", [idle_dropout, gaps, repeats, written_in_another_order])
@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_and_sharing_are_those_of_eager(f, dynamic):
    def layout(tensors):
        memories = [each.untyped_storage().data_ptr() for each in tensors]
        return [each.stride() for each in tensors], [*map(memories.index, memories)]

    x = torch.randn(3, 4)
    y = x.clone()
    ours, eager = (*compiled(f, dynamic=dynamic)(x), x), (*f(y), y)
    assert_agree(ours, eager)
    assert layout(ours) == layout(eager)
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("groups", [1, 4])
def test_an_operator_that_moves_nothing_still_copies(groups):
    x = torch.zeros(1, 4, 2)
    assert compiled(lambda x: F.channel_shuffle(x, groups).add_(1))(x).all()
    assert not x.any()


def test_a_write_to_an_expanded_tensor_runs_in_pytorch():
    x = torch.ones(3)
    with pytest.warns(graphopt.FallbackWarning, match="writes to an expanded tensor"):
        compiled(lambda x: x.expand(2, 3).fill_(5) * 2, {"check": False})(x)
    assert x.tolist() == [5] * 3


def test_views_of_inputs_that_shared_memory_only_at_first():
    def f(a, b):
        return a[1:], b[1:], a + b

    fast = compiled(f)
    for given in (torch.randn(2, 3).unbind(), (torch.randn(3), torch.randn(3))):
        assert_agree(fast(*given), f(*given))
    assert_all_ran_in_graphopt()


def load(model):
    model.load_state_dict(network().state_dict())


def assign(model):
    model.load_state_dict(network().state_dict(), assign=True)


def one_element(model):
    model[0].weight[3, 1, 1, 2] += 5


def buffer(model):
    model[1].running_var.mul_(3)


def training(model):
    model.train()(images())
    model.eval()


def through_data(model):
    model[0].weight.data.mul_(2)


def through_numpy(model):
    model[5].bias.detach().numpy()[2] = 7


def one_element_through_data(model):
    model[0].weight.data.view(-1)[1] += 5


def one_element_through_numpy(model):
    model[0].weight.detach().numpy().flat[1] += 5


def new_data(model):
    model[5].weight.data = torch.randn(5, 8)


CHANGES = [load, assign, one_element, buffer, training, through_data, new_data]
CHANGES += [one_element_through_data]


@pytest.mark.parametrize("change", [*CHANGES, through_numpy, one_element_through_numpy])
def test_changed_weights_are_noticed(change, executors):
    model, x = network(), images()
    fast = compiled(model)
    before = fast(x)
    change(model)
    assert not torch.allclose(before, model(x), atol=1e-3)
    for _ in range(2):
        assert_agree(fast(x), model(x))
    assert len(executors) == 2


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    "change", [torch.Tensor.bfloat16, torch.Tensor.double, torch.t, lambda data: data[:, :2]]
)
def test_a_weight_may_change_its_type_shape_or_strides(change, gradients):
    model, tokens = nn.Embedding(4, 4), torch.tensor([1, 3])
    fast = compiled(model)
    with torch.set_grad_enabled(gradients):
        fast(tokens), fast(tokens)
        model.weight.data = change(model.weight.data)
        assert_agree(fast(tokens), model(tokens))
    assert_all_ran_in_graphopt()


def test_weights_made_in_inference_mode():
    with torch.inference_mode():
        model, x = network(), images()
        fast = compiled(model)
        fast(x)
        load(model)
        assert_agree(fast(x), model(x))


@pytest.mark.parametrize("made_in_inference_mode", [False, True])
def test_a_cache_that_one_graph_writes_and_another_reads(made_in_inference_mode):
    with torch.inference_mode(made_in_inference_mode):
        model = nn.Module()
        model.register_buffer("cache", torch.zeros(100))

    def f(x):
        model.cache[1:3] += x
        torch._dynamo.graph_break()
        return model.cache.sum() + x

    fast = compiled(f)
    with torch.inference_mode():
        assert [float(fast(torch.ones(()))) for _ in range(3)] == [3, 5, 7]
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("calls_before", [0, 1])
def test_a_weight_that_numpy_holds_is_read_at_each_run(calls_before):
    model, x = network(), images()
    fast = compiled(model)
    for _ in range(calls_before):
        fast(x)
    array = model[0].weight.detach().numpy()
    with pytest.warns(graphopt.FallbackWarning, match="1 weights in memory that PyTorch shares"):
        for _ in range(3):
            assert_agree(fast(x), model(x))
            array.flat[1] += 5


def test_a_weight_in_a_mapped_file_is_packed_and_watched(tmp_path, executors):
    model, x = network(), images()
    path, weight = tmp_path / "weight", model[0].weight
    path.write_bytes(weight.detach().numpy().tobytes())
    mapped = torch.UntypedStorage.from_file(str(path), shared=False, nbytes=weight.nbytes)
    weight.data = torch.empty(0).set_(mapped[:], 0, weight.shape)
    fast = compiled(model)
    for _ in range(3):
        assert_agree(fast(x), model(x))
    assert len(executors) == 1
    weight.data[0, 0, 0, 1] += 5
    assert_agree(fast(x), model(x))
    assert len(executors) == 2


def test_weights_that_are_only_read_are_packed_once(executors):
    model, x = network(), images()
    fast, kept = compiled(model), model.state_dict()
    for _ in range(3):
        assert_agree(fast(x), model(x))
        assert kept["0.weight"].numpy().any()
        kept = {name: each.clone() for name, each in kept.items()}
    assert len(executors) == 1


def test_a_weight_that_moves_is_not_read_where_it_was():
    table = nn.Embedding(5, 3)
    fast, rows = compiled(table), torch.arange(5)
    fast(rows)
    old, table.weight.data = table.weight.data, table.weight.data.clone()
    old.zero_()
    assert_agree(fast(rows), table(rows))


def test_refresh_finds_a_write_through_an_old_address():
    model, x = network(), images()
    element = ctypes.c_float.from_address(model[0].weight.data_ptr())
    fast = compiled(model)
    fast(x)
    element.value += 5
    graphopt.torch.refresh()
    assert_agree(fast(x), model(x))


def test_modules_that_share_a_graph_keep_their_own_weights(executors):
    fast, x = compiled(lambda model, x: model(x)), images()
    models = [network(), network()]
    for model in models * 2:
        assert_agree(fast(model, x), model(x))
    assert len(rows()) == 1 and len(executors) == 2
    del model, models[1]
    gc.collect()
    assert executors[0]() and not executors[1]()


def test_a_weight_that_always_changes_becomes_an_input(executors):
    model, x = network(), images()
    fast = compiled(model)
    with pytest.warns(graphopt.FallbackWarning, match="change at every call") as caught:
        for _ in range(14):
            model[5].bias += 1
            assert_agree(fast(x), model(x))
    assert len(caught) == 1 and len(executors) == 9


def test_the_check_does_not_repeat_a_write():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x):
            return x.mul_(2) + self.count.add_(1)

    ours, eager = Counting(), Counting()
    x, y = torch.ones(3), torch.ones(3)
    with pytest.MonkeyPatch.context() as patch:
        slow_down(patch, "eager")
        fast = compiled(ours, {})
        for _ in range(2):
            assert_agree((fast(x), x, ours.count), (eager(y), y, eager.count))
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("apart_at_first", [False, True])
def test_a_write_to_inputs_that_overlap_runs_in_pytorch(apart_at_first):
    def f(a, b):
        return a.add_(1) + b

    fast, x, y = compiled(f, {"check": False}), torch.zeros(4), torch.zeros(4)
    if apart_at_first:
        fast(torch.zeros(3), torch.zeros(3))
    with pytest.warns(graphopt.FallbackWarning, match="memory another input shares"):
        assert_agree(fast(x[:3], x[1:]), f(y[:3], y[1:]))


@pytest.mark.parametrize("step", [1, 2])
def test_inputs_may_overlap_through_numpy(step):
    def f(written, read):
        written.add_(1)
        return read * 2

    results = []
    for call in (compiled(f, {}), f):
        array = torch.arange(12.0).numpy()
        with pytest.warns(match="another input shares") if call is not f else nullcontext():
            results.append(call(*map(torch.from_numpy, (array[2::step], array[:-2:step]))))
    assert_agree(*results)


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


class Gamma(nn.Module):
    def forward(self, x):
        return x.lgamma()


@pytest.mark.parametrize(
    "make, gradients, cause",
    [
        (lambda: torch.lgamma, False, "operator 'aten.lgamma.default'"),
        (lambda: lambda x: torch.poisson(x.abs()), False, "operator 'aten.poisson.default'"),
        (lambda: lambda x: F.interpolate(x.abs().byte(), 5, mode="bilinear"), False, "fixed point"),
        (lambda: lambda x: x.cfloat() * 2, False, "complex64"),
        (lambda: lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), False, "'cond'"),
        (lambda: nn.Sequential(network(), Gamma()), True, "operator 'aten.lgamma.default'"),
    ],
)
def test_a_graph_that_cannot_be_taken(make, gradients, cause):
    model, x = make(), images()
    twin = copy.deepcopy(model)
    with torch.set_grad_enabled(gradients):
        fast = compiled(lambda x: model(x), {})
        with pytest.warns(graphopt.FallbackWarning, match=cause) as caught:
            for _ in range(2):
                with torch.random.fork_rng():
                    ours = fast(x)
                assert_agree(ours, twin(x))
        assert len(caught) == 1 and ours.requires_grad == gradients
        found = [(row.executor, cause in row.reason) for row in rows()]
        assert found == [("pytorch", True)] * (2 if gradients else 1)
        with pytest.raises(graphopt.UnsupportedError, match=cause):
            compiled(lambda x: model(x), {"strict": True})(x)


@pytest.mark.parametrize("gradients", [False, True])
def test_a_call_with_dual_tensors_runs_in_pytorch(gradients):
    x, tangent = torch.randn(3, requires_grad=gradients), torch.randn(3)
    fast = compiled(lambda x: x.sin() * 2, {"check": False})
    with torch.set_grad_enabled(gradients), forward_ad.dual_level():
        with pytest.warns(graphopt.FallbackWarning, match="forward-mode"):
            y = fast(forward_ad.make_dual(x, tangent))
        assert_agree(forward_ad.unpack_dual(y).tangent, x.cos() * 2 * tangent)
        assert_agree(fast(x), x.sin() * 2)
    assert {row.executor for row in rows() if row.calls} == {"graphopt", "pytorch"}


@pytest.mark.parametrize("product", [F.linear, torch.matmul, lambda x, w: torch.addmm(w[0], x, w)])
@pytest.mark.filterwarnings("ignore::graphopt.FallbackWarning")
def test_a_product_of_two_types_is_eagers_error(product):
    with pytest.raises(RuntimeError, match="same dtype"):
        compiled(product, {"check": False})(torch.ones(2, 3), torch.ones(3, 3).bfloat16())


def test_a_refusal_leaves_the_modes_as_they_were():
    def f(x):
        with torch.inference_mode(), torch.autocast("cpu"):
            return x.lgamma()

    with pytest.warns(graphopt.FallbackWarning, match="lgamma"):
        compiled(f, {})(torch.ones(2))
    gc.collect()
    assert not torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")
    with torch.enable_grad():
        assert (torch.ones(2, requires_grad=True) * 2).grad_fn


def test_a_bad_input_raises_pytorchs_error_and_changes_nothing():
    model = nn.Embedding(4, 2)
    fast = compiled(model, {"check": False})
    with pytest.raises(IndexError):
        fast(torch.tensor([9]))
    assert_agree(fast(torch.tensor([3])), model(torch.tensor([3])))
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: nn.functional.embedding(i, x),
        lambda x, i: nn.functional.cross_entropy(x, i),
        lambda x, i: nn.functional.one_hot(i, 4),
        lambda x, i: x.index_select(1, i.int()),
        lambda x, i: x.gather(1, i[None]),
        lambda x, i: x.scatter(1, i[None], 2.0),
        lambda x, i: x.index_add(0, i, x),
        lambda x, i: x.index_copy(0, i, x),
    ],
)
def test_an_index_that_eager_refuses(f):
    fast, x, i = compiled(f, {"check": False}), torch.randn(4, 4), torch.tensor([2, 0, 3, 1])
    for wrong in (i - 1, i + 1):
        with pytest.raises((IndexError, RuntimeError)) as eager:
            f(x, wrong)
        with pytest.raises(eager.type):
            fast(x, wrong)
    assert_agree(fast(x, i), f(x, i))
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("option", ["thread", "device"])
def test_a_wrong_option_is_an_error(option):
    with pytest.raises(graphopt.UsageError, match=f"no option '{option}'"):
        compiled(network(), {option: 1})(images())


def slow_down(patch, side):
    """A clock on which one side takes a second, and all else next to nothing."""
    now = [0.0]
    owner, name = (Executor, "run") if side == "ours" else (graphopt.torch.CompiledGraph, "_eager")
    original = getattr(owner, name)

    def tick():
        now[0] += 1e-6
        return now[0]

    def slow(*arguments):
        now[0] += 1
        return original(*arguments)

    patch.setattr(owner, name, slow)
    patch.setattr(time, "perf_counter", tick)


def test_the_faster_graph_is_kept_and_reported(monkeypatch):
    slow_down(monkeypatch, "eager")
    model, x = network(), images()
    assert_agree(compiled(model, {})(x), model(x))
    (row,) = rows()
    assert (row.executor, row.device, row.shapes) == ("graphopt", "cpu", ((2, 3, 8, 8),))
    assert row.predicted_ms > 0 and row.measured_ms < row.eager_ms and row.compile_s > 0
    assert "2x3x8x8" in str(graphopt.torch.report())


@pytest.mark.parametrize(("eager_ms", "runs"), [(1.2, 13), (3.0, 3)])
def test_a_clear_win_takes_few_runs_of_eager(monkeypatch, eager_ms, runs):
    timed, spent = Trial._timed, []

    def pretend(trial, run):
        spent.append(eager_ms if run == trial._run_eager else 1.0)
        return timed(trial, run)[0], spent[-1]

    monkeypatch.setattr(Trial, "_timed", pretend)
    compiled(network(), {})(images())
    assert spent.count(eager_ms) == runs
    assert_all_ran_in_graphopt()


def test_eager_is_kept_if_it_is_faster(monkeypatch, executors):
    slow_down(monkeypatch, "ours")
    model, x = network(), images()
    fast = compiled(model, {})
    with pytest.warns(graphopt.FallbackWarning, match="slower"):
        fast(x)
    assert torch.equal(fast(x), model(x))
    assert rows()[0].executor == "pytorch" and not executors[0]()


@pytest.mark.parametrize("fault", [0.01, float("nan")])
def test_eager_is_kept_if_the_answer_is_wrong(monkeypatch, fault):
    run = Executor.run
    monkeypatch.setattr(Executor, "run", lambda *given: [y + fault for y in run(*given)])
    model, x = network(), images()
    with pytest.warns(graphopt.FallbackWarning, match="answer differs"):
        assert torch.equal(compiled(model, {})(x), model(x))
    with pytest.raises(graphopt.UnsupportedError, match="answer differs"):
        compiled(model, {"strict": True})(x)
    assert not torch.allclose(compiled(model, FORCED)(x), model(x))


def test_a_device_that_graphopt_lacks_is_named():
    with pytest.warns(graphopt.FallbackWarning, match="device 'meta'"):
        assert compiled(lambda x: x + 1, {})(torch.ones(2, device="meta")).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_tensors_on_a_gpu_run_there():
    model, x = network().cuda(), images().cuda()
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_agree(compiled(model)(x), model(x))
    assert [(row.executor, row.device) for row in rows()] == [("graphopt", "cuda:0")]
