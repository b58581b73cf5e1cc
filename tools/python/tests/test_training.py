"""What training loops do. Eager PyTorch is the answer."""

import copy
import functools
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from support import FORCED, assert_agree, assert_all_ran_in_graphopt, compiled, rows
from torch import nn
from torch._dynamo.backends.distributed import DDPOptimizer
from torch.utils.checkpoint import checkpoint

import graphopt
from graphopt.torch import _memory
from graphopt.torch._executor import Executor
from graphopt.torch._step_trial import StepTrial, Times
from graphopt.torch._trial import Trial


@pytest.fixture(autouse=True)
def gradients(inference):
    with torch.enable_grad():
        yield


@pytest.fixture
def times(monkeypatch):
    """What the race finds for graphopt and for eager."""
    times = [Times(1, 2), Times(3, 4)]

    def race(trial, *sides):
        real(trial, *sides)
        trial.ours, trial.eager = times

    real = StepTrial._race
    monkeypatch.setattr(StepTrial, "_race", race)
    return times


def network(dropout=0.0):
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(dropout), nn.Linear(128, 4)),
    )


def images(batch=4):
    return torch.randn(batch, 3, 8, 8)


def state(model):
    return [p.grad for p in model.parameters()], list(model.buffers())


def assert_loops_agree(loop, make=network, **arguments):
    ours = make()
    eager = copy.deepcopy(ours)
    results = []
    for call, model in ((compiled(ours, **arguments), ours), (eager, eager)):
        torch.manual_seed(1)
        results.append((loop(call, model), state(model)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_habits_of_a_loop():
    def loop(call, model):
        call(images()).square().mean().backward()
        (call(images()) * call(images())).mean().backward()
        loss = call(images(3)).square().mean()
        loss.backward(retain_graph=True)
        loss.backward()
        with torch.no_grad():
            return call(images()), call.eval()(images())

    assert_loops_agree(loop)
    assert_all_ran_in_graphopt()


def test_frozen_layers_and_statistics():
    def loop(call, model):
        model[0].requires_grad_(False)
        model[1].eval()
        call(images()).square().mean().backward()

    assert_loops_agree(loop)
    assert_all_ran_in_graphopt()


def test_two_hundred_steps_end_at_eagers_loss():
    ours = network()
    eager, x, labels = copy.deepcopy(ours), images(256), torch.randint(4, (256,))
    losses = []
    for call in (compiled(ours), eager):
        optimiser = torch.optim.SGD(call.parameters(), 0.002, momentum=0.9)
        for step in range(200):
            optimiser.zero_grad()
            batch = slice(step % 8 * 32, step % 8 * 32 + 32)
            (loss := F.cross_entropy(call(x[batch]), labels[batch])).backward()
            optimiser.step()
        losses.append(loss.item())
    assert losses[1] < 1 and losses[0] == pytest.approx(losses[1], rel=0.02)
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9),
        lambda parameters: torch.optim.AdamW(parameters, 0.1, foreach=True),
    ],
)
def test_a_compiled_optimiser(make):
    ours = nn.Linear(3, 4)
    eager = copy.deepcopy(ours)
    fast, slow = make(ours.parameters()), make(eager.parameters())
    step = compiled(lambda: fast.step())
    for _ in range(4):
        version = ours.weight._version
        for pair in zip(ours.parameters(), eager.parameters(), strict=True):
            pair[0].grad = torch.randn_like(pair[0])
            pair[1].grad = pair[0].grad.clone()
        step(), slow.step()
    assert_agree(ours.state_dict(), eager.state_dict())
    assert ours.weight._version > version
    assert_all_ran_in_graphopt()


def test_arguments_are_written_where_they_lie(monkeypatch):
    def f(a, b, gapped):
        old = a.clone()
        a.copy_(b), b.add_(old), gapped.mul_(b)

    def spied(executor, call):
        outputs = run(executor, call)
        assert sum(any(x is y for x in outputs) for y in ours) == 2
        return outputs

    run = Executor.run
    monkeypatch.setattr(Executor, "run", spied)
    ours, eager = ([torch.ones(3), torch.arange(3.0), torch.ones(6)[::2]] for _ in range(2))
    compiled(f)(*ours), f(*eager)
    assert_agree(ours, eager)
    assert all(each._version for each in ours)


