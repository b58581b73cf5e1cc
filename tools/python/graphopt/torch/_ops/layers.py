"""Products of matrices. They are taken whole, before PyTorch splits them up."""

from graphopt._errors import UnsupportedError
from graphopt.torch._graph import Graph, Scalar, Shaped, Type, Value
from graphopt.torch._ops.elementwise import scaled
from graphopt.torch._ops.shape import transpose
from graphopt.torch._ops.table import translates


def _product(a: Value, b: Value) -> Value:
    """Eager refuses two types, and PyTorch's shape functions let them by."""
    if a.dtype != b.dtype:
        raise UnsupportedError(f"it multiplies matrices of {a.dtype} and {b.dtype}")
    return a @ b


@translates("linear")
def linear(g: Graph, out: Type, x: Shaped, weight: Shaped, bias: Shaped | None) -> Value:
    product = _product(x, transpose(g, out, weight))
    return product + bias if bias else product


@translates("matmul")
def matmul(g: Graph, out: Type, x: Shaped, other: Shaped) -> Value:
    return _product(x, other)


@translates("mm bmm")
def mm(g: Graph, out: Type, x: Shaped, mat2: Shaped) -> Value:
    return _product(x, mat2)


@translates("addmm")
def addmm(
    g: Graph, out: Type, x: Shaped, mat1: Shaped, mat2: Shaped, beta: Scalar, alpha: Scalar
) -> Value:
    product = scaled(_product(mat1, mat2), alpha)
    return product if beta == 0 else product + scaled(x, beta)  # At 0, a NaN in x is ignored.


@translates("baddbmm")
def baddbmm(
    g: Graph, out: Type, x: Shaped, batch1: Shaped, batch2: Shaped, beta: Scalar, alpha: Scalar
) -> Value:
    return addmm(g, out, x, batch1, batch2, beta, alpha)
