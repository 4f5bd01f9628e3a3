from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.quantize.files import PLAIN_PIXELS, noise, saved


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--method=best", 2, "minmax"),
        ("--method=mse --percentile=99", 2, "give only one"),
        ("--percentile=0.999", 2, "--percentile"),
        ("--format=fp8 --codes=symmetric", 2, "--codes is for INT8"),
        ("--keep-worst=-1", 2, "--keep-worst"),
        ("--max-error=little", 2, "expected a percentage"),
        ("--max-loss=1", 1, "neither labels nor a metric"),
        ("--labels=images.npy", 1, "expected classes"),
        ("--labels=labels.npy", 1, "has 600 labels; expected 200"),
        ("--size=big", 2, "HEIGHTxWIDTH"),
        ("--write-cache=q.onnx", 2, "expected a file for each"),
        ("--write-cache=calibration.npy", 1, "it is the input"),
        ("--write-cache=nowhere/ranges.cache", 1, "nowhere"),
        ("--keep-float=conv1", 1, "no node is named 'conv1'"),
    ],
)
def test_bad_flags(quantize, flags, status, message):
    assert message in quantize(*flags.split(), status=status).stderr
    assert not Path("q.onnx").exists()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (noise(5, 8, 8, 1), "5x8x8x1; expected float32 Nx1x8x8"),
        (np.ones((5, 1, 8, 8), np.uint8), "found uint8"),
        (np.ones((0, 1, 8, 8), np.float32), "found float32 0x1x8x8"),
        (np.zeros((5, 1, 8, 8)) + np.reshape([1, 1, np.nan, 1, 1], (5, 1, 1, 1)), "sample 3"),
    ],
    ids=["shape", "type", "empty", "nan"],
)
def test_bad_arrays_leave_an_earlier_model_as_it_was(quantize, array, message):
    Path("q.onnx").write_text("earlier")
    assert message in quantize(data=saved("bad.npy", array), status=1).stderr
    assert Path("q.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--mean=0.5,0.5,0.5", "the input has 1 channel"),
        ("--mean=128", "--white 255"),
        ("--std=0", "expected numbers above 0"),
        ("--size=9", "has the side 9"),
    ],
)
def test_image_flags_that_do_not_suit_the_model(quantize, flag, message):
    Image.new("L", (8, 8), 200).save("photo.png")
    assert message in quantize(flag, data="photo.png", status=1).stderr


def test_no_data(quantize):
    assert "expected --data or --read-cache" in quantize(data=None, status=2).stderr
    assert "no such folder or file" in quantize(data="photos", status=1).stderr
    Path("photos").mkdir()
    Path("photos/photo.heic").touch()
    assert "photo.heic'; expected .npy or .npz" in quantize(data="photos", status=1).stderr
    Path("photos/photo.jpg").touch()
    assert "cannot be read: 1 of 1" in quantize(*PLAIN_PIXELS, data="photos", status=1).stderr


@pytest.mark.parametrize("flag", ["--json", "--write-cache"])
def test_no_result_replaces_a_sample(qfuse, flag):
    file = Path(saved("data/digits.npy", np.load("calibration.npy")))
    before = file.read_bytes()
    for flags in (["-o", file], ["-o", "q.onnx", flag, file]):
        assert (
            "digits.npy" in qfuse("quantize", "digits.onnx", "--data=data", *flags, status=1).stderr
        )
    assert file.read_bytes() == before


def test_a_model_without_float_layers(quantize, save_model):
    assert "quantized already" in quantize(model="model.onnx", data="x.npy", status=1).stderr
    relu = save_model("relu.onnx", [("Relu", ["x"], "y")], {"x": ["N", 1, 8, 8]}, ["y"])
    assert "nothing to quantize" in quantize(model=relu, status=1).stderr
