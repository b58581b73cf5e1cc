import time

import torch
from torch import nn

import graphopt.torch
from graphopt.torch._executor import Executor

# Everything must run in graphopt, however slow or wrong: the tests judge the answers themselves.
FORCED = {"strict": True, "check": False}


def compiled(model, options=FORCED, **arguments):
    """Starts afresh, so that `rows()` holds only this model's graphs."""
    torch.compiler.reset()
    rows.first = max((row.graph + 1 for row in graphopt.torch.report()), default=0)
    return torch.compile(model, backend=graphopt.torch.backend, options=options, **arguments)


def rows():
    return [row for row in graphopt.torch.report() if row.graph >= rows.first]


def assert_agree(ours, eager):
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=2e-5, equal_nan=True)


def assert_all_ran_in_graphopt():
    assert {row.executor for row in rows()} == {"graphopt"}, rows()


def network():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    model[1].running_mean.normal_()
    return model.eval()


def images(count=2, side=8):
    return torch.randn(count, 3, side, side)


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
