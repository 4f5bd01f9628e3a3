"""Networks and patterns of depthwise convolutions, against ONNX Runtime and the literal graph."""

import numpy as np
import onnx
import pytest

from bench import agreement
from bench.agreement import FP32_BOUND, TF32_OR_FP16_BOUND
from bench.machine import gpu_target
from bench.program import Qfuse
from bench.workloads import model_file

NETWORKS = ["mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "ir_csn50_small"]
PATTERNS = ["depsep2d_int8", "depsep3d_int8"]
INT8 = [f"{network}_int8" for network in NETWORKS] + PATTERNS
FLOAT = [f"{network}_fp32" for network in NETWORKS]

# Each back end approximates the sigmoid in its own way.
BIT_EXACT = set(INT8) - {"efficientnet_b0_int8"}


def qfuse(workload, *flags):
    model = model_file(workload, agreement.reference_batch(workload))
    return Qfuse(model, flags, limit_seconds=600)


def checked_output(program, workload, float_bound):
    images, _ = agreement.reference(workload)
    program.check(images)  # raises, with qfuse's message, unless the status is 0
    output = program.run(agreement.reference_input(workload, len(images)))
    for distance in agreement.distances(workload, output, float_bound):
        assert distance.is_within_bound, str(distance)
    return output


@pytest.mark.parametrize("workload", INT8 + FLOAT)
def test_passes_check_and_agrees_with_onnx_runtime_on_the_cpu(workload):
    checked_output(qfuse(workload, "--device", "cpu"), workload, FP32_BOUND)


@pytest.mark.gpu
@pytest.mark.parametrize("workload", [*INT8, *FLOAT, "dwconv3d_fp16"])
def test_passes_check_and_agrees_with_onnx_runtime_on_the_gpu(workload):
    untuned = qfuse(workload, "--device", "cuda", "--target", gpu_target())
    output = checked_output(untuned, workload, TF32_OR_FP16_BOUND)
    if workload in BIT_EXACT:
        images = agreement.reference_input(workload, len(output))
        np.testing.assert_array_equal(output, qfuse(workload, "--device", "cpu").run(images))


def operators_by_layer(workload, *flags):
    program = qfuse(workload, "--target", "sm_90", *flags)
    operator_of = {node.name: node.op_type for node in onnx.load(program.model).graph.node}
    return [[operator_of[node] for node in layer["nodes"]] for layer in program.explain()["layers"]]


@pytest.mark.parametrize("network", NETWORKS)
def test_every_activation_is_in_the_layer_of_its_convolution(network):
    for operators in operators_by_layer(f"{network}_int8"):
        if {"Relu", "Clip", "Sigmoid", "HardSigmoid"} & set(operators):
            assert {"Conv", "Gemm"} & set(operators), operators


def test_the_transposes_of_a_tensorflow_graph_cost_no_layer():
    layers = operators_by_layer("depsep3d_int8", "--disable-pass", "fuse_separable")
    assert [operators.count("Conv") for operators in layers] == [0, 1, 1, 1]
    assert "QuantizeLinear" in layers[0]
