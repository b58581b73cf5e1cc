"""A graph from Dynamo as ONNX nodes, with how to feed them and how to make its results.

It holds no weights: it names the arguments that are weights, so it outlasts any change to them.
"""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fx import GraphModule

from graphopt._errors import UnsupportedError
from graphopt._model import Node
from graphopt.torch._expand import ORIGINALS, MissingOperator
from graphopt.torch._graph import Graph, Shaped, Size, Type, Value, dtype_number
from graphopt.torch._ops import binding_of
from graphopt.torch._ops.index import inverse
from graphopt.torch._trace import Trace, trace

Expression: TypeAlias = int | sympy.Expr


class Port(NamedTuple):
    """An input or an output. The library sees its axes in `order`, so it is dense there."""

    name: str
    dtype: torch.dtype
    shape: tuple[Expression, ...]
    order: tuple[int, ...]
    strides: tuple[Expression, ...] | None = None  # Eager's, for an output that the caller sees.


class Alias(NamedTuple):
    """A result that is a view. `base` counts through the arguments and then the outputs."""

    base: int
    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...]
    offset: Expression


class Number(NamedTuple):
    """A result that is a size."""

    expression: Expression


@dataclass
class Program:
    device: torch.device
    nodes: list[Node]
    constants: dict[str, NDArray[Any]]
    captured: tuple[Tensor, ...]  # They count as arguments, after those that Dynamo passes.
    inputs: dict[int, Port]  # By their places among the arguments.
    weights: list[int]  # The inputs that are parameters or buffers.
    symbols: dict[sympy.Symbol, int]  # The argument that gives each.
    outputs: list[Port]
    results: list[int | Alias | Number]  # An int counts as Alias.base does.
    writes: dict[int, int]  # For an argument that is changed in place, the output to copy to it.
    coarsest_epsilon: float
    float32_products: list[str]  # Which of "conv" and "matmul" it has in float32.


