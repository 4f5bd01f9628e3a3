"""Small graphs of the kinds that other engines refuse, get wrong or leave unfused."""

import numpy as np
import pytest

from tests.dialects.judge import (
    DEVICES,
    checked_outputs,
    fast_int8_layers,
    hopper_layers,
    relative_l2,
)
from tests.dialects.sketch import STEP, Sketch

MICROSOFT = {"domain": "com.microsoft"}

# One code of about 30 is off in at most one element of a thousand.
FEW_FLIPS = 1e-3


class Trial(Sketch):
    def __init__(self, device, folder):
        super().__init__()
        self.device, self.folder = device, folder

    def judge(self, *outputs, inputs=None):
        """Compares the outputs with ONNX Runtime's, and returns the layers for Hopper."""
        model = self.save(self.folder / "model.onnx", *outputs)
        results = checked_outputs(model, self.device, self.folder, inputs=inputs)
        for actual, expected in results:
            assert relative_l2(actual, expected) <= FEW_FLIPS
        self.results = [actual for actual, _ in results]
        return hopper_layers(model)


@pytest.fixture(params=DEVICES)
def g(request, tmp_path):
    return Trial(request.param, tmp_path)


def only_convolutions(layers, count):
    """Besides them, there is at most the layer that quantizes the model's input."""
    convolutions = fast_int8_layers(layers)
    assert len(convolutions) == count, layers
    assert all(layer in convolutions for layer in layers[1:]), layers
    return convolutions


def test_a_3d_stem_with_a_float_output_is_one_layer(g):
    layers = g.judge(g.conv(g.pair(g.input(1, 3, 20, 20, 20)), 16, 3, 3, 3, 3))
    assert len(only_convolutions(layers, 1)) == len(layers)


def test_depthwise_batch_norm_silu_and_a_final_pair_are_one_layer(g):
    x = g.conv(g.pair(g.input(1, 32, 56, 56)), 32, 1, 3, 3, group=32)
    x = g.node("BatchNormalization", x, *g.random.uniform(0.5, 1.5, (4, 32)))
    layers = g.judge(g.pair(g.silu(x)))
    assert len(only_convolutions(layers, 1)) == len(layers)


