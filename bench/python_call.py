"""Measures what a call from Python adds to an engine's own time.

    PYTHONPATH=build/python python -m bench.python_call [MODEL] [--device cpu]

`host` is the time for which a call keeps Python busy. `loop` is the time per call of many calls in
a row and one wait at their end, and `added` is that less the time that `qfuse bench` gives.
`waited` waits after each call; it also holds the latency of a launch and of the wait.
"""

import argparse
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import qfuse
from bench.machine import REPOSITORY

TARGET_US = 15
ROUNDS = 15
# Few enough that the driver's queue never fills, which would make the host wait for the GPU.
CALLS = 200


def time_calls(
    call: Callable[[], object],
    wait: Callable[[], object],
    repeats: int = ROUNDS,
    calls: int = CALLS,
) -> tuple[float, ...]:
    """The median microseconds per call of `host`, `loop` and `waited`."""
    rounds = []
    for _ in range(repeats):
        marks = [time.perf_counter()]
        # As in a program, each result lives until the next one exists, so its address changes.
        result = None
        for _ in range(calls):
            result = call()
        marks.append(time.perf_counter())
        wait()
        marks.append(time.perf_counter())
        for _ in range(calls):
            result = call()
            wait()
        del result
        start, queued, done = marks
        rounds.append((queued - start, done - start, time.perf_counter() - done))
    return tuple(1e6 * statistics.median(column) / calls for column in zip(*rounds, strict=True))


def arrays_for(engine: qfuse.Engine) -> Iterator[tuple[str, list[Any]]]:
    inputs = [np.ones(port.shape, port.dtype) for port in engine.inputs]
    yield "PyTorch", [torch.tensor(array, device=engine.device) for array in inputs]
    if engine.device != "cpu" and importlib.util.find_spec("cupy"):
        import cupy

        yield "CuPy", [cupy.asarray(array) for array in inputs]
    yield "NumPy", inputs


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.python_call",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", nargs="?", default=REPOSITORY / "examples/tiny_resnet.onnx")
    parser.add_argument("--device", choices=["cuda", "cpu"])
    arguments = parser.parse_args()

    engine = qfuse.build(arguments.model, device=arguments.device)
    on_gpu = engine.device != "cpu"
    wait = torch.cuda.current_stream().synchronize if on_gpu else lambda: None
    engine_us = engine.benchmark().median_us
    print(f"{engine.device_name}: the engine takes {engine_us:.1f} us")
    print(f"{'us':16}{'host':>8}{'loop':>8}{'added':>8}{'waited':>8}")
    for library, inputs in arrays_for(engine):
        for name, out in [(library, None), (f"{library}, out=", engine(*inputs))]:
            host, loop, waited = time_calls(functools.partial(engine, *inputs, out=out), wait)
            copies = on_gpu and library == "NumPy"
            note = "with copies to and from the GPU" if copies else f"target {TARGET_US}"
            print(f"{name:16}{host:8.1f}{loop:8.1f}{loop - engine_us:8.1f}{waited:8.1f}  {note}")


if __name__ == "__main__":
    main()
