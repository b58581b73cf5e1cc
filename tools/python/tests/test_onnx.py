"""The newest release of ONNX, from its own package: its node tests, and its operators' schemas."""

import dataclasses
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
from onnx.reference import ReferenceEvaluator

import graphopt

TYPES = {
    getattr(TensorProto, name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT "
    "DOUBLE".split()
}
# These lists must be exact, so what comes to work has to be taken off them.
MISSING_OPERATORS = set(
    "ImageDecoder RegexFullMatch StringConcat StringNormalizer StringSplit".split()
)
REFUSED_TESTS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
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
def all_cases() -> list[Case]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some overflow on purpose.
        return load_model_tests(kind="node")


@pytest.fixture(scope="module")
def cases(all_cases: list[Case]) -> list[Case]:
    return [case for case in all_cases if in_scope(case)]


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


TINY = set(range(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT6E3M2 + 1))


def with_tiny_types_inside(case: Case, raw: bool) -> Case:
    """Inputs of those types become weights, and outputs are cast to float32."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    given, wanted = ([array(each) for each in values] for values in case.data_sets[0])
    for i, value in reversed(list(enumerate(graph.input))):
        if (dtype := value.type.tensor_type.elem_type) in TINY:
            data = given.pop(i)
            graph.initializer.append(
                numpy_helper.from_array(data, value.name)
                if raw
                else helper.make_tensor(value.name, dtype, data.shape, data.astype(np.float32))
            )
            del graph.input[i]
    for i, value in enumerate(graph.output):
        if value.type.tensor_type.elem_type in TINY:
            graph.node.append(
                helper.make_node("Cast", [value.name], [f"wide{i}"], to=TensorProto.FLOAT)
            )
            value.name, value.type.tensor_type.elem_type = f"wide{i}", TensorProto.FLOAT
            wanted[i] = wanted[i].astype(np.float32)
    return dataclasses.replace(case, model=model, data_sets=[(given, wanted)])


@pytest.mark.parametrize("raw", [True, False])
def test_tiny_types_work_inside_a_model(all_cases: list[Case], raw: bool) -> None:
    got, want = {}, {}
    for case in all_cases:
        ins, outs = (
            {each.type.tensor_type.elem_type for each in values}
            for values in (case.model.graph.input, case.model.graph.output)
        )
        if (ins | outs) & TINY:
            inside = with_tiny_types_inside(case, raw)
            got[case.name] = outcome(inside, inside.model)
            want[case.name] = "refused" if TensorProto.FLOAT8E8M0 in outs else "right"
    assert len(got) > 100
    assert got == want


BLOCKS = (
    "q1_0:128:18 q2_0:64:18 q4_0:32:18 q4_1:32:20 q5_0:32:22 q5_1:32:24 q8_0:32:34 q8_1:32:36 "
    "q2_k:256:84 q3_k:256:110 q4_k:256:144 q5_k:256:176 q6_k:256:210 q8_k:256:292 iq4_nl:32:18 "
    "iq4_xs:256:136 tq1_0:256:54 tq2_0:256:66 mxfp4:32:17 nvfp4:64:36"
).split()


def both_answers(op: str, x: NDArray[Any], *more: NDArray[Any], **attributes: Any) -> Any:
    """graphopt's answer and that of ONNX's reference."""
    feeds = {f"x{i}": each for i, each in enumerate((x, *more))}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in feeds.items()
    ]
    node = helper.make_node(op, list(feeds), ["y"], **attributes)
    model = helper.make_model(
        helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name="y")])
    )
    with np.errstate(all="ignore"):
        want = ReferenceEvaluator(model).run(None, feeds)[0]
    return graphopt.Session(model.SerializeToString(), threads=1).run(list(feeds.values()))[0], want


@pytest.mark.parametrize("block", BLOCKS)
def test_any_bytes_decode_as_in_the_reference(block: str) -> None:
    name, count, size = block.split(":")
    x = np.random.default_rng(1).integers(0, 256, 60 * int(size), np.uint8)
    got, want = both_answers(
        "DequantizePacked", x, format=f"gguf:{name}", shape=[20, 3 * int(count)]
    )
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("words", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    ("radix", "size"),
    [(2, 1), (2, 62), (3, 39), (5, 3), (7, 11), (128, 1), (256, 1), (256, 4), (256, 7)],
)
def test_codes_pack_as_in_the_reference(words: int, radix: int, size: int) -> None:
    x = np.random.default_rng(1).integers(0, radix, (2, 131, 3), np.uint8)
    how = {"axis": 1, "radix": radix, "group_size": size}
    got, want = both_answers("Pack", x, output_type=words, **how)
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(both_answers("Unpack", got, np.array(131), **how)[0], x)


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
