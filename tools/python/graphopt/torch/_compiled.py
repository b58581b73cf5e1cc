"""What Dynamo calls in place of a graph. It decides, for each call, where the graph runs."""

import inspect
import threading
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from graphopt._errors import Error, FallbackWarning, UnsupportedError
from graphopt.torch._executor import Call, Executor, WrongOption
from graphopt.torch._program import Program, is_weight, translate
from graphopt.torch._report import Row
from graphopt.torch._trial import Trial
from graphopt.torch._watch import Watch

MOST_VAIN_PACKINGS = 8  # A weight that changes at this many calls in a row becomes an input.

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Settings:
    strict: bool
    check: bool
    library: Mapping[str, object]


@dataclass
class _Packed:
    """One set of weights. Dynamo uses one graph for all modules that look alike."""

    executor: Executor
    watch: Watch
    references: list[weakref.ref[Tensor]]
    ready: set[Shapes] = field(default_factory=set)


def _caller_level() -> int:
    """For a warning: the nearest frame that is the user's."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("graphopt", "torch"):
        frame, level = frame.f_back, level + 1
    return level


class CompiledGraph:
    def __init__(
        self, number: int, module: GraphModule, examples: Sequence[object], settings: Settings
    ) -> None:
        self.number = number
        self.rows: dict[Shapes, Row] = {}
        self._module, self._settings = module, settings
        self._arity = len(examples)
        tensors = {i: each for i, each in enumerate(examples) if isinstance(each, Tensor)}
        self._shown = [i for i, tensor in tensors.items() if not is_weight(tensor)]
        self._device = str(next((each.device for each in tensors.values()), "cpu"))
        self._lock = threading.RLock()
        self._warned: set[str] = set()
        self._program: Program | None = None
        self._refusal = ""
        start = time.perf_counter()
        try:
            self._program = translate(module, examples)
            self._device = str(self._program.device)
        except UnsupportedError as error:
            self._refusal = str(error)
        except Exception as error:  # PyTorch could not trace it in our way, but it can run it.
            message = str(error).strip().partition("\n")[0]
            self._refusal = f"tracing it failed with {type(error).__name__}: {message}"
        self._unreported_s = time.perf_counter() - start
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            self._packed: dict[tuple[int, ...], _Packed] = {}
            self._frozen = self._program.weights if self._program else []
            self._vain_packings: Counter[int] = Counter()

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        shapes = tuple([tuple(arguments[i].shape) for i in self._shown])
        row = self.rows.get(shapes)
        if row is None:
            row = self.rows.setdefault(shapes, Row(self.number, shapes, self._device))
            row.compile_s, self._unreported_s = self._unreported_s, 0.0
        if self._program is None:
            self._keep_eager(row, "refused", self._refusal)
        elif not self._program.outputs:
            row.executor, row.reason = "pytorch", "it has only views, and nothing to compute"
        elif row.executor == "graphopt":
            call = Call(self._program, (*arguments, *self._program.captured))
            try:
                outputs = self._run(call, row)
            except Error as error:
                if self._settings.strict or isinstance(error, WrongOption):
                    raise
                # If the input is at fault, PyTorch raises its own error here, and nothing is lost.
                results = self._eager(*arguments)
                self._keep_eager(row, "failed", str(error))
                row.calls += 1
                return results
            if outputs is not None:
                row.calls += 1
                return call.finish(outputs)
        row.calls += 1
        return self._eager(*arguments)

    def _eager(self, *arguments: Any) -> Sequence[Any]:
        results: Sequence[Any] = self._module.forward(*arguments[: self._arity])
        return results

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

    def _run(self, call: Call, row: Row) -> list[Tensor] | None:
        """None means that this call runs in PyTorch."""
        if call.writes_to_shared_memory():
            raise UnsupportedError("it writes to an input whose memory another input shares")
        with self._lock:
            start = time.perf_counter()
            packed = self._packed_for(call)
            if row.shapes not in packed.ready:
                try:
                    return self._first_run(call, row, packed)
                finally:
                    row.compile_s += time.perf_counter() - start
                    if not packed.ready:  # No shape uses these packed weights.
                        self._packed.pop(self._key(call), None)
        return packed.executor.run(call)

    def _first_run(self, call: Call, row: Row, packed: _Packed) -> list[Tensor] | None:
        row.predicted_ms = packed.executor.prepare(call) or None
        if not self._settings.check:
            packed.ready.add(row.shapes)
            return packed.executor.run(call)
        trial = Trial(call, packed.executor, self._eager)
        wrong = trial.check(timed=row.measured_ms is None)
        if wrong:
            self._keep_eager(row, "wrong", wrong)
            return None
        if row.measured_ms is None:
            row.measured_ms, row.eager_ms = trial.ours_ms, trial.eager_ms
            if trial.ours_ms > trial.eager_ms:
                times = f"{trial.ours_ms:.3g} ms against eager's {trial.eager_ms:.3g} ms"
                self._keep_eager(row, "slower", f"graphopt is slower, at {times}")
                return trial.outputs
        packed.ready.add(row.shapes)
        return trial.outputs

    def _key(self, call: Call) -> tuple[int, ...]:
        return tuple([id(call.arguments[i]) for i in self._frozen])

    def _packed_for(self, call: Call) -> _Packed:
        key, weights = self._key(call), [call.arguments[i] for i in self._frozen]
        if packed := self._packed.get(key):
            changed = packed.watch.changed(weights)
            if not changed:
                self._vain_packings.clear()
                return packed
            del packed
            self._discard(key, [self._frozen[i] for i in changed])
        if restless := {i for i, n in self._vain_packings.items() if n >= MOST_VAIN_PACKINGS}:
            self._thaw(restless)
            return self._packed_for(call)

        this = weakref.ref(self)

        def forget(_: object) -> None:
            if graph := this():
                graph._discard(key, graph._frozen)

        watch = Watch(weights)
        options = {"threads": torch.get_num_threads(), **self._settings.library}
        executor = Executor(call, self._frozen, options)
        packed = _Packed(executor, watch, [weakref.ref(weight, forget) for weight in weights])
        self._packed[key] = packed
        return packed

    def _discard(self, key: tuple[int, ...], changed: Iterable[int]) -> None:
        if self._packed.pop(key, None):
            self._vain_packings.update(changed)

    def _thaw(self, restless: set[int]) -> None:
        self._frozen = [i for i in self._frozen if i not in restless]
        self._packed.clear()
        self._vain_packings.clear()
        for row in self.rows.values():
            if row.executor == "graphopt":
                row.measured_ms = row.eager_ms = None
        self._warn(
            "restless",
            f"has {len(restless)} weights that change at every call. It now reads them at each "
            "run, which is slower; graphopt.torch.refresh() packs them again",
        )
