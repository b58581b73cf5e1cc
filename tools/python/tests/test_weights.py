"""Weights are packed once, and again after any change to them."""

import ctypes
import gc

import pytest
import torch
from support import (
    assert_agree,
    assert_all_ran_in_graphopt,
    compiled,
    images,
    network,
    rows,
)
from torch import nn

import graphopt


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
