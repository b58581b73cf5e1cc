"""Arithmetic, comparisons, logic and activations."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from graphopt.torch._graph import (
    Graph,
    Operand,
    Scalar,
    Shaped,
    Type,
    Value,
    dtype_number,
    real,
    widened,
)
from graphopt.torch._ops.table import not_for_doubles, translates


def _unary(names: str, make: Callable[[Value], Value], on_integers: bool = True) -> None:
    @translates(names)
    def translate(g: Graph, out: Type, x: Shaped) -> Value:
        return make(x.to(out.dtype)) if on_integers or x.dtype.is_floating_point else x


def _operand(g: Graph, out: Type, x: Operand) -> Value:
    """In the result's type, unless that would round it to a half."""
    return x if isinstance(x, Value) and x.dtype == out.dtype else g.cast(x, widened(out.dtype))


def _binary(names: str, op: str, on_bools: str | None = None) -> None:
    @translates(names)
    def translate(g: Graph, out: Type, x: Operand, other: Operand) -> Value:
        return _operand(g, out, x).apply(out.dtype == torch.bool and on_bools or op, other)


def _ignoring_nan(name: str, op: str, on_bools: str) -> None:
    @translates(name)
    def translate(g: Graph, out: Type, x: Shaped, other: Shaped) -> Value:
        a, b = x.to(out.dtype), other.to(out.dtype)
        if out.dtype.is_floating_point:
            a, b = (p.compare("IsNaN").where(q, p, out.dtype) for p, q in ((a, b), (b, a)))
        return a.apply(on_bools if out.dtype == torch.bool else op, b)


def _shift(names: str, direction: str) -> None:
    @translates(names)
    def translate(g: Graph, out: Type, x: Operand, other: Operand) -> Value:
        return g.cast(x, out.dtype).apply("BitShift", other, direction=direction)


def _as_torch(value: Operand) -> Tensor | int | float:
    """Something of the same standing in PyTorch's rules of promotion."""
    if isinstance(value, Shaped):
        return torch.empty([1] * min(value.rank, 1), dtype=value.dtype, device="meta")
    return 0.0 if isinstance(value, float | torch.SymFloat) else isinstance(value, bool) or 0


def _comparison(names: str, op: str, negated: bool = False) -> None:
    @translates(names)
    def translate(g: Graph, out: Type, x: Shaped, other: Operand) -> Value:
        common = torch.result_type(_as_torch(x), _as_torch(other))
        result = x.to(torch.uint8 if common == torch.bool else common).compare(op, other)
        return result.apply("Not") if negated else result


