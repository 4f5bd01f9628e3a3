"""Whole ResNets through the command line, against ONNX Runtime and against the literal graph."""

from functools import cache

import numpy as np
import onnx
import pytest

from bench import agreement
from bench.agreement import FP32_BOUND, TF32_OR_FP16_BOUND
from bench.machine import gpu_target
from bench.program import Qfuse
from bench.workloads import model_file

NETWORKS = ["resnet18", "resnet50", "resnet101"]
FLOAT = [f"{network}_fp32" for network in NETWORKS]
INT8 = [f"{network}_int8" for network in NETWORKS]
REFERENCE_BATCH = agreement.reference_batch("resnet18_int8")

# Tuning compiles many kernels for each layer, so the others take the cost model's tactics.
TUNED = ("resnet18_int8", REFERENCE_BATCH)

# Each way to run: its flags, and the bound for a float network.
MODES = {
    "cpu": (["--device", "cpu"], FP32_BOUND),
    "cuda": (["--device", "cuda"], TF32_OR_FP16_BOUND),
    "cuda-no-tf32": (["--device", "cuda", "--no-tf32"], FP32_BOUND),
    "cuda-fp16": (["--device", "cuda", "--fp16"], TF32_OR_FP16_BOUND),
}


def case(workload, mode):
    return pytest.param(workload, mode, marks=[] if mode == "cpu" else pytest.mark.gpu)


CASES = [
    *(case(workload, mode) for workload in INT8 for mode in ("cpu", "cuda")),
    *(case(workload, mode) for workload in FLOAT for mode in MODES),
    case("resnet50_int8", "cuda-fp16"),
]


def qfuse(workload, flags, batch=REFERENCE_BATCH):
    if "cuda" in flags and (workload, batch) != TUNED:
        flags = [*flags, "--target", gpu_target()]
    return Qfuse(model_file(workload, batch), flags, limit_seconds=600)


@cache
def output_of(workload, mode):
    flags, _ = MODES[mode]
    return qfuse(workload, flags).run(agreement.reference_input(workload, REFERENCE_BATCH))


# One test for all, so that under pytest-xdist no two workers compile the same kernels at once.
@pytest.mark.parametrize(("workload", "mode"), CASES)
def test_passes_check_and_agrees_with_onnx_runtime(workload, mode):
    flags, float_bound = MODES[mode]
    images = agreement.reference_input(workload, REFERENCE_BATCH)
    qfuse(workload, flags).check(images)  # raises, with qfuse's message, unless the status is 0

    output = output_of(workload, mode)
    assert output.shape == (REFERENCE_BATCH, 1000)
    for distance in agreement.distances(workload, output, float_bound):
        assert distance.is_within_bound, str(distance)
    if workload in INT8 and mode == "cuda":
        on_cpu = output_of(workload, "cpu")
        np.testing.assert_array_equal(output.view(np.uint32), on_cpu.view(np.uint32))


@pytest.mark.parametrize(
    ("workload", "mode"), [case("resnet18_int8", "cpu"), case("resnet18_int8", "cuda")]
)
def test_an_int8_sample_gives_the_same_bits_at_any_place_of_a_symbolic_batch(workload, mode):
    order = [1, 1, 0, 1, 0]
    flags, _ = MODES[mode]
    images = agreement.reference_input(workload, REFERENCE_BATCH)[order]
    output = qfuse(workload, flags, batch=None).run(images)
    np.testing.assert_array_equal(output, output_of(workload, "cpu")[order])


def test_resnet50_int8_is_at_most_57_launches_and_none_is_a_lone_pointwise_node():
    program = qfuse("resnet50_int8", ["--target", "sm_90"])
    operator_of = {node.name: node.op_type for node in onnx.load(program.model).graph.node}
    layers = program.explain()["layers"]

    assert len(layers) <= 57
    operators = [[operator_of[node] for node in layer["nodes"]] for layer in layers]
    assert sum(fused.count("Conv") for fused in operators) == 53
    for layer, fused in zip(layers, operators, strict=True):
        assert {"Conv", "Gemm", "MaxPool", "GlobalAveragePool"} & set(fused), layer