def _hint(size: Size) -> int:
    """Its value in this call. Unlike int(), it does not tie the graph to that value."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else size


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_neg())
    )


def is_weight(example: Any) -> bool:
    """Dynamo marks a module's buffers as static. One made in inference mode is likely to be a
    cache, which changes at each call, so it is read at each run."""
    if isinstance(example, torch.nn.Parameter):
        return True
    return hasattr(example, "_dynamo_static_input_type") and not example.is_inference()


def _type_of(tensor: Tensor) -> Type:
    return Type(tensor.dtype, tuple(tensor.shape))


def _shaped(value: Value, tensor: Tensor) -> Shaped:
    return Shaped(value.graph, value.name, value.dtype, tuple(tensor.shape))


def _needed(module: GraphModule, ends: Iterable[torch.fx.Node]) -> list[torch.fx.Node]:
    needed = set(ends)
    for node in reversed(module.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in module.graph.nodes if node in needed]


class _Translation:
    def __init__(self, traced: Trace, examples: Sequence[object]) -> None:
        self.module, self.arguments = traced.module, traced.arguments
        self.placeholders = self.module.graph.find_nodes(op="placeholder")
        self.graph = Graph()
        self.examples = list(examples)  # And then the tensors that the graph holds itself.
        self.values: dict[torch.fx.Node, Any] = {}
        self.dtypes: set[torch.dtype] = set()
        self.inputs: dict[int, Port] = {}
        self.symbols: dict[sympy.Symbol, int] = {}
        self.outputs: list[Port] = []

    def expression(self, size: Size) -> Expression:
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols <= self.symbols.keys():
            return size.node.expr
        return int(size)

    def expressions(self, sizes: Iterable[Size]) -> tuple[Expression, ...]:
        return tuple(map(self.expression, sizes))

    def port(self, name: str, tensor: Tensor) -> Port:
        shape, strides = ([*map(_hint, each)] for each in (tensor.shape, tensor.stride()))
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        # An axis of size 1 may have any stride, and one that is broadcast has none.
        placed = [axis for axis in order if shape[axis] > 1 and strides[axis]]
        moved = dict(zip(sorted(placed), placed, strict=True))
        order = [moved.get(axis, axis) for axis in range(len(order))]
        return Port(name, tensor.dtype, self.expressions(tensor.shape), tuple(order))

    def take(self, place: int, tensor: Tensor) -> Shaped:
        g = self.graph
        port = self.inputs[place] = self.port(f"input_{place}", tensor)
        given = Value(g, port.name, port.dtype)
        value = given.permute(inverse(port.order))
        for at, axis in enumerate(port.order):
            size = port.shape[axis]
            if size in self.symbols and size not in g.symbols:
                g.symbols[size] = g.node("Shape", given, dtype=torch.int64, start=at, end=at + 1)
        return _shaped(value, tensor)

    def take_arguments(self) -> None:
        g = self.graph
        for place, size in enumerate(self.arguments):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self.symbols[size.node.expr] = place
        for place, tensor in enumerate(self.arguments):
            if isinstance(tensor, Tensor):
                self.values[self.placeholders[place]] = self.take(place, tensor)
        for symbol, place in self.symbols.items():
            if symbol not in g.symbols:
                self.inputs[place] = Port(f"input_{place}", torch.int64, (1,), (0,))
                g.symbols[symbol] = Value(g, f"input_{place}", torch.int64)

    def value_of(self, node: torch.fx.Node) -> Any:
        if node.op == "get_attr":
            held = operator.attrgetter(str(node.target))(self.module)
            self.examples.append(held)
            return self.take(len(self.examples) - 1, held)
        out: Any = node.meta["val"]
        target: Any = node.target
        if not isinstance(node.meta["val"], Tensor | tuple | list):
            return out  # A size, which is an expression of the arguments' sizes.
        args: Any = torch.fx.node.map_arg(node.args, self.values.__getitem__)
        kwargs: Any = torch.fx.node.map_arg(node.kwargs, self.values.__getitem__)
        if target is operator.getitem:
            op, parts = args[0]
            if parts[args[1]] is None:
                raise UnsupportedError(f"graphopt does not give every result of '{op}'")
            return _shaped(parts[args[1]].typed(out.dtype), out)
        op = ORIGINALS.get(target, target)
        binding = binding_of(op) if isinstance(op, torch._ops.OpOverload) else None
        if binding is None or (given := binding.arguments(args, kwargs)) is None:
            raise MissingOperator(op)
        if not isinstance(out, Tensor):
            return op, binding.translate(self.graph, [*map(_type_of, out)], **given)
        if not op.is_view:
            self.dtypes.add(out.dtype)
        return _shaped(binding.translate(self.graph, _type_of(out), **given).typed(out.dtype), out)

    def output(self, node: torch.fx.Node, tensor: Tensor, is_seen: bool) -> int:
        port = self.port("", tensor)
        value = self.values[node].permute(port.order).apply("Identity")
        strides = self.expressions(tensor.stride()) if is_seen else None
        self.outputs.append(port._replace(name=value.name, strides=strides))
        return len(self.outputs) - 1

    def run(self, owners: Sequence[Tensor]) -> dict[int, int]:
        """The first outputs are the owners. Returns the output for each written argument."""
        graph = self.module.graph
        (returned,) = graph.output_node().args
        ends: list[Any] = list(returned)  # type: ignore[arg-type]
        written: dict[int, Any] = {}
        for node in graph.nodes:
            if node.target is torch.ops.aten.copy_.default:
                written[self.placeholders.index(node.args[0])] = node.args[1]
            elif isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
                raise MissingOperator(node.target)
        for node in _needed(self.module, [*ends, *written.values()]):
            if node not in self.values:
                self.values[node] = self.value_of(node)
        for node, owner in zip(ends, owners, strict=True):
            self.output(node, owner, is_seen=True)
        return {i: self.output(end, self.arguments[i], is_seen=False) for i, end in written.items()}

    def result(self, result: object, base: Tensor, places: dict[int, int]) -> int | Alias | Number:
        if isinstance(result, int | torch.SymInt):
            return Number(self.expression(result))
        if not isinstance(result, Tensor):
            raise UnsupportedError(f"it returns a {type(result).__name__}")
        if result is base:
            return places[id(base)]
        # The caller may write to it, and must then see the change in all that shares its memory.
        offset = self.expression(result.storage_offset() - base.storage_offset())
        shape, strides = self.expressions(result.shape), self.expressions(result.stride())
        return Alias(places[id(base)], shape, strides, offset)

    def can_freeze(self, place: int) -> bool:
        fixed = all(isinstance(size, int) for size in self.inputs[place].shape)
        return fixed and (is_weight(self.examples[place]) or place >= len(self.arguments))

    def device(self, places: Iterable[int], owners: Sequence[Tensor]) -> torch.device:
        tensors = [*(self.examples[place] for place in places), *owners]
        devices = {each.device for each in tensors if isinstance(each, Tensor)}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise UnsupportedError(f"its tensors are on more than one device: {names}")
        device = devices.pop() if devices else torch.device("cpu")
        if device.type not in ("cpu", "cuda"):
            raise UnsupportedError(f"graphopt does not run on the device '{device}'")
        return device


def translate(module: GraphModule, examples: Sequence[object]) -> Program:
    """Fails with UnsupportedError, or with whatever PyTorch raises while it is traced."""
    if not all(_is_plain(each) for each in examples if isinstance(each, Tensor)):
        raise UnsupportedError("it takes a tensor that is sparse, nested or of a subclass")
    traced = trace(module, examples)
    translation = _Translation(traced, examples)
    translation.take_arguments()
    writes = translation.run(traced.owners)
    captured: list[Any] = translation.examples[len(examples) :]
    bases = [*traced.arguments, *captured, *traced.owners]
    places = {id(base): place for place, base in enumerate(bases)}
    results = [translation.result(*each, places) for each in traced.results]
    nodes, needed = translation.graph.needed_by([port.name for port in translation.outputs])
    inputs = {place: port for place, port in translation.inputs.items() if port.name in needed}
    for port in (*inputs.values(), *translation.outputs):
        dtype_number(port.dtype)
    weights = [i for i in inputs if i not in writes and translation.can_freeze(i)]
    floats = [dtype for dtype in translation.dtypes if dtype.is_floating_point]
    return Program(
        device=translation.device((inputs.keys() - weights) | writes.keys(), traced.owners),
        nodes=nodes,
        constants={k: v for k, v in translation.graph.constants.items() if k in needed},
        captured=tuple(captured),
        inputs=inputs,
        weights=weights,
        symbols=translation.symbols,
        outputs=translation.outputs,
        results=results,
        writes=writes,
        coarsest_epsilon=max((torch.finfo(dtype).eps for dtype in floats), default=0.0),
        float32_products=sorted(translation.graph.float32_products),
    )
