"""What runs in PyTorch instead, and what is an error."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from support import (
    assert_agree,
    assert_all_ran_in_graphopt,
    compiled,
    images,
    network,
    rows,
)
from torch import nn
from torch.autograd import forward_ad

import graphopt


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


def test_a_device_that_graphopt_lacks_is_named():
    with pytest.warns(graphopt.FallbackWarning, match="device 'meta'"):
        assert compiled(lambda x: x + 1, {})(torch.ones(2, device="meta")).is_meta
