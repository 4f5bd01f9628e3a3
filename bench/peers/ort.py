"""ONNX Runtime on the CPU: the oracle for results, and the peer of the CPU back end."""

import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from bench.machine import CORES
from bench.peers.turns import PeerTime
from bench.workloads import sample_input

Array = NDArray[np.floating]

_Level = onnxruntime.GraphOptimizationLevel
_LEAST_RUNS = 5
_SECONDS_PER_LEVEL = 1.0


def _session(
    model: Path, level: onnxruntime.GraphOptimizationLevel
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = CORES
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def evaluate_all_literally(model: Path, seed: int) -> tuple[Array, dict[str, Array]]:
    """A sample input and the outputs for it, by name. Even the basic level changes roundings."""
    session = _session(model, _Level.ORT_DISABLE_ALL)
    (port,) = session.get_inputs()
    images: Array = sample_input(port.shape, seed)
    if port.type == "tensor(float16)":
        images = images.astype(np.float16)
    names = [output.name for output in session.get_outputs()]
    return images, dict(zip(names, session.run(names, {"input": images}), strict=True))


def evaluate_literally(model: Path, seed: int) -> tuple[Array, Array]:
    images, outputs = evaluate_all_literally(model, seed)
    return images, outputs["output"]


def _median_us(session: onnxruntime.InferenceSession) -> float:
    feed = {"input": sample_input(session.get_inputs()[0].shape, seed=0)}
    session.run(None, feed)
    seconds: list[float] = []
    while len(seconds) < _LEAST_RUNS or sum(seconds) < _SECONDS_PER_LEVEL:
        start = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds)


def best_time(model: Path) -> PeerTime:
    """The time at the fastest optimisation level."""
    levels = _Level.__members__.items()
    us, level = min((_median_us(_session(model, level)), name) for name, level in levels)
    return PeerTime(us, f"ONNX Runtime {onnxruntime.__version__}, {level}")
