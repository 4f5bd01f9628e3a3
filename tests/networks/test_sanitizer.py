"""Whole networks under compute-sanitizer's memcheck."""

import shutil
import subprocess

import pytest

from bench import agreement
from bench.machine import KERNEL_CACHE, gpu_target, qfuse_program
from bench.workloads import model_file

WORKLOADS = [
    "resnet50_int8",
    "resnet50_fp32",
    "mobilenet_v3_large_int8",
    "efficientnet_b0_int8",
    "yolov5s_small_ort",
]


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("workload", WORKLOADS)
def test_no_kernel_leaves_its_memory(workload):
    model = model_file(workload, agreement.reference_batch(workload))
    sanitizer = ["compute-sanitizer", "--error-exitcode=3", "--print-limit=2"]
    flags = ["--device", "cuda", "--target", gpu_target(), "--cache-dir", KERNEL_CACHE]
    command = [*sanitizer, qfuse_program(), "check", model, *flags]

    result = subprocess.run(command, capture_output=True, text=True, timeout=600)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout
