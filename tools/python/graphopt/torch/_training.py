"""A graph that needs gradients: one node of autograd, with a plan for each pass.

All weights are read at each run, frozen ones too: a packed copy would cost memory that eager does
not spend.
"""

import copy
import functools
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from graphopt._errors import Error, UnsupportedError
from graphopt.torch._checkpoint import checkpoints_in_line
from graphopt.torch._compiled import MOST_SHAPES, ONLY_VIEWS, CompiledGraph, Settings, Shapes
from graphopt.torch._draws import drawing_from, our_dropout, state_of
from graphopt.torch._executor import Call, Executor, WrongOption
from graphopt.torch._memory import shared_pool
from graphopt.torch._passes import Passes, translate_passes
from graphopt.torch._report import Row
from graphopt.torch._step_trial import StepTrial
from graphopt.torch._trace import SHARED_WRITE

PHASES = ("forward", "backward")
DOUBLE_BACKWARD = "its backward pass is itself differentiated (create_graph=True)"
BATCHED = "its backward pass is given a batch of gradients (vmap)"


@dataclass
class _Range:
    """The shapes that one search of the forward pass holds for."""

    forward: Row
    backward: Row
    is_planned: bool = False  # The backward pass.


@dataclass
class _Tape:
    """One call, from its forward pass to its last backward pass."""

    graph: "TrainingGraph"
    passes: Passes
    range: _Range
    call: Call  # With copies of the arguments that are overwritten.
    is_trial: bool
    versions: list[tuple[Tensor, int]] = field(default_factory=list)  # Of the other arguments.

    def holding(self, tensors: Iterable[tuple[int, Tensor]]) -> "_Tape":
        """A copy that has these for the arguments at their places."""
        call, others = copy.copy(self.call), dict(tensors)
        call.arguments = [others.get(i, each) for i, each in enumerate(call.arguments)]
        return replace(self, call=call)


def _hollow(tensor: Tensor) -> Tensor:
    """It follows the tensor's version, and holds none of its memory."""
    hollow = tensor.detach()
    hollow.data = tensor.new_empty(0)
    return hollow


def _has_version(argument: object) -> bool:
    return isinstance(argument, Tensor) and not argument.is_inference()


@functools.cache
def _flag(value: bool, device: torch.device) -> Tensor:
    return torch.tensor(value, device=device)


def _is_batched(tangent: Tensor | None) -> bool:
    return (
        tangent is not None
        and tangent.layout == torch.strided
        and not torch._C._has_storage(tangent)
    )


class _Step(torch.autograd.Function):
    """Its inputs are the arguments that get a gradient, in the order of those."""

    @staticmethod
    def forward(ctx: Any, tape: _Tape, *_: Tensor) -> tuple[Tensor, ...]:
        passes, arguments = tape.passes, tape.call.arguments
        outputs = tape.graph.run_forward(tape)
        seen = outputs[: len(outputs) - passes.n_saved]
        # Autograd fails the backward pass if a saved argument is written to before it. Hooks, such
        # as a checkpoint's, turn that off and decide what stays in memory, so they are given all.
        is_hooked = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        places = range(len(arguments)) if is_hooked else passes.backward.inputs
        saved = {
            i: arguments[i] for i in places if i < len(arguments) and _has_version(arguments[i])
        }
        ctx.save_for_backward(*outputs[len(seen) :], *saved.values())
        ctx.mark_non_differentiable(*(x for i, x in enumerate(seen) if i not in passes.tracked))
        ctx.set_materialize_grads(False)
        if is_hooked:
            tape = tape.holding((i, _hollow(x)) for i, x in saved.items())
        kept = (x for i, x in enumerate(tape.call.arguments) if i not in passes.forward.writes)
        tape.versions = [(x, x._version) for x in kept if _has_version(x)]
        ctx.tape, ctx.packed = tape, list(saved) if is_hooked else []
        return tuple(seen)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """Dynamo would trace it, where a compiled function itself calls backward()."""
        saved, tape = ctx.saved_tensors, ctx.tape
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.tape = None
        n_saved = tape.passes.n_saved
        if ctx.packed:
            tape = tape.holding(zip(ctx.packed, saved[n_saved:], strict=True))
        return None, *tape.graph.backward(tape, saved[:n_saved], tangents)


