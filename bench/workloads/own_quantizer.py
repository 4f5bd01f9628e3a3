"""The dialect that `qfuse quantize` writes with its defaults."""

import hashlib
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from bench import processes
from bench.machine import qfuse_program
from bench.workloads.inputs import sample_input, sample_shape

DIALECT = "qfuse"

_DATA_SEED = 0
_PICTURES, _VOLUMES = 8, 2
_LIMIT_SECONDS = 1200


@cache
def version() -> str:
    """A digest of the program, so that a changed quantizer never meets an old model."""
    program = qfuse_program()
    files = [file for file in (program, *program.parent.glob("libqfuse.so")) if file.is_file()]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def quantize(float_model: Path) -> onnx.ModelProto:
    shape = sample_shape(float_model)
    samples = _VOLUMES if len(shape) == 4 else _PICTURES
    with tempfile.TemporaryDirectory() as folder:
        data, result = Path(folder, "data.npy"), Path(folder, "quantized.onnx")
        np.save(data, sample_input((samples, *shape), _DATA_SEED))
        command = [qfuse_program(), "quantize", float_model, "--data", data, "-o", result]
        # Peers have the GPU meanwhile, and random weights may miss the accuracy budget.
        command += ["--device", "cpu", "--force"]
        # Several models are quantized at once, and a thread that spins starves the others.
        processes.run(command, _LIMIT_SECONDS, {"OMP_WAIT_POLICY": "passive"})
        return onnx.load(result)
