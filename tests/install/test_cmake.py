import shlex
import shutil
import subprocess

import numpy as np
import pytest

import qfuse
from bench.machine import BUILD_FOLDER, REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def output_of(*words):
    result = subprocess.run(words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Is moved after the install, so that no absolute path can serve."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD_FOLDER, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_library_is_under_15_megabytes(prefix):
    [library] = prefix.glob("lib*/libqfuse.so")
    assert library.stat().st_size < 15_000_000


def test_the_compiler_lies_beside_the_library(prefix):
    [library] = prefix.glob("lib*/libqfuse.so")
    assert library.with_name("qfuse-compiler").is_file()


def test_the_installed_program_uses_the_installed_library(prefix):
    assert f"=> {prefix}/" in output_of("ldd", prefix / "bin/qfuse")
    model = EXAMPLES / "tiny_resnet.onnx"
    assert "int8" in output_of(prefix / "bin/qfuse", "explain", model, "--device=cpu")


def test_an_outside_project_finds_the_package(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shutil.copy(REPOSITORY / "tests/install/outside/CMakeLists.txt", ".")
    shutil.copy(EXAMPLES / "classify.cpp", ".")
    output_of("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build")
    files = [EXAMPLES / "tiny_resnet.onnx", EXAMPLES / "images.npy", "model.qfe"]
    assert "image 1: class" in output_of("build/classify", *files)


def test_a_c99_program_links_through_pkg_config(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [description] = prefix.glob("lib*/pkgconfig")
    monkeypatch.setenv("PKG_CONFIG_PATH", str(description))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(description.parent), prepend=":")
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", "qfuse"))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output_of("cc", *strict, EXAMPLES / "classify.c", *flags, "-o", "classify")

    images, model = np.load(EXAMPLES / "images.npy"), EXAMPLES / "tiny_resnet.onnx"
    images.tofile("images.bin")
    classes = qfuse.build(model, device="cpu")(images).argmax(1)
    expected = "".join(f"image {number}: class {best}\n" for number, best in enumerate(classes))
    assert output_of("./classify", model, "images.bin") == expected


def test_the_c_library_shows_only_versioned_c_functions(prefix):
    [library] = prefix.glob("lib*/libqfuse_c.so.1")
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    names = {line.split()[-1] for line in lines} - {"QFUSE_C_1"}
    assert names and all(n.startswith("qfuse_") and n.endswith("@@QFUSE_C_1") for n in names)


def test_the_archive_brings_its_own_protobuf(tmp_path):
    output_of(
        "make", "--directory", REPOSITORY, "--old-file=program", "archive", f"DIST={tmp_path}"
    )
    [archive] = tmp_path.glob("qfuse-*.tar.gz")
    output_of("tar", "--extract", "--file", archive, "--directory", tmp_path)
    needed = output_of("ldd", tmp_path / "qfuse/bin/qfuse").splitlines()
    [protobuf] = (line for line in needed if "libprotobuf" in line)
    assert f"=> {tmp_path}/" in protobuf
    assert list(tmp_path.glob("qfuse/lib*/pkgconfig/qfuse.pc"))
