"""Each kind of GPU gets the families that it can run, and their code has the right instructions."""

import json
import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest

from bench import workloads
from bench.machine import REPOSITORY

FUSIONS = REPOSITORY / "examples" / "fusions"
HOPPER = ["--target", "sm_90"]
PRODUCTS = {"convolution", "gemm", "separable"}


def kernels(qfuse, model, *flags):
    layers = json.loads(qfuse("explain", model, "--json", "-", *flags).stdout)["layers"]
    return [layer["kernel"].split() for layer in layers if layer["kind"] in PRODUCTS]


def instructions(qfuse, model, *flags):
    """The opcodes in all of a model's kernels, with their modifiers."""
    qfuse("build", model, "-o", "model.qfe", "--cache-dir", "kernels", *flags)
    nvdisasm = distribution("nvidia-cuda-nvdisasm").locate_file("nvidia/cu13/bin/nvdisasm")
    found = set()
    for entry in Path("kernels").glob("*.cubin"):
        _checksum, cubin = entry.read_bytes().split(b"\n", 1)
        Path("kernel.cubin").write_bytes(cubin)
        listing = subprocess.check_output([nvdisasm, "-c", "kernel.cubin"], text=True)
        found.update(re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*)", listing))
    return found


@pytest.mark.parametrize(
    ("flags", "family"),
    [
        (["--target", "sm_61"], "cuda_cores"),
        (["--target", "sm_75"], "mma"),
        (["--target", "sm_120"], "few_pixels"),
        ([*HOPPER, "--restrict-to", "sm_80"], "few_pixels"),
        ([*HOPPER, "--no-tensor-cores"], "cuda_cores"),
    ],
)
def test_every_convolution_gets_the_family_of_its_cores(qfuse, flags, family):
    first, *others = (words[0] for words in kernels(qfuse, "model.onnx", *flags))
    assert first == (family if family == "cuda_cores" else "stem")
    assert set(others) == {family}


@pytest.mark.parametrize(
    ("flags", "family"),
    [
        (["--target", "sm_75"], "cuda_cores"),
        (["--target", "sm_75", "--fp16"], "stem"),
        (["--target", "sm_80"], "stem"),
        ([*HOPPER, "--no-tf32"], "cuda_cores"),
    ],
)
def test_float32_is_on_tensor_cores_only_as_tf32(qfuse, any_size, flags, family):
    flags = [*flags, "--shape", "1x3x32x32", "--disable-pass", "fuse_input_conversion"]
    ((found, *_),) = kernels(qfuse, any_size, *flags)
    assert found == family


@pytest.mark.parametrize(("fusion", "sign"), [("separable", " + "), ("parallel", " || ")])
@pytest.mark.parametrize("flags", [(), ("--no-tensor-cores",)])
def test_turing_fuses_on_both_kinds_of_cores(qfuse, fusion, sign, flags):
    command = "explain", FUSIONS / f"{fusion}.onnx", "--json", "-", "--target", "sm_75", *flags
    layers = json.loads(qfuse(*command).stdout)["layers"]
    (fused,) = (layer for layer in layers if sign in layer["name"])
    assert ("dp4a" in fused["kernel"].split()) == bool(flags)


def test_without_tensor_cores_the_code_has_dp4a_and_no_matrix_instruction(qfuse):
    found = instructions(qfuse, FUSIONS / "padding.onnx", *HOPPER, "--no-tensor-cores")
    assert "IDP.4A.S8.S8" in found
    assert not [opcode for opcode in found if re.match(r"[A-Z]*MMA", opcode)]


def test_a_restricted_gpu_runs_the_older_instructions(qfuse):
    found = instructions(qfuse, FUSIONS / "padding.onnx", *HOPPER, "--restrict-to", "sm_75")
    assert {opcode.split(".")[1] for opcode in found if opcode.startswith("IMMA")} == {"8816"}
    assert not [opcode for opcode in found if opcode.startswith("LDGSTS")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "flags"),
    [
        ("mobilenet_v3_large_int8", ()),
        ("yolov5s_small_ort", ("--fp16",)),
        ("resnet18_fp8", ()),
        ("resnet18_fp32", ()),
        ("depsep3d_int8", ("--no-tensor-cores",)),
        ("dwconv3d_fp16", ()),
    ],
)
def test_networks_compile_for_every_target(qfuse, workload, flags, each_target):
    qfuse("build", workloads.model_file(workload, 1), "-o", "x.qfe", each_target, *flags)
    assert "general" not in {words[0] for words in kernels(qfuse, "x.qfe", each_target)}


@pytest.mark.parametrize("sm", [62, 70, 72, 87, 88, 101, 103, 110, 121])
def test_every_gpu_that_nvrtc_knows_is_a_target(qfuse, any_size, sm):
    flags = any_size, "--shape=1x3x8x8", f"--target=sm_{sm}"
    assert f"sm_{sm}" in qfuse("explain", *flags).stdout
    if sm >= 75:
        qfuse("build", *flags, "-o", "model.qfe")
