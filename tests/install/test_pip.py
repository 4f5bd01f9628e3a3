"""Each compiles the library anew, so set CMAKE_CXX_COMPILER_LAUNCHER=ccache to repeat them."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from PIL import Image, ImageOps

from bench.machine import REPOSITORY

pytestmark = pytest.mark.slow

SCRIPT = """
import json, pickle, numpy, qfuse
images = numpy.load("images.npy")
engine = pickle.loads(pickle.dumps(qfuse.load("model.qfe", device="cpu")))
assert (engine(images) == numpy.load("scores.npy")).all() and engine.check(images)
quantized = qfuse.build(qfuse.quantize("float.onnx", images))
assert "int8" in quantized.explain() and quantized(images).shape == (len(images), 8, 30, 30)
qfuse.quantize("float.onnx", qfuse.Images("photos", mean=0.5, std=0.5), force=True)
qfuse.build(quantized.to_bytes(), target="sm_90").save("float.qfe")
print(json.dumps(sorted({line.split()[-1] for line in open("/proc/self/maps")})))
"""

BEFORE_THE_README = """
import sys
sys.path.append(sys.argv[1])
import qfuse, torch
from torch import nn
torch.manual_seed(0)
network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()).eval()
example = images = torch.randn(2, 3, 24, 24).clamp(-1, 1)
"""
AFTER_THE_README = """
assert qfuse.__file__.startswith(sys.prefix) and "int8" in engine.explain()
with torch.no_grad():
    expected = network(images)
    assert (scores - expected).norm() < 0.15 * expected.norm()
    torch.testing.assert_close(torch.compile(network, backend="qfuse")(images), expected)
"""

THE_PROVIDER = """
import sys
sys.path.append(sys.argv[1])
import numpy, qfuse.ort
assert qfuse.ort.library_path().is_relative_to(sys.prefix)
session = qfuse.ort.session("model.onnx", device="cpu")
assert qfuse.ort.NAME in session.get_providers()
[scores] = session.run(None, {"images": numpy.load("images.npy")})
assert (scores == numpy.load("scores.npy")).all()
"""

# The libraries that a wheel may bring, and the file of each one's licence. None is under a licence
# that would bind the wheel.
BUNDLED = {
    "GraphicsMagick": "graphicsmagick",
    "gomp": "gomp",
    "jpeg": "jpeg",
    "lzma": "lzma",
    "png16": "png",
    "protobuf": "protobuf",
    "sharpyuv": "webp",
    "webp": "webp",
    "webpmux": "webp",
    "zstd": "zstd",
}
# What manylinux lets a wheel expect of every system.
SYSTEM = {"c", "dl", "gcc_s", "m", "pthread", "rt", "stdc++", "z"}
PHOTOS = {
    **{f"photo.{suffix}": {} for suffix in ("jpg", "png", "webp", "bmp", "gif", "ppm")},
    **{
        f"{codec}.tiff": {"compression": codec}
        for codec in ("raw", "tiff_lzw", "tiff_adobe_deflate", "packbits")
    },
}


@pytest.fixture
def venv(tmp_path, monkeypatch):
    """A new environment, entered from a folder outside the checkout."""
    monkeypatch.chdir(tmp_path)
    for name in ["PYTHONPATH", "LD_LIBRARY_PATH"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("QFUSE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=os.pathsep)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    return tmp_path / "venv"


def run(*words):
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE).stdout


def library_name(file):
    return re.match(r"lib([^-.]+)", file.name)[1]


def reads_photos(venv):
    """In every format, and turned as their EXIF data says."""
    text = "g (uint8[1, H, W, 3] x) => (uint8[1, H, W, 3] y) { y = Identity(x) }"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), "id.onnx"
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    noise = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    picture = Image.fromarray(noise).resize((32, 24))
    Path("photos").mkdir()
    for name, options in PHOTOS.items():
        picture.save(file := Path("photos", name), exif=exif, **options)
        expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        flags = [f"--input={file}", f"--size={expected.height}x{expected.width}", "--output=y.npy"]
        run(venv / "bin/qfuse", "run", "id.onnx", "--device=cpu", *flags)
        # The lossy formats leave a decoder's rounding open.
        tolerance = 3 if file.suffix in (".jpg", ".webp") else 0
        np.testing.assert_allclose(np.load("y.npy")[0], np.array(expected, int), atol=tolerance)


def runs_the_readme_and_torch_compile():
    """PyTorch is borrowed from the tests' environment, since it takes gigabytes."""
    [example] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)
    script = BEFORE_THE_README + example + AFTER_THE_README
    run("python", "-c", script, sysconfig.get_path("purelib"))


