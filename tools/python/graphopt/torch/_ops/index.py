"""Picking and placing elements by the values of a tensor."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from graphopt._errors import UnsupportedError
from graphopt.torch._graph import Graph, Operand, Shaped, Size, Type, Value
from graphopt.torch._ops.table import expands, translates


def _from_start(index: Value, size: Size) -> Value:
    """ONNX counts a negative index from the end. Where PyTorch refuses it, it goes out of range."""
    return index.compare("Less", 0).where(size, index, index.dtype)


def _checked(index: Tensor, size: int) -> Tensor:
    """The same numbers, or a failure if one is out of range."""
    places = torch.arange(size, device=index.device)
    return places.index_select(0, index.reshape(-1)).view(index.shape)


@expands("one_hot")
def one_hot(x: Tensor, num_classes: int) -> Tensor:
    classes = torch.arange(num_classes, device=x.device)
    return (_checked(x, num_classes).unsqueeze(-1) == classes).long()


def _checks_its_index(name: str) -> None:
    """PyTorch's definition for tracing takes a negative index, and eager does not."""

    @expands(name)
    def expand(x: Tensor, dim: int, index: Tensor, *rest: Any, **named: Any) -> Any:
        define = decomposition_table[getattr(torch.ops.aten, name).default]
        return define(x, dim, _checked(index, x.shape[dim] if x.ndim else 1), *rest, **named)


@expands("index_fill")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """It takes a negative index, but is defined by index_copy, which does not."""
    places = torch.where(index < 0, index + (x.shape[dim] if x.ndim else 1), index)
    return decomposition_table[torch.ops.aten.index_fill.int_Scalar](x, dim, places, value)


_checks_its_index("index_add")
_checks_its_index("index_copy")


@translates("embedding")
def embedding(g: Graph, out: Type, weight: Shaped, indices: Shaped, **_: object) -> Value:
    return g.node("Gather", weight, _from_start(indices, weight.shape[0]))


@translates("index_select")
def index_select(g: Graph, out: Type, x: Shaped, dim: int, index: Shaped) -> Value:
    return g.node("Gather", x, _from_start(index.reshape([-1]), x.shape[dim]), axis=dim)


@translates("gather")
def gather(g: Graph, out: Type, x: Shaped, dim: int, index: Shaped) -> Value:
    return g.node("GatherElements", x, _from_start(index, x.shape[dim]), axis=dim)


def _scatter(x: Shaped, dim: int, index: Shaped, updates: Operand, reduction: str) -> Value:
    if isinstance(updates, Value):  # It may be larger than the index.
        for axis, size in enumerate(index.shape):
            updates = updates.slice(axis, 0, size)
    updates = x.graph.cast(updates, x.dtype).expand(index.shape)
    places = _from_start(index, x.shape[dim])
    return x.graph.node("ScatterElements", x, places, updates, axis=dim, reduction=reduction)


@translates("scatter")
def scatter(
    g: Graph,
    out: Type,
    x: Shaped,
    dim: int,
    index: Shaped,
    src: Shaped | None = None,
    value: Operand = 0,
) -> Value:
    return _scatter(x, dim, index, src or value, "none")


@translates("scatter_add")
def scatter_add(g: Graph, out: Type, x: Shaped, dim: int, index: Shaped, src: Shaped) -> Value:
    return _scatter(x, dim, index, src, "add")


@translates("scatter_reduce")
def scatter_reduce(
    g: Graph, out: Type, x: Shaped, dim: int, index: Shaped, src: Shaped, reduce: str
) -> Value:
    reduction = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
    return _scatter(x, dim, index, src, reduction)