def test_a_compiled_function_may_call_backward():
    def step(model, x):
        model(x).square().sum().backward()

    ours = nn.Linear(3, 4)
    eager, x = copy.deepcopy(ours), torch.randn(2, 3)
    compiled(step)(ours, x), step(eager, x)
    assert_agree(state(ours), state(eager))
    assert [row.phase for row in rows()] == ["forward", "backward"]


def test_distributed_data_parallel_may_split_the_graph():
    def split(module, examples):
        ours = functools.partial(graphopt.torch.backend, options=FORCED)
        return DDPOptimizer(1, ours, first_bucket_cap=1).compile_fn(module, examples)

    ours = network()
    eager, x = copy.deepcopy(ours), images()
    compiled(ours)  # Starts afresh.
    for call in (torch.compile(lambda x: ours(x), backend=split), eager):
        call(x).square().sum().backward()
    torch.testing.assert_close(state(ours), state(eager), rtol=1e-3, atol=1e-4)
    assert len(rows()) > 2
    assert_all_ran_in_graphopt()


def test_an_empty_batch():
    def loop(call, _):
        call(torch.ones(0, 3)).sum().backward()

    assert_loops_agree(loop, lambda: nn.LayerNorm(3))


def test_views_writes_and_unused_results():
    def f(x, w, unused):
        y = x.relu_() * w
        return y[1:], y.detach(), x.t(), y.argmax(), unused.sin()

    results = []
    for call in (compiled(f), f):
        torch.manual_seed(1)
        leaves = [torch.randn(3, 4, requires_grad=True) for _ in range(3)]
        x = leaves[0] * 2
        y = call(x, *leaves[1:])
        (y[0].mul_(2).sum() + y[2].exp().sum() + x.cos().sum()).backward()
        results.append((x, y, [each.requires_grad for each in y], [x.grad for x in leaves]))
    assert_agree(*results)
    assert_all_ran_in_graphopt()


def test_writing_to_what_the_backward_pass_reads_is_an_error():
    model = nn.Linear(3, 3)
    y = compiled(model)(x := torch.ones(2, 3))
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_writing_to_what_eagers_backward_pass_does_not_read():
    def f(x, y, w):
        return x.relu() * y.clone() * w

    results = []
    for call in (compiled(f), f):
        torch.manual_seed(1)
        w = torch.randn(5, requires_grad=True)
        x, y = w * 2, torch.randn(5)
        x += call(x, y, w)
        y.zero_()
        results.append(torch.autograd.grad(x.sum(), w))
    assert_agree(*results)


def test_an_input_that_is_written_is_not_kept_alive():
    x, w = torch.zeros(3), torch.ones(3, requires_grad=True)
    fast = compiled(lambda x, w: x.copy_(w.sin()) * 2)
    fast(x.clone(), w), fast(x, w)
    x = weakref.ref(x)
    assert x() is None


def test_statistics_may_change_under_a_forward_pass_of_eagers():
    def loop(call, model):
        y = model(images()) + call(images())
        with torch.no_grad():
            call(images())
        y.square().sum().backward()

    assert_loops_agree(loop, lambda: nn.BatchNorm2d(3))


def test_an_unused_result_may_have_an_infinite_slope():
    x = torch.zeros(3, requires_grad=True)
    compiled(lambda x: (x.sin(), x.sqrt(), x.log()))(x)[0].sum().backward()
    assert_agree(x.grad, torch.ones(3))


