"""Shows what must not grow, each beside a twin that cannot: memory over threads and input sizes,
and time over Fortran order and shared weights. Also how soon Ctrl-C ends some long calls.

It needs the Python package, as in PYTHONPATH=build/python.
"""

import argparse
import contextlib
import os
import resource
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import qfuse


def _chain(weights: Sequence[tuple[str, NDArray[Any]]], shape: str) -> onnx.ModelProto:
    """A convolution for each entry. Those of one name share their weights."""
    body = " ".join(
        f't{i + 1} = Conv<auto_pad="SAME_UPPER">(t{i}, {name})'
        for i, (name, _) in enumerate(weights)
    )
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]> '
        f"main (float[{shape}] t0) => (float[] t{len(weights)}) {{ {body} }}"
    )
    for name, array in dict(weights).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def _noise(*shape: int) -> NDArray[Any]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _peak_megabytes(sides: Sequence[int]) -> float:
    """Of four threads that each run all these sizes."""
    weights = [("a", _noise(32, 3, 1, 1)), ("b", _noise(32, 32, 1, 1)), ("c", _noise(1, 32, 1, 1))]
    engine = qfuse.build(_chain(weights, "1,3,H,W"), shapes=(1, 3, 8, 8), device="cpu")
    together = threading.Barrier(4)

    def serve() -> None:
        for side in sides:
            together.wait()
            engine(np.zeros((1, 3, side, side), "f"))

    threads = [threading.Thread(target=serve) for _ in range(together.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _seconds_to_read(data: NDArray[Any], file: Path) -> float:
    np.save(file, data)
    model = _chain([("w", _noise(1, 1, 1, 1))], "N,1,128,128")
    return _seconds(lambda: qfuse.evaluate(model, file, reference=model, device="cpu"))


def _seconds_to_quantize(names: Sequence[str]) -> float:
    model = _chain([(name, np.eye(2, dtype="f")[..., None, None]) for name in names], "N,2,2,2")
    return _seconds(
        lambda: qfuse.quantize(model, _noise(4, 2, 2, 2), max_error=np.inf, device="cpu")
    )


def _seconds_to_stop(work: Callable[[], object], after: float = 1.0) -> float:
    def until_interrupted() -> None:
        threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
        with contextlib.suppress(KeyboardInterrupt):
            work()
            raise RuntimeError("the call ended before Ctrl-C")

    signal.signal(signal.SIGINT, signal.default_int_handler)
    return _seconds(until_interrupted) - after


def _interrupts(device: str) -> None:
    model = _chain([("w", _noise(64, 64, 7, 7) / 56)] * 200, "N,64,32,32")
    engine = qfuse.build(model, device=device, tune=False)
    batch = _noise(256, 64, 32, 32)
    calls: dict[str, Callable[[], object]] = {
        "benchmark": lambda: engine.benchmark(duration=60),
        "check": lambda: engine.check(batch),
        "quantize": lambda: qfuse.quantize(model, batch, device=device),
    }
    if device == "cpu":
        calls["a run"] = lambda: engine(batch)
    else:
        layers = [(f"w{side}", _noise(64, 64, side, side)) for side in range(1, 12)]
        calls["build"] = lambda: qfuse.build(
            _chain(layers, "N,64,32,32"), device=device, cache_dir=""
        )
    for name, call in calls.items():
        print(f"Ctrl-C ends {name} after {_seconds_to_stop(call):.2f} s", flush=True)


def _growth() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:
        one, eight = apart.map(_peak_megabytes, [[512] * 8, range(512, 504, -1)])
    print(f"4 threads: {one:.0f} MB for one size, {eight:.0f} MB for eight")
    with tempfile.TemporaryDirectory() as folder:
        for samples in (4000, 16000):
            data, file = _noise(samples, 1, 128, 128), Path(folder, "data.npy")
            rows, columns = (_seconds_to_read(x, file) for x in (data, np.asfortranarray(data)))
            print(
                f"{data.nbytes / 1e6:.0f} MB: {rows:.1f} s in C order, "
                f"{columns:.1f} s in Fortran order"
            )
    for layers in (250, 1000):
        own, shared = map(_seconds_to_quantize, ([f"w{i}" for i in range(layers)], ["w"] * layers))
        print(
            f"{layers} layers: {own:.1f} s with their own weights, {shared:.1f} s with shared ones"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("--device", default="cpu", help="another than the CPU gets only Ctrl-C")
    device = parser.parse_args().device
    if device == "cpu":
        _growth()
    _interrupts(device)


if __name__ == "__main__":
    main()
