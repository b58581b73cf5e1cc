"""Runs a graph on fake tensors, and translates each ATen operator that it calls.

With autograd's keys off, an operator such as `linear` arrives whole. One with no translation is
split up, by PyTorch's own definition of it, until its parts have one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from graphopt._errors import UnsupportedError
from graphopt.torch._graph import Graph, Shaped, Type, Value
from graphopt.torch._ops import EXPANSIONS, binding_of

aten = torch.ops.aten
# They give a number or a device that PyTorch knows without the data, or they fail.
_QUESTIONS = {"size", "stride", "dim", "numel", "storage_offset", "is_contiguous"}


class MissingOperator(UnsupportedError):
    def __init__(self, op: OpOverload) -> None:
        super().__init__(f"graphopt does not have the operator '{op}'")


class Held:
    """What a tensor holds now. A write replaces the value, since ONNX has no writes."""

    def __init__(self, tensor: Tensor, value: Value | str, argument: int | None = None) -> None:
        self.tensor = tensor  # Keeps its id from being used again.
        self.shape, self.strides = tuple(tensor.shape), tensor.stride()
        self.offset = tensor.storage_offset()
        self.root: Held = self  # The one that owns the memory.
        self.argument = argument  # Its place among the graph's arguments, if it is one.
        self.writes = 0  # To the root, by the time that the value was found.
        self._value = value  # Or why it has none.

    def read(self) -> Shaped:
        if isinstance(self._value, str):
            raise UnsupportedError(self._value)
        return Shaped(self._value.graph, self._value.name, self._value.dtype, self.shape)

    def write(self, value: Value) -> None:
        self._value = value
        self.writes += 1

    def within(self, whole: Value) -> Shaped:
        """The part of `whole`, which has the root's shape, that this tensor sees."""
        return Shaped(whole.graph, whole.name, whole.dtype, self.shape)


class View(Held):
    """It shares its parent's memory, so after a write to that it is derived again."""

    def __init__(
        self, tensor: Tensor, value: Value, parent: Held, derive: Callable[[Shaped], Value]
    ) -> None:
        super().__init__(tensor, value)
        self.root, self.writes = parent.root, parent.root.writes
        self._parent, self._derive = parent, derive

    def read(self) -> Shaped:
        if self.writes != self.root.writes:
            self._value, self.writes = self.within(self.root.read()), self.root.writes
        return super().read()

    def write(self, value: Value) -> None:
        # Any chain of views, applied to the elements' numbers, says which elements it sees.
        whole, g = self.root.read(), value.graph
        numbers = g.arange(math.prod(whole.shape))
        places = self.within(numbers.reshape(whole.shape))
        flat = [each.reshape([-1]) for each in (whole, places, value)]
        self.root.write(g.node("ScatterElements", *flat).reshape(whole.shape))
        self._value, self.writes = value, self.root.writes

    def within(self, whole: Value) -> Shaped:
        return super().within(self._derive(self._parent.within(whole)))


def _type_of(tensor: Tensor) -> Type:
    return Type(tensor.dtype, tuple(tensor.shape))


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


class Tracer(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.held: dict[int, Held] = {}
        self.captured: list[Held] = []  # Real tensors that the graph holds itself.
        self.dtypes: set[torch.dtype] = set()
        self.failure: Exception | None = None  # The first; nothing after it is translated.
        self._depth = 0

    def find(self, tensor: Tensor) -> Held:
        if id(tensor) not in self.held:
            if isinstance(tensor, FakeTensor):
                raise UnsupportedError("it uses a tensor that no operator made")
            value = Value(self.graph, f"captured_{len(self.captured)}", tensor.dtype)
            self.captured.append(Held(tensor, value))
            self.held[id(tensor)] = self.captured[-1]
        return self.held[id(tensor)]

    def _read(self, argument: object) -> object:
        if isinstance(argument, list | tuple):
            return [self._read(each) for each in argument]
        return self.find(argument).read() if isinstance(argument, Tensor) else argument

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._depth or not self.failure:
            self._depth += 1
            try:
                return self._dispatch(op, args, kwargs)
            except Exception as error:
                if self._depth > 1:
                    raise
                self.failure = error
            finally:
                self._depth -= 1
        # The graph must run to its end, to leave any autocast or inference mode that it entered.
        return op(*args, **kwargs)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op._schema.name.partition("::")[2]
        if op.namespace == "prim" or name.removeprefix("sym_") in _QUESTIONS:
            return op(*args, **kwargs)
        if name in ("item", "_local_scalar_dense"):
            return _known_number(op(*args))
        if op.namespace == "aten" and name.endswith("_") and hasattr(aten, name[:-1]):
            return self._in_place(op, getattr(aten, name[:-1]), args, kwargs)
        binding = binding_of(op)
        if binding and (given := binding.arguments(args, kwargs)) is not None:
            return self._translate(op, binding.translate, given, op(*args, **kwargs))
        if op.overloadpacket is aten.rand:  # Layer drop draws a number even when it is not used.
            out = op(*args, **kwargs)
            self.held[id(out)] = Held(out, str(MissingOperator(op)))
            return out
        return self._expand(op, args, kwargs)

    def _translate(
        self, op: OpOverload, translate: Callable[..., Any], given: dict[str, Any], out: Any
    ) -> Any:
        g, source = self.graph, given.get("x")
        try:
            read = {name: self._read(each) for name, each in given.items()}
        except UnsupportedError as error:  # It matters only if the result is used.
            for tensor in [out] if isinstance(out, Tensor) else out:
                self.held.setdefault(id(tensor), Held(tensor, str(error)))
            return out
        if not isinstance(out, Tensor):
            values = translate(g, [_type_of(each) for each in out], **read)
            for tensor, value in zip(out, values, strict=True):
                missing = f"graphopt does not give every result of '{op}'"
                self.held[id(tensor)] = Held(
                    tensor, value.typed(tensor.dtype) if value else missing
                )
            return out
        derive = functools.partial(translate, g, _type_of(out), **read)
        made = derive()
        if not (isinstance(source, Tensor) and _shares_memory(out, source)):
            self.dtypes.add(out.dtype)
            self.held[id(out)] = Held(out, made.typed(out.dtype))
        elif out is not source:
            self.held[id(out)] = View(out, made, self.find(source), lambda x: derive(x=x))
        return out

    def _in_place(self, op: OpOverload, pure: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        target: Tensor = args[0]
        if torch.Tag.nondeterministic_seeded in op.tags and "dropout" not in op.name():
            raise MissingOperator(op)
        with self:
            result = pure(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags:
            self.held[id(target)] = self.find(result)
            op(*args, **kwargs)
        elif result is not target:
            self.find(target).write(self.find(result).read().typed(target.dtype))
        return target

    def _expand(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            with self:
                result = EXPANSIONS.get(op._schema.name, op.decompose)(*args, **kwargs)
                if result is NotImplemented and op in decomposition_table:
                    result = decomposition_table[op](*args, **kwargs)
        except MissingOperator:
            raise MissingOperator(op) from None  # The one that the user wrote, not a part of it.
        if result is NotImplemented:
            raise MissingOperator(op)
        return result


def _known_number(number: object) -> object:
    """Dynamo passes a Python float that has changed as a tensor, and reads it back with item()."""
    if isinstance(number, torch.SymFloat | torch.SymInt | torch.SymBool):
        if not number.node.has_hint():
            raise UnsupportedError("it reads a number out of a tensor")
    return number
