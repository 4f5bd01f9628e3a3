"""Hands cases to build/qfuse_trial, and keeps those that fail."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bench.machine import KERNEL_CACHE, qfuse_program
from bench.processes import Deadline, JsonLines, StepError
from tests.differential import frames, hits, runtime
from tests.differential.cases import KINDS

# `plan` and `compile` stop there, for an H100.
DEVICES = ["cpu", "cuda", "plan", "compile"]
LIMIT_SECONDS = 90


@dataclass
class Outcome:
    fault: str | None
    reached: set[str]
    kernels: int


class Trial(ExitStack):
    def __init__(self, device, failures, launcher=()):
        super().__init__()
        self.device = device
        self.failures = failures
        self.launcher = launcher
        self.process = None

    def ask(self, request):
        """One process serves many cases, because opening a GPU takes longer than most."""
        if not self.process:
            program = qfuse_program().with_name("qfuse_trial")
            threads = {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
            self.process = self.enter_context(JsonLines([*self.launcher, program], threads))
        self.process.write(request)
        try:
            answer = self.process.read(Deadline(LIMIT_SECONDS))
        except StepError as error:
            answer = {"fault": str(error)}
        if "fault" in answer:  # A kernel's fault spoils the GPU's context for good.
            self.close()
            self.process = None
        return answer

    def run(self, kind, seed, round=0):
        case = KINDS[kind](seed)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(case.model, Path(folder, "model.onnx"))
            for name, array in case.feeds.items():
                array.tofile(Path(folder, name))
            shapes = {name: array.shape for name, array in case.feeds.items()}
            places = {"device": self.device, "folder": folder, "cache": str(KERNEL_CACHE)}
            answer = self.ask(
                case.settings | places | {"seed": seed, "round": round, "shapes": shapes}
            )
            outputs = {
                name: np.fromfile(Path(folder, name), port["type"]).reshape(port["shape"])
                for name, port in answer.get("outputs", {}).items()
            }

        layers = answer.get("layers", [])
        fault = answer.get("fault")
        if outputs and not frames.takes_frames(case):
            precision = case.settings["precision"]
            allowed = runtime.LAYER_BOUNDS[precision]
            bound = sum(
                max(
                    allowed, *(runtime.LAYER_BOUNDS[part] for part in layer["precision"].split("+"))
                )
                for layer in layers
            )
            fault = runtime.disagreement(case, outputs, bound)
        if fault:
            file = self.keep(case, f"{kind}-{seed}")
            kernels = "; ".join(layer["kernel"] for layer in layers)
            fault = f"{file}, round {round}: {fault}\n    {case.settings}\n    {kernels}"
        return Outcome(fault, hits.reached(case.model, layers), len(layers))

    def keep(self, case, name):
        self.failures.mkdir(parents=True, exist_ok=True)
        for port, array in case.feeds.items():
            np.save(self.failures / f"{name}-{port}.npy", array)
        onnx.save(case.model, self.failures / f"{name}.onnx")
        return self.failures / f"{name}.onnx"
