"""What the suites share: their settings, and the steps that time a checked network."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from bench import agreement, processes, workloads
from bench.lists import Model
from bench.machine import CORES
from bench.peers.turns import PeerTime
from bench.processes import StepError
from bench.program import Qfuse
from bench.report import Row, progress

_GENERATION_SECONDS = 1800  # MedNeXt is exported and then quantized


@dataclass(frozen=True)
class Settings:
    list_file: Path
    with_peers: bool
    precisions: list[str]
    limit_seconds: float
    restrictions: tuple[str, ...] = ()  # qfuse's flags that limit the GPU in the layers suite


class ModelFile(NamedTuple):
    workload: str
    batch: int | None  # None is symbolic

    def path(self) -> Path:
        if not workloads.is_stored(*self):
            raise StepError(f"{self.workload} could not be generated")
        return workloads.model_file(*self)


def files_to_time(model: Model) -> list[ModelFile]:
    """The file that qfuse runs, then those that ONNX Runtime runs to judge it."""
    batch = agreement.reference_batch(model.workload)
    return [
        ModelFile(model.workload, None),
        *(ModelFile(workload, batch) for workload in agreement.references(model.workload)),
    ]


def generate(files: Iterable[ModelFile]) -> None:
    """Generates the files that are not stored yet, one process for each workload."""
    missing: dict[str, set[int | str]] = defaultdict(set)
    for file in files:
        if not workloads.is_stored(*file):
            missing[file.workload].add(file.batch or "symbolic")

    def generate_one(workload: str) -> None:
        command = [sys.executable, "-m", "bench.workloads", workload, "--batch", *missing[workload]]
        try:
            processes.run(command, _GENERATION_SECONDS)
            progress(f"generated {workload}")
        except StepError as error:
            progress(str(error))  # the rows that need it fail in ModelFile.path()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(generate_one, missing))


def prepare(models: Sequence[Model]) -> None:
    """Does for all models at once what a Trial would do on the CPU while the GPU waits."""
    generate(file for model in models for file in files_to_time(model))
    references = {file for model in models for file in files_to_time(model)[1:]}
    with ThreadPoolExecutor(CORES) as pool:
        for file in references:
            if workloads.is_stored(*file):
                pool.submit(agreement.reference, file.workload)  # a failure recurs in its row


def shape_flags(model: Model) -> list[str]:
    """The flags that build the workload's symbolic file for the model's batch."""
    sample = workloads.sample_shape(ModelFile(model.workload, None).path())
    return ["--shape", f"input={'x'.join(map(str, (model.batch, *sample)))}"]


def add_peer(row: Row, peer: PeerTime) -> None:
    row.peer_us = peer.us
    row.details["peer"] = peer.version
    if peer.error:
        row.errors.append(f"peer: {peer.error}")


@dataclass(frozen=True)
class Trial:
    """qfuse's side of a row, in steps. After a step that fails, the others do nothing."""

    row: Row
    model: Model
    flags: Sequence[str]
    settings: Settings

    def build(self, threads: int) -> None:
        """Fills the kernel cache for the other steps."""
        with tempfile.TemporaryDirectory() as folder:
            self._step(lambda qfuse: qfuse.build(Path(folder, "engine.qfe")), threads)

    def check(self, threads: int = CORES) -> None:
        self._step(self._check, threads)

    def time(self) -> None:
        self._step(self._time, CORES)

    def _step(self, work: Callable[[Qfuse], None], threads: int) -> None:
        if self.row.errors:
            return
        try:
            symbolic, *_ = (file.path() for file in files_to_time(self.model))
            flags = [*self.flags, *shape_flags(self.model)]
            environment = {"OMP_NUM_THREADS": str(threads), "QFUSE_STRICT": "1"}
            work(Qfuse(symbolic, flags, self.settings.limit_seconds, environment=environment))
        except StepError as error:
            self.row.errors.append(str(error))

    def _images(self) -> NDArray[Any]:
        return agreement.reference_input(self.model.workload, self.model.batch)

    def _check(self, qfuse: Qfuse) -> None:
        workload = self.model.workload
        images = self._images()
        distances = agreement.distances(workload, qfuse.run(images), agreement.TF32_OR_FP16_BOUND)
        self.row.details["distances"] = [asdict(distance) for distance in distances]
        # The literal graph is slow, so the kernels tuned for the whole batch get a few samples.
        if not agreement.is_too_large_to_interpret(workload):
            qfuse.check(images[: agreement.reference_batch(workload)])
        for distance in distances:
            if not distance.is_within_bound:
                raise StepError(str(distance))
        self.row.note = f"L2 {distances[0].value:.2g}"

    def _time(self, qfuse: Qfuse) -> None:
        timing = qfuse.bench()
        self.row.us = timing["median_us"]
        self.row.note = f"p99 {timing['p99_us']:.1f}, {self.row.note}"
        self.row.details |= {key: timing[key] for key in ("device", "p99_us")}
