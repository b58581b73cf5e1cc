"""A program and one set of its weights, in the library."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import Tensor

from graphopt import _library
from graphopt._engine import Engine
from graphopt._errors import UsageError
from graphopt._library import DTYPES, c, c_tensors, encode
from graphopt._model import build_model, c_path
from graphopt.torch._draws import state_of
from graphopt.torch._graph import OPSET, dtype_number
from graphopt.torch._memory import Pool
from graphopt.torch._program import Alias, Draw, Expression, Number, Port, Program
from graphopt.torch._threads import host_for
from graphopt.torch._watch import Digests, address_of, digest_of, memory_of

MOST_BINDINGS = 256
_TENSOR_BYTES = ctypes.sizeof(_library.CTensor)


class WrongOption(UsageError):
    """The user's mistake, which running in PyTorch would hide."""


def _dense(argument: Tensor | int, port: Port, device: torch.device) -> Tensor:
    """The argument's own memory, unless it has gaps or repeats, or is on another device."""
    if not isinstance(argument, Tensor):
        return torch.tensor([argument], device=device)
    return argument.permute(port.order).contiguous().to(device)


def _described(name: str | None, tensor: Tensor) -> _library.Tensor:
    encoded = None if name is None else encode(name)
    return _library.Tensor(encoded, dtype_number(tensor.dtype), tensor.shape, address_of(tensor))


def _declared(port: Port) -> _library.Tensor:
    sizes = (port.shape[axis] for axis in port.order)
    shape = [size if isinstance(size, int) else -1 for size in sizes]
    return _library.Tensor(encode(port.name), dtype_number(port.dtype), shape)


@functools.lru_cache(maxsize=1024)
def _evaluate(expression: sympy.Expr, symbols: tuple[tuple[sympy.Symbol, int], ...]) -> int:
    return int(expression.xreplace({symbol: sympy.Integer(size) for symbol, size in symbols}))


class Call:
    """The arguments of one call, which give the symbols their values."""

    def __init__(self, program: Program, arguments: Sequence[Any]) -> None:
        self.program, self.arguments = program, arguments
        self.symbols = tuple([(symbol, arguments[i]) for symbol, i in program.symbols.items()])
        self.generators: list[Tensor] | None = None  # Their state before its draws, if it has any.

    @classmethod
    def begin(cls, program: Program, given: Sequence[Any]) -> "Call":
        """Adds to Dynamo's arguments the tensors that the graph holds, and those that it draws."""
        call = cls(program, given)
        call.generators = state_of(program.device) if program.draws else None
        made = (call._drawn(each) if isinstance(each, Draw) else each for each in program.captured)
        call.arguments = (*given, *made)
        return call

    def _drawn(self, draw: Draw) -> Any:
        def given(each: Any) -> Any:
            if isinstance(each, Port):
                shape = [*map(self.size, each.shape)]
                return torch.empty_permuted(shape, each.order, dtype=each.dtype, device=draw.device)
            if isinstance(each, list):
                return [*map(given, each)]
            return self.size(each) if isinstance(each, sympy.Expr) else each

        return draw.op(*map(given, draw.args), **draw.kwargs)

    def size(self, size: Expression) -> int:
        return size if isinstance(size, int) else _evaluate(size, self.symbols)

    def writes_to_shared_memory(self) -> bool:
        """The program was traced as if its arguments were apart, and Dynamo does not check it."""
        if not self.program.writes:
            return False
        writes = self.program.writes
        used = ((self.arguments[i], i in writes) for i in {*self.program.inputs, *writes})
        # Two storages may overlap, as those of a NumPy array's slices do.
        spans = sorted(
            (memory_of(each), each.untyped_storage().nbytes(), is_written)
            for each, is_written in used
            if isinstance(each, Tensor) and each.numel()
        )
        used_end = written_end = 0
        for start, size_bytes, is_written in spans:
            if start < (used_end if is_written else written_end):
                return True
            used_end = max(used_end, start + size_bytes)
            written_end = start + size_bytes if is_written else written_end
        return False

    def finish(self, outputs: Sequence[Tensor]) -> list[Any]:
        """Makes the graph's changes to its arguments, and returns its results."""
        for place, output in self.program.writes.items():
            written, value = self.arguments[place], outputs[output]
            if value is written:
                continue
            if place in self.program.statistics:
                written.data.copy_(value)
            else:
                (written if value.requires_grad else written.detach()).copy_(value)
        bases = [*self.arguments, *outputs]
        results: list[Any] = []
        for result in self.program.results:
            if isinstance(result, Number):
                results.append(self.size(result.expression))
            elif isinstance(result, Alias):
                base = bases[result.base] if result.is_tracked else bases[result.base].detach()
                shape, strides = (
                    [*map(self.size, each)] for each in (result.shape, result.strides)
                )
                offset = base.storage_offset() + self.size(result.offset)
                results.append(base.as_strided(shape, strides, offset))
            else:
                results.append(bases[result])
        return results


