"""The backend for `torch.compile(model, backend="graphopt")`."""

import copy
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from graphopt.torch._checkpoint import take_checkpoints
from graphopt.torch._compiled import CompiledGraph, Settings
from graphopt.torch._floats import feed_floats
from graphopt.torch._inference import InferenceGraph
from graphopt.torch._report import Report, Row
from graphopt.torch._trace import lift_tensors, needs_gradients
from graphopt.torch._training import TrainingGraph

__all__ = ["Report", "Row", "backend", "refresh", "report"]

_graphs: weakref.WeakValueDictionary[int, CompiledGraph] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def backend(
    module: GraphModule,
    examples: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Sequence[Any]]:
    """The options are the library's, and three more.

    strict=True   a graph that graphopt cannot take, or gets wrong, is an error
    check=False   no comparison with eager PyTorch on first use
    save=FOLDER   each graph is written there as ONNX, with its weights
    """
    library = dict(options or {})
    if mode and mode.startswith("max-autotune"):
        library.setdefault("tune", True)
    strict, check = bool(library.pop("strict", False)), bool(library.pop("check", True))
    folder = library.pop("save", None)
    settings = Settings(strict, check, None if folder is None else Path(str(folder)), library)
    # Dynamo makes this graph's guards next. By default they pass over a module's tensors, and so
    # miss `model.half()` and any other new `p.data` of another type, shape or strides.
    torch._dynamo.config.skip_tensor_guards_with_matching_dict_tags = False
    take_checkpoints(module)
    feed_floats(module)
    module, held = lift_tensors(module)
    kind = TrainingGraph if needs_gradients(module) else InferenceGraph
    graph = kind(next(_numbers), module, [*examples, *held], settings)
    _graphs[graph.number] = graph
    return (lambda *arguments: graph(*arguments, *held)) if held else graph


def report() -> Report:
    """A row for each graph that Dynamo holds, and each range of shapes that it has met."""
    graphs = list(_graphs.values())
    return Report(copy.copy(row) for graph in graphs for row in list(graph.rows))


def refresh() -> None:
    """Has every graph read its weights again at its next call."""
    for graph in list(_graphs.values()):
        graph.refresh()
