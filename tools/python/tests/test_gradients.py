"""Each case is compiled as one graph, and its gradients are compared with eager PyTorch's."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_all_ran_in_graphopt, compiled


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_gradients_agree(f, arguments, fast=None):
    """Each result has a backward pass of its own, so that none can hide another."""
    with torch.enable_grad():
        ours, eager = (fast or compiled(f, fullgraph=True))(*arguments), f(*arguments)
    for number, pair in enumerate(zip(ours, eager, strict=True)):
        tangent = torch.randn_like(pair[1])
        got, want = (
            (y, *torch.autograd.grad(y, arguments, tangent, True, materialize_grads=True))
            for y in pair
        )
        for a, b in zip(got, want, strict=True):
            within = 2e-5 * max(float(b.abs().max()), 1)
            torch.testing.assert_close(
                a, b, rtol=0, atol=within, msg=lambda text, n=number: f"result {n}: {text}"
            )
    assert_all_ran_in_graphopt()


def test_convolutions():
    def f(x, w, b):
        return (
            F.conv2d(x, w, b, padding=1),
            F.conv2d(x, w, None, 2),
            F.conv2d(x, w[..., :1, :1], None, 2),
            F.conv2d(x, w[..., :2], b, (3, 2), (2, 1), (2, 3)),
            F.conv2d(x, w[:, :2], None, 2, 1, groups=2),
            F.conv2d(x, w[:4, :1], None, 2, 1, groups=4),
            F.conv2d(x, w[..., :2, :2], None, 5, 3),
            F.conv1d(x[:, :, 0], w[:, :, 0], b, 2, 1),
            F.conv3d(x[:, None], w[:, None], None, (1, 2, 2), 1),
            F.conv_transpose2d(x, w[:4], b[:4], 2, 1, 1),
            F.conv_transpose2d(x, w[:4], None, 1, 2, 1, 2, 3),
        )

    assert_gradients_agree(f, leaves((2, 4, 9, 10), (6, 4, 3, 3), (6,)))


def test_pools():
    def f(x):
        ties = x.relu()
        return (
            F.max_pool2d(ties, 3, 2, 1),
            F.max_pool2d(x, 2, ceil_mode=True),
            F.max_pool2d(ties, 5, 1, 2),
            F.max_pool2d(x[0], (2, 3), (4, 1), dilation=2),
            F.max_pool2d(x, 3, 2, return_indices=True)[1] * x[..., :4, :4],
            F.max_pool1d(x[0], 3, 2, 1),
            F.max_pool3d(x[None], 2),
            F.avg_pool2d(x, 2),
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.avg_pool2d(x, 3, 2, 1, True, True),
            F.avg_pool3d(x[None], 2, 1),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1),
            F.adaptive_avg_pool2d(x, (4, 5)),
            F.adaptive_avg_pool2d(x, (20, 7)),
            F.adaptive_max_pool2d(ties, 1),
            F.adaptive_max_pool2d(x, (3, 5)),
        )

    assert_gradients_agree(f, leaves((2, 3, 9, 10)))


def test_resampling_and_picking():
    def f(x):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 3)),
            F.interpolate(x, scale_factor=2, mode="bilinear"),
            F.interpolate(x, (3, 11), mode="bilinear", align_corners=True),
            F.pad(x, (1, 2, 0, 1), "replicate"),
            F.pad(x, (1, 2), "constant")[:, 1, ::2],
            x.max(1).values,
            x.topk(2).values,
        )

    assert_gradients_agree(f, leaves((2, 3, 4, 5)))


@pytest.mark.parametrize("align", [False, True])
def test_sampling_on_a_grid(align):
    def f(x, grid):
        if align:
            return [F.grid_sample(x, grid, "bilinear", "zeros", align)]
        return (
            F.grid_sample(x[:, :, 0], grid[:, 0, ..., :2], "bilinear", "reflection", align),
            F.grid_sample(x[:, :, 0], grid[:, 0, ..., :2], "nearest", "border", align),
        )

    assert_gradients_agree(f, leaves((2, 3, 3, 4, 5), (2, 2, 3, 6, 3)))


def test_norms():
    def f(x, w, b):
        mean, variance = b.detach(), w.detach().abs()
        return (
            F.batch_norm(x, None, None, w, b, True),
            F.batch_norm(x[:, :, 0, 0], None, None, w, None, True),
            F.batch_norm(x, mean, variance, w, b),
            F.instance_norm(x, weight=w, bias=b),
            F.group_norm(x, 2, w, b),
            F.layer_norm(x.movedim(1, -1), (4,), w, b),
            F.rms_norm(x.movedim(1, -1), (4,), w),
            F.normalize(x),
            torch._weight_norm(x, x[:, :1, :1, :1]),
        )

    assert_gradients_agree(f, leaves((5, 4, 3, 6), (4,), (4,)))


def test_attention():
    def f(q, k, v, bias):
        seen = torch.ones(5, 7, dtype=torch.bool).tril(-1)  # The first query sees nothing.
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v),
            attend(q, k, v, seen, scale=0.3),
            attend(q, k, v, is_causal=True),
            attend(q, k, v, bias),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
        )

    assert_gradients_agree(f, leaves((2, 4, 5, 8), (2, 4, 7, 8), (2, 4, 7, 8), (5, 7)))


def test_embeddings_and_losses():
    def f(x, y):
        labels = torch.tensor([1, 4, 1, 0, 1])
        return (
            F.embedding(labels, x, padding_idx=0),
            F.cross_entropy(x, labels, ignore_index=4, label_smoothing=0.1),
            F.cross_entropy(x, labels, y[0].detach().abs(), reduction="none"),
            F.cross_entropy(x, y.softmax(1)),
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
            F.mse_loss(x, y),
            F.l1_loss(x, y),
            F.smooth_l1_loss(x, y),
        )

    assert_gradients_agree(f, leaves((5, 6), (5, 6)))


def test_activations():
    names = "relu relu6 gelu silu mish elu leaky_relu hardswish hardsigmoid softplus glu".split()

    def f(x):
        return [F.gelu(x, approximate="tanh"), *(getattr(F, name)(3 * x) for name in names)]

    assert_gradients_agree(f, leaves((5, 6)))


def test_a_backward_function_of_the_users():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, dy):
            return -dy

    assert_gradients_agree(lambda x: [Reversed.apply(x.sin()).exp()], leaves((5,)))
    with pytest.raises(Exception, match="a view that has a backward function of its own"):
        assert_gradients_agree(lambda x: [Reversed.apply(x), x.sin()], leaves((5,)))


def test_sizes_that_change():
    def f(x, w):
        y = F.batch_norm(F.conv2d(x, w, None, 2, 1), None, None, training=True).relu()
        return [F.max_pool2d(y, 3, 2, 1).flatten(2).softmax(-1)]

    fast, (w,) = compiled(f, dynamic=True, fullgraph=True), leaves((6, 4, 3, 3))
    torch._dynamo.mark_static(w)
    for shape in ((2, 4, 9, 11), (5, 4, 13, 15), (3, 4, 12, 14)):
        assert_gradients_agree(f, [*leaves(shape), w], fast)


def test_scatters_and_angles():
    def f(x, source):
        index = torch.tensor([[0, 2, 2, 0, 2]]).expand(4, -1)
        kinds = ("sum", "mean", "amax")
        return (
            *(x.scatter_reduce(1, index, source, kind, include_self=False) for kind in kinds),
            x.masked_scatter(x[0] > 0, source),
            *(torch.atan2(x, source), torch.fmax(x, source), torch.copysign(x, source)),
        )

    assert_gradients_agree(f, leaves((4, 5), (4, 5)))


def test_group_norms_and_resizes_of_changing_shapes():
    def f(x, w):
        return (
            *(F.group_norm(x, 2, w, -w), F.instance_norm(x, weight=w)),
            *(F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")),
            *(F.interpolate(x, (9, 4), mode=mode) for mode in ("nearest-exact", "bicubic")),
        )

    fast = compiled(f, dynamic=True, fullgraph=True)
    for shape in ((2, 4, 5, 6), (3, 4, 7, 10)):
        assert_gradients_agree(f, leaves(shape, (4,)), fast)