def _neutral(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype == torch.bool:
        return reduce == "amin"
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return torch.iinfo(dtype).max if reduce == "amin" else torch.iinfo(dtype).min


@expands("scatter_reduce")
def scatter_reduce_in_steps(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Any:
    """ONNX has no mean, and always counts the old element in."""
    if include_self and reduce != "mean":
        return NotImplemented
    start = x if include_self else x.scatter(dim, index, _neutral(reduce, x.dtype))
    if reduce != "mean":
        return start.scatter_reduce(dim, index, src, reduce)
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, index, torch.ones_like(src))
    rounding = None if x.is_floating_point() else "floor"
    return start.scatter_add(dim, index, src).div(counts.clamp(min=1), rounding_mode=rounding)


@expands("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A source that is too short gives an index out of range."""
    x, mask = torch.broadcast_tensors(x, mask)
    chosen = mask.reshape(-1)
    padded = torch.cat([source.new_zeros(1), source.reshape(-1)])
    picked = padded.index_select(0, chosen.cumsum(0))
    return torch.where(chosen, picked, x.reshape(-1)).view(x.shape)


@expands("masked_scatter_backward")
def masked_scatter_backward(dy: Tensor, mask: Tensor, shape: Sequence[Any]) -> Tensor:
    """What is not chosen lands in a first element, which is cut off."""
    chosen = mask.expand(dy.shape).reshape(-1)
    padded = dy.new_zeros(math.prod(shape) + 1)
    return padded.scatter(0, chosen.cumsum(0) * chosen, dy.reshape(-1))[1:].view(shape)


class _Indexing:
    """`x[indices]`, as GatherND and ScatterND see it: with the indexed axes moved to the front."""

    def __init__(self, x: Shaped, indices: Sequence[Shaped | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise UnsupportedError("it indexes by a mask, which makes a shape depend on the data")
        axes = list(given)
        rest = [axis for axis in range(x.rank) if axis not in given]
        picks: Sequence[Size] = torch.broadcast_shapes(*(index.shape for index in given.values()))
        columns = [i.to(torch.int64).expand(picks).reshape([*picks, 1]) for i in given.values()]
        self.coordinates = x.graph.node("Concat", *columns, axis=-1)
        self.data_order = axes + rest
        # The picks take the place of adjacent axes, and otherwise come first.
        before, count = axes[0] if axes[-1] - axes[0] < len(axes) else 0, len(picks)
        self.result_order = [*range(count, count + before), *range(count)]
        self.result_order += range(count + before, count + len(rest))
        shape = [*picks, *(x.shape[axis] for axis in rest)]
        self.result_shape = [shape[axis] for axis in self.result_order]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@translates("index _unsafe_index")
def index(g: Graph, out: Type, x: Shaped, indices: Sequence[Shaped | None]) -> Value:
    *whole, last = indices
    if last and not any(whole) and last.dtype in (torch.int32, torch.int64):
        return g.node("Gather", x, last, axis=len(whole))
    how = _Indexing(x, indices)
    return g.node("GatherND", x.permute(how.data_order), how.coordinates).permute(how.result_order)


@translates("index_put _unsafe_index_put")
def index_put(
    g: Graph,
    out: Type,
    x: Shaped,
    indices: Sequence[Shaped | None],
    values: Shaped,
    accumulate: bool,
) -> Value:
    *whole, mask = indices
    if mask and mask.dtype == torch.bool and not any(whole) and values.rank == 0:
        aligned = mask.reshape([*mask.shape, *[1] * (x.rank - len(whole) - mask.rank)])
        return aligned.where(x + values if accumulate else values, x, x.dtype)
    how = _Indexing(x, indices)
    updates = values.to(x.dtype).expand(how.result_shape).reshape(how.result_shape)
    scatter = functools.partial(g.node, "ScatterND", reduction="add" if accumulate else "none")
    updated = scatter(
        x.permute(how.data_order), how.coordinates, updates.permute(inverse(how.result_order))
    )
    return updated.permute(inverse(how.data_order))


@expands("multinomial")
def multinomial(x: Tensor, count: int, replacement: bool = False, generator: object = None) -> Any:
    """As eager draws them. Weights that it refuses give an index out of range."""
    if generator is not None or (replacement and count > 1):
        return NotImplemented
    keys = x / torch.empty_like(x).exponential_()
    picks = keys.argmax(-1, keepdim=True) if count == 1 else keys.topk(count).indices
    is_valid = ((x >= 0) & (x < math.inf)).all() & (x > 0).any(-1, keepdim=True)
    return _checked(torch.where(is_valid, picks, -1), x.shape[-1])


@translates("topk")
def topk(g: Graph, out: Sequence[Type], x: Shaped, k: Size, dim: int, largest: bool) -> list[Value]:
    values, places = g.multiple("TopK", 2, x, g.sizes([k]), axis=dim, largest=largest)
    return [Value(g, values, x.dtype), Value(g, places, torch.int64)]


@translates("sort")
def sort(
    g: Graph, out: Sequence[Type], x: Shaped, dim: int, descending: bool, stable: object = None
) -> list[Value]:
    return topk(g, out, x, x.shape[dim], dim, descending)
