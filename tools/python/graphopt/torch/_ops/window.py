"""Convolution, pooling and resampling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphopt._errors import UnsupportedError
from graphopt.torch._graph import Graph, Shaped, Size, Type, Value
from graphopt.torch._ops.table import not_for_doubles, translates

Sizes = Sequence[Size]


def each_axis(sizes: Sizes, count: int) -> list[Size]:
    """One number stands for all the axes."""
    return list(sizes) * (count // len(sizes))


def _batched(x: Shaped, out: Type, count: int, apply: Callable[[Value], Value]) -> Value:
    """PyTorch lets an image come without its batch axis."""
    return apply(x) if x.rank == count + 2 else apply(x.reshape([1, *x.shape])).reshape(out.shape)


@translates("convolution conv1d conv2d conv3d")
def convolution(
    g: Graph,
    out: Type,
    x: Shaped,
    weight: Shaped,
    bias: Shaped | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: Size,
    transposed: bool = False,
    output_padding: Sizes = (0,),
) -> Value:
    count = weight.rank - 2
    window: dict[str, Any] = {
        "strides": each_axis(stride, count),
        "dilations": each_axis(dilation, count),
    }
    if isinstance(padding, str):
        window["auto_pad"] = "SAME_UPPER" if padding == "same" else "VALID"
    else:
        window["pads"] = each_axis(padding, count) * 2
    if transposed:
        window["output_padding"] = each_axis(output_padding, count)
    op = "ConvTranspose" if transposed else "Conv"
    return _batched(x, out, count, lambda y: g.node(op, y, weight, bias, group=groups, **window))


def _pools(count: int) -> None:
    def window(kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> dict[str, Any]:
        return {
            "kernel_shape": each_axis(kernel, count),
            "strides": each_axis(stride or kernel, count),
            "pads": each_axis(padding, count) * 2,
            "ceil_mode": ceil_mode,
        }

    @translates(f"max_pool{count}d")
    def max_pool(
        g: Graph,
        out: Type,
        x: Shaped,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> Value:
        how = window(kernel_size, stride, padding, ceil_mode) | {
            "dilations": each_axis(dilation, count)
        }
        return _batched(x, out, count, lambda y: y.apply("MaxPool", **how))

    @translates(f"max_pool{count}d_with_indices")
    def max_pool_with_indices(
        g: Graph,
        out: Sequence[Type],
        x: Shaped,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> list[Value]:
        def places(images: Value) -> Value:
            how = window(kernel_size, stride, padding, ceil_mode)
            names = g.multiple("MaxPool", 2, images, dilations=each_axis(dilation, count), **how)
            return Value(g, names[1], torch.int64).apply("Mod", math.prod(x.shape[-count:]))

        largest = max_pool(g, out[0], x, kernel_size, stride, padding, dilation, ceil_mode)
        return [largest, _batched(x, out[1], count, places)]

    @translates(f"avg_pool{count}d")
    def avg_pool(
        g: Graph,
        out: Type,
        x: Shaped,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
    ) -> Value:
        how = window(kernel_size, stride, padding, ceil_mode)
        how["count_include_pad"] = count_include_pad
        return _batched(x, out, count, lambda y: y.apply("AveragePool", **how))

    @translates(f"adaptive_avg_pool{count}d _adaptive_avg_pool{count}d")
    def adaptive_avg_pool(g: Graph, out: Type, x: Shaped, output_size: Sizes) -> Value:
        return _adaptive_pool(x, out, count, "AveragePool", "ReduceMean")

    @translates(f"adaptive_max_pool{count}d")
    def adaptive_max_pool(
        g: Graph, out: Sequence[Type], x: Shaped, output_size: Sizes
    ) -> list[Value | None]:
        return [_adaptive_pool(x, out[0], count, "MaxPool", "ReduceMax"), None]


def _adaptive_pool(x: Shaped, out: Type, count: int, pool: str, reduction: str) -> Value:
    axes = range(x.rank - count, x.rank)
    if all(out.shape[axis] == 1 for axis in axes):
        return x.reduce(reduction, axes)
    sizes = {axis: (int(x.shape[axis]), int(out.shape[axis])) for axis in axes}
    if all(old % new == 0 for old, new in sizes.values()):
        kernel = [old // new for old, new in sizes.values()]
        return _batched(x, out, count, lambda y: y.apply(pool, kernel_shape=kernel, strides=kernel))
    y: Value = x
    for axis, (old, new) in sizes.items():
        bins = [y.slice(axis, i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        y = x.graph.node("Concat", *(each.reduce(reduction, [axis]) for each in bins), axis=axis)
    return y


for _count in (1, 2, 3):
    _pools(_count)


def _resampling(names: str, **how: str) -> None:
    @translates(names)
    def resize(
        g: Graph,
        out: Type,
        x: Shaped,
        output_size: Sizes | None,
        scale_factors: Sequence[float] | None = None,
        align_corners: bool = False,
    ) -> Value:
        if "mode" in how and not x.dtype.is_floating_point:
            raise UnsupportedError("it interpolates integers, which PyTorch does in fixed point")
        attributes: dict[str, Any] = {"coordinate_transformation_mode": "half_pixel"} | how
        if align_corners:
            attributes["coordinate_transformation_mode"] = "align_corners"
        if not scale_factors or align_corners:
            return g.node("Resize", x, None, None, g.sizes(out.shape), **attributes)
        scales = g.constant([1, 1, *map(float, scale_factors)], torch.float32)
        return g.node("Resize", x, None, scales, **attributes)


_resampling(
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    coordinate_transformation_mode="asymmetric",
    nearest_mode="floor",
)
_resampling(
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    nearest_mode="round_prefer_ceil",
)
_resampling("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", mode="linear")
_resampling("upsample_bicubic2d", mode="cubic")
not_for_doubles("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")


@translates("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    g: Graph,
    out: Type,
    x: Shaped,
    grid: Shaped,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Value:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return x.apply("GridSample", grid, mode=mode, padding_mode=padding, align_corners=align_corners)
