"""What Dynamo calls in place of a graph. It decides, for each call, where the graph runs."""

import abc
import inspect
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._dynamo.exc import RestartAnalysis
from torch.autograd import forward_ad
from torch.fx import GraphModule

from graphopt._errors import FallbackWarning, UnsupportedError
from graphopt.torch._checkpoint import checkpoints_in_line
from graphopt.torch._draws import is_replayed, our_dropout
from graphopt.torch._executor import Call, Executor
from graphopt.torch._precision import Precision
from graphopt.torch._program import Program, is_weight
from graphopt.torch._report import Row
from graphopt.torch._subject import Subject

MOST_SHAPES = 1024  # That are remembered. The library says which range any others are in.
ONLY_VIEWS = "it has only views, and nothing to compute"
DUAL = "it is given a dual tensor, for forward-mode differentiation"

Shapes = tuple[tuple[int, ...], ...]
T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    strict: bool
    check: bool
    folder: Path | None
    library: Mapping[str, object]


def _caller_level() -> int:
    """For a warning: the nearest frame that is the user's."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("graphopt", "torch"):
        frame, level = frame.f_back, level + 1
    return level


def _is_dual(argument: object) -> bool:
    return isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None


class CompiledGraph(abc.ABC):
    def __init__(
        self, number: int, module: GraphModule, examples: Sequence[object], settings: Settings
    ) -> None:
        self.number = number
        self.rows: list[Row] = []
        self._module, self._settings = module, settings
        self._arity = len(examples)
        tensors = {i: each for i, each in enumerate(examples) if isinstance(each, Tensor)}
        self._shown = [i for i, tensor in tensors.items() if not is_weight(tensor)]
        self._device = str(next((each.device for each in tensors.values()), "cpu"))
        self._lock = threading.RLock()
        self._warned: set[str] = set()
        self._refusal = ""
        self._may_draw = True
        self._precision = Precision(torch.device(self._device), [], settings.library)
        self._unreported_s = 0.0

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        if forward_ad._current_level < 0 or not any(map(_is_dual, arguments)):
            return self._call(arguments)
        with self._lock:  # Dynamo has no guard for a tangent, and a plan would drop it.
            row = next((each for each in self.rows if each.reason == DUAL), None)
            row = row or Row(self.number, self._shapes(arguments), self._device)
            self._keep_eager(row, "dual", DUAL)
            self._list(row)
            row.calls += 1
        return self._eager(*arguments)

    def _shapes(self, arguments: Sequence[Any]) -> Shapes:
        return tuple([tuple(arguments[i].shape) for i in self._shown])

    @abc.abstractmethod
    def _call(self, arguments: tuple[Any, ...]) -> Sequence[Any]: ...

    @abc.abstractmethod
    def refresh(self) -> None: ...

    def _translated(
        self, translate: Callable[[GraphModule, Sequence[object]], T], examples: Sequence[object]
    ) -> T | None:
        """None if it is refused."""
        start = time.perf_counter()
        try:
            return translate(self._module, examples)
        except UnsupportedError as error:
            self._refusal = str(error)
        except RestartAnalysis:  # No failure: AOTAutograd asks Dynamo for the graph again.
            raise
        except Exception as error:  # PyTorch could not trace it in our way, but it can run it.
            message = str(error).strip().partition("\n")[0]
            self._refusal = f"tracing it failed with {type(error).__name__}: {message}"
        finally:
            self._unreported_s = time.perf_counter() - start
        return None

    def _follow(self, *programs: Program) -> None:
        """Takes their device, and PyTorch's flags for their kinds of product."""
        products = sorted({kind for each in programs for kind in each.float32_products})
        self._device, self._may_draw = str(programs[0].device), programs[0].draws
        self._precision = Precision(programs[0].device, products, self._settings.library)

    def _options(self, call: Call, tf32: str) -> dict[str, object]:
        options = {"threads": torch.get_num_threads(), **self._settings.library, "tf32": tf32}
        if call.symbols and not options.get("tune"):  # Dynamo has seen its sizes change.
            options.setdefault("ranges", "first")
        return options

    def _executor(self, call: Call, frozen: Sequence[int], tf32: str, suffix: str) -> Executor:
        executor = Executor(call, frozen, self._options(call, tf32))
        if self._settings.folder:
            executor.save(self._settings.folder / f"graph-{self.number}{suffix}.onnx")
        return executor

    def _note_plan(self, row: Row, call: Call, frozen: Sequence[int], predicted_ms: float) -> None:
        row.predicted_ms = predicted_ms or None
        row.subject = Subject(call, frozen, self._options(call, row.tf32))

    def _list(self, row: Row) -> None:
        if not any(row is each for each in self.rows):
            self.rows.append(row)
            row.compile_s, self._unreported_s = row.compile_s + self._unreported_s, 0.0

    def _eager(self, *arguments: Any) -> Sequence[Any]:
        forward: Callable[..., Sequence[Any]] = self._module.forward
        if self._may_draw and is_replayed():  # The other run has another graph, and may be ours.
            with our_dropout(torch.device(self._device)), checkpoints_in_line():
                return forward(*arguments[: self._arity])
        return forward(*arguments[: self._arity])

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            text = f"graphopt: graph {self.number} {message}"
            warnings.warn(text, FallbackWarning, stacklevel=_caller_level())

    def _keep_eager(self, row: Row, kind: str, reason: str) -> None:
        if self._settings.strict and kind != "slower":
            raise UnsupportedError(f"graph {self.number} cannot run in graphopt: {reason}")
        row.executor, row.reason = "pytorch", reason
        self._warn(kind, f"runs in PyTorch: {reason}")
