"""Reading a model, and building one node by node."""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from graphopt._errors import UsageError
from graphopt._library import (
    BORROW,
    HOST,
    CAttribute,
    CNode,
    Handle,
    Host,
    Tensor,
    c,
    c_strings,
    c_tensor,
    encode,
)

Path = str | os.PathLike[str]
Source = Path | bytes | bytearray | memoryview
Attribute = int | float | str | Sequence[int]

_INPUT, _OUTPUT = 0, 1
_FLOAT, _INT, _STRING, _INTS = 1, 2, 3, 7


def c_path(path: Path) -> bytes:
    return encode(os.fsdecode(path))


def read_model(source: Source) -> Handle:
    if isinstance(source, str | os.PathLike):
        return Handle("model", c.graphopt_model_load, HOST, c_path(source))
    if not isinstance(source, bytes | bytearray | memoryview):
        raise UsageError(f"a model is a path or the bytes of a file, not {type(source).__name__}")
    data = bytes(source)  # A copy only of what could change.
    return Handle("model", c.graphopt_model_parse, HOST, data, len(data), BORROW, borrows=data)


class Node(NamedTuple):
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Attribute]


def _c_attribute(name: str, value: Attribute) -> CAttribute:
    values: object
    if isinstance(value, str):
        kind, count, values = _STRING, 1, c_strings([value])
    elif isinstance(value, float):
        kind, count, values = _FLOAT, 1, (ctypes.c_float * 1)(value)
    elif isinstance(value, int):
        kind, count, values = _INT, 1, (ctypes.c_int64 * 1)(value)
    else:
        kind, count, values = _INTS, len(value), (ctypes.c_int64 * len(value))(*value)
    return CAttribute(encode(name), kind, count, ctypes.cast(values, ctypes.c_void_p))


def _c_node(node: Node) -> CNode:
    attributes = [_c_attribute(*each) for each in node.attributes.items()]
    return CNode(
        op=encode(node.op),
        name=encode(node.outputs[0]),
        inputs=c_strings(node.inputs),
        n_inputs=len(node.inputs),
        outputs=c_strings(node.outputs),
        n_outputs=len(node.outputs),
        attributes=(CAttribute * len(attributes))(*attributes),
        n_attributes=len(attributes),
    )


def build_model(
    host: Host,
    opset: int,
    nodes: Iterable[Node],
    inputs: Iterable[Tensor],
    outputs: Iterable[Tensor],
    weights: Iterable[Tensor],
    owner: object,
) -> Handle:
    """The weights are not copied: `owner` holds their memory, and lasts as long as the model."""
    model = Handle("model", c.graphopt_model_new, host, opset, borrows=owner)
    for role, tensors in ((_INPUT, inputs), (_OUTPUT, outputs)):
        for tensor in tensors:
            c.graphopt_model_declare(model, role, c_tensor(tensor), None)
    for weight in weights:
        c.graphopt_model_add_weight(model, c_tensor(weight), BORROW)
    for node in nodes:
        c.graphopt_model_add_node(model, _c_node(node))
    return model
