"""Single convolutions, and fused pairs of them, on the GPU, beside cuDNN."""

import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from bench import processes
from bench.lists import Layer
from bench.machine import CORES, KERNEL_CACHE, qfuse_program
from bench.peers import cudnn
from bench.peers.turns import PeerTime
from bench.processes import Deadline, JsonLines, StepError
from bench.report import Report, Row, Target, geometric_mean, if_all_measured, progress
from bench.suites.common import Settings, add_peer

Result = dict[str, Any]


class Speedup(NamedTuple):
    """What the rows whose names start with one of `rows` must gain on cuDNN."""

    rows: tuple[str, ...]
    mean: float
    least: float | None = None


class Precision(NamedTuple):
    element_bytes: int
    operations_per_us: float
    speedups: Sequence[Speedup]
    least_depthwise_speedup: float | None = None
    most_of_int8s_time: float | None = None


# The ceilings of an H100 SXM: a copy, and the best matrix product or convolution in each type.
_BYTES_PER_US = 3.03e6
_RESNET_AND_YOLO = ("rn50", "c3")
_DENSE = (*_RESNET_AND_YOLO, "conv3d", "r21d", "pw")
PRECISIONS = {
    "int8": Precision(
        1,
        1500e6,
        [Speedup(_RESNET_AND_YOLO, 1.15, 0.9), Speedup(_DENSE, 1.4, 0.97)],
        least_depthwise_speedup=1.7,
    ),
    "fp8": Precision(
        1, 1500e6, [Speedup((*_RESNET_AND_YOLO, "conv3d"), 1.15)], most_of_int8s_time=1.1
    ),
    "fp16": Precision(2, 770e6, [Speedup(_RESNET_AND_YOLO, 1.0)], least_depthwise_speedup=1.0),
}

_DEPTHWISE_ROWS = re.compile("dw_")
_VIDEO_ROWS = re.compile("r21d_")
_MOST_VIDEO_FLOORS = 1.35
_PAIRS = [("dw_112_32", "pw_112_32"), ("dw_56_144", "pw_56_144")]
_SIBLINGS = [("c3_branch", "c3_branch")]
_LEAST_GAIN_OF_MERGING = 1.4
_TARGETS_US = {
    ("stem7x7", "int8"): 18.0,
    ("stem7x7", "fp8"): 18.0,
    ("conv3d_64", "int8"): 60.0,
    ("dw3d_64", "int8"): 36.0,
    ("dw3d_64", "fp16"): 45.0,
    ("resnext_g32", "int8"): 13.0,
    ("dw_112_32+pw_112_32", "int8"): 18.0,
    ("dw_56_144+pw_56_144", "int8"): 18.0,
}
# 75% of the dp4a peak of 133 TOP/s, and 55% of the mma.sync peak of 1,282.
_RESTRICTED_TARGETS_US = {
    ("conv3d_64", "int8", "--no-tensor-cores"): 790.0,
    ("conv3d_64", "int8", "--restrict-to=sm_80"): 111.0,
    ("rn50_14_3x3_b256", "int8", "--restrict-to=sm_80"): 84.0,
    ("dw3d_64", "fp16", "--restrict-to=sm_75"): 60.0,
}


class Case(NamedTuple):
    """One layer, or a pair that qfuse runs as one kernel: a chain, or siblings with one input."""

    layers: tuple[Layer, ...]
    precision: str
    parallel: bool = False

    @property
    def name(self) -> str:
        return ("||" if self.parallel else "+").join(layer.name for layer in self.layers)

    def floor_us(self) -> float:
        precision = PRECISIONS[self.precision]
        operations = sum(layer.operations() for layer in self.layers)
        passes_saved = 1 if self.parallel else 2
        kept_on_chip = sum(passes_saved * layer.input_elements() for layer in self.layers[1:])
        elements = sum(layer.elements_moved() for layer in self.layers) - kept_on_chip
        return max(
            operations / precision.operations_per_us,
            elements * precision.element_bytes / _BYTES_PER_US,
        )

    def target_us(self) -> float | None:
        """The target, unless it depends on another time."""
        if self.precision == "int8" and _VIDEO_ROWS.match(self.name):
            return _MOST_VIDEO_FLOORS * self.floor_us()
        return _TARGETS_US.get((self.name, self.precision))

    def peer_precision(self) -> str:
        """With groups, cuDNN's 8-bit plans are mostly ten times slower than FP16, or missing."""
        return "fp16" if self.layers[0].groups > 1 else self.precision


def _cases(layers: list[Layer], precision: str) -> list[Case]:
    """Each layer, then each pair whose two layers are among them."""
    named = {layer.name: layer for layer in layers}
    return [Case((layer,), precision) for layer in layers] + [
        Case((named[first], named[second]), precision, parallel)
        for parallel, pairs in ((False, _PAIRS), (True, _SIBLINGS))
        for first, second in pairs
        if {first, second} <= set(named)
    ]


