"""How near qfuse's output for a whole network must be to ONNX Runtime's.

These bounds catch gross faults only: one code that rounds the other way spreads through all later
layers. `qfuse check` is the fine test.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bench.peers.ort import evaluate_literally
from bench.processes import StepError
from bench.workloads import model_file, split_name

Array = NDArray[np.float32]

# The input on which the drift was measured.
REFERENCE_BATCH = 2
_REFERENCE_SEED = 100

FP32_BOUND = 1e-4
TF32_OR_FP16_BOUND = 1.5e-2

# Relative L2 between two correct evaluations: ONNX Runtime's, and the same quantized network with
# each convolution's output rounded to FP16.
_DRIFT = {"resnet18_int8": 0.039, "resnet50_int8": 0.087, "resnet101_int8": 0.120}
_DRIFT_MARGIN = 1.5
_FLOAT_DISTANCE_MARGIN = 1.15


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


def _relative_l2(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected))


def float_twin(workload: str) -> str:
    return f"{split_name(workload)[0]}_fp32"


@cache
def _reference(workload: str) -> tuple[Array, Array]:
    return evaluate_literally(model_file(workload, REFERENCE_BATCH), _REFERENCE_SEED)


def _samples(batch: int) -> NDArray[np.int64]:
    """Which reference sample stands at each place of a batch.

    Each run of REFERENCE_BATCH places holds them all, shuffled so that results which land at the
    wrong place show. So one small reference covers the whole of any batch.
    """
    random = np.random.default_rng(0)
    runs = [random.permutation(REFERENCE_BATCH) for _ in range(0, batch, REFERENCE_BATCH)]
    return np.concatenate(runs)[:batch]


def reference_input(workload: str, batch: int) -> Array:
    return _reference(workload)[0][_samples(batch)]


def distances(workload: str, output: Array, float_bound: float) -> list[Distance]:
    """Judges an output for reference_input(), by the worst run of REFERENCE_BATCH samples.

    `float_bound` applies if the workload is not quantized.
    """
    samples = _samples(len(output))
    expected = _reference(workload)[1][samples]
    runs = [slice(at, at + REFERENCE_BATCH) for at in range(0, len(output), REFERENCE_BATCH)]

    def worst(actual: Array, wanted: Array) -> float:
        return float(np.max([_relative_l2(actual[run], wanted[run]) for run in runs]))

    if workload == float_twin(workload):
        return [Distance("ONNX Runtime", worst(output, expected), float_bound)]
    if workload not in _DRIFT:
        raise StepError(f"{workload} has no bound: add its drift to bench/agreement.py")
    unquantized = _reference(float_twin(workload))[1][samples]
    return [
        Distance("ONNX Runtime", worst(output, expected), _DRIFT_MARGIN * _DRIFT[workload]),
        Distance(
            "the float network",
            worst(output, unquantized),
            _FLOAT_DISTANCE_MARGIN * worst(expected, unquantized),
        ),
    ]
