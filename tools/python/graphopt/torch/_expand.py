"""Brings each ATen operator that a graph calls to ones that have a translation.

With autograd's keys off, an operator such as `linear` arrives whole. One with no translation is
split up, by PyTorch's own definition of it, until its parts have one. This comes before
functionalisation, since a definition may write in place. With those keys on, it sees what autograd
calls, forwards and backwards.
"""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.overrides import enable_reentrant_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from graphopt._errors import UnsupportedError
from graphopt.torch._draws import is_draw
from graphopt.torch._layouts import as_in_eager
from graphopt.torch._ops import EXPANSIONS, binding_of, own_operator

aten = torch.ops.aten
# They give a number or a device that PyTorch knows without the data, or they fail.
_QUESTIONS = {"size", "stride", "dim", "numel", "storage_offset", "is_contiguous"}
_AUTOCAST = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}

ORIGINALS: dict[OpOverload, OpOverload] = {}  # Of each twin.

# AOTAutograd would drop a draw that is not used, and so change every number that is drawn later.
_KEEP = own_operator("keep(Tensor x) -> Tensor", lambda x: x.new_empty(()))
torch.fx.has_side_effect(_KEEP)


class MissingOperator(UnsupportedError):
    def __init__(self, op: object) -> None:
        super().__init__(f"graphopt does not have the operator '{op}'")


@functools.cache
def _kept_whole(op: OpOverload) -> OpOverload:
    """AOTAutograd splits up a composite operator, so it is shown a twin that it cannot see into."""
    if not op._can_decompose():
        return op
    name, schema = op.__name__.replace(".", "_"), str(op._schema)
    twin = own_operator(name + schema[schema.index("(") :], lambda *args, **kw: op(*args, **kw))
    ORIGINALS[twin] = op
    return twin


def _is_translated(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> bool:
    binding = binding_of(op)
    return binding is not None and binding.takes(args, kwargs)


def _autocast_within(op: OpOverload) -> AbstractContextManager[object]:
    """In eager, autocast reaches the parts of a composite operator that it has no rule for."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    with enable_reentrant_dispatch():  # Shows the state in which the operator was called.
        keys = [key for device, key in _AUTOCAST.items() if torch.is_autocast_enabled(device)]
    reaches = keys and not any(has_kernel(op.name(), key) for key in keys)
    return enable_reentrant_dispatch() if reaches else nullcontext()


def _known_number(number: object) -> object:
    """Dynamo passes a Python float that has changed as a tensor, and reads it back with item()."""
    if isinstance(number, torch.SymFloat | torch.SymInt | torch.SymBool):
        if not number.node.has_hint():
            raise UnsupportedError("it reads a number out of a tensor")
    return number


def _declared_writes(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    schema = op._schema.arguments
    given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
    return tree_leaves([given.get(each.name) for each in schema if each.is_write])


def _apart(op: OpOverload, result: Any, args: Any) -> Any:
    """A definition for tracing may give a view where the kernel makes a copy."""
    if not isinstance(result, Tensor) or op._can_decompose() or op._schema.returns[0].alias_info:
        return result
    tensors = (each for each in tree_leaves(args) if isinstance(each, Tensor))
    is_view = any(torch._C._is_alias_of(result, each) for each in tensors)  # type: ignore[attr-defined]
    return result.clone() if is_view else result


class _Expander(TorchDispatchMode):
    def __init__(self, written: list[Any]) -> None:
        super().__init__()
        self._written = written
        self.failure: Exception | None = None  # The first; nothing after it is expanded.
        self._depth = 0

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self._depth and op._schema.is_mutable:
            self._written += _declared_writes(op, args, kwargs)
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
        # The graph must run to its end, to leave any mode that it entered.
        return op(*args, **kwargs)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op._schema.name.partition("::")[2]
        if op.namespace in ("prim", "graphopt") or name.removeprefix("sym_") in _QUESTIONS:
            return op(*args, **kwargs)
        if name in ("item", "_local_scalar_dense"):
            return _known_number(op(*args))
        if is_draw(op, kwargs):
            drawn = op(*args, **kwargs)
            _KEEP(drawn)
            return drawn
        if name.startswith("_foreach_"):
            with self:  # That kernel calls the plain operator for each tensor.
                return op._op_dk(DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        is_in_place = op.namespace == "aten" and name.endswith("_") and hasattr(aten, name[:-1])
        if is_in_place and op._schema.name not in EXPANSIONS:
            return self._in_place(op, getattr(aten, name[:-1]), args, kwargs)
        try:
            if "out" in kwargs:
                return self._into(op, args, dict(kwargs))
            return as_in_eager(op, args, self._pure(op, args, kwargs))
        except MissingOperator:
            raise MissingOperator(op) from None  # The one that the user wrote, not a part of it.

    def _pure(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        result = NotImplemented
        if expansion := EXPANSIONS.get(op._schema.name):
            with self:
                result = expansion(*args, **kwargs)
        if result is not NotImplemented:
            return result
        if _is_translated(op, args, kwargs):
            return _kept_whole(op)(*args, **kwargs)
        with self:
            with _autocast_within(op):
                result = op.decompose(*args, **kwargs)
            if result is NotImplemented and op in decomposition_table:
                result = _apart(op, decomposition_table[op](*args, **kwargs), args)
        if result is NotImplemented:
            raise MissingOperator(op)
        return result

    def _into(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        out = kwargs.pop("out")
        with self:
            result = op.overloadpacket(*args, **kwargs)
        if not isinstance(result, Tensor) or (result.shape, result.dtype) != (out.shape, out.dtype):
            raise MissingOperator(op)
        return Tensor.copy_(out, result)

    def _in_place(self, op: OpOverload, pure: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """AOTAutograd puts the pure operator in its place, too late for that to be expanded."""
        same = getattr(pure, op._overloadname, None)
        if torch.Tag.inplace_view in op.tags or (
            same and not same._can_decompose() and _is_translated(same, args, kwargs)
        ):
            return op(*args, **kwargs)
        # A default may differ: bernoulli_ has a chance of a half, and bernoulli reads its tensor.
        left_out = (each for each in op._schema.arguments[len(args) :] if not each.kwarg_only)
        with self:
            result = pure(*args, *(each.default_value for each in left_out), **kwargs)
        return result if result is args[0] else Tensor.copy_(args[0], result)


@contextmanager
def expanding(autograd: bool = False, written: list[Any] | None = None) -> Iterator[None]:
    """Within it, only operators that have a translation are called. If that cannot be, it fails
    at its end. `written` gains the tensors that operators say that they write to."""
    keys = nullcontext() if autograd else torch._C._AutoDispatchBelowADInplaceOrView()
    with keys, _Expander([] if written is None else written) as expander:
        yield
    if expander.failure:
        raise expander.failure
