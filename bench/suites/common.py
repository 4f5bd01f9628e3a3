"""What the suites share: their settings, and the steps that time a checked network."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import agreement, processes, workloads
from bench.lists import Model
from bench.machine import CORES
from bench.peers.turns import PeerTime
from bench.processes import StepError
from bench.program import Qfuse
from bench.report import Row, progress

_GENERATION_SECONDS = 300


@dataclass(frozen=True)
class Settings:
    list_file: Path
    with_peers: bool
    precisions: list[str]
    limit_seconds: float


def with_references(model: Model) -> list[Model]:
    """The model, and those that ONNX Runtime runs to judge it."""
    references = (model.workload, agreement.float_twin(model.workload))
    return [model, *(Model(workload, agreement.REFERENCE_BATCH) for workload in references)]


def generate(models: Iterable[Model]) -> None:
    """Generates the models that are not stored yet, one process for each workload."""
    missing: dict[str, set[int]] = defaultdict(set)
    for model in models:
        if not workloads.is_stored(model.workload, model.batch):
            missing[model.workload].add(model.batch)

    def generate_one(workload: str) -> None:
        command = [sys.executable, "-m", "bench.workloads", workload, "--batch", *missing[workload]]
        try:
            processes.run(command, _GENERATION_SECONDS)
            progress(f"generated {workload}")
        except StepError as error:
            progress(str(error))  # the rows that need it fail in stored_file()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(generate_one, missing))


def stored_file(model: Model) -> Path:
    if not workloads.is_stored(model.workload, model.batch):
        raise StepError(f"{model.name} could not be generated")
    return workloads.model_file(model.workload, model.batch)


def add_peer(row: Row, peer: PeerTime) -> None:
    row.peer_us = peer.us
    row.details["peer"] = peer.version
    if peer.error:
        row.errors.append(f"peer: {peer.error}")


def check_and_time(row: Row, model: Model, flags: list[str], settings: Settings) -> None:
    """Fills in qfuse's side of a row. A network whose results are wrong gets no time."""
    try:
        model_file, *_ = map(stored_file, with_references(model))
        qfuse = Qfuse(model_file, flags, settings.limit_seconds)
        output = qfuse.run(agreement.reference_input(model.workload, model.batch))
        distances = agreement.distances(model.workload, output, agreement.TF32_OR_FP16_BOUND)
        row.details["distances"] = [asdict(distance) for distance in distances]
        qfuse.check()
        for distance in distances:
            if not distance.is_within_bound:
                raise StepError(str(distance))
        timing = qfuse.bench()
    except StepError as error:
        row.errors.append(str(error))
        return
    row.us = timing["median_us"]
    row.note = f"p99 {timing['p99_us']:.1f}, L2 {distances[0].value:.2g}"
    row.details |= {key: timing[key] for key in ("device", "p99_us", "build_seconds")}