def _add_peers(rows: dict[Case, Row]) -> None:
    """cuDNN times each layer once in each precision. For a pair, its two times add up."""
    parts = {case: [(layer, case.peer_precision()) for layer in case.layers] for case in rows}
    distinct = list(dict.fromkeys(part for needed in parts.values() for part in needed))
    time_of = dict(zip(distinct, cudnn.time_layers(distinct), strict=True))
    for case, row in rows.items():
        times = [time_of[part] for part in parts[case]]
        each_us = if_all_measured([time.us for time in times])
        error = next((time.error for time in times if time.error), None)
        add_peer(row, PeerTime(sum(each_us) if each_us else None, times[0].version, error))
        row.details["peer_precision"] = case.peer_precision()
        speedup = PRECISIONS[case.precision].least_depthwise_speedup
        if speedup and row.peer_us and len(case.layers) == 1 and _DEPTHWISE_ROWS.match(case.name):
            row.target_us = row.peer_us / speedup
        if case.precision == "fp16" and _VIDEO_ROWS.match(case.name):
            row.target_us = row.peer_us


def _hold_to_int8(row: Row, case: Case, rows: dict[Case, Row]) -> None:
    """Lowers the target to what the INT8 row allows, if that has been timed."""
    ratio = PRECISIONS[case.precision].most_of_int8s_time
    int8 = rows.get(case._replace(precision="int8"))
    if ratio and int8 and int8.us:
        row.target_us = min(row.target_us or math.inf, ratio * int8.us)


def _add_result(row: Row, case: Case, result: Result) -> None:
    if "error" in result:
        row.errors.append(result["error"])
        return
    row.us, row.note = result["us"], result["kernel"]
    if case.parallel and case.precision == "int8":
        row.target_us = result["split_us"] / _LEAST_GAIN_OF_MERGING
    if "split_us" in result:
        row.details["split_us"] = result["split_us"]
        row.note += f"; {result['split_us']:.1f} in two launches"
    if row.peer_us and case.peer_precision() != case.precision:
        row.note += f"; cuDNN in {case.peer_precision()}"


def _command(names: list[str], precision: str, settings: Settings) -> list[object]:
    program = qfuse_program().with_name("qfuse_layer_bench")
    options = ["--precision", precision, "--cache-dir", KERNEL_CACHE, *settings.restrictions]
    return [program, *options, settings.list_file, *names]


def _compile(cases: list[Case], settings: Settings) -> None:
    """NVRTC parses one kernel at a time, so a process for each precision uses more cores."""
    command = _command([case.name for case in cases], cases[0].precision, settings)
    threads = math.ceil(CORES / len(settings.precisions))
    processes.run(
        [*command, "--compile-only"], settings.limit_seconds, {"OMP_NUM_THREADS": str(threads)}
    )


def _time_together(names: list[str], precision: str, settings: Settings) -> Iterator[Result]:
    """The results of one process, in order, up to and with its first error."""
    with JsonLines(_command(names, precision, settings)) as results:
        for name in names:
            result = results.read(Deadline(settings.limit_seconds))
            if result["name"] != name:
                raise StepError(f"got a result for {result['name']}, expected one for {name}")
            yield result
            if "error" in result:
                return


def _time_qfuse(names: list[str], precision: str, settings: Settings) -> Iterator[Result]:
    """One result for each name, in order.

    One process compiles all layers side by side. But a GPU fault spoils it, and may have come from
    tuning any of them, so after a failure each remaining layer gets a process of its own.
    """
    done = 0
    try:
        for result in _time_together(names, precision, settings):
            done += 1
            yield result
    except StepError as error:
        progress(f"timing the remaining layers one by one, as {error}")
    for name in names[done:]:
        try:
            yield from _time_together([name], precision, settings)
        except StepError as error:
            yield {"error": str(error)}


def _speedup_targets(precision: str, wanted: Speedup, rows: list[Row]) -> Iterator[Target]:
    speedups = [
        row.speedup
        for row in rows
        if row.name.partition("_")[0] in wanted.rows and "||" not in row.name
    ]
    if not speedups:
        return
    what = f"{precision} speed-up on {len(speedups)} {'/'.join(wanted.rows)} rows"
    yield Target(f"{what}, geometric mean", geometric_mean(speedups), ">=", wanted.mean)
    if wanted.least:
        measured = if_all_measured(speedups)
        yield Target(f"{what}, least", min(measured) if measured else None, ">=", wanted.least)


def run(layers: list[Layer], settings: Settings, report: Report) -> None:
    cases = {precision: _cases(layers, precision) for precision in settings.precisions}
    rows = {
        case: Row(
            f"{case.name} {precision}",
            floor_us=case.floor_us(),
            target_us=case.target_us(),
        )
        for precision in settings.precisions
        for case in cases[precision]
    }
    with ThreadPoolExecutor(len(cases)) as background:
        for each in cases.values():
            background.submit(_compile, each, settings)  # a failure recurs in its row
        if settings.with_peers:
            _add_peers(rows)

    for precision in settings.precisions:
        results = _time_qfuse([case.name for case in cases[precision]], precision, settings)
        report.table(peer="cuDNN")
        for case, result in zip(cases[precision], results, strict=True):
            _add_result(rows[case], case, result)
            _hold_to_int8(rows[case], case, rows)
            if settings.restrictions:
                key = (case.name, precision, " ".join(settings.restrictions))
                rows[case].target_us = _RESTRICTED_TARGETS_US.get(key)
            report.row(rows[case])
        table = [rows[case] for case in cases[precision]]
        report.mean(f"geometric mean {precision}", table)
        if settings.with_peers and not settings.restrictions:
            for wanted in PRECISIONS[precision].speedups:
                for target in _speedup_targets(precision, wanted, table):
                    report.target(target)
