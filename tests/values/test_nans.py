"""A NaN goes through activations, alone or fused, as it does in ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.values.text import by_onnx_runtime, checked, model_of

NUMBERS = {"zero": np.float32(0), "one": np.float32(1), "six": np.float32(6)}
ACTIVATIONS = [
    *("Relu(a)", "Clip(a, zero, six)", "Clip(a, zero, one)", "Clip(a, one)", "Min(a, six)"),
    *("Max(a, zero)", "Max(a, nan)", "Min(nan, a)", "HardSigmoid(a)", "HardSwish(a)"),
    *("Elu(a)", "Selu(a)", "LeakyRelu(a)", "Softplus(a)", "Mish(a)"),
]
BEFORE = {
    "alone": "a = Identity(x)",
    "dense": "a = Conv(x, w)",
    "residual": "c = Conv(x, w) a = Add(c, x)",
    "depthwise": "a = Conv<group=16>(x, d)",
}


@pytest.mark.parametrize(
    ("before", "fp16"), [*((name, False) for name in BEFORE), ("dense", True), ("depthwise", True)]
)
def test_a_nan_stays_a_nan(build, before, fp16):
    random = np.random.default_rng(0)
    x = np.float32(random.integers(-4, 5, (2, 16, 3, 5)) / 2)
    x[0, :, 1, 2] = x[1, :, 2, 4] = np.nan
    weights = {
        "w": np.float32(random.integers(-2, 3, (16, 16, 1, 1)) / 4),
        "d": np.float32(random.integers(-2, 3, (16, 1, 1, 1))),
    }
    for first in range(0, len(ACTIVATIONS), 5):
        some = ACTIVATIONS[first : first + 5]
        body = " ".join([BEFORE[before], *(f"y{n} = {call}" for n, call in enumerate(some))])
        names = " ".join(f"y{n}" for n in range(len(some)))
        model = model_of(body, {"x": x}, names, nan=np.float32("nan"), **NUMBERS, **weights)
        found = checked(build(model, fp16=fp16), x)
        for call, one, wanted in zip(some, found, by_onnx_runtime(model, {"x": x}), strict=True):
            assert np.isnan(wanted).any()
            # The inputs and the sums are exact in FP16, and the curves are approximations.
            assert_allclose(one, wanted, rtol=1e-5, atol=1e-6, err_msg=call)


def test_a_nan_passes_a_clip_whose_channels_are_scaled_apart(build):
    x = np.float32([[[np.nan, 1, 9], [-1, np.nan, 2]]])
    body = "c = Conv<group=2>(x, w) r = Clip(c, zero, six) y = Mul(r, gains)"
    gains = np.float32([[2], [3]])
    model = model_of(body, {"x": x}, w=np.ones((2, 1, 1), "f"), gains=gains, **NUMBERS)
    assert_allclose(build(model)(x), x.clip(0, 6) * gains, rtol=1e-6)