class TrainingGraph(CompiledGraph):
    def __init__(
        self, number: int, module: GraphModule, examples: Sequence[object], settings: Settings
    ) -> None:
        super().__init__(number, module, examples, settings)
        self._passes = self._translated(translate_passes, examples)
        if self._passes:
            self._follow(self._passes.forward, self._passes.backward)
        self._pool = shared_pool()
        self._executors: dict[tuple[str, str], Executor] = {}  # By pass, and the option tf32.
        self._ranges: dict[tuple[Shapes, str], _Range] = {}
        self._searches: dict[tuple[int, str], _Range] = {}
        # Dynamo calls it only with the modes that it was compiled in.
        self._autograd = torch.is_grad_enabled()
        kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        self._autocasts = {kind: torch.get_autocast_dtype(kind) for kind in kinds}

    def refresh(self) -> None:
        self._pool.release()

    def _call(self, arguments: tuple[Any, ...]) -> Sequence[Any]:
        key = self._shapes(arguments), self._precision.tf32()
        found = self._ranges.get(key) or self._admit(key, arguments)
        found.forward.calls += 1
        if found.forward.executor != "graphopt":
            return self._eager(*arguments)
        try:
            return self._step(found, arguments, is_trial=False)
        except Error as error:
            if self._settings.strict:
                raise
            # If the input is at fault, PyTorch raises its own error here, and nothing is lost.
            results = self._eager(*arguments)
            self._leave(found, "failed", str(error))
            return results

    def _leave(self, found: _Range, kind: str, reason: str) -> None:
        self._keep_eager(found.forward, kind, reason)
        self._keep_eager(found.backward, kind, reason)
        self._pool.release()
        if not any(each.forward.executor == "graphopt" for each in self._searches.values()):
            self._executors.clear()
            self._searches.clear()

    def _executor_of(self, row: Row, call: Call) -> Executor:
        with self._lock:
            if (row.phase, row.tf32) not in self._executors:
                made = self._executor(call, [], row.tf32, f"-{row.phase}")
                self._executors[row.phase, row.tf32] = made
            return self._executors[row.phase, row.tf32]

    def _admit(self, key: tuple[Shapes, str], arguments: Sequence[Any]) -> _Range:
        shapes, tf32 = key
        rows = (Row(self.number, shapes, self._device, tf32=tf32, phase=phase) for phase in PHASES)
        found = _Range(next(rows), next(rows))
        with self._lock:
            start = time.perf_counter()
            if self._passes and self._passes.forward.outputs and not self._refusal:
                found = self._planned(self._passes, found, arguments)
            elif self._ranges:
                found = next(iter(self._ranges.values()))
            elif not self._refusal:
                for row in (found.forward, found.backward):
                    row.executor, row.reason = "pytorch", ONLY_VIEWS
            else:
                self._leave(found, "refused", self._refusal)
            found.forward.compile_s += time.perf_counter() - start
            if len(self._ranges) >= MOST_SHAPES:
                self._ranges.clear()
            self._ranges[key] = found
            self._list(found.forward)
            self._list(found.backward)
        return found

    def _planned(self, passes: Passes, new: _Range, arguments: Sequence[Any]) -> _Range:
        """The range that holds these arguments. If that is `new`, it has been put on trial."""
        row = new.forward
        with drawing_from(state_of(passes.forward.device), passes.forward.device):
            call = Call.begin(passes.forward, arguments)
        try:
            executor = self._executor_of(row, call)
            search, predicted_ms = executor.prepare(call)
            if known := self._searches.get((search, row.tf32)):
                return known
            self._note_plan(row, call, [], predicted_ms)
            if self._settings.check:
                self._try(passes, new, arguments)
        except Error as error:
            if self._settings.strict or isinstance(error, WrongOption):
                raise
            with drawing_from(call.generators, passes.forward.device), torch.no_grad():
                self._eager(*self._copies(passes, arguments))  # The input may be at fault.
            self._leave(new, "failed", str(error))
            return new
        if self._executors:
            self._searches[search, row.tf32] = new
        return new

    def _copies(self, passes: Passes, arguments: Sequence[Any]) -> list[Any]:
        writes = passes.forward.writes
        return [x.clone() if i in writes else x for i, x in enumerate(arguments[: self._arity])]

    def _try(self, passes: Passes, found: _Range, arguments: Sequence[Any]) -> None:
        def ours(*given: Any) -> Sequence[Any]:
            return self._step(found, given, is_trial=True)

        epsilon = max(passes.forward.coarsest_epsilon, self._precision.epsilon())
        trial = StepTrial(passes, arguments, epsilon)
        if wrong := trial.check(ours, self._eager):
            self._leave(found, "wrong", wrong)
            return
        found.forward.measured_ms, found.backward.measured_ms = trial.ours
        found.forward.eager_ms, found.backward.eager_ms = trial.eager
        if sum(trial.ours) > sum(trial.eager):
            times = f"{sum(trial.ours):.3g} ms against eager's {sum(trial.eager):.3g} ms"
            self._leave(found, "slower", f"graphopt is slower, at {times} for both passes")

    def _step(self, found: _Range, arguments: Sequence[Any], is_trial: bool) -> Sequence[Any]:
        passes = self._passes
        assert passes
        call = Call.begin(passes.forward, arguments)
        if call.writes_to_shared_memory():
            raise UnsupportedError(SHARED_WRITE)
        with torch.enable_grad():
            kept = list(call.arguments)
            for place in passes.overwritten:
                kept[place] = kept[place].clone()
            tape = _Tape(self, passes, found, Call(passes.forward, kept), is_trial)
            tape.call.generators = call.generators
            inputs = [kept[place] for place, _ in passes.gradients]
            return call.finish(_Step.apply(tape, *inputs))  # type: ignore[no-untyped-call]

    def run_forward(self, tape: _Tape) -> list[Tensor]:
        first_saved = len(tape.passes.forward.outputs) - tape.passes.n_saved
        executor = self._executor_of(tape.range.forward, tape.call)
        return executor.run(tape.call, self._pool, first_saved)

    def backward(
        self, tape: _Tape, saved: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        if torch.is_grad_enabled() or any(map(_is_batched, tangents)):
            with self._lock:
                reason = DOUBLE_BACKWARD if torch.is_grad_enabled() else BATCHED
                for found in (tape.range, *self._ranges.values()):
                    self._leave(found, "refused", reason)
                self._refusal = reason
            return self._backward_in_pytorch(tape, tangents)
        try:
            return self._run_backward(tape, saved, tangents)
        except Error as error:
            if self._settings.strict or tape.is_trial:
                raise
            self._leave(tape.range, "failed", str(error))
            return self._backward_in_pytorch(tape, tangents)

    def _run_backward(
        self, tape: _Tape, saved: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        passes, found = tape.passes, tape.range
        given = []
        for number in passes.tracked:
            port, tangent = passes.forward.outputs[number], tangents[number]
            if tangent is None or tangent._is_zerotensor():
                shape = [*map(tape.call.size, port.shape)]
                tangent = torch.zeros(shape, dtype=port.dtype, device=passes.forward.device)
            given.append(tangent.to_dense().resolve_neg())
        unused = {number for number in passes.tracked if tangents[number] is None}
        given += [_flag(each <= unused, passes.forward.device) for each in passes.gates]
        call = Call(passes.backward, (*tape.call.arguments, *saved, *given))
        executor = self._executor_of(found.backward, call)
        if not found.is_planned:
            start = time.perf_counter()
            self._note_plan(found.backward, call, [], executor.prepare(call)[1])
            if found.forward.subject and found.backward.subject:
                found.backward.subject.forward = found.forward.subject, passes.n_saved
            found.backward.compile_s += time.perf_counter() - start
            found.forward.compile_s -= found.backward.compile_s if tape.is_trial else 0
            found.is_planned = True
        found.backward.calls += not tape.is_trial
        gradients = executor.run(call, self._pool)
        # As in eager, what only an unused result depends on gets no gradient.
        return [
            None if unused and reaching <= unused else gradient
            for gradient, (_, reaching) in zip(gradients, passes.gradients, strict=True)
        ]

    def _backward_in_pytorch(
        self, tape: _Tape, tangents: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """It runs the forward pass again, with the same draws, and changes no buffer."""
        if any(tensor._version != version for tensor, version in tape.versions):
            raise UnsupportedError(
                f"graph {self.number} must run its forward pass again in PyTorch, and one of its "
                "inputs has since been written to"
            )
        passes, device = tape.passes, tape.passes.forward.device
        places = [place for place, _ in passes.gradients]
        with torch.enable_grad(), checkpoints_in_line(), ExitStack() as modes:
            # One input may be another's source. Each gets a node that only this graph reads.
            inputs = {i: tape.call.arguments[i].view_as(tape.call.arguments[i]) for i in places}
            given = [inputs.get(i, each) for i, each in enumerate(tape.call.arguments)]
            given = self._copies(passes, given)
            modes.enter_context(torch.set_grad_enabled(self._autograd))
            for kind, dtype in self._autocasts.items():
                modes.enter_context(torch.autocast(kind, dtype))
            if tape.call.generators:
                modes.enter_context(drawing_from(tape.call.generators, device))
                modes.enter_context(our_dropout(device))
            outputs = self._owners(passes, given)
        used = {number: each for number, each in enumerate(tangents) if each is not None}
        return torch.autograd.grad(
            [outputs[number] for number in used],
            list(inputs.values()),
            list(used.values()),
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )

    def _owners(self, passes: Passes, arguments: Sequence[Any]) -> list[Tensor]:
        """Eager's values of the forward program's outputs, but for the saved ones."""
        interpreter = torch.fx.Interpreter(self._module, garbage_collect_values=False)
        interpreter.run(*arguments)
        made = [interpreter.env[node] for node in passes.sources]
        return [*made, *(arguments[place] for place in passes.forward.writes)]
