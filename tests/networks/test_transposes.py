"""Transposes that no pass removes become strides or copies, on every back end."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from bench.machine import gpu_target
from bench.peers.ort import evaluate_all_literally
from bench.program import Qfuse

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
transposes (float[2, 6, 6, 5] input)
    => (float[2, 6, 8, 6] swapped, float[2, 8, 6, 6] symmetric, float[2, 8, 6, 6] shuffled,
        float[2, 2, 12, 12] enlarged, float[2, 3] scores, float[2, 8] means)
<int64[5] groups = {2, 2, 4, 6, 6}, int64[4] whole = {2, 8, 6, 6},
 int64[6] cells = {2, 2, 2, 2, 6, 6}, int64[4] larger = {2, 2, 12, 12}>
{
    first = Transpose<perm = [0, 3, 1, 2]>(input)
    x = Conv<pads = [1, 1, 1, 1]>(first, kernel)
    swapped = Transpose<perm = [0, 3, 1, 2]>(x)

    mirrored = Transpose<perm = [0, 1, 3, 2]>(x)
    symmetric = Add(x, mirrored)

    grouped = Reshape(x, groups)
    interleaved = Transpose<perm = [0, 2, 1, 3, 4]>(grouped)
    shuffled = Reshape(interleaved, whole)

    split = Reshape(x, cells)
    spread = Transpose<perm = [0, 1, 4, 2, 5, 3]>(split)
    enlarged = Reshape(spread, larger)

    last = Transpose<perm = [0, 2, 3, 1]>(x)
    flat = Flatten(last)
    scores = MatMul(flat, matrix)
    means = ReduceMean<axes = [1, 2], keepdims = 0>(last)
}
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_kind_passes_check_and_agrees_with_onnx_runtime(device, tmp_path):
    model, random = parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, shape in {"kernel": (8, 5, 3, 3), "matrix": (288, 3)}.items():
        weights = random.normal(0, 0.1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, tmp_path / "model.onnx")
    target = ["--target", gpu_target()] if device == "cuda" else []
    program = Qfuse(tmp_path / "model.onnx", ["--device", device, "--no-tf32", *target], 600)
    images, expected = evaluate_all_literally(program.model, seed=1)

    program.check(images)
    for name, output in program.run_all(images, list(expected)).items():
        # FP32 sums of about 1, each side in an order of its own.
        np.testing.assert_allclose(output, expected[name], atol=1e-5, err_msg=name)
