"""Calibration data as users have it: arrays, and folders of images."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

from tests.cli.quantize.files import (
    NO_BUDGET,
    PLAIN_PIXELS,
    FloatSketch,
    cached_ranges,
    noise,
    one_convolution,
    saved,
)

HEIGHT, WIDTH = 5, 7
SAMPLES = noise(6, 3, HEIGHT, WIDTH) * np.arange(1, 7, dtype=np.float32).reshape(-1, 1, 1, 1)
PIXELS = np.random.default_rng(4).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)


@pytest.fixture
def seen(quantize):
    """The largest magnitude of each element of the input, which a cache holds for this model."""

    def calibrate(data, *flags, shape=(3, HEIGHT, WIDTH), batch="N", metadata=None, status=0):
        sketch = FloatSketch()
        flat = sketch.node("Flatten", sketch.input(batch, *shape))
        elements = [sketch.node("Slice", flat, [i], [i + 1], [1]) for i in range(np.prod(shape))]
        product = sketch.node("MatMul", flat, sketch.weights(len(elements), 2))
        model = sketch.save("probe.onnx", product, *elements)
        described = onnx.load(model)
        onnx.helper.set_model_props(described, {"mean": "0"} if metadata is None else metadata)
        onnx.save(described, model)
        flags = [*flags, "--method=minmax", "--write-cache=ranges.cache", NO_BUDGET]
        calibrate.result = quantize(*flags, model=model, data=data, status=status)
        if status != 0:
            return calibrate.result.stderr
        ranges = cached_ranges()
        return np.reshape([ranges[name] for name in elements], shape)

    return calibrate


def folder_with(picture, name="photo.png"):
    Path("photos").mkdir(exist_ok=True)
    picture.save(Path("photos", name))
    return "photos"


def planes(picture):
    return np.asarray(picture.convert("RGB")).transpose(2, 0, 1) / 255


ARRAYS = {
    "one file": {"all.npy": SAMPLES},
    "float64 in Fortran order": {"all.npy": np.asfortranarray(SAMPLES, np.float64)},
    "a stack of batches": {"all.npy": SAMPLES.reshape(2, 3, 3, HEIGHT, WIDTH)},
    "samples without a batch axis": {f"{i}.npy": sample for i, sample in enumerate(SAMPLES)},
    "uneven batches in subfolders": {"a/0.npy": SAMPLES[:1], "b/0.npy": SAMPLES[1:]},
    "labels beside them": {"x.npy": SAMPLES, "labels.npy": np.arange(6)},
}


@pytest.mark.parametrize("batch", ["N", 4])
@pytest.mark.parametrize("form", ARRAYS)
def test_every_sample_of_the_arrays_counts(seen, form, batch):
    for name, array in ARRAYS[form].items():
        saved(Path("data", name), array)
    np.testing.assert_allclose(seen("data", batch=batch), np.abs(SAMPLES).max(axis=0), rtol=1e-6)
    assert seen.result.report["samples"] == 6


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"arr_0": SAMPLES},
        {"names": np.array(["cat", "dog"]), "y": np.arange(6), "x_train": SAMPLES},
        {"masks": 9 * SAMPLES, "images": np.asfortranarray(SAMPLES)},
        {f"sample{i}": sample for i, sample in enumerate(SAMPLES)},
    ],
    ids=["unnamed", "with labels", "with masks", "one by one"],
)
def test_an_npz_file_is_read(seen, save, arrays):
    save("all.npz", **arrays)
    np.testing.assert_allclose(seen("all.npz"), np.abs(SAMPLES).max(axis=0), rtol=1e-6)
    assert seen.result.report["samples"] == 6


def test_a_damaged_npz_file_is_refused(seen):
    np.savez("all.npz", np.tile(SAMPLES, (20, 1, 1, 1)))
    content = bytearray(Path("all.npz").read_bytes())
    content[30_000] ^= 1
    Path("all.npz").write_bytes(content)
    assert "the archive is damaged" in seen("all.npz", status=1)
    Path("all.npz").write_bytes(content[:-100])
    assert "not a whole .npz file" in seen("all.npz", status=1)


@pytest.mark.parametrize("shape", [(5, 3, 4), (1, 5, 3, 4), (1, 1, 5, 3, 4)])
def test_a_larger_volume_is_cut_into_tiles_that_cover_it(seen, shape):
    volume = np.random.default_rng(5).uniform(1, 2, (5, 3, 4)).astype(np.float32)
    tiles = [volume[z : z + 2, :, x : x + 3] for z in (0, 1, 3) for x in (0, 1)]
    largest = seen(saved("scan.npy", volume.reshape(shape)), shape=(1, 2, 3, 3))
    np.testing.assert_allclose(largest[0], np.max(tiles, axis=0), rtol=1e-6)
    assert "found float32" in seen("scan.npy", shape=(1, 2, 4, 3), status=1)


@pytest.mark.parametrize("shape", [(HEIGHT, WIDTH, 3), ("H", "W", 3)])
def test_the_rows_of_an_input_without_a_batch_axis_are_no_samples(quantize, shape):
    sketch = FloatSketch()
    x = sketch.node(
        "Unsqueeze", sketch.node("Transpose", sketch.input(*shape), perm=[2, 0, 1]), [0]
    )
    model = sketch.save("single.onnx", sketch.conv(x, 4, 3, 3, 3))
    data = saved("all.npy", SAMPLES.transpose(0, 2, 3, 1))
    assert quantize(NO_BUDGET, model=model, data=data).report["samples"] == 6


def test_an_image_with_32_bits_is_refused(seen):
    Image.fromarray(PIXELS[..., 0].astype(np.float32)).save("floats.tif")
    assert "32 bits a channel" in seen("floats.tif", status=1)


def test_a_limit_spreads_over_all_the_data(seen):
    largest = seen(saved("all.npy", SAMPLES), "--limit=2")
    np.testing.assert_allclose(largest, np.abs(SAMPLES[[0, 3]]).max(axis=0), rtol=1e-6)


def test_samples_may_differ_in_size(quantize):
    saved("data/small.npy", noise(3, 5, 5))
    saved("data/large.npy", np.full((3, 9, 7), 20.0))
    flags = ["--method=minmax", "--write-cache=ranges.cache", NO_BUDGET]
    result = quantize(*flags, model=one_convolution("N", 3, "H", "W"), data="data")
    assert (result.report["samples"], cached_ranges()["input0"]) == (2, pytest.approx(20))


def test_each_of_several_inputs_has_a_file_or_a_folder(quantize):
    sketch = FloatSketch()
    sides = [sketch.conv(sketch.input("N", 3, HEIGHT, WIDTH), 4, 3, 1, 1) for _ in range(2)]
    model = sketch.save("two.onnx", sketch.node("Add", *sides))
    saved("data/input0.npy", SAMPLES)
    assert "no folder 'input1'" in quantize(model=model, data="data", status=1).stderr
    saved("data/input1/0.npy", 2 * SAMPLES[:4])
    assert "has 4 samples" in quantize(model=model, data="data", status=1).stderr
    saved("data/input1/1.npy", 2 * SAMPLES[4:])
    quantize("--write-cache=ranges.cache", NO_BUDGET, model=model, data="data")
    assert cached_ranges()["input1"] == pytest.approx(2 * cached_ranges()["input0"])
    np.savez("both.npz", input1=3 * SAMPLES, input0=SAMPLES)
    quantize("--write-cache=ranges.cache", NO_BUDGET, model=model, data="both.npz")
    assert cached_ranges()["input1"] == pytest.approx(3 * cached_ranges()["input0"])


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "photo.png") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *(("RGB", name) for name in ("PHOTO.PNG", "photo.jpg", "IMG 1.JPEG")),
        *((mode, "photo.JPG") for mode in ("L", "CMYK")),
        *(("RGB", f"photo.{suffix}") for suffix in ("jfif", "jpe", "bmp", "tif", "webp", "ppm")),
        *((mode, "photo.TIFF") for mode in ("L", "RGBA", "CMYK")),
        *((mode, "photo.bmp") for mode in ("L", "P")),
    ],
)
def test_an_image_is_read_as_pillow_reads_it(seen, mode, name):
    picture = PICTURE.convert(mode)
    if "A" in mode:
        picture.putalpha(100)
    values = seen(folder_with(picture, name))
    # JPEG leaves a decoder's rounding open.
    tolerance = 3 / 255 if ".j" in name.lower() else 1e-6
    np.testing.assert_allclose(values, planes(Image.open(Path("photos", name))), atol=tolerance)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 7])
def test_an_image_is_turned_as_its_exif_says(seen, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PICTURE.transpose(Image.Transpose.TRANSPOSE) if orientation > 4 else PICTURE
    stored.save(name := f"photo.{suffix}", exif=exif)
    expected = planes(ImageOps.exif_transpose(Image.open(name)))
    np.testing.assert_allclose(seen(name), expected, atol=3 / 255)


def test_the_content_of_a_file_decides_and_never_runs_a_program(seen):
    PICTURE.save(Path(folder_with(PICTURE), "misnamed.jpg"), "PNG")
    Path("photos/drawing.png").write_text('<?xml version="1.0"?><svg width="7" height="5"/>')
    seen("photos")
    assert seen.result.report["samples"] == 2
    assert "drawing.png': it is not a JPEG, PNG" in seen.result.stderr


@pytest.mark.parametrize("name", ["photo.png", "photo.tif"])
def test_a_16_bit_image_keeps_its_depth(seen, name):
    levels = PIXELS[..., 0].astype(np.uint16) * 16 + 7
    values = seen(folder_with(Image.fromarray(levels), name), shape=(1, HEIGHT, WIDTH))
    np.testing.assert_allclose(values[0], levels / 65535, rtol=1e-5)


def test_the_model_decides_on_grey_and_on_channels_last(seen):
    photos = folder_with(PICTURE)
    np.testing.assert_allclose(seen(photos, shape=PIXELS.shape, batch=1), PIXELS / 255, atol=1e-6)
    grey = np.asarray(PICTURE.convert("L")) / 255
    np.testing.assert_allclose(seen(photos, shape=(1, HEIGHT, WIDTH))[0], grey, atol=2 / 255)


def test_mean_and_deviation_follow_the_models_channels(seen):
    flags = ["--bgr", "--white=255", "--mean=104,117,123", "--std=58,57,2"]
    expected = (PIXELS[..., ::-1] - np.array([104, 117, 123])) / np.array([58, 57, 2])
    values = seen(folder_with(PICTURE), *flags)
    np.testing.assert_allclose(values, np.abs(expected).transpose(2, 0, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("metadata", "mean", "deviation"),
    [
        ({"mean": "(0.1, 0.2, 0.3)", "std": "[0.5, 0.5, 0.25]"}, [0.1, 0.2, 0.3], [0.5, 0.5, 0.25]),
        ({"image_mean": "[127.5]", "image_std": "51"}, 0.5, 0.2),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, 0.5, 0.5),
        ({"Image.NominalPixelRange": "NominalRange_0_255"}, 0, 1 / 255),
        ({"author": "Ultralytics"}, 0, 1),
    ],
)
def test_the_models_metadata_may_state_the_normalization(seen, metadata, mean, deviation):
    expected = np.abs((PIXELS / 255 - mean) / deviation).transpose(2, 0, 1)
    np.testing.assert_allclose(seen(folder_with(PICTURE), metadata=metadata), expected, atol=1e-4)
    told = seen("photos", *PLAIN_PIXELS, metadata=metadata)
    np.testing.assert_allclose(told, planes(PICTURE), atol=1e-6)


def test_images_without_a_stated_normalization_are_refused(seen):
    assert "--mean 0 --std 1" in seen(folder_with(PICTURE), metadata={}, status=1)
    assert "'grey' for 'mean'" in seen("photos", metadata={"mean": "grey"}, status=1)


@pytest.mark.parametrize(
    ("fit", "scaled", "corner"),
    [("crop", (7, 7), (0, -1)), ("stretch", (7, 5), (0, 0)), ("letterbox", (5, 5), (1, 0))],
)
def test_an_image_is_resized_as_pillow_does_it(seen, fit, scaled, corner):
    square = PICTURE.resize((17, 17))
    expected = Image.new("RGB", (WIDTH, HEIGHT), (114, 114, 114))
    expected.paste(square.resize(scaled, Image.Resampling.BILINEAR), corner)
    values = seen(folder_with(square), "--fit", fit)
    np.testing.assert_allclose(values, planes(expected), atol=1.01 / 255)  # Pillow rounds twice


def test_a_model_for_any_size_needs_the_size(quantize):
    def messages(*flags, status=0):
        model, photos = one_convolution("N", 3, "H", "W"), folder_with(PICTURE)
        return quantize(*flags, *PLAIN_PIXELS, model=model, data=photos, status=status).stderr

    assert "--size 224x224" in messages(status=1)
    assert "as 8x10 RGB" in messages("--size=8x10")
    assert "as 1x8192 RGB" in messages("--size=1x8192")
    assert "8193; expected at most 8192" in messages("--size=1x8193", status=1)


def test_stray_and_damaged_files_are_passed_over_with_a_word(seen):
    photos = Path(folder_with(PICTURE))
    folder_with(PICTURE, "copy.png")
    (photos / "cut.png").write_bytes((photos / "photo.png").read_bytes()[:60])
    for name in ("._photo.png", ".DS_Store", "Thumbs.db", "empty.jpg"):
        (photos / name).touch()
    saved(photos / "labels.npy", np.arange(1))
    (photos / "loop").symlink_to(".")
    np.testing.assert_allclose(seen(photos), planes(PICTURE), atol=1e-6)
    assert seen.result.report["samples"] == 2
    for words in ("cut.png", "empty.jpg", "2 other files"):
        assert words in seen.result.stderr
    assert "._photo" not in seen.result.stderr


def test_data_that_is_mostly_unreadable_is_refused(seen):
    saved("arrays/one.npy", SAMPLES[0])
    os.truncate(saved("arrays/all.npy", SAMPLES), SAMPLES.nbytes)
    assert "all.npy': it is truncated" in seen("arrays", status=1)
    saved("arrays/all.npy", SAMPLES.transpose(0, 2, 3, 1))
    assert "most of the data in 'arrays' cannot be used" in seen("arrays", status=1)

    photos = Path(folder_with(PICTURE))
    for suffix, cause in [("jpg", "cannot be read: 2 of 3"), ("heic", "does not read")]:
        for number in range(2):
            (photos / f"{number}.{suffix}").touch()
        assert cause in seen(photos, status=1)
        for file in photos.glob(f"*.{suffix}"):
            file.unlink()


# A child's peak starts at its parent's, so the parent must be small.
PRINT_PEAK_KIB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def test_memory_does_not_grow_with_the_data(quantize, monkeypatch):
    # Freed samples then leave the process. In glibc's heap, their holes vary by 10 MB between runs.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    model = one_convolution("N", 3, 224, 224, stride=16)

    def peak_bytes(count):
        samples = np.lib.format.open_memmap("all.npy", "w+", np.float32, (count, 3, 224, 224))
        samples[:, 0, 0, 0] = np.linspace(1, 2, count)
        samples.flush()
        result = quantize(
            model=model, data="all.npy", before=[sys.executable, "-c", PRINT_PEAK_KIB]
        )
        assert result.report["samples"] == count
        return 1024 * int(result.stdout)

    added_bytes = 100 * 3 * 224 * 224 * 4
    assert peak_bytes(120) - peak_bytes(20) < added_bytes / 10
