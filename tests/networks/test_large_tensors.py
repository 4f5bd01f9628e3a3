"""Tensors whose elements 32 bits cannot number.

The input repeats three planes, along the batch or the depth, and no layer mixes planes. The output
must then repeat that of the three planes alone. No power of two is a multiple of three, so an
offset that wraps around lands on other numbers.
"""

import numpy as np
import pytest

from bench import processes
from bench.machine import gpu_target, qfuse_program
from bench.program import Qfuse
from tests.dialects.judge import hopper_layers, relative_l2
from tests.dialects.sketch import Sketch

CHANNELS, SIDE = 64, 96
PLANE = CHANNELS * SIDE * SIDE
FLAT = {"strides": [1, 2, 2]}
APART = ["--disable-pass", "fuse_separable"]


def stem(g, shape):
    return g.pair(g.node("Relu", g.conv(g.pair(g.input(*shape)), CHANNELS, 1, 1, 3, 3)))


def narrowed(g, x):
    return g.conv(x, 1, CHANNELS, 1, 1, 1)


def convolutions(g, shape):
    first = stem(g, shape)
    x = g.pair(g.conv(first, CHANNELS, CHANNELS // 4, 1, 3, 3, group=4))
    x = g.pair(g.conv(x, CHANNELS, 1, 1, 3, 3, group=CHANNELS))
    x = g.pair(g.node("Add", g.conv(x, CHANNELS, CHANNELS, 1, 1, 1), first))
    x = g.node("MaxPool", x, kernel_shape=[1, 2, 2], **FLAT)
    x = g.pair(g.node("ConvTranspose", x, g.weights(CHANNELS, CHANNELS, 1, 2, 2, axis=1), **FLAT))
    return narrowed(g, x)


def other_operations(g, shape):
    x = g.pair(g.node("Pad", stem(g, shape), [0, 0, 0, 1, 1] * 2, mode="reflect"))
    x = g.pair(g.node("InstanceNormalization", x, *g.random.uniform(0.5, 1, (2, CHANNELS))))
    x = g.pair(g.node("Gather", x, np.arange(SIDE)[::-1], axis=4))
    return narrowed(g, g.pair(g.node("Softmax", x, axis=1), 1 / 256))


def model_of(network, shape, file):
    g = Sketch()
    return g.save(file, network(g, shape))


def run(network, planes, axis, flags, folder):
    """Stacks the planes along the axis. The result has them along the first."""
    images = np.ascontiguousarray(planes[:, None, None].swapaxes(0, axis))
    np.save(folder / "x.npy", images)
    model = model_of(network, images.shape, folder / "model.onnx")
    files = ["--input", folder / "x.npy", "--output", folder / "y.npy"]
    processes.run([qfuse_program(), "run", model, *flags, *files], 3600)
    return np.load(folder / "y.npy").swapaxes(0, axis)


def repeats_its_output(network, elements, axis, flags, folder):
    planes = np.random.default_rng(0).normal(0, 1, (3, SIDE, SIDE)).astype(np.float32)
    repeats = elements // (3 * PLANE) + 2
    expected = run(network, planes, axis, ["--device", "cpu"], folder)
    actual = run(network, np.tile(planes, (repeats, 1, 1)), axis, flags, folder)
    for number, three in enumerate(np.split(actual, repeats)):
        if network is convolutions:
            assert np.array_equal(three, expected), number
        else:
            # Statistics that are summed in another order flip a few codes.
            assert relative_l2(three, expected) < 0.01, number


AXES = pytest.mark.parametrize("axis", [0, 2], ids=["batch", "depth"])


@pytest.mark.gpu
@AXES
@pytest.mark.parametrize(
    ("network", "flags"),
    [
        (convolutions, []),
        (convolutions, APART),
        (convolutions, ["--no-tensor-cores"]),
        (convolutions, ["--restrict-to=sm_80"]),
        (other_operations, []),
    ],
)
def test_more_than_2_to_the_32_elements_on_the_gpu(network, flags, axis, tmp_path):
    """It needs 14 GB of the GPU's memory."""
    flags = ["--device", "cuda", "--target", gpu_target(), *flags]
    repeats_its_output(network, 2**32, axis, flags, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("network", "axis"), [(convolutions, 2), (other_operations, 0)])
def test_more_than_2_to_the_31_elements_on_the_cpu(network, axis, tmp_path):
    repeats_its_output(network, 2**31, axis, ["--device", "cpu"], tmp_path)


def test_a_large_tensor_keeps_the_fast_families(tmp_path):
    model = model_of(convolutions, (1, 1, 2**32 // PLANE + 1, SIDE, SIDE), tmp_path / "model.onnx")
    families = {layer.family for layer in hopper_layers(model, *APART)}
    assert families == {"stem", "window", "depthwise", "implicit_gemm", "pooling"}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 1, 2048, 1024, 1024), "2147483648 pixels in a sample"),
        ((2048, 1, 1024, 1024), "2147483648 pixels in a batch"),
        ((1, 2**31), "2147483648 channels"),
    ],
)
def test_what_the_gpu_cannot_number_is_refused_by_name(shape, message, tmp_path):
    model = model_of(lambda g, shape: g.node("Relu", g.input(*shape)), shape, tmp_path / "m.onnx")
    with pytest.raises(processes.StepError, match=f"layer 'Relu0' has {message}"):
        Qfuse(model, ["--target", "sm_90"], limit_seconds=60).explain()
