"""A program and one set of its weights, in the library."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor

from graphopt import _library
from graphopt._engine import Engine
from graphopt._errors import UsageError
from graphopt._library import DTYPES, c, c_tensors, encode
from graphopt._model import build_model
from graphopt.torch._graph import OPSET, dtype_number
from graphopt.torch._program import Alias, Expression, Number, Port, Program
from graphopt.torch._threads import host_for


class WrongOption(UsageError):
    """The user's mistake, which running in PyTorch would hide."""


def _dense(argument: Tensor | int, port: Port, device: torch.device) -> Tensor:
    """The argument's own memory, unless it has gaps or repeats, or is on another device."""
    if not isinstance(argument, Tensor):
        return torch.tensor([argument], device=device)
    return argument.permute(port.order).contiguous().to(device)


def _described(name: str | None, tensor: Tensor) -> _library.Tensor:
    encoded = None if name is None else encode(name)
    return _library.Tensor(encoded, dtype_number(tensor.dtype), tensor.shape, tensor.data_ptr())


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
        self._symbols = tuple((symbol, arguments[i]) for symbol, i in program.symbols.items())

    def _size(self, size: Expression) -> int:
        return size if isinstance(size, int) else _evaluate(size, self._symbols)

    def writes_to_shared_memory(self) -> bool:
        """The program was traced as if its arguments were apart, and Dynamo does not check it."""
        if not self.program.writes:
            return False
        used = [self.arguments[i] for i in {*self.program.inputs, *self.program.writes}]
        starts = [each.untyped_storage().data_ptr() for each in used if isinstance(each, Tensor)]
        written = [self.arguments[i].untyped_storage().data_ptr() for i in self.program.writes]
        return any(start and starts.count(start) > 1 for start in written)

    def new_outputs(self) -> list[Tensor]:
        """Each has the strides that PyTorch would have given it, less any gaps."""
        return [
            torch.empty_permuted(
                list(map(self._size, port.shape)),
                port.order,
                dtype=port.dtype,
                device=self.program.device,
            )
            for port in self.program.outputs
        ]

    def finish(self, outputs: Sequence[Tensor]) -> list[Any]:
        """Makes the graph's changes to its arguments, and returns its results."""
        for place, output in self.program.writes.items():
            self.arguments[place].detach().copy_(outputs[output])
        bases = [*self.arguments, *outputs]
        results: list[Any] = []
        for result in self.program.results:
            if isinstance(result, Number):
                results.append(self._size(result.expression))
            elif isinstance(result, Alias):
                base = bases[result.base].detach()
                shape, strides = (
                    [*map(self._size, each)] for each in (result.shape, result.strides)
                )
                offset = base.storage_offset() + self._size(result.offset)
                results.append(base.as_strided(shape, strides, offset))
            else:
                results.append(bases[result])
        return results


class Executor:
    """The arguments at `frozen` are built in as constants; it reads the others at each run."""

    def __init__(self, call: Call, frozen: Sequence[int], options: Mapping[str, object]) -> None:
        program, cpu = call.program, torch.device("cpu")
        self._device = program.device
        self._fed = {i: program.inputs[i] for i in sorted(program.inputs.keys() - frozen)}
        weights = {
            program.inputs[i].name: _dense(call.arguments[i].detach(), program.inputs[i], cpu)
            for i in frozen
        }
        constants = [
            _library.Tensor(encode(name), DTYPES[array.dtype.name], array.shape, array.ctypes.data)
            for name, array in program.constants.items()
        ]
        model = build_model(
            host_for(options["threads"]),
            OPSET,
            program.nodes,
            map(_declared, self._fed.values()),
            map(_declared, program.outputs),
            [*constants, *(_described(*each) for each in weights.items())],
            # Storages, since a tensor could keep alive the parameter whose end we wait for.
            owner=(program.constants, [each.untyped_storage() for each in weights.values()]),
        )
        if "device" in options:
            raise WrongOption("there is no option 'device' here: a tensor's own device decides")
        try:
            self._engine = Engine.of_model(model, {**options, "device": str(self._device)})
        except UsageError as error:
            raise WrongOption(str(error)) from None

    def _feeds(self, call: Call) -> list[Tensor]:
        return [_dense(call.arguments[i], port, self._device) for i, port in self._fed.items()]

    def _stream(self) -> int | None:
        on_gpu = self._device.type == "cuda"
        return torch.cuda.current_stream(self._device).cuda_stream if on_gpu else None

    def prepare(self, call: Call) -> float:
        """Plans for the call's shapes, and returns the predicted latency in milliseconds."""
        inputs = c_tensors([_described(None, feed) for feed in self._feeds(call)])
        with self._engine.session(self._stream()) as session:
            c.graphopt_session_prepare(session, inputs, len(inputs))
            return float(c.graphopt_session_predicted_ms(session))

    def run(self, call: Call) -> list[Tensor]:
        """Returns new tensors, for `call.finish`. It changes no argument."""
        feeds, results, stream = self._feeds(call), call.new_outputs(), self._stream()
        inputs = c_tensors([_described(None, feed) for feed in feeds])
        placed = zip(results, call.program.outputs, strict=True)
        outputs = c_tensors([_described(None, y.permute(port.order)) for y, port in placed])
        with self._engine.session(stream) as session:
            tensors = (inputs, len(inputs), outputs, len(outputs))
            if stream is None:
                c.graphopt_session_run(session, *tensors)
            else:
                c.graphopt_session_enqueue(session, *tensors, stream)
        return results
