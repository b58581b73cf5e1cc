"""Products, normalisations and attention. They are taken whole, before PyTorch splits them up."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphopt._errors import UnsupportedError
from graphopt.torch._graph import Graph, Scalar, Shaped, Size, Type, Value, widened
from graphopt.torch._ops.elementwise import scaled
from graphopt.torch._ops.shape import transpose
from graphopt.torch._ops.table import expands, not_for_doubles, translates

not_for_doubles("batch_norm group_norm instance_norm layer_norm rms_norm")


@translates("linear")
def linear(g: Graph, out: Type, x: Shaped, weight: Shaped, bias: Shaped | None) -> Value:
    product = x @ transpose(g, out, weight)
    return product + bias if bias else product


@translates("matmul")
def matmul(g: Graph, out: Type, x: Shaped, other: Shaped) -> Value:
    return x @ other


@translates("mm bmm")
def mm(g: Graph, out: Type, x: Shaped, mat2: Shaped) -> Value:
    return x @ mat2


@translates("addmm")
def addmm(
    g: Graph, out: Type, x: Shaped, mat1: Shaped, mat2: Shaped, beta: Scalar, alpha: Scalar
) -> Value:
    product = scaled(mat1 @ mat2, alpha)
    return product if beta == 0 else product + scaled(x, beta)  # At 0, a NaN in x is ignored.


@translates("baddbmm")
def baddbmm(
    g: Graph, out: Type, x: Shaped, batch1: Shaped, batch2: Shaped, beta: Scalar, alpha: Scalar
) -> Value:
    return addmm(g, out, x, batch1, batch2, beta, alpha)


def _affine(
    x: Value, shape: Sequence[Size], weight: Shaped | None, bias: Shaped | None
) -> list[Value]:
    """A scale and a shift, which ONNX does not let a node leave out."""
    pairs = ((weight, 1), (bias, 0))
    return [given or x.graph.cast(neutral, x.dtype).expand(shape) for given, neutral in pairs]


@expands("batch_norm instance_norm")
def refuse_training(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *_: object
) -> Any:
    """It writes to its statistics, and its schema does not say so."""
    if training and mean is not None:
        raise UnsupportedError("it has a batch norm in training mode; call eval() on the model")
    return NotImplemented


@translates("batch_norm")
def batch_norm(
    g: Graph,
    out: Type,
    x: Shaped,
    weight: Shaped | None,
    bias: Shaped | None,
    running_mean: Shaped | None,
    running_var: Shaped | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Value:
    mean: Value | None = running_mean
    variance: Value | None = running_var
    if training:
        axes = [0, *range(2, x.rank)]
        centred = x - x.reduce("ReduceMean", axes)
        mean = x.reduce("ReduceMean", axes, keepdim=False)
        variance = (centred * centred).reduce("ReduceMean", axes, keepdim=False)
    affine = _affine(x, x.shape[1:2], weight, bias)
    return g.node("BatchNormalization", x, *affine, mean, variance, epsilon=eps)


@translates("instance_norm")
def instance_norm(
    g: Graph,
    out: Type,
    x: Shaped,
    weight: Shaped | None,
    bias: Shaped | None,
    running_mean: Shaped | None,
    running_var: Shaped | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Value:
    if running_mean:
        statistics = (running_mean, running_var, use_input_stats, momentum, eps)
        return batch_norm(g, out, x, weight, bias, *statistics)
    return g.node("InstanceNormalization", x, *_affine(x, x.shape[1:2], weight, bias), epsilon=eps)


@expands("native_group_norm")
def native_group_norm(
    x: Tensor, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's own definition calls as_strided."""
    grouped = x.reshape(batch, groups, channels // groups * area)
    y, mean, scale = torch.native_layer_norm(grouped, grouped.shape[2:], None, None, eps)
    y, each_channel = torch.empty_like(x).copy_(y.view(x.shape)), [-1, *[1] * (x.ndim - 2)]
    y = y if weight is None else y * weight.view(each_channel)
    return y if bias is None else y + bias.view(each_channel), mean[..., 0], scale[..., 0]


@translates("group_norm")
def group_norm(
    g: Graph,
    out: Type,
    x: Shaped,
    num_groups: int,
    weight: Shaped | None,
    bias: Shaped | None,
    eps: float,
) -> Value:
    affine = _affine(x, x.shape[1:2], weight, bias)
    return g.node("GroupNormalization", x, *affine, num_groups=num_groups, epsilon=eps)


@translates("layer_norm")
def layer_norm(
    g: Graph,
    out: Type,
    x: Shaped,
    normalized_shape: Sequence[Size],
    weight: Shaped | None,
    bias: Shaped | None,
    eps: float,
) -> Value:
    scale = weight or g.cast(1, x.dtype)
    return g.node("LayerNormalization", x, scale, bias, axis=-len(normalized_shape), epsilon=eps)


@translates("rms_norm")
def rms_norm(
    g: Graph,
    out: Type,
    x: Shaped,
    normalized_shape: Sequence[Size],
    weight: Shaped | None,
    eps: float | None,
) -> Value:
    scale = weight or g.cast(1, x.dtype)
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    axis = -len(normalized_shape)
    return g.node("RMSNormalization", x, scale, dtype=scale.dtype, axis=axis, epsilon=eps)


def _for_each_head(memory: Shaped, heads: Size) -> Shaped:
    *batch, groups, length, size = memory.shape
    apart = memory.reshape([*batch, groups, 1, length, size])
    shape = (*batch, heads, length, size)
    repeated = apart.expand([*batch, groups, heads // groups, length, size]).reshape(shape)
    return Shaped(memory.graph, repeated.name, memory.dtype, shape)


@translates("scaled_dot_product_attention")
def attention(
    g: Graph,
    out: Type,
    query: Shaped,
    key: Shaped,
    value: Shaped,
    attn_mask: Shaped | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if dropout_p > 0:
        raise UnsupportedError("it has attention with dropout; call eval() on the model")
    if enable_gqa:
        key, value = (_for_each_head(each, query.shape[-3]) for each in (key, value))
    # The scores of halves are float32, as in PyTorch's fused kernels: they need not fit a half.
    scores = query.to(widened(query.dtype)) @ transpose(g, out, key, -2, -1)
    scores = scaled(scores, 1 / math.sqrt(int(query.shape[-1])) if scale is None else scale)
    bias: Value | None = attn_mask
    if attn_mask and attn_mask.dtype == torch.bool:
        bias = attn_mask.where(0, -math.inf, scores.dtype)
    if is_causal:
        later = g.arange(key.shape[-2]).compare(
            "Greater", g.arange(query.shape[-2]).reshape([-1, 1])
        )
        bias = later.where(-math.inf, bias or 0, scores.dtype)
    probabilities = (scores + bias if bias else scores).apply("Softmax", axis=-1)
    attended = probabilities.typed(value.dtype) @ value
    if not (attn_mask and bias):
        return attended
    # A query that may see no key gives 0 in PyTorch, not the NaN of a plain softmax.
    blind = bias.reduce("ReduceMax", [-1]).compare("Equal", -math.inf)
    return blind.where(0, attended, out.dtype)
