"""What a build costs and what it gives: seconds, launches and memory."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.lists import Build
from bench.machine import gpu_name
from bench.processes import StepError
from bench.program import Qfuse
from bench.report import Report, Target
from bench.suites.common import ModelFile, Settings, generate

_MOST_SECONDS = {"cold": 60, "warm": 2}
_MOST_ARENA_OVER_LIVE = 1.25


def _measure(build: Build, settings: Settings, folder: Path) -> Iterator[Target]:
    qfuse = Qfuse(
        ModelFile(build.workload, build.batch).path(),
        ["--fp16", *(["--device", "cuda"] if gpu_name() else ["--target", "sm_90"])],
        settings.limit_seconds,
        cache=folder / "cache",
        environment={"CUDA_CACHE_DISABLE": "1"},  # NVRTC keeps a cache of its own
    )
    tuned = "" if gpu_name() else ", untuned"
    for cache, limit in _MOST_SECONDS.items():
        start = time.perf_counter()
        qfuse.build(folder / f"{cache}.qfe")
        seconds = time.perf_counter() - start
        yield Target(f"{build.name} seconds from a {cache} cache{tuned}", seconds, "<=", limit)

    plan = qfuse.explain()
    yield Target(f"{build.name} launches", len(plan["layers"]), "<=", build.most_launches)
    arena, live = plan["arena_bytes"], plan["peak_live_bytes"]
    what = f"{build.name} arena / peak live ({arena / 1e6:.1f} / {live / 1e6:.1f} MB)"
    yield Target(what, arena / live, "<=", _MOST_ARENA_OVER_LIVE)


def run(builds: list[Build], settings: Settings, report: Report) -> None:
    generate(ModelFile(build.workload, build.batch) for build in builds)
    for build in builds:
        with tempfile.TemporaryDirectory() as folder:
            try:
                for target in _measure(build, settings, Path(folder)):
                    report.target(target)
            except StepError as error:
                report.error(build.name, str(error))
