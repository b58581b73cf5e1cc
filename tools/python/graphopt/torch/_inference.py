"""A graph that needs no gradients. Its weights are packed, and watched for changes."""

import contextlib
import operator
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.fx import GraphModule

from graphopt._errors import Error, OutOfMemoryError, UnsupportedError
from graphopt.torch._compiled import MOST_SHAPES, ONLY_VIEWS, CompiledGraph, Settings, Shapes
from graphopt.torch._executor import Call, Executor, WrongOption
from graphopt.torch._memory import release_shared_pool
from graphopt.torch._program import Program, translate
from graphopt.torch._report import Row
from graphopt.torch._trace import SHARED_WRITE, is_pinned
from graphopt.torch._trial import Trial
from graphopt.torch._watch import Watch, move_out_of_files

MOST_VAIN_PACKINGS = 8  # A weight that changes at this many calls in a row becomes an input.
WAITING = "it is tied to one value of a size that changes, so it is compiled at its second call"

Key = tuple[object, ...]  # The option tf32, and the identity of each weight.


@dataclass
class _Packed:
    """One set of weights, at one precision. Dynamo uses one graph for modules that look alike."""

    tf32: str
    executor: Executor
    watch: Watch
    references: list[weakref.ref[Tensor]]
    ready: set[Shapes] = field(default_factory=set)
    searches: dict[int, Row] = field(default_factory=dict)  # Each has been compared with eager.

    def admit(self, shapes: Shapes) -> None:
        if len(self.ready) >= MOST_SHAPES:
            self.ready.clear()
        self.ready.add(shapes)


@dataclass
class _Visit:
    """One call. New shapes have a new row, until they prove to be in the range of an old one."""

    shapes: Shapes
    row: Row


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Takes hundreds of arguments out of a call's with no loop in Python."""
    return operator.itemgetter(*places) if len(places) > 1 else lambda at: [at[i] for i in places]


