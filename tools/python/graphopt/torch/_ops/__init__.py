"""ATen operators in terms of ONNX's, a family to a module. Importing them fills the table."""

from graphopt.torch._ops import elementwise, fused, index, layers, reduce, shape, window
from graphopt.torch._ops.table import EXPANSIONS, binding_of

__all__ = [
    "EXPANSIONS",
    "binding_of",
    "elementwise",
    "fused",
    "index",
    "layers",
    "reduce",
    "shape",
    "window",
]
