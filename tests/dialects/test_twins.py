"""Each network from ONNX Runtime's quantizer is right, and as fused as its symmetric twin."""

from collections import Counter

import pytest

from bench import agreement
from bench.program import Qfuse
from bench.workloads import model_file, sample_input
from bench.workloads.networks import NETWORKS
from tests.dialects.judge import fast_int8_layers, hopper_layers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize(
        "network",
        [
            *("resnet18", "resnet50", "resnet101", "ir_csn50_small", "depsep2d", "yolov5s"),
            *("mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"),
        ],
    ),
]


def model(workload):
    return model_file(workload, agreement.reference_batch(workload))


def test_passes_check(network):
    workload = f"{network}_ort"
    images = sample_input((agreement.reference_batch(workload), *NETWORKS[network].sample_shape), 1)
    Qfuse(model(workload), ["--device", "cpu"], limit_seconds=600).check(images)


def test_has_fast_int8_kernels_and_the_layers_of_its_twin(network):
    def census(dialect):
        # Longer epilogues may tip the price of these, or of an excitation's pool.
        priced = ("fuse_separable", "fuse_chain", "fuse_inverted_residual")
        flags = [f"--disable-pass={fusion}" for fusion in priced]
        layers = hopper_layers(model(f"{network}_{dialect}"), *flags)
        fast_int8_layers(layers)
        layers = [
            layer
            for layer in layers
            if "Conv" in layer.operators or "GlobalAveragePool" not in layer.operators
        ]
        counted = ("Conv", "Gemm", "MaxPool", "Add")
        return Counter(tuple(map(layer.operators.count, counted)) for layer in layers)

    assert census("ort") == census("int8")
