"""Whole ResNets through the command line, against ONNX Runtime and against the literal graph."""

from functools import cache

import numpy as np
import onnx
import pytest

from bench import agreement
from bench.agreement import FP32_BOUND, REFERENCE_BATCH, TF32_OR_FP16_BOUND
from bench.program import Qfuse
from bench.workloads import model_file

NETWORKS = ["resnet18", "resnet50", "resnet101"]
FLOAT = [f"{network}_fp32" for network in NETWORKS]
INT8 = [f"{network}_int8" for network in NETWORKS]

# Each way to run: its flags, and the bound for a float network.
MODES = {
    "cpu": (["--device", "cpu"], FP32_BOUND),
    "cuda": (["--device", "cuda"], TF32_OR_FP16_BOUND),
    "cuda-no-tf32": (["--device", "cuda", "--no-tf32"], FP32_BOUND),
    "cuda-fp16": (["--device", "cuda", "--fp16"], TF32_OR_FP16_BOUND),
}


def on_its_device(mode):
    return pytest.param(mode, marks=[] if mode == "cpu" else pytest.mark.gpu)


def qfuse(workload, flags, batch=REFERENCE_BATCH):
    return Qfuse(model_file(workload, batch), flags, limit_seconds=600)


@cache
def output_of(workload, mode):
    flags, _ = MODES[mode]
    return qfuse(workload, flags).run(agreement.reference_input(workload, REFERENCE_BATCH))


# One test for both, so that under pytest-xdist no two workers tune the same network at once.
@pytest.mark.parametrize("mode", [on_its_device(mode) for mode in MODES])
@pytest.mark.parametrize("workload", INT8 + FLOAT)
def test_passes_check_and_agrees_with_onnx_runtime(workload, mode):
    flags, float_bound = MODES[mode]
    images = agreement.reference_input(workload, REFERENCE_BATCH)
    qfuse(workload, flags).check(images)  # raises, with qfuse's message, unless the status is 0

    output = output_of(workload, mode)
    assert output.shape == (REFERENCE_BATCH, 1000)
    for distance in agreement.distances(workload, output, float_bound):
        assert distance.is_within_bound, str(distance)


@pytest.mark.gpu
@pytest.mark.parametrize("workload", INT8)
def test_int8_on_the_gpu_equals_the_cpu_bit_for_bit(workload):
    on_gpu, on_cpu = output_of(workload, "cuda"), output_of(workload, "cpu")
    np.testing.assert_array_equal(on_gpu.view(np.uint32), on_cpu.view(np.uint32))


@pytest.mark.parametrize("mode", [on_its_device("cpu"), on_its_device("cuda")])
def test_an_int8_sample_gives_the_same_bits_at_any_place_of_a_symbolic_batch(mode):
    workload, order = "resnet18_int8", [1, 1, 0, 1, 0]
    flags, _ = MODES[mode]
    images = agreement.reference_input(workload, REFERENCE_BATCH)[order]
    output = qfuse(workload, flags, batch=None).run(images)
    np.testing.assert_array_equal(output, output_of(workload, mode)[order])


def test_resnet50_int8_is_at_most_57_launches_and_none_is_a_lone_pointwise_node():
    program = qfuse("resnet50_int8", ["--target", "sm_90"])
    operator_of = {node.name: node.op_type for node in onnx.load(program.model).graph.node}
    layers = program.explain()["layers"]

    assert len(layers) <= 57
    operators = [[operator_of[node] for node in layer["nodes"]] for layer in layers]
    assert sum(fused.count("Conv") for fused in operators) == 53
    for layer, fused in zip(layers, operators, strict=True):
        assert {"Conv", "Gemm", "MaxPool", "GlobalAveragePool"} & set(fused), layer
