"""Views, copies, joins, and tensors made from nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from graphopt.torch._graph import Graph, Operand, Scalar, Shaped, Size, Type, Value, hint
from graphopt.torch._ops.elementwise import scaled
from graphopt.torch._ops.table import expands, translates

END = 2**63 - 1


@translates("alias clone detach lift_fresh lift_fresh_copy _to_copy graphopt::stand_in")
def same(g: Graph, out: Type, x: Shaped, **_: object) -> Value:
    return x.to(out.dtype)


@translates("prims::convert_element_type")
def convert(g: Graph, out: Type, a: Shaped) -> Value:
    """AOTAutograd adds it, where it makes a tensor of a float that sizes give."""
    return a.to(out.dtype)


@translates("_reshape_alias _unsafe_view squeeze unsqueeze")
def reshape(g: Graph, out: Type, x: Shaped, **_: object) -> Value:
    return x.reshape(out.shape)


@translates("view")
def view(g: Graph, out: Type, x: Shaped, size: Sequence[Size]) -> Value:
    return x.reshape(out.shape)


def _long_axes(size: Sequence[Any], stride: Sequence[Any]) -> list[tuple[Any, Any]]:
    return [axis for axis in zip(size, stride, strict=True) if axis[0] != 1]


@expands("as_strided_")
def restride(x: Tensor, size: Sequence[Any], stride: Sequence[Any], offset: Any = None) -> Any:
    """A global pool with its channels last sets the strides of its axes of size 1."""
    same_axes = _long_axes(size, stride) == _long_axes(x.shape, x.stride())
    return x if offset is None and tuple(size) == x.shape and same_axes else NotImplemented


@expands("as_strided")
def as_strided(x: Tensor, size: Sequence[Any], stride: Sequence[Any], offset: Any = None) -> Any:
    """Only a dense view of a whole vector, as the gradient of the above takes."""
    order = sorted(range(len(size)), key=lambda axis: -hint(stride[axis]))
    if x.ndim != 1 or x.numel() != math.prod(size) or offset not in (None, x.storage_offset()):
        return NotImplemented
    view = x.view([size[axis] for axis in order]).permute([*map(order.index, sorted(order))])
    return view if _long_axes(size, stride) == _long_axes(size, view.stride()) else NotImplemented


@translates("expand")
def expand(g: Graph, out: Type, x: Shaped, **_: object) -> Value:
    return x.expand(out.shape)


@translates("permute")
def permute(g: Graph, out: Type, x: Shaped, dims: Sequence[int]) -> Value:
    return x.permute([x.axis(dim) for dim in dims])


@translates("transpose t")
def transpose(g: Graph, out: Type, x: Shaped, dim0: int = 0, dim1: int = -1) -> Value:
    swapped = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute([swapped.get(axis, axis) for axis in range(x.rank)])


@translates("slice")
def part(
    g: Graph, out: Type, x: Shaped, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    return x.slice(dim, 0 if start is None else start, END if end is None else end, step)


@translates("select")
def select(g: Graph, out: Type, x: Shaped, dim: int, index: Size) -> Value:
    return g.node("Gather", x, g.cast(index, torch.int64), axis=dim)


@translates("diagonal")
def diagonal(g: Graph, out: Type, x: Shaped, offset: int, dim1: int, dim2: int) -> Value:
    rest = [axis for axis in range(x.rank) if axis not in (x.axis(dim1), x.axis(dim2))]
    rows, columns = x.shape[dim1], x.shape[dim2]
    flat = x.permute([*rest, x.axis(dim1), x.axis(dim2)]).reshape([*out.shape[:-1], rows * columns])
    start = offset if offset >= 0 else -offset * columns
    return flat.slice(-1, start, start + out.shape[-1] * (columns + 1), columns + 1)


def _replaced(x: Shaped, src: Value, view: Callable[[Shaped], Value]) -> Value:
    """A view, applied to the elements' numbers, says which elements it sees."""
    g = x.graph
    numbers = g.arange(math.prod(x.shape)).reshape(x.shape)
    places = view(Shaped(g, numbers.name, numbers.dtype, x.shape))
    flat = [each.reshape([-1]) for each in (x, places, src.to(x.dtype))]
    return g.node("ScatterElements", *flat).reshape(x.shape)


def _spliced(x: Shaped, src: Value, dim: int, start: Size, count: Size) -> Value:
    before, after = x.slice(dim, 0, start), x.slice(dim, start + count, END)
    return x.graph.node("Concat", before, src.to(x.dtype), after, axis=dim)


