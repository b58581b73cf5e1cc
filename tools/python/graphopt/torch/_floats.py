"""A Python float that changes between calls, such as a temperature or the weight of a loss.

Dynamo passes it as a tensor and reads it back with item(). As a number it would be a constant, and
each new value would compile again. So arithmetic is made to read the tensor itself.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from graphopt.torch._graph import widened

_NAMES = ("add", "sub", "mul", "div")
_ARITHMETIC = {operator.add, operator.sub, operator.mul, operator.truediv}
_ON_NUMBERS: dict[Any, Any] = {each: each for each in (*_ARITHMETIC, operator.neg, operator.pow)}
_ON_NUMBERS[torch._sym_sqrt] = torch.sqrt  # type: ignore[attr-defined]
_ON_TENSORS = {*_ARITHMETIC, operator.iadd, operator.isub, operator.imul, operator.itruediv}
_ON_TENSORS |= {getattr(torch, name) for name in _NAMES}
_METHODS = {name + suffix for name in _NAMES for suffix in ("", "_")}


def _example(operand: Any) -> Any:
    return operand.meta.get("example_value") if isinstance(operand, Node) else operand


def _is_passed_float(node: Node) -> bool:
    if node.target != "item" or not isinstance(_example(node), torch.SymFloat):
        return False
    source = node.all_input_nodes[0]
    return source.op == "placeholder" and _example(source).dtype == torch.float64


def _working_type(node: Node) -> torch.dtype | None:
    """In which a tensor with no axes can stand for a number here, and leave the result's type."""
    result = _example(node)
    if node.target not in (_METHODS if node.op == "call_method" else _ON_TENSORS) or node.kwargs:
        return None
    if not (isinstance(result, Tensor) and result.is_cpu and result.is_floating_point()):
        return None
    wide = widened(result.dtype)
    given = [each.dtype for each in map(_example, node.args) if isinstance(each, Tensor)]
    return wide if wide == result.dtype or (result.ndim and given == [result.dtype]) else None


def feed_floats(module: GraphModule) -> None:
    if not torch._dynamo.config.assume_static_by_default:
        return  # With dynamic=True every float comes this way, even an epsilon that kernels fold.
    graph = module.graph
    tensors = {node: node.all_input_nodes[0] for node in graph.nodes if _is_passed_float(node)}
    made = list(tensors)
    for node in list(graph.nodes):
        floats = [each for each in node.all_input_nodes if each in tensors]
        with graph.inserting_before(node):
            if floats and (dtype := _working_type(node)):
                for each in floats:
                    node.replace_input_with(each, graph.call_method("to", (tensors[each], dtype)))
            elif floats and node.target in _ON_NUMBERS and floats == node.all_input_nodes:
                operands = torch.fx.node.map_arg(node.args, tensors.__getitem__)
                tensors[node] = graph.call_function(_ON_NUMBERS[node.target], operands)
                made += [tensors[node], node]
    for node in reversed(made):
        if not node.users:
            graph.erase_node(node)
    if made:
        module.recompile()
