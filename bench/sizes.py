"""Shows what a new image size costs, for networks whose height and width are symbolic.

    PYTHONPATH=build/python python -m bench.sizes [NAME ...] [--batch N]

Each engine is built for one size, and then called once at each of many random sizes, from half of
its height and width to one and a half times those. `call` is the whole time of such a first call,
on tensors that lie on the GPU, up to the end of its kernels. The memory columns are what the second
half of those sizes adds. For the first few sizes, `flexible` compares the kernels' time with that
of an engine that is tuned for the size, and the outputs with those of the kernels that the
background swaps in.
"""

import argparse
import os
import random
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import onnx
import torch

import qfuse
from bench.machine import BUILD_FOLDER
from bench.workloads.inputs import sample_input
from bench.workloads.zoo import ZOO

TARGET_CALL_MS = 50
TARGET_RATIO = 1.3
# What the sides of a network's images are multiples of.
STEPS = {"yolo11n": 32, "segformer_b0": 1}
NAMES = [f"{network}_{precision}" for network in STEPS for precision in ("fp16", "int8")]
TIMING_SECONDS = 0.1

Shape = tuple[int, ...]


class Memory(NamedTuple):
    host_mib: float
    gpu_mib: float

    @staticmethod
    def in_use() -> "Memory":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return Memory(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, (total - free) / 2**20)


def model_file(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    network, _, precision = name.rpartition("_")
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if precision == "fp16":
            from bench.workloads import generate  # The exporters take seconds to load.

            onnx.save(generate.any_size_model(network), path)
        else:
            data = sample_input((8, *ZOO[network].sample_shape), seed=0)
            floats = model_file(f"{network}_fp16", folder)
            qfuse.quantize(floats, data, max_error=float("inf")).save(path)
    return path


def random_shapes(built: Shape, step: int, count: int) -> list[Shape]:
    heights, widths = (range(side // 2, side * 3 // 2 + 1, step) for side in built[2:])
    shapes = [(*built[:2], height, width) for height in heights for width in widths]
    return random.Random(0).sample([shape for shape in shapes if shape != built], count)


def first_calls(engine: qfuse.Engine, shapes: list[Shape]) -> list[float]:
    """The milliseconds of each."""
    times = []
    for shape in shapes:
        images = torch.randn(shape, device=engine.device)
        torch.empty_like(images)  # PyTorch then has memory for the output, and need not get any.
        torch.cuda.synchronize()
        start = time.perf_counter()
        engine(images)
        torch.cuda.current_stream().synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def show_first_calls(engine: qfuse.Engine, shapes: list[Shape]) -> None:
    half = len(shapes) // 2
    times = first_calls(engine, shapes[:half])
    before = Memory.in_use()
    times += first_calls(engine, shapes[half:])
    after = Memory.in_use()
    print(
        f"  {len(shapes)} sizes: call {statistics.median(times):.1f} ms in the median and "
        f"{max(times):.1f} ms at most, {sum(ms > TARGET_CALL_MS for ms in times)} over the "
        f"target of {TARGET_CALL_MS}; memory "
        f"{after.host_mib - before.host_mib:+.0f} MiB on the host, "
        f"{after.gpu_mib - before.gpu_mib:+.0f} MiB on the GPU"
    )


def microseconds(engine: qfuse.Engine, images: torch.Tensor) -> float:
    return engine.benchmark(images, warm_up=TIMING_SECONDS, duration=TIMING_SECONDS).median_us


def compare_kernels(engine: qfuse.Engine, shape: Shape) -> float:
    """Prints a row, and returns the time of the flexible kernels over that of the tuned ones."""
    images = torch.randn(shape, device=engine.device)
    flexible_us = microseconds(engine.resized(shape), images)
    first = engine(images)
    start, longest = time.perf_counter(), 0.0
    while engine.resized(shape).is_flexible:
        called = time.perf_counter()
        engine(images)
        torch.cuda.current_stream().synchronize()
        longest = max(longest, time.perf_counter() - called)
        time.sleep(0.002)
    swap_seconds = time.perf_counter() - start
    swapped = engine(images)
    swapped_us = microseconds(engine.resized(shape), images)
    tuned_us = microseconds(engine.specialized(shape), images)
    error = float((first - swapped).norm() / swapped.norm())
    print(
        f"  {shape[2]:4}x{shape[3]:<4} flexible {flexible_us:6.0f} us, "
        f"swapped {swapped_us:6.0f} us, "
        f"tuned {tuned_us:6.0f} us: {flexible_us / tuned_us:.2f}; swap after {swap_seconds:.1f} s, "
        f"with calls of at most {1e3 * longest:.1f} ms; "
        + ("the same bits" if torch.equal(first, swapped) else f"relative change {error:.1e}")
    )
    return flexible_us / tuned_us


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.sizes",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(NAMES)}")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--sizes", type=int, default=200, help="how many to call")
    parser.add_argument("--compared", type=int, default=4, help="how many of those to tune too")
    parser.add_argument("--effort", choices=["none", "quick", "normal"], default="normal")
    parser.add_argument("--no-max-shapes", action="store_true", help="let working memory grow")
    parser.add_argument("--models", type=Path, default=BUILD_FOLDER / "workloads/any_size")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no {unknown.pop()}; expected some of: {', '.join(NAMES)}")

    for name in arguments.names or NAMES:
        network = name.rpartition("_")[0]
        built = (arguments.batch, *ZOO[network].sample_shape)
        path = model_file(name, arguments.models)
        start = time.perf_counter()
        largest = (*built[:2], *(side * 3 // 2 for side in built[2:]))
        engine = qfuse.build(
            path,
            device="cuda",
            shapes=built,
            max_shapes=None if arguments.no_max_shapes else largest,
            fp16=True,
            effort=arguments.effort,
        )
        engine(torch.randn(built, device=engine.device))
        print(f"{name} on {engine.device_name}: built in {time.perf_counter() - start:.1f} s")
        shapes = random_shapes(built, STEPS[network], arguments.sizes)
        show_first_calls(engine, shapes)
        if ratios := [compare_kernels(engine, shape) for shape in shapes[: arguments.compared]]:
            print(
                f"  flexible over tuned: {statistics.geometric_mean(ratios):.2f} as a geometric "
                f"mean and {max(ratios):.2f} at most, target {TARGET_RATIO}"
            )


if __name__ == "__main__":
    main()
