"""A forward pass and its backward pass as one function, which writes to no argument.

AOTAutograd records it as it would any other. Two operators of our own mark where the gradients of
the results come in, and all that goes out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from graphopt._errors import UnsupportedError
from graphopt.torch._draws import visible_attention
from graphopt.torch._expand import expanding
from graphopt.torch._ops import own_operator

RESHAPES_INPUT = "it changes the shape or the strides of an input"

# A copy of an argument. Unlike a clone it keeps gaps and repeats, which decide what is a view.
_STAND_IN = own_operator(
    "stand_in(Tensor x) -> Tensor", lambda x: x.new_empty_strided(x.shape, x.stride())
)
torch.library.register_autograd(_STAND_IN, lambda _, gradient: gradient)
_TANGENT = own_operator("tangent(Tensor x, int number) -> Tensor", lambda x, _: torch.empty_like(x))
_ENDS = own_operator(
    "ends(Tensor[] results, Tensor[] written, Tensor[] gradients, Tensor[] tangents) -> Tensor",
    lambda *_: torch.empty((), device="cpu"),
)


def _is_reshaped(tensor: Any) -> bool:
    checks = (torch._functionalize_has_metadata_mutation, torch._functionalize_was_storage_changed)
    return any(check(tensor.elem) for check in checks)


def is_written(tensor: Any) -> bool:
    """For a tensor that is being functionalised."""
    has_new_data = torch._functionalize_has_data_mutation  # type: ignore[attr-defined]
    return bool(has_new_data(tensor.elem)) or _is_reshaped(tensor)


class Joint:
    def __init__(self, forward: Callable[..., list[Tensor]], examples: Sequence[object]) -> None:
        self._forward, self._autograd = forward, torch.is_grad_enabled()
        self._tensors = {i: each for i, each in enumerate(examples) if isinstance(each, Tensor)}
        self._written: list[int] = []
        self._differentiated: list[int] = []

    def __call__(self, *given: Any) -> list[Tensor]:
        arguments, leaves = list(given), {}
        with torch.enable_grad():
            for i, example in self._tensors.items():
                arguments[i] = _STAND_IN(given[i].detach())
                if example.requires_grad:
                    leaves[i] = arguments[i].requires_grad_()
                    arguments[i] = leaves[i] if example.is_leaf else _STAND_IN(leaves[i])
        device = next((each.device for each in self._tensors.values()), torch.device("cpu"))
        with torch.set_grad_enabled(self._autograd), visible_attention(device):
            results = self._forward(*arguments)
        if any(_is_reshaped(arguments[i]) for i in self._tensors):
            raise UnsupportedError(RESHAPES_INPUT)
        self._written = [i for i in self._tensors if is_written(arguments[i])]
        written = [arguments[i] for i in self._written]
        tracked = {number: end for number, end in enumerate([*results, *written]) if end.grad_fn}
        tangents = [_TANGENT(end.detach(), number) for number, end in tracked.items()]
        gradients = self._backward([*tracked.values()], tangents, leaves) if tracked else {}
        self._differentiated = list(gradients)
        with torch.no_grad():
            return [_ENDS(results, written, list(gradients.values()), tangents)]

    def _backward(
        self, ends: Sequence[Tensor], tangents: Sequence[Tensor], leaves: dict[int, Tensor]
    ) -> dict[int, Tensor]:
        # On this thread, which has the modes that record it; and as eager's, with no autocast.
        with torch.autograd.set_multithreading_enabled(False), torch._C._DisableAutocast():
            with torch.autograd.set_detect_anomaly(False), expanding(autograd=True):
                found = torch.autograd.grad(ends, [*leaves.values()], tangents, allow_unused=True)
        return {i: each for i, each in zip(leaves, found, strict=True) if each is not None}

    def read(
        self, module: GraphModule
    ) -> tuple[list[Node], dict[int, Node], dict[int, Node], dict[int, Node]]:
        """The last four fields of a Trace."""
        (ends,) = module.graph.find_nodes(op="call_function", target=_ENDS)
        results, written, gradients, tangents = ends.args
        return (
            list(results),
            dict(zip(self._written, written, strict=True)),
            {node.args[1]: node for node in tangents},
            dict(zip(self._differentiated, gradients, strict=True)),
        )
