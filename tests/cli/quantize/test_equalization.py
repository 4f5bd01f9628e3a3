"""Networks whose channels differ a hundredfold in size, which one scale cannot serve."""

import numpy as np
import onnx
import pytest

from tests.cli.quantize.files import NO_BUDGET, FloatSketch, distance, noise, saved

SIZES = np.geomspace(0.01, 1, 16)
PLANES = SIZES.reshape(-1, 1, 1)


def uneven(g, x):
    return g.node("Conv", x, g.weights(16, 16, 1, 1) * SIZES.reshape(-1, 1, 1, 1), 0.3 * SIZES)


def even(g, x, sizes=SIZES):
    return g.node(
        "Conv", x, g.weights(16, len(sizes), 3, 3) / sizes.reshape(-1, 1, 1), pads=[1] * 4
    )


def relu(g, x):
    return even(g, g.node("Relu", uneven(g, x)))


def relu6(g, x):
    return even(g, g.node("Clip", uneven(g, x), 0.0, 2.0))


def silu_and_depthwise(g, x):
    weights = g.weights(16, 1, 3, 3) / SIZES.reshape(-1, 1, 1, 1)
    return g.node("Conv", g.silu(uneven(g, x)), weights, group=16, pads=[1] * 4)


def residual(g, x):
    stream = g.node("Relu", uneven(g, x))
    branch = uneven(g, g.node("Relu", even(g, stream)))
    return even(g, g.node("Relu", g.node("Add", g.node("Add", branch, 0.1 * PLANES), stream)))


def excited(g, x):
    x = g.node("HardSwish", uneven(g, x))
    gate = g.node("Sigmoid", even(g, g.node("GlobalAveragePool", x)))
    return even(g, g.node("Mul", x, gate))


def joined_and_cut(g, x):
    parts = [g.node("Relu", uneven(g, x)), g.node("LeakyRelu", uneven(g, x))]
    whole = g.node("MaxPool", g.node("Concat", *parts, axis=1), kernel_shape=[2, 2])
    return even(g, g.node("Slice", whole, [8], [28], [1]), np.tile(SIZES, 2)[8:28])


def batch_norm_and_transposed(g, x):
    x = g.node(
        "BatchNormalization", g.conv(x, 16, 16, 1, 1), SIZES, SIZES, 0 * SIZES, 1 + 0 * SIZES
    )
    weights = g.weights(16, 4, 2, 2) / SIZES.reshape(-1, 1, 1, 1)
    return g.node("ConvTranspose", x, weights, strides=[2, 2], group=2)


def tokens(g, x):
    x = g.node("Transpose", g.node("Reshape", g.conv(x, 16, 16, 1, 1), [0, 16, -1]), perm=[0, 2, 1])
    x = g.node("LayerNormalization", x, SIZES, 0.5 * SIZES)
    return g.node("MatMul", x, g.weights(16, 16) / SIZES.reshape(-1, 1))


def classifier(g, x):
    x = g.node("Flatten", g.node("GlobalMaxPool", g.node("Relu", uneven(g, x))))
    return g.node("Gemm", x, g.weights(10, 16) / SIZES, np.ones(10), transB=1, alpha=0.5, beta=2.0)


BLOCKS = [relu, relu6, silu_and_depthwise, residual, excited, joined_and_cut]
BLOCKS += [batch_norm_and_transposed, tokens, classifier]


@pytest.mark.parametrize("block", BLOCKS)
def test_it_keeps_the_function_and_takes_no_launch(quantize, explain, reference, block):
    sketch = FloatSketch()
    model = sketch.save("uneven.onnx", block(sketch, sketch.input("N", 16, 10, 12)))
    samples, others = np.split(noise(128, 16, 10, 12), [96])
    (exact,) = reference(model, input0=others)

    def error_with(*flags, **data):
        quantize(*flags, model=model, **data)
        onnx.checker.check_model(onnx.shape_inference.infer_shapes(onnx.load("q.onnx")))
        return distance(reference("q.onnx", input0=others)[0], exact)

    equalized = error_with(NO_BUDGET, "--write-cache=cache", data=saved("data.npy", samples))
    launches = len(explain()["layers"])
    plain = error_with("--read-cache=cache", data=None)
    assert equalized < min(0.05, plain / 2)
    assert launches <= len(explain()["layers"])


def test_a_name_never_stands_for_a_scaled_tensor(quantize, reference):
    sketch = FloatSketch()
    model = sketch.save("uneven.onnx", relu(sketch, sketch.input("N", 16, 10, 12)))
    quantize(model=model, data=saved("data.npy", noise(32, 16, 10, 12)))
    names = {node.output[0] for node in onnx.load("q.onnx").graph.node}
    assert {"Relu1", "Relu1_scaled"} & names == {"Relu1_scaled"}
