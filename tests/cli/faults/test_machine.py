"""A machine that lacks something gets a message that says what."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.machine import BUILD_FOLDER
from tests.cli.faults.conftest import MOCKS

BUILD = ("build", "model.onnx", "--shape", "4x3x32x32", "-o", "model.qfe")
PORTS = ("--input", "x.npy", "--output", "y.npy")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"version": 12010}, "driver is for CUDA 12.1; expected one for CUDA 12.2"),
        ({"sm": 52}, "is sm_52; qfuse needs sm_61"),
        ({"start": 803}, "starting the driver"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_unless_the_cpu_is_asked_for(mocked, fault, reason):
    for command in [("run", "model.onnx", *PORTS), ("trtexec", "--onnx=model.onnx")]:
        refusal = mocked(*command, status=1, **fault).stderr
        assert reason in refusal
        assert "--device=cpu" in refusal
    assert not Path("y.npy").exists()
    mocked("run", "model.onnx", *PORTS, "--device=cpu", **fault)


@pytest.mark.parametrize(
    "fault", [{"missing": "libcuda"}, {"start": 100}], ids=["driver", "device"]
)
def test_without_a_gpu_the_cpu_runs_a_model_but_no_gpus_engine(mocked, fault, monkeypatch):
    assert "using CPU" in mocked("run", "model.onnx", *PORTS, **fault).stderr
    mocked("run", "model.onnx", *PORTS, "--device", "cuda", status=1, **fault)
    verdict = mocked("trtexec", "--onnx=model.onnx", "--buildOnly", **fault).stdout.splitlines()[-1]
    assert re.match("&&&& PASSED .*on the CPU", verdict)

    mocked(*BUILD)
    assert "built for a GPU" in mocked("run", "model.qfe", *PORTS, status=1, **fault).stderr
    mocked("build", "model.qfe", "--device", "cpu", "-o", "cpu.qfe", **fault)
    mocked("run", "cpu.qfe", *PORTS, **fault)
    monkeypatch.setenv("QFUSE_DEVICE", "cpu")
    assert "using CPU" in mocked("run", "model.qfe", *PORTS, **fault).stderr


def test_cuda_is_the_current_gpu_and_a_pickle_keeps_no_ordinal():
    def printed(script, gpus):
        variables = {
            "LD_LIBRARY_PATH": f"{MOCKS}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "MOCK_GPUS": str(gpus),
            "PYTHONPATH": str(BUILD_FOLDER / "python"),
        }
        command = [sys.executable, "-c", f"import copy, pickle, qfuse; {script}"]
        return subprocess.check_output(command, env={**os.environ, **variables}, text=True).split()

    sender = """engine = qfuse.build("model.onnx", device="cuda:1", tune=False)