def upsampled(g, x, channels, filters):
    weights = g.weights(channels, filters, 4, 4, axis=1)
    return g.node("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4)


def test_a_conv_transpose_with_scales_on_axis_1_is_int8(g):
    layers = g.judge(upsampled(g, g.pair(g.input(1, 64, 16, 16)), 64, 32))
    assert fast_int8_layers(layers) == layers[1:]


def test_a_conv_transpose_quantizes_its_own_part_of_a_concat(g):
    fine = g.pair(g.input(2, 16, 12, 10))
    coarse = g.pair(g.conv(fine, 32, 16, 3, 3, strides=[2, 2]))
    parts = [upsampled(g, coarse, 32, 16), g.conv(fine, 16, 16, 3, 3), g.conv(fine, 16, 16, 1, 1)]
    layers = g.judge(g.conv(g.pair(g.node("Concat", *parts, axis=1)), 8, 48, 3, 3))
    assert fast_int8_layers(layers) == layers[1:]


@pytest.mark.parametrize("scales", [(STEP, STEP, STEP, STEP), (STEP, 0.043, 0.05, 0.017)])
def test_a_sum_of_two_inputs_with_two_readers_takes_any_scales(g, scales):
    sides = [g.pair(g.input(2, 8, 9, 7), scale) for scale in scales[:2]]
    total = g.node("Relu", g.node("Add", *sides))
    assert len(g.judge(*(g.pair(total, scale) for scale in scales[2:]))) <= 2


@pytest.mark.parametrize("scale", [0.0, 1e-30, 1e-44])
def test_a_filter_of_zeros_gives_its_bias(g, scale):
    weights, bias = g.draw_weights(8, 16, 3, 3), g.random.normal(0, 1, 8)
    weights[5] = 0
    scales = g.filter_scales(weights)
    scales[5] = scale
    x = g.node("Conv", g.pair(g.input(1, 16, 9, 9)), g.pair(weights, scales, axis=0), bias)
    only_convolutions(g.judge(x), 1)
    assert np.all(g.results[0][:, 5] == np.float32(bias[5]))


def test_a_block_that_ends_on_one_pixel_fuses_its_residual(g):
    x = g.pair(g.input(1, 256, 2, 2))
    branch = g.pair(g.node("Relu", g.conv(x, 512, 256, 3, 3, strides=[2, 2])))
    skip = g.conv(x, 512, 256, 1, 1, strides=[2, 2])
    layers = g.judge(g.node("Add", g.conv(branch, 512, 512, 3, 3), skip))
    assert "Add" in only_convolutions(layers, 3)[-1].operators


def test_an_int32_bias_with_a_scale_for_each_filter(g):
    weights = g.draw_weights(24, 16, 3, 3)
    scales = g.filter_scales(weights)
    codes = g.random.integers(-9999, 9999, 24, np.int32)
    bias = g.node("DequantizeLinear", codes, scales * STEP, axis=0)
    x = g.node("Conv", g.pair(g.input(2, 16, 9, 11)), g.pair(weights, scales, axis=0), bias)
    only_convolutions(g.judge(x), 1)


def test_padding_is_the_zero_point(g):
    x = g.pair(g.input(2, 16, 5, 7), zero=np.uint8(114))
    only_convolutions(g.judge(g.conv(x, 16, 16, 3, 3)), 1)


def test_unsigned_codes_above_127_keep_their_value(g):
    x = g.pair(g.node("Relu", g.input(2, 16, 9, 11)), 0.008, np.uint8(0))
    images = g.random.uniform(-1, 2, (2, 16, 9, 11)).astype(np.float32)
    only_convolutions(g.judge(g.conv(x, 16, 16, 3, 3), inputs={"input0": images}), 1)


def test_a_softmax_between_pairs(g):
    features = g.node("Flatten", g.pair(g.input(3, 4, 4, 4)))
    x = g.pair(g.node("Gemm", features, g.weights(10, 64), transB=1))
    layers = g.judge(g.pair(g.node("Softmax", x), 1 / 256, np.int8(-128)))
    assert len(fast_int8_layers(layers)) == 1


def test_equal_images_stay_equal_through_resize_and_concat(g):
    fine = g.pair(g.input(2, 16, 12, 10))
    coarse = g.silu(g.conv(fine, 16, 16, 3, 3, strides=[2, 2]))
    x = g.node("Concat", g.node("Resize", coarse, "", [1.0, 1, 2, 2]), fine, axis=1)
    images = g.random.normal(0, 1, (1, 16, 12, 10)).astype(np.float32).repeat(2, axis=0)
    layers = g.judge(g.conv(g.pair(x), 8, 32, 3, 3), inputs={"input0": images})
    assert len(fast_int8_layers(layers)) == 2
    np.testing.assert_array_equal(*g.results[0])


@pytest.mark.parametrize("skip_is_quantized", [True, False])
def test_silu_and_a_residual_stay_in_the_layer_before_a_concat(g, skip_is_quantized):
    x = g.silu(g.conv(g.pair(g.input(2, 16, 12, 10)), 32, 16, 1, 1))
    codes = g.pair(x)
    total = g.node("Add", g.silu(g.conv(codes, 32, 32, 3, 3)), codes if skip_is_quantized else x)
    layers = g.judge(g.conv(g.pair(g.node("Concat", total, x, axis=1), 0.04), 16, 64, 1, 1))
    operators = only_convolutions(layers, 3)[1].operators
    assert {"Sigmoid", "Mul", "Add", "Concat"} <= set(operators)


@pytest.mark.parametrize(("groups", "rank"), [(2, 2), (3, 2), (4, 2), (8, 2), (24, 2), (32, 3)])
def test_a_grouped_convolution_is_one_launch(g, groups, rank):
    x = g.pair(g.input(2, 96, *[5, 14, 14][-rank:]))
    only_convolutions(g.judge(g.pair(g.conv(x, 96, 96 // groups, *[3] * rank, group=groups))), 1)


def test_a_vocoder_block_with_float_skips_is_one_launch_for_each_convolution(g):
    x = g.input(1, 128, 8192)
    for _ in range(2):
        codes = g.pair(g.node("LeakyRelu", x, alpha=0.1))
        x = g.node("Add", g.conv(codes, 128, 128, 7, dilations=[3]), x)
    only_convolutions(g.judge(x), 2)


def test_the_operator_form_is_one_layer_like_its_pairs(g):
    # Scales in a simple ratio would put many sums on ties, which QLinearAdd leaves open.
    source, result = (STEP, np.uint8(114)), (0.041873, np.uint8(130))
    total = (0.052219, np.uint8(121))
    x = g.node("QuantizeLinear", g.input(2, 16, 9, 11), *source)
    weights = g.random.integers(-63, 63, (16, 16, 3, 3), np.int8)
    filters = (weights, g.random.uniform(0.002, 0.003, 16), np.zeros(16, np.int8))
    bias = g.random.integers(-9999, 9999, 16, np.int32)
    y = g.node("QLinearConv", x, *source, *filters, *result, bias, pads=[1] * 4)
    y = g.node("QLinearAdd", y, *result, x, *source, *total, **MICROSOFT)
    layers = g.judge(g.node("DequantizeLinear", y, *total))
    assert "QLinearAdd" in only_convolutions(layers, 1)[0].operators


def test_a_leaky_relu_between_equal_pairs_keeps_its_ties(g):
    x = g.pair(g.conv(g.pair(g.input(2, 16, 9, 11)), 16, 16, 3, 3))
    only_convolutions(g.judge(g.pair(g.node("LeakyRelu", x, alpha=0.1))), 1)


def as_clip(g, x):
    return g.node("Div", g.node("Mul", x, g.node("Clip", g.node("Add", x, 3.0), 0.0, 6.0)), 6.0)


def as_hard_sigmoid(g, x):
    return g.node("Mul", x, g.node("HardSigmoid", x, alpha=1 / 6))


def as_operator(g, x):
    return g.node("HardSwish", x)


@pytest.mark.parametrize("hard_swish", [as_clip, as_hard_sigmoid, as_operator])
def test_each_spelling_of_hard_swish_fuses(g, hard_swish):
    x = g.conv(g.pair(g.input(2, 16, 9, 11)), 16, 16, 3, 3)
    only_convolutions(g.judge(g.pair(hard_swish(g, x))), 1)
