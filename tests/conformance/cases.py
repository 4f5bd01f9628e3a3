"""ONNX's own test cases, with their arrays loaded."""

import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from packaging.version import Version

# The onnx package no longer ships the pytorch-converted cases. Debian's libonnx-testdata has them.
STORED_CASES = Path("/usr/share/libonnx-testdata/data")

# docs/operators.md counts the node cases of this version, which changed what these four expect.
HAS_COUNTED_CASES = Version(onnx.__version__) >= Version("1.24")
CHANGED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def operators(self):
        return {node.op_type for node in self.model.graph.node}

    @property
    def input_names(self):
        stored = {tensor.name for tensor in self.model.graph.initializer}
        return [port.name for port in self.model.graph.input if port.name not in stored]

    def assert_right(self, outputs):
        """By ONNX's own comparison, with the tolerances of the case."""
        Runner.assert_similar_outputs(self.outputs, outputs, self.rtol, self.atol)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    return [
        Case(
            case.name,
            case.model,
            *([as_array(value) for value in values] for values in case.data_sets[0]),
            case.rtol,
            case.atol,
        )
        for case in found
        if HAS_COUNTED_CASES or case.name not in CHANGED
    ]


def pytorch_cases():
    def arrays(folder, role):
        files = sorted(Path(folder).glob(f"test_data_set_0/{role}_*.pb"))
        return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]

    return [
        Case(
            case.name,
            onnx.load(Path(case.model_dir) / "model.onnx"),
            arrays(case.model_dir, "input"),
            arrays(case.model_dir, "output"),
            case.rtol,
            case.atol,
        )
        for case in load_model_tests(str(STORED_CASES), "pytorch-converted")
    ]
