"""A graph from Dynamo as ONNX nodes, with how to feed them and how to make its results.

It holds no weights: it names the arguments that are weights, so it outlasts any change to them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule

from graphopt._errors import UnsupportedError
from graphopt._model import Node
from graphopt.torch._graph import Graph, Size, Value, dtype_number
from graphopt.torch._ops.index import inverse
from graphopt.torch._trace import Held, Tracer

Expression: TypeAlias = int | sympy.Expr


class Port(NamedTuple):
    """An input or an output. The library sees its axes in `order`, so it is dense there."""

    name: str
    dtype: torch.dtype
    shape: tuple[Expression, ...]
    order: tuple[int, ...]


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
    """Dynamo marks a module's buffers as static. One made in inference mode may be a cache, whose
    writes nothing counts, so it is read at each run."""
    if isinstance(example, torch.nn.Parameter):
        return True
    return hasattr(example, "_dynamo_static_input_type") and not example.is_inference()


def _needs_gradient(tensor: object) -> bool:
    if not isinstance(tensor, Tensor) or not tensor.requires_grad:
        return False
    # Even with gradients off, a view of a parameter says that it requires them.
    return tensor.grad_fn is not None or tensor._base is None


def _global_state() -> tuple[object, ...]:
    autocast = [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")]
    return (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), *autocast)


class _Translation:
    def __init__(self, module: GraphModule, examples: Sequence[object]) -> None:
        self.module = module
        self.graph = Graph()
        self.tracer = Tracer(self.graph)
        placeholders = module.graph.find_nodes(op="placeholder")
        self.arguments = [node.meta["example_value"] for node in placeholders]
        self.examples = list(examples)
        self.inputs: dict[int, Port] = {}
        self.symbols: dict[sympy.Symbol, int] = {}
        self.outputs: list[Port] = []
        self.output_places: dict[Held, int] = {}

    def expression(self, size: Size) -> Expression:
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols <= self.symbols.keys():
            return size.node.expr
        return int(size)

    def port(self, name: str, held: Held) -> Port:
        order = sorted(range(len(held.shape)), key=lambda axis: -_hint(held.strides[axis]))
        # An axis of size 1 may have any stride, and one that is broadcast has none.
        placed = [a for a in order if _hint(held.shape[a]) > 1 and _hint(held.strides[a])]
        moved = dict(zip(sorted(placed), placed, strict=True))
        order = [moved.get(axis, axis) for axis in range(len(order))]
        shape = tuple(map(self.expression, held.shape))
        return Port(name, held.tensor.dtype, shape, tuple(order))

    def take_arguments(self) -> None:
        g = self.graph
        for place, size in enumerate(self.arguments):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self.symbols[size.node.expr] = place
        for place, tensor in enumerate(self.arguments):
            if not isinstance(tensor, Tensor):
                continue
            if not _is_plain(self.examples[place]):  # type: ignore[arg-type]
                raise UnsupportedError("it takes a tensor that is sparse, nested or of a subclass")
            port = self.port(f"input_{place}", Held(tensor, ""))
            given = Value(g, port.name, port.dtype)
            self.inputs[place] = port
            self.tracer.held[id(tensor)] = Held(tensor, given.permute(inverse(port.order)), place)
            for at, axis in enumerate(port.order):
                size = port.shape[axis]
                if size in self.symbols and size not in g.symbols:
                    g.symbols[size] = g.node(
                        "Shape", given, dtype=torch.int64, start=at, end=at + 1
                    )
        for symbol, place in self.symbols.items():
            if symbol not in g.symbols:
                self.inputs[place] = Port(f"input_{place}", torch.int64, (1,), (0,))
                g.symbols[symbol] = Value(g, f"input_{place}", torch.int64)

    def run(self) -> Sequence[object]:
        fakes = [each for each in self.arguments if isinstance(each, FakeTensor)]
        mode = fakes[0].fake_mode if fakes else FakeTensorMode()
        before, allowed = _global_state(), mode.allow_non_fake_inputs
        mode.allow_non_fake_inputs = True
        torch.clear_autocast_cache()  # It would hand back Dynamo's casts, which we have not seen.
        try:
            with (
                torch.set_grad_enabled(torch.is_grad_enabled()),  # Undoes what the graph sets.
                torch._C._AutoDispatchBelowADInplaceOrView(),
                enable_python_dispatcher(),
                mode,
                self.tracer,
            ):
                results: Sequence[object] = self.module.forward(*self.arguments)
                if _global_state() != before:
                    raise UnsupportedError("it leaves gradients or autocast switched on or off")
        finally:
            mode.allow_non_fake_inputs = allowed
        if self.tracer.failure:
            raise self.tracer.failure
        for held in self.tracer.captured:
            held.argument = len(self.examples)
            self.examples.append(held.tensor)
            name = f"captured_{held.argument - len(self.arguments)}"
            self.inputs[held.argument] = Port(
                name, held.tensor.dtype, held.shape, tuple(range(len(held.shape)))
            )
        return results

    def output(self, held: Held) -> int:
        if held not in self.output_places:
            port = self.port("", held)
            value = held.read().permute(port.order).apply("Identity")
            self.output_places[held] = len(self.outputs)
            self.outputs.append(port._replace(name=value.name))
        return self.output_places[held]

    def result(self, result: object, sharers: Counter[Held]) -> int | Alias | Number:
        if isinstance(result, int | torch.SymInt):
            return Number(self.expression(result))
        if not isinstance(result, Tensor):
            raise UnsupportedError(f"it returns a {type(result).__name__}")
        held = self.tracer.find(result)
        root = held.root
        if root.argument is None and sharers[root] == 1:
            return len(self.examples) + self.output(held)
        # The caller may write to it, and must then see the change in all that shares its memory.
        base = len(self.examples) + self.output(root) if root.argument is None else root.argument
        if held is root:
            return base
        shape, strides = (tuple(map(self.expression, each)) for each in (held.shape, held.strides))
        return Alias(base, shape, strides, self.expression(held.offset - root.offset))

    def can_freeze(self, place: int) -> bool:
        fixed = all(isinstance(size, int) for size in self.inputs[place].shape)
        return fixed and (is_weight(self.examples[place]) or place >= len(self.arguments))

    def device(self, inputs: Iterable[int]) -> torch.device:
        tensors = [self.examples[place] for place in inputs]
        tensors += [held.tensor for held in self.output_places]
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
    translation = _Translation(module, examples)
    (output,) = module.graph.find_nodes(op="output")
    promised = [node.meta.get("example_value") for node in output.all_input_nodes]
    written = [each for each in translation.arguments if getattr(each, "grad_fn", None)]
    if any(map(_needs_gradient, promised)) or (torch.is_grad_enabled() and written):
        raise UnsupportedError("it needs gradients; call it under torch.no_grad()")
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            raise UnsupportedError(f"graphopt does not have the operator '{node.target.name()}'")
    translation.take_arguments()
    tracer = translation.tracer
    returned = translation.run()

    distinct = {tracer.find(each) for each in returned if isinstance(each, Tensor)}
    sharers = Counter(held.root for held in distinct)
    results = [translation.result(each, sharers) for each in returned]
    roots = dict.fromkeys(held.root for held in tracer.held.values() if held.root.writes)
    writes = {r.argument: translation.output(r) for r in roots if r.argument is not None}
    nodes, needed = translation.graph.needed_by([port.name for port in translation.outputs])
    inputs = {place: port for place, port in translation.inputs.items() if port.name in needed}
    for port in (*inputs.values(), *translation.outputs):
        dtype_number(port.dtype)
    weights = [i for i in inputs if i not in writes and translation.can_freeze(i)]
    floats = [dtype for dtype in tracer.dtypes if dtype.is_floating_point]
    return Program(
        device=translation.device(inputs.keys() - weights),
        nodes=nodes,
        constants={k: v for k, v in translation.graph.constants.items() if k in needed},
        captured=tuple(held.tensor for held in tracer.captured),
        inputs=inputs,
        weights=weights,
        symbols=translation.symbols,
        outputs=translation.outputs,
        results=results,
        writes=writes,
        coarsest_epsilon=max((torch.finfo(dtype).eps for dtype in floats), default=0.0),
        float32_products=sorted(translation.graph.float32_products),
    )
