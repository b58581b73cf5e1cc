"""Reductions and scans."""

import math
from collections.abc import Sequence

import torch

from graphopt.torch._graph import Graph, Scalar, Shaped, Type, Value, real
from graphopt.torch._ops.table import translates

Dims = int | Sequence[int] | None


def _axes(x: Shaped, dim: Dims) -> Sequence[int]:
    given = [dim] if isinstance(dim, int) else dim
    return given if given and x.rank else range(x.rank)


def _reduction(names: str, op: str) -> None:
    @translates(names)
    def translate(g: Graph, out: Type, x: Shaped, dim: Dims = None, keepdim: bool = False) -> Value:
        return x.to(out.dtype).reduce(op, _axes(x, dim), keepdim)


def _quantifier(name: str, op: str) -> None:
    @translates(name)
    def translate(g: Graph, out: Type, x: Shaped, dim: Dims = None, keepdim: bool = False) -> Value:
        axes = _axes(x, dim) if dim != [] else []
        return x.to(torch.bool).reduce(op, axes, keepdim) if axes else x.to(torch.bool)


def _extreme(op: str) -> None:
    @translates(f"arg{op.lower()}")
    def place(g: Graph, out: Type, x: Shaped, dim: int | None, keepdim: bool) -> Value:
        y, axis = (x.reshape([-1]), 0) if dim is None or not x.rank else (x, dim)
        y = y.to(torch.uint8) if x.dtype == torch.bool else y
        return g.node(f"Arg{op}", y, dtype=torch.int64, axis=axis).reshape(out.shape)

    @translates(op.lower())
    def both(
        g: Graph,
        out: Type | Sequence[Type],
        x: Shaped,
        dim: int | None = None,
        keepdim: bool = False,
    ) -> Value | list[Value]:
        value = x.reduce(f"Reduce{op}", _axes(x, dim), keepdim)
        return value if isinstance(out, Type) else [value, place(g, out[1], x, dim, keepdim)]


_reduction("sum", "ReduceSum")
_reduction("mean", "ReduceMean")
_reduction("prod", "ReduceProd")
_reduction("amax", "ReduceMax")
_reduction("amin", "ReduceMin")
_reduction("logsumexp", "ReduceLogSumExp")
_quantifier("any", "ReduceMax")
_quantifier("all", "ReduceMin")
_extreme("Max")
_extreme("Min")


@translates("var")
def var(
    g: Graph,
    out: Type,
    x: Shaped,
    dim: Dims = None,
    correction: Scalar | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
) -> Value:
    axes = _axes(x, dim)
    centred = x - x.reduce("ReduceMean", axes)
    variance = (centred * centred).reduce("ReduceMean", axes, keepdim)
    lost = real(unbiased if correction is None else correction)
    count = g.cast(math.prod(x.shape[axis] for axis in axes), torch.float64)
    return variance * (count / (count - lost).apply("Max", 0)) if lost else variance


@translates("std")
def std(
    g: Graph,
    out: Type,
    x: Shaped,
    dim: Dims = None,
    correction: Scalar | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
) -> Value:
    return var(g, out, x, dim, correction, unbiased, keepdim).apply("Sqrt")


@translates("var_mean")
def var_mean(
    g: Graph,
    out: Sequence[Type],
    x: Shaped,
    dim: Dims = None,
    correction: Scalar | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
) -> list[Value]:
    mean = x.reduce("ReduceMean", _axes(x, dim), keepdim)
    return [var(g, out[0], x, dim, correction, unbiased, keepdim), mean]


@translates("linalg_vector_norm")
def vector_norm(g: Graph, out: Type, x: Shaped, ord: Scalar, dim: Dims, keepdim: bool) -> Value:
    y, axes, p = x.to(out.dtype), _axes(x, dim), real(ord)
    if p == 2:
        return y.reduce("ReduceL2", axes, keepdim)
    if math.isinf(p):
        return y.apply("Abs").reduce("ReduceMax" if p > 0 else "ReduceMin", axes, keepdim)
    if p == 0:
        return y.to(torch.bool).to(out.dtype).reduce("ReduceSum", axes, keepdim)
    return y.apply("Abs").apply("Pow", p).reduce("ReduceSum", axes, keepdim).apply("Pow", 1 / p)


@translates("cumsum")
def cumsum(g: Graph, out: Type, x: Shaped, dim: int) -> Value:
    return g.node("CumSum", x.to(out.dtype), g.cast(dim, torch.int64)) if x.rank else x


@translates("cumprod")
def cumprod(g: Graph, out: Type, x: Shaped, dim: int) -> Value:
    return g.node("CumProd", x.to(out.dtype), g.cast(dim, torch.int64)) if x.rank else x


@translates("logcumsumexp")
def logcumsumexp(g: Graph, out: Type, x: Shaped, dim: int) -> Value:
    return x.apply("LogCumSumExp", axis=dim) if x.rank else x


@translates("softmax _softmax")
def softmax(g: Graph, out: Type, x: Shaped, dim: int, half_to_float: bool = False) -> Value:
    return x.to(out.dtype).apply("Softmax", axis=dim)


@translates("log_softmax _log_softmax")
def log_softmax(g: Graph, out: Type, x: Shaped, dim: int, half_to_float: bool = False) -> Value:
    return x.to(out.dtype).apply("LogSoftmax", axis=dim)
