"""Each case is compiled as one graph, and compared with eager PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_agree, assert_all_ran_in_graphopt, compiled
from torch import nn


def arithmetic(x):
    n = (x * 9).long()
    return (
        *(f(x) for f in (torch.exp, torch.tanh, torch.erf, torch.trunc, torch.round, torch.sign)),
        *(f(x.abs()) for f in (torch.rsqrt, torch.log2, torch.log1p, torch.sqrt)),
        torch.expm1(x * 1e-9) * 1e9 + x.exp2(),
        torch.sub(x, n, alpha=2) + (1 - x) + x**2 + 2**x + x.abs() ** 0.3,
        *(n / 4, n // 4, n % -4, n.fmod(4), x // 0.7, x % -0.7, n.div(4, rounding_mode="trunc")),
        *(x.clamp(min=0.1), n.clamp(-1.5, 2), torch.maximum(x, n), x.half() * 2, x.double() + n),
        *(n > 0.5, n != 0, (x > 0) & (n < 3) | ~(x < -1), (x > 0) + (n < 0), n & 6, ~n),
        *(n << 3, n >> 2, n.int() << n.abs(), n >> n * 5, n.byte() >> 4, torch.fmax(n, -n)),
        *(torch.where(x > 0, n, 0.5), x.masked_fill(n == 0, -math.inf), x.log().isnan()),
        *(x.log().nan_to_num(), torch.lerp(x, x * x, 0.25), torch.addcmul(x, x, x, value=3)),
    )


def activations(x):
    plain = (F.relu, F.relu6, F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid, F.hardtanh)
    plain += (F.elu, F.selu, F.celu, F.logsigmoid, F.softsign, F.leaky_relu)
    return (
        *(f(3 * x) for f in plain),
        *(F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1), F.prelu(x, x[0, :, 0, 0])),
        *(F.glu(x, 1), F.dropout(x, 0.5, training=False) + 1),
    )


def shapes(x):
    made = (
        *(x.flatten(1).unflatten(1, (-1, 7)), x.permute(3, 0, 2, 1), x[0, 0].T, x.mT),
        *(x[:, 1:-1, ::2, -3:], x[..., None, -1], x[:, 9:], x.narrow(2, 1, 3), x.movedim(1, -1)),
        *(*x.split(3, 1), *x.split([1, 5], 2), *x.chunk(3, -1), *x.unbind(0), x.unfold(3, 3, 2)),
        *(torch.cat([x, x[:, :1].long()], 1), torch.stack([x, -x], -1), x.repeat(2, 1, 1, 2, 1)),
        *(x.flip(1, 3), x.roll((-1, 9), (2, 3)), x.roll(5), x.tril(1), x.triu()),
        *(F.pad(x, (1, 2, -1, 0), value=3), F.pixel_shuffle(x, 2), x.repeat_interleave(2, 1)),
        *(F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
        *(torch.arange(3, -9, -2), torch.arange(0, 1, 0.15), torch.full((2,), 7), x.new_ones(3)),
        *(x.diagonal(2, 1, 3), x.diagonal(-1, 3, 2)),
        *(torch.tensor([1.5, 2]), torch.zeros_like(x), x[:, :1].expand(-1, 3, -1, -1)),
    )
    return [each + 1 for each in made]  # A view of the input would not go through graphopt.


def indexing(x):
    n = (x[0, 0, :2, :3].abs() * 9).long() % 4
    m = torch.tensor([0, 2, -1])
    order = x.argsort(-1)
    return (
        *(x[:, n], x[:, n, m], x[n % 2, :, m], x[:, :, m, m], x.index_select(1, n[0])),
        *(F.embedding(n, x[0, 0]), x.gather(-1, order), x.scatter(-1, order[..., :2], x)),
        *(x.scatter(-1, order[..., :2], 5.0), x.scatter_add(-1, order // 2, x)),
        x.scatter_reduce(-1, order // 2, -x, "amax"),
        *(*x.topk(2, 1), *x.sort(2, descending=True)),
        *(x.index_fill(2, m, 3.0), x.take_along_dim(order, -1)),
        x[0].index_put((n[0], m), x[1, 0, 0], accumulate=True),
    )


def scattering(x):
    n = (x[:, :, :4].abs() * 9).long() % 5
    kinds = ("sum", "prod", "mean", "amax", "amin")
    return (
        *(x.scatter_reduce(2, n, -x, kind, include_self=False) for kind in kinds),
        *(n.scatter_reduce(3, n, n - 3, kind, include_self=False) for kind in kinds),
        x.scatter_reduce(2, n, x * x, "mean"),
        *(x.masked_scatter(x[0, 0] > 0, x * 2), x.mT.masked_scatter(x.mT > 99, x[:0])),
    )


def reductions(x):
    return (
        *(x.sum(), x.mean((1, -1), True), (x > 0).sum(1), x.amax(2), x.min(), *x.max(1)),
        *(x.prod(0), x.argmin(), x.argmax(2, True), (x > 1).any(1), (x > -2).all(), x.cumsum(2)),
        *(x.var(1), x.std((2, 3), correction=0), *torch.var_mean(x, 1), x.logsumexp(1)),
        *(x.norm(dim=1), x.norm(1), x.norm(3, 2), x.norm(math.inf), F.normalize(x)),
        *(x.softmax(1), x.log_softmax(-1), F.cosine_similarity(x, x.flip(0))),
        *((x * 50).logcumsumexp(2), x.cumprod(1), (x > -1).cumprod(3)),
    )


def products(x):
    a = x[0, 0]
    return (
        *(x @ a.T, x @ a[0], F.linear(x, a, a[:, 0]), torch.addmm(a[:, 0], a, a.T, alpha=2)),
        torch.baddbmm(x[0, :, :, :6] * math.nan, x[0], x[1].mT, beta=0, alpha=0.5),
        *(torch.einsum("bhid,bhjd->bijh", x, x), torch.outer(a[0], a[1])),
    )


def norms(x):
    w, b = x[0, :, 0, 0], x[1, :, 0, 0]
    return (
        *(F.batch_norm(x, b, w.abs(), w, b), F.batch_norm(x, None, None, training=True)),
        *(F.instance_norm(x), F.group_norm(x, 2, w, b), F.group_norm(x, 4)),
        *(F.layer_norm(x, (6, 7)), F.layer_norm(x, (7,), x[0, 0, 0], x[0, 0, 1], 1e-2)),
        *(F.rms_norm(x, (7,), x[0, 0, 0]), F.rms_norm(x, (6, 7))),
    )


def attention(x):
    attend = F.scaled_dot_product_attention
    seen = (x[0, 0, :, :6] > 0) & (torch.arange(6) != 2)[:, None]  # One query sees no key.
    return (
        *(attend(x, x, x), attend(x[:, :, :4], x, x, is_causal=True, scale=0.1)),
        *(attend(x, x, x, seen), attend(x, x, x, x[:, :1, :, :6])),
        *(attend(x, x[:, :2], x[:, 2:], enable_gqa=True), attend(x[0], x[1], x[0])),
    )


def windows(x):
    w = x[:, :, :3, :2]
    return (
        *(F.conv2d(x, w, x[:, 0, 0, 0], 2, (1, 0)), F.conv2d(x[0], w, padding="same", dilation=2)),
        *(F.conv2d(x, w[:, :2], groups=2), F.conv1d(x[:, :, 0], w[..., 0], padding=2)),
        F.conv_transpose2d(x, w.transpose(0, 1), stride=2, padding=1, output_padding=1),
        *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool1d(x[0], 2), F.avg_pool2d(x[0], 2)),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        *(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 7), (4, 3))),
        F.adaptive_max_pool2d(x, (4, 1)),
        *(F.interpolate(x, (9, 5), mode=m) for m in ("nearest", "nearest-exact", "bicubic")),
        *(F.interpolate(x, scale_factor=1.5, mode=m) for m in ("nearest", "bilinear")),
        F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
        F.grid_sample(x, x[..., :2], align_corners=False),
    )


def writes(x):
    y = x * 2
    flat, row = y.view(-1), y[1]
    y[:, 1:3, ::2] += 1
    row.mT[..., 0].fill_(4)
    flat.relu_()
    y[0, torch.tensor([3, 0])] = x[1, :2]
    y[y > 3] = -1
    z = (x + 1).unsqueeze_(0).transpose_(1, 2)
    z[0, 0].zero_()
    return y + 0, row.sum(0), flat[5:9] + 0, z.clamp_(max=1)


@pytest.mark.parametrize(
    "case",
    [
        *(arithmetic, activations, shapes, indexing, scattering, reductions),
        *(products, norms, attention, windows, writes),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_operators(case):
    x = torch.randn(2, 4, 6, 7)
    assert_agree(compiled(case, fullgraph=True)(x), case(x))
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("case", [activations, reductions, norms, attention, windows])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_doubles_are_as_accurate_as_in_eager(case):
    x = torch.randn(2, 4, 6, 7, dtype=torch.float64)
    torch.testing.assert_close(compiled(case, fullgraph=True)(x), case(x), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_small_and_special_numbers(dtype):
    def f(x):
        pairs = (torch.floor_divide, torch.remainder, torch.atan2, torch.copysign)
        pairs += (torch.fmax, torch.fmin)
        single = x.log1p(), x.expm1(), x.sign(), x.signbit(), x**0.5, x**-0.5
        return *single, *(each(x[:, None], x) for each in pairs)

    x = [0, -0.0, 1e-20, -1e-15, 1e-7, 0.1, -0.6, 1, -1, 5, math.inf, -math.inf, math.nan]
    x = torch.tensor(x, dtype=dtype)
    within = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(compiled(f)(x), f(x), rtol=within, atol=0, equal_nan=True)


@pytest.mark.parametrize("norm_first, activation", [(False, "relu"), (True, "gelu")])
def test_a_transformer_of_any_batch_and_length(norm_first, activation):
    layer = nn.TransformerEncoderLayer(
        16, 2, 32, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()

    def model(x):
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        padding = later[None, -2].expand(x.shape[0], -1)
        y = layer(x, src_mask=later) if norm_first else layer(x, src_key_padding_mask=padding)
        return layer.self_attn(y, y, y)

    fast = compiled(model, dynamic=True, fullgraph=True)
    for shape in ((2, 5, 16), (3, 9, 16)):
        x = torch.randn(shape)
        assert_agree(fast(x), model(x))
    assert_all_ran_in_graphopt()


@pytest.mark.parametrize("gradients", [False, True])
def test_operators_whose_shape_functions_give_other_strides_than_eager(gradients):
    def f(x):
        rows, images, volumes = x[0].mT, x.permute(0, 3, 1, 2), x[None].permute(0, 4, 1, 2, 3)
        statistics = torch.zeros(7), torch.ones(7)
        return (
            *(F.batch_norm(rows, *statistics, training=training) for training in (False, True)),
            *(F.pad(images, (1, 2, 1, 0), mode) for mode in ("reflect", "replicate", "circular")),
            *(F.pad(volumes, (1,) * 6, "reflect"), F.pad(images, (1,) * 6, "replicate")),
            *(F.interpolate(each, scale_factor=2) for each in (rows, images, volumes)),
            F.channel_shuffle(images[:, :6], 2),
        )

    x = torch.randn(2, 4, 6, 7, requires_grad=gradients)
    with torch.set_grad_enabled(gradients):
        ours, eager = compiled(f, fullgraph=True)(x), f(x)
    assert_agree(ours, eager)
    assert [each.stride() for each in ours] == [each.stride() for each in eager]
