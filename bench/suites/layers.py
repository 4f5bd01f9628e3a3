"""Single convolutions on the GPU, beside cuDNN."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench.lists import Layer
from bench.machine import KERNEL_CACHE, qfuse_program
from bench.peers import cudnn
from bench.processes import Deadline, JsonLines, StepError
from bench.report import Report, Row, Target, geometric_mean, if_all_measured, progress
from bench.suites.common import Settings, add_peer

Result = dict[str, Any]


class Precision(NamedTuple):
    element_bytes: int
    operations_per_us: float
    least_mean_speedup: float
    least_speedup: float | None


# The ceilings of an H100 SXM: a copy, and the best matrix product or convolution in each type.
_BYTES_PER_US = 3.03e6
PRECISIONS = {
    "int8": Precision(1, 1500e6, least_mean_speedup=1.15, least_speedup=0.9),
    "fp16": Precision(2, 770e6, least_mean_speedup=1.0, least_speedup=None),
}

_SPEEDUP_ROWS = re.compile("rn50_|c3_")
_TARGETS_US = {("stem7x7", "int8"): 18.0}


def floor_us(layer: Layer, precision: Precision) -> float:
    return max(
        layer.operations() / precision.operations_per_us,
        layer.elements_moved() * precision.element_bytes / _BYTES_PER_US,
    )


def _time_together(names: list[str], precision: str, settings: Settings) -> Iterator[Result]:
    """The results of one process, in order, up to and with its first error."""
    program = qfuse_program().with_name("qfuse_layer_bench")
    options = ["--precision", precision, "--cache-dir", KERNEL_CACHE]
    with JsonLines([program, *options, settings.list_file, *names]) as results:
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


def _speedup_targets(precision: str, rows: list[Row]) -> Iterator[Target]:
    speedups = [row.speedup for row in rows if _SPEEDUP_ROWS.match(row.name)]
    if not speedups:
        return
    what = f"{precision} speed-up on {len(speedups)} rn50 and c3 rows"
    limits = PRECISIONS[precision]
    yield Target(
        f"{what}, geometric mean", geometric_mean(speedups), ">=", limits.least_mean_speedup
    )
    if limits.least_speedup:
        measured = if_all_measured(speedups)
        yield Target(
            f"{what}, least", min(measured) if measured else None, ">=", limits.least_speedup
        )


def run(layers: list[Layer], settings: Settings, report: Report) -> None:
    rows = {
        (layer, precision): Row(
            f"{layer.name} {precision}",
            floor_us=floor_us(layer, PRECISIONS[precision]),
            target_us=_TARGETS_US.get((layer.name, precision)),
        )
        for precision in settings.precisions
        for layer in layers
    }
    if settings.with_peers:
        for row, peer in zip(rows.values(), cudnn.time_layers(list(rows)), strict=True):
            add_peer(row, peer)

    for precision in settings.precisions:
        table = [rows[layer, precision] for layer in layers]
        results = _time_qfuse([layer.name for layer in layers], precision, settings)
        report.table(peer="cuDNN")
        for row, result in zip(table, results, strict=True):
            if "error" in result:
                row.errors.append(result["error"])
            else:
                row.us, row.note = result["us"], result["kernel"]
            report.row(row)
        report.mean(f"geometric mean {precision}", table)
        if settings.with_peers:
            for target in _speedup_targets(precision, table):
                report.target(target)
