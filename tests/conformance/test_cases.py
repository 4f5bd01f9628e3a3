"""ONNX's own cases, and docs/operators.md against what becomes of them."""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import qfuse
from qfuse import backend
from tests.conformance import page
from tests.conformance.cases import HAS_COUNTED_CASES, STORED_CASES, node_cases, pytorch_cases
from tests.dialects.judge import relative_l2

# Each of their cases must pass, if its types are supported.
CORE = re.compile("Conv|ConvTranspose|ConvInteger|QLinear.*|.*Pool|Resize|.*uantizeLinear")


@pytest.fixture(scope="module", params=["node", "pytorch-converted"])
def suite(request):
    if request.param == "pytorch-converted" and not STORED_CASES.exists():
        pytest.skip("libonnx-testdata is not installed")
    return request.param


def cases_of(suite):
    return node_cases() if suite == "node" else pytorch_cases()


def nodes_of(graph):
    for node in graph.node:
        yield node
        for field in node.attribute:
            yield from nodes_of(field.g)


def unlisted_parts(case):
    """The operators and types that the page does not promise, as an error would name them."""
    model = backend.prepare(case.model).model
    ports = [port.type for port in (*model.graph.input, *model.graph.output)]
    codes = [port.tensor_type.elem_type for port in ports if port.HasField("tensor_type")]
    parts = {"not a tensor"} if len(codes) < len(ports) else set()
    for node in nodes_of(model.graph):
        codes += [field.i for field in node.attribute if field.name == "to"]
        if node.op_type not in page.OPERATORS:
            parts.add(node.op_type)
    names = {onnx.TensorProto.DataType.Name(code).lower() for code in codes}
    return parts | {{"float": "float32", "double": "float64"}.get(n, n) for n in names} - page.TYPES


def assert_differs_as_listed(case, outputs):
    """Within the bounds of docs/architecture.md for a whole network."""
    if case.inputs[0].dtype == np.float64:
        narrowed = [x.astype(np.float32).astype(x.dtype) for x in case.inputs]
        with np.errstate(divide="ignore"):
            exact = ReferenceEvaluator(case.model).run(
                None, dict(zip(case.input_names, narrowed, strict=True))
            )
        np.testing.assert_allclose(outputs, exact, 1e-5, 1e-12)
        return
    for actual, exact in zip(outputs, case.outputs, strict=True):
        assert relative_l2(actual, exact) < (2e-3 if exact.dtype == np.float16 else 1e-5)


def outcome_of(case, where):
    """Its column in the page's counts. Fails for whatever the page does not foresee."""
    try:
        outputs = backend.run_model(case.model, case.inputs, **where)
    except qfuse.Error as error:
        message = str(error)
        assert "internal error" not in message, message
        if any(part in message for part in unlisted_parts(case)):
            return "unsupported"
        limit = page.limit_of(case.name)
        assert limit and limit[1] in message, message
        assert not any(map(CORE.fullmatch, case.operators))
        return "limit"
    if page.difference_of(case.name, where["device"]):
        assert not any(map(CORE.fullmatch, case.operators))
        assert_differs_as_listed(case, outputs)
        if where["device"] == "CPU":
            with pytest.raises(AssertionError):
                case.assert_right(outputs)
        return "differs"
    case.assert_right(outputs)
    return "passes"


def over_all(cases, judge, threads=1):
    """What `judge` gives for each case's name. One failure lists all the cases that it fails on."""

    def attempt(case):
        try:
            return judge(case)
        except (AssertionError, qfuse.Error, pytest.fail.Exception) as error:
            return error

    with ThreadPoolExecutor(threads) as pool:
        results = dict(zip((case.name for case in cases), pool.map(attempt, cases), strict=True))
    faults = [f"{name}: {x}" for name, x in results.items() if isinstance(x, BaseException)]
    assert not faults, f"{len(faults)} cases fail:\n" + "\n".join(faults)
    return results


def test_each_case_passes_or_is_refused_by_name(suite, where):
    on_cpu = where["device"] == "CPU"
    threads = 1 if on_cpu else os.cpu_count()  # On a GPU the time goes into compiling.
    outcomes = over_all(cases_of(suite), lambda case: outcome_of(case, where), threads)
    if suite == "node" and not HAS_COUNTED_CASES:
        return

    counts = Counter(outcomes.values())
    (row,) = (row[1:] for row in page.table("ONNX's test cases") if row[0] == suite)
    total, passes, differs, unsupported, limit = (int(cell.replace(",", "")) for cell in row)
    assert (len(outcomes), counts["unsupported"], counts["limit"]) == (total, unsupported, limit)
    if on_cpu:
        assert (counts["passes"], counts["differs"]) == (passes, differs)


def is_known(operator, domain):
    node = helper.make_node(operator, ["x"], ["y"], domain=domain)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([node], "one", [x], [onnx.ValueInfoProto(name="y")])
    try:
        qfuse.build(helper.make_model(graph), device="cpu")
    except qfuse.Error as error:
        return "the operator is not supported" not in str(error)
    return True


def test_the_page_lists_exactly_the_operators_that_the_importer_knows():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    listed = page.OPERATORS if HAS_COUNTED_CASES else page.OPERATORS - {"Expm1", "Log1p"}
    assert {name for name in standard if is_known(name, "")} == listed
    schemas = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    microsoft = {schema.name for schema in schemas if schema.domain == "com.microsoft"}
    known = {name for name in microsoft if is_known(name, "com.microsoft")}
    assert known == page.MICROSOFT_OPERATORS


def runnable_cases(suite):
    return [c for c in cases_of(suite) if not unlisted_parts(c) and not page.limit_of(c.name)]


@pytest.mark.slow
def test_each_case_passes_check(suite):
    """As the engine is right, this holds the literal interpreter to ONNX's results too."""

    def judge(case):
        engine = backend.prepare(case.model).engine(case.inputs)
        inputs = dict(zip(case.input_names, case.inputs, strict=True))
        check = engine.check(*(inputs[port.name] for port in engine.inputs))
        assert check, str(check)

    # In these the literal graph rounds a sum to 1, and no relative bound holds around its Log of 0.
    all_zero = re.compile("logsoftmax_small_log_probability_float16_.*_expanded")
    assert over_all([c for c in runnable_cases(suite) if not all_zero.search(c.name)], judge)


@pytest.mark.slow
def test_each_case_has_kernels_for_hopper(suite, tmp_path):
    def judge(case):
        prepared = backend.prepare(case.model, "CUDA", target="sm_90", cache_dir=tmp_path)
        engine = prepared.engine(case.inputs)
        engine.to_bytes()  # This compiles what the cost model picked.
        assert all(layer["kernel"] for layer in engine.explain_json()["layers"])

    assert over_all(runnable_cases(suite), judge, os.cpu_count())