def does_the_main_job(venv):
    import torch

    shutil.copy(REPOSITORY / "examples/tiny_resnet.onnx", "model.onnx")
    shutil.copy(REPOSITORY / "examples/images.npy", ".")
    layer, example = torch.nn.Conv2d(3, 8, 3), (torch.zeros(1, 3, 32, 32),)
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
    torch.onnx.export(layer, example, "float.onnx", dynamo=False, **axes)

    reads_photos(venv)
    runs_the_readme_and_torch_compile()
    run(venv / "bin/qfuse", "build", "model.onnx", "-o", "model.qfe", "--target=sm_90")
    arrays = ["--input=images.npy", "--output=scores.npy"]
    run(venv / "bin/qfuse", "run", "model.qfe", "--device=cpu", *arrays)
    mapped = [Path(file) for file in json.loads(run("python", "-c", SCRIPT))]
    for library in ["libqfuse", "libprotobuf-lite"]:
        [file] = [file for file in mapped if file.name.startswith(library)]
        assert file.is_relative_to(venv)
    assert not any(file.is_relative_to(REPOSITORY) for file in mapped)
    return mapped


def test_a_wheel(venv):
    run("make", "--directory", REPOSITORY, "wheel", f"DIST={Path.cwd()}")
    [wheel] = Path().glob("qfuse-*manylinux*.whl")
    files = {Path(file.filename): file.file_size for file in zipfile.ZipFile(wheel).infolist()}
    assert {Path("qfuse/py.typed"), Path("qfuse/_core.pyi")} <= files.keys()
    assert Path("qfuse/qfuse-compiler") in files
    [points] = (str(file) for file in files if file.name == "entry_points.txt")
    assert "qfuse = qfuse.torch:backend" in zipfile.ZipFile(wheel).read(points).decode()
    # Those for images are loaded only when one is read.
    for_images = re.compile("libGraphicsMagick|libjpeg|liblzma|libpng|libsharpyuv|libwebp|libzstd")
    assert sum(size for file, size in files.items() if not for_images.match(file.name)) < 15_000_000
    assert ("-cp312-abi3-" if sys.version_info >= (3, 12) else "-cp311-cp311-") in wheel.name

    libraries = [file for file in files if re.match(r"lib(?!qfuse).*\.so", file.name)]
    licences = {file.name for file in files if file.parent.name == "licenses"}
    assert {BUNDLED[library_name(file)] for file in libraries} <= licences
    assert {"LICENSE", "cli11", "eigen3", "fmt", "minizip", "nanobind"} <= licences

    run("pip", "install", wheel)
    mapped = does_the_main_job(venv)
    run("python", "-c", THE_PROVIDER, sysconfig.get_path("purelib"))
    [decoder] = [file for file in mapped if file.name.startswith("libGraphicsMagick")]
    assert decoder.is_relative_to(venv)
    for program in [*decoder.parent.glob("*.so*"), *decoder.parent.glob("qfuse*")]:
        needed = [Path(file) for file in re.findall(r"=> (\S+)", run("ldd", program))]
        assert {library_name(file) for file in needed if not file.is_relative_to(venv)} <= SYSTEM


def test_a_git_url_without_a_cuda_toolkit(venv, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/nonexistent")
    run("pip", "install", f"git+{REPOSITORY.as_uri()}")
    does_the_main_job(venv)
