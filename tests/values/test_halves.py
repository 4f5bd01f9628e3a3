"""What FP16 cannot hold stays in FP32 or is an error, and Q divides in the opset's precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import qfuse
from tests.values.text import by_onnx_runtime, checked, model_of


def full(value, *shape):
    return np.full(shape, value, np.float32)


CONSTANTS = {
    "up": full(4, 32, 32, 1, 1),
    "down": full(2**-16, 32, 32, 1, 1),
    "taps": full(16, 32, 1, 3, 3),
    "stem": full(8, 32, 3, 3, 3),
    "first": full(2**-16, 32, 3, 3, 3),
    "one_plane": full(2**-16, 3, 1, 3, 3),
    "zero": np.float32(0),
    "six": np.float32(6),
    "many": np.float32(128),
}
HIDE = " d = Conv(b, down) y = Clip(d, zero, six)"
# The channels, a level of the input that is too large, and a body that computes `b` from it.
CASES = {
    "dense": (32, 1000, "a = Conv(x, up) b = Relu(a)" + HIDE),
    "negative": (32, -1000, "b = Conv(x, up)" + HIDE),
    "depthwise": (32, 1000, "b = Conv<group=32, pads=[1,1,1,1]>(x, taps)" + HIDE),
    "stem and pool": (
        3,
        1000,
        "a = Conv<strides=[2,2]>(x, stem) b = MaxPool<kernel_shape=[2,2]>(a)" + HIDE,
    ),
    "input of a stem": (3, 1e5, "d = Conv<strides=[2,2]>(x, first) y = Clip(d, zero, six)"),
    "input of planes": (3, 1e5, "d = Conv<group=3>(x, one_plane) y = Clip(d, zero, six)"),
    "elementwise": (32, 1000, "b = Mul(x, many)" + HIDE),
    "excitation": (
        32,
        1000,
        """p = GlobalAveragePool(x) h = Conv(p, up) r = Relu(h) e = Conv(r, down)
        g = Sigmoid(e) y = Mul(x, g)""",
    ),
}


@pytest.mark.parametrize("tune", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_an_overflow_is_an_error_even_if_a_later_layer_would_hide_it(build, case, tune):
    channels, level, body = CASES[case]
    x = full(level / 1000, 2, channels, 19, 21)
    model = model_of(body, {"x": x}, **CONSTANTS)
    engine = build(model, fp16=True, tune=tune)
    too_large = x.copy()
    too_large[1, :, :, :] = level
    with pytest.raises(qfuse.Error, match=r"layer '.+' overflows FP16"):
        engine(too_large)
    assert_allclose(engine(x), by_onnx_runtime(model, {"x": x})[0], rtol=4e-3)


@pytest.mark.parametrize("channel", [0, 21, 43])
@pytest.mark.parametrize("stage", [0, 1, 2])
def test_one_overflow_in_a_chain_is_found_beside_an_infinite_pixel(build, stage, channel):
    weights = {f"w{i}": np.eye(44, dtype="f").reshape(44, 44, 1, 1) for i in range(3)}
    weights[f"w{stage}"][channel] *= 128
    body = """a = Conv(x, w0) b = Relu(a) c = Conv(b, w1) d = Relu(c) e = Conv(d, w2) f = Relu(e)
        y = GlobalMaxPool(f)"""
    x = full(1, 2, 44, 19, 21)
    engine = build(model_of(body, {"x": x}, **weights), fp16=True, tune=False)
    x[1, :, -1, -2] = np.inf
    x[1, channel, -1, -1] = 500
    assert engine(x)[0].max() == 128
    x[1, channel, -1, -1] = 600
    with pytest.raises(qfuse.Error, match="overflows FP16"):
        engine(x)


def test_a_nan_in_one_channel_of_a_depthwise_layer_hides_no_overflow_in_the_next(build):
    x = full(1, 1, 32, 5, 7)
    body = "a = Conv<group=32, pads=[1,1,1,1]>(x, taps) b = Relu(a) y = GlobalMaxPool(b)"
    engine = build(model_of(body, {"x": x}, **CONSTANTS), fp16=True)
    x[0, 0], x[0, 1] = np.nan, 600
    with pytest.raises(qfuse.Error, match="overflows FP16"):
        engine(x)


def test_what_a_relu_removes_is_no_overflow(build):
    x = full(-1000, 1, 32, 5, 7)
    engine = build(model_of(CASES["dense"][2], {"x": x}, **CONSTANTS), fp16=True)
    assert not engine(x).any()


@pytest.mark.parametrize(
    "options",
    [{"layer_precisions": {"d": "fp16"}}, {"formats": {"b": "fp16:chw"}}],
    ids=["precision", "format"],
)
def test_halves_that_an_option_adds_are_checked_too(build, options):
    x = full(1000, 1, 32, 2, 3)
    engine = build(model_of("b = Conv(x, up)" + HIDE, {"x": x}, "y b", **CONSTANTS), **options)
    with pytest.raises(qfuse.Error, match="overflows FP16"):
        engine(x)


def test_an_infinity_that_fp32_has_too_is_no_overflow_and_hides_none(build):
    x = np.float32([[[0], [1], [0.5]]])
    body = "r = Reciprocal(x) y = Conv<group=3>(r, w)"
    engine = build(model_of(body, {"x": x}, w=full(1, 3, 1, 1)), fp16=True)
    assert engine(x).flat[0] == np.inf
    with pytest.raises(qfuse.Error, match="overflows FP16"):
        engine(np.float32([[[0], [1], [1e-6]]]))


def test_channels_that_are_only_padding_do_not_overflow(build):
    x = full(1, 1, 3, 2)
    body = "s = Add(x, tiny) r = Reciprocal(s) y = Conv<group=3>(r, w)"
    engine = build(model_of(body, {"x": x}, tiny=np.float32(1e-9), w=full(1, 3, 1, 1)), fp16=True)
    assert_array_equal(engine(x), x)


def test_a_model_in_fp16_overflows_as_onnx_says(build):
    x = np.float16([300, 2])
    assert build(model_of("y = Mul(x, x)", {"x": x}), fp16=True)(x).tolist() == [np.inf, 4]


KEPT = {
    "mask": "p = MatMul(x, w) m = Add(p, mask) y = Softmax(m)",
    "weights": "p = MatMul(x, w) r = Relu(p) y = MatMul(r, huge)",
    "indices": "i = ArgMax<axis=1>(x) j = Add(i, far) f = Cast<to=1>(j) y = ReduceSum(f)",
    "to integers": "p = MatMul(x, w) m = Mul(p, odd) y = Cast<to=6>(m)",
}


@pytest.mark.parametrize("case", KEPT)
def test_what_the_graph_shows_to_be_beyond_fp16_stays_in_fp32(build, case):
    x = np.float32([[1, 2, 3], [3, 1, 2]])
    constants = {"w": np.eye(3, dtype="f"), "huge": full(2**20, 3, 2), "far": np.int64(70001)}
    constants |= {"mask": np.float32([0, np.finfo("f").min, 0]), "odd": np.float32(30001)}
    model = model_of(KEPT[case], {"x": x}, **constants)
    assert_allclose(
        checked(build(model, fp16=True), x), by_onnx_runtime(model, {"x": x})[0], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("opset", "attribute", "precision"),
    [
        (21, "", np.float32),
        (23, "", np.float16),
        (23, f"<precision={TensorProto.FLOAT}>", np.float32),
    ],
)
def test_q_divides_in_the_precision_of_its_opset(build, opset, attribute, precision):
    x, scale = np.float16(40 * np.random.default_rng(0).standard_normal(5000)), np.float16(0.3337)
    body = f"y = QuantizeLinear{attribute}(x, scale, zero)"
    model = model_of(body, {"x": x}, opset=opset, scale=scale, zero=np.int8(0))

    def codes(dtype):
        return np.rint(dtype(x) / dtype(scale)).clip(-128, 127)

    assert (codes(np.float16) != codes(np.float32)).any()
    assert_array_equal(checked(build(model), x), codes(precision))


def test_q_in_blocks_divides_in_that_precision_too(build):
    x = np.float16(40 * np.random.default_rng(0).standard_normal((2, 2000)))
    body = "y = QuantizeLinear<block_size=1000>(x, scale, zero)"
    constants = {
        "scale": np.float16([[0.3337, 0.71], [0.39, 0.57]]),
        "zero": np.zeros((2, 2), np.int8),
    }
    model = model_of(body, {"x": x}, opset=23, **constants)
    assert_array_equal(build(model)(x), ReferenceEvaluator(model).run(None, {"x": x})[0])


def test_the_q_of_a_released_engine_still_divides_in_fp32(build):
    """Release 0.1 wrote opset 24 without a precision, whatever the model's opset was."""
    x, scale = np.float16(40 * np.random.default_rng(0).standard_normal(5000)), np.float16(0.3337)
    model = model_of(
        "y = QuantizeLinear(x, scale, zero)", {"x": x}, opset=24, scale=scale, zero=np.int8(0)
    )
    model.producer_name = "qfuse"
    assert_array_equal(build(model)(x), np.rint(np.float32(x) / np.float32(scale)).clip(-128, 127))