pickle.dump(engine, open("engine.pickle", "wb"))
print(qfuse.build("model.onnx", device="cuda", tune=False).device, copy.deepcopy(engine).device)"""
    assert printed(sender, gpus=4) == ["cuda:3", "cuda:1"]
    assert printed('print(pickle.load(open("engine.pickle", "rb")).device)', gpus=1) == ["cuda:0"]


def test_a_tactic_that_the_driver_refuses_gives_way_to_another(mocked, any_size):
    def family(**settings):
        words = "explain", any_size, "--shape", "1x3x64x64", "--cache-dir", "", "--json", "-"
        return json.loads(mocked(*words, **settings).stdout)["layers"][-1]["kernel"].split()[0]

    usual = family()
    assert family(refuses=f"{usual}/{usual}.cuh") != usual


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx(mocked, cache):
    assert "warning" not in mocked("run", "model.onnx", *PORTS, sm=130).stderr
    assert all(b"-arch=compute_120" in entry.read_bytes() for entry in cache.glob("*.cubin"))


@pytest.mark.parametrize("version", [12020, 12060, 12080])
def test_a_driver_of_cuda_12_gets_the_kernels_of_nvrtc_12(mocked, version):
    mocked(*BUILD)
    for source in [("model.qfe",), ("model.onnx",), ("model.onnx", "--target=sm_90")]:
        assert "warning" not in mocked("run", *source, *PORTS, version=version).stderr

    words = "run", "model.qfe", *PORTS, "--cache-dir", ""
    refusal = mocked(*words, version=version, missing="libnvrtc.so.12", status=1).stderr
    assert "a driver of CUDA 12 needs NVRTC 12" in refusal


def test_only_hopper_needs_nvrtc_12_4(mocked):
    mocked(*BUILD, version=12020, minor=2, sm=86)
    assert "NVRTC 12.4 or later" in mocked(*BUILD, version=12020, minor=2, status=1).stderr


def test_an_engine_for_a_target_runs_at_once_and_is_tuned_by_building_it_again(mocked, monkeypatch):
    mocked(*BUILD, "--target=sm_90")
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    assert "timing" not in mocked("run", "model.qfe", *PORTS, missing="libnvrtc").stderr

    assert "timing layers" in mocked("build", "model.qfe", "-o", "model.qfe").stderr
    monkeypatch.setenv("QFUSE_CACHE_DIR", "still empty")
    again = mocked("build", "model.qfe", "-o", "model.qfe", missing="libnvrtc")
    assert "timing" not in again.stderr


def test_only_compiling_needs_nvrtc(mocked, monkeypatch):
    assert "needs NVRTC" in mocked(*BUILD, missing="libnvrtc", status=1).stderr
    assert not Path("model.qfe").exists()

    mocked(*BUILD)
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    assert "using Mock sm_90" in mocked("run", "model.qfe", *PORTS, missing="libnvrtc").stderr


def test_an_engine_file_runs_another_image_size_without_nvrtc(mocked, any_size, monkeypatch):
    build = ("build", any_size, "--shape", "1x3x16x16", "-o")
    mocked(*build, "flexible.qfe")
    mocked(*build, "fixed.qfe", "--no-flexible")
    mocked("build", "fixed.qfe", "--flexible", "-o", "mended.qfe")
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")

    for file in ("flexible.qfe", "mended.qfe"):
        assert "x4x30x30" in mocked("run", file, *PORTS, missing="libnvrtc").stderr
        mocked(
            "trtexec",
            f"--loadEngine={file}",
            "--shapes=x:2x3x9x40",
            "--duration=0",
            missing="libnvrtc",
        )
    assert "needs NVRTC" in mocked("run", "fixed.qfe", *PORTS, missing="libnvrtc", status=1).stderr


@pytest.mark.parametrize("source", ["model.onnx", "model.qfe"], ids=["tuning", "running"])
def test_too_little_gpu_memory_is_named_and_spoils_no_later_run(mocked, monkeypatch, source):
    mocked(*BUILD)
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")

    message = mocked("run", source, *PORTS, bytes=20_000, status=1).stderr

    assert re.search(r"allocating \d+ bytes on Mock sm_90: out of memory", message)
    assert "smaller batch" in message
    assert not Path("y.npy").exists()
    mocked("run", source, *PORTS)


def test_an_engine_for_another_gpu_is_specialised_again(mocked, monkeypatch):
    mocked(*BUILD, sm=90)
    monkeypatch.setenv("QFUSE_CACHE_DIR", "empty")
    before = Path("model.qfe").read_bytes()

    log = mocked("run", "model.qfe", *PORTS, sm=86).stderr

    assert all(step in log for step in ["using Mock sm_86", "compiling kernels", "timing layers"])
    assert Path("model.qfe").read_bytes() == before

    mocked("build", "model.qfe", "-o", "model.qfe", sm=86)
    monkeypatch.setenv("QFUSE_CACHE_DIR", "still empty")
    for sm in (86, 90):
        assert "timing" not in mocked("run", "model.qfe", *PORTS, sm=sm, missing="libnvrtc").stderr