@translates("slice_scatter")
def slice_scatter(
    g: Graph,
    out: Type,
    x: Shaped,
    src: Shaped,
    dim: int,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Value:
    if step != 1:
        return _replaced(x, src, lambda numbers: part(g, out, numbers, dim, start, end, step))
    first = 0 if start is None else start
    first = torch.sym_max(first + x.shape[dim], 0) if first < 0 else first
    return _spliced(x, src, dim, first, src.shape[dim])


@translates("select_scatter")
def select_scatter(g: Graph, out: Type, x: Shaped, src: Shaped, dim: int, index: Size) -> Value:
    row = g.node("Unsqueeze", src, g.sizes([dim]))
    return _spliced(x, row, dim, index + x.shape[dim] if index < 0 else index, 1)


@translates("diagonal_scatter")
def diagonal_scatter(
    g: Graph, out: Type, x: Shaped, src: Shaped, offset: int, dim1: int, dim2: int
) -> Value:
    seen = Type(src.dtype, src.shape)
    return _replaced(x, src, lambda numbers: diagonal(g, seen, numbers, offset, dim1, dim2))


@translates("unfold")
def unfold(g: Graph, out: Type, x: Shaped, dimension: int, size: int, step: int) -> Value:
    axis = x.axis(dimension)
    starts = g.arange(out.shape[axis]).reshape([-1, 1]) * step
    windows = g.node("Gather", x, starts + g.arange(size), axis=axis)
    return windows.permute([*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


@expands("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    parts, start = [], 0
    for size in sizes:
        parts.append(torch.ops.aten.slice.Tensor(x, dim, start, start + size))
        start = start + size
    return parts


@expands("split unsafe_split")
def split(x: Tensor, size: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    if isinstance(size, Sequence):
        return split_with_sizes(x, size, dim)
    count = max(int((x.shape[dim] + size - 1) // size), 1)
    return split_with_sizes(x, [size] * (count - 1) + [x.shape[dim] - size * (count - 1)], dim)


@expands("unbind")
def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


@translates("cat")
def cat(g: Graph, out: Type, tensors: Sequence[Shaped], dim: int) -> Value:
    # An empty vector may stand among tensors of any rank.
    parts = [each.to(out.dtype) for each in tensors if each.rank == len(out.shape)]
    return g.node("Concat", *parts, axis=dim)


@translates("stack")
def stack(g: Graph, out: Type, tensors: Sequence[Shaped], dim: int) -> Value:
    parts = [g.node("Unsqueeze", each.to(out.dtype), g.sizes([dim])) for each in tensors]
    return g.node("Concat", *parts, axis=dim)


@translates("repeat")
def repeat(g: Graph, out: Type, x: Shaped, repeats: Sequence[Size]) -> Value:
    return g.node("Tile", x.reshape([*[1] * (len(repeats) - x.rank), *x.shape]), g.sizes(repeats))


@translates("flip")
def flip(g: Graph, out: Type, x: Shaped, dims: Sequence[int]) -> Value:
    y: Value = x
    for dim in dims if x.rank else ():
        y = y.slice(dim, -1, -END, -1)
    return y


@translates("roll")
def roll(g: Graph, out: Type, x: Shaped, shifts: Sequence[Any], dims: Sequence[int]) -> Value:
    y = x if dims else x.reshape([-1])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        cut = -shift % (x.shape[dim] if dims else math.prod(out.shape))
        y = g.node("Concat", y.slice(dim, cut, END), y.slice(dim, 0, cut), axis=dim)
    return y.reshape(out.shape)


@translates("pad constant_pad_nd")
def pad(
    g: Graph,
    out: Type,
    x: Shaped,
    pad: Sequence[Size],
    mode: str = "constant",
    value: Scalar | None = None,
) -> Value:
    unpadded = [0] * (x.rank - len(pad) // 2)
    amounts = g.sizes([*unpadded, *pad[::2][::-1], *unpadded, *pad[1::2][::-1]])
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return g.node("Pad", x, amounts, g.cast(0 if value is None else value, x.dtype), mode=mode)


@translates("pixel_shuffle")
def pixel_shuffle(g: Graph, out: Type, x: Shaped, upscale_factor: int) -> Value:
    images = x.reshape([-1, *x.shape[-3:]])
    return images.apply("DepthToSpace", blocksize=upscale_factor, mode="CRD").reshape(out.shape)


@translates("tril")
def tril(g: Graph, out: Type, x: Shaped, diagonal: Size) -> Value:
    return g.node("Trilu", x, g.cast(diagonal, torch.int64), upper=0)


@translates("triu")
def triu(g: Graph, out: Type, x: Shaped, diagonal: Size) -> Value:
    return g.node("Trilu", x, g.cast(diagonal, torch.int64), upper=1)


@translates("full full_like new_full")
def full(g: Graph, out: Type, fill_value: Operand, **_: object) -> Value:
    return g.cast(fill_value, out.dtype).expand(out.shape)


@translates("zero zeros zeros_like new_zeros empty empty_like new_empty empty_strided")
def zeros(g: Graph, out: Type, **_: object) -> Value:
    return full(g, out, 0)


@translates("ones ones_like new_ones")
def ones(g: Graph, out: Type, **_: object) -> Value:
    return full(g, out, 1)


@translates("fill")
def fill(g: Graph, out: Type, x: Shaped, value: Operand) -> Value:
    return full(g, out, value)


@translates("copy")
def copy(g: Graph, out: Type, x: Shaped, src: Operand) -> Value:
    return full(g, out, src)


@translates("scalar_tensor")
def scalar_tensor(g: Graph, out: Type, s: Scalar) -> Value:
    return g.cast(s, out.dtype)


@translates("arange")
def arange(g: Graph, out: Type, end: Scalar, start: Scalar = 0, step: Scalar = 1) -> Value:
    counts = g.arange(out.shape[0])
    return scaled(counts.to(torch.float64) if out.dtype.is_floating_point else counts, step) + start
