"""The ranges and codes that calibration chooses, against NumPy."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.cli.quantize.files import (
    NO_BUDGET,
    cached_ranges,
    noise,
    one_convolution,
    parameters_of,
    saved,
)

# Few enough that clipping pays, with a tail long enough to tell the methods apart.
LONG_TAILED = np.random.default_rng(2).laplace(size=(20, 3, 64, 64)).astype(np.float32)


@pytest.fixture
def input_scale(quantize):
    """By way of a cache, whose ranges are those of all samples, with none held out."""

    def calibrate(samples, *flags):
        model, data = one_convolution("N", 3, 64, 64), saved("data.npy", samples)
        quantize(*flags, NO_BUDGET, "--write-cache=ranges.cache", model=model, data=data)
        quantize(*flags, "--read-cache=ranges.cache", model=model, data=None)
        return float(parameters_of("QuantizeLinear")["input0"][0])

    return calibrate


@pytest.mark.parametrize(("format_", "largest_code"), [("int8", 127), ("fp8", 448)])
def test_minmax_puts_the_largest_magnitude_on_the_largest_code(input_scale, format_, largest_code):
    scale = input_scale(LONG_TAILED, "--method=minmax", "--format", format_)
    assert scale * largest_code == pytest.approx(np.abs(LONG_TAILED).max())


@pytest.mark.parametrize("percentile", [90, 99.9, 100])
def test_percentile_is_numpys_of_the_magnitudes_that_are_not_zero(input_scale, percentile):
    samples = np.maximum(LONG_TAILED, 0)
    exact = np.percentile(samples[samples > 0], percentile)
    # A bin of the histogram is up to 1/1024 of its values wide.
    scale = input_scale(samples, f"--percentile={percentile}")
    assert scale * 127 == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize("format_", ["int8", "fp8"])
def test_mse_is_near_the_best_scale_of_a_search(input_scale, format_):
    def error(scale):
        exact = LONG_TAILED / np.float32(scale)
        if format_ == "int8":
            codes = exact.round().clip(-128, 127)
        else:
            codes = exact.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        return np.mean((codes - exact) ** 2) * scale**2

    widest = np.abs(LONG_TAILED).max() / (127 if format_ == "int8" else 448)
    least = min(error(widest * share) for share in np.linspace(0.4, 1, 31))
    assert error(input_scale(LONG_TAILED, "--format", format_)) < 1.02 * least
    assert format_ == "fp8" or error(widest) > 1.1 * least


def test_entropy_clips_an_outlier_and_leaves_an_even_spread_whole(input_scale):
    samples = noise(20, 3, 64, 64)
    samples[:, 0, 0, 0] = 30
    assert 3 < 127 * input_scale(samples, "--method=entropy") < 8
    even = np.random.default_rng(3).uniform(-5, 5, samples.shape)
    assert 127 * input_scale(even, "--method=entropy") == pytest.approx(5, rel=0.02)


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy", "mse"])
def test_the_order_of_the_samples_does_not_matter(quantize, method):
    def model_from(samples):
        quantize(f"--method={method}", data=saved("data.npy", samples))
        return Path("q.onnx").read_bytes()

    samples = np.load("calibration.npy")
    assert model_from(samples) == model_from(samples[::-1])


def test_the_model_takes_its_range_from_the_samples_that_are_not_held_out(quantize):
    peaks = np.linspace(1, 2, 20, dtype=np.float32)
    samples = LONG_TAILED.clip(-1, 1) * peaks.reshape(-1, 1, 1, 1)
    model = one_convolution("N", 3, 64, 64)
    report = quantize("--method=minmax", model=model, data=saved("data.npy", samples)).report
    assert (report["calibration_samples"], report["held_out_samples"]) == (15, 5)
    assert np.isclose(peaks[14:], 127 * parameters_of("QuantizeLinear")["input0"][0]).any()


@pytest.mark.parametrize(("format_", "largest_code"), [("int8", 127), ("fp8", 448)])
def test_each_filter_has_a_scale_of_its_own(quantize, format_, largest_code):
    quantize("--format", format_, NO_BUDGET)
    weights = [found for found in parameters_of("DequantizeLinear").values() if len(found) == 3]
    assert len(weights) == 8
    middle = 128 if format_ == "int8" else 0
    for codes, scales, zero_points in weights:
        assert scales.shape == (len(codes),)
        np.testing.assert_array_equal(zero_points.astype(np.float32), middle)
        largest = np.abs(codes.astype(np.float32) - middle).reshape(len(codes), -1).max(axis=1)
        # The largest weight may move, to make up for the rounding of others.
        assert np.median(largest) == largest.max() == largest_code
        assert largest.min() > 0.8 * largest_code


@pytest.mark.parametrize(("codes", "after_relu"), [("mixed", np.uint8), ("symmetric", np.int8)])
def test_codes_after_a_relu_are_unsigned_unless_symmetric(quantize, codes, after_relu):
    quantize("--codes", codes, NO_BUDGET)
    zero_points = {name: zero for name, (_, zero) in parameters_of("QuantizeLinear").items()}
    assert zero_points.pop("images").dtype == np.int8
    assert {(zero.dtype.type, int(zero)) for zero in zero_points.values()} == {(after_relu, 0)}


@pytest.mark.gpu
def test_the_gpu_finds_the_ranges_that_the_cpu_finds(quantize):
    flags = ["--method=minmax", "--write-cache=ranges.cache", "--limit=20"]
    quantize(*flags)
    on_cpu = cached_ranges()
    assert "CPU" not in quantize(*flags, gpu=True).stderr
    assert cached_ranges() == pytest.approx(on_cpu, rel=1.5e-2)  # TF32, through a whole network
