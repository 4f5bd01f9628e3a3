"""Samples a second, sustained on several streams, from codes that are already on the device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from bench.lists import Throughput
from bench.machine import gpu_name
from bench.processes import StepError
from bench.program import Qfuse
from bench.report import Report, Row, Target
from bench.suites.common import ModelFile, Settings, Trial, prepare


def input_codes(model: Path, images: NDArray[Any]) -> NDArray[np.int8]:
    """As the model's own symmetric QuantizeLinear makes them."""
    graph = onnx.load(model).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] == "input":
            steps = images / numpy_helper.to_array(constants[node.input[1]])
            return np.asarray(np.rint(steps).clip(-128, 127), np.int8)
    raise StepError(f"{model.name} does not quantize its input")


def sustained_us(qfuse: Qfuse, codes: NDArray[Any], entry: Throughput) -> float:
    """For one batch."""
    runs = qfuse.sustain(codes, entry.streams, entry.seconds)
    start_ms = min(run["startComputeMs"] for run in runs)
    end_ms = max(run["endComputeMs"] for run in runs)
    return 1000 * (end_ms - start_ms) / len(runs)


@dataclass(frozen=True)
class _SustainedTrial(Trial):
    model: Throughput

    def _images(self) -> NDArray[Any]:
        if not self.model.workload.endswith("_int8"):
            raise StepError(f"{self.model.workload} is not an _int8 workload")
        return input_codes(ModelFile(self.model.workload, None).path(), super()._images())

    def _time(self, qfuse: Qfuse) -> None:
        self.row.us = sustained_us(qfuse, self._images(), self.model)


def run(entries: list[Throughput], settings: Settings, report: Report) -> None:
    prepare(entries)
    flags = ["--device", "cuda" if gpu_name() else "cpu", "--fp16", "--input-format=int8"]
    for entry in entries:
        row = Row(entry.name)
        trial = _SustainedTrial(row, entry, flags, settings)
        trial.check()
        trial.time()
        for error in row.errors:
            report.error(entry.name, error)
        rate = 1e6 * entry.batch / row.us if row.us else None
        what = f"{entry.name} samples a second, for {entry.seconds} s"
        report.target(Target(what, rate, ">=", entry.target))
