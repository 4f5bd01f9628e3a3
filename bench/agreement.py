"""How near qfuse's output for a whole network must be to ONNX Runtime's.

These bounds catch gross faults only: one code that rounds the other way spreads through all later
layers. `qfuse check` is the fine test.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.peers.ort import Array, evaluate_literally
from bench.processes import StepError
from bench.workloads import model_file, own_quantizer, split_name

_REFERENCE_SEED = 100

FP32_BOUND = 1e-4
TF32_OR_FP16_BOUND = 1.5e-2

# Relative L2 between two correct evaluations: ONNX Runtime's, and the same quantized network with
# each convolution's output rounded to FP16.
_DRIFT = {
    "resnet18_int8": 0.039,
    "resnet50_int8": 0.087,
    "resnet101_int8": 0.120,
    "mobilenet_v2_int8": 0.111,
    "mobilenet_v3_large_int8": 0.067,
    "efficientnet_b0_int8": 0.059,
    "ir_csn50_int8": 0.032,
    "ir_csn50_small_int8": 0.116,
    "r2plus1d_18_int8": 0.013,
    "r2plus1d_18_small_int8": 0.058,
    "unet3d_int8": 0.058,
    "unet3d_small_int8": 0.055,
    "resnet18_fp8": 0.117,
    "resnet50_fp8": 0.179,
    "resnet50_ort": 0.050,
    "yolov5s_int8": 0.067,
    "yolov5s_ort": 0.058,
    "yolov5s_small_int8": 0.081,
    "yolov5s_small_ort": 0.061,
}
_DRIFT_MARGIN = 1.5
_FLOAT_DISTANCE_MARGIN = 1.15

# In so few layers little drift builds up: at most 0.007 was measured in INT8.
_PATTERN_BOUNDS = {
    "depsep2d_int8": 0.01,
    "depsep3d_int8": 0.01,
    "parallel_conv_int8": 0.01,
    "dwconv3d_fp16": 2e-3,
}

# A detector's pixel coordinates would swamp its scores, so the worse of the two counts.
_BOXES_BESIDE_SCORES = (np.s_[..., :4], np.s_[..., 4:])
_BOXES_ABOVE_SCORES = (np.s_[:, :4], np.s_[:, 4:])
_PARTS: dict[str, tuple[Any, ...]] = {
    "yolov5s": _BOXES_BESIDE_SCORES,
    "yolov5s_small": _BOXES_BESIDE_SCORES,
    "yolov8n": _BOXES_ABOVE_SCORES,
    "yolo11n": _BOXES_ABOVE_SCORES,
    "yolo26n": _BOXES_ABOVE_SCORES,
}

# A TopK picks these networks' rows, so a near tie reorders or replaces some. In RT-DETR, rounding
# each layer to FP16 moves the median row by 0.005, and the nearest other row is 0.24 away.
_PICKED_ROWS_BOUNDS = {"rtdetr": 0.05}

_LARGE_IN_3D = {"ir_csn50", "r2plus1d_18", "unet3d", "segresnet", "mednext"}
_NETWORKS_IN_3D = {*_LARGE_IN_3D, "depsep3d", "dwconv3d"}


@dataclass(frozen=True)
class Distance:
    """A relative L2 distance and its bound."""

    to: str
    value: float
    bound: float

    @property
    def is_within_bound(self) -> bool:
        return self.value <= self.bound  # false for NaN

    def __str__(self) -> str:
        return f"relative L2 to {self.to} is {self.value:.3g}; the bound is {self.bound:.3g}"


def relative_l2(actual: Array, expected: Array) -> float:
    exact = expected.astype(np.float64)
    return float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))


def _median_distance_of_rows(actual: Array, expected: Array) -> float:
    """Matches each expected row with the nearest row of its sample. The worst sample counts."""
    gaps = np.linalg.norm(expected[:, :, None] - actual[:, None], axis=-1).min(axis=-1)
    return float(np.median(gaps / np.linalg.norm(expected, axis=-1), axis=-1).max())


def reference_batch(workload: str) -> int:
    """The batch size at which the drift was measured."""
    return 1 if split_name(workload)[0].removesuffix("_small") in _NETWORKS_IN_3D else 2


def is_too_large_to_interpret(workload: str) -> bool:
    """The tests run `qfuse check` on the `_small` twins that three of these networks have."""
    return split_name(workload)[0] in _LARGE_IN_3D


def _float_twin(workload: str) -> str:
    return f"{split_name(workload)[0]}_fp32"


def _is_quantized_by_qfuse(workload: str) -> bool:
    return split_name(workload)[1] == own_quantizer.DIALECT


def references(workload: str) -> list[str]:
    """The workloads that ONNX Runtime runs to judge this one."""
    needs_twin = workload in _DRIFT or _is_quantized_by_qfuse(workload)
    return [workload, _float_twin(workload)] if needs_twin else [workload]


@cache
def reference(workload: str) -> tuple[Array, Array]:
    """An input of reference_batch() samples, and ONNX Runtime's output for it."""
    return evaluate_literally(model_file(workload, reference_batch(workload)), _REFERENCE_SEED)


def _samples(workload: str, batch: int) -> NDArray[np.int64]:
    """Which reference sample stands at each place of a batch.

    Each run of reference_batch() places holds them all, shuffled so that results which land at the
    wrong place show. So one small reference covers the whole of any batch.
    """
    random = np.random.default_rng(0)
    length = reference_batch(workload)
    runs = [random.permutation(length) for _ in range(0, batch, length)]
    return np.concatenate(runs)[:batch]


def reference_input(workload: str, batch: int) -> Array:
    return reference(workload)[0][_samples(workload, batch)]


def distances(workload: str, output: Array, float_bound: float) -> list[Distance]:
    """Judges an output for reference_input(), by the worst run of reference_batch() samples.

    `float_bound` applies to what is not quantized.
    """
    samples = _samples(workload, len(output))
    expected = reference(workload)[1][samples]
    length = reference_batch(workload)
    runs = [slice(at, at + length) for at in range(0, len(output), length)]
    network = split_name(workload)[0]
    pieces = [(run, part) for run in runs for part in _PARTS.get(network, [...])]
    measure = _median_distance_of_rows if network in _PICKED_ROWS_BOUNDS else relative_l2
    float_bound = _PICKED_ROWS_BOUNDS.get(network, float_bound)

    def worst(actual: Array, wanted: Array) -> float:
        return float(np.max([measure(actual[run][at], wanted[run][at]) for run, at in pieces]))

    if workload in _PATTERN_BOUNDS:
        return [Distance("ONNX Runtime", worst(output, expected), _PATTERN_BOUNDS[workload])]
    if workload == _float_twin(workload):
        return [Distance("ONNX Runtime", worst(output, expected), float_bound)]
    if _float_twin(workload) not in references(workload):
        raise StepError(f"{workload} has no bound: add its drift to bench/agreement.py")
    unquantized = reference(_float_twin(workload))[1][samples]
    loss = worst(expected, unquantized)
    if workload in _DRIFT:
        bounds = _DRIFT_MARGIN * _DRIFT[workload], _FLOAT_DISTANCE_MARGIN * loss
    else:
        # The model changes with the quantizer, so no drift is on record. Two evaluations that
        # round independently are 1.41 times the loss apart, and some layers stay in float.
        bounds = _DRIFT_MARGIN * loss + float_bound, _FLOAT_DISTANCE_MARGIN * loss + float_bound
    return [
        Distance("ONNX Runtime", worst(output, expected), bounds[0]),
        Distance("the float network", worst(output, unquantized), bounds[1]),
    ]
