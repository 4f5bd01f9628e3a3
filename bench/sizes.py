"""Shows what a new image size costs, for networks whose height and width are symbolic.

    PYTHONPATH=build/python python -m bench.sizes [NAME ...] [--batch N]

Each engine is built for one size, and then called once at each of many random sizes, from half of
its height and width to one and a half times those. `call` is the whole time of such a first call,
on tensors that lie on the GPU, up to the end of its kernels. The memory columns are what the second
half of those sizes adds. For the first few sizes, `flexible` compares the kernels' time with that
of an engine that is tuned for the size, and the outputs with those of the kernels that the
background swaps in.

The slowest first calls are listed, with what may explain them:

    host     the time until the call returned; the rest is the wait for the GPU
    cpu      what the calling thread computed; a host time far beyond it was spent waiting
    faults   the pages that the process touched for the first time
    mallocs  the blocks that PyTorch took from the driver meanwhile
    again    a later first call at that size; if it is quick, the size was not the cause
    layers   how many the size has, and how many of them were compiled for it
"""

import argparse
import os
import random
import resource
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
SLOWEST_SHOWN = 5
# After so many other sizes, an engine has forgotten one.
SIZES_TO_FORGET = 20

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


class Call(NamedTuple):
    shape: Shape
    ms: float
    host_ms: float
    cpu_ms: float
    page_faults: int
    mallocs: int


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


def counters() -> tuple[int, int]:
    """The page faults of the process, and PyTorch's allocations from the driver."""
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    return faults, torch.cuda.memory_stats()["segment.all.allocated"]


def timed_call(engine: qfuse.Engine, shape: Shape) -> Call:
    images = torch.randn(shape, device=engine.device)
    # PyTorch then has memory for the output, and need not get any. It pools small blocks apart.
    torch.empty_like(images)
    torch.empty(2**20, dtype=torch.uint8, device=engine.device)
    torch.cuda.synchronize()
    faults, mallocs = counters()
    cpu_start, start = time.thread_time(), time.perf_counter()
    engine(images)
    returned, cpu_end = time.perf_counter(), time.thread_time()
    torch.cuda.current_stream().synchronize()
    end = time.perf_counter()
    all_faults, all_mallocs = counters()
    return Call(
        shape,
        1e3 * (end - start),
        1e3 * (returned - start),
        1e3 * (cpu_end - cpu_start),
        all_faults - faults,
        all_mallocs - mallocs,
    )


def show_slowest(engine: qfuse.Engine, calls: list[Call]) -> None:
    by_time = sorted(calls, key=lambda call: call.ms)
    for call in by_time[:SIZES_TO_FORGET]:
        timed_call(engine, call.shape)
    for call in reversed(by_time[-SLOWEST_SHOWN:]):
        again = timed_call(engine, call.shape)
        layers = engine.resized(call.shape).explain_json()["layers"]
        compiled = sum(not layer["kernel"].endswith("flexible") for layer in layers)
        print(
            f"  {call.shape[2]:4}x{call.shape[3]:<4} call {calls.index(call) + 1:3}: "
            f"{call.ms:5.1f} ms, host {call.host_ms:5.1f}, cpu {call.cpu_ms:5.1f}, "
            f"again {again.ms:5.1f}; {call.page_faults} faults, {call.mallocs} mallocs, "
            f"{len(layers)} layers, {compiled} compiled"
        )


def show_first_calls(engine: qfuse.Engine, shapes: list[Shape]) -> None:
    half = len(shapes) // 2
    calls = [timed_call(engine, shape) for shape in shapes[:half]]
    before = Memory.in_use()
    calls += [timed_call(engine, shape) for shape in shapes[half:]]
    after = Memory.in_use()
    times = [call.ms for call in calls]
    print(
        f"  {len(shapes)} sizes: call {statistics.median(times):.1f} ms in the median and "
        f"{max(times):.1f} ms at most, {sum(ms > TARGET_CALL_MS for ms in times)} over the "
        f"target of {TARGET_CALL_MS}; memory "
        f"{after.host_mib - before.host_mib:+.0f} MiB on the host, "
        f"{after.gpu_mib - before.gpu_mib:+.0f} MiB on the GPU"
    )
    show_slowest(engine, calls)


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
