"""From Dynamo's graph, through AOTAutograd, to one of ATen operators that write to nothing.

Functionalisation keeps values, but not eager's strides or its sharing of memory. So the graph is
first run as it stands, on fake tensors, to find those. AOTAutograd is then asked for one tensor
for each memory that the results lie in.
"""

import operator
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import networkx
import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.symbolic_convert import TensorifyState
from torch._dynamo.utils import counters
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.autograd_function import autograd_function_apply
from torch._guards import CompileContext, detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.amp.autocast_mode import _exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.symbol import SymT, symbol_is_type

from graphopt._errors import UnsupportedError
from graphopt.torch._checkpoint import checkpoints_in_line
from graphopt.torch._early import EarlyExpander
from graphopt.torch._expand import MissingOperator, expanding
from graphopt.torch._graph import hint, real
from graphopt.torch._joint import RESHAPES_INPUT, Joint, is_written
from graphopt.torch._partition import ancestors

SHARED_WRITE = "it writes to an input whose memory another input shares"
_DETACHES = ("detach", torch.detach, torch._C._autograd._get_data_attr)  # type: ignore[attr-defined]


@dataclass
class Trace:
    """Its tensors are fake, and are laid out as eager's would be."""

    module: GraphModule
    arguments: list[Any]
    owners: list[Tensor]  # Each has a new memory to itself, and spans all the results in that.
    sources: list[Node]  # Of those, in Dynamo's graph.
    # Each, with the argument or the owner that it lies in, and whether autograd follows it.
    results: list[tuple[Any, Any, bool]]
    announced: set[int]  # The arguments that an operator says that it writes to.
    ends: list[Node] = field(default_factory=list)  # The values of `owners`...
    written: dict[int, Node] = field(default_factory=dict)  # ...and of arguments that change.
    # For training: what comes back for each of those, counting through both; and what follows.
    tangents: dict[int, Node] = field(default_factory=dict)
    gradients: dict[int, Node] = field(default_factory=dict)


def _memories(value: object) -> set[int]:
    parts = value if isinstance(value, tuple | list) else [value]
    return {each.untyped_storage()._cdata for each in parts if isinstance(each, Tensor)}


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter, FakeTensor)  # Fake, where DDP splits a graph.
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_neg())
    )


