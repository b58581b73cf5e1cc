"""The newest release of ONNX, from its own package: its node tests, and its operators' schemas."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.typing import NDArray
from onnx import TensorProto, defs, helper, numpy_helper
from onnx.backend.test.case.test_case import TestCase as Case
from onnx.backend.test.loader import load_model_tests

import graphopt

TYPES = {
    getattr(TensorProto, name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT "
    "DOUBLE".split()
}
# These lists must be exact, so what comes to work has to be taken off them.
MISSING_OPERATORS = set(
    "CausalConvWithState DequantizePacked Expm1 GeGLU GroupedMatMul ImageDecoder LinearAttention "
    "Log1p LogCumSumExp MaxRoiPool Pack RegexFullMatch StringConcat StringNormalizer StringSplit "
    "SwiGLU TfIdfVectorizer Unpack".split()
)
REFUSED_TESTS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_maxunpool_export_4d",
}
RANDOM_TESTS = ("test_bernoulli", "test_training_dropout")


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def in_scope(case: Case) -> bool:
    graph = case.model.graph
    return (
        not case.name.startswith(RANDOM_TESTS)
        and not any(node.domain or node.op_type in MISSING_OPERATORS for node in nodes_of(graph))
        and all(each.type.tensor_type.elem_type in TYPES for each in (*graph.input, *graph.output))
    )


@pytest.fixture(scope="module")
def cases() -> list[Case]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some overflow on purpose.
        return [case for case in load_model_tests(kind="node") if in_scope(case)]


def array(value: Any) -> NDArray[Any]:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def agree(got: NDArray[Any], want: NDArray[Any]) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    # The stored halves are rounded after each step, and a sum near 0 has the error of its terms.
    relative = {"float16": 1e-2, "bfloat16": 2**-5}.get(want.dtype.name, 1e-3)
    got, want = got.astype(np.float64), want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.allclose(got, want, relative, largest * relative / 100, equal_nan=True)


def outcome(case: Case, model: onnx.ModelProto) -> str:
    try:
        session = graphopt.Session(model.SerializeToString(), threads=1)
        for given, wanted in case.data_sets:
            got = session.run([array(each) for each in given])
            if not all(agree(a, array(b)) for a, b in zip(got, wanted, strict=True)):
                return "wrong"
    except graphopt.UnsupportedError:
        return "refused"
    except graphopt.Error as error:
        return str(error)
    return "right"


def surprises(runs: Iterator[tuple[Case, onnx.ModelProto]]) -> dict[str, str]:
    outcomes = {case.name: outcome(case, model) for case, model in runs}
    assert len(outcomes) > 500
    return {
        name: found
        for name, found in outcomes.items()
        if found != ("refused" if name in REFUSED_TESTS else "right")
    }


def test_node_tests_give_their_answers(cases: list[Case]) -> None:
    assert surprises((case, case.model) for case in cases) == {}


def with_defaults(cases: list[Case]) -> Iterator[tuple[Case, onnx.ModelProto]]:
    for case in cases:
        if len(case.model.graph.node) > 1:
            continue
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        node = model.graph.node[0]
        schema = defs.get_schema(node.op_type, model.opset_import[0].version)
        given = {each.name for each in node.attribute}
        absent = [each for name, each in schema.attributes.items() if name not in given]
        node.attribute.extend(each.default_value for each in absent if each.default_value.type)
        if len(node.attribute) > len(given):
            yield case, model


def test_defaults_may_be_written_out(cases: list[Case]) -> None:
    """Exporters do so, and ONNX Runtime does before it offers a node to the plug-in."""
    assert surprises(with_defaults(cases)) == {}


def admit(op: str, opset: int, attributes: set[str]) -> None:
    """Opening a session looks at names alone, so the node needs no inputs and no true values."""
    node = helper.make_node(op, [], ["y"], **dict.fromkeys(attributes, 0))
    graph = helper.make_graph([node], "one", [], [onnx.ValueInfoProto(name="y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    graphopt.Session(model.SerializeToString(), threads=1)


def test_each_operator_has_the_attributes_of_its_opset() -> None:
    history: dict[str, dict[int, set[str]]] = defaultdict(dict)
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            history[schema.name][schema.since_version] = set(schema.attributes)
    for op in MISSING_OPERATORS:
        with pytest.raises(graphopt.UnsupportedError, match=f"the operator '{op}'"):
            admit(op, max(history.pop(op)), set())
    for op, versions in history.items():
        ever = set().union(*versions.values()) - {"consumed_inputs"} | {"unheard_of"}
        firsts = sorted(versions)
        for first, end in zip(firsts, [*firsts[1:], defs.onnx_opset_version() + 1], strict=True):
            for opset in {first, end - 1}:
                admit(op, opset, versions[first])
                for stray in ever - versions[first]:
                    with pytest.raises(graphopt.InvalidError, match=f"no attribute '{stray}'"):
                        admit(op, opset, {stray})


def test_the_next_opset_is_refused() -> None:
    with pytest.raises(graphopt.UnsupportedError, match="the newest that graphopt knows"):
        admit("Relu", defs.onnx_opset_version() + 1, set())