def test_odd_tangents():
    def loop(call, _):
        with torch.autograd.set_detect_anomaly(True):
            call(torch.randn(2, 3)).sgn().sum().backward()

    assert_loops_agree(loop, lambda: nn.Linear(3, 4))
    table = torch.ones(2, 3, requires_grad=True)
    F.embedding(torch.tensor([1]), compiled(lambda x: x * 2)(table), sparse=True).sum().backward()
    assert table.grad.tolist() == [[0] * 3, [2] * 3]
    model, x = nn.Linear(3, 4), torch.ones(3)
    with pytest.warns(graphopt.FallbackWarning, match="a batch of gradients"):
        fast = compiled(model, {"check": False})
        assert_agree(torch.autograd.functional.jacobian(fast, x, vectorize=True), model.weight)


def test_a_view_of_an_expanded_input_is_refused():
    with pytest.raises(graphopt.UnsupportedError, match="a view of an expanded tensor"):
        compiled(lambda x: (x[0], x.sin()))(torch.ones(4).expand(3, 4).requires_grad_())


def test_a_detached_view_with_a_history_of_its_own_is_refused():
    def f(x, w):
        y = x * 2
        return y, y.detach().mul_(w)

    with pytest.raises(graphopt.UnsupportedError, match="detached view"):
        compiled(f)(*(torch.ones(3, requires_grad=True) for _ in range(2)))


def assert_writes_agree(f, view):
    results, x = [], torch.randn(4, 6, requires_grad=True)
    for call in (compiled(f, fullgraph=True), f):
        base = x * 1
        y = call(view(base))
        results.append((y, base, torch.autograd.grad(y.square().sum() + base.sum(), x)))
    assert_agree(*results)
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize(
    "idle",
    [
        nn.Dropout(0),
        nn.Dropout().eval(),
        nn.Dropout1d(0),
        F.alpha_dropout,
        lambda x: torch.dropout(x, 0.5, False),
    ],
)
def test_an_idle_dropout_returns_its_very_argument(idle):
    assert_writes_agree(lambda x: idle(x).add_(1) * x.clone(), lambda base: base)


@pytest.mark.parametrize(
    "view",
    [lambda base: base[1:, 2:], lambda base: base[:, ::2], lambda base: base[0].expand(2, 6)],
)
def test_an_input_that_is_not_dense_is_copied_where_eager_copies_it(view):
    assert_writes_agree(lambda x: x.contiguous().add_(1).sum() + x.flatten().mul_(2), view)


def test_a_diagonal_is_filled():
    def f(x):
        x.T.fill_diagonal_(3)
        return (x @ x.T).fill_diagonal_(-9).log_softmax(1) / 100

    assert_writes_agree(f, lambda base: base)


def test_a_coin_is_fair_by_default():
    def f(x):
        return F.dropout2d(x), torch.zeros_like(x).bernoulli_()

    for x in (torch.ones(40, 50, 1, 1), torch.ones(40, 50, 1, 1, requires_grad=True)):
        assert [round(y.count_nonzero().item() / 200) for y in compiled(f)(x)] == [5, 5]


def test_dropout_follows_the_seed_and_keeps_its_mask():
    fast, masks = compiled(nn.Dropout(0.25)), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        x = torch.ones(400, 300, requires_grad=True)
        (y := fast(x)).sum().backward()
        assert torch.equal(x.grad, y) and y.max() == torch.tensor(1 / 0.75)
        masks.append((y != 0).float() - 0.75)
    assert torch.equal(masks[0], masks[2])
    mask = masks[0]
    for other in (masks[1], mask.roll(1, 0), mask.roll(1, 1), mask.roll(16, 1), mask * 0 + 0.4):
        assert abs((mask * other).mean()) < 4 * 0.75 * 0.25 / mask.numel() ** 0.5
    for axis in (0, 1):
        assert mask.sum(axis).var() == pytest.approx(mask.shape[axis] * 0.75 * 0.25, rel=0.3)


def test_other_random_numbers_are_eagers():
    def f(x):
        return x * torch.randn_like(x) + torch.empty(3).uniform_(1, 2) + torch.randint(9, (2, 1))

    for x in (torch.ones(2, 3), torch.ones(2, 3, requires_grad=True)):
        results = []
        for call in (compiled(f), f):
            torch.manual_seed(1)
            results.append((call(x), torch.rand(())))
        assert_agree(*results)
        assert_all_ran_in_graphopt()