def _node(op: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(op)


def _truncate(x: Value) -> Value:
    return x.compare("Less", 0).where(x.apply("Ceil"), x.apply("Floor"), x.dtype)


def _sign(x: Value) -> Value:
    """PyTorch gives 0 for a NaN, and ONNX a NaN."""
    sign = x.apply("Sign")
    return x.compare("IsNaN").where(0, sign, x.dtype) if x.dtype.is_floating_point else sign


not_for_doubles("celu elu hardsigmoid hardswish leaky_relu selu")
for _op in (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 HardSwish Log Log1p Mish Neg "
    "Reciprocal Relu Selu Sigmoid Sin Sinh Sqrt Tan Tanh"
).split():
    _unary(_op.lower(), _node(_op))
for _op in ("Ceil", "Floor", "Round"):
    _unary(_op.lower(), _node(_op), on_integers=False)
_unary("trunc", _truncate, on_integers=False)
_unary("sign", _sign)
_unary("logical_not", _node("Not"))
_unary("bitwise_not", lambda x: x.apply("Not" if x.dtype == torch.bool else "BitwiseNot"))
_unary("rsqrt", lambda x: x.apply("Sqrt").apply("Reciprocal"))
_unary("exp2", lambda x: x.graph.cast(2, x.dtype).apply("Pow", x))
_unary("square", lambda x: x * x)
_unary("log2", lambda x: x.apply("Log") / math.log(2))
_unary("log10", lambda x: x.apply("Log") / math.log(10))
_unary("silu", lambda x: x * x.apply("Sigmoid"))
_unary("relu6", lambda x: x.apply("Clip", 0, 6))
_unary("hardsigmoid", lambda x: x.apply("HardSigmoid", alpha=1 / 6, beta=0.5))
_unary("log_sigmoid", lambda x: x.apply("Neg").apply("Softplus").apply("Neg"))

_binary("mul", "Mul", "And")
_binary("maximum", "Max", "Or")
_binary("minimum", "Min", "And")
for _op in ("And", "Or", "Xor"):
    _binary(f"logical_{_op.lower()} bitwise_{_op.lower()}", f"Bitwise{_op}", _op)

_ignoring_nan("fmax", "Max", "Or")
_ignoring_nan("fmin", "Min", "And")
_shift("__lshift__ bitwise_left_shift", "LEFT")
_shift("__rshift__ bitwise_right_shift", "RIGHT")

_comparison("eq", "Equal")
_comparison("ne", "Equal", negated=True)
_comparison("lt", "Less")
_comparison("le", "LessOrEqual")
_comparison("gt", "Greater")
_comparison("ge", "GreaterOrEqual")


def scaled(x: Value, factor: Scalar) -> Value:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


@translates("add")
def add(g: Graph, out: Type, x: Operand, other: Operand, alpha: Scalar) -> Value:
    op = "Or" if out.dtype == torch.bool else "Add"
    return _operand(g, out, x).apply(op, scaled(_operand(g, out, other), alpha))


@translates("sub")
def sub(g: Graph, out: Type, x: Operand, other: Operand, alpha: Scalar) -> Value:
    return _operand(g, out, x) - scaled(_operand(g, out, other), alpha)


@translates("rsub")
def rsub(g: Graph, out: Type, x: Operand, other: Operand, alpha: Scalar) -> Value:
    return sub(g, out, other, x, alpha)


@translates("fmod")
def fmod(g: Graph, out: Type, x: Operand, other: Operand) -> Value:
    return g.cast(x, out.dtype).apply("Mod", other, fmod=1)


@translates("remainder")
def remainder(g: Graph, out: Type, x: Operand, other: Operand) -> Value:
    if not out.dtype.is_floating_point:
        return g.cast(x, out.dtype).apply("Mod", other)
    rest = fmod(g, out, x, other)
    opposed = (rest * g.cast(other, out.dtype).apply("Sign")).compare("Less", 0)
    return opposed.where(rest + other, rest, out.dtype)


def _floor_quotient(a: Value, b: Value) -> Value:
    """As Python's, which is not the floor of the rounded quotient: 1 // 0.1 is 9."""
    rest = a.apply("Mod", b, fmod=1)
    whole = ((a - rest) / b).apply("Round")
    floor = (rest * b.apply("Sign")).compare("Less", 0).where(whole - 1, whole, a.dtype)
    return b.compare("Equal", 0).where(a / b, floor, a.dtype)


@translates("div true_divide")
def div(g: Graph, out: Type, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    dividend, is_float = _operand(g, out, x), out.dtype.is_floating_point
    if rounding_mode == "floor" and is_float:
        return _floor_quotient(*(g.cast(each, widened(out.dtype)) for each in (x, other)))
    if rounding_mode == "floor":
        return (dividend - remainder(g, out, x, other)) / other
    return _truncate(dividend / other) if rounding_mode and is_float else dividend / other


@translates("floor_divide")
def floor_divide(g: Graph, out: Type, x: Operand, other: Operand) -> Value:
    return div(g, out, x, other, "floor")


@translates("pow")
def power(g: Graph, out: Type, x: Operand, exponent: Operand) -> Value:
    base = _operand(g, out, x)
    if isinstance(exponent, int | float) and exponent in (2, 3):
        return base * base if exponent == 2 else base * base * base
    if isinstance(exponent, float) and abs(exponent) == 0.5:  # Eager's root of -inf is NaN too.
        return base.apply("Sqrt") if exponent > 0 else base.apply("Sqrt").apply("Reciprocal")
    return base.apply("Pow", exponent)


@translates("clamp clamp_min clamp_max")
def clamp(
    g: Graph, out: Type, x: Shaped, min: Operand | None = None, max: Operand | None = None
) -> Value:
    y = x.to(out.dtype) if min is None else x.to(out.dtype).apply("Max", min)
    return y if max is None else y.apply("Min", max)


@translates("hardtanh")
def hardtanh(g: Graph, out: Type, x: Shaped, min_val: Scalar, max_val: Scalar) -> Value:
    return clamp(g, out, x, min_val, max_val)


@translates("where")
def where(g: Graph, out: Type, condition: Shaped, x: Operand, other: Operand) -> Value:
    return condition.where(x, other, out.dtype)


@translates("masked_fill")
def masked_fill(g: Graph, out: Type, x: Shaped, mask: Shaped, value: Operand) -> Value:
    return mask.where(value, x, out.dtype)


@translates("isnan")
def isnan(g: Graph, out: Type, x: Shaped) -> Value:
    return (x if x.dtype.is_floating_point else x.to(torch.float32)).compare("IsNaN")


@translates("isinf")
def isinf(g: Graph, out: Type, x: Shaped) -> Value:
    return (x if x.dtype.is_floating_point else x.to(torch.float32)).compare("IsInf")


@translates("signbit")
def signbit(g: Graph, out: Type, x: Value) -> Value:
    if x.dtype.is_floating_point:
        bits = torch.int64 if x.dtype == torch.float64 else torch.int32
        x = g.node("BitCast", x.to(widened(x.dtype)), dtype=bits, to=dtype_number(bits))
    return x.to(torch.int64 if x.dtype == torch.bool else x.dtype).compare("Less", 0)


@translates("copysign")
def copysign(g: Graph, out: Type, x: Value, other: Operand) -> Value:
    size = x.to(out.dtype).apply("Abs")
    sign = other if isinstance(other, Value) else g.cast(other, torch.float64)
    return signbit(g, out, sign).where(size.apply("Neg"), size, out.dtype)


@translates("atan2")
def atan2(g: Graph, out: Type, x: Shaped, other: Shaped) -> Value:
    rise, run = (each.to(widened(out.dtype)) for each in (x, other))
    tall, wide = rise.apply("Abs"), run.apply("Abs")
    # Two zeros and two infinities have an angle, but no quotient.
    slope = tall.compare("Equal", wide).where(tall.apply("Sign"), tall / wide, tall.dtype)
    angle = slope.apply("Atan")
    angle = signbit(g, out, run).where(angle.apply("Neg") + math.pi, angle, angle.dtype)
    return signbit(g, out, rise).where(angle.apply("Neg"), angle, angle.dtype)


@translates("gelu")
def gelu(g: Graph, out: Type, x: Shaped, approximate: str) -> Value:
    return x.apply("Gelu", approximate=approximate)


@translates("leaky_relu")
def leaky_relu(g: Graph, out: Type, x: Shaped, negative_slope: Scalar) -> Value:
    return x.apply("LeakyRelu", alpha=real(negative_slope))


@translates("prelu")
def prelu(g: Graph, out: Type, x: Shaped, weight: Shaped) -> Value:
    return x.apply("PRelu", weight.reshape([-1, *[1] * (x.rank - 2)] if x.rank > 1 else []))


@translates("elu")
def elu(g: Graph, out: Type, x: Shaped, alpha: Scalar) -> Value:
    return x.apply("Elu", alpha=real(alpha))


@translates("celu")
def celu(g: Graph, out: Type, x: Shaped, alpha: Scalar) -> Value:
    return x.apply("Celu", alpha=real(alpha))


@translates("softplus")
def softplus(g: Graph, out: Type, x: Shaped, beta: Scalar, threshold: Scalar) -> Value:
    steep = scaled(x, beta)
    curve = scaled(steep.apply("Softplus"), 1 / real(beta))
    return steep.compare("Greater", threshold).where(x, curve, out.dtype)
