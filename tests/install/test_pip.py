"""Each compiles the library anew, so set CMAKE_CXX_COMPILER_LAUNCHER=ccache to repeat them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bench.machine import REPOSITORY

pytestmark = pytest.mark.slow

SCRIPT = """
import json, pickle, numpy, qfuse
images = numpy.load("images.npy")
engine = pickle.loads(pickle.dumps(qfuse.load("model.qfe", device="cpu")))
assert (engine(images) == numpy.load("scores.npy")).all() and engine.check(images)
quantized = qfuse.build(qfuse.quantize("float.onnx", images))
assert "int8" in quantized.explain() and quantized(images).shape == (len(images), 8, 30, 30)
qfuse.build(quantized.to_bytes(), target="sm_90").save("float.qfe")
print(json.dumps(sorted({line.split()[-1] for line in open("/proc/self/maps")})))
"""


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


def does_the_main_job(venv):
    import torch

    shutil.copy(REPOSITORY / "examples/tiny_resnet.onnx", "model.onnx")
    shutil.copy(REPOSITORY / "examples/images.npy", ".")
    layer, example = torch.nn.Conv2d(3, 8, 3), (torch.zeros(1, 3, 32, 32),)
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
    torch.onnx.export(layer, example, "float.onnx", dynamo=False, **axes)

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
    assert sum(files.values()) < 15_000_000
    run("pip", "install", wheel)
    mapped = does_the_main_job(venv)
    assert all(file.is_relative_to(venv) for file in mapped if file.name.startswith("libgomp"))


def test_a_git_url_without_a_cuda_toolkit(venv, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/nonexistent")
    run("pip", "install", f"git+{REPOSITORY.as_uri()}")
    does_the_main_job(venv)
