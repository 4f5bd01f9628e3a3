"""A call through ONNX Runtime with I/O binding, beside the engine's own."""

import numpy as np
import torch

import qfuse
import qfuse.ort
from bench.integrations.common import (
    Measure,
    Settings,
    checked_distance,
    overhead_rows,
    time_in_turn,
)
from bench.peers.ort import evaluate_literally
from bench.report import Row
from bench.workloads import model_file


def prepare(network: str, settings: Settings) -> Measure:
    model = model_file(f"{network}_fp32", 1)
    sample, expected = evaluate_literally(model, seed=0)
    engine = qfuse.build(model, fp16=True, **settings.untuned())
    session = qfuse.ort.session(model, fp16=True, **settings.untuned())

    images = torch.from_numpy(sample).to(settings.device)
    own, bound = (torch.zeros(expected.shape, device=settings.device) for _ in range(2))
    binding = session.io_binding()
    binding.bind_input("input", settings.device, 0, np.float32, images.shape, images.data_ptr())
    binding.bind_output("output", settings.device, 0, np.float32, bound.shape, bound.data_ptr())

    def through() -> None:
        session.run_with_iobinding(binding)

    def direct() -> None:
        engine(images, out=own)

    through()
    direct()
    to_literal = checked_distance(bound, expected, "ONNX Runtime's own result")
    to_engine = checked_distance(bound, own, "the engine")
    note = f"L2 {to_literal:.2g}, and {to_engine:.2g} to the engine"

    def measure() -> list[Row]:
        with_session, alone = time_in_turn([through, direct], settings.device)
        checked_distance(bound, own, "the engine")
        return overhead_rows("onnxruntime", with_session, alone, note)

    return measure