def is_remote(tensor: Tensor) -> bool:
    """Whether the host cannot read its elements where they lie."""
    return not tensor.is_cpu


def _on_host(call: Call, place: int) -> Tensor:
    """A weight, dense. One on the CPU is not copied unless it has gaps or repeats."""
    weight = call.arguments[place].detach()
    dense: Tensor = weight.permute(call.program.inputs[place].order).contiguous()
    return dense.to("cpu", copy=is_remote(weight))


def _spread(dense: Tensor, strides: Sequence[int]) -> Tensor:
    """A copy with strides that leave gaps, or repeat elements."""
    spread = dense.new_empty_strided(dense.shape, strides)
    once = tuple(slice(None if stride else 1) for stride in strides)
    spread[once].copy_(dense[once])
    return spread


class _Binding:
    """What a run needs for one set of sizes, but for the addresses."""

    def __init__(self, call: Call, fed: Mapping[int, Port]) -> None:
        device = call.program.device
        # For each: its place, its port, and the strides at which it can be read where it lies.
        self.inputs: list[tuple[int, Port, tuple[int, ...] | Tensor | None]] = []
        described = []
        for place, port in fed.items():
            given = call.arguments[place]
            dense = _dense(given, port, device)
            described.append(_described(None, dense))
            if not isinstance(given, Tensor):  # A size, whose tensor is kept instead.
                self.inputs.append((place, port, dense))
            elif given.device == device and given.permute(port.order).is_contiguous():
                self.inputs.append((place, port, given.stride()))
            else:
                self.inputs.append((place, port, None))
        self.outputs: list[tuple[list[int], tuple[int, ...], torch.dtype]] = []
        self.spread: list[tuple[int, tuple[int, ...]]] = []  # Those that eager does not give dense.
        for i, port in enumerate(call.program.outputs):
            shape = list(map(call.size, port.shape))
            strides = torch.empty_permuted(shape, port.order, device="meta").stride()
            eager = strides if port.strides is None else tuple(map(call.size, port.strides))
            if all(n == 1 or a == b for n, a, b in zip(shape, strides, eager, strict=True)):
                strides = eager
            else:
                self.spread.append((i, eager))
            self.outputs.append((shape, strides, port.dtype))
            stored = [shape[axis] for axis in port.order]
            described.append(_library.Tensor(None, dtype_number(port.dtype), stored))
        # The argument that an output is written over, if that has these strides.
        self.over: dict[int, tuple[int, tuple[int, ...]]] = {}
        for place, i in call.program.writes.items() if call.program.in_place else ():
            if call.arguments[place].permute(call.program.outputs[i].order).is_contiguous():
                self.over[i] = place, call.arguments[place].stride()
        self.tensors = c_tensors(described)  # The inputs, and then the outputs.

    def overwritten(self, call: Call) -> dict[int, Tensor]:
        """By output. Their versions advance now, since a run may be interrupted."""
        found, versioned = {}, []
        for i, (place, strides) in self.over.items():
            if call.arguments[place].stride() == strides:
                found[i] = call.arguments[place]
                versioned += [] if place in call.program.statistics else [found[i]]
        torch._C._increment_version(versioned)
        return found


