"""Strides, views and writes: tensors share memory where eager's do."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support import assert_agree, assert_all_ran_in_graphopt, compiled, images, network
from torch import nn

import graphopt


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
