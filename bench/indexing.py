"""Times the gathers, scatters and samplers beside a copy, and non-maximum suppression.

It needs a GPU and the Python package, as in PYTHONPATH=build/python. Each result is first compared
with ONNX Runtime's.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

import qfuse
from bench.machine import KERNEL_CACHE

Arrays = dict[str, NDArray[Any]]
CANDIDATES = 100

_random = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    body: str
    """In ONNX's text syntax. It defines `y`."""
    inputs: Arrays


def _noise(*shape: int) -> NDArray[Any]:
    return _random.standard_normal(shape, np.float32)


def _shuffled_rows(rows: int, length: int) -> NDArray[Any]:
    return _random.permuted(np.tile(np.arange(length), (rows, 1)), axis=1)


def _cases() -> Iterator[Case]:
    lines = np.linspace(-1, 1, 256, dtype=np.float32)
    flow = np.stack(np.meshgrid(lines, lines), -1) + _noise(4, 256, 256, 2) / 128
    yield Case("GridSample", "y = GridSample(x, i)", {"x": _noise(4, 64, 256, 256), "i": flow})

    table, rows = _noise(1 << 18, 64), _random.permutation(1 << 18)
    yield Case("Gather of rows", "y = Gather(x, i)", {"x": table, "i": rows})
    yield Case("GatherND of rows", "y = GatherND(x, i)", {"x": table, "i": rows[:, None]})
    some = {"x": table, "i": rows[: 1 << 15, None], "u": _noise(1 << 15, 64)}
    yield Case("ScatterND of rows", "y = ScatterND(x, i, u)", some)
    yield Case("ScatterND, adding rows", 'y = ScatterND<reduction = "add">(x, i, u)', some)

    each = {"x": _noise(1 << 14, 1024), "i": _shuffled_rows(1 << 14, 1024)}
    yield Case("GatherElements", "y = GatherElements<axis = 1>(x, i)", each)
    each["u"] = _noise(1 << 14, 1024)
    yield Case("ScatterElements", "y = ScatterElements<axis = 1>(x, i, u)", each)


def _model(case: Case) -> onnx.ModelProto:
    kinds = {"f": "float", "i": "int64"}
    ports = ", ".join(f"{kinds[x.dtype.kind]}{list(x.shape)} {n}" for n, x in case.inputs.items())
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]> g ({ports}) => (float[] y) {{ {case.body} }}'
    )


def _by_onnx_runtime(model: onnx.ModelProto, inputs: Arrays) -> Any:
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def _checked_microseconds(case: Case, device: str) -> tuple[float, int]:
    """Also the bytes of all inputs and the output."""
    model = _model(case)
    engine = qfuse.build(model, device=device, cache_dir=KERNEL_CACHE)
    result = engine(*case.inputs.values())
    np.testing.assert_allclose(result, _by_onnx_runtime(model, case.inputs), atol=1e-3)
    size = result.nbytes + sum(x.nbytes for x in case.inputs.values())
    return engine.benchmark(*case.inputs.values(), duration=0.2).median_us, size


def _copy_rate() -> float:
    """Bytes that are read or written in a microsecond."""
    source = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    target, repeats = source.clone(), 20
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        target.copy_(source)
    end.record()
    end.synchronize()
    return float(2 * source.nbytes * repeats / (1000 * start.elapsed_time(end)))


def _suppression() -> Case:
    """The end of a detector with YOLO11n's output, which has a hundred candidates."""
    head = _random.uniform(0, 0.2, (1, 84, 8400)).astype(np.float32)
    head[0, :2] = _random.uniform(0, 640, (2, 8400))
    head[0, 2:4] = _random.uniform(40, 200, (2, 8400))
    chosen = _random.permutation(8400)[:CANDIDATES]
    head[0, _random.integers(4, 84, CANDIDATES), chosen] = _random.uniform(0.3, 1, CANDIDATES)
    body = """
        lengths = Constant<value_ints = [4, 80]>()
        one = Constant<value_ints = [1]>()
        two = Constant<value_int = 2>()
        limit = Constant<value_ints = [300]>()
        overlap = Constant<value_floats = [0.45]>()
        least = Constant<value_floats = [0.25]>()
        sides, scores = Split<axis = 1>(x, lengths)
        boxes = Transpose<perm = [0, 2, 1]>(sides)
        best = ReduceMax(scores, one)
        kept = NonMaxSuppression<center_point_box = 1>(boxes, best, limit, overlap, least)
        rows = Gather<axis = 1>(kept, two)
        y = Gather<axis = 2>(x, rows)"""
    return Case("NonMaxSuppression", body, {"x": head})


def _added_microseconds(plain: Path, with_suppression: Path, image: Path) -> float:
    engines = [qfuse.build(f, fp16=True, cache_dir=KERNEL_CACHE) for f in (plain, with_suppression)]
    before, after = (engine.benchmark(np.load(image)[:1]).median_us for engine in engines)
    return after - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.indexing", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows that hold this")
    parser.add_argument("--device", default="cuda", help="with cpu, there is no copy to compare")
    parser.add_argument(
        "--detector",
        nargs=3,
        type=Path,
        metavar=("PLAIN.onnx", "WITH_NMS.onnx", "IMAGE.npy"),
        help="also time what the suppression of a real export adds",
    )
    arguments = parser.parse_args()

    rate = None if arguments.device == "cpu" else _copy_rate()
    for case in [*_cases(), _suppression()]:
        if not re.search(arguments.pattern, case.name):
            continue
        time, size = _checked_microseconds(case, arguments.device)
        share = f"{size / time / rate:.0%} of the copy rate" if rate and "i" in case.inputs else ""
        print(f"{case.name:24}{time:10.1f} us  {share}", flush=True)
    if arguments.detector:
        print(f"{'The export adds':24}{_added_microseconds(*arguments.detector):10.1f} us")


if __name__ == "__main__":
    main()