def _repeats(tensor: Tensor) -> bool:
    """A write to it, or the gradient of as_strided, would be spread over the repeats."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(hint(size) > 1 and not hint(stride) for size, stride in axes)


def _is_tracked(tensor: object) -> bool:
    if not isinstance(tensor, Tensor) or not tensor.requires_grad:
        return False
    # Even with gradients off, a view of a parameter says that it requires them.
    return tensor.grad_fn is not None or tensor._base is None


def lift_tensors(module: GraphModule) -> tuple[GraphModule, list[Tensor]]:
    """Makes last arguments of the tensors that Dynamo's graph holds itself, as an optimiser's does.
    Tracing would write to them."""
    attributes = module.graph.find_nodes(op="get_attr")
    found = {node: operator.attrgetter(node.target)(module) for node in attributes}
    tensors = {node: each for node, each in found.items() if isinstance(each, Tensor)}
    if not tensors:
        return module, []
    graph, held = torch.fx.Graph(), dict[Tensor, Node]()
    copies = {node: graph.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}
    for node, tensor in tensors.items():
        if tensor not in held:
            held[tensor] = graph.placeholder(f"held_{len(held)}")
            held[tensor].meta = dict(node.meta)
        copies[node] = held[tensor]
    graph.output(graph.graph_copy(module.graph, copies))
    return GraphModule(module, graph), list(held)


def needs_gradients(module: GraphModule) -> bool:
    """Dynamo has run the graph on its examples, so one that it wrote to shows that."""
    arguments = [each.meta["example_value"] for each in module.graph.find_nodes(op="placeholder")]
    results = (
        each.meta.get("example_value") for each in module.graph.output_node().all_input_nodes
    )
    written = (getattr(each, "grad_fn", None) for each in arguments)
    return any(map(_is_tracked, results)) or (torch.is_grad_enabled() and any(written))


def _global_state() -> tuple[object, ...]:
    autocast = [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")]
    return (torch.is_grad_enabled(), *autocast)


@contextmanager
def _taking_real_tensors(mode: FakeTensorMode) -> Iterator[None]:
    """A graph may hold some itself."""
    allowed, mode.allow_non_fake_inputs = mode.allow_non_fake_inputs, True
    try:
        yield
    finally:
        mode.allow_non_fake_inputs = allowed


def _run(
    module: GraphModule,
    arguments: Sequence[Any],
    known: dict[Node, Any],
    autograd: bool = False,
    written: list[Any] | None = None,
) -> dict[Node, Any]:
    """The value of each node, in order."""
    interpreter = Interpreter(module, garbage_collect_values=False)
    interpreter.extra_traceback = False
    # Inference mode changes no value, and AOTAutograd cannot follow a view across its edge.
    skipped = (_enter_inference_mode, _exit_inference_mode)
    values = known | {node: None for node in module.graph.nodes if node.target in skipped}
    torch.clear_autocast_cache()  # It would hand back the casts of another run.
    before = _global_state()
    with (
        torch.set_grad_enabled(torch.is_grad_enabled()),
        checkpoints_in_line(),
        EarlyExpander(),
        expanding(autograd, written),
    ):  # Undoes its changes.
        try:
            interpreter.run(*arguments, initial_env=values, enable_io_processing=False)
        finally:
            for node in module.graph.find_nodes(op="call_function", target=_exit_autocast):
                if node not in values and node.args[0] in values:
                    _exit_autocast(values[node.args[0]])
        if _global_state() != before:
            raise UnsupportedError("it leaves gradients or autocast switched on or off")
    return values


def _root(values: dict[Node, Any], node: Node) -> Node:
    """The first tensor in the chain of views that leads to a node."""
    memory, root = _memories(values[node]), node
    is_tracked = _is_tracked(node.meta.get("example_value"))
    while parents := [each for each in node.all_input_nodes if memory & _memories(values[each])]:
        if node.target is autograd_function_apply:
            raise UnsupportedError("it returns a view that has a backward function of its own")
        if is_tracked and node.target in _DETACHES:
            raise UnsupportedError("it returns a detached view that has gained a gradient")
        node = parents[0]
        root = node if isinstance(values[node], Tensor) else root
    return root


def _bases(values: dict[Node, Any], returned: Sequence[Node]) -> dict[Node, Node]:
    """A result that is alone in a new memory is its own base. Any other has its root."""
    sharers: dict[int, list[Node]] = {}
    for node in returned:
        for memory in _memories(values[node]):
            sharers.setdefault(memory, []).append(node)
    given = _memories([value for node, value in values.items() if node.op == "placeholder"])
    bases = {}
    for nodes in sharers.values():
        if len(nodes) == 1 and not _memories(values[nodes[0]]) & given:
            bases[nodes[0]] = nodes[0]
            continue
        roots = {node: _root(values, node) for node in nodes}
        if roots[nodes[0]].op == "placeholder":
            bases.update(roots)
        elif len({id(values[root]) for root in roots.values()}) > 1:
            raise UnsupportedError("it returns results of one operator that share memory")
        else:
            bases.update(dict.fromkeys(nodes, roots[nodes[0]]))
    return bases


def _fix_floats(values: dict[Node, Any], mode: FakeTensorMode) -> dict[Node, float]:
    """A float that is read out of a tensor becomes a constant, and a new value compiles again."""
    for symbol in mode.shape_env.var_to_range if mode.shape_env else ():
        if symbol_is_type(symbol, SymT.FLOAT):
            TensorifyState.specialize(str(symbol))  # Or AOTAutograd has Dynamo start again.
    return {node: real(x) for node, x in values.items() if isinstance(x, torch.SymFloat)}


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.forward = function


def _functionalised(function: Callable[..., Sequence[Tensor]], examples: Any) -> GraphModule:
    """Only the graph is kept. The wrappers that AOTAutograd would run it in cost time at each
    call, and leave results that share memory to the backend in any case."""
    graphs: list[GraphModule] = []

    def keep(graph: GraphModule, _: object) -> GraphModule:
        graphs.append(graph)
        return graph

    compiler: Any = keep
    module: Any = _Function(function)
    # DistributedDataParallel would take a higher count to mean that fake tensors may be run.
    count = counters["aot_autograd"]["total"]
    try:
        aot_module_simplified(module, examples, compiler, keep_inference_input_mutations=True)
    finally:
        counters["aot_autograd"]["total"] = count
    return graphs[0]


def _functionalised_if_pure(
    function: Callable[..., Sequence[Tensor]], examples: Any, owners: Sequence[Tensor]
) -> GraphModule | None:
    """Before AOTAutograd records a function it runs it once more, to learn which arguments it
    writes to. Most write to none, so that run gets a stand-in. None if the guess was wrong."""
    written: list[bool] = []

    def guessed(*given: Any) -> Sequence[Tensor]:
        if get_proxy_mode() is None:
            return [torch.empty((), dtype=each.dtype, device=each.device) for each in owners]
        results = function(*given)
        written.extend(is_written(each) for each in given if isinstance(each, Tensor))
        return results

    functional = _functionalised(guessed, examples)
    return None if any(written) else functional


def is_pinned(module: GraphModule) -> bool:
    """Whether Dynamo has seen a size change, and yet has tied this graph to one value of it.
    Such a graph needs no more guards, so it can be traced after Dynamo has finished."""
    compile_id = CompileContext.current_compile_id()
    if compile_id is None or not compile_id.frame_compile_id:  # A function's first graph.
        return False
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    kinds = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    sizes = (size for each in values if isinstance(each, Tensor) for size in each.shape)
    return any(isinstance(size, torch.SymInt) for size in sizes) and not any(
        has_free_symbols(each) for each in values if isinstance(each, kinds)
    )


def _read_forward(traced: Trace) -> None:
    graph = traced.module.graph
    placeholders = graph.find_nodes(op="placeholder")
    if len(graph.output_node().all_input_nodes) > len(traced.owners):
        raise UnsupportedError(RESHAPES_INPUT)
    (returned,) = typing.cast(Any, graph.output_node().args)
    traced.ends = list(returned)
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    new = {node.args[0]: node.args[1] for node in reversed(copies)}
    # The library makes outputs in their order. One can take the place of its argument if those
    # that read the old value come first.
    readers = networkx.DiGraph()
    readers.add_nodes_from(new)
    readers.add_edges_from((old, x) for x in new for old in ancestors([new[x]]) if old in new)
    order = networkx.dfs_postorder_nodes(readers)
    traced.written = {placeholders.index(node): new[node] for node in order}


def trace(module: GraphModule, examples: Sequence[object], training: bool) -> Trace:
    if not all(_is_plain(each) for each in examples if isinstance(each, Tensor)):
        raise UnsupportedError("it takes a tensor that is sparse, nested or of a subclass")
    arguments = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    (output,) = module.graph.find_nodes(op="output")
    promised = {node: node.meta.get("example_value") for node in output.all_input_nodes}
    for node in module.graph.nodes:
        if training and node.op == "call_module":  # Its weights would get no gradients.
            raise UnsupportedError(f"Dynamo has left the module '{node.target}' closed")
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            if node.target is not autograd_function_apply:
                raise MissingOperator(node.target.name())

    fakes = [each for each in arguments if isinstance(each, FakeTensor)]
    mode = fakes[0].fake_mode if fakes else FakeTensorMode()
    written: list[Any] = []
    with enable_python_dispatcher(), mode, _taking_real_tensors(mode):
        values = _run(module, arguments, {}, written=written)
    for node, tensor in promised.items():
        if isinstance(tensor, Tensor) and tensor.dtype != values[node].dtype:
            raise UnsupportedError(f"graphopt would not give '{node.name}' in {tensor.dtype}")
    if any(isinstance(each, Tensor) and _repeats(each) for each in written):
        raise UnsupportedError("it writes to an expanded tensor")
    bases = _bases(values, output.all_input_nodes)
    owners = [node for node in dict.fromkeys(bases.values()) if node.op != "placeholder"]
    known, made = _fix_floats(values, mode), [values[node] for node in owners]

    def function(*given: Any) -> list[Tensor]:
        with _taking_real_tensors(detect_fake_mode(given) or mode):
            found = _run(module, given, known, autograd=training)
        return [found[node] for node in owners]

    joint = Joint(function, examples) if training else None
    if joint:
        functional = _functionalised_if_pure(joint, examples, [torch.empty((), device="cpu")])
    else:
        functional = _functionalised_if_pure(function, examples, made)
    functional = functional or _functionalised(function, examples)
    if len(functional.graph.find_nodes(op="placeholder")) != len(arguments):
        raise UnsupportedError(SHARED_WRITE)  # AOTAutograd has merged them.
    results: list[tuple[Any, Any, bool]] = [
        (values.get(x, x), values.get(bases.get(x, x)), _is_tracked(promised.get(x)))
        for x in output.args[0]
    ]
    if any(tracked and x is not base and _repeats(base) for x, base, tracked in results):
        raise UnsupportedError("it returns a view of an expanded tensor that needs a gradient")
    memories = _memories(written)
    announced = {i for i, each in enumerate(arguments) if _memories(each) & memories}
    traced = Trace(functional, arguments, made, owners, results, announced)
    if joint:
        traced.ends, traced.written, traced.tangents, traced.gradients = joint.read(functional)
    else:
        _read_forward(traced)
    return traced