class InferenceGraph(CompiledGraph):
    def __init__(
        self, number: int, module: GraphModule, examples: Sequence[object], settings: Settings
    ) -> None:
        super().__init__(number, module, examples, settings)
        self._row_of: dict[tuple[Shapes, str], Row] = {}
        self._program: Program | None = None
        # As a decoder's first step is, a pinned graph may never be called again.
        self._waits = not (settings.strict or settings.folder) and is_pinned(module)
        if not self._waits:
            self._translate(examples)

    def _translate(self, examples: Sequence[object]) -> None:
        self._program = self._translated(translate, examples)
        if self._program:
            self._follow(self._program)
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            self._freeze(self._program.weights if self._program else [])

    def _freeze(self, places: list[int]) -> None:
        self._frozen, self._weights_of = places, _picker(places)
        self._packed: dict[Key, _Packed] = {}
        self._vain_packings: Counter[int] = Counter()
        self._latest: Key = ()
        self._likely: weakref.ref[_Packed] | None = None  # That of the last two calls.

    def _call(self, arguments: tuple[Any, ...]) -> Sequence[Any]:
        shapes = self._shapes(arguments)
        if self._waits and self._goes_on_waiting(arguments, shapes):
            return self._eager(*arguments)
        tf32 = self._precision.tf32()
        key = (shapes if self._program and self._program.outputs else (), tf32)
        known = self._row_of.get(key)
        visit = _Visit(shapes, known or Row(self.number, shapes, self._device, tf32=tf32))
        try:
            results = self._answer(arguments, visit)
            visit.row.calls += 1
            return results
        finally:
            if visit.row is not known:
                self._remember(key, visit.row)

    def _goes_on_waiting(self, arguments: Sequence[Any], shapes: Shapes) -> bool:
        with self._lock:
            if self._waits and not self.rows:
                row = Row(self.number, shapes, self._device)
                row.executor, row.reason, row.calls = "pytorch", WAITING, 1
                self.rows.append(row)
            elif self._waits:
                self._translate(arguments)
                self._waits = False
            return self._waits

    def _remember(self, key: tuple[Shapes, str], row: Row) -> None:
        with self._lock:
            if len(self._row_of) >= MOST_SHAPES:
                self._row_of.clear()
            self._row_of[key] = row
            self._list(row)

    def _answer(self, arguments: tuple[Any, ...], visit: _Visit) -> Sequence[Any]:
        row = visit.row
        if self._program is None:
            self._keep_eager(row, "refused", self._refusal)
        elif not self._program.outputs:
            row.executor, row.reason = "pytorch", ONLY_VIEWS
        elif row.executor == "graphopt":
            call = Call.begin(self._program, arguments)
            try:
                outputs = self._run(call, visit)
            except Error as error:
                is_half_done = self._program.in_place and isinstance(error, OutOfMemoryError)
                if self._settings.strict or is_half_done or isinstance(error, WrongOption):
                    raise
                # If the input is at fault, PyTorch raises its own error here, and nothing is lost.
                results = self._eager(*arguments)
                self._keep_eager(visit.row, "failed", str(error))
                return results
            if outputs is not None:
                return call.finish(outputs)
        return self._eager(*arguments)

    def _run(self, call: Call, visit: _Visit) -> list[Tensor] | None:
        """None means that this call runs in PyTorch."""
        if call.writes_to_shared_memory():
            raise UnsupportedError(SHARED_WRITE)
        likely, outputs = self._run_ahead(call, visit)
        with self._lock:
            if likely and outputs is not None and self._is_steady(likely, call):
                return outputs
            start = time.perf_counter()
            packed = self._packed_for(call, visit.row.tf32)
            if packed is likely and outputs is not None:
                return outputs
            if visit.shapes not in packed.ready:
                try:
                    search, predicted_ms = packed.executor.prepare(call)
                    if search not in packed.searches:
                        self._note_plan(visit.row, call, self._frozen, predicted_ms)
                        outputs = self._first_run(call, visit, packed)
                        packed.searches[search] = visit.row
                        visit.row.compile_s += time.perf_counter() - start
                        return outputs
                    visit.row = packed.searches[search]
                    if visit.row.executor != "graphopt":
                        return None
                    packed.admit(visit.shapes)
                finally:
                    # Packed weights that no shape uses go, unless they tell new shapes' ranges.
                    if not packed.ready and not (call.symbols and packed.searches):
                        self._packed.pop(self._latest, None)
        return packed.executor.run(call)

    def _run_ahead(self, call: Call, visit: _Visit) -> tuple[_Packed | None, list[Tensor] | None]:
        """Starts a GPU on the likely weights, so that it works while the host checks them."""
        likely = self._likely() if self._likely else None
        if (
            likely
            and not call.program.in_place
            and likely.tf32 == visit.row.tf32
            and visit.shapes in likely.ready
        ):
            with contextlib.suppress(Error):  # Stale weights may be the cause.
                return likely, likely.executor.run(call)
        return None, None

    def _is_steady(self, likely: _Packed, call: Call) -> bool:
        """Unwritten memory has the same elements, whichever tensors now stand for it."""
        if self._likely is None or self._likely() is not likely:  # Another thread has been here.
            return False
        return likely.watch.is_untouched(self._weights_of(call.arguments))

    def _first_run(self, call: Call, visit: _Visit, packed: _Packed) -> list[Tensor] | None:
        row = visit.row
        if not self._settings.check:
            packed.admit(visit.shapes)
            return packed.executor.run(call)
        epsilon = max(call.program.coarsest_epsilon, self._precision.epsilon())
        trial = Trial(call, packed.executor, self._eager, epsilon)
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
        packed.admit(visit.shapes)
        return trial.outputs

    def _packed_for(self, call: Call, tf32: str) -> _Packed:
        weights = self._weights_of(call.arguments)
        key = (tf32, *map(id, weights))
        again, self._latest = key == self._latest, key
        if packed := self._packed.get(key):
            holds = packed.executor.holds
            changed = packed.watch.changed(weights, lambda i: holds(call, self._frozen[i]))
            if not changed:
                self._vain_packings.clear()
                self._likely = (
                    weakref.ref(packed) if again and packed.executor.only_queues else None
                )
                return packed
            del packed, holds
            self._discard(key, [self._frozen[i] for i in changed])
        self._likely = None
        if restless := {i for i, n in self._vain_packings.items() if n >= MOST_VAIN_PACKINGS}:
            self._thaw(restless, "that change at every call")
            return self._packed_for(call, tf32)
        release_shared_pool()  # Training has paused, and packing may have its memory.
        move_out_of_files(weights)
        watch = Watch(weights)
        if watch.unwatchable:
            places = {self._frozen[i] for i in watch.unwatchable}
            self._thaw(places, "in memory that PyTorch shares with NumPy, a file or another owner")
            return self._packed_for(call, tf32)

        this = weakref.ref(self)

        def forget(_: object) -> None:
            if graph := this():
                graph._discard(key, graph._frozen)

        executor = self._executor(call, self._frozen, tf32, "")
        packed = _Packed(tf32, executor, watch, [weakref.ref(each, forget) for each in weights])
        self._packed[key] = packed
        return packed

    def _discard(self, key: Key, changed: Iterable[int]) -> None:
        if self._packed.pop(key, None):
            self._vain_packings.update(changed)

    def _thaw(self, places: set[int], cause: str) -> None:
        self._freeze([i for i in self._frozen if i not in places])
        for row in self.rows:
            if row.executor == "graphopt":
                row.measured_ms = row.eager_ms = None
        self._warn(
            cause,
            f"has {len(places)} weights {cause}. It now reads them at each run, which is slower; "
            "graphopt.torch.refresh() tries to pack them again",
        )
