"""TensorRT's calibration caches."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli.quantize.files import NO_BUDGET, cached_ranges, one_convolution, parameters_of, saved

CACHE = Path("ranges.cache")
FROM_TENSORRT = (
    "TRT-100300-EntropyCalibration2\n"
    "input0: 3c010a14\n"
    "(Unnamed Layer* 3) [Constant]_output: 0\n"
    "onnx::Conv_7: 3d8f5c29\n"
)


@pytest.mark.parametrize("format_", ["int8", "fp8"])
def test_a_cache_alone_gives_a_model_and_says_that_it_is_unchecked(quantize, correct, format_):
    quantize("--format", format_, "--write-cache", CACHE)
    result = quantize("--format", format_, "--read-cache", CACHE, data=None)
    assert correct() >= 584
    assert "accuracy is not checked" in result.stderr
    assert (result.report["samples"], result.report["layers"][0]["error"]) == (0, None)


@pytest.mark.parametrize("factor", [1 / 16, 100])
def test_a_stale_cache_does_not_beat_the_data(quantize, correct, factor):
    other = saved("other.npy", factor * np.load("calibration.npy"))
    quantize("--write-cache", CACHE, NO_BUDGET, data=other)
    assert "the data contradicts" in quantize("--read-cache", CACHE).stderr
    assert correct() >= 584


def test_a_written_cache_has_every_tensor_in_tensorrts_form(quantize):
    quantize("--method=minmax", "--write-cache", CACHE)
    assert re.fullmatch(r"TRT-\d+-EntropyCalibration2\n(.+: [0-9a-f]{8}\n)+", CACHE.read_text())
    results = {node.output[0] for node in onnx.load("digits.onnx").graph.node}
    assert set(cached_ranges()) == {"images", *results}
    assert cached_ranges()["images"] == pytest.approx(np.load("calibration.npy").max())


@pytest.mark.parametrize(
    "text",
    [
        FROM_TENSORRT,
        "\ufeff" + FROM_TENSORRT.replace("\n", "\r\n"),
        FROM_TENSORRT.replace("\n", "\r") + "\n",
        "\n" + FROM_TENSORRT.replace("\n", " \t\n\n"),
        FROM_TENSORRT.rstrip().replace("3c010a14", "3C010A14").replace(": ", ":"),
        FROM_TENSORRT.replace("100300-EntropyCalibration2", "8601-MinMaxCalibration"),
    ],
    ids=["plain", "windows", "returns", "spaces", "typed", "minmax"],
)
def test_a_cache_is_read_however_it_was_saved(quantize, text):
    CACHE.write_bytes(text.encode())
    quantize("--read-cache", CACHE, model=one_convolution(1, 3, 4, 4), data=None)
    scale, _ = parameters_of("QuantizeLinear")["input0"]
    assert scale.view(np.uint32) == 0x3C010A14


def test_what_a_cache_lacks_stays_in_float_or_comes_from_data(quantize):
    CACHE.write_text("TRT-8601-EntropyCalibration2\nimages: 3d000000\n")
    alone = quantize("--read-cache", CACHE, data=None)
    assert [layer["quantized"] for layer in alone.report["layers"]] == [True] + [False] * 7
    assert "'/classifier/Gemm' stays in float: ranges.cache has no range" in alone.stderr

    completed = quantize("--read-cache", CACHE, "--write-cache", CACHE)
    assert all(layer["quantized"] for layer in completed.report["layers"])
    assert "come from the cache ranges.cache and not from the data" in completed.stderr
    assert parameters_of("QuantizeLinear")["images"][0] == 1 / 32
    assert cached_ranges()["images"] == 127 / 32
    assert "scores" in cached_ranges()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected a calibration cache"),
        (b'{"images": 0.5}', "expected a calibration cache"),
        (FROM_TENSORRT.encode("utf-16"), "expected a calibration cache"),
        (FROM_TENSORRT[:-4].encode(), "line 4: found 'onnx::Conv_7: 3d8f5'"),
        (b"TRT-8601-EntropyCalibration2\nimages: 0.007874\n", "line 2"),
        (FROM_TENSORRT.encode(), "is it the cache of another model?"),
    ],
    ids=["empty", "json", "utf-16", "cut", "decimal", "of another model"],
)
def test_a_bad_cache_is_refused_with_the_cause(quantize, content, message):
    CACHE.write_bytes(content)
    assert message in quantize("--read-cache", CACHE, data=None, status=1).stderr
