"""Running a model on NumPy arrays."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphopt._engine import Engine
from graphopt._errors import UnsupportedError, UsageError
from graphopt._library import (
    DTYPE_NAMES,
    DTYPES,
    CTensor,
    Handle,
    Tensor,
    c,
    c_tensors,
    decode,
    encode,
    tensors_of,
)
from graphopt._model import Source, read_model
from graphopt._plan import Plan

Feeds = Mapping[str, ArrayLike] | Sequence[ArrayLike]
MOST_BINDINGS = 64


@dataclass(frozen=True)
class Declaration:
    """An input or an output. What the model leaves open is None."""

    name: str
    dtype: str | None
    shape: tuple[int | None, ...] | None


class _CPlanInfo(ctypes.Structure):
    """The start of graphopt_plan_info."""

    _fields_ = [
        ("device", ctypes.c_char_p),
        *((name, ctypes.c_int) for name in ("n_inputs", "n_outputs", "n_kernels", "n_buffers")),
        *((name, ctypes.POINTER(CTensor)) for name in ("inputs", "outputs")),
    ]


def _declaration(tensor: CTensor) -> Declaration:
    sizes = tuple(None if size < 0 else size for size in tensor.shape[: max(tensor.rank, 0)])
    shape = sizes if tensor.rank >= 0 else None
    return Declaration(decode(tensor.name), DTYPE_NAMES.get(tensor.dtype), shape)


def _dense(value: ArrayLike) -> NDArray[Any]:
    array = np.asarray(value)
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def named_arrays(feeds: Feeds) -> list[tuple[str | None, NDArray[Any]]]:
    if isinstance(feeds, Mapping):
        return [(name, _dense(value)) for name, value in feeds.items()]
    if isinstance(feeds, list | tuple):
        return [(None, _dense(value)) for value in feeds]
    raise UsageError(f"the inputs are a dictionary or a list, not {type(feeds).__name__}")


def tensor_of(name: str | None, array: NDArray[Any]) -> Tensor:
    dtype = DTYPES.get(array.dtype.name)
    if dtype is None:
        which = "an input" if name is None else f"input '{name}'"
        raise UnsupportedError(f"{which} has type {array.dtype}, which graphopt cannot compute in")
    return Tensor(None if name is None else encode(name), dtype, array.shape, array.ctypes.data)


def _dtype_of(output: CTensor) -> np.dtype[Any]:
    try:
        return np.dtype(DTYPE_NAMES[output.dtype])
    except TypeError:
        raise UnsupportedError(
            f"output '{decode(output.name)}' is bfloat16, which NumPy lacks; import ml_dtypes"
        ) from None


def _copy(output: CTensor) -> NDArray[Any]:
    array = np.empty(output.shape[: output.rank], _dtype_of(output))
    ctypes.memmove(array.ctypes.data, output.data, array.nbytes)
    return array


def _run_and_copy(session: Handle, inputs: "ctypes.Array[CTensor]") -> list[NDArray[Any]]:
    c.graphopt_session_run(session, inputs, len(inputs), None, 0)
    return [_copy(each) for each in tensors_of(c.graphopt_session_output, session)]


class _Binding:
    """The library's tensors for inputs of one set of names, types and shapes. Describing them takes
    longer than a small model does, so only their addresses change from run to run."""

    def __init__(self, session: Handle, arrays: Sequence[tuple[str | None, NDArray[Any]]]) -> None:
        self._inputs = c_tensors([tensor_of(*each) for each in arrays])
        c.graphopt_session_prepare(session, self._inputs, len(arrays))
        expected = tensors_of(c.graphopt_session_output, session)
        self._knows_shapes = all(each.rank >= 0 for each in expected)  # Or they depend on the data.
        expected = expected if self._knows_shapes else []
        self._results = [(each.shape[: each.rank], _dtype_of(each)) for each in expected]
        self._outputs = c_tensors([Tensor(None, x.dtype, x.shape[: x.rank]) for x in expected])
        self._tensors = [*self._inputs, *self._outputs]

    def run(self, session: Handle, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        results = [np.empty(*each) for each in self._results]
        for tensor, array in zip(self._tensors, arrays + results, strict=True):
            tensor.data = array.ctypes.data
        if not self._knows_shapes:
            return _run_and_copy(session, self._inputs)
        c.graphopt_session_run(session, self._inputs, len(arrays), self._outputs, len(results))
        return results


class Session:
    """Runs an ONNX file, given as a path or as bytes, or a `Plan`. Threads may share it.

    A model is searched at its first run, and then once for each range of shapes.

    `state` maps inputs to outputs. The session keeps each such output and feeds it to its input in
    the next run, so it is one conversation, and its runs take turns.
    """

    def __init__(
        self, model: Source | Plan, *, state: Mapping[str, str] | None = None, **options: object
    ) -> None:
        if not isinstance(state, Mapping | None):
            raise UsageError(f"'state' maps inputs to outputs, and is not {type(state).__name__}")
        state = state or {}
        if isinstance(model, Plan):
            if state:
                raise UsageError("a plan keeps nothing between runs; 'state' is for a model")
            if options:
                raise UsageError("a plan takes its options from optimize() or load_plan()")
            self._engine = Engine(Handle("engine", c.graphopt_engine_of_plan, model._handle))
            info = _CPlanInfo.from_address(c.graphopt_plan_describe(model._handle))
            inputs, outputs = info.inputs[: info.n_inputs], info.outputs[: info.n_outputs]
        else:
            handle = read_model(model)
            self._engine = Engine.of_model(handle, {**options, "state": state})
            inputs = tensors_of(c.graphopt_model_input, handle)
            outputs = tensors_of(c.graphopt_model_output, handle)
        self.inputs = [each for each in map(_declaration, inputs) if each.name not in state]
        kept = set(state.values())
        self.outputs = [each for each in map(_declaration, outputs) if each.name not in kept]
        self._conversation = self._engine.borrow(None) if state else None
        self._turn = threading.Lock()
        self._bindings: dict[object, _Binding] = {}  # A run takes its own out while it lasts.

    def reset(self) -> None:
        """Starts the state again: empty along its axis of length, or as zeros if it has none."""
        if self._conversation:
            with self._turn:
                c.graphopt_session_reset(self._conversation)

    def run(self, feeds: Feeds) -> list[NDArray[Any]]:
        """Takes the inputs by name or in order, and returns new arrays, in the model's order."""
        arrays = named_arrays(feeds)
        if self._conversation:
            inputs = c_tensors([tensor_of(*each) for each in arrays])
            with self._turn:
                return _run_and_copy(self._conversation, inputs)
        key = tuple([(name, array.dtype, array.shape) for name, array in arrays])
        session = self._engine.borrow(None)
        try:
            binding = self._bindings.pop(key, None) or _Binding(session, arrays)
            results = binding.run(session, [array for _, array in arrays])
        finally:
            self._engine.give_back(session, None)
        if len(self._bindings) >= MOST_BINDINGS:
            self._bindings.clear()
        self._bindings[key] = binding
        return results
