"""The first call's comparison with eager, of the answer and of the time."""

import pytest
import torch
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
from torch import nn

import graphopt
from graphopt.torch._executor import Executor
from graphopt.torch._trial import Trial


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
