"""`qfuse run` on photos, and what `quantize` records for it."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

PIXELS = ["--mean=0.5,0.4,0.3", "--std=0.2", "--fit=letterbox", "--size=16x24", "--bgr"]


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (11, 40, 30, 3), "B")
    ):
        Image.fromarray(pixels).save(f"photos/{number}.png")


@pytest.fixture
def result(qfuse, photos):
    def run(*words):
        qfuse("run", *words, "--output=y.npy")
        return np.load("y.npy")

    return run


def test_a_folder_is_a_batch_in_the_order_of_its_names(result, any_size):
    batch = result(any_size, "--input=photos", *PIXELS)
    assert batch.shape == (11, 4, 14, 22)
    for number in (2, 10):
        alone = result(any_size, f"--input=photos/{number}.png", *PIXELS)
        np.testing.assert_array_equal(batch[number], alone[0])


@pytest.mark.parametrize("pixels", ["rgb", "bgr"])
def test_an_engine_for_frames_gives_what_the_photo_gives(qfuse, result, any_size, pixels):
    qfuse("build", any_size, f"--input-format={pixels}", *PIXELS, "-o", "frames.qfe")
    expected = result(any_size, "--input=photos", *PIXELS)
    np.testing.assert_allclose(result("frames.qfe", "--input=photos"), expected, atol=1e-4)


def test_a_quantized_model_knows_how_its_images_were_read(qfuse, result, any_size):
    qfuse("quantize", any_size, "--data=photos", *PIXELS, "-o", "int8.onnx")
    [record] = onnx.load("int8.onnx").metadata_props
    assert json.loads(record.value)["mean"] == [0.5, 0.4, 0.3]

    expected = result("int8.onnx", "--input=photos", *PIXELS)
    np.testing.assert_array_equal(result("int8.onnx", "--input=photos"), expected)
    framed = result("int8.onnx", "--input=photos", "--input-format=rgb")
    assert np.mean(framed != expected) < 0.02  # Levels on a tie may take either code.


def test_a_photo_that_cannot_serve_is_named(qfuse, photos, any_size):
    def refusal(*words):
        return qfuse("run", any_size, *words, *PIXELS, status=1).stderr

    assert "NV12" in refusal("--input=photos", "--input-format=nv12")
    assert "3.png" in refusal("--input=photos", "--output=photos/3.png")
    Image.new("RGB", (8, 8)).save("photos/4.png")
    assert "4.png': it is 8x8" in refusal("--input=photos", "--input-format=rgb")
    Path("photos/5.png").write_bytes(b"no picture")
    assert "5.png" in refusal("--input=photos")


def test_one_setting_leaves_the_other_recorded_ones(qfuse, result, any_size):
    qfuse("build", any_size, "--shape=1x3x16x24", *PIXELS, "-o", "plain.qfe")
    expected = result(any_size, "--input=photos", *PIXELS)
    for repeated in [[], *([flag] for flag in PIXELS)]:
        np.testing.assert_array_equal(result("plain.qfe", "--input=photos", *repeated), expected)


def test_an_engines_frames_are_not_changed_in_silence(qfuse, photos, any_size):
    for name, other in [("first", []), ("same", ["--limit=8"]), ("other", ["--white=2"])]:
        qfuse("quantize", any_size, "--data=photos", *PIXELS, *other, "-o", f"{name}.onnx")
    qfuse("build", "first.onnx", "--input-format=rgb", "-o", "frames.qfe")

    qfuse("refit", "frames.qfe", "same.onnx", "-o", "frames.qfe")
    refit = qfuse("refit", "frames.qfe", "other.onnx", "-o", "frames.qfe", status=1)
    assert "other settings for images" in refit.stderr
    run = qfuse("run", "frames.qfe", "--input=photos", "--mean=0.1", status=1)
    assert "takes frames already" in run.stderr


@pytest.mark.parametrize("pixels", ["rgb", "bgr"])
def test_eval_fits_photos_as_the_engine_would(qfuse, result, save_model, pixels):
    nodes = [("Conv", ["x", "w"], "a"), ("Flatten", ["a"], "y")]
    model = save_model("classes.onnx", nodes, {"x": ["N", 3, 16, 24]}, ["y"])
    qfuse("build", model, f"--input-format={pixels}", *PIXELS, "-o", "frames.qfe")
    np.save("labels.npy", result("frames.qfe", "--input=photos").argmax(1))

    words = "eval", "frames.qfe", "--data=photos"
    [output] = json.loads(qfuse(*words, "--labels=labels.npy", "--json=-").stdout)["outputs"]
    assert output["top5"] == 1
    assert "takes frames" in qfuse(*words, "--reference", model, status=1).stderr