def test_samples_are_eagers():
    def f(x):
        noises = torch.empty(3).cauchy_(), torch.empty(3).log_normal_(), x.clone().geometric_(0.2)
        return *noises, x.multinomial(1), x.multinomial(3), x[0].multinomial(1, replacement=True)

    fast, x, results = compiled(f, {"check": False}), torch.rand(8, 5), []
    for call in (fast, f):
        torch.manual_seed(1)
        results.append((call(x), torch.rand(())))
    assert_agree(*results)
    assert_all_ran_in_graphopt()
    for wrong in (-x, x * 0, x / 0, x * torch.nan):
        with pytest.raises(RuntimeError, match="probability|multinomial"):
            fast(wrong)
    assert_all_ran_in_graphopt()


def test_the_check_leaves_no_trace(times):
    checked = network(0.5)
    results, hooked = [], []
    for model in (checked, copy.deepcopy(checked)):
        model[0].weight.register_hook(hooked.append)
        torch.manual_seed(1)
        fast = compiled(model, {"strict": True, "check": model is checked})
        (y := fast(images())).square().sum().backward()
        results.append((y, state(model), torch.rand(())))
        if model is checked:
            found = [(row.phase, row.calls, row.measured_ms, row.eager_ms) for row in rows()]
            assert found == [("forward", 1, 1, 3), ("backward", 1, 2, 4)]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert len(hooked) == 2


def test_the_check_allows_a_running_mean_that_is_only_rounding(times):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 8, 1, bias=False), nn.BatchNorm2d(8))
    compiled(model, {"strict": True})(images())
    assert_all_ran_in_graphopt()


def test_a_wrong_gradient_keeps_eager(monkeypatch):
    def wrong(executor, call, *rest):
        outputs = run(executor, call, *rest)
        return outputs if call.program.results else [each * 1.2 for each in outputs]

    run = Executor.run
    monkeypatch.setattr(Executor, "run", wrong)
    with pytest.warns(graphopt.FallbackWarning, match="the gradient of input"):
        assert_loops_agree(lambda call, _: call(images()).square().sum().backward(), options={})


def test_a_slower_step_keeps_eager(times):
    times.reverse()
    with pytest.warns(graphopt.FallbackWarning, match="slower, at 7 ms against eager's 3 ms"):
        assert_loops_agree(lambda call, _: call(images()).square().sum().backward(), options={})
    assert {row.executor for row in rows()} == {"pytorch"}


def test_double_backward_goes_to_pytorch_with_one_warning():
    def critic():
        first = nn.utils.parametrizations.spectral_norm(nn.Linear(5, 6))
        return nn.Sequential(first, nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 1))

    def loop(call, _):
        for _ in range(2):
            x = torch.randn(8, 5, requires_grad=True)
            y = call(x).square().mean()
            (slope,) = torch.autograd.grad(y, x, create_graph=True)
            (y + slope.square().sum()).backward()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", graphopt.FallbackWarning)
        assert_loops_agree(loop, critic, options={"check": False})
    (ours,) = [each for each in caught if each.category is graphopt.FallbackWarning]
    assert "create_graph=True" in str(ours.message)


def test_a_checkpoint_around_a_compiled_block(times):
    def loop(call, _):
        y = checkpoint(call, images(), use_reentrant=False)
        y.square().sum().backward()

    assert_loops_agree(loop, lambda: network()[::2][:2], options={"strict": True})
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.filterwarnings("ignore::graphopt.FallbackWarning")
def test_a_checkpoint_frees_the_inputs_of_a_graph_within_it(create_graph):
    def inner(read, unread):
        return read.sin() + unread

    def block(x, call):
        made = x * 2, x * 3
        inputs[:] = (weakref.ref(each.untyped_storage()) for each in made)
        return call(*made)

    x, inputs, gradients = torch.randn(5, requires_grad=True), [], []
    for call in (inner, compiled(inner, {"check": False})):
        checkpoint(block, x, call, use_reentrant=False)  # Dynamo may keep its examples.
        y = checkpoint(block, x, call, use_reentrant=False)
        assert [each() for each in inputs] == [None, None]
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=create_graph)
        gradients.append(torch.autograd.grad(slope.sum(), x) if create_graph else slope)
    assert_agree(*gradients)


