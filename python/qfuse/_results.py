"""What engines and the quantizer report."""

import json
import os
from dataclasses import dataclass, field
from typing import Self

from qfuse import _core


@dataclass(frozen=True)
class TensorInfo:
    """An input or output, at the size that the engine was tuned for."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    layout: str
    model_shape: tuple[int, ...]
    """The same as `shape`, in the layout "chw"."""
    scale: float | None
    """If it holds codes at a float port of the model: the number is (code - zero_point) * scale."""
    zero_point: int
    shape_depends_on_data: bool = False
    """If so, `shape` is the largest that it can be. A call returns it under its real shape."""


@dataclass(frozen=True)
class Check:
    """True if every layer agrees with the graph as ONNX defines it. Prints as a table."""

    passed: bool
    verdict: str
    table: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.table + self.verdict


@dataclass(frozen=True)
class LayerTime:
    name: str
    kernel: str
    median_us: float


@dataclass(frozen=True)
class Benchmark:
    """Times from the inputs on the device to the outputs on the device. Prints as a table."""

    device: str
    batch: int
    runs: int
    median_us: float
    p99_us: float
    launches: int
    arena_bytes: int
    layers: tuple[LayerTime, ...] = field(repr=False)
    table: str = field(repr=False)

    def __str__(self) -> str:
        return self.table

    @classmethod
    def _parse(cls, report: str, table: str) -> Self:
        values = json.loads(report)
        layers = tuple(
            LayerTime(layer["name"], layer["kernel"], layer["median_us"])
            for layer in values.pop("layers", ())
        )
        known = {key: values[key] for key in cls.__dataclass_fields__.keys() & values}
        return cls(**known, layers=layers, table=table)


@dataclass(frozen=True)
class LayerError:
    """L2 errors relative to the float model's tensor; None if there was no data."""

    name: str
    quantized: bool
    error: float | None
    """If this layer alone is quantized."""
    accumulated_error: float | None


@dataclass(frozen=True)
class KeptLayer:
    """A layer that stays in float for the model's accuracy."""

    name: str
    error_before: float
    error_after: float
    added_time: float
    """The share by which it is estimated to lengthen a run on a GPU."""


@dataclass(frozen=True)
class OutputError:
    """How far an output is from a reference's, in fractions. What does not apply is None."""

    name: str
    error: float | None
    """The L2 norm of the differences, over that of the reference less each sample's mean."""
    typical_error: float | None
    worst_error: float | None
    worst_sample: int | None
    """Its place in the data, from 1."""
    agreement: float | None
    """The share of samples with the reference's best class."""
    cosine: float | None
    worst_cosine: float | None
    top1: float | None
    top5: float | None
    reference_top1: float | None
    reference_top5: float | None


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` gives. Prints as a report."""

    samples: int
    outputs: tuple[OutputError, ...]
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class QuantizedModel:
    """What `quantize` gives, and `build` takes. Prints as a table of errors."""

    def __init__(self, result: _core.QuantizeResult) -> None:
        self._result = result
        self.samples = result.samples
        self.calibration_samples = result.calibration_samples
        self.held_out_samples = result.held_out_samples
        self.error = result.error
        self.loss = result.loss
        self.meets_budget = result.meets_budget
        self.layers = tuple(LayerError(*layer) for layer in result.layers())
        self.kept = tuple(KeptLayer(*layer) for layer in result.kept())
        self.outputs = tuple(OutputError(*output) for output in result.outputs())
        self.output_errors = {output.name: output.error for output in self.outputs}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an ONNX file with standard Q/DQ nodes."""
        self._result.save(path)

    def to_bytes(self) -> bytes:
        """The content of that file."""
        return self._result.onnx()

    def __str__(self) -> str:
        return self._result.table()
