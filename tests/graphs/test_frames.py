"""Inputs that take a camera's frames, against Pillow's resizing."""

import pickle

import numpy as np
import onnx
import pytest
from PIL import Image

import qfuse
from bench.machine import REPOSITORY
from tests.graphs.judge import engine_of, on_each_device, parse

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
LEVELS = {"white": 255}


def copying(declared="float[N, 3, 12, 20]"):
    return parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def fitted(frames, fit="crop", size=(12, 20)):
    """N x H x W x C levels, as N x C x height x width."""
    sides = np.array(frames.shape[1:3])
    factors = np.array(size) / sides
    factors = {"crop": factors.max(), "letterbox": factors.min(), "stretch": factors}[fit]
    scaled = np.maximum(np.floor(sides * factors + 0.5), 1).astype(int)
    left, top = (int((scaled[axis] - size[axis]) / 2) for axis in (1, 0))

    def fit_plane(plane):
        picture = Image.fromarray(plane.astype(np.float32))
        result = Image.new("F", size[::-1], 114)
        result.paste(picture.resize(tuple(scaled[::-1]), Image.BILINEAR), (-left, -top))
        return np.array(result)

    return np.array([[fit_plane(plane) for plane in frame.transpose(2, 0, 1)] for frame in frames])


def from_nv12(frames, matrix):
    height = frames.shape[1] // 3 * 2
    pairs = frames[:, height:].reshape(len(frames), height // 2, -1, 2).repeat(2, 1).repeat(2, 2)
    luma = np.maximum(frames[:, :height, :, None] - 16.0, 0)
    return np.clip(np.concatenate([luma, pairs - 128.0], -1) @ np.transpose(matrix), 0, 255)


@pytest.mark.parametrize("fit", ["crop", "stretch", "letterbox"])
@on_each_device
def test_frames_of_any_size_are_fitted_as_pillow_does(device, fit):
    engine = engine_of(
        copying(), device=device, formats={"x": "rgb"}, images={"fit": fit, **LEVELS}
    )
    for shape in [(1, 12, 20), (2, 45, 80), (3, 45, 80), (1, 131, 37), (1, 5, 7), (1, 1, 300)]:
        frames = noise(*shape, 3)
        np.testing.assert_allclose(engine(frames), fitted(frames, fit), atol=2e-3)
        assert engine.check(frames)


@pytest.mark.parametrize(
    ("pixels", "fit", "built"),
    [
        ("rgb", "crop", (1, 720, 1280, 3)),
        ("bgr", "stretch", None),
        ("nv12", "letterbox", (1, 1620, 1920)),
        ("nv12:42", "crop", None),
    ],
)
def test_no_size_of_frames_needs_another_kernel(pixels, fit, built):
    images, shapes = {"fit": fit, **LEVELS}, {"x": built} if built else {}
    engine = engine_of(
        copying(), None, target="sm_90", formats={"x": pixels}, images=images, shapes=shapes
    )
    for height, width in np.random.default_rng(0).integers(42, 1500, (30, 2)).tolist():
        shape = (1, height * 3, width * 2) if "nv12" in pixels else (1, height, width, 3)
        (layer,) = engine.resized(shape).explain_json()["layers"]
        assert layer["kernel"].endswith(" flexible"), shape


@pytest.mark.gpu
@pytest.mark.parametrize(("pixels", "shape"), [("rgb", (2, 131, 37, 3)), ("nv12", (2, 69, 110))])
def test_a_specialised_size_of_frames_keeps_its_bits(pixels, shape):
    engine = engine_of(copying(), "cuda", formats={"x": pixels}, images=LEVELS, specialize_after=1)
    assert engine.resized(shape).is_flexible
    flexible = engine(noise(*shape))
    engine.wait_for_specializations()
    assert not engine.resized(shape).is_flexible
    np.testing.assert_array_equal(engine(noise(*shape)), flexible)


@pytest.mark.parametrize("frames_are_bgr", [False, True])
@pytest.mark.parametrize("model_is_bgr", [False, True])
@on_each_device
def test_colours_are_ordered_and_normalized_for_the_model(device, frames_are_bgr, model_is_bgr):
    images = {"mean": MEAN, "std": STD, "bgr": model_is_bgr}
    formats = {"x": "bgr" if frames_are_bgr else "rgb"}
    engine = engine_of(copying(), device=device, formats=formats, images=images)
    frames = noise(1, 30, 40, 3)
    levels = fitted(frames[..., ::-1] if frames_are_bgr != model_is_bgr else frames)
    expected = (levels / 255 - MEAN[:, None, None]) / STD[:, None, None]
    np.testing.assert_allclose(engine(frames), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("pixels", "matrix"),
    [
        ("nv12", [[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]]),
        ("nv12-709", [[1.164, 0, 1.793], [1.164, -0.213, -0.533], [1.164, 2.112, 0]]),
    ],
)
@on_each_device
def test_nv12_has_the_colours_of_its_standard(device, pixels, matrix):
    engine = engine_of(copying(), device=device, formats={"x": pixels}, images=LEVELS)
    frames = noise(2, 33, 50)
    np.testing.assert_allclose(engine(frames), fitted(from_nv12(frames, matrix)), atol=0.2)
    assert engine.check(frames)


@pytest.mark.parametrize(("pixels", "shape"), [("bgr", (2, 30, 42, 3)), ("nv12", (2, 30, 42))])
@on_each_device
def test_the_padding_of_rows_is_not_read(device, pixels, shape):
    frames = noise(*shape)
    padded = noise(2, 30, 160)
    padded[..., : frames[0, 0].size] = frames.reshape(2, 30, -1)
    plain, pitched = (
        engine_of(copying(), device=device, formats={"x": text}, images=LEVELS)
        for text in (pixels, f"{pixels}:42")
    )
    np.testing.assert_array_equal(pitched(padded), plain(frames))


@pytest.mark.parametrize(
    ("declared", "arranged", "error"),
    [
        ("float[N, 12, 20, 3]", lambda x: x.transpose(0, 2, 3, 1), 2e-3),
        ("uint8[N, 12, 20, 3]", lambda x: x.transpose(0, 2, 3, 1), 0.502),
        ("float16[1, 3, 12, 20]", lambda x: x, 0.065),
        ("float[3, 12, 20]", lambda x: x[0], 2e-3),
        ("float[N, 3, H, W]", lambda x: x, 2e-3),
        ("float[N, 1, 12, 20]", lambda x: np.einsum("nchw,dc", x, [[0.299, 0.587, 0.114]]), 2e-3),
    ],
)
@on_each_device
def test_each_kind_of_image_input_takes_frames(device, declared, arranged, error):
    images = {"size": (12, 20), **LEVELS}
    engine = engine_of(copying(declared), device=device, formats={"x": "rgb"}, images=images)
    frames = noise(1, 30, 40, 3)
    result = engine(frames)
    expected = arranged(fitted(frames))
    np.testing.assert_allclose(result, np.reshape(expected, result.shape), atol=error, rtol=0)


@pytest.fixture
def resnet():
    return onnx.load(REPOSITORY / "examples/tiny_resnet.onnx")


@on_each_device
def test_one_launch_comes_before_the_first_convolution(device, resnet):
    images = {"mean": MEAN, "std": STD}
    engine = engine_of(resnet, device=device, formats={"images": "nv12"}, images=images)
    first, second = engine.explain_json()["layers"][:2]
    assert first["kind"] == "fit_frame" and "conv" in second["kind"]
    assert engine.batch_is_dynamic
    assert engine.check(noise(2, 72, 64))


def test_files_pickles_and_refits_keep_the_frames(resnet):
    options = {"device": "cpu", "formats": {"images": "bgr"}, "images": {"mean": MEAN, "std": STD}}
    engine, frames = engine_of(resnet, **options), noise(2, 50, 70, 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine))(frames), engine(frames))

    before = engine(frames)
    codes = max(resnet.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    flipped = onnx.numpy_helper.to_array(codes)[::-1]
    codes.CopyFrom(onnx.numpy_helper.from_array(flipped, codes.name))
    engine.refit(resnet)
    np.testing.assert_array_equal(engine(frames), engine_of(resnet, **options)(frames))
    assert (engine(frames) != before).any()


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("rgb", (1, 3, 30, 40), "input 'x' has shape 1x3x30x40"),
        ("nv12", (1, 31, 40), "31 rows of 40 pixels; NV12 has 3/2 of an even height"),
        ("nv12", (1, 30, 41), "an even width"),
        ("rgb:40", (1, 30, 100), "rows of 100 bytes; expected at least 120"),
        ("rgb", (1, 1, 20_000, 3), "limit for a side is 16384"),
        ("rgb:0", (1, 30, 40, 3), "rgb:WIDTH"),
    ],
)
def test_wrong_frames_are_named(text, shape, message):
    with pytest.raises(qfuse.Error, match=message):
        engine_of(copying(), device="cpu", formats={"x": text}, images=LEVELS)(noise(*shape))


def test_the_normalization_is_never_guessed():
    with pytest.raises(qfuse.Error, match="mean and std"):
        engine_of(copying(), device="cpu", formats={"x": "rgb"})