def test_the_backward_pass_reads_what_a_hook_unpacks():
    def loop(call, _):
        x = torch.randn(2, 3)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
            y = call(x)
        x.zero_()
        y.square().sum().backward()

    assert_loops_agree(loop, lambda: nn.Linear(3, 4))


@pytest.mark.filterwarnings("ignore::graphopt.FallbackWarning")
def test_a_reentrant_checkpoint_keeps_its_mask_wherever_each_run_is(times, monkeypatch):
    def check(trial, timed):
        real(trial, timed)
        trial.ours_ms, trial.eager_ms = map(sum, times[::-1])

    real = Trial.check
    monkeypatch.setattr(Trial, "check", check)
    for _ in range(2):
        times.reverse()
        fast, x = compiled(nn.Dropout(), {"strict": True}), torch.ones(64, requires_grad=True)
        for _ in range(2):
            y, x.grad = checkpoint(fast, x, use_reentrant=True), None
            y.sum().backward()
            assert torch.equal(x.grad, y)
        assert {row.executor for row in rows()} == {"graphopt", "pytorch"}


@pytest.mark.parametrize("is_slower", [False, True])
def test_checkpoints_inside_save_only_their_inputs_and_repeat_their_draws(times, is_slower):
    def run(recomputes):
        def f(x):
            for block in blocks:
                x = checkpoint(block, x, use_reentrant=False) if recomputes else block(x)
            return x

        def note(tensor):
            saved.update([tensor.data_ptr()] * (tensor.shape[:1] == (7,)))
            return tensor

        torch.manual_seed(1)
        saved, x = set(), torch.randn(7, 4)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            y = compiled(f, {"strict": True}, fullgraph=True)(x)
        return torch.autograd.grad(y.square().sum(), list(blocks.parameters())), len(saved)

    def block():
        return nn.Sequential(nn.Linear(4, 9), nn.Dropout(), nn.Linear(9, 9), nn.Linear(9, 4))

    blocks = nn.ModuleList([block(), block()])
    times.sort(reverse=is_slower)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", graphopt.FallbackWarning)
        (ours, few), (plain, many) = run(True), run(False)
    assert_agree(ours, plain)
    assert 0 < few <= len(blocks) < many
    assert {row.executor for row in rows()} == {"pytorch" if is_slower else "graphopt"}


def test_the_pool_reuses_only_what_is_let_go_and_does_not_grow():
    def take(count):
        return pool.empty([count], [1], torch.float32)

    pool, count = _memory.Pool(), _memory.LEAST_BYTES
    first = take(count)
    address, view = first.data_ptr(), first[1:].untyped_storage()
    del first
    assert (held := take(count)).data_ptr() != address
    del view
    assert take(count).data_ptr() == address
    del held
    larger = take(2 * count)
    assert not any(pool._idle.values()) and larger.numel() == 2 * count


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_row_of_the_report_gives_its_plan_and_profile(dynamic):
    model = network()[:3]
    fast = compiled(model, dynamic=dynamic)
    fast(images()).sum().backward()
    with torch.no_grad():
        fast.eval()(images())
    assert [row.phase for row in rows()] == ["forward", "backward", "inference"]
    for row in rows():
        plan, profile = row.plan(), row.profile(runs=1)
        assert plan.dot.startswith("digraph") and "conv" in plan.summary
        assert len(profile["kernels"]) == len(plan.kernels) and profile["measured_ms"] > 0
        assert "conv" in str(row.explain())
    assert " backward " in str(graphopt.torch.report())
