"""What the forward pass of a joint graph saves for the backward pass, and in which layout.

Views and maps are computed again, inside the kernels that read them; anything else is computed
once. Among the sets of values that allow this, a minimum cut finds the one with the fewest bytes.
"""

import math
import operator
from collections.abc import Collection, Iterable, Sequence

import networkx
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node

from graphopt.torch._checkpoint import regions
from graphopt.torch._expand import ORIGINALS
from graphopt.torch._graph import hint
from graphopt.torch._ops.window_gradients import KEPT

_VIEWS = {"_unsafe_view", "clone", "lift_fresh_copy", "stand_in"}
_MAPS = set(
    "_to_copy arange copy empty empty_like empty_strided fill full full_like masked_fill new_empty "
    "new_full new_ones new_zeros noise ones ones_like scalar_tensor zeros zeros_like".split()
)
_KEEP_AXES = {"cat", "constant_pad_nd", "pad", "slice", "expand", "kept", "alias", "detach"}


def ancestors(ends: Iterable[Node], leaves: Collection[Node] = ()) -> set[Node]:
    """With `ends` themselves, and nothing from behind `leaves` or behind a size."""
    found, waiting = set(), list(ends)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting += [] if node in leaves else _operands(node)
    return found


def _name(node: Node) -> str:
    if not isinstance(node.target, OpOverload):
        return ""
    return str(ORIGINALS.get(node.target, node.target)._schema.name.partition("::")[2])


def _operands(node: Node) -> list[Node]:
    """Those whose values it reads."""
    if _name(node).endswith("_like") or _name(node).startswith("new_"):
        return []
    operands = node.all_input_nodes
    if _name(node) in ("copy", "fill") and node.args[0] is not node.args[1]:
        operands = operands[1:]
    return [each for each in operands if isinstance(each.meta.get("val"), Tensor | tuple | list)]


def _is_view(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and (node.target.is_view or _name(node) in _VIEWS)


def _is_map(node: Node) -> bool:
    tags = node.target.tags if isinstance(node.target, OpOverload) else ()
    return torch.Tag.pointwise in tags or _name(node) in _MAPS


def _is_cheap(node: Node) -> bool:
    return _is_view(node) or _is_map(node)


def _is_product(node: Node) -> bool:
    return any(word in _name(node) for word in ("conv", "mm", "matmul", "attention"))


def _count(node: Node) -> int:
    value = node.meta["val"]
    return math.prod(map(hint, value.shape)) if isinstance(value, Tensor) else 0


def _is_stored(node: Node, forward: Collection[Node]) -> bool:
    """Whether the forward pass would write it to memory in any case."""
    if _is_view(node):
        return False
    readers = [each for each in node.users if each in forward]
    for reader in readers:
        readers += [each for each in reader.users if each in forward and _is_view(reader)]
    return not _is_map(node) or not all(map(_is_cheap, readers))


def _residuals(forward: Sequence[Node], given: Collection[Node]) -> set[Node]:
    """Maps that join a value from before a product. To compute one again would need all those
    before it, and all at once."""
    products, fixed, found = 0, set(given), set()
    born: dict[Node, int] = {}
    for node in forward:
        products += _is_product(node)
        operands = _operands(node)
        born[node] = born[operands[0]] if operands and _is_view(node) else products
        if _is_view(node) and fixed.issuperset(operands):
            fixed.add(node)
        large = [each for each in operands if each not in fixed and _count(each) == _count(node)]
        if _is_map(node) and any(born[each] < products for each in large):
            found.add(node)
    return found


def _is_read(node: Node, forward: Collection[Node], backward: Collection[Node]) -> bool:
    """By the backward pass itself, as autograd wrote it."""
    for user in node.users:
        is_same = _is_view(user) and _name(user) != "clone"
        if user in backward and node in _operands(user):
            if user not in forward or (is_same and _is_read(user, forward, backward)):
                return True
    return False


def saved_values(
    nodes: Sequence[Node],
    given: Collection[Node],
    fleeting: Collection[Node],
    tangents: Collection[Node],
    results: Sequence[Node],
    gradients: Iterable[Node],
) -> list[Node]:
    """`given` are there for both passes, and cost nothing. But the caller may write to those that
    are `fleeting` between the passes, unless eager would read them too."""
    leaves = {*given, *tangents}
    backward = ancestors(gradients, leaves)
    forward = ancestors(results, leaves)
    inner, once = regions(forward, results)
    kept = [ancestors([node], forward) for node in backward if node.target is KEPT]
    forward = forward.union(*(ancestors(each, leaves) for each in kept if inner.isdisjoint(each)))
    once |= _residuals([node for node in nodes if node in forward], given)
    forward -= inner
    forward |= {x for x in backward if x.target is operator.getitem and x.args[0] in forward}
    gone = {node for node in fleeting if not _is_read(node, forward, backward)}
    once |= gone | {x for x in forward if not _is_cheap(x) and x.target is not operator.getitem}

    # A value's edge leads from where it is made to where it is read. One with no capacity holds.
    flow = networkx.DiGraph()
    flow.add_nodes_from(["forward", "backward"])
    candidates = [node for node in nodes if node in forward and node in backward]
    for node in candidates:
        if node in given and node not in gone:
            continue
        made, read, value = (node.name, 0), (node.name, 1), node.meta["val"]
        if isinstance(value, Tensor) and node not in gone:
            size_bytes = max(_count(node) * value.element_size(), 1)
            flow.add_edge(made, read, capacity=size_bytes * (2 - _is_stored(node, forward)))
        else:
            flow.add_edge(made, read)
        if node in once:
            flow.add_edge("forward", made)
        for user in node.users:
            if user in backward and node in _operands(user):
                flow.add_edge(read, (user.name, 0) if user in forward else "backward")
    for node in forward.intersection(gradients).difference(given):
        flow.add_edge((node.name, 1), "backward")
    _, (before, after) = networkx.minimum_cut(flow, "forward", "backward")
    return [node for node in candidates if (node.name, 0) in before and (node.name, 1) in after]


def feature_maps(nodes: Iterable[Node]) -> set[Node]:
    """The values that are joined to a convolution or a pool by work that keeps their axes. The
    library will want their channels last."""
    joined, windows = networkx.utils.UnionFind(), []
    for node in nodes:
        name = _name(node)
        is_window = "conv" in name or "pool" in name or "upsample" in name
        windows += [node] * is_window
        if is_window or _is_map(node) or name in _KEEP_AXES or node.target is operator.getitem:
            operands = _operands(node)[: 1 if is_window else None]
            joined.union(node, *(each for each in operands if _rank(each) == _rank(node)))
    roots = {joined[node] for node in windows}
    return {node for node in joined if joined[node] in roots and _rank(node) > 2}


def _rank(node: Node) -> int:
    value = node.meta["val"]
    return int((value if isinstance(value, Tensor) else value[0]).ndim)
