"""Picking and placing elements by the values of a tensor."""

import functools
from collections.abc import Sequence

import torch

from graphopt._errors import UnsupportedError
from graphopt.torch._graph import Graph, Operand, Shaped, Size, Type, Value
from graphopt.torch._ops.table import translates


@translates("embedding")
def embedding(g: Graph, out: Type, weight: Shaped, indices: Shaped, **_: object) -> Value:
    return g.node("Gather", weight, indices)


@translates("index_select")
def index_select(g: Graph, out: Type, x: Shaped, dim: int, index: Shaped) -> Value:
    return g.node("Gather", x, index.reshape([-1]), axis=dim)


@translates("gather")
def gather(g: Graph, out: Type, x: Shaped, dim: int, index: Shaped) -> Value:
    return g.node("GatherElements", x, index, axis=dim)


def _scatter(x: Shaped, dim: int, index: Shaped, updates: Operand, reduction: str) -> Value:
    if isinstance(updates, Value):  # It may be larger than the index.
        for axis, size in enumerate(index.shape):
            updates = updates.slice(axis, 0, size)
    updates = x.graph.cast(updates, x.dtype).expand(index.shape)
    return x.graph.node("ScatterElements", x, index, updates, axis=dim, reduction=reduction)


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
    reduction = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}.get(reduce)
    if reduction is None:
        raise UnsupportedError(f"graphopt does not have scatter_reduce with '{reduce}'")
    return _scatter(x, dim, index, src, reduction)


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


@translates("index_put")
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


@translates("topk")
def topk(g: Graph, out: Sequence[Type], x: Shaped, k: Size, dim: int, largest: bool) -> list[Value]:
    values, places = g.multiple("TopK", 2, x, g.sizes([k]), axis=dim, largest=largest)
    return [Value(g, values, x.dtype), Value(g, places, torch.int64)]


@translates("sort")
def sort(
    g: Graph, out: Sequence[Type], x: Shaped, dim: int, descending: bool, stable: object = None
) -> list[Value]:
    return topk(g, out, x, x.shape[dim], dim, descending)
