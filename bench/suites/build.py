"""What a build costs and what it gives: seconds, launches, memory and each effort's speed."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import agreement
from bench.lists import Build
from bench.machine import gpu_name
from bench.processes import StepError
from bench.program import Qfuse
from bench.report import Report, Target, geometric_mean
from bench.suites.common import ModelFile, Settings, files_to_time, generate, prepare, shape_flags

_MOST_WARM_SECONDS = 2
_MOST_ARENA_OVER_LIVE = 1.25
_EXHAUSTIVE_TIMEOUTS = 5

# An engine's time over that of the exhaustive search's engine, for each effort.
_MOST_IN_A_ROW = {"default": 1.06, "none": None}
_MOST_IN_THE_MEAN = {"default": 1.03, "none": 1.12}


def _with_cold_cache(build: Build, settings: Settings, folder: Path) -> Qfuse:
    device = ["--device", "cuda"] if gpu_name() else ["--target", "sm_90"]
    return Qfuse(
        ModelFile(build.workload, None).path(),
        ["--fp16", *device, *build.flags, *shape_flags(build)],
        settings.limit_seconds,
        cache=folder / "default",
        environment={"QFUSE_STRICT": "1"},
    )


def _costs(build: Build, qfuse: Qfuse, folder: Path) -> Iterator[Target]:
    tuned = "" if gpu_name() else ", untuned"
    for cache, limit in {"cold": build.most_seconds, "warm": _MOST_WARM_SECONDS}.items():
        start = time.perf_counter()
        qfuse.build(folder / f"{cache}.qfe")
        seconds = time.perf_counter() - start
        yield Target(f"{build.name} seconds from a {cache} cache{tuned}", seconds, "<=", limit)

    plan = qfuse.explain()
    yield Target(f"{build.name} launches", len(plan["layers"]), "<=", build.most_launches)
    arena, live = plan["arena_bytes"], plan["peak_live_bytes"]
    what = f"{build.name} arena / peak live ({arena / 1e6:.1f} / {live / 1e6:.1f} MB)"
    yield Target(what, arena / live, "<=", _MOST_ARENA_OVER_LIVE)


def _checked_us(build: Build, effort: str, qfuse: Qfuse) -> float:
    output = qfuse.run(agreement.reference_input(build.workload, build.batch))
    for distance in agreement.distances(build.workload, output, agreement.TF32_OR_FP16_BOUND):
        if not distance.is_within_bound:
            raise StepError(f"with the effort '{effort}', {distance}")
    return float(qfuse.bench()["median_us"])


def _us_by_effort(build: Build, default: Qfuse, folder: Path) -> dict[str, float]:
    for file in files_to_time(build):
        file.path()  # fails if a reference could not be generated

    def at(effort: str) -> Qfuse:
        # Each has its own cache, because the timings of a greater effort serve a lesser one.
        return replace(default, flags=[*default.flags, "--effort", effort], cache=folder / effort)

    exhaustive_seconds = _EXHAUSTIVE_TIMEOUTS * default.limit_seconds
    programs = {
        "default": default,
        "none": at("none"),
        "exhaustive": replace(at("exhaustive"), limit_seconds=exhaustive_seconds),
    }
    return {effort: _checked_us(build, effort, qfuse) for effort, qfuse in programs.items()}


def _measure(build: Build, settings: Settings, report: Report, compares: bool) -> dict[str, float]:
    """Reports one row, and gives each effort's time over the exhaustive search's."""
    with tempfile.TemporaryDirectory() as folder:
        qfuse = _with_cold_cache(build, settings, Path(folder))
        for target in _costs(build, qfuse, Path(folder)):
            report.target(target)
        if not compares:
            return {}
        us = _us_by_effort(build, qfuse, Path(folder))
    ratios = {effort: us[effort] / us["exhaustive"] for effort in _MOST_IN_A_ROW}
    for effort, limit in _MOST_IN_A_ROW.items():
        what = f"{build.name} {effort} / exhaustive ({us[effort]:.1f} / {us['exhaustive']:.1f} us)"
        report.target(Target(what, ratios[effort], "<=", limit))
    return ratios


def run(builds: list[Build], settings: Settings, report: Report) -> None:
    compares = settings.with_peers and gpu_name() is not None
    if compares:
        prepare(builds)
    else:
        generate(ModelFile(build.workload, None) for build in builds)

    rows = []
    for build in builds:
        try:
            rows.append(_measure(build, settings, report, compares))
        except StepError as error:
            report.error(build.name, f"{build.name}: {error}")
            rows.append({})
    if compares:
        for effort, limit in _MOST_IN_THE_MEAN.items():
            mean = geometric_mean([row.get(effort) for row in rows])
            report.target(Target(f"{effort} / exhaustive, geometric mean", mean, "<=", limit))
