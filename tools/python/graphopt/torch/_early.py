"""Calls that autograd would split up wrongly, or past use, before any expansion could see them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _dropout(
    input: Tensor, p: float, train: bool = False, training: bool = False, **_: bool
) -> Any:
    """Eager returns the very tensor, where PyTorch's definition for tracing makes a copy."""
    return NotImplemented if (train or training) and p > 0 else input


def _fill_diagonal(x: Tensor, fill_value: float, wrap: bool = False) -> Any:
    """PyTorch's definition calls as_strided."""
    if x.ndim != 2 or wrap:
        return NotImplemented
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape)
    return x.masked_fill_(rows[:, None] == columns, fill_value)


_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, torch.dropout)
_DEFINITIONS: dict[object, Callable[..., Any]] = dict.fromkeys(_DROPOUTS, _dropout)
_DEFINITIONS[Tensor.fill_diagonal_] = _fill_diagonal


class EarlyExpander(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, define = kwargs or {}, _DEFINITIONS.get(func)
        result = define(*args, **kwargs) if define else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result
