"""The literal interpreter, which `check` trusts. It runs each node whose inputs are constants."""

import subprocess
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from bench.machine import qfuse_program
from tests.dialects.sketch import Sketch

# It counts taps beyond the padding, which ONNX's other cases, ONNX Runtime and PyTorch do not.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


def run(model, *arguments):
    command = [qfuse_program(), "run", model, "--device", "cpu", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.mark.slow
def test_each_node_case_of_onnx_is_right_or_refused(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    right = 0
    for case in cases:
        graph = case.model.graph
        is_plain = all(port.type.HasField("tensor_type") for port in (*graph.input, *graph.output))
        if len(graph.node) > 1 or not is_plain or case.name in DISPUTED:
            continue
        inputs, outputs = case.data_sets[0]
        for port, value in zip(graph.input, inputs, strict=True):
            graph.initializer.append(numpy_helper.from_array(as_array(value), port.name))
        onnx.save(case.model, tmp_path / "model.onnx")
        files = {port.name: tmp_path / f"{n}.npy" for n, port in enumerate(graph.output)}
        result = run(tmp_path / "model.onnx", *(f"--output={n}={f}" for n, f in files.items()))
        if result.returncode == 1 and "internal error" not in result.stderr:
            continue
        assert result.returncode == 0, (case.name, result.stderr)
        for file, expected in zip(files.values(), outputs, strict=True):
            np.testing.assert_allclose(
                np.load(file), as_array(expected), case.rtol, case.atol, err_msg=case.name
            )
        right += 1
    assert right >= 500


@pytest.mark.parametrize(
    ("operator", "parameters", "attributes", "message"),
    [
        ("Slice", [[0], [3], [1], [0]], {}, "a step is 0"),
        ("Slice", [[0, 0], [3]], {}, "it has 1 ends; expected 2"),
        ("Split", [[4]], {"axis": 1}, "has length 6, which does not split into [4]"),
        ("Pad", [[1, 1]], {}, "it has 2 pads; expected 8"),
        ("Resize", ["", [1, 1, 0.1, 1]], {}, "it resizes an axis to length 0.5"),
        ("Resize", ["", [1.0] * 4], {"mode": "area"}, "expected nearest, linear or cubic"),
        ("Gather", [[6]], {"axis": 1}, "index 6 lies outside axis 1"),
        ("TopK", [[8]], {}, "k is 8, but axis -1"),
        ("DepthToSpace", [], {"blocksize": 2}, "expected its square to divide the 6 channels"),
        ("ReduceSum", [[1, -3]], {}, "name one axis twice"),
        ("Expand", [[3, 1]], {}, "does not broadcast with [3, 1]"),
        ("Softmax", [], {"axis": 4}, "a tensor of rank 4 has no axis 4"),
        ("QLinearConv", [0.1], {}, "its input number 3 is missing"),
    ],
)
def test_a_bad_parameter_is_named(operator, parameters, attributes, message, tmp_path):
    g = Sketch()
    x = g.node("QuantizeLinear", g.input(2, 6, 5, 7), 0.1)
    x = x if operator == "QLinearConv" else g.node("DequantizeLinear", x, 0.1)
    name = g.node(operator, x, *parameters, **attributes)
    np.save(tmp_path / "x.npy", np.zeros((2, 6, 5, 7), np.float32))
    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
    result = run(g.save(tmp_path / "model.onnx", name), *files)
    assert result.returncode == 1
    assert f"{operator} '{name}'" in result.stderr
    assert message in result.stderr