class Executor:
    """The arguments at `frozen` are built in as constants; it reads the others at each run."""

    def __init__(self, call: Call, frozen: Sequence[int], options: Mapping[str, object]) -> None:
        program = call.program
        self._device = program.device
        self.only_queues = self._device.type == "cuda"  # A run returns before its work is done.
        self._fed = {i: program.inputs[i] for i in sorted(program.inputs.keys() - frozen)}
        self._bindings: dict[object, _Binding] = {}
        weights = {i: _on_host(call, i) for i in frozen}
        self._copies = {i: weights[i] for i in frozen if is_remote(call.arguments[i])}
        # The library goes on reading the others where they lie, so they must not move either.
        borrowed = weights.keys() - self._copies.keys()
        self._addresses = {i: address_of(call.arguments[i]) for i in borrowed}
        self._digests = Digests({i: weights[i] for i in borrowed})
        constants = [
            _library.Tensor(encode(name), DTYPES[array.dtype.name], array.shape, array.ctypes.data)
            for name, array in program.constants.items()
        ]
        self.model = build_model(
            host_for(options["threads"]),
            OPSET,
            program.nodes,
            map(_declared, self._fed.values()),
            map(_declared, program.outputs),
            [*constants, *(_described(program.inputs[i].name, weights[i]) for i in frozen)],
            # Storages, since a tensor could keep alive the parameter whose end we wait for.
            owner=(program.constants, [each.untyped_storage() for each in weights.values()]),
        )
        if "device" in options:
            raise WrongOption("there is no option 'device' here: a tensor's own device decides")
        own = {"device": str(self._device), "overwrite": program.in_place}
        try:
            self._engine = Engine.of_model(self.model, {**options, **own})
        except UsageError as error:
            raise WrongOption(str(error)) from None

    def save(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            c.graphopt_model_save(self.model, c_path(path))
        except OSError as error:
            raise WrongOption(f"the option 'save' cannot be followed: {error}") from None

    def holds(self, call: Call, place: int) -> bool:
        """Whether a weight has, bit for bit, the elements that were built in."""
        now = _on_host(call, place)
        if place in self._addresses:
            moved = self._addresses[place] != address_of(call.arguments[place])
            return not moved and self._digests.finish()[place] == digest_of(now)
        bits = (each.reshape(-1).view(torch.uint8) for each in (now, self._copies[place]))
        return torch.equal(*bits)

    def _binding(self, call: Call) -> _Binding:
        binding = self._bindings.get(call.symbols)
        if binding is None:
            if len(self._bindings) >= MOST_BINDINGS:
                self._bindings.clear()
            binding = self._bindings[call.symbols] = _Binding(call, self._fed)
        return binding

    def _stream(self) -> int | None:
        on_gpu = self._device.type == "cuda"
        return torch._C._cuda_getCurrentRawStream(self._device.index) if on_gpu else None

    def prepare(self, call: Call) -> tuple[int, float]:
        """Plans for the call's shapes. Returns which search that took, and its predicted ms."""
        with self._engine.session(self._stream()) as session:
            try:
                c.graphopt_session_prepare(session, self._binding(call).tensors, len(self._fed))
            finally:
                self._digests.finish()
            return c.graphopt_session_search_id(session), c.graphopt_session_predicted_ms(session)

    def run(self, call: Call, pool: Pool | None = None, first_pooled: int = 0) -> list[Tensor]:
        """Returns tensors for `call.finish`: new ones, or arguments that it has written to."""
        binding, device, stream = self._binding(call), self._device, self._stream()
        feeds: list[Any] = []
        for place, port, known in binding.inputs:
            given = call.arguments[place]
            if isinstance(given, int):
                feeds.append(known)
            else:
                feeds.append(given if given.stride() == known else _dense(given, port, device))
        results, over = [], binding.overwritten(call) if binding.over else {}
        for i, (shape, strides, dtype) in enumerate(binding.outputs):
            if i in over:
                results.append(over[i])
            elif pool and i >= first_pooled and stream is None:
                results.append(pool.empty(shape, strides, dtype))
            else:
                results.append(torch.empty_strided(shape, strides, dtype=dtype, device=device))
        tensors = type(binding.tensors).from_buffer_copy(binding.tensors)
        for i, tensor in enumerate(feeds + results):
            tensors[i].data = tensor.data_ptr()
        outputs = ctypes.addressof(tensors) + len(feeds) * _TENSOR_BYTES
        session = self._engine.borrow(stream)
        try:
            if stream is None:
                c.graphopt_session_run(session, tensors, len(feeds), outputs, len(results))
            else:
                c.graphopt_session_enqueue(
                    session, tensors, len(feeds), outputs, len(results), stream
                )
        finally:
            self._engine.give_back(session, stream)
        for i, strides in binding.spread:
            results[i] = _spread(results[i], strides)
        return results
