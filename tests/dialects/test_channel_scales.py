"""Q/DQ pairs with a scale for each channel before a depthwise convolution, as NNCF writes them."""

import numpy as np
import pytest

from tests.dialects.judge import (
    DEVICES,
    checked_outputs,
    fast_int8_layers,
    hopper_layers,
    relative_l2,
)
from tests.dialects.sketch import Sketch

CHANNELS = 40
ACTIVATIONS = {
    "relu": lambda g, x: g.node("Relu", x),
    "relu6": lambda g, x: g.node("Clip", x, 0.0, 1.5),
    "hard_swish": lambda g, x: g.node("HardSwish", x),
    "silu": lambda g, x: g.silu(x),
}


def block(file, activation, scales, zero, *, rank=2, multiplier=1):
    g = Sketch()
    ones, axis = [1] * rank, {"axis": 1} if np.ndim(scales) else {}
    x = g.conv(g.pair(g.input(2, 16, *[7, 12, 13][-rank:])), CHANNELS, 16, *ones)
    x = g.pair(ACTIVATIONS[activation](g, x), scales, zero, **axis)
    x = g.conv(x, multiplier * CHANNELS, 1, *[3] * rank, group=CHANNELS)
    return g.save(file, g.conv(g.pair(g.node("Relu", x)), 24, multiplier * CHANNELS, *ones))


def assert_right(model, device, folder):
    ((actual, expected),) = checked_outputs(model, device, folder)
    assert relative_l2(actual, expected) < 2e-3  # a few flipped codes, in two layers


def draw(zero_points):
    random = np.random.default_rng(5)
    highest = 60 if zero_points else 1
    return random.uniform(0.003, 0.03, CHANNELS), random.integers(0, highest, CHANNELS, np.uint8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("activation", "zero_points", "rank"),
    [("relu", False, 2), ("relu6", False, 2), ("hard_swish", True, 2), ("silu", True, 3)],
)
def test_it_runs_on_codes_and_fuses_as_one_scale_does(
    activation, zero_points, rank, device, tmp_path
):
    scales, zero = draw(zero_points)
    model = block(tmp_path / "channels.onnx", activation, scales, zero, rank=rank)
    assert_right(model, device, tmp_path)
    plain = block(tmp_path / "tensor.onnx", activation, scales[0], zero[0], rank=rank)
    assert hopper_layers(model) == hopper_layers(plain)
    layers = hopper_layers(model, "--disable-pass=fuse_inverted_residual")
    assert len(fast_int8_layers(layers)) >= 2
    assert layers == hopper_layers(plain, "--disable-pass=fuse_inverted_residual")


@pytest.mark.parametrize("zero_points", [False, True])
def test_several_filters_for_a_channel_need_one_zero_point(zero_points, tmp_path):
    model = block(tmp_path / "model.onnx", "relu", *draw(zero_points), multiplier=2)
    assert_right(model, "cpu", tmp_path)
    precisions = "+".join(layer.precision for layer in hopper_layers(model)[1:])
    assert ("fp32" in precisions) == zero_points


def test_a_layer_that_is_half_in_float_is_not_called_int8(tmp_path):
    g = Sketch()
    x = g.node("Conv", g.input(8, 32, 56, 56), g.draw_weights(32, 32, 1, 1))
    x = g.node("Conv", x, g.draw_weights(32, 1, 3, 3), group=32, pads=[1] * 4)
    model = g.save(tmp_path / "model.onnx", g.conv(g.pair(x), 16, 32, 1, 1))
    block = hopper_layers(model, "--fp16")[-1]
    assert (block.family, block.precision) == ("inverted_residual", "fp16+int8")
