"""The operators on codes that no tool's file of test_tools.py holds, against ONNX Runtime."""

import numpy as np
import pytest

from tests.dialects.judge import checked_outputs, hopper_layers
from tests.dialects.sketch import Sketch

MICROSOFT = {"domain": "com.microsoft"}
TENSOR_CORES = {"window", "implicit_gemm", "few_pixels"}
SOURCE, OTHER, RESULT = (0.031, np.uint8(114)), (0.023, np.uint8(140)), (0.043, np.uint8(99))


def codes(g, *shape, like=SOURCE):
    return g.node("QuantizeLinear", g.input(*shape), *like)


def weights(g, *shape):
    return g.random.integers(0, 256, shape, np.uint8)


def matmul(g):
    filters = (weights(g, 20, 9), g.random.uniform(0.002, 0.004, 9), np.full(9, 120, np.uint8))
    return g.node("QLinearMatMul", codes(g, 2, 7, 20), *SOURCE, *filters, *RESULT)


def matmul_of_two_tensors(g):
    other = codes(g, 2, 5, 9, like=OTHER)
    return g.node("QLinearMatMul", codes(g, 2, 7, 5), *SOURCE, other, *OTHER, *RESULT)


def gemm(g):
    x, bias = g.node("Flatten", codes(g, 6, 4, 5)), g.random.integers(-9999, 9999, 9, np.int32)
    filters = (weights(g, 20, 9), 0.003, np.uint8(128))
    return g.node("QGemm", x, *SOURCE, *filters, bias, *RESULT, alpha=0.7, **MICROSOFT)


def softmax(g):
    result = (1 / 256, np.uint8(0))
    x = codes(g, 2, 7, 5)
    return g.node("QLinearSoftmax", x, *SOURCE, *result, axis=1, opset=13, **MICROSOFT)


def where(g):
    x = g.input(2, 7, 5)
    sides = (g.node("QuantizeLinear", x, *SOURCE), *SOURCE, codes(g, 2, 7, 5, like=OTHER), *OTHER)
    return g.node("QLinearWhere", g.node("Less", x, 0.3), *sides, *RESULT, **MICROSOFT)


def resize(g, like=SOURCE):
    return g.node("Resize", codes(g, 2, 4, 5, 6, like=like), "", [1, 1, 2, 1.5], mode="linear")


def signed_resize(g):
    return resize(g, like=(0.031, np.int8(-9)))


@pytest.mark.parametrize(
    "operator", [matmul, matmul_of_two_tensors, gemm, softmax, where, resize, signed_resize]
)
def test_a_linear_operator_is_within_one_code(operator, tmp_path):
    g = Sketch()
    model = g.save(tmp_path / "model.onnx", operator(g))
    ((actual, expected),) = checked_outputs(model, "cpu", tmp_path)
    assert len(np.unique(expected)) > 10
    np.testing.assert_allclose(actual.astype(int), expected.astype(int), rtol=0, atol=1)


def integer_conv(g):
    x, zeros = codes(g, 2, 8, 9, 7), (SOURCE[1], np.uint8(131))
    return g.node("ConvInteger", x, weights(g, 6, 8, 3, 3), *zeros, pads=[1, 0, 2, 1])


def integer_matmul(g):
    zeros = (SOURCE[1], weights(g, 9))
    return g.node("MatMulInteger", codes(g, 2, 7, 20), weights(g, 20, 9), *zeros)


@pytest.mark.parametrize("operator", [integer_conv, integer_matmul])
def test_an_integer_operator_is_exact_and_runs_on_codes(operator, tmp_path):
    g = Sketch()
    model = g.save(tmp_path / "model.onnx", operator(g))
    np.testing.assert_array_equal(*checked_outputs(model, "cpu", tmp_path)[0], strict=True)
    (product,) = (layer for layer in hopper_layers(model) if layer.family in TENSOR_CORES)
    assert product.precision == "int8"
