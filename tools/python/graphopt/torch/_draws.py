"""Random numbers. PyTorch draws them before each run, in the graph's order, and they are inputs."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from graphopt.torch._ops import noise

# No value in a tensor changes what they give.
_DRAWN = {
    f"aten::{name}"
    for name in "rand randn randint randperm rand_like randn_like randint_like normal_ "
    "normal_functional uniform_ uniform exponential_ exponential random_ random "
    "cauchy_ cauchy geometric_ geometric log_normal_ log_normal".split()
}


def is_draw(op: object, named: Mapping[str, object]) -> bool:
    if not isinstance(op, OpOverload) or op._schema.name not in _DRAWN:
        return False
    return named.get("generator") is None and "Tensor" not in op._overloadname


def state_of(device: torch.device) -> list[Tensor]:
    """Of the generators that a graph on this device draws from."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]


def _restore(state: list[Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state[1], device)


@contextmanager
def drawing_from(state: list[Tensor] | None, device: torch.device) -> Iterator[None]:
    """Afterwards the generators are as they were. None is for a graph that draws nothing."""
    if state is None:
        yield
        return
    before = state_of(device)
    _restore(state, device)
    try:
        yield
    finally:
        _restore(before, device)


def is_replayed() -> bool:
    """Whether this may be either run of a reentrant checkpoint: within an autograd.Function, or
    within a backward pass. The other kind of checkpoint has hooks, and one graph for both runs."""
    if torch._C._current_graph_task_id() >= 0:
        return not torch._C._autograd._top_saved_tensors_default_hooks(True)
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class _Tosses(TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, op.name().partition(".")[0]
        if name == "aten::native_dropout":
            return noise.native_dropout(args[0], args[1], args[2], noise.noise_in_pytorch)
        if name in ("aten::bernoulli", "aten::bernoulli_"):
            chance = args[1] if args[1:] else 0.5 if name.endswith("_") else None
            tossed = noise.bernoulli(args[0], chance, noise=noise.noise_in_pytorch)
            return args[0].copy_(tossed) if name.endswith("_") else tossed
        return op(*args, **kwargs)


def visible_attention(device: torch.device) -> AbstractContextManager[object]:
    """Leaves out a GPU's fused kernels, whose dropout and gradients cannot be seen into."""
    return sdpa_kernel([SDPBackend.MATH]) if device.type == "cuda" else nullcontext()


@contextmanager
def our_dropout(device: torch.device) -> Iterator[None]:
    """Within it, eager drops the elements that graphopt would."""
    with _Tosses(), visible_attention(device):
        yield
